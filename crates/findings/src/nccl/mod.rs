//! Rebuilds NCCL's jobs from all points' connections. docs/nccl.md gives the rules.
//!
//! ```text
//! ledger (a point's connections) -> graph (jobs) -> shape, legs -> rounds -> rhythm -> study -> job, and the two detectors
//! ```
//! Who waits for whom needs no clock, so all points add to it. Times are compared only within one point.

mod graph;
mod job;
mod ledger;
mod legs;
mod rhythm;
mod rounds;
mod shape;
mod study;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rocetap_control::Names;
use rocetap_stats::{Config, PointStats, Source, Span, Symptoms, Window};

pub(crate) use self::graph::{Edge, Graph};
pub use self::job::{Job, JobConnection, JobHost, Wait};
pub(crate) use self::ledger::Connection;
use self::ledger::Ledger;
pub(crate) use self::rounds::{Attendance, Round, View, median, overlap_ns};
pub use self::study::Pattern;
pub(crate) use self::study::{Study, Timing};
use crate::Thresholds;
use crate::detectors::{collective_hang, late_rank};
use crate::open::OpenFindings;

/// The largest are listed.
const MAX_JOBS: usize = 256;

pub(crate) struct Jobs {
    ledgers: Vec<Ledger>,
    keep_ns: u64,
    late_ranks: late_rank::Search,
    hangs: collective_hang::Search,
    pub list: Vec<Job>,
    pub omitted: usize,
}

impl Jobs {
    pub fn new(config: &Config) -> Self {
        Self {
            ledgers: config.points.iter().map(|_| Ledger::default()).collect(),
            keep_ns: if config.source == Source::Live { config.limits.idle_ns } else { u64::MAX },
            late_ranks: late_rank::Search::default(),
            hangs: collective_hang::Search::new(config.source),
            list: Vec::new(),
            omitted: 0,
        }
    }

    pub fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.late_ranks.set_thresholds(thresholds);
        self.hangs.set_thresholds(thresholds);
    }

    pub fn observe(&mut self, point: usize, symptoms: &Symptoms, stats: &PointStats) {
        self.ledgers[point].observe(symptoms, stats);
    }

    pub fn unattributed(&self, point: usize) -> u64 {
        self.ledgers[point].unattributed
    }

    /// `windows` are those that have just ended, by point. The other detectors have judged them.
    pub fn judge(
        &mut self,
        windows: &[Option<Window>],
        points: &[PointStats],
        names: &Names,
        open: &mut OpenFindings,
    ) {
        for (ledger, window) in self.ledgers.iter_mut().zip(windows) {
            ledger.tidy(window.map_or(ledger.now_ns, |window| window.end_ns), self.keep_ns);
        }
        (self.list, self.omitted) = Default::default();
        if self.ledgers.iter().all(|ledger| ledger.links.is_empty()) {
            return;
        }
        let is_last = windows.iter().flatten().any(|window| window.elapsed_ns == 0);
        let graphs = graph::graphs(&self.ledgers, names);
        let mut studies =
            Vec::from_iter(graphs.into_iter().map(|graph| Study::new(graph, &self.ledgers, is_last)));
        studies.sort_by_key(|study| Reverse(study.graph.hosts.len()));
        self.late_ranks.judge(&studies, open);
        self.hangs.judge(&studies, open);

        let waits = BTreeMap::from_iter(studies.iter().flat_map(receiver_waits));
        let job = |study: &Study| Job::of(study, &points[study.main().view.point].point().name, &waits);
        self.list = studies.iter().take(MAX_JOBS).map(job).collect();
        self.omitted = studies.len() - self.list.len();
        for ((point, key), (settled, wait_ns)) in waits {
            if let Some(connection) = self.ledgers[point].connection_mut(&key) {
                connection.idle.drain(..settled);
                connection.sums.receiver_wait_ns += wait_ns;
            }
        }
    }
}

/// By point and connection: how many of its idle times are settled, and how much of them lay within rounds.
type ReceiverWaits = BTreeMap<(usize, rocetap_track::NcclKey), (usize, u64)>;

fn receiver_waits(study: &Study) -> ReceiverWaits {
    let mut waits = ReceiverWaits::new();
    for Timing { view, .. } in &study.timings {
        for edge in &view.edges {
            for connection in study.ledgers[view.point].connections_of(edge.hosts) {
                let is_settled = |idle: &&Span| study.is_last || idle.end_ns < view.watermark_ns;
                let settled =
                    || connection.idle.iter().take_while(is_settled).map(|&idle| view.busy_ns(idle));
                waits.insert((view.point, edge.key_of(connection)), (settled().count(), settled().sum()));
            }
        }
    }
    waits
}
