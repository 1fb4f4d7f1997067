//! One requester's retries as one tap sees them, and which of them that tap cannot know the cause of.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::ops::Range;

use serde::Serialize;

use crate::{Cause, Retry};

/// A retry of which a packet is a retransmission at this tap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryTruth {
    /// The responder, and its QP.
    pub dst: IpAddr,
    pub qpn: u32,
    /// When each of those packets crossed.
    pub times_ns: Vec<u64>,
    pub cause: Cause,
    pub ambiguity: Option<Ambiguity>,
}

/// Each is described at the field of [`Ambiguities`] that counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ambiguity {
    NoReply,
    TimeoutAfterTrigger,
    RacedTimeout,
    Delayed,
    Blurred,
    HiddenTrigger,
}

/// The retries that show at a tap and whose cause it cannot know. Each counts under the first that fits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Ambiguities {
    /// No reply of the flow ever crossed, so the tap could be blind to them.
    pub retries_with_no_reply: u64,
    /// A NAK or a gap in the responses crossed first, and the requester lost or ignored it.
    pub prompted_timeouts: u64,
    /// The timer ran out just as something else happened that sends a requester back.
    pub raced_timeouts: u64,
    /// A gap sent the requester back, but it was slowed or paused for as long as a timeout can take.
    pub delayed_retries: u64,
    /// The PSNs did not step back here, or packets of two retries were mixed.
    pub blurred_retries: u64,
    /// The NAK or the gap that sent the requester back did not show here, or another one did too.
    pub hidden_prompts: u64,
}

impl Ambiguities {
    pub fn total(&self) -> u64 {
        self.retries_with_no_reply
            + self.prompted_timeouts
            + self.raced_timeouts
            + self.delayed_retries
            + self.blurred_retries
            + self.hidden_prompts
    }

    pub(super) fn add(&mut self, ambiguity: Ambiguity) {
        *match ambiguity {
            Ambiguity::NoReply => &mut self.retries_with_no_reply,
            Ambiguity::TimeoutAfterTrigger => &mut self.prompted_timeouts,
            Ambiguity::RacedTimeout => &mut self.raced_timeouts,
            Ambiguity::Delayed => &mut self.delayed_retries,
            Ambiguity::Blurred => &mut self.blurred_retries,
            Ambiguity::HiddenTrigger => &mut self.hidden_prompts,
        } += 1;
    }
}

/// A tap cannot see how far away the requester is, so it must allow this long for a reaction.
const REACTION_NS: u64 = 1_000_000;
/// No packet comes of a retry with this many after it.
const OPEN_RETRIES: usize = 1024;

pub(super) struct Shown {
    serial: u32,
    /// Of its first packet to cross.
    psn: u64,
    start_ns: u64,
    /// The requester had not fallen silent.
    was_sending: bool,
    pub cause: Cause,
    pub ambiguity: Option<Ambiguity>,
    /// Of its packets that were retransmissions here. With none, it does not count.
    pub times_ns: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Retries {
    /// The highest PSN that a NAK, and that a missing response, has asked for since the last retry.
    nak_trigger: Option<u64>,
    gap_trigger: Option<u64>,
    /// What NAKs have asked for and has not crossed since.
    unanswered_naks: BTreeSet<u64>,
    /// When a NAK or a packet of a retry last crossed.
    trouble_ns: Option<u64>,
    request_ns: Option<u64>,
    /// One past the PSNs of the request that crossed last.
    position: u64,
    /// One past what replies have covered, and when the last one crossed.
    replied: Option<(u64, u64)>,
    /// Each of which a packet has crossed, oldest first.
    crossed: VecDeque<Shown>,
}

impl Retries {
    pub fn see_nak(&mut self, psn: u64, now: u64) {
        (self.nak_trigger, self.trouble_ns) = (self.nak_trigger.max(Some(psn)), Some(now));
        self.unanswered_naks.insert(psn);
        // A mirror that delays replies shows a retry that a NAK triggered in just this way.
        let recent = self.crossed.iter_mut().rev().take_while(|shown| now - shown.start_ns < REACTION_NS);
        for shown in
            recent.filter(|shown| shown.cause == Cause::Timeout && shown.was_sending && psn <= shown.psn)
        {
            shown.ambiguity.get_or_insert(Ambiguity::RacedTimeout);
        }
    }

    /// `gap` is the highest response that the reply has passed.
    pub fn see_reply(&mut self, covered: u64, gap: Option<u64>, now: u64) {
        self.gap_trigger = self.gap_trigger.max(gap);
        self.replied = Some((self.replied.map_or(covered, |(before, _)| before.max(covered)), now));
    }

    /// `has_gap` if it is the first to ask again for a response that was missing here behind a later reply.
    pub fn see_request(
        &mut self,
        psns: Range<u64>,
        retry: Option<Retry>,
        is_new: bool,
        has_gap: bool,
        now: u64,
    ) {
        if let Some(retry) = retry {
            let at = self.crossed.partition_point(|shown| shown.serial < retry.serial);
            if self.crossed.get(at).is_none_or(|shown| shown.serial != retry.serial) {
                self.crossed.insert(at, self.begin(retry, psns.start, has_gap, now));
                if retry.cause == Cause::Timeout && !self.crossed[at].was_sending {
                    self.unanswered_naks.clear();
                }
                if at + 1 == self.crossed.len() {
                    (self.nak_trigger, self.gap_trigger) = (None, None);
                }
            }
            let is_overtaken = at + 1 < self.crossed.len();
            let shown = &mut self.crossed[at];
            // A packet that was new here has overtaken the rest, and ended the silence.
            let hides_stall =
                shown.cause == Cause::Timeout && shown.times_ns.is_empty() && psns.start < shown.psn;
            let is_blurred = is_overtaken || hides_stall;
            if !is_new {
                shown.times_ns.push(now);
                shown.ambiguity = shown.ambiguity.or(is_blurred.then_some(Ambiguity::Blurred));
            }
            self.trouble_ns = Some(now);
        }
        self.unanswered_naks.remove(&psns.start);
        (self.position, self.request_ns) = (psns.end, Some(now));
    }

    fn begin(&self, Retry { serial, cause, from_psn }: Retry, psn: u64, has_gap: bool, now: u64) -> Shown {
        let is_recent = |time_ns: Option<u64>| time_ns.is_some_and(|time_ns| now - time_ns < REACTION_NS);
        let stands = |trigger: Option<u64>| trigger.is_some_and(|asked| asked >= from_psn);
        let (nak, gap) = (stands(self.nak_trigger), stands(self.gap_trigger));
        let was_sending = is_recent(self.request_ns);
        let was_answered = self
            .replied
            .is_some_and(|(covered, at)| covered > from_psn && (was_sending || is_recent(Some(at))));
        let ambiguity = match cause {
            Cause::Timeout if has_gap || stands(self.unanswered_naks.last().copied()) => {
                Some(Ambiguity::TimeoutAfterTrigger)
            }
            Cause::Timeout if is_recent(self.trouble_ns) || was_answered => Some(Ambiguity::RacedTimeout),
            Cause::Timeout => {
                (psn == self.position && self.trouble_ns >= self.request_ns).then_some(Ambiguity::Blurred)
            }
            Cause::ImpliedNak if !was_sending && !is_recent(self.replied.map(|(_, at)| at)) => {
                Some(Ambiguity::Delayed)
            }
            _ if psn >= self.position => Some(Ambiguity::Blurred),
            Cause::ImpliedNak => (nak || !gap).then_some(Ambiguity::HiddenTrigger),
            Cause::SequenceNak | Cause::RnrNak => (!nak).then_some(Ambiguity::HiddenTrigger),
        };
        Shown { serial, psn, start_ns: now, was_sending, cause, ambiguity, times_ns: Vec::new() }
    }

    /// Gives up a retry that can change no more; with `all`, any retry.
    pub fn retire(&mut self, all: bool) -> Option<Shown> {
        let shown = (all || self.crossed.len() > OPEN_RETRIES).then(|| self.crossed.pop_front())??;
        self.unanswered_naks.retain(|&psn| psn >= shown.psn);
        Some(Shown {
            ambiguity: self.replied.is_none().then_some(Ambiguity::NoReply).or(shown.ambiguity),
            ..shown
        })
    }
}
