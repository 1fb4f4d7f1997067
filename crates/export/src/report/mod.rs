//! The report, which docs/report.md describes. It is made from a snapshot, and touches nothing else.

mod names;

use rocetap_findings::{Finding, Kind, Severity, Snapshot};
use rocetap_stats::{IoPath, PairRow, PointReport, PointStats, Warning, WarningKind};
use serde::Serialize;

pub(crate) use names::named;
pub use names::named_report;

const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub schema: u32,
    /// The first and last frame of any point.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    pub verdict: Verdict,
    pub points: Vec<PointReport>,
    pub io_paths: Vec<IoPath>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Warning>,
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
            verdict: Verdict::Incomplete,
            start_ns: points.iter().filter_map(|point| point.start_ns).min(),
            end_ns: points.iter().filter_map(|point| point.end_ns).max(),
            points,
            io_paths,
            findings: findings.list.clone(),
            warnings: stats.warnings(),
        };
        report.add_warnings(findings.warning());
        report
    }
}
