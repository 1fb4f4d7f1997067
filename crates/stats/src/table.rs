//! The hash table that everything here is kept in.

use std::hash::{Hash, Hasher};

use foldhash::SharedSeed;
use foldhash::fast::SeedableRandomState;
use rocetap_track::HostPair;

pub(crate) type Table<K, V> = indexmap::IndexMap<K, V, SeedableRandomState>;

pub(crate) fn table<K, V>(seed: u64) -> Table<K, V> {
    Table::with_hasher(SeedableRandomState::with_seed(seed, SharedSeed::global_random()))
}

/// A host pair that hashes as three integers, which is cheaper than as byte strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PairKey(pub HostPair);

impl Hash for PairKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(u128::from_ne_bytes(self.0.src.0));
        state.write_u128(u128::from_ne_bytes(self.0.dst.0));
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
