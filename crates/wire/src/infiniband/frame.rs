//! From a frame with its pseudo-header to the same [`Packet`] that RoCE gives.

use super::route::{GRH_LEN, Route, without_mirror_header};
use crate::transport::{Envelope, IpFields};
use crate::{Endpoint, Fault, Packet, Parsed, Qpn, Transport, cm};

/// The two LIDs, four spare bytes, and the two hosts.
pub const PSEUDO_HEADER_LEN: usize = GRH_LEN;

const FECN: u8 = 0x80;
const ECN_CAPABLE: u8 = 2;
const ECN_MARKED: u8 = 3;

pub(super) fn pseudo_header(lids: [u16; 2], [src, dst]: [Endpoint; 2]) -> [u8; PSEUDO_HEADER_LEN] {
    let mut header = [0; PSEUDO_HEADER_LEN];
    header[..4].copy_from_slice(lids.map(u16::to_be_bytes).as_flattened());
    header[8..].copy_from_slice([src.gid(), dst.gid()].as_flattened());
    header
}

/// The frame from its LRH on.
pub fn on_the_wire(frame: &[u8]) -> &[u8] {
    without_mirror_header(frame.get(PSEUDO_HEADER_LEN..).unwrap_or_default())
}

/// The service level stands for the DSCP, and FECN for the ECN mark. `None` for a raw packet.
pub(super) fn packet(frame: &[u8]) -> Result<Option<(Route<'_>, Packet<'_>)>, Fault> {
    let Some(route) = Route::parse(frame.get(PSEUDO_HEADER_LEN..).unwrap_or_default())? else {
        return Ok(None);
    };
    let has_fecn = route.transport.get(4).is_some_and(|flags| flags & FECN != 0);
    let class = route.service_level << 2 | if has_fecn { ECN_MARKED } else { ECN_CAPABLE };
    let ip_fields = IpFields::of_class_and_len(class, route.transport_len as u16);
    let envelope = Envelope { network: frame, has_gids: true, ip_fields };
    Ok(Some((route, Packet::parse(envelope, 0, route.transport, route.transport_len)?)))
}

#[inline(never)]
pub fn parse(frame: &[u8]) -> Result<Parsed<'_>, Fault> {
    Ok(match packet(frame)? {
        Some((route, packet)) if route.is_on_management_lane || is_management(&packet) => Parsed::Management,
        Some((_, packet)) => Parsed::Roce(packet),
        None => Parsed::Other(None),
    })
}

/// The connection manager's messages belong to the hosts' connections, as in RoCE.
fn is_management(packet: &Packet<'_>) -> bool {
    let is_of_other_class = || packet.payload().get(1).is_some_and(|&class| class != cm::CLASS);
    packet.opcode().transport() == Transport::Datagram
        && (packet.qpn() == Qpn::new(0) || packet.qpn() == Qpn::MANAGEMENT && is_of_other_class())
}
