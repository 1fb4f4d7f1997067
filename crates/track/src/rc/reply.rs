//! A reply in a form that can wait for its flow to be found.

use rocetap_wire::{Nak, Psn, Syndrome, Verb};

use super::Seq;
use crate::arrival::Arrival;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyKind {
    Ack,
    Nak(Nak),
    AtomicAck,
    Response { first: bool, last: bool, fresh: bool },
}

/// One reply or, in a backlog, a run of consecutive responses to one read.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub kind: ReplyKind,
    pub psn: Psn,
    pub packets: u32,
    /// Of the first packet's payload.
    pub len: u16,
    pub msn: Option<Psn>,
    pub udp_port: u16,
    pub first_ns: u64,
    pub last_ns: u64,
}

impl Reply {
    /// `None` for a reserved syndrome.
    #[inline(always)]
    pub fn of(arrival: &Arrival<'_>) -> Option<Self> {
        let kind = match (arrival.packet.opcode().verb(), arrival.packet.syndrome()) {
            (Verb::ReadResponse, _) => return Some(Self::response(arrival)),
            (Verb::AtomicAcknowledge, _) => ReplyKind::AtomicAck,
            (_, Syndrome::Ack) => ReplyKind::Ack,
            (_, Syndrome::Nak(nak)) => ReplyKind::Nak(nak),
            (_, Syndrome::Reserved) => return None,
        };
        Some(Self { kind, ..Self::response(arrival) })
    }

    #[inline(always)]
    pub fn response(&Arrival { ref packet, time_ns, .. }: &Arrival<'_>) -> Self {
        Self {
            kind: ReplyKind::Response {
                first: packet.opcode().is_first(),
                last: packet.opcode().is_last(),
                fresh: true,
            },
            psn: packet.psn(),
            packets: 1,
            len: packet.payload_len,
            msn: packet.msn(),
            udp_port: packet.udp_port,
            first_ns: time_ns,
            last_ns: time_ns,
        }
    }

    /// One past the PSNs that it covers, if its own is `seq`.
    #[inline]
    pub fn covered(&self, seq: Seq) -> Seq {
        if matches!(self.kind, ReplyKind::Nak(_)) { seq } else { seq + self.packets }
    }

    /// Adds `next` to this run if it continues it.
    pub fn extend(&mut self, next: &Self) -> bool {
        match (&mut self.kind, next.kind) {
            (
                ReplyKind::Response { last, fresh, .. },
                ReplyKind::Response { first: false, last: ends, fresh: alike },
            ) if !*last && *fresh == alike && self.psn.plus(self.packets) == next.psn => {
                (*last, self.packets, self.last_ns) = (ends, self.packets + 1, next.last_ns);
                true
            }
            _ => false,
        }
    }
}
