//! The poll loop. Between its chores it takes no lock, allocates nothing and, while there are packets,
//! makes no system call.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;
use std::{hint, thread};

use anyhow::Result;
use rocetap_dpdk::{Burst, HostClock, Lcores};

use super::board::{Board, WorkerBoard};
use super::station::Station;

const CHORES_EVERY_NS: u64 = 1_000_000;
/// How long a worker that is told to stop goes on emptying its queues.
const DRAIN_NS: u64 = 500_000_000;
const NAP: Duration = Duration::from_micros(100);

pub struct Worker<'a> {
    pub(super) stations: Vec<Station<'a>>,
    pub(super) board: &'a Board,
    pub(super) own: &'a WorkerBoard,
    pub(super) clock: HostClock,
    pub(super) lcores: Lcores<'a>,
    pub(super) core: Option<usize>,
    /// A NIC's queue fills too fast for a nap. Files, rings and the kernel keep the packets' times for it.
    pub(super) never_naps: bool,
    pub(super) take_turns: bool,
}

impl Worker<'_> {
    /// Call it on a thread of its own. It returns once its input has ended or [`Board::stop`] is set, and
    /// all that it measured is handed over.
    pub fn run(mut self) -> Result<()> {
        if let Some(core) = self.core {
            rocetap_dpdk::pin_thread(&[core])?;
        }
        let _lcore = self.lcores.enter()?;
        let mut burst = Burst::default();
        let mut now_ns = self.clock.now_ns();
        let (mut chores_at_ns, mut busy_ns, mut stopped_at_ns) = (now_ns, 0, None);
        loop {
            if now_ns >= chores_at_ns {
                self.do_chores(now_ns, busy_ns);
                chores_at_ns = now_ns + CHORES_EVERY_NS;
                stopped_at_ns = stopped_at_ns.or(self.board.stop.load(Relaxed).then_some(now_ns));
            }

            let mut was_busy = false;
            for station in &mut self.stations {
                was_busy |= station.poll(&mut burst, now_ns);
            }

            let out_of_time = stopped_at_ns.is_some_and(|at_ns| now_ns - at_ns > DRAIN_NS);
            if self.stations.iter().all(|station| station.has_ended(stopped_at_ns.is_some(), out_of_time)) {
                break;
            }
            match (was_busy, self.never_naps) {
                (true, _) => {}
                (false, true) => hint::spin_loop(),
                (false, false) => thread::sleep(NAP),
            }
            let started_ns = std::mem::replace(&mut now_ns, self.clock.now_ns());
            busy_ns += if was_busy { now_ns - started_ns } else { 0 };
        }
        self.own.busy_ns.store(busy_ns, Relaxed);
        self.stations.into_iter().for_each(Station::close);
        Ok(())
    }

    fn do_chores(&mut self, now_ns: u64, busy_ns: u64) {
        if self.own.has_old_orders.load(Acquire) {
            if let Some(orders) = self.own.orders.pop() {
                self.take_turns = orders.take_turns;
                self.stations.iter_mut().for_each(|station| station.probes.set_watch(&orders.watch));
            }
            self.own.has_old_orders.store(false, Release);
        }
        self.stations.iter_mut().for_each(|station| station.do_chores(now_ns, self.take_turns));
        self.own.busy_ns.store(busy_ns, Relaxed);
        self.own.beats.fetch_add(1, Release);
    }
}
