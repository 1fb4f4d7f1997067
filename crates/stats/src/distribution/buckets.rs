//! The buckets that values are counted in: 64 to each power of two, so a middle is within 0.8% of a value.

use serde::{Deserialize, Serialize};

const SUB_BITS: u32 = 6;
pub(crate) const BUCKETS: usize = 1 << 12;
/// Charts and a history's rows merge so many buckets into one.
pub(crate) const COARSE: usize = 4;

/// Numbers values with `2^sub_bits` steps to each power of two.
#[inline(always)]
pub(crate) const fn step_of(value: u64, sub_bits: u32) -> usize {
    let shift = (value | 1 << sub_bits).ilog2() - sub_bits;
    (((shift as u64) << sub_bits) + (value >> shift)) as usize
}

/// The lowest value of a step, and its width.
pub(crate) fn span_of(step: usize, sub_bits: u32) -> (u64, u64) {
    let shift = (step >> sub_bits).saturating_sub(1);
    (((step - (shift << sub_bits)) as u64) << shift, 1 << shift)
}

#[inline(always)]
pub(crate) fn bucket_of(value: u64) -> u16 {
    step_of(value, SUB_BITS) as u16
}

pub(crate) fn middle_of(bucket: u16) -> u64 {
    let (low, width) = span_of(bucket.into(), SUB_BITS);
    low + width / 2
}

/// A value with its bucket, worked out once for all that keep it.
#[derive(Clone, Copy)]
pub(crate) struct Measured {
    pub value: u64,
    pub bucket: u16,
}

/// Counts for a range of buckets, which widens to take what comes.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Gaps", into = "Gaps")]
pub(crate) struct Counter {
    first: usize,
    counts: Vec<u64>,
}

/// As stored: each bucket in use, by its distance from the one before, with its count.
#[derive(Serialize, Deserialize)]
pub(crate) struct Gaps(Vec<(u16, u64)>);

impl Gaps {
    /// The buckets must ascend.
    pub fn of(buckets: impl Iterator<Item = (usize, u64)>) -> Self {
        let mut last = 0;
        Self(
            buckets
                .map(|(bucket, count)| ((bucket - std::mem::replace(&mut last, bucket)) as u16, count))
                .collect(),
        )
    }

    pub fn buckets(&self) -> impl Iterator<Item = (usize, u64)> {
        self.0.iter().scan(0_u16, |bucket, &(gap, count)| {
            *bucket = bucket.checked_add(gap)?;
            Some((usize::from(*bucket), count))
        })
    }
}

impl From<Counter> for Gaps {
    fn from(counter: Counter) -> Self {
        Self::of(counter.used())
    }
}

impl From<Gaps> for Counter {
    fn from(gaps: Gaps) -> Self {
        let mut counter = Self::default();
        gaps.buckets().for_each(|(bucket, count)| counter.add(bucket, count));
        counter
    }
}

impl Counter {
    #[inline]
    pub fn add(&mut self, bucket: usize, count: u64) {
        match self.counts.get_mut(bucket.wrapping_sub(self.first)) {
            Some(slot) => *slot += count,
            None => self.widen_and_add(bucket, count),
        }
    }

    #[cold]
    fn widen_and_add(&mut self, bucket: usize, count: u64) {
        const MARGIN: usize = 64;
        let low = bucket.saturating_sub(MARGIN);
        if self.counts.is_empty() {
            self.first = low;
        }
        if bucket < self.first {
            self.counts.splice(..0, std::iter::repeat_n(0, self.first - low));
            self.first = low;
        } else {
            self.counts.resize(bucket + MARGIN - self.first, 0);
        }
        self.counts[bucket - self.first] += count;
    }

    pub fn used(&self) -> impl Iterator<Item = (usize, u64)> {
        (self.first..).zip(self.counts.iter().copied()).filter(|&(_, count)| count > 0)
    }

    pub fn merge(&mut self, other: &Self) {
        other.used().for_each(|(bucket, count)| self.add(bucket, count));
    }

    pub fn buckets(&self, middle: impl Fn(usize) -> u64) -> Vec<(u64, u64)> {
        self.used().map(|(bucket, count)| (middle(bucket), count)).collect()
    }
}
