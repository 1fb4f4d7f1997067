//! Requests: where each falls in its flow's sequence, and what that makes it.

use rocetap_wire::{Packet, Transport, Verb};

use crate::arrival::Arrival;
use crate::flow::{Flags, Flow, MAX_JUMP, Newest};
use crate::pairing::is_on_trial;
use crate::queue::Cursor;
use crate::segment::{Marks, Segment, end_address, op_of, stated_len};
use crate::seq::Seq;
use crate::table::Id;
use crate::{Op, PacketKind, Sink, Tracker};

/// A requester goes back past an ACK that crossed the tap only if that ACK was lost. This many are not.
const REPLIES_NOT_ALL_LOST: u8 = 4;
/// Setting up a connection takes longer than this.
const RECONNECT_NS: u64 = 10_000_000;
/// Longer than most ACK timeouts, and than all that are in use.
const USUAL_TIMEOUT_NS: u64 = 500_000_000;
const LONGEST_TIMEOUT_NS: u64 = 20_000_000_000;

impl Tracker {
    /// `None` for a mirror's copy.
    #[inline(always)]
    pub(crate) fn request(
        &mut self,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Option<PacketKind> {
        let (packet, flow) = (&arrival.packet, &self.flows[id]);
        let in_order =
            flow.is(Flags::STARTED) && flow.next.psn() == packet.psn && flow.udp_port == packet.udp_port;
        let sight = match in_order && self.extend_newest(id, arrival, sink) {
            true => PacketKind::Data,
            false => self.unusual_request(id, arrival, sink)?,
        };
        if packet.opcode.is_first() && sight != PacketKind::Retransmission {
            self.storage_request(id, arrival, sink);
        }
        Some(sight)
    }

    /// Moves the newest message to the queue, and settles what that allows.
    #[inline(never)]
    pub(crate) fn queue_newest(&mut self, id: Id, sink: &mut impl Sink) {
        let flow = &mut self.flows[id];
        if let Some(segment) = Segment::of_newest(flow) {
            flow.newest = Newest::None;
            let tail = flow.queue.list.tail;
            self.enqueue(id, tail, segment, sink);
        }
    }

    fn enqueue(&mut self, id: Id, previous: Option<Id>, segment: Segment, sink: &mut impl Sink) {
        let flow = &mut self.flows[id];
        flow.flags |= Flags::BUSY;
        // Settling keeps a reserve in the pool, so this does not fail.
        if let Some(at) = flow.queue.insert(&mut self.segments, previous, segment) {
            self.note_command_sent(id, at);
            self.finish_if_due(id, at, sink);
        }
        self.settle(id, sink);
    }

    #[inline(never)]
    fn unusual_request(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Option<PacketKind> {
        let packet = &arrival.packet;
        if self.flows[id].is(Flags::STARTED) {
            if self.is_request_copy(id, arrival) {
                return None;
            }
            if self.is_new_connection(&self.flows[id], arrival) {
                self.disconnect(id, sink);
            }
        }
        self.adopt_headers(id, packet);
        if self.flows[id].next.psn() == packet.psn && self.extend_newest(id, arrival, sink) {
            return Some(PacketKind::Data);
        }
        self.queue_newest(id, sink);
        let seq = self.flows[id].next.nearest(packet.psn);
        let sight = self.place(id, seq, arrival, sink);
        let flow = &mut self.flows[id];
        flow.last_ns = arrival.time_ns;
        let path = flow.path;
        self.count_disorder(path, sight);
        Some(sight)
    }

    /// Starts the flow if need be, and keeps its UDP port, DSCP and MTU current.
    fn adopt_headers(&mut self, id: Id, packet: &Packet<'_>) {
        let flow = &mut self.flows[id];
        let starts = !flow.is(Flags::STARTED);
        if starts {
            flow.start_at(Seq::first(packet.psn));
            if !packet.opcode.is_first() {
                self.paths[flow.path].note_joined(self.now_ns);
            }
        }
        let is_first_request = flow.next == flow.origin;
        if !is_first_request && flow.udp_port != packet.udp_port {
            flow.flags |= Flags::PORT_VARIES;
        }
        (flow.udp_port, flow.dscp) = (packet.udp_port, packet.dscp());
        flow.learn_mtu(packet);
        if starts || (is_first_request && flow.peer.is_some()) {
            flow.flags.set(Flags::UNRELIABLE, packet.opcode.transport() == Transport::Unreliable);
            self.unpaired_flows += u64::from(starts && self.flows[id].is_seeking());
            self.apply_watch(id);
        }
    }

    /// Whether a request that is out of sequence shows its QPN to be reused, with no disconnect seen.
    fn is_new_connection(&self, flow: &Flow, arrival: &Arrival<'_>) -> bool {
        let packet = &arrival.packet;
        let seq = flow.next.nearest(packet.psn);
        let unreliable = flow.is(Flags::UNRELIABLE);
        if seq < flow.settled - MAX_JUMP || seq > self.latest_next(flow) + MAX_JUMP {
            return true;
        }
        if flow.next == flow.origin {
            return false;
        }
        if unreliable != (packet.opcode.transport() == Transport::Unreliable) {
            return true;
        }
        let quiet_ns = arrival.time_ns.saturating_sub(flow.last_ns);
        if seq == flow.next || !packet.opcode.is_first() || quiet_ns < RECONNECT_NS {
            return false;
        }
        let port_moved = packet.udp_port != flow.udp_port && !flow.is(Flags::PORT_VARIES);
        let finished = unreliable || flow.is(Flags::DEAD | Flags::CLOSED) || flow.acked >= flow.next;
        let starts_over =
            seq < flow.acked && (seq == flow.origin || (packet.psn.get() == 0 && seq < flow.origin));
        // Later replies do not stand in for a lost response, so a first read may be asked for again after many.
        let is_fetch = !matches!(packet.opcode.verb(), Verb::Send | Verb::Write);
        let is_past_recall = flow.replies >= REPLIES_NOT_ALL_LOST
            && (!is_fetch || flow.replies == u8::MAX || quiet_ns > USUAL_TIMEOUT_NS);
        (finished && port_moved)
            || (starts_over && is_past_recall)
            || (seq < flow.next
                && (unreliable || flow.is(Flags::DEAD | Flags::CLOSED) || quiet_ns > LONGEST_TIMEOUT_NS))
    }

    /// The most that `next` can be, given a read whose length in packets is not known yet.
    pub(crate) fn latest_next(&self, flow: &Flow) -> Seq {
        let tail = flow.is(Flags::BUSY).then_some(flow.queue.list.tail).flatten();
        tail.map_or(flow.next, |tail| self.segments[tail].latest_end().max(flow.next))
    }

    fn place(&mut self, id: Id, seq: Seq, arrival: &Arrival<'_>, sink: &mut impl Sink) -> PacketKind {
        let previous = self.flows[id].queue.seek(&self.segments, Cursor::Requests, seq);
        if let Some(previous) = previous {
            self.tighten(id, previous);
        }
        let flow = &self.flows[id];
        let holder = previous.filter(|&previous| repeats(&self.segments[previous], seq, &arrival.packet));
        if holder.is_some() || (seq < flow.settled && flow.is(Flags::ANCHORED)) {
            self.resend(id, holder, seq, arrival, sink);
            return PacketKind::Retransmission;
        }
        let sight = if seq < flow.next { PacketKind::Late } else { PacketKind::Data };
        let segment = self.new_segment(id, previous, seq, arrival);
        let skipped = seq.beyond(self.latest_next(&self.flows[id]));
        let flow = &mut self.flows[id];
        if sight == PacketKind::Late {
            flow.skipped = flow.skipped.wrapping_sub(u16::from(seq >= flow.origin));
            flow.settled = flow.settled.min(seq);
            if !flow.is(Flags::REPLIED) {
                flow.acked = flow.settled;
            }
            let behind = previous.map_or(flow.queue.list.head, |previous| self.segments.next(previous));
            self.note_late(id, behind, &segment);
        } else {
            flow.skipped = flow.skipped.wrapping_add(skipped as u16);
            let (was_acked, path) = (flow.acked > flow.next, flow.path);
            if skipped > 0 && was_acked {
                self.suspect_capture(path, skipped);
            }
        }
        let flow = &mut self.flows[id];
        flow.next = flow.next.max(segment.end);
        if flow.peer.is_none() {
            self.mark_trail(id, arrival);
            self.flows[id].flags |= Flags::OFF_TRAIL;
        }
        self.enqueue(id, previous, segment, sink);
        sight
    }

    fn new_segment(&self, id: Id, previous: Option<Id>, seq: Seq, arrival: &Arrival<'_>) -> Segment {
        let flow = &self.flows[id];
        let mut segment = Segment::of_request(&arrival.packet, seq, arrival.time_ns, self.mtu_log2(id));
        if let Some(next) = previous.map_or(flow.queue.list.head, |previous| self.segments.next(previous)) {
            segment.end = segment.end.min(self.segments[next].start);
        }
        if flow.is(Flags::MID_REPORTED) && seq == flow.settled && !segment.is(Marks::FIRST) {
            segment.marks |= Marks::REPORTED;
        }
        // Responses can be recorded ahead of their request.
        if let Some(peer) = flow.peer.filter(|_| segment.fetches() && flow.acked > seq) {
            segment.responses = self.flows[peer].inbox.seen_among(&self.gaps, seq.psn(), segment.len());
            if segment.responses > 0 {
                segment.marks |= Marks::RESPONDED | Marks::UNTIMED;
                // Any response but an only one would have shown the MTU.
                if segment.len() == 1 {
                    segment.marks -= Marks::LOOSE;
                }
            }
        }
        segment
    }

    /// Both directions of a connection share a path MTU. A peer on trial must have had a response to count.
    pub(crate) fn mtu_log2(&self, id: Id) -> u8 {
        let flow = &self.flows[id];
        let peer = flow.peer.map(|peer| &self.flows[peer]);
        let peer = peer.filter(|peer| !is_on_trial(flow) || peer.inbox.has_responses());
        peer.map_or(0, |peer| peer.mtu_log2).max(flow.mtu_log2)
    }

    /// Fixes the end of a read that was seen before the MTU was known.
    pub(crate) fn tighten(&mut self, id: Id, at: Id) {
        if self.segments[at].is(Marks::LOOSE)
            && let Some(end) = self.segments[at].stated_end(self.mtu_log2(id))
        {
            self.end_read_at(id, at, end);
        }
    }

    pub(crate) fn end_read_at(&mut self, id: Id, at: Id, end: Seq) {
        let end = self.segments.next(at).map_or(end, |next| end.min(self.segments[next].start));
        let flow = &mut self.flows[id];
        let end = if flow.newest == Newest::None { end } else { end.min(flow.start) };
        flow.next = flow.next.max(end);
        self.segments[at].end = end;
        self.segments[at].marks -= Marks::LOOSE;
    }

    /// A request whose PSN has been seen before. `holder` is its segment, unless that has been settled.
    fn resend(&mut self, id: Id, holder: Option<Id>, seq: Seq, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let (packet, time_ns) = (&arrival.packet, arrival.time_ns);
        let again = Segment::of_request(packet, seq, time_ns, self.mtu_log2(id));
        let round = self.note_resend(id, holder, &again, sink);
        let acked = self.flows[id].acked;
        let Some(segment) =
            holder.map(|at| &mut self.segments[at]).filter(|segment| !segment.is(Marks::DONE))
        else {
            return;
        };
        segment.retransmitted = segment.retransmitted.saturating_add(1);
        if std::mem::replace(&mut segment.round, round) != round {
            segment.resends = segment.resends.saturating_add(1);
        }
        if segment.fetches() {
            segment.marks |= Marks::ASKED_AGAIN | Marks::AWAITS_LAST;
            segment.tail_ns = time_ns;
        } else if !(segment.is(Marks::LAST) && segment.end <= acked) {
            segment.marks |= Marks::SEVERAL;
            segment.note_data(time_ns);
            if seq + 1 == segment.end {
                segment.tail_ns = time_ns;
            }
        }
    }
}

/// Whether a request at `seq` falls inside `segment`. If a read's extent is unknown, its address decides.
fn repeats(segment: &Segment, seq: Seq, packet: &Packet<'_>) -> bool {
    seq < segment.end
        || (seq < segment.latest_end()
            && op_of(packet.opcode.verb()) == Op::Read
            && end_address(packet) == segment.stated
            && stated_len(packet) < segment.bytes)
}
