//! The YANG module, and what else the server says that it speaks.

pub const NAME: &str = "rocetap";
pub const REVISION: &str = "2026-12-31";
pub const TEXT: &str = include_str!("../rocetap.yang");

pub const OURS: &str = "urn:rocetap:yang:rocetap";
pub const BASE: &str = "urn:ietf:params:xml:ns:netconf:base:1.0";
pub const MONITORING: &str = "urn:ietf:params:xml:ns:yang:ietf-netconf-monitoring";
pub const NOTIFICATION: &str = "urn:ietf:params:xml:ns:netconf:notification:1.0";
pub const STREAMS: &str = "urn:ietf:params:xml:ns:netmod:notification";

pub const BASE_1_0: &str = "urn:ietf:params:netconf:base:1.0";
pub const BASE_1_1: &str = "urn:ietf:params:netconf:base:1.1";

pub fn capabilities() -> impl Iterator<Item = String> {
    let optional = [
        "writable-running:1.0",
        "rollback-on-error:1.0",
        "validate:1.0",
        "validate:1.1",
        "notification:1.0",
        "interleave:1.0",
    ];
    let modules = [
        format!("{MONITORING}?module=ietf-netconf-monitoring&revision=2010-10-04"),
        format!("{OURS}?module={NAME}&revision={REVISION}"),
    ];
    ([BASE_1_0, BASE_1_1].map(String::from).into_iter())
        .chain(optional.map(|name| format!("urn:ietf:params:netconf:capability:{name}")))
        .chain(modules)
}

/// The code's `io_hang_seconds` is the module's `io-hang-seconds`.
pub fn node_name(key: &str) -> String {
    key.replace('_', "-")
}

/// A `decimal64` with nine places, in its canonical form. `None` where that cannot hold it.
pub fn decimal(value: f64) -> Option<String> {
    let text = (value.abs() < 9.2e9).then(|| format!("{value:.9}"))?;
    let digits = text.trim_end_matches('0');
    Some(if digits.ends_with('.') { format!("{digits}0") } else { digits.into() })
}
