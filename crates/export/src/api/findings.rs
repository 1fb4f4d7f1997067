//! `/api/v1/findings`: those of the last quarter of an hour, or of a period.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use rocetap_findings::{Finding, Kind};
use serde::Serialize;

use super::error::ApiError;
use super::period::Period;
use super::scope::{Parsed, params};
use super::{App, Shared, json};

params! {
    struct Params {
        kind: Option<Kind>,
    }
}

#[derive(Serialize)]
struct Answer {
    findings: Vec<Finding>,
    omitted: usize,
}

pub(super) async fn get(State(app): State<Arc<App>>, params: Parsed<Params>) -> Result<Response, ApiError> {
    let params = params?.0;
    let answer = move |shared: &Shared| {
        let (scope, latest) = (params.scope(shared)?, shared.stats.latest());
        let is_wanted = |finding: &Finding| {
            params.kind.is_none_or(|kind| kind == finding.kind) && scope.asks_for(finding, &latest.stats)
        };
        let (findings, omitted) = match scope.period {
            Period::Default => {
                (latest.findings.list.iter().filter(|finding| is_wanted(finding)).cloned().collect(), 0)
            }
            period => {
                let (_, mut times_ns) = shared.times_ns(period, &latest)?;
                // Here `until` is within the period.
                times_ns.iter_mut().for_each(|time_ns| time_ns.end = time_ns.end.saturating_add(1));
                shared.findings_during(&latest, &times_ns, is_wanted)
            }
        };
        Ok(json(&Answer { findings, omitted }))
    };
    app.query(answer).await
}
