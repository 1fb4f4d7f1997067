//! IP over InfiniBand: a send with four bytes ahead of an IP or ARP packet, in datagram and connected mode alike.

use crate::{Endpoint, Packet, Qpn, Verb, bytes_at};

const HEADER_LEN: usize = 4;
const IPV6_HEADER_LEN: usize = 40;
/// InfiniBand, IPv4, and the lengths of their addresses.
const ARP_START: [u8; 6] = [0, 32, 8, 0, 20, 4];
const ICMPV6: u8 = 58;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

enum Content<'a> {
    Arp(&'a [u8]),
    Ipv4,
    Ipv6(&'a [u8]),
}

/// Nothing else marks a connection that is joined half-way, so the IP header must state the send's own length.
fn content<'a>(packet: &Packet<'a>) -> Option<Content<'a>> {
    let opcode = packet.opcode();
    if opcode.verb() != Verb::Send || !opcode.is_first() || packet.qpn() == Qpn::MANAGEMENT {
        return None;
    }
    let (header, inner) = packet.payload().split_first_chunk::<HEADER_LEN>()?;
    let len_at = |at| bytes_at(inner, at).map(|len| usize::from(u16::from_be_bytes(len)));
    let sent = usize::from(packet.payload_len) - HEADER_LEN;
    let fits = |len: usize| if opcode.is_last() { len == sent } else { len > sent };
    match (header, inner.first()? >> 4) {
        ([0x08, 0x06, 0, 0], _) => inner.starts_with(&ARP_START).then_some(Content::Arp(inner)),
        ([0x08, 0x00, 0, 0], 4) => fits(len_at(2)?).then_some(Content::Ipv4),
        ([0x86, 0xdd, 0, 0], 6) => fits(IPV6_HEADER_LEN + len_at(4)?).then_some(Content::Ipv6(inner)),
        _ => None,
    }
}

/// Whether it begins a send that holds an IP or ARP packet.
pub fn is_ipoib(packet: &Packet<'_>) -> bool {
    content(packet).is_some()
}

/// The GID and the IP address that its sender gives as its own, in ARP or neighbour discovery.
pub(super) fn announced(packet: &Packet<'_>) -> Option<(Endpoint, Endpoint)> {
    let sixteen = |data, at| bytes_at(data, at).map(Endpoint::from_gid);
    match content(packet)? {
        Content::Arp(arp) => Some((sixteen(arp, 12)?, Endpoint::v4(bytes_at(arp, 28)?))),
        Content::Ipv6(ip) if ip.get(6) == Some(&ICMPV6) => {
            let icmp = ip.get(IPV6_HEADER_LEN..)?;
            // The option with the source's or the target's link address comes first.
            let address = match (*icmp.first()?, bytes_at(icmp, 24)?) {
                (NEIGHBOUR_SOLICITATION, [1, 3]) => sixteen(ip, 8)?,
                (NEIGHBOUR_ADVERTISEMENT, [2, 3]) => sixteen(icmp, 8)?,
                _ => return None,
            };
            Some((sixteen(icmp, 32)?, address))
        }
        _ => None,
    }
}
