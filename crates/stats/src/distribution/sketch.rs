//! Up to eight distributions in little memory, for what is kept per pair and per I/O series.
//!
//! ```text
//! log:   [series|bucket] ...              2 bytes a value
//! rows:  [digit|series|power, 64 counts]  one byte of each count of one power of two
//! ```
//! A long log is folded into rows. Counts carry into rows of higher digits, so each time the values grow
//! 256-fold, a sketch grows only by the rows in which they are frequent.

use std::sync::Arc;

use super::{BUCKETS, Counter, Ranks, middle_of};

pub(crate) const ROW_LEN: usize = 64;
/// Of all series, for one digit. A row's carries go to the row whose id is this much higher.
pub(crate) const ROWS_PER_DIGIT: usize = 8 * BUCKETS / ROW_LEN;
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

    /// Each as its series, bucket and count. A bucket can come more than once.
    fn for_each(&self, mut take: impl FnMut(usize, usize, u64)) {
        let mut split = |entry: usize, count| take(entry / BUCKETS, entry % BUCKETS, count);
        let Values { log, rows } = self.values();
        for row in rows {
            let id = usize::from(row.id);
            let (digit, first) = (id / ROWS_PER_DIGIT, id % ROWS_PER_DIGIT * ROW_LEN);
            let used = (first..).zip(row.counts).filter(|&(_, count)| count > 0);
            used.for_each(|(entry, count)| split(entry, u64::from(count) << (8 * digit)));
        }
        log.iter().for_each(|&entry| split(entry.into(), 1));
    }

    /// Sorts every series into the one of `ranks` that `groups` names for it.
    pub fn sort_into(&self, ranks: &mut [Ranks], groups: [usize; 8]) {
        ranks.iter_mut().for_each(Ranks::clear);
        self.for_each(|series, bucket, count| ranks[groups[series]].add(bucket, count));
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Few(..) => 0,
            Self::Log(log) => size_of_val(&**log),
            Self::Rows(rows) => size_of_val(&**rows),
        }
    }

    /// The middle and count of each bucket of one series, ascending.
    pub fn buckets(&self, wanted: usize) -> Vec<(u64, u64)> {
        let mut counts = Counter::default();
        self.for_each(|series, bucket, count| {
            if series == wanted {
                counts.add(bucket, count);
            }
        });
        counts.buckets(|bucket| middle_of(bucket as u16))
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
