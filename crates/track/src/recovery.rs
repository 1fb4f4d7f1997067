//! Tells one going back from the next, and what prompted each.
//!
//! Nothing in a packet marks a retry. A *round* is the retransmissions of one going back: it goes on while
//! PSNs come that it has not had yet, in any order, and ends when one repeats or the requester stalls.

use std::ops::RangeFrom;

use arrayvec::ArrayVec;
use rocetap_wire::Nak;

use crate::IncidentKind;
use crate::copies::Echoes;
use crate::seq::Seq;
use crate::settle::SKEW_NS;

/// A silence shorter than this is never taken to separate two rounds.
pub const SHORTEST_STALL_NS: u64 = 1_000_000;
/// No requester is set to time out sooner.
const SHORTEST_TIMEOUT_NS: u64 = 100_000;
/// A requester gives up after this many timeouts, and all but the last can be lost ahead of the tap.
const MOST_TIMEOUTS: u64 = 8;
/// Until it is measured, the way to the requester is taken to be at most this many times that to the responder.
const FAR_REQUESTER: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Nak,
    ImpliedNak,
    /// Nothing that has crossed the tap, after a stall.
    Silence,
    /// Nothing that has crossed the tap, with no stall; and what it is unless its prompt is recorded later.
    Haste(IncidentKind),
}

#[derive(Clone, Copy)]
struct Prompt {
    seq: Seq,
    is_rnr: bool,
    /// What it asks for has been sent or acknowledged since, at `time_ns`. If the two were only reordered,
    /// the requester still goes back, but within a round trip.
    is_answered: bool,
    time_ns: u64,
}

#[derive(Clone, Copy)]
struct Round {
    start: Seq,
    /// One past its highest PSN, and which of those before that it has had: bit 0 is the highest.
    end: Seq,
    had: u128,
    /// The flow's `next` at its latest packet.
    flow_next: Seq,
    last_ns: u64,
    /// The silence before it, if nothing else prompted it.
    timeout_ns: u64,
    /// It took in a packet that may have begun another going back, after a gap in the responses.
    passed_a_gap: bool,
    /// Its cause, while all its packets have been new to the tap.
    unreported: Option<Cause>,
}

impl Round {
    fn begin(resend: &Resend, cause: Cause) -> Self {
        let mut round = Self {
            start: resend.seq,
            end: resend.seq,
            had: 0,
            flow_next: resend.flow_next,
            last_ns: resend.time_ns,
            timeout_ns: if cause == Cause::Silence { resend.silence_ns } else { 0 },
            passed_a_gap: false,
            unreported: None,
        };
        round.add(resend.seq, resend.end);
        round
    }

    fn goes_on_with(&self, resend: &Resend, is_asked_for: bool, recent: &RangeFrom<u64>) -> bool {
        let (seq, sent_new_data) = (resend.seq, resend.flow_next != self.flow_next);
        let was_over =
            sent_new_data && (self.unreported.is_some() || (self.end >= self.flow_next && seq >= self.end));
        if self.has_had(seq) || was_over || (seq < self.start && is_asked_for) {
            return false;
        }
        // A pause can hold a round up for long, but then it resumes just where it stopped.
        let resumes = seq == self.end && !sent_new_data && resend.acked < seq;
        resumes
            || (recent.contains(&self.last_ns)
                && !(sent_new_data && resend.gap_is_visible && seq != self.end))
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
pub struct Resend {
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
    /// A read, an atomic or a flush.
    pub is_fetch: bool,
    /// A later reply has passed this read or atomic, so the requester may have seen a gap.
    pub is_passed_fetch: bool,
    /// The tap has seen that gap itself.
    pub gap_is_visible: bool,
    pub was_asked_again: bool,
}

/// A going back whose verdict waits for evidence about the capture, or for the flow to be paired.
#[derive(Clone, Copy)]
pub struct Suspect {
    pub seq: Seq,
    pub time_ns: u64,
    /// What it is unless a NAK turns up or the capture is in doubt.
    pub likely: IncidentKind,
    /// The flow had not stalled, so its prompt may yet be recorded: mirrors delay one direction.
    pub is_hasty: bool,
}

#[derive(Clone, Default)]
pub struct Recovery {
    prompts: ArrayVec<Prompt, 6>,
    round: Option<Round>,
    /// From a NAK to the retransmission that it prompted: the round trip from tap to requester.
    reaction_ns: Option<u64>,
    last_rnr: Option<Seq>,
    /// When a response last came behind a later reply.
    overtaken_ns: Option<u64>,
    pub suspects: ArrayVec<Suspect, 8>,
    pub echoes: Echoes,
    pub rounds: u8,
    /// Goings back since the last reply, and the time between the last two.
    pub unanswered: u8,
    pub interval_ns: u64,
    went_back_ns: Option<u64>,
    pub active_ns: u64,
    replied_ns: u64,
    acked: Option<Seq>,
}

impl Recovery {
    /// Whether a going back still waits for a reply, or a NAK for its going back.
    pub fn is_open(&self) -> bool {
        self.unanswered > 0 || self.prompts.iter().any(|prompt| !prompt.is_answered)
    }

    pub fn follows_rnr(&self, seq: Seq) -> bool {
        self.last_rnr == Some(seq)
    }

    pub fn prompt(&mut self, nak: Nak, seq: Seq, time_ns: u64) {
        let is_rnr = nak == Nak::Rnr;
        self.last_rnr = if is_rnr { Some(seq) } else { self.last_rnr };
        self.active_ns = time_ns;
        // From a backlog, or in a delayed direction, a NAK comes after the going back that it explains.
        let explains = |suspect: &Suspect| {
            suspect.time_ns > time_ns
                || (suspect.is_hasty && seq <= suspect.seq && time_ns - suspect.time_ns < SKEW_NS)
        };
        let explained = self.suspects.iter().position(explains).map(|at| self.suspects.remove(at));
        if is_rnr || !self.prompts.iter().any(|prompt| prompt.is_rnr && prompt.seq == seq) {
            if self.prompts.is_full() {
                self.prompts.remove(0);
            }
            self.prompts.push(Prompt { seq, is_rnr, is_answered: explained.is_some(), time_ns });
        }
    }

    fn answer(&mut self, time_ns: u64, answers: impl Fn(Seq) -> bool) {
        for prompt in self.prompts.iter_mut().filter(|prompt| !prompt.is_answered && answers(prompt.seq)) {
            (prompt.is_answered, prompt.time_ns) = (true, time_ns);
        }
    }

    pub fn reply(&mut self, acked: Seq, time_ns: u64) {
        (self.unanswered, self.replied_ns, self.acked) = (0, time_ns, Some(acked));
        self.answer(time_ns, |seq| seq < acked);
    }

    pub fn overtaken_response(&mut self, time_ns: u64) {
        self.overtaken_ns = Some(time_ns);
    }

    /// A first sighting that fills a hole: a retransmission of what was lost ahead of the tap, or reordering.
    pub fn late(&mut self, late: &Resend) {
        let (seq, time_ns, recent) = (late.seq, late.time_ns, self.catch_up(late));
        let has_waited = !recent.contains(&time_ns.saturating_sub(late.waited_ns));
        if has_waited && self.round.is_none_or(|round| !recent.contains(&round.last_ns)) {
            let cause = self.take_cause(late, &recent);
            self.round = Some(Round { unreported: Some(cause), ..Round::begin(late, cause) });
            return;
        }
        if let Some(prompt) = self.prompts.iter().find(|prompt| prompt.seq == seq && !prompt.is_answered) {
            // Reordering makes this too short, and a lost NAK far too long.
            let reaction_ns = time_ns.saturating_sub(prompt.time_ns);
            if self.is_plausible(reaction_ns, late.ack_latency_ns) {
                self.reaction_ns = self.reaction_ns.max(Some(reaction_ns));
            }
        }
        self.answer(time_ns, |asked| asked == seq);
        if let Some(round) = self.round.as_mut().filter(|round| round.end == seq) {
            round.add(seq, late.end);
        }
    }

    fn is_plausible(&self, reaction_ns: u64, ack_latency_ns: u64) -> bool {
        let longest_ns = self
            .reaction_ns
            .map_or(ack_latency_ns.saturating_mul(FAR_REQUESTER), |known| known.saturating_mul(16));
        reaction_ns < longest_ns.max(SHORTEST_STALL_NS)
    }

    fn stall_ns(&self, resend: &Resend) -> u64 {
        let round_trip_ns = resend.ack_latency_ns.saturating_add(self.reaction_ns.unwrap_or(0));
        let timeout_ns = self.round.map_or(0, |round| round.timeout_ns / MOST_TIMEOUTS);
        round_trip_ns.saturating_mul(4).max(timeout_ns).max(SHORTEST_STALL_NS)
    }

    /// Drops the prompts that are spent, and returns the times that are no stall ago.
    fn catch_up(&mut self, resend: &Resend) -> RangeFrom<u64> {
        let recent = resend.time_ns.saturating_sub(self.stall_ns(resend))..;
        self.active_ns = resend.time_ns;
        // An ACK that completes a lone message does not come by here.
        if self.acked.replace(resend.acked).is_some_and(|acked| acked < resend.acked) {
            self.reply(resend.acked, resend.time_ns.saturating_sub(resend.silence_ns));
        }
        self.prompts.retain(|prompt| !prompt.is_answered || recent.contains(&prompt.time_ns));
        recent
    }

    /// Returns the cause if this retransmission is the first of a going back.
    pub fn resend(&mut self, resend: &Resend) -> Option<Cause> {
        let (seq, time_ns, recent) = (resend.seq, resend.time_ns, self.catch_up(resend));
        let is_asked_for = self.prompts.iter().any(|prompt| prompt.seq == seq);
        let cause =
            match self.round.as_mut().filter(|round| round.goes_on_with(resend, is_asked_for, &recent)) {
                Some(round) => {
                    round.passed_a_gap |= resend.is_passed_fetch;
                    round.add(seq, resend.end);
                    (round.flow_next, round.last_ns) = (resend.flow_next, time_ns);
                    let unreported = round.unreported.take();
                    self.answer(time_ns, |asked| asked <= seq);
                    unreported?
                }
                None => {
                    let cause = self.take_cause(resend, &recent);
                    self.round = Some(Round::begin(resend, cause));
                    cause
                }
            };
        self.interval_ns = self.went_back_ns.replace(time_ns).map_or(0, |last| time_ns.saturating_sub(last));
        self.rounds = self.rounds.checked_add(1).unwrap_or(1);
        self.unanswered = self.unanswered.saturating_add(1);
        Some(cause)
    }

    fn take_cause(&mut self, resend: &Resend, recent: &RangeFrom<u64>) -> Cause {
        let has_stalled = !recent.contains(&resend.time_ns.saturating_sub(resend.silence_ns));
        let cause = self.take_prompt(resend, recent).unwrap_or_else(|| match has_stalled {
            true => Cause::Silence,
            false => self.cause_of_haste(resend, recent),
        });
        if has_stalled {
            // The requester has acted on all that it is going to.
            self.prompts.clear();
        }
        cause
    }

    fn take_prompt(&mut self, resend: &Resend, recent: &RangeFrom<u64>) -> Option<Cause> {
        if let Some(at) = self.prompts.iter().position(|prompt| prompt.seq == resend.seq) {
            let prompt = self.prompts.remove(at);
            let reaction_ns = resend.time_ns.saturating_sub(prompt.time_ns);
            if !prompt.is_rnr && !prompt.is_answered && self.is_plausible(reaction_ns, resend.ack_latency_ns)
            {
                self.reaction_ns = Some(self.reaction_ns.map_or(reaction_ns, |known| known.min(reaction_ns)));
            }
            return Some(Cause::Nak);
        }
        // One gap sends a requester back once. A gap behind the tap shows only in how soon it does.
        let is_new_gap = resend.is_passed_fetch && self.round.is_none_or(|round| round.start != resend.seq);
        let was_prompt =
            recent.contains(&resend.time_ns.saturating_sub(resend.silence_ns).max(self.replied_ns));
        let shows = match resend.gap_is_visible {
            true => was_prompt || !resend.was_asked_again,
            false => was_prompt && self.prompts.is_empty(),
        };
        if is_new_gap && shows { Some(Cause::ImpliedNak) } else { self.prompts.pop().map(|_| Cause::Nak) }
    }

    /// A requester that is still sending can time out too, but only on a packet that has waited.
    fn cause_of_haste(&self, resend: &Resend, recent: &RangeFrom<u64>) -> Cause {
        if !recent.contains(&resend.time_ns.saturating_sub(resend.waited_ns)) {
            return Cause::Haste(IncidentKind::Timeout);
        }
        let round = self.round.filter(|round| recent.contains(&round.last_ns));
        let follows_gap = self.overtaken_ns.is_some_and(|time_ns| recent.contains(&time_ns))
            || round.is_some_and(|round| self.unanswered == 0 && (round.passed_a_gap || resend.is_fetch));
        match resend.silence_ns {
            _ if follows_gap => Cause::ImpliedNak,
            _ if resend.is_fetch => Cause::Haste(IncidentKind::ImpliedNak),
            SHORTEST_TIMEOUT_NS.. if round.is_none() && resend.acked <= resend.seq => {
                Cause::Haste(IncidentKind::Timeout)
            }
            _ => Cause::Haste(IncidentKind::UnexplainedRetry),
        }
    }
}
