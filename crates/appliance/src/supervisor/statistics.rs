//! The statistics thread: merges what the workers hand over, feeds the records, and passes on the mode, the
//! thresholds and the names. Also the threads that match what several points saw.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam::atomic::AtomicCell;
use rocetap_control::{ModeChanges, Names, Settings, Store};
use rocetap_export::records::{Demand, Journal, JournalCounts};
use rocetap_findings::{Publisher, Thresholds};
use rocetap_stats::JoinShard;
use rocetap_watchdog::Heartbeat;

use crate::worker::{RuntimeConfig, SharedState};

const NAP: Duration = Duration::from_millis(1);

/// The latest, if records are kept.
pub type RecordCounts = AtomicCell<Option<[JournalCounts; 3]>>;

/// Returns when the workers have ended, and all their I/Os and digests are matched.
pub fn match_points(mut shard: JoinShard, index: usize) {
    let heartbeat = Heartbeat::start(format!("matching thread {index}"));
    while !shard.is_done() {
        heartbeat.beat();
        if !shard.poll() {
            thread::sleep(NAP);
        }
    }
}

pub struct StatisticsThread<'a> {
    publisher: Publisher,
    shared: &'a SharedState,
    control: &'a Store,
    modes: ModeChanges,
    /// Those that the publisher has.
    names: Arc<Names>,
    settings: Arc<Settings>,
    observers: (Option<Journal>, &'a Demand),
    record_counts: &'a RecordCounts,
    /// While the mode changes, the one that some workers still hold.
    old_config: Option<Arc<RuntimeConfig>>,
}

impl<'a> StatisticsThread<'a> {
    pub fn new(
        publisher: Publisher,
        shared: &'a SharedState,
        control: &'a Store,
        modes: ModeChanges,
        observers: (Option<Journal>, &'a Demand),
        record_counts: &'a RecordCounts,
    ) -> Self {
        record_counts.store(observers.0.as_ref().map(Journal::counts));
        Self {
            publisher,
            shared,
            control,
            modes,
            names: Arc::default(),
            settings: Arc::default(),
            observers,
            record_counts,
            old_config: None,
        }
    }

    /// Returns when every worker has ended, the numbers are final and the records are written.
    pub fn run(mut self) {
        let heartbeat = Heartbeat::start("the statistics thread");
        let waits_for_disk = self.observers.0.as_ref().is_some_and(Journal::may_wait);
        while !self.publisher.is_done() {
            if waits_for_disk {
                heartbeat.beat_slow()
            } else {
                heartbeat.beat()
            }
            self.record_counts.store(self.observers.0.as_ref().map(Journal::counts));
            self.follow_mode();
            self.follow_names();
            self.follow_thresholds();
            if !self.publisher.poll(&mut self.observers) && !self.publisher.is_done() {
                thread::sleep(NAP);
            }
        }
        heartbeat.beat_slow();
        self.record_counts.store(self.observers.0.map(Journal::close));
    }

    fn follow_names(&mut self) {
        let names = self.control.names();
        if !Arc::ptr_eq(&names, &self.names) {
            self.publisher.set_names(names.clone());
            self.names = names;
        }
    }

    fn follow_thresholds(&mut self) {
        let settings = self.control.settings();
        if !Arc::ptr_eq(&settings, &self.settings) {
            match Thresholds::of_values(&settings.thresholds) {
                Ok(thresholds) => self.publisher.set_thresholds(&thresholds),
                Err(mistake) => tracing::warn!("the old thresholds stay: in the state_file, {mistake}"),
            }
            self.settings = settings;
        }
    }

    fn follow_mode(&mut self) {
        if self.old_config.is_none() {
            self.old_config =
                self.modes.changed().map(|setting| self.shared.replace_runtime_config(&setting));
        } else if self.shared.workers_have_runtime_config() {
            self.publisher.forget_watched();
            self.old_config = None;
        }
    }
}
