//! The digests that a worker is filling: one for each flow that has sent lately.
//!
//! Most packets only follow the one before. They are counted in a small table of runs, and reach the digest later.

use rocetap_track::{Crossing, Memory, Psn, reserved};

use super::containers::Pending;
use crate::handoff::{Digest, HAND_OVER_NS, KeyedDigest, StreamKey};

/// With more flows than this, the digests of each hold fewer packets.
const FLOWS: usize = 1 << 15;
/// Flows that share a place take turns.
const RUNS: usize = 1 << 16;
/// So many digests leave between two bursts, live.
const EFFORT: usize = 128;

#[derive(Clone, Copy, Default)]
struct Run {
    flow: u64,
    last_ns: u64,
    next_psn: u32,
    /// The packets that it holds, and those that it may.
    packets: u16,
    room: u16,
}

pub(super) struct Digests {
    /// By [`Crossing::flow`].
    open: Pending<u64, Option<KeyedDigest>>,
    runs: Box<[Run; RUNS]>,
    /// How many of the oldest have been open for long enough.
    due: usize,
    swept_ns: u64,
    effort: usize,
}

fn place_of(flow: u64) -> usize {
    flow as usize % RUNS
}

impl Run {
    fn end_in(&mut self, digest: &mut Digest) {
        digest.extend(self.packets.into(), self.last_ns);
        *self = Self::default();
    }
}

impl Digests {
    pub fn new(memory: Memory, seed: u64) -> Self {
        let mut runs = reserved(RUNS, memory);
        runs.resize(RUNS, Run::default());
        Self {
            open: Pending::new(FLOWS, memory, seed),
            runs: runs.try_into().ok().expect("it has that length"),
            due: 0,
            swept_ns: 0,
            effort: if memory == Memory::Fixed { EFFORT } else { usize::MAX },
        }
    }

    /// Returns whether the packet was the next of a run.
    #[inline(always)]
    pub fn add_next(&mut self, flow: u64, psn: Psn, time_ns: u64) -> bool {
        let run = &mut self.runs[place_of(flow)];
        let is_next = run.flow == flow && run.next_psn == psn.get() && run.packets < run.room;
        if is_next {
            (run.next_psn, run.packets, run.last_ns) = (run.next_psn + 1, run.packets + 1, time_ns);
        }
        is_next
    }

    /// Gives the digest that has had to close for it, if any.
    pub fn add(&mut self, packet: &Crossing) -> Option<KeyedDigest> {
        let is_full = self.open.len() >= FLOWS && self.open.get(&packet.flow).is_none();
        let mut closed = if is_full { self.close_oldest() } else { None };
        let run = &mut self.runs[place_of(packet.flow)];
        if run.flow != packet.flow
            && run.packets > 0
            && let Some(Some((_, other))) = self.open.row(&{ run.flow })
        {
            run.end_in(other);
        }
        let key = StreamKey { hosts: packet.hosts, qpn: packet.qpn, stream: packet.stream };
        let (key, digest) = self.open.row(&packet.flow)?.get_or_insert((key, Digest::default()));
        if run.flow == packet.flow {
            run.end_in(digest);
        }
        if !digest.add(packet) {
            let full = std::mem::replace(digest, Digest::starting_with(packet, digest));
            closed = closed.or((full.seen != 0).then_some((*key, full)));
        }
        let (next_psn, room) = digest.plain_run();
        *run = Run { flow: packet.flow, last_ns: 0, next_psn, packets: 0, room: room as u16 };
        closed
    }

    pub fn close_oldest(&mut self) -> Option<KeyedDigest> {
        self.due = self.due.saturating_sub(1);
        let (flow, keyed) = self.open.pop()?;
        let ((key, mut digest), run) = (keyed?, &mut self.runs[place_of(flow)]);
        if run.flow == flow {
            run.end_in(&mut digest);
        }
        Some((key, digest))
    }

    /// How many to close now.
    pub fn due(&mut self, now_ns: u64) -> usize {
        if now_ns.abs_diff(self.swept_ns) >= HAND_OVER_NS {
            (self.due, self.swept_ns) = (self.open.len(), now_ns);
        }
        self.due.min(self.effort)
    }
}
