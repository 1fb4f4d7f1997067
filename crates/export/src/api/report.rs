//! `/api/v1/report`: the report of a period, and what has changed since another.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use super::error::ApiError;
use super::period::{During, Period};
use super::scope::Parsed;
use super::{App, Shared};
use crate::{Report, write_json};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Params {
    since: Option<String>,
    until: Option<String>,
    baseline_since: Option<String>,
    baseline_until: Option<String>,
}

/// The inner error says why the two cannot be compared.
pub(super) fn compare(
    shared: &Shared,
    report: &mut Report,
    baseline: Period,
) -> Result<Result<During, String>, ApiError> {
    let during = shared.during(baseline)?;
    let profile = Report::new(&during.snapshot).profile().map_err(|_| ApiError::internal())?;
    Ok(report
        .compare(&profile, None, None)
        .map(|()| during)
        .map_err(|why| format!("that period is no baseline: {why}")))
}

pub(super) async fn get(State(app): State<Arc<App>>, params: Parsed<Params>) -> Result<Response, ApiError> {
    let Params { since, until, baseline_since, baseline_until } = params?.0;
    let period = Period::parse("", since.as_deref(), until.as_deref())?;
    let baseline = Period::parse("baseline_", baseline_since.as_deref(), baseline_until.as_deref())?;
    let answer = move |shared: &Shared| {
        let (mut report, mut json) = (shared.during(period)?.whole_report(shared)?, Vec::new());
        if !matches!(baseline, Period::Default) {
            compare(shared, &mut report, baseline)?.map_err(ApiError::bad_request)?;
        }
        write_json(&mut json, &report, &shared.names())?;
        Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
    };
    app.query(answer).await
}
