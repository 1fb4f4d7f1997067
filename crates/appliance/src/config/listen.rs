//! Where the server listens.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use rocetap_export::HostName;
use serde::{Deserialize, Deserializer, de};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Listen {
    Address(SocketAddr),
    Name(HostName, u16),
}

impl Listen {
    /// Of a name's addresses it takes one, IPv4 if it can: clients try them all.
    pub fn resolve(&self) -> Result<SocketAddr, String> {
        match self {
            Self::Address(address) => Ok(*address),
            Self::Name(name, port) if name.is_loopback() => Ok((Ipv4Addr::LOCALHOST, *port).into()),
            Self::Name(name, port) => {
                let addresses = (name.to_string(), *port).to_socket_addrs().into_iter().flatten();
                let address = addresses.min_by_key(SocketAddr::is_ipv6);
                address.ok_or_else(|| format!("cannot find the address of {name}; give one of `ip address`"))
            }
        }
    }

    /// Clients will call the server by it.
    pub fn name(&self) -> Option<HostName> {
        if let Self::Name(name, _) = self { Some(name.clone()) } else { None }
    }
}

pub(super) fn address<'de, D: Deserializer<'de>>(value: D) -> Result<SocketAddr, D::Error> {
    Listen::deserialize(value)?.resolve().map_err(de::Error::custom)
}

pub(super) fn name_in(config_text: &str) -> Option<HostName> {
    #[derive(Deserialize)]
    struct Key {
        listen: Listen,
    }
    toml::from_str::<Key>(config_text).ok()?.listen.name()
}

impl FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = || {
            let (name, port) = text.split_once(':')?;
            Some(Self::Name(name.parse().ok()?, port.parse().ok()?))
        };
        (text.parse().ok().map(Self::Address).or_else(named))
            .ok_or("give a host and a port, such as localhost:9791, 192.0.2.7:9791 or [::]:9791")
    }
}

impl TryFrom<String> for Listen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
