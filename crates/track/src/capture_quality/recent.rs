//! The packets of the last few microseconds, to recognise a mirror's second copy of one.
//!
//! Every packet is written to a ring, which costs two stores. Only a packet that does not
//! advance its flow is looked up, and on a healthy mirror few do.

use std::io;
use std::ops::Range;

use rocetap_wire::Packet;

use super::CLOCK_STEP_NS;
use crate::Tracker;
use crate::arrival::Arrival;
use crate::table::{Region, filled};

/// The ring is sized for a packet this often.
const PACKET_NS: u64 = 10;
const CHUNK: usize = 16;

pub struct Recent {
    prints: Region<u64>,
    times_ns: Region<u64>,
    /// For each chunk, a time that no packet up to its end exceeds. Two ports' clocks differ, so one early
    /// packet does not show that all before it are earlier.
    ceilings_ns: Region<u64>,
    ceiling_ns: u64,
    burst: Range<usize>,
    /// The packet that is being tracked. Those after it in its burst have not come yet.
    current: usize,
    /// Where the previous lap stopped, since a burst is never split.
    lap_end: usize,
    window_ns: u64,
}

/// All that two copies of a packet share, but for an acknowledgement's syndrome, which [`Recent::add_syndrome`] adds.
#[inline(always)]
pub fn fingerprint(arrival: &Arrival<'_>) -> u64 {
    let packet = &arrival.packet;
    // Fields go back to the wire's order, which cancels their decoding.
    let sequence = packet.psn().get().swap_bytes() | u32::from(packet.opcode().0);
    let detail = u32::from(packet.ip_id().swap_bytes()) << 16 | u32::from(packet.payload_len);
    arrival.hash ^ (u64::from(detail) << 32 | u64::from(sequence))
}

impl Recent {
    pub fn new(window_ns: u64) -> io::Result<Self> {
        let len = (window_ns / PACKET_NS).clamp(1 << 10, 1 << 16) as usize + 2 * Tracker::BURST;
        let (prints, times_ns) = (filled(len, 0)?, filled(len, 0)?);
        let ceilings_ns = filled(len.div_ceil(CHUNK), 0)?;
        Ok(Self {
            prints,
            times_ns,
            ceilings_ns,
            ceiling_ns: 0,
            burst: 0..0,
            current: 0,
            lap_end: 0,
            window_ns,
        })
    }

    /// Gives the places for the fingerprint and time of each packet.
    #[inline(always)]
    pub fn begin_burst(&mut self, packets: usize) -> impl Iterator<Item = (&mut u64, &mut u64)> {
        if self.burst.end + packets > self.prints.len() {
            (self.lap_end, self.burst) = (self.burst.end, 0..0);
        }
        self.burst = self.burst.end..self.burst.end + packets;
        self.prints[self.burst.clone()].iter_mut().zip(&mut self.times_ns[self.burst.clone()])
    }

    /// Takes the latest time of the burst, once its places are filled.
    #[inline(always)]
    pub fn seal_burst(&mut self, latest_ns: u64) {
        if !(latest_ns..latest_ns.saturating_add(CLOCK_STEP_NS)).contains(&self.ceiling_ns) {
            self.ceiling_ns = latest_ns;
        }
        self.ceilings_ns[self.burst.start / CHUNK..self.burst.end.div_ceil(CHUNK)].fill(self.ceiling_ns);
    }

    /// Says which packet is being tracked, before it is looked up.
    #[inline(always)]
    pub fn move_to(&mut self, nth_of_burst: usize) {
        self.current = self.burst.start + nth_of_burst;
    }

    /// An ACK and a NAK differ only in this.
    #[inline(always)]
    pub fn add_syndrome(&mut self, nth_of_burst: usize, acknowledgement: &Packet<'_>) {
        self.prints[self.burst.start + nth_of_burst] ^=
            u64::from(acknowledgement.byte_after_bth().unwrap_or(0)) << 32;
    }

    /// A copy must not prolong the window of its original.
    pub(super) fn forget_current(&mut self) {
        self.prints[self.current] = 0;
    }

    /// Whether an earlier packet within the window looks like the current one.
    pub fn holds_current(&self) -> bool {
        let (print, time_ns) = (self.prints[self.current], self.times_ns[self.current]);
        let is_near = |seen_ns: u64| seen_ns.abs_diff(time_ns) <= self.window_ns;
        for lap in [0..self.current, self.burst.end..self.lap_end.max(self.burst.end)] {
            let is_late_enough =
                |at: usize| time_ns.saturating_sub(self.ceilings_ns[at / CHUNK]) <= self.window_ns;
            let mut start = lap.end;
            while start > lap.start && is_late_enough(start - 1) {
                start = ((start - 1) / CHUNK * CHUNK).max(lap.start);
            }
            let (prints, times_ns) = (&self.prints[start..lap.end], &self.times_ns[start..lap.end]);
            // Folded and on half the bits, so that it is vectorised.
            let may_hold = prints.iter().fold(false, |any, &seen| any | (seen as u32 == print as u32));
            if may_hold && prints.iter().zip(times_ns).any(|(&seen, &ns)| seen == print && is_near(ns)) {
                return self.window_ns > 0;
            }
            if start > lap.start {
                break;
            }
        }
        false
    }
}
