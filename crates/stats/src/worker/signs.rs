//! Sums up the [`crate::Signs`].

use std::hash::Hash;

use rocetap_track::{
    Connection, ConnectionEvent, Hang, HostPair, Io, IoKey, Link, LinkSample, Memory, MtuSign, Qpn,
};

use super::containers::Pending;
use crate::handoff::{
    ConnectionKey, Connections, Fate, IoClass, IoError, IoErrors, IoStall, IoStalls, LinkLoad, Occurrences,
    Signs, Span,
};
use crate::{Losses, Part, Split};

const ROWS: usize = 1 << 14;
/// Of those, the ones that are kept for rows without their hosts.
const POINT_ROWS: usize = 512;
/// Where every I/O is slow enough to count, each pair and op has a row for each power of two.
const STALL_ROWS: usize = 1 << 17;

pub(super) struct PendingSigns {
    connections: Pending<ConnectionKey, Connections>,
    io_errors: Pending<IoError, IoErrors>,
    hangs: Pending<(HostPair, Qpn), Option<Hang>>,
    mtu: Pending<(HostPair, Qpn), Option<MtuSign>>,
    io_stalls: Pending<IoStall, IoStalls>,
    links: Pending<(HostPair, Link), LinkLoad>,
    /// The table that hands over next, so that none crowds out another.
    turn: usize,
}

/// Changes the row of the first key that finds room. Any but the first counts as unattributed.
fn change<K: Copy + Eq + Hash, V: Default>(
    table: &mut Pending<K, V>,
    (key, without_hosts): (K, Option<K>),
    losses: &mut Losses,
    change: impl FnOnce(&mut V),
) {
    if let Some(row) = table.row_leaving(POINT_ROWS, &key) {
        return change(row);
    }
    losses.unattributed_samples += 1;
    if let Some(row) = without_hosts.and_then(|key| table.row(&key)) {
        change(row);
    }
}

impl PendingSigns {
    const TABLES: usize = 6;

    pub fn new(memory: Memory, seed: u64) -> Self {
        Self {
            connections: Pending::new(ROWS, memory, seed),
            io_errors: Pending::new(ROWS, memory, seed),
            hangs: Pending::new(ROWS / 4, memory, seed),
            mtu: Pending::new(ROWS / 4, memory, seed),
            io_stalls: Pending::new(STALL_ROWS, memory, seed),
            links: Pending::new(ROWS / 2, memory, seed),
            turn: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        let Self { connections, io_errors, hangs, mtu, io_stalls, links, .. } = self;
        connections.len() + io_errors.len() + hangs.len() + mtu.len() + io_stalls.len() + links.len() == 0
    }

    pub fn hand_over_one(&mut self, signs: &mut Signs) -> Option<()> {
        (0..Self::TABLES).find_map(|_| {
            self.turn = (self.turn + 1) % Self::TABLES;
            match self.turn {
                0 => self.connections.hand_over_one(&mut signs.connections),
                1 => self.io_errors.hand_over_one(&mut signs.io_errors),
                2 => self.hangs.hand_over_one(&mut signs.hangs),
                3 => self.mtu.hand_over_one(&mut signs.mtu),
                4 => self.io_stalls.hand_over_one(&mut signs.io_stalls),
                _ => self.links.hand_over_one(&mut signs.links),
            }
        })
    }

    pub fn connection(&mut self, connection: &Connection, losses: &mut Losses) {
        let Connection { hosts, port, start_ns, time_ns, event } = *connection;
        let (fate, count, requests) = match event {
            ConnectionEvent::Accepted { .. } => (Fate::Made, 1, 0),
            ConnectionEvent::Rejected { reason } => (Fate::Rejected { reason }, 1, 0),
            ConnectionEvent::Unanswered { requests } => (Fate::Unanswered, 1, requests),
            ConnectionEvent::StillUnanswered => (Fate::Unanswered, 0, 1),
            ConnectionEvent::Disconnected => (Fate::Ended, 1, 0),
            ConnectionEvent::Unfinished => return,
        };
        let is_failure = !matches!(fate, Fate::Made | Fate::Ended);
        let without_hosts =
            is_failure.then(|| ConnectionKey { hosts: HostPair::default(), port: None, fate });
        let ended = |hosts| self.connections.get(&ConnectionKey { hosts, port: None, fate: Fate::Ended });
        let ended_ns =
            [hosts, hosts.reversed()].into_iter().filter_map(ended).map(|row| row.seen.span.end_ns).max();
        change(&mut self.connections, (ConnectionKey { hosts, port, fate }, without_hosts), losses, |row| {
            row.turns += u64::from(row.seen.count > 0 && ended_ns > Some(row.seen.span.end_ns));
            row.seen.add(count, Span { start_ns, end_ns: time_ns });
            row.requests += u64::from(requests);
        });
    }

    #[inline(never)]
    pub fn io_error(&mut self, io: &Io, status: u16, losses: &mut Losses) {
        let key = IoError { series: io.key, command: io.command, status };
        let series = IoKey { hosts: HostPair::default(), namespace: u32::MAX, ..io.key };
        change(&mut self.io_errors, (key, Some(IoError { series, ..key })), losses, |row| {
            row.seen.add(1, Span::at(io.start_ns));
            row.qpn = Some(io.qpn);
        });
    }

    pub fn hang(&mut self, hang: &Hang, losses: &mut Losses) {
        change(&mut self.hangs, ((hang.hosts, hang.qpn), None), losses, |row| *row = Some(*hang));
    }

    pub fn mtu(&mut self, sign: &MtuSign, losses: &mut Losses) {
        change(&mut self.mtu, ((sign.hosts, sign.qpn), None), losses, |row| *row = Some(sign.after(*row)));
    }

    #[inline(never)]
    pub fn io_stall(&mut self, class: IoClass, split: &Split, start_ns: u64, losses: &mut Losses) {
        let longer = |one: (Part, u64), other: (Part, u64)| if other.1 > one.1 { other } else { one };
        let near = longer((Part::Storage, split.storage), (Part::Compute, split.compute));
        let (part, sum_ns) = longer(near, (Part::Network, split.network));
        let stalls = IoStalls { seen: Occurrences { count: 1, span: Span::at(start_ns) }, sum_ns };
        let key = IoStall { class, part, log2: (sum_ns | 1).ilog2() as u8 };
        change(&mut self.io_stalls, (key, None), losses, |row| row.add(&stalls));
    }

    /// A sample that finds no room only makes the sampling sparser.
    pub fn link(&mut self, &LinkSample { hosts, qpn, link, time_ns, bytes, previous_hop }: &LinkSample) {
        if let Some(row) = self.links.row(&(hosts, link)) {
            let peers =
                hosts.src.gid()[15].wrapping_mul(29).wrapping_add(hosts.dst.gid()[15].wrapping_mul(11));
            let qps = 1 << (qpn.get().wrapping_add(peers.into()) % u64::BITS);
            row.add(&LinkLoad {
                samples: Occurrences { count: 1, span: Span::at(time_ns) },
                bytes,
                qps,
                previous_hop,
            });
        }
    }
}
