//! A period cut at given moments, such as those at which jobs changed.

use std::collections::BTreeSet;
use std::ops::Range;

use rocetap_stats::{PointStats, Slice};

use crate::query::in_ns;
use crate::store::{Result, Sections, Slot, Store, TIERS};
use crate::{History, lock};

/// Bounds the work of one query. Past it no slice is traded for finer ones.
const MOST_SLICES: usize = 128;

fn time_ns(slot: Slot) -> Range<u64> {
    in_ns(&(slot.start..slot.end()))
}

fn middle_ns(slot: Slot) -> u64 {
    time_ns(slot).start.midpoint(time_ns(slot).end)
}

/// Trades each slice that holds a cut for finer ones, the longest first.
fn refine(store: &Store, point: &str, mut slots: Vec<Slot>, cuts_ns: &BTreeSet<u64>) -> Result<Vec<Slot>> {
    for tier in (1..TIERS.len()).rev() {
        let (mut count, mut finer) = (slots.len(), Vec::new());
        for slot in slots {
            let Range { start, end } = time_ns(slot);
            let is_cut = cuts_ns.range(start..end).any(|&ns| ns > start);
            if slot.tier == tier
                && is_cut
                && count < MOST_SLICES
                && store.finest_tier_at(point, slot.start)? < tier
            {
                let parts = store.cover(point, tier - 1, slot.start..slot.end())?;
                count = count - 1 + parts.len();
                finer.extend(parts);
            } else {
                finer.push(slot);
            }
        }
        slots = finer;
    }
    Ok(slots)
}

impl History {
    /// Shows `take` the statistics of each stretch between two cuts, with a moment within that stretch. Together
    /// they are those of [`History::stats`]. A slice that cannot be cut goes to the stretch that holds its middle.
    pub fn stretches(
        &self,
        point: usize,
        time_ns: Range<u64>,
        cuts_ns: &BTreeSet<u64>,
        mut take: impl FnMut(u64, &PointStats),
    ) -> Result<()> {
        let (name, store) = (&self.points[point].name, lock(&self.store));
        let (seconds, _) = self.widened(&store, point, time_ns)?;
        let slots = refine(&store, name, store.cover(name, TIERS.len() - 1, seconds)?, cuts_ns)?;
        drop(store);
        let last_cut = |&slot: &Slot| cuts_ns.range(..=middle_ns(slot)).next_back();
        for stretch in slots.chunk_by(|one, next| last_cut(one) == last_cut(next)) {
            let mut sum = Slice::new(&self.points[point]);
            for &slot in stretch {
                // What is damaged shows as not measured in the period's own statistics.
                let slice = lock(&self.store).slice(name, slot, Sections::All)?;
                slice.and_then(|slice| sum.add_stored(&slice));
            }
            take(middle_ns(stretch[0]), &sum.into_stats(0));
        }
        Ok(())
    }
}
