//! Shows a sink each packet that has crossed the point, so that points can be compared.

use rocetap_wire::{HostPair, Psn, Qpn, Syndrome, Transport, Verb};

use crate::arrival::Arrival;
use crate::{Sink, Tracker};

/// Packets of one stream to one QP share a sequence of PSNs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    /// Of a reliable connection, as are the next two.
    Requests,
    Responses,
    Acknowledgements,
    /// UC and UD, which nothing acknowledges or repeats.
    Unreliable,
    /// CNPs, and opcodes that are not understood.
    Unsequenced,
    /// No RoCE: they only show the way between two hosts.
    ArpReplies,
}

/// A packet, by what is the same at every point. It is none of a mirror's copies.
#[derive(Clone, Copy, Debug)]
pub struct Crossing {
    /// In no network, since tags and tunnels differ from point to point.
    pub hosts: HostPair,
    pub stream: Stream,
    /// The destination QP.
    pub qpn: Qpn,
    pub psn: Psn,
    pub time_ns: u64,
    pub ttl: u8,
    pub is_marked: bool,
    pub is_retransmission: bool,
    /// The requests to this QP have arrived, up to this one.
    pub acknowledges: Option<(Qpn, Psn)>,
}

/// What tracking has found out about the packets of a burst, with a bit for each.
#[derive(Clone, Copy, Default)]
pub(crate) struct Noted {
    pub copies: u64,
    pub retransmissions: u64,
}

impl Tracker {
    /// These are the packets of `burst` from the `first` on, and have been tracked.
    #[inline(never)]
    pub(crate) fn show_crossings(
        &mut self,
        burst: &[Arrival<'_>],
        first: usize,
        noted: Noted,
        sink: &mut impl Sink,
    ) {
        let Noted { copies, retransmissions } = noted;
        for (nth, arrival) in burst.iter().enumerate().skip(first).filter(|(nth, _)| copies >> nth & 1 == 0) {
            let (packet, opcode) = (&arrival.packet, arrival.packet.opcode());
            let hosts = packet.hosts();
            if self.cx.watch.ignore_others && !self.cx.watch.matches_hosts(&hosts) {
                continue;
            }
            let stream = match opcode.transport() {
                Transport::Reliable if !opcode.is_reply() => Stream::Requests,
                Transport::Reliable if opcode.verb() == Verb::Acknowledge => Stream::Acknowledgements,
                Transport::Reliable => Stream::Responses,
                Transport::Unreliable | Transport::Datagram => Stream::Unreliable,
                Transport::None => Stream::Unsequenced,
            };
            sink.crossing(&Crossing {
                hosts: HostPair::between(hosts.src, hosts.dst),
                stream,
                qpn: packet.qpn(),
                psn: packet.psn(),
                time_ns: arrival.time_ns,
                ttl: packet.ip_fields().ttl(),
                is_marked: packet.congestion_experienced(),
                is_retransmission: retransmissions >> nth & 1 == 1,
                acknowledges: if opcode.is_reply() { self.acknowledged_by(arrival) } else { None },
            });
        }
    }

    fn acknowledged_by(&self, reply: &Arrival<'_>) -> Option<(Qpn, Psn)> {
        let guess = reply.guess.or_else(|| self.cx.flows.index().guess(reply.hash as u32, || ()));
        let flow = self.cx.flows[self.cx.guessed_entry(&Arrival { guess, ..*reply })?].peer?;
        let packet = &reply.packet;
        let is_refused = packet.opcode().verb() == Verb::Acknowledge && packet.syndrome() != Syndrome::Ack;
        Some((self.cx.flows[flow].qpn, Psn::new(packet.psn().get().wrapping_sub(is_refused.into()))))
    }

    #[cold]
    pub(crate) fn show_arp_replies(&mut self, sink: &mut impl Sink) {
        let is_wanted = sink.wants_crossings();
        for (hosts, time_ns) in self.cx.arp_replies.drain(..).filter(|_| is_wanted) {
            sink.crossing(&Crossing {
                hosts,
                stream: Stream::ArpReplies,
                qpn: Qpn::new(0),
                psn: Psn::new(0),
                time_ns,
                ttl: 0,
                is_marked: false,
                is_retransmission: false,
                acknowledges: None,
            });
        }
    }
}
