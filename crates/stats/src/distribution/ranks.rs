//! Quantiles of many sketches in a row.

use super::{Summary, Times, middle_of, rank_of};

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

    pub(super) fn clear(&mut self) {
        for row in self.used_rows() {
            (self.buckets[row], self.rows[row]) = ([0; 64], 0);
        }
        self.used = 0;
    }

    #[inline]
    pub(super) fn add(&mut self, bucket: usize, count: u64) {
        self.buckets[bucket / 64][bucket % 64] += count;
        if self.rows[bucket / 64] == 0 {
            std::hint::cold_path();
            self.used |= 1 << (bucket / 64);
        }
        self.rows[bucket / 64] += count;
    }

    pub fn count(&self) -> u64 {
        self.used_rows().map(|row| self.rows[row]).sum()
    }

    pub fn times(&self, summary: &Summary) -> Times {
        Times::new(self.count(), summary, |share| self.quantile(share))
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
