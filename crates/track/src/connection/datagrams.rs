//! Packets that have no PSN sequence to follow: datagrams, CNPs and opcodes that are not understood.

use rocetap_wire::{Qpn, Verb, cm};

use crate::arrival::Arrival;
use crate::context::{Context, count};
use crate::table::{Flags, HostPairId};
use crate::{Message, Op, Outcome, PacketKind, Sink, watch};

/// Counts the packet, and returns the CM message that it carries, if any.
pub fn track_datagram(
    cx: &mut Context,
    host_pair: HostPairId,
    arrival: &Arrival<'_>,
    sink: &mut impl Sink,
) -> Option<cm::Message> {
    let (packet, verb) = (&arrival.packet, arrival.packet.opcode().verb());
    let is_message = verb == Verb::Send && packet.qpn() != Qpn::MANAGEMENT;
    cx.count_packet(host_pair, arrival, if is_message { packet.payload_len } else { 0 });
    let slowed = if verb == Verb::Cnp { count_cnp(cx, host_pair, arrival) } else { None };
    if !cx.watch.rules.is_empty() {
        let kind = match verb {
            _ if is_message => PacketKind::Data,
            Verb::Cnp => PacketKind::Cnp,
            _ => PacketKind::Other,
        };
        watch::report_datagram(cx, arrival, kind, slowed, sink);
    }
    match verb {
        Verb::Send if is_message => sink.message(&Message {
            hosts: packet.hosts(),
            pair_number: host_pair.bits(),
            qpn: packet.qpn(),
            first_psn: packet.psn(),
            udp_port: packet.udp_port,
            traffic_class: packet.traffic_class(),
            mtu_log2: 0,
            is_answered: false,
            op: Op::Send,
            outcome: Outcome::Complete,
            watched: cx.watch.matches_flow(&packet.hosts(), [Some(packet.qpn()), None], Some(packet.dscp())),
            bytes: packet.payload_len.into(),
            retransmitted_packets: 0,
            start_ns: arrival.time_ns,
            fct_ns: None,
            ack_latency_ns: None,
        }),
        Verb::Send => return cm::Message::parse(packet.payload()),
        Verb::Cnp => {}
        Verb::Vendor => cx.tally.frames.vendor_packets += 1,
        _ => cx.tally.frames.reserved_packets += 1,
    }
    None
}

/// A CNP counts against the traffic that it slows, which runs the other way and often in another class. Gives
/// that traffic's QP, if it is known.
pub fn count_cnp(cx: &mut Context, host_pair: HostPairId, arrival: &Arrival<'_>) -> Option<Qpn> {
    let entry = cx.flows.find(arrival.hash as u32, host_pair, arrival.packet.qpn());
    let slowed_flow = (entry.and_then(|entry| cx.flows[entry].peer))
        .map(|id| &cx.flows[id])
        .filter(|flow| flow.is(Flags::STARTED) && flow.next != flow.origin);
    let slowed = cx.host_pairs.reverse(host_pair);
    let dscp = slowed_flow
        .map(|flow| flow.dscp())
        .or(cx.host_pairs[slowed].marked_dscp)
        .unwrap_or(arrival.packet.dscp());
    let qpn = slowed_flow.map(|flow| flow.qpn);
    count!(cx, slowed, cnps, 1);
    cx.tally.by_dscp[usize::from(dscp)].cnps += 1;
    qpn
}
