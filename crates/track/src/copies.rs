//! Tells a mirror's second copy of a packet from a sender's repeat.
//!
//! Without an IPv4 identification the two look the same. A repeat is then the sender's, until the host pair
//! has shown one that no sender can have made.

use rocetap_wire::{Syndrome, Verb};

use crate::Tracker;
use crate::arrival::Arrival;
use crate::duplicates::fingerprint;
use crate::flow::{Flags, Flow};
use crate::path::PathId;
use crate::seq::Seq;
use crate::table::Id;

/// A requester acts on a NAK within this.
const PROMPT_NS: u64 = 1_000_000;
/// No network loses so much that this many requests in a row are each sent again at once.
const ECHOES: u8 = 8;

/// What a path has shown of being doubled by the mirror.
#[derive(Clone, Copy, Default)]
pub struct Doubling {
    is_known: bool,
    /// One of its requesters has gone back, so replies to it may repeat.
    pub has_resent: bool,
}

/// A flow's run of requests that each came again before the next was sent.
#[derive(Clone, Copy, Default)]
pub struct Echoes {
    end: Seq,
    count: u8,
}

impl Tracker {
    /// Whether the packet is a mirror's second copy, given whether its sender `may_repeat` it.
    pub(crate) fn is_copy(&self, path: PathId, arrival: &Arrival<'_>, may_repeat: bool) -> bool {
        (!may_repeat || self.shows_copies(path, arrival))
            && self.recent.holds(fingerprint(arrival.hash, &arrival.packet), arrival.time_ns)
    }

    fn shows_copies(&self, path: PathId, arrival: &Arrival<'_>) -> bool {
        arrival.packet.ip_id != 0
            || [path, self.paths.reverse(path)].iter().any(|&path| self.paths[path].doubling.is_known)
    }

    #[cold]
    pub(crate) fn drop_copy(&mut self, path: PathId) {
        self.recent.forget_current();
        let path = &mut self.paths[path];
        path.doubling.is_known = true;
        path.rare.duplicates = path.rare.duplicates.saturating_add(1);
        self.tally.packets.duplicate_packets += 1;
    }

    pub(crate) fn is_request_copy(&mut self, id: Id, arrival: &Arrival<'_>) -> bool {
        let flow = &self.flows[id];
        let seq = flow.next.nearest(arrival.packet.psn);
        if seq >= flow.next || !self.is_copy(flow.path, arrival, false) {
            return false;
        }
        if self.shows_copies(flow.path, arrival) || !self.may_go_back(flow, seq, arrival.time_ns) {
            return true;
        }
        flow.recovery.is_some_and(|at| {
            let echoes = &mut self.recoveries[at].echoes;
            let count = if echoes.end == seq { echoes.count.saturating_add(1) } else { 1 };
            *echoes = Echoes { end: flow.next, count };
            count >= ECHOES
        })
    }

    /// Whether anything can have sent the requester back. A response can be lost behind the tap, and so can
    /// the first packets of the going back ahead of it.
    fn may_go_back(&self, flow: &Flow, seq: Seq, time_ns: u64) -> bool {
        let reply_ns = self.paths[self.paths.reverse(flow.path)].last_ns;
        flow.recovery.is_some()
            || flow.acked > seq
            || self.paths[flow.path].unpaired_nak.is_within(PROMPT_NS, time_ns)
            || flow.peer.is_some_and(|peer| self.flows[peer].inbox.has_responses())
            || self.segments.iter(&flow.queue.list).any(|sent| sent.fetches() && sent.first_ns < reply_ns)
    }

    pub(crate) fn is_reply_copy(&self, entry: Id, arrival: &Arrival<'_>) -> bool {
        let (entry, packet) = (&self.flows[entry], &arrival.packet);
        let flow = entry.peer.map(|id| &self.flows[id]).filter(|flow| flow.is(Flags::STARTED));
        let advances = match packet.opcode.verb() {
            Verb::ReadResponse => entry.inbox.is_ahead(packet.psn),
            _ if packet.syndrome() != Syndrome::Ack => false,
            _ => {
                flow.map_or(entry.inbox.backlog.len == 0, |flow| flow.acked.nearest(packet.psn) >= flow.acked)
            }
        };
        let may_repeat = || match flow {
            _ if packet.opcode.verb() == Verb::Acknowledge && packet.syndrome() == Syndrome::Ack => true,
            Some(flow) => flow.recovery.is_some(),
            None => self.paths[self.paths.reverse(entry.path)].doubling.has_resent,
        };
        !advances && self.is_copy(entry.path, arrival, may_repeat())
    }
}
