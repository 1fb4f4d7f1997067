//! What NCCL's InfiniBand transport puts on the wire: the clear-to-send (CTS), and the writes that answer it.

use serde::Serialize;

use super::Job;
use crate::label::Flavor;
use crate::{Message, Op};

/// A slot of the FIFO has room for so many, however many are sent.
const ELEMENTS_PER_SLOT: u64 = 8;
/// With adaptive routing, a larger transfer leaves its immediate to a write of its own.
const ADAPTIVE_THRESHOLD: u32 = 8192;
const SPLIT_ALIGNMENT: u32 = 128;
const SIZE_LEN: u32 = 4;

/// Of the CTS, by the first version of NCCL that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Layout {
    #[serde(rename = "2.18")]
    V2_18,
    #[serde(rename = "2.19")]
    V2_19,
    #[serde(rename = "2.20")]
    V2_20,
    #[serde(rename = "2.24")]
    V2_24,
    #[serde(rename = "2.30")]
    V2_30,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Immediate {
    SizeLittleEndian,
    SizeBigEndian,
    RequestNumber,
}

/// Registered memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Region {
    pub address: u64,
    pub key: u32,
}

impl Region {
    pub fn at(self, offset: u64) -> Self {
        Self { address: self.address + offset, ..self }
    }

    pub fn write(self, bytes: u32) -> Message {
        Message::new(Op::Write, bytes, self.address, self.key)
    }
}

/// One receive that a CTS announces.
pub(crate) struct Element {
    pub address: u64,
    pub room: u32,
    pub key: u32,
    /// Of the elements in its CTS.
    pub count: u32,
    /// The rank that is to send.
    pub tag: u32,
    /// Counts the CTSs of a connection from 1.
    pub index: u64,
}

impl Layout {
    pub const ALL: [Self; 5] = [Self::V2_18, Self::V2_19, Self::V2_20, Self::V2_24, Self::V2_30];

    pub fn element_len(self) -> usize {
        if self < Self::V2_20 { 32 } else { 64 }
    }

    /// The FIFO wraps after so many.
    pub fn slots(self) -> u32 {
        if self == Self::V2_18 { 64 } else { 256 }
    }

    /// Where in the FIFO the CTS for a transfer goes. Transfers count from 0.
    pub(crate) fn slot_offset(self, transfer: u32) -> u64 {
        u64::from(transfer % self.slots()) * ELEMENTS_PER_SLOT * self.element_len() as u64
    }

    /// 1.07 s or 4.29 s.
    pub(super) fn timeout_exponent(self) -> u8 {
        if self < Self::V2_24 { 18 } else { 20 }
    }

    /// `out` holds zeros, which stand for the keys of further ports and the upper half of a long size.
    #[inline]
    pub(crate) fn write(self, element: &Element, out: &mut [u8]) {
        let (key_at, count_at, index_at) = match self {
            Self::V2_18 | Self::V2_19 => (12, 16, 24),
            Self::V2_20 => (12, 20, 32),
            Self::V2_24 => (16, 32, 40),
            Self::V2_30 => (16, 48, 56),
        };
        let Element { address, room, key, count, tag, index } = *element;
        for (at, field) in [(0, address), (index_at, index)] {
            out[at..at + 8].copy_from_slice(&field.to_le_bytes());
        }
        for (at, field) in [(8, room), (key_at, key), (count_at, count), (count_at + 4, tag)] {
            out[at..at + 4].copy_from_slice(&field.to_le_bytes());
        }
    }
}

/// The writes of one transfer, each with its QP's place in the connection. `parts` are the buffer and the size of
/// each element, and `sizes` is where the receiver wants the sizes of a group.
pub(super) fn writes(
    job: &Job,
    transfer: u32,
    parts: &[(Region, u32)],
    sizes: Region,
) -> Vec<(u32, Message)> {
    let (first_qp, qps) = if job.splits { (0, job.qps) } else { (transfer % job.qps, 1) };
    let is_group = parts.len() > 1;
    let mut writes = Vec::new();
    for nth in 0..qps {
        let qp = first_qp + nth;
        for &(buffer, bytes) in parts {
            let share = bytes.div_ceil(qps).next_multiple_of(SPLIT_ALIGNMENT);
            let offset = nth * share;
            writes.push((qp, buffer.at(offset.into()).write(bytes.saturating_sub(offset).min(share))));
        }
        if is_group && job.layout >= Layout::V2_20 {
            let slot = u64::from(transfer % job.layout.slots() * SIZE_LEN) * ELEMENTS_PER_SLOT;
            writes.push((qp, sizes.at(slot).write(parts.len() as u32 * SIZE_LEN)));
        } else if is_group || job.adaptive_routing && parts[0].1 > ADAPTIVE_THRESHOLD {
            writes.push((qp, Region { address: 0, key: 0 }.write(0)));
        }
        if let Some((_, last)) = writes.last_mut() {
            last.flavor = Flavor::Immediate;
            last.immediate = Some(immediate(job, transfer, parts));
            last.transfer = Some(transfer);
        }
    }
    writes
}

fn immediate(job: &Job, transfer: u32, parts: &[(Region, u32)]) -> [u8; 4] {
    let size = match parts {
        [(_, bytes)] => *bytes,
        _ if job.layout >= Layout::V2_20 => 0,
        _ => parts.iter().enumerate().map(|(bit, &(_, bytes))| u32::from(bytes > 0) << bit).sum(),
    };
    match job.immediate {
        Immediate::SizeLittleEndian => size.to_le_bytes(),
        Immediate::SizeBigEndian => size.to_be_bytes(),
        Immediate::RequestNumber => transfer.to_be_bytes(),
    }
}
