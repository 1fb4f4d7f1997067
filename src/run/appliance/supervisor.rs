//! The main thread's loop: signals, the health of the other threads, and what the server is told.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};
use rocetap_export::{Appliance, RecordState, Server};

use super::board::Board;
use super::monitor::{Monitor, SAMPLE_EVERY};
use super::service::{Event, Service};
use crate::config::Config;

/// How long `/healthz` tells of a failure before the process ends.
const FAILURE_NOTICE: Duration = Duration::from_secs(2);
/// With no ports left to sample.
const PUBLISH_AT_REST_EVERY: Duration = Duration::from_secs(1);

pub struct Supervisor<'a> {
    service: &'a Service,
    config: &'a Config,
    board: &'a Board,
    monitor: Monitor<'a>,
    server: Server,
    records: Vec<RecordState>,
    is_final: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        service: &'a Service,
        config: &'a Config,
        board: &'a Board,
        monitor: Monitor<'a>,
        server: Server,
    ) -> Self {
        Self { service, config, board, monitor, server, records: Vec::new(), is_final: false }
    }

    /// Returns once the numbers are final and it is time to exit.
    pub fn run(mut self) -> Result<()> {
        let mut ended_workers = 0;
        loop {
            let wait = if self.is_final { PUBLISH_AT_REST_EVERY } else { SAMPLE_EVERY };
            let event = self.service.events.recv_timeout(wait);
            self.monitor.sample();
            match event {
                Ok(Event::Stop) => self.board.stop.store(true, Relaxed),
                Ok(Event::Reload) => self.reload(),
                Ok(Event::WorkerEnded(worker, Ok(()))) => {
                    self.monitor.mark_ended(worker);
                    ended_workers += 1;
                }
                Ok(Event::WorkerEnded(worker, Err(error))) => self.fail(Some(worker), &format!("{error:#}")),
                Ok(Event::CollectorEnded(Ok(()))) => self.finish(),
                Ok(Event::CollectorEnded(Err(error))) => self.fail(None, &format!("{error:#}")),
                Err(_) => {}
            }
            if let Some(worker) = self.monitor.stuck_worker() {
                self.fail(Some(worker), "it has not polled for 10 s");
            }
            // A worker that panics also ends the collector's input, and either may be heard of first.
            let all_ended = self.is_final && ended_workers == self.board.workers.len();
            if all_ended && (self.service.exit_at_end || self.board.stop.load(Relaxed)) {
                return Ok(());
            }
            // The server takes a long silence to mean that the statistics thread is stuck.
            if self.take_pulse() || all_ended {
                self.server.publish(Appliance { input_ended: all_ended, ..self.appliance() });
            }
        }
    }

    fn take_pulse(&mut self) -> bool {
        let Some(pulse) = self.board.pulse.pop() else { return false };
        let counts = pulse.records.into_iter().flatten();
        self.records = counts
            .map(|of| RecordState { kind: of.kind, written: of.written, dropped: of.dropped })
            .collect();
        true
    }

    fn appliance(&self) -> Appliance {
        Appliance { records: self.records.clone(), ..self.monitor.appliance(self.service.take_turns()) }
    }

    fn finish(&mut self) {
        self.is_final = true;
        for port in self.monitor.ports() {
            let (name, lost) = (&port.name, port.missed_packets + port.error_packets);
            match lost {
                0 => {}
                _ if self.config.replays_files() => {
                    tracing::warn!(
                        "{name}: DPDK could not read it to its end; everything before that is measured"
                    )
                }
                _ => tracing::warn!("{name} lost {lost} frames; see docs/configuration.md on overload"),
            }
        }
        if !self.service.exit_at_end && !self.board.stop.load(Relaxed) {
            tracing::info!("the input has ended; serving the final numbers until interrupted");
        }
    }

    /// A thread that is stuck cannot be waited for, and the others may be waiting for it.
    fn fail(&mut self, worker: Option<usize>, cause: &str) -> ! {
        let who = worker.map_or("the statistics thread".into(), |worker| format!("worker {worker}"));
        eprintln!("rocetap: {who} has failed: {cause}; start rocetap again");
        self.monitor.mark_dead(worker);
        self.server.publish(self.appliance());
        thread::sleep(FAILURE_NOTICE);
        process::exit(1)
    }

    fn reload(&mut self) {
        match self.try_reload() {
            Ok(()) => tracing::info!("the mode, the token and the names are read again"),
            Err(error) => tracing::error!("nothing is changed: {error:#}"),
        }
    }

    fn try_reload(&mut self) -> Result<()> {
        let path =
            self.service.config_path.as_ref().context("SIGHUP reads --config again, and none was given")?;
        let new = Config::load(path)?;
        self.service.control.reload(new.control())?;
        if new.needs_restart_after(self.config) {
            tracing::warn!("the other changes to {} take a restart", path.display());
        }
        Ok(())
    }
}
