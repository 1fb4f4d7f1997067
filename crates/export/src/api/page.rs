//! The page, and what it fetches under `/page/`. Those routes serve this build's script alone, and are no API.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rocetap_control::{Bits, ModeSetting};
use rocetap_findings::{Finding, Severity};
use rocetap_history::Health;
use rocetap_stats::{Query, SECOND_NS};
use rocetap_track::{Endpoint, Qpn};
use serde::Serialize;

use super::error::ApiError;
use super::history::Series;
use super::period::{Bound, During, Period, Source};
use super::report::compare;
use super::scope::{Parsed, Scope, params};
use super::{App, Shared, json};
use crate::page::heat::Heat;
use crate::page::job::{self, Choice, JobView};
use crate::page::layout::Layout;
use crate::page::trace::Trace;
use crate::page::view::View;
use crate::page::{self, LIVE_POLICY, STYLE};
use crate::report::named;
use crate::{Appliance, Report};

/// Of each table that a view holds.
const ROWS: usize = 256;
/// Of the fabric's grid.
const NICS: usize = 4096;
const DAY_NS: u64 = 86_400 * SECOND_NS;

pub(super) async fn document() -> Response {
    asset("text/html; charset=utf-8", page::live())
}

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/style.css", get(async || asset("text/css; charset=utf-8", STYLE)))
        .route("/app.js", get(async || asset("text/javascript; charset=utf-8", page::script())))
        .route("/view", get(view))
        .route("/pulse", get(pulse))
        .route("/pair", get(pair))
        .route("/job", get(job))
}

fn asset(content_type: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, LIVE_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, body).into_response()
}

/// It waits in no queue, so the page learns at once that the appliance has stopped, frozen or come back.
async fn pulse(State(app): State<Arc<App>>) -> Response {
    let (shared, latest) = (&app.shared, app.shared.stats.latest());
    let present_ns = latest.stats.points().iter().filter_map(|point| point.present_ns()).max();
    let is_final = latest.stats.is_finished();
    json(&serde_json::json!({ "fault": shared.fault(), "present_ns": present_ns, "is_final": is_final }))
}

params! {
    struct ViewParams {
        // How long before the period its baseline is, in seconds; 0 for the period before.
        compare: Option<u64>,
        heatby: Option<String>,
    }
}

#[derive(Serialize)]
struct Live<'a> {
    #[serde(flatten)]
    view: View<'a>,
    appliance: &'a Appliance,
    history: Health,
    /// The addresses with a name that any point saw, and how many there are.
    nics: Vec<Endpoint>,
    nic_count: usize,
    mode: ModeSetting,
    /// For each entry of the watch list, why it matches nothing.
    unknown_names: Vec<Option<String>>,
    /// `None` where the input is a file.
    present_ns: Option<u64>,
    /// The gravest of the findings that go on now, whatever the period.
    ongoing: Option<Severity>,
    /// Above info, in the day before the period.
    earlier_findings: usize,
    /// The period that it is compared with, or why there is none.
    baseline: Option<Result<Range<u64>, String>>,
    /// The one that is open.
    finding: Option<&'a Finding>,
    /// Those of the present, whatever the period.
    jobs: Vec<Choice<'a>>,
}

/// Charts show the time that was asked for, where a replayed file's timeline has it more finely than the tables.
fn series(
    shared: &Shared,
    scope: &Scope,
    index: usize,
    pair: Option<(Endpoint, Endpoint)>,
) -> Result<Series, ApiError> {
    let latest = shared.stats.latest();
    let (source, times_ns) = shared.times_ns(scope.period, &latest)?;
    let (point, mut time_ns) = (&latest.stats.points()[index], times_ns[index].clone());
    if let (Source::Run, Some(_)) = (&source, point.present_ns()) {
        // The second that is under way is not in the history yet.
        time_ns.end = shared.history.present_ns(index)?.unwrap_or(0).clamp(time_ns.start, time_ns.end);
    }
    let of = |scope, pair| Series::of_history(shared, (index, point), time_ns.clone(), scope, pair, None);
    let (mut series, whole) = (of(scope, pair)?, Scope::whole(scope.period));
    if !series.is_of_point() {
        series.take_pauses_of(of(&whole, None)?);
    }
    Ok(series.or_timeline(point, &time_ns, &source))
}

async fn view(State(app): State<Arc<App>>, params: Parsed<ViewParams>) -> Result<Response, ApiError> {
    let mut params = params?.0;
    let answer = move |shared: &Shared| {
        let (latest, names, appliance) = (shared.stats.latest(), shared.names(), shared.appliance());
        // A bookmark outlives a change of configuration.
        params.point.take_if(|name| latest.stats.point_named(name).is_none());
        let scope = params.scope(shared)?;
        let (during, index) = (shared.during(scope.period)?, scope.point.unwrap_or(0));
        let time_ns = during.times_ns[index].clone();
        let mut report =
            during.report(shared, if params.compare.is_some() { Report::new } else { Report::overview });
        let baseline = params.compare.map(|seconds| {
            let shift_ns =
                if seconds == 0 { time_ns.end - time_ns.start } else { seconds.saturating_mul(SECOND_NS) };
            let [since, until] =
                [time_ns.start, time_ns.end].map(|ns| Some(Bound::At(ns.saturating_sub(shift_ns))));
            Ok::<_, ApiError>(
                compare(shared, &mut report, Period::Between(since, until))?
                    .map(|earlier| earlier.times_ns[index].clone()),
            )
        });
        let day_before =
            Vec::from_iter(during.times_ns.iter().map(|it| it.start.saturating_sub(DAY_NS)..it.start));
        let is_earlier = |finding: &Finding| {
            finding.severity > Severity::Info && report.findings.iter().all(|own| own.id != finding.id)
        };
        let earlier_findings = shared.findings_during(&latest, &day_before, is_earlier).0.len();

        let (charts, point) = (series(shared, &scope, index, None)?, &during.snapshot.stats.points()[index]);
        let layouts = Layout::offered(point, &names);
        let chosen =
            layouts.iter().find(|it| params.heatby.as_deref() == Some(it.by.word())).unwrap_or(&layouts[0]);
        let heat = Heat::new(chosen, &layouts, &chosen.heat(point));
        let mut view = View::new(point, report, index, time_ns.clone(), charts, heat);
        view.keep_groups(&during.groups(shared, index, &scope)?, ROWS);
        view.keep_findings(|finding| scope.picks_finding(finding));
        view.keep_rows(point, scope.pairs(&during).as_ref(), |host| scope.picks(host, &time_ns), ROWS);
        let mode = shared.control.mode();
        let watched = mode.watch.iter().filter_map(|entry| Some(entry.prefix()?.addr().into()));
        let seen = during.snapshot.stats.points().iter().flat_map(|point| point.addresses());
        let mut nics = Vec::from_iter(BTreeSet::from_iter(seen));
        nics.retain(|&nic| names.get(nic).is_some());
        let nic_count = nics.len();
        nics.truncate(NICS);
        view.names = named(
            &names,
            view.addresses()
                .chain(nics.iter().copied())
                .chain(watched)
                .chain(scope.finding.iter().flat_map(|it| it.addresses())),
        );
        Ok(json(&Live {
            view,
            appliance: &appliance,
            history: shared.history.health(),
            nics,
            nic_count,
            unknown_names: mode.watch.iter().map(|entry| entry.unknown_name(&names)).collect(),
            mode,
            present_ns: latest.stats.points()[index].present_ns(),
            ongoing: latest
                .findings
                .list
                .iter()
                .filter(|finding| finding.ongoing)
                .map(|finding| finding.severity)
                .max(),
            earlier_findings,
            baseline: baseline.transpose()?,
            finding: scope.finding.as_deref(),
            jobs: job::choices(&latest.findings.jobs, &latest.findings.list),
        }))
    };
    app.query(answer).await
}

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JobParams {
    key: String,
}

/// One NCCL job, or `null` if it has ended since the view listed it.
async fn job(State(app): State<Arc<App>>, params: Parsed<JobParams>) -> Result<Response, ApiError> {
    let key = params?.0.key;
    let answer = move |shared: &Shared| {
        let (findings, names) = (shared.stats.latest().findings.clone(), shared.names());
        Ok(json(&serde_json::json!({ "job": JobView::find(&key, &findings.jobs, &findings.list, &names) })))
    };
    app.query(answer).await
}

params! {
    struct PairParams {
        src: Endpoint,
        dst: Endpoint,
        qpn: Option<Bits<24>>,
    }
}

/// A pair's charts, and one of its QPs' plot.
async fn pair(State(app): State<Arc<App>>, params: Parsed<PairParams>) -> Result<Response, ApiError> {
    let params = params?.0;
    let answer = move |shared: &Shared| {
        let (scope, PairParams { src, dst, qpn, .. }) = (params.scope(shared)?, &params);
        let index = scope.point.unwrap_or(0);
        let trace =
            qpn.map(|qpn| trace(shared, &shared.during(scope.period)?, index, (*src, *dst, Qpn::new(qpn.0))));
        Ok(json(
            &serde_json::json!({ "charts": series(shared, &scope, index, Some((*src, *dst)))?, "trace": trace.transpose()? }),
        ))
    };
    app.query(answer).await
}

/// Its latest packets if they are of that time, or else those that findings have kept.
fn trace(
    shared: &Shared,
    during: &During,
    index: usize,
    (src, dst, qpn): (Endpoint, Endpoint, Qpn),
) -> Result<Option<Trace>, ApiError> {
    let latest = shared.stats.latest();
    let (point, mut time_ns) = (&latest.stats.points()[index], during.times_ns[index].clone());
    if during.source != Source::Store {
        time_ns = if during.source == Source::Run { 0 } else { time_ns.start }..u64::MAX;
    }
    let query = Query {
        src: Some(src.ip().into()),
        dst: Some(dst.ip().into()),
        qpn: Some(qpn),
        limit: 1,
        ..Query::default()
    };
    let mut dots =
        point.qps(&query).rows.pop().map(|row| point.qp_trace(&row.hosts, qpn)).unwrap_or_default();
    dots.retain(|dot| time_ns.contains(&dot.time_ns));
    let names_it = |finding: &&Finding| {
        finding.point == point.point().name
            && finding.qps.iter().any(|qp| (qp.src, qp.dst, qp.qpn) == (src, dst, Some(qpn.get())))
    };
    for finding in during.snapshot.findings.list.iter().filter(names_it) {
        if Trace::shows_a_fault(&dots) {
            break;
        }
        let own = shared
            .history
            .exhibits(&finding.id)?
            .into_iter()
            .filter(|it| (it.hosts.src, it.hosts.dst, it.qpn) == (src, dst, qpn));
        let kept = Vec::from_iter(own.filter_map(|it| it.dot).filter(|dot| time_ns.contains(&dot.time_ns)));
        dots = if kept.is_empty() { dots } else { kept };
    }
    dots.sort_by_key(|dot| dot.time_ns);
    Ok(Trace::new(&dots))
}
