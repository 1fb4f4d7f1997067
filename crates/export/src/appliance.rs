//! What the appliance knows about itself, apart from the traffic that it measures.

use std::ops::Range;
use std::time::Duration;

use rocetap_stats::Warning;
use serde::Serialize;

use crate::{Report, Selected};

/// Handed to [`Server::publish`](crate::Server::publish) about once a second. Counts are totals since the start.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Appliance {
    pub build: Build,
    pub ports: Vec<PortState>,
    pub workers: Vec<WorkerState>,
    pub points: Vec<PointState>,
    pub records: Vec<RecordState>,
    /// The input was a file and has been read to its end: the numbers are final.
    pub input_ended: bool,
    /// The traffic comes from the simulator.
    pub simulated: bool,
    /// What its ports, files and workers make doubtful, each with the time that it bears on.
    #[serde(skip)]
    pub warnings: Vec<(Warning, Range<u64>)>,
}

impl Appliance {
    pub fn with_warnings(&self, mut report: Report) -> Report {
        let period = report.selection.as_ref().map_or(0..u64::MAX, Selected::time_ns);
        let own = self
            .warnings
            .iter()
            .filter(|(_, time_ns)| time_ns.start < period.end && period.start < time_ns.end);
        report.add_warnings(own.map(|(warning, _)| warning.clone()));
        report
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Build {
    pub version: String,
    pub commit: String,
    pub dpdk: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct PortState {
    /// The device, as configured. No two ports share a name.
    pub name: String,
    pub point: String,
    pub link_up: bool,
    /// `None` where the device does not say.
    pub link_bps: Option<u64>,
    /// One lower-case word, such as `hardware` or `software`.
    pub timestamp_source: &'static str,
    /// `None` where there is no telling.
    pub sees_pause_frames: Option<bool>,
    pub received_packets: u64,
    /// Dropped by the NIC because a receive queue was full (`imissed`).
    pub missed_packets: u64,
    /// Dropped by the NIC as damaged or too long.
    pub error_packets: u64,
    /// Buffers that could not be allocated (`rx_nombuf`).
    pub pool_empty: u64,
    /// Received, then discarded: before the start, outside the port's time slice, or of an ERSPAN session
    /// that no point takes.
    pub skipped_packets: u64,
}

/// A worker's label is its position in [`Appliance::workers`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct WorkerState {
    /// `false` fails `/healthz`. A worker that ended because its file did still counts as alive.
    pub alive: bool,
    /// Time spent on bursts that were not empty.
    pub busy: Duration,
    /// The share of the last interval that was spent so, from 0 to 1.
    pub load: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct PointState {
    pub name: String,
    /// The share of time that the point is watched: below 1 where ports share a worker in time slices.
    pub watched_ratio: f64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct RecordState {
    /// What the writer records, such as `messages`, `ios` or `packets`.
    pub kind: &'static str,
    pub written: u64,
    /// Lost to a full queue or a full disk.
    pub dropped: u64,
}
