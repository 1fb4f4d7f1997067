//! PSNs that jump. One damaged header looks just like the start of a long gap, so a jump is believed only when a
//! later packet follows it.
//!
//! A request that jumps is held outside its flow's queue until then. A reply that jumps far is passed over; one
//! that jumps a little is applied, and taken back if the next reply is lower.

use std::io;

use rocetap_wire::{Packet, Psn, Transport, Verb};

use super::requests::mtu_log2;
use super::segment::{SMALLEST_MTU_LOG2, stated_len};
use super::{Placed, Rc, Reply, ReplyKind, Segment, SegmentFlags};
use crate::arrival::Arrival;
use crate::capture_quality::GAP_MEMORY_NS;
use crate::context::{Context, count};
use crate::table::{Flags, Flow, Id, Index, MAX_JUMP, Slab};
use crate::{Memory, Sink};

/// Neither reordering nor a mirror's skew usually takes a packet further than this from its place.
pub const NEAR: u32 = 256;
/// A request further than this from its flow's window is held.
const FAR: u32 = 1024;
/// With no NAK in view, a retry after a shorter burst of loss upstream can look like a damaged PSN.
const LEAST_BLIND_LEAD: u32 = 8;

/// A request that waits to be confirmed.
#[derive(Clone, Copy)]
pub struct Jump {
    flow: Id,
    pub segment: Segment,
    pub udp_port: u16,
    pub is_unreliable: bool,
    /// The flow's silence before it.
    pub quiet_ns: u64,
    /// It was near enough to be queued at first, and the flow goes on below it.
    pub is_short: bool,
    /// Requests that have come since, and are late if it is real.
    pub overtaken: u32,
}

impl Jump {
    /// How far a PSN is past its first.
    pub fn distance_to(&self, psn: Psn) -> i32 {
        psn.since(self.segment.start.psn())
    }
}

/// At most one for each flow.
pub struct Jumps {
    held: Slab<Jump>,
    by_flow: Index,
}

fn hash(cx: &Context, id: Id) -> u32 {
    cx.keys.within(0, id.bits().into()) as u32
}

impl Jumps {
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        Ok(Self { held: Slab::new(capacity, memory)?, by_flow: Index::new(capacity, memory)? })
    }

    fn place_of(&self, cx: &Context, id: Id) -> Option<Id> {
        cx.flows[id]
            .is(Flags::JUMPED)
            .then(|| self.by_flow.find(hash(cx, id), |at| self.held[at].flow == id))?
    }

    pub fn of(&mut self, cx: &Context, id: Id) -> Option<&mut Jump> {
        self.place_of(cx, id).map(|at| &mut self.held[at])
    }

    /// Returns `false` if there is no room.
    fn hold(&mut self, cx: &mut Context, jump: Jump) -> bool {
        let is_held = self.by_flow.insert_with(hash(cx, jump.flow), || self.held.insert(jump)).is_some();
        cx.flows[jump.flow].flags.set(Flags::JUMPED, is_held);
        is_held
    }

    pub fn take(&mut self, cx: &mut Context, id: Id) -> Option<Jump> {
        let at = self.place_of(cx, id)?;
        cx.flows[id].flags -= Flags::JUMPED;
        self.by_flow.remove(hash(cx, id), at);
        self.held.release(at);
        Some(self.held[at])
    }
}

impl Rc {
    /// Whether one packet is all that a flow's PSNs rest on, so that it may be the damaged one.
    pub fn rests_on_one_packet(&self, flow: &Flow) -> bool {
        let is_all = |read: &Segment| read.fetches() && (read.start, read.end) == (flow.origin, flow.next);
        !flow.is(Flags::REPLIED | Flags::PAIRED_BY_CM)
            && (flow.next == flow.origin + 1
                || flow.queue.list.head.is_some_and(|head| is_all(&self.segments[head])))
    }

    /// Whether a request is too far from its flow's window to be believed on its own.
    pub fn is_jump(&self, flow: &Flow, packet: &Packet<'_>) -> bool {
        let seq = flow.next.nearest(packet.psn());
        // A read is asked for again from as far back as its responses were lost.
        let is_long_read = packet.opcode().verb() == Verb::ReadRequest
            && stated_len(packet) >> SMALLEST_MTU_LOG2 >= (flow.settled.min(flow.acked) - FAR).beyond(seq);
        let may_go_far_back =
            is_long_read || !flow.is(Flags::REPLIED) || self.loss.is_retrying_near(flow, seq, FAR);
        let (behind, ahead) = match self.rests_on_one_packet(flow) {
            true => (NEAR, NEAR),
            false => (if may_go_far_back { MAX_JUMP } else { FAR }, FAR),
        };
        let is_unreliable = packet.opcode().transport() == Transport::Unreliable;
        seq < flow.settled.min(flow.acked) - behind
            || (seq > self.latest_next(flow) + ahead && !(flow.next..=flow.acked).contains(&seq))
            || (flow.next != flow.origin && is_unreliable != flow.is(Flags::UNRELIABLE))
    }

    pub fn hold_jump(&mut self, cx: &mut Context, id: Id, arrival: &Arrival<'_>) {
        let (flow, packet, time_ns) = (&cx.flows[id], &arrival.packet, arrival.time_ns);
        let jump = Jump {
            flow: id,
            segment: Segment::of_request(packet, flow.next.nearest(packet.psn()), time_ns, mtu_log2(cx, id)),
            udp_port: packet.udp_port,
            is_unreliable: packet.opcode().transport() == Transport::Unreliable,
            quiet_ns: time_ns.saturating_sub(flow.last_ns),
            is_short: false,
            overtaken: 0,
        };
        cx.tally.frames.stray_packets += u64::from(!self.jumps.hold(cx, jump));
    }

    /// Takes the previous request back out of the queue and holds it, if this one goes on as though that had
    /// stood at the start of the hole that it left, or had not been there at all.
    pub fn withdraw_short_jump(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) {
        let flow = &cx.flows[id];
        let seq = flow.next.nearest(arrival.packet.psn());
        // A flow's first packet leaves no hole, so the second marks where the flow may have begun.
        let is_first = self.rests_on_one_packet(flow) && (NEAR / 8..=NEAR).contains(&flow.origin.beyond(seq));
        if is_first {
            self.queue_newest(cx, id, sink);
        }
        let flow = &cx.flows[id];
        let Some(tail) = flow.queue.list.tail.filter(|_| !flow.is(Flags::NEWEST) && flow.recovery.is_none())
        else {
            return;
        };
        let segment = self.segments[tail];
        let hole = self.segments.previous(tail).map_or(flow.settled, |previous| self.segments[previous].end);
        let is_lone = segment.first_ns == flow.last_ns
            && segment.retransmitted == 0
            && !segment.is(SegmentFlags::SEVERAL | SegmentFlags::DONE | SegmentFlags::RESPONDED);
        let took_its_place = (hole + segment.len()..=hole + segment.latest_end().beyond(segment.start))
            .contains(&seq)
            || (seq == flow.acked && seq > hole);
        let was_added = seq == hole && segment.start > hole + NEAR / 2;
        let least_lead = if flow.is(Flags::REPLIED) { 1 } else { LEAST_BLIND_LEAD };
        if !(is_lone
            && seq + least_lead <= segment.start
            && (is_first || (flow.acked <= seq && (took_its_place || was_added))))
            || cx.host_pairs[flow.host_pair].unpaired_nak.is_within(GAP_MEMORY_NS, arrival.time_ns)
        {
            return;
        }
        let (udp_port, is_unreliable) = (flow.udp_port, flow.is(Flags::UNRELIABLE));
        if self.jumps.hold(
            cx,
            Jump { flow: id, segment, udp_port, is_unreliable, quiet_ns: 0, is_short: true, overtaken: 0 },
        ) {
            let flow = &mut cx.flows[id];
            flow.queue.remove(&mut self.segments, tail);
            flow.flags.set(Flags::QUEUED, flow.queue.list.head.is_some());
            (flow.next, flow.skipped) = (hole, flow.skipped.wrapping_sub(segment.start.beyond(hole) as u16));
            if is_first {
                flow.start_at(seq);
            }
        }
    }

    /// Gives a confirmed request its place in the flow.
    pub fn place_jump(&mut self, cx: &mut Context, id: Id, jump: &Jump, sink: &mut impl Sink) {
        let (flow, mut segment) = (&cx.flows[id], jump.segment);
        let (host_pair, start) = (flow.host_pair, flow.next.nearest(segment.start.psn()));
        if start < flow.next {
            self.loss.note_retransmission(cx, id, None, &segment, sink);
            return count!(cx, host_pair, retransmitted_packets, 1);
        }
        (segment.start, segment.end) = (start, start + segment.len());
        count!(cx, host_pair, late_packets, jump.overtaken);
        self.queue_newest(cx, id, sink);
        let flow = &mut cx.flows[id];
        flow.last_ns = flow.last_ns.max(segment.first_ns);
        let tail = flow.queue.list.tail;
        self.insert_new(cx, id, tail, segment, Placed::AtEnd, sink);
    }

    /// Whether a reply is too far from its flow's window to be believed on its own.
    pub fn is_far_reply(&self, flow: &Flow, reply: &Reply) -> bool {
        let seq = flow.acked.nearest(reply.psn);
        let may_be_resent =
            matches!(reply.kind, ReplyKind::Response { .. }) && !self.rests_on_one_packet(flow);
        let behind = if may_be_resent { MAX_JUMP } else { NEAR };
        seq > self.latest_next(flow).max(flow.acked) + NEAR || seq < flow.settled.min(flow.acked) - behind
    }

    /// Weighs a reply to flow `id` against the one before it. Returns whether to apply it.
    pub fn believe_reply(&mut self, cx: &mut Context, id: Id, reply: &mut Reply) -> bool {
        let flow = &cx.flows[id];
        if !flow.is(Flags::STARTED) {
            return true;
        }
        let (seq, is_far) = (flow.acked.nearest(reply.psn), self.is_far_reply(flow, reply));
        let (covered, next) = (reply.covered(seq), self.latest_next(flow));
        let is_unconfirmed = flow.flags & Flags::REPLIES_STRAY == Flags::REPLY_STRAYED;
        let is_refuted = is_unconfirmed && !is_far && covered < flow.acked && flow.acked > next;
        if is_refuted {
            let (claimed, peer) = (flow.acked.psn(), flow.peer);
            cx.flows[id].acked = flow.next;
            if let Some(entry) = peer {
                cx.flows[entry].responses.withdraw(&mut self.gaps, claimed);
            }
        }
        let flow = &mut cx.flows[id];
        let strays = is_far || covered > next;
        let follows_stray = flow.is(Flags::REPLY_STRAYED) && !is_refuted;
        flow.flags.set(Flags::REPLY_STRAYED, strays);
        flow.flags.set(Flags::REPLY_STRAYED_AGAIN, strays && follows_stray);
        let is_believed = !is_far || follows_stray;
        cx.tally.frames.stray_packets += u64::from(is_refuted || !is_believed);
        if !is_believed && matches!(reply.kind, ReplyKind::Nak(_)) {
            // It still explains the retry that follows.
            reply.psn = flow.acked.psn();
            return true;
        }
        is_believed
    }
}
