//! Senders by receivers. A fabric too large to draw is cut down to the hosts of its worst and busiest pairs,
//! and every pair among those is looked up, so an empty cell always means no traffic.

use std::collections::{BTreeSet, BinaryHeap};

use rocetap_stats::{Measure, Page, PairRow, PointStats, Query};
use rocetap_track::{Endpoint, HostPair};
use serde::Serialize;

const SIDE: usize = 64;

/// A host in one overlay network, or in none.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct End {
    vni: Option<u32>,
    host: Endpoint,
}

#[derive(Serialize)]
struct Cell {
    row: usize,
    column: usize,
    goodput_bytes: u64,
    faults: u64,
    retransmitted_packets: u64,
    ecn_marked_packets: u64,
    fct_p99_ns: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Heat {
    senders: Vec<End>,
    receivers: Vec<End>,
    cells: Vec<Cell>,
}

impl Heat {
    pub fn new(point: &PointStats) -> Self {
        let (mut senders, mut receivers) = (BTreeSet::new(), BTreeSet::new());
        let Page { total, rows: ranked } = point.rank_pairs(&Query::top(Measure::Worst, SIDE * SIDE));
        for pair in &ranked {
            let [src, dst] = [pair.src, pair.dst].map(|addr| End { vni: pair.vni.get(), host: addr });
            let has_room = |ends: &BTreeSet<End>, end| ends.len() < SIDE || ends.contains(end);
            if has_room(&senders, &src) && has_room(&receivers, &dst) {
                senders.insert(src);
                receivers.insert(dst);
            }
        }
        // A few hosts with very many peers can fill the ranking, and leave one side nearly empty.
        if total > ranked.len() && senders.len().min(receivers.len()) < SIDE {
            let hosts = point.hosts();
            top_up(&mut senders, hosts.iter().map(|row| (row.sent.packets.goodput_bytes, row.host)));
            top_up(&mut receivers, hosts.iter().map(|row| (row.received.packets.goodput_bytes, row.host)));
        }
        let (senders, receivers) = (Vec::from_iter(senders), Vec::from_iter(receivers));

        let mut cells = Vec::new();
        for (row, sender) in senders.iter().enumerate() {
            let Some(&HostPair { vni, .. }) = ranked.iter().find(|pair| pair.vni.get() == sender.vni) else {
                continue;
            };
            let peers = receivers.iter().filter(|receiver| receiver.vni == sender.vni);
            let pairs: Vec<_> =
                peers.map(|peer| HostPair { src: sender.host, dst: peer.host, vni }).collect();
            for pair in point.find_pairs(&pairs) {
                let column = receivers.binary_search(&End { vni: pair.vni, host: pair.dst });
                cells.extend(column.map(|column| Cell::new(row, column, &pair)));
            }
        }
        Self { senders, receivers, cells }
    }

    pub fn hosts(&self) -> impl Iterator<Item = Endpoint> {
        self.senders.iter().chain(&self.receivers).map(|end| end.host)
    }
}

/// Adds the hosts with the most bytes. Their counts span all overlays, so they join the first.
fn top_up(ends: &mut BTreeSet<End>, hosts: impl Iterator<Item = (u64, Endpoint)>) {
    let vni = ends.first().and_then(|end| end.vni);
    let mut busiest: BinaryHeap<_> = hosts.filter(|&(bytes, _)| bytes > 0).collect();
    while ends.len() < SIDE
        && let Some((_, host)) = busiest.pop()
    {
        ends.insert(End { vni, host });
    }
}

impl Cell {
    fn new(row: usize, column: usize, PairRow { counts, .. }: &PairRow) -> Self {
        let events = &counts.events;
        Self {
            row,
            column,
            goodput_bytes: counts.packets.goodput_bytes,
            faults: events.naks.total() + events.timeouts + events.implied_naks + events.unexplained_retries,
            retransmitted_packets: counts.packets.retransmitted_packets,
            ecn_marked_packets: counts.packets.ecn_marked_packets,
            fct_p99_ns: counts.fct.p99_ns,
        }
    }
}
