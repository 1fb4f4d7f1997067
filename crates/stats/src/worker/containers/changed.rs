//! Which places of a table have changed.

use rocetap_track::{Memory, reserved};

/// Gives them back in order of place, round and round. None waits longer than a lap, and neighbours here become
/// neighbours in the merged tables, which copy their rows by the chunk.
pub(crate) struct Changed {
    words: Vec<u64>,
    len: usize,
    /// The place to go on from.
    next: usize,
}

impl Changed {
    pub fn new(places: usize, memory: Memory) -> Self {
        Self { words: reserved(places.div_ceil(64), memory), len: 0, next: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn insert(&mut self, place: usize) {
        if place / 64 >= self.words.len() {
            std::hint::cold_path();
            self.words.resize(place / 64 + 1, 0);
        }
        let word = &mut self.words[place / 64];
        self.len += (!*word >> (place % 64) & 1) as usize;
        *word |= 1 << (place % 64);
    }

    #[inline]
    pub fn remove(&mut self, place: usize) {
        if let Some(word) = self.words.get_mut(place / 64) {
            self.len -= (*word >> (place % 64) & 1) as usize;
            *word &= !(1 << (place % 64));
        }
    }

    pub fn pop(&mut self) -> Option<usize> {
        while self.len > 0 {
            match self.words.get(self.next / 64).map(|word| word >> (self.next % 64)) {
                None => self.next = 0,
                Some(0) => self.next = (self.next | 63) + 1,
                Some(rest) => {
                    let place = self.next + rest.trailing_zeros() as usize;
                    self.next = place + 1;
                    self.remove(place);
                    return Some(place);
                }
            }
        }
        None
    }
}
