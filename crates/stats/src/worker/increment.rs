//! What one tracker has added to its point's totals since the last hand-over.

use rocetap_track::{Message, Occupancy, Outcome, Tally};

use super::totals::{CLASSES, HIGHEST, SizeClass};
use crate::EventCounts;
use crate::distribution::Summary;
use crate::sketch::{span_of, step_of};

/// As fine as the histograms that the bins are added to.
const SUB_BITS: u32 = 7;
const BINS: usize = bin_of(HIGHEST) + 1;

#[inline(always)]
const fn bin_of(value: u64) -> usize {
    step_of(value, SUB_BITS)
}

fn lowest_of(bin: usize) -> u64 {
    span_of(bin, SUB_BITS).0
}

/// Bare counts, since recording in an hdrhistogram takes three times the instructions. Their 44 KiB are
/// allocated on first use.
#[derive(Default)]
pub(super) struct Bins {
    counts: Vec<u64>,
    summary: Summary,
}

impl Bins {
    #[inline(always)]
    fn record(&mut self, value: Option<u64>) {
        let Some(value) = value else { return };
        self.summary.record(value);
        let bin = bin_of(value.min(HIGHEST));
        match self.counts.get_mut(bin) {
            Some(count) => *count += 1,
            None => self.allocate()[bin] += 1,
        }
    }

    #[cold]
    fn allocate(&mut self) -> &mut [u64] {
        // Not zero at first, which would leave the pages untouched.
        self.counts = std::hint::black_box(vec![1; BINS]);
        self.counts.fill(0);
        &mut self.counts
    }

    /// Gives `take` a value of each bin in use, with its count, and leaves the bins empty.
    pub fn drain(&mut self, mut take: impl FnMut(u64, u64)) -> Summary {
        let summary = std::mem::take(&mut self.summary);
        let [first, last] = [summary.min, summary.max].map(|value| bin_of(value.min(HIGHEST)));
        for (bin, count) in (first..).zip(self.counts.get_mut(first..=last).unwrap_or_default()) {
            if *count > 0 {
                take(lowest_of(bin), std::mem::take(count));
            }
        }
        summary
    }
}

/// It can always accumulate, however far behind the stats side is.
#[derive(Default)]
pub(crate) struct Increment {
    pub tally: Tally,
    pub events: EventCounts,
    pub dropped_samples: u64,
    /// The latest reading.
    pub occupancy: Occupancy,
    /// FCT, FET and ACK latency, by op and size.
    pub(super) bins: [[Bins; 3]; CLASSES],
}

impl Increment {
    /// One that will never allocate or take a page fault.
    pub fn warm() -> Box<Self> {
        let mut increment = Box::<Self>::default();
        increment.bins.iter_mut().flatten().for_each(|bins| _ = bins.allocate());
        increment
    }

    #[inline(always)]
    pub fn record(&mut self, message: &Message, fet_bps: Option<u64>) {
        let op = message.op;
        let [fct, fet, ack_latency] = &mut self.bins[SizeClass::of(message.bytes).class_with(op)];
        ack_latency.record(message.ack_latency_ns);
        match message.outcome {
            Outcome::Complete => {
                self.events.messages.0[op as usize] += 1;
                self.events.message_bytes.0[op as usize] += u64::from(message.bytes);
                fct.record(message.fct_ns);
                fet.record(fet_bps);
            }
            Outcome::Failed => self.events.failed_messages += 1,
            Outcome::Incomplete => self.events.incomplete_messages += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_bin_is_a_bucket_of_the_histogram(bits: u64, shift in 14..64u32) {
            let (value, histogram) = (bits >> shift, super::super::totals::histogram());
            prop_assert_eq!(lowest_of(bin_of(value)), histogram.lowest_equivalent(value));
        }
    }
}
