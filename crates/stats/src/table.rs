//! The hash table that everything here is kept in.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::SharedSeed;
use foldhash::fast::SeedableRandomState;
use indexmap::map::RawEntryApiV1;
use rocetap_track::{HostPair, prefetch};

pub(crate) type Table<K, V> = indexmap::IndexMap<K, V, SeedableRandomState>;

pub(crate) fn table<K, V>(seed: u64) -> Table<K, V> {
    Table::with_hasher(SeedableRandomState::with_seed(seed, SharedSeed::global_random()))
}

/// Where `key` probably is, from the index alone, so that the entry can be fetched ahead of its use.
#[inline]
pub(crate) fn guess<K: Hash, V>(table: &Table<K, V>, key: &K) -> usize {
    table.raw_entry_v1().index_from_hash(table.hasher().hash_one(key), |_| true).unwrap_or(NO_GUESS)
}

pub(crate) const NO_GUESS: usize = usize::MAX;

/// Starts to load the entry at `place`, less the first `skipped` bytes of its value, and returns `place`.
#[inline(always)]
pub(crate) fn prefetch_entry<K, V>(table: &Table<K, V>, place: usize, skipped: usize) -> usize {
    if let Some((key, value)) = table.get_index(place) {
        let (key, value) = (std::ptr::from_ref(key), std::ptr::from_ref(value));
        (skipped..size_of::<V>()).step_by(64).for_each(|offset| prefetch(value.wrapping_byte_add(offset)));
        prefetch(key);
        prefetch(key.wrapping_byte_add(size_of::<K>() - 1));
    }
    place
}

/// Where `key` is. A right guess saves the lookup, and a wrong one does no harm.
#[inline(always)]
pub(crate) fn find<K: Hash + Eq, V>(table: &Table<K, V>, key: &K, guess: usize) -> Option<usize> {
    match table.get_index(guess) {
        Some((found, _)) if found == key => Some(guess),
        _ => {
            std::hint::cold_path();
            table.get_index_of(key)
        }
    }
}

/// A host pair that hashes as three integers, which is cheaper than as byte strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PairKey(pub HostPair);

impl Hash for PairKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_ne_bytes(self.0.src.gid()));
        state.write_u128(u128::from_ne_bytes(self.0.dst.gid()));
        state.write_u32(self.0.vni.bits());
    }
}

/// Walks round a table a share at a time, so that expiry never holds up merging for long.
#[derive(Default)]
pub(crate) struct Sweep {
    next: usize,
}

impl Sweep {
    /// Small tables are swept whole, and large ones in this many steps.
    const STEPS: usize = 64;
    const MIN_STEP: usize = 4096;

    /// Takes one step, and returns the entries that it removed.
    pub fn remove<K, V>(
        &mut self,
        table: &mut Table<K, V>,
        mut is_due: impl FnMut(&mut V) -> bool,
    ) -> Vec<(K, V)> {
        let mut removed = Vec::new();
        for _ in 0..table.len().min(Self::MIN_STEP.max(table.len() / Self::STEPS)) {
            if self.next >= table.len() {
                self.next = 0;
            }
            if is_due(&mut table[self.next]) {
                removed.extend(table.swap_remove_index(self.next));
            } else {
                self.next += 1;
            }
        }
        removed
    }
}
