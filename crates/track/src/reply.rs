//! Replies: ACKs, NAKs, read responses and atomic acknowledgements.

use rocetap_wire::{Nak, Syndrome, Verb};

use crate::arrival::Arrival;
use crate::flow::{Flags, MAX_JUMP, Newest};
use crate::inbox::{Reply, ReplyKind, Sight};
use crate::queue::Cursor;
use crate::segment::Marks;
use crate::seq::Seq;
use crate::stamp::Stamp;
use crate::table::Id;
use crate::{Incident, IncidentKind, NakCause, Op, PacketKind, Sink, Tracker};

impl Tracker {
    /// Takes a reply addressed to `entry`. `None` for a mirror's copy.
    #[inline(always)]
    pub(crate) fn reply(
        &mut self,
        entry: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Option<PacketKind> {
        let packet = &arrival.packet;
        if let Some(id) = self.flows[entry].peer
            && packet.opcode.verb() == Verb::Acknowledge
            && packet.syndrome() == Syndrome::Ack
            && self.flows[id].next.psn() == packet.psn.plus(1)
            && self.acknowledge_newest(id, arrival.time_ns, sink)
        {
            self.flows[id].flags |= Flags::CONFIRMED;
            return Some(PacketKind::Ack);
        }
        self.unusual_reply(entry, arrival, sink)
    }

    #[inline(never)]
    fn unusual_reply(
        &mut self,
        entry: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Option<PacketKind> {
        if self.is_reply_copy(entry, arrival) {
            return None;
        }
        let (packet, time_ns) = (&arrival.packet, arrival.time_ns);
        let (first, last) = (packet.opcode.is_first(), packet.opcode.is_last());
        let (kind, mut sight) = match (packet.opcode.verb(), packet.syndrome()) {
            (Verb::ReadResponse, _) => (ReplyKind::Response { first, last, fresh: true }, PacketKind::Data),
            (Verb::AtomicAcknowledge, _) => (ReplyKind::AtomicAck, PacketKind::Ack),
            (_, Syndrome::Ack) => (ReplyKind::Ack, PacketKind::Ack),
            (_, Syndrome::Nak(nak)) => (ReplyKind::Nak(nak), PacketKind::Nak(nak)),
            (_, Syndrome::Reserved) => {
                self.tally.frames.reserved_packets += 1;
                return Some(PacketKind::Ack);
            }
        };
        let (psn, msn, udp_port) = (packet.psn, packet.msn(), packet.udp_port);
        let mut reply = Reply {
            kind,
            psn,
            packets: 1,
            len: packet.payload_len,
            msn,
            udp_port,
            first_ns: time_ns,
            last_ns: time_ns,
        };
        self.check_pairing(entry, &reply, sink);
        if let ReplyKind::Response { fresh, .. } = &mut reply.kind {
            sight = self.see_response(entry, arrival);
            *fresh = sight != PacketKind::Retransmission;
        }
        if kind == ReplyKind::AtomicAck {
            self.flows[entry].inbox.see(&mut self.gaps, psn, &mut self.tally.frames.overflowed_gaps);
        }
        if let ReplyKind::Nak(nak) = kind {
            self.report_nak(entry, nak, &reply, sink);
        }
        match self.flows[entry].peer {
            Some(id) => self.apply_reply(id, &reply, sink),
            None => self.hold_reply(entry, &reply),
        }
        Some(sight)
    }

    fn see_response(&mut self, entry: Id, arrival: &Arrival<'_>) -> PacketKind {
        let psn = arrival.packet.psn;
        let mut settled = None;
        if let Some(flow) = self.flows[entry].peer.map(|id| &mut self.flows[id]) {
            settled = flow.is(Flags::ANCHORED).then_some(flow.settled.psn());
            let has_lapped = flow.is(Flags::REPLIED)
                && !(flow.origin - MAX_JUMP..flow.origin + (1 << 23)).contains(&flow.acked);
            // Nothing at or past `acked` has been answered. If the inbox says so, it remembers an earlier lap.
            if has_lapped && flow.acked.nearest(psn) >= flow.acked && !self.flows[entry].inbox.is_ahead(psn) {
                self.flows[entry].inbox.forget_responses(&mut self.gaps);
            }
        }
        let entry = &mut self.flows[entry];
        entry.learn_mtu(&arrival.packet);
        let sight = match entry.inbox.see(&mut self.gaps, psn, &mut self.tally.frames.overflowed_gaps) {
            Sight::InOrder => PacketKind::Data,
            Sight::Late => PacketKind::Late,
            Sight::Repeated => PacketKind::Retransmission,
        };
        if let Some(settled) = settled {
            entry.inbox.prune(&mut self.gaps, settled);
        }
        let path = entry.path;
        self.count_disorder(path, sight);
        sight
    }

    fn report_nak(&mut self, entry: Id, nak: Nak, reply: &Reply, sink: &mut impl Sink) {
        let flow = self.flows[entry].peer.filter(|&id| self.flows[id].is(Flags::STARTED));
        let refused = |held: &Reply| held.kind == ReplyKind::Nak(Nak::Rnr) && held.psn == reply.psn;
        let cause = match flow {
            _ if nak != Nak::Sequence => NakCause::Unknown,
            Some(id) => self.cause_of_nak(id, reply.psn),
            None if self.backlogs.iter(&self.flows[entry].inbox.backlog).any(refused) => NakCause::AfterRnr,
            None => NakCause::Unknown,
        };
        let (kind, psn, time_ns) = (IncidentKind::Nak { nak, cause }, reply.psn, reply.first_ns);
        if let Some(id) = flow {
            return self.report_incident(id, kind, psn, time_ns, sink);
        }
        let requests = self.paths.reverse(self.flows[entry].path);
        self.paths[requests].unpaired_nak = Stamp::at(time_ns);
        let hosts = self.paths[requests].hosts;
        let watched = self.watch.matches_flow(&hosts, [Some(self.flows[entry].qpn), None], None);
        sink.incident(&Incident { hosts, qpn: None, udp_port: None, psn, time_ns, watched, kind });
    }

    /// Applies a reply to the flow that it answers: as it arrives, or from the backlog once they are paired.
    pub(crate) fn apply_reply(&mut self, id: Id, reply: &Reply, sink: &mut impl Sink) {
        let flow = &self.flows[id];
        if !flow.is(Flags::STARTED) || flow.is(Flags::UNRELIABLE) {
            return;
        }
        let seq = flow.acked.nearest(reply.psn);
        if reply.kind == ReplyKind::Ack
            && seq + 1 == flow.next
            && self.acknowledge_newest(id, reply.first_ns, sink)
        {
            return;
        }
        let flow = &self.flows[id];
        let covered = if matches!(reply.kind, ReplyKind::Nak(_)) { seq } else { seq + reply.packets };
        let is_overtaken_response =
            seq < flow.acked && !matches!(reply.kind, ReplyKind::Ack | ReplyKind::Nak(_));
        if matches!(flow.newest, Newest::Whole(_)) && covered >= flow.next {
            self.queue_newest(id, sink);
        }
        match reply.kind {
            ReplyKind::Ack => {}
            ReplyKind::Nak(nak) if nak.is_fatal() => self.flows[id].flags |= Flags::DEAD,
            ReplyKind::Nak(nak) => self.note_prompt(id, nak, seq, reply.first_ns),
            ReplyKind::AtomicAck | ReplyKind::Response { .. } => self.respond(id, seq, reply, sink),
        }
        self.cover(id, covered, reply, sink);
        self.note_reply(id, is_overtaken_response, reply.last_ns);
        self.settle(id, sink);
    }

    /// Moves `acked` up to `covered`, completing the sends and writes that it passes.
    fn cover(&mut self, id: Id, covered: Seq, reply: &Reply, sink: &mut impl Sink) {
        let (flow, time_ns) = (&mut self.flows[id], reply.first_ns);
        let (acked, path) = (flow.acked, flow.path);
        if covered > acked || !flow.is(Flags::REPLIED) {
            flow.acked = covered;
            flow.replies = flow.replies.saturating_add(1);
        }
        flow.flags |= Flags::REPLIED;
        let (mut seen_up_to, mut reached, origin) = (acked, acked, flow.origin);
        let mut cursor = flow.queue.seek(&self.segments, Cursor::Replies, acked).or(flow.queue.list.head);
        while let Some(at) = cursor.filter(|_| reached < covered) {
            let segment = &mut self.segments[at];
            let unseen =
                if segment.start == origin { 0 } else { segment.start.min(covered).beyond(seen_up_to) };
            if !segment.fetches() && !segment.is(Marks::DONE) && segment.end > acked && segment.end <= covered
            {
                segment.ack_latency_ns = time_ns.checked_sub(segment.tail_ns);
                // From a backlog: packets that came after this reply have moved the end, and should not have.
                if segment.retransmitted > 0 && segment.last_ns > time_ns {
                    segment.marks |= Marks::UNTIMED;
                }
                if reply.kind == ReplyKind::Ack && segment.end == covered {
                    self.note_round_trip(id, at);
                }
            }
            if unseen > 0 {
                self.suspect_capture(path, unseen);
            }
            let at = self.finish_if_due(id, at, sink);
            // A read of unknown length leaves no hole, but it may end before what follows it.
            seen_up_to = seen_up_to.max(self.segments[at].latest_end());
            reached = reached.max(self.segments[at].end);
            cursor = self.segments.next(at);
        }
    }

    /// Credits responses to the read, atomic or flush that asked for them.
    fn respond(&mut self, id: Id, seq: Seq, reply: &Reply, sink: &mut impl Sink) {
        let Some(at) = self.flows[id].queue.seek(&self.segments, Cursor::Replies, seq) else { return };
        let (last, fresh) = match reply.kind {
            ReplyKind::Response { last, fresh, .. } => (last, fresh),
            _ => (true, true),
        };
        let end = seq + reply.packets;
        self.tighten(id, at);
        if last && self.segments[at].is(Marks::LOOSE) && end <= self.segments[at].latest_end() {
            self.end_read_at(id, at, end);
        }
        let segment = &mut self.segments[at];
        if !segment.fetches() || segment.is(Marks::DONE) || end > segment.end {
            return;
        }
        if segment.is(Marks::RESPONDED) {
            segment.marks |= Marks::SEVERAL;
        } else {
            segment.marks |= Marks::RESPONDED;
            segment.marks.set(Marks::SEVERAL, reply.packets > 1);
            segment.ack_latency_ns = reply.first_ns.checked_sub(segment.tail_ns);
            if segment.op == Op::Read {
                (segment.first_ns, segment.last_ns) = (reply.first_ns, reply.first_ns);
            }
            self.note_round_trip(id, at);
        }
        let segment = &mut self.segments[at];
        segment.note_data(reply.last_ns);
        if fresh || segment.op != Op::Read {
            segment.responses += reply.packets;
        } else {
            segment.retransmitted = segment.retransmitted.saturating_add(reply.packets);
        }
        if end == segment.end && segment.has_all_responses() {
            segment.marks -= Marks::AWAITS_LAST;
        }
        if fresh {
            self.note_fetched_data(id, at, seq, reply);
        }
        self.finish_if_due(id, at, sink);
    }
}
