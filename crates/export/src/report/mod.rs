//! The report, which docs/report.md describes. It is made from a snapshot, and touches nothing else.

mod names;

use rocetap_findings::{Finding, Snapshot};
use rocetap_stats::{IoPath, PairRow, PointReport, PointStats, Warning};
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
    pub points: Vec<PointReport>,
    pub io_paths: Vec<IoPath>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Warning>,
}

impl Report {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self::with_pairs(snapshot, PointStats::report_pairs)
    }

    /// With every pair omitted, at a cost that does not grow with their number.
    pub(crate) fn overview(snapshot: &Snapshot) -> Self {
        Self::with_pairs(snapshot, |_| Vec::new())
    }

    fn with_pairs(Snapshot { stats, findings }: &Snapshot, pairs: fn(&PointStats) -> Vec<PairRow>) -> Self {
        let (points, io_paths) = stats.reports(pairs);
        Self {
            schema: SCHEMA,
            start_ns: points.iter().filter_map(|point| point.start_ns).min(),
            end_ns: points.iter().filter_map(|point| point.end_ns).max(),
            points,
            io_paths,
            findings: findings.list.clone(),
            warnings: stats.warnings().into_iter().chain(findings.warning()).collect(),
        }
    }
}
