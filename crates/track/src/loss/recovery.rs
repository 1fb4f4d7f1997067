//! Tells one retry from the next, and what triggered each.
//!
//! Nothing in a packet says that it begins a retry. An *episode* is the retransmissions of one: it goes on while
//! PSNs come that it has not had yet, in any order, and ends when one repeats or the requester stalls.

use std::ops::RangeFrom;

use arrayvec::ArrayVec;
use rocetap_wire::{Nak, Psn};

use super::mtu::Repeats;
use super::unanswered::Unanswered;
use crate::IncidentKind;
use crate::capture_quality::SKEW_NS;
use crate::rc::Seq;

/// A silence shorter than this is never taken to separate two episodes.
pub const SHORTEST_STALL_NS: u64 = 1_000_000;
/// No ACK timeout is set shorter. Only adaptive retransmission is quicker.
const SHORTEST_TIMEOUT_NS: u64 = 100_000;
/// A requester gives up after this many timeouts, and all but the last can be lost upstream of the tap.
const MOST_TIMEOUTS: u64 = 8;
/// Until it is measured, the way to the requester is taken to be at most this many times that to the responder.
const FAR_REQUESTER: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Nak,
    ImpliedNak,
    /// It follows NAKs, gaps and another retry too closely to tell which the requester acted on.
    Either,
    /// Nothing that has crossed the tap, after a stall.
    Silence,
    /// Nothing that has crossed the tap, with no stall; and what it is unless its trigger is recorded later.
    Early(IncidentKind),
}

#[derive(Clone, Copy)]
struct Trigger {
    seq: Seq,
    is_rnr: bool,
    /// A gap in the responses had crossed before it, and so reached the requester first.
    follows_gap: bool,
    /// What it asks for has been sent or acknowledged since, at `time_ns`. If the two were only reordered,
    /// the requester still retries, but within a round trip.
    is_answered: bool,
    time_ns: u64,
}

#[derive(Clone, Copy)]
struct Episode {
    start: Seq,
    /// One past its highest PSN, and which of those before that it has had: bit 0 is the highest.
    end: Seq,
    had: u128,
    /// The flow's `next` at its latest packet.
    flow_next: Seq,
    last_ns: u64,
    /// The silence before it, if nothing else triggered it.
    timeout_ns: u64,
    /// Nothing on the wire triggered it.
    is_timeout: bool,
    /// It took in a packet that may have begun another retry, after a gap in the responses.
    passed_a_gap: bool,
    /// Its cause, while all its packets have been new to the tap.
    unreported: Option<Cause>,
}

impl Episode {
    fn begin(again: &Retransmission, cause: Cause) -> Self {
        let mut episode = Self {
            start: again.seq,
            end: again.seq,
            had: 0,
            flow_next: again.flow_next,
            last_ns: again.time_ns,
            timeout_ns: if cause == Cause::Silence { again.silence_ns } else { 0 },
            is_timeout: matches!(
                cause,
                Cause::Silence | Cause::Early(IncidentKind::Timeout | IncidentKind::ExtraTimeout)
            ),
            passed_a_gap: false,
            unreported: None,
        };
        episode.add(again.seq, again.end);
        episode
    }

    fn goes_on_with(&self, again: &Retransmission, is_asked_for: bool, recent: &RangeFrom<u64>) -> bool {
        let (seq, sent_new_data) = (again.seq, again.flow_next != self.flow_next);
        let was_over =
            sent_new_data && (self.unreported.is_some() || (self.end >= self.flow_next && seq >= self.end));
        if self.has_had(seq) || was_over || (seq < self.start && is_asked_for) {
            return false;
        }
        // A pause can hold an episode up for long, but then it resumes just where it stopped.
        let resumes = seq == self.end && !sent_new_data && again.acked < seq;
        resumes
            || (recent.contains(&self.last_ns) && !(sent_new_data && again.gap_is_visible && seq != self.end))
    }

    fn has_had(&self, seq: Seq) -> bool {
        seq < self.end && self.had.checked_shr(self.end.beyond(seq) - 1).is_none_or(|had| had & 1 == 1)
    }

    fn add(&mut self, seq: Seq, end: Seq) {
        self.had = self.had.unbounded_shl(end.beyond(self.end));
        self.end = self.end.max(end);
        let run = !u128::MAX.unbounded_shl(end.beyond(seq));
        self.had |= run.unbounded_shl(self.end.beyond(end));
    }
}

/// A request seen again or late, and the state of its flow.
pub struct Retransmission {
    pub seq: Seq,
    pub end: Seq,
    pub time_ns: u64,
    pub flow_next: Seq,
    pub acked: Seq,
    /// Since the flow's previous request.
    pub silence_ns: u64,
    /// Since its message, or the one behind its hole, last crossed. No less than the silence.
    pub waited_ns: u64,
    pub ack_latency_ns: u64,
    /// The step that timestamps move in.
    pub tick_ns: u64,
    /// A read, an atomic or a flush.
    pub is_fetch: bool,
    /// A later reply has passed this read or atomic, so the requester may have seen a gap.
    pub is_passed_fetch: bool,
    /// The tap has seen that gap itself.
    pub gap_is_visible: bool,
    pub was_asked_again: bool,
    /// The flow has reads or atomics, so a response that is lost past the tap can send it back.
    pub may_await_responses: bool,
}

/// A retry whose cause waits for evidence about the capture, or for the flow to be paired.
#[derive(Clone, Copy)]
pub struct PendingRetry {
    pub seq: Seq,
    pub time_ns: u64,
    /// What it is unless a NAK turns up or the capture may have missed one.
    pub likely: IncidentKind,
    /// The flow had not stalled, so its trigger may yet be recorded: mirrors delay one direction.
    pub is_early: bool,
    pub flow_next: Seq,
    /// It starts where the retry before it did, with no sign of a reply between them.
    pub is_repeat: bool,
    /// It starts so far past the last reply that the requester has had others.
    pub is_past_replies: bool,
    /// Its first packet can draw an RNR NAK.
    pub takes_receive: bool,
}

#[derive(Clone, Copy)]
pub struct Refusal {
    pub nak: Nak,
    pub psn: Psn,
    pub time_ns: u64,
    /// No real one is followed by a reply that covers more than this.
    pub covered: Seq,
}

#[derive(Clone, Default)]
pub struct Recovery {
    triggers: ArrayVec<Trigger, 6>,
    episode: Option<Episode>,
    /// From a NAK to the retransmission that it triggered: the round trip from tap to requester.
    reaction_ns: Option<u64>,
    last_rnr: Option<Seq>,
    /// Of the latest two.
    naks_ns: [Option<u64>; 2],
    /// When a response last came behind a later reply.
    overtaken_ns: Option<u64>,
    pub pending: ArrayVec<PendingRetry, 8>,
    /// A fatal NAK that waits to see whether the connection really ends.
    pub refusal: Option<Refusal>,
    pub retries: u8,
    pub unanswered: Unanswered,
    pub repeats: Repeats,
    pub active_ns: u64,
    replied_ns: u64,
    acked: Option<Seq>,
}

impl Recovery {
    /// Whether a retry still waits for a reply, or a NAK for its retry.
    pub fn is_open(&self) -> bool {
        self.unanswered.retries() > 0 || self.triggers.iter().any(|trigger| !trigger.is_answered)
    }

    pub fn follows_rnr(&self, seq: Seq) -> bool {
        self.last_rnr == Some(seq)
    }

    pub fn has_had_rnr(&self) -> bool {
        self.last_rnr.is_some()
    }

    pub fn is_retrying_near(&self, seq: Seq, reach: u32) -> bool {
        self.episode.is_some_and(|episode| (episode.start - reach..episode.end + reach).contains(&seq))
            || self.triggers.iter().any(|trigger| trigger.seq == seq)
    }

    /// The flow has skipped one PSN. If the request before, at `time_ns`, seemed to begin a retry, it was that
    /// packet with a damaged PSN. `is_acknowledged` if a reply has covered the skipped one.
    pub fn forget_misplaced_packet(&mut self, time_ns: u64, is_acknowledged: bool) {
        // A real retry goes on to the flow's last packet, unless a reply cuts it short.
        let stopped_short = self.unanswered.retries() > 0
            && self.episode.is_some_and(|episode| episode.end < episode.flow_next);
        if (stopped_short || is_acknowledged)
            && self.pending.last().is_some_and(|retry| retry.time_ns == time_ns)
        {
            self.pending.pop();
            (self.episode, self.unanswered) = Default::default();
        }
    }

    /// The responder has had a packet twice, so a quick timeout just before was too quick.
    pub fn repeated_ack(&mut self, time_ns: u64) {
        let is_needless = |retry: &&mut PendingRetry| {
            retry.is_early
                && retry.likely == IncidentKind::Timeout
                && time_ns.abs_diff(retry.time_ns) < SHORTEST_STALL_NS
        };
        self.pending
            .iter_mut()
            .filter(is_needless)
            .for_each(|retry| retry.likely = IncidentKind::ExtraTimeout);
    }

    /// An ACK that takes the fast path does not come by [`Recovery::reply`].
    pub fn notice_replies(&mut self, acked: Seq, time_ns: u64) {
        if self.acked.is_some_and(|before| before < acked) {
            self.reply(acked, time_ns);
        }
        self.acked = Some(acked);
    }

    pub fn trigger(&mut self, nak: Nak, seq: Seq, follows_gap: bool, time_ns: u64) {
        let is_rnr = nak == Nak::Rnr;
        self.unanswered = Unanswered::default();
        self.last_rnr = if is_rnr { Some(seq) } else { self.last_rnr };
        (self.active_ns, self.naks_ns) = (time_ns, [Some(time_ns), self.naks_ns[0]]);
        // From a backlog, or in a delayed direction, a NAK comes after the retry that it explains.
        let explains = |retry: &PendingRetry| {
            retry.time_ns > time_ns
                || (retry.is_early && seq <= retry.seq && time_ns - retry.time_ns < SKEW_NS)
        };
        let explained = self.pending.iter().position(explains).map(|at| self.pending.remove(at));
        if is_rnr || !self.triggers.iter().any(|trigger| trigger.is_rnr && trigger.seq == seq) {
            if self.triggers.is_full() {
                self.triggers.remove(0);
            }
            self.triggers.push(Trigger {
                seq,
                is_rnr,
                follows_gap,
                is_answered: explained.is_some(),
                time_ns,
            });
        }
    }

    fn answer(&mut self, time_ns: u64, answers: impl Fn(Seq) -> bool) {
        for trigger in self.triggers.iter_mut().filter(|trigger| !trigger.is_answered && answers(trigger.seq))
        {
            (trigger.is_answered, trigger.time_ns) = (true, time_ns);
        }
    }

    pub fn reply(&mut self, acked: Seq, time_ns: u64) {
        let has_advanced = self.acked.replace(acked).is_some_and(|before| before < acked);
        if !(has_advanced && self.unanswered.began_after(acked)) {
            self.unanswered = Unanswered::default();
        }
        self.replied_ns = time_ns;
        self.answer(time_ns, |seq| seq < acked);
    }

    pub fn overtaken_response(&mut self, time_ns: u64) {
        self.overtaken_ns = Some(time_ns);
    }

    /// A new PSN that fills a hole: a retransmission of what was lost upstream of the tap, or reordering.
    pub fn late(&mut self, late: &Retransmission) {
        let (seq, time_ns, recent) = (late.seq, late.time_ns, self.catch_up(late));
        let has_waited = !recent.contains(&time_ns.saturating_sub(late.waited_ns));
        if has_waited && self.episode.is_none_or(|episode| !recent.contains(&episode.last_ns)) {
            let cause = self.take_cause(late, &recent);
            self.episode = Some(Episode { unreported: Some(cause), ..Episode::begin(late, cause) });
            return;
        }
        if let Some(trigger) = self.triggers.iter().find(|trigger| trigger.seq == seq && !trigger.is_answered)
        {
            // Reordering makes this too short, and a lost NAK far too long.
            let reaction_ns = time_ns.saturating_sub(trigger.time_ns);
            if self.is_plausible(reaction_ns, late.ack_latency_ns) {
                self.reaction_ns = self.reaction_ns.max(Some(reaction_ns));
            }
        }
        self.answer(time_ns, |asked| asked == seq);
        if let Some(episode) = self.episode.as_mut().filter(|episode| episode.end == seq) {
            episode.add(seq, late.end);
        }
    }

    fn is_plausible(&self, reaction_ns: u64, ack_latency_ns: u64) -> bool {
        let longest_ns = self
            .reaction_ns
            .map_or(ack_latency_ns.saturating_mul(FAR_REQUESTER), |known| known.saturating_mul(16));
        reaction_ns < longest_ns.max(SHORTEST_STALL_NS)
    }

    fn stall_ns(&self, again: &Retransmission) -> u64 {
        let round_trip_ns = again.ack_latency_ns.saturating_add(self.reaction_ns.unwrap_or(0));
        let timeout_ns = self.episode.map_or(0, |episode| episode.timeout_ns / MOST_TIMEOUTS);
        round_trip_ns
            .saturating_mul(4)
            .max(timeout_ns)
            .max(SHORTEST_STALL_NS)
            .max(again.tick_ns.saturating_mul(2))
    }

    /// Drops the triggers that are spent, and returns the times that are no stall ago.
    fn catch_up(&mut self, again: &Retransmission) -> RangeFrom<u64> {
        let recent = again.time_ns.saturating_sub(self.stall_ns(again))..;
        self.active_ns = again.time_ns;
        self.notice_replies(again.acked, again.time_ns.saturating_sub(again.silence_ns));
        self.triggers.retain(|trigger| !trigger.is_answered || recent.contains(&trigger.time_ns));
        recent
    }

    /// Returns the cause if this retransmission is the first of a retry.
    pub fn retransmission(&mut self, again: &Retransmission) -> Option<Cause> {
        let (seq, time_ns, recent) = (again.seq, again.time_ns, self.catch_up(again));
        let is_asked_for = self.triggers.iter().any(|trigger| trigger.seq == seq);
        let cause = match self
            .episode
            .as_mut()
            .filter(|episode| episode.goes_on_with(again, is_asked_for, &recent))
        {
            Some(episode) => {
                episode.passed_a_gap |= again.is_passed_fetch;
                episode.add(seq, again.end);
                (episode.flow_next, episode.last_ns) = (again.flow_next, time_ns);
                let unreported = episode.unreported.take();
                self.answer(time_ns, |asked| asked <= seq);
                unreported?
            }
            None => {
                let cause = self.take_cause(again, &recent);
                self.episode = Some(Episode::begin(again, cause));
                cause
            }
        };
        self.retries = self.retries.checked_add(1).unwrap_or(1);
        self.unanswered.note_retry(again);
        Some(cause)
    }

    fn take_cause(&mut self, again: &Retransmission, recent: &RangeFrom<u64>) -> Cause {
        let has_stalled = !recent.contains(&again.time_ns.saturating_sub(again.silence_ns));
        let cause = self.take_trigger(again, recent).unwrap_or_else(|| match has_stalled {
            true => Cause::Silence,
            false => self.cause_of_early_retry(again, recent),
        });
        if has_stalled {
            // The requester has acted on all that it is going to.
            self.triggers.clear();
        }
        cause
    }

    fn take_trigger(&mut self, again: &Retransmission, recent: &RangeFrom<u64>) -> Option<Cause> {
        if let Some(at) = self.triggers.iter().position(|trigger| trigger.seq == again.seq) {
            let trigger = self.triggers.remove(at);
            let reaction_ns = again.time_ns.saturating_sub(trigger.time_ns);
            if !trigger.is_rnr && !trigger.is_answered && self.is_plausible(reaction_ns, again.ack_latency_ns)
            {
                self.reaction_ns = Some(self.reaction_ns.map_or(reaction_ns, |known| known.min(reaction_ns)));
            }
            return Some(Cause::Nak);
        }
        // One gap sends a requester back once. A gap downstream of the tap shows only in how soon it does.
        let is_new_gap =
            again.is_passed_fetch && self.episode.is_none_or(|episode| episode.start != again.seq);
        let was_quick = recent.contains(&again.time_ns.saturating_sub(again.silence_ns).max(self.replied_ns));
        let shows = match again.gap_is_visible {
            true => was_quick || !again.was_asked_again,
            false => was_quick && self.triggers.is_empty(),
        };
        match is_new_gap && shows {
            true if self.triggers.iter().all(|trigger| trigger.is_answered || trigger.follows_gap) => {
                Some(Cause::ImpliedNak)
            }
            _ => self.triggers.pop().map(|_| Cause::Nak),
        }
    }

    /// A requester that is still sending can time out too, but only on a packet that has waited.
    fn cause_of_early_retry(&self, again: &Retransmission, recent: &RangeFrom<u64>) -> Cause {
        if !recent.contains(&again.time_ns.saturating_sub(again.waited_ns)) {
            return Cause::Early(IncidentKind::Timeout);
        }
        let episode = self.episode.filter(|episode| recent.contains(&episode.last_ns));
        let was_overtaken = self.overtaken_ns.is_some_and(|time_ns| recent.contains(&time_ns));
        let follows_gap = episode.is_some_and(|episode| {
            self.unanswered.retries() == 0 && (episode.passed_a_gap || again.is_fetch)
        });
        // Of two retries after one NAK and a gap, one is the gap's, if a reply came between them.
        let naks = self.naks_ns.iter().flatten().filter(|time_ns| recent.contains(time_ns)).count();
        let may_be_for_nak = episode.is_some() && naks > usize::from(self.unanswered.retries() == 0);
        let has_only_timed_out = episode.is_none_or(|episode| episode.is_timeout);
        // Nothing but a timer sends a requester back twice with no reply between.
        let is_timer =
            self.unanswered.is_repeated_by(again) || (has_only_timed_out && !again.may_await_responses);
        match again.silence_ns {
            _ if is_timer && again.acked > again.seq => Cause::Early(IncidentKind::ExtraTimeout),
            _ if is_timer => Cause::Early(IncidentKind::Timeout),
            _ if may_be_for_nak && (was_overtaken || again.is_fetch && !follows_gap) => Cause::Either,
            _ if was_overtaken || follows_gap => Cause::ImpliedNak,
            _ if again.is_fetch => Cause::Early(IncidentKind::ImpliedNak),
            SHORTEST_TIMEOUT_NS.. if episode.is_none() && again.acked <= again.seq => {
                Cause::Early(IncidentKind::Timeout)
            }
            _ => Cause::Early(IncidentKind::UnexplainedRetry),
        }
    }
}
