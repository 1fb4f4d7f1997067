//! Who sent a packet to whom.

use std::fmt;
use std::net::{AddrParseError, IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A LID is held as an address of the block that is set aside for discarding, so no host has it and prefixes match it.
const LID_BLOCK: u128 = 0x0100 << 112 | 0x004c_4944 << 16;
const LID_WORD: &str = "lid:";
const DEFAULT_GID_PREFIX: u128 = 0xfe80 << 112;

/// What the wire calls a NIC: an IP address, a GID or a LID. IPv4 is held in its mapped form, as GIDs hold it, so a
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

    pub const fn of_lid(lid: u16) -> Self {
        Self((LID_BLOCK | lid as u128).to_be_bytes())
    }

    pub const fn lid(self) -> Option<u16> {
        let bits = u128::from_be_bytes(self.0);
        if bits >> 16 == LID_BLOCK >> 16 { Some(bits as u16) } else { None }
    }

    /// A port's GID under the default subnet prefix.
    pub const fn of_guid(guid: u64) -> Self {
        Self((DEFAULT_GID_PREFIX | guid as u128).to_be_bytes())
    }

    /// Meaningful on an InfiniBand GID.
    pub const fn guid(self) -> u64 {
        u128::from_be_bytes(self.0) as u64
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
        text.parse::<IpAddr>().map(Self::from).or_else(|error| lid(text).or_else(|| guid(text)).ok_or(error))
    }
}

fn without_word<'a>(word: &str, text: &'a str) -> Option<&'a str> {
    text.split_at_checked(word.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(word))
        .map(|(_, rest)| rest)
}

/// `lid:26` or `lid:0x1a`.
fn lid(text: &str) -> Option<Endpoint> {
    let number = without_word(LID_WORD, text)?.trim_start();
    let lid = without_word("0x", number).map_or_else(|| number.parse(), |hex| u16::from_str_radix(hex, 16));
    lid.ok().map(Endpoint::of_lid)
}

/// `0x0002c90300001f2d` as `ibstat` prints it, or `0002:c903:0000:1f2d` as `ibv_devinfo` does; `guid:` may lead.
fn guid(text: &str) -> Option<Endpoint> {
    let text = without_word("guid:", text).unwrap_or(text).trim_start();
    let groups = Vec::from_iter(without_word("0x", text).unwrap_or(text).split(':'));
    let digits = groups.concat();
    let is_guid = digits.len() == 16
        && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        && groups.iter().all(|group| group.len() == 16 / groups.len());
    u64::from_str_radix(&digits, 16).ok().filter(|_| is_guid).map(Endpoint::of_guid)
}

impl Serialize for Endpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.lid() {
            Some(_) if serializer.is_human_readable() => serializer.collect_str(self),
            _ => self.ip().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.is_human_readable() {
            true => String::deserialize(deserializer)?.parse().map_err(de::Error::custom),
            false => IpAddr::deserialize(deserializer).map(Self::from),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lid() {
            Some(lid) => f.pad(&format!("{LID_WORD}{lid}")),
            None => fmt::Display::fmt(&self.ip(), f),
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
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
