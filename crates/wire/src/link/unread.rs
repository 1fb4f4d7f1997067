//! Tells frames that may hide RoCE from everyday traffic, and names their wrapping.

use std::fmt;

use super::ethernet::ROCE_V1;
use super::ip::{self, Datagram, UDP_HEADER_LEN};
use super::{tunnels, word};

const SFLOW_PORT: u16 = 6343;
/// How far into a UDP payload a RoCE packet is looked for.
const LONGEST_UNKNOWN_HEADER: usize = 96;

/// A header that is not followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unread {
    EtherType(u16),
    GreProtocol(u16),
    IpProtocol(u8),
    UdpPort(u16),
    SFlow,
}

impl Unread {
    /// `None` for those that links carry for their own sake.
    pub(super) fn of_ethertype(ethertype: u16, follows_gre: bool) -> Option<Self> {
        match ethertype {
            // 802.3 lengths; RARP, LACP, 802.1X, LLDP, PTP, CFM and the loopback test.
            ..0x0600 | 0x8035 | 0x8809 | 0x888e | 0x88cc | 0x88f7 | 0x8902 | 0x9000 => None,
            _ if follows_gre => Some(Self::GreProtocol(ethertype)),
            _ => Some(Self::EtherType(ethertype)),
        }
    }

    pub(super) fn of_datagram(datagram: &Datagram<'_>) -> Option<Self> {
        match datagram.protocol.number()? {
            // ICMP, IGMP, TCP, ICMPv6, no next header, OSPF, PIM, VRRP and SCTP.
            1 | 2 | 6 | 58 | 59 | 89 | 103 | 112 | 132 => None,
            _ if datagram.protocol == ip::GRE => word(datagram.data, 2).ok().map(Self::GreProtocol),
            _ if datagram.protocol == ip::UDP => match word(datagram.data, 2).ok()? {
                SFLOW_PORT => Some(Self::SFlow),
                port => {
                    let payload = datagram.data.get(UDP_HEADER_LEN..)?;
                    let is_sflow_5 = matches!(payload, [0, 0, 0, 5, 0, 0, 0, 1 | 2, ..]);
                    is_sflow_5
                        .then_some(Self::SFlow)
                        .or_else(|| hides_roce(payload).then_some(Self::UdpPort(port)))
                }
            },
            number => Some(Self::IpProtocol(number)),
        }
    }

    fn common_name(self) -> Option<&'static str> {
        Some(match self {
            Self::EtherType(number) | Self::GreProtocol(number) => match number {
                0x8847 | 0x8848 => "MPLS over an unknown payload",
                0x8864 => "PPPoE",
                0x88e5 => "MACsec",
                0x88e7 => "802.1ah",
                0x8903 => "FabricPath",
                0x8905 => "Cisco ttag",
                0x8909 => "Cisco metadata",
                0x893f => "802.1BR",
                0x894f => "NSH",
                0xd28b => "Arista",
                tunnels::ERSPAN_III => "ERSPAN III of an unknown frame type",
                _ => return None,
            },
            Self::IpProtocol(4 | 41) => "IP in IP",
            Self::IpProtocol(50 | 51) => "IPsec",
            Self::UdpPort(37008) => "TZSP",
            _ => return None,
        })
    }
}

/// Most UDP is no tunnel, so a port is named only on this evidence.
fn hides_roce(payload: &[u8]) -> bool {
    let is_roce =
        |datagram: Result<Datagram<'_>, _>| datagram.and_then(|it| it.roce()).is_ok_and(|it| it.is_some());
    (0..payload.len().min(LONGEST_UNKNOWN_HEADER)).any(|at| match (payload[at], &payload[at..]) {
        (0x45, rest) => is_roce(ip::ipv4(rest)),
        (0x60..=0x6f, rest) => match at.checked_sub(2).and_then(|at| word(payload, at).ok()) {
            Some(ROCE_V1) => ip::roce_v1(rest).is_ok(),
            _ => is_roce(ip::global_header(rest)),
        },
        _ => false,
    })
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::EtherType(number) => write!(f, "EtherType {number:#06x}"),
            Self::GreProtocol(number) => write!(f, "GRE protocol {number:#06x}"),
            Self::IpProtocol(number) => write!(f, "IP protocol {number}"),
            Self::UdpPort(port) => write!(f, "UDP port {port}"),
            Self::SFlow => write!(f, "sFlow (usually UDP port {SFLOW_PORT})"),
        }?;
        self.common_name().map_or(Ok(()), |name| write!(f, " ({name})"))
    }
}
