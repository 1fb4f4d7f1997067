//! `/api/v1/bundle` and `/api/v1/capture`: evidence as files.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use rocetap_control::HostFilter;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::error::ApiError;
use super::mode::bearer_token;
use super::scope::{Parsed, params};
use super::{App, Shared};
use crate::bundle::{self, Header};

const FINDINGS_WITH_HEADERS: usize = 100;
/// Well within the time that a connection has.
const MOST_SECONDS: f64 = 20.0;
const MOST_PACKETS: usize = 200_000;
const LOOK_EVERY: Duration = Duration::from_millis(50);

fn attachment(name: &str, content_type: &str, bytes: Vec<u8>) -> Response {
    let disposition = format!("attachment; filename=\"{name}\"");
    ([(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, &disposition)], bytes)
        .into_response()
}

params! {
    struct BundleParams {
        anonymize: bool,
    }
}

pub(super) async fn bundle(
    State(app): State<Arc<App>>,
    params: Parsed<BundleParams>,
) -> Result<Response, ApiError> {
    let params = params?.0;
    let answer = move |shared: &Shared| {
        let scope = params.scope(shared)?;
        let during = shared.during(scope.period)?;
        let (mut report, stats) = (during.whole_report(shared)?, &during.snapshot.stats);
        let is_wanted = |finding: &&rocetap_findings::Finding| scope.asks_for(finding, stats);
        let mut sightings = Vec::new();
        for finding in report.findings.iter().filter(is_wanted).take(FINDINGS_WITH_HEADERS) {
            let point = stats.point_named(&finding.point).unwrap_or(0);
            sightings.extend(
                shared
                    .history
                    .exhibits(&finding.id)?
                    .into_iter()
                    .filter_map(|it| Header::of_sighting(point, it)),
            );
        }
        // A traced packet can also have been sampled, or belong to two findings.
        sightings.sort_by(|a, b| {
            (a.time_ns, a.point, &a.data, a.follows_gap).cmp(&(b.time_ns, b.point, &b.data, b.follows_gap))
        });
        sightings.dedup_by(|a, b| (a.time_ns, a.point, &a.data) == (b.time_ns, b.point, &b.data));
        report.findings.sort_by_key(|finding| !is_wanted(&finding));
        let zip = bundle::zip(&report, &shared.names(), sightings, params.anonymize)?;
        Ok(attachment("rocetap-bundle.zip", "application/zip", zip))
    };
    app.query(answer).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaptureParams {
    host: String,
    seconds: Option<f64>,
    packets: Option<usize>,
}

pub(super) async fn capture(State(app): State<Arc<App>>, request: Request) -> Result<Response, ApiError> {
    let shared = &app.shared;
    shared.control.authorize(bearer_token(&request))?;
    let CaptureParams { host, seconds, packets } = Query::try_from_uri(request.uri())?.0;
    let (seconds, packets) = (seconds.unwrap_or(5.0), packets.unwrap_or(MOST_PACKETS));
    if !(0.1..=MOST_SECONDS).contains(&seconds) || packets > MOST_PACKETS {
        return Err(ApiError::bad_request(format!(
            "a capture takes 0.1 to {MOST_SECONDS} seconds, and at most {MOST_PACKETS} packets"
        )));
    }
    let host = HostFilter::host(&host, &shared.names()).map_err(ApiError::bad_request)?;
    let conflict = |cause| ApiError::new(StatusCode::CONFLICT, cause);
    if shared.control.mode().watched().is_empty() {
        return Err(conflict("no host is watched: put it on the watch list of maintenance mode first"));
    }
    let capture = shared
        .demand
        .start(host, packets)
        .ok_or_else(|| conflict("another capture is under way: retry when it has ended"))?;
    let end = Instant::now() + Duration::from_secs_f64(seconds);
    while Instant::now() < end && !capture.is_full() {
        sleep(LOOK_EVERY).await;
    }
    let headers = capture.finish();
    if headers.is_empty() {
        return Err(conflict(
            "no packet of that host was watched meanwhile: check that it is on the watch list, and sends",
        ));
    }
    app.query(move |shared| {
        let latest = shared.stats.latest();
        let points = Vec::from_iter(latest.stats.points().iter().map(|point| &*point.point().name));
        Ok(attachment("rocetap-headers.pcapng", "application/x-pcapng", bundle::pcapng(&points, headers)?))
    })
    .await
}
