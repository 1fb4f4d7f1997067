//! The packets of the last few microseconds, to recognise a mirror's second copy of one.
//!
//! Every packet is written to a ring, which costs two stores. Only a packet that does not advance its flow
//! is looked up, and on a healthy mirror few do.

use std::io;

use rocetap_wire::{Packet, Verb};

use crate::table::{Region, filled};

/// The ring is sized for a packet this often.
const PACKET_NS: u64 = 10;
const CHUNK: usize = 16;

pub struct Recent {
    prints: Region<u64>,
    /// The time of the packet last written to each chunk.
    chunk_ns: Region<u64>,
    times_ns: Region<u32>,
    next: usize,
    window_ns: u64,
}

/// All that two copies of a packet share, given the hash of its flow.
#[inline(always)]
pub fn fingerprint(flow_hash: u64, packet: &Packet<'_>) -> u64 {
    // An ACK and a NAK share an opcode, and neither has a payload.
    let detail = match (packet.opcode.verb(), packet.after_bth.first()) {
        (Verb::Acknowledge, Some(&syndrome)) => syndrome.into(),
        _ => packet.payload_len,
    };
    let sequence = u64::from(packet.psn.get()) << 8 | u64::from(packet.opcode.0);
    flow_hash ^ (sequence << 32 | u64::from(detail) << 16 | u64::from(packet.ip_id))
}

impl Recent {
    pub fn new(window_ns: u64) -> io::Result<Self> {
        let len = (window_ns / PACKET_NS).clamp(1 << 10, 1 << 16).next_power_of_two() as usize;
        let (prints, chunk_ns, times_ns) = (filled(len, 0)?, filled(len / CHUNK, 0)?, filled(len, 0)?);
        Ok(Self { prints, chunk_ns, times_ns, next: 0, window_ns: window_ns.min(1 << 30) })
    }

    #[inline(always)]
    pub fn remember(&mut self, print: u64, time_ns: u64) {
        self.prints[self.next] = print;
        self.times_ns[self.next] = time_ns as u32;
        self.chunk_ns[self.next / CHUNK] = time_ns;
        self.next = (self.next + 1) & (self.prints.len() - 1);
    }

    pub fn holds(&self, print: u64, time_ns: u64) -> bool {
        let (prints, times_ns) = (self.prints.as_chunks::<CHUNK>().0, self.times_ns.as_chunks::<CHUNK>().0);
        let newest = self.next.wrapping_sub(1) / CHUNK;
        let near = |seen_ns: u32| {
            u64::from((time_ns as u32).wrapping_sub(seen_ns).cast_signed().unsigned_abs()) <= self.window_ns
        };
        self.window_ns > 0
            && (0..prints.len())
                .map(|age| newest.wrapping_sub(age) & (prints.len() - 1))
                .take_while(|&chunk| time_ns.saturating_sub(self.chunk_ns[chunk]) <= self.window_ns)
                .filter(|&chunk| prints[chunk].contains(&print))
                .any(|chunk| {
                    prints[chunk].iter().zip(times_ns[chunk]).any(|(&seen, ns)| seen == print && near(ns))
                })
    }
}
