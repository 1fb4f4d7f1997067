//! Many distributions merged into one.

use super::{Counter, Distribution, Summary, bucket_of, middle_of};

/// Unlike [`Distribution::merge`], it stays the same size however many it takes.
#[derive(Clone, Default)]
pub(crate) struct Pool {
    counts: Counter,
    summary: Summary,
}

impl Pool {
    pub fn add(&mut self, more: &Distribution) {
        more.buckets.iter().for_each(|&(middle, count)| self.counts.add(bucket_of(middle).into(), count));
        self.summary.merge(&more.summary);
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.merge(&other.counts);
        self.summary.merge(&other.summary);
    }

    pub fn distribution(&self) -> Distribution {
        Distribution::new(self.counts.buckets(|bucket| middle_of(bucket as u16)), self.summary)
    }
}
