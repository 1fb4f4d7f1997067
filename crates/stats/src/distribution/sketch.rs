//! Up to eight distributions in little memory, for what is kept per pair and per I/O series.
//!
//! ```text
//! log:   [series|bucket] ...              2 bytes a value
//! rows:  [digit|series|power, 64 counts]  one byte of each count of one power of two
//! ```
//! A long log is folded into rows. Counts carry into rows of higher digits, so each time the values grow
//! 256-fold, a sketch grows only by the rows in which they are frequent.

use std::sync::Arc;

use super::{BUCKETS, COARSE, Gaps, Ranks, middle_of};

const SERIES: usize = 8;
pub(crate) const ROW_LEN: usize = 64;
/// Of all series, for one digit. A row's carries go to the row whose id is this much higher.
pub(crate) const ROWS_PER_DIGIT: usize = SERIES * BUCKETS / ROW_LEN;
pub(crate) const ROW_IDS: usize = size_of::<u64>() * ROWS_PER_DIGIT;
const FEW: usize = 11;
/// About as large as the rows that it folds into.
const MAX_LOG: usize = 768;

/// A value as a log holds it.
#[inline(always)]
pub(crate) fn log_entry(series: usize, bucket: u16) -> u16 {
    (series * BUCKETS) as u16 | bucket
}

#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub id: u16,
    pub counts: [u8; ROW_LEN],
}

impl Row {
    /// The log entry that its first column counts.
    fn first_entry(&self) -> usize {
        usize::from(self.id) % ROWS_PER_DIGIT * ROW_LEN
    }

    /// What its digit adds to a column's count.
    fn count(&self, column: usize) -> u64 {
        u64::from(self.counts[column]) << (8 * (usize::from(self.id) / ROWS_PER_DIGIT))
    }
}

/// Values in either form.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub log: &'a [u16],
    pub rows: &'a [Row],
}

/// Its heap memory never changes, so a snapshot can share it.
#[derive(Clone)]
pub(crate) enum Sketch {
    Few(u8, [u16; FEW]),
    Log(Arc<[u16]>),
    Rows(Arc<[Row]>),
}

impl Default for Sketch {
    fn default() -> Self {
        Self::Few(0, [0; FEW])
    }
}

impl Sketch {
    fn values(&self) -> Values<'_> {
        match self {
            Self::Few(len, log) => Values { log: &log[..usize::from(*len)], rows: &[] },
            Self::Log(log) => Values { log, rows: &[] },
            Self::Rows(rows) => Values { log: &[], rows },
        }
    }

    #[inline]
    pub fn add(&mut self, more: Values, scratch: &mut Scratch) {
        match self {
            _ if more.log.is_empty() && more.rows.is_empty() => {}
            Self::Few(len, log) if more.rows.is_empty() && usize::from(*len) + more.log.len() <= FEW => {
                log[usize::from(*len)..][..more.log.len()].copy_from_slice(more.log);
                *len += more.log.len() as u8;
            }
            _ => *self = scratch.sum(self.values(), more),
        }
    }

    pub fn merge(&mut self, other: &Self, scratch: &mut Scratch) {
        match self {
            Self::Few(0, _) => *self = other.clone(),
            _ => self.add(other.values(), scratch),
        }
    }

    /// Of each [`COARSE`] neighbouring buckets, the one with their median takes the counts of all.
    pub fn stored(&self) -> Gaps {
        let entries = self.entries();
        Gaps::of(entries.chunk_by(|a, b| a.0 / COARSE == b.0 / COARSE).map(|near| {
            let (all, mut seen) = (near.iter().map(|(_, count)| count).sum::<u64>(), 0);
            let median = near.iter().find(|(_, count)| {
                seen += count;
                seen >= all.div_ceil(2)
            });
            (median.unwrap_or(&near[0]).0, all)
        }))
    }

    pub fn from_stored(stored: &Gaps, scratch: &mut Scratch) -> Self {
        scratch.rows.clear();
        for (entry, count) in stored.buckets().filter(|&(entry, _)| entry < SERIES * BUCKETS) {
            let digits = count.to_le_bytes().into_iter().enumerate().filter(|&(_, digit)| digit > 0);
            digits.for_each(|(nth, digit)| {
                scratch.row(entry / ROW_LEN + nth * ROWS_PER_DIGIT)[entry % ROW_LEN] = digit
            });
        }
        if scratch.rows.is_empty() { Self::default() } else { scratch.take_rows() }
    }

    /// Sorts every series into the one of `ranks` that `groups` names for it.
    pub fn sort_into(&self, ranks: &mut [Ranks], groups: [usize; SERIES]) {
        ranks.iter_mut().for_each(Ranks::clear);
        let Values { log, rows } = self.values();
        let mut add =
            |entry: usize, count| ranks[groups[entry / BUCKETS % SERIES]].add(entry % BUCKETS, count);
        for row in rows {
            let used = (0..ROW_LEN).filter(|&column| row.counts[column] > 0);
            used.for_each(|column| add(row.first_entry() + column, row.count(column)));
        }
        log.iter().for_each(|&entry| add(entry.into(), 1));
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Few(..) => 0,
            Self::Log(log) => size_of_val(&**log),
            Self::Rows(rows) => size_of_val(&**rows),
        }
    }

    /// Shows log entries with counts that add up to theirs, in no order.
    pub fn visit(&self, mut visit: impl FnMut(usize, u64)) {
        let Values { log, rows } = self.values();
        log.iter().for_each(|&entry| visit(entry.into(), 1));
        for row in rows {
            let used = (0..ROW_LEN).filter(|&column| row.counts[column] > 0);
            used.for_each(|column| visit(row.first_entry() + column, row.count(column)));
        }
    }

    /// Each log entry that it holds, with its count, ascending.
    fn entries(&self) -> Vec<(usize, u64)> {
        let Values { log, rows } = self.values();
        let (mut log, mut rows) = (log.to_vec(), Vec::from_iter(rows));
        log.sort_unstable();
        rows.sort_unstable_by_key(|row| row.first_entry());
        let mut entries = Vec::from_iter(log.chunk_by(u16::eq).map(|run| (run[0].into(), run.len() as u64)));
        for digits in rows.chunk_by(|a, b| a.first_entry() == b.first_entry()) {
            let count = |column: usize| digits.iter().map(|row| row.count(column)).sum();
            let all = (digits[0].first_entry()..).zip((0..ROW_LEN).map(count));
            entries.extend(all.filter(|&(_, count)| count > 0));
        }
        entries
    }

    /// For each series, the middle and count of each bucket, ascending.
    pub fn buckets(&self) -> [Vec<(u64, u64)>; SERIES] {
        let mut all: [Vec<_>; SERIES] = Default::default();
        for series in self.entries().chunk_by(|a, b| a.0 / BUCKETS == b.0 / BUCKETS) {
            let buckets = series.iter().map(|&(entry, count)| (middle_of((entry % BUCKETS) as u16), count));
            all[series[0].0 / BUCKETS] = buckets.collect();
        }
        all
    }
}

/// Room to add sketches in.
pub(crate) struct Scratch {
    rows: Vec<Row>,
    /// Where each id is in `rows`, plus one. All zero between sums.
    places: Box<[u16; ROW_IDS]>,
    log: Vec<u16>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { rows: Vec::new(), places: Box::new([0; ROW_IDS]), log: Vec::new() }
    }
}

impl Scratch {
    fn sum(&mut self, old: Values, more: Values) -> Sketch {
        if old.rows.is_empty() && more.rows.is_empty() && old.log.len() + more.log.len() <= MAX_LOG {
            self.log.clear();
            self.log.extend_from_slice(old.log);
            self.log.extend_from_slice(more.log);
            return Sketch::Log(self.log[..].into());
        }
        self.rows.clear();
        self.rows.extend_from_slice(old.rows);
        (1..).zip(old.rows).for_each(|(place, row)| self.places[usize::from(row.id)] = place);
        more.rows.iter().for_each(|row| self.add_row(*row));
        for log in [old.log, more.log] {
            log.iter().for_each(|&entry| self.count(entry.into()));
        }
        self.take_rows()
    }

    fn take_rows(&mut self) -> Sketch {
        self.rows.iter().for_each(|row| self.places[usize::from(row.id)] = 0);
        Sketch::Rows(self.rows[..].into())
    }

    #[inline(always)]
    fn row(&mut self, id: usize) -> &mut [u8; ROW_LEN] {
        if self.places[id] == 0 {
            std::hint::cold_path();
            self.rows.push(Row { id: id as u16, counts: [0; ROW_LEN] });
            self.places[id] = self.rows.len() as u16;
        }
        &mut self.rows[usize::from(self.places[id]) - 1].counts
    }

    #[inline(always)]
    fn count(&mut self, entry: usize) {
        let count = &mut self.row(entry / ROW_LEN)[entry % ROW_LEN];
        *count = count.wrapping_add(1);
        if *count == 0 {
            std::hint::cold_path();
            let counts = std::array::from_fn(|column| u8::from(column == entry % ROW_LEN));
            self.add_row(Row { id: (entry / ROW_LEN + ROWS_PER_DIGIT) as u16, counts });
        }
    }

    fn add_row(&mut self, Row { id, counts: mut more }: Row) {
        for id in (id.into()..ROW_IDS).step_by(ROWS_PER_DIGIT) {
            for (count, more) in self.row(id).iter_mut().zip(&mut more) {
                *count = count.wrapping_add(*more);
                *more = u8::from(*count < *more);
            }
            if more == [0; ROW_LEN] {
                return;
            }
        }
    }
}
