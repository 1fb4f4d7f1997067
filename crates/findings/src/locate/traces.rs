//! The hops on which each pair's packets have lately been lost or marked.

use std::collections::BTreeMap;

use rocetap_stats::HopDelta;

use crate::detector::Trace;
use crate::open::CLOSE_NS;
use crate::sighting::{Ends, ends_of};

const MAX_TRACES: usize = 1 << 16;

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

    /// The link that accounts for a pair's events. A third will do, since the latest are yet to be compared.
    pub fn link_of(&self, trace: Trace, ends: Ends, events: f64) -> Option<Link> {
        let links = self.packets.range((trace, ends, [0; 2])..=(trace, ends, [usize::MAX; 2]));
        let (packets, link) =
            links.map(|(&(.., link), packets)| (packets.ways.iter().sum::<u64>(), link)).max()?;
        (3.0 * packets as f64 >= events).then_some(link)
    }

    /// The hop of a link on which these pairs fared worse, and their packets on both.
    pub fn hop_of(&self, trace: Trace, link: Link, pairs: impl Iterator<Item = Ends>) -> ([usize; 2], u64) {
        let found = pairs.filter_map(|ends| self.packets.get(&(trace, ends, link)));
        let [there, back] =
            found.fold([0; 2], |sums, packets| [0, 1].map(|way| sums[way] + packets.ways[way]));
        (if there >= back { link } else { [link[1], link[0]] }, there + back)
    }
}
