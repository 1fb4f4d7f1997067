//! Ethernet, the headers that captures put in its place, and VLAN tags.

use super::{Fault, MAX_CHAIN, after, borrowed, field, word};

pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const IPV6: u16 = 0x86dd;
pub const ROCE_V1: u16 = 0x8915;
pub const MAC_CONTROL: u16 = 0x8808;
pub const BRIDGED_ETHERNET: u16 = 0x6558;
pub const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];

const ETHERTYPE: usize = 12;
const HEADER_LEN: usize = 14;
const TAG_LEN: usize = 4;

/// The bytes that follow a header, and what it says they are.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub ethertype: u16,
    pub data: &'a [u8],
}

/// With the sender's MAC address.
type Framed<'a> = (Layer<'a>, &'a [u8; 6]);

impl<'a> Layer<'a> {
    #[inline(always)]
    pub fn of_ip(data: &'a [u8]) -> Result<Self, Fault> {
        let [first] = field(data, 0)?;
        Ok(Self { ethertype: if first >> 4 == 6 { IPV6 } else { IPV4 }, data })
    }

    #[inline(always)]
    pub fn untagged(mut self) -> Result<Self, Fault> {
        let mut tags = 0;
        while self.ethertype != IPV4 && VLAN_TAGS.contains(&self.ethertype) {
            self = Self { ethertype: word(self.data, 2)?, data: after(self.data, TAG_LEN)? };
            tags += 1;
            if tags > MAX_CHAIN {
                return Err(Fault::TooDeep);
            }
        }
        Ok(self)
    }
}

#[inline(always)]
fn framed(frame: &[u8], type_at: usize, source_at: usize, len: usize) -> Result<Framed<'_>, Fault> {
    Ok((Layer { data: after(frame, len)?, ethertype: word(frame, type_at)? }, borrowed(frame, source_at)?))
}

#[inline(always)]
pub fn header(frame: &[u8]) -> Result<Framed<'_>, Fault> {
    framed(frame, ETHERTYPE, 6, HEADER_LEN)
}

#[inline(always)]
pub fn cooked(frame: &[u8]) -> Result<Framed<'_>, Fault> {
    framed(frame, 14, 6, 16)
}

#[inline(always)]
pub fn cooked2(frame: &[u8]) -> Result<Framed<'_>, Fault> {
    framed(frame, 0, 12, 20)
}

/// What follows at most one tag, if it is of this type and has room for UDP and a BTH after its own header.
#[inline(always)]
pub fn carrying(ethertype: u16, frame: &[u8], ip_header_len: usize) -> Option<&[u8]> {
    let is_typed = |frame: &[u8], wanted: u16| {
        frame.len() >= HEADER_LEN + ip_header_len + 20 && field(frame, ETHERTYPE) == Ok(wanted.to_be_bytes())
    };
    if is_typed(frame, ethertype) {
        return frame.get(HEADER_LEN..);
    }
    // Without the tag's length, the fields are where they would be without the tag.
    let shifted = frame.get(TAG_LEN..).filter(|_| is_typed(frame, VLAN_TAGS[0]))?;
    shifted.get(HEADER_LEN..).filter(|_| is_typed(shifted, ethertype))
}
