//! Pairs a QP's replies with the flow that they answer, when the CM exchange was not seen.
//!
//! Unless exactly one flow is a [candidate](candidates), the reply waits in a backlog, and is applied once a
//! later one decides. A pairing that the UDP ports do not bear out stays provisional for a while: the right
//! flow may have sent that PSN before the tap was looking.
//!
//! It owns the backlogs and the PSN index, and keeps each flow's `peer` and `confidence`.

mod backlog;
mod candidates;
mod psn_index;

use std::io;

use rocetap_wire::{HostsKey, Psn};

use self::candidates::Search;
use self::psn_index::{BLOCK, PsnIndex};
use crate::arrival::Arrival;
use crate::connection::Ending;
use crate::context::Context;
use crate::rc::{Placed, Rc, Reply, ReplyKind};
use crate::table::{Flags, Flow, HostPairs, Id, MAX_JUMP, Pool};
use crate::{Settings, Sink, watch};

/// How far from its flow's window a reply may fall before it undoes a pairing that is not confirmed.
const SLACK: u32 = 64;
/// After this silence, an unexpected reply is more likely for a new flow that reuses the QP.
const QUIET_NS: u64 = 10_000_000;
/// After this silence, no further packet is expected.
const SILENT_NS: u64 = 250_000_000;

/// So many replies in a row do not fit the wrong flow.
const REPLIES_OF_A_RIVAL: u8 = 8;
/// Where the mirror misses a flow's own replies, a rival's are tried again and again, until some do fit by chance.
const REPLIES_OF_A_PERSISTENT_RIVAL: u8 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    First,
    Again,
    /// No further reply is expected that could say more.
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confidence {
    Sure,
    /// Unpaired, and replies were dropped from the backlog or went to the wrong flow.
    LostReplies,
    /// Paired by PSN alone: the UDP ports differ.
    ByPsnAlone,
    /// The same, just as the tap joined: a flow in step with this one may be the real partner.
    Weak,
}

/// The flow that the replies addressed to `entry` answer, and the reply that showed it.
pub struct Found {
    pub entry: Id,
    pub flow: Id,
    reply: Reply,
}

pub struct Pairing {
    psn_index: PsnIndex,
    backlogs: Pool<Reply>,
}

impl Flow {
    /// Whether it is paired by PSN alone, and too lately to be sure.
    #[inline]
    pub fn pairing_is_provisional(&self) -> bool {
        self.replies < u8::MAX && matches!(self.confidence, Confidence::ByPsnAlone | Confidence::Weak)
    }

    pub fn confirm_pairing(&mut self) {
        (self.confidence, self.flags) = (Confidence::Sure, (self.flags - Flags::IN_STEP) | Flags::CONFIRMED);
    }

    /// Whether its replies may yet turn out to be those of a flow that runs in step with it.
    #[inline(always)]
    pub fn may_be_crosswise(&self) -> bool {
        self.is(Flags::IN_STEP)
            && self.replies
                <= if self.is(Flags::MAY_BE_ORPHANED) {
                    REPLIES_OF_A_PERSISTENT_RIVAL
                } else {
                    REPLIES_OF_A_RIVAL
                }
    }

    /// Whether what its replies seem to show about the capture may come from a wrong pairing instead.
    pub fn is_weakly_paired(&self, pairs: &HostPairs, time_ns: u64) -> bool {
        let just_joined = || {
            [self.host_pair, pairs.reverse(self.host_pair)]
                .iter()
                .any(|&way| pairs[way].was_just_joined(time_ns))
        };
        self.confidence == Confidence::Weak || (self.confidence == Confidence::ByPsnAlone && just_joined())
    }

    /// Whether a request with this PSN must go into the PSN index.
    #[inline(always)]
    pub fn needs_indexing(&self, psn: Psn) -> bool {
        if self.peer.is_some() {
            return false;
        }
        std::hint::cold_path();
        psn.get().is_multiple_of(BLOCK) || self.is(Flags::UNINDEXED)
    }
}

impl Pairing {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self {
            psn_index: PsnIndex::new(settings.table_qp_pairs(), settings.memory)?,
            backlogs: Pool::new(settings.pool_size(4), settings.memory)?,
        })
    }

    /// Lets the replies to an unpaired flow find it.
    #[inline(always)]
    pub fn note_request(&mut self, cx: &mut Context, id: Id, arrival: &Arrival<'_>, placed: Placed) {
        let (flow, packet) = (&mut cx.flows[id], &arrival.packet);
        let is_due = match placed {
            Placed::InNewest => flow.needs_indexing(packet.psn()),
            Placed::AtEnd | Placed::InHole => flow.peer.is_none(),
            Placed::Repeated => false,
        };
        if is_due {
            flow.flags.set(Flags::UNINDEXED, placed != Placed::InNewest);
            self.index(cx, id, arrival.key, packet.psn(), packet.udp_port);
        }
    }

    /// Indexes an unpaired flow's latest request again, in case it was overwritten before its reply came.
    #[inline]
    pub fn index_again(&mut self, cx: &Context, id: Id) {
        let flow = &cx.flows[id];
        if flow.is_unpaired() {
            self.index(cx, id, cx.host_pairs[flow.host_pair].key, (flow.next - 1).psn(), flow.udp_port);
        }
    }

    /// In a crowd, a flow can still be found by its port.
    #[inline(never)]
    fn index(&mut self, cx: &Context, id: Id, requests: HostsKey, psn: Psn, udp_port: u16) {
        if !cx.flows[id].is(Flags::UNRELIABLE) {
            self.psn_index.fit(cx.flows.unpaired());
            let _ = [None, Some(udp_port)].into_iter().any(|port| {
                let hash = psn_index::hash(&cx.keys, requests, psn, port);
                self.psn_index.insert(hash, id, cx.now_ns, |other| !cx.flows[other].is_unpaired())
            });
        }
    }

    /// Whether a reply is to be believed. One that is far from its flow is, if it answers another.
    #[inline]
    pub fn believe(&self, cx: &mut Context, rc: &mut Rc, entry: Id, reply: &mut Reply) -> bool {
        let Some(id) = cx.flows[entry].peer else { return true };
        (rc.is_far_reply(&cx.flows[id], reply)
            && self.identify(cx, rc, entry, reply, Attempt::Last).is_some())
            || rc.believe_reply(cx, id, reply)
    }

    /// Before a reply is applied: unpairs its entry if the reply shows the pairing to be wrong or out of date,
    /// and finds its flow if that is now possible.
    #[inline]
    pub fn check(
        &mut self,
        cx: &mut Context,
        rc: &mut Rc,
        entry: Id,
        reply: &Reply,
        sink: &mut impl Sink,
    ) -> Option<Found> {
        if let Some(id) = cx.flows[entry].peer
            && cx.flows[id].pairing_is_provisional()
            && cx.flows[id].is(Flags::STARTED)
            && self.is_refuted(cx, rc, entry, id, reply)
        {
            refute(cx, rc, entry, sink);
        }
        if let Some(id) = cx.flows[entry].peer {
            if self.still_holds(cx, rc, entry, id, reply) {
                note_misfit(cx, rc, id, reply);
                return None;
            }
            rc.forget_responses(&mut cx.flows[entry]);
            unpair(cx, rc, entry, sink);
        }
        if matches!(reply.kind, ReplyKind::Response { first: false, .. }) {
            return None;
        }
        self.identify(cx, rc, entry, reply, Attempt::First)
            .or_else(|| self.search_backlog(cx, rc, entry, Attempt::Again))
    }

    /// Whether a reply shows that its entry was paired with a flow that only runs in step with the right one.
    fn is_refuted(&self, cx: &mut Context, rc: &Rc, entry: Id, id: Id, reply: &Reply) -> bool {
        let seq = cx.flows[id].acked.nearest(reply.psn);
        match rc.answered_by(&mut cx.flows[id], seq) {
            Some(segment) => !segment.admits(seq, reply),
            None => seq >= cx.flows[id].next && self.identify(cx, rc, entry, reply, Attempt::Again).is_some(),
        }
    }

    /// Whether a reply can still be for the flow that its entry is paired with.
    #[inline]
    fn still_holds(&self, cx: &mut Context, rc: &Rc, entry: Id, id: Id, reply: &Reply) -> bool {
        let flow = &cx.flows[id];
        let (seq, oldest, next) =
            (flow.acked.nearest(reply.psn), flow.settled.min(flow.acked), rc.latest_next(flow));
        if flow.is(Flags::STARTED) && seq >= oldest && seq < next {
            cx.flows[id].flags |= Flags::CONFIRMED;
            return true;
        }
        let is_confirmed = flow.is(Flags::CONFIRMED) || cx.flows[entry].is(Flags::CONFIRMED);
        let slack = if is_confirmed { MAX_JUMP } else { SLACK };
        let strays = flow.is(Flags::STARTED) && (seq < oldest - slack || seq > next + slack);
        let quiet = reply.first_ns.saturating_sub(flow.last_ns) > QUIET_NS;
        !(strays || (quiet && self.identify(cx, rc, entry, reply, Attempt::Last).is_some()))
    }

    /// Tries the latest waiting reply again: its request may have been recorded since, or its rivals paired.
    pub fn search_backlog(&self, cx: &mut Context, rc: &Rc, entry: Id, attempt: Attempt) -> Option<Found> {
        self.identify(cx, rc, entry, &self.backlogs[cx.flows[entry].backlog.tail?], attempt)
    }

    /// The one flow that `reply` can answer, if there is just one. The host pair keeps what the search shows.
    #[inline(never)]
    fn identify(
        &self,
        cx: &mut Context,
        rc: &Rc,
        entry: Id,
        reply: &Reply,
        attempt: Attempt,
    ) -> Option<Found> {
        let requests = cx.host_pairs.reverse(cx.flows[entry].host_pair);
        let search = Search { cx, rc, pairing: self, entry: &cx.flows[entry], requests, reply, attempt };
        let (flow, lesson) = search.run();
        if attempt == Attempt::First {
            lesson.teach(&mut cx.host_pairs[requests], cx.now_ns);
        }
        flow.map(|flow| Found { entry, flow, reply: *reply })
    }

    /// Learns from a pairing by PSN that is about to be made, and says how far it can be trusted.
    pub fn accept(&mut self, cx: &mut Context, Found { flow: id, reply, .. }: &Found) -> Confidence {
        let (flow, requests) = (&cx.flows[*id], &mut cx.host_pairs[cx.flows[*id].host_pair]);
        let ports_agree = flow.udp_port == reply.udp_port;
        requests.port_symmetry = (requests.port_symmetry + if ports_agree { 1 } else { -1 }).clamp(-8, 8);
        self.psn_index.remove(psn_index::hash(&cx.keys, requests.key, reply.psn, None), *id);
        let confidence = match requests.was_just_joined(reply.first_ns) {
            _ if ports_agree => return Confidence::Sure,
            true => Confidence::Weak,
            false => Confidence::ByPsnAlone,
        };
        // QPs that draw their first PSN at random are hardly ever so near to 0.
        let began_at_zero = flow.origin.psn().since(Psn::new(0)).unsigned_abs() < MAX_JUMP;
        let seen_psns = flow.next.beyond(flow.origin);
        let was_joined = confidence == Confidence::Weak || reply.msn.is_some_and(|msn| msn.get() > seen_psns);
        let may_be_in_step = was_joined && (began_at_zero || requests.has_lookalikes);
        cx.flows[*id].flags.set(Flags::IN_STEP, may_be_in_step);
        // Other QPs of these hosts answer from their requests' port.
        if requests.port_symmetry >= 0 {
            cx.flows[*id].suspect_orphaned();
        }
        confidence
    }

    /// Makes two unpaired entries the ends of one connection, and applies the replies that waited for it.
    pub fn pair(&mut self, cx: &mut Context, rc: &mut Rc, one: Id, other: Id, sink: &mut impl Sink) {
        let ends = [(one, other), (other, one)];
        for (entry, id) in ends {
            if std::mem::replace(&mut cx.flows[entry].confidence, Confidence::Sure) == Confidence::LostReplies
            {
                let resumes = cx.flows[entry].backlog.head.map(|head| self.backlogs[head].psn);
                rc.settle_unanswered(cx, id, resumes, sink);
            }
        }
        for (entry, id) in ends {
            cx.flows.update(entry, |entry| entry.peer = Some(id));
        }
        for (entry, id) in ends {
            watch::apply(cx, id);
            crate::ulp::flag_peer(&mut cx.flows, id);
            while let Some(mut reply) = self.backlogs.pop(&mut cx.flows[entry].backlog) {
                note_misfit(cx, rc, id, &reply);
                if rc.believe_reply(cx, id, &mut reply) {
                    rc.apply_reply(cx, id, &reply, sink);
                }
                // A reply to what the tap never saw bears nothing out.
                let flow = &mut cx.flows[id];
                if flow.is(Flags::IN_STEP) && flow.acked <= flow.origin {
                    flow.replies = 0;
                }
            }
        }
    }

    /// Keeps a quiet flow findable, and says how to try the entry's backlog again if it has one.
    #[inline]
    pub fn age(&mut self, cx: &Context, id: Id) -> Option<Attempt> {
        let is_silent = |since_ns: u64| cx.now_ns.saturating_sub(since_ns) > SILENT_NS;
        if !self.holds_replies() {
            return None;
        }
        if is_silent(cx.flows[id].last_ns) {
            self.index_again(cx, id);
        }
        let latest = &self.backlogs[cx.flows[id].backlog.tail?];
        Some(if is_silent(latest.last_ns) { Attempt::Last } else { Attempt::Again })
    }

    #[inline(always)]
    fn hash_of(cx: &Context, arrival: &Arrival<'_>) -> u32 {
        let is_reply = arrival.packet.opcode().is_reply();
        let requests = std::hint::select_unpredictable(is_reply, arrival.key.reversed(), arrival.key);
        psn_index::hash(&cx.keys, requests, arrival.packet.psn(), None)
    }

    /// Starts to load the index bucket that a packet of an unpaired QP will need.
    #[inline(always)]
    pub fn prefetch_index(&self, cx: &Context, arrival: &Arrival<'_>) {
        self.psn_index.prefetch(Self::hash_of(cx, arrival));
    }

    /// Starts to load the flows that a QP's first reply may answer, once that bucket is loaded.
    #[inline(always)]
    pub fn prefetch_candidates(&self, cx: &Context, reply: &Arrival<'_>) {
        self.psn_index
            .flows_under(Self::hash_of(cx, reply))
            .for_each(|id| cx.flows.slab().prefetch_whole(id));
    }
}

/// Doubts a pairing of QPs in step if the flow has sent nothing that draws this reply.
#[inline]
fn note_misfit(cx: &mut Context, rc: &Rc, id: Id, reply: &Reply) {
    let flow = &mut cx.flows[id];
    if flow.may_be_crosswise() {
        let seq = flow.acked.nearest(reply.psn);
        let fits = rc.answered_by(flow, seq).map_or(seq < flow.next, |segment| segment.admits(seq, reply));
        if !fits {
            flow.suspect_orphaned();
        }
    }
}

/// Undoes a pairing that was wrong from the start.
pub fn refute(cx: &mut Context, rc: &mut Rc, entry: Id, sink: &mut impl Sink) {
    let Some(peer) = cx.flows[entry].peer else { return };
    unpair(cx, rc, entry, sink);
    for id in [entry, peer] {
        rc.disown_replies(cx, id, sink);
        // The flow that it really answers has missed these replies.
        cx.flows[id].confidence = Confidence::LostReplies;
        cx.flows[id].suspect_orphaned();
    }
}

pub fn unpair(cx: &mut Context, rc: &mut Rc, entry: Id, sink: &mut impl Sink) {
    let Some(peer) = cx.flows[entry].peer else { return };
    for id in [entry, peer] {
        if cx.flows[id].peer.is_some() {
            rc.ulp_mut().stop(cx, id, Ending::Interrupted, sink);
            cx.flows.update(id, |flow| {
                flow.flags -= Flags::REPLIED
                    | Flags::CONFIRMED
                    | Flags::PAIRED_BY_CM
                    | Flags::SERVES_ULP
                    | Flags::IN_STEP
                    | Flags::REPLIES_STRAY;
                flow.flags |= Flags::UNINDEXED;
                (flow.peer, flow.acked) = (None, flow.acked.min(flow.next));
                (flow.replies, flow.confidence) = (0, Confidence::Sure);
            });
        }
    }
}
