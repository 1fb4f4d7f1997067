//! Works out how coarse timestamps are from the stamps themselves, since a converted file's header says nothing true.
//!
//! Round numbers prove little: generated traffic has them too. The proof is two packets with one stamp, of which
//! the second can only have come after the first.

use super::BlindSpots;
use crate::arrival::Arrival;

/// A finer clock measures all that a fabric does.
const COARSE_NS: u64 = 200;
const VERY_COARSE_NS: u64 = 100_000;
/// How far apart in a burst the two packets of a proof may be.
const REACH: usize = 8;
/// As many packets with one stamp prove a very coarse clock, whoever sent them.
const LONGEST_TIE: u64 = 32;

#[derive(Default)]
pub struct Resolution {
    tick_ns: u64,
    previous_ns: Option<u64>,
    /// Of the steps from one packet to the next; 0 until there is one.
    divisor_ns: u64,
    shortest_step_ns: Option<u64>,
    steps: u64,
    ties: u64,
    tie_len: u64,
    is_proven: bool,
}

pub fn greatest_common_divisor(mut one: u64, mut other: u64) -> u64 {
    while one > 1 {
        (one, other) = (other % one, one);
    }
    if one == 0 { other } else { 1 }
}

/// Whether the second is the next packet of the first's flow, or its reply.
fn follows(first: &Arrival<'_>, second: &Arrival<'_>) -> bool {
    let (earlier, later) = (&first.packet, &second.packet);
    if first.hash == second.hash {
        return later.psn().since(earlier.psn()) == 1;
    }
    let (there, back) = (earlier.hosts(), later.hosts());
    earlier.psn() == later.psn()
        && (earlier.opcode().is_reply(), later.opcode().is_reply()) == (false, true)
        && (there.src, there.dst) == (back.dst, back.src)
}

impl Resolution {
    pub fn observe(&mut self, burst: &[Arrival<'_>], blind_spots: &BlindSpots) {
        for (nth, arrival) in
            burst.iter().enumerate().filter(|(_, arrival)| !blind_spots.is_guess(arrival.time_ns))
        {
            let Some(previous_ns) = self.previous_ns.replace(arrival.time_ns) else { continue };
            let step_ns = arrival.time_ns.abs_diff(previous_ns);
            if step_ns > 0 {
                self.divisor_ns = greatest_common_divisor(self.divisor_ns, step_ns);
                self.shortest_step_ns = Some(self.shortest_step_ns.map_or(step_ns, |ns| ns.min(step_ns)));
                (self.steps, self.tie_len) = (self.steps + 1, 0);
                continue;
            }
            (self.ties, self.tie_len) = (self.ties + 1, self.tie_len + 1);
            let tied = burst[..nth]
                .iter()
                .rev()
                .take(REACH)
                .take_while(|earlier| earlier.time_ns == arrival.time_ns);
            self.is_proven = self.is_proven || tied.into_iter().any(|earlier| follows(earlier, arrival));
        }
        let tick_ns = match self.shortest_step_ns {
            None => self.previous_ns.map_or(0, roundness),
            // A clock that is read now and then, and not one that counts in round numbers.
            Some(step_ns) if self.divisor_ns < VERY_COARSE_NS && self.ties > self.steps => step_ns,
            Some(_) => self.divisor_ns,
        };
        self.is_proven |= self.tie_len >= LONGEST_TIE && tick_ns >= VERY_COARSE_NS;
        self.tick_ns = if self.is_proven && tick_ns >= COARSE_NS { tick_ns } else { 0 };
    }

    #[inline(always)]
    pub fn tick_ns(&self) -> u64 {
        self.tick_ns
    }

    /// Whether a time of 0 says nothing.
    pub fn may_tie(&self) -> bool {
        self.divisor_ns >= COARSE_NS || (self.is_proven && self.divisor_ns == 0)
    }

    /// Then a few packets say little about the tick, and each one helps.
    pub fn is_very_coarse(&self) -> bool {
        self.divisor_ns == 0 || self.divisor_ns.max(self.tick_ns) >= VERY_COARSE_NS
    }
}

/// The largest power of ten that divides it, up to a second.
pub fn roundness(time_ns: u64) -> u64 {
    (0..=9).rev().map(|power| 10_u64.pow(power)).find(|&unit| time_ns.is_multiple_of(unit)).unwrap_or(1)
}
