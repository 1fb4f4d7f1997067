//! Packets that have no PSN sequence to follow: datagrams, CNPs and opcodes that are not understood.

use rocetap_wire::{Qpn, Verb, cm};

use crate::arrival::Arrival;
use crate::flow::Flags;
use crate::path::PathId;
use crate::{Message, Op, Outcome, Sink, Tracker};

impl Tracker {
    #[inline(never)]
    pub(crate) fn track_connectionless(&mut self, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let Some(path) = self.path_for(arrival) else { return };
        let (packet, verb) = (&arrival.packet, arrival.packet.opcode.verb());
        // CNPs all look alike, and who knows what a vendor's packets do.
        if self.is_copy(path, arrival, verb != Verb::Send) {
            return self.drop_copy(path);
        }
        let is_message = verb == Verb::Send && packet.qpn != Qpn::MANAGEMENT;
        self.count_packet(path, arrival, if is_message { packet.payload_len } else { 0 });
        match verb {
            Verb::Send if is_message => sink.message(&Message {
                hosts: packet.hosts,
                pair_number: path.bits(),
                qpn: packet.qpn,
                first_psn: packet.psn,
                udp_port: packet.udp_port,
                dscp: packet.dscp(),
                op: Op::Send,
                outcome: Outcome::Complete,
                watched: self.watch.matches_flow(
                    &packet.hosts,
                    [Some(packet.qpn), None],
                    Some(packet.dscp()),
                ),
                bytes: packet.payload_len.into(),
                retransmitted_packets: 0,
                start_ns: arrival.time_ns,
                fct_ns: None,
                ack_latency_ns: None,
            }),
            Verb::Send => {
                if let Some(message) = cm::Message::parse(packet.payload()) {
                    self.manage_connection(path, message, arrival.time_ns, sink);
                }
            }
            Verb::Cnp => self.count_cnp(path, arrival),
            Verb::Vendor => self.tally.frames.vendor_packets += 1,
            _ => self.tally.frames.reserved_packets += 1,
        }
    }

    /// A CNP counts against the traffic that it slows, which runs the other way and often in another class.
    fn count_cnp(&mut self, path: PathId, arrival: &Arrival<'_>) {
        let slowed_flow = self.find(path, arrival.packet.qpn).and_then(|entry| self.flows[entry].peer);
        let flow_dscp = slowed_flow
            .map(|id| &self.flows[id])
            .filter(|flow| flow.is(Flags::STARTED) && flow.next != flow.origin);
        let slowed = self.paths.reverse(path);
        let slowed = &mut self.paths[slowed];
        let dscp = flow_dscp.map(|flow| flow.dscp).or(slowed.marked_dscp).unwrap_or(arrival.packet.dscp());
        slowed.rare.cnps = slowed.rare.cnps.saturating_add(1);
        self.tally.packets.cnps += 1;
        self.tally.by_dscp[usize::from(dscp)].cnps += 1;
    }
}
