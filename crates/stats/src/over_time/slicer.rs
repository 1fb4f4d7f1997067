//! Cuts one point's updates into slices of a second.

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::RandomState;

use super::update::News;
use super::{Slice, Update};
use crate::distribution::sketch::Scratch;
use crate::handoff::IoSeriesKey;
use crate::{Point, SECOND_NS};

/// In a file, one worker's totals can be far ahead of the others'.
const MOST_OPEN: usize = 64;

pub struct Slicer {
    point: Point,
    /// By second since 1970.
    open: BTreeMap<u64, Slice>,
    /// The commands that are open now.
    outstanding: HashMap<IoSeriesKey, i64, RandomState>,
    scratch: Scratch,
}

impl Slicer {
    pub fn new(point: Point) -> Self {
        Self { point, open: BTreeMap::new(), outstanding: HashMap::default(), scratch: Scratch::default() }
    }

    pub fn take(&mut self, update: Update) {
        let slice = self.open.entry(update.time_ns / SECOND_NS).or_insert_with(|| Slice::new(&self.point));
        match update.news {
            News::Rows(rows) => {
                for (key, delta, _) in rows.io_series.iter().filter(|(_, delta, _)| delta.open != 0) {
                    let open = self.outstanding.entry(*key).or_default();
                    *open += delta.open;
                    if *open <= 0 {
                        self.outstanding.remove(key);
                    }
                }
                slice.take_rows(&rows, &mut self.scratch);
            }
            News::Sums(sums) => slice.take_sums(&sums),
            News::Sightings(_) => {}
        }
    }

    /// The earliest slice that takes no more, with its second. With `now_ns` absent, none takes more.
    pub fn close(&mut self, now_ns: Option<u64>) -> Option<(u64, Slice)> {
        let is_crowded = self.open.len() > MOST_OPEN;
        let first = self.open.first_entry()?;
        let is_over = now_ns.is_none_or(|now_ns| *first.key() < now_ns / SECOND_NS);
        let (second, mut slice) = match is_over {
            true => first.remove_entry(),
            false => is_crowded.then(|| self.open.pop_last())??,
        };
        slice.close(|key| self.outstanding.get(key).copied().unwrap_or(0));
        Some((second, slice))
    }
}
