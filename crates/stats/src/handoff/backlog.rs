//! Keeps a file's rows in the order of packet time. Over sparse traffic one worker can be hours ahead of another,
//! and would end the windows that the other has yet to fill.

use std::collections::VecDeque;

use rocetap_track::Memory;

use super::Rows;

/// Beyond this many hand-overs, or entries in them, rows no longer wait for a worker that has no packets.
const MAX_ROWS: usize = 1 << 12;
const MAX_SIZE: usize = 1 << 18;

/// One worker's rows from a leap in its time on, until the other workers have come as far.
#[derive(Default)]
pub(super) struct Backlog {
    waiting: VecDeque<Rows>,
    size: usize,
}

impl Backlog {
    /// Returns whether it took them, and left empty ones.
    pub fn hold(&mut self, rows: &mut Rows) -> bool {
        let is_held = rows.since_ns.is_some() || !self.waiting.is_empty();
        if is_held {
            self.size += size(rows);
            self.waiting.push_back(std::mem::replace(rows, Rows::new(Memory::Growing)));
        }
        is_held
    }

    pub fn next_ns(&self) -> Option<u64> {
        self.waiting.front().map(Rows::earliest_ns)
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() > MAX_ROWS || self.size > MAX_SIZE
    }

    pub fn take(&mut self) -> Option<Rows> {
        self.waiting.pop_front().inspect(|rows| self.size -= size(rows))
    }
}

fn size(rows: &Rows) -> usize {
    rows.pairs.len() + rows.qps.len() + rows.io_series.len() + rows.symptoms.faults.len()
}
