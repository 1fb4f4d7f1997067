//! What a report says differently of InfiniBand.

use std::collections::BTreeSet;

use rocetap_track::{Endpoint, Subnet};

use super::Report;

impl Report {
    /// Lists its hosts' ports, and rewords their findings. It comes last, once no finding can be added.
    pub fn fit_to_infiniband(&mut self, subnet: &Subnet) {
        let hosts = BTreeSet::from_iter(self.addresses());
        self.infiniband_ports = hosts.into_iter().filter_map(|host| subnet.port(host).cloned()).collect();
        let is_own = |host| !subnet.lids(host).is_empty();
        for point in self.points.iter_mut().filter(|point| point.totals.frames.infiniband_frames > 0) {
            // Any InfiniBand packet can be marked.
            for row in point.markings.iter_mut().filter(|row| row.hosts.iter().copied().all(is_own)) {
                row.ecn_capable.clear();
            }
            for finding in &mut self.findings {
                if finding.point == point.name && finding.addresses().all(is_own) {
                    finding.fit_to_infiniband(subnet);
                }
            }
        }
    }

    pub(crate) fn is_on_infiniband(&self, host: Endpoint) -> bool {
        host.lid().is_some() || self.infiniband_ports.iter().any(|port| port.host == host)
    }
}
