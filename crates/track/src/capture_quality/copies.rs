//! Tells a mirror's copy of a packet from a sender's repeat. The evidence, strongest first:
//!
//! 1. A sender that numbers its packets gives a repeat a new IPv4 identification.
//! 2. A repeat takes the way of its original, so a lower TTL is a copy from beyond a router.
//! 3. A mirror copies every packet equally often, about equally late. A survey of the packets that follow
//!    shows how often and how late.
//! 4. No sender repeats a packet within microseconds unless something has triggered it.

use rocetap_wire::{Syndrome, Verb};

use super::recent::{Logged, Recent, Twins};
use crate::arrival::Arrival;
use crate::context::Context;
use crate::rc::Rc;
use crate::table::{Flags, Flow, Id};

/// A requester acts on a NAK within this.
pub const REACTION_NS: u64 = 1_000_000;
pub const MOST_COPIES: usize = 7;
/// No timer runs out sooner.
const AT_ONCE_NS: u64 = 10_000;
/// No sender repeats so many consecutive PSNs with new packets between them.
const MOST_INTERLEAVED_REPEATS: u8 = 8;
/// So many twins that were taken for retries call for another survey. One with no trigger does so alone.
const MOST_DOUBTS: u8 = 64;

/// What a host pair's state keeps for this part.
#[derive(Clone, Copy, Default)]
pub struct Duplication {
    /// The mirror has copied one of these packets.
    pub is_known: bool,
    /// One of its requesters has retried, so replies to it may repeat.
    pub has_retried: bool,
}

/// The shortest and the longest time from a packet to a copy of it.
#[derive(Clone, Copy)]
pub struct Gaps {
    shortest_ns: u64,
    longest_ns: u64,
}

impl Default for Gaps {
    fn default() -> Self {
        Self { shortest_ns: u64::MAX, longest_ns: 0 }
    }
}

impl Gaps {
    pub fn add(&mut self, gap_ns: u64) {
        (self.shortest_ns, self.longest_ns) = (self.shortest_ns.min(gap_ns), self.longest_ns.max(gap_ns));
    }

    pub fn with(self, other: Self) -> Self {
        Self {
            shortest_ns: self.shortest_ns.min(other.shortest_ns),
            longest_ns: self.longest_ns.max(other.longest_ns),
        }
    }

    /// A queue that has varied can vary as much again. With no gap known, any fits.
    fn admit(self, gap_ns: u64) -> bool {
        let Some(spread_ns) = self.longest_ns.checked_sub(self.shortest_ns) else { return true };
        let slack_ns = spread_ns.saturating_add(self.longest_ns / 8);
        gap_ns.max(self.shortest_ns) <= AT_ONCE_NS
            || (self.shortest_ns.saturating_sub(slack_ns)..=self.longest_ns.saturating_add(slack_ns))
                .contains(&gap_ns)
    }
}

/// What a survey has found of the copies that have their original's TTL.
#[derive(Clone, Copy)]
pub struct Pattern {
    pub copies: u8,
    pub gaps: Gaps,
    /// Only the packets between these times are copied.
    pub during_ns: [u64; 2],
}

impl Pattern {
    pub fn steady(copies: u8, gaps: Gaps) -> Self {
        Self { copies, gaps, during_ns: [0, u64::MAX] }
    }
}

/// How the mirror copies one direction, and whether its sender numbers its packets.
#[derive(Clone, Copy, Default)]
pub struct Copying {
    /// How many copies of each packet have its own TTL, and how late they come.
    identical: u8,
    gaps: Gaps,
    /// When those copies began and ended, if a survey has found any.
    during_ns: Option<[u64; 2]>,
    /// Twins that were taken for retries since the last survey.
    doubts: u8,
    has_later_hop: bool,
    /// A survey found none of those, so what other directions show does not apply.
    is_uncopied: bool,
    /// Above 0, the IPv4 identification changes from packet to packet.
    numbering: i8,
    /// The last packet that was looked up.
    last: Option<(u32, u16)>,
    /// The run of repeats: its flow, the PSN that would continue it, the flow's `next` then, and its length.
    run: (u32, u32, u32, u8),
}

pub enum Verdict {
    /// No earlier packet looks like it.
    New,
    /// Of the packet at this position in the log.
    Copy(usize),
    /// It looks like an earlier packet, and nothing shows that the mirror made it.
    Repeat,
}

/// A packet that does not advance its flow, so that it may be a copy.
pub struct Candidate<'t> {
    cx: &'t Context,
    rc: &'t Rc,
    entry: Option<Id>,
    arrival: &'t Arrival<'t>,
}

impl<'t> Candidate<'t> {
    /// `entry` is the one that the packet is addressed to, if it belongs to a connection.
    pub fn new(cx: &'t Context, rc: &'t Rc, entry: Option<Id>, arrival: &'t Arrival<'t>) -> Self {
        Self { cx, rc, entry, arrival }
    }

    /// The flow that it belongs to or answers.
    #[inline(always)]
    pub fn flow(&self) -> Option<&'t Flow> {
        let (flows, entry) = (&self.cx.flows, self.entry?);
        let id = if self.arrival.packet.opcode().is_reply() { flows[entry].peer? } else { entry };
        Some(&flows[id]).filter(|flow| flow.is(Flags::STARTED))
    }

    /// Whether it is beyond all that has been seen, and so no copy.
    #[inline(always)]
    pub fn advances(&self) -> bool {
        let Some(entry) = self.entry.map(|id| &self.cx.flows[id]) else { return false };
        let (packet, psn) = (&self.arrival.packet, self.arrival.packet.psn());
        match packet.opcode().verb() {
            // A packet that is not believed yet has not moved its flow.
            _ if self.flow().is_some_and(|flow| flow.is(Flags::JUMPED | Flags::REPLY_STRAYED)) => false,
            Verb::ReadResponse => entry.responses.is_ahead(psn),
            Verb::Acknowledge if packet.syndrome() != Syndrome::Ack => false,
            Verb::Acknowledge | Verb::AtomicAcknowledge => {
                self.flow().map_or(entry.backlog.len == 0, |flow| flow.acked.nearest(psn) >= flow.acked)
            }
            _ => !entry.is(Flags::STARTED) || entry.next.nearest(psn) >= entry.next,
        }
    }

    /// Whether its sender has had a reason to send it again. CNPs all look alike, and who knows what a vendor's
    /// packets do.
    fn may_repeat(&self) -> bool {
        let (packet, pairs) = (&self.arrival.packet, &self.cx.host_pairs);
        let Some(entry) = self.entry else { return packet.opcode().verb() != Verb::Send };
        match self.flow() {
            _ if packet.opcode().verb() == Verb::Acknowledge && packet.syndrome() == Syndrome::Ack => true,
            Some(flow) if packet.opcode().is_reply() => flow.recovery.is_some(),
            Some(flow) => self.may_retry(flow),
            None => pairs[pairs.reverse(self.cx.flows[entry].host_pair)].duplication.has_retried,
        }
    }

    /// A response can be lost downstream of the tap, and the first packets of the retry upstream.
    fn may_retry(&self, flow: &Flow) -> bool {
        let pairs = &self.cx.host_pairs;
        let reply_ns = pairs[pairs.reverse(flow.host_pair)].last_ns;
        self.follows_trigger(flow)
            || flow.acked > flow.next.nearest(self.arrival.packet.psn())
            || flow.peer.is_some_and(|peer| self.cx.flows[peer].responses.any_seen())
            || self.rc.newest_first(flow).any(|sent| sent.fetches() && sent.first_ns < reply_ns)
    }

    /// Whether the flow has had a NAK or is retrying already.
    pub fn follows_trigger(&self, flow: &Flow) -> bool {
        flow.recovery.is_some()
            || self.cx.host_pairs[flow.host_pair].unpaired_nak.is_within(REACTION_NS, self.arrival.time_ns)
    }
}

impl Copying {
    pub fn is_copied(&self) -> bool {
        self.identical > 0 || self.has_later_hop
    }

    /// Takes what a survey has found.
    pub fn expect(&mut self, Pattern { copies, gaps, during_ns }: Pattern) {
        (self.identical, self.gaps, self.during_ns) = (copies, gaps, Some(during_ns));
    }

    /// Whether the mirror may have begun to copy since the last survey.
    pub fn is_in_doubt(&self) -> bool {
        self.doubts >= MOST_DOUBTS
    }

    pub fn note_survey(&mut self) {
        self.doubts = 0;
    }

    /// How many copies with its own TTL a packet of this time has.
    fn identical_at(&self, time_ns: u64) -> u8 {
        let is_copied =
            self.during_ns.is_none_or(|[from_ns, until_ns]| (from_ns..=until_ns).contains(&time_ns));
        if is_copied { self.identical } else { 0 }
    }

    pub fn expect_none(&mut self) {
        (self.identical, self.is_uncopied) = (0, true);
    }

    /// The same where a copy has shown itself by its VLAN.
    pub fn expect_any(&mut self) {
        self.identical = self.identical.max(1);
    }

    pub fn set_numbered(&mut self, is_numbered: bool) {
        self.numbering = if is_numbered { 16 } else { -16 };
    }

    fn learn_numbering(&mut self, packet: Logged) {
        let (print, id) = (packet.print as u32, packet.ip.id());
        let change = match self.last.replace((print, id)) {
            Some((_, last_id)) if last_id != id => 1,
            Some((last_print, _)) if last_print != print => -8,
            _ => 0,
        };
        self.numbering = (self.numbering + change).clamp(-16, 16);
    }

    /// Judges the current packet of `recent`, which has these `twins`. Until this direction has shown enough,
    /// it is taken to be copied `like` another.
    #[inline]
    pub fn judge(
        &mut self,
        candidate: &Candidate<'_>,
        recent: &Recent,
        mut twins: Twins,
        reach_ns: u64,
        like: Option<Self>,
    ) -> Verdict {
        let packet = recent.current();
        self.learn_numbering(packet);
        let Some(&newest) = twins.last() else { return Verdict::New };
        let is_cnp = candidate.arrival.packet.opcode().verb() == Verb::Cnp;
        let is_numbered = self.numbering > 0
            || (self.numbering == 0 && packet.ip.id() != 0 && !is_cnp && !recent.shares_id(newest));
        // Of a long run of packets that look alike, the first have left the index.
        let is_crowd =
            is_cnp || twins.is_full() && recent.at(twins[0]).0.time_ns.abs_diff(packet.time_ns) <= reach_ns;
        let gap_to = |twin: usize| recent.at(twin).0.time_ns.abs_diff(packet.time_ns);
        // A copy that is still owed can be any time late, as when the clock steps forward in between.
        let is_owed = |&twin: &usize| match recent.at(twin) {
            (original, _) if original.ip.ttl() > packet.ip.ttl() => self.is_copied(),
            (original, seen) => {
                seen.identical < self.identical_at(original.time_ns) || is_numbered && self.is_copied()
            }
        };
        let overdue = Some(newest).filter(is_owed);
        twins.retain(|&mut twin| gap_to(twin) <= reach_ns);
        let Some(&newest) = twins.last() else {
            return overdue.map_or(Verdict::Repeat, Verdict::Copy);
        };
        if is_numbered {
            return Verdict::Copy(newest);
        }
        let mut upstream = twins.iter().copied().filter(|&twin| recent.at(twin).0.ip.ttl() > packet.ip.ttl());
        let uncopied = upstream.clone().find(|&twin| !recent.at(twin).1.has_later_hop);
        if let Some(twin) = uncopied.or(upstream.next_back()) {
            return Verdict::Copy(twin);
        }
        let lacking =
            |copies: u8| twins.iter().copied().filter(move |&twin| recent.at(twin).1.identical < copies);
        let at_once = Some(newest).filter(|&twin| gap_to(twin) <= AT_ONCE_NS);
        let identical = self.identical_at(recent.at(newest).0.time_ns);
        let original = (lacking(identical).find(|&twin| is_crowd || self.gaps.admit(gap_to(twin))))
            .or_else(|| lacking(identical).next().or(at_once).filter(|_| !candidate.may_repeat()))
            .or_else(|| {
                let knows_less = |like: &Self| self.identical < like.identical || self.during_ns.is_none();
                let like = like.filter(|like| knows_less(like) && !self.is_uncopied)?;
                lacking(like.identical_at(recent.at(newest).0.time_ns)).find(|&twin| {
                    like.gaps.shortest_ns <= like.gaps.longest_ns && like.gaps.admit(gap_to(twin))
                })
            })
            .or_else(|| lacking(1).next().filter(|_| self.extends_run(candidate)));
        if original.is_none() && !is_cnp {
            let is_triggered = candidate.flow().is_none_or(|flow| candidate.follows_trigger(flow));
            self.doubts = self.doubts.saturating_add(if is_triggered { 1 } else { MOST_DOUBTS });
        }
        original.map_or(Verdict::Repeat, Verdict::Copy)
    }

    /// For a mirror that copies too late for a survey to see both ends of the gap.
    fn extends_run(&mut self, candidate: &Candidate<'_>) -> bool {
        let packet = &candidate.arrival.packet;
        let Some(flow) = candidate.flow().filter(|_| !packet.opcode().is_reply()) else { return false };
        let (qpn, expected, next, len) = self.run;
        let len = match (qpn, expected) == (packet.qpn().get(), packet.psn().get()) {
            true => len.saturating_add(u8::from(next != flow.next.psn().get())),
            false => 0,
        };
        self.run = (packet.qpn().get(), packet.psn().plus(1).get(), flow.next.psn().get(), len);
        len >= MOST_INTERLEAVED_REPEATS
    }

    /// Takes the current packet as a copy of the one at `position`.
    #[inline]
    pub fn accept(&mut self, recent: &mut Recent, position: usize, reach_ns: u64) -> Accepted {
        let (packet, original) = (recent.current(), recent.at(position).0);
        let gap_ns = Some(packet.time_ns.abs_diff(original.time_ns)).filter(|&ns| ns <= reach_ns);
        recent.forget_current();
        let seen = recent.copies_of(position);
        let ends_queue = if packet.ip.ttl() < original.ip.ttl() {
            self.has_later_hop = true;
            !std::mem::replace(&mut seen.has_later_hop, true)
        } else {
            seen.identical = seen.identical.saturating_add(1);
            self.identical = self.identical.max(seen.identical);
            gap_ns.inspect(|&ns| self.gaps.add(ns));
            seen.identical == 1 && !self.has_later_hop
        };
        let adds_mark = packet.ip.is_marked() && !std::mem::replace(&mut seen.is_marked, true);
        let may_be_second_tap = packet.ip.ttl() == original.ip.ttl() && gap_ns > Some(AT_ONCE_NS);
        Accepted { adds_mark, queued_ns: gap_ns.filter(|_| ends_queue), may_be_second_tap }
    }
}

/// What a copy adds to its original.
pub struct Accepted {
    pub adds_mark: bool,
    /// Once for each packet: to its copy from beyond the switch, or else to its first.
    pub queued_ns: Option<u64>,
    /// It has crossed no router, and is too late to be from the same device as a matter of course.
    pub may_be_second_tap: bool,
}
