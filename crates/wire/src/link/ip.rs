//! IPv4, IPv6 and the GRH, and UDP as far as it leads to RoCE.

use super::{Fault, MAX_CHAIN, after, borrowed, field, word};
use crate::transport::{Envelope, IpFields};
use crate::{Endpoint, Packet};

pub const UDP: Protocol = Protocol::of(17);
pub const GRE: Protocol = Protocol::of(47);
const GRH_NEXT_IS_BTH: Protocol = Protocol::of(0x1b);

pub const UDP_HEADER_LEN: usize = 8;
pub const ROCE_PORT: u16 = 4791;

/// With the fragment offset, so that a later fragment, which has no header to read, is of no known protocol.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Protocol(u32);

impl Protocol {
    #[inline(always)]
    const fn of(number: u8) -> Self {
        Self((number as u32) << 24)
    }

    /// `None` for a later fragment.
    pub fn number(self) -> Option<u8> {
        (self.0 << 8 == 0).then_some((self.0 >> 24) as u8)
    }
}

#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub envelope: Envelope<'a>,
    pub protocol: Protocol,
    /// What was captured of the payload, and its stated length, which is negative if the headers
    /// are longer than the packet.
    pub data: &'a [u8],
    len: i32,
}

#[inline(always)]
pub fn ipv4(data: &[u8]) -> Result<Datagram<'_>, Fault> {
    const FRAGMENT_OFFSET_AND_PROTOCOL: u32 = u32::from_le_bytes([0x1f, 0xff, 0, 0xff]);
    let header: &[u8; 20] = borrowed(data, 0)?;
    let header_len = usize::from(header[0] & 0x0f) * 4;
    if header[0] >> 4 != 4 || header_len < header.len() {
        return Err(Fault::Malformed);
    }
    Ok(Datagram {
        envelope: Envelope {
            network: data,
            has_gids: false,
            ip_fields: IpFields(u64::from_le_bytes(field(header, 1)?)),
        },
        protocol: Protocol(u32::from_le_bytes(field(header, 6)?) & FRAGMENT_OFFSET_AND_PROTOCOL),
        data: after(data, header_len)?,
        len: (u32::from_be_bytes(field(header, 0)?) & 0xffff) as i32 - header_len as i32,
    })
}

/// An IPv6 header or a GRH.
#[inline(always)]
pub fn global_header(data: &[u8]) -> Result<Datagram<'_>, Fault> {
    let header: &[u8; 40] = borrowed(data, 0)?;
    if header[0] >> 4 != 6 {
        return Err(Fault::Malformed);
    }
    let ip_fields = IpFields::of_ipv6(field(header, 0)?);
    Ok(Datagram {
        envelope: Envelope { network: data, has_gids: true, ip_fields },
        protocol: Protocol::of(header[6]),
        data: after(data, header.len())?,
        len: word(header, 4)?.into(),
    })
}

#[inline(always)]
pub fn ipv6(data: &[u8]) -> Result<Datagram<'_>, Fault> {
    const HOP_BY_HOP: Protocol = Protocol::of(0);
    const ROUTING: Protocol = Protocol::of(43);
    const FRAGMENT: Protocol = Protocol::of(44);
    const DESTINATION_OPTIONS: Protocol = Protocol::of(60);
    let mut datagram = global_header(data)?;
    for _ in 0..=MAX_CHAIN {
        if !matches!(datagram.protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS) {
            return Ok(datagram);
        }
        let [protocol, units] = field(datagram.data, 0)?;
        let (header_len, fragment_offset) = match datagram.protocol {
            FRAGMENT => (8, word(datagram.data, 2)? >> 3),
            _ => (8 + 8 * usize::from(units), 0),
        };
        let protocol = Protocol(Protocol::of(protocol).0 | u32::from(fragment_offset));
        let (data, len) = (after(datagram.data, header_len)?, datagram.len - header_len as i32);
        datagram = Datagram { protocol, data, len, ..datagram };
    }
    Err(Fault::TooDeep)
}

#[inline(always)]
pub fn roce_v1(data: &[u8]) -> Result<Packet<'_>, Fault> {
    match global_header(data)? {
        Datagram { protocol: GRH_NEXT_IS_BTH, envelope, data, len } => Packet::parse(envelope, 0, data, len),
        _ => Err(Fault::Malformed),
    }
}

impl<'a> Datagram<'a> {
    #[inline(always)]
    pub fn is_to_roce_port(&self) -> bool {
        self.protocol == UDP && field(self.data, 2) == Ok(ROCE_PORT.to_be_bytes())
    }

    #[inline(always)]
    pub fn source(&self) -> Endpoint {
        match self.envelope.has_gids {
            true => Endpoint::from_gid(field(self.envelope.network, 8).unwrap_or_default()),
            false => Endpoint::v4(field(self.envelope.network, 12).unwrap_or_default()),
        }
    }

    /// `None` unless it is UDP to the RoCEv2 port.
    #[inline(always)]
    pub fn roce(&self) -> Result<Option<Packet<'a>>, Fault> {
        if self.protocol != UDP {
            return Ok(None);
        }
        let (udp, bth) = self.data.split_first_chunk::<UDP_HEADER_LEN>().ok_or(Fault::Truncated)?;
        // The destination port lies above the length, so one comparison passes both.
        let len = u32::from_be_bytes(field(udp, 2)?) ^ u32::from(ROCE_PORT) << 16;
        if i64::from(len) > self.len.into() {
            return if len > 0xffff { Ok(None) } else { Err(Fault::Malformed) };
        }
        Packet::parse(self.envelope, word(udp, 0)?, bth, len as i32 - UDP_HEADER_LEN as i32).map(Some)
    }
}
