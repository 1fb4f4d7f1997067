//! Frames that have been copied out of the input, first in and first out.

use std::collections::VecDeque;

use crate::format::Marks;

#[derive(Clone, Copy)]
pub(super) struct Held<L> {
    /// By the file's clock.
    pub time_ns: i64,
    /// Its place in the file.
    pub serial: u64,
    /// Stands for its first bytes, which hold the MAC addresses.
    pub sender: u32,
    pub len: u32,
    pub wire_len: u32,
    pub link: L,
    pub follows_drops: bool,
    pub starts_excerpt: bool,
    pub follows_step: bool,
    pub is_guessed: bool,
}

impl<L> Held<L> {
    pub fn new(record: crate::Record<'_, L>, marks: Marks, serial: u64) -> Self {
        Self {
            time_ns: record.time_ns as i64,
            serial,
            sender: record
                .data
                .iter()
                .take(12)
                .fold(0, |sum: u32, &byte| sum.rotate_left(5) ^ u32::from(byte)),
            len: record.data.len() as u32,
            wire_len: record.wire_len,
            link: record.link,
            follows_drops: marks.drops > 0 || marks.follows_drops,
            starts_excerpt: marks.starts_excerpt,
            follows_step: false,
            is_guessed: false,
        }
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.len as usize
    }
}

pub(super) struct Queue<L> {
    pub frames: VecDeque<Held<L>>,
    bytes: VecDeque<u8>,
}

impl<L> Queue<L> {
    pub fn new() -> Self {
        Self { frames: VecDeque::new(), bytes: VecDeque::new() }
    }

    pub fn push(&mut self, frame: Held<L>, data: &[u8]) {
        self.frames.push_back(frame);
        self.bytes.extend(data);
    }

    /// Appends the frame's bytes to `out`.
    pub fn pop(&mut self, out: &mut Vec<u8>) -> Option<Held<L>> {
        /// Interfaces take turns at holding a batch, and must not each keep its room.
        const KEPT_BYTES: usize = 4 << 20;
        let frame = self.frames.pop_front()?;
        let (len, (front, back)) = (frame.len as usize, self.bytes.as_slices());
        out.extend_from_slice(&front[..len.min(front.len())]);
        out.extend_from_slice(&back[..len.saturating_sub(front.len())]);
        self.bytes.drain(..len);
        if self.frames.is_empty() && self.bytes.capacity() > KEPT_BYTES {
            *self = Self::new();
        }
        Some(frame)
    }
}
