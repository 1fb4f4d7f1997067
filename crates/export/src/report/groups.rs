//! Traffic by server, rail, switch, rack and job. A group's is what its members sent.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use rocetap_control::{Group, Names};
use rocetap_history::{Error, History};
use rocetap_stats::{GroupRow, PointStats, Sent, Snapshot};
use rocetap_track::Endpoint;

use super::Report;

/// Of each kind, in a report.
const REPORT_GROUPS: usize = 4096;

/// Each with its members.
#[derive(Default)]
pub(crate) struct Groups(BTreeMap<(Group, String), (Sent, HashSet<Endpoint>)>);

impl Groups {
    /// By the names as they are now, of the hosts that `picks` chooses.
    pub fn new(point: &PointStats, names: &Names, picks: impl Fn(Endpoint) -> bool) -> Self {
        let mut groups = Self::default();
        if !names.is_empty() {
            groups.add(point, &Group::ALL, picks, |host, kind| names.get(host)?.part(kind.column()));
        }
        groups
    }

    /// As [`Groups::new`], but traffic counts for the job that its host was in at the time. `point` holds the
    /// statistics of `time_ns`.
    pub fn of_period(
        (index, point): (usize, &PointStats),
        time_ns: &Range<u64>,
        names: &Names,
        history: &History,
        picks: impl Fn(Endpoint, &Range<u64>) -> bool,
    ) -> Result<Self, Error> {
        let (jobs, mut groups) = (history.jobs(), Self::default());
        let name_at = |host, kind: Group, at_ns| match jobs.at(host, at_ns).filter(|_| kind == Group::Job) {
            Some(job) => Some(job).filter(|job| !job.is_empty()),
            None => names.get(host)?.part(kind.column()),
        };
        let changes_ns = jobs.changes_ns(time_ns);
        let lasting = Vec::from_iter(
            Group::ALL.into_iter().filter(|&kind| kind != Group::Job || changes_ns.is_empty()),
        );
        groups.add(
            point,
            &lasting,
            |host| picks(host, time_ns),
            |host, kind| name_at(host, kind, time_ns.start),
        );
        if !changes_ns.is_empty() {
            history.stretches(index, time_ns.clone(), &changes_ns, |at_ns, stretch| {
                let picks = |host| picks(host, &(at_ns..at_ns.saturating_add(1)));
                groups.add(stretch, &[Group::Job], picks, |host, kind| name_at(host, kind, at_ns));
            })?;
        }
        Ok(groups)
    }

    fn add<'a>(
        &mut self,
        point: &PointStats,
        kinds: &[Group],
        picks: impl Fn(Endpoint) -> bool,
        name_of: impl Fn(Endpoint, Group) -> Option<&'a str>,
    ) {
        let name_of = &name_of;
        let groups_of = |host| kinds.iter().filter_map(move |&kind| Some((kind, name_of(host, kind)?)));
        for (host, sent) in point.senders(|host| groups_of(host).next().is_some() && picks(host)) {
            for (kind, name) in groups_of(host) {
                let (sum, members) = self.0.entry((kind, name.to_owned())).or_default();
                sum.add(&sent);
                members.insert(host);
            }
        }
    }

    pub fn count(&self, kind: Group) -> usize {
        self.0.keys().filter(|(own, _)| *own == kind).count()
    }

    /// Worst first.
    pub fn rows(&self, kind: Group) -> Vec<GroupRow> {
        let own = self.0.iter().filter(|((own, _), _)| *own == kind);
        let mut rows = Vec::from_iter(
            own.map(|((_, name), (sent, members))| sent.row(kind.word(), name, members.len())),
        );
        rows.sort_by_key(|row| Reverse(row.badness()));
        rows
    }

    /// The first `most` of each kind, and how many that leaves out.
    pub fn worst(&self, most: usize) -> (Vec<GroupRow>, u64) {
        let rows =
            Vec::from_iter(Group::ALL.into_iter().flat_map(|kind| self.rows(kind).into_iter().take(most)));
        let omitted = self.0.len() - rows.len();
        (rows, omitted as u64)
    }
}

impl Report {
    /// `stats` are those that it was made from.
    pub fn with_groups(mut self, stats: &Snapshot, names: &Names) -> Self {
        for (report, point) in self.points.iter_mut().zip(stats.points()) {
            (report.groups, report.groups_omitted) = Groups::new(point, names, |_| true).worst(REPORT_GROUPS);
        }
        self
    }

    /// Likewise, with the jobs of each point's time.
    pub fn with_groups_of_period(
        mut self,
        stats: &Snapshot,
        times_ns: &[Range<u64>],
        names: &Names,
        history: &History,
    ) -> Result<Self, Error> {
        for ((report, point), time_ns) in
            self.points.iter_mut().zip(stats.points().iter().enumerate()).zip(times_ns)
        {
            let groups = Groups::of_period(point, time_ns, names, history, |_, _| true)?;
            (report.groups, report.groups_omitted) = groups.worst(REPORT_GROUPS);
        }
        Ok(self)
    }
}
