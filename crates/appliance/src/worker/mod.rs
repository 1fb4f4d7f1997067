//! The workers: each polls its queues and tracks their packets.
//!
//! A worker owns its trackers and recorders, and reaches other threads only through those and the
//! [`SharedState`]. Its loop takes no lock, allocates nothing and, while there are packets, makes no system call.

mod pool;
mod receive_context;
mod shared;
mod trackers;

use std::time::Duration;
use std::{hint, thread};

use anyhow::Result;
pub use pool::Setup;
use receive_context::ReceiveContext;
use rocetap_dpdk::{Burst, HostClock, Lcores};
use rocetap_stats::Source as Pace;
use rocetap_watchdog::Heartbeat;
pub use shared::{RuntimeConfig, SharedGroup, SharedState, SharedWorker, Work};

const HOUSEKEEPING_EVERY_NS: u64 = 1_000_000;
/// The most bursts that a worker takes once it is told to stop: twice what eight full queues hold.
const DRAIN_BURSTS: u32 = 8192;
/// A burst this large has waited. Some drivers hand over no more at once.
const BACKLOG_PACKETS: usize = 32;
const NAP: Duration = Duration::from_micros(100);

/// What the log and the watchdog call a worker.
pub fn name(index: usize) -> String {
    format!("worker {index}")
}

pub struct Worker<'a> {
    index: usize,
    contexts: Vec<ReceiveContext<'a>>,
    shared: &'a SharedState,
    own: &'a SharedWorker,
    clock: HostClock,
    lcores: Lcores<'a>,
    core: Option<usize>,
    pace: Pace,
    /// A NIC's queue fills too fast for a nap. Files, rings and the kernel keep the packets' times for it.
    never_naps: bool,
    config_version: u64,
}

impl Worker<'_> {
    /// Call it on a thread of its own. It returns once its input has ended or it is told to stop, and all
    /// that it measured is handed over.
    pub fn run(self) {
        let heartbeat = Heartbeat::start(name(self.index));
        if let Err(error) = self.poll_to_the_end(&heartbeat) {
            heartbeat.fail(format_args!("{error:#}"));
        }
    }

    fn poll_to_the_end(mut self, heartbeat: &Heartbeat) -> Result<()> {
        if let Some(core) = self.core {
            rocetap_dpdk::pin_thread(&[core])?;
        }
        let _lcore = self.lcores.enter()?;
        let mut burst = Burst::default();
        let mut now_ns = self.clock.now_ns();
        let (mut housekeeping_at_ns, mut work, mut is_stopping, mut drained_bursts) =
            (now_ns, Work::default(), false, 0);
        loop {
            if now_ns >= housekeeping_at_ns {
                if self.pace == Pace::Live {
                    heartbeat.beat()
                } else {
                    heartbeat.beat_slow()
                }
                self.housekeeping(now_ns, work);
                housekeeping_at_ns = now_ns + HOUSEKEEPING_EVERY_NS;
                is_stopping = self.shared.is_stopping();
            }

            let (mut packets, mut all_ended) = (0, true);
            for context in &mut self.contexts {
                packets += context.poll(&mut burst, now_ns);
                all_ended &= context.end_if_done(is_stopping, drained_bursts > DRAIN_BURSTS);
            }
            let was_busy = packets > 0;
            drained_bursts += u32::from(is_stopping && was_busy);

            match (was_busy || all_ended, self.never_naps) {
                (true, _) => {}
                (false, true) => hint::spin_loop(),
                (false, false) => thread::sleep(NAP),
            }
            let started_ns = std::mem::replace(&mut now_ns, self.clock.now_ns());
            work.packets += packets as u64;
            work.busy_ns += if was_busy { now_ns - started_ns } else { 0 };
            work.backlog_ns += if packets >= BACKLOG_PACKETS { now_ns - started_ns } else { 0 };
            if all_ended {
                break;
            }
        }
        self.own.set_work(work);
        // Handing over a full table waits for the statistics thread.
        heartbeat.beat_slow();
        self.contexts.into_iter().for_each(ReceiveContext::close);
        self.own.confirm_config(u64::MAX);
        Ok(())
    }

    /// What need not be done for every burst.
    fn housekeeping(&mut self, now_ns: u64, work: Work) {
        let config = self.shared.runtime_config();
        if std::mem::replace(&mut self.config_version, config.version) != config.version {
            self.contexts.iter_mut().for_each(|context| context.set_watch(&config.watch));
        }
        for context in &mut self.contexts {
            context.housekeeping(now_ns, config.allows_time_slices && self.own.takes_time_slices());
            if self.own.distributes() {
                context.start_distributing();
            }
        }
        drop(config);
        self.own.set_work(work);
        self.own.confirm_config(self.config_version);
    }
}
