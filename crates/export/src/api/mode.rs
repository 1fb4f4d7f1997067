//! `/api/v1/mode` and `/api/v1/watch`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::Response;
use rocetap_control::{Author, Error, ModeSetting, Refusal, Time, decode_text};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::App;
use super::error::ApiError;

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIME: Duration = Duration::from_secs(5);

pub(super) async fn get(State(app): State<Arc<App>>) -> Json<ModeSetting> {
    Json(app.shared.control.mode())
}

pub(super) async fn put(State(app): State<Arc<App>>, request: Request) -> Result<Response, ApiError> {
    let ((change, author), control) = (read_change(&app, request).await?, app.shared.control.clone());
    app.changes.run(move || control.change(change, &author).map(Json).map_err(ApiError::from)).await
}

#[derive(Serialize)]
struct Watching {
    #[serde(flatten)]
    setting: ModeSetting,
    until_ns: Option<Time>,
}

pub(super) async fn watch(State(app): State<Arc<App>>, request: Request) -> Result<Response, ApiError> {
    let ((order, author), control) = (read_change(&app, request).await?, app.shared.control.clone());
    let answer = |(setting, until_ns)| Json(Watching { setting, until_ns });
    app.changes.run(move || control.watch(order, &author).map(answer).map_err(ApiError::from)).await
}

/// Takes the raw request so that no byte of the body is read before the token has passed.
async fn read_change<T: DeserializeOwned>(app: &App, request: Request) -> Result<(T, Author), ApiError> {
    app.shared.control.authorize(bearer_token(&request))?;
    let peer =
        request.extensions().get::<SocketAddr>().map(|peer| format!(" from {}", peer.ip().to_canonical()));
    let author = Author::named(format!("the HTTP API{}", peer.unwrap_or_default()));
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
    let json = decode_text(&body).map_err(|error| ApiError::bad_request(unchanged(error)))?;
    Ok((serde_json::from_str(&json).map_err(|error| ApiError::bad_request(unchanged(error)))?, author))
}

pub(super) fn bearer_token(request: &Request) -> Option<&[u8]> {
    let (scheme, token) = request.headers().get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

fn unchanged(cause: impl std::fmt::Display) -> String {
    format!("the mode is unchanged: {cause}")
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
            Refusal::Wrong => Self::new(StatusCode::FORBIDDEN, "wrong token: send the one in the token_file"),
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Locked(_) => StatusCode::CONFLICT,
            _ if error.is_invalid_change() => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, unchanged(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bearer_scheme_offers_a_token() {
        for (value, token) in [("Bearer t", Some(&b"t"[..])), ("bearer  t", Some(b"t")), ("Basic t0", None)] {
            let request = Request::builder().header("Authorization", value).body(().into()).unwrap();
            assert_eq!(bearer_token(&request), token, "{value}");
        }
    }
}
