//! The times in which each point was measured. Outside them, a lack of slices says nothing.

use std::ops::Range;

use rusqlite::params;

use super::{Result, Store, signed};

impl Store {
    pub fn add_measured(&self, point: &str, time_ns: &Range<u64>) -> Result<()> {
        let values = params![point, signed(time_ns.start), signed(time_ns.end)];
        let extend = "UPDATE measured SET end_ns = ?3 WHERE point = ?1 AND end_ns = ?2";
        if self.db.prepare_cached(extend)?.execute(values)? == 0 {
            self.db.prepare_cached("INSERT INTO measured VALUES (?1, ?2, ?3)")?.execute(values)?;
        }
        Ok(())
    }

    /// Those that touch this time, in order and with no overlap.
    pub fn measured(&self, point: &str, time_ns: &Range<u64>) -> Result<Vec<Range<u64>>> {
        let query = "SELECT start_ns, end_ns FROM measured WHERE point = ?1 AND end_ns > ?2 AND start_ns < ?3 ORDER BY start_ns";
        let (mut query, mut all) = (self.db.prepare_cached(query)?, Vec::<Range<u64>>::new());
        let values = params![point, signed(time_ns.start), signed(time_ns.end)];
        for span in
            query.query_map(values, |row| Ok(row.get::<_, i64>(0)? as u64..row.get::<_, i64>(1)? as u64))?
        {
            match (span?, all.last_mut()) {
                (span, Some(last)) if span.start <= last.end => last.end = last.end.max(span.end),
                (span, _) => all.push(span),
            }
        }
        Ok(all)
    }

    /// From the first to the last.
    pub fn extent_ns(&self, point: &str) -> Result<Option<Range<u64>>> {
        let query = "SELECT min(start_ns), max(end_ns) FROM measured WHERE point = ?1";
        let ends = self.db.query_row(query, [point], |row| {
            Ok(row.get::<_, Option<i64>>(0)?.zip(row.get::<_, Option<i64>>(1)?))
        })?;
        Ok(ends.map(|(start_ns, end_ns)| start_ns as u64..end_ns as u64))
    }

    pub(super) fn forget_measured(&self, point: &str, until_ns: u64) -> Result<()> {
        let values = params![point, signed(until_ns)];
        self.db.execute("DELETE FROM measured WHERE point = ?1 AND end_ns <= ?2", values)?;
        self.db.execute("UPDATE measured SET start_ns = ?2 WHERE point = ?1 AND start_ns < ?2", values)?;
        Ok(())
    }
}
