//! The report, which docs/report.md describes.

use std::collections::BTreeMap;

use rocetap_control::{Name, Names};
use rocetap_findings::{Finding, Snapshot};
use rocetap_stats::{IoPath, PairRow, PointReport, PointStats, Warning};
use rocetap_track::Endpoint;
use serde::Serialize;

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

/// The report for JSON. With a names file, its key `names` gives the name of each address in it.
pub fn named_report<'a>(report: &'a Report, names: &'a Names) -> impl Serialize + 'a {
    #[derive(Serialize)]
    struct Annotated<'a> {
        #[serde(flatten)]
        report: &'a Report,
        #[serde(skip_serializing_if = "Option::is_none")]
        names: Option<BTreeMap<Endpoint, Name<'a>>>,
    }

    let pairs = report.points.iter().flat_map(|point| &point.pairs).flat_map(|pair| [pair.src, pair.dst]);
    let ios = report.points.iter().flat_map(|point| &point.io).flat_map(|io| [io.host, io.target]);
    let findings = report.findings.iter().flat_map(Finding::addresses);
    let named = pairs.chain(ios).chain(findings).filter_map(|address| Some((address, names.get(address)?)));
    Annotated { report, names: (!names.is_empty()).then(|| named.collect()) }
}
