//! Everything around the workers: the checks before the start, the other threads, and the main thread's loop.
//!
//! That loop takes signals, samples the ports and the workers, and tells the server. It alone makes DPDK's
//! control calls, and it never touches a packet. A thread that dies or sticks is for `rocetap_watchdog`.

mod exposure;
mod overload;
mod port_monitor;
pub(crate) mod preflight;
mod reload;
mod service;
mod statistics;
mod systemd;
mod warnings;
mod worker_monitor;

use std::thread;
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError};
use port_monitor::PortMonitors;
use reload::Reloads;
use rocetap_export::{Appliance, PointState, RecordState, Server};
use rocetap_history::History;
use rocetap_watchdog::Heartbeat;
pub use service::Service;
use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;
use statistics::RecordCounts;
use systemd::Systemd;
use warnings::Warnings;
use worker_monitor::WorkerMonitor;

use crate::Options;
use crate::worker::{Setup, SharedState};

const SAMPLE_EVERY: Duration = Duration::from_millis(50);

struct Supervisor<'a> {
    setup: Setup<'a>,
    options: &'a Options,
    shared: &'a SharedState,
    records: &'a RecordCounts,
    history: &'a History,
    ports: PortMonitors<'a>,
    workers: WorkerMonitor<'a>,
    warnings: Warnings<'a>,
    input_ended: bool,
}

impl<'a> Supervisor<'a> {
    fn new(
        setup: Setup<'a>,
        options: &'a Options,
        shared: &'a SharedState,
        records: &'a RecordCounts,
        history: &'a History,
    ) -> Self {
        let mut warnings = Warnings::new(setup.config);
        let (ports, workers) =
            (PortMonitors::new(setup, shared, &mut warnings), WorkerMonitor::new(setup, shared));
        let mut supervisor =
            Self { setup, options, shared, records, history, ports, workers, warnings, input_ended: false };
        supervisor.sample();
        supervisor
    }

    /// Returns once the numbers are final and it is time to exit. `all_ended` disconnects when the workers and
    /// the statistics thread have ended. After a failure it never returns: the watchdog ends the process.
    fn run(
        &mut self,
        server: &Server,
        signals: &mut Signals,
        mut reloads: Reloads,
        systemd: &Systemd,
        all_ended: &Receiver<()>,
        heartbeat: &Heartbeat,
    ) {
        loop {
            heartbeat.beat();
            let has_ended = all_ended.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Disconnected);
            self.sample();
            for signal in signals.pending() {
                if signal == SIGHUP {
                    reloads.ask();
                } else {
                    systemd.stopping();
                    self.shared.stop();
                }
            }
            reloads.advance();
            if has_ended && rocetap_watchdog::failure().is_none() {
                if self.options.exit_at_end || self.shared.is_stopping() {
                    return;
                }
                if !std::mem::replace(&mut self.input_ended, true) {
                    tracing::info!("the input has ended; serving the final numbers until interrupted");
                }
            }
            server.publish(self.appliance());
            if has_ended {
                thread::sleep(SAMPLE_EVERY);
            }
        }
    }

    fn sample(&mut self) {
        self.ports.sample(&mut self.warnings);
        self.workers.sample(&mut self.warnings);
        self.note_watched_points();
        self.setup.eal.take_log().iter().for_each(|line| tracing::warn!("DPDK: {line}"));
    }

    fn note_watched_points(&self) {
        let Setup { config, plan, .. } = self.setup;
        for (group, shared) in
            plan.groups.iter().zip(self.shared.groups()).filter(|_| !config.replays_files())
        {
            let has_link = self
                .ports
                .states()
                .any(|port| port.link_up && port.point == config.points[group.points[0]].name);
            let is_watched = has_link && shared.slice_edges() % 2 == 1;
            group.points.iter().for_each(|&point| self.history.set_watched(point, is_watched));
        }
    }

    fn appliance(&self) -> Appliance {
        let config = self.setup.config;
        let points = config.points.iter().zip(self.workers.watched_ratios());
        let records = self.records.load().into_iter().flatten();
        Appliance {
            build: self.options.build.clone(),
            ports: self.ports.states().cloned().collect(),
            workers: self.workers.states().collect(),
            points: points
                .map(|(point, watched_ratio)| PointState { name: point.name.clone(), watched_ratio })
                .collect(),
            records: records
                .map(|of| RecordState { kind: of.kind, written: of.written, dropped: of.dropped })
                .collect(),
            input_ended: self.input_ended,
            simulated: config.simulated,
            warnings: self.warnings.all(),
        }
    }
}
