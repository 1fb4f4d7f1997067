//! Prometheus, the HTTP API, the page, and text and record output.

pub mod names;
