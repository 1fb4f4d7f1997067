//! What one tracker has added to its point's totals since the last hand-over.

use std::mem::take;

use rocetap_track::{Memory, Message, Occupancy, Op, Outcome, Tally, reserved};

use crate::distribution::{Counter, Measured, Summary, span_of, step_of};
use crate::handoff::pair_series::TIMED_OPS;
use crate::over_time::Timeline;
use crate::tables::{PauseTotals, Quantity, Sums};
use crate::{Config, ConnectionCounts, EventCounts, JoinCounts, Losses, SizeClass, Span};

/// As fine as the histograms that the bins are added to, and twice as fine as a sketch's buckets.
const SUB_BITS: u32 = 7;
const BINS: usize = bin_of(u64::MAX) + 1;
/// The powers of two that a message's size rounds up to.
pub(crate) const SIZE_POWERS: usize = u32::BITS as usize + 1;

#[inline(always)]
const fn bin_of(value: u64) -> usize {
    step_of(value, SUB_BITS)
}

#[inline(always)]
pub(crate) fn bucket_of_bin(bin: usize) -> u16 {
    bin.min(bin / 2 + (1 << SUB_BITS) / 2) as u16
}

pub(crate) fn lowest_of_bin(bin: usize) -> u64 {
    span_of(bin.min(BINS - 1), SUB_BITS).0
}

/// The power of two that a message's size rounds up to.
#[inline(always)]
pub(crate) fn size_power(bytes: u32) -> usize {
    (2 * u64::from(bytes.saturating_sub(1)) + 1).ilog2() as usize
}

/// Bare counts, since recording in an hdrhistogram takes three times the instructions. Unless they are fixed,
/// their 58 KiB are allocated on first use.
#[derive(Clone, Default)]
pub(crate) struct Bins {
    counts: Vec<u64>,
    summary: Summary,
}

impl Bins {
    #[inline(always)]
    pub(super) fn record(&mut self, value: u64) -> Measured {
        self.summary.record(value);
        let bin = bin_of(value);
        match self.counts.get_mut(bin) {
            Some(count) => *count += 1,
            None => self.allocate()[bin] += 1,
        }
        Measured { value, bucket: bucket_of_bin(bin) }
    }

    #[cold]
    fn allocate(&mut self) -> &mut [u64] {
        self.counts = reserved(BINS, Memory::Fixed);
        self.counts.resize(BINS, 0);
        &mut self.counts
    }

    /// Leaves the bins empty. `None` if they were.
    fn take(&mut self) -> Option<(Counter, Summary)> {
        let summary = Some(take(&mut self.summary)).filter(|summary| summary.min <= summary.max)?;
        let ([first, last], mut counter) = ([summary.min, summary.max].map(bin_of), Counter::default());
        for (bin, count) in (first..).zip(self.counts.get_mut(first..=last)?).filter(|(_, count)| **count > 0)
        {
            counter.add(bin, take(count));
        }
        Some((counter, summary))
    }
}

/// A message's outcome, and its times and rate with their buckets.
#[derive(Clone, Copy)]
pub(crate) struct Measures {
    pub outcome: Outcome,
    pub ack_latency: Option<Measured>,
    pub fct: Option<Measured>,
    pub fet: Option<Measured>,
}

/// It can always accumulate, however far behind the statistics thread is.
#[derive(Clone)]
pub(crate) struct TotalsDelta {
    pub tally: Tally,
    pub events: EventCounts,
    pub connections: ConnectionCounts,
    pub losses: Losses,
    pub pauses: PauseTotals,
    /// The latest reading.
    pub occupancy: Occupancy,
    /// When it was handed over.
    pub now_ns: u64,
    pub timeline: Option<Timeline>,
    /// By op and power of size, which gives both the size classes and the chart by size.
    pub fct: [[Bins; SIZE_POWERS]; TIMED_OPS],
    pub fet: [[Bins; SizeClass::ALL.len()]; TIMED_OPS],
    pub ack_latency: [[Bins; SizeClass::ALL.len()]; Op::ALL.len()],
    pub queueing_delay: Bins,
    pub connection_setup: Bins,
}

impl TotalsDelta {
    pub fn new(config: &Config, memory: Memory) -> Box<Self> {
        let mut totals = Box::new(Self {
            tally: Tally::default(),
            events: EventCounts::default(),
            connections: ConnectionCounts::default(),
            losses: Losses::default(),
            pauses: PauseTotals::default(),
            occupancy: Occupancy::default(),
            now_ns: 0,
            timeline: config.has_timeline.then(Timeline::default),
            fct: std::array::from_fn(|_| std::array::from_fn(|_| Bins::default())),
            fet: Default::default(),
            ack_latency: Default::default(),
            queueing_delay: Bins::default(),
            connection_setup: Bins::default(),
        });
        if memory == Memory::Fixed {
            let Self { fct, fet, ack_latency, queueing_delay, connection_setup, .. } = &mut *totals;
            let all = [fct.as_flattened_mut(), fet.as_flattened_mut(), ack_latency.as_flattened_mut()];
            all.into_iter()
                .flatten()
                .chain([queueing_delay, connection_setup])
                .for_each(|bins| _ = bins.allocate());
        }
        totals
    }

    /// `when` is the time of its RoCE packets.
    pub fn count(&mut self, tally: &Tally, when: Span) {
        self.tally += tally;
        if let Some(timeline) = &mut self.timeline {
            tally.span_ns.into_iter().for_each(|span_ns| timeline.cover(span_ns));
            if tally.packets != Default::default() {
                timeline.packets(when, &tally.packets);
            }
        }
    }

    /// Takes all but the timeline and the occupancy.
    pub fn take_sums(&mut self) -> Box<Sums> {
        fn by_op<const N: usize>(
            all: &mut [[Bins; N]],
            quantity: fn(u8, u8) -> Quantity,
        ) -> impl Iterator<Item = (Quantity, &mut Bins)> {
            (0..)
                .zip(all)
                .flat_map(move |(op, row)| (0..).zip(row).map(move |(size, bins)| (quantity(op, size), bins)))
        }
        let all = by_op(&mut self.fct, Quantity::Fct)
            .chain(by_op(&mut self.fet, Quantity::Fet))
            .chain(by_op(&mut self.ack_latency, Quantity::AckLatency))
            .chain([
                (Quantity::QueueingDelay, &mut self.queueing_delay),
                (Quantity::ConnectionSetup, &mut self.connection_setup),
            ]);
        Box::new(Sums {
            hops: Default::default(),
            spreads: all.filter_map(|(quantity, bins)| Some((quantity, bins.take()?))).collect(),
            tally: take(&mut self.tally),
            events: take(&mut self.events),
            connections: take(&mut self.connections),
            losses: take(&mut self.losses),
            join: JoinCounts::default(),
            pauses: take(&mut self.pauses),
        })
    }

    /// `fct_ns` is that of a complete send, write or read.
    #[inline(always)]
    pub(super) fn message(&mut self, message: &Message, outcome: Outcome, fct_ns: Option<u64>) -> Measures {
        let op = message.op as usize;
        let power = size_power(message.bytes);
        let size = SizeClass::of_power(power) as usize;
        let (mut ack_latency, mut fct, mut fet) = (None, None, None);
        self.events.count_message(message, outcome);
        if let Some(ns) = message.ack_latency_ns {
            ack_latency = Some(self.ack_latency[op][size].record(ns));
        }
        if let Some(ns) = fct_ns {
            fct = Some(self.fct[op][power].record(ns));
            if let Some(bps) = (Message { fct_ns, ..*message }).fet_bps() {
                fet = Some(self.fet[op][size].record(bps));
            }
        }
        if let Some(timeline) = &mut self.timeline {
            timeline.message(message.start_ns, outcome == Outcome::Failed, fct, fet);
        }
        Measures { outcome, ack_latency, fct, fet }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::distribution::bucket_of;

    proptest! {
        #[test]
        fn a_bin_is_a_bucket_of_the_histogram_and_lies_in_one_of_a_sketch(bits: u64, shift in 14..64u32) {
            let (value, histogram) = (bits >> shift, crate::tables::histogram());
            prop_assert_eq!(span_of(bin_of(value), SUB_BITS).0, histogram.lowest_equivalent(value));
            prop_assert_eq!(bucket_of_bin(bin_of(value)), bucket_of(value));
        }
    }
}
