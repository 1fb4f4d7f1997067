//! From a captured frame down to the BTH, through tags and tunnels.

use crate::packet::Envelope;
use crate::{Endpoint, Packet, Pause, Vni, bytes_at, pause};

/// Tunnels nested deeper than this are counted and skipped.
pub const MAX_TUNNEL_DEPTH: u8 = 4;
/// The same, for VLAN tags or IPv6 extension headers in a row.
const MAX_CHAIN: usize = 8;

pub(crate) const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const ROCE_V1: u16 = 0x8915;
const MAC_CONTROL: u16 = 0x8808;
const BRIDGED_ETHERNET: u16 = 0x6558;
const ERSPAN_I_OR_II: u16 = 0x88be;
const ERSPAN_III: u16 = 0x22eb;
pub(crate) const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];

pub(crate) const UDP: u8 = 17;
const GRE: u8 = 47;
const GRH_NEXT_IS_BTH: u8 = 0x1b;

pub(crate) const ROCE_PORT: u16 = 4791;
const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;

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

/// What the outermost ERSPAN II or III header says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Erspan {
    pub session: u16,
    /// Type III only, in a unit that the switch's configuration sets.
    pub timestamp: Option<u32>,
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

type Outcome<'a> = Result<Parsed<'a>, Fault>;

/// Reads any frame. The ERSPAN header is returned even if what it carries is faulty.
pub fn parse(link: LinkType, frame: &[u8]) -> (Outcome<'_>, Option<Erspan>) {
    let mut walk = Walk::default();
    let outcome = match link {
        LinkType::Ethernet => walk.ethernet(frame),
        LinkType::RawIp => walk.raw_ip(frame),
        LinkType::LinuxCooked => walk.link(frame, 14, 6, 16),
        LinkType::LinuxCooked2 => walk.link(frame, 0, 12, 20),
    };
    (outcome, walk.erspan)
}

const FRAGMENT_OFFSET: u16 = 0x1fff;

fn field<const N: usize>(data: &[u8], at: usize) -> Result<[u8; N], Fault> {
    bytes_at(data, at).ok_or(Fault::Truncated)
}

fn word(data: &[u8], at: usize) -> Result<u16, Fault> {
    field(data, at).map(u16::from_be_bytes)
}

fn after(data: &[u8], header_len: usize) -> Result<&[u8], Fault> {
    data.get(header_len..).ok_or(Fault::Truncated)
}

#[derive(Default)]
struct Walk {
    envelope: Envelope,
    source_mac: [u8; 6],
    erspan: Option<Erspan>,
    depth: u8,
    /// An overlay's switches mark the outer header, and the mark moves inward only at decapsulation.
    overlay_marked: bool,
}

impl Walk {
    fn ethernet<'a>(&mut self, frame: &'a [u8]) -> Outcome<'a> {
        self.link(frame, 12, 6, 14)
    }

    fn link<'a>(&mut self, frame: &'a [u8], type_at: usize, source_at: usize, len: usize) -> Outcome<'a> {
        self.source_mac = field(frame, source_at)?;
        self.network(word(frame, type_at)?, after(frame, len)?)
    }

    fn raw_ip<'a>(&mut self, data: &'a [u8]) -> Outcome<'a> {
        let [first] = field(data, 0)?;
        self.network(if first >> 4 == 6 { IPV6 } else { IPV4 }, data)
    }

    fn network<'a>(&mut self, mut ethertype: u16, mut data: &'a [u8]) -> Outcome<'a> {
        for _ in 0..=MAX_CHAIN {
            match ethertype {
                IPV4 => return self.ipv4(data),
                IPV6 => return self.ipv6(data),
                ROCE_V1 => return self.roce_v1(data),
                MAC_CONTROL => return pause::parse(self.source_mac, data),
                tag if VLAN_TAGS.contains(&tag) => (ethertype, data) = (word(data, 2)?, after(data, 4)?),
                _ => return Ok(Parsed::Other),
            }
        }
        Err(Fault::TooDeep)
    }

    fn ipv4<'a>(&mut self, data: &'a [u8]) -> Outcome<'a> {
        let header: [u8; 20] = field(data, 0)?;
        let (header_len, protocol) = (usize::from(header[0] & 0x0f) * 4, header[9]);
        if header[0] >> 4 != 4 || header_len < header.len() {
            return Err(Fault::Malformed);
        }
        let fragment = word(data, 6)?;
        if fragment & FRAGMENT_OFFSET != 0 {
            return Ok(Parsed::Other);
        }
        self.envelope.hosts.src = Endpoint::v4(field(data, 12)?);
        self.envelope.hosts.dst = Endpoint::v4(field(data, 16)?);
        self.envelope.traffic_class = header[1];
        self.envelope.ip_id = word(data, 4)?;
        let len = usize::from(word(data, 2)?).saturating_sub(header_len);
        self.transport(protocol, after(data, header_len)?, len)
    }

    /// Reads an IPv6 header or a GRH, and returns the next header, what follows and its stated length.
    fn global_header<'a>(&mut self, data: &'a [u8]) -> Result<(u8, &'a [u8], usize), Fault> {
        let header: [u8; 40] = field(data, 0)?;
        if header[0] >> 4 != 6 {
            return Err(Fault::Malformed);
        }
        self.envelope.hosts.src = Endpoint::from_gid(field(data, 8)?);
        self.envelope.hosts.dst = Endpoint::from_gid(field(data, 24)?);
        self.envelope.traffic_class = (word(data, 0)? >> 4) as u8;
        self.envelope.ip_id = 0;
        Ok((header[6], after(data, header.len())?, usize::from(word(data, 4)?)))
    }

    fn ipv6<'a>(&mut self, data: &'a [u8]) -> Outcome<'a> {
        const HOP_BY_HOP: u8 = 0;
        const ROUTING: u8 = 43;
        const DESTINATION_OPTIONS: u8 = 60;
        let (mut next, mut data, mut len) = self.global_header(data)?;
        for _ in 0..=MAX_CHAIN {
            if !matches!(next, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
                return self.transport(next, data, len);
            }
            let [following, units] = field(data, 0)?;
            let header_len = 8 + 8 * usize::from(units);
            (next, data, len) = (following, after(data, header_len)?, len.saturating_sub(header_len));
        }
        Err(Fault::TooDeep)
    }

    fn roce_v1<'a>(&mut self, data: &'a [u8]) -> Outcome<'a> {
        match self.global_header(data)? {
            (GRH_NEXT_IS_BTH, bth, len) => self.roce(0, bth, len),
            _ => Err(Fault::Malformed),
        }
    }

    fn transport<'a>(&mut self, protocol: u8, data: &'a [u8], len: usize) -> Outcome<'a> {
        match protocol {
            UDP => self.udp(data, len),
            GRE => self.gre(data),
            _ => Ok(Parsed::Other),
        }
    }

    fn udp<'a>(&mut self, data: &'a [u8], ip_payload_len: usize) -> Outcome<'a> {
        let body = after(data, 8)?;
        match word(data, 2)? {
            ROCE_PORT => match usize::from(word(data, 4)?) {
                len if (8..=ip_payload_len).contains(&len) => self.roce(word(data, 0)?, body, len - 8),
                _ => Err(Fault::Malformed),
            },
            VXLAN_PORT => self.overlay(body, BRIDGED_ETHERNET, 8),
            GENEVE_PORT => {
                let [first] = field(body, 0)?;
                self.overlay(body, word(body, 2)?, 8 + 4 * usize::from(first & 0x3f))
            }
            _ => Ok(Parsed::Other),
        }
    }

    /// VXLAN and Geneve keep the VNI in the same place.
    fn overlay<'a>(&mut self, data: &'a [u8], protocol: u16, header_len: usize) -> Outcome<'a> {
        self.envelope.hosts.vni = Vni::new(u32::from_be_bytes(field(data, 4)?) >> 8);
        self.overlay_marked |= self.envelope.traffic_class & 3 == 3;
        self.tunnelled(protocol, after(data, header_len)?)
    }

    fn gre<'a>(&mut self, data: &'a [u8]) -> Outcome<'a> {
        const CHECKSUM_KEY_SEQUENCE: u16 = 0xb000;
        const SEQUENCE: u16 = 0x1000;
        const ROUTING_OR_VERSION: u16 = 0x4007;
        let flags = word(data, 0)?;
        if flags & ROUTING_OR_VERSION != 0 {
            return Ok(Parsed::Other);
        }
        let body = after(data, 4 + 4 * (flags & CHECKSUM_KEY_SEQUENCE).count_ones() as usize)?;
        match word(data, 2)? {
            ERSPAN_I_OR_II if flags & SEQUENCE == 0 => self.tunnelled(BRIDGED_ETHERNET, body),
            ERSPAN_I_OR_II => {
                self.note_erspan(body, None)?;
                self.tunnelled(BRIDGED_ETHERNET, after(body, 8)?)
            }
            ERSPAN_III => self.erspan_iii(body),
            protocol => self.tunnelled(protocol, body),
        }
    }

    fn erspan_iii<'a>(&mut self, data: &'a [u8]) -> Outcome<'a> {
        const ETHERNET_FRAME: u16 = 0;
        const IP_PACKET: u16 = 2;
        self.note_erspan(data, Some(u32::from_be_bytes(field(data, 4)?)))?;
        let flags = word(data, 10)?;
        let platform_header_len = 8 * usize::from(flags & 1);
        let body = after(data, 12 + platform_header_len)?;
        match flags >> 10 & 0x1f {
            ETHERNET_FRAME => self.tunnelled(BRIDGED_ETHERNET, body),
            IP_PACKET => self.tunnelled(if field::<1>(body, 0)?[0] >> 4 == 6 { IPV6 } else { IPV4 }, body),
            _ => Ok(Parsed::Other),
        }
    }

    fn note_erspan(&mut self, header: &[u8], timestamp: Option<u32>) -> Result<(), Fault> {
        self.erspan.get_or_insert(Erspan { session: word(header, 2)? & 0x03ff, timestamp });
        Ok(())
    }

    fn tunnelled<'a>(&mut self, protocol: u16, data: &'a [u8]) -> Outcome<'a> {
        self.depth += 1;
        match protocol {
            _ if self.depth > MAX_TUNNEL_DEPTH => Err(Fault::TooDeep),
            BRIDGED_ETHERNET => self.ethernet(data),
            _ => self.network(protocol, data),
        }
    }

    fn roce<'a>(&mut self, udp_port: u16, bth: &'a [u8], len: usize) -> Outcome<'a> {
        let mut envelope = Envelope { udp_port, ..self.envelope };
        if self.overlay_marked {
            envelope.traffic_class |= 3;
        }
        Packet::parse(envelope, bth, len).map(Parsed::Roce)
    }
}
