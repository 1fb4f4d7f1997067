//! Who sent a packet to whom.

use std::fmt;
use std::net::{AddrParseError, IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What the wire calls a NIC: an IP address or a GID. IPv4 is held in its mapped form, as GIDs hold it, so a
/// host is the same host in both RoCE versions. Only this file knows the forms; all else compares and prints.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint([u8; 16]);

impl Endpoint {
    #[inline]
    pub const fn v4(octets: [u8; 4]) -> Self {
        Self(((u32::from_le_bytes(octets) as u128) << 96 | 0xffff << 80).to_le_bytes())
    }

    #[inline(always)]
    pub const fn as_v4(self) -> Option<[u8; 4]> {
        let bits = u128::from_le_bytes(self.0);
        if bits << 32 == 0xffff << 112 { Some(((bits >> 96) as u32).to_le_bytes()) } else { None }
    }

    /// An IPv6 address is its own GID.
    #[inline(always)]
    pub const fn from_gid(gid: [u8; 16]) -> Self {
        Self(gid)
    }

    #[inline(always)]
    pub const fn gid(self) -> [u8; 16] {
        self.0
    }

    /// For matching against prefixes.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Endpoint {
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => Self::v4(ip.octets()),
            IpAddr::V6(ip) => Self(ip.octets()),
        }
    }
}

impl FromStr for Endpoint {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<IpAddr>().map(Self::from)
    }
}

impl Serialize for Endpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.ip().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IpAddr::deserialize(deserializer).map(Self::from)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(f)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip().fmt(f)
    }
}

/// The VXLAN or Geneve network that a packet belongs to, if any, or a VLAN that reuses another's addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Vni(u32);

impl Vni {
    pub const NONE: Self = Self(0);
    const PRESENT: u32 = 1 << 24;
    const VLAN: u32 = 1 << 25;

    /// Keeps the low 24 bits.
    pub const fn new(id: u32) -> Self {
        Self(id % Self::PRESENT + Self::PRESENT)
    }

    pub const fn get(self) -> Option<u32> {
        if self.0 & Self::PRESENT == 0 { None } else { Some(self.0 - Self::PRESENT) }
    }

    /// With 0, the untagged traffic.
    pub const fn of_vlan(id: u16) -> Self {
        Self(Self::VLAN | id as u32)
    }

    pub const fn vlan(self) -> Option<u16> {
        if self.0 & Self::VLAN == 0 { None } else { Some(self.0 as u16) }
    }

    #[inline(always)]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// A number that differs for every value, `NONE` included.
    #[inline]
    pub const fn bits(self) -> u32 {
        self.0
    }
}

/// Two hosts of one network, with a direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPair {
    pub src: Endpoint,
    pub dst: Endpoint,
    pub vni: Vni,
}

impl HostPair {
    /// In no VLAN or overlay.
    #[inline]
    pub fn between(src: Endpoint, dst: Endpoint) -> Self {
        Self { src, dst, ..Self::default() }
    }

    #[inline]
    pub const fn reversed(self) -> Self {
        Self { src: self.dst, dst: self.src, vni: self.vni }
    }
}
