//! From a captured frame down to the BTH, through tags and tunnels. Every wrapping ends in the same [`Packet`].

mod ethernet;
mod ip;
mod pause;
mod tunnels;
pub mod usual;

use ethernet::{BRIDGED_ETHERNET, IPV4, IPV6, Layer, MAC_CONTROL, ROCE_V1};
pub use pause::Pause;
pub use tunnels::Erspan;
use tunnels::Tunnels;

use crate::{Packet, bytes_at};

/// Tunnels nested deeper than this are counted and skipped.
pub const MAX_TUNNEL_DEPTH: u8 = 4;
/// The same, for VLAN tags or IPv6 extension headers in a row.
const MAX_CHAIN: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkType {
    #[default]
    Ethernet,
    RawIp,
    LinuxCooked,
    LinuxCooked2,
}

impl LinkType {
    /// From a pcap `LINKTYPE_` number, if it is supported.
    pub const fn from_pcap(number: u32) -> Option<Self> {
        match number {
            1 => Some(Self::Ethernet),
            12 | 14 | 101 | 228 | 229 => Some(Self::RawIp),
            113 => Some(Self::LinuxCooked),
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
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Parsed<'a> {
    Roce(Packet<'a>),
    Pause {
        source: [u8; 6],
        pause: Pause,
    },
    /// Sound, and not RoCE.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The headers contradict each other.
    Malformed,
    /// The capture ends inside a header that is needed.
    Truncated,
    TooDeep,
}

/// Reads any frame. The ERSPAN header is returned even if what it carries is faulty.
#[inline(always)]
pub fn parse(link: LinkType, frame: &[u8]) -> (Result<Parsed<'_>, Fault>, Option<Erspan>) {
    let mut tunnels = Tunnels::default();
    (unwrap_layers(link, frame, &mut tunnels), tunnels.erspan)
}

/// Whether the frame is RoCE whose outer addresses are a tunnel's, and so say nothing about the hosts inside.
pub fn is_tunnelled(link: LinkType, frame: &[u8]) -> bool {
    let mut tunnels = Tunnels::default();
    unwrap_layers(link, frame, &mut tunnels).is_ok_and(|parsed| matches!(parsed, Parsed::Roce(_)))
        && tunnels.depth > 0
}

#[inline(always)]
fn unwrap_layers<'a>(link: LinkType, frame: &'a [u8], tunnels: &mut Tunnels) -> Result<Parsed<'a>, Fault> {
    let (mut layer, mut source) = ethernet::outermost(link, frame)?;
    loop {
        let Layer { ethertype, data } = layer.untagged()?;
        let datagram = match ethertype {
            IPV4 => ip::ipv4(data)?,
            IPV6 => ip::ipv6(data)?,
            ROCE_V1 => return ip::roce_v1(data).map(|packet| Parsed::Roce(tunnels.apply(packet))),
            MAC_CONTROL => return pause::parse(*source, data),
            _ => break,
        };
        if let Some(packet) = datagram.roce()? {
            return Ok(Parsed::Roce(tunnels.apply(packet)));
        }
        match tunnels.enter(&datagram)? {
            None => break,
            Some(_) if tunnels.depth == MAX_TUNNEL_DEPTH => return Err(Fault::TooDeep),
            Some(Layer { ethertype: BRIDGED_ETHERNET, data }) => (layer, source) = ethernet::header(data)?,
            Some(inner) => layer = inner,
        }
        tunnels.depth += 1;
    }
    Ok(Parsed::Other)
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
