//! A hash table that is cheap to clone, however large.
//!
//! ```text
//! Table -> Arc<branch> -> Arc<leaf of LEAF rows>
//! ```
//! A clone copies one pointer for each branch. A later change copies the row's leaf and branch, once.

use std::hash::Hash;
use std::sync::Arc;

use rocetap_track::Memory;

use crate::index::Index;

const BRANCH: usize = 32;
/// Small tables are swept whole, and large ones in this many steps.
const SWEEP_STEPS: usize = 64;
const MIN_SWEEP_STEP: usize = 4096;

type Leaf<K, V, const LEAF: usize> = Arc<[Option<(K, V)>; LEAF]>;

/// Copied whole, but only when a row comes or goes.
#[derive(Clone)]
struct Places {
    index: Index,
    free: Vec<u32>,
    /// Places from here on were never used.
    extent: usize,
}

#[derive(Clone)]
pub(super) struct Table<K, V, const LEAF: usize> {
    branches: Vec<Arc<Vec<Leaf<K, V, LEAF>>>>,
    places: Arc<Places>,
    sweep_at: usize,
}

impl<K: Copy + Eq + Hash, V: Clone, const LEAF: usize> Table<K, V, LEAF> {
    pub fn new(seed: u64) -> Self {
        let places = Places { index: Index::new(0, Memory::Growing, seed), free: Vec::new(), extent: 0 };
        Self { branches: Vec::new(), places: Arc::new(places), sweep_at: 0 }
    }

    pub fn len(&self) -> usize {
        self.places.index.len()
    }

    #[inline]
    fn at(&self, place: usize) -> Option<&(K, V)> {
        self.branches.get(place / LEAF / BRANCH)?.get(place / LEAF % BRANCH)?[place % LEAF].as_ref()
    }

    #[inline]
    fn at_mut(&mut self, place: usize) -> &mut Option<(K, V)> {
        let branch = Arc::make_mut(&mut self.branches[place / LEAF / BRANCH]);
        &mut Arc::make_mut(&mut branch[place / LEAF % BRANCH])[place % LEAF]
    }

    /// Starts to load the key's part of the index.
    #[inline]
    pub fn prefetch(&self, key: &K) {
        self.places.index.prefetch(self.places.index.hash(key));
    }

    #[inline]
    fn find(&self, hash: u32, key: &K) -> Option<usize> {
        let is_wanted = |place: u32| self.at(place as usize).is_some_and(|(found, _)| found == key);
        self.places.index.find(hash, is_wanted).map(|place| place as usize)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.at(self.find(self.places.index.hash(key), key)?).map(|(_, value)| value)
    }

    /// The key's row. If it has none, `make` may give one.
    #[inline]
    pub fn row(&mut self, key: &K, make: impl FnOnce() -> Option<V>) -> Option<&mut V> {
        let hash = self.places.index.hash(key);
        if let Some(place) = self.find(hash, key) {
            return self.at_mut(place).as_mut().map(|(_, value)| value);
        }
        let value = make()?;
        let place = self.new_place(hash);
        Some(&mut self.at_mut(place).insert((*key, value)).1)
    }

    fn new_place(&mut self, hash: u32) -> usize {
        let places = Arc::make_mut(&mut self.places);
        let place = places.free.pop().map_or(places.extent, |place| place as usize);
        places.index.insert(hash, place as u32);
        if place == places.extent {
            places.extent += 1;
            if place.is_multiple_of(LEAF * BRANCH) {
                self.branches.push(Arc::new(Vec::with_capacity(BRANCH)));
            }
            if place.is_multiple_of(LEAF) {
                Arc::make_mut(&mut self.branches[place / LEAF / BRANCH])
                    .push(Arc::new([const { None }; LEAF]));
            }
        }
        place
    }

    /// Each row with its place.
    pub fn places(&self) -> impl Iterator<Item = (usize, &(K, V))> {
        let rows = self.branches.iter().flat_map(|branch| branch.iter()).flat_map(|leaf| leaf.iter());
        rows.enumerate().filter_map(|(place, row)| Some((place, row.as_ref()?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.places().map(|(_, row)| row)
    }

    pub fn change_all(&mut self, mut change: impl FnMut(&K, &mut V)) {
        for place in 0..self.places.extent {
            self.at_mut(place).iter_mut().for_each(|(key, value)| change(key, value));
        }
    }

    pub fn remove_at(&mut self, place: usize) -> Option<(K, V)> {
        let row = self.at_mut(place).take()?;
        let places = Arc::make_mut(&mut self.places);
        places.index.remove(places.index.hash(&row.0), place as u32);
        places.free.push(place as u32);
        Some(row)
    }

    /// Looks at a share of the rows, so that expiry never holds up merging for long. Gives those that it removed.
    pub fn sweep(&mut self, mut is_over: impl FnMut(&K, &V) -> bool) -> Vec<(K, V)> {
        let (extent, mut removed) = (self.places.extent, Vec::new());
        for _ in 0..extent.min(MIN_SWEEP_STEP.max(extent / SWEEP_STEPS)) {
            let place = if self.sweep_at < extent { self.sweep_at } else { 0 };
            self.sweep_at = place + 1;
            if self.at(place).is_some_and(|(key, value)| is_over(key, value)) {
                removed.extend(self.remove_at(place));
            }
        }
        removed
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_clone_keeps_what_it_held(steps in prop::collection::vec((0..200_u32, 0..20_u32), 0..600)) {
            let (mut table, mut model) = (Table::<u32, u32, 2>::new(1), BTreeMap::new());
            let mut clones = Vec::new();
            for (key, action) in steps {
                match action {
                    0 => clones.push((table.clone(), model.clone())),
                    1 => {
                        table.sweep(|other, _| other % 7 == key % 7);
                        model.retain(|other, _| other % 7 != key % 7);
                    }
                    _ => {
                        *table.row(&key, || Some(0)).unwrap() += action;
                        *model.entry(key).or_insert(0) += action;
                    }
                }
            }
            for (table, model) in clones.into_iter().chain([(table, model)]) {
                prop_assert_eq!(&table.iter().copied().collect::<BTreeMap<_, _>>(), &model);
                prop_assert!((0..200).all(|key| table.get(&key) == model.get(&key)));
                prop_assert_eq!(table.len(), model.len());
            }
        }
    }
}
