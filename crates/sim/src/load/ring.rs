//! The clear-to-send writes of the `nccl` stream: NCCL 2.20's, four transfers ahead of the data as in a ring.

use crate::Layout;
use crate::build::{Extension, Headers, opcode};
use crate::nccl::Element;

const LAYOUT: Layout = Layout::V2_20;
pub(super) const CTS_LEN: u16 = 64;
const SLOTS: u32 = 4;
const ROOM: u32 = 1 << 20;
/// The same on every host.
const FIFO: u64 = 0x7f00_2001_f100;
const BUFFER: u64 = 0x7f00_81b3_0000;

/// The transfers whose CTSs go out just before this one's data.
#[inline]
pub(super) fn cleared_before(transfer: u32) -> std::ops::Range<u32> {
    (if transfer == 0 { 0 } else { transfer + SLOTS - 1 })..transfer + SLOTS
}

#[inline]
pub(super) fn buffer(transfer: u32) -> u64 {
    BUFFER + u64::from(transfer % SLOTS * ROOM)
}

/// `key` is the buffer's, and `backward` leads to the sender, whose host number is its rank.
#[inline]
pub(super) fn cts(transfer: u32, key: u32, backward: Headers, content: &mut [u8]) -> Headers {
    let index = u64::from(transfer) + 1;
    LAYOUT.write(
        &Element { address: buffer(transfer), room: ROOM, key, count: 1, tag: backward.dst, index },
        content,
    );
    Headers {
        opcode: opcode::segment(opcode::WRITE_FIRST, true, true),
        ack_request: true,
        psn: transfer,
        extension: Extension::default().reth(FIFO + LAYOUT.slot_offset(transfer), key + 1, CTS_LEN.into()),
        payload_len: CTS_LEN,
        ..backward
    }
}
