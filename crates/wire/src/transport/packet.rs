//! One RoCE packet, from the BTH on.

use crate::{Endpoint, Fault, HostPair, LinkType, Opcode, Psn, Qpn, Syndrome, Transport, Vni, bytes_at, cm};

pub const BTH_LEN: usize = 12;
const ICRC_LEN: usize = 4;
const AETH_LEN: usize = 4;

/// What the first two bytes of the BTH say about lengths, each in a form that one instruction applies.
struct Lengths {
    /// By opcode: the headers and the ICRC, and what must have been captured after the BTH.
    headers: [i32; 256],
    needed: [usize; 256],
    /// By the second byte. With another version of the header, it is longer than any packet.
    pad: [i32; 256],
}

static LENGTHS: Lengths = {
    let mut lengths = Lengths { headers: [0; 256], needed: [0; 256], pad: [0; 256] };
    let mut byte = 0;
    while byte < 256 {
        lengths.headers[byte] = (BTH_LEN + Opcode(byte as u8).extension_len() + ICRC_LEN) as i32;
        lengths.needed[byte] = Opcode(byte as u8).needed_len();
        lengths.pad[byte] = if byte & 0x0f == 0 { byte as i32 >> 4 & 3 } else { 1 << 20 };
        byte += 1;
    }
    lengths
};

/// What the layers under the BTH say about a packet.
#[derive(Clone, Copy)]
pub(crate) struct Envelope<'a> {
    /// From the IP header or the GRH to the end of what was captured.
    pub network: &'a [u8],
    pub has_gids: bool,
    pub ip_fields: IpFields,
}

/// The traffic class, the length, the identification and the TTL, where the eight bytes after an IPv4 header's first have them.
#[derive(Clone, Copy, Debug, Default)]
pub struct IpFields(pub(crate) u64);

impl IpFields {
    #[inline(always)]
    pub(crate) fn of_ipv6(header: [u8; 8]) -> Self {
        let traffic_class = (u16::from_be_bytes([header[0], header[1]]) >> 4) as u8;
        Self(
            u64::from_le_bytes(header) >> 24 & 0x00ff_ff00
                | u64::from(header[7]) << 56
                | u64::from(traffic_class),
        )
    }

    /// For a link with no IP header.
    pub(crate) fn of_class_and_len(traffic_class: u8, len: u16) -> Self {
        Self(u64::from(len.swap_bytes()) << 8 | u64::from(traffic_class))
    }

    #[inline(always)]
    pub fn traffic_class(self) -> u8 {
        self.0 as u8
    }

    /// With ECN's Congestion Experienced.
    #[inline(always)]
    pub fn is_marked(self) -> bool {
        !self.traffic_class() & 3 == 0
    }

    /// The IPv4 identification; 0 where there is none.
    #[inline(always)]
    pub fn id(self) -> u16 {
        ((self.0 >> 24) as u16).swap_bytes()
    }

    /// The length and the identification, which no switch or router changes.
    #[inline(always)]
    pub fn identity(self) -> u32 {
        (self.0 >> 8) as u32
    }

    /// Or the hop limit.
    #[inline(always)]
    pub fn ttl(self) -> u8 {
        (self.0 >> 56) as u8
    }
}

/// A view of a packet that has been checked, whatever it was wrapped in. It decodes a field only when asked.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    /// From the length fields, less headers, pad and ICRC, however little was captured.
    pub payload_len: u16,
    /// The UDP source port; 0 in RoCEv1 and on InfiniBand.
    pub udp_port: u16,
    bth: &'a [u8; BTH_LEN],
    network: &'a [u8],
    ip_fields: IpFields,
    layout: Layout,
}

/// The same for every packet of one wrapping, and one word, so that it costs one store.
#[derive(Clone, Copy, Debug)]
struct Layout(u64);

impl Layout {
    #[inline(always)]
    fn new(bth_end: usize, has_gids: bool) -> Self {
        Self(bth_end as u64 | u64::from(has_gids) << 16)
    }

    /// In `network`.
    #[inline(always)]
    fn bth_end(self) -> usize {
        usize::from(self.0 as u16)
    }

    #[inline(always)]
    fn has_gids(self) -> bool {
        (self.0 >> 16) as u8 != 0
    }

    #[inline(always)]
    fn vni(self) -> Vni {
        Vni::from_bits((self.0 >> 32) as u32)
    }
}

impl<'a> Packet<'a> {
    /// `data` is the end of the envelope's, and `len` the stated length from the BTH through the ICRC.
    #[inline(always)]
    pub(crate) fn parse(
        envelope: Envelope<'a>,
        udp_port: u16,
        data: &'a [u8],
        len: i32,
    ) -> Result<Self, Fault> {
        let Some((bth, after_bth)) = data.split_first_chunk::<BTH_LEN>() else {
            return Err(if len < (BTH_LEN + ICRC_LEN) as i32 { Fault::Malformed } else { Fault::Truncated });
        };
        let [opcode, flags] = [bth[0], bth[1]].map(usize::from);
        let payload_len = len - LENGTHS.headers[opcode] - LENGTHS.pad[flags];
        if payload_len < 0 {
            return Err(Fault::Malformed);
        }
        if after_bth.len() < LENGTHS.needed[opcode] {
            return Err(Fault::Truncated);
        }
        let Envelope { network, has_gids, ip_fields } = envelope;
        let layout = Layout::new(network.len() - after_bth.len(), has_gids);
        Ok(Self { payload_len: payload_len as u16, udp_port, bth, network, ip_fields, layout })
    }

    /// Adds what an overlay's outer headers say.
    #[inline(always)]
    pub(crate) fn in_overlay(self, vni: Vni, ecn: u8) -> Self {
        let ip_fields = IpFields(self.ip_fields.0 | u64::from(ecn));
        Self { ip_fields, layout: Layout(self.layout.0 | u64::from(vni.bits()) << 32), ..self }
    }

    #[inline(always)]
    pub fn opcode(&self) -> Opcode {
        Opcode(self.bth[0])
    }

    /// The destination QP.
    #[inline(always)]
    pub fn qpn(&self) -> Qpn {
        Qpn::new(u32::from_be_bytes(self.bth.as_chunks().0[1]))
    }

    #[inline(always)]
    pub fn psn(&self) -> Psn {
        Psn::new(u32::from_be_bytes(self.bth.as_chunks().0[2]))
    }

    /// Whether it goes to this QP with the low 24 bits of `psn`, in one comparison.
    #[inline(always)]
    pub fn is_at(&self, qpn: Qpn, psn: u32) -> bool {
        let own = u64::from_be_bytes(*self.bth.last_chunk().unwrap_or(&[0; 8]));
        (own ^ (u64::from(qpn.get()) << 32 | u64::from(psn))) & 0x00ff_ffff_00ff_ffff == 0
    }

    #[inline(always)]
    pub fn traffic_class(&self) -> u8 {
        self.ip_fields.traffic_class()
    }

    #[inline(always)]
    pub fn ip_fields(&self) -> IpFields {
        self.ip_fields
    }

    #[inline(always)]
    pub fn network(&self) -> Vni {
        self.layout.vni()
    }

    /// The same packet as one of a tenant's. It must be of no network yet.
    #[inline(always)]
    pub fn in_network(self, network: Vni) -> Self {
        self.in_overlay(network, 0)
    }

    /// The ID of the VLAN tag just before its IP header in `frame`, which it was parsed from; 0 if there is none.
    #[inline(always)]
    pub fn vlan_in(&self, link: LinkType, frame: &[u8]) -> u16 {
        self.tag_in(link, frame).map_or(0, |tag| tag & 0x0fff)
    }

    /// The priority in that tag.
    #[inline(always)]
    pub fn priority_in(&self, link: LinkType, frame: &[u8]) -> Option<u8> {
        self.tag_in(link, frame).map(|tag| (tag >> 13) as u8)
    }

    /// The MAC addresses that it goes to and comes from, where no more than a VLAN tag hides the Ethernet header.
    pub fn macs_in(&self, link: LinkType, frame: &[u8]) -> Option<[[u8; 6]; 2]> {
        let header_len = if self.tag_in(link, frame).is_some() { 18 } else { 14 };
        let at = frame.len().checked_sub(self.network.len() + header_len)?;
        Some([bytes_at(frame, at)?, bytes_at(frame, at + 6)?]).filter(|_| link == LinkType::Ethernet)
    }

    #[inline(always)]
    fn tag_in(&self, link: LinkType, frame: &[u8]) -> Option<u16> {
        const UNTAGGED_LEN: usize = 14;
        match frame.len().saturating_sub(self.network.len()) {
            ..=UNTAGGED_LEN => None,
            link_len => crate::link::vlan::last_of(link, &frame[..link_len]),
        }
    }

    /// What it says, if it is a message of the connection manager.
    #[inline]
    pub fn cm_message(&self) -> Option<cm::Message> {
        let is_management = self.qpn() == Qpn::MANAGEMENT && self.opcode().transport() == Transport::Datagram;
        is_management.then(|| cm::Message::parse(self.payload()))?
    }

    /// The source's address and then the destination's, if they are IPv4 outside an overlay.
    #[inline(always)]
    pub(crate) fn ipv4_addresses(&self) -> Option<[u8; 8]> {
        bytes_at(self.network, 12).filter(|_| !self.layout.has_gids() && self.layout.vni() == Vni::NONE)
    }

    #[inline(always)]
    pub fn hosts(&self) -> HostPair {
        let [src, dst] = match (self.layout.has_gids(), self.network.first_chunk::<40>()) {
            (true, Some(header)) => {
                [8, 24].map(|at| Endpoint::from_gid(bytes_at(header, at).unwrap_or_default()))
            }
            _ => [12, 16].map(|at| Endpoint::v4(bytes_at(self.network, at).unwrap_or_default())),
        };
        HostPair { src, dst, vni: self.layout.vni() }
    }

    /// Whether [`Self::hosts`] are these.
    #[inline(always)]
    pub fn is_between(&self, hosts: &HostPair) -> bool {
        match self.network.first_chunk::<40>().filter(|_| self.layout.has_gids()) {
            Some(header) => {
                let differs = |at, endpoint: Endpoint| {
                    u128::from_ne_bytes(bytes_at(header, at).unwrap_or_default())
                        ^ u128::from_ne_bytes(endpoint.gid())
                };
                differs(8, hosts.src) | differs(24, hosts.dst) == 0 && self.layout.vni() == hosts.vni
            }
            None => self.hosts() == *hosts,
        }
    }

    /// What was captured from the IP header or the GRH on.
    pub fn datagram(&self) -> &'a [u8] {
        self.network
    }

    /// Where the payload starts in `frame`, which it was parsed from.
    #[inline]
    pub fn headers_len_in(&self, frame: &[u8]) -> usize {
        frame.len() - self.after_bth().len() + self.opcode().extension_len()
    }

    /// The length of `frame` on the wire, from its headers.
    pub fn wire_len_in(&self, frame: &[u8]) -> u32 {
        (self.headers_len_in(frame) + usize::from(self.payload_len).next_multiple_of(4) + ICRC_LEN) as u32
    }

    /// What was captured after the BTH, up to the end of the frame.
    #[inline(always)]
    pub fn after_bth(&self) -> &'a [u8] {
        self.network.get(self.layout.bth_end()..).unwrap_or_default()
    }

    #[inline]
    pub fn dscp(&self) -> u8 {
        self.traffic_class() >> 2
    }

    #[inline]
    pub fn congestion_experienced(&self) -> bool {
        self.ip_fields.is_marked()
    }

    /// On InfiniBand, any packet can tell its receiver to slow down.
    pub fn has_becn(&self) -> bool {
        self.bth[4] & 0x40 != 0
    }

    #[inline(always)]
    pub fn byte_after_bth(&self) -> Option<u8> {
        self.network.get(self.layout.bth_end()).copied()
    }

    /// Meaningful on an acknowledgement.
    #[inline]
    pub fn syndrome(&self) -> Syndrome {
        self.byte_after_bth().map_or(Syndrome::Reserved, Syndrome::from)
    }

    /// How many messages the responder has finished, on the replies that say so.
    #[inline]
    pub fn msn(&self) -> Option<Psn> {
        let aeth = bytes_at(self.after_bth(), 0).filter(|_| self.opcode().extension_len() >= AETH_LEN)?;
        Some(Psn::new(u32::from_be_bytes(aeth)))
    }

    /// The RETH of a read request, or of the first packet of a write, if it was captured.
    #[inline(always)]
    pub fn reth(&self) -> Option<Reth> {
        let xrceth_len = if self.opcode().0 >= 0xa0 { 4 } else { 0 };
        let reth = self.network.get(self.layout.bth_end() + xrceth_len..)?.first_chunk::<16>()?;
        Some(Reth {
            address: u64::from_be_bytes(bytes_at(reth, 0)?),
            key: u32::from_be_bytes(bytes_at(reth, 8)?),
            len: u32::from_be_bytes(bytes_at(reth, 12)?),
        })
    }

    /// As much of the payload as was captured.
    #[inline(always)]
    pub fn payload(&self) -> &'a [u8] {
        let captured =
            self.network.get(self.layout.bth_end() + self.opcode().extension_len()..).unwrap_or_default();
        &captured[..captured.len().min(usize::from(self.payload_len))]
    }
}

/// The remote memory that a read or a write names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reth {
    pub address: u64,
    pub key: u32,
    pub len: u32,
}
