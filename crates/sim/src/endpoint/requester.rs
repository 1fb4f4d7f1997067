//! The sending half of a QP.
//!
//! ```text
//!   acknowledged | in flight | to be sent again | never sent |
//!             unacked       next            sent_up_to      tail
//! ```

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rocetap_wire::Nak;

use crate::{Cause, EndpointCounts, Kind, Message, Recovery, Retry, Rules, Transport};

/// The RNR timer code that responders send, and the wait that it stands for.
pub(crate) const RNR_CODE: u8 = 6;
const RNR_WAIT_NS: u64 = 80_000;
const UNLIMITED_RNR_RETRIES: u8 = 7;

pub(crate) struct Requester {
    rules: Rules,
    queue: VecDeque<Message>,
    unacked: u64,
    next: u64,
    sent_up_to: u64,
    tail: u64,
    /// Replies have covered the sends and writes below this.
    covered: u64,
    /// Responses that came ahead of their turn and are kept.
    early: BTreeSet<u64>,
    /// Single packets that selective repeat owes.
    repeats: VecDeque<Retry>,
    retry: Option<Retry>,
    retries: u32,
    resent: BTreeMap<u64, u32>,
    /// These count since the last progress.
    doublings: u32,
    timeouts: u8,
    rnr_naks: u8,
    resume_at: u64,
    deadline: Option<u64>,
    /// Completed messages, for the workload to take.
    pub finished: Vec<Message>,
    pub counts: EndpointCounts,
}

impl Requester {
    pub fn new(rules: Rules, psn: u64) -> Self {
        Self {
            rules,
            queue: VecDeque::new(),
            unacked: psn,
            next: psn,
            sent_up_to: psn,
            tail: psn,
            covered: psn,
            early: BTreeSet::new(),
            repeats: VecDeque::new(),
            retry: None,
            retries: 0,
            resent: BTreeMap::new(),
            doublings: 0,
            timeouts: 0,
            rnr_naks: 0,
            resume_at: 0,
            deadline: None,
            finished: Vec::new(),
            counts: EndpointCounts::default(),
        }
    }

    pub fn post(&mut self, message: Message) {
        let psns = message.bytes.div_ceil(self.rules.mtu.into()).max(1);
        self.queue.push_back(Message { first_psn: self.tail, psns, ..message });
        self.tail += u64::from(psns);
        self.counts.posted += 1;
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// When there is next a packet to send.
    pub fn ready_at(&self) -> Option<u64> {
        let window_open = self.next < self.tail && self.next - self.unacked < u64::from(self.rules.window);
        (!self.counts.failed && (window_open || !self.repeats.is_empty())).then_some(self.resume_at)
    }

    pub fn deadline(&self) -> Option<u64> {
        self.deadline
    }

    /// Only once `ready_at` has come.
    pub fn send(&mut self, now: u64) -> Kind {
        let repeat = self.repeats.pop_front();
        let psn = repeat.map_or(self.next, |retry| retry.from_psn);
        let message = self.queue[self.queue.partition_point(|message| message.end_psn() <= psn)];
        let after = if message.op.needs_response() { message.end_psn() } else { psn + 1 };
        let (mut transmission, mut retry) = (0, None);
        if psn < self.sent_up_to {
            let times = self.resent.entry(psn).or_default();
            *times += 1;
            (transmission, retry) = (*times, repeat.or(self.retry));
            self.counts.resent_packets += 1;
        }
        if repeat.is_none() {
            self.next = after;
            self.sent_up_to = self.sent_up_to.max(after);
        }
        let reliable = self.rules.transport == Transport::Rc;
        let ack_request = reliable
            && (after == message.end_psn()
                || repeat.is_some()
                || (after - message.first_psn).is_multiple_of(self.rules.ack_every.into())
                || after - self.unacked >= u64::from(self.rules.window));
        if reliable {
            self.deadline = self.deadline.or(Some(now + self.timeout_ns()));
        } else {
            self.advance(after, now);
        }
        Kind::Request { message, psn, transmission, retry, ack_request }
    }

    pub fn on_ack(&mut self, psn: u64, now: u64) {
        self.advance(psn + 1, now);
        self.notice_missing_response(psn + 1);
    }

    pub fn on_response(&mut self, psn: u64, now: u64) {
        self.advance(psn, now);
        if psn == self.unacked || psn > self.unacked && self.rules.recovery == Recovery::AnyOrder {
            self.early.insert(psn);
            self.advance(psn, now);
        }
        self.notice_missing_response(psn);
    }

    pub fn on_nak(&mut self, nak: Nak, psn: u64, now: u64) {
        self.advance(psn, now);
        if psn < self.unacked || nak == Nak::Sequence && now < self.resume_at {
            return;
        }
        match nak {
            Nak::Sequence if self.rules.recovery == Recovery::SelectiveRepeat && psn == self.unacked => {
                if psn < self.next {
                    let retry = self.new_retry(Cause::SequenceNak);
                    self.repeats.push_back(retry);
                }
            }
            Nak::Sequence => self.go_back(Cause::SequenceNak),
            Nak::Rnr if self.rnr_naks < self.rules.rnr_retry_limit => {
                self.rnr_naks += u8::from(self.rules.rnr_retry_limit != UNLIMITED_RNR_RETRIES);
                self.resume_at = now + RNR_WAIT_NS;
                self.go_back(Cause::RnrNak);
            }
            _ => self.fail(),
        }
    }

    pub fn tick(&mut self, now: u64) {
        if self.deadline.is_none_or(|deadline| now < deadline) {
            return;
        }
        if self.timeout_ns() < self.ack_timeout_ns() {
            self.doublings += 1;
        } else if self.timeouts == self.rules.retry_limit {
            return self.fail();
        } else {
            self.timeouts += 1;
        }
        self.go_back(Cause::Timeout);
    }

    pub fn fail(&mut self) {
        self.counts.failed = true;
        self.deadline = None;
    }

    fn ack_timeout_ns(&self) -> u64 {
        4096 << self.rules.timeout_exponent
    }

    fn timeout_ns(&self) -> u64 {
        let adaptive_ns = self.rules.first_timeout_ns.map_or(u64::MAX, |first_ns| first_ns << self.doublings);
        adaptive_ns.min(self.ack_timeout_ns())
    }

    /// Takes in a reply that covers the sends and writes below `covered`.
    fn advance(&mut self, covered: u64, now: u64) {
        let remembers = self.rules.recovery == Recovery::AnyOrder;
        self.covered = if remembers { self.covered.max(covered) } else { covered };
        let before = self.unacked;
        while let Some(message) = self.queue.front() {
            if message.op.needs_response() {
                while self.unacked < message.end_psn() && self.early.remove(&self.unacked) {
                    self.unacked += 1;
                }
            } else {
                self.unacked = self.covered.clamp(self.unacked, message.end_psn());
            }
            if self.unacked < message.end_psn() {
                break;
            }
            self.counts.completed += 1;
            self.finished.extend(self.queue.pop_front());
        }
        if self.unacked == before {
            return;
        }
        self.next = self.next.max(self.unacked);
        self.repeats.clear();
        while self.resent.first_key_value().is_some_and(|(&psn, _)| psn < self.unacked) {
            self.resent.pop_first();
        }
        (self.doublings, self.timeouts, self.rnr_naks) = (0, 0, 0);
        self.deadline = (self.unacked < self.next).then(|| now + self.timeout_ns());
    }

    /// A reply that could not move `unacked` up to `covered` has jumped over a response. One gap sends the
    /// requester back once.
    fn notice_missing_response(&mut self, covered: u64) {
        let already_back = self.retry.is_some_and(|retry| retry.from_psn == self.unacked);
        if self.unacked < covered && !already_back && self.rules.recovery != Recovery::AnyOrder {
            self.go_back(Cause::ImpliedNak);
        }
    }

    fn go_back(&mut self, cause: Cause) {
        self.retry = Some(self.new_retry(cause));
        self.next = self.unacked;
        self.repeats.clear();
        self.deadline = None;
    }

    fn new_retry(&mut self, cause: Cause) -> Retry {
        *match cause {
            Cause::SequenceNak => &mut self.counts.sequence_retries,
            Cause::RnrNak => &mut self.counts.rnr_retries,
            Cause::ImpliedNak => &mut self.counts.implied_naks,
            Cause::Timeout => &mut self.counts.timeouts,
        } += 1;
        self.retries += 1;
        Retry { serial: self.retries, cause, from_psn: self.unacked }
    }
}
