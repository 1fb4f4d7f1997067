//! What [`parse`](super::parse) gives for the usual Ethernet frames: at most one VLAN tag and one tunnel, and no IP
//! options. The steps are the same, but in a fixed order, which takes a third of the instructions.

use super::ethernet::{self, BRIDGED_ETHERNET, IPV4, IPV6};
use super::ip::{self, Datagram};
use super::tunnels::Tunnels;
use crate::Packet;

#[inline(always)]
fn ipv4_datagram(frame: &[u8]) -> Option<Datagram<'_>> {
    const VERSION_AND_LEN: u8 = 0x45;
    ip::ipv4(ethernet::carrying(IPV4, frame, 20).filter(|data| data[0] == VERSION_AND_LEN)?).ok()
}

#[inline(always)]
pub fn ipv4(frame: &[u8]) -> Option<Packet<'_>> {
    ipv4_datagram(frame)?.roce().ok()?
}

#[inline(always)]
pub fn ipv6(frame: &[u8]) -> Option<Packet<'_>> {
    ip::global_header(ethernet::carrying(IPV6, frame, 40)?).ok()?.roce().ok()?
}

/// An Ethernet frame that `inner` knows, in any tunnel over IPv4.
#[inline(always)]
pub fn tunnelled<'a>(frame: &'a [u8], inner: impl Fn(&'a [u8]) -> Option<Packet<'a>>) -> Option<Packet<'a>> {
    let mut tunnels = Tunnels::default();
    let layer =
        tunnels.enter(&ipv4_datagram(frame)?).ok()?.filter(|layer| layer.ethertype == BRIDGED_ETHERNET)?;
    Some(tunnels.apply(inner(layer.data)?))
}
