//! Replies: ACKs, NAKs, read responses and atomic acknowledgements.

use rocetap_wire::Psn;

use super::queue::Cursor;
use super::settle::report;
use super::{Rc, Reply, ReplyKind, Segment, SegmentFlags, Seq};
use crate::arrival::Arrival;
use crate::capture_quality::GAP_MEMORY_NS;
use crate::context::Context;
use crate::table::{Flags, Flow, Id, MAX_JUMP};
use crate::{NakCause, Op, Outcome, PacketKind, Sink};

impl Flow {
    /// Notes a reply that covers everything before `covered`.
    #[inline(always)]
    pub(super) fn advance_acked(&mut self, covered: Seq) {
        (self.acked, self.replies) = (covered, self.replies.saturating_add(1));
        self.flags |= Flags::REPLIED;
    }
}

/// Completes the newest message, if it is whole and nothing before it is open.
#[inline(always)]
pub(super) fn complete_newest(cx: &mut Context, id: Id, time_ns: u64, sink: &mut impl Sink) -> bool {
    let flow = &mut cx.flows[id];
    let alone = flow.is(Flags::NEWEST_WHOLE) && !flow.is(Flags::QUEUED) && flow.settled == flow.start;
    let Some(mut segment) = Segment::of_newest(flow).filter(|_| alone) else { return false };
    segment.ack_latency_ns = time_ns.checked_sub(segment.tail_ns);
    flow.note_latency(segment.ack_latency_ns);
    flow.flags -= Flags::NEWEST;
    flow.advance_acked(flow.next);
    flow.settle_up_to(flow.next, false);
    report(cx, id, &segment, Outcome::Complete, sink);
    true
}

/// Whether the responder has finished so few messages that its connection must have begun at `start`. A flow
/// that was paired afresh has no `earlier_replies` to compare with.
fn counts_from(start: Seq, covered: Seq, reply: &Reply, earlier_replies: u8) -> bool {
    let Some(messages) = reply.msn.map(Psn::get) else { return false };
    let least = u32::from(reply.kind == ReplyKind::Ack);
    messages <= covered.beyond(start)
        && (earlier_replies == 0 || (least..earlier_replies.into()).contains(&messages))
}

impl Rc {
    /// Takes an ACK of the one message that a flow waits for, which needs no further checks.
    #[inline(always)]
    pub fn acknowledge_only_message(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> bool {
        let is_taken = cx.flows[id].next.psn() == arrival.packet.psn().plus(1)
            && complete_newest(cx, id, arrival.time_ns, sink);
        if is_taken {
            cx.flows[id].flags |= Flags::CONFIRMED;
        }
        is_taken
    }

    /// Says what a reply addressed to `entry` is, which does not need the flow that it answers.
    #[inline]
    pub fn see_reply(
        &mut self,
        cx: &mut Context,
        entry: Id,
        arrival: &Arrival<'_>,
        reply: &mut Reply,
    ) -> PacketKind {
        match &mut reply.kind {
            ReplyKind::Ack => PacketKind::Ack,
            ReplyKind::Nak(nak) => PacketKind::Nak(*nak),
            ReplyKind::AtomicAck => {
                cx.flows[entry].responses.see(
                    &mut self.gaps,
                    reply.psn,
                    &mut cx.tally.frames.overflowed_gaps,
                );
                PacketKind::Ack
            }
            ReplyKind::Response { fresh, .. } => {
                let kind = self.see_response(cx, entry, arrival);
                *fresh = kind != PacketKind::Retransmission;
                kind
            }
        }
    }

    fn see_response(&mut self, cx: &mut Context, entry: Id, arrival: &Arrival<'_>) -> PacketKind {
        let psn = arrival.packet.psn();
        let mut settled = None;
        if let Some(flow) = cx.flows[entry].peer.map(|id| &cx.flows[id]) {
            settled = flow.is(Flags::ANCHORED).then_some(flow.settled.psn());
            let has_lapped = flow.is(Flags::REPLIED)
                && !(flow.origin - MAX_JUMP..flow.origin + (1 << 23)).contains(&flow.acked);
            // Nothing at or past `acked` has been answered. What says so is left from an earlier lap.
            if has_lapped && flow.acked.nearest(psn) >= flow.acked && !cx.flows[entry].responses.is_ahead(psn)
            {
                self.forget_responses(&mut cx.flows[entry]);
            }
        }
        let entry = &mut cx.flows[entry];
        entry.learn_mtu(&arrival.packet);
        let kind = entry.responses.see(&mut self.gaps, psn, &mut cx.tally.frames.overflowed_gaps);
        if let Some(settled) = settled {
            entry.responses.prune(&mut self.gaps, settled);
        }
        let host_pair = entry.host_pair;
        cx.count_out_of_order(host_pair, kind);
        kind
    }

    /// What a sequence NAK says about the packet that it asks for.
    pub fn cause_of_nak(&self, flow: &mut Flow, psn: Psn) -> NakCause {
        let seq = flow.acked.nearest(psn);
        let crossed = (seq < flow.settled && flow.is(Flags::ANCHORED))
            || Segment::of_newest(flow).is_some_and(|newest| newest.start <= seq && seq < newest.end)
            || flow.queue.find(&self.segments, Cursor::Replies, seq).is_some();
        match crossed {
            _ if self.loss.follows_rnr(flow, seq) => NakCause::AfterRnr,
            true => NakCause::LostDownstream,
            false => NakCause::LostUpstream,
        }
    }

    /// Applies a reply to the flow that it answers: as it arrives, or from the backlog once they are paired.
    pub fn apply_reply(&mut self, cx: &mut Context, id: Id, reply: &Reply, sink: &mut impl Sink) {
        let flow = &cx.flows[id];
        if !flow.is(Flags::STARTED) || flow.is(Flags::UNRELIABLE) {
            return;
        }
        let seq = flow.acked.nearest(reply.psn);
        if reply.kind == ReplyKind::Ack
            && seq + 1 == flow.next
            && complete_newest(cx, id, reply.first_ns, sink)
        {
            return;
        }
        let flow = &cx.flows[id];
        let covered = reply.covered(seq);
        let is_overtaken_response =
            seq < flow.acked && !matches!(reply.kind, ReplyKind::Ack | ReplyKind::Nak(_));
        if flow.is(Flags::NEWEST_WHOLE) && covered >= flow.next {
            self.queue_newest(cx, id, sink);
        }
        match reply.kind {
            ReplyKind::Ack if covered <= cx.flows[id].acked => {
                self.loss.note_repeated_ack(&cx.flows[id], reply.first_ns)
            }
            ReplyKind::Ack => {}
            ReplyKind::Nak(nak) if nak.is_fatal() => cx.flows[id].flags |= Flags::FATAL_NAK,
            ReplyKind::Nak(nak) => {
                let follows_gap = self.has_gap_in_responses(&cx.flows[id]);
                self.loss.note_nak(&mut cx.flows[id], nak, seq, follows_gap, reply.first_ns)
            }
            ReplyKind::AtomicAck | ReplyKind::Response { .. } => self.respond(cx, id, seq, reply, sink),
        }
        self.cover(cx, id, covered, reply, sink);
        self.loss.note_reply(&cx.flows[id], is_overtaken_response, reply.last_ns);
        self.settle(cx, id, sink);
    }

    /// Whether a reply has passed a response that was not seen.
    fn has_gap_in_responses(&self, flow: &Flow) -> bool {
        let mut passed =
            self.segments.iter(&flow.queue.list).take_while(|segment| segment.start < flow.acked);
        passed.any(|fetch| {
            fetch.fetches()
                && !fetch.is(SegmentFlags::DONE)
                && fetch.end.min(flow.acked).beyond(fetch.start) > fetch.responses
        })
    }

    /// Moves `acked` up to `covered`, completing the sends and writes that it passes.
    fn cover(&mut self, cx: &mut Context, id: Id, covered: Seq, reply: &Reply, sink: &mut impl Sink) {
        let (flow, time_ns) = (&mut cx.flows[id], reply.first_ns);
        let (acked, host_pair, earlier_replies) = (flow.acked, flow.host_pair, flow.replies);
        // Its PSN may be damaged, so it times nothing.
        let is_ahead = covered > self.latest_next(flow);
        let mut has_hole = flow.settled < acked
            && flow.queue.list.head.is_some_and(|head| {
                self.segments[head].start > flow.settled || self.segments[head].end <= acked
            });
        if covered > acked || !flow.is(Flags::REPLIED) {
            flow.advance_acked(covered);
        }
        let (mut seen_up_to, mut reached) = (acked, acked);
        let mut cursor = flow.queue.seek(&self.segments, Cursor::Replies, acked).or(flow.queue.list.head);
        while let Some(at) = cursor.filter(|_| reached < covered) {
            let segment = &mut self.segments[at];
            if segment.is(SegmentFlags::AFTER_SILENCE) && segment.start < covered {
                segment.flags -= SegmentFlags::AFTER_SILENCE;
                if counts_from(segment.start, covered, reply, earlier_replies) {
                    let flow = &mut cx.flows[id];
                    flow.origin = segment.start;
                    if flow.queue.list.head == Some(at) {
                        flow.settled = segment.start;
                    }
                }
            }
            let is_origin = segment.start == cx.flows[id].origin;
            let unseen = if is_origin { 0 } else { segment.start.min(covered).beyond(seen_up_to) };
            if unseen > 0 {
                cx.note_capture_gap(host_pair, unseen);
                has_hole = true;
            }
            if !segment.fetches()
                && !segment.is(SegmentFlags::DONE)
                && segment.end > acked
                && segment.end <= covered
            {
                // Where the mirror drops packets, it may have dropped the reply that was this message's own.
                let may_be_later = segment.end != covered
                    && has_hole
                    && cx.host_pairs[host_pair].capture_gap.is_within(GAP_MEMORY_NS, time_ns);
                segment.ack_latency_ns =
                    time_ns.checked_sub(segment.tail_ns).filter(|_| !is_ahead && !may_be_later);
                // From a backlog: packets that came after this reply have moved the end, and should not have.
                if segment.retransmitted > 0 && segment.last_ns > time_ns {
                    segment.flags |= SegmentFlags::UNTIMED;
                }
                if reply.kind == ReplyKind::Ack && segment.end == covered {
                    self.loss.note_round_trip(&mut cx.flows[id], segment);
                }
            }
            let at = self.finish_if_due(cx, id, at, sink);
            // A read of unknown length leaves no hole, but it may end before what follows it.
            seen_up_to = seen_up_to.max(self.segments[at].latest_end());
            reached = reached.max(self.segments[at].end);
            cursor = self.segments.next(at);
        }
    }

    /// Finds the read, atomic or flush that asked for these responses.
    fn respond(&mut self, cx: &mut Context, id: Id, seq: Seq, reply: &Reply, sink: &mut impl Sink) {
        let Some(at) = cx.flows[id].queue.seek(&self.segments, Cursor::Replies, seq) else { return };
        let is_last = !matches!(reply.kind, ReplyKind::Response { last: false, .. });
        let end = seq + reply.packets;
        self.tighten(cx, id, at);
        if is_last && self.segments[at].start + self.segments[at].responses == seq {
            self.shorten_misstated_read(&mut cx.flows[id], at, end);
        }
        if is_last && self.segments[at].is(SegmentFlags::LOOSE) && end <= self.segments[at].latest_end() {
            self.end_read_at(&mut cx.flows[id], at, end);
        }
        let segment = &self.segments[at];
        if segment.fetches() && !segment.is(SegmentFlags::DONE) && end <= segment.end {
            self.credit_responses(&mut cx.flows[id], at, seq, reply);
            self.finish_if_due(cx, id, at, sink);
        }
    }

    #[inline(always)]
    pub(super) fn credit_responses(&mut self, flow: &mut Flow, at: Id, seq: Seq, reply: &Reply) {
        let segment = &mut self.segments[at];
        let fresh = !matches!(reply.kind, ReplyKind::Response { fresh: false, .. });
        if segment.is(SegmentFlags::RESPONDED) {
            segment.flags |= SegmentFlags::SEVERAL;
        } else {
            segment.flags |= SegmentFlags::RESPONDED;
            segment.flags.set(SegmentFlags::SEVERAL, reply.packets > 1);
            segment.ack_latency_ns = reply.first_ns.checked_sub(segment.tail_ns);
            if segment.op == Op::Read {
                (segment.first_ns, segment.last_ns) = (reply.first_ns, reply.first_ns);
            }
            self.loss.note_round_trip(flow, segment);
        }
        segment.note_data(reply.last_ns);
        if fresh || segment.op != Op::Read {
            segment.responses += reply.packets;
        } else {
            segment.retransmitted = segment.retransmitted.saturating_add(reply.packets);
        }
        if seq + reply.packets == segment.end && segment.has_all_responses() {
            segment.flags -= SegmentFlags::AWAITS_LAST;
        }
        if fresh {
            self.ulp.data_fetched(flow, segment, seq, reply);
        }
    }
}
