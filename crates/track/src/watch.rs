//! The watch list of maintenance mode, and the per-packet reports of the flows that are watched or faulty.

use ipnet::IpNet;
use rocetap_wire::{Endpoint, HostPair, Qpn};

use crate::arrival::Arrival;
use crate::flow::Flags;
use crate::table::Id;
use crate::{PacketKind, Sink, TracedPacket, Tracker};

/// When many flows lose packets, their sightings must not crowd messages out of the sink.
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

impl Tracker {
    pub(crate) fn apply_watch(&mut self, id: Id) {
        let flow = &self.flows[id];
        let watched = !self.watch.rules.is_empty() && {
            let qpns = [Some(flow.qpn), flow.peer.map(|peer| self.flows[peer].qpn)];
            self.watch.matches_flow(&self.paths[flow.path].hosts, qpns, Some(flow.dscp))
        };
        self.flows[id].flags.set(Flags::WATCHED, watched);
    }

    /// Reports the flow's next packets, so that an incident can be drawn.
    pub(crate) fn trace(&mut self, id: Id) {
        let (second, started) = &mut self.traces;
        if std::mem::replace(second, self.now_ns >> 30) != *second {
            *started = 0;
        }
        if *started == TRACES_PER_SECOND {
            return;
        }
        *started += 1;
        self.flows[id].flags |= Flags::TRACED;
        self.flows[id].sightings_left = u8::MAX;
    }

    #[inline(never)]
    pub(crate) fn report_sighting(
        &mut self,
        id: Id,
        arrival: &Arrival<'_>,
        kind: PacketKind,
        sink: &mut impl Sink,
    ) {
        const ICRC_LEN: usize = 4;
        let (flow, packet) = (&mut self.flows[id], &arrival.packet);
        flow.sightings_left = flow.sightings_left.saturating_sub(1);
        flow.flags.set(Flags::TRACED, flow.sightings_left > 0);
        let headers_len = arrival.headers_len();
        let sighting = TracedPacket {
            hosts: self.paths[flow.path].hosts,
            qpn: flow.qpn,
            psn: packet.psn,
            time_ns: arrival.time_ns,
            kind,
            watched: flow.is(Flags::WATCHED),
            link: arrival.frame.link,
            frame_len: (headers_len + usize::from(packet.payload_len).next_multiple_of(4) + ICRC_LEN) as u32,
        };
        sink.traced_packet(&sighting, arrival.frame.data.get(..headers_len).unwrap_or(arrival.frame.data));
    }
}
