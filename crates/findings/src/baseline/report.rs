//! The keys of a JSON report that a comparison reads. Only those that report schema 1 began with are required.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::PairFilter;
use rocetap_track::Endpoint;
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Profile {
    pub schema: u32,
    pub(super) points: Vec<Point>,
    pub(super) io_paths: Vec<Path>,
    pub(super) selection: Option<Flows>,
    /// What that selection's hosts and job stand for.
    #[serde(skip)]
    pub pairs: Option<PairFilter>,
}

/// What a report is narrowed to, but for its time.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub(super) struct Flows {
    hosts: BTreeSet<String>,
    job: Option<String>,
    pub qpn: Option<u32>,
}

#[derive(Deserialize)]
pub(super) struct Point {
    pub name: String,
    pub side: Option<String>,
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    pub measured_ns: Option<u64>,
    pub totals: Counts,
    pub pairs: Vec<Pair>,
    pub hosts: Option<Vec<Host>>,
    pub io: Vec<Io>,
}

#[derive(Deserialize)]
pub(super) struct Counts {
    pub goodput_bytes: f64,
    pub ecn_marked_packets: f64,
    pub messages: BTreeMap<String, f64>,
    pub message_bytes: BTreeMap<String, f64>,
    #[serde(default)]
    clear_to_sends: f64,
    incomplete_messages: f64,
    failed_messages: f64,
    naks: BTreeMap<String, f64>,
    timeouts: f64,
    implied_naks: f64,
    unexplained_retries: f64,
    pub fct: Times,
    pub ack_latency: Times,
    pub fet: Fet,
}

impl Counts {
    pub fn all_messages(&self) -> f64 {
        self.messages.values().sum::<f64>() + self.incomplete_messages + self.failed_messages
    }

    pub fn faults(&self) -> f64 {
        self.naks.values().sum::<f64>()
            + self.timeouts
            + self.implied_naks
            + self.unexplained_retries
            + self.failed_messages
    }

    /// The complete ones, less NCCL's clear-to-sends, of which there is one for a transfer. A pair may carry nothing else.
    pub fn data_messages(&self) -> f64 {
        let all = self.messages.values().sum::<f64>();
        Some(all - self.clear_to_sends).filter(|&data| data > all / 4.0).unwrap_or(all)
    }

    pub fn mean_bytes(&self) -> f64 {
        self.message_bytes.values().sum::<f64>() / self.data_messages().max(1.0)
    }
}

#[derive(Deserialize)]
pub(super) struct Pair {
    pub src: Endpoint,
    pub dst: Endpoint,
    #[serde(default)]
    pub partial: bool,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Deserialize)]
pub(super) struct Host {
    pub host: Endpoint,
    pub sent: Activity,
    pub received: Activity,
}

#[derive(Deserialize)]
pub(super) struct Activity {
    pub goodput_bytes: f64,
    pub messages: f64,
    pub naks: f64,
    pub retries: f64,
    pub failures: f64,
    pub ecn_marked_packets: f64,
    pub timed_messages: f64,
    pub fct_mean_ns: Option<f64>,
    pub fet_mean_bps: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct Io {
    pub host: Endpoint,
    pub target: Endpoint,
    pub op: String,
    pub ios: f64,
    pub bytes: f64,
    pub errors: f64,
    #[serde(default)]
    pub partial: bool,
    pub iol: Times,
    pub dal: Times,
    pub dpl: Times,
    pub rtt_estimate: Option<Times>,
}

#[derive(Deserialize)]
pub(super) struct Path {
    pub host: Endpoint,
    pub target: Endpoint,
    pub op: String,
    pub ios: f64,
    pub mean_ns: Option<BTreeMap<String, f64>>,
}

#[derive(Deserialize)]
pub(super) struct Times {
    pub count: f64,
    pub p50_ns: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct Fet {
    pub count: f64,
    pub p50_bps: Option<f64>,
    pub p99_bps: Option<f64>,
}
