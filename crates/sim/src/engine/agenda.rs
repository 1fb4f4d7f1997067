//! The events still to come. Those of one instant keep the order in which they were added.

use std::collections::{BTreeMap, VecDeque};

pub(super) struct Agenda<E> {
    later: BTreeMap<(u64, u64), E>,
    /// Events of this instant, which are too many to pay for a search each.
    present: VecDeque<E>,
    added: u64,
    now: u64,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self { later: BTreeMap::new(), present: VecDeque::new(), added: 0, now: 0 }
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    pub fn add(&mut self, at: u64, event: E) {
        if at <= self.now {
            self.present.push_back(event);
        } else {
            self.added += 1;
            self.later.insert((at, self.added), event);
        }
    }

    pub fn advance(&mut self) -> Option<E> {
        match self.later.first_entry() {
            Some(entry) if entry.key().0 == self.now || self.present.is_empty() => {
                self.now = entry.key().0;
                Some(entry.remove())
            }
            _ => self.present.pop_front(),
        }
    }
}
