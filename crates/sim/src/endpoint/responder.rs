//! The answering half of a QP. Its replies leave in the order in which they were decided.

use std::collections::{BTreeMap, VecDeque};

use rocetap_wire::Nak;

use crate::label::Flavor;
use crate::{Kind, Message, Op, Recovery, Rules};

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub message: Message,
    pub psn: u64,
    pub transmission: u32,
    pub ack_request: bool,
}

/// The state of the host at the moment that a request arrives.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub now: u64,
    pub has_receive_buffer: bool,
    pub memory_delay_ns: u64,
}

pub(crate) struct Responder {
    rules: Rules,
    expected: u64,
    msn: u32,
    /// The present gap has had its one NAK.
    gap_reported: bool,
    /// Requests kept from beyond a gap.
    early: BTreeMap<u64, Request>,
    ack_due: Option<u64>,
    /// Each with the time from which it may leave. A read response stands for the rest of its read.
    replies: VecDeque<(u64, Kind)>,
    /// It has sent a fatal NAK.
    pub broken: bool,
    /// Messages received whole, for the workload to take.
    pub delivered: Vec<Message>,
}

impl Responder {
    pub fn new(rules: Rules, psn: u64) -> Self {
        Self {
            rules,
            expected: psn,
            msn: 0,
            gap_reported: false,
            early: BTreeMap::new(),
            ack_due: None,
            replies: VecDeque::new(),
            broken: false,
            delivered: Vec::new(),
        }
    }

    pub fn on_request(&mut self, request: Request, moment: Moment) {
        if request.psn < self.expected {
            return self.on_duplicate(request, moment);
        }
        if request.psn == self.expected {
            let mut next = Some(request);
            while next.is_some_and(|request| self.accept(request, moment)) {
                next = self.early.remove(&self.expected);
            }
            if self.early.is_empty() {
                return;
            }
        } else if self.rules.recovery != Recovery::GoBackN {
            self.early.insert(request.psn, request);
        }
        if !self.gap_reported && self.rules.recovery != Recovery::AnyOrder {
            self.gap_reported = true;
            self.refuse(Nak::Sequence, moment.now);
        }
    }

    pub fn ack_due(&self) -> Option<u64> {
        self.ack_due
    }

    pub fn tick(&mut self, now: u64) {
        if self.ack_due.take_if(|due| *due <= now).is_some() {
            self.replies.push_back((now, Kind::Ack { psn: self.expected - 1, msn: self.msn }));
        }
    }

    /// When the next reply may leave, and whether it carries data.
    pub fn ready_at(&self) -> Option<(u64, bool)> {
        self.replies.front().map(|(at, kind)| (*at, matches!(kind, Kind::Response { .. })))
    }

    pub fn send(&mut self) -> Option<Kind> {
        let (at, kind) = self.replies.pop_front()?;
        if let Kind::Response { message, psn, transmission, msn, .. } = kind
            && psn + 1 < message.end_psn()
        {
            self.replies
                .push_front((at, Kind::Response { message, psn: psn + 1, transmission, first: false, msn }));
        }
        Some(kind)
    }

    /// Takes the expected request, or refuses it and returns false.
    fn accept(&mut self, request: Request, moment: Moment) -> bool {
        let Request { message, psn, .. } = request;
        let needs_buffer = match message.op {
            Op::Send => psn == message.first_psn,
            Op::Write => message.flavor == Flavor::Immediate && psn + 1 == message.end_psn(),
            _ => false,
        };
        if let Some(nak) =
            message.refused.or((needs_buffer && !moment.has_receive_buffer).then_some(Nak::Rnr))
        {
            self.broken = nak.is_fatal();
            self.gap_reported = !self.rules.nak_after_rnr;
            self.early.clear();
            self.refuse(nak, moment.now);
            return false;
        }
        self.gap_reported = false;
        self.expected = if message.op.needs_response() { message.end_psn() } else { psn + 1 };
        if self.expected == message.end_psn() {
            self.msn = self.msn.wrapping_add(1);
            self.delivered.push(message);
        }
        self.answer(request, moment);
        true
    }

    fn on_duplicate(&mut self, request: Request, moment: Moment) {
        if request.message.op == Op::Read && self.rules.recovery == Recovery::GoBackN {
            // The requester will ask again for all that follows, so responses not yet sent are dropped.
            self.replies.retain(
                |(_, kind)| !matches!(kind, Kind::Response { message, .. } if message.end_psn() > request.psn),
            );
        }
        self.answer(request, moment);
    }

    fn answer(&mut self, Request { message, psn, transmission, ack_request }: Request, moment: Moment) {
        if message.op.needs_response() {
            if message.end_psn() == self.expected {
                self.ack_due = None;
            }
            let first = psn == message.first_psn || self.rules.reads_restart;
            let response = Kind::Response { message, psn, transmission, first, msn: self.msn };
            self.replies.push_back((moment.now + moment.memory_delay_ns, response));
        } else if ack_request {
            self.ack_due.get_or_insert(moment.now + self.rules.ack_delay_ns);
        }
    }

    fn refuse(&mut self, nak: Nak, now: u64) {
        self.ack_due = None;
        self.replies.push_back((now, Kind::Nak { nak, psn: self.expected, msn: self.msn }));
    }
}
