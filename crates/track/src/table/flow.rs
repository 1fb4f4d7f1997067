//! One entry of the flow table: what is known about the packets addressed to one QP.
//!
//! Requests to the QP are its *flow*. Replies to it answer the flow of its `peer`, the entry of the QP at
//! the other end; until that is known they wait in its `backlog`.
//!
//! ```text
//!  origin      settled          acked                         next
//!    |  reported  | queue: segments, with holes between | newest |
//! ```
//!
//! A flow whose messages are answered one at a time, in order, never leaves its first cache line.

use bitflags::bitflags;
use rocetap_wire::{Opcode, Packet, Qpn, Verb, cm};

use super::{HostPairId, Id, List};
use crate::pairing::Confidence;
use crate::rc::{Queue, Responses, Seq};

/// A PSN further than this from a flow's window may belong to another connection.
pub const MAX_JUMP: u32 = 1 << 16;

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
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
        /// The current block of PSNs is not in the PSN index.
        const UNINDEXED = 1 << 7;
        const PORT_VARIES = 1 << 8;
        /// The message that continues at `settled` has been reported already.
        const MID_REPORTED = 1 << 9;
        const WATCHED = 1 << 10;
        /// Its packets are reported for a while, after an incident.
        const TRACED = 1 << 11;
        const REPORTS_PACKETS = Self::WATCHED.bits() | Self::TRACED.bits();
        /// Its peer has an upper-layer session, which its requests serve.
        const SERVES_ULP = 1 << 12;
        /// The queue holds something.
        const QUEUED = 1 << 13;
        const FATAL_NAK = 1 << 14;
        /// By the CM.
        const DISCONNECTED = 1 << 15;
        const ENDED = Self::FATAL_NAK.bits() | Self::DISCONNECTED.bits();
        /// The flow holds its newest message itself, if every packet so far was seen once and in order.
        const NEWEST_SEND = 1 << 16;
        const NEWEST_WRITE = 1 << 17;
        /// Through to its last packet.
        const NEWEST_WHOLE = 1 << 18;
        const NEWEST = Self::NEWEST_SEND.bits() | Self::NEWEST_WRITE.bits() | Self::NEWEST_WHOLE.bits();
        /// A request that jumped waits to be confirmed.
        const JUMPED = 1 << 19;
        /// The latest reply fell outside what the flow has sent; and so did the one before.
        const REPLY_STRAYED = 1 << 20;
        const REPLY_STRAYED_AGAIN = 1 << 21;
        const REPLIES_STRAY = Self::REPLY_STRAYED.bits() | Self::REPLY_STRAYED_AGAIN.bits();
        /// A send has come out of sequence, so the flow can draw RNR NAKs.
        const SENDS = 1 << 22;
        /// It was paired by PSN alone where QPs may run in step, so its first replies may be another's.
        const IN_STEP = 1 << 23;
        /// Its own replies may be out of view, since some that were taken for them did not fit.
        const MAY_BE_ORPHANED = 1 << 24;
        /// On a flow that the CM has paired, which is never in doubt, these bits hold [`Flow::patience`] instead.
        const PATIENCE = 0xff << 24;
    }
}

impl Flags {
    /// The newest message as a packet finds it, unless that is its first; empty for other verbs.
    #[inline(always)]
    pub const fn newest_of(opcode: Opcode) -> Self {
        match opcode.verb() {
            Verb::Send => Self::NEWEST_SEND,
            Verb::Write => Self::NEWEST_WRITE,
            _ => Self::empty(),
        }
    }

    /// The same, as the packet leaves it.
    #[inline(always)]
    pub const fn newest_after(opcode: Opcode) -> Self {
        Self::newest_of(opcode).union(if opcode.is_last() { Self::NEWEST_WHOLE } else { Self::empty() })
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

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Flow {
    pub host_pair: HostPairId,
    pub peer: Option<Id>,
    /// One past the highest request PSN seen. It is loaded in one word with the QPN.
    pub next: Seq,
    pub qpn: Qpn,
    /// One past the highest PSN that a reply covers. Above `next` if the mirror lost or delayed requests.
    pub acked: Seq,
    pub settled: Seq,
    /// The newest message's first packet's time, its start, bytes so far and stated length.
    pub first_ns: u64,
    /// The latest request; on an entry that has had none, the latest reply.
    pub last_ns: u64,
    pub start: Seq,
    pub bytes: u32,
    pub stated_len: u32,
    pub flags: Flags,
    pub epoch: Epoch,
    pub udp_port: u16,
    pub traffic_class: u8,
    /// Of the path MTU, or 0 while unknown.
    pub mtu_log2: u8,
    /// Of the latest ACK latency in nanoseconds.
    pub latency_log2: u8,
    /// Replies that moved `acked`, up to 255.
    pub replies: u8,

    pub queue: Queue,
    /// The read responses addressed to this QP, and the replies that wait for it to be paired.
    pub responses: Responses,
    pub backlog: List,
    pub origin: Seq,
    pub recovery: Option<Id>,
    /// The session of the upper-layer protocol whose commands this flow carries.
    pub ulp: Option<Id>,
    /// PSNs skipped less PSNs filled in, wrapping. Only its change over a while means something.
    pub skipped: u16,
    pub traced_packets_left: u8,
    pub confidence: Confidence,
}

impl Flow {
    pub fn new(host_pair: HostPairId, qpn: Qpn, epoch: Epoch, time_ns: u64) -> Self {
        Self {
            host_pair,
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
            flags: Flags::IN_USE,
            udp_port: 0,
            epoch,
            traffic_class: 0,
            mtu_log2: 0,
            latency_log2: 0,
            replies: 0,
            queue: Queue::default(),
            responses: Responses::default(),
            backlog: List::default(),
            origin: Seq::default(),
            recovery: None,
            ulp: None,
            skipped: 0,
            traced_packets_left: 0,
            confidence: Confidence::Sure,
        }
    }

    #[inline(always)]
    pub fn is(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    pub fn start_at(&mut self, seq: Seq) {
        (self.origin, self.settled, self.acked, self.next) = (seq, seq, seq, seq);
        self.flags |= Flags::STARTED | Flags::UNINDEXED;
    }

    /// Whether it has sent requests whose replies have not been identified.
    #[inline(always)]
    pub fn is_unpaired(&self) -> bool {
        self.peer.is_none() && self.flags & (Flags::STARTED | Flags::UNRELIABLE) == Flags::STARTED
    }

    /// Whether a message has yet to be settled.
    #[inline(always)]
    pub fn has_open_messages(&self) -> bool {
        self.is(Flags::QUEUED | Flags::NEWEST)
    }

    /// Whether replies to this flow are known to reach the tap.
    pub fn replies_are_seen(&self) -> bool {
        self.peer.is_some() && self.is(Flags::REPLIED | Flags::PAIRED_BY_CM)
    }

    pub fn dscp(&self) -> u8 {
        self.traffic_class >> 2
    }

    pub fn mtu(&self) -> Option<u16> {
        (self.mtu_log2 > 0).then(|| 1 << self.mtu_log2)
    }

    pub fn patience(&self) -> Option<cm::Patience> {
        let [byte, ..] = self.flags.bits().to_be_bytes();
        (byte > 0 && self.is(Flags::PAIRED_BY_CM))
            .then_some(cm::Patience { retry_limit: byte & 7, timeout_exponent: byte >> 3 })
    }

    pub fn set_paired_by_cm(&mut self, patience: Option<cm::Patience>) {
        let byte = patience.map_or(0, |patience| patience.timeout_exponent << 3 | patience.retry_limit);
        let learnt = Flags::PAIRED_BY_CM | Flags::CONFIRMED | Flags::from_bits_retain(u32::from(byte) << 24);
        self.flags = self.flags.difference(Flags::PATIENCE) | learnt;
    }

    pub fn suspect_orphaned(&mut self) {
        if !self.is(Flags::PAIRED_BY_CM) {
            self.flags |= Flags::MAY_BE_ORPHANED;
        }
    }

    /// Every packet of a message but its last carries one path MTU.
    #[inline(always)]
    pub fn learn_mtu(&mut self, packet: &Packet<'_>) {
        let len = packet.payload_len;
        if !packet.opcode().is_last() && len.is_power_of_two() && (256..=4096).contains(&len) {
            self.mtu_log2 = len.trailing_zeros() as u8;
        }
    }

    #[inline(always)]
    pub fn note_latency(&mut self, latency_ns: Option<u64>) {
        self.latency_log2 = latency_ns.map_or(self.latency_log2, |ns| (ns | 1).ilog2() as u8);
    }
}

const _: () = assert!(size_of::<Flow>() == 128 && std::mem::offset_of!(Flow, queue) == 64);
