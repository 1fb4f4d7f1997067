//! What [`parse`](super::parse) gives for the usual Ethernet frames: at most one VLAN tag and one tunnel, and no IP
//! options. The steps are the same, but in a fixed order, which takes a third of the instructions.

use super::ethernet::{self, BRIDGED_ETHERNET, IPV4, IPV6};
use super::ip::{self, Datagram};
use super::tunnels::Tunnels;
use crate::{Packet, bytes_at};

#[inline(always)]
fn ipv4_datagram(frame: &[u8]) -> Option<Datagram<'_>> {
    const VERSION_AND_LEN: u8 = 0x45;
    ip::ipv4(ethernet::carrying(IPV4, frame, 20).filter(|data| data[0] == VERSION_AND_LEN)?).ok()
}

#[inline(always)]
pub fn ipv4(frame: &[u8]) -> Option<Packet<'_>> {
    ipv4_datagram(frame)?.roce().ok()?
}

/// The two addresses of what [`ipv4`] would take, or would find malformed.
#[inline(always)]
pub(crate) fn ipv4_hosts(frame: &[u8]) -> Option<[[u8; 4]; 2]> {
    let datagram = ipv4_datagram(frame).filter(Datagram::is_to_roce_port)?;
    Some([bytes_at(datagram.envelope.network, 12)?, bytes_at(datagram.envelope.network, 16)?])
}

#[inline(always)]
pub fn ipv6(frame: &[u8]) -> Option<Packet<'_>> {
    ip::global_header(ethernet::carrying(IPV6, frame, 40)?).ok()?.roce().ok()?
}

/// An Ethernet frame that `inner` knows, in a mirror's tunnel over IPv4.
#[inline(always)]
pub fn mirrored<'a>(frame: &'a [u8], inner: impl Fn(&'a [u8]) -> Option<Packet<'a>>) -> Option<Packet<'a>> {
    unwrapped(&ipv4_datagram(frame).filter(|datagram| datagram.protocol == ip::GRE)?, inner)
}

/// The same in an overlay.
#[inline(always)]
pub fn overlaid<'a>(frame: &'a [u8], inner: impl Fn(&'a [u8]) -> Option<Packet<'a>>) -> Option<Packet<'a>> {
    unwrapped(&ipv4_datagram(frame).filter(|datagram| datagram.protocol == ip::UDP)?, inner)
}

#[inline(always)]
fn unwrapped<'a>(
    datagram: &Datagram<'a>,
    inner: impl Fn(&'a [u8]) -> Option<Packet<'a>>,
) -> Option<Packet<'a>> {
    let mut tunnels = Tunnels::default();
    let layer = tunnels.enter(datagram).ok()?.filter(|layer| layer.ethertype == BRIDGED_ETHERNET)?;
    Some(tunnels.apply(inner(layer.data)?))
}
