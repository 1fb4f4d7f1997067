//! The watch list of maintenance mode, and the per-packet reports of the flows that are watched or faulty.

use ipnet::IpNet;
use rocetap_wire::{Endpoint, HostPair, Qpn};

use crate::arrival::Arrival;
use crate::context::Context;
use crate::table::{Flags, Flow, Id};
use crate::{PacketKind, Sink, TracedPacket};

/// When many flows lose packets, their traces must not crowd messages out of the sink.
const TRACES_PER_SECOND: u32 = 1000;

/// Matches a flow when every part that is given does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchRule {
    /// Either end.
    pub host: Option<IpNet>,
    /// The other end.
    pub peer: Option<IpNet>,
    /// The QP at either end of the connection.
    pub qpn: Option<Qpn>,
    pub dscp: Option<u8>,
    pub vni: Option<u32>,
}

impl WatchRule {
    fn matches_hosts(&self, hosts: &HostPair) -> bool {
        let within = |net: Option<IpNet>, addr: Endpoint| net.is_none_or(|net| net.contains(&addr.ip()));
        let ends = |host, peer| within(self.host, host) && within(self.peer, peer);
        self.vni.is_none_or(|vni| hosts.vni.get() == Some(vni))
            && (ends(hosts.src, hosts.dst) || ends(hosts.dst, hosts.src))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Watch {
    pub rules: Vec<WatchRule>,
    /// Skips the host pairs that no rule can match. Within a pair that one can, every flow is still
    /// tracked: replies name another QP than their requests, and may use another DSCP.
    pub ignore_others: bool,
}

impl Watch {
    /// Whether a flow between these hosts, in either direction, can be watched.
    pub fn matches_hosts(&self, hosts: &HostPair) -> bool {
        self.rules.iter().any(|rule| rule.matches_hosts(hosts))
    }

    pub(crate) fn matches_flow(&self, hosts: &HostPair, qpns: [Option<Qpn>; 2], dscp: Option<u8>) -> bool {
        self.rules.iter().any(|rule| {
            rule.qpn.is_none_or(|qpn| qpns.contains(&Some(qpn)))
                && rule.dscp.is_none_or(|wanted| Some(wanted) == dscp)
                && rule.matches_hosts(hosts)
        })
    }
}

/// Brings a flow's flag up to date with the list.
#[inline]
pub fn apply(cx: &mut Context, id: Id) {
    let flow = &cx.flows[id];
    let watched = !cx.watch.rules.is_empty() && {
        let qpns = [Some(flow.qpn), flow.peer.map(|peer| cx.flows[peer].qpn)];
        cx.watch.matches_flow(&cx.host_pairs[flow.host_pair].hosts, qpns, Some(flow.dscp()))
    };
    cx.flows[id].flags.set(Flags::WATCHED, watched);
}

/// How many traces were started in the current second.
#[derive(Default)]
pub struct TraceBudget {
    second: u64,
    started: u32,
}

impl TraceBudget {
    /// Reports the flow's next packets, so that an incident can be drawn.
    pub fn start(&mut self, flow: &mut Flow, now_ns: u64) {
        if std::mem::replace(&mut self.second, now_ns >> 30) != self.second {
            self.started = 0;
        }
        if self.started < TRACES_PER_SECOND {
            self.started += 1;
            flow.flags |= Flags::TRACED;
            flow.traced_packets_left = u8::MAX;
        }
    }
}

#[inline(never)]
pub fn report_packet(
    cx: &mut Context,
    id: Id,
    arrival: &Arrival<'_>,
    kind: PacketKind,
    sink: &mut impl Sink,
) {
    let flow = &mut cx.flows[id];
    flow.traced_packets_left = flow.traced_packets_left.saturating_sub(1);
    flow.flags.set(Flags::TRACED, flow.traced_packets_left > 0);
    let (traced, headers) = TracedPacket::of(&arrival.packet, arrival.frame, arrival.time_ns);
    let (hosts, is_reply) = (cx.host_pairs[flow.host_pair].hosts, arrival.packet.opcode().is_reply());
    let watched = flow.is(Flags::WATCHED);
    sink.traced_packet(&TracedPacket { hosts, qpn: flow.qpn, kind, watched, is_reply, ..traced }, headers);
}

/// Reports a packet that has no flow of its own, if it is watched. A CNP comes with the QP that it slows.
#[cold]
pub fn report_datagram(
    cx: &Context,
    arrival: &Arrival<'_>,
    kind: PacketKind,
    slowed: Option<Qpn>,
    sink: &mut impl Sink,
) {
    let (traced, headers) = TracedPacket::of(&arrival.packet, arrival.frame, arrival.time_ns);
    if cx.watch.matches_flow(&traced.hosts, [Some(traced.qpn), slowed], Some(arrival.packet.dscp())) {
        let (is_reply, qpn) = (slowed.is_some(), slowed.unwrap_or(traced.qpn));
        let hosts = if is_reply { traced.hosts.reversed() } else { traced.hosts };
        sink.traced_packet(&TracedPacket { hosts, qpn, kind, watched: true, is_reply, ..traced }, headers);
    }
}
