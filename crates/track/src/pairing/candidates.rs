//! Finds the flow that an unpaired reply answers, and changes nothing.
//!
//! The candidates are the unpaired flows between the same hosts that have sent the reply's PSN. They are
//! narrowed by verb and length, by time, by how many messages the responder says it has finished, and by UDP
//! source port.

use arrayvec::ArrayVec;
use rocetap_wire::Nak;

use super::psn_index::{self, BLOCK, WAYS};
use super::{Attempt, Pairing};
use crate::context::Context;
use crate::rc::{Rc, Reply, ReplyKind, Segment, SegmentFlags, Seq};
use crate::table::{Flags, Flow, HostPairId, HostPairState, Id};

/// How far ahead of its request a reply may be recorded and still be taken for its reply.
const SKEW_NS: u64 = 1_000_000;
/// How many packets a flow is taken to have had unanswered when the tap began to look.
const IN_FLIGHT: u32 = 128;

type Candidates = ArrayVec<Id, { 3 * WAYS }>;

pub struct Search<'t> {
    pub cx: &'t Context,
    pub rc: &'t Rc,
    pub pairing: &'t Pairing,
    /// The entry that the reply is addressed to, and the direction of the requests that it can answer.
    pub entry: &'t Flow,
    pub requests: HostPairId,
    pub reply: &'t Reply,
    pub attempt: Attempt,
}

/// What a search shows about the host pair.
#[derive(Clone, Copy)]
pub enum Lesson {
    None,
    /// The request crossed before the tap was looking.
    Joined,
    /// Whether any of several candidates sends from the reply's UDP port.
    PortMatches(bool),
    /// There are too many candidates to list.
    Crowded,
}

impl Lesson {
    pub fn teach(self, requests: &mut HostPairState, now_ns: u64) {
        if matches!(self, Self::PortMatches(_) | Self::Crowded) {
            requests.has_lookalikes = true;
        }
        match self {
            Self::Joined => requests.note_joined(now_ns),
            Self::PortMatches(false) => requests.port_symmetry = (requests.port_symmetry - 1).max(-8),
            Self::PortMatches(true) => requests.port_symmetry += i8::from(requests.port_symmetry < 0),
            Self::Crowded | Self::None => {}
        }
    }
}

impl Search<'_> {
    #[inline(always)]
    pub fn run(&self) -> (Option<Id>, Lesson) {
        let (reply, flows, index) = (self.reply, &self.cx.flows, &self.pairing.psn_index);
        let mut candidates = Candidates::new();
        let mut gather = |hash: u32| {
            for id in index.flows_under(hash) {
                if !candidates.contains(&id)
                    && self.is_seeking(&flows[id])
                    && self.explains(&flows[id], reply, SKEW_NS)
                {
                    candidates.push(id);
                }
            }
        };
        let by_psn = self.hash(0, None);
        gather(by_psn);
        if reply.kind == ReplyKind::Nak(Nak::Sequence) {
            // What it asks for may never have reached the tap, so its flow may be under the next block alone.
            gather(self.hash(BLOCK, None));
        }
        if index.is_crowded(by_psn, reply.first_ns) {
            let by_port = self.hash(0, Some(reply.udp_port));
            if index.is_crowded(by_port, reply.first_ns) {
                return (None, Lesson::Crowded);
            }
            gather(by_port);
            return self.choose_by_port(candidates);
        }
        if candidates.len() > 1 {
            candidates
                .retain(|&mut id| self.explains(&flows[id], reply, 0) && self.explains_backlog(&flows[id]));
        }
        match *candidates {
            [] if matches!(reply.kind, ReplyKind::Nak(_)) => (None, Lesson::None),
            [] => (None, Lesson::Joined),
            [id] => {
                ((self.has_same_port(&flows[id]) || self.is_beyond_chance(id)).then_some(id), Lesson::None)
            }
            _ => self.choose_by_port(candidates),
        }
    }

    #[inline(always)]
    fn hash(&self, psns_ahead: u32, udp_port: Option<u16>) -> u32 {
        let requests = self.cx.host_pairs[self.requests].key;
        psn_index::hash(&self.cx.keys, requests, self.reply.psn.plus(psns_ahead), udp_port)
    }

    fn is_seeking(&self, flow: &Flow) -> bool {
        flow.host_pair == self.requests && flow.is_unpaired()
    }

    fn has_same_port(&self, flow: &Flow) -> bool {
        flow.udp_port == self.reply.udp_port && !flow.is(Flags::PORT_VARIES)
    }

    fn choose_by_port(&self, mut candidates: Candidates) -> (Option<Id>, Lesson) {
        candidates.retain(|&mut id| self.has_same_port(&self.cx.flows[id]));
        let port_is_steady = self
            .pairing
            .backlogs
            .iter(&self.entry.backlog)
            .take(2)
            .all(|held| held.udp_port == self.reply.udp_port);
        let decides =
            candidates.len() == 1 && self.cx.host_pairs[self.requests].port_symmetry >= 0 && port_is_steady;
        (candidates.first().copied().filter(|_| decides), Lesson::PortMatches(!candidates.is_empty()))
    }

    /// Whether to take a lone candidate on another UDP port. The flow that is really being answered may have
    /// sent this PSN before the tap was looking.
    fn is_beyond_chance(&self, id: Id) -> bool {
        let (flow, requests) = (&self.cx.flows[id], &self.cx.host_pairs[self.requests]);
        let just_joined = requests.was_just_joined(self.cx.now_ns);
        self.awaits_reply(flow)
            && (self.attempt == Attempt::Last
                || (requests.port_symmetry <= 1 && !just_joined)
                || (self.is_corroborated(flow) && !(just_joined && self.has_rival_ahead(id))))
    }

    /// Whether another unpaired flow was first seen a little way past the reply's PSN.
    fn has_rival_ahead(&self, id: Id) -> bool {
        let blocks = (0..=IN_FLIGHT).step_by(BLOCK as usize);
        blocks.flat_map(|ahead| self.pairing.psn_index.flows_under(self.hash(ahead, None))).any(|rival| {
            let flow = &self.cx.flows[rival];
            let lead = flow.origin.beyond(flow.next.nearest(self.reply.psn));
            rival != id && self.is_seeking(flow) && (1..=IN_FLIGHT).contains(&lead)
        })
    }

    #[inline(always)]
    fn holder(&self, flow: &Flow, seq: Seq) -> Option<Segment> {
        self.rc
            .newest_first(flow)
            .find(|segment| segment.start <= seq)
            .filter(|segment| seq < segment.latest_end())
    }

    /// Whether the reply is just what a flow waits for, and not only possible inside a read.
    fn awaits_reply(&self, flow: &Flow) -> bool {
        let seq = flow.next.nearest(self.reply.psn);
        self.holder(flow, seq).is_none_or(|segment| match self.reply.kind {
            ReplyKind::Ack => !segment.fetches(),
            ReplyKind::Response { first, .. } => first,
            ReplyKind::AtomicAck | ReplyKind::Nak(_) => seq == segment.start || !segment.fetches(),
        })
    }

    /// Whether a flow has sent something that `reply` can answer, no later than `skew_ns` after it.
    fn explains(&self, flow: &Flow, reply: &Reply, skew_ns: u64) -> bool {
        let seq = flow.next.nearest(reply.psn);
        let Some(segment) = self.holder(flow, seq) else {
            // A sequence NAK asks for what may never have reached the tap, and something after it provoked it.
            return reply.kind == ReplyKind::Nak(Nak::Sequence)
                && seq < flow.next
                && seq >= flow.settled - BLOCK;
        };
        let is_untouched_end =
            segment.is(SegmentFlags::LAST) && seq + 1 == segment.end && segment.retransmitted == 0;
        let sent_ns =
            if is_untouched_end && reply.kind == ReplyKind::Ack { segment.tail_ns } else { segment.first_ns };
        let in_time =
            reply.kind == ReplyKind::Nak(Nak::Sequence) || sent_ns <= reply.first_ns.saturating_add(skew_ns);
        segment.admits(seq, reply) && in_time
    }

    /// Whether a flow explains the reply before this one as well.
    fn is_corroborated(&self, flow: &Flow) -> bool {
        let backlogs = &self.pairing.backlogs;
        let newest_first = std::iter::successors(self.entry.backlog.tail, |&at| backlogs.previous(at));
        let earlier =
            newest_first.take(2).map(|at| &backlogs[at]).find(|earlier| earlier.psn != self.reply.psn);
        earlier.is_some_and(|earlier| self.explains(flow, earlier, SKEW_NS) && self.explains_backlog(flow))
    }

    /// Whether a flow also fits the entry's earlier replies, the first and the latest.
    fn explains_backlog(&self, flow: &Flow) -> bool {
        let (reply, backlog) = (self.reply, &self.entry.backlog);
        [backlog.head, backlog.tail].into_iter().flatten().map(|at| &self.pairing.backlogs[at]).all(
            |earlier| {
                let (from, to) = (flow.next.nearest(earlier.psn) + 1, flow.next.nearest(reply.psn) + 1);
                let finished = match (earlier.kind, reply.kind, earlier.msn.zip(reply.msn)) {
                    (ReplyKind::Ack, ReplyKind::Ack, Some((before, now))) if from < to => {
                        Some(now.since(before))
                    }
                    _ => None,
                };
                let sent = finished.and_then(|_| self.messages_ending_in(flow, from, to));
                let unknowable = from <= flow.settled
                    || !self.rc.newest_first(flow).any(|segment| segment.start < from && from <= segment.end);
                (unknowable || self.explains(flow, earlier, 0)) && (sent.is_none() || sent == finished)
            },
        )
    }

    /// `None` unless every PSN from `from` up to `to` was seen.
    fn messages_ending_in(&self, flow: &Flow, from: Seq, to: Seq) -> Option<i32> {
        let (mut messages, mut seen_from) = (0, to);
        for segment in self.rc.newest_first(flow).skip_while(|segment| segment.start >= to) {
            if seen_from <= from
                || segment.end < seen_from
                || segment.is(SegmentFlags::DONE | SegmentFlags::BROKEN)
            {
                break;
            }
            messages += i32::from(segment.is(SegmentFlags::LAST) && segment.end <= to);
            seen_from = segment.start;
        }
        (seen_from <= from).then_some(messages)
    }
}
