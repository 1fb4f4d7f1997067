//! Slices of time, in tiers of growing length.
//!
//! A slice is summed up from those of the tier below once its time is over, so a crash loses none. Slices go by
//! their number and not by their age, so a clock that jumps ahead costs none either.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use rocetap_stats::{Point, SECOND_NS, Slice, StoredSlice};
use rusqlite::{OptionalExtension, params};

use super::{Result, Store, signed};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// The length of each tier's slices in seconds, and how long they last while there is traffic.
pub(crate) const TIERS: [(u64, u64); 7] = [
    (1, HOUR + 120),
    (10, 3 * HOUR),
    (60, 26 * HOUR),
    (600, 8 * DAY),
    (HOUR, 31 * DAY),
    (6 * HOUR, 32 * DAY),
    (DAY, 33 * DAY),
];

/// One slice's place. They order by tier first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub tier: usize,
    /// In seconds since 1970.
    pub start: u64,
}

impl Slot {
    pub fn around(tier: usize, second: u64) -> Self {
        Self { tier, start: second - second % TIERS[tier].0 }
    }

    pub fn end(self) -> u64 {
        self.start + TIERS[self.tier].0
    }

    pub fn parent(self) -> Option<Self> {
        (self.tier + 1 < TIERS.len()).then(|| Self::around(self.tier + 1, self.start))
    }

    fn key(self, point: &str) -> (&str, i64, i64) {
        (point, signed(TIERS[self.tier].0), signed(self.start))
    }
}

/// Which of a slice's sections to read.
#[derive(Clone, Copy)]
pub(crate) enum Sections {
    Step,
    Hosts,
    PairsAndIos,
    All,
}

impl Store {
    pub fn slice(&self, point: &str, slot: Slot, sections: Sections) -> Result<Option<StoredSlice>> {
        let columns = match sections {
            Sections::Step => "step, x'', x'', x'', x'', x''",
            Sections::Hosts => "x'', x'', hosts, x'', x'', x''",
            Sections::PairsAndIos => "x'', x'', x'', ios, pairs, x''",
            Sections::All => "step, totals, hosts, ios, pairs, qps",
        };
        let query = format!("SELECT {columns} FROM slices WHERE point = ?1 AND seconds = ?2 AND start = ?3");
        let read = |row: &rusqlite::Row| {
            let (step, totals, hosts, ios, pairs, qps) = row.try_into()?;
            Ok(StoredSlice { step, totals, hosts, ios, pairs, qps })
        };
        Ok(self.db.prepare_cached(&query)?.query_row(slot.key(point), read).optional()?)
    }

    fn put(&self, point: &str, slot: Slot, slice: &StoredSlice) -> Result<()> {
        let ((point, seconds, start), StoredSlice { step, totals, hosts, ios, pairs, qps }) =
            (slot.key(point), slice);
        let mut insert =
            self.db.prepare_cached("INSERT OR REPLACE INTO slices VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        insert.execute(params![point, seconds, start, step, totals, hosts, ios, pairs, qps])?;
        Ok(())
    }

    /// Those of one tier that lie within these seconds, in order.
    fn slots(&self, point: &str, tier: usize, seconds: &Range<u64>) -> Result<Vec<Slot>> {
        let query = "SELECT start FROM slices WHERE point = ?1 AND seconds = ?2 AND start >= ?3 AND start <= ?4 - ?2 ORDER BY start";
        let values = params![point, signed(TIERS[tier].0), signed(seconds.start), signed(seconds.end)];
        let mut query = self.db.prepare_cached(query)?;
        let slots = query.query_map(values, |row| Ok(Slot { tier, start: row.get::<_, i64>(0)? as u64 }))?;
        Ok(slots.collect::<rusqlite::Result<_>>()?)
    }

    /// The fewest slices, of this tier and those below, that hold all that is known of these seconds. In order.
    pub fn cover(&self, point: &str, tier: usize, seconds: Range<u64>) -> Result<Vec<Slot>> {
        let (own, mut all, mut from) = (self.slots(point, tier, &seconds)?, Vec::new(), seconds.start);
        for next in own.into_iter().map(Some).chain([None]) {
            let gap = from..next.map_or(seconds.end, |slot| slot.start);
            if tier > 0 && !gap.is_empty() {
                all.extend(self.cover(point, tier - 1, gap)?);
            }
            all.extend(next);
            from = next.map_or(from, Slot::end);
        }
        Ok(all)
    }

    /// The lowest tier that is whole from this second on.
    pub fn finest_tier_at(&self, point: &str, second: u64) -> Result<usize> {
        let query = "SELECT count(*) FROM expired WHERE point = ?1 AND until > ?2";
        let expired: i64 =
            self.db.prepare_cached(query)?.query_row(params![point, signed(second)], |row| row.get(0))?;
        Ok((expired as usize).min(TIERS.len() - 1))
    }

    /// It is also added to any slices that hold its time already, as after a restart or a step of the clock.
    pub fn add_second(&self, point: &Point, second: u64, more: &StoredSlice) -> Result<()> {
        for slot in (0..TIERS.len()).map(|tier| Slot::around(tier, second)) {
            match self.slice(&point.name, slot, Sections::All)? {
                Some(known) => self.put(&point.name, slot, &sum(point, [&known, more]))?,
                None if slot.tier == 0 => self.put(&point.name, slot, more)?,
                None => {}
            }
        }
        Ok(())
    }

    pub fn sum_up(&self, point: &Point, slot: Slot) -> Result<()> {
        if self.has(&point.name, slot)? {
            return Ok(());
        }
        let parts = self.cover(&point.name, slot.tier - 1, slot.start..slot.end())?;
        let parts =
            parts.into_iter().filter_map(|part| self.slice(&point.name, part, Sections::All).transpose());
        match &parts.collect::<Result<Vec<_>>>()?[..] {
            [] => Ok(()),
            [only] => self.put(&point.name, slot, only),
            parts => self.put(&point.name, slot, &sum(point, parts)),
        }
    }

    fn has(&self, point: &str, slot: Slot) -> Result<bool> {
        Ok(!self.slots(point, slot.tier, &(slot.start..slot.end()))?.is_empty())
    }

    /// The slices that are still to be summed up.
    pub fn pending(&self, point: &str) -> Result<BTreeSet<Slot>> {
        let mut all = BTreeSet::new();
        for tier in 0..TIERS.len() {
            all.extend(self.slots(point, tier, &(0..u64::MAX))?);
        }
        Ok(all.iter().filter_map(|slot| slot.parent()).filter(|parent| !all.contains(parent)).collect())
    }

    /// Of each point and tier: how many slices there are, and the oldest. The fullest comes first.
    fn tiers(&self) -> Result<Vec<(u64, String, Slot)>> {
        let mut query = self.db.prepare_cached(
            "SELECT count(*), point, seconds, min(start) FROM slices GROUP BY point, seconds",
        )?;
        let mut all = Vec::new();
        for row in query.query_map([], |row| <(i64, String, i64, i64)>::try_from(row))? {
            let (count, point, seconds, start) = row?;
            let tier = TIERS.iter().position(|tier| signed(tier.0) == seconds);
            all.extend(tier.map(|tier| (count as u64, point, Slot { tier, start: start as u64 })));
        }
        all.sort_by_key(|(count, ..)| Reverse(*count));
        Ok(all)
    }

    pub(super) fn expire_slices(&self) -> Result<()> {
        for (count, point, oldest) in self.tiers()? {
            let (seconds, lifetime) = TIERS[oldest.tier];
            if let excess @ 1.. = count.saturating_sub(lifetime / seconds) {
                for slot in self.slots(&point, oldest.tier, &(0..u64::MAX))?.into_iter().take(excess as usize)
                {
                    if !self.remove(&point, slot)? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes the oldest of the fullest tier. Returns whether there was any.
    pub(super) fn evict_slice(&self) -> Result<bool> {
        for (_, point, oldest) in self.tiers()? {
            if self.remove(&point, oldest)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes a tier's oldest slice, with all finer ones up to its end; but not before the next tier holds it.
    fn remove(&self, point: &str, slot: Slot) -> Result<bool> {
        match slot.parent() {
            Some(parent) if !self.has(point, parent)? => return Ok(false),
            Some(_) => {}
            None => self.forget_measured(point, slot.end().saturating_mul(SECOND_NS))?,
        }
        for (seconds, _) in &TIERS[..=slot.tier] {
            let values = params![point, signed(*seconds), signed(slot.end())];
            self.db
                .prepare_cached("DELETE FROM slices WHERE point = ?1 AND seconds = ?2 AND start < ?3")?
                .execute(values)?;
            let note =
                "INSERT INTO expired VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET until = max(until, ?3)";
            self.db.prepare_cached(note)?.execute(values)?;
        }
        Ok(true)
    }
}

fn sum<'a>(point: &Point, parts: impl IntoIterator<Item = &'a StoredSlice>) -> StoredSlice {
    let mut sum = Slice::new(point);
    if parts.into_iter().filter(|part| sum.add_stored(part).is_none()).count() > 0 {
        tracing::error!("{}: a slice of the history is damaged, and its traffic is lost", point.name);
    }
    sum.stored()
}
