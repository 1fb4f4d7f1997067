//! Finds the training step: the period of a repeating pattern of sizes and gaps.

use std::cmp::Reverse;

use rocetap_stats::Span;

use super::rounds::median;

/// The latest that are looked at.
const BEATS: usize = 600;
/// A checkpoint or a hiccup spoils two comparisons.
const ODD_COMPARISONS: usize = 4;
/// A pause is taken for a checkpoint from this length on, if it is so many times all shorter ones, and so rare.
const CHECKPOINT_NS: u64 = rocetap_stats::SECOND_NS;
const CHECKPOINT_FACTOR: u64 = 8;
const CHECKPOINT_ONE_IN: usize = 12;
/// The figures of a job are those of so many steps, the latest.
pub(crate) const RECENT_STEPS: usize = 32;

/// Something that comes once or several times in each step.
#[derive(Clone, Copy)]
pub(crate) struct Beat {
    pub span: Span,
    pub bytes: u64,
}

pub(crate) struct Rhythm {
    pub step_ns: u64,
    /// Each from the end of the one before.
    pub steps: Vec<Span>,
    /// The longest gap in the last step.
    pub pause_ns: u64,
}

impl Rhythm {
    /// With `are_rounds`, a rare pause among beats of one size is a checkpoint. On one link of a pipeline it ends the step.
    pub fn of(beats: &[Beat], are_rounds: bool) -> Option<Self> {
        match [beats, &between_long_gaps(beats, are_rounds)].map(|beats| Self::of_all(beats, are_rounds)) {
            // Short gaps that come and go can seem to repeat after several steps.
            [Some(exact), Some(joined)] if are_rounds && joined.step_ns < exact.step_ns / 4 * 3 => {
                Some(joined)
            }
            [exact, joined] => exact.or(joined),
        }
    }

    fn of_all(beats: &[Beat], are_rounds: bool) -> Option<Self> {
        let paces = Vec::from_iter(
            beats
                .array_windows()
                .map(|[one, next]| (next.span.end_ns.saturating_sub(one.span.end_ns), next.bytes)),
        );
        let period = period(&paces[paces.len().saturating_sub(BEATS)..], are_rounds)?;
        let mut ends = Vec::from_iter(beats.iter().rev().step_by(period).map(|beat| beat.span.end_ns));
        ends.reverse();
        let steps = Vec::from_iter(ends.array_windows().map(|&[start_ns, end_ns]| Span { start_ns, end_ns }));
        Some(Self {
            step_ns: median(steps.iter().rev().take(RECENT_STEPS).map(Span::length_ns))
                .filter(|&ns| ns > 0)?,
            pause_ns: paces.iter().rev().take(period).map(|&(ns, _)| ns).max()?,
            steps,
        })
    }
}

/// The fewest beats after which their times and sizes come again about as well as after any more.
fn period(paces: &[(u64, u64)], are_rounds: bool) -> Option<usize> {
    let Gaps { long_ns, checkpoint_ns } = Gaps::of(paces.iter().map(|&(ns, _)| ns), are_rounds);
    // Each period, with how many of how many comparisons differ, in size or by over so many quarters in time.
    let misfits = |quarters: u64| {
        (1..=paces.len() / 2).map(move |period| {
            let is_odd = |&(&(ns, bytes), &(later_ns, later_bytes)): &(&(u64, u64), &(u64, u64))| {
                let most_ns = ns.max(later_ns);
                bytes.abs_diff(later_bytes) > bytes.max(later_bytes) / 4
                    || most_ns < checkpoint_ns
                        && ns.abs_diff(later_ns) > most_ns / 4 * quarters + long_ns / 10
            };
            (period, paces.iter().zip(&paces[period..]).filter(is_odd).count(), paces.len() - period)
        })
    };
    let is_uniform = are_rounds && paces.array_windows().all(|[one, next]| one.1 == next.1);
    let fits = |one_in: usize| {
        move |&(_, odd, count): &(usize, usize, usize)| {
            odd == 0
                || odd <= ODD_COMPARISONS && one_in * odd <= count && count > 2
                || is_uniform && 20 * odd <= count
        }
    };
    let (close, loose) = (misfits(1).find(fits(2)), || misfits(3).find(fits(6)));
    // Steps that vary can repeat roughly, and by chance, after several.
    let fit = close.filter(fits(6)).or_else(|| close.into_iter().chain(loose()).min());
    fit.map(|(period, ..)| period).or_else(|| {
        let tried = misfits(1).take(paces.len() / 3);
        let tried = Vec::from_iter(tried.map(|(period, odd, count)| (period, odd as f64 / count as f64)));
        let least = tried.iter().map(|&(_, share)| share).fold(1.0, f64::min);
        tried.into_iter().find(|&(_, share)| share <= (1.5 * least + 0.02).min(0.4)).map(|(period, _)| period)
    })
}

struct Gaps {
    /// The shortest of those that are checkpoints.
    checkpoint_ns: u64,
    /// The third longest of the rest, which no single hiccup or slow start is.
    long_ns: u64,
}

impl Gaps {
    fn of(gaps: impl Iterator<Item = u64>, are_rounds: bool) -> Self {
        let mut gaps = Vec::from_iter(gaps);
        gaps.sort_unstable_by_key(|&ns| Reverse(ns));
        let stand_out = |&count: &usize| {
            are_rounds
                && gaps[count - 1] >= CHECKPOINT_NS
                && gaps[count - 1] / CHECKPOINT_FACTOR >= gaps[count]
        };
        let (checkpoints, rest) =
            gaps.split_at((1..=gaps.len() / CHECKPOINT_ONE_IN).find(stand_out).unwrap_or(0));
        Self {
            checkpoint_ns: checkpoints.last().copied().unwrap_or(u64::MAX),
            long_ns: rest.iter().take(3).next_back().copied().unwrap_or(0),
        }
    }
}

/// Joins beats that only a short gap parts, since that may come and go from step to step.
fn between_long_gaps(beats: &[Beat], are_rounds: bool) -> Vec<Beat> {
    let gaps = beats.array_windows().map(|[one, next]| next.span.start_ns.saturating_sub(one.span.end_ns));
    let (least_ns, mut joined) = (Gaps::of(gaps, are_rounds).long_ns / 2, beats.to_vec());
    joined.dedup_by(|next, beat| {
        let is_near = next.span.start_ns.saturating_sub(beat.span.end_ns) < least_ns;
        if is_near {
            beat.span.cover(next.span);
            beat.bytes = beat.bytes.saturating_add(next.bytes);
        }
        is_near
    });
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gaps in milliseconds, with the size that follows each.
    fn step_ms(pattern: impl IntoIterator<Item = (u64, u64)>, are_rounds: bool) -> Option<u64> {
        let beats = pattern.into_iter().scan(0, |ns, (gap_ms, bytes)| {
            *ns += gap_ms * 1_000_000;
            Some(Beat { span: Span::at(*ns), bytes })
        });
        Rhythm::of(&Vec::from_iter(beats), are_rounds).map(|rhythm| rhythm.step_ns / 1_000_000)
    }

    #[test]
    fn a_step_is_the_period_of_sizes_and_gaps() {
        assert_eq!(step_ms([(100, 8)].repeat(3), true), Some(100));
        assert_eq!(step_ms([(50, 8), (50, 4)].repeat(6), true), Some(100));
        assert_eq!(step_ms([vec![(300, 1)], vec![(10, 25); 50]].concat().repeat(6), true), Some(800));
        assert_eq!(step_ms([vec![(40, 8)], vec![(10, 8); 63]].concat().repeat(6), false), Some(670));
    }

    #[test]
    fn checkpoints_are_no_step() {
        assert_eq!(
            step_ms([vec![(100, 8); 4], vec![(60_000, 8)], vec![(100, 8); 4]].concat(), true),
            Some(100)
        );
        assert_eq!(step_ms([vec![(100, 8); 99], vec![(60_000, 8)]].concat().repeat(6), true), Some(100));
    }

    #[test]
    fn nor_are_regular_ones_among_several_collectives() {
        let steps = [[(100, 8), (2, 8)].repeat(14), vec![(20_000, 8), (2, 8)]].concat();
        assert_eq!(step_ms(steps.repeat(5), true), Some(102));
    }

    #[test]
    fn steps_that_vary_do_not_repeat_by_chance() {
        let gaps_ms = [100, 70, 55, 140, 120, 145, 60, 90, 100, 130, 135, 65, 75, 100, 80, 110];
        assert_eq!(step_ms(gaps_ms.map(|ms| (ms, 8)), true), Some(100));
    }

    #[test]
    fn the_collectives_of_a_start_have_no_rhythm() {
        assert_eq!(step_ms([(5, 4), (900, 4), (2, 1 << 20), (30, 1 << 24), (400, 4)], true), None);
    }
}
