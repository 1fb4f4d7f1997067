//! The overlays that tenants' traffic travels in, and the tunnels that mirrors deliver it through.

use super::ethernet::{BRIDGED_ETHERNET, Layer};
use super::ip::{Datagram, GRE, UDP, UDP_HEADER_LEN};
use super::outer::{Outer, SwitchTime, TickUnit};
use super::{Fault, after, field, word};
use crate::{Packet, Vni};

const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;
const ERSPAN_I_OR_II: u16 = 0x88be;
pub const ERSPAN_III: u16 = 0x22eb;
/// The mirror of NVIDIA's Spectrum switches. The fields of its header are not published.
const SPECTRUM: u16 = 0x8949;
const SPECTRUM_HEADER_LEN: usize = 22;
const CONGESTION_EXPERIENCED: u8 = 3;

/// What the tunnels of one frame have said so far.
#[derive(Default)]
pub struct Tunnels {
    pub outer: Outer,
    vni: Vni,
    /// An overlay's switches mark the outer header, and the mark moves inward only at decapsulation.
    ecn: u8,
}

/// `None` if the header is not a known tunnel's.
type Inner<'a> = Result<Option<Layer<'a>>, Fault>;

#[inline(always)]
fn inner(ethertype: u16, header: &[u8], header_len: usize) -> Inner<'_> {
    Ok(Some(Layer { ethertype, data: after(header, header_len)? }))
}

impl Tunnels {
    #[inline(always)]
    pub fn apply<'a>(&self, packet: Packet<'a>) -> Packet<'a> {
        packet.in_overlay(self.vni, self.ecn)
    }

    #[inline(always)]
    pub fn enter<'a>(&mut self, datagram: &Datagram<'a>) -> Inner<'a> {
        let inner = match datagram.protocol {
            UDP => self.overlay(datagram),
            GRE => self.gre(datagram.data),
            _ => Ok(None),
        };
        if self.outer.source.is_none() && !matches!(inner, Ok(None)) {
            self.outer.source = Some(datagram.source());
            self.outer.switch = self.outer.source.filter(|_| datagram.protocol == GRE);
        }
        inner
    }

    #[inline(always)]
    fn overlay<'a>(&mut self, udp: &Datagram<'a>) -> Inner<'a> {
        let header = after(udp.data, UDP_HEADER_LEN)?;
        let (ethertype, header_len) = match word(udp.data, 2)? {
            VXLAN_PORT => (BRIDGED_ETHERNET, 8),
            GENEVE_PORT => (word(header, 2)?, 8 + 4 * usize::from(field::<1>(header, 0)?[0] & 0x3f)),
            _ => return Ok(None),
        };
        // Both keep the VNI in the same place.
        self.vni = Vni::new(u32::from_be_bytes(field(header, 4)?) >> 8);
        if udp.envelope.ip_fields.traffic_class() & CONGESTION_EXPERIENCED == CONGESTION_EXPERIENCED {
            self.ecn = CONGESTION_EXPERIENCED;
        }
        inner(ethertype, header, header_len)
    }

    #[inline(always)]
    fn gre<'a>(&mut self, header: &'a [u8]) -> Inner<'a> {
        const SEQUENCE: u16 = 0x1000;
        const ROUTING_OR_VERSION: u16 = 0x4007;
        /// By the top four flags: the checksum, the key and the sequence number add four bytes each.
        const HEADER_LENS: [u8; 16] = [4, 8, 8, 12, 4, 8, 8, 12, 8, 12, 12, 16, 8, 12, 12, 16];
        let flags = word(header, 0)?;
        if flags & ROUTING_OR_VERSION != 0 {
            return Ok(None);
        }
        let body = after(header, HEADER_LENS[usize::from(flags >> 12)].into())?;
        match word(header, 2)? {
            ERSPAN_I_OR_II if flags & SEQUENCE == 0 => inner(BRIDGED_ETHERNET, body, 0),
            ERSPAN_I_OR_II => {
                self.note_session(body)?;
                inner(BRIDGED_ETHERNET, body, 8)
            }
            ERSPAN_III => self.erspan_iii(body),
            SPECTRUM => inner(BRIDGED_ETHERNET, body, SPECTRUM_HEADER_LEN),
            ethertype => inner(ethertype, body, 0),
        }
    }

    #[inline(always)]
    fn erspan_iii<'a>(&mut self, header: &'a [u8]) -> Inner<'a> {
        const ETHERNET_FRAME: u16 = 0;
        const IP_PACKET: u16 = 2;
        self.note_session(header)?;
        let (ticks, flags) = (u32::from_be_bytes(field(header, 4)?), word(header, 10)?);
        let unit = match flags >> 1 & 3 {
            0 => TickUnit::HundredMicroseconds,
            1 => TickUnit::HundredNanoseconds,
            2 => TickUnit::Ieee1588,
            _ => TickUnit::Unstated,
        };
        self.outer.time.get_or_insert(SwitchTime::Counter { ticks, unit });
        let platform_header_len = 8 * usize::from(flags & 1);
        let body = after(header, 12 + platform_header_len)?;
        match flags >> 10 & 0x1f {
            ETHERNET_FRAME => inner(BRIDGED_ETHERNET, body, 0),
            IP_PACKET => Layer::of_ip(body).map(Some),
            _ => Ok(None),
        }
    }

    #[inline(always)]
    fn note_session(&mut self, header: &[u8]) -> Result<(), Fault> {
        self.outer.erspan_session.get_or_insert(word(header, 2)? & 0x03ff);
        Ok(())
    }
}
