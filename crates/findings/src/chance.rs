//! Whether events fall unevenly by more than chance.

use std::iter::Sum;
use std::ops::{Add, Sub};

/// The log of the odds against chance that it takes to blame anyone: about a thousand to one.
pub(crate) const LOG_ODDS: f64 = 7.0;

/// Events, and the load in which they could have happened.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    pub events: f64,
    pub load: f64,
}

impl Sample {
    /// At most 1, since a load can be reported later than its events.
    pub fn rate(self) -> f64 {
        if self.events > 0.0 { self.events / self.load.max(self.events) } else { 0.0 }
    }

    /// The log of how much likelier the events are if this part of `all` has a rate of its own, and the rest
    /// another. Negative if the part's is the lower.
    pub fn log_odds_within(self, all: Self) -> f64 {
        let all = self + (all - self);
        let gain = |part: Self| match part.rate() {
            0.0 => 0.0,
            rate => part.events * (rate / all.rate()).ln(),
        };
        (gain(self) + gain(all - self)).copysign(self.rate() - all.rate())
    }
}

impl Add for Sample {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { events: self.events + other.events, load: self.load + other.load }
    }
}

impl Sub for Sample {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { events: (self.events - other.events).max(0.0), load: (self.load - other.load).max(0.0) }
    }
}

impl Sum for Sample {
    fn sum<I: Iterator<Item = Self>>(samples: I) -> Self {
        samples.fold(Self::default(), Add::add)
    }
}
