//! One entry of the flow table: what is known about the packets addressed to one QP.
//!
//! Requests to the QP are its *flow*. Replies to it answer the flow of its `peer`, the entry of the QP at
//! the other end; until that is known they wait in its `inbox`.
//!
//! ```text
//!  origin      settled          acked                         next
//!    |  reported  | queue: segments, with holes between | newest |
//! ```
//!
//! A flow whose messages are answered one at a time, in order, never leaves its first cache line.

use bitflags::bitflags;
use rocetap_wire::{Packet, Qpn};

use crate::Op;
use crate::inbox::Inbox;
use crate::pairing::Doubt;
use crate::path::PathId;
use crate::queue::Queue;
use crate::seq::Seq;
use crate::table::Id;

/// A PSN further than this from a flow's window belongs to another connection.
pub const MAX_JUMP: u32 = 1 << 16;

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u16 {
        const IN_USE = 1;
        /// The sequence numbers are set, by a request or by the CM.
        const STARTED = 1 << 1;
        /// Something has been settled, so PSNs below `settled` count as seen.
        const ANCHORED = 1 << 2;
        const UNRELIABLE = 1 << 3;
        const REPLIED = 1 << 4;
        /// The pairing is certain, or has held for a second reply.
        const CONFIRMED = 1 << 5;
        const PAIRED_BY_CM = 1 << 6;
        /// The current block of PSNs is not on the pairing trail.
        const OFF_TRAIL = 1 << 7;
        const PORT_VARIES = 1 << 8;
        /// A fatal NAK was seen.
        const DEAD = 1 << 9;
        /// The CM has disconnected it.
        const CLOSED = 1 << 10;
        /// The message that continues at `settled` has been reported already.
        const MID_REPORTED = 1 << 11;
        const WATCHED = 1 << 12;
        /// Sightings are reported for a while, after an incident.
        const TRACED = 1 << 13;
        /// Either way, each packet is reported.
        const SIGHTED = Self::WATCHED.bits() | Self::TRACED.bits();
        /// Its requests come from a storage target.
        const FROM_TARGET = 1 << 14;
        /// The queue holds something.
        const BUSY = 1 << 15;
    }
}

/// Counts changes that every entry must hear of, which each does at its next packet or sweep.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Epoch {
    pub slice: u8,
    pub watch: u8,
}

/// As one word, which the derived comparison is not.
impl PartialEq for Epoch {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        [self.slice, self.watch] == [other.slice, other.watch]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Newest {
    None,
    /// A send or write that has begun, with every packet so far seen once and in order.
    Open(Op),
    /// The same, through to its last packet.
    Whole(Op),
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Flow {
    pub path: PathId,
    pub qpn: Qpn,
    pub peer: Option<Id>,
    /// One past the highest request PSN seen.
    pub next: Seq,
    /// One past the highest PSN that a reply covers. Above `next` if the mirror lost or delayed requests.
    pub acked: Seq,
    pub settled: Seq,
    /// The newest message's first sighting, start, bytes so far and stated length.
    pub first_ns: u64,
    /// The latest request; on an entry that has had none, the latest reply.
    pub last_ns: u64,
    pub start: Seq,
    pub bytes: u32,
    pub stated_len: u32,
    pub newest: Newest,
    pub flags: Flags,
    pub udp_port: u16,
    pub epoch: Epoch,
    pub dscp: u8,
    /// Of the path MTU, or 0 while unknown.
    pub mtu_log2: u8,
    /// Of the latest ACK latency in nanoseconds.
    pub latency_log2: u8,
    /// Replies that moved `acked`, up to 255.
    pub replies: u8,

    pub queue: Queue,
    pub inbox: Inbox,
    pub origin: Seq,
    pub recovery: Option<Id>,
    /// The storage queue whose commands this flow carries.
    pub storage: Option<Id>,
    /// PSNs skipped less PSNs filled in, wrapping. Only its change over a while means something.
    pub skipped: u16,
    pub sightings_left: u8,
    pub doubt: Doubt,
}

impl Flow {
    pub fn new(path: PathId, qpn: Qpn, epoch: Epoch, time_ns: u64) -> Self {
        Self {
            path,
            qpn,
            peer: None,
            next: Seq::default(),
            acked: Seq::default(),
            settled: Seq::default(),
            first_ns: 0,
            last_ns: time_ns,
            start: Seq::default(),
            bytes: 0,
            stated_len: 0,
            newest: Newest::None,
            flags: Flags::IN_USE,
            udp_port: 0,
            epoch,
            dscp: 0,
            mtu_log2: 0,
            latency_log2: 0,
            replies: 0,
            queue: Queue::default(),
            inbox: Inbox::default(),
            origin: Seq::default(),
            recovery: None,
            storage: None,
            skipped: 0,
            sightings_left: 0,
            doubt: Doubt::None,
        }
    }

    #[inline(always)]
    pub fn is(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    pub fn start_at(&mut self, seq: Seq) {
        (self.origin, self.settled, self.acked, self.next) = (seq, seq, seq, seq);
        self.flags |= Flags::STARTED | Flags::OFF_TRAIL;
    }

    /// Whether it has sent requests whose replies have not been identified.
    #[inline(always)]
    pub fn is_seeking(&self) -> bool {
        self.peer.is_none() && self.flags & (Flags::STARTED | Flags::UNRELIABLE) == Flags::STARTED
    }

    /// Whether replies to this flow are known to reach the tap.
    pub fn replies_are_seen(&self) -> bool {
        self.peer.is_some() && self.is(Flags::REPLIED | Flags::PAIRED_BY_CM)
    }

    /// Every packet of a message but its last carries one path MTU.
    #[inline(always)]
    pub fn learn_mtu(&mut self, packet: &Packet<'_>) {
        let len = packet.payload_len;
        if !packet.opcode.is_last() && len.is_power_of_two() && (256..=4096).contains(&len) {
            self.mtu_log2 = len.trailing_zeros() as u8;
        }
    }

    #[inline(always)]
    pub fn note_latency(&mut self, latency_ns: Option<u64>) {
        self.latency_log2 = latency_ns.map_or(self.latency_log2, |ns| (ns | 1).ilog2() as u8);
    }
}

const _: () = assert!(size_of::<Flow>() == 128 && std::mem::offset_of!(Flow, queue) == 64);
