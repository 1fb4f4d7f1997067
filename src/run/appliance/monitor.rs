//! Watches the ports and the workers from the main thread.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use rocetap_dpdk::{Counters, Port};
use rocetap_export::{Appliance, Build, PointState, PortState, WorkerState};
use rocetap_stats::Source as Pace;

use super::board::{Board, GroupBoard};
use super::crew::Setup;
use super::turns::Turn;

pub const SAMPLE_EVERY: Duration = Duration::from_millis(50);
/// Ten seconds, counted in samples, so that a pause of the whole process is not held against a worker.
const STUCK_AFTER_SAMPLES: u32 = 200;
const LOAD_WINDOW: Duration = Duration::from_secs(1);

struct PortWatch<'a> {
    port: &'a Port<'a>,
    last: Counters,
    state: PortState,
    missed_off_duty: u64,
}

impl PortWatch<'_> {
    /// Says whether frames were lost since the last call.
    fn sample(&mut self, counters: Option<Counters>, was_watched: bool, skipped: u64) -> bool {
        let (state, link) = (&mut self.state, self.port.link());
        if link.up != state.link_up {
            tracing::warn!("the link of {} is {}", state.name, if link.up { "up" } else { "down" });
        }
        let flapped = std::mem::replace(&mut state.link_up, link.up) != link.up;
        state.link_bps = link.bps;
        state.timestamp_source = self.port.timestamp_source().name();

        let now = counters.unwrap_or(self.last);
        let last = std::mem::replace(&mut self.last, now);
        // A counter that fell was reset with its device.
        let rise =
            |counter: fn(Counters) -> u64| counter(now).checked_sub(counter(last)).unwrap_or(counter(now));
        let (missed, errors) = (rise(|of| of.missed), rise(|of| of.errors));
        state.received_packets += rise(|of| of.received);
        state.error_packets += errors;
        state.pool_empty += rise(|of| of.empty_pool);
        if was_watched {
            state.missed_packets += missed;
        } else {
            // A queue that rests overflows by design, which must not look like overload.
            state.received_packets += missed;
            self.missed_off_duty += missed;
        }
        state.skipped_packets = skipped + self.missed_off_duty;
        flapped || was_watched && missed + errors > 0
    }
}

struct GroupWatch<'a> {
    board: &'a GroupBoard,
    ports: Vec<PortWatch<'a>>,
    edges: u64,
}

impl GroupWatch<'_> {
    fn sample(&mut self) {
        let edges_before = self.board.edges.load(Relaxed);
        let counters: Vec<_> = self.ports.iter().map(|watch| watch.port.counters()).collect();
        let edges_after = self.board.edges.load(Relaxed);
        let was_watched =
            std::mem::replace(&mut self.edges, edges_before) == edges_after && edges_after % 2 == 1;
        for ((watch, counters), skipped) in self.ports.iter_mut().zip(counters).zip(&self.board.skipped) {
            watch.port.calibrate();
            if watch.sample(counters, was_watched, skipped.load(Relaxed)) {
                self.board.losses.fetch_add(1, Relaxed);
            }
        }
    }
}

#[derive(Default)]
struct WorkerWatch {
    beats: u64,
    silent_samples: u32,
    has_ended: bool,
    busy_at_window_start: Duration,
    state: WorkerState,
}

pub struct Monitor<'a> {
    setup: Setup<'a>,
    board: &'a Board,
    groups: Vec<GroupWatch<'a>>,
    workers: Vec<WorkerWatch>,
    window_start: Instant,
}

impl<'a> Monitor<'a> {
    pub fn new(setup: Setup<'a>, board: &'a Board) -> Self {
        let groups =
            setup.plan.groups.iter().zip(setup.ports).zip(&board.groups).map(|((group, ports), board)| {
                let ports = group.sources.iter().zip(ports).map(|(source, port)| {
                    let point = setup.config.points[group.points[0]].name.clone();
                    let state =
                        PortState { name: source.to_string(), point, link_up: true, ..PortState::default() };
                    PortWatch { port, last: Counters::default(), state, missed_off_duty: 0 }
                });
                GroupWatch { board, ports: ports.collect(), edges: 0 }
            });
        let alive =
            || WorkerWatch { state: WorkerState { alive: true, ..Default::default() }, ..Default::default() };
        let workers = board.workers.iter().map(|_| alive()).collect();
        Self { setup, board, groups: groups.collect(), workers, window_start: Instant::now() }
    }

    pub fn sample(&mut self) {
        self.groups.iter_mut().for_each(GroupWatch::sample);
        self.setup.eal.take_log().iter().for_each(|line| tracing::warn!("DPDK: {line}"));
        let window = Some(self.window_start.elapsed()).filter(|&window| window >= LOAD_WINDOW);
        for (watch, board) in self.workers.iter_mut().zip(&self.board.workers) {
            let beats = board.beats.load(Acquire);
            let is_silent = std::mem::replace(&mut watch.beats, beats) == beats;
            watch.silent_samples = if is_silent { watch.silent_samples.saturating_add(1) } else { 0 };
            watch.state.busy = Duration::from_nanos(board.busy_ns.load(Relaxed));
            if let Some(window) = window {
                let before = std::mem::replace(&mut watch.busy_at_window_start, watch.state.busy);
                watch.state.load = (watch.state.busy - before).div_duration_f64(window).min(1.0);
            }
        }
        if window.is_some() {
            self.window_start = Instant::now();
        }
    }

    /// A worker on a file may wait for its disk as long as it likes.
    pub fn stuck_worker(&self) -> Option<usize> {
        let is_stuck = |watch: &WorkerWatch| !watch.has_ended && watch.silent_samples > STUCK_AFTER_SAMPLES;
        self.workers.iter().position(is_stuck).filter(|_| self.setup.pace == Pace::Live)
    }

    pub fn mark_ended(&mut self, worker: usize) {
        self.workers[worker].has_ended = true;
    }

    /// `None` marks them all.
    pub fn mark_dead(&mut self, worker: Option<usize>) {
        for (index, watch) in self.workers.iter_mut().enumerate() {
            watch.state.alive &= worker.is_some_and(|dead| dead != index);
        }
    }

    pub fn ports(&self) -> impl Iterator<Item = &PortState> {
        self.groups.iter().flat_map(|group| &group.ports).map(|watch| &watch.state)
    }

    pub fn appliance(&self, take_turns: bool) -> Appliance {
        let Setup { config, plan, .. } = self.setup;
        let mut points: Vec<_> = config
            .points
            .iter()
            .map(|point| PointState { name: point.name.clone(), watched_ratio: 1.0 })
            .collect();
        for group in plan.groups.iter().filter(|_| take_turns) {
            let share = Turn::of(group, config, plan).share_of_time();
            group.points.iter().for_each(|&point| points[point].watched_ratio = share);
        }
        Appliance {
            build: Build {
                version: crate::VERSION.into(),
                commit: crate::COMMIT.into(),
                dpdk: crate::DPDK_VERSION.into(),
            },
            ports: self.ports().cloned().collect(),
            workers: self.workers.iter().map(|watch| watch.state.clone()).collect(),
            points,
            simulated: config.simulated,
            ..Appliance::default()
        }
    }
}
