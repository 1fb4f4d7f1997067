//! The events still to come. Those of one instant keep the order in which they were added.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

pub(super) struct Agenda<E> {
    /// Time, order of adding and slot. Events lie apart, so that the heap moves little.
    due: BinaryHeap<Reverse<(u128, usize)>>,
    slots: Vec<Option<E>>,
    free: Vec<usize>,
    added: u64,
    now: u64,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self { due: BinaryHeap::new(), slots: Vec::new(), free: Vec::new(), added: 0, now: 0 }
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn add(&mut self, at: u64, event: E) {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.added += 1;
        self.due.push(Reverse((u128::from(at.max(self.now)) << 64 | u128::from(self.added), slot)));
    }

    pub fn advance(&mut self) -> Option<E> {
        let Reverse((key, slot)) = self.due.pop()?;
        self.now = (key >> 64) as u64;
        self.free.push(slot);
        self.slots[slot].take()
    }
}
