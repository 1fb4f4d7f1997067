//! Names faults. docs/findings.md gives the rules.
//!
//! ```text
//! samples -> Detector, one per point -> every window: Suspects -> who they share -> Ledger -> Finding
//! ```
//! A detector gathers [`evidence`] against host pairs. At the end of each window, [`blame`] groups the pairs
//! by the host that they share, and the [`ledger`] adds each group to a case that is open, or opens one.

mod blame;
mod detector;
mod evidence;
mod lag;
mod ledger;
mod ports;
mod senders;
mod slow_io;
mod storms;
mod wording;

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub(crate) use detector::Detector;
pub(crate) use ledger::Ledger;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Critical];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

/// A fault that has been named, as the report gives it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// Stays the same while the finding grows, even if more evidence changes its kind or hosts.
    pub id: String,
    pub kind: &'static str,
    pub severity: Severity,
    pub point: String,
    /// Both for one pair; one for a host and several peers; neither for the fabric or the mirror.
    pub src: Option<IpAddr>,
    pub dst: Option<IpAddr>,
    /// The hosts to look at.
    pub hosts: Vec<IpAddr>,
    pub start_ns: u64,
    pub end_ns: u64,
    /// It showed in the last few windows, and the input has not ended.
    pub ongoing: bool,
    pub summary: String,
    pub evidence: BTreeMap<String, f64>,
    /// Worst first.
    pub qps: Vec<FindingQp>,
    pub advice: String,
}

impl Finding {
    /// Among findings of one severity, the earlier kind comes first.
    pub const KINDS: [&'static str; 14] = [
        "black_hole",
        "fatal_nak",
        "pfc_storm",
        "bad_path",
        "packet_loss",
        "silent_loss",
        "receiver_not_ready",
        "incast",
        "in_network_congestion",
        "straggler",
        "slow_storage",
        "slow_network",
        "slow_compute",
        "capture_loss",
    ];

    /// Every host that it mentions, some more than once.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.hosts.iter().copied().chain(self.qps.iter().flat_map(|qp| [qp.src, qp.dst]))
    }

    fn rank(&self) -> usize {
        Self::KINDS.iter().position(|&kind| kind == self.kind).unwrap_or(0)
    }
}

/// One point's findings of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FindingCount {
    pub kind: &'static str,
    /// A finding that changes its kind counts under each.
    pub made: u64,
    /// Those above [`Severity::Info`].
    pub ongoing: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct FindingQp {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub vni: Option<u32>,
    /// `None` where only the pair is known: for ECN marks, and for NAKs that are not paired with a flow.
    pub qpn: Option<u32>,
    pub udp_port: Option<u16>,
    pub events: u64,
}
