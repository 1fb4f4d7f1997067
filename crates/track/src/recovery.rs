//! Tells one going back from the next, and what prompted each.
//!
//! Nothing in a packet marks a retry. A *round* is the retransmissions of one going back: it goes on while
//! PSNs come that it has not had yet, in any order, and ends when one repeats or the requester stalls.

use std::ops::RangeFrom;

use arrayvec::ArrayVec;
use rocetap_wire::Nak;

use crate::IncidentKind;
use crate::seq::Seq;
use crate::settle::SKEW_NS;

/// A silence shorter than this is never taken to separate two rounds.
pub const SHORTEST_STALL_NS: u64 = 1_000_000;
/// Until it is measured, the way to the requester is taken to be at most this many times that to the responder.
const FAR_REQUESTER: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Nak,
    ImpliedNak,
    /// Nothing that has crossed the tap, after a stall.
    Silence,
    /// Nothing that has crossed the tap, with no stall.
    Haste,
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
    start_ns: u64,
    last_ns: u64,
    /// The silence before it, if nothing else prompted it.
    timeout_ns: u64,
    /// It took in a packet that may have begun another going back, after a gap in the responses.
    passed_a_gap: bool,
}

impl Round {
    fn begin(resend: &Resend, cause: Cause) -> Self {
        let mut round = Self {
            start: resend.seq,
            end: resend.seq,
            had: 0,
            flow_next: resend.flow_next,
            start_ns: resend.time_ns,
            last_ns: resend.time_ns,
            timeout_ns: if cause == Cause::Silence { resend.silence_ns } else { 0 },
            passed_a_gap: false,
        };
        round.add(resend.seq, resend.end);
        round
    }

    fn goes_on_with(&self, resend: &Resend, is_asked_for: bool, recent: &RangeFrom<u64>) -> bool {
        let (seq, sent_new_data) = (resend.seq, resend.flow_next != self.flow_next);
        let was_over = sent_new_data && self.end >= self.flow_next && seq >= self.end;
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

/// A request seen again, and the state of its flow.
pub struct Resend {
    pub seq: Seq,
    pub end: Seq,
    pub time_ns: u64,
    pub flow_next: Seq,
    pub acked: Seq,
    /// Since the flow's previous request.
    pub silence_ns: u64,
    pub ack_latency_ns: u64,
    /// A read, an atomic or a flush.
    pub is_fetch: bool,
    /// A later reply has passed this read or atomic, so the requester may have seen a gap.
    pub is_passed_fetch: bool,
    /// The tap has seen that gap itself.
    pub gap_is_visible: bool,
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
    /// When a stall last ended in a late packet, and how long it had been.
    stall_before_late: (u64, u64),
    pub suspects: ArrayVec<Suspect, 8>,
    pub rounds: u8,
    /// Goings back since the last reply, and the time between the last two.
    pub unanswered: u8,
    pub interval_ns: u64,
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
            let may_be_prompted =
                suspect.is_hasty && (suspect.seq == seq || suspect.likely != IncidentKind::ImpliedNak);
            suspect.time_ns > time_ns || (may_be_prompted && time_ns - suspect.time_ns < SKEW_NS)
        };
        if let Some(explained) = self.suspects.iter().position(explains) {
            self.suspects.remove(explained);
        } else if is_rnr || !self.prompts.iter().any(|prompt| prompt.is_rnr && prompt.seq == seq) {
            if self.prompts.is_full() {
                self.prompts.remove(0);
            }
            self.prompts.push(Prompt { seq, is_rnr, is_answered: false, time_ns });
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

    /// A first sighting that fills a hole: a retransmission of what was lost ahead of the tap, or reordering.
    pub fn late(&mut self, seq: Seq, end: Seq, time_ns: u64, silence_ns: u64, ack_latency_ns: u64) {
        self.stall_before_late = (time_ns, self.silence_before(time_ns, silence_ns));
        if let Some(prompt) = self.prompts.iter().find(|prompt| prompt.seq == seq && !prompt.is_answered) {
            // Reordering makes this too short, and a lost NAK far too long.
            let reaction_ns = time_ns.saturating_sub(prompt.time_ns);
            if self.is_plausible(reaction_ns, ack_latency_ns) {
                self.reaction_ns = self.reaction_ns.max(Some(reaction_ns));
            }
        }
        self.answer(time_ns, |asked| asked == seq);
        if let Some(round) = self.round.as_mut().filter(|round| round.end == seq) {
            round.add(seq, end);
        }
    }

    /// The silence before a going back, whose first packets may have been new to the tap.
    pub fn silence_before(&self, time_ns: u64, silence_ns: u64) -> u64 {
        match self.stall_before_late {
            (late_ns, stall_ns) if time_ns.saturating_sub(late_ns) <= silence_ns => stall_ns.max(silence_ns),
            _ => silence_ns,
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
        let half_timeout_ns = self.round.map_or(0, |round| round.timeout_ns / 2);
        let stall_ns = round_trip_ns.saturating_mul(4).max(SHORTEST_STALL_NS);
        if half_timeout_ns > SHORTEST_STALL_NS { half_timeout_ns } else { stall_ns }
    }

    /// Returns the cause if this retransmission is the first of a going back.
    pub fn resend(&mut self, resend: &Resend) -> Option<Cause> {
        let (seq, time_ns) = (resend.seq, resend.time_ns);
        let recent = time_ns.saturating_sub(self.stall_ns(resend))..;
        self.active_ns = time_ns;
        // An ACK that completes a lone message does not come by here.
        if self.acked.replace(resend.acked).is_some_and(|acked| acked < resend.acked) {
            self.reply(resend.acked, time_ns.saturating_sub(resend.silence_ns));
        }
        self.prompts.retain(|prompt| !prompt.is_answered || recent.contains(&prompt.time_ns));
        let asked_for = self.prompts.iter().position(|prompt| prompt.seq == seq);
        if let Some(round) =
            self.round.as_mut().filter(|round| round.goes_on_with(resend, asked_for.is_some(), &recent))
        {
            round.passed_a_gap |= resend.is_passed_fetch;
            round.add(seq, resend.end);
            (round.flow_next, round.last_ns) = (resend.flow_next, time_ns);
            self.answer(time_ns, |asked| asked <= seq);
            return None;
        }
        let cause = self.take_cause(resend, asked_for, &recent);
        if resend.silence_ns > time_ns.saturating_sub(recent.start) {
            // After a stall, the requester has acted on all that it is going to.
            self.prompts.clear();
        }
        self.interval_ns = self.round.map_or(0, |round| time_ns.saturating_sub(round.start_ns));
        self.round = Some(Round::begin(resend, cause));
        self.rounds = self.rounds.checked_add(1).unwrap_or(1);
        self.unanswered = self.unanswered.saturating_add(1);
        Some(cause)
    }

    fn take_cause(&mut self, resend: &Resend, asked_for: Option<usize>, recent: &RangeFrom<u64>) -> Cause {
        if let Some(prompt) = asked_for.map(|at| self.prompts.remove(at)) {
            let reaction_ns = resend.time_ns.saturating_sub(prompt.time_ns);
            if !prompt.is_rnr && !prompt.is_answered && self.is_plausible(reaction_ns, resend.ack_latency_ns)
            {
                self.reaction_ns = Some(self.reaction_ns.map_or(reaction_ns, |known| known.min(reaction_ns)));
            }
            return Cause::Nak;
        }
        // One gap sends a requester back once. A gap behind the tap shows only in how soon it does.
        let is_new_gap = resend.is_passed_fetch && self.round.is_none_or(|round| round.start != resend.seq);
        let quiet_ns = resend.silence_ns.min(resend.time_ns.saturating_sub(self.replied_ns));
        let was_prompt = recent.contains(&resend.time_ns.saturating_sub(quiet_ns))
            || (self.reaction_ns.is_none() && quiet_ns / FAR_REQUESTER < resend.ack_latency_ns);
        if is_new_gap && (resend.gap_is_visible || (was_prompt && self.prompts.is_empty())) {
            return Cause::ImpliedNak;
        }
        if self.prompts.pop().is_some() {
            return Cause::Nak;
        }
        match self.round.filter(|round| self.unanswered == 0 && recent.contains(&round.start_ns)) {
            Some(round) if round.passed_a_gap || resend.is_fetch => Cause::ImpliedNak,
            _ if recent.contains(&resend.time_ns.saturating_sub(resend.silence_ns)) => Cause::Haste,
            _ => Cause::Silence,
        }
    }
}
