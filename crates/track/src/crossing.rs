//! Shows a sink each packet that has crossed the point, so that points can be compared.

use rocetap_wire::{HostPair, Opcode, Psn, Qpn, Syndrome, Transport, Verb};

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

/// By opcode.
static STREAMS: [Stream; 256] = {
    let (mut streams, mut byte) = ([Stream::Unsequenced; 256], 0);
    while byte < streams.len() {
        let opcode = Opcode(byte as u8);
        streams[byte] = match (opcode.transport(), opcode.verb()) {
            (Transport::Reliable, Verb::Acknowledge) => Stream::Acknowledgements,
            (Transport::Reliable, _) if opcode.is_reply() => Stream::Responses,
            (Transport::Reliable, _) => Stream::Requests,
            (Transport::Unreliable | Transport::Datagram, _) => Stream::Unreliable,
            (Transport::None, _) => Stream::Unsequenced,
        };
        byte += 1;
    }
    streams
};

/// A packet, by what is the same at every point. It is none of a mirror's copies.
#[derive(Clone, Copy, Debug)]
pub struct Crossing {
    /// In no network, since tags and tunnels differ from point to point.
    pub hosts: HostPair,
    pub stream: Stream,
    /// Stands for its hosts, QP and stream in this tracker.
    pub flow: u64,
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
        for (nth, arrival) in burst.iter().enumerate().skip(first) {
            let (packet, opcode) = (&arrival.packet, arrival.packet.opcode());
            let stream = STREAMS[usize::from(opcode.0)];
            let flow = arrival.hash ^ stream as u64;
            let is_plain = (copies | retransmissions) >> nth & 1 == 0
                && !packet.congestion_experienced()
                && !(opcode.is_reply() && opcode.is_first());
            if !(is_plain && sink.next_crossing(flow, packet.psn(), arrival.time_ns))
                && copies >> nth & 1 == 0
            {
                self.show_crossing(arrival, (stream, flow), retransmissions >> nth & 1 == 1, sink);
            }
        }
    }

    #[inline(never)]
    fn show_crossing(
        &self,
        arrival: &Arrival<'_>,
        (stream, flow): (Stream, u64),
        is_retransmission: bool,
        sink: &mut impl Sink,
    ) {
        let (packet, hosts) = (&arrival.packet, arrival.packet.hosts());
        if self.cx.watch.ignore_others && !self.cx.watch.matches_hosts(&hosts) {
            return;
        }
        sink.crossing(&Crossing {
            hosts: HostPair::between(hosts.src, hosts.dst),
            stream,
            flow,
            qpn: packet.qpn(),
            psn: packet.psn(),
            time_ns: arrival.time_ns,
            ttl: packet.ip_fields().ttl(),
            is_marked: packet.congestion_experienced(),
            is_retransmission,
            acknowledges: if packet.opcode().is_reply() { self.acknowledged_by(arrival) } else { None },
        });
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
                flow: self.cx.keys.flow(self.cx.keys.hosts(&hosts), Qpn::new(0)) ^ Stream::ArpReplies as u64,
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
