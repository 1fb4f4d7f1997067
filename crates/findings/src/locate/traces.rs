//! The hops on which each pair's packets have lately been lost or marked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::HopDelta;

use crate::detector::Trace;
use crate::open::CLOSE_NS;
use crate::sighting::{Ends, ends_of};

const MAX_TRACES: usize = 1 << 16;
/// A further hop is named if it has so many packets, and one for every so many of the first's.
const LEAST_PACKETS: u64 = 3;
const LEAST_ONE_IN: u64 = 10;

/// Two points in ascending order, for both hops between them.
pub(super) type Link = [usize; 2];

#[derive(Default)]
struct Packets {
    /// In ascending order of the points, and the other way.
    ways: [u64; 2],
    quiet_ns: u64,
}

#[derive(Default)]
pub(super) struct Traces {
    packets: BTreeMap<(Trace, Ends, Link), Packets>,
    pub has_news: bool,
}

impl Traces {
    pub fn add(&mut self, &HopDelta { from, to, ref lost, ref marks, .. }: &HopDelta) {
        for (trace, events) in [(Trace::Losses, lost), (Trace::Marks, marks)] {
            for (hosts, count) in &events.pairs {
                let key = (trace, ends_of(hosts), [from.min(to), from.max(to)]);
                if self.packets.len() < MAX_TRACES || self.packets.contains_key(&key) {
                    let packets = self.packets.entry(key).or_default();
                    packets.ways[usize::from(from > to)] += count;
                    (packets.quiet_ns, self.has_news) = (0, true);
                }
            }
        }
    }

    pub fn age(&mut self, point: usize, elapsed_ns: u64) {
        self.packets.retain(|(.., link), packets| {
            packets.quiet_ns = packets.quiet_ns.saturating_add(if link[0] == point { elapsed_ns } else { 0 });
            packets.quiet_ns <= CLOSE_NS
        });
    }

    /// Each link's packets of these pairs.
    pub fn links(&self, trace: Trace, pairs: impl IntoIterator<Item = Ends>) -> BTreeMap<Link, u64> {
        let mut links = BTreeMap::new();
        for ends in pairs {
            for (&(.., link), packets) in
                self.packets.range((trace, ends, [0; 2])..=(trace, ends, [usize::MAX; 2]))
            {
                *links.entry(link).or_default() += packets.ways.iter().sum::<u64>();
            }
        }
        links
    }

    /// The link of a pair's events, if its links together account for them. A third will do, since the latest are yet
    /// to be compared. Of links that are about as bad for the pair, it is the worst for `all`, so that pairs agree.
    pub fn link_of(&self, trace: Trace, ends: Ends, events: f64, all: &BTreeMap<Link, u64>) -> Option<Link> {
        let links = self.links(trace, [ends]);
        let most = links.values().max()?;
        let bad = links.iter().filter(|&(_, packets)| 4 * packets >= *most);
        let (&link, _) = bad.max_by_key(|(link, _)| all.get(*link))?;
        (3.0 * links.values().sum::<u64>() as f64 >= events).then_some(link)
    }

    /// The hops beside `link` on which these pairs fare badly too, the worst first, with their packets.
    pub fn other_hops(&self, trace: Trace, link: Link, pairs: &BTreeSet<Ends>) -> Vec<([usize; 2], u64)> {
        let mut links = self.links(trace, pairs.iter().copied());
        let least = LEAST_PACKETS.max(links.remove(&link).unwrap_or(0) / LEAST_ONE_IN);
        let mut hops =
            Vec::from_iter(links.into_keys().map(|link| self.hop_of(trace, link, pairs.iter().copied())));
        hops.sort_by_key(|&(_, packets)| Reverse(packets));
        hops.into_iter().filter(|&(_, packets)| packets >= least).collect()
    }

    /// The hop of a link on which these pairs fared worse, and their packets on both.
    pub fn hop_of(&self, trace: Trace, link: Link, pairs: impl Iterator<Item = Ends>) -> ([usize; 2], u64) {
        let found = pairs.filter_map(|ends| self.packets.get(&(trace, ends, link)));
        let [there, back] =
            found.fold([0; 2], |sums, packets| [0, 1].map(|way| sums[way] + packets.ways[way]));
        (if there >= back { link } else { [link[1], link[0]] }, there + back)
    }
}
