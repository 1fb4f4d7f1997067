//! All that the threads share. Workers look at it a thousand times a second, not per packet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam::queue::ArrayQueue;
use crossbeam::utils::CachePadded;
use rocetap_control::{Mode, ModeSetting, WatchEntry};
use rocetap_export::records::JournalCounts;
use rocetap_track::{Watch, WatchRule};

use crate::config::Plan;

pub struct Board {
    /// Tells the workers to hand over what they hold and end.
    pub stop: AtomicBool,
    pub workers: Vec<CachePadded<WorkerBoard>>,
    pub groups: Vec<CachePadded<GroupBoard>>,
    /// The statistics thread's latest sign of life.
    pub(super) pulse: ArrayQueue<Pulse>,
}

pub(super) struct Pulse {
    pub records: Option<[JournalCounts; 3]>,
}

/// The mode, in the form that a worker needs.
#[derive(Clone)]
pub struct Orders {
    pub watch: Arc<Watch>,
    pub take_turns: bool,
}

impl From<&ModeSetting> for Orders {
    fn from(setting: &ModeSetting) -> Self {
        let rule = |entry: &WatchEntry| WatchRule {
            host: entry.host(),
            peer: entry.peer(),
            qpn: entry.qpn(),
            dscp: entry.dscp(),
            vni: entry.vni(),
        };
        let watch = Watch {
            rules: setting.watched().iter().map(rule).collect(),
            ignore_others: setting.ignores_other_traffic(),
        };
        Self { watch: Arc::new(watch), take_turns: setting.mode == Mode::Routine }
    }
}

pub struct WorkerBoard {
    /// Filled only while `has_old_orders` is clear.
    pub orders: ArrayQueue<Orders>,
    /// Set with new orders; the worker clears it once it has handed over all that it measured under the old.
    pub has_old_orders: AtomicBool,
    /// Rises as long as the worker runs.
    pub beats: AtomicU64,
    pub busy_ns: AtomicU64,
}

pub struct GroupBoard {
    /// Rises whenever the group's ports have lost frames.
    pub losses: AtomicU64,
    /// Rises at each edge of a time slice, and is odd while the group is watched.
    pub edges: AtomicU64,
    /// For each port: packets that were received and belong to no slice or no point.
    pub skipped: Vec<AtomicU64>,
}

impl Board {
    pub fn new(plan: &Plan) -> Self {
        let worker = |_| WorkerBoard {
            orders: ArrayQueue::new(1),
            has_old_orders: AtomicBool::new(false),
            beats: AtomicU64::new(0),
            busy_ns: AtomicU64::new(0),
        };
        let group = |ports: usize| GroupBoard {
            losses: AtomicU64::new(0),
            edges: AtomicU64::new(0),
            skipped: (0..ports).map(|_| AtomicU64::new(0)).collect(),
        };
        Self {
            pulse: ArrayQueue::new(1),
            stop: AtomicBool::new(false),
            workers: (0..plan.workers).map(worker).map(CachePadded::new).collect(),
            groups: plan
                .groups
                .iter()
                .map(|planned| CachePadded::new(group(planned.sources.len())))
                .collect(),
        }
    }
}
