//! Working out which flow a QP's replies answer, when the CM exchange was not seen.
//!
//! The candidates are the unpaired flows between the same hosts that have sent the reply's PSN. They are
//! narrowed by verb, by time, by how many messages the responder says it has finished, and by UDP source
//! port. Unless exactly one is left, the reply waits in a backlog, and is applied once a later one decides.

use arrayvec::ArrayVec;
use rocetap_wire::Nak;

use crate::flow::{Flags, Flow, MAX_JUMP};
use crate::inbox::{Reply, ReplyKind};
use crate::segment::{Marks, Segment};
use crate::seq::Seq;
use crate::table::Id;
use crate::trail::{BLOCK, WAYS};
use crate::{Op, Sink, Tracker};

const BACKLOG: u32 = 128;
/// How far ahead of its request a reply may be recorded and still be taken for its reply.
const SKEW_NS: u64 = 1_000_000;
/// How far from its flow's window a reply may fall before it undoes a pairing that is not confirmed.
const SLACK: u32 = 64;
/// After this silence, an unexpected reply is more likely for a new flow that reuses the QP.
const QUIET_NS: u64 = 10_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    First,
    Again,
    /// No further reply is expected that could say more.
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    None,
    /// Unpaired, and replies were dropped from the backlog.
    LostReplies,
    /// Paired by PSN alone: the UDP ports differ.
    PairedByPsn,
    /// The same, just as the tap joined: a flow in step with this one may be the real partner.
    WeakPairing,
}

type Candidates = ArrayVec<Id, { 2 * WAYS }>;

impl Tracker {
    pub(crate) fn is_seeking(&self, id: Id) -> bool {
        self.flows[id].is_seeking()
    }

    /// Before a reply is applied: pairs its entry if that is now possible, and unpairs it if the reply
    /// shows the pairing to be wrong or out of date.
    pub(crate) fn check_pairing(&mut self, entry: Id, reply: &Reply, sink: &mut impl Sink) {
        if let Some(id) = self.flows[entry].peer {
            let flow = &self.flows[id];
            let (seq, next) = (flow.acked.nearest(reply.psn), self.latest_next(flow));
            if flow.is(Flags::STARTED) && seq >= flow.settled.min(flow.acked) && seq < next {
                self.flows[id].flags |= Flags::CONFIRMED;
                return;
            }
            let slack = if flow.is(Flags::CONFIRMED) || self.flows[entry].is(Flags::CONFIRMED) {
                MAX_JUMP
            } else {
                SLACK
            };
            let strays =
                flow.is(Flags::STARTED) && (seq < flow.settled.min(flow.acked) - slack || seq > next + slack);
            let quiet = reply.first_ns.saturating_sub(flow.last_ns) > QUIET_NS;
            if !(strays || (quiet && self.identify(entry, reply, Attempt::Last).is_some())) {
                return;
            }
            self.flows[entry].inbox.forget_responses(&mut self.gaps);
            self.unpair(entry, sink);
        }
        if matches!(reply.kind, ReplyKind::Response { first: false, .. }) {
            return;
        }
        if let Some(id) = self.identify(entry, reply, Attempt::First) {
            return self.pair_by(entry, id, reply, sink);
        }
        self.pair_from_backlog(entry, Attempt::Again, sink);
    }

    /// Tries the latest waiting reply again: its request may have been recorded since, or its rivals paired.
    pub(crate) fn pair_from_backlog(&mut self, entry: Id, attempt: Attempt, sink: &mut impl Sink) {
        if let Some(reply) = self.flows[entry].inbox.backlog.tail.map(|tail| self.backlogs[tail])
            && let Some(id) = self.identify(entry, &reply, attempt)
        {
            self.pair_by(entry, id, &reply, sink);
        }
    }

    fn pair_by(&mut self, entry: Id, id: Id, reply: &Reply, sink: &mut impl Sink) {
        let path = &mut self.paths[self.flows[id].path];
        let agrees = self.flows[id].udp_port == reply.udp_port;
        path.port_symmetry = (path.port_symmetry + if agrees { 1 } else { -1 }).clamp(-8, 8);
        let hosts = path.key;
        let doubt =
            if path.was_just_joined(reply.first_ns) { Doubt::WeakPairing } else { Doubt::PairedByPsn };
        self.trail.erase(self.trail_hash(hosts, reply.psn, None), id);
        self.pair(entry, id, sink);
        if !agrees {
            (self.flows[entry].doubt, self.flows[id].doubt) = (doubt, doubt);
        }
    }

    /// The one flow that `reply` can answer, if there is just one.
    fn identify(&mut self, entry: Id, reply: &Reply, attempt: Attempt) -> Option<Id> {
        let path = self.paths.reverse(self.flows[entry].path);
        let (hosts, symmetry) = (self.paths[path].key, self.paths[path].port_symmetry);
        let by_psn = self.trail_hash(hosts, reply.psn, None);
        let mut candidates: Candidates = self.trail.marked(by_psn).collect();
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
            self.flows[id].path == path && self.is_seeking(id) && self.explains(id, reply, SKEW_NS)
        });
        let same_port = |flow: &Flow| flow.udp_port == reply.udp_port && !flow.is(Flags::PORT_VARIES);
        if !crowded && candidates.len() > 1 {
            candidates
                .retain(|&mut id| self.explains(id, reply, 0) && self.explains_backlog(id, entry, reply));
        }
        if let (false, &[id]) = (crowded, candidates.as_slice()) {
            // The flow that is really being answered may have sent this PSN before the tap was looking.
            let may_be_chance = !same_port(&self.flows[id])
                && (symmetry > 1 || self.paths[path].was_just_joined(self.now_ns));
            return (!may_be_chance || attempt == Attempt::Last || self.is_corroborated(id, entry, reply))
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

    /// A flow's segments from the newest back.
    fn segments_of(&self, flow: &Flow) -> impl Iterator<Item = Segment> {
        let queued = std::iter::successors(flow.queue.list.tail, |&at| self.segments.previous(at));
        Segment::of_newest(flow).into_iter().chain(queued.map(|at| self.segments[at]))
    }

    /// Whether a flow has sent something that `reply` can answer, no later than `skew_ns` after it.
    fn explains(&self, id: Id, reply: &Reply, skew_ns: u64) -> bool {
        let flow = &self.flows[id];
        let seq = flow.next.nearest(reply.psn);
        let holder = self
            .segments_of(flow)
            .find(|segment| segment.start <= seq)
            .filter(|segment| seq < segment.latest_end());
        let Some(segment) = holder else {
            // A sequence NAK asks for what may never have reached the tap, and something after it provoked it.
            return reply.kind == ReplyKind::Nak(Nak::Sequence)
                && seq < flow.next
                && seq >= flow.settled - BLOCK;
        };
        let is_untouched_end =
            segment.is(Marks::LAST) && seq + 1 == segment.end && segment.retransmitted == 0;
        let sent_ns =
            if is_untouched_end && reply.kind == ReplyKind::Ack { segment.tail_ns } else { segment.first_ns };
        let verb_fits = match reply.kind {
            ReplyKind::Response { .. } => segment.fetches(),
            ReplyKind::AtomicAck => segment.op == Op::Atomic,
            ReplyKind::Nak(Nak::Rnr) => !segment.fetches(),
            ReplyKind::Ack | ReplyKind::Nak(_) => true,
        };
        let in_time =
            reply.kind == ReplyKind::Nak(Nak::Sequence) || sent_ns <= reply.first_ns.saturating_add(skew_ns);
        verb_fits && in_time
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

    /// Whether what a flow's replies seem to show about the capture may come from a wrong pairing instead.
    pub(crate) fn is_weakly_paired(&self, flow: &Flow, time_ns: u64) -> bool {
        let just_joined = || {
            [flow.path, self.paths.reverse(flow.path)]
                .iter()
                .any(|&path| self.paths[path].was_just_joined(time_ns))
        };
        flow.doubt == Doubt::WeakPairing || (flow.doubt == Doubt::PairedByPsn && just_joined())
    }

    pub(crate) fn hold_reply(&mut self, entry: Id, reply: &Reply) {
        let entry = &mut self.flows[entry];
        if !entry.is(Flags::STARTED) {
            entry.last_ns = reply.last_ns;
        }
        let backlog = &mut entry.inbox.backlog;
        if backlog.tail.is_some_and(|tail| self.backlogs[tail].extend(reply)) {
            return;
        }
        let is_short = self.backlogs.len() > self.backlogs.capacity() / 2;
        while backlog.len >= if is_short { 2 } else { BACKLOG } {
            self.tally.frames.unpaired_replies +=
                self.backlogs.pop(backlog).map_or(0, |dropped| dropped.packets.into());
            entry.doubt = Doubt::LostReplies;
        }
        if self.backlogs.push(backlog, *reply).is_none() {
            self.tally.frames.unpaired_replies += 1;
            entry.doubt = Doubt::LostReplies;
        }
    }

    pub(crate) fn drop_backlog(&mut self, entry: Id) {
        let entry = &mut self.flows[entry];
        while let Some(dropped) = self.backlogs.pop(&mut entry.inbox.backlog) {
            self.tally.frames.unpaired_replies += u64::from(dropped.packets);
            entry.doubt = Doubt::LostReplies;
        }
    }

    /// Makes two unpaired entries the ends of one connection, and applies the replies that waited for it.
    pub(crate) fn pair(&mut self, one: Id, other: Id, sink: &mut impl Sink) {
        self.catch_up(other, sink);
        let ends = [(one, other), (other, one)];
        for (entry, id) in ends {
            if std::mem::replace(&mut self.flows[entry].doubt, Doubt::None) == Doubt::LostReplies {
                let resumes = self.flows[entry].inbox.backlog.head.map(|head| self.backlogs[head].psn);
                self.settle_unanswered(id, resumes, sink);
            }
        }
        for (entry, id) in ends {
            self.unpaired_flows -= u64::from(self.is_seeking(entry));
            self.flows[entry].peer = Some(id);
        }
        for (entry, id) in ends {
            self.apply_watch(id);
            self.link_storage(id);
            while let Some(reply) = self.backlogs.pop(&mut self.flows[entry].inbox.backlog) {
                self.apply_reply(id, &reply, sink);
            }
        }
    }

    pub(crate) fn unpair(&mut self, entry: Id, sink: &mut impl Sink) {
        let Some(peer) = self.flows[entry].peer else { return };
        for id in [entry, peer] {
            if self.flows[id].peer.is_some() {
                self.end_commands(id, crate::settle::Ending::Interrupted, sink);
                let flow = &mut self.flows[id];
                flow.flags -= Flags::REPLIED | Flags::CONFIRMED | Flags::PAIRED_BY_CM | Flags::FROM_TARGET;
                flow.flags |= Flags::OFF_TRAIL;
                (flow.peer, flow.acked, flow.replies, flow.doubt) =
                    (None, flow.acked.min(flow.next), 0, Doubt::None);
                self.unpaired_flows += u64::from(self.is_seeking(id));
            }
        }
    }
}
