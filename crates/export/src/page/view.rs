//! All that the page shows of one point, but for its lists of pairs and QPs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rocetap_control::{Name, Names};
use rocetap_findings::Finding;
use rocetap_stats::{History, IoPath, PointReport, SizeRow, Snapshot, Warning};
use rocetap_track::Endpoint;
use serde::Serialize;

use super::charts::{self, Timelines};
use super::heat::Heat;
use super::plot::Chart;
use crate::report::named;
use crate::{Report, Verdict};

/// Of storage series and of paths, the worst.
const IO_ROWS: usize = 256;

#[derive(Serialize)]
pub(crate) struct View<'a> {
    points: Vec<String>,
    verdict: Verdict,
    findings: Vec<Finding>,
    warnings: Vec<Warning>,
    /// `None` where the input is a file.
    present_ns: Option<u64>,
    point: PointReport,
    pair_count: u64,
    io_count: usize,
    io_paths: Vec<IoPath>,
    io_path_count: usize,
    history: History,
    timelines: Timelines,
    sizes: Vec<SizeRow>,
    size_chart: Option<Chart>,
    heat: Heat,
    names: BTreeMap<Endpoint, Name<'a>>,
}

impl<'a> View<'a> {
    pub fn new(stats: &Snapshot, report: Report, index: usize, names: &'a Names) -> Self {
        let Report { mut points, mut io_paths, verdict, findings, warnings, .. } = report;
        let point_names = points.iter().map(|point| point.name.clone()).collect();
        let mut point = points.swap_remove(index);
        let pair_count = std::mem::take(&mut point.pairs).len() as u64 + point.pairs_omitted;

        point.markings.clear();
        let (io_count, io_path_count) = (point.io.len(), io_paths.len());
        point.io.sort_by_key(|row| Reverse((row.errors + row.abandoned, row.iol.p99_ns)));
        point.io.truncate(IO_ROWS);
        io_paths.sort_by_key(|path| Reverse(path.mean_ns.map(|split| split.total_ns())));
        io_paths.truncate(IO_ROWS);

        let stats = &stats.points()[index];
        let (mut history, sizes, present_ns) = (stats.history(), stats.fct_by_size(), stats.present_ns());
        // The step under way lacks the messages that still wait for a reply, and would show as a dip.
        let step_ns = history.step_ns;
        history
            .steps
            .retain(|step| present_ns.is_none_or(|now| step.start_ns.saturating_add(step_ns) <= now));

        let heat = Heat::new(stats);
        let hosts = (heat.hosts())
            .chain(point.io.iter().flat_map(|row| [row.host, row.target]))
            .chain(io_paths.iter().flat_map(|path| [path.host, path.target]))
            .chain(findings.iter().flat_map(|finding| {
                let ends = finding.qps.iter().flat_map(|qp| [qp.src, qp.dst]);
                ends.chain(finding.src).chain(finding.dst).chain(finding.hosts.iter().copied())
            }));
        Self {
            names: named(names, hosts),
            timelines: Timelines::new(&history, present_ns, point.start_ns),
            size_chart: charts::sizes(&sizes),
            points: point_names,
            verdict,
            findings,
            warnings,
            present_ns,
            point,
            pair_count,
            io_count,
            io_paths,
            io_path_count,
            history,
            sizes,
            heat,
        }
    }
}
