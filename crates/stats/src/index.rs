//! Finds the place of a row by its key's hash. The tables of both sides are built on it.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::SharedSeed;
use foldhash::fast::SeedableRandomState;
use rocetap_track::{HostPair, Memory, prefetch, reserved};

/// Set in every hash, so that no entry is 0.
const IN_USE: u32 = 1 << 31;

/// Linear probing, at most half full. A removal leaves no tombstone, so a fixed index never rehashes.
#[derive(Clone)]
pub(crate) struct Index {
    /// A hash above a place, or 0.
    entries: Vec<u64>,
    len: usize,
    hasher: SeedableRandomState,
}

pub(crate) fn hasher(seed: u64) -> SeedableRandomState {
    SeedableRandomState::with_seed(seed, SharedSeed::global_random())
}

impl Index {
    /// A fixed index takes `rows` without growing.
    pub fn new(rows: usize, memory: Memory, seed: u64) -> Self {
        let len = if memory == Memory::Fixed { (2 * rows + 1).next_power_of_two() } else { 16 };
        let mut entries = reserved(len, memory);
        entries.resize(len, 0);
        Self { entries, len: 0, hasher: hasher(seed) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn hash(&self, key: &impl Hash) -> u32 {
        self.hasher.hash_one(key) as u32 | IN_USE
    }

    #[inline(always)]
    fn wrap(&self, position: usize) -> usize {
        position & (self.entries.len() - 1)
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        prefetch(self.entries.as_ptr().wrapping_add(self.wrap(hash as usize)));
    }

    #[inline(always)]
    pub fn find(&self, hash: u32, mut is_wanted: impl FnMut(u32) -> bool) -> Option<u32> {
        let mut position = hash as usize;
        loop {
            match self.entries[self.wrap(position)] {
                0 => return None,
                entry if (entry >> 32) as u32 == hash && is_wanted(entry as u32) => {
                    return Some(entry as u32);
                }
                _ => position += 1,
            }
        }
    }

    pub fn insert(&mut self, hash: u32, place: u32) {
        self.len += 1;
        if 2 * self.len > self.entries.len() {
            let larger = vec![0; 4 * self.entries.len()];
            let old = std::mem::replace(&mut self.entries, larger);
            old.into_iter().filter(|&entry| entry != 0).for_each(|entry| self.put(entry));
        }
        self.put(u64::from(hash) << 32 | u64::from(place));
    }

    #[inline]
    fn put(&mut self, entry: u64) {
        let mut position = self.wrap((entry >> 32) as usize);
        while self.entries[position] != 0 {
            position = self.wrap(position + 1);
        }
        self.entries[position] = entry;
    }

    pub fn remove(&mut self, hash: u32, place: u32) {
        let (removed, mut gap) = (u64::from(hash) << 32 | u64::from(place), self.wrap(hash as usize));
        while self.entries[gap] != removed {
            if self.entries[gap] == 0 {
                return;
            }
            gap = self.wrap(gap + 1);
        }
        self.len -= 1;
        let mut next = self.wrap(gap + 1);
        while let entry @ 1.. = self.entries[next] {
            // An entry moves back into the gap unless that would put it before its home.
            if self.wrap(next.wrapping_sub((entry >> 32) as usize)) >= self.wrap(next.wrapping_sub(gap)) {
                (self.entries[gap], gap) = (entry, next);
            }
            next = self.wrap(next + 1);
        }
        self.entries[gap] = 0;
    }
}

/// A host pair that hashes as three integers, which is cheaper than as byte strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PairKey(pub HostPair);

impl Hash for PairKey {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_ne_bytes(self.0.src.gid()));
        state.write_u128(u128::from_ne_bytes(self.0.dst.gid()));
        state.write_u32(self.0.vni.bits());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_holds_what_a_set_holds(toggled in prop::collection::vec(0..40_u32, 0..300)) {
            // Few hashes, around the end of the table, so that runs are long and wrap.
            let hash = |place: u32| u32::MAX.wrapping_add(place % 5).wrapping_sub(2) | IN_USE;
            let (mut index, mut model) = (Index::new(0, Memory::Growing, 1), BTreeSet::new());
            for place in toggled {
                if model.insert(place) {
                    index.insert(hash(place), place);
                } else {
                    model.remove(&place);
                    index.remove(hash(place), place);
                }
                let found = (0..40).filter_map(|place| index.find(hash(place), |other| other == place));
                prop_assert_eq!(&found.collect::<BTreeSet<_>>(), &model);
                prop_assert_eq!(index.len(), model.len());
            }
        }
    }
}
