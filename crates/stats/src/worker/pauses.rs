//! Pause frames: the time that they held traffic back, and the ports that keep sending them.
//!
//! A pause lasts its quanta, or until the same port's next frame for the same priority. Its time is
//! credited only once that is known, so the total never falls.

use rocetap_track::{Memory, Pause, PauseFrame};

use super::containers::{Pending, Standing};
use super::totals::TotalsDelta;
use crate::SECOND_NS;
use crate::handoff::{PausePort, PauseRun, Span};
use crate::tables::PauseTotals;

const QUANTUM_BITS: u64 = 512;
const PS_PER_NS: u128 = 1000;
const PS_PER_SECOND: u128 = 1_000_000_000_000;
const MAX_PORTS: usize = 1 << 14;
/// A longer gap between pause frames ends a run of them.
const GAP_NS: u64 = 10_000_000;
/// From this far into a run that is paused for half of its time, it is worth noting who waits.
const PAUSING_NS: u64 = 5_000_000;

#[derive(Default)]
struct Port {
    /// The latest frame's time and pause.
    last_ns: u64,
    last_bits: u64,
    run: PauseRun,
    /// The part of `run` that has no row yet.
    unsent: PauseRun,
}

pub(super) struct Pauses {
    link_bps: Option<u64>,
    ports: Standing<PausePort, Port>,
    pub long_runs: Pending<(PausePort, u64), PauseRun>,
}

impl Port {
    /// The latest pause if nothing cuts it short, and the time since it began.
    fn lengths_ps(&self, link_bps: Option<u64>, now_ns: u64) -> (u128, u128) {
        let length_ps =
            link_bps.map_or(0, |bps| u128::from(self.last_bits) * PS_PER_SECOND / u128::from(bps));
        (length_ps, u128::from(now_ns.saturating_sub(self.last_ns)) * PS_PER_NS)
    }
}

impl Pauses {
    pub fn new(link_bps: Option<u64>, memory: Memory, seed: u64) -> Self {
        Self {
            link_bps: link_bps.filter(|&bps| bps > 0),
            ports: Standing::new(MAX_PORTS, memory, seed),
            long_runs: Pending::new(MAX_PORTS, memory, seed),
        }
    }

    /// Returns whether its port keeps pausing.
    pub fn frame(&mut self, frame: &PauseFrame, totals: &mut TotalsDelta) -> bool {
        let mut pause = |priority, quanta| {
            self.pause(PausePort { source: frame.source, priority }, quanta, frame.time_ns, totals)
        };
        match frame.pause {
            Pause::Link { quanta } => pause(None, quanta),
            Pause::Priority { quanta } => {
                let named = (0..).zip(quanta).filter_map(|(priority, quanta)| Some((priority, quanta?)));
                named.fold(false, |is_pausing, (priority, quanta)| is_pausing | pause(Some(priority), quanta))
            }
        }
    }

    fn pause(&mut self, key: PausePort, quanta: u16, time_ns: u64, totals: &mut TotalsDelta) -> bool {
        totals.pauses.count_frame(key.priority);
        let place = self.ports.find(&key).or_else(|| self.ports.insert(&key, Port::default()));
        let Some(port) = place.map(|place| self.ports.get_mut(place)) else {
            totals.losses.untimed_pauses += u64::from(quanta > 0 && self.link_bps.is_some());
            totals.losses.unattributed_samples += 1;
            return false;
        };
        let (length_ps, elapsed_ps) = port.lengths_ps(self.link_bps, time_ns);
        totals.pauses.credit(key.priority, length_ps.min(elapsed_ps));

        let gap_ns = time_ns.abs_diff(port.run.span.end_ns);
        if gap_ns > GAP_NS {
            *port = Port::default();
        }
        let bps = self.link_bps.map_or(PauseRun::SLOWEST_BPS, |bps| bps as f64);
        let held_ns = gap_ns.min((port.last_bits as f64 * 1e9 / bps) as u64);
        (port.last_ns, port.last_bits) = (time_ns, u64::from(quanta) * QUANTUM_BITS);
        let step = PauseRun { span: Span::at(time_ns), frames: 1, bits: port.last_bits, held_ns };
        port.run.add(&step);
        port.unsent.add(&step);
        let length_ns = port.run.span.length_ns();
        if length_ns >= PauseRun::LONG_NS {
            match self.long_runs.row(&(key, port.run.span.start_ns)) {
                Some(run) => run.add(&std::mem::take(&mut port.unsent)),
                None => totals.losses.unattributed_samples += 1,
            }
        }
        length_ns >= PAUSING_NS && 2 * port.run.held_ns >= length_ns
    }

    /// Credits a few of the pauses that ran out a while ago, and forgets their ports.
    pub fn expire(&mut self, now_ns: u64, totals: &mut PauseTotals) {
        self.ports.expire(|key, port| {
            let (length_ps, elapsed_ps) = port.lengths_ps(self.link_bps, now_ns.saturating_sub(SECOND_NS));
            if elapsed_ps > length_ps {
                totals.credit(key.priority, length_ps);
            }
            elapsed_ps > length_ps
        });
    }

    /// Credits every pause in full, at the end of the input.
    pub fn finish(&mut self, totals: &mut PauseTotals) {
        for (key, port) in self.ports.iter_mut() {
            totals.credit(key.priority, std::mem::take(port).lengths_ps(self.link_bps, 0).0);
        }
    }
}
