//! The one text by which every view shows an address, and tells a server's NICs apart.

use std::borrow::Cow;
use std::collections::HashMap;

use ipnet::IpNet;
use rocetap_wire::Endpoint;

use super::{Name, Names};

/// How the names file lists one server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Server {
    has_several_addresses: bool,
    /// For each NIC's name, how many IPv4 and IPv6 rows bear it. One of each is a dual-stack NIC.
    rows_of_nics: HashMap<Box<str>, [u32; 2]>,
}

impl Server {
    pub fn nics(&self) -> impl Iterator<Item = &str> {
        self.rows_of_nics.keys().map(|nic| &**nic)
    }
}

pub(super) fn servers<'a>(rows: impl Iterator<Item = (IpNet, Name<'a>)>) -> HashMap<Box<str>, Server> {
    let mut servers: HashMap<Box<str>, Server> = HashMap::new();
    for (prefix, name) in rows {
        let Some(host) = name.host else { continue };
        let is_known = servers.contains_key(host);
        let server = servers.entry(host.into()).or_default();
        server.has_several_addresses = is_known || prefix.prefix_len() < prefix.max_prefix_len();
        if let Some(nic) = name.nic {
            server.rows_of_nics.entry(nic.into()).or_default()[usize::from(prefix.addr().is_ipv6())] += 1;
        }
    }
    servers
}

impl Names {
    /// The host's name. On a server with several addresses it is `gpu-007/mlx5_3`, or `gpu-007/10.0.3.7` where
    /// no NIC's name tells them apart. `None` for an address with no host's name.
    pub fn label(&self, address: Endpoint) -> Option<Cow<'_, str>> {
        let name = self.get(address)?;
        let host = name.host?;
        let Some(server) = self.servers.get(host).filter(|server| server.has_several_addresses) else {
            return Some(host.into());
        };
        let family = usize::from(address.ip().is_ipv6());
        let is_unique = |nic: &&str| server.rows_of_nics.get(*nic).is_some_and(|rows| rows[family] == 1);
        Some(match name.nic.filter(is_unique) {
            Some(nic) => format!("{host}/{nic}").into(),
            None => format!("{host}/{address}").into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_with_several_addresses_has_its_nics_told_apart() {
        let names = Names::parse(
            "address,host,nic\n10.0.0.1,lone,eth0\n10.0.1.0/24,,mlx5_1\n10.0.1.2,gpu,\nfd00::2,gpu,mlx5_1\n\
             10.0.2.2,gpu,\n10.0.3.1,twins,ConnectX-7\n10.0.3.2,twins,ConnectX-7\n10.0.4.0/29,block,\n",
        )
        .unwrap();
        for (address, label) in [
            ("10.0.0.1", Some("lone")),
            ("10.0.1.2", Some("gpu/mlx5_1")),
            ("fd00::2", Some("gpu/mlx5_1")),
            ("10.0.2.2", Some("gpu/10.0.2.2")),
            ("10.0.3.2", Some("twins/10.0.3.2")),
            ("10.0.4.5", Some("block/10.0.4.5")),
            ("10.0.1.9", None),
        ] {
            assert_eq!(names.label(address.parse().unwrap()).as_deref(), label);
        }
    }
}
