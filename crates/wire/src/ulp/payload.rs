//! The first packet of a message, read field by field. Numbers are big-endian.

use crate::{Packet, bytes_at};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// It is not the protocol's, or no snap length would show it.
    Foreign,
    /// The capture kept less than `needed` bytes of the payload.
    Cut { needed: u16 },
}

impl Unreadable {
    /// Asks for the fields behind the missing one too, so that one change of the snap length is enough.
    pub fn needing(self, ample: u16) -> Self {
        match self {
            Self::Cut { needed } => Self::Cut { needed: needed.max(ample) },
            Self::Foreign => self,
        }
    }
}

pub(super) type Read<T> = Result<T, Unreadable>;

pub(super) fn require(holds: bool) -> Read<()> {
    if holds { Ok(()) } else { Err(Unreadable::Foreign) }
}

#[derive(Clone, Copy, Debug)]
pub struct Payload<'a> {
    pub captured: &'a [u8],
    /// On the wire.
    pub len: u16,
    /// No other packet of the message follows.
    pub is_whole: bool,
}

impl<'a> From<&Packet<'a>> for Payload<'a> {
    #[inline(always)]
    fn from(packet: &Packet<'a>) -> Self {
        Self { captured: packet.payload(), len: packet.payload_len, is_whole: packet.opcode().is_last() }
    }
}

impl Payload<'_> {
    #[inline]
    pub(super) fn bytes<const N: usize>(&self, at: usize) -> Read<[u8; N]> {
        bytes_at(self.captured, at).ok_or_else(|| match u16::try_from(at.saturating_add(N)) {
            Ok(needed) if needed <= self.len => Unreadable::Cut { needed },
            _ => Unreadable::Foreign,
        })
    }

    #[inline]
    pub(super) fn byte(&self, at: usize) -> Read<u8> {
        self.bytes(at).map(u8::from_be_bytes)
    }

    #[inline]
    pub(super) fn word(&self, at: usize) -> Read<u32> {
        self.bytes(at).map(u32::from_be_bytes)
    }

    #[inline]
    pub(super) fn long(&self, at: usize) -> Read<u64> {
        self.bytes(at).map(u64::from_be_bytes)
    }

    /// Whether the message can be of a length in this range.
    pub(super) fn fits(&self, least: u64, most: u64) -> bool {
        let len = u64::from(self.len);
        if self.is_whole { (least..=most).contains(&len) } else { len < most }
    }
}
