//! A point's exact totals.

use hdrhistogram::Histogram;
use rocetap_track::{Occupancy, Op, Tally};
use serde::Serialize;

use super::{HopSums, PauseTotals, Quantity, Sums};
use crate::coverage::Sample;
use crate::distribution::{Counter, Summary, middle_of};
use crate::worker::{SIZE_POWERS, bucket_of_bin, lowest_of_bin};
use crate::{ConnectionCounts, Counts, Distribution, EventCounts, Times};

/// 13 days in nanoseconds, and 1 Pbit/s. Larger values share the last bucket.
const HIGHEST: u64 = 1 << 50;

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

    /// For sizes that round up to `1 << power`.
    #[inline(always)]
    pub(crate) fn of_power(power: usize) -> Self {
        const BY_POWER: [SizeClass; SIZE_POWERS] = {
            let (mut classes, mut power) = ([SizeClass::Larger; SIZE_POWERS], 0);
            while power <= 20 {
                classes[power] = SizeClass::ALL[(power > 12) as usize + (power > 16) as usize];
                power += 1;
            }
            classes
        };
        BY_POWER[power]
    }
}

pub(crate) fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(HIGHEST, 2).expect("valid constants")
}

/// An hdrhistogram with an exact sum and extremes. Its 45 KiB are allocated on first use.
#[derive(Clone, Default)]
struct Series {
    histogram: Option<Histogram<u64>>,
    summary: Summary,
}

impl Series {
    fn add(&mut self, (bins, summary): &(Counter, Summary)) {
        let histogram = self.histogram.get_or_insert_with(histogram);
        bins.used()
            .for_each(|(bin, count)| histogram.saturating_record_n(lowest_of_bin(bin).min(HIGHEST), count));
        self.summary.merge(summary);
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

/// The messages of more than half of `max_bytes`, up to and including it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SizeRow {
    pub max_bytes: u64,
    pub fct: Times,
}

type ByClass = [[Series; SizeClass::ALL.len()]; Op::ALL.len()];

#[derive(Clone)]
pub struct Totals {
    pub tally: Tally,
    pub events: EventCounts,
    pub connections: ConnectionCounts,
    /// The latest readings of its trackers, summed.
    pub occupancy: Occupancy,
    pub(super) pauses: PauseTotals,
    pub(super) hops: HopSums,
    fct: ByClass,
    fet: ByClass,
    ack_latency: ByClass,
    queueing_delay: Series,
    connection_setup: Series,
    /// By the power of two that holds the size.
    fct_by_size: [(Counter, Summary); SIZE_POWERS],
}

impl Totals {
    pub(super) fn new() -> Self {
        Self {
            tally: Tally::default(),
            events: EventCounts::default(),
            connections: ConnectionCounts::default(),
            occupancy: Occupancy::default(),
            pauses: PauseTotals::default(),
            hops: HopSums::default(),
            fct: Default::default(),
            fet: Default::default(),
            ack_latency: Default::default(),
            queueing_delay: Series::default(),
            connection_setup: Series::default(),
            fct_by_size: std::array::from_fn(|_| Default::default()),
        }
    }

    pub(super) fn add(&mut self, sums: &Sums) {
        fn of(all: &mut ByClass, op: u8, size: usize) -> Option<&mut Series> {
            all.get_mut(usize::from(op))?.get_mut(size)
        }
        self.tally += &sums.tally;
        self.events += &sums.events;
        self.connections += &sums.connections;
        self.pauses.add(&sums.pauses);
        self.hops.add(&sums.hops);
        for (&quantity, spread) in &sums.spreads {
            let series = match quantity {
                Quantity::Fct(op, power) => {
                    let Some((counter, summary)) = self.fct_by_size.get_mut(usize::from(power)) else {
                        continue;
                    };
                    spread.0.used().for_each(|(bin, count)| counter.add(bucket_of_bin(bin).into(), count));
                    summary.merge(&spread.1);
                    of(&mut self.fct, op, SizeClass::of_power(power.into()) as usize)
                }
                Quantity::Fet(op, size) => of(&mut self.fet, op, size.into()),
                Quantity::AckLatency(op, size) => of(&mut self.ack_latency, op, size.into()),
                Quantity::QueueingDelay => Some(&mut self.queueing_delay),
                Quantity::ConnectionSetup => Some(&mut self.connection_setup),
            };
            series.into_iter().for_each(|series| series.add(spread));
        }
    }

    /// From a connection's first request to the reply.
    pub fn connection_setup(&self) -> Distribution {
        self.connection_setup.distribution()
    }

    /// From a packet to the mirror's copy of it.
    pub fn queueing_delay(&self) -> Distribution {
        self.queueing_delay.distribution()
    }

    pub fn class(&self, op: Op, size: SizeClass) -> Class {
        let of = |series: &ByClass| series[op as usize][size as usize].distribution();
        Class { fct: of(&self.fct), fet: of(&self.fet), ack_latency: of(&self.ack_latency) }
    }

    pub fn counts(&self) -> Counts {
        let all =
            |series: &ByClass| Distribution::from_iter(series.iter().flatten().map(Series::distribution));
        let (fct, fet, ack_latency) = (all(&self.fct), all(&self.fet), all(&self.ack_latency));
        let counts =
            Counts::new(&self.tally.packets, self.events, fct.times(), fet.fet(), ack_latency.times());
        Counts { coverage: self.sample().coverage(), ..counts }
    }

    pub(super) fn sample(&self) -> Sample {
        Sample::of_point(&self.tally.packets, self.events.all_messages())
    }

    pub(super) fn fct_by_size(&self) -> Vec<SizeRow> {
        let row = |(power, (counter, summary)): (usize, &(Counter, Summary))| SizeRow {
            max_bytes: 1 << power,
            fct: Distribution::new(counter.buckets(|bucket| middle_of(bucket as u16)), *summary).times(),
        };
        self.fct_by_size.iter().enumerate().map(row).filter(|row| row.fct.count > 0).collect()
    }
}
