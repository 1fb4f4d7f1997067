//! A fault that has been named, as the report gives it.

use std::net::IpAddr;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub id: String,
    pub kind: &'static str,
    pub severity: Severity,
    pub point: String,
    pub src: Option<IpAddr>,
    pub dst: Option<IpAddr>,
    pub start_ns: u64,
    pub end_ns: u64,
    pub summary: String,
    pub evidence: std::collections::BTreeMap<String, f64>,
    pub advice: String,
}
