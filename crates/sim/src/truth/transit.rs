//! One message as one tap sees it.

use super::ranges::Ranges;
use crate::{Message, Op};

#[derive(Default)]
pub(super) struct Crossings {
    pub seen: Ranges,
    /// Dropped by the mirror, whether or not they were seen another time.
    pub missed: Ranges,
}

impl Crossings {
    pub fn never_seen(&self) -> impl Iterator<Item = u64> {
        self.missed.iter().filter(|&psn| !self.seen.contains(psn))
    }
}

pub(super) struct Transit {
    /// A read whose first request went unseen is cut down to the part that was asked for in view.
    pub message: Message,
    pub requests: Crossings,
    pub responses: Crossings,
    /// `None` while no request of it has been seen.
    pub start: Option<u64>,
    pub first_data: Option<u64>,
    last_data: u64,
    /// Data packets that have moved `last_data`.
    crossings: u64,
    last_packet_at: Option<u64>,
    pub ack_latency: Option<u64>,
    /// The lowest PSN from which it was asked for again.
    pub asked_again_from: Option<u64>,
    pub ended: bool,
    pub refused: bool,
    pub retransmitted: u32,
    pub retransmitted_after_end: u32,
    /// The retries that sent it again since the flow's last reply.
    pub unanswered: Unanswered,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Unanswered {
    pub retries: u32,
    pub last_serial: u32,
    /// How many replies the flow had seen when they began.
    pub replies: u64,
}

impl Transit {
    pub fn new(message: Message) -> Self {
        Self {
            message,
            requests: Crossings::default(),
            responses: Crossings::default(),
            start: None,
            first_data: None,
            last_data: 0,
            crossings: 0,
            last_packet_at: None,
            ack_latency: None,
            asked_again_from: None,
            ended: false,
            refused: false,
            retransmitted: 0,
            retransmitted_after_end: 0,
            unanswered: Unanswered::default(),
        }
    }

    /// Whether the packet crosses for the first time.
    pub fn see_request(&mut self, psn: u64, mtu: u16, now: u64) -> bool {
        let (is_first_crossing, needs_response) = (self.start.is_none(), self.message.op.needs_response());
        let is_new = self.requests.seen.insert(psn) && (is_first_crossing || !needs_response);
        self.start.get_or_insert(now);
        if !needs_response {
            self.see_data(is_new, now);
        } else if !is_first_crossing {
            self.asked_again_from = Some(self.asked_again_from.map_or(psn, |from| from.min(psn)));
        } else if psn > self.message.first_psn {
            let (bytes, psns) = (self.message.bytes_from(psn, mtu), (self.message.end_psn() - psn) as u32);
            self.message = Message { first_psn: psn, bytes, psns, ..self.message };
        }
        if needs_response || psn + 1 == self.message.end_psn() {
            self.last_packet_at = Some(now);
        }
        self.count(is_new);
        is_new
    }

    /// Whether the packet crosses for the first time. A repeated atomic ACK is no retransmission.
    pub fn see_response(&mut self, psn: u64, is_read_response: bool, now: u64) -> bool {
        let is_new = self.responses.seen.insert(psn);
        self.count(is_new || !is_read_response);
        if self.ack_latency.is_none() {
            self.ack_latency = self.last_packet_at.map(|sent| now - sent);
        }
        if self.message.op == Op::Read {
            self.see_data(is_new, now);
        }
        let is_last = psn + 1 == self.message.end_psn();
        self.ended |= self.first_missing_response().is_none() && (is_last || self.asked_again_from.is_none());
        is_new
    }

    /// A reply covers this send or write.
    pub fn cover(&mut self, now: u64) {
        self.ended = true;
        self.ack_latency = self.last_packet_at.map(|sent| now - sent);
    }

    pub fn first_missing_response(&self) -> Option<u64> {
        Some(self.responses.seen.first_missing(self.message.first_psn))
            .filter(|&psn| psn < self.message.end_psn())
    }

    pub fn all_requests_seen(&self) -> bool {
        self.message.op.needs_response()
            || self.requests.seen.first_missing(self.message.first_psn) == self.message.end_psn()
    }

    pub fn fct(&self) -> Option<u64> {
        self.first_data.filter(|_| self.crossings > 1).map(|first| self.last_data - first)
    }

    fn see_data(&mut self, is_new: bool, now: u64) {
        if is_new || !self.ended {
            self.first_data.get_or_insert(now);
            self.last_data = now;
            self.crossings += 1;
        }
    }

    fn count(&mut self, is_new: bool) {
        *if self.ended { &mut self.retransmitted_after_end } else { &mut self.retransmitted } +=
            u32::from(!is_new);
    }
}
