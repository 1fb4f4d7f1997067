//! A point's exact totals.

use hdrhistogram::Histogram;
use rocetap_track::{Occupancy, Op, Tally};

use super::increment::{Bins, Increment};
use crate::distribution::Summary;
use crate::{Counts, Distribution, EventCounts};

/// 13 days in nanoseconds, and 1 Pbit/s. Larger values share the last bucket.
pub(super) const HIGHEST: u64 = 1 << 50;
pub(super) const CLASSES: usize = Op::ALL.len() * SizeClass::ALL.len();

/// Messages of up to and including the size named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeClass {
    Kib4,
    Kib64,
    Mib1,
    Larger,
}

impl SizeClass {
    pub const ALL: [Self; 4] = [Self::Kib4, Self::Kib64, Self::Mib1, Self::Larger];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Kib4 => "4KiB",
            Self::Kib64 => "64KiB",
            Self::Mib1 => "1MiB",
            Self::Larger => "larger",
        }
    }

    #[inline(always)]
    pub(super) fn of(bytes: u32) -> Self {
        Self::ALL[usize::from(bytes > 4 << 10) + usize::from(bytes > 64 << 10) + usize::from(bytes > 1 << 20)]
    }

    #[inline(always)]
    pub(super) fn class_with(self, op: Op) -> usize {
        op as usize * Self::ALL.len() + self as usize
    }
}

pub(super) fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(HIGHEST, 2).expect("valid constants")
}

/// An hdrhistogram with an exact sum and extremes. Its 45 KiB are allocated on first use.
#[derive(Clone, Default)]
struct Series {
    histogram: Option<Histogram<u64>>,
    summary: Summary,
}

impl Series {
    fn take_from(&mut self, bins: &mut Bins) {
        self.summary.merge(&bins.drain(|value, count| {
            self.histogram.get_or_insert_with(histogram).saturating_record_n(value, count);
        }));
    }

    fn distribution(&self) -> Distribution {
        let Some(histogram) = &self.histogram else { return Distribution::default() };
        let buckets = histogram
            .iter_recorded()
            .map(|step| (histogram.median_equivalent(step.value_iterated_to()), step.count_at_value()));
        Distribution::new(buckets.collect(), self.summary)
    }
}

/// The messages of one op and size class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    pub fct: Distribution,
    /// In bits per second.
    pub fet: Distribution,
    pub ack_latency: Distribution,
}

#[derive(Clone)]
pub struct Totals {
    pub tally: Tally,
    pub events: EventCounts,
    /// Samples that found the queue full. They are missing per pair, QP and I/O, but not here.
    pub dropped_samples: u64,
    /// The latest readings of its trackers, summed.
    pub occupancy: Occupancy,
    /// FCT, FET and ACK latency, by op and size.
    series: Vec<[Series; 3]>,
}

impl Totals {
    pub(crate) fn new() -> Self {
        Self {
            tally: Tally::default(),
            events: EventCounts::default(),
            dropped_samples: 0,
            occupancy: Occupancy::default(),
            series: vec![Default::default(); CLASSES],
        }
    }

    /// Adds `other`, and leaves it empty and ready for reuse. Occupancy is not a sum over time, so it stays.
    pub(crate) fn take_from(&mut self, other: &mut Increment) {
        self.tally += &std::mem::take(&mut other.tally);
        self.events += &std::mem::take(&mut other.events);
        self.dropped_samples += std::mem::take(&mut other.dropped_samples);
        for (mine, theirs) in self.series.iter_mut().flatten().zip(other.bins.iter_mut().flatten()) {
            mine.take_from(theirs);
        }
    }

    pub fn class(&self, op: Op, size: SizeClass) -> Class {
        let [fct, fet, ack_latency] = self.series[size.class_with(op)].each_ref().map(Series::distribution);
        Class { fct, fet, ack_latency }
    }

    pub fn counts(&self) -> Counts {
        let [fct, fet, ack_latency]: [Distribution; 3] =
            [0, 1, 2].map(|which| self.series.iter().map(|class| class[which].distribution()).collect());
        Counts::new(&self.tally.packets, self.events, fct.times(), fet.fet(), ack_latency.times())
    }
}
