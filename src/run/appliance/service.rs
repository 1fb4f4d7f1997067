//! Starts the threads and the server around the workers.

use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Result, anyhow};
use crossbeam::channel::{Receiver, Sender, unbounded};
use rocetap_control::{Mode, Names, Store};
use rocetap_export::records::Journal;
use rocetap_export::{FindingsJournal, Server, Sources};
use rocetap_stats::Reader;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::board::{Board, Orders};
use super::collector::Collector;
use super::crew::Setup;
use super::monitor::Monitor;
use super::preflight;
use super::supervisor::Supervisor;
use crate::config::Config;

pub(super) enum Event {
    Stop,
    Reload,
    WorkerEnded(usize, Result<()>),
    CollectorEnded(Result<()>),
}

/// What surrounds the workers: signals, the mode, names and records.
pub struct Service {
    /// What SIGHUP reads again.
    pub(super) config_path: Option<PathBuf>,
    pub(super) exit_at_end: bool,
    pub(super) events: Receiver<Event>,
    pub(super) control: Arc<Store>,
    journal: Option<Journal>,
    findings: Arc<FindingsJournal>,
    sender: Sender<Event>,
}

/// The final numbers.
pub struct Outcome {
    pub stats: Reader,
    pub names: Arc<Names>,
}

impl Service {
    /// Comes before DPDK is started, so that a bad file is refused at once and a signal is never fatal.
    pub fn new(config: &Config, config_path: Option<PathBuf>, exit_at_end: bool) -> Result<Self> {
        let (sender, events) = unbounded();
        forward_signals(sender.clone())?;
        let control = Arc::new(Store::open(config.control())?);
        let journal = config.records.as_ref().map(|records| {
            let points = config.points.iter().map(|point| point.name.clone()).collect();
            Journal::start(&records.settings(), points, control.names()).map_err(|error| {
                anyhow!(
                    "cannot keep records in {}: {error}; name a writable directory",
                    records.directory.display()
                )
            })
        });
        let findings = config.findings_file.as_ref().map(|path| {
            FindingsJournal::open(path).map_err(|error| {
                anyhow!("cannot keep findings in {}: {error}; name another findings_file", path.display())
            })
        });
        let findings = Arc::new(findings.transpose()?.unwrap_or_default());
        Ok(Self {
            findings,
            config_path,
            exit_at_end,
            events,
            control,
            journal: journal.transpose()?,
            sender,
        })
    }

    /// Measures and serves until a signal comes or, if asked, until the input ends.
    pub fn run(self, setup: Setup<'_>) -> Result<Outcome> {
        self.run_beside(setup, None::<fn(&Board)>)
    }

    /// `feed` gets a thread once the workers poll, and must return when [`Board::stop`] is set.
    pub(super) fn run_beside(
        mut self,
        setup: Setup<'_>,
        feed: Option<impl FnOnce(&Board) + Send>,
    ) -> Result<Outcome> {
        let board = Board::new(setup.plan);
        let mut modes = self.control.mode_changes();
        let orders = Orders::from(&modes.current());
        let mut merger = setup.merger();
        let workers = setup.workers(&board, &mut merger, &orders)?;
        let stats = merger.reader();
        let (journal, watch_lists) = (self.journal.take(), vec![orders.watch]);
        let collector = Collector { merger, board: &board, journal, modes, watch_lists };

        thread::scope(|scope| {
            let _stop_on_error = StopOnDrop(&board);
            self.spawn(scope, "stats".into(), Event::CollectorEnded, || {
                collector.run();
                Ok(())
            })?;
            for (index, worker) in workers.into_iter().enumerate() {
                let ended = move |result| Event::WorkerEnded(index, result);
                self.spawn(scope, format!("worker-{index}"), ended, || worker.run())?;
            }
            while board.workers.iter().any(|worker| worker.beats.load(Acquire) == 0) && self.events.is_empty()
            {
                thread::sleep(Duration::from_micros(200));
            }
            let mut monitor = Monitor::new(setup, &board);
            monitor.sample();
            let server = self.start_server(setup.config, &stats, &monitor)?;
            if let Some(feed) = feed {
                thread::Builder::new().name("feed".into()).spawn_scoped(scope, || feed(&board))?;
            }
            Supervisor::new(&self, setup.config, &board, monitor, server).run()
        })?;
        Ok(Outcome { stats, names: self.control.names() })
    }

    pub(super) fn take_turns(&self) -> bool {
        self.control.mode().mode == Mode::Routine
    }

    fn start_server(&self, config: &Config, stats: &Reader, monitor: &Monitor) -> Result<Server> {
        let sources =
            Sources { stats: stats.clone(), control: self.control.clone(), findings: self.findings.clone() };
        let server =
            Server::start(preflight::listen(config.listen)?, sources, monitor.appliance(self.take_turns()))?;
        tracing::info!("listening on http://{}", server.address());
        Ok(server)
    }

    /// However the work ends, the supervisor hears of it.
    fn spawn<'scope>(
        &self,
        scope: &'scope Scope<'scope, '_>,
        name: String,
        ended: impl FnOnce(Result<()>) -> Event + Send + 'scope,
        work: impl FnOnce() -> Result<()> + Send + 'scope,
    ) -> Result<()> {
        let sender = self.sender.clone();
        thread::Builder::new().name(name).spawn_scoped(scope, move || {
            let result = panic::catch_unwind(AssertUnwindSafe(work));
            let _ = sender.send(ended(result.unwrap_or_else(|_| Err(anyhow!("it panicked")))));
        })?;
        Ok(())
    }
}

/// A scope waits for its threads, so they must be told to end on every way out of it.
struct StopOnDrop<'a>(&'a Board);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
    }
}

fn forward_signals(sender: Sender<Event>) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    thread::Builder::new().name("signals".into()).spawn(move || {
        for signal in &mut signals {
            let _ = sender.send(if signal == SIGHUP { Event::Reload } else { Event::Stop });
        }
    })?;
    Ok(())
}
