//! `/api/v1/mode`.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};

use super::App;
use super::error::ApiError;
use crate::mode::{ModeChange, ModeError, ModeSetting, Refusal};

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIME: Duration = Duration::from_secs(5);

pub(super) async fn get(State(app): State<Arc<App>>) -> Json<ModeSetting> {
    Json(app.shared.modes.current())
}

/// Takes the raw request so that no byte of the body is read before the token has passed.
pub(super) async fn put(
    State(app): State<Arc<App>>,
    request: Request,
) -> Result<Json<ModeSetting>, ApiError> {
    let modes = app.shared.modes.clone();
    modes.authorize(request.headers().get(header::AUTHORIZATION).map(|value| value.as_bytes()))?;
    let body = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES))
        .await
        .map_err(|_| {
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took over 5 s to arrive: send it again")
        })?
        .map_err(|_| {
            ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is over 64 KiB or was cut off: send a shorter one",
            )
        })?;
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    let change: ModeChange = serde_json::from_slice(json)
        .map_err(|error| ApiError::bad_request(format!("the mode is unchanged: {error}")))?;
    Ok(Json(app.changes.run(move || modes.change(change)).await??))
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotConfigured => Self::new(
                StatusCode::FORBIDDEN,
                "changes are off because no token is configured: set token_file in the config",
            ),
            Refusal::Missing => {
                Self::new(StatusCode::UNAUTHORIZED, "a change needs the header `Authorization: Bearer TOKEN`")
            }
            Refusal::Wrong => Self::new(StatusCode::FORBIDDEN, "wrong token: send the one in the token file"),
        }
    }
}

impl From<ModeError> for ApiError {
    fn from(error: ModeError) -> Self {
        let status = match error {
            ModeError::TooManyEntries(_) | ModeError::NothingMeasured => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, format!("the mode is unchanged: {error}"))
    }
}
