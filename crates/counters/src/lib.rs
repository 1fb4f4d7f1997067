//! Declares a counter's name, unit and help once. Sums, the JSON report, the text report, the metrics,
//! OpenAPI and the docs' tables all follow from that declaration.
//!
//! ```
//! use rocetap_counters::{Counters, counters};
//!
//! counters! {
//!     pub struct Doors, per host HostDoors {
//!         /// The help text, which users read.
//!         opened: Events;
//!         /// `per_host` gives a counter series in the host tier too.
//!         slammed: Events, per_host;
//!     }
//! }
//!
//! let mut doors = Doors::default();
//! doors.slammed += 1;
//! assert_eq!(doors.readings()[1].counter.name, "slammed");
//! ```

mod stored;

#[doc(hidden)]
pub use serde;
pub use stored::{Sparse, key_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    /// The field, the JSON key, and the middle of the metric's name.
    pub name: &'static str,
    pub unit: Unit,
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Frames,
    Packets,
    Bytes,
    Messages,
    Ios,
    /// Times that something happened.
    Events,
}

impl Unit {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Frames => "frames",
            Self::Packets => "packets",
            Self::Bytes => "bytes",
            Self::Messages => "messages",
            Self::Ios => "I/Os",
            Self::Events => "events",
        }
    }
}

/// A label's name and value, such as `("op", "write")`.
pub type Label = (&'static str, &'static str);

/// A counter's value, or one part of a counter that is split by a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub counter: Counter,
    pub label: Option<Label>,
    pub value: u64,
}

/// A struct that [`counters!`] declared.
pub trait Counters {
    /// In the order of the declaration, zeros included.
    fn readings(&self) -> Vec<Reading>;

    /// Shows `visit` each counter's [`key_of`] and its values.
    fn each_mut(&mut self, visit: impl FnMut(u32, &mut [u64]))
    where
        Self: Sized;

    /// What has been added to `earlier`.
    fn since(self, earlier: Self) -> Self
    where
        Self: Sized;
}

/// Counters of which some are also kept per host.
pub trait PerHost {
    /// Holds those, and adds them up from the whole with `+=`.
    type Part;
}

/// What a counter's field holds: a number, or a number for each value of a label.
pub trait Count {
    fn parts(&self) -> impl Iterator<Item = (Option<Label>, u64)>;

    /// They are stored by position, so a new one goes last.
    fn values_mut(&mut self) -> &mut [u64];

    #[inline]
    fn sum(&self) -> u64 {
        self.parts().map(|(_, value)| value).sum()
    }
}

impl Count for u64 {
    #[inline]
    fn parts(&self) -> impl Iterator<Item = (Option<Label>, u64)> {
        std::iter::once((None, *self))
    }

    #[inline]
    fn values_mut(&mut self) -> &mut [u64] {
        std::slice::from_mut(self)
    }
}

/// Declares a struct of counters, each as `/// Help.` and `name: Unit;`.
///
/// - `name: Unit as Type;` splits a counter by a label. `Type` is a [`Count`] that adds and serialises.
/// - `name: Unit, per_host;` also puts its sum in the struct that is named after `per host`.
#[macro_export]
macro_rules! counters {
    ($(#[$meta:meta])* $vis:vis struct $name:ident $(, per host $host:ident)? {
        $($(#[doc = $help:literal])+ $field:ident: $unit:ident $(as $split:ty)? $(, $tier:ident)?;)*
    }) => {
        $crate::counters!(@struct $(#[$meta])* $vis $name {
            $($field: $crate::counters!(@type $($split)?), $unit, concat!($($help),+);)*
        });
        $crate::counters!(@host $vis $name [$($host)?] {
            $($field, $unit, concat!($($help),+) $(, $tier)?;)*
        });
    };

    (@type) => { u64 };
    (@type $split:ty) => { $split };
    (@type_in per_host) => { u64 };

    (@struct $(#[$meta:meta])* $vis:vis $name:ident { $($field:ident: $type:ty, $unit:ident, $help:expr;)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        $vis struct $name {
            $(#[doc = $help] pub $field: $type,)*
        }

        impl ::std::ops::AddAssign<&Self> for $name {
            #[inline]
            fn add_assign(&mut self, other: &Self) {
                $(self.$field += &other.$field;)*
            }
        }

        impl $crate::Counters for $name {
            fn readings(&self) -> Vec<$crate::Reading> {
                let mut readings = Vec::new();
                $(
                    let counter = $crate::Counter {
                        name: stringify!($field),
                        unit: $crate::Unit::$unit,
                        help: const { $help.trim_ascii() },
                    };
                    let parts = $crate::Count::parts(&self.$field);
                    readings.extend(parts.map(|(label, value)| $crate::Reading { counter, label, value }));
                )*
                readings
            }

            #[inline]
            fn each_mut(&mut self, mut visit: impl FnMut(u32, &mut [u64])) {
                $(visit(const { $crate::key_of(stringify!($field)) }, $crate::Count::values_mut(&mut self.$field));)*
            }

            fn since(mut self, mut earlier: Self) -> Self {
                $(
                    let [own, earlier_values] = [&mut self.$field, &mut earlier.$field].map($crate::Count::values_mut);
                    own.iter_mut().zip(earlier_values).for_each(|(own, earlier)| *own = own.saturating_sub(*earlier));
                )*
                self
            }
        }

        impl $crate::serde::Serialize for $name {
            fn serialize<S: $crate::serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                use $crate::serde::ser::SerializeMap;
                let mut map = serializer.serialize_map(None)?;
                $(map.serialize_entry(stringify!($field), &self.$field)?;)*
                map.end()
            }
        }
    };

    // With no struct to put it in, `per_host` matches no rule and does not compile.
    (@host $vis:vis $name:ident [] { $($field:ident, $unit:ident, $help:expr;)* }) => {};
    (@host $vis:vis $name:ident [$host:ident] { $($field:ident, $unit:ident, $help:expr $(, $tier:ident)?;)* }) => {
        $crate::counters!(@struct
            #[doc = concat!("The part of [`", stringify!($name), "`] that is also kept per host.")]
            $vis $host { $($($field: $crate::counters!(@type_in $tier), $unit, $help;)?)* }
        );

        impl $crate::PerHost for $name {
            type Part = $host;
        }

        impl ::std::ops::AddAssign<&$name> for $host {
            #[inline]
            fn add_assign(&mut self, all: &$name) {
                $($(self.$field += <$crate::counters!(@type_in $tier)>::from($crate::Count::sum(&all.$field));)?)*
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    counters! {
        struct Sample, per host HostSample {
            /// Two lines
            /// of help.
            dropped: Packets;
            /// Sent.
            sent: Bytes, per_host;
        }
    }

    #[test]
    fn one_declaration_gives_the_sum_the_readings_the_json_and_the_host_part() {
        let (mut sample, mut host) = (Sample { dropped: 1, sent: 20 }, HostSample::default());
        sample += &Sample { dropped: 2, sent: 30 };
        host += &sample;
        let counter = Counter { name: "dropped", unit: Unit::Packets, help: "Two lines of help." };
        assert_eq!(sample.readings()[0], Reading { counter, label: None, value: 3 });
        assert_eq!(serde_json::to_string(&sample).unwrap(), r#"{"dropped":3,"sent":50}"#);
        assert_eq!(host.readings(), sample.readings()[1..]);
    }
}
