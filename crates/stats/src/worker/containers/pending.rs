//! Rows that exist only until they are handed over.

use std::hash::Hash;

use rocetap_track::{Memory, prefetch, reserved};

use crate::index::Index;

/// A queue in which each key stands once. The longer a row waits, the more events it sums up.
pub(crate) struct Pending<K, V> {
    /// A ring. Rows are numbered as they come, and the low bits of a number are its place.
    rows: Vec<Option<(K, V)>>,
    /// The number of the oldest row.
    first: u32,
    index: Index,
    capacity: usize,
}

impl<K: Copy + Eq + Hash, V: Default> Pending<K, V> {
    /// A growing one has no limit.
    pub fn new(capacity: usize, memory: Memory, seed: u64) -> Self {
        let (places, limit) =
            if memory == Memory::Fixed { (capacity.next_power_of_two(), capacity) } else { (1, usize::MAX) };
        let mut rows = reserved(places, memory);
        rows.resize_with(places, || None);
        Self { rows, first: 0, index: Index::new(capacity, memory, seed), capacity: limit }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The key's row, made if need be. `None` if the queue is full.
    #[inline(always)]
    pub fn row(&mut self, key: &K) -> Option<&mut V> {
        self.row_leaving(0, key)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        let number =
            self.index.find(self.index.hash(key), |number| self.holds(self.place_of(number), key))?;
        self.rows[self.place_of(number)].as_ref().map(|(_, value)| value)
    }

    /// Like [`Pending::row`], but makes no row in the last `spared` places.
    #[inline(always)]
    pub fn row_leaving(&mut self, spared: usize, key: &K) -> Option<&mut V> {
        let place = self.find_or_push(spared, key)?;
        self.rows[place].as_mut().map(|(_, value)| value)
    }

    /// Like [`Pending::row`], with no lookup if `hint` is what the last call for this key left there.
    #[inline(always)]
    pub fn hinted_row(&mut self, hint: &mut u32, key: &K) -> Option<&mut V> {
        let place = *hint as usize;
        if self.holds(place, key) {
            return self.rows[place].as_mut().map(|(_, value)| value);
        }
        self.row_with_new_hint(hint, key)
    }

    /// Starts to load the row that a hint leads to.
    #[inline(always)]
    pub fn prefetch(&self, hint: u32) {
        let row = self.rows.as_ptr().wrapping_add(hint as usize);
        (0..size_of::<(K, V)>() + 32).step_by(64).for_each(|offset| prefetch(row.wrapping_byte_add(offset)));
    }

    #[inline(never)]
    fn row_with_new_hint(&mut self, hint: &mut u32, key: &K) -> Option<&mut V> {
        *hint = self.find_or_push(0, key)? as u32;
        self.rows[*hint as usize].as_mut().map(|(_, value)| value)
    }

    #[inline(always)]
    fn place_of(&self, number: u32) -> usize {
        number as usize & (self.rows.len() - 1)
    }

    #[inline(always)]
    fn holds(&self, place: usize, key: &K) -> bool {
        matches!(self.rows.get(place), Some(Some((found, _))) if found == key)
    }

    #[inline(always)]
    fn find_or_push(&mut self, spared: usize, key: &K) -> Option<usize> {
        let hash = self.index.hash(key);
        let found = self.index.find(hash, |number| self.holds(self.place_of(number), key));
        found.or_else(|| self.push(spared, hash, key)).map(|number| self.place_of(number))
    }

    #[inline(never)]
    fn push(&mut self, spared: usize, hash: u32, key: &K) -> Option<u32> {
        if self.len() + spared >= self.capacity {
            return None;
        }
        let (len, number) = (self.len(), self.first.wrapping_add(self.len() as u32));
        if len == self.rows.len() {
            // One more bit of each number now counts.
            self.rows.resize_with(2 * len, || None);
            for number in (0..len as u32).map(|offset| self.first.wrapping_add(offset) as usize) {
                self.rows.swap(number % len, number % (2 * len));
            }
        }
        let place = self.place_of(number);
        self.rows[place] = Some((*key, V::default()));
        self.index.insert(hash, number);
        Some(number)
    }

    /// The oldest row.
    pub fn pop(&mut self) -> Option<(K, V)> {
        let place = self.place_of(self.first);
        let row = self.rows[place].take()?;
        self.index.remove(self.index.hash(&row.0), self.first);
        self.first = self.first.wrapping_add(1);
        Some(row)
    }

    /// Moves the oldest row to `rows`, if there is one.
    pub fn hand_over_one(&mut self, rows: &mut Vec<(K, V)>) -> Option<()> {
        self.pop().map(|row| rows.push(row))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Keys from 24 on stand for a hand-over.
        #[test]
        fn it_is_a_queue_of_sums(steps in prop::collection::vec(0..36_u8, 0..400), is_fixed: bool) {
            let (memory, limit) = if is_fixed { (Memory::Fixed, 6) } else { (Memory::Growing, usize::MAX) };
            let mut pending = Pending { first: u32::MAX - 9, ..Pending::<u8, u64>::new(6, memory, 1) };
            let (mut model, mut hints, mut rows) = (Vec::<(u8, u64)>::new(), [0; 4], Vec::new());
            for key in steps {
                if key >= 24 {
                    pending.hand_over_one(&mut rows);
                    prop_assert_eq!(rows.pop(), (!model.is_empty()).then(|| model.remove(0)));
                    continue;
                }
                if model.len() < limit && model.iter().all(|row| row.0 != key) {
                    model.push((key, 0));
                }
                let expected = model.iter_mut().find(|row| row.0 == key).map(|row| &mut row.1);
                let sum = pending.hinted_row(&mut hints[usize::from(key) % 4], &key);
                prop_assert_eq!(&sum, &expected);
                sum.into_iter().chain(expected).for_each(|sum| *sum += 1);
            }
        }
    }
}
