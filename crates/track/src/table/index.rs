//! From a hash to the places that may hold its key: buckets of one cache line, at most half full.
//!
//! A bucket's hashes are compared all at once, so a lookup has no branch that depends on where its key lies.
//! What finds its bucket full goes to the next.

use std::io;

use super::tags::{WAYS, Ways, ways_holding};
use super::{Id, Region, filled, prefetch};
use crate::Memory;

const FIRST_BUCKETS: usize = 1 << 7;
const FREE: u32 = 0;

/// The home bucket comes from the low bits of the hash, so growing needs no keys and writes in two runs.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket {
    tags: [u32; WAYS],
    ids: [Option<Id>; WAYS],
}

impl Bucket {
    #[inline(always)]
    fn holding(&self, tag: u32) -> Ways {
        ways_holding(&self.tags, tag)
    }

    #[inline(always)]
    fn vacancy(&self) -> Option<usize> {
        self.holding(FREE).next()
    }

    #[inline(always)]
    fn set(&mut self, way: usize, tag: u32, id: Option<Id>) {
        (self.tags[way], self.ids[way]) = (tag, id);
    }
}

#[inline(always)]
fn tag_of(hash: u32) -> u32 {
    hash.max(FREE + 1)
}

pub struct Index {
    buckets: Region<Bucket>,
    len: usize,
}

impl Index {
    /// The caller keeps to `capacity`; a fixed index then never grows.
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        Self::with_buckets(match memory {
            Memory::Fixed => capacity.div_ceil(WAYS / 2).next_power_of_two().max(FIRST_BUCKETS),
            Memory::Growing => FIRST_BUCKETS,
        })
    }

    fn with_buckets(buckets: usize) -> io::Result<Self> {
        Ok(Self { buckets: filled(buckets, Bucket::default())?, len: 0 })
    }

    #[inline(always)]
    fn home(&self, tag: u32) -> usize {
        tag as usize & (self.buckets.len() - 1)
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        (at + 1) & (self.buckets.len() - 1)
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        prefetch(self.buckets.as_ptr().wrapping_add(self.home(hash)));
    }

    /// The first item with this hash, whatever its key. `missing` is called if there is none. A hash of 0
    /// may find nothing.
    #[inline(always)]
    pub fn guess(&self, hash: u32, missing: impl FnOnce()) -> Option<Id> {
        let bucket = &self.buckets[self.home(hash)];
        if let Some(way) = bucket.holding(hash).next() {
            return bucket.ids[way];
        }
        std::hint::cold_path();
        let further = self.guess_further(hash);
        if further.is_none() {
            missing();
        }
        further
    }

    #[inline(never)]
    fn guess_further(&self, hash: u32) -> Option<Id> {
        self.find(hash, |_| true)
    }

    #[inline(always)]
    pub fn find(&self, hash: u32, holds_key: impl FnMut(Id) -> bool) -> Option<Id> {
        self.locate(tag_of(hash), holds_key).and_then(|(at, way)| self.buckets[at].ids[way])
    }

    #[inline(always)]
    fn locate(&self, tag: u32, mut holds_key: impl FnMut(Id) -> bool) -> Option<(usize, usize)> {
        let mut at = self.home(tag);
        loop {
            let bucket = &self.buckets[at];
            if let Some(way) = bucket.holding(tag).find(|&way| bucket.ids[way].is_some_and(&mut holds_key)) {
                return Some((at, way));
            }
            if bucket.vacancy().is_some() {
                return None;
            }
            at = self.after(at);
        }
    }

    /// Indexes the item that `add` stores. Fails if `add` does, or if growing needs memory that cannot be had.
    #[inline]
    pub fn insert_with(&mut self, hash: u32, add: impl FnOnce() -> Option<Id>) -> Option<Id> {
        if self.len > WAYS / 2 * self.buckets.len() {
            self.grow()?;
        }
        let id = add()?;
        self.place(tag_of(hash), Some(id));
        self.len += 1;
        Some(id)
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let mut larger = Self { len: self.len, ..Self::with_buckets(2 * self.buckets.len()).ok()? };
        for bucket in self.buckets.iter() {
            for way in bucket.holding(FREE).others() {
                larger.place(bucket.tags[way], bucket.ids[way]);
            }
        }
        *self = larger;
        Some(())
    }

    #[inline(always)]
    fn place(&mut self, tag: u32, id: Option<Id>) {
        let mut at = self.home(tag);
        loop {
            match self.buckets[at].vacancy() {
                Some(way) => return self.buckets[at].set(way, tag, id),
                None => at = self.after(at),
            }
        }
    }

    /// Fills the gap with an item that had been passed on, so that churn leaves no tombstones.
    pub fn remove(&mut self, hash: u32, id: Id) {
        let Some((mut gap, mut gap_way)) = self.locate(tag_of(hash), |other| other == id) else { return };
        let behind =
            |from: usize, at: usize, len: usize| if from <= at { at - from } else { at + len - from };
        let (mut at, len) = (gap, self.buckets.len());
        while self.buckets[at].vacancy().is_none() {
            at = self.after(at);
            let bucket = self.buckets[at];
            let passed_the_gap =
                |&way: &usize| behind(self.home(bucket.tags[way]), at, len) >= behind(gap, at, len);
            if let Some(way) = bucket.holding(FREE).others().find(passed_the_gap) {
                self.buckets[gap].set(gap_way, bucket.tags[way], bucket.ids[way]);
                (gap, gap_way) = (at, way);
            }
        }
        self.buckets[gap].set(gap_way, FREE, None);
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
            let hash = |key: usize| ((key % 97) as u32).wrapping_sub(48);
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
