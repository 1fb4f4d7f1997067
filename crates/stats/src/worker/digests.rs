//! The digests that a worker is filling: one for each flow that has sent lately.

use rocetap_track::{Crossing, Memory};

use super::containers::Pending;
use crate::handoff::{Digest, HAND_OVER_NS, KeyedDigest, StreamKey};

/// With more flows than this, the digests of each hold fewer packets.
const FLOWS: usize = 1 << 15;
/// So many leave between two bursts, live.
const EFFORT: usize = 128;

pub(super) struct Digests {
    open: Pending<StreamKey, Digest>,
    /// Where the latest packet's was.
    hint: u32,
    /// How many of the oldest have been open for long enough.
    due: usize,
    swept_ns: u64,
    effort: usize,
}

impl Digests {
    pub fn new(memory: Memory, seed: u64) -> Self {
        let effort = if memory == Memory::Fixed { EFFORT } else { usize::MAX };
        Self { open: Pending::new(FLOWS, memory, seed), hint: 0, due: 0, swept_ns: 0, effort }
    }

    /// Gives the digest that has had to close for it, if any.
    #[inline(always)]
    pub fn add(&mut self, packet: &Crossing) -> Option<KeyedDigest> {
        let key = StreamKey { hosts: packet.hosts, qpn: packet.qpn, stream: packet.stream };
        let is_full = self.open.len() >= FLOWS && self.open.get(&key).is_none();
        let oldest = if is_full { self.close_oldest() } else { None };
        let digest = self.open.hinted_row(&mut self.hint, &key)?;
        if digest.add(packet) {
            return None;
        }
        let full = std::mem::replace(digest, Digest::starting_with(packet, digest));
        oldest.or((full.seen != 0).then_some((key, full)))
    }

    pub fn close_oldest(&mut self) -> Option<KeyedDigest> {
        self.due = self.due.saturating_sub(1);
        self.open.pop()
    }

    /// How many to close now.
    pub fn due(&mut self, now_ns: u64) -> usize {
        if now_ns.abs_diff(self.swept_ns) >= HAND_OVER_NS {
            (self.due, self.swept_ns) = (self.open.len(), now_ns);
        }
        self.due.min(self.effort)
    }
}
