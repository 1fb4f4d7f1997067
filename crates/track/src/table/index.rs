//! From a hash to the places that may hold its key: linear probing, at most half full.

use std::io;

use super::{Id, Region, filled, prefetch};
use crate::Memory;

const FIRST_SLOTS: usize = 1 << 10;

/// The home slot comes from the top bits of the hash, so growing needs no keys and writes in order.
#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u32,
    id: Option<Id>,
}

pub struct Index {
    slots: Region<Slot>,
    shift: u32,
    len: usize,
}

impl Index {
    /// The caller keeps to `capacity`; a fixed index then never grows.
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        Self::with_slots(match memory {
            Memory::Fixed => (2 * capacity).next_power_of_two().max(FIRST_SLOTS),
            Memory::Growing => FIRST_SLOTS,
        })
    }

    fn with_slots(slots: usize) -> io::Result<Self> {
        Ok(Self { slots: filled(slots, Slot::default())?, shift: 32 - slots.ilog2(), len: 0 })
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        (hash >> self.shift) as usize
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        (at + 1) & (self.slots.len() - 1)
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        prefetch(self.slots.as_ptr().wrapping_add(self.home(hash)));
    }

    #[inline(always)]
    pub fn find(&self, hash: u32, mut holds_key: impl FnMut(Id) -> bool) -> Option<Id> {
        let mut at = self.home(hash);
        loop {
            let slot = self.slots[at];
            let id = slot.id?;
            if slot.hash == hash && holds_key(id) {
                return Some(id);
            }
            at = self.after(at);
        }
    }

    /// Indexes the item that `add` stores. Fails if `add` does, or if growing needs memory that cannot be had.
    #[inline]
    pub fn insert_with(&mut self, hash: u32, add: impl FnOnce() -> Option<Id>) -> Option<Id> {
        if 2 * self.len > self.slots.len() {
            self.grow()?;
        }
        add().inspect(|&id| self.place(hash, id))
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let mut larger = Self::with_slots(2 * self.slots.len()).ok()?;
        for slot in self.slots.iter() {
            if let Some(id) = slot.id {
                larger.place(slot.hash, id);
            }
        }
        *self = larger;
        Some(())
    }

    #[inline]
    fn place(&mut self, hash: u32, id: Id) {
        let mut at = self.home(hash);
        while self.slots[at].id.is_some() {
            at = self.after(at);
        }
        self.slots[at] = Slot { hash, id: Some(id) };
        self.len += 1;
    }

    /// Closes the gap by moving later slots back, so that churn leaves no tombstones.
    pub fn remove(&mut self, hash: u32, id: Id) {
        let mut gap = self.home(hash);
        while (self.slots[gap].hash, self.slots[gap].id) != (hash, Some(id)) {
            if self.slots[gap].id.is_none() {
                return;
            }
            gap = self.after(gap);
        }
        let mask = self.slots.len() - 1;
        let mut at = self.after(gap);
        while self.slots[at].id.is_some() {
            let displacement = at.wrapping_sub(self.home(self.slots[at].hash)) & mask;
            if displacement >= at.wrapping_sub(gap) & mask {
                self.slots[gap] = self.slots[at];
                gap = at;
            }
            at = self.after(at);
        }
        self.slots[gap] = Slot::default();
        self.len -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(16))]
        #[test]
        fn behaves_like_a_set_through_collisions_and_growth(keys in prop::collection::vec(0..1500usize, 0..4000)) {
            // Few hashes, on both sides of the wrap.
            let hash = |key: usize| ((key % 97) as u32).wrapping_sub(48).wrapping_mul(1 << 23);
            let mut index = Index::new(0, Memory::Growing).unwrap();
            let mut model = HashSet::new();
            for key in keys {
                prop_assert_eq!(index.find(hash(key), |id| id == Id::at(key)).is_some(), model.contains(&key));
                if model.remove(&key) {
                    index.remove(hash(key), Id::at(key));
                } else {
                    model.insert(key);
                    index.insert_with(hash(key), || Some(Id::at(key))).unwrap();
                }
            }
        }
    }
}
