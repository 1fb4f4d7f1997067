//! Pause frames, and the time that they held traffic back.
//!
//! A pause lasts its quanta, or until the same port's next frame for the same priority. Its time is
//! credited only once that is known, so the total never falls.

use rocetap_track::{Pause, PauseFrame};
use serde::Serialize;

use crate::table::{Table, table};

/// Link pause is kept after the eight priorities.
const LINK: usize = 8;
const QUANTUM_BITS: u128 = 512;
const PS_PER_NS: u128 = 1000;
const PS_PER_SECOND: u128 = 1_000_000_000_000;
const MAX_OPEN: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct PauseRow {
    /// `None` for link pause.
    pub priority: Option<u8>,
    /// Those that resume traffic included.
    pub frames: u64,
    /// Summed over the ports that asked. `None` without a link rate.
    pub paused_ns: Option<u64>,
}

struct Open {
    start_ns: u64,
    length_ps: u128,
}

pub(crate) struct Pauses {
    link_bps: Option<u64>,
    frames: [u64; LINK + 1],
    paused_ps: [u128; LINK + 1],
    open: Table<([u8; 6], usize), Open>,
    pub untimed: u64,
}

impl Pauses {
    pub fn new(link_bps: Option<u64>, seed: u64) -> Self {
        let link_bps = link_bps.filter(|&bps| bps > 0);
        Self { link_bps, frames: [0; LINK + 1], paused_ps: [0; LINK + 1], open: table(seed), untimed: 0 }
    }

    pub fn frame(&mut self, frame: &PauseFrame) {
        match frame.pause {
            Pause::Link { quanta } => self.pause(frame, LINK, quanta),
            Pause::Priority { quanta } => {
                for (priority, quanta) in quanta.into_iter().enumerate() {
                    quanta.into_iter().for_each(|quanta| self.pause(frame, priority, quanta));
                }
            }
        }
    }

    fn pause(&mut self, frame: &PauseFrame, class: usize, quanta: u16) {
        self.frames[class] += 1;
        let Some(link_bps) = self.link_bps else { return };
        let key = (frame.source, class);
        if let Some(earlier) = self.open.swap_remove(&key) {
            let elapsed_ps = u128::from(frame.time_ns.saturating_sub(earlier.start_ns)) * PS_PER_NS;
            self.paused_ps[class] += earlier.length_ps.min(elapsed_ps);
        }
        if quanta > 0 && self.open.len() < MAX_OPEN {
            let length_ps = u128::from(quanta) * QUANTUM_BITS * PS_PER_SECOND / u128::from(link_bps);
            self.open.insert(key, Open { start_ns: frame.time_ns, length_ps });
        } else if quanta > 0 {
            self.untimed += 1;
        }
    }

    /// Credits the pauses that had run out by `time_ns`.
    pub fn settle(&mut self, time_ns: u64) {
        self.open.retain(|&(_, class), open| {
            let is_running = u128::from(time_ns.saturating_sub(open.start_ns)) * PS_PER_NS < open.length_ps;
            if !is_running {
                self.paused_ps[class] += open.length_ps;
            }
            is_running
        });
    }

    pub fn rows(&self) -> Vec<PauseRow> {
        let row = |class: usize| PauseRow {
            priority: (class != LINK).then_some(class as u8),
            frames: self.frames[class],
            paused_ns: self
                .link_bps
                .map(|_| (self.paused_ps[class] / PS_PER_NS).try_into().unwrap_or(u64::MAX)),
        };
        (0..=LINK).map(row).filter(|row| row.frames > 0).collect()
    }
}
