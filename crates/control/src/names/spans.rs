//! Turns names into ranges of addresses, for those who must not look a name up.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::{IpAdd, IpSub};

use super::{HostFilter, Name, Names};

/// In ascending order, and apart from each other.
pub type AddressRanges = Vec<RangeInclusive<IpAddr>>;

/// The named addresses, cut wherever a prefix begins or ends, so that all of one span have one name.
pub struct Spans<'a>(Vec<(RangeInclusive<IpAddr>, Name<'a>)>);

fn after(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(v4) => v4.saturating_add(1).into(),
        IpAddr::V6(v6) => v6.saturating_add(1).into(),
    }
}

fn last_before(next: Option<IpAddr>, first: IpAddr) -> IpAddr {
    match (first, next) {
        (IpAddr::V4(_), Some(IpAddr::V4(next))) => IpSub::<u32>::saturating_sub(next, 1).into(),
        (IpAddr::V6(_), Some(IpAddr::V6(next))) => IpSub::<u128>::saturating_sub(next, 1).into(),
        (IpAddr::V4(_), _) => Ipv4Addr::BROADCAST.into(),
        (IpAddr::V6(_), _) => Ipv6Addr::from_bits(u128::MAX).into(),
    }
}

impl Names {
    pub fn spans(&self) -> Spans<'_> {
        let edges = self.by_prefix.keys().flat_map(|prefix| [prefix.network(), after(prefix.broadcast())]);
        let edges = Vec::from_iter(BTreeSet::from_iter(edges));
        let span = |(nth, &first): (usize, &IpAddr)| {
            Some((first..=last_before(edges.get(nth + 1).copied(), first), self.get(first.into())?))
        };
        Spans(edges.iter().enumerate().filter_map(span).collect())
    }
}

impl Spans<'_> {
    /// The addresses that it picks. It is not for a search, which can pick a part of a span.
    pub fn of(&self, filter: &HostFilter) -> AddressRanges {
        if let Some(prefix) = filter.prefix() {
            return vec![prefix.network()..=prefix.broadcast()];
        }
        let mut ranges = AddressRanges::new();
        for (span, _) in
            self.0.iter().filter(|(span, name)| filter.picks_named((*span.start()).into(), *name))
        {
            match ranges.last_mut() {
                Some(last) if after(*last.end()) == *span.start() => *last = *last.start()..=*span.end(),
                _ => ranges.push(span.clone()),
            }
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_longer_prefix_cuts_a_hole_and_neighbours_are_joined() {
        let text = "address,host,job\n10.0.0.0/24,,a\n10.0.0.7,,b\n10.0.0.9,gpu,\n10.0.1.0,,a\n\
            255.255.255.254/31,,a\nfd00::/64,,a\n";
        let names = Arc::new(Names::parse(text).unwrap());
        let ranges = names.spans().of(&HostFilter::job("a", &names).unwrap());
        let expected = [
            "10.0.0.0..=10.0.0.6",
            "10.0.0.8..=10.0.1.0",
            "255.255.255.254..=255.255.255.255",
            "fd00::..=fd00::ffff:ffff:ffff:ffff",
        ];
        assert_eq!(Vec::from_iter(ranges.iter().map(|range| format!("{range:?}"))), expected);
    }
}
