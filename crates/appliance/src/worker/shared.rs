//! All that the workers share with other threads. They look at it a thousand times a second, not per packet.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::{ArcSwap, Guard};
use crossbeam::utils::CachePadded;
use rocetap_control::{Mode, ResolvedEntry, ResolvedMode};
use rocetap_track::{Addresses, Watch, WatchRule};

use crate::config::Plan;

/// The mode, in the form that a worker needs.
pub struct RuntimeConfig {
    /// Counts from 1.
    pub version: u64,
    pub watch: Arc<Watch>,
    pub allows_time_slices: bool,
}

impl RuntimeConfig {
    fn new(version: u64, setting: &ResolvedMode) -> Arc<Self> {
        let rule = |entry: &ResolvedEntry| WatchRule {
            host: entry.host.clone().map(Addresses),
            peer: entry.peer.clone().map(Addresses),
            qpn: entry.qpn,
            dscp: entry.dscp,
            vni: entry.vni,
        };
        let watch = Watch {
            rules: setting.watched.iter().map(rule).collect(),
            ignore_others: setting.ignores_other_traffic,
        };
        Arc::new(Self { version, watch: Arc::new(watch), allows_time_slices: setting.mode == Mode::Routine })
    }
}

pub struct SharedState {
    is_stopping: AtomicBool,
    runtime_config: ArcSwap<RuntimeConfig>,
    workers: Vec<CachePadded<SharedWorker>>,
    groups: Vec<CachePadded<SharedGroup>>,
}

impl SharedState {
    pub fn new(plan: &Plan, setting: &ResolvedMode) -> Self {
        let worker =
            || SharedWorker { takes_time_slices: plan.always_slices.into(), ..SharedWorker::default() };
        let group = |ports| SharedGroup {
            losses: AtomicU64::new(0),
            slice_edges: AtomicU64::new(0),
            skipped_packets: (0..ports).map(|_| AtomicU64::new(0)).collect(),
        };
        Self {
            is_stopping: AtomicBool::new(false),
            runtime_config: ArcSwap::new(RuntimeConfig::new(1, setting)),
            workers: (0..plan.workers).map(|_| worker().into()).collect(),
            groups: plan.groups.iter().map(|planned| group(planned.sources.len()).into()).collect(),
        }
    }

    /// Tells the workers to hand over what they hold and end.
    pub fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    pub fn runtime_config(&self) -> Guard<Arc<RuntimeConfig>> {
        self.runtime_config.load()
    }

    /// For one thread alone to call. Returns the old one, which it should keep until
    /// [`Self::workers_have_runtime_config`], so that no worker is left to free it.
    pub fn replace_runtime_config(&self, setting: &ResolvedMode) -> Arc<RuntimeConfig> {
        let version = self.runtime_config().version + 1;
        self.runtime_config.swap(RuntimeConfig::new(version, setting))
    }

    pub fn workers_have_started(&self) -> bool {
        self.workers().all(|worker| worker.config_version.load(Acquire) > 0)
    }

    /// Whether every worker has handed over all that it measured under an older one.
    pub fn workers_have_runtime_config(&self) -> bool {
        let version = self.runtime_config().version;
        self.workers().all(|worker| worker.config_version.load(Acquire) >= version)
    }

    pub fn workers(&self) -> impl Iterator<Item = &SharedWorker> {
        self.workers.iter().map(|padded| &**padded)
    }

    pub fn groups(&self) -> impl Iterator<Item = &SharedGroup> {
        self.groups.iter().map(|padded| &**padded)
    }
}

/// What a worker has done since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// From its queues and from other workers.
    pub packets: u64,
    /// Time spent on bursts that were not empty.
    pub busy_ns: u64,
    /// The part of that in which more packets were waiting.
    pub backlog_ns: u64,
}

#[derive(Default)]
pub struct SharedWorker {
    /// 0 until it polls, and the largest number once it has ended.
    config_version: AtomicU64,
    packets: AtomicU64,
    busy_ns: AtomicU64,
    backlog_ns: AtomicU64,
    takes_time_slices: AtomicBool,
    distributes: AtomicBool,
}

impl SharedWorker {
    pub(super) fn confirm_config(&self, version: u64) {
        self.config_version.store(version, Release);
    }

    pub(super) fn set_work(&self, work: Work) {
        self.packets.store(work.packets, Relaxed);
        self.busy_ns.store(work.busy_ns, Relaxed);
        self.backlog_ns.store(work.backlog_ns, Relaxed);
    }

    pub fn work(&self) -> Work {
        let [packets, busy_ns, backlog_ns] =
            [&self.packets, &self.busy_ns, &self.backlog_ns].map(|it| it.load(Relaxed));
        Work { packets, busy_ns, backlog_ns }
    }

    /// It has no effect in maintenance mode.
    pub fn set_time_slices(&self, takes_them: bool) {
        self.takes_time_slices.store(takes_them, Relaxed);
    }

    pub fn takes_time_slices(&self) -> bool {
        self.takes_time_slices.load(Relaxed)
    }

    /// Has the worker spread its own queues' host pairs over its group, for good: each change moves flows.
    pub fn start_distributing(&self) {
        self.distributes.store(true, Relaxed);
    }

    pub fn distributes(&self) -> bool {
        self.distributes.load(Relaxed)
    }
}

/// For one group of ports.
pub struct SharedGroup {
    losses: AtomicU64,
    slice_edges: AtomicU64,
    skipped_packets: Vec<AtomicU64>,
}

impl SharedGroup {
    /// Says that the group's ports have just lost frames.
    pub fn note_loss(&self) {
        self.losses.fetch_add(1, Relaxed);
    }

    pub(super) fn losses(&self) -> u64 {
        self.losses.load(Relaxed)
    }

    pub(super) fn note_slice_edge(&self) {
        self.slice_edges.fetch_add(1, Relaxed);
    }

    /// Rises at each edge of a time slice, and is odd while the group is watched.
    pub fn slice_edges(&self) -> u64 {
        self.slice_edges.load(Relaxed)
    }

    pub(super) fn count_skipped(&self, port: usize, packets: usize) {
        self.skipped_packets[port].fetch_add(packets as u64, Relaxed);
    }

    /// Packets that were received and belong to no time slice or no point.
    pub fn skipped_packets(&self, port: usize) -> u64 {
        self.skipped_packets[port].load(Relaxed)
    }
}
