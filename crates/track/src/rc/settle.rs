//! Reporting messages, and giving up on what has waited long enough.

use rocetap_wire::Psn;

use super::requests::mtu_log2;
use super::{Rc, Segment, SegmentFlags, Seq};
use crate::capture_quality::SKEW_NS;
use crate::connection::Ending;
use crate::context::{Context, count};
use crate::table::{Flags, Flow, Id, MAX_JUMP};
use crate::{Hang, Message, Op, Outcome, Sink};

/// How long a read that later replies have passed may go without being asked for again.
const REPEAT_READ_NS: u64 = 5_000_000_000;
const FAILING_RETRIES: u8 = 3;

/// The most capture loss that one reply can prove on its own, at the end of a flow.
const LONE_REPLY_REACH: u32 = 8;

const DEPTH: u32 = 1024;
/// Past this many PSNs with no reply, a flow's replies have moved to a path that is not tapped.
const MOST_IN_FLIGHT: u32 = 1 << 16;
const ONE_WAY_DEPTH: u32 = 128;
/// Pool entries kept free, so that the segments which one packet adds always fit.
const RESERVE: usize = 4;

#[inline(always)]
pub(super) fn report(cx: &Context, id: Id, segment: &Segment, outcome: Outcome, sink: &mut impl Sink) {
    let flow = &cx.flows[id];
    let is_timed = outcome == Outcome::Complete && !segment.is(SegmentFlags::UNTIMED);
    // A read may have been asked for again since its first response.
    let asked_ns = match segment.op {
        Op::Read => segment.first_ns.wrapping_sub(segment.ack_latency_ns.unwrap_or(0)),
        _ => segment.tail_ns,
    };
    let times = [(segment.first_ns, segment.fct_ns()), (asked_ns, segment.ack_latency_ns)];
    let [mut fct_ns, mut ack_latency_ns] = if is_timed {
        cx.clock.message_times(|| cx.host_pairs[flow.host_pair].key, times, segment.last_ns, cx.now_ns)
    } else {
        [None; 2]
    };
    if flow.may_be_crosswise() {
        std::hint::cold_path();
        (fct_ns, ack_latency_ns) = (fct_ns.filter(|_| !segment.fetches()), None);
    }
    sink.message(&Message {
        hosts: cx.host_pairs[flow.host_pair].hosts(),
        pair_number: flow.host_pair.bits(),
        qpn: flow.qpn,
        first_psn: segment.start.psn(),
        udp_port: flow.udp_port,
        traffic_class: flow.traffic_class,
        mtu_log2: if segment.op == Op::Read { mtu_log2(cx, id) } else { flow.mtu_log2 },
        is_answered: segment.ack_latency_ns.is_some(),
        op: segment.op,
        outcome,
        watched: flow.is(Flags::WATCHED),
        bytes: segment.bytes,
        retransmitted_packets: segment.retransmitted,
        start_ns: segment.first_ns,
        fct_ns,
        ack_latency_ns,
    });
}

#[inline(always)]
pub(super) fn is_overdue(cx: &Context, id: Id, segment: &Segment) -> bool {
    let flow = &cx.flows[id];
    let expects_no_reply =
        flow.is(Flags::ENDED) || (!flow.replies_are_seen() && segment.is(SegmentFlags::LAST));
    let wait_ns = if expects_no_reply { cx.settings.one_way_wait_ns } else { cx.settings.reply_wait_ns };
    cx.now_ns.saturating_sub(segment.last_ns.max(segment.tail_ns)) > wait_ns
}

impl Segment {
    #[inline(always)]
    pub(super) fn is_answered(&self, flow: &Flow) -> bool {
        match self.fetches() {
            true => self.has_all_responses() && !self.is(SegmentFlags::AWAITS_LAST),
            false => self.end <= flow.acked || flow.is(Flags::UNRELIABLE),
        }
    }
}

impl Flow {
    #[inline(always)]
    pub(super) fn settle_up_to(&mut self, seq: Seq, mid_message: bool) {
        self.settled = seq;
        self.flags |= Flags::ANCHORED;
        self.flags.set(Flags::MID_REPORTED, mid_message);
    }

    /// The same for PSNs that no reply may have covered.
    fn give_up_to(&mut self, seq: Seq, mid_message: bool) {
        self.settle_up_to(seq, mid_message);
        // `acked` must not fall a whole lap behind on a flow that hears no replies.
        if !self.is(Flags::REPLIED) || seq.beyond(self.acked) > 1 << 22 {
            self.acked = self.acked.max(seq);
        }
    }
}

impl Rc {
    /// Reports a segment if it is a whole message with nothing left to wait for. Returns the segment that
    /// then holds its PSNs.
    pub(super) fn finish_if_due(&mut self, cx: &mut Context, id: Id, at: Id, sink: &mut impl Sink) -> Id {
        let segment = &self.segments[at];
        if !segment.is_answered(&cx.flows[id])
            || !segment.has_all_requests()
            || segment.is(SegmentFlags::DONE)
        {
            return at;
        }
        report(cx, id, segment, Outcome::Complete, sink);
        self.ulp.message_acknowledged(&cx.flows, id, segment);
        cx.flows[id].queue.set_done(&mut self.segments, at)
    }

    /// Retires the head of the queue for as long as it is done with, overdue or in the way.
    #[inline(always)]
    pub(super) fn settle(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        let flow = &mut cx.flows[id];
        let Some(head) = flow.queue.list.head.map(|head| &self.segments[head]) else {
            return flow.flags -= Flags::QUEUED;
        };
        // What nearly every call finds, and all that the loop would.
        let awaits_reply = head.start == flow.settled
            && head.flags & (SegmentFlags::LAST | SegmentFlags::DONE) == SegmentFlags::LAST
            && flow.acked < head.end
            && !flow.is(Flags::UNRELIABLE);
        if !awaits_reply || flow.queue.list.len > self.depth(flow) || is_overdue(cx, id, head) {
            self.retire_what_is_due(cx, id, sink);
        }
    }

    #[inline(never)]
    fn retire_what_is_due(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        while let Some(head) = cx.flows[id].queue.list.head {
            let (flow, segment) = (&cx.flows[id], &self.segments[head]);
            let overflows = flow.queue.list.len > self.depth(flow);
            if !self.is_ripe(flow, head, cx.now_ns) && !overflows && !is_overdue(cx, id, segment) {
                return;
            }
            let waits = !segment.is(SegmentFlags::DONE) && segment.end > flow.acked;
            cx.tally.frames.overflowed_messages += u64::from(overflows && waits);
            self.give_up(cx, id, head, sink);
        }
        cx.flows[id].flags -= Flags::QUEUED;
    }

    #[inline]
    pub(super) fn settle_all(&mut self, cx: &mut Context, id: Id, ending: Ending, sink: &mut impl Sink) {
        self.queue_newest(cx, id, sink);
        while let Some(head) = cx.flows[id].queue.list.head {
            self.give_up(cx, id, head, sink);
        }
        let flow = &cx.flows[id];
        if ending != Ending::Interrupted
            && flow.settled < flow.acked
            && flow.is(Flags::CONFIRMED)
            && (flow.flags & Flags::REPLIES_STRAY != Flags::REPLY_STRAYED
                || flow.acked <= flow.next + LONE_REPLY_REACH)
            && !flow.is_weakly_paired(&cx.host_pairs, flow.last_ns)
        {
            self.write_off(cx, id, flow.settled, flow.acked);
        }
    }

    /// Settles the messages before `resumes`, or all whole ones, whose replies were dropped before pairing.
    pub fn settle_unanswered(
        &mut self,
        cx: &mut Context,
        id: Id,
        resumes: Option<Psn>,
        sink: &mut impl Sink,
    ) {
        let flow = &cx.flows[id];
        let limit = resumes.map_or(flow.next, |psn| flow.next.nearest(psn));
        while let Some(head) = cx.flows[id].queue.list.head.filter(|&head| self.segments[head].start < limit)
        {
            let segment = &self.segments[head];
            // A response that did not fit the latest read may have been right, and the read's length damaged.
            let may_be_shorter = resumes.is_none()
                && segment.op == Op::Read
                && segment.len() > 1
                && !segment.is(SegmentFlags::DONE);
            let has_ended =
                segment.is(SegmentFlags::LAST) && !segment.is(SegmentFlags::LOOSE) && !may_be_shorter;
            if !has_ended && self.segments.next(head).is_none() {
                self.segments[head].flags |= SegmentFlags::RESPONSES_DROPPED;
                break;
            }
            self.retire(cx, id, head, sink);
        }
    }

    /// How many segments a flow may hold. As the pool fills, flows that hear no replies yield first.
    #[inline(always)]
    fn depth(&self, flow: &Flow) -> u32 {
        let (free, capacity) = (self.segments.capacity() - self.segments.len(), self.segments.capacity());
        match flow.is(Flags::REPLIED | Flags::PAIRED_BY_CM) {
            _ if free < RESERVE => 0,
            true if free > capacity / 8 => DEPTH,
            true => ONE_WAY_DEPTH,
            false if free > capacity / 4 * 3 => DEPTH,
            false if free > capacity / 4 => ONE_WAY_DEPTH,
            false => 1,
        }
    }

    /// Whether everything that could still change the head, or fill the hole before it, has had its chance.
    fn is_ripe(&self, flow: &Flow, head: Id, now_ns: u64) -> bool {
        let segment = &self.segments[head];
        let aged = |since_ns: u64, wait_ns: u64| now_ns.saturating_sub(since_ns) > wait_ns;
        // Nothing is acknowledged on UC, where only a reordered packet can still come.
        let passed = |seq: Seq| flow.is(Flags::UNRELIABLE) || flow.acked >= seq;
        if follows_hole(flow, segment) {
            return passed(segment.start)
                && aged(segment.first_ns, SKEW_NS)
                && !segment.is(SegmentFlags::LOOSE);
        }
        if segment.is(SegmentFlags::DONE) {
            return true;
        }
        if segment.fetches() {
            return flow.acked > segment.latest_end()
                && aged(segment.last_ns.max(segment.tail_ns), REPEAT_READ_NS);
        }
        if segment.is(SegmentFlags::LAST) {
            return passed(segment.end) && aged(segment.last_ns, SKEW_NS);
        }
        match self.segments.next(head).map(|next| (self.segments[next].start, self.segments[next].first_ns)) {
            Some((start, first_ns)) => passed(start) && aged(first_ns, SKEW_NS),
            None => flow.is(Flags::NEWEST) && passed(flow.start) && aged(flow.first_ns, SKEW_NS),
        }
    }

    /// The same as [`Self::retire`], where no reply is about to be found.
    fn give_up(&mut self, cx: &mut Context, id: Id, head: Id, sink: &mut impl Sink) {
        let segment = self.segments[head];
        self.retire(cx, id, head, sink);
        let is_gone = cx.flows[id].queue.list.head != Some(head);
        if is_gone && !segment.is(SegmentFlags::DONE) && !self.loss.is_dead(&cx.flows[id]) {
            count_if_one_way(cx, id, &segment);
        }
    }

    /// Takes one step at the head of the queue: gives up a hole, or reports and removes a segment.
    fn retire(&mut self, cx: &mut Context, id: Id, head: Id, sink: &mut impl Sink) {
        self.tighten(cx, id, head);
        let (segment, next) = (self.segments[head], self.segments.next(head));
        if follows_hole(&cx.flows[id], &segment) {
            self.write_off_before(cx, id, cx.flows[id].settled, head);
            return cx.flows[id].give_up_to(segment.start, false);
        }
        if let Some(next) =
            next.filter(|&next| segment.may_continue_in(&self.segments[next], mtu_log2(cx, id)))
        {
            self.write_off_before(cx, id, segment.end, next);
            return cx.flows[id].queue.fold_into(&mut self.segments, head, next);
        }
        if !segment.is(SegmentFlags::DONE | SegmentFlags::REPORTED) {
            report(cx, id, &segment, self.outcome(&cx.flows[id], &segment), sink);
            write_off_responses(cx, id, &segment);
        }
        let flow = &mut cx.flows[id];
        flow.queue.remove(&mut self.segments, head);
        // A read of unknown length is taken to reach the next request, which leaves no hole to blame.
        let following =
            next.map(|next| self.segments[next].start).or((flow.is(Flags::NEWEST)).then_some(flow.start));
        let end = following.map_or(segment.end, |start| start.min(segment.latest_end()));
        flow.give_up_to(end, !segment.is(SegmentFlags::LAST | SegmentFlags::DONE));
    }

    fn outcome(&self, flow: &Flow, segment: &Segment) -> Outcome {
        let answered = match segment.fetches() {
            true => segment.has_all_responses(),
            false => segment.is(SegmentFlags::LAST) && segment.end <= flow.acked,
        };
        let passed = segment.end < flow.acked || (segment.end == flow.acked && flow.next > segment.end);
        let unanswered_retries = segment.retries.min(self.loss.unanswered_retries(flow));
        let gave_up = flow.is(Flags::FATAL_NAK) && !passed
            || (unanswered_retries >= flow.patience().map_or(FAILING_RETRIES, |_| 1)
                && self.loss.is_dead(flow))
            || (unanswered_retries >= FAILING_RETRIES && flow.replies_are_seen());
        if gave_up && !answered {
            Outcome::Failed
        } else if segment.has_all_requests() && (answered || !segment.fetches() || !flow.replies_are_seen()) {
            Outcome::Complete
        } else {
            Outcome::Incomplete
        }
    }

    /// Writes off the hole from `start` up to a segment, as far as that segment's PSN can be believed.
    fn write_off_before(&self, cx: &mut Context, id: Id, start: Seq, at: Id) {
        let (flow, segment) = (&cx.flows[id], &self.segments[at]);
        let is_lone =
            segment.end == flow.next && !segment.is(SegmentFlags::SEVERAL | SegmentFlags::RESPONDED);
        // With no reply to say otherwise, so long a jump is a new connection.
        let is_new = segment.is(SegmentFlags::AFTER_SILENCE) && segment.start > start + MAX_JUMP;
        let surely = if is_new { start } else { flow.acked.max(start + 1).min(segment.start) };
        self.write_off(cx, id, start, if is_new || is_lone { surely } else { segment.start });
    }

    /// Counts the part of a hole that was acknowledged as the capture's loss, and the rest as unknown.
    fn write_off(&self, cx: &mut Context, id: Id, start: Seq, end: Seq) {
        let flow = &cx.flows[id];
        // What precedes the first packet may have crossed before the capture began.
        let start = if flow.origin.beyond(start) < 1 << 22 { start.max(flow.origin) } else { start };
        let peer = flow.peer.filter(|_| flow.is(Flags::REPLIED));
        let len = peer.map_or(0, |_| end.min(flow.acked).beyond(start));
        // What a flow still has to send again is the network's loss.
        let unknown = if peer.is_some() && flow.recovery.is_some() { 0 } else { end.beyond(start) - len };
        let host_pair = flow.host_pair;
        if unknown > 0 {
            cx.tally.frames.skipped_psns += u64::from(unknown);
            count!(cx, host_pair, unverified_packets, unknown);
        }
        if let Some(peer) = peer.filter(|_| len > 0) {
            // The PSNs of a read stand for a single request.
            let responses = cx.flows[peer].responses.seen_among(&self.gaps, start.psn(), len);
            count!(cx, host_pair, capture_lost_packets, len - responses.saturating_sub(1));
        }
    }
}

fn follows_hole(flow: &Flow, head: &Segment) -> bool {
    head.start > flow.settled || (flow.is(Flags::UNRELIABLE) && !flow.is(Flags::ANCHORED))
}

/// Counts the packets of a message if its flow has gone on for too long without a reply at the tap.
fn count_if_one_way(cx: &mut Context, id: Id, segment: &Segment) {
    const PSNS: u32 = 32;
    const ROUND_TRIP_NS: u64 = 100_000;
    let flow = &cx.flows[id];
    if flow.is(Flags::UNRELIABLE) || (flow.is(Flags::REPLIED) && segment.start < flow.acked + MOST_IN_FLIGHT)
    {
        return;
    }
    let (host_pair, waited_ns) = (flow.host_pair, cx.now_ns.saturating_sub(segment.first_ns));
    let is_one_way = flow.next.beyond(flow.origin) > PSNS
        || waited_ns > Hang::AFTER_NS
        || (waited_ns > ROUND_TRIP_NS && cx.host_pairs.is_silent(cx.host_pairs.reverse(host_pair)));
    // A requester that is still retrying has had no reply either.
    let has_stuck = flow.recovery.is_some() && flow.replies_are_seen();
    if is_one_way && !has_stuck && !cx.host_pairs[host_pair].has_lookalikes {
        let packets = if segment.fetches() { 1 } else { segment.len() };
        cx.tally.frames.one_way_requests += u64::from(packets);
        count!(cx, host_pair, unverified_packets, packets);
    }
}

fn write_off_responses(cx: &mut Context, id: Id, segment: &Segment) {
    let flow = &cx.flows[id];
    if segment.op == Op::Read
        && !segment.is(SegmentFlags::ASKED_AGAIN | SegmentFlags::RESPONSES_DROPPED)
        && flow.is(Flags::CONFIRMED)
        && !flow.is(Flags::FATAL_NAK)
        && (!flow.is_weakly_paired(&cx.host_pairs, segment.tail_ns)
            || (segment.is(SegmentFlags::RESPONDED) && flow.replies == u8::MAX))
    {
        let missing = segment.end.min(flow.acked).beyond(segment.start).saturating_sub(segment.responses);
        let responder_to_requester = cx.host_pairs.reverse(flow.host_pair);
        count!(cx, responder_to_requester, capture_lost_packets, missing);
    }
}
