//! A point over time, which the charts are drawn from.
//!
//! Steps of time are a power of two long and aligned to it, so two always merge into one. A file's steps
//! double whenever it outgrows them; live they are 4.3 s long and slide.

use std::collections::VecDeque;

use serde::Serialize;

use crate::counts::ratio;
use crate::distribution::{BUCKETS, Counter, Measured, middle_of};
use crate::{Distribution, Source};

const FILE_STEPS: u64 = 256;
const FILE_MIN_SHIFT: u32 = 10;
/// 15 minutes.
const LIVE_STEPS: u64 = 210;
const LIVE_SHIFT: u32 = 32;
/// Steps merge four buckets into one, which leaves their quantiles within 4%.
const COARSE: usize = 4;
/// How many steps a live worker can fill between two hand-overs: over four minutes.
const WORKER_STEPS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct History {
    pub step_ns: u64,
    /// Oldest first, with no gap.
    pub steps: Vec<HistoryStep>,
}

/// A message belongs to the step in which it began.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HistoryStep {
    pub start_ns: u64,
    pub goodput_bps: u64,
    /// Of any outcome.
    pub messages: u64,
    /// Sequence and RNR NAKs.
    pub naks: u64,
    pub fnr: Option<f64>,
    pub fct_p50_ns: Option<u64>,
    pub fct_p99_ns: Option<u64>,
    pub fet_p1_bps: Option<u64>,
    pub fet_p50_bps: Option<u64>,
}

#[derive(Clone, Default)]
struct Step {
    bytes: u64,
    messages: u64,
    naks: u64,
    fct: Counter,
    fet: Counter,
}

impl Step {
    fn add(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.messages += other.messages;
        self.naks += other.naks;
        self.fct.merge(&other.fct);
        self.fet.merge(&other.fet);
    }

    fn is_empty(&self) -> bool {
        self.bytes | self.messages | self.naks == 0
    }

    fn clear(&mut self) {
        (self.bytes, self.messages, self.naks) = (0, 0, 0);
        self.fct.clear();
        self.fet.clear();
    }
}

#[derive(Clone)]
pub(crate) struct Timeline {
    source: Source,
    shift: u32,
    /// The first step's start, shifted.
    first: u64,
    steps: VecDeque<Step>,
    /// Where new steps come from, if it may not allocate.
    spare: Option<Vec<Step>>,
}

impl Timeline {
    pub fn new(source: Source) -> Self {
        let shift = if source == Source::Live { LIVE_SHIFT } else { FILE_MIN_SHIFT };
        Self { source, shift, first: 0, steps: VecDeque::new(), spare: None }
    }

    /// A live one that never allocates.
    pub fn fixed() -> Self {
        let counter = || Counter::spanning(BUCKETS / COARSE);
        let step = |_| Step { fct: counter(), fet: counter(), ..Step::default() };
        Self {
            steps: VecDeque::with_capacity(WORKER_STEPS),
            spare: Some((0..WORKER_STEPS).map(step).collect()),
            ..Self::new(Source::Live)
        }
    }

    /// Adds a worker's timeline, and leaves that empty.
    pub fn take_from(&mut self, other: &mut Self) {
        while self.shift < other.shift {
            self.double();
        }
        for (number, theirs) in (other.first..).zip(&mut other.steps).filter(|(_, step)| !step.is_empty()) {
            if let Some(step) = self.step(number << other.shift) {
                step.add(theirs);
            }
            theirs.clear();
        }
        match &mut other.spare {
            Some(spare) => spare.extend(other.steps.drain(..)),
            None if other.source == Source::Live => other.steps.clear(),
            None => {}
        }
    }

    fn new_step(&mut self) -> Step {
        self.spare.as_mut().and_then(Vec::pop).unwrap_or_default()
    }

    #[inline(always)]
    fn step(&mut self, time_ns: u64) -> Option<&mut Step> {
        if (time_ns >> self.shift).wrapping_sub(self.first) >= self.steps.len() as u64 {
            self.reach(time_ns);
        }
        self.steps.get_mut((time_ns >> self.shift).wrapping_sub(self.first) as usize)
    }

    /// Adds steps up to `time_ns`, unless it is too far from a live history.
    #[cold]
    pub fn reach(&mut self, time_ns: u64) {
        let limit = if self.spare.is_some() { WORKER_STEPS as u64 } else { FILE_STEPS };
        if self.steps.is_empty() {
            self.first = time_ns >> self.shift;
        }
        let (low, high) = loop {
            let wanted = time_ns >> self.shift;
            let last = self.first + (self.steps.len() as u64).saturating_sub(1);
            let (low, high) = (self.first.min(wanted), last.max(wanted));
            match self.source {
                _ if high - low < limit => break (low, high),
                Source::File => self.double(),
                Source::Live => return,
            }
        };
        while self.first > low {
            let step = self.new_step();
            self.steps.push_front(step);
            self.first -= 1;
        }
        while self.steps.len() as u64 <= high - low {
            let step = self.new_step();
            self.steps.push_back(step);
        }
    }

    fn double(&mut self) {
        for (number, step) in (self.first..).zip(std::mem::take(&mut self.steps)) {
            match self.steps.back_mut().filter(|_| number % 2 == 1) {
                Some(left) => left.add(&step),
                None => self.steps.push_back(step),
            }
        }
        self.shift += 1;
        self.first /= 2;
    }

    /// Moves a live history on to `now_ns`, or back if the clock was set back.
    pub fn slide(&mut self, now_ns: u64) {
        let now = now_ns >> self.shift;
        self.steps.truncate((now + 2).saturating_sub(self.first) as usize);
        while self.first + LIVE_STEPS <= now && self.steps.pop_front().is_some() {
            self.first += 1;
        }
        self.reach(now_ns);
    }

    #[inline(always)]
    pub fn message(&mut self, start_ns: u64, fct: Option<Measured>, fet: Option<Measured>) {
        let Some(step) = self.step(start_ns) else { return };
        step.messages += 1;
        if let Some(fct) = fct {
            step.fct.add(usize::from(fct.bucket) / COARSE, 1);
        }
        if let Some(fet) = fet {
            step.fet.add(usize::from(fet.bucket) / COARSE, 1);
        }
    }

    pub fn nak(&mut self, time_ns: u64) {
        if let Some(step) = self.step(time_ns) {
            step.naks += 1;
        }
    }

    /// Spreads `bytes` evenly from `start_ns` to `end_ns`.
    pub fn goodput(&mut self, start_ns: u64, end_ns: u64, bytes: u64) {
        if self.step(start_ns).is_none() || self.step(end_ns).is_none() {
            return;
        }
        let (length_ns, mut given) = (u128::from(end_ns - start_ns) + 1, 0);
        for number in start_ns >> self.shift..=end_ns >> self.shift {
            let last_ns = end_ns.min(number << self.shift | ((1 << self.shift) - 1));
            let due = (u128::from(bytes) * (u128::from(last_ns - start_ns) + 1) / length_ns) as u64;
            self.steps[(number - self.first) as usize].bytes += due - given;
            given = due;
        }
    }

    /// `span_ns` is when frames were seen: the steps at its ends are only partly filled.
    pub fn view(&self, span_ns: Option<(u64, u64)>) -> History {
        let step_ns = 1 << self.shift;
        let (first_ns, last_ns) = span_ns.unwrap_or((0, u64::MAX));
        let spread = |counter: &Counter| {
            Distribution::of_buckets(counter.buckets(|coarse| {
                let [low, high] = [1, 2].map(|inner| middle_of((coarse * COARSE + inner) as u16));
                low.midpoint(high)
            }))
        };
        let view = |(number, step): (u64, &Step)| {
            let start_ns = number << self.shift;
            let filled_ns =
                start_ns.saturating_add(step_ns).min(last_ns).saturating_sub(start_ns.max(first_ns));
            // A sliver of a step holds too few packets to give a rate.
            let filled_ns = filled_ns.max(step_ns / 8);
            let (fct, fet) = (spread(&step.fct), spread(&step.fet));
            HistoryStep {
                start_ns,
                goodput_bps: (step.bytes as f64 * 8e9 / filled_ns as f64).round() as u64,
                messages: step.messages,
                naks: step.naks,
                fnr: ratio(step.naks, step.messages),
                fct_p50_ns: fct.quantile(0.5),
                fct_p99_ns: fct.quantile(0.99),
                fet_p1_bps: fet.quantile(0.01),
                fet_p50_bps: fet.quantile(0.5),
            }
        };
        History { step_ns, steps: (self.first..).zip(&self.steps).map(view).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_goodput_stays_level_as_the_steps_double() {
        const START_NS: u64 = 1_700_000_000_123_456_789;
        let mut timeline = Timeline::new(Source::File);
        let mut end_ns = START_NS;
        // Ten bytes a nanosecond, reported in ever longer stretches.
        for length_ns in (1..2000).map(|index| index * 777) {
            timeline.goodput(end_ns, end_ns + length_ns - 1, 10 * length_ns);
            end_ns += length_ns;
        }
        let steps = timeline.view(Some((START_NS, end_ns))).steps;
        assert!(steps.len() > 100);
        assert!(steps[1..steps.len() - 1].iter().all(|step| step.goodput_bps == 80_000_000_000));
        assert_eq!(timeline.steps.iter().map(|step| step.bytes).sum::<u64>(), 10 * (end_ns - START_NS));
    }
}
