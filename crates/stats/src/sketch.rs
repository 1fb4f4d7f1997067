//! Several distributions in little memory, for what is kept per pair.
//!
//! ```text
//! value -> bucket: 64 per power of two, so its middle is within 0.8% of the value
//! log:     [series|bucket] ...              2 bytes a value, appended in one cache line
//! folded:  [series|bucket, count] ...       8 bytes a bucket in use, sorted
//! ```
//! The log is folded once it is as large as what it folds into, so a value costs constant time.

use crate::distribution::rank_of;

const SUB_BITS: u32 = 6;
const BUCKET_BITS: u32 = 12;
const BUCKETS: usize = 1 << BUCKET_BITS;
const KEYS: usize = 8 * BUCKETS;
const COUNT_BITS: u32 = 48;
const MIN_FOLD: usize = 512;

#[inline]
pub(crate) fn bucket_of(value: u64) -> u16 {
    let shift = (value | 1 << SUB_BITS).ilog2() - SUB_BITS;
    ((u64::from(shift) << SUB_BITS) + (value >> shift)) as u16
}

pub(crate) fn middle_of(bucket: u16) -> u64 {
    let shift = u32::from(bucket >> SUB_BITS).saturating_sub(1);
    let low = (u64::from(bucket) - (u64::from(shift) << SUB_BITS)) << shift;
    low + (1 << shift) / 2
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

/// Room to count in while folding, shared by many sketches. It is all zero between folds.
pub(crate) struct Scratch {
    counts: Vec<u64>,
    /// For each group of eight keys, whether it has a count.
    used: Vec<bool>,
    folded: Vec<u64>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { counts: vec![0; KEYS], used: vec![false; KEYS / 8], folded: vec![0; KEYS + 1] }
    }
}

impl Scratch {
    #[inline]
    fn add(&mut self, key: u16, count: u64) {
        self.counts[usize::from(key)] += count;
        self.used[usize::from(key) / 8] = true;
    }

    fn drain(&mut self) -> Box<[u64]> {
        let mut len = 0;
        for (block, groups) in
            self.used.chunks_exact_mut(32).enumerate().filter(|(_, groups)| **groups != [false; 32])
        {
            for group in (0..32).filter(|&group| groups[group]).map(|group| block * 32 + group) {
                for (key, count) in (group as u64 * 8..).zip(&mut self.counts[group * 8..][..8]) {
                    // Written in any case and kept only if it counts: a branch here would be a coin toss.
                    self.folded[len] = key << COUNT_BITS | (*count).min((1 << COUNT_BITS) - 1);
                    len += usize::from(std::mem::take(count) > 0);
                }
            }
            groups.fill(false);
        }
        self.folded[..len].into()
    }
}

fn unpack(entry: u64) -> (u16, u64) {
    ((entry >> COUNT_BITS) as u16, entry % (1 << COUNT_BITS))
}

/// Holds series 0 to 7.
#[derive(Clone, Default)]
#[repr(C)]
pub(crate) struct Sketch {
    folded: Box<[u64]>,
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
        if self.log.capacity() < MIN_FOLD.max(2 * self.folded.len()) {
            let len = self.log.len();
            let step = if len < MIN_FOLD / 2 { 3 * len } else { len };
            self.log.reserve_exact(step.max(12));
        } else {
            self.folded.iter().map(|&entry| unpack(entry)).for_each(|(key, count)| scratch.add(key, count));
            self.log.drain(..).for_each(|key| scratch.add(key, 1));
            self.folded = scratch.drain();
        }
        self.heap_bytes() - before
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

    /// Each as its series, bucket and count.
    fn for_each(&self, mut take: impl FnMut(usize, usize, u64)) {
        let mut split = |key: u16, count| take(usize::from(key) / BUCKETS, usize::from(key) % BUCKETS, count);
        self.folded.iter().map(|&entry| unpack(entry)).for_each(|(key, count)| split(key, count));
        self.log.iter().for_each(|&key| split(key, 1));
    }

    /// Sorts every series into the one of `ranks` that `groups` names for it.
    pub fn sort_into(&self, ranks: &mut [Ranks], groups: [usize; 8]) {
        ranks.iter_mut().for_each(Ranks::clear);
        self.for_each(|series, bucket, count| ranks[groups[series]].add(bucket, count));
    }

    pub fn heap_bytes(&self) -> usize {
        2 * self.log.capacity() + 8 * self.folded.len()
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
