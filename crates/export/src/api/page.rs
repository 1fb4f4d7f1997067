//! The page, and what it fetches under `/page/`. Those routes serve this build's script alone, and are no API.

use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::QueryRejection;
use axum::extract::{self, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rocetap_control::{Bits, Prefix};
use rocetap_stats::{PointStats, Query};
use rocetap_track::Qpn;
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::lists::point_named;
use super::{App, Shared, json};
use crate::Report;
use crate::page::trace::Trace;
use crate::page::view::View;
use crate::page::{self, LIVE_POLICY, STYLE};
use crate::report::named;

pub(super) async fn document() -> Response {
    asset("text/html; charset=utf-8", page::live())
}

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/style.css", get(async || asset("text/css; charset=utf-8", STYLE)))
        .route("/app.js", get(async || asset("text/javascript; charset=utf-8", page::script())))
        .route("/view", get(view))
        .route("/names", get(names))
        .route("/trace", get(trace))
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

type Parsed<Params> = Result<extract::Query<Params>, QueryRejection>;

#[derive(Deserialize)]
struct ViewParams {
    point: Option<String>,
}

/// An unknown point gives the first, so that a bookmark outlives a change of configuration.
async fn view(State(app): State<Arc<App>>, params: Parsed<ViewParams>) -> Result<Response, ApiError> {
    let name = params?.0.point;
    let answer = move |shared: &Shared| {
        let (snapshot, names) = (shared.stats.latest(), shared.names());
        let report = shared.appliance().with_warnings(Report::overview(&snapshot));
        let index = report.points.iter().position(|point| Some(&point.name) == name.as_ref()).unwrap_or(0);
        let view = View::new(&snapshot.stats, report, index, &names);
        Ok(json(&Live { view, appliance: &shared.appliance() }))
    };
    app.query(answer).await
}

#[derive(Serialize)]
struct Live<'a> {
    #[serde(flatten)]
    view: View<'a>,
    appliance: &'a crate::Appliance,
}

/// The name of every host that has traffic.
async fn names(State(app): State<Arc<App>>) -> Result<Response, ApiError> {
    let answer = |shared: &Shared| {
        let hosts: Vec<_> = shared.stats.latest().stats.points().iter().flat_map(PointStats::hosts).collect();
        Ok(json(&serde_json::json!({ "names": named(&shared.names(), hosts.iter().map(|row| row.host)) })))
    };
    app.query(answer).await
}

#[derive(Deserialize)]
struct TraceParams {
    point: Option<String>,
    src: Prefix,
    dst: Prefix,
    vni: Option<Bits<24>>,
    qpn: Bits<24>,
}

async fn trace(State(app): State<Arc<App>>, params: Parsed<TraceParams>) -> Result<Response, ApiError> {
    let TraceParams { point, src, dst, vni, qpn } = params?.0;
    let (vni, qpn) = (vni.map(|vni| vni.0), Qpn::new(qpn.0));
    let query =
        Query { src: Some(src.0), dst: Some(dst.0), vni, qpn: Some(qpn), limit: 64, ..Query::default() };
    let answer = move |shared: &Shared| {
        let snapshot = shared.stats.latest();
        let point = point_named(&snapshot.stats, point.as_deref())?;
        let row = point.qps(&query).rows.into_iter().find(|row| row.vni == vni);
        Ok(json(&Trace::new(&row.map(|row| point.qp_trace(&row.hosts, qpn)).unwrap_or_default())))
    };
    app.query(answer).await
}
