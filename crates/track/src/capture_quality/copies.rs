//! Tells a mirror's second copy of a packet from a sender's repeat.
//!
//! Without an IPv4 identification the two look the same. A repeat is then the sender's, until the host pair
//! has shown one that no sender can have made.

use rocetap_wire::{Syndrome, Verb};

use super::Recent;
use crate::arrival::Arrival;
use crate::context::{Context, count};
use crate::rc::{Rc, Seq};
use crate::table::{Flags, Flow, HostPairId, Id};

/// A requester acts on a NAK within this.
const REACTION_NS: u64 = 1_000_000;
/// No network loses so much that this many requests in a row are each sent again at once.
const MOST_IMMEDIATE_REPEATS: u8 = 8;

/// What a host pair has shown of being duplicated by the mirror.
#[derive(Clone, Copy, Default)]
pub struct Duplication {
    is_known: bool,
    /// One of its requesters has retried, so replies to it may repeat.
    pub has_retried: bool,
}

/// A flow's run of requests that each came again before the next was sent.
#[derive(Clone, Copy, Default)]
pub struct ImmediateRepeats {
    end: Seq,
    count: u8,
}

/// Judges the packet that is current in `recent`.
pub struct Copies<'t> {
    cx: &'t Context,
    recent: &'t Recent,
}

#[cold]
pub fn count_copy(cx: &mut Context, recent: &mut Recent, host_pair: HostPairId) {
    recent.forget_current();
    cx.host_pairs[host_pair].duplication.is_known = true;
    count!(cx, host_pair, duplicate_packets, 1);
}

impl<'t> Copies<'t> {
    pub fn new(cx: &'t Context, recent: &'t Recent) -> Self {
        Self { cx, recent }
    }

    /// Whether the packet is a mirror's second copy, given whether its sender `may_repeat` it.
    fn is_copy(&self, host_pair: HostPairId, arrival: &Arrival<'_>, may_repeat: bool) -> bool {
        (!may_repeat || self.shows_copies(host_pair, arrival)) && self.recent.holds_current()
    }

    fn shows_copies(&self, host_pair: HostPairId, arrival: &Arrival<'_>) -> bool {
        let pairs = &self.cx.host_pairs;
        arrival.packet.ip_id() != 0
            || [host_pair, pairs.reverse(host_pair)].iter().any(|&way| pairs[way].duplication.is_known)
    }

    /// CNPs all look alike, and who knows what a vendor's packets do.
    pub fn is_datagram_copy(&self, host_pair: HostPairId, arrival: &Arrival<'_>) -> bool {
        self.is_copy(host_pair, arrival, arrival.packet.opcode().verb() != Verb::Send)
    }

    pub fn is_request_copy(&self, rc: &mut Rc, id: Id, arrival: &Arrival<'_>) -> bool {
        let flow = &self.cx.flows[id];
        let seq = flow.next.nearest(arrival.packet.psn());
        if seq >= flow.next || !self.is_copy(flow.host_pair, arrival, false) {
            return false;
        }
        if self.shows_copies(flow.host_pair, arrival) || !self.may_retry(rc, flow, seq, arrival.time_ns) {
            return true;
        }
        rc.immediate_repeats(flow).is_some_and(|repeats| {
            let count = if repeats.end == seq { repeats.count.saturating_add(1) } else { 1 };
            *repeats = ImmediateRepeats { end: flow.next, count };
            count >= MOST_IMMEDIATE_REPEATS
        })
    }

    /// Whether anything can have triggered a retry. A response can be lost downstream of the tap, and the first
    /// packets of the retry upstream.
    fn may_retry(&self, rc: &Rc, flow: &Flow, seq: Seq, time_ns: u64) -> bool {
        let pairs = &self.cx.host_pairs;
        let reply_ns = pairs[pairs.reverse(flow.host_pair)].last_ns;
        flow.recovery.is_some()
            || flow.acked > seq
            || pairs[flow.host_pair].unpaired_nak.is_within(REACTION_NS, time_ns)
            || flow.peer.is_some_and(|peer| self.cx.flows[peer].responses.any_seen())
            || rc.newest_first(flow).any(|sent| sent.fetches() && sent.first_ns < reply_ns)
    }

    #[inline]
    pub fn is_reply_copy(&self, entry: Id, arrival: &Arrival<'_>) -> bool {
        let (flows, pairs) = (&self.cx.flows, &self.cx.host_pairs);
        let (entry, packet) = (&flows[entry], &arrival.packet);
        let flow = entry.peer.map(|id| &flows[id]).filter(|flow| flow.is(Flags::STARTED));
        let advances = match packet.opcode().verb() {
            Verb::ReadResponse => entry.responses.is_ahead(packet.psn()),
            _ if packet.syndrome() != Syndrome::Ack => false,
            _ => flow.map_or(entry.backlog.len == 0, |flow| flow.acked.nearest(packet.psn()) >= flow.acked),
        };
        let may_repeat = || match flow {
            _ if packet.opcode().verb() == Verb::Acknowledge && packet.syndrome() == Syndrome::Ack => true,
            Some(flow) => flow.recovery.is_some(),
            None => pairs[pairs.reverse(entry.host_pair)].duplication.has_retried,
        };
        !advances && self.is_copy(entry.host_pair, arrival, may_repeat())
    }
}
