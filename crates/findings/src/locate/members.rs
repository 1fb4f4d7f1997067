//! The parts that an address belongs to: by the names file, by its subnets, and by the MAC addresses of its frames.

use std::sync::Arc;

use ipnet::IpNet;
use rocetap_control::Names;
use rocetap_stats::Symptoms;
use rocetap_track::Endpoint;

use crate::affected::HashMap;
use crate::place::PartKind::{self, *};
use crate::text::mac_address;

const MAX_HOSTS: usize = 1 << 17;

/// A point, and a host's MAC address if it has only one there.
type MacAt = (usize, Option<[u8; 6]>);

#[derive(Default)]
pub(super) struct Members {
    pub names: Arc<Names>,
    macs: HashMap<Endpoint, Vec<MacAt>>,
}

impl Members {
    pub fn observe(&mut self, point: usize, symptoms: &Symptoms) {
        if self.macs.len() >= MAX_HOSTS {
            self.macs.clear();
        }
        for ((hosts, link), load) in &symptoms.signs.links {
            for (host, mac) in [(hosts.src, load.previous_hop), (hosts.dst, link.next_hop)] {
                let known = self.macs.entry(host).or_default();
                match known.iter_mut().find(|(at, _)| *at == point) {
                    Some((_, only)) => *only = only.filter(|&only| Some(only) == mac),
                    None => known.push((point, mac)),
                }
            }
        }
    }

    /// Its NIC comes first.
    pub fn parts_of(&self, address: Endpoint) -> Vec<(PartKind, String)> {
        let name = self.names.get(address).unwrap_or_default();
        let mut parts =
            vec![(Nic, self.names.label(address).map_or_else(|| address.to_string(), Into::into))];
        let named = |kind: PartKind| Some((kind, name.part(kind.column()?)?.to_owned()));
        parts.extend([Server, Switch, Rack, Rail, Job].into_iter().filter_map(named));
        let lens = if address.ip().is_ipv4() { [24, 16] } else { [64, 48] };
        let subnets = lens
            .into_iter()
            .filter_map(|len| IpNet::new(address.ip(), len).ok().filter(|_| address.lid().is_none()));
        // LIDs and default GIDs all look like one subnet, which says nothing of where they are.
        let is_routable = address.lid().is_none() && address != Endpoint::of_guid(address.guid());
        parts.extend(subnets.filter(|_| is_routable).map(|subnet| (Subnet, subnet.trunc().to_string())));
        let macs = self.macs.get(&address).into_iter().flatten().filter_map(|(_, mac)| *mac);
        parts.extend(macs.map(|mac| (Mac, mac_address(mac))));
        parts.sort();
        parts.dedup();
        parts
    }
}
