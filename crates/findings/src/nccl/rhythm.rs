//! Finds the training step: the period of a repeating pattern of sizes and gaps.

use rocetap_stats::Span;

use super::rounds::median;

/// The latest that are looked at.
const BEATS: usize = 600;
/// A checkpoint or a hiccup spoils two comparisons.
const ODD_COMPARISONS: usize = 4;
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
        match [beats, &between_long_gaps(beats)].map(|beats| Self::of_all(beats, are_rounds)) {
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
    let slack_ns = long_gap_ns(paces.iter().map(|&(ns, _)| ns)) / 10;
    let differs = |one: u64, other: u64, slack: u64| one.abs_diff(other) > one.max(other) / 4 + slack;
    let is_uniform = are_rounds && paces.array_windows().all(|[one, next]| one.1 == next.1);
    let mut tried = Vec::new();
    for period in 1..=paces.len() / 2 {
        let pairs = paces.iter().zip(&paces[period..]);
        let count = pairs.len();
        let odd = pairs
            .filter(|(one, later)| differs(one.0, later.0, slack_ns) || differs(one.1, later.1, 0))
            .count();
        if odd == 0
            || odd <= ODD_COMPARISONS && 2 * odd <= count && count > 2
            || is_uniform && 20 * odd <= count
        {
            return Some(period);
        }
        tried.extend((3 * period <= paces.len()).then_some((period, odd as f64 / count as f64)));
    }
    let least = tried.iter().map(|&(_, share)| share).fold(1.0, f64::min);
    tried.into_iter().find(|&(_, share)| share <= (1.5 * least + 0.02).min(0.4)).map(|(period, _)| period)
}

/// The third longest, which no single checkpoint or slow start is.
fn long_gap_ns(gaps: impl Iterator<Item = u64>) -> u64 {
    let mut gaps = Vec::from_iter(gaps);
    gaps.sort_unstable();
    gaps.iter().rev().take(3).next_back().copied().unwrap_or(0)
}

/// Joins beats that only a short gap parts, since that may come and go from step to step.
fn between_long_gaps(beats: &[Beat]) -> Vec<Beat> {
    let gaps = beats.array_windows().map(|[one, next]| next.span.start_ns.saturating_sub(one.span.end_ns));
    let (least_ns, mut joined) = (long_gap_ns(gaps) / 2, beats.to_vec());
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
    fn the_collectives_of_a_start_have_no_rhythm() {
        assert_eq!(step_ms([(5, 4), (900, 4), (2, 1 << 20), (30, 1 << 24), (400, 4)], true), None);
    }
}
