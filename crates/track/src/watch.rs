//! The watch list of maintenance mode, and the per-packet reports of the flows that are watched or faulty.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::{AddrParseError, IpNet};
use rocetap_wire::{Endpoint, HostPair, Qpn};

use crate::arrival::Arrival;
use crate::context::Context;
use crate::table::{Flags, Flow, Id};
use crate::{PacketKind, Sink, TracedPacket};

/// When many flows lose packets, their traces must not crowd messages out of the sink.
const TRACES_PER_SECOND: u32 = 1000;

/// Ranges in ascending order, and apart from each other. A job's thousand NICs take ten comparisons.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses(pub Vec<RangeInclusive<IpAddr>>);

impl Addresses {
    fn contains(&self, address: Endpoint) -> bool {
        let address = address.ip();
        let first_to_reach = self.0.partition_point(|range| *range.end() < address);
        self.0.get(first_to_reach).is_some_and(|range| *range.start() <= address)
    }
}

/// From one prefix.
impl FromStr for Addresses {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(|prefix: IpNet| Self(vec![prefix.network()..=prefix.broadcast()]))
    }
}

/// Matches a flow when every part that is given does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchRule {
    /// Either end.
    pub host: Option<Addresses>,
    /// The other end.
    pub peer: Option<Addresses>,
    /// The QP at either end of the connection.
    pub qpn: Option<Qpn>,
    pub dscp: Option<u8>,
    pub vni: Option<u32>,
}

impl WatchRule {
    fn matches_hosts(&self, hosts: &HostPair) -> bool {
        let within =
            |wanted: &Option<Addresses>, end| wanted.as_ref().is_none_or(|wanted| wanted.contains(end));
        let ends = |host, peer| within(&self.host, host) && within(&self.peer, peer);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_hold_their_ends_and_only_their_own_family() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let ranges = [("10.0.0.2", "10.0.0.4"), ("10.0.0.6", "10.0.0.6"), ("::", "fd00::")];
        let addresses = Addresses(ranges.map(|(first, last)| ip(first)..=ip(last)).into());
        let held = (0..9).filter(|&last| addresses.contains(Endpoint::v4([10, 0, 0, last])));
        assert_eq!(Vec::from_iter(held), [2, 3, 4, 6]);
        assert_eq!(["fd00::", "fd00::1"].map(|text| addresses.contains(ip(text).into())), [true, false]);
    }
}
