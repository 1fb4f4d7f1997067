//! Means of logarithms, which a few stalls cannot pull far.

use std::ops::AddAssign;

/// The count, sum and sum of squares of the logarithms to base 2 of some values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LogMoments {
    pub count: u64,
    pub sum: f64,
    pub squares: f64,
}

impl LogMoments {
    #[inline(always)]
    pub(crate) fn record(&mut self, value: u64) {
        // Within 0.09, from the bits of a float.
        let log = f64::from(((value | 1) as i64 as f32).to_bits() as i32 - (127 << 23)) / f64::from(1 << 23);
        *self += &Self { count: 1, sum: log, squares: log * log };
    }

    /// The value that has this logarithm, with the logarithm's error undone.
    pub fn value_of(log: f64) -> f64 {
        log.floor().exp2() * (1.0 + log - log.floor())
    }

    /// Those of the values' reciprocals.
    pub fn inverted(&self) -> Self {
        Self { sum: -self.sum, ..*self }
    }
}

impl AddAssign<&Self> for LogMoments {
    #[inline(always)]
    fn add_assign(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
    }
}
