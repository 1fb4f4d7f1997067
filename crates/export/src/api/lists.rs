//! `/api/v1/pairs` and `/api/v1/flows`: sorted, filtered and paged.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{self, State};
use axum::http::StatusCode;
use axum::response::Response;
use rocetap_control::Name;
use rocetap_control::{Bits, Prefix};
use rocetap_stats::{Measure, Page, PointStats, Query, Snapshot};
use rocetap_track::{Endpoint, Qpn};
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::{App, Shared, json};
use crate::report::named;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 4096;
const MAX_OFFSET: usize = 100_000;
/// Sorting by a quantile works out a distribution per pair.
const MAX_PAIRS_BY_QUANTILE: usize = 1 << 14;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Params {
    point: Option<String>,
    sort: Measure,
    host: Option<Prefix>,
    src: Option<Prefix>,
    dst: Option<Prefix>,
    vni: Option<Bits<24>>,
    qpn: Option<Bits<24>>,
    only: Option<Only>,
    offset: usize,
    limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Only {
    Watched,
    Faulty,
}

type Parsed = Result<extract::Query<Params>, QueryRejection>;

impl Params {
    fn query(&self) -> Result<Query, ApiError> {
        let limit = self.limit.unwrap_or(DEFAULT_LIMIT);
        if limit > MAX_LIMIT {
            return Err(ApiError::bad_request(format!("limit is over {MAX_LIMIT}: page with offset")));
        }
        if self.offset > MAX_OFFSET {
            return Err(ApiError::bad_request(format!(
                "offset is over {MAX_OFFSET}: filter by host, src or dst"
            )));
        }
        Ok(Query {
            by: self.sort,
            host: self.host.map(|hosts| hosts.0),
            src: self.src.map(|hosts| hosts.0),
            dst: self.dst.map(|hosts| hosts.0),
            vni: self.vni.map(|vni| vni.0),
            qpn: self.qpn.map(|qpn| Qpn::new(qpn.0)),
            watched_only: self.only == Some(Only::Watched),
            faulty_only: self.only == Some(Only::Faulty),
            offset: self.offset,
            limit,
        })
    }
}

/// The point of that name, or the first.
pub(super) fn point_named<'a>(stats: &'a Snapshot, name: Option<&str>) -> Result<&'a PointStats, ApiError> {
    let found = stats.points().iter().find(|point| name.is_none_or(|name| point.point().name == name));
    found.ok_or_else(|| {
        let known: Vec<_> = stats.points().iter().map(|point| &point.point().name).collect();
        ApiError::new(StatusCode::NOT_FOUND, format!("no such point: choose one of {known:?}"))
    })
}

#[derive(Serialize)]
struct Listing<'a, Row> {
    point: String,
    total: usize,
    offset: usize,
    #[serde(flatten)]
    rows: BTreeMap<&'static str, Vec<Row>>,
    names: BTreeMap<Endpoint, Name<'a>>,
}

fn list<Row: Serialize>(
    shared: &Shared,
    params: &Params,
    key: &'static str,
    page: impl FnOnce(&PointStats, &Query) -> Result<Page<Row>, ApiError>,
    ends: fn(&Row) -> [Endpoint; 2],
) -> Result<Response, ApiError> {
    let query = params.query()?;
    let snapshot = shared.stats.latest();
    let point = point_named(&snapshot.stats, params.point.as_deref())?;
    let (Page { total, rows }, point) = (page(point, &query)?, point.point().name.clone());
    let names = shared.names();
    let names = named(&names, rows.iter().flat_map(ends));
    Ok(json(&Listing { point, total, offset: query.offset, rows: [(key, rows)].into(), names }))
}

pub(super) async fn pairs(State(app): State<Arc<App>>, params: Parsed) -> Result<Response, ApiError> {
    let params = params?.0;
    if params.qpn.is_some() {
        return Err(ApiError::bad_request("a pair has no qpn: ask /api/v1/flows"));
    }
    let page = |point: &PointStats, query: &Query| {
        let selected =
            || point.rank_pairs(&Query { by: Measure::Goodput, offset: 0, limit: 0, ..query.clone() }).total;
        if matches!(query.by, Measure::Fct | Measure::Fet | Measure::AckLatency)
            && selected() > MAX_PAIRS_BY_QUANTILE
        {
            return Err(ApiError::bad_request(format!(
                "this sort takes at most {MAX_PAIRS_BY_QUANTILE} pairs: filter by host, src, dst or only"
            )));
        }
        Ok(point.pairs(query))
    };
    app.query(move |shared| list(shared, &params, "pairs", page, |row| [row.src, row.dst])).await
}

pub(super) async fn flows(State(app): State<Arc<App>>, params: Parsed) -> Result<Response, ApiError> {
    let params = params?.0;
    if matches!(params.sort, Measure::PeakGoodput | Measure::EcnMarks | Measure::Cnps | Measure::Coverage) {
        return Err(ApiError::bad_request("that measure is kept per pair alone: ask /api/v1/pairs"));
    }
    let page = |point: &PointStats, query: &Query| Ok(point.qps(query));
    app.query(move |shared| list(shared, &params, "flows", page, |row| [row.src, row.dst])).await
}
