//! `/api/v1/pairs` and `/api/v1/flows`: sorted, filtered and paged.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use rocetap_control::{Bits, HostFilter};
use rocetap_stats::{Measure, Page, PairFilter, Query, Snapshot};
use rocetap_track::{Endpoint, Qpn};
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::hosts::Hosts;
use super::period::During;
use super::scope::{Parsed, params};
use super::{App, Shared, json};
use crate::report::{Labelled, named};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 4096;
const MAX_OFFSET: usize = 100_000;
/// Sorting by a quantile works out a distribution per pair.
const MAX_PAIRS_BY_QUANTILE: usize = 1 << 14;

params! {
    struct Params {
        sort: Measure,
        src: Option<String>,
        dst: Option<String>,
        vni: Option<Bits<24>>,
        qpn: Option<Bits<24>>,
        only: Option<Only>,
        offset: usize,
        limit: Option<usize>,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Only {
    Watched,
    Faulty,
}

pub(super) fn page_limit(offset: usize, limit: Option<usize>) -> Result<usize, ApiError> {
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    if limit > MAX_LIMIT {
        return Err(ApiError::bad_request(format!("limit is over {MAX_LIMIT}: page with offset")));
    }
    if offset > MAX_OFFSET {
        return Err(ApiError::bad_request(format!(
            "offset is over {MAX_OFFSET}: filter by host, src or dst"
        )));
    }
    Ok(limit)
}

impl Params {
    fn query(&self, shared: &Shared, during: &During, among: Option<PairFilter>) -> Result<Query, ApiError> {
        // A prefix also finds the pairs of hosts that the host table had no room for.
        let end = |text: &Option<String>| {
            let hosts = text.as_deref().map(|text| Hosts::named(text, shared)).transpose()?;
            let prefix = hosts.as_ref().and_then(|hosts| hosts.now.as_ref()).and_then(HostFilter::prefix);
            let named = hosts.filter(|_| prefix.is_none());
            Ok::<_, ApiError>((
                prefix,
                named.map(|hosts| during.hosts(|host, time_ns| hosts.picks(host, time_ns))),
            ))
        };
        let ((src, senders), (dst, receivers)) = (end(&self.src)?, end(&self.dst)?);
        let among = PairFilter::new(move |pair| {
            senders.as_ref().is_none_or(|hosts| hosts.contains(&pair.src))
                && receivers.as_ref().is_none_or(|hosts| hosts.contains(&pair.dst))
                && among.as_ref().is_none_or(|among| among.picks(pair))
        });
        Ok(Query {
            by: self.sort,
            src,
            dst,
            among: Some(among),
            vni: self.vni.map(|vni| vni.0),
            qpn: self.qpn.map(|qpn| Qpn::new(qpn.0)),
            watched_only: self.only == Some(Only::Watched),
            faulty_only: self.only == Some(Only::Faulty),
            offset: self.offset,
            ..Query::default()
        })
    }
}

#[derive(Serialize)]
pub(super) struct AtPoint<'a, Row> {
    pub point: &'a str,
    #[serde(flatten)]
    pub row: Row,
}

#[derive(Serialize)]
struct Listing<'a, Row> {
    /// Absent for several.
    point: Option<&'a str>,
    since_ns: u64,
    until_ns: u64,
    total: usize,
    offset: usize,
    #[serde(flatten)]
    rows: BTreeMap<&'static str, Vec<AtPoint<'a, Row>>>,
    names: BTreeMap<Endpoint, Labelled<'a>>,
}

fn list<Row: Serialize>(
    shared: &Shared,
    params: &Params,
    key: &'static str,
    page: impl FnOnce(&Snapshot, Option<usize>, &Query) -> Result<Page<(usize, Row)>, ApiError>,
    ends: fn(&Row) -> [Endpoint; 2],
) -> Result<Response, ApiError> {
    let (limit, scope) = (page_limit(params.offset, params.limit)?, params.scope(shared)?);
    let (during, names) = (shared.during(scope.period)?, shared.names());
    let (stats, query) =
        (&during.snapshot.stats, Query { limit, ..params.query(shared, &during, scope.pairs(&during))? });
    let (Page { total, rows }, name) =
        (page(stats, scope.point, &query)?, |point: usize| &*stats.points()[point].point().name);
    Ok(json(&Listing {
        point: scope.point.or((stats.points().len() == 1).then_some(0)).map(name),
        since_ns: during.time_ns().start,
        until_ns: during.time_ns().end,
        total,
        offset: query.offset,
        names: named(&names, rows.iter().flat_map(|(_, row)| ends(row))),
        rows: [(key, rows.into_iter().map(|(point, row)| AtPoint { point: name(point), row }).collect())]
            .into(),
    }))
}

pub(super) async fn pairs(State(app): State<Arc<App>>, params: Parsed<Params>) -> Result<Response, ApiError> {
    let params = params?.0;
    if params.qpn.is_some() {
        return Err(ApiError::bad_request("a pair has no qpn: ask /api/v1/flows"));
    }
    let page = |stats: &Snapshot, point, query: &Query| {
        let selected = || {
            stats.pairs(point, &Query { by: Measure::Goodput, offset: 0, limit: 0, ..query.clone() }).total
        };
        if matches!(query.by, Measure::Fct | Measure::Fet | Measure::AckLatency)
            && selected() > MAX_PAIRS_BY_QUANTILE
        {
            return Err(ApiError::bad_request(format!(
                "this sort takes at most {MAX_PAIRS_BY_QUANTILE} pairs: filter by host, src, dst or only"
            )));
        }
        Ok(stats.pairs(point, query))
    };
    app.query(move |shared| list(shared, &params, "pairs", page, |row| [row.src, row.dst])).await
}

pub(super) async fn flows(State(app): State<Arc<App>>, params: Parsed<Params>) -> Result<Response, ApiError> {
    let params = params?.0;
    if matches!(params.sort, Measure::PeakGoodput | Measure::EcnMarks | Measure::Cnps | Measure::Coverage) {
        return Err(ApiError::bad_request("that measure is kept per pair alone: ask /api/v1/pairs"));
    }
    let page = |stats: &Snapshot, point, query: &Query| Ok(stats.qps(point, query));
    app.query(move |shared| list(shared, &params, "flows", page, |row| [row.src, row.dst])).await
}
