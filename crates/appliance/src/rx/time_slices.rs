//! Time slices, for the groups of ports that share a worker.

use crate::config::{Config, Group, Plan};

const USUAL_SECONDS: f64 = 10.0;

/// When one group is watched. Every worker counts slices from the same clock and starts its round at the
/// same moment, so groups with the first slice are watched together on all of them.
#[derive(Clone, Copy, Debug)]
pub struct TimeSlices {
    slice_ns: u64,
    /// The slices in a round, which the worker with the most of them sets.
    round: u64,
    /// The slices that this group's worker cycles through, and which of them is the group's.
    cycle: u64,
    own: u64,
}

impl TimeSlices {
    pub fn of(group: &Group, config: &Config, plan: &Plan) -> Self {
        Self {
            slice_ns: ((config.slice_seconds.unwrap_or(USUAL_SECONDS) * 1e9) as u64).max(1),
            round: (0..plan.workers).map(|worker| plan.slices(worker)).max().unwrap_or(1) as u64,
            cycle: plan.slices(group.workers.start) as u64,
            own: group.slice as u64,
        }
    }

    pub fn is_watched_at(&self, now_ns: u64) -> bool {
        self.has_slice(now_ns / self.slice_ns % self.round)
    }

    pub fn round_seconds(&self) -> u32 {
        (self.round * self.slice_ns).div_ceil(1_000_000_000) as u32
    }

    pub fn share_of_time(&self) -> f64 {
        (0..self.round).filter(|&slice| self.has_slice(slice)).count() as f64 / self.round as f64
    }

    fn has_slice(&self, slice: u64) -> bool {
        slice % self.cycle == self.own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_slices_meet_in_every_round() {
        let group = |cycle, own| TimeSlices { slice_ns: 10, round: 3, cycle, own };
        let watched =
            |of: TimeSlices| (0..6).filter(|slice| of.is_watched_at(slice * 10 + 9)).collect::<Vec<_>>();
        assert_eq!(watched(group(3, 0)), [0, 3]);
        assert_eq!(watched(group(2, 0)), [0, 2, 3, 5]);
        assert_eq!(watched(group(2, 1)), [1, 4]);
        assert_eq!([group(2, 0).share_of_time(), group(1, 0).share_of_time()], [2.0 / 3.0, 1.0]);
    }
}
