//! Time slices, for the groups of ports that share a worker.

use crate::config::{Config, Group, Plan};

/// When one group is watched. Every worker counts slices from the same clock and starts its round at the
/// same moment, so groups with the first turn are watched together on all of them.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    slice_ns: u64,
    /// The slices in a round, which the worker with the most turns sets.
    round: u64,
    /// The turns on this group's worker, and which of them is the group's.
    turns: u64,
    own: u64,
}

impl Turn {
    pub fn of(group: &Group, config: &Config, plan: &Plan) -> Self {
        Self {
            slice_ns: ((config.slice_seconds * 1e9) as u64).max(1),
            round: (0..plan.workers).map(|worker| plan.turns(worker)).max().unwrap_or(1) as u64,
            turns: plan.turns(group.workers.start) as u64,
            own: group.turn as u64,
        }
    }

    pub fn is_now(&self, now_ns: u64) -> bool {
        self.has_slice(now_ns / self.slice_ns % self.round)
    }

    pub fn share_of_time(&self) -> f64 {
        (0..self.round).filter(|&slice| self.has_slice(slice)).count() as f64 / self.round as f64
    }

    fn has_slice(&self, slice: u64) -> bool {
        slice % self.turns == self.own
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_turns_meet_in_every_round() {
        let turn = |turns, own| Turn { slice_ns: 10, round: 3, turns, own };
        let slices = |turn: Turn| (0..6).filter(|slice| turn.is_now(slice * 10 + 9)).collect::<Vec<_>>();
        assert_eq!(slices(turn(3, 0)), [0, 3]);
        assert_eq!(slices(turn(2, 0)), [0, 2, 3, 5]);
        assert_eq!(slices(turn(2, 1)), [1, 4]);
        assert_eq!([turn(2, 0).share_of_time(), turn(1, 0).share_of_time()], [2.0 / 3.0, 1.0]);
    }
}
