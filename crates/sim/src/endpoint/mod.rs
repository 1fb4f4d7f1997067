//! One end of a connection: a requester and a responder that share a rate and a fate.

mod pace;
mod requester;
mod responder;

use pace::Pace;
pub(crate) use requester::RNR_CODE;
use requester::Requester;
pub(crate) use responder::Moment;
use responder::{Request, Responder};

use crate::{Kind, Rules, Transport};

/// At most one CNP per QP in this time.
const CNP_GAP_NS: u64 = 50_000;

/// What an end is called on the wire.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub host: u32,
    pub qpn: u32,
    pub start_psn: u32,
    pub udp_port: u16,
}

pub(crate) struct Endpoint {
    transport: Transport,
    pub requester: Requester,
    pub responder: Responder,
    pub pace: Pace,
    next_cnp_at: u64,
    /// It is in its NIC's round.
    pub queued: bool,
    /// The earliest wake-up that is scheduled.
    pub wake_at: Option<u64>,
}

impl Endpoint {
    pub fn new(rules: Rules, own: Identity, peer: Identity) -> Self {
        Self {
            transport: rules.transport,
            requester: Requester::new(rules, own.start_psn.into()),
            responder: Responder::new(rules, peer.start_psn.into()),
            pace: Pace::FULL,
            next_cnp_at: 0,
            queued: false,
            wake_at: None,
        }
    }

    pub fn receive(&mut self, kind: Kind, moment: Moment) {
        let now = moment.now;
        match kind {
            _ if self.requester.counts.failed => {}
            Kind::Request { message, psn, transmission, ack_request, .. }
                if self.transport == Transport::Rc =>
            {
                self.responder.on_request(Request { message, psn, transmission, ack_request }, moment);
                if self.responder.broken {
                    self.requester.fail();
                }
            }
            Kind::Response { psn, .. } => self.requester.on_response(psn, now),
            Kind::Ack { psn, .. } => self.requester.on_ack(psn, now),
            Kind::Nak { nak, psn, .. } => self.requester.on_nak(nak, psn, now),
            Kind::Cnp => self.pace.on_cnp(now),
            Kind::Request { .. } | Kind::Cm(_) => {}
        }
    }

    /// Whether a marked packet that arrives now draws a CNP.
    pub fn notifies(&mut self, now: u64) -> bool {
        let due = now >= self.next_cnp_at;
        if due {
            self.next_cnp_at = now + CNP_GAP_NS;
        }
        due
    }

    pub fn tick(&mut self, now: u64) {
        self.requester.tick(now);
        self.responder.tick(now);
    }

    pub fn next_timer(&self) -> Option<u64> {
        self.requester.deadline().into_iter().chain(self.responder.ack_due()).min()
    }

    pub fn ready_at(&self) -> Option<u64> {
        self.reply_at().into_iter().chain(self.request_at()).min()
    }

    pub fn send(&mut self, now: u64) -> Option<Kind> {
        if self.reply_at().is_some_and(|at| at <= now) {
            return self.responder.send();
        }
        self.request_at().is_some_and(|at| at <= now).then(|| self.requester.send(now))
    }

    fn reply_at(&self) -> Option<u64> {
        self.responder.ready_at().map(|(at, is_data)| if is_data { at.max(self.pace.next_at) } else { at })
    }

    fn request_at(&self) -> Option<u64> {
        self.requester.ready_at().map(|at| at.max(self.pace.next_at))
    }
}
