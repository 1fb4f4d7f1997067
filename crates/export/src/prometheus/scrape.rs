//! Samples, and the scrape builder, which sorts them into families and holds them to the series budget.

use std::collections::BTreeMap;

use prometheus::proto::{self, MetricFamily, MetricType};
use rocetap_counters::Reading;
use rocetap_stats::Distribution;

pub(super) const MAX_SERIES: usize = 50_000;

pub(super) type Labels = Vec<(&'static str, String)>;

/// A set of families. Several tiers export the same counter, so each adds to its name and to its help.
#[derive(Clone, Copy)]
pub(super) struct Tier {
    pub prefix: &'static str,
    pub help_suffix: &'static str,
}

impl Tier {
    pub const PLAIN: Self = Self::prefixed("");

    pub const fn prefixed(prefix: &'static str) -> Self {
        Self { prefix, help_suffix: "" }
    }
}

/// How many of the integers that are counted make one of Prometheus's base units.
pub(super) type Scale = f64;
pub(super) const NANOSECONDS: Scale = 1e9;
pub(super) const BITS: Scale = 8.0;

/// Upper bounds at the same `steps`, in tenths, of each decade from `lowest` to `highest`.
#[derive(Clone, Copy)]
pub(super) struct Buckets {
    pub lowest: u64,
    pub highest: u64,
    pub steps: &'static [u64],
    pub scale: Scale,
}

impl Buckets {
    fn bounds(self) -> impl Iterator<Item = u64> {
        std::iter::successors(Some(self.lowest), |decade| Some(decade * 10))
            .flat_map(move |decade| self.steps.iter().map(move |step| decade / 10 * step))
            .take_while(move |&bound| bound <= self.highest)
    }
}

/// Stays integer until it is written, so that taking a baseline off is exact.
#[derive(Clone)]
enum Value {
    Counter(u128, Scale),
    Gauge(f64),
    /// A count and a sum, where buckets would take too many series.
    Summary(u64, u128, Scale),
    /// `counts` is cumulative, and ends with the bucket that has no bound.
    Histogram {
        buckets: Buckets,
        counts: Vec<u64>,
        sum: u128,
    },
}

#[derive(Clone)]
pub(super) struct Sample {
    /// Without the tier's prefix or a counter's `_total`.
    name: &'static str,
    help: &'static str,
    labels: Labels,
    value: Value,
    shown: bool,
}

pub(super) fn counter(name: &'static str, help: &'static str, count: u64) -> Sample {
    Sample::new(name, help, Value::Counter(count.into(), 1.0))
}

impl From<Reading> for Sample {
    fn from(Reading { counter: declared, label, value }: Reading) -> Self {
        let sample = counter(declared.name, declared.help, value);
        label.into_iter().fold(sample, |sample, (label, value)| sample.with(label, value))
    }
}

pub(super) fn seconds(name: &'static str, help: &'static str, ns: u128) -> Sample {
    Sample::new(name, help, Value::Counter(ns, NANOSECONDS))
}

pub(super) fn mean(name: &'static str, help: &'static str, count: u64, sum: u128, scale: Scale) -> Sample {
    Sample::new(name, help, Value::Summary(count, sum, scale))
}

/// `None` is left out of the scrape.
pub(super) fn gauge(name: &'static str, help: &'static str, value: impl Into<Option<f64>>) -> Sample {
    let value = value.into();
    Sample::new(name, help, Value::Gauge(value.unwrap_or_default())).when(value.is_some())
}

pub(super) fn histogram(
    name: &'static str,
    help: &'static str,
    buckets: Buckets,
    of: &Distribution,
) -> Sample {
    let counts = buckets.bounds().map(|bound| of.count_at_most(bound)).chain([of.count()]).collect();
    Sample::new(name, help, Value::Histogram { buckets, counts, sum: of.sum() })
}

impl Sample {
    fn new(name: &'static str, help: &'static str, value: Value) -> Self {
        Self { name, help, labels: Vec::new(), value, shown: true }
    }

    pub fn with(mut self, label: &'static str, value: impl ToString) -> Self {
        self.labels.push((label, value.to_string()));
        self
    }

    /// A sample that is not shown still holds its place, so that lists line up with their baselines.
    pub fn when(mut self, shown: bool) -> Self {
        self.shown &= shown;
        self
    }

    pub fn series(&self) -> usize {
        match &self.value {
            _ if !self.shown => 0,
            Value::Histogram { counts, .. } => counts.len() + 2,
            Value::Summary(..) => 2,
            _ => 1,
        }
    }

    /// Leaves what has been counted since `earlier`.
    pub fn subtract(&mut self, earlier: &Self) {
        match (&mut self.value, &earlier.value) {
            (Value::Counter(now, _), Value::Counter(then, _)) => *now = now.saturating_sub(*then),
            (Value::Histogram { counts, sum, .. }, Value::Histogram { counts: then, sum: sum_then, .. }) => {
                counts.iter_mut().zip(then).for_each(|(now, then)| *now = now.saturating_sub(*then));
                *sum = sum.saturating_sub(*sum_then);
            }
            (Value::Summary(count, sum, _), Value::Summary(count_then, sum_then, _)) => {
                (*count, *sum) = (count.saturating_sub(*count_then), sum.saturating_sub(*sum_then));
            }
            _ => {}
        }
    }

    fn empty_family(&self, Tier { prefix, help_suffix }: Tier) -> MetricFamily {
        let (kind, suffix) = match self.value {
            Value::Counter(..) => (MetricType::COUNTER, "_total"),
            Value::Summary(..) => (MetricType::SUMMARY, ""),
            Value::Gauge(_) => (MetricType::GAUGE, ""),
            Value::Histogram { .. } => (MetricType::HISTOGRAM, ""),
        };
        let mut family = MetricFamily::default();
        family.set_name(format!("rocetap_{prefix}{}{suffix}", self.name));
        family.set_help(format!("{}{help_suffix}", self.help));
        family.set_field_type(kind);
        family
    }

    fn into_metric(self, shared: &[(&'static str, String)]) -> proto::Metric {
        let label = |(name, value): (&str, String)| {
            let mut pair = proto::LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value);
            pair
        };
        let mut metric = proto::Metric::default();
        metric.set_label(shared.iter().cloned().chain(self.labels).map(label).collect());
        match self.value {
            Value::Counter(count, scale) => {
                let mut counter = proto::Counter::default();
                counter.set_value(count as f64 / scale);
                metric.set_counter(counter);
            }
            Value::Summary(count, sum, scale) => {
                let mut summary = proto::Summary::default();
                summary.set_sample_count(count);
                summary.set_sample_sum(sum as f64 / scale);
                metric.set_summary(summary);
            }
            Value::Gauge(value) => {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            }
            Value::Histogram { buckets, counts, sum } => {
                let bucket = |(bound, &count): (u64, &u64)| {
                    let mut bucket = proto::Bucket::default();
                    bucket.set_upper_bound(bound as f64 / buckets.scale);
                    bucket.set_cumulative_count(count);
                    bucket
                };
                let mut histogram = proto::Histogram::default();
                histogram.set_bucket(buckets.bounds().zip(&counts).map(bucket).collect());
                histogram.set_sample_count(counts.last().copied().unwrap_or_default());
                histogram.set_sample_sum(sum as f64 / buckets.scale);
                metric.set_histogram(histogram);
            }
        }
        metric
    }
}

pub(super) struct ScrapeBuilder {
    families: BTreeMap<(&'static str, &'static str), MetricFamily>,
    room: usize,
    refused: usize,
}

impl ScrapeBuilder {
    pub fn new() -> Self {
        // One series is kept back, to report what was refused.
        Self { families: BTreeMap::new(), room: MAX_SERIES - 1, refused: 0 }
    }

    /// How many more series fit.
    pub fn room(&self) -> usize {
        self.room
    }

    pub fn add(
        &mut self,
        tier: Tier,
        labels: &[(&'static str, String)],
        samples: impl IntoIterator<Item = Sample>,
    ) {
        for sample in samples.into_iter().filter(|sample| sample.shown) {
            let Some(room) = self.room.checked_sub(sample.series()) else {
                self.refused += sample.series();
                continue;
            };
            self.room = room;
            let family =
                self.families.entry((tier.prefix, sample.name)).or_insert_with(|| sample.empty_family(tier));
            family.mut_metric().push(sample.into_metric(labels));
        }
    }

    pub fn finish(mut self) -> Vec<MetricFamily> {
        self.room += 1;
        let help = "Series left out because there are so many points that their own series exceed the limit of a scrape.";
        self.add(Tier::PLAIN, &[], [gauge("series_omitted", help, self.refused as f64)]);
        self.families.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_repeat_in_each_decade() {
        let buckets = Buckets { lowest: 100, highest: 10_000, steps: &[10, 15, 50], scale: 1.0 };
        assert_eq!(Vec::from_iter(buckets.bounds()), [100, 150, 500, 1000, 1500, 5000, 10_000]);
    }
}
