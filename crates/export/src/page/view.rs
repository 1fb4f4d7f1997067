//! All that the page shows of one point in one period, but for its lists of pairs and QPs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rocetap_control::Group;
use rocetap_findings::{Change, Finding, Severity};
use rocetap_stats::{Hop, IoPath, PairFilter, PointReport, PointStats, SizeRow, Warning};
use rocetap_track::{Endpoint, HostPair};
use rocetap_wire::infiniband::Port;
use serde::Serialize;

use super::heat::Heat;
use crate::api::Series;
use crate::report::{Groups, Labelled};
use crate::{Report, Selected, Verdict};

#[derive(Serialize)]
pub(crate) struct View<'a> {
    points: Vec<String>,
    hops: Vec<Hop>,
    since_ns: u64,
    until_ns: u64,
    selection: Option<Selected>,
    verdict: Verdict,
    findings: Vec<Finding>,
    /// By id: the start in milliseconds, and the length. The script's numbers are too coarse to work them out.
    finding_times: BTreeMap<String, (u64, u64)>,
    /// Of all of the period's findings, listed or not.
    finding_count: usize,
    severity: Option<Severity>,
    warnings: Vec<Warning>,
    changes: Option<Vec<Change>>,
    point: PointReport,
    lacks_pairs: bool,
    /// Of the rows that match, listed or not.
    host_count: usize,
    group_counts: BTreeMap<Group, usize>,
    io_count: usize,
    io_path_count: usize,
    io_paths: Vec<IoPath>,
    charts: Series,
    sizes: Vec<SizeRow>,
    heat: Heat,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    infiniband_ports: Vec<Port>,
    pub names: BTreeMap<Endpoint, Labelled<'a>>,
}

impl View<'_> {
    /// `stats` is the report's point at `index`.
    pub fn new(
        stats: &PointStats,
        report: Report,
        index: usize,
        time_ns: Range<u64>,
        charts: Series,
        heat: Heat,
    ) -> Self {
        let Report {
            mut points,
            hops,
            io_paths,
            verdict,
            findings,
            warnings,
            selection,
            changes,
            infiniband_ports,
            ..
        } = report;
        let point_names = points.iter().map(|point| point.name.clone()).collect();
        let mut point = points.swap_remove(index);
        point.markings.clear();
        point.pairs.clear();
        Self {
            points: point_names,
            hops,
            since_ns: time_ns.start,
            until_ns: time_ns.end,
            selection,
            verdict,
            infiniband_ports,
            finding_times: findings
                .iter()
                .map(|it| (it.id.clone(), (it.start_ns / 1_000_000, it.end_ns.saturating_sub(it.start_ns))))
                .collect(),
            finding_count: findings.len(),
            severity: findings.iter().map(|finding| finding.severity).max(),
            findings,
            warnings,
            changes,
            lacks_pairs: stats.lacks_pairs(),
            host_count: 0,
            group_counts: BTreeMap::new(),
            io_count: 0,
            io_path_count: 0,
            point,
            io_paths,
            charts,
            sizes: stats.fct_by_size(),
            heat,
            names: BTreeMap::new(),
        }
    }

    pub fn keep_findings(&mut self, is_wanted: impl Fn(&Finding) -> bool) {
        self.findings.retain(is_wanted);
    }

    /// Of each kind, the worst `most`.
    pub fn keep_groups(&mut self, groups: &Groups, most: usize) {
        (self.point.groups, self.point.groups_omitted) = groups.worst(most);
        self.group_counts = Group::ALL.map(|kind| (kind, groups.count(kind))).into();
    }

    /// Of each table, the worst `most` that match.
    pub fn keep_rows(
        &mut self,
        stats: &PointStats,
        pairs: Option<&PairFilter>,
        picks: impl Fn(Endpoint) -> bool,
        most: usize,
    ) {
        let is_wanted = |src, dst| pairs.is_none_or(|pairs| pairs.picks(&HostPair::between(src, dst)));
        let (ios, paths) = (&mut self.point.io, &mut self.io_paths);
        ios.retain(|row| is_wanted(row.host, row.target));
        ios.sort_by_key(|row| Reverse((row.errors + row.abandoned, row.iol.p99_ns)));
        paths.retain(|path| is_wanted(path.host, path.target));
        paths.sort_by_key(|path| Reverse(path.mean_ns.map(|split| split.total_ns())));
        self.point.hosts = stats.host_reports(&picks);
        (self.host_count, self.io_count, self.io_path_count) =
            (self.point.hosts.len(), ios.len(), paths.len());
        self.point.hosts.truncate(most);
        ios.truncate(most);
        paths.truncate(most);
        for changes in &mut self.changes.iter_mut() {
            changes.retain(|it| {
                it.point == self.point.name && (it.host.is_none_or(&picks) || it.target.is_some_and(&picks))
            });
            changes.truncate(most);
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = Endpoint> + use<> {
        let all = (self.heat.hosts())
            .chain(self.point.hosts.iter().map(|row| row.host))
            .chain(self.point.io.iter().flat_map(|row| [row.host, row.target]))
            .chain(self.io_paths.iter().flat_map(|path| [path.host, path.target]))
            .chain(self.changes.iter().flatten().flat_map(|change| [change.host, change.target]).flatten())
            .chain(self.findings.iter().flat_map(Finding::addresses));
        Vec::from_iter(all).into_iter()
    }
}
