//! What it takes to make a finding, as far as users can set it.

use std::ops::RangeInclusive;

use rocetap_control::ThresholdValues;
use serde::Deserialize;

/// Declares each with its default and its range.
macro_rules! thresholds {
    ($($(#[$doc:meta])* $name:ident = $default:literal in $range:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Thresholds {
            $($(#[$doc])* pub $name: f64,)*
        }

        impl Default for Thresholds {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Thresholds {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            fn each_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut f64, RangeInclusive<f64>)> {
                [$((stringify!($name), &mut self.$name, $range)),*].into_iter()
            }
        }
    };
}

thresholds! {
    /// Under 2, so that half the rate is well past it.
    straggler_factor = 1.6 in 1.1..=1000.0;
    slowdown_factor = 1.6 in 1.1..=1000.0;
    slow_io_factor = 3.0 in 1.1..=1000.0;
    tail_factor = 4.0 in 2.0..=1000.0;
    tail_share = 0.01 in 0.0001..=0.5;
    io_hang_seconds = 2.0 in 1.0..=30.0;
    late_rank_share = 0.05 in 0.005..=0.9;
    collective_hang_seconds = 8.0 in 2.0..=600.0;
    io_errors = 1.0 in 1.0..=1e9;
    reconnects = 10.0 in 2.0..=1e9;
    imbalance_factor = 6.0 in 1.5..=1e6;
    loss_warning_share = 0.000_01 in 0.0..=1.0;
    loss_critical_share = 0.001 in 0.0..=1.0;
}

impl Thresholds {
    /// Each with its value and its range.
    pub fn each(mut self) -> Vec<(&'static str, f64, RangeInclusive<f64>)> {
        self.each_mut().map(|(name, value, range)| (name, *value, range)).collect()
    }

    /// As the control store keeps them.
    pub fn values(self) -> ThresholdValues {
        let changed =
            self.each().into_iter().zip(Self::default().each()).filter(|(own, default)| own != default);
        changed.map(|((name, value, _), _)| (name.to_owned(), value)).collect()
    }

    pub fn of_values(values: &ThresholdValues) -> Result<Self, String> {
        let mut thresholds = Self::default();
        values.iter().try_for_each(|(name, &value)| thresholds.set(name, value)).map(|()| thresholds)
    }

    pub fn set(&mut self, name: &str, value: f64) -> Result<(), String> {
        let Some((_, own, _)) = self.each_mut().find(|(known, ..)| *known == name) else {
            return Err(format!("there is no threshold {name}; give one of {}", Self::NAMES.join(", ")));
        };
        *own = value;
        self.validate()
    }

    pub fn validate(mut self) -> Result<(), String> {
        self.each_mut().try_for_each(|(name, value, range)| match range.contains(value) {
            true => Ok(()),
            false => {
                Err(format!("{name} is {value}; give a number from {} to {}", range.start(), range.end()))
            }
        })
    }
}
