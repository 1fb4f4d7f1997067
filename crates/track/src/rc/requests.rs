//! Requests: where each falls in its flow's sequence, and what that makes it.

use rocetap_wire::{Packet, Transport, Verb};

use super::queue::Cursor;
use super::segment::{end_address, op_of, stated_len};
use super::{RECONNECT_NS, Rc, Segment, SegmentFlags, Seq};
use crate::arrival::Arrival;
use crate::context::Context;
use crate::table::{Flags, Flow, Id};
use crate::{Op, PacketKind, Sink, watch};

/// Where a request went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placed {
    InNewest,
    /// In the queue, at or past the highest PSN so far.
    AtEnd,
    InHole,
    Repeated,
}

impl Placed {
    pub fn kind(self) -> PacketKind {
        match self {
            Self::InNewest | Self::AtEnd => PacketKind::Data,
            Self::InHole => PacketKind::Late,
            Self::Repeated => PacketKind::Retransmission,
        }
    }
}

impl Flow {
    #[inline(always)]
    pub fn add_to_newest(&mut self, becomes: Flags, payload_len: u16, time_ns: u64) {
        self.next = self.next + 1;
        match self.bytes.checked_add(payload_len.into()) {
            Some(bytes) => self.bytes = bytes,
            None => std::hint::cold_path(),
        }
        (self.flags, self.last_ns) = (self.flags | becomes, time_ns);
    }

    /// Keeps the UDP port, DSCP and MTU current.
    #[inline(always)]
    pub fn adopt_headers(&mut self, packet: &Packet<'_>) {
        (self.udp_port, self.traffic_class) = (packet.udp_port, packet.traffic_class());
        self.learn_mtu(packet);
    }
}

impl Rc {
    /// Takes the packet with the next PSN, if it begins a send or write or continues the newest one.
    #[inline(always)]
    pub fn extend_newest(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> bool {
        let (packet, time_ns) = (&arrival.packet, arrival.time_ns);
        let (flow, newest) = (&cx.flows[id], Flags::newest_of(packet.opcode()));
        if newest.is_empty() {
            return false;
        }
        if packet.opcode().is_first() {
            self.begin_newest(cx, id, arrival, sink);
        } else if flow.flags & Flags::NEWEST != newest || time_ns < flow.last_ns {
            return false;
        }
        let flow = &mut cx.flows[id];
        // It needs no reply, or has been overtaken by it.
        let is_answered = flow.is(Flags::UNRELIABLE) | (flow.acked > flow.next);
        flow.add_to_newest(Flags::newest_after(packet.opcode()), packet.payload_len, time_ns);
        if is_answered && packet.opcode().is_last() {
            self.queue_newest(cx, id, sink);
        }
        true
    }

    /// Makes the message that a packet begins the newest, with no packet in it yet.
    #[inline(always)]
    pub fn begin_newest<'c>(
        &mut self,
        cx: &'c mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> &'c mut Flow {
        self.queue_newest(cx, id, sink);
        let (flow, packet) = (&mut cx.flows[id], &arrival.packet);
        (flow.start, flow.first_ns, flow.bytes, flow.stated_len) =
            (flow.next, arrival.time_ns, 0, stated_len(packet));
        flow.adopt_headers(packet);
        flow
    }

    /// Moves the newest message, if there is one, to the queue, and settles what that allows.
    #[inline(always)]
    pub(super) fn queue_newest(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        if cx.flows[id].is(Flags::NEWEST) {
            self.move_newest_to_queue(cx, id, sink);
        }
    }

    #[inline(never)]
    fn move_newest_to_queue(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        let flow = &mut cx.flows[id];
        if let Some(segment) = Segment::of_newest(flow) {
            flow.flags -= Flags::NEWEST;
            self.append(cx, id, segment, sink);
        }
    }

    /// Queues the first segment of a message behind all others.
    #[inline(always)]
    pub(super) fn append(&mut self, cx: &mut Context, id: Id, segment: Segment, sink: &mut impl Sink) {
        let flow = &mut cx.flows[id];
        flow.flags |= Flags::QUEUED;
        let is_due = segment.is_answered(flow);
        if let Some(at) = self.segments.push(&mut flow.queue.list, segment).filter(|_| is_due) {
            self.finish_if_due(cx, id, at, sink);
        }
        self.settle(cx, id, sink);
    }

    /// Takes any request but a mirror's copy, and starts its flow if need be.
    pub fn place_request(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Placed {
        start_or_adopt(cx, id, arrival);
        if arrival.packet.opcode().verb() == Verb::Send {
            cx.flows[id].flags |= Flags::SENDS;
        }
        if cx.flows[id].next.psn() == arrival.packet.psn() && self.extend_newest(cx, id, arrival, sink) {
            return Placed::InNewest;
        }
        self.queue_newest(cx, id, sink);
        let placed = self.place_in_queue(cx, id, arrival, sink);
        cx.flows[id].last_ns = arrival.time_ns;
        cx.count_out_of_order(cx.flows[id].host_pair, placed.kind());
        placed
    }

    #[inline(never)]
    fn place_in_queue(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Placed {
        let seq = cx.flows[id].next.nearest(arrival.packet.psn());
        let previous = cx.flows[id].queue.seek(&self.segments, Cursor::Requests, seq);
        if let Some(previous) = previous {
            self.tighten(cx, id, previous);
            if !is_rest_of(&self.segments[previous], &arrival.packet) {
                self.shorten_misstated_read(&mut cx.flows[id], previous, seq);
            }
        }
        let flow = &cx.flows[id];
        let holder = previous.filter(|&previous| repeats(&self.segments[previous], seq, &arrival.packet));
        if holder.is_some() || (seq < flow.settled && flow.is(Flags::ANCHORED)) {
            // The late copy of a first packet that the mirror dropped.
            if holder.is_none() && seq < flow.origin && cx.host_pairs[flow.host_pair].duplication.is_known {
                return Placed::InHole;
            }
            self.repeat(cx, id, holder, seq, arrival, sink);
            return Placed::Repeated;
        }
        let placed = if seq < flow.next { Placed::InHole } else { Placed::AtEnd };
        let behind = previous.map_or(flow.queue.list.head, |previous| self.segments.next(previous));
        let segment = self.new_segment(cx, id, behind, seq, arrival);
        self.insert_new(cx, id, previous, segment, placed, sink);
        placed
    }

    /// Queues a request that had not been seen, after `previous`.
    pub(super) fn insert_new(
        &mut self,
        cx: &mut Context,
        id: Id,
        previous: Option<Id>,
        mut segment: Segment,
        placed: Placed,
        sink: &mut impl Sink,
    ) {
        let (flow, seq) = (&mut cx.flows[id], segment.start);
        let behind = previous.map_or(flow.queue.list.head, |previous| self.segments.next(previous));
        let skipped = seq.beyond(self.latest_next(flow));
        if placed == Placed::InHole {
            flow.skipped =
                flow.skipped.wrapping_sub(if seq >= flow.origin { segment.len() as u16 } else { 0 });
            flow.settled = flow.settled.min(seq);
            if !flow.is(Flags::REPLIED) {
                flow.acked = flow.settled;
            }
            self.loss.note_late(flow, behind.map(|at| &self.segments[at]), &segment);
        } else {
            flow.skipped = flow.skipped.wrapping_add(skipped as u16);
            let was_silent = segment.first_ns.saturating_sub(flow.last_ns) >= RECONNECT_NS;
            if skipped > 0 && was_silent && segment.is(SegmentFlags::FIRST) {
                segment.flags |= SegmentFlags::AFTER_SILENCE;
            }
            self.loss.note_skip(flow, skipped);
            if skipped > 0 && flow.acked > flow.next {
                cx.note_capture_gap(cx.flows[id].host_pair, skipped);
            }
        }
        let flow = &mut cx.flows[id];
        flow.next = flow.next.max(segment.end);
        flow.flags |= Flags::QUEUED;
        // Settling keeps a reserve in the pool, so this does not fail.
        if let Some(at) = flow.queue.insert(&mut self.segments, previous, segment) {
            self.ulp.message_grown(id, &self.segments[at], cx.now_ns);
            self.finish_if_due(cx, id, at, sink);
        }
        self.settle(cx, id, sink);
    }

    /// A request or a last response has shown that the flow's latest read ends at `end`. If its length says
    /// otherwise, that was damaged.
    pub(super) fn shorten_misstated_read(&mut self, flow: &mut Flow, at: Id, end: Seq) {
        let read = &mut self.segments[at];
        if read.op == Op::Read
            && !read.is(SegmentFlags::DONE | SegmentFlags::ASKED_AGAIN)
            && (read.start + 1..read.end).contains(&end)
            && read.end == flow.next
            && flow.acked <= end
        {
            (read.end, flow.next) = (end, end);
            read.flags = (read.flags - SegmentFlags::LOOSE) | SegmentFlags::BROKEN;
        }
    }

    fn new_segment(
        &self,
        cx: &Context,
        id: Id,
        behind: Option<Id>,
        seq: Seq,
        arrival: &Arrival<'_>,
    ) -> Segment {
        let flow = &cx.flows[id];
        let mut segment = Segment::of_request(&arrival.packet, seq, arrival.time_ns, mtu_log2(cx, id));
        if let Some(behind) = behind {
            segment.end = segment.end.min(self.segments[behind].start);
        }
        if flow.is(Flags::MID_REPORTED) && seq == flow.settled && !segment.is(SegmentFlags::FIRST) {
            segment.flags |= SegmentFlags::REPORTED;
        }
        // Responses can be recorded ahead of their request.
        if let Some(peer) = flow.peer.filter(|_| segment.fetches() && flow.acked > seq) {
            segment.responses = cx.flows[peer].responses.seen_among(&self.gaps, seq.psn(), segment.len());
            if segment.responses > 0 {
                segment.flags |= SegmentFlags::RESPONDED | SegmentFlags::UNTIMED;
                // Any response but an only one would have shown the MTU.
                if segment.len() == 1 {
                    segment.flags -= SegmentFlags::LOOSE;
                }
            }
        }
        segment
    }

    /// Fixes the end of a read that was seen before the MTU was known.
    #[inline]
    pub(super) fn tighten(&mut self, cx: &mut Context, id: Id, at: Id) {
        if self.segments[at].is(SegmentFlags::LOOSE)
            && let Some(end) = self.segments[at].stated_end(mtu_log2(cx, id))
        {
            self.end_read_at(&mut cx.flows[id], at, end);
        }
    }

    pub(super) fn end_read_at(&mut self, flow: &mut Flow, at: Id, end: Seq) {
        let end = self.segments.next(at).map_or(end, |next| end.min(self.segments[next].start));
        let end = if flow.is(Flags::NEWEST) { end.min(flow.start) } else { end };
        flow.next = flow.next.max(end);
        self.segments[at].end = end;
        self.segments[at].flags -= SegmentFlags::LOOSE;
    }

    /// A request whose PSN has been seen before. `holder` is its segment, unless that has been settled.
    fn repeat(
        &mut self,
        cx: &mut Context,
        id: Id,
        holder: Option<Id>,
        seq: Seq,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) {
        let (packet, time_ns) = (&arrival.packet, arrival.time_ns);
        let mut again = Segment::of_request(packet, seq, time_ns, mtu_log2(cx, id));
        again.flags.set(SegmentFlags::TAKES_RECEIVE, packet.opcode().takes_receive());
        let is_oldest = holder.is_some() && holder == cx.flows[id].queue.list.head;
        let holder = holder.map(|at| &mut self.segments[at]);
        again
            .flags
            .set(SegmentFlags::OLDEST, is_oldest && holder.as_ref().is_some_and(|held| held.start == seq));
        let retry = self.loss.note_retransmission(cx, id, holder.as_deref(), &again, sink);
        let is_clear_to_send = self.nccl.note_repeat(id);
        let Some(segment) = holder.filter(|segment| !segment.is(SegmentFlags::DONE)) else { return };
        segment.retransmitted = segment.retransmitted.saturating_add(1);
        if std::mem::replace(&mut segment.last_retry, retry) != retry {
            segment.retries = segment.retries.saturating_add(1);
        }
        if segment.fetches() {
            segment.flags |= SegmentFlags::ASKED_AGAIN | SegmentFlags::AWAITS_LAST;
            segment.tail_ns = time_ns;
        } else if !(segment.is(SegmentFlags::LAST) && segment.end <= cx.flows[id].acked) {
            // A clear-to-send carries no data, so it stays without an FCT.
            segment.flags.set(SegmentFlags::SEVERAL, !is_clear_to_send);
            segment.note_data(time_ns);
            if seq + 1 == segment.end {
                segment.tail_ns = time_ns;
            }
        }
    }
}

fn start_or_adopt(cx: &mut Context, id: Id, arrival: &Arrival<'_>) {
    let (flow, packet) = (&mut cx.flows[id], &arrival.packet);
    let starts = !flow.is(Flags::STARTED);
    let is_first_request = starts || flow.next == flow.origin;
    if !is_first_request && flow.udp_port != packet.udp_port {
        flow.flags |= Flags::PORT_VARIES;
    }
    flow.adopt_headers(packet);
    if let Some(priority) = packet.priority_in(arrival.frame.link, arrival.frame.data) {
        cx.host_pairs[flow.host_pair].priorities |= 1 << priority;
    }
    if starts && !packet.opcode().is_first() {
        cx.host_pairs[flow.host_pair].note_joined(cx.now_ns);
    }
    if starts || (is_first_request && flow.peer.is_some()) {
        cx.flows.update(id, |flow| {
            if starts {
                flow.start_at(Seq::first(packet.psn()));
            }
            flow.flags.set(Flags::UNRELIABLE, packet.opcode().transport() == Transport::Unreliable);
        });
        watch::apply(cx, id);
    }
}

/// Both directions of a connection share a path MTU. A provisional peer must have had a response to count.
#[inline]
pub fn mtu_log2(cx: &Context, id: Id) -> u8 {
    let flow = &cx.flows[id];
    let peer = flow.peer.map(|peer| &cx.flows[peer]);
    let peer = peer.filter(|peer| !flow.pairing_is_provisional() || peer.responses.any_seen());
    peer.map_or(0, |peer| peer.mtu_log2).max(flow.mtu_log2)
}

/// Whether a request at `seq` falls inside `segment`. If a read's extent is unknown, its address decides.
fn repeats(segment: &Segment, seq: Seq, packet: &Packet<'_>) -> bool {
    seq < segment.end || (seq < segment.latest_end() && is_rest_of(segment, packet))
}

/// Whether a request asks again for the end of a read.
fn is_rest_of(read: &Segment, packet: &Packet<'_>) -> bool {
    op_of(packet.opcode().verb()) == Op::Read
        && end_address(packet) == read.stated
        && stated_len(packet) < read.bytes
}
