//! Builds the worker pool that a plan calls for.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rocetap_dpdk::{Eal, Port, allowed_cpus, pin_thread};
use rocetap_findings::Publisher;
use rocetap_stats::{JoinShard, Source as Pace};
use rocetap_track::{Memory, Settings, Tracker, Watch};

use super::receive_context::{Inputs, ReceiveContext};
use super::trackers::{PointTracker, Trackers};
use super::{SharedState, Worker};
use crate::config::{Config, Group, Plan, Source};
use crate::rx::{MergedQueues, Notices, TimeSlices, connect_workers};

/// What the workers are built from.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub config: &'a Config,
    pub plan: &'a Plan,
    /// [`Pace::File`] never drops, and takes its time from the packets alone.
    pub pace: Pace,
    pub eal: &'a Eal,
    /// Started, by group. Each has a queue for every worker of its group, or a single queue.
    pub ports: &'a [Vec<Port<'a>>],
    /// By group. Only ports that replay files need any.
    pub notices: &'a [Arc<Notices>],
}

/// The standard library keys its hash maps from the operating system.
fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

impl<'a> Setup<'a> {
    pub fn publisher(&self) -> Publisher {
        let config = rocetap_stats::Config {
            compares_points: self.config.hops && !self.plan.keeps_points_apart(),
            ..rocetap_stats::Config::live(self.config.measuring_points(), random_seed())
        };
        let is_joined = |group: &&Group| group.points.iter().any(|&point| config.matches_ios(point));
        let workers: HashSet<_> =
            self.plan.groups.iter().filter(is_joined).flat_map(|group| group.workers.clone()).collect();
        // A file can wait for the statistics thread.
        let join_shards =
            if self.pace == Pace::Live { workers.len().div_ceil(JoinShard::WORKERS) } else { 0 };
        Publisher::with_thresholds(
            rocetap_stats::Config {
                source: self.pace,
                join_shards,
                has_timeline: self.pace == Pace::File,
                ..config
            },
            self.config.thresholds,
        )
    }

    /// Takes the ports' queues, so it can be called once.
    pub fn workers(&self, shared: &'a SharedState, publisher: &mut Publisher) -> Result<Vec<Worker<'a>>> {
        let runtime_config = shared.runtime_config();
        let worker = |(index, own)| Worker {
            index,
            contexts: Vec::new(),
            shared,
            own,
            clock: self.eal.clock(),
            lcores: self.eal.lcores(),
            core: self.config.cores.get(index).copied(),
            pace: self.pace,
            never_naps: false,
            config_version: runtime_config.version,
        };
        let mut workers: Vec<_> = shared.workers().enumerate().map(worker).collect();
        let own_cpus = allowed_cpus()?;
        for (nth, ((group, ports), shared)) in
            self.plan.groups.iter().zip(self.ports).zip(shared.groups()).enumerate()
        {
            let time_slices = TimeSlices::of(group, self.config, self.plan);
            for (worker, inputs) in workers[group.workers.clone()].iter_mut().zip(inputs(ports, group)) {
                // Memory comes from the NUMA node of the core that first touches it.
                pin_thread(worker.core.as_ref().map_or(&own_cpus, std::slice::from_ref))?;
                let points =
                    group.points.iter().map(|&point| self.tracker(point, publisher, &runtime_config.watch));
                let mailbox = self
                    .notices
                    .get(nth)
                    .map(|notices| &notices.mailboxes()[worker.index - group.workers.start]);
                let trackers = Trackers::new(points.collect::<Result<_>>()?, mailbox);
                let is_first = worker.index == group.workers.start;
                worker.contexts.push(ReceiveContext::new(
                    inputs,
                    trackers,
                    shared,
                    time_slices,
                    self.pace,
                    is_first,
                ));
                worker.never_naps |= group.sources.iter().any(Source::is_device);
            }
        }
        pin_thread(&own_cpus)?;
        Ok(workers)
    }

    fn tracker(&self, index: usize, publisher: &mut Publisher, watch: &Arc<Watch>) -> Result<PointTracker> {
        let (config, point) = (self.config, &self.config.points[index]);
        let settings = Settings {
            qp_pairs: config.qp_pairs,
            // A file can wait for a table to grow, and then a short one costs little.
            memory: if config.replays_files() { Memory::Growing } else { Memory::Fixed },
            duplicate_window_ns: config.duplicate_window_ns,
            erspan_tick_ps: point.erspan_tick_ps(),
            clock_may_step: !point.interfaces.is_empty(),
            ..Settings::live(random_seed())
        };
        let mut tracker = Tracker::new(&settings).map_err(|error| {
            anyhow!("no memory for {} QP pairs: {error}; lower qp_pairs", config.qp_pairs)
        })?;
        tracker.set_watch(watch.clone());
        // A device may at any time be left with one reading of the host's clock for a burst. A NIC's own
        // stamps are never equal, so they lose nothing by this.
        tracker.set_coarse_clock(point.sources().iter().any(Source::is_device));
        let recorder = publisher.recorder(index, &tracker);
        Ok(PointTracker::new(point.selector(), tracker, recorder))
    }
}

/// For each worker of a group.
fn inputs<'a>(ports: &'a [Port<'a>], group: &Group) -> Vec<Inputs<'a>> {
    let mut queues: Vec<_> = ports.iter().map(|port| port.take_queues().into_iter()).collect();
    let (workers, receivers) =
        (group.workers.len(), queues.iter().map(ExactSizeIterator::len).min().unwrap_or(1));
    let mut next_queues = || MergedQueues::new(queues.iter_mut().filter_map(Iterator::next));
    if workers == 1 {
        return vec![Inputs { queues: Some(next_queues()), ..Inputs::default() }];
    }
    let (distributors, inboxes) =
        connect_workers(workers, receivers, group.bursts_to_pass_on(receivers), random_seed());
    let mut distributors = distributors.into_iter();
    let inputs = |inbox| {
        let own = distributors.next();
        let queues = own.is_some().then(&mut next_queues);
        let (distributor, standby_distributor) = if receivers == workers { (None, own) } else { (own, None) };
        Inputs { queues, distributor, standby_distributor, inbox: Some(inbox) }
    };
    inboxes.into_iter().map(inputs).collect()
}
