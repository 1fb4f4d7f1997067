//! The page at `/`, and the same views as one file.
//!
//! One script draws both. Live it asks the server for [`view::View`]s and lists; in a file they are embedded.
//! Charts arrive as SVG that holds no text of the user's, and the script sets all other text as text.

mod charts;
mod heat;
mod plot;
pub(crate) mod trace;
pub(crate) mod view;

use std::collections::BTreeMap;

use rocetap_control::{Name, Names};
use rocetap_stats::units::{BINARY_BYTES, BYTES, RATE, TIME};
use rocetap_stats::{Measure, PairRow, QpRow, Query, Snapshot};
use rocetap_track::{Endpoint, Qpn};
use serde::Serialize;

use self::trace::Trace;
use self::view::View;
use crate::Report;
use crate::report::named;

const SHELL: &str = include_str!("assets/shell.html");
pub(crate) const STYLE: &str = include_str!("assets/style.css");
const SCRIPT_FILES: &str = concat!(
    include_str!("assets/units.js"),
    include_str!("assets/dom.js"),
    include_str!("assets/source.js"),
    include_str!("assets/status.js"),
    include_str!("assets/charts.js"),
    include_str!("assets/tables.js"),
    include_str!("assets/app.js"),
);

/// Begins with the scales of units, so that the script has none of its own.
pub(crate) fn script() -> String {
    let scales = [("time", TIME), ("bytes", BYTES), ("binaryBytes", BINARY_BYTES), ("rate", RATE)];
    let scales = BTreeMap::from(scales.map(|(name, scale)| (name, Vec::from_iter(scale.ranges()))));
    format!("\"use strict\";\nconst SCALES = {};\n{SCRIPT_FILES}", serde_json::json!(scales))
}

pub(crate) const LIVE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";
const FILE_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    img-src data:; base-uri 'none'; form-action 'none'";

/// Per point. They keep a file small enough to attach.
const FILE_QPS: usize = 8192;
const FILE_TRACES: usize = 32;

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
}

#[derive(Serialize)]
struct FilePoint<'a> {
    view: View<'a>,
    pairs: &'a [PairRow],
    flows: Vec<FileFlow>,
    names: BTreeMap<Endpoint, Name<'a>>,
}

#[derive(Serialize)]
struct FileFlow {
    #[serde(flatten)]
    row: QpRow,
    trace: Option<Trace>,
}

/// A self-contained HTML file. `report` is that of `stats`, and `title` says what was measured.
pub fn render(stats: &Snapshot, report: &Report, names: &Names, title: &str) -> serde_json::Result<String> {
    let point = |index: usize| {
        let (point, pairs) = (&stats.points()[index], &report.points[index].pairs);
        let mut traces_left = FILE_TRACES;
        let with_trace = |row: QpRow| {
            let is_drawn = row.has_trace && traces_left > 0;
            traces_left -= usize::from(is_drawn);
            let trace = is_drawn.then(|| Trace::new(&point.qp_trace(&row.hosts, Qpn::new(row.qpn))));
            FileFlow { row, trace }
        };
        FilePoint {
            view: View::new(stats, report.clone(), index, names),
            pairs,
            flows: point
                .qps(&Query::top(Measure::Worst, FILE_QPS))
                .rows
                .into_iter()
                .map(with_trace)
                .collect(),
            names: named(names, pairs.iter().flat_map(|pair| [pair.src, pair.dst])),
        }
    };
    let file = File { title, points: (0..report.points.len()).map(point).collect() };
    // With no `<`, nothing in the data can end its element.
    let data = serde_json::to_string(&file)?.replace('<', "\\u003c");
    Ok(document(
        &format!(
            r#"<meta http-equiv="Content-Security-Policy" content="{FILE_POLICY}"><style>{STYLE}</style>"#
        ),
        &format!(r#"<script id="data" type="application/json">{data}</script><script>{}</script>"#, script()),
    ))
}
