//! Pause frames and their time, by priority.

use serde::{Deserialize, Serialize};

/// Link pause is kept after the eight priorities.
const LINK: usize = 8;
const PS_PER_NS: u128 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct PauseRow {
    /// `None` for link pause.
    pub priority: Option<u8>,
    /// Those that resume traffic included.
    pub frames: u64,
    /// Summed over the ports that asked. `None` without a link rate.
    pub paused_ns: Option<u64>,
}

/// Its fields are stored in this order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PauseTotals {
    frames: [u64; LINK + 1],
    paused_ps: [u128; LINK + 1],
}

impl PauseTotals {
    pub fn count_frame(&mut self, priority: Option<u8>) {
        self.frames[priority.map_or(LINK, usize::from)] += 1;
    }

    pub fn credit(&mut self, priority: Option<u8>, paused_ps: u128) {
        self.paused_ps[priority.map_or(LINK, usize::from)] += paused_ps;
    }

    pub fn add(&mut self, other: &Self) {
        self.frames.iter_mut().zip(other.frames).for_each(|(mine, theirs)| *mine += theirs);
        self.paused_ps.iter_mut().zip(other.paused_ps).for_each(|(mine, theirs)| *mine += theirs);
    }

    pub fn rows(&self, link_bps: Option<u64>) -> Vec<PauseRow> {
        let paused_ns = |class: usize| (self.paused_ps[class] / PS_PER_NS).try_into().unwrap_or(u64::MAX);
        let row = |class: usize| PauseRow {
            priority: (class != LINK).then_some(class as u8),
            frames: self.frames[class],
            paused_ns: link_bps.filter(|&bps| bps > 0).map(|_| paused_ns(class)),
        };
        (0..=LINK).map(row).filter(|row| row.frames > 0).collect()
    }
}
