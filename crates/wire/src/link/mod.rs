//! From a captured frame down to the BTH, through tags and tunnels. Every wrapping ends in the same [`Packet`].

mod arp;
mod ethernet;
mod ip;
mod outer;
mod pause;
mod shims;
mod tunnels;
mod unread;
pub mod usual;
pub mod vlan;

use ethernet::{ARP, BRIDGED_ETHERNET, IPV4, IPV6, MAC_CONTROL, ROCE_V1};
pub use ip::ROCE_PORT;
pub use outer::{Outer, SwitchTime, TickUnit};
pub use pause::Pause;
use tunnels::Tunnels;
pub use unread::Unread;

use crate::{HostPair, Packet, bytes_at, infiniband};

/// Tunnels nested deeper than this are counted and skipped.
pub const MAX_TUNNEL_DEPTH: u8 = 4;
/// The same, for VLAN tags, other headers before IP, or IPv6 extension headers in a row.
const MAX_CHAIN: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkType {
    #[default]
    Ethernet,
    RawIp,
    LinuxCooked,
    LinuxCooked2,
    /// After a pseudo-header: see [`infiniband`].
    InfiniBand,
}

impl LinkType {
    /// From a pcap `LINKTYPE_` number, if it is supported.
    pub const fn from_pcap(number: u32) -> Option<Self> {
        match number {
            1 => Some(Self::Ethernet),
            12 | 14 | 101 | 228 | 229 => Some(Self::RawIp),
            113 => Some(Self::LinuxCooked),
            247 => Some(Self::InfiniBand),
            276 => Some(Self::LinuxCooked2),
            _ => None,
        }
    }

    pub const fn to_pcap(self) -> u32 {
        match self {
            Self::Ethernet => 1,
            Self::RawIp => 101,
            Self::LinuxCooked => 113,
            Self::LinuxCooked2 => 276,
            Self::InfiniBand => 247,
        }
    }

    /// The bytes at the start of a frame that were never captured.
    pub const fn pseudo_header_len(self) -> usize {
        if matches!(self, Self::InfiniBand) { infiniband::PSEUDO_HEADER_LEN } else { 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Parsed<'a> {
    /// Or the same transport on InfiniBand.
    Roce(Packet<'a>),
    Pause {
        source: [u8; 6],
        pause: Pause,
    },
    /// From the host that answers to the one that asked.
    ArpReply(HostPair),
    /// A datagram that manages an InfiniBand subnet.
    Management,
    /// Sound, and not RoCE as far as it can be read.
    Other(Option<Unread>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The headers contradict each other.
    Malformed,
    /// The capture ends inside a header that is needed.
    Truncated,
    TooDeep,
}

/// Reads any frame. The outer headers are returned even if what they carry is faulty.
#[inline(always)]
pub fn parse(link: LinkType, frame: &[u8]) -> (Result<Parsed<'_>, Fault>, Outer) {
    let mut tunnels = Tunnels::default();
    (unwrap_layers(link, frame, &mut tunnels), tunnels.outer)
}

/// Whether the frame is RoCE in a wrapping that keeps a NIC from hashing the hosts' addresses.
pub fn is_tunnelled(link: LinkType, frame: &[u8]) -> bool {
    matches!(parse(link, frame), (Ok(Parsed::Roce(_)), Outer { hides_hosts: true, .. }))
}

#[inline(always)]
fn unwrap_layers<'a>(link: LinkType, frame: &'a [u8], tunnels: &mut Tunnels) -> Result<Parsed<'a>, Fault> {
    let (mut layer, mut source) = match link {
        LinkType::Ethernet => ethernet::header(frame)?,
        LinkType::RawIp => (ethernet::Layer::of_ip(frame)?, &[0; 6]),
        LinkType::LinuxCooked => ethernet::cooked(frame)?,
        LinkType::LinuxCooked2 => ethernet::cooked2(frame)?,
        LinkType::InfiniBand => return infiniband::parse(frame),
    };
    let (mut depth, mut shims, mut follows_gre) = (0, 0, false);
    loop {
        layer = layer.untagged()?;
        let datagram = match layer.ethertype {
            IPV4 => Some(ip::ipv4(layer.data)?),
            IPV6 => Some(ip::ipv6(layer.data)?),
            ROCE_V1 => return ip::roce_v1(layer.data).map(|packet| Parsed::Roce(tunnels.apply(packet))),
            MAC_CONTROL => return pause::parse(*source, layer.data),
            ARP => return Ok(arp::parse(layer.data)),
            _ => None,
        };
        if let Some(datagram) = &datagram {
            if let Some(packet) = datagram.roce()? {
                return Ok(Parsed::Roce(tunnels.apply(packet)));
            }
            let Some(inner) = tunnels.enter(datagram)? else {
                return Ok(Parsed::Other(Unread::of_datagram(datagram)));
            };
            (layer, depth, shims, follows_gre) = (inner, depth + 1, 0, datagram.protocol == ip::GRE);
        } else {
            let Some(inner) = shims::enter(layer, &mut tunnels.outer)? else {
                return Ok(Parsed::Other(Unread::of_ethertype(layer.ethertype, follows_gre)));
            };
            (layer, shims, follows_gre) = (inner, shims + 1, false);
        }
        if depth > MAX_TUNNEL_DEPTH || shims > MAX_CHAIN {
            return Err(Fault::TooDeep);
        }
        tunnels.outer.hides_hosts = true;
        if layer.ethertype == BRIDGED_ETHERNET {
            tunnels.outer.inner_frame_len = Some(layer.data.len() as u32);
            ((layer, source), follows_gre) = (ethernet::header(layer.data)?, false);
        }
    }
}

#[inline(always)]
fn field<const N: usize>(data: &[u8], at: usize) -> Result<[u8; N], Fault> {
    bytes_at(data, at).ok_or(Fault::Truncated)
}

#[inline(always)]
fn word(data: &[u8], at: usize) -> Result<u16, Fault> {
    field(data, at).map(u16::from_be_bytes)
}

#[inline(always)]
fn borrowed<const N: usize>(data: &[u8], at: usize) -> Result<&[u8; N], Fault> {
    after(data, at)?.first_chunk().ok_or(Fault::Truncated)
}

#[inline(always)]
fn after(data: &[u8], header_len: usize) -> Result<&[u8], Fault> {
    data.get(header_len..).ok_or(Fault::Truncated)
}
