//! The usual frame, read in place: Ethernet with at most one VLAN tag, IPv4 without options, and RoCEv2.

use crate::frame::{IPV4, ROCE_PORT, UDP, VLAN_TAGS};
use crate::packet::payload_len;
use crate::{Endpoint, HostPair, Opcode, Packet, Psn, Qpn, Vni};

const ETHERTYPE: usize = 12;
const TRAFFIC_CLASS: usize = 15;
const IP_LEN: usize = 16;
const IP_ID: usize = 18;
const FRAGMENT: usize = 20;
const ADDRESSES: usize = 26;
const UDP_SOURCE: usize = 34;
const UDP_DESTINATION: usize = 36;
const UDP_LEN: usize = 38;
const BTH: usize = 42;
const QPN: usize = 46;
const PSN: usize = 50;
const AFTER_BTH: usize = 54;
/// With an AETH, or whatever else follows the BTH: at least the ICRC.
const HEAD_LEN: usize = 58;

/// A view of a frame that has been checked. It decodes a field only when asked, which costs a third less than
/// a [`Packet`] does.
#[derive(Clone, Copy)]
pub struct Plain<'a> {
    head: &'a [u8; HEAD_LEN],
    frame: &'a [u8],
    payload_len: u16,
}

#[inline(always)]
fn bytes<const N: usize>(head: &[u8; HEAD_LEN], at: usize) -> [u8; N] {
    head[at..].first_chunk().copied().unwrap_or([0; N])
}

#[inline(always)]
fn word(head: &[u8; HEAD_LEN], at: usize) -> u16 {
    u16::from_be_bytes(bytes(head, at))
}

/// Tests neighbouring fields in one step.
#[inline(always)]
fn holds(head: &[u8; HEAD_LEN], at: usize, mask: [u8; 4], wanted: [u8; 4]) -> bool {
    u32::from_ne_bytes(bytes(head, at)) & u32::from_ne_bytes(mask) == u32::from_ne_bytes(wanted)
}

#[inline(always)]
fn is_ipv4(head: &[u8; HEAD_LEN]) -> bool {
    let [high, low] = IPV4.to_be_bytes();
    holds(head, ETHERTYPE, [0xff, 0xff, 0xff, 0], [high, low, 0x45, 0])
}

impl<'a> Plain<'a> {
    /// Where this gives a view, [`crate::parse`] gives its [`Plain::packet`].
    #[inline(always)]
    pub fn new(mut frame: &'a [u8]) -> Option<Self> {
        let mut head = frame.first_chunk()?;
        if !is_ipv4(head) {
            // Without the tag's length, the fields are where they would be without the tag.
            frame = frame.get(4..).filter(|_| word(head, ETHERTYPE) == VLAN_TAGS[0])?;
            head = frame.first_chunk().filter(|head| is_ipv4(head))?;
        }
        let (udp_len, opcode) = (usize::from(word(head, UDP_LEN)), Opcode(head[BTH]));
        let is_whole_udp = holds(head, FRAGMENT, [0x3f, 0xff, 0, 0xff], [0, 0, 0, UDP]);
        if !is_whole_udp
            || word(head, UDP_DESTINATION) != ROCE_PORT
            || udp_len + 20 > usize::from(word(head, IP_LEN))
            || opcode.lacks_extension(frame.len() - AFTER_BTH)
        {
            return None;
        }
        Some(Self { head, frame, payload_len: payload_len(opcode, head[BTH + 1], udp_len, 8)? })
    }

    /// The source's, then the destination's.
    #[inline(always)]
    pub fn addresses(&self) -> [u8; 8] {
        bytes(self.head, ADDRESSES)
    }

    #[inline(always)]
    pub fn opcode(&self) -> Opcode {
        Opcode(self.head[BTH])
    }

    #[inline(always)]
    pub fn byte_after_bth(&self) -> u8 {
        self.head[AFTER_BTH]
    }

    /// Inlined, it decodes only the fields that are then read.
    #[inline(always)]
    pub fn packet(&self) -> Packet<'a> {
        let addr = |at| Endpoint::v4(bytes(self.head, at));
        Packet {
            hosts: HostPair { src: addr(ADDRESSES), dst: addr(ADDRESSES + 4), vni: Vni::NONE },
            opcode: self.opcode(),
            qpn: Qpn::new(u32::from_be_bytes(bytes(self.head, QPN))),
            psn: Psn::new(u32::from_be_bytes(bytes(self.head, PSN))),
            payload_len: self.payload_len,
            traffic_class: self.head[TRAFFIC_CLASS],
            ip_id: word(self.head, IP_ID),
            udp_port: word(self.head, UDP_SOURCE),
            after_bth: self.frame.get(AFTER_BTH..).unwrap_or_default(),
        }
    }
}
