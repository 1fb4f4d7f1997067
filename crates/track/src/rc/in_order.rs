//! The fast path of a flow with no hole and no retry: its queue is then a plain line of whole messages.
//!
//! Each step takes a packet whole, or changes nothing. tests/fast_path.rs holds them to the general path's results.

use super::replies::complete_newest;
use super::requests::mtu_log2;
use super::settle::report;
use super::{Rc, Reply, Segment, SegmentFlags, Seq};
use crate::arrival::Arrival;
use crate::context::Context;
use crate::table::{Flags, Flow, Id};
use crate::{Op, Outcome, Sink};

impl Flow {
    /// Whether replies have been coming in order, and nothing is being sent again.
    #[inline(always)]
    fn is_answered_in_order(&self) -> bool {
        self.flags & (Flags::STARTED | Flags::REPLIED | Flags::UNRELIABLE) == Flags::STARTED | Flags::REPLIED
            && self.recovery.is_none()
            && self.settled <= self.acked
    }
}

impl Segment {
    /// Whether it is a whole message that crossed once, and has not been reported.
    #[inline(always)]
    fn is_untroubled(&self) -> bool {
        let whole = SegmentFlags::FIRST | SegmentFlags::LAST;
        self.flags - (SegmentFlags::SEVERAL | SegmentFlags::RESPONDED) == whole && self.retransmitted == 0
    }
}

impl Rc {
    /// Takes the read request with the next PSN of a paired flow.
    #[inline(never)]
    pub fn take_next_read(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> bool {
        let flow = &mut cx.flows[id];
        let follows_loose_read =
            flow.queue.list.tail.is_some_and(|at| self.segments[at].is(SegmentFlags::LOOSE));
        if !flow.is_answered_in_order() || flow.next == flow.origin || follows_loose_read {
            return false;
        }
        flow.adopt_headers(&arrival.packet);
        self.queue_newest(cx, id, sink);
        let read = Segment::of_request(&arrival.packet, cx.flows[id].next, arrival.time_ns, mtu_log2(cx, id));
        (cx.flows[id].next, cx.flows[id].last_ns) = (read.end, arrival.time_ns);
        self.append(cx, id, read, sink);
        true
    }

    /// Takes an ACK that covers more of a flow's sends and writes, and nothing else.
    #[inline(never)]
    pub fn take_next_ack(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> bool {
        let (flow, time_ns) = (&mut cx.flows[id], arrival.time_ns);
        let covered = flow.acked.nearest(arrival.packet.psn()) + 1;
        if !(flow.is_answered_in_order() && flow.acked < covered && self.is_unbroken_up_to(flow, covered)) {
            return false;
        }
        flow.flags |= Flags::CONFIRMED;
        while let Some(head) = cx.flows[id].queue.list.head.filter(|&head| self.segments[head].end <= covered)
        {
            let segment = &mut self.segments[head];
            segment.ack_latency_ns = time_ns.checked_sub(segment.tail_ns);
            if segment.end == covered {
                cx.flows[id].note_latency(segment.ack_latency_ns);
            }
            self.complete_head(cx, id, head, sink);
        }
        if !(covered == cx.flows[id].next && complete_newest(cx, id, time_ns, sink)) {
            cx.flows[id].advance_acked(covered);
            self.settle(cx, id, sink);
        }
        true
    }

    /// Whether every PSN from the settled ones up to `end` belongs to a send or write that awaits its ACK.
    #[inline(always)]
    fn is_unbroken_up_to(&self, flow: &Flow, end: Seq) -> bool {
        let mut reached = flow.settled;
        for segment in self.segments.iter(&flow.queue.list) {
            if segment.start != reached
                || segment.end <= flow.acked
                || segment.fetches()
                || !segment.is_untroubled()
            {
                return false;
            }
            reached = segment.end;
            if reached >= end {
                return true;
            }
        }
        flow.is(Flags::NEWEST) && flow.start == reached && end <= flow.next
    }

    /// Takes the response, addressed to `entry`, that the oldest message of flow `id` needs next.
    #[inline(always)]
    pub fn take_next_response(
        &mut self,
        cx: &mut Context,
        entry: Id,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> bool {
        let (flow, packet) = (&cx.flows[id], &arrival.packet);
        let Some(head) = flow.queue.list.head else { return false };
        let (read, seq) = (&self.segments[head], flow.acked);
        let is_next = seq.psn() == packet.psn()
            && flow.is_answered_in_order()
            && read.op == Op::Read
            && read.is_untroubled()
            && read.start == flow.settled
            && read.start + read.responses == seq;
        if !is_next || !flow.is(Flags::ANCHORED) {
            return false;
        }
        // The middles of a read are most of its packets, and need least.
        if read.is(SegmentFlags::RESPONDED)
            && read.responses > 0
            && seq + 1 < read.end
            && !packet.opcode().is_first()
        {
            return self.credit_next_response(cx, entry, id, head, arrival);
        }
        self.take_outer_response(cx, entry, id, head, arrival, sink)
    }

    #[inline(never)]
    fn take_outer_response(
        &mut self,
        cx: &mut Context,
        entry: Id,
        id: Id,
        head: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> bool {
        let (read, seq) = (&self.segments[head], cx.flows[id].acked);
        let is_last = seq + 1 == read.end;
        let is_taken = seq < read.end
            && read.admits(seq, &Reply::response(arrival))
            && self.credit_next_response(cx, entry, id, head, arrival);
        if is_taken && is_last {
            self.complete_head(cx, id, head, sink);
            self.settle(cx, id, sink);
        }
        is_taken
    }

    #[inline(always)]
    fn credit_next_response(
        &mut self,
        cx: &mut Context,
        entry: Id,
        id: Id,
        head: Id,
        arrival: &Arrival<'_>,
    ) -> bool {
        let (entry, read) = (&mut cx.flows[entry], &self.segments[head]);
        if !entry.responses.see_in_order(&mut self.gaps, arrival.packet.psn(), read.responses == 0) {
            return false;
        }
        entry.learn_mtu(&arrival.packet);
        let (flow, seq) = (&mut cx.flows[id], read.start + read.responses);
        flow.flags |= Flags::CONFIRMED;
        flow.advance_acked(seq + 1);
        self.credit_responses(flow, head, seq, &Reply::response(arrival));
        true
    }

    #[inline(always)]
    fn complete_head(&mut self, cx: &mut Context, id: Id, head: Id, sink: &mut impl Sink) {
        let segment = &self.segments[head];
        report(cx, id, segment, Outcome::Complete, sink);
        self.ulp.message_acknowledged(&cx.flows, id, segment);
        let flow = &mut cx.flows[id];
        flow.settle_up_to(segment.end, false);
        flow.queue.remove(&mut self.segments, head);
        flow.flags.set(Flags::QUEUED, flow.queue.list.head.is_some());
    }
}
