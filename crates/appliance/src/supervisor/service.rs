//! Starts the threads and the server around the workers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use crossbeam::channel::{Sender, bounded};
use rocetap_control::{NamesFollower, Store};
use rocetap_export::records::{Demand, Journal};
use rocetap_export::{Access, Gate, Report, Server, Sources};
use rocetap_findings::Thresholds;
use rocetap_history::{Archivist, History};
use rocetap_stats::{PointStats, Source as Pace};
use rocetap_watchdog::Heartbeat;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::reload::{Reloadable, Reloads};
use super::statistics::{RecordCounts, StatisticsThread, match_points};
use super::systemd::Systemd;
use super::{Supervisor, exposure, preflight};
use crate::config::Config;
use crate::worker::{Setup, SharedState};
use crate::{Options, Outcome};

/// What surrounds the workers: signals, the watchdog, access, the mode, names, records and the history.
pub struct Service {
    options: Options,
    signals: Signals,
    heartbeat: Heartbeat,
    systemd: Systemd,
    gate: Arc<Gate>,
    control: Arc<Store>,
    netconf: Option<rocetap_netconf::Socket>,
    journal: Option<Journal>,
    history: Arc<History>,
    history_settings: rocetap_history::Settings,
}

impl Service {
    /// Comes before DPDK is started, so that a bad file is refused at once and no signal is fatal to a port.
    pub fn new(config: &Config, options: Options) -> Result<Self> {
        let signals = Signals::new([SIGHUP])?;
        rocetap_watchdog::start()?;
        let heartbeat = Heartbeat::start("the supervisor");
        heartbeat.beat_slow();
        let (gate, control) = (Arc::<Gate>::default(), Arc::<Store>::default());
        let loaded = config.control().load()?;
        gate.replace(Access::load(&config.access(&options.access), loaded.token())?);
        control.apply(loaded)?;
        Thresholds::of_values(&control.settings().thresholds)
            .map_err(|mistake| anyhow!("in the state_file, {mistake}, or delete the file"))?;
        let netconf = config.netconf_socket.as_deref().map(rocetap_netconf::Socket::bind).transpose()?;
        // Until here a file may block, and there is nothing to save.
        let is_interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            signals.add_signal(signal)?;
            signal_hook::flag::register(signal, is_interrupted.clone())?;
        }
        let journal = config.records.as_ref().map(|records| {
            let points = config.points.iter().map(|point| point.name.clone()).collect();
            let at_pace = |journal: Journal| {
                if config.replays_files() { journal.waiting_until(is_interrupted) } else { journal }
            };
            Journal::start(&records.settings(), points, control.clone()).map(at_pace).map_err(|error| {
                anyhow!(
                    "cannot keep records in {}: {error}; name a writable directory",
                    records.directory.display()
                )
            })
        });
        let pace = if config.replays_files() { Pace::File } else { Pace::Live };
        let history_settings = config.history_settings(options.history_file.clone());
        let history = Arc::new(History::open(&history_settings, config.measuring_points(), pace)?);
        Ok(Self {
            options,
            signals,
            heartbeat,
            systemd: Systemd::start()?,
            gate,
            control,
            netconf,
            journal: journal.transpose()?,
            history,
            history_settings,
        })
    }

    pub(crate) fn control(&self) -> &Store {
        &self.control
    }

    /// Measures and serves until a signal comes or, if asked, until the input ends.
    pub fn run(self, setup: Setup<'_>) -> Result<Outcome> {
        self.run_beside(setup, None::<fn(&SharedState)>)
    }

    /// `feed` gets a thread once the workers poll, and must return when they are told to stop.
    pub(crate) fn run_beside(
        self,
        setup: Setup<'_>,
        feed: Option<impl FnOnce(&SharedState) + Send>,
    ) -> Result<Outcome> {
        let Self {
            options,
            mut signals,
            heartbeat,
            systemd,
            gate,
            control,
            netconf,
            journal,
            history,
            history_settings,
        } = self;
        let mut modes = control.mode_changes();
        let shared = SharedState::new(setup.plan, &modes.current());
        let mut publisher = setup.publisher();
        let named = control.clone();
        let job_of = move |host| {
            let names = named.names();
            (!names.is_empty())
                .then(|| names.get(host).and_then(|name| name.job).unwrap_or_default().to_owned())
        };
        let archivist = Archivist::new(history.clone(), &mut publisher, Box::new(job_of))
            .context("cannot read the history")?;
        let workers = setup.workers(&shared, &mut publisher)?;
        if let Some(file) = history_settings.file.filter(|_| history.health().is_on_disk) {
            let mib = history_settings.max_bytes >> 20;
            tracing::info!("the history is in {}, and takes at most {mib} MiB", file.display());
        }
        let (stats, records) = (publisher.reader(), RecordCounts::default());
        let join_shards = publisher.take_join_shards();
        let demand = Arc::new(Demand::default());
        let statistics =
            StatisticsThread::new(publisher, &shared, &control, modes, (journal, &demand), &records);

        follow_names(&control)?;
        end_expired_watches(&control)?;
        let appliance = thread::scope(|scope| {
            let _stop_on_error = StopOnDrop(&shared);
            let (running, all_ended) = bounded(0);
            spawn(scope, "stats".into(), running.clone(), || statistics.run())?;
            spawn(scope, "history".into(), running.clone(), || archivist.run())?;
            for (index, shard) in join_shards.into_iter().enumerate() {
                spawn(scope, format!("match-{index}"), running.clone(), move || match_points(shard, index))?;
            }
            for (index, worker) in workers.into_iter().enumerate() {
                spawn(scope, format!("worker-{index}"), running.clone(), || worker.run())?;
            }
            while !shared.workers_have_started() && rocetap_watchdog::failure().is_none() {
                thread::sleep(Duration::from_micros(200));
            }
            let mut supervisor = Supervisor::new(setup, &options, &shared, &records, &history);
            let sources = Sources {
                gate: gate.clone(),
                stats: stats.clone(),
                control: control.clone(),
                history: history.clone(),
                demand: demand.clone(),
            };
            let server =
                Server::start(preflight::listen(setup.config.listen)?, sources, supervisor.appliance())?;
            let sources = rocetap_netconf::Sources {
                control: control.clone(),
                stats: stats.clone(),
                health: server.health(),
            };
            let _netconf = netconf.map(|socket| socket.serve(sources)).transpose()?;
            let (address, access) = (server.address(), gate.current());
            exposure::log(address, &access);
            tracing::info!("listening on {}://{address}", if access.has_tls() { "https" } else { "http" });
            // Held on to, it would go on following its certificate after a reload.
            drop(access);
            match feed {
                Some(feed) => spawn(scope, "feed".into(), running, || feed(&shared))?,
                None => drop(running),
            }
            let reloads = Reloads::new(Reloadable {
                config_path: options.config_path.clone(),
                flags: options.access.clone(),
                running: setup.config.clone(),
                address,
                control: control.clone(),
                gate,
            });
            systemd.ready();
            supervisor.run(&server, &mut signals, reloads, &systemd, &all_ended, &heartbeat);
            heartbeat.beat_slow();
            anyhow::Ok(supervisor.appliance())
        })?;
        if let Some(failure) = rocetap_watchdog::failure() {
            bail!("{failure}; see the log");
        }
        let (last, names) = (stats.latest(), control.names());
        let run_ns = |point: &PointStats| {
            point.run_ns().map_or(0..0, |(start_ns, end_ns)| start_ns..end_ns.saturating_add(1))
        };
        let times_ns = Vec::from_iter(last.stats.points().iter().map(run_ns));
        let report = Report::new(&last).with_groups_of_period(&last.stats, &times_ns, &names, &history);
        let report = report.unwrap_or_else(|error| {
            tracing::warn!("the report goes by the jobs of now, since the history cannot be read: {error}");
            Report::new(&last).with_groups(&last.stats, &names)
        });
        Ok(Outcome { report: appliance.with_warnings(report), names })
    }
}

/// Its thread has no heartbeat and is not waited for: a names file on a mount that hangs must stop nothing else.
fn follow_names(control: &Arc<Store>) -> Result<()> {
    let (mut follower, control) = (NamesFollower::new(control), Arc::downgrade(control));
    thread::Builder::new().name("names".into()).spawn(move || {
        while let Some(control) = control.upgrade() {
            follower.look(&control);
            thread::sleep(NamesFollower::LOOK_EVERY);
        }
    })?;
    Ok(())
}

/// It writes the state file, so it has a thread apart from those that measure.
fn end_expired_watches(control: &Arc<Store>) -> Result<()> {
    let control = Arc::downgrade(control);
    thread::Builder::new().name("expiry".into()).spawn(move || {
        let heartbeat = Heartbeat::start("the expiry of watches");
        while let Some(control) = control.upgrade() {
            heartbeat.beat_slow();
            control.expire();
            thread::sleep(Duration::from_millis(200));
        }
    })?;
    Ok(())
}

/// `running` is dropped after the work's heartbeat, so a failure is known by the time that its end is.
fn spawn<'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: String,
    running: Sender<()>,
    work: impl FnOnce() + Send + 'scope,
) -> Result<()> {
    thread::Builder::new().name(name).spawn_scoped(scope, move || {
        let _running = running;
        work();
    })?;
    Ok(())
}

/// A scope waits for its threads, so they must be told to end on every way out of it.
struct StopOnDrop<'a>(&'a SharedState);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}
