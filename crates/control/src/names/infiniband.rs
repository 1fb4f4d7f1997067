//! An InfiniBand port can be named by any of its LIDs, GIDs or addresses, or by its GUID.

use std::sync::Arc;

use ipnet::IpNet;
use rocetap_wire::Endpoint;
use rocetap_wire::infiniband::Subnet;

use super::{Fields, Names};

impl Names {
    /// Each port gets one row, under the name that reports give it, with what the rows of all its aliases say.
    pub fn on_subnet(&self, subnet: Arc<Subnet>) -> Self {
        let mut by_prefix = self.by_prefix.clone();
        for host in subnet.ports().iter().map(|port| port.host) {
            let aliases = Vec::from_iter(subnet.aliases(host));
            let own_rows = aliases.iter().filter_map(|alias| by_prefix.remove(&alias.ip().into()));
            let inherited = aliases.iter().filter_map(|&alias| self.get(alias));
            let mut merged = Fields::default();
            for fields in own_rows.chain(inherited.map(|name| name.parts().map(|part| part.map(Box::from)))) {
                for (part, field) in merged.iter_mut().zip(fields) {
                    *part = part.take().or(field);
                }
            }
            by_prefix.extend((merged != Fields::default()).then(|| (host.ip().into(), merged)));
        }
        Self { subnet: Some(subnet), ..Self::new(by_prefix) }
    }

    /// `None` until InfiniBand has been seen.
    pub fn subnet(&self) -> Option<&Arc<Subnet>> {
        self.subnet.as_ref()
    }

    pub(super) fn is_within(&self, host: Endpoint, net: IpNet) -> bool {
        match &self.subnet {
            Some(subnet) => subnet.aliases(host).any(|alias| net.contains(&alias.ip())),
            None => net.contains(&host.ip()),
        }
    }
}
