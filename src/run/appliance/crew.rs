//! Builds the workers that a plan calls for.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Result, anyhow};
use rocetap_dpdk::{Eal, Port, allowed_cpus, pin_thread};
use rocetap_stats::{Merger, Source as Pace};
use rocetap_track::{Memory, Settings, Tracker};

use super::board::{Board, Orders};
use super::merge::Merge;
use super::probe::{Probe, Probes};
use super::spread::Spreader;
use super::station::{Intake, Station};
use super::turns::Turn;
use super::worker::Worker;
use crate::config::{Config, Plan, Point, Source};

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
}

/// The standard library keys its hash maps from the operating system.
fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

impl<'a> Setup<'a> {
    pub fn merger(&self) -> Merger {
        let point = |point: &Point| rocetap_stats::Point {
            name: point.name.clone(),
            side: point.side,
            link_bps: point.link_bps(),
        };
        let config =
            rocetap_stats::Config::live(self.config.points.iter().map(point).collect(), random_seed());
        Merger::new(rocetap_stats::Config { source: self.pace, ..config })
    }

    /// Takes the ports' queues, so it can be called once.
    pub fn workers(&self, board: &'a Board, merger: &mut Merger, orders: &Orders) -> Result<Vec<Worker<'a>>> {
        let mut workers: Vec<_> =
            (0..self.plan.workers).map(|index| self.worker(index, board, orders)).collect();
        let own_cpus = allowed_cpus()?;
        for ((group, ports), group_board) in self.plan.groups.iter().zip(self.ports).zip(&board.groups) {
            let turn = Turn::of(group, self.config, self.plan);
            let intakes = intakes(ports, group.workers.len());
            for (position, (worker, intake)) in
                workers[group.workers.clone()].iter_mut().zip(intakes).enumerate()
            {
                // Memory comes from the NUMA node of the core that first touches it.
                pin_thread(worker.core.as_ref().map_or(&own_cpus, std::slice::from_ref))?;
                let probes = group.points.iter().map(|&point| self.probe(point, merger, orders));
                let probes = Probes(probes.collect::<Result<_>>()?);
                worker.stations.push(Station::new(
                    intake,
                    probes,
                    group_board,
                    turn,
                    self.pace,
                    position == 0,
                ));
                worker.never_naps |= group
                    .sources
                    .iter()
                    .any(|source| matches!(source, Source::Pci { .. } | Source::Virtual(_)));
            }
        }
        pin_thread(&own_cpus)?;
        Ok(workers)
    }

    fn worker(&self, index: usize, board: &'a Board, orders: &Orders) -> Worker<'a> {
        Worker {
            stations: Vec::new(),
            board,
            own: &board.workers[index],
            clock: self.eal.clock(),
            lcores: self.eal.lcores(),
            core: self.config.cores.get(index).copied(),
            never_naps: false,
            take_turns: orders.take_turns,
        }
    }

    fn probe(&self, index: usize, merger: &mut Merger, orders: &Orders) -> Result<Probe> {
        let (config, point) = (self.config, &self.config.points[index]);
        let settings = Settings {
            qp_pairs: config.qp_pairs,
            // A file can wait for a table to grow, and then a short one costs little.
            memory: if config.replays_files() { Memory::Growing } else { Memory::Fixed },
            duplicate_window_ns: config.duplicate_window_ns,
            erspan_tick_ps: point.erspan_tick_ps(),
            ..Settings::live(random_seed())
        };
        let mut tracker = Tracker::new(&settings).map_err(|error| {
            anyhow!("no memory for {} QP pairs: {error}; lower qp_pairs", config.qp_pairs)
        })?;
        tracker.set_watch(orders.watch.clone());
        Ok(Probe { erspan_session: point.erspan_session, tracker, recorder: merger.recorder(index) })
    }
}

/// One for each worker of a group.
fn intakes<'a>(ports: &'a [Port<'a>], workers: usize) -> Vec<Intake<'a>> {
    let mut queues: Vec<_> = ports.iter().map(|port| port.take_queues().into_iter()).collect();
    let has_queue_each = queues.iter().all(|queues| queues.len() == workers);
    let mut next_queues = || Merge::new(queues.iter_mut().filter_map(Iterator::next));
    if has_queue_each {
        return (0..workers).map(|_| Intake::Queues(next_queues())).collect();
    }
    let (spreader, inboxes) = Spreader::new(workers - 1, random_seed());
    [Intake::Dealer(next_queues(), spreader)]
        .into_iter()
        .chain(inboxes.into_iter().map(Intake::Inbox))
        .collect()
}
