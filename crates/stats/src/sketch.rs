//! Several distributions in little memory, for what is kept per pair.
//!
//! ```text
//! value -> bucket: 64 per power of two, so its middle is within 0.8% of the value
//! log:     [series|bucket] ...              2 bytes a value, appended in one cache line
//! rows:    [digit|series|power, 64 counts]  one byte of each count of one power of two
//! ```
//! A full log is folded into the rows. Counts carry into rows of higher digits, so each time the values
//! grow 256-fold, a sketch grows only by the rows in which they are frequent.

use crate::distribution::rank_of;

const SUB_BITS: u32 = 6;
const BUCKET_BITS: u32 = 12;
const BUCKETS: usize = 1 << BUCKET_BITS;
const ROW_LEN: usize = 1 << SUB_BITS;
/// Of all series, for one digit.
const ROWS: usize = 8 * BUCKETS / ROW_LEN;
const DIGITS: usize = size_of::<u64>();
/// About as large as the rows that it folds into.
const LOG_LEN: usize = 512;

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

#[inline]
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

impl Measured {
    #[inline]
    pub fn new(value: u64) -> Self {
        Self { value, bucket: bucket_of(value) }
    }
}

/// Where each row of the sketch that is being folded lies, plus one. It is all zero between folds.
pub(crate) struct Scratch(Vec<u16>);

impl Default for Scratch {
    fn default() -> Self {
        Self(vec![0; DIGITS * ROWS])
    }
}

#[derive(Clone)]
struct Row {
    id: u16,
    counts: [u8; ROW_LEN],
}

/// Holds series 0 to 7.
#[derive(Clone, Default)]
#[repr(C)]
pub(crate) struct Sketch {
    rows: Box<[Row]>,
    log: Vec<u16>,
}

impl Sketch {
    /// Makes room for `values` more, and returns by how many bytes the sketch grew.
    #[inline]
    pub fn reserve(&mut self, values: usize, scratch: &mut Scratch) -> usize {
        if self.log.capacity() - self.log.len() >= values { 0 } else { self.grow_or_fold(scratch) }
    }

    #[cold]
    fn grow_or_fold(&mut self, scratch: &mut Scratch) -> usize {
        let before = self.heap_bytes();
        if self.log.capacity() < LOG_LEN {
            self.log.reserve_exact((4 * self.log.capacity()).clamp(12, LOG_LEN) - self.log.len());
        } else {
            self.fold(&mut scratch.0);
        }
        self.heap_bytes() - before
    }

    fn fold(&mut self, places: &mut [u16]) {
        let mut rows = std::mem::take(&mut self.rows).into_vec();
        (1..).zip(&rows).for_each(|(place, row)| places[usize::from(row.id)] = place);
        for key in self.log.drain(..).map(usize::from) {
            for id in (key / ROW_LEN..DIGITS * ROWS).step_by(ROWS) {
                if places[id] == 0 {
                    rows.push(Row { id: id as u16, counts: [0; ROW_LEN] });
                    places[id] = rows.len() as u16;
                }
                let count = &mut rows[usize::from(places[id]) - 1].counts[key % ROW_LEN];
                *count = count.wrapping_add(1);
                if *count != 0 {
                    break;
                }
            }
        }
        rows.iter().for_each(|row| places[usize::from(row.id)] = 0);
        self.rows = rows.into();
    }

    #[inline]
    pub fn push(&mut self, series: usize, bucket: u16) {
        self.log.push((series as u16) << BUCKET_BITS | bucket);
    }

    /// Starts to load where the next values go.
    #[inline(always)]
    pub fn prefetch(&self) {
        rocetap_track::prefetch(self.log.as_ptr().wrapping_add(self.log.len() + 1));
    }

    /// Each as its series, bucket and count. A bucket can come more than once.
    fn for_each(&self, mut take: impl FnMut(usize, usize, u64)) {
        let mut split = |key: usize, count| take(key / BUCKETS, key % BUCKETS, count);
        for row in &self.rows {
            let (digit, first) = (usize::from(row.id) / ROWS, usize::from(row.id) % ROWS * ROW_LEN);
            let used = (first..).zip(row.counts).filter(|&(_, count)| count > 0);
            used.for_each(|(key, count)| split(key, u64::from(count) << (8 * digit)));
        }
        self.log.iter().for_each(|&key| split(key.into(), 1));
    }

    /// Sorts every series into the one of `ranks` that `groups` names for it.
    pub fn sort_into(&self, ranks: &mut [Ranks], groups: [usize; 8]) {
        ranks.iter_mut().for_each(Ranks::clear);
        self.for_each(|series, bucket, count| ranks[groups[series]].add(bucket, count));
    }

    pub fn heap_bytes(&self) -> usize {
        2 * self.log.capacity() + size_of_val(&*self.rows)
    }

    /// The middle and count of each bucket of the series in `wanted`, ascending.
    pub fn buckets(&self, wanted: std::ops::Range<usize>) -> Vec<(u64, u64)> {
        let mut counts = Counter::default();
        self.for_each(|series, bucket, count| {
            if wanted.contains(&series) {
                counts.add(bucket, count);
            }
        });
        counts.buckets(|bucket| middle_of(bucket as u16))
    }
}

/// Finds quantiles with no allocation or sorting, for going through many sketches.
pub(crate) struct Ranks {
    buckets: [[u64; 64]; 64],
    /// The sum of each row of buckets.
    rows: [u64; 64],
    /// One bit for each row that is not empty.
    used: u64,
}

impl Default for Ranks {
    fn default() -> Self {
        Self { buckets: [[0; 64]; 64], rows: [0; 64], used: 0 }
    }
}

impl Ranks {
    fn used_rows(&self) -> impl Iterator<Item = usize> + use<> {
        let rest = std::iter::successors(Some(self.used), |bits| Some(bits & bits.wrapping_sub(1)));
        rest.take_while(|&bits| bits != 0).map(|bits| bits.trailing_zeros() as usize)
    }

    fn clear(&mut self) {
        for row in self.used_rows() {
            (self.buckets[row], self.rows[row]) = ([0; 64], 0);
        }
        self.used = 0;
    }

    #[inline]
    fn add(&mut self, bucket: usize, count: u64) {
        self.buckets[bucket / 64][bucket % 64] += count;
        self.rows[bucket / 64] += count;
        self.used |= 1 << (bucket / 64);
    }

    pub fn count(&self) -> u64 {
        self.used_rows().map(|row| self.rows[row]).sum()
    }

    pub fn quantile(&self, share: f64) -> Option<u64> {
        let mut rank = rank_of(share, self.count());
        let mut holds = |count: u64| {
            let is_here = rank <= count;
            rank -= if is_here { 0 } else { count };
            is_here
        };
        let row = self.used_rows().find(|&row| holds(self.rows[row]))?;
        let column = self.buckets[row].iter().position(|&count| holds(count))?;
        Some(middle_of((row * 64 + column) as u16))
    }
}

/// Counts for a range of buckets, which widens to take what comes.
#[derive(Clone, Default)]
pub(crate) struct Counter {
    first: usize,
    counts: Vec<u64>,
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn counts_stay_exact_through_carries_and_the_size_levels_off() {
        let (mut sketch, mut scratch, mut model) = (Sketch::default(), Scratch::default(), BTreeMap::new());
        let mut sizes = Vec::new();
        for index in 1..=1_000_000_u64 {
            // One value in three is the same, so that its count takes three digits.
            let value = if index % 3 == 0 { 5000 } else { index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44 };
            sketch.reserve(1, &mut scratch);
            sketch.push(7, bucket_of(value));
            *model.entry(middle_of(bucket_of(value))).or_insert(0) += 1;
            if [100_000, 1_000_000].contains(&index) {
                sizes.push(sketch.heap_bytes());
            }
        }
        assert_eq!(sketch.buckets(7..8), Vec::from_iter(model));
        assert!(sizes[1] < 3 << 10 && sizes[1] < sizes[0] + sizes[0] / 4, "{sizes:?}");
    }
}
