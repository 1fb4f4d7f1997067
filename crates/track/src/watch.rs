//! The watch list of maintenance mode.

use ipnet::IpNet;
use rocetap_wire::{Addr, HostPair, Qpn};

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
        let within = |net: Option<IpNet>, addr: Addr| net.is_none_or(|net| net.contains(&addr.ip()));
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

    pub(crate) fn matches_flow(&self, hosts: &HostPair, qpns: [Option<Qpn>; 2], dscp: u8) -> bool {
        self.rules.iter().any(|rule| {
            rule.qpn.is_none_or(|qpn| qpns.contains(&Some(qpn)))
                && rule.dscp.is_none_or(|wanted| wanted == dscp)
                && rule.matches_hosts(hosts)
        })
    }
}
