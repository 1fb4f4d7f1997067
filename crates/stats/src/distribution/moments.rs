//! Means of logarithms, which a few stalls cannot pull far.

use std::ops::AddAssign;

/// What a logarithm of 1 is kept as: the unit of a float's exponent.
const UNIT: f64 = (1 << 23) as f64;

/// The count, sum and sum of squares of the logarithms to base 2 of some values. They are integers, so their sums
/// do not depend on how the values were shared out among workers and hand-overs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, packed(8))]
pub struct LogMoments {
    pub count: u64,
    sum: i64,
    squares: u128,
}

impl LogMoments {
    #[inline(always)]
    pub(crate) fn record(&mut self, value: u64) {
        // Within 0.09, from the bits of a float.
        let log = u64::from(((value | 1) as i64 as f32).abs().to_bits() - (127 << 23));
        *self += &Self { count: 1, sum: log as i64, squares: (log * log).into() };
    }

    /// Not a number if there are no values.
    pub fn mean(&self) -> f64 {
        self.sum as f64 / UNIT / self.count as f64
    }

    pub fn standard_error(&self) -> f64 {
        let mean_square = self.squares as f64 / (UNIT * UNIT) / self.count as f64;
        ((mean_square - self.mean() * self.mean()).max(0.0) / self.count as f64).sqrt()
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
