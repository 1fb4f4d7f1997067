//! Rows that exist only until they are handed over.

use std::collections::VecDeque;
use std::hash::Hash;

use rocetap_track::Memory;

use crate::index::{Index, reserved};

/// A queue in which each key stands once. The longer a row waits, the more events it sums up.
pub(crate) struct Pending<K, V> {
    rows: VecDeque<(K, V)>,
    /// The number of the first row. Rows are numbered as they come.
    first: u32,
    index: Index,
    capacity: usize,
}

impl<K: Copy + Eq + Hash, V: Default> Pending<K, V> {
    /// A growing one has no limit.
    pub fn new(capacity: usize, memory: Memory, seed: u64) -> Self {
        Self {
            rows: reserved(capacity, memory).into(),
            first: 0,
            index: Index::new(capacity, memory, seed),
            capacity: if memory == Memory::Fixed { capacity } else { usize::MAX },
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The key's row, made if need be. `None` if the queue is full.
    #[inline(always)]
    pub fn row(&mut self, key: &K) -> Option<&mut V> {
        self.row_leaving(0, key)
    }

    /// Likewise, but makes no row in the last `spared` places.
    #[inline(always)]
    pub fn row_leaving(&mut self, spared: usize, key: &K) -> Option<&mut V> {
        let number = self.number(spared, key)?;
        self.rows.get_mut(number.wrapping_sub(self.first) as usize).map(|(_, value)| value)
    }

    /// Like [`Pending::row`], with no lookup if `hint` is what the last call for this key left there.
    #[inline(always)]
    pub fn hinted_row(&mut self, hint: &mut u32, key: &K) -> Option<&mut V> {
        if !self.holds(*hint, key) {
            *hint = self.number_apart(key)?;
        }
        self.rows.get_mut(hint.wrapping_sub(self.first) as usize).map(|(_, value)| value)
    }

    #[inline(always)]
    fn holds(&self, number: u32, key: &K) -> bool {
        self.rows.get(number.wrapping_sub(self.first) as usize).is_some_and(|(found, _)| found == key)
    }

    #[inline(never)]
    fn number_apart(&mut self, key: &K) -> Option<u32> {
        self.number(0, key)
    }

    #[inline(always)]
    fn number(&mut self, spared: usize, key: &K) -> Option<u32> {
        let hash = self.index.hash(key);
        self.index.find(hash, |number| self.holds(number, key)).or_else(|| self.push(spared, hash, key))
    }

    #[inline(never)]
    fn push(&mut self, spared: usize, hash: u32, key: &K) -> Option<u32> {
        (self.rows.len() + spared < self.capacity).then(|| {
            let number = self.first.wrapping_add(self.rows.len() as u32);
            self.rows.push_back((*key, V::default()));
            self.index.insert(hash, number);
            number
        })
    }

    /// Moves the oldest row to `rows`, if there is one.
    pub fn hand_over_one(&mut self, rows: &mut Vec<(K, V)>) -> Option<()> {
        let row = self.rows.pop_front()?;
        self.index.remove(self.index.hash(&row.0), self.first);
        self.first = self.first.wrapping_add(1);
        rows.push(row);
        Some(())
    }
}
