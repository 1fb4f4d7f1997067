//! Reporting messages, and giving up on what has waited long enough.

use rocetap_wire::{HostPair, Psn};

use crate::ageing::CLOCK_STEP_NS;
use crate::flow::{Flags, Newest};
use crate::path::PathId;
use crate::segment::{Marks, Segment};
use crate::seq::Seq;
use crate::table::Id;
use crate::{Message, Op, Outcome, Sink, Tracker};

/// How long after its ACK a packet may still be recorded. Mirrors delay one direction against the other.
pub const SKEW_NS: u64 = 20_000_000;
/// How long a read that later replies have passed may go without being asked for again.
const REPEAT_READ_NS: u64 = 5_000_000_000;
const FAILING_RESENDS: u8 = 3;

const DEPTH: u32 = 1024;
const ONE_WAY_DEPTH: u32 = 128;
/// Pool entries kept free, so that the segments which one packet adds always fit.
const RESERVE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The input ended.
    Finished,
    /// The tap stopped looking for a while.
    Interrupted,
    Disconnected,
}

impl Tracker {
    #[inline(always)]
    pub(crate) fn report(&self, id: Id, segment: &Segment, outcome: Outcome, sink: &mut impl Sink) {
        sink.message(&self.message(id, self.paths[self.flows[id].path].hosts(), segment, outcome));
    }

    #[inline(always)]
    pub(crate) fn message(&self, id: Id, hosts: HostPair, segment: &Segment, outcome: Outcome) -> Message {
        let flow = &self.flows[id];
        let spans_clock_step = segment.last_ns.saturating_sub(self.now_ns) > CLOCK_STEP_NS;
        let is_timed = outcome == Outcome::Complete && !segment.is(Marks::UNTIMED) && !spans_clock_step;
        Message {
            hosts,
            pair_number: flow.path.bits(),
            qpn: flow.qpn,
            first_psn: segment.start.psn(),
            udp_port: flow.udp_port,
            dscp: flow.dscp,
            op: segment.op,
            outcome,
            watched: flow.is(Flags::WATCHED),
            bytes: segment.bytes,
            retransmitted_packets: segment.retransmitted,
            start_ns: segment.first_ns,
            fct_ns: segment.fct_ns().filter(|_| is_timed),
            ack_latency_ns: segment.ack_latency_ns.filter(|_| is_timed),
        }
    }

    /// Reports a segment if it is a whole message with nothing left to wait for. Returns the segment that
    /// then holds its PSNs.
    pub(crate) fn finish_if_due(&mut self, id: Id, at: Id, sink: &mut impl Sink) -> Id {
        let (flow, segment) = (&self.flows[id], &self.segments[at]);
        let answered = match segment.fetches() {
            true => segment.has_all_responses() && !segment.is(Marks::AWAITS_LAST),
            false => segment.end <= flow.acked || flow.is(Flags::UNRELIABLE),
        };
        if !answered || !segment.has_all_requests() || segment.is(Marks::DONE) {
            return at;
        }
        self.report(id, segment, Outcome::Complete, sink);
        self.note_command_acked(id, at);
        self.flows[id].queue.mark_done(&mut self.segments, at)
    }

    /// Retires the head of the queue for as long as it is done with, overdue or in the way.
    pub(crate) fn settle(&mut self, id: Id, sink: &mut impl Sink) {
        while let Some(head) = self.flows[id].queue.list.head {
            let overflows = self.flows[id].queue.list.len > self.depth(id);
            if !self.is_ripe(id, head) && !overflows && !self.is_overdue(id, &self.segments[head]) {
                return;
            }
            let waits =
                !self.segments[head].is(Marks::DONE) && self.segments[head].end > self.flows[id].acked;
            self.tally.frames.overflowed_messages += u64::from(overflows && waits);
            self.retire(id, head, sink);
        }
        self.flows[id].flags -= Flags::BUSY;
    }

    pub(crate) fn settle_all(&mut self, id: Id, ending: Ending, sink: &mut impl Sink) {
        self.queue_newest(id, sink);
        while let Some(head) = self.flows[id].queue.list.head {
            self.retire(id, head, sink);
        }
        let flow = &self.flows[id];
        if ending != Ending::Interrupted
            && flow.is(Flags::CONFIRMED)
            && !self.is_weakly_paired(flow, flow.last_ns)
        {
            self.write_off(id, flow.settled, flow.acked);
        }
    }

    /// Settles the messages before `resumes`, or all whole ones, whose replies were dropped before pairing.
    pub(crate) fn settle_unanswered(&mut self, id: Id, resumes: Option<Psn>, sink: &mut impl Sink) {
        let flow = &self.flows[id];
        let limit = resumes.map_or(flow.next, |psn| flow.next.nearest(psn));
        while let Some(head) =
            self.flows[id].queue.list.head.filter(|&head| self.segments[head].start < limit)
        {
            let has_ended = self.segments[head].is(Marks::LAST) && !self.segments[head].is(Marks::LOOSE);
            if !has_ended && self.segments.next(head).is_none() {
                self.segments[head].marks |= Marks::UNHEARD;
                break;
            }
            self.retire(id, head, sink);
        }
    }

    /// How many segments a flow may hold. As the pool fills, flows that hear no replies yield first.
    fn depth(&self, id: Id) -> u32 {
        let (free, capacity) = (self.segments.capacity() - self.segments.len(), self.segments.capacity());
        match self.flows[id].is(Flags::REPLIED | Flags::PAIRED_BY_CM) {
            _ if free < RESERVE => 0,
            true if free > capacity / 8 => DEPTH,
            true => ONE_WAY_DEPTH,
            false if free > capacity / 4 => ONE_WAY_DEPTH,
            false => 1,
        }
    }

    /// Whether everything that could still change the head, or fill the hole before it, has had its chance.
    fn is_ripe(&self, id: Id, head: Id) -> bool {
        let (flow, segment) = (&self.flows[id], &self.segments[head]);
        let aged = |since_ns: u64, wait_ns: u64| self.now_ns.saturating_sub(since_ns) > wait_ns;
        // Nothing is acknowledged on UC, where only a reordered packet can still come.
        let passed = |seq: Seq| flow.is(Flags::UNRELIABLE) || flow.acked >= seq;
        if segment.start > flow.settled || (flow.is(Flags::UNRELIABLE) && !flow.is(Flags::ANCHORED)) {
            return passed(segment.start) && aged(segment.first_ns, SKEW_NS) && !segment.is(Marks::LOOSE);
        }
        if segment.is(Marks::DONE) {
            return true;
        }
        if segment.fetches() {
            return flow.acked > segment.latest_end()
                && aged(segment.last_ns.max(segment.tail_ns), REPEAT_READ_NS);
        }
        if segment.is(Marks::LAST) {
            return passed(segment.end) && aged(segment.last_ns, SKEW_NS);
        }
        match self.segments.next(head).map(|next| (self.segments[next].start, self.segments[next].first_ns)) {
            Some((start, first_ns)) => passed(start) && aged(first_ns, SKEW_NS),
            None => flow.newest != Newest::None && passed(flow.start) && aged(flow.first_ns, SKEW_NS),
        }
    }

    pub(crate) fn is_overdue(&self, id: Id, segment: &Segment) -> bool {
        let flow = &self.flows[id];
        let expects_no_reply =
            flow.is(Flags::DEAD | Flags::CLOSED) || (!flow.replies_are_seen() && segment.is(Marks::LAST));
        let wait_ns =
            if expects_no_reply { self.settings.one_way_wait_ns } else { self.settings.reply_wait_ns };
        self.now_ns.saturating_sub(segment.last_ns.max(segment.tail_ns)) > wait_ns
    }

    /// Takes one step at the head of the queue: gives up a hole, or reports and removes a segment.
    fn retire(&mut self, id: Id, head: Id, sink: &mut impl Sink) {
        self.tighten(id, head);
        let (settled, segment) = (self.flows[id].settled, self.segments[head]);
        let next = self.segments.next(head);
        if segment.start > settled
            || (self.flows[id].is(Flags::UNRELIABLE) && !self.flows[id].is(Flags::ANCHORED))
        {
            self.write_off(id, settled, segment.start);
            return self.settle_up_to(id, segment.start, false);
        }
        if let Some(next) =
            next.filter(|&next| segment.may_continue_in(&self.segments[next], self.mtu_log2(id)))
        {
            self.write_off(id, segment.end, self.segments[next].start);
            return self.flows[id].queue.fold_into(&mut self.segments, head, next);
        }
        if !segment.is(Marks::DONE | Marks::REPORTED) {
            self.report(id, &segment, self.outcome(id, &segment), sink);
            self.write_off_responses(id, &segment);
        }
        let flow = &mut self.flows[id];
        flow.queue.remove(&mut self.segments, head);
        // A read of unknown length is taken to reach the next request, which leaves no hole to blame.
        let following = next
            .map(|next| self.segments[next].start)
            .or((flow.newest != Newest::None).then_some(flow.start));
        let end = following.map_or(segment.end, |start| start.min(segment.latest_end()));
        self.settle_up_to(id, end, !segment.is(Marks::LAST | Marks::DONE));
    }

    fn settle_up_to(&mut self, id: Id, seq: Seq, mid_message: bool) {
        let flow = &mut self.flows[id];
        flow.settled = seq;
        flow.flags |= Flags::ANCHORED;
        flow.flags.set(Flags::MID_REPORTED, mid_message);
        // `acked` must not fall a whole lap behind on a flow that hears no replies.
        if !flow.is(Flags::REPLIED) || seq.beyond(flow.acked) > 1 << 22 {
            flow.acked = flow.acked.max(seq);
        }
    }

    fn outcome(&self, id: Id, segment: &Segment) -> Outcome {
        let flow = &self.flows[id];
        let answered = match segment.fetches() {
            true => segment.has_all_responses(),
            false => segment.is(Marks::LAST) && segment.end <= flow.acked,
        };
        let passed =
            segment.end < flow.acked || (segment.end == flow.acked && self.flows[id].next > segment.end);
        let unanswered_resends =
            segment.resends.min(flow.recovery.map_or(0, |at| self.recoveries[at].unanswered));
        let gave_up = flow.is(Flags::DEAD) && !passed
            || (unanswered_resends >= FAILING_RESENDS && flow.replies_are_seen());
        if gave_up && !answered {
            Outcome::Failed
        } else if segment.has_all_requests() && (answered || !segment.fetches() || !flow.replies_are_seen()) {
            Outcome::Complete
        } else {
            Outcome::Incomplete
        }
    }

    /// Counts the part of a hole that was acknowledged as the capture's loss.
    fn write_off(&mut self, id: Id, start: Seq, end: Seq) {
        let flow = &self.flows[id];
        let Some(peer) = flow.peer.filter(|_| flow.is(Flags::REPLIED)) else { return };
        // What precedes the first packet may have crossed before the capture began.
        let start = if flow.origin.beyond(start) < 1 << 22 { start.max(flow.origin) } else { start };
        let len = end.min(flow.acked).beyond(start);
        if len > 0 {
            // The PSNs of a read stand for a single request.
            let responses = self.flows[peer].inbox.seen_among(&self.gaps, start.psn(), len);
            self.count_capture_loss(flow.path, len - responses.saturating_sub(1));
        }
    }

    fn write_off_responses(&mut self, id: Id, segment: &Segment) {
        let flow = &self.flows[id];
        if segment.op == Op::Read
            && !segment.is(Marks::ASKED_AGAIN | Marks::UNHEARD)
            && flow.is(Flags::CONFIRMED)
            && !flow.is(Flags::DEAD)
            && (!self.is_weakly_paired(flow, segment.tail_ns)
                || (segment.is(Marks::RESPONDED) && flow.replies == u8::MAX))
        {
            let missing = segment.end.min(flow.acked).beyond(segment.start).saturating_sub(segment.responses);
            self.count_capture_loss(self.paths.reverse(flow.path), missing);
        }
    }

    fn count_capture_loss(&mut self, path: PathId, packets: u32) {
        let rare = &mut self.paths[path].rare;
        rare.capture_lost = rare.capture_lost.saturating_add(packets);
        self.tally.packets.capture_lost_packets += u64::from(packets);
    }
}
