//! What the mirror has shown of each direction between two hosts. Only a direction that needs an entry has one.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use rocetap_wire::HostsKey;

use super::copies::Copying;
use super::tenants::Tagging;
use crate::context::Context;
use crate::table::{SMALL_PAGE, Stamp};
use crate::{Memory, Settings};

#[derive(Clone, Copy, Default)]
pub struct Direction {
    pub copying: Copying,
    pub tagging: Option<Tagging>,
    /// When its packets were last surveyed.
    pub surveyed: Stamp<20>,
}

/// For keys that are hashes already.
#[derive(Default)]
struct Hashed(u64);

impl Hasher for Hashed {
    fn write(&mut self, _: &[u8]) {
        unreachable!("keys are u64");
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// By a keyed hash of 64 bits, which stands for the key. It starts afresh when it is full: all in it is learnt again.
pub struct Learnt<T> {
    entries: HashMap<u64, T, BuildHasherDefault<Hashed>>,
    capacity: usize,
}

impl<T: Default> Learnt<T> {
    pub fn new(capacity: usize, memory: Memory) -> Self {
        let reserved = if memory == Memory::Fixed { capacity } else { 0 };
        let mut entries = HashMap::with_capacity_and_hasher(reserved, Default::default());
        // A page's first use would stall a live worker. Keys pick their buckets, so these reach every page.
        let per_page = (SMALL_PAGE / size_of::<(u64, T)>()).max(2);
        for bucket in (0..2 * entries.capacity()).step_by(per_page).take(reserved) {
            entries.insert(bucket as u64, T::default());
        }
        entries.clear();
        Self { entries, capacity }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn get(&self, hash: u64) -> Option<&T> {
        self.entries.get(&hash)
    }

    #[inline]
    pub fn entry(&mut self, hash: u64) -> &mut T {
        if self.entries.len() == self.capacity && !self.entries.contains_key(&hash) {
            self.entries.clear();
        }
        self.entries.entry(hash).or_default()
    }
}

pub struct Directions(Learnt<Direction>);

impl Directions {
    pub fn new(settings: &Settings) -> Self {
        let host_pairs = settings.table_qp_pairs().clamp(1 << 10, Settings::MAX_HOST_PAIRS as usize);
        Self(Learnt::new(2 * host_pairs, settings.memory))
    }

    #[inline]
    pub fn get(&self, cx: &Context, hosts: HostsKey) -> Option<&Direction> {
        self.0.get(cx.keys.within(hosts.bits(), 0))
    }

    #[inline]
    pub fn entry(&mut self, cx: &Context, hosts: HostsKey) -> &mut Direction {
        self.0.entry(cx.keys.within(hosts.bits(), 0))
    }
}
