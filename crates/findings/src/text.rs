//! Phrases and grades that several kinds share.

use rocetap_stats::units;

use crate::Severity;
use crate::affected::Extent;
use crate::blame::Subject;

pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", units::count(count), if count == 1 { "" } else { "s" })
}

/// The counts that are not zero, as in "3 timeouts, 1 implied NAK".
pub(crate) fn listed(counts: &[(u64, &str)]) -> String {
    let named: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|&(count, noun)| counted(count, noun)).collect();
    named.join(", ")
}

/// As in "4 peers" or "64 peers or more".
pub(crate) fn pairs_as(extent: &Extent, noun: &str) -> String {
    let more = if extent.has_more_pairs() { " or more" } else { "" };
    format!("{}{more}", counted(extent.pair_count() as u64, noun))
}

/// As in " with 4 peers". Empty unless there are several pairs.
pub(crate) fn spread(subject: Subject, extent: &Extent) -> String {
    match subject {
        _ if extent.pair_count() <= 1 => String::new(),
        Subject::Host(_) => format!(" with {}", pairs_as(extent, "peer")),
        Subject::Part => format!(" on {}", pairs_as(extent, "pair")),
        _ => format!(" on {} across the fabric", pairs_as(extent, "pair")),
    }
}

pub(crate) fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(part).max(1) as f64
}

pub(crate) fn graded(value: f64, warning: f64, critical: f64) -> Severity {
    Severity::ALL[usize::from(value >= warning) + usize::from(value >= critical)]
}

/// Follows the advice on a part of an I/O.
pub(crate) fn split_caveat(is_estimate: bool) -> &'static str {
    if is_estimate { " One point only estimates this split: tap both sides to be sure." } else { "" }
}

pub fn mac_address(bytes: [u8; 6]) -> String {
    bytes.map(|byte| format!("{byte:02x}")).join(":")
}
