//! Which job each host was in, and when.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use rocetap_track::Endpoint;
use rusqlite::params;

use super::{Result, Store, signed};

/// Changes of job. The oldest go first.
const MAX_JOB_ROWS: i64 = 1 << 18;

/// Each host's jobs in order, each with its start. An empty name is no job. A host's first job also counts for the
/// time before it was named.
#[derive(Default)]
pub struct Jobs(HashMap<Endpoint, Vec<(u64, String)>>);

impl Jobs {
    /// `None` if nothing is known of the host.
    pub fn at(&self, host: Endpoint, time_ns: u64) -> Option<&str> {
        let own = self.0.get(&host)?;
        Some(&own.get(own.partition_point(|job| job.0 <= time_ns).saturating_sub(1))?.1)
    }

    pub(crate) fn latest(&self) -> impl Iterator<Item = (Endpoint, String)> {
        self.0.iter().filter_map(|(&host, own)| Some((host, own.last()?.1.clone())))
    }

    /// The moments strictly within that time at which some host changed its job.
    pub fn changes_ns(&self, time_ns: &Range<u64>) -> BTreeSet<u64> {
        let all = self.0.values().flat_map(|own| own.iter().skip(1).map(|job| job.0));
        all.filter(|&ns| time_ns.start < ns && ns < time_ns.end).collect()
    }

    pub fn membership(&self, job: &str) -> Membership {
        let wanted = job.trim().to_lowercase();
        let spans = |jobs: &[(u64, String)]| {
            let start_ns =
                |nth: usize| if nth == 0 { 0 } else { jobs.get(nth).map_or(u64::MAX, |job| job.0) };
            let own =
                (0..jobs.len()).filter(|&nth| !wanted.is_empty() && jobs[nth].1.to_lowercase() == wanted);
            own.map(|nth| start_ns(nth)..start_ns(nth + 1)).collect()
        };
        Membership(self.0.iter().map(|(&host, jobs)| (host, spans(jobs))).collect())
    }
}

/// When each host that has ever had a name was in one job.
#[derive(Default)]
pub struct Membership(HashMap<Endpoint, Vec<Range<u64>>>);

impl Membership {
    /// `None` if nothing is known of the host.
    pub fn during(&self, host: Endpoint, time_ns: &Range<u64>) -> Option<bool> {
        Some(self.0.get(&host)?.iter().any(|span| span.start < time_ns.end && time_ns.start < span.end))
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(Vec::is_empty)
    }
}

impl Store {
    pub fn add_job(&self, host: Endpoint, start_ns: u64, job: &str) -> Result<()> {
        self.db.prepare_cached("INSERT INTO jobs VALUES (?, ?, ?)")?.execute(params![
            host.gid(),
            signed(start_ns),
            job
        ])?;
        self.db
            .prepare_cached("DELETE FROM jobs WHERE rowid <= last_insert_rowid() - ?")?
            .execute([MAX_JOB_ROWS])?;
        Ok(())
    }

    pub fn jobs(&self) -> Result<Jobs> {
        let mut query =
            self.db.prepare_cached("SELECT host, start_ns, job FROM jobs ORDER BY start_ns, rowid")?;
        let mut all = Jobs::default();
        for row in query.query_map([], |row| <([u8; 16], i64, String)>::try_from(row))? {
            let (gid, start_ns, job) = row?;
            all.0.entry(Endpoint::from_gid(gid)).or_default().push((start_ns as u64, job));
        }
        Ok(all)
    }
}
