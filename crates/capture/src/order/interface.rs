//! One interface's waiting frames, and the verdict on the time of the first.
//!
//! A jump in time is believed only when the frames after it stay on its side:
//!
//! ```text
//! 10 11 12 90 91 92   a silence           believed
//! 10 11 90 13 14 15   a stray stamp       put between its neighbours, and gives no time
//! 10 11 12  3  4  5   the clock was set   all that follows is moved on, and no time is measured across
//! 10  3 11  4 12  5   two clocks, queues  left for the tracker
//! ```

use super::queue::{Held, Queue};

const MILLISECOND_NS: i64 = 1_000_000;
const SECOND_NS: i64 = 1000 * MILLISECOND_NS;
/// A shorter step forward is believed at once.
pub(crate) const JUMP_NS: i64 = MILLISECOND_NS;
/// Two senders' frames swap places by this much on a sound clock.
const SWAP_NS: i64 = 100_000;
/// A run of stamps this far out may be long, and such stamps may recur, and still be strays.
const WILD_NS: i64 = 60 * SECOND_NS;
/// The frames that are looked at before the clock is said to have been set.
pub(super) const WINDOW: usize = 1024;
const LONGEST_STRAY_RUN: usize = 16;
/// Steps back up to this size are the capture's disorder if a file has so many; larger ones if a window has so many.
const SMALL_STEP_NS: i64 = 50 * MILLISECOND_NS;
const RECURRING_SMALL: usize = 4;
const RECURRING_LARGE: usize = 8;
/// Nothing can confirm a first or last frame. This far from the others it gives no time; this far it is moved.
const LONE_NS: i64 = SECOND_NS;
const STRAY_LONE_NS: i64 = 100 * SECOND_NS;
const YEAR_NS: i64 = 365 * 86_400 * SECOND_NS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Sound,
    /// It keeps its time, and gives none.
    Unconfirmed,
    /// So many frames are.
    Stray(usize),
    ClockSetBack,
    /// To where it was before it was set back.
    ClockSetRight,
}

/// What the verdict needs to know of the rest of the file.
pub(super) struct Surroundings<F> {
    /// No more frames can be waited for.
    pub cannot_wait: bool,
    /// No more will come.
    pub has_ended: bool,
    /// How far a time is from the other interfaces' frames.
    pub distance_ns: F,
}

pub(super) struct Interface<L> {
    pub queue: Queue<L>,
    /// So many at the head of the queue have their verdict.
    pub judged: usize,
    /// Added to every time, for the steps so far.
    pub shift_ns: i64,
    /// The time of the first frame that was passed on, and of the latest with its sender.
    pub first_ns: i64,
    pub previous: Option<(i64, Option<u32>)>,
    /// Steps of up to this size are usual here.
    pub disorder_ns: i64,
    small_steps: usize,
}

impl<L> Interface<L> {
    pub fn new(shift_ns: i64) -> Self {
        Self {
            queue: Queue::new(),
            judged: 0,
            shift_ns,
            first_ns: 0,
            previous: None,
            disorder_ns: 0,
            small_steps: 0,
        }
    }

    fn time(&self, nth: usize) -> Option<i64> {
        self.queue.frames.get(nth).map(|frame| frame.time_ns)
    }

    /// Each waiting frame but the first: its place, its time, and the step to it.
    fn steps(&self, reach: usize) -> impl Iterator<Item = (usize, i64, i64)> {
        let times = self.queue.frames.iter().map(|frame| frame.time_ns);
        let pairs = times.clone().zip(times.skip(1)).take(reach);
        (1..).zip(pairs).map(|(nth, (before_ns, time_ns))| (nth, time_ns, time_ns - before_ns))
    }

    /// Where it steps back as another interface does, from about `at_ns` and by about `size_ns`.
    pub fn same_step(&self, at_ns: i64, size_ns: i64) -> Option<usize> {
        let head = self
            .time(0)
            .zip(self.previous)
            .map(|(time_ns, (previous_ns, _))| (0, time_ns, time_ns - previous_ns));
        let is_same = |&(_, time_ns, step_ns): &(usize, i64, i64)| {
            step_ns < -self.disorder_ns
                && -step_ns > size_ns / 16
                && (time_ns - step_ns).abs_diff(at_ns) / 2 < size_ns.max(-step_ns) as u64
        };
        head.into_iter().chain(self.steps(WINDOW)).find(is_same).map(|(nth, ..)| nth)
    }

    /// The time that the first frame steps back from, and by how much, unless that is too far for a silence to hide.
    pub fn step_at_head(&self) -> Option<(i64, i64)> {
        let (previous_ns, _) = self.previous?;
        Some((previous_ns, previous_ns - self.time(0)?)).filter(|(_, size_ns)| (1..WILD_NS).contains(size_ns))
    }

    /// `None` if it takes more frames.
    pub fn judge(&mut self, around: &Surroundings<impl Fn(i64) -> i64>) -> Option<Verdict> {
        let &Held { time_ns, sender, .. } = self.queue.frames.front()?;
        let held = self.queue.frames.len();
        let wait_for = |frames: usize| (held > frames || around.cannot_wait).then_some(());
        let Some((previous_ns, previous_sender)) = self.previous else {
            return wait_for(WINDOW).map(|()| self.judge_first(time_ns, around));
        };
        let (jump_ns, size_ns) = (time_ns - previous_ns, (time_ns - previous_ns).abs());
        if (0..=JUMP_NS).contains(&jump_ns) || size_ns <= self.disorder_ns {
            return Some(Verdict::Sound);
        }
        let reach = if size_ns > WILD_NS { WINDOW } else { LONGEST_STRAY_RUN };
        wait_for(if jump_ns < 0 { WINDOW } else { reach })?;
        let comes_back = |&(_, later_ns, step_ns): &(usize, i64, i64)| match jump_ns > 0 {
            true => (later_ns - previous_ns).abs() < size_ns / 2,
            false => step_ns >= size_ns - size_ns / 16 && later_ns >= previous_ns - SWAP_NS.min(size_ns / 2),
        };
        let run = self.steps(reach).find(comes_back).map(|(nth, ..)| nth);
        if run.is_none() && jump_ns > 0 {
            return Some(if self.shift_ns > WILD_NS && (size_ns - self.shift_ns).abs() < self.shift_ns / 8 {
                Verdict::ClockSetRight
            } else if held == 1 && around.has_ended {
                judge_lone(size_ns.min((around.distance_ns)(time_ns)), previous_ns - self.first_ns)
            } else {
                Verdict::Sound
            });
        }
        wait_for(WINDOW)?;
        let is_swap = size_ns < SWAP_NS && previous_sender != Some(sender);
        Some(match run {
            _ if self.recurs(size_ns, time_ns) || is_swap => Verdict::Sound,
            Some(run) => Verdict::Stray(run),
            None if held == 1 => Verdict::Stray(1),
            None => Verdict::ClockSetBack,
        })
    }

    fn judge_first(&mut self, time_ns: i64, around: &Surroundings<impl Fn(i64) -> i64>) -> Verdict {
        let (Some(second_ns), Some(third_ns)) = (self.time(1), self.time(2)) else { return Verdict::Sound };
        let (gap_ns, held) = (second_ns - time_ns, self.queue.frames.len().min(WINDOW));
        // A host that starts with no date.
        if let Some((nth, later_ns, _)) =
            self.steps(held / 2).find(|&(_, _, step_ns)| step_ns.abs() > YEAR_NS)
            && time_ns < YEAR_NS
            && self.time(held - 2).is_some_and(|last_ns| (last_ns - later_ns).abs() < YEAR_NS)
            && nth < held - 2
        {
            return Verdict::Stray(nth);
        }
        if (third_ns - second_ns).abs() > (third_ns - time_ns).abs()
            || (gap_ns > WILD_NS && self.recurs(gap_ns, time_ns))
        {
            Verdict::Sound
        } else if gap_ns < -SWAP_NS {
            if self.recurs(-gap_ns, time_ns) { Verdict::Sound } else { Verdict::Stray(1) }
        } else {
            let span_ns = self.time(held - 2).map_or(0, |last_ns| last_ns - second_ns);
            judge_lone(gap_ns.min((around.distance_ns)(time_ns)), span_ns)
        }
    }

    /// Whether a step of this size, to this time, is one of many. If so, no more of them are looked into.
    fn recurs(&mut self, size_ns: i64, time_ns: i64) -> bool {
        let (sizes, known, needed) = match size_ns {
            ..=SMALL_STEP_NS => {
                (size_ns / 16..=SMALL_STEP_NS.min(16 * size_ns), self.small_steps, RECURRING_SMALL)
            }
            _ if size_ns <= WILD_NS => (size_ns / 4..=4 * size_ns, 0, RECURRING_LARGE),
            _ => {
                // Bad stamps recur too, but only a second clock runs on from one to the next.
                let runs_on = |&(_, later_ns, step_ns): &(usize, i64, i64)| {
                    step_ns.abs() > WILD_NS && (1..WILD_NS).contains(&(later_ns - time_ns))
                };
                let is_clock = self.steps(WINDOW).filter(runs_on).count() >= WINDOW / 16;
                self.disorder_ns = self.disorder_ns.max(if is_clock { size_ns.saturating_mul(2) } else { 0 });
                return is_clock;
            }
        };
        self.small_steps += usize::from(size_ns <= SMALL_STEP_NS);
        let coming =
            self.steps(WINDOW).filter(|&(_, _, step_ns)| step_ns < 0 && sizes.contains(&-step_ns)).count();
        let recurs = 1 + known + coming >= needed;
        if recurs {
            self.disorder_ns = self.disorder_ns.max(2 * size_ns);
        }
        recurs
    }

    /// Spreads the first frames evenly between their neighbours.
    pub fn guess_times(&mut self, run: usize) {
        let (previous_ns, next_ns, places) =
            (self.previous.map(|(time_ns, _)| time_ns), self.time(run), run as i64 + 1);
        let start_ns = previous_ns.or(next_ns.map(|next_ns| next_ns - places)).unwrap_or(0);
        let span_ns = next_ns.map_or(places, |next_ns| (next_ns - start_ns).max(0));
        // A longer gap means that the next frame is in doubt itself.
        let step_ns = span_ns.min(WILD_NS) / places;
        // It may as well be a step of the clock beside a silence of about the same length.
        let size_ns = (self.queue.frames[0].time_ns - start_ns).abs();
        self.queue.frames[0].follows_step |= run > 1 || span_ns > size_ns / 32;
        for (nth, frame) in (1..).zip(self.queue.frames.iter_mut().take(run)) {
            (frame.time_ns, frame.is_guessed) = (start_ns + nth * step_ns, true);
        }
    }
}

fn judge_lone(gap_ns: i64, span_ns: i64) -> Verdict {
    match gap_ns {
        _ if gap_ns > STRAY_LONE_NS.max(span_ns.saturating_mul(4)) => Verdict::Stray(1),
        _ if gap_ns > LONE_NS.max(span_ns) => Verdict::Unconfirmed,
        _ => Verdict::Sound,
    }
}
