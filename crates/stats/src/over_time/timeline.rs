//! A file's point over time, which its charts are drawn from.
//!
//! Steps are a power of two long and aligned to it, so two always merge into one. They double whenever the file
//! outgrows them. A message or an I/O belongs to the step in which it began.

use std::collections::VecDeque;

use rocetap_counters::Counters;
use rocetap_track::{Io, IoOp, IoOutcome, PacketCounts};

use super::{Activity, Step, Steps};
use crate::distribution::{Measured, bucket_of};
use crate::{EventCounts, Span};

#[derive(Clone)]
pub(crate) struct Timeline {
    shift: u32,
    /// The first step's start, shifted.
    first: u64,
    steps: VecDeque<Step>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self { shift: Self::LEAST_SHIFT, first: 0, steps: VecDeque::new() }
    }
}

impl Timeline {
    pub const MOST_STEPS: u64 = 256;
    pub const LEAST_SHIFT: u32 = 10;

    /// Adds a worker's timeline, and leaves that empty.
    pub fn take_from(&mut self, other: &mut Self) {
        while self.shift < other.shift {
            self.double();
        }
        for (number, theirs) in (other.first..).zip(other.steps.drain(..)) {
            self.step(number << other.shift).add(&theirs);
        }
    }

    #[inline(always)]
    pub fn step(&mut self, time_ns: u64) -> &mut Step {
        if (time_ns >> self.shift).wrapping_sub(self.first) >= self.steps.len() as u64 {
            self.reach(time_ns);
        }
        &mut self.steps[((time_ns >> self.shift) - self.first) as usize]
    }

    #[cold]
    fn reach(&mut self, time_ns: u64) {
        if self.steps.is_empty() {
            self.first = time_ns >> self.shift;
        }
        let (low, high) = loop {
            let wanted = time_ns >> self.shift;
            let last = self.first + (self.steps.len() as u64).saturating_sub(1);
            let (low, high) = (self.first.min(wanted), last.max(wanted));
            if high - low < Self::MOST_STEPS {
                break (low, high);
            }
            self.double();
        };
        (low..self.first).for_each(|_| self.steps.push_front(Step::default()));
        self.first = low;
        self.steps.resize_with((high - low + 1) as usize, Step::default);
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

    /// Makes the charts reach over this time, whatever it holds.
    pub fn cover(&mut self, (start_ns, end_ns): (u64, u64)) {
        self.step(start_ns);
        self.step(end_ns);
    }

    #[inline(never)]
    pub fn message(&mut self, start_ns: u64, has_failed: bool, fct: Option<Measured>, fet: Option<Measured>) {
        let step = self.step(start_ns);
        step.activity.0.messages += 1;
        step.activity.0.failures += u64::from(has_failed);
        fct.into_iter().for_each(|fct| step.fct.record(fct));
        fet.into_iter().for_each(|fet| step.fet.record(fet));
    }

    #[inline(never)]
    pub fn io(&mut self, io: &Io) {
        let step = self.step(io.start_ns);
        match io.outcome {
            IoOutcome::Completed { .. } | IoOutcome::Answered => {
                step.activity.0.ios += u64::from(io.key.op != IoOp::Other);
                step.activity.0.io_errors += u64::from(!io.outcome.is_served());
                io.iol_ns
                    .into_iter()
                    .for_each(|value| step.iol.record(Measured { value, bucket: bucket_of(value) }));
            }
            IoOutcome::Abandoned => step.activity.0.io_errors += 1,
            IoOutcome::FailedOver { .. } | IoOutcome::Unfinished => {}
        }
    }

    /// Spreads them evenly over their time, which seldom takes more than one step.
    pub fn packets(&mut self, Span { start_ns, end_ns }: Span, packets: &PacketCounts) {
        self.cover((start_ns, end_ns));
        let (all, mut given) = (Activity::of(packets, &EventCounts::default()), Activity::default());
        for number in start_ns >> self.shift..=end_ns >> self.shift {
            let last_ns = end_ns.min(number << self.shift | ((1 << self.shift) - 1));
            let [part_ns, length_ns] = [last_ns, end_ns].map(|until_ns| u128::from(until_ns - start_ns) + 1);
            let mut due = all;
            due.each_mut(|_, values| values[0] = (u128::from(values[0]) * part_ns / length_ns) as u64);
            self.steps[(number - self.first) as usize].activity.0 += &due.since(given);
            given = due;
        }
    }

    pub fn view(&self) -> Steps {
        let step_ns = 1 << self.shift;
        let row = |(number, step): (u64, &Step)| {
            let start_ns = number << self.shift;
            step.row(start_ns..start_ns.saturating_add(step_ns), 1.0, true)
        };
        Steps { step_ns, steps: (self.first..).zip(&self.steps).map(row).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steady_goodput_stays_level_as_the_steps_double_and_no_edge_is_higher() {
        const START_NS: u64 = 1_700_000_000_123_456_789;
        let (mut timeline, mut end_ns) = (Timeline::default(), START_NS);
        // Ten bytes a nanosecond, reported in ever longer stretches.
        for length_ns in (1..2000).map(|index| index * 777) {
            let packets = PacketCounts { goodput_bytes: 10 * length_ns, ..PacketCounts::default() };
            timeline.packets(Span { start_ns: end_ns, end_ns: end_ns + length_ns - 1 }, &packets);
            end_ns += length_ns;
        }
        let steps = timeline.view().steps;
        assert!(steps.len() > 100);
        assert!(steps[1..steps.len() - 1].iter().all(|step| step.goodput_bps == Some(80_000_000_000)));
        assert!(steps.iter().all(|step| step.goodput_bps <= Some(80_000_000_000)));
        assert_eq!(steps.iter().filter_map(|step| step.goodput_bytes).sum::<u64>(), 10 * (end_ns - START_NS));
    }
}
