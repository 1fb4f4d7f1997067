//! Rows that stay from one hand-over to the next, until they expire.

use std::hash::Hash;

use rocetap_track::{Memory, prefetch, reserved};

use super::Changed;
use crate::index::Index;

/// The rows that one call of [`Standing::expire`] looks at.
const EXPIRY_STEP: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Free,
    HandedOver,
    Changed,
}

/// Not an `Option`, whose tag could lie in a cache line that nothing else needs.
#[repr(C, align(64))]
struct Row<K, V> {
    key: K,
    state: State,
    value: V,
}

/// A row keeps its place for as long as it stays.
pub(crate) struct Standing<K, V> {
    rows: Vec<Row<K, V>>,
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
    pub fn find(&self, key: &K) -> Option<usize> {
        let found = self.index.find(self.index.hash(key), |place| self.rows[place as usize].key == *key);
        found.map(|place| place as usize)
    }

    /// Starts to load the key's part of the index, and gives its hash for [`Standing::guess`].
    #[inline(always)]
    pub fn prefetch_index(&self, key: &K) -> u32 {
        let hash = self.index.hash(key);
        self.index.prefetch(hash);
        hash
    }

    /// Where the key of this hash probably is, from the index alone.
    #[inline(always)]
    pub fn guess(&self, hash: u32) -> Option<usize> {
        self.index.find(hash, |_| true).map(|place| place as usize)
    }

    /// For a key that is not there. `None` if the table is full.
    #[inline(never)]
    pub fn insert(&mut self, key: &K, value: V) -> Option<usize> {
        if self.index.len() >= self.capacity {
            return None;
        }
        let row = Row { key: *key, state: State::HandedOver, value };
        let place = self.free.pop().map_or(self.rows.len(), |place| place as usize);
        match self.rows.get_mut(place) {
            Some(free) => *free = row,
            None => self.rows.push(row),
        }
        self.index.insert(self.index.hash(key), place as u32);
        Some(place)
    }

    /// Starts to load the first `lines` cache lines of a row.
    #[inline(always)]
    pub fn prefetch(&self, place: usize, lines: usize) {
        let row = self.rows.as_ptr().wrapping_add(place);
        (0..lines).for_each(|line| prefetch(row.wrapping_byte_add(64 * line)));
    }

    /// What is or last was at a place.
    #[inline(always)]
    pub fn peek(&self, place: usize) -> Option<&V> {
        self.rows.get(place).map(|row| &row.value)
    }

    /// For a change that need not be handed over, at a place that was just found.
    #[inline(always)]
    pub fn get_mut(&mut self, place: usize) -> &mut V {
        &mut self.rows[place].value
    }

    /// Whether a guessed place holds a row, and the one that is wanted.
    #[inline(always)]
    pub fn holds(&self, place: usize, is_wanted: impl FnOnce(&K, &V) -> bool) -> bool {
        self.rows.get(place).is_some_and(|row| row.state != State::Free && is_wanted(&row.key, &row.value))
    }

    /// The row at a place that was just found. It is then due to be handed over.
    #[inline(always)]
    pub fn change(&mut self, place: usize) -> &mut V {
        let row = &mut self.rows[place];
        if row.state != State::Changed {
            std::hint::cold_path();
            row.state = State::Changed;
            self.changed.insert(place);
        }
        &mut row.value
    }

    /// Gives `take` the next changed row, if there is one, and removes it if `take` says that it is over.
    pub fn hand_over_one<T>(&mut self, take: impl FnOnce(&K, &mut V) -> (T, bool)) -> Option<T> {
        let place = self.changed.pop()?;
        let row = &mut self.rows[place];
        row.state = State::HandedOver;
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
        let row = &mut self.rows[place];
        if row.state == State::HandedOver && is_over(&row.key, &mut row.value) {
            row.state = State::Free;
            self.index.remove(self.index.hash(&row.key), place as u32);
            self.free.push(place as u32);
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.rows.iter_mut().filter(|row| row.state != State::Free).map(|row| (&row.key, &mut row.value))
    }
}
