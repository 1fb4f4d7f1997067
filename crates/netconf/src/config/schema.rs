//! The configuration nodes of rocetap.yang, as far as an edit needs to know them.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use rocetap_control::{Time, WatchEntry};
use rocetap_findings::Thresholds;

use crate::module::{decimal, node_name};

pub const LIST_KEY: &str = "name";

pub struct Node {
    pub name: String,
    pub shape: Shape,
}

pub enum Shape {
    Container(Vec<Node>),
    /// Its entries have a [`LIST_KEY`], and these.
    List(Vec<Node>),
    Leaf(Type),
}

pub enum Type {
    Choice(&'static [&'static str]),
    Bits(u32),
    Decimal(RangeInclusive<f64>),
    Hosts,
    Name,
    Time,
}

pub static TOP: LazyLock<[Node; 2]> = LazyLock::new(|| {
    let node = |name: &str, shape| Node { name: node_name(name), shape };
    let leaf = |name, of| node(name, Shape::Leaf(of));
    let watch = vec![
        leaf("host", Type::Hosts),
        leaf("job", Type::Name),
        leaf("peer", Type::Hosts),
        leaf("qpn", Type::Bits(24)),
        leaf("dscp", Type::Bits(6)),
        leaf("vni", Type::Bits(24)),
        leaf("expires", Type::Time),
    ];
    let monitoring = vec![
        leaf("mode", Type::Choice(&["routine", "maintenance"])),
        leaf("other-traffic", Type::Choice(&["keep", "ignore"])),
        node("watch", Shape::List(watch)),
    ];
    let thresholds =
        Thresholds::default().each().into_iter().map(|(name, _, range)| leaf(name, Type::Decimal(range)));
    [
        node("monitoring", Shape::Container(monitoring)),
        node("thresholds", Shape::Container(thresholds.collect())),
    ]
});

impl Type {
    /// The value as it is read back, or why it is none.
    pub fn canonical(&self, text: &str) -> Result<String, String> {
        let give = |what: String| format!("{text:?} is not allowed; give {what}");
        match self {
            Self::Choice(all) => {
                all.contains(&text).then(|| text.into()).ok_or_else(|| give(all.join(" or ")))
            }
            Self::Bits(bits) => (text.parse::<u32>().ok().filter(|number| number >> bits == 0))
                .map(|number| number.to_string())
                .ok_or_else(|| give(format!("a decimal number from 0 to {}", (1u32 << bits) - 1))),
            Self::Decimal(range) => {
                let is_digits =
                    |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
                let (whole, places) = text.split_once('.').unwrap_or((text, "0"));
                let is_decimal = is_digits(whole.strip_prefix('+').unwrap_or(whole))
                    && is_digits(places)
                    && places.trim_end_matches('0').len() <= 9;
                let (low, high) = (range.start(), range.end());
                (text.parse().ok().filter(|value| is_decimal && range.contains(value)).and_then(decimal))
                    .ok_or_else(|| {
                        give(format!("a decimal number from {low} to {high}, with up to 9 places"))
                    })
            }
            Self::Hosts => text.parse::<WatchEntry>().map(|entry| entry.to_string()),
            Self::Name => (!text.is_empty()).then(|| text.into()).ok_or_else(|| give("a name".into())),
            Self::Time => text.parse::<Time>().map(|time| time.to_string()),
        }
    }
}
