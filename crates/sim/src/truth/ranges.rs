//! A set of PSNs that stays small while they come mostly in order.

use std::ops::Range;

/// Sorted, and no two touch.
#[derive(Default)]
pub(super) struct Ranges(Vec<Range<u64>>);

impl Ranges {
    /// Whether `psn` is new.
    pub fn insert(&mut self, psn: u64) -> bool {
        let at = self.0.partition_point(|range| range.end < psn);
        match self.0.get_mut(at) {
            Some(range) if range.contains(&psn) => return false,
            Some(range) if range.start == psn + 1 => range.start = psn,
            Some(range) if range.end == psn => {
                range.end += 1;
                if self.0.get(at + 1).is_some_and(|next| next.start == psn + 1) {
                    self.0[at].end = self.0.remove(at + 1).end;
                }
            }
            _ => self.0.insert(at, psn..psn + 1),
        }
        true
    }

    pub fn contains(&self, psn: u64) -> bool {
        self.0.iter().any(|range| range.contains(&psn))
    }

    /// The first PSN at or after `from` that is not in the set.
    pub fn first_missing(&self, from: u64) -> u64 {
        self.0.iter().find(|range| range.contains(&from)).map_or(from, |range| range.end)
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(Range::clone)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_a_plain_set() {
        let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(1);
        let (mut ranges, mut model) = (Ranges::default(), BTreeSet::new());
        for _ in 0..300 {
            let psn = rng.random_range(0..60);
            assert_eq!(ranges.insert(psn), model.insert(psn));
            assert!(ranges.iter().eq(model.iter().copied()));
            assert_eq!(Some(ranges.first_missing(psn)), (psn..).find(|psn| !model.contains(psn)));
        }
    }
}
