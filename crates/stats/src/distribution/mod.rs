//! Distributions: the forms that they are kept in, and the one that readers see. It touches no table.

mod buckets;
mod moments;
mod pool;
mod ranks;
pub(crate) mod sketch;

use serde::{Deserialize, Serialize};

pub(crate) use buckets::{BUCKETS, COARSE, Counter, Gaps, Measured, bucket_of, middle_of, span_of, step_of};
pub use moments::LogMoments;
pub(crate) use pool::Pool;
pub(crate) use ranks::Ranks;

/// A [`Summary`] of times over a stretch so short that 64 bits hold their sum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ShortSummary {
    pub sum: u64,
    min: u64,
    max: u64,
}

impl Default for ShortSummary {
    fn default() -> Self {
        Self { sum: 0, min: u64::MAX, max: 0 }
    }
}

impl ShortSummary {
    #[inline(always)]
    pub fn record(&mut self, ns: u64) {
        let (sum, has_overflowed) = self.sum.overflowing_add(ns);
        self.sum = sum;
        if has_overflowed {
            std::hint::cold_path();
            self.sum = u64::MAX;
        }
        widen(&mut self.min, &mut self.max, ns);
    }
}

/// With branches, since a new extreme is rare and `min` and `max` take three times the instructions.
#[inline(always)]
fn widen(min: &mut u64, max: &mut u64, value: u64) {
    if value < *min {
        std::hint::cold_path();
        *min = value;
    }
    if value > *max {
        std::hint::cold_path();
        *max = value;
    }
}

/// The exact sum and extremes of some values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredSummary", into = "StoredSummary")]
pub(crate) struct Summary {
    /// 64 bits would last a busy fabric only days.
    pub sum: u128,
    pub min: u64,
    pub max: u64,
}

impl Default for Summary {
    fn default() -> Self {
        Self { sum: 0, min: u64::MAX, max: 0 }
    }
}

/// With the minimum one higher, so that an empty one is all zeros.
type StoredSummary = (u128, u64, u64);

impl From<Summary> for StoredSummary {
    fn from(Summary { sum, min, max }: Summary) -> Self {
        (sum, min.wrapping_add(1), max)
    }
}

impl From<StoredSummary> for Summary {
    fn from((sum, min, max): StoredSummary) -> Self {
        Self { sum, min: min.wrapping_sub(1), max }
    }
}

impl Summary {
    /// The middle of a bucket may lie beyond the values that are in it.
    pub fn confine(&self, middle: u64) -> u64 {
        middle.max(self.min).min(self.max)
    }

    #[inline(always)]
    pub fn record(&mut self, value: u64) {
        self.sum += u128::from(value);
        widen(&mut self.min, &mut self.max, value);
    }

    #[inline]
    pub fn add(&mut self, short: &ShortSummary) {
        self.merge(&Self { sum: short.sum.into(), min: short.min, max: short.max });
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }
}

/// Times in nanoseconds, or FET in bits per second. Count and sum are exact, and quantiles within 1%.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// The middle of each bucket and its count, ascending.
    buckets: Vec<(u64, u64)>,
    count: u64,
    summary: Summary,
}

impl Distribution {
    pub(crate) fn new(buckets: Vec<(u64, u64)>, summary: Summary) -> Self {
        Self { count: buckets.iter().map(|(_, count)| count).sum(), buckets, summary }
    }

    /// For values whose sum and extremes were not kept.
    pub(crate) fn of_buckets(buckets: Vec<(u64, u64)>) -> Self {
        Self::new(buckets, Summary { sum: 0, min: 0, max: u64::MAX })
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn sum(&self) -> u128 {
        self.summary.sum
    }

    /// The smallest value that at least `share` of the values do not exceed.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let rank = rank_of(share, self.count);
        let mut seen = 0;
        let (value, _) = self.buckets.iter().find(|(_, count)| {
            seen += count;
            seen >= rank
        })?;
        Some(self.summary.confine(*value))
    }

    /// A cumulative bucket for Prometheus. Values within 1% of `bound` may fall on either side of it, but
    /// always on the same one, so the count never falls.
    pub fn count_at_most(&self, bound: u64) -> u64 {
        self.buckets.iter().take_while(|(value, _)| *value <= bound).map(|(_, count)| count).sum()
    }

    pub fn merge(&mut self, other: &Self) {
        self.buckets.extend(&other.buckets);
        self.buckets.sort();
        self.count += other.count;
        self.summary.merge(&other.summary);
    }

    pub fn times(&self) -> Times {
        Times::new(self.count, &self.summary, |share| self.quantile(share))
    }

    pub fn fet(&self) -> Fet {
        Fet::new(self.count, |share| self.quantile(share))
    }
}

/// Which of `count` sorted values, counting from 1, is the quantile.
pub(crate) fn rank_of(share: f64, count: u64) -> u64 {
    // The nudge keeps a product such as 0.07 * 100 from rounding up to the next rank.
    ((share * count as f64 * (1.0 - 1e-15)).ceil() as u64).min(count).max(1)
}

impl FromIterator<Self> for Distribution {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let merged = parts.into_iter().filter(|part| part.count > 0).reduce(|mut all, part| {
            all.merge(&part);
            all
        });
        merged.unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Times {
    pub count: u64,
    pub sum_ns: u64,
    pub min_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
}

impl Times {
    pub(crate) fn new(count: u64, summary: &Summary, quantile: impl Fn(f64) -> Option<u64>) -> Self {
        let [p50_ns, p99_ns] = [0.5, 0.99].map(|share| quantile(share).map(|ns| summary.confine(ns)));
        let [min_ns, max_ns] = [summary.min, summary.max].map(|ns| (count > 0).then_some(ns));
        Self { count, sum_ns: summary.sum.try_into().unwrap_or(u64::MAX), min_ns, p50_ns, p99_ns, max_ns }
    }

    pub fn mean_ns(&self) -> Option<u64> {
        self.sum_ns.checked_div(self.count)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Fet {
    pub count: u64,
    pub p1_bps: Option<u64>,
    pub p50_bps: Option<u64>,
    pub p99_bps: Option<u64>,
}

impl Fet {
    pub(crate) fn new(count: u64, quantile: impl Fn(f64) -> Option<u64>) -> Self {
        let [p1_bps, p50_bps, p99_bps] = [0.01, 0.5, 0.99].map(quantile);
        Self { count, p1_bps, p50_bps, p99_bps }
    }
}
