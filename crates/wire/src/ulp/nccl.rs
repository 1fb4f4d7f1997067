//! NCCL's and RCCL's clear-to-send: the small write with which a receiver announces a buffer. Fields are little-endian.

use crate::{Opcode, Packet, bytes_at};

const WRITE_ONLY: Opcode = Opcode(0x0a);
const WRITE_ONLY_WITH_IMMEDIATE: Opcode = Opcode(0x0b);
/// Up to NCCL 2.19, and from 2.20.
const ELEMENT_LENS: [u16; 2] = [32, 64];
/// Each slot of the sender's FIFO has room for this many.
const ELEMENTS: u16 = 8;
/// In NCCL 2.18. Later versions have four times as many, so they wrap at a multiple of it.
const FEWEST_SLOTS: u64 = 64;

/// What the capture kept of its first element. 70 bytes of a frame hold the slot and the length alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClearToSend {
    /// Its address in the sender's FIFO.
    pub slot: u64,
    pub len: u16,
    /// Where the data is to go.
    pub address: Option<u64>,
    pub key: Option<u32>,
    /// The rank of the data's sender.
    pub rank: Option<u32>,
    /// Known once the count of elements is in view, and agrees with the length.
    pub element_len: Option<u16>,
}

impl ClearToSend {
    pub const MAX_LEN: u16 = ELEMENTS * ELEMENT_LENS[1];

    #[inline(always)]
    pub fn may_be(packet: &Packet<'_>) -> bool {
        packet.opcode() == WRITE_ONLY
            && (1..=Self::MAX_LEN).contains(&packet.payload_len)
            && packet.payload_len.is_multiple_of(ELEMENT_LENS[0])
    }

    /// `None` if anything in view says that it is none.
    #[inline]
    pub fn read(packet: &Packet<'_>) -> Option<Self> {
        let slot = packet.reth().filter(|_| Self::may_be(packet))?.address;
        Self::of_payload(slot, packet.payload_len, packet.payload())
    }

    #[inline]
    fn of_payload(slot: u64, len: u16, payload: &[u8]) -> Option<Self> {
        let word = |at: usize| bytes_at(payload, at).map(u32::from_le_bytes);
        let address = bytes_at(payload, 0).map(u64::from_le_bytes);
        let [short, long] = ELEMENT_LENS;
        // The size grew to eight bytes in 2.24, over the place of the first key. No key is 0.
        let (key, element_len, count_at) = match word(12) {
            Some(0) => (word(16), long, if word(32) == Some(0) { 48 } else { 32 }),
            key if !len.is_multiple_of(long) || word(16) == Some((len / short).into()) => (key, short, 16),
            key => (key, long, 20),
        };
        let count = word(count_at);
        let fits = slot.is_multiple_of(short.into())
            && address != Some(0)
            && key != Some(0)
            && len & (element_len - 1) == 0
            && count.is_none_or(|count| u64::from(count) * u64::from(element_len) == u64::from(len));
        fits.then(|| Self {
            slot,
            len,
            address,
            key,
            rank: word(count_at + 4),
            element_len: count.map(|_| element_len),
        })
    }

    /// The length of its elements, if it lies `steps` slots after `earlier` in one FIFO.
    #[inline]
    pub fn follows(&self, earlier: u64, steps: i32) -> Option<u16> {
        let distance = self.slot.wrapping_sub(earlier) as i64;
        let fits = |element_len: u16| {
            let stride = i64::from(ELEMENTS * element_len);
            let lap = stride * FEWEST_SLOTS as i64;
            let is_in_step = self.element_len.is_none_or(|known| known == element_len)
                && self.len.is_multiple_of(element_len)
                && distance.unsigned_abs() < 4 * lap as u64
                && (distance - i64::from(steps) * stride) & (lap - 1) == 0;
            is_in_step.then_some(element_len)
        };
        let [short, long] = ELEMENT_LENS;
        fits(long).or_else(|| fits(short))
    }

    /// Whether it announces the buffers of several receives.
    pub fn is_grouped(&self, element_len: Option<u16>) -> bool {
        self.len > element_len.unwrap_or(ELEMENT_LENS[1])
    }
}

/// Whether a write can be the one that only signals the end of a transfer, after plain writes have carried it.
#[inline]
pub fn may_be_signal(packet: &Packet<'_>) -> bool {
    packet.opcode() == WRITE_ONLY_WITH_IMMEDIATE && packet.payload_len <= 4 * ELEMENTS
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The element's length, and where it has the first key, the count and the index.
    const LAYOUTS: [(usize, usize, usize, usize); 4] =
        [(32, 12, 16, 24), (64, 12, 20, 32), (64, 16, 32, 40), (64, 16, 48, 56)];

    fn payload(
        (len, key_at, count_at, index_at): (usize, usize, usize, usize),
        count: u32,
        rank: u32,
    ) -> Vec<u8> {
        let mut element = vec![0; len];
        element[..8].copy_from_slice(&0x763f_41b3_0000_u64.to_le_bytes());
        for (at, word) in
            [(8, 1 << 20), (key_at, 0x71e2), (count_at, count), (count_at + 4, rank), (index_at, 1)]
        {
            element[at..at + 4].copy_from_slice(&u32::to_le_bytes(word));
        }
        element.repeat(count as usize)
    }

    #[test]
    fn every_layout_gives_its_fields_or_none_however_it_is_cut() {
        for (layout, count, rank) in LAYOUTS
            .into_iter()
            .flat_map(|it| (1..=8).flat_map(move |n| (0..3).map(move |rank| (it, n, rank))))
        {
            let payload = payload(layout, count, rank);
            for kept in 0..=payload.len() {
                let read = ClearToSend::of_payload(0x100, payload.len() as u16, &payload[..kept]).unwrap();
                assert_eq!(read.address, (kept >= 8).then_some(0x763f_41b3_0000));
                assert_eq!(read.key, (kept >= layout.1 + 4).then_some(0x71e2));
                assert_eq!(read.rank, (kept >= layout.2 + 8).then_some(rank), "{layout:?} {count} {kept}");
                assert_eq!(read.element_len, (kept >= layout.2 + 4).then_some(layout.0 as u16));
            }
        }
    }

    #[test]
    fn other_small_writes_are_none() {
        for byte in [0, 1, 0x5a] {
            assert_eq!(ClearToSend::of_payload(0x100, 64, &[byte; 64]), None);
        }
    }

    #[test]
    fn slots_step_by_eight_elements_and_wrap() {
        let follows =
            |slot, earlier, steps| ClearToSend::of_payload(slot, 64, &[]).unwrap().follows(earlier, steps);
        assert_eq!(follows(0x1300, 0x1100, 1), Some(64));
        assert_eq!(follows(0x1300, 0x1100, 2), Some(32));
        assert_eq!(follows(0x1100, 0x1100 + 255 * 512, 1), Some(64));
        assert_eq!(follows(0x1100, 0x1100 + 63 * 256, 1), Some(32));
        assert_eq!([follows(0x1140, 0x1100, 1), follows(0x1100, 0x1100, 1)], [None, None]);
    }
}
