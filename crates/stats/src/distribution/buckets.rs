//! The buckets that values are counted in: 64 to each power of two, so a middle is within 0.8% of a value.

use rocetap_track::Memory;

use crate::index::reserved;

const SUB_BITS: u32 = 6;
pub(crate) const BUCKETS: usize = 1 << 12;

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
#[derive(Clone, Default)]
pub(crate) struct Counter {
    first: usize,
    counts: Vec<u64>,
}

impl Counter {
    /// One that takes `buckets` without widening.
    pub fn spanning(buckets: usize) -> Self {
        let mut counts = reserved(buckets, Memory::Fixed);
        counts.resize(buckets, 0);
        Self { first: 0, counts }
    }

    pub fn clear(&mut self) {
        self.counts.fill(0);
    }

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

    fn used(&self) -> impl Iterator<Item = (usize, u64)> {
        (self.first..).zip(self.counts.iter().copied()).filter(|&(_, count)| count > 0)
    }

    pub fn merge(&mut self, other: &Self) {
        other.used().for_each(|(bucket, count)| self.add(bucket, count));
    }

    pub fn buckets(&self, middle: impl Fn(usize) -> u64) -> Vec<(u64, u64)> {
        self.used().map(|(bucket, count)| (middle(bucket), count)).collect()
    }
}
