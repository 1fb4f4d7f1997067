//! Works out each worker's load.

use std::time::{Duration, Instant};

use rocetap_export::WorkerState;

use crate::worker::{self, SharedState};

const WINDOW: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
struct Load {
    busy_at_window_start: Duration,
    /// In the last whole window.
    busy_share: f64,
}

pub struct WorkerMonitor<'a> {
    shared: &'a SharedState,
    loads: Vec<Load>,
    window_start: Instant,
}

impl<'a> WorkerMonitor<'a> {
    pub fn new(shared: &'a SharedState) -> Self {
        Self {
            shared,
            loads: shared.workers().map(|_| Load::default()).collect(),
            window_start: Instant::now(),
        }
    }

    pub fn sample(&mut self) {
        let window = self.window_start.elapsed();
        if window < WINDOW {
            return;
        }
        self.window_start += window;
        for (load, worker) in self.loads.iter_mut().zip(self.shared.workers()) {
            let busy = worker.busy();
            let busy_share = (busy - load.busy_at_window_start).div_duration_f64(window).min(1.0);
            *load = Load { busy_at_window_start: busy, busy_share };
        }
    }

    pub fn states(&self) -> impl Iterator<Item = WorkerState> {
        self.shared.workers().zip(&self.loads).enumerate().map(|(index, (worker, load))| WorkerState {
            alive: rocetap_watchdog::failure().is_none_or(|failure| failure.thread != worker::name(index)),
            busy: worker.busy(),
            load: load.busy_share,
        })
    }
}
