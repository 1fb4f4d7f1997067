//! `/api/v1/findings`: those of the report or, for a period, those of the journal.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use serde::{Deserialize, Serialize};

use super::error::ApiError;
use super::{App, json};

const LIMIT: usize = 1000;
/// As nanoseconds these are moments after 1970 began, so they are what `date +%s` prints.
const SECONDS: std::ops::Range<u64> = 1_000_000_000..10_000_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Params {
    since: Option<String>,
    until: Option<String>,
}

#[derive(Serialize)]
struct Answer<T> {
    findings: Vec<T>,
    omitted: usize,
}

/// `None` if it is absent or empty.
fn instant_ns(name: &str, text: Option<&str>) -> Result<Option<u64>, ApiError> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return Ok(None) };
    if let Ok(number) = text.parse::<u64>() {
        return Ok(Some(if SECONDS.contains(&number) { number * 1_000_000_000 } else { number }));
    }
    // In a query string, the plus of an offset arrives as a space.
    let time = text.parse::<jiff::Timestamp>().or_else(|_| text.replace(' ', "+").parse()).map_err(|_| {
        ApiError::bad_request(format!(
            "{name} is not a time: give nanoseconds or seconds since 1970, or a time with its zone such as \
             2026-01-31T03:00:00Z"
        ))
    })?;
    Ok(Some(time.as_nanosecond().clamp(0, u64::MAX.into()) as u64))
}

pub(super) async fn get(
    State(app): State<Arc<App>>,
    params: Result<Query<Params>, QueryRejection>,
) -> Result<Response, ApiError> {
    let Query(Params { since, until }) = params?;
    let (since, until) = (instant_ns("since", since.as_deref())?, instant_ns("until", until.as_deref())?);
    let period = since.unwrap_or(0)..=until.unwrap_or(u64::MAX);
    if period.is_empty() {
        return Err(ApiError::bad_request("since is after until: swap them"));
    }
    app.query(move |shared| {
        let findings = shared.stats.latest().findings.list.clone();
        if since.or(until).is_none() {
            return Ok(json(&Answer { findings, omitted: 0 }));
        }
        shared.findings.update(&findings);
        let (findings, omitted) = shared.findings.during(period, LIMIT);
        Ok(json(&Answer { findings, omitted }))
    })
    .await
}
