//! The report, which docs/report.md describes. It is made from a snapshot, and touches nothing else.

mod groups;
mod infiniband;
mod names;

use std::ops::Range;

use rocetap_findings::{Change, Finding, Job, Kind, Profile, Severity, Snapshot, Thresholds};
use rocetap_stats::{Hop, IoPath, PairFilter, PairRow, PointReport, PointStats, Warning, WarningKind};
use rocetap_track::Endpoint;
use rocetap_wire::infiniband::Port;
use serde::{Deserialize, Serialize};

pub(crate) use groups::Groups;
pub use names::write_json;
pub(crate) use names::{Labelled, named, names_then};

const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub schema: u32,
    /// The first and last frame of any point.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    /// Absent if it is about all of a capture or a run.
    pub selection: Option<Selected>,
    pub verdict: Verdict,
    pub points: Vec<PointReport>,
    pub hops: Vec<Hop>,
    pub io_paths: Vec<IoPath>,
    pub nccl_jobs: Vec<Job>,
    pub nccl_jobs_omitted: usize,
    pub findings: Vec<Finding>,
    /// Absent without a baseline.
    pub changes: Option<Vec<Change>>,
    pub warnings: Vec<Warning>,
    /// Those of its hosts that something has tied to their LIDs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub infiniband_ports: Vec<Port>,
}

/// The part of the traffic that a report is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Selected {
    pub since_ns: Option<u64>,
    pub until_ns: Option<u64>,
    pub hosts: Vec<String>,
    pub job: Option<String>,
    pub qpn: Option<u32>,
}

impl Selected {
    pub fn time_ns(&self) -> Range<u64> {
        self.since_ns.unwrap_or(0)..self.until_ns.unwrap_or(u64::MAX)
    }
}

/// The report in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The traffic was measured, and nothing above `info` was found.
    Clean,
    /// Nothing was found in the network, but a fault could have gone unseen.
    Incomplete,
    Faults,
}

impl Report {
    pub fn add_warnings(&mut self, warnings: impl IntoIterator<Item = Warning>) {
        self.warnings.extend(warnings);
        let alarms = || self.findings.iter().filter(|finding| finding.severity > Severity::Info);
        let is_blind = |point: &PointReport| point.totals.counts.events.all_messages() == 0;
        self.verdict = if alarms().any(|finding| finding.kind != Kind::CaptureLoss) {
            Verdict::Faults
        } else if alarms().count() > 0
            || self.points.iter().any(is_blind)
            || self.warnings.iter().any(|warning| warning.kind != WarningKind::Copies)
        {
            Verdict::Incomplete
        } else {
            Verdict::Clean
        };
    }

    /// Why nothing can be said of some point, if that is so.
    pub fn unmeasured(&self) -> Option<String> {
        self.points.iter().find_map(|point| {
            let counts = &point.totals.counts;
            let is_partial = |warning: &Warning| {
                warning.point.as_ref() == Some(&point.name)
                    && matches!(warning.kind, WarningKind::Sampled | WarningKind::OneDirection)
            };
            match counts.events.messages.total() {
                0 => Some(format!("no whole message was measured at {}", point.name)),
                _ if counts.ack_latency.count == 0 && self.warnings.iter().any(is_partial) => {
                    Some(format!("no message was seen with its reply at {}", point.name))
                }
                _ => None,
            }
        })
    }

    /// As a baseline for another.
    pub fn profile(&self) -> serde_json::Result<Profile> {
        Profile::deserialize(serde_json::to_value(self)?)
    }

    /// Says what has changed. With `thresholds`, the baseline is also the usual for findings.
    /// `pairs` are those that this report is narrowed to.
    pub fn compare(
        &mut self,
        baseline: &Profile,
        thresholds: Option<&Thresholds>,
        pairs: Option<PairFilter>,
    ) -> Result<(), String> {
        let mut own = self.profile().map_err(|error| error.to_string())?;
        own.pairs = pairs;
        own.check_against(baseline)?;
        self.changes = Some(own.changes_from(baseline));
        thresholds
            .into_iter()
            .for_each(|thresholds| own.judge_against(baseline, &mut self.findings, thresholds));
        self.add_warnings([]);
        Ok(())
    }

    /// Every host in it, most of them more than once.
    pub fn addresses(&self) -> impl Iterator<Item = Endpoint> {
        let of_points = self.points.iter().flat_map(|point| {
            let pairs = point.pairs.iter().flat_map(|pair| [pair.src, pair.dst]);
            let ios = point.io.iter().flat_map(|io| [io.host, io.target]);
            point.hosts.iter().map(|row| row.host).chain(pairs).chain(ios)
        });
        let changes = self.changes.iter().flatten().flat_map(|change| [change.host, change.target]).flatten();
        let paths = self.io_paths.iter().flat_map(|path| [path.host, path.target]);
        of_points
            .chain(paths)
            .chain(self.nccl_jobs.iter().flat_map(Job::addresses))
            .chain(self.findings.iter().flat_map(Finding::addresses))
            .chain(changes)
    }

    /// Says what it is about. What is counted by host pair alone is unknown for one QP.
    pub fn of(mut self, selection: Selected) -> Self {
        for point in self.points.iter_mut().filter(|_| selection.qpn.is_some()) {
            let all = point.pairs.iter_mut().map(|pair| &mut pair.counts).chain([&mut point.totals.counts]);
            all.for_each(|counts| counts.coverage = None);
        }
        Self { selection: Some(selection), ..self }
    }

    pub fn new(snapshot: &Snapshot) -> Self {
        Self::with_pairs(snapshot, PointStats::report_pairs)
    }

    /// With every pair omitted, at a cost that does not grow with their number.
    pub(crate) fn overview(snapshot: &Snapshot) -> Self {
        Self::with_pairs(snapshot, |_| Vec::new())
    }

    fn with_pairs(Snapshot { stats, findings }: &Snapshot, pairs: fn(&PointStats) -> Vec<PairRow>) -> Self {
        let (points, io_paths) = stats.reports(pairs);
        let mut report = Self {
            schema: SCHEMA,
            selection: None,
            changes: None,
            verdict: Verdict::Incomplete,
            start_ns: points.iter().filter_map(|point| point.start_ns).min(),
            end_ns: points.iter().filter_map(|point| point.end_ns).max(),
            points,
            hops: stats.hops(),
            io_paths,
            nccl_jobs: findings.jobs.clone(),
            nccl_jobs_omitted: findings.jobs_omitted,
            findings: findings.list.clone(),
            warnings: stats.warnings(),
            infiniband_ports: Vec::new(),
        };
        report.add_warnings(findings.warning());
        report
    }
}
