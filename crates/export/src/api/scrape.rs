//! `/metrics`.

use std::io::{self, BufWriter};
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::write::GzEncoder;
use prometheus::core::Collector;
use prometheus::{Encoder, TextEncoder};

use super::App;
use super::error::ApiError;
use crate::prometheus::Metrics;

pub(super) async fn get(State(app): State<Arc<App>>, headers: HeaderMap) -> Result<Response, ApiError> {
    let (metrics, is_gzip) = (app.metrics.clone(), accepts_gzip(&headers));
    app.scrapes.run(move || scrape(&metrics, is_gzip).map_err(ApiError::from)).await
}

/// A layer of middleware would compress on the server's own thread, and hide the answer's size from its limits.
fn scrape(metrics: &Metrics, is_gzip: bool) -> io::Result<Response> {
    let (families, mut body) = (metrics.collect(), Vec::new());
    if is_gzip {
        let mut gzip = BufWriter::new(GzEncoder::new(&mut body, Compression::default()));
        TextEncoder.encode(&families, &mut gzip).map_err(io::Error::other)?;
        gzip.into_inner()?.finish()?;
    } else {
        TextEncoder.encode(&families, &mut body).map_err(io::Error::other)?;
    }
    let headers = [
        (header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"),
        (header::VARY, "accept-encoding"),
    ];
    let mut response = (headers, body).into_response();
    if is_gzip {
        response.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    Ok(response)
}

fn accepts_gzip(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(header::ACCEPT_ENCODING).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|choice| {
        let (coding, weight) = choice.split_once(';').unwrap_or((choice, ""));
        let is_refused = weight.split_once('=').is_some_and(|(_, weight)| weight.trim().parse() == Ok(0.0));
        coding.trim().eq_ignore_ascii_case("gzip") && !is_refused
    })
}
