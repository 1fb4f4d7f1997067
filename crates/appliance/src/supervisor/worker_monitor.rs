//! Works out each worker's load once a second, and acts on it.

use std::mem;
use std::time::{Duration, Instant};

use rocetap_export::WorkerState;
use rocetap_stats::{Source as Pace, WarningKind};

use super::overload::{Limit, Load, needs_distribution};
use super::warnings::{Topic, Warnings};
use crate::config::Group;
use crate::rx::TimeSlices;
use crate::worker::{self, Setup, SharedState, SharedWorker, Work};

const WINDOW: Duration = Duration::from_secs(1);

struct Monitored<'a> {
    shared: &'a SharedWorker,
    /// The first, if it serves several.
    group: &'a Group,
    at_window_start: Work,
    /// In the last whole window.
    busy_share: f64,
    limit: Limit,
}

impl Monitored<'_> {
    fn end_window(&mut self, window: Duration) -> Load {
        let now = self.shared.work();
        let before = mem::replace(&mut self.at_window_start, now);
        let share = |ns: u64| Duration::from_nanos(ns).div_duration_f64(window).min(1.0);
        self.busy_share = share(now.busy_ns - before.busy_ns);
        let packets = (now.packets - before.packets) as f64 / window.as_secs_f64();
        Load { backlog: share(now.backlog_ns - before.backlog_ns), packets }
    }
}

pub struct WorkerMonitor<'a> {
    setup: Setup<'a>,
    shared: &'a SharedState,
    workers: Vec<Monitored<'a>>,
    window_start: Instant,
}

impl<'a> WorkerMonitor<'a> {
    pub fn new(setup: Setup<'a>, shared: &'a SharedState) -> Self {
        let monitored = |(index, shared)| {
            let group = setup.plan.groups_of(index).next()?;
            Some(Monitored {
                shared,
                group,
                at_window_start: Work::default(),
                busy_share: 0.0,
                limit: Limit::default(),
            })
        };
        let workers = shared.workers().enumerate().filter_map(monitored).collect();
        Self { setup, shared, workers, window_start: Instant::now() }
    }

    pub fn sample(&mut self, warnings: &mut Warnings) {
        let window = self.window_start.elapsed();
        if window >= WINDOW {
            self.window_start += window;
            let loads: Vec<_> = self.workers.iter_mut().map(|worker| worker.end_window(window)).collect();
            // A file and the simulator wait for the workers, and lose nothing by it.
            if self.setup.pace == Pace::Live && !self.setup.config.simulated {
                self.act_on(&loads, warnings);
            }
        }
        let of_hops =
            if self.setup.config.hops { " and it cannot be compared with other points for hops" } else { "" };
        for (point, ratio) in self.watched_ratios().into_iter().enumerate().filter(|&(_, ratio)| ratio < 1.0)
        {
            let message = format!(
                "its ports have shared a worker in time slices, watched {:.0}% of the time, so its counts are \
                 partial{of_hops}: add workers, or set slice_seconds = 0",
                100.0 * ratio
            );
            warnings.raise(Topic::Point(point), WarningKind::TimeSlices, point, message);
        }
    }

    fn act_on(&mut self, loads: &[Load], warnings: &mut Warnings) {
        let Setup { config, plan, .. } = self.setup;
        for (index, (worker, &own)) in self.workers.iter_mut().zip(loads).enumerate() {
            let (group, name) = (&loads[worker.group.workers.clone()], worker::name(index));
            if needs_distribution(own, group) && !worker.shared.distributes() {
                tracing::info!(
                    "{name} has far more than its share of the packets, and passes host pairs on from now"
                );
                worker.shared.start_distributing();
            }
            worker.limit.record(own, group, TimeSlices::of(worker.group, config, plan).round_seconds());
            worker.shared.set_time_slices(plan.always_slices || worker.limit.needs_time_slices());
            if let Some(message) = worker.limit.warning(&name) {
                warnings.raise(
                    Topic::Worker(index),
                    WarningKind::WorkerLimit,
                    worker.group.points[0],
                    message,
                );
            }
        }
    }

    /// For each point, the share of the time that it is being watched.
    pub fn watched_ratios(&self) -> Vec<f64> {
        let Setup { config, plan, .. } = self.setup;
        let mut ratios = vec![1.0; config.points.len()];
        let is_allowed = self.shared.runtime_config().allows_time_slices;
        let is_sliced =
            |group: &&Group| is_allowed && self.workers[group.workers.start].shared.takes_time_slices();
        for group in plan.groups.iter().filter(is_sliced) {
            let share = TimeSlices::of(group, config, plan).share_of_time();
            group.points.iter().for_each(|&point| ratios[point] = share);
        }
        ratios
    }

    pub fn states(&self) -> impl Iterator<Item = WorkerState> {
        self.workers.iter().enumerate().map(|(index, worker)| WorkerState {
            alive: rocetap_watchdog::failure().is_none_or(|failure| failure.thread != worker::name(index)),
            busy: Duration::from_nanos(worker.shared.work().busy_ns),
            load: worker.busy_share,
        })
    }
}
