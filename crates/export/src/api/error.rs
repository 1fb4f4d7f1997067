//! Every refusal is `{"error": "cause and remedy"}`.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use rocetap_control::with_descriptor_remedy;
use serde_json::json;
use tower::BoxError;
use tower::load_shed::error::Overloaded;

pub(crate) struct ApiError(StatusCode, String);

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self(status, with_descriptor_remedy(message.to_string()))
    }

    pub fn into_message(self) -> String {
        self.1
    }

    pub fn internal() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed: see the log")
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<rocetap_history::Error> for ApiError {
    fn from(error: rocetap_history::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot read the history: {error}"))
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

/// What a queue itself can fail with.
impl From<BoxError> for ApiError {
    fn from(error: BoxError) -> Self {
        if error.is::<Overloaded>() {
            Self::new(StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting: retry in a second")
        } else {
            Self::internal()
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.0, Json(json!({ "error": self.1 }))).into_response();
        let (name, value) = match self.0 {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
