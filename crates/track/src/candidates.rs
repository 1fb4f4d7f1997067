//! Finds the flow that an unpaired reply answers.
//!
//! The candidates are the unpaired flows between the same hosts that have sent the reply's PSN. They are
//! narrowed by verb and length, by time, by how many messages the responder says it has finished, and by UDP
//! source port.

use arrayvec::ArrayVec;
use rocetap_wire::Nak;

use crate::Tracker;
use crate::flow::{Flags, Flow};
use crate::inbox::{Reply, ReplyKind};
use crate::pairing::Attempt;
use crate::segment::{Marks, Segment};
use crate::seq::Seq;
use crate::table::Id;
use crate::trail::{BLOCK, WAYS};

/// How far ahead of its request a reply may be recorded and still be taken for its reply.
const SKEW_NS: u64 = 1_000_000;
/// How many packets a flow is taken to have had unanswered when the tap began to look.
const IN_FLIGHT: u32 = 128;

type Candidates = ArrayVec<Id, { 3 * WAYS }>;

impl Tracker {
    /// The one flow that `reply` can answer, if there is just one.
    pub(crate) fn identify(&mut self, entry: Id, reply: &Reply, attempt: Attempt) -> Option<Id> {
        let path = self.paths.reverse(self.flows[entry].path);
        let (hosts, symmetry) = (self.paths[path].key, self.paths[path].port_symmetry);
        let by_psn = self.trail_hash(hosts, reply.psn, None);
        let mut candidates: Candidates = self.trail.marked(by_psn).collect();
        if reply.kind == ReplyKind::Nak(Nak::Sequence) {
            // What it asks for may never have reached the tap, so its flow may have marked only the next block.
            let next_block = self.trail_hash(hosts, reply.psn.plus(BLOCK), None);
            let more: Candidates =
                self.trail.marked(next_block).filter(|id| !candidates.contains(id)).collect();
            candidates.extend(more);
        }
        let crowded = self.trail.is_crowded(by_psn, reply.first_ns);
        if crowded {
            let by_port = self.trail_hash(hosts, reply.psn, Some(reply.udp_port));
            if self.trail.is_crowded(by_port, reply.first_ns) {
                return None;
            }
            let more: Candidates = self.trail.marked(by_port).filter(|id| !candidates.contains(id)).collect();
            candidates.extend(more);
        }
        candidates.retain(|&mut id| {
            self.flows[id].path == path && self.flows[id].is_seeking() && self.explains(id, reply, SKEW_NS)
        });
        let same_port = |flow: &Flow| flow.udp_port == reply.udp_port && !flow.is(Flags::PORT_VARIES);
        if !crowded && candidates.len() > 1 {
            candidates
                .retain(|&mut id| self.explains(id, reply, 0) && self.explains_backlog(id, entry, reply));
        }
        if let (false, &[id]) = (crowded, candidates.as_slice()) {
            // The flow that is really being answered may have sent this PSN before the tap was looking.
            return (same_port(&self.flows[id]) || self.is_beyond_chance(id, entry, reply, attempt))
                .then_some(id);
        }
        if !crowded && candidates.is_empty() {
            if attempt == Attempt::First && !matches!(reply.kind, ReplyKind::Nak(_)) {
                self.paths[path].note_joined(self.now_ns);
            }
            return None;
        }
        candidates.retain(|&mut id| same_port(&self.flows[id]));
        if attempt == Attempt::First && (candidates.is_empty() || symmetry < 0) {
            self.paths[path].port_symmetry = (symmetry + if candidates.is_empty() { -1 } else { 1 }).max(-8);
        }
        let port_is_steady = self
            .backlogs
            .iter(&self.flows[entry].inbox.backlog)
            .take(2)
            .all(|held| held.udp_port == reply.udp_port);
        candidates.first().copied().filter(|_| candidates.len() == 1 && symmetry >= 0 && port_is_steady)
    }

    /// Whether to take a lone candidate on another UDP port. The flow that is really being answered may have
    /// sent this PSN before the tap was looking.
    fn is_beyond_chance(&self, id: Id, entry: Id, reply: &Reply, attempt: Attempt) -> bool {
        let (flow, path) = (&self.flows[id], &self.paths[self.flows[id].path]);
        let just_joined = path.was_just_joined(self.now_ns);
        self.awaits(flow, reply)
            && (attempt == Attempt::Last
                || (path.port_symmetry <= 1 && !just_joined)
                || (self.is_corroborated(id, entry, reply)
                    && !(just_joined && self.has_rival_ahead(id, reply))))
    }

    /// Whether another unpaired flow was first seen a little way past the reply's PSN.
    fn has_rival_ahead(&self, id: Id, reply: &Reply) -> bool {
        let path = self.flows[id].path;
        let block = |ahead: u32| self.trail_hash(self.paths[path].key, reply.psn.plus(ahead), None);
        (0..=IN_FLIGHT).step_by(BLOCK as usize).flat_map(|ahead| self.trail.marked(block(ahead))).any(
            |rival| {
                let flow = &self.flows[rival];
                let lead = flow.origin.beyond(flow.next.nearest(reply.psn));
                rival != id && flow.path == path && flow.is_seeking() && (1..=IN_FLIGHT).contains(&lead)
            },
        )
    }

    /// A flow's segments from the newest back.
    fn segments_of(&self, flow: &Flow) -> impl Iterator<Item = Segment> {
        let queued = std::iter::successors(flow.queue.list.tail, |&at| self.segments.previous(at));
        Segment::of_newest(flow).into_iter().chain(queued.map(|at| self.segments[at]))
    }

    fn holder(&self, flow: &Flow, seq: Seq) -> Option<Segment> {
        self.segments_of(flow)
            .find(|segment| segment.start <= seq)
            .filter(|segment| seq < segment.latest_end())
    }

    /// Whether a reply is just what a flow waits for, and not only possible inside a read.
    fn awaits(&self, flow: &Flow, reply: &Reply) -> bool {
        let seq = flow.next.nearest(reply.psn);
        self.holder(flow, seq).is_none_or(|segment| match reply.kind {
            ReplyKind::Ack => !segment.fetches(),
            ReplyKind::Response { first, .. } => first,
            ReplyKind::AtomicAck | ReplyKind::Nak(_) => seq == segment.start || !segment.fetches(),
        })
    }

    /// Whether a flow has sent something that `reply` can answer, no later than `skew_ns` after it.
    fn explains(&self, id: Id, reply: &Reply, skew_ns: u64) -> bool {
        let flow = &self.flows[id];
        let seq = flow.next.nearest(reply.psn);
        let Some(segment) = self.holder(flow, seq) else {
            // A sequence NAK asks for what may never have reached the tap, and something after it provoked it.
            return reply.kind == ReplyKind::Nak(Nak::Sequence)
                && seq < flow.next
                && seq >= flow.settled - BLOCK;
        };
        let is_untouched_end =
            segment.is(Marks::LAST) && seq + 1 == segment.end && segment.retransmitted == 0;
        let sent_ns =
            if is_untouched_end && reply.kind == ReplyKind::Ack { segment.tail_ns } else { segment.first_ns };
        let in_time =
            reply.kind == ReplyKind::Nak(Nak::Sequence) || sent_ns <= reply.first_ns.saturating_add(skew_ns);
        segment.admits(seq, reply) && in_time
    }

    /// Whether a flow explains the reply before this one as well.
    fn is_corroborated(&self, id: Id, entry: Id, reply: &Reply) -> bool {
        let newest_first =
            std::iter::successors(self.flows[entry].inbox.backlog.tail, |&at| self.backlogs.previous(at));
        let earlier =
            newest_first.take(2).map(|at| &self.backlogs[at]).find(|earlier| earlier.psn != reply.psn);
        earlier.is_some_and(|earlier| {
            self.explains(id, earlier, SKEW_NS) && self.explains_backlog(id, entry, reply)
        })
    }

    /// Whether a flow also fits the entry's earlier replies, the first and the latest.
    fn explains_backlog(&self, id: Id, entry: Id, reply: &Reply) -> bool {
        let (flow, backlog) = (&self.flows[id], &self.flows[entry].inbox.backlog);
        [backlog.head, backlog.tail].into_iter().flatten().map(|at| &self.backlogs[at]).all(|earlier| {
            let (from, to) = (flow.next.nearest(earlier.psn) + 1, flow.next.nearest(reply.psn) + 1);
            let finished = match (earlier.kind, reply.kind, earlier.msn.zip(reply.msn)) {
                (ReplyKind::Ack, ReplyKind::Ack, Some((before, now))) if from < to => Some(now.since(before)),
                _ => None,
            };
            let sent = finished.and_then(|_| self.messages_ending_in(flow, from, to));
            let unknowable = from <= flow.settled
                || !self.segments_of(flow).any(|segment| segment.start < from && from <= segment.end);
            (unknowable || self.explains(id, earlier, 0)) && (sent.is_none() || sent == finished)
        })
    }

    /// `None` unless every PSN from `from` up to `to` was seen.
    fn messages_ending_in(&self, flow: &Flow, from: Seq, to: Seq) -> Option<i32> {
        let (mut messages, mut seen_from) = (0, to);
        for segment in self.segments_of(flow).skip_while(|segment| segment.start >= to) {
            if seen_from <= from || segment.end < seen_from || segment.is(Marks::DONE | Marks::BROKEN) {
                break;
            }
            messages += i32::from(segment.is(Marks::LAST) && segment.end <= to);
            seen_from = segment.start;
        }
        (seen_from <= from).then_some(messages)
    }
}
