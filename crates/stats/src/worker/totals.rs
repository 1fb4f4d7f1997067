//! A point's exact totals. They can always accumulate, however far behind the stats side is.

use hdrhistogram::Histogram;
use rocetap_track::{Message, Occupancy, Op, Outcome, Tally};

use crate::distribution::Summary;
use crate::{Counts, Distribution, EventCounts};

/// 13 days in nanoseconds, and 1 Pbit/s. Larger values share the last bucket.
const HIGHEST: u64 = 1 << 50;
const SIZES: usize = SizeClass::ALL.len();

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

    #[inline]
    fn index_of(bytes: u32) -> usize {
        usize::from(bytes > 4 << 10) + usize::from(bytes > 64 << 10) + usize::from(bytes > 1 << 20)
    }
}

/// An hdrhistogram with an exact sum and extremes. Its 45 KiB are allocated on first use.
#[derive(Clone, Default)]
struct Series {
    histogram: Option<Histogram<u64>>,
    summary: Summary,
}

impl Series {
    #[inline]
    fn histogram(&mut self) -> &mut Histogram<u64> {
        self.histogram.get_or_insert_with(|| Histogram::new_with_max(HIGHEST, 2).expect("valid constants"))
    }

    fn used(&self) -> Option<&Histogram<u64>> {
        self.histogram.as_ref().filter(|histogram| !histogram.is_empty())
    }

    #[inline]
    fn record(&mut self, value: Option<u64>) {
        if let Some(value) = value {
            self.histogram().saturating_record(value);
            self.summary.record(value);
        }
    }

    fn take_from(&mut self, other: &mut Self) {
        if other.used().is_some() {
            self.histogram().add(&*other.histogram()).expect("all histograms have the same bounds");
            other.histogram().reset();
            self.summary.merge(&std::mem::take(&mut other.summary));
        }
    }

    fn distribution(&self) -> Distribution {
        let Some(histogram) = self.used() else { return Distribution::default() };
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
    /// The latest reading; for a point, summed over its trackers.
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
            series: vec![Default::default(); Op::ALL.len() * SIZES],
        }
    }

    /// Totals that will never allocate or take a page fault.
    pub(crate) fn warm() -> Self {
        let mut totals = Self::new();
        totals.series.iter_mut().flatten().for_each(|series| series.histogram().reset());
        totals
    }

    #[inline]
    pub(crate) fn record(&mut self, message: &Message, fet_bps: Option<u64>) {
        let op = message.op as usize;
        let [fct, fet, ack_latency] = &mut self.series[op * SIZES + SizeClass::index_of(message.bytes)];
        ack_latency.record(message.ack_latency_ns);
        match message.outcome {
            Outcome::Complete => {
                self.events.messages.0[op] += 1;
                self.events.message_bytes.0[op] += u64::from(message.bytes);
                fct.record(message.fct_ns);
                fet.record(fet_bps);
            }
            Outcome::Failed => self.events.failed_messages += 1,
            Outcome::Incomplete => self.events.incomplete_messages += 1,
        }
    }

    /// Adds `other`, and leaves it empty and ready for reuse. Occupancy is not a sum over time, so it stays.
    pub(crate) fn take_from(&mut self, other: &mut Self) {
        self.tally += &std::mem::take(&mut other.tally);
        self.events += &std::mem::take(&mut other.events);
        self.dropped_samples += std::mem::take(&mut other.dropped_samples);
        for (mine, theirs) in self.series.iter_mut().flatten().zip(other.series.iter_mut().flatten()) {
            mine.take_from(theirs);
        }
    }

    pub fn class(&self, op: Op, size: SizeClass) -> Class {
        let [fct, fet, ack_latency] =
            self.series[op as usize * SIZES + size as usize].each_ref().map(Series::distribution);
        Class { fct, fet, ack_latency }
    }

    pub fn counts(&self) -> Counts {
        let [fct, fet, ack_latency]: [Distribution; 3] =
            [0, 1, 2].map(|which| self.series.iter().map(|class| class[which].distribution()).collect());
        Counts::new(&self.tally.packets, self.events, fct.times(), fet.fet(), ack_latency.times())
    }
}
