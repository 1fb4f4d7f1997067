//! One requester's PSN sequence as one tap sees it.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_wire::Nak;

use super::Outcome;
use super::retries::Retries;
use super::transit::{Transit, Unanswered};
use crate::{Message, Retry};

/// A message that is sent again this often with no reply has failed.
const HOPELESS_RETRIES: u32 = 3;
/// No packet comes for a message with this many after it, since no queue is that deep.
const OPEN_MESSAGES: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Novelty {
    InOrder,
    Late,
    Again,
}

#[derive(Default)]
pub(super) struct Flow {
    mtu: u16,
    pub qpn: u32,
    pub saw_cm: bool,
    /// By their true first PSN.
    transits: BTreeMap<u64, Transit>,
    lowest_request: Option<u64>,
    /// For each read, atomic or flush, the response that is due next since it was last asked for.
    awaited: BTreeSet<u64>,
    /// One past the highest PSN of a request, of a response, and that a reply covered.
    requests_end: u64,
    responses_end: u64,
    covered: u64,
    replies: u64,
    refused: bool,
    pub retries: Retries,
}

impl Flow {
    pub fn new(mtu: u16) -> Self {
        Self { mtu, ..Self::default() }
    }

    pub fn transit(&mut self, message: &Message) -> &mut Transit {
        self.transits.entry(message.first_psn).or_insert_with(|| Transit::new(*message))
    }

    pub fn see_request(&mut self, message: &Message, psn: u64, retry: Option<Retry>, now: u64) -> Novelty {
        let (mtu, replies, refused, covered) = (self.mtu, self.replies, self.refused, self.covered);
        let acknowledged = message.end_psn() <= self.covered;
        let transit = self.transit(message);
        transit.ended |= acknowledged && !message.op.needs_response();
        transit.refused |= refused && !transit.ended;
        let has_gap = message.op.needs_response()
            && transit.asked_again_from.is_none()
            && transit.first_missing_response().is_some_and(|missing| missing < covered);
        let is_new = transit.see_request(psn, mtu, now);
        if let Some(Retry { serial, .. }) = retry.filter(|_| !is_new) {
            let before = transit.unanswered;
            let retries = if before.replies == replies { before.retries } else { 0 };
            let retries = retries + u32::from(serial != before.last_serial);
            transit.unanswered = Unanswered { retries, last_serial: serial, replies };
        }
        let novelty = novelty(is_new, psn, self.requests_end);
        let end = if message.op.needs_response() { message.end_psn() } else { psn + 1 };
        self.retries.see_request(psn..end, retry, is_new, has_gap, now);
        if message.op.needs_response() {
            self.awaited.extract_if(message.first_psn..message.end_psn(), |_| true).for_each(drop);
            self.awaited.insert(psn);
        }
        self.requests_end = self.requests_end.max(end);
        self.lowest_request = Some(self.lowest_request.map_or(psn, |lowest| lowest.min(psn)));
        novelty
    }

    pub fn see_response(&mut self, message: &Message, psn: u64, is_read_response: bool, now: u64) -> Novelty {
        let is_new = self.transit(message).see_response(psn, is_read_response, now);
        self.see_reply(psn, now);
        self.covered = self.covered.max(psn + 1);
        if self.awaited.remove(&psn) && psn + 1 < message.end_psn() {
            self.awaited.insert(psn + 1);
        }
        let novelty =
            if is_read_response { novelty(is_new, psn, self.responses_end) } else { Novelty::InOrder };
        self.responses_end = self.responses_end.max(psn + 1);
        novelty
    }

    pub fn see_nak(&mut self, nak: Nak, psn: u64, now: u64) {
        self.see_reply(psn, now);
        self.retries.see_nak(psn, now);
        if nak.is_fatal() {
            self.refused = true;
            self.transits.values_mut().for_each(|transit| transit.refused |= !transit.ended);
        }
    }

    /// A reply covers the sends and writes below `covered`.
    pub fn see_reply(&mut self, covered: u64, now: u64) {
        self.replies += 1;
        self.retries.see_reply(covered, self.awaited.range(..covered).next_back().copied(), now);
        let begun = self.transits.range_mut(..covered).rev().map(|(_, transit)| transit);
        for transit in begun.take_while(|transit| transit.message.end_psn() > self.covered) {
            if !transit.message.op.needs_response() && transit.message.end_psn() <= covered {
                transit.cover(now);
            }
        }
        self.covered = self.covered.max(covered);
    }

    /// Gives up a message that can change no more; with `all`, any message.
    pub fn retire(&mut self, all: bool) -> Option<Transit> {
        let (_, transit) =
            (all || self.transits.len() > OPEN_MESSAGES).then(|| self.transits.pop_first())??;
        self.awaited.extract_if(..transit.message.end_psn(), |_| true).for_each(drop);
        Some(transit)
    }

    pub fn outcome(&self, transit: &Transit, sees_replies: bool) -> Outcome {
        let paired = sees_replies && (self.replies > 0 || self.saw_cm);
        let Unanswered { retries, replies, .. } = transit.unanswered;
        let hopeless = self.replies > 0 && replies == self.replies && retries >= HOPELESS_RETRIES;
        let lacks_response =
            transit.message.op.needs_response() && transit.first_missing_response().is_some();
        if transit.refused || hopeless && !transit.ended {
            Outcome::Failed
        } else if !transit.all_requests_seen() || paired && lacks_response {
            Outcome::Incomplete
        } else {
            Outcome::Complete
        }
    }

    /// The requests and the responses of a message that the mirror can be shown to have lost.
    pub fn capture_lost(&self, transit: &Transit) -> (u64, u64) {
        // The CM exchange says where the PSNs start.
        let in_view = if self.saw_cm { 0 } else { self.lowest_request.unwrap_or(u64::MAX) }..self.covered;
        let asked_in_view = transit.message.op.needs_response() && transit.start.is_some();
        let requests = transit.requests.never_seen().filter(|psn| !asked_in_view && in_view.contains(psn));
        let asked_once = transit.message.first_psn..transit.asked_again_from.unwrap_or(u64::MAX);
        // The mirror may have dropped the request as well.
        let is_read = (asked_in_view || in_view.contains(&transit.message.first_psn))
            && transit.message.op == crate::Op::Read;
        let responses = transit.responses.never_seen().filter(|psn| is_read && asked_once.contains(psn));
        (requests.count() as u64, responses.count() as u64)
    }
}

fn novelty(is_new: bool, psn: u64, end_of_seen: u64) -> Novelty {
    match is_new {
        false => Novelty::Again,
        true if psn < end_of_seen => Novelty::Late,
        true => Novelty::InOrder,
    }
}
