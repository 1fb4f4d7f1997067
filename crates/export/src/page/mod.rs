//! The page at `/`, and the same views as one file.
//!
//! One script draws both. Live it asks the server for [`view::View`]s and lists; in a file they are embedded.
//! The script sets all of the user's text as text.

pub(crate) mod heat;
pub(crate) mod job;
pub(crate) mod layout;
pub(crate) mod trace;
pub(crate) mod view;
mod zoom;

use std::collections::BTreeMap;

use rocetap_control::Names;
use rocetap_findings::EVIDENCE;
use rocetap_stats::units::{BINARY_BYTES, BYTES, RATE, TIME};
use rocetap_stats::{Breakdown, Measure, PairRow, QpRow, Query, Snapshot};
use rocetap_track::Qpn;
use serde::Serialize;

use self::heat::Heat;
use self::job::{Choice, JobView};
use self::layout::Layout;
use self::trace::Trace;
use self::view::View;
use self::zoom::Zoom;
use crate::Report;
use crate::api::Series;
use crate::report::named;

const SHELL: &str = include_str!("assets/shell.html");
pub(crate) const STYLE: &str = include_str!("assets/style.css");
const SCRIPT_FILES: &str = concat!(
    include_str!("assets/units.js"),
    include_str!("assets/dom.js"),
    include_str!("assets/server.js"),
    include_str!("assets/file.js"),
    include_str!("assets/status.js"),
    include_str!("assets/findings.js"),
    include_str!("assets/plot.js"),
    include_str!("assets/charts.js"),
    include_str!("assets/heat.js"),
    include_str!("assets/tables.js"),
    include_str!("assets/groups.js"),
    include_str!("assets/fabric.js"),
    include_str!("assets/jobs.js"),
    include_str!("assets/pair.js"),
    include_str!("assets/mode.js"),
    include_str!("assets/input.js"),
    include_str!("assets/app.js"),
);

/// Begins with the scales of units and the labels of numbers, so that the script has none of its own.
pub(crate) fn script() -> String {
    let scales = [("time", TIME), ("bytes", BYTES), ("binaryBytes", BINARY_BYTES), ("rate", RATE)];
    let scales = BTreeMap::from(scales.map(|(name, scale)| (name, Vec::from_iter(scale.ranges()))));
    let evidence = BTreeMap::from_iter(EVIDENCE.iter().map(|&(key, label, unit)| (key, (label, unit))));
    let measures =
        BTreeMap::from_iter(rocetap_findings::Measure::ALL.iter().map(|measure| (measure, measure.label())));
    let known = serde_json::json!({ "SCALES": scales, "EVIDENCE": evidence, "MEASURES": measures });
    format!("\"use strict\";\nconst {{ SCALES, EVIDENCE, MEASURES }} = {known};\n{SCRIPT_FILES}")
}

pub(crate) const LIVE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";
const FILE_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    img-src data:; base-uri 'none'; form-action 'none'";

/// Per point. They keep a file small enough to attach.
const FILE_QPS: usize = 8192;
const FILE_TRACES: usize = 32;
const FILE_ROWS: usize = 2048;

/// Its addresses are relative, so that it works behind a proxy under any path.
pub(crate) fn live() -> String {
    document(r#"<link rel="stylesheet" href="page/style.css">"#, r#"<script src="page/app.js"></script>"#)
}

fn document(head: &str, scripts: &str) -> String {
    // The scripts go in last: they hold the user's text, in which nothing may be replaced.
    SHELL.replacen("<!--head-->", head, 1).replacen("<!--scripts-->", scripts, 1)
}

#[derive(Serialize)]
struct File<'a> {
    title: &'a str,
    points: Vec<FilePoint<'a>>,
    /// They belong to no one point.
    jobs: Vec<Choice<'a>>,
    job_views: Vec<JobView<'a>>,
}

#[derive(Serialize)]
struct FilePoint<'a> {
    view: View<'a>,
    /// Beside the view's own.
    heats: Vec<Heat>,
    pairs: &'a [PairRow],
    flows: Vec<FileFlow>,
}

#[derive(Serialize)]
struct FileFlow {
    #[serde(flatten)]
    row: QpRow,
    trace: Option<Trace>,
}

/// A self-contained HTML file. `report` and `breakdowns` are those of `stats`, and `title` says what was measured.
pub fn render(
    stats: &Snapshot,
    breakdowns: &[Breakdown],
    report: &Report,
    names: &Names,
    title: &str,
) -> serde_json::Result<String> {
    let point = |index: usize| {
        let (point, pairs) = (&stats.points()[index], &report.points[index].pairs);
        let (qps, layouts) =
            (point.qps(&Query::top(Measure::Worst, FILE_QPS)).rows, Layout::offered(point, names));
        let maps = Vec::from_iter(layouts.iter().map(|layout| (layout.by.word(), layout.heat(point))));
        let mut heats = Vec::from_iter(
            layouts.iter().zip(&maps).map(|(layout, (_, map))| Heat::new(layout, &layouts, map)),
        );
        let zoom = breakdowns.get(index).and_then(|breakdown| Zoom::new(breakdown, &maps, pairs, &qps));
        let mut traces_left = FILE_TRACES;
        let with_trace = |row: QpRow| {
            let is_drawn = row.has_trace && traces_left > 0;
            traces_left -= usize::from(is_drawn);
            let trace =
                is_drawn.then(|| Trace::new(&point.qp_trace(&row.hosts, Qpn::new(row.qpn)))).flatten();
            FileFlow { row, trace }
        };
        let time_ns = point.totals().tally.span_ns.map_or(0..0, |(start_ns, end_ns)| start_ns..end_ns);
        let mut view = View::new(
            point,
            report.clone(),
            index,
            time_ns,
            Series::of_timeline(point, &(0..u64::MAX)),
            heats.remove(0),
        );
        view.keep_rows(point, None, |_| true, FILE_ROWS);
        view.names = named(
            names,
            view.addresses()
                .chain(point.addresses())
                .chain(pairs.iter().flat_map(|pair| [pair.src, pair.dst])),
        );
        (FilePoint { view, heats, pairs, flows: qps.into_iter().map(with_trace).collect() }, zoom)
    };
    let (points, zooms): (_, Vec<_>) = (0..report.points.len()).map(point).unzip();
    let jobs = job::choices(&report.nccl_jobs, &report.findings);
    let job_views = JobView::all(&report.nccl_jobs, &report.findings, names);
    // With no `<`, nothing in the data can end its element. The zoom is parsed only when it is needed.
    let [data, zooms] =
        [serde_json::to_string(&File { title, points, jobs, job_views })?, serde_json::to_string(&zooms)?]
            .map(|json| json.replace('<', "\\u003c"));
    Ok(document(
        &format!(
            r#"<meta http-equiv="Content-Security-Policy" content="{FILE_POLICY}"><style>{STYLE}</style>"#
        ),
        &format!(
            r#"<script id="data" type="application/json">{data}</script><script id="zoom" type="application/json">{zooms}</script><script>{}</script>"#,
            script()
        ),
    ))
}
