//! The pool that a worker's sketches live in. [`crate::distribution::sketch`] describes logs and rows.
//!
//! ```text
//! Chain.log  -> block being filled -> full block -> ...   folded into the rows at LOG_BLOCKS
//! Chain.rows -> row -> row -> ...
//! ```
//! So a value costs one store, and a sketch's size levels off however many values it takes.

use rocetap_track::{Memory, prefetch, reserved};

use super::reserve_ahead;
use crate::distribution::sketch::{ROW_IDS, ROW_LEN, ROWS_PER_DIGIT, Row, log_entry};
use crate::handoff::{SketchBuffer, SketchLen};

const BLOCK_ENTRIES: usize = ROW_LEN / 2;
const LOG_BLOCKS: u8 = 16;
/// The most blocks that one fold can take: a row and a carry for each value.
const FOLD_BLOCKS: usize = 2 * LOG_BLOCKS as usize * BLOCK_ENTRIES;
/// Block 0 is never used.
const NONE: u32 = 0;

#[derive(Clone, Copy)]
#[repr(C)]
struct Block {
    bytes: [u8; ROW_LEN],
    next: u32,
    /// A row's id. In a log, the unused entries of the next block.
    label: u16,
}

const BLANK: Block = Block { bytes: [0; ROW_LEN], next: NONE, label: 0 };

/// One sketch. The default is empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct Chain {
    log: u32,
    rows: u32,
    /// The unused entries of the first log block, which fills from its end.
    room: u8,
    log_blocks: u8,
}

pub(crate) struct Log<'a> {
    bytes: &'a mut [u8; ROW_LEN],
    /// A copy of the chain's, which goes back when the log is dropped.
    room: usize,
    chain_room: &'a mut u8,
}

impl Drop for Log<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.chain_room = self.room as u8;
    }
}

impl Log<'_> {
    #[inline(always)]
    pub fn push(&mut self, series: usize, bucket: u16) {
        self.room -= 1;
        self.bytes.as_chunks_mut().0[self.room % BLOCK_ENTRIES] = log_entry(series, bucket).to_ne_bytes();
    }
}

pub(crate) struct Sketches {
    blocks: Vec<Block>,
    free: u32,
    used: usize,
    capacity: usize,
    memory: Memory,
    /// The block of each row of the sketch that is being folded. All `NONE` between folds.
    places: Box<[u32; ROW_IDS]>,
}

impl Sketches {
    /// A growing pool can pass its capacity, and is then crowded.
    pub fn new(capacity: usize, memory: Memory) -> Self {
        let mut blocks = reserved(capacity + FOLD_BLOCKS + 1, memory);
        blocks.push(BLANK);
        Self { blocks, free: NONE, used: 0, capacity, memory, places: Box::new([NONE; ROW_IDS]) }
    }

    /// Whether sketches should be handed over ahead of their time.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.used > self.capacity / 4 * 3
    }

    /// Starts to load where the next values go.
    #[inline(always)]
    pub fn prefetch(&self, chain: &Chain) {
        let block = self.blocks.as_ptr().wrapping_add(chain.log as usize);
        prefetch(block.wrapping_byte_add(2 * usize::from(chain.room)).wrapping_byte_sub(2));
    }

    /// A log with room for so many values. `None` if the pool is used up.
    #[inline(always)]
    pub fn log<'a>(&'a mut self, chain: &'a mut Chain, values: u8) -> Option<Log<'a>> {
        if chain.room < values {
            std::hint::cold_path();
            self.extend(chain).then_some(())?;
        }
        Some(Log {
            bytes: &mut self.blocks.get_mut(chain.log as usize)?.bytes,
            room: chain.room.into(),
            chain_room: &mut chain.room,
        })
    }

    #[inline(never)]
    fn extend(&mut self, chain: &mut Chain) -> bool {
        if self.used >= self.capacity && self.memory == Memory::Fixed {
            return false;
        }
        if chain.log_blocks == LOG_BLOCKS {
            self.fold(chain);
        }
        chain.log = self.allocate(chain.log, chain.room.into());
        (chain.room, chain.log_blocks) = (BLOCK_ENTRIES as u8, chain.log_blocks + 1);
        true
    }

    #[inline]
    fn allocate(&mut self, next: u32, label: u16) -> u32 {
        self.used += 1;
        let block = Block { next, label, ..BLANK };
        if self.free == NONE {
            let len = self.blocks.len() + 1;
            reserve_ahead(&mut self.blocks, len, self.capacity);
            self.blocks.push(block);
            return len as u32 - 1;
        }
        let place = self.free;
        self.free = std::mem::replace(&mut self.blocks[place as usize], block).next;
        prefetch(self.blocks.as_ptr().wrapping_add(self.free as usize).wrapping_byte_add(ROW_LEN));
        place
    }

    /// Frees the first block of a list, and gives what it held.
    #[inline]
    fn pop(&mut self, first: &mut u32) -> Option<Block> {
        let place = Some(*first).filter(|&place| place != NONE)?;
        let block = self.blocks[place as usize];
        self.blocks[place as usize].next = std::mem::replace(&mut self.free, place);
        self.used -= 1;
        *first = block.next;
        Some(block)
    }

    /// Empties a log, a block at a time.
    #[inline(always)]
    fn drain_log(&mut self, chain: &mut Chain, mut take: impl FnMut(&mut Self, &[[u8; 2]])) {
        let mut unused = usize::from(chain.room);
        while let Some(block) = self.pop(&mut chain.log) {
            take(self, &block.bytes.as_chunks().0[unused..]);
            unused = block.label.into();
        }
        (chain.room, chain.log_blocks) = (0, 0);
    }

    fn fold(&mut self, chain: &mut Chain) {
        let mut rows = chain.rows;
        self.note_places(rows, |place| place);
        self.drain_log(chain, |pool, entries| {
            for &entry in entries {
                pool.count(&mut rows, u16::from_ne_bytes(entry).into());
            }
        });
        self.note_places(rows, |_| NONE);
        chain.rows = rows;
    }

    fn note_places(&mut self, mut row: u32, noted: impl Fn(u32) -> u32) {
        while row != NONE {
            let block = &self.blocks[row as usize];
            prefetch(block);
            self.places[usize::from(block.label) % ROW_IDS] = noted(row);
            row = block.next;
        }
    }

    #[inline(always)]
    fn count(&mut self, rows: &mut u32, entry: usize) {
        let mut id = entry / ROW_LEN;
        while id < ROW_IDS {
            if self.places[id] == NONE {
                std::hint::cold_path();
                *rows = self.allocate(*rows, id as u16);
                self.places[id] = *rows;
            }
            let count = &mut self.blocks[self.places[id] as usize].bytes[entry % ROW_LEN];
            *count = count.wrapping_add(1);
            if *count != 0 {
                return;
            }
            std::hint::cold_path();
            id += ROWS_PER_DIGIT;
        }
    }

    /// Moves a sketch out of the pool, and leaves it empty.
    pub fn hand_over(&mut self, chain: &mut Chain, buffer: &mut SketchBuffer) -> SketchLen {
        let (log, rows) = (buffer.log.len(), buffer.rows.len());
        self.drain_log(chain, |_, entries| {
            buffer.log.extend(entries.iter().copied().map(u16::from_ne_bytes))
        });
        while let Some(block) = self.pop(&mut chain.rows) {
            buffer.rows.push(Row { id: block.label, counts: block.bytes });
        }
        SketchLen { log: (buffer.log.len() - log) as u16, rows: (buffer.rows.len() - rows) as u16 }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::distribution::sketch::{Scratch, Sketch};
    use crate::distribution::{bucket_of, middle_of};

    #[test]
    fn counts_stay_exact_through_folds_carries_and_hand_overs_and_the_size_levels_off() {
        let (mut pool, mut chain) = (Sketches::new(64, Memory::Fixed), Chain::default());
        let (mut sketch, mut scratch, mut model) = (Sketch::default(), Scratch::default(), BTreeMap::new());
        let mut sizes = Vec::new();
        for index in 1..=1_000_000_u64 {
            // One value in three is the same, so that its count takes three digits.
            let value = if index % 3 == 0 { 5000 } else { index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44 };
            pool.log(&mut chain, 3).unwrap().push(7, bucket_of(value));
            *model.entry(middle_of(bucket_of(value))).or_insert(0) += 1;
            if [4, 9, 100, 500, 900, 1000, 100_000, 700_000, 1_000_000].contains(&index) {
                let mut buffer = SketchBuffer::new(0, Memory::Growing);
                let len = pool.hand_over(&mut chain, &mut buffer);
                sketch.add(buffer.reader().next(len), &mut scratch);
                assert_eq!((&sketch.buckets()[7], pool.used), (&Vec::from_iter(model.clone()), 0));
                sizes.push(sketch.heap_bytes());
            }
        }
        assert!(sizes[8] < 2 << 10 && sizes[8] < sizes[6] + sizes[6] / 2, "{sizes:?}");
    }
}
