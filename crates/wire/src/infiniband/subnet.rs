//! The ports of a subnet, each under one name.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

use super::route::Route;
use super::ties::{Tie, Ties};
use super::{PSEUDO_HEADER_LEN, frame};
use crate::Endpoint;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Port {
    /// Its lowest IP address that is its alone and not link-local, or else its GID, or else its LID.
    pub host: Endpoint,
    pub lids: BTreeSet<Endpoint>,
    pub gids: BTreeSet<Endpoint>,
    pub addresses: BTreeSet<Endpoint>,
}

impl Port {
    /// Its GUID is among them, as the GID that it has under the default prefix.
    fn aliases(&self) -> impl Iterator<Item = Endpoint> {
        let guids = self.gids.iter().map(|gid| Endpoint::of_guid(gid.guid()));
        self.addresses.iter().chain(&self.gids).copied().chain(guids).chain(self.lids.iter().copied())
    }
}

/// The default knows no port, so every host is its LID.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Subnet {
    ports: Vec<Port>,
    /// `None` where several ports have it: a router's LID, one that was given away again, or an address that moved.
    owners: BTreeMap<Endpoint, Option<usize>>,
}

impl From<Ties> for Subnet {
    fn from(ties: Ties) -> Self {
        let mut guids = BTreeMap::new();
        for (lid, gid) in ties.0.iter().filter_map(|tie| Some((tie.lid, tie.gid?))) {
            claim(&mut guids, lid, gid.guid());
        }
        let mut by_identity = BTreeMap::<_, Port>::new();
        for Tie { lid, gid, address } in ties.0 {
            let guid = gid.map(Endpoint::guid).or_else(|| *guids.get(&lid)?);
            let port = by_identity.entry(guid.map_or(Endpoint::of_lid(lid), Endpoint::of_guid)).or_default();
            port.lids.insert(Endpoint::of_lid(lid));
            port.gids.extend(gid);
            port.addresses.extend(address);
        }
        let (mut ports, mut owners) = (Vec::from_iter(by_identity.into_values()), BTreeMap::new());
        for (index, port) in ports.iter().enumerate() {
            port.aliases().for_each(|alias| claim(&mut owners, alias, index));
        }
        for port in &mut ports {
            let is_link_local =
                |it: &&Endpoint| matches!(it.ip(), IpAddr::V6(ip) if ip.is_unicast_link_local());
            let addresses = port.addresses.iter().filter(|it| !is_link_local(it));
            let own = addresses.chain(&port.gids).find(|alias| owners[alias].is_some());
            port.host = own.or(port.lids.first()).copied().unwrap_or_default();
        }
        Self { ports, owners }
    }
}

fn claim<K: Ord, V: Copy + PartialEq>(owners: &mut BTreeMap<K, Option<V>>, key: K, claimant: V) {
    owners.entry(key).or_insert(Some(claimant)).take_if(|owner| *owner != claimant);
}

impl Subnet {
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// The one port that has this LID, GID or address.
    pub fn port(&self, alias: Endpoint) -> Option<&Port> {
        self.ports.get((*self.owners.get(&alias)?)?)
    }

    /// Every name that means this host and no other, its own first. Some come twice.
    pub fn aliases(&self, host: Endpoint) -> impl Iterator<Item = Endpoint> {
        let others = self.port(host).into_iter().flat_map(Port::aliases);
        [host].into_iter().chain(others.filter(|&alias| self.port(alias).is_some()))
    }

    /// Empty for a host that is not on InfiniBand.
    pub fn lids(&self, host: Endpoint) -> Vec<u16> {
        match self.port(host) {
            Some(port) => port.lids.iter().filter_map(|lid| lid.lid()).collect(),
            None => Vec::from_iter(host.lid()),
        }
    }

    /// What goes before a frame as it was captured. A GRH decides only where the LID does not.
    pub fn pseudo_header(&self, captured: &[u8]) -> [u8; PSEUDO_HEADER_LEN] {
        let Ok(Some(Route { lids, gids, .. })) = Route::parse(captured) else {
            return [0; PSEUDO_HEADER_LEN];
        };
        let host = |end: usize| {
            let lid = Endpoint::of_lid(lids[end]);
            self.port(lid).or_else(|| self.port(gids?[end])).map_or(lid, |port| port.host)
        };
        frame::pseudo_header(lids, [host(0), host(1)])
    }
}
