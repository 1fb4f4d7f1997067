//! Rows that stay from one hand-over to the next, until they expire.

use std::hash::Hash;

use rocetap_track::{Memory, prefetch};

use super::Changed;
use crate::index::{Index, reserved};

/// The rows that one call of [`Standing::expire`] looks at.
const EXPIRY_STEP: usize = 256;

#[repr(C, align(64))]
struct Row<K, V> {
    key: K,
    is_changed: bool,
    value: V,
}

/// A row keeps its place for as long as it stays.
pub(crate) struct Standing<K, V> {
    rows: Vec<Option<Row<K, V>>>,
    free: Vec<u32>,
    index: Index,
    changed: Changed,
    capacity: usize,
    expiry_at: usize,
}

impl<K: Copy + Eq + Hash, V> Standing<K, V> {
    pub fn new(capacity: usize, memory: Memory, seed: u64) -> Self {
        Self {
            rows: reserved(capacity, memory),
            free: reserved(capacity, memory),
            index: Index::new(capacity, memory, seed),
            changed: Changed::new(capacity, memory),
            capacity,
            expiry_at: 0,
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    #[inline(always)]
    fn holds(&self, place: usize, key: &K) -> bool {
        matches!(self.rows.get(place), Some(Some(row)) if row.key == *key)
    }

    #[inline(always)]
    pub fn find(&self, key: &K) -> Option<usize> {
        let found = self.index.find(self.index.hash(key), |place| self.holds(place as usize, key));
        found.map(|place| place as usize)
    }

    /// For a key that is not there. `None` if the table is full.
    #[inline(never)]
    pub fn insert(&mut self, key: &K, value: V) -> Option<usize> {
        if self.index.len() >= self.capacity {
            return None;
        }
        let place = self.free.pop().map_or(self.rows.len(), |place| place as usize);
        if place == self.rows.len() {
            self.rows.push(None);
        }
        self.rows[place] = Some(Row { key: *key, is_changed: false, value });
        self.index.insert(self.index.hash(key), place as u32);
        Some(place)
    }

    /// Starts to load the first `lines` cache lines of a row.
    #[inline(always)]
    pub fn prefetch(&self, place: usize, lines: usize) {
        let row = self.rows.as_ptr().wrapping_add(place);
        (0..lines).for_each(|line| prefetch(row.wrapping_byte_add(64 * line)));
    }

    /// For a change that need not be handed over.
    #[inline(always)]
    pub fn get_mut(&mut self, place: usize) -> Option<&mut V> {
        Some(&mut self.rows.get_mut(place)?.as_mut()?.value)
    }

    /// The row at `place`, if it has this key. It is then due to be handed over.
    #[inline(always)]
    pub fn change(&mut self, place: usize, key: &K) -> Option<&mut V> {
        self.holds(place, key).then(|| self.change_at(place))?
    }

    #[inline(always)]
    pub fn change_at(&mut self, place: usize) -> Option<&mut V> {
        let row = self.rows.get_mut(place)?.as_mut()?;
        if !row.is_changed {
            std::hint::cold_path();
            row.is_changed = true;
            self.changed.insert(place);
        }
        Some(&mut row.value)
    }

    /// Gives `take` the next changed row, if there is one, and removes it if `take` says that it is over.
    pub fn hand_over_one<T>(&mut self, take: impl FnOnce(&K, &mut V) -> (T, bool)) -> Option<T> {
        let place = self.changed.pop()?;
        let row = self.rows[place].as_mut()?;
        row.is_changed = false;
        let (taken, is_over) = take(&row.key, &mut row.value);
        self.remove_if(place, |_, _| is_over);
        Some(taken)
    }

    /// Looks at the next few rows, and removes those that are unchanged and over.
    pub fn expire(&mut self, mut is_over: impl FnMut(&K, &mut V) -> bool) {
        for _ in 0..self.rows.len().min(EXPIRY_STEP) {
            let place = self.expiry_at % self.rows.len();
            self.expiry_at = place + 1;
            self.remove_if(place, &mut is_over);
        }
    }

    fn remove_if(&mut self, place: usize, is_over: impl FnOnce(&K, &mut V) -> bool) {
        if let Some(row) =
            self.rows[place].take_if(|row| !row.is_changed && is_over(&row.key, &mut row.value))
        {
            self.index.remove(self.index.hash(&row.key), place as u32);
            self.free.push(place as u32);
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.rows.iter_mut().flatten().map(|row| (&row.key, &mut row.value))
    }
}
