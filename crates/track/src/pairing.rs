//! Pairs a QP's replies with the flow that they answer, when the CM exchange was not seen.
//!
//! Unless exactly one flow is a [candidate](crate::candidates), the reply waits in a backlog, and is applied
//! once a later one decides. A pairing that the UDP ports do not bear out stays on trial for a while: the
//! right flow may have sent that PSN before the tap was looking.

use crate::flow::{Flags, Flow, MAX_JUMP};
use crate::inbox::{Reply, ReplyKind};
use crate::queue::Cursor;
use crate::segment::{Marks, Segment};
use crate::table::Id;
use crate::{Sink, Tracker};

const BACKLOG: u32 = 128;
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
    /// Unpaired, and replies were dropped from the backlog or went to the wrong flow.
    LostReplies,
    /// Paired by PSN alone: the UDP ports differ.
    PairedByPsn,
    /// The same, just as the tap joined: a flow in step with this one may be the real partner.
    WeakPairing,
}

impl Tracker {
    /// Before a reply is applied: pairs its entry if that is now possible, and unpairs it if the reply
    /// shows the pairing to be wrong or out of date.
    pub(crate) fn check_pairing(&mut self, entry: Id, reply: &Reply, sink: &mut impl Sink) {
        if let Some(id) = self.flows[entry].peer
            && is_on_trial(&self.flows[id])
            && self.flows[id].is(Flags::STARTED)
            && self.is_refuted(entry, id, reply)
        {
            self.undo_pairing(entry, id, sink);
        }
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

    /// Whether a reply shows that its entry was paired with a flow that only runs in step with the right one.
    fn is_refuted(&mut self, entry: Id, id: Id, reply: &Reply) -> bool {
        let flow = &mut self.flows[id];
        let seq = flow.acked.nearest(reply.psn);
        let queued = flow.queue.seek(&self.segments, Cursor::Replies, seq).map(|at| self.segments[at]);
        let holder = Segment::of_newest(flow).filter(|newest| newest.start <= seq).or(queued);
        match holder.filter(|segment| seq < segment.latest_end()) {
            Some(segment) => !segment.admits(seq, reply),
            None => seq >= flow.next && self.identify(entry, reply, Attempt::Again).is_some(),
        }
    }

    /// What the two flows hold was measured against the wrong replies, so it goes with no blame, and its
    /// reads with no times.
    fn undo_pairing(&mut self, entry: Id, id: Id, sink: &mut impl Sink) {
        self.unpair(entry, sink);
        for id in [entry, id] {
            let mut cursor = self.flows[id].queue.list.head;
            while let Some(at) = cursor {
                let segment = &mut self.segments[at];
                if segment.fetches() {
                    segment.marks |= Marks::UNTIMED;
                }
                cursor = self.segments.next(at);
            }
            self.settle_unanswered(id, None, sink);
            // The flow that it really answers has missed these replies.
            self.flows[id].doubt = Doubt::LostReplies;
        }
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
            self.unpaired_flows -= u64::from(self.flows[entry].is_seeking());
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
                self.unpaired_flows += u64::from(self.flows[id].is_seeking());
            }
        }
    }
}

/// Whether the flow is paired by PSN alone, and too lately to be sure.
pub fn is_on_trial(flow: &Flow) -> bool {
    flow.replies < u8::MAX && matches!(flow.doubt, Doubt::PairedByPsn | Doubt::WeakPairing)
}
