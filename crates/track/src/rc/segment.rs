//! A run of consecutive PSNs that belong to one message, or that are done with.

use bitflags::bitflags;
use rocetap_wire::{Nak, Packet, Verb};

use super::{Reply, ReplyKind, Seq};
use crate::Op;
use crate::table::{Flags, Flow, Id};

pub(super) const SMALLEST_MTU_LOG2: u8 = 8;
const LARGEST_MTU_LOG2: u8 = 12;
/// No verb moves more; a read that asks for more is refused, and takes no more PSNs than this would.
const LARGEST_MESSAGE: u32 = 1 << 31;

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SegmentFlags: u16 {
        const FIRST = 1;
        const LAST = 1 << 1;
        /// Reported. It stays only to show that its PSNs were seen.
        const DONE = 1 << 2;
        /// It spans PSNs that were given up on.
        const BROKEN = 1 << 3;
        /// The rest of a message that was reported when it stopped waiting.
        const REPORTED = 1 << 4;
        /// A read from before the MTU was known: `end` is the least that it can be.
        const LOOSE = 1 << 5;
        const RESPONDED = 1 << 6;
        const ASKED_AGAIN = 1 << 7;
        /// Asked for again, and its last response has not come since.
        const AWAITS_LAST = 1 << 8;
        /// Its data crossed in more than one packet, or more than once.
        const SEVERAL = 1 << 9;
        /// The capture's order rules its times out.
        const UNTIMED = 1 << 10;
        /// Its responses may be among those that were dropped before pairing.
        const RESPONSES_DROPPED = 1 << 11;
        /// It follows a silence and a hole, so it may begin a new connection on the same QPN.
        const AFTER_SILENCE = 1 << 12;
        /// It begins with a packet that needs a receive buffer, and so can draw an RNR NAK.
        const TAKES_RECEIVE = 1 << 13;
        /// Of a packet that comes again: its flow holds nothing before it.
        const OLDEST = 1 << 14;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub start: Seq,
    pub end: Seq,
    pub bytes: u32,
    /// A write's stated length. For a read, the low bits of its end address, which a repeat shares.
    pub stated: u32,
    pub retransmitted: u32,
    /// Distinct responses seen.
    pub responses: u32,
    /// The upper-layer command that this message carries, or fetches data for.
    pub command: Option<Id>,
    pub op: Op,
    pub flags: SegmentFlags,
    /// In how many retries it was sent again, and the latest of them.
    pub retries: u8,
    pub last_retry: u8,
    /// When its data first and last crossed; a read's request, until there is data.
    pub first_ns: u64,
    pub last_ns: u64,
    /// The latest transmission of its last request packet.
    pub tail_ns: u64,
    pub ack_latency_ns: Option<u64>,
}

pub fn op_of(verb: Verb) -> Op {
    match verb {
        Verb::Write => Op::Write,
        Verb::ReadRequest => Op::Read,
        Verb::Atomic => Op::Atomic,
        Verb::Flush => Op::Flush,
        _ => Op::Send,
    }
}

/// A write's first packet, and a read's request, say how long the message is.
#[inline(always)]
pub fn stated_len(packet: &Packet<'_>) -> u32 {
    match packet.opcode().verb() {
        Verb::Write | Verb::ReadRequest if packet.opcode().is_first() => {
            packet.reth().map_or(0, |reth| reth.len)
        }
        _ => 0,
    }
}

pub fn end_address(packet: &Packet<'_>) -> u32 {
    packet.reth().map_or(0, |reth| (reth.address as u32).wrapping_add(reth.len))
}

fn packets(bytes: u32, mtu_log2: u8) -> u32 {
    bytes.min(LARGEST_MESSAGE).div_ceil(1 << mtu_log2).max(1)
}

impl Segment {
    fn single(op: Op, seq: Seq, time_ns: u64) -> Self {
        Self {
            start: seq,
            end: seq + 1,
            bytes: 0,
            stated: 0,
            retransmitted: 0,
            responses: 0,
            command: None,
            op,
            flags: SegmentFlags::empty(),
            retries: 0,
            last_retry: 0,
            first_ns: time_ns,
            last_ns: time_ns,
            tail_ns: time_ns,
            ack_latency_ns: None,
        }
    }

    #[inline(always)]
    pub fn of_request(packet: &Packet<'_>, seq: Seq, time_ns: u64, mtu_log2: u8) -> Self {
        let mut segment = Self::single(op_of(packet.opcode().verb()), seq, time_ns);
        segment.flags.set(SegmentFlags::FIRST, packet.opcode().is_first());
        segment.flags.set(SegmentFlags::LAST, packet.opcode().is_last());
        match segment.op {
            Op::Send | Op::Write => {
                (segment.bytes, segment.stated) = (packet.payload_len.into(), stated_len(packet))
            }
            Op::Read => {
                (segment.bytes, segment.stated) = (stated_len(packet), end_address(packet));
                segment.end =
                    seq + packets(segment.bytes, if mtu_log2 == 0 { LARGEST_MTU_LOG2 } else { mtu_log2 });
                segment
                    .flags
                    .set(SegmentFlags::LOOSE, mtu_log2 == 0 && segment.bytes > 1 << SMALLEST_MTU_LOG2);
            }
            Op::Atomic => segment.bytes = 8,
            Op::Flush => {}
        }
        segment
    }

    /// The message that the flow holds in its own cache line.
    #[inline(always)]
    pub fn of_newest(flow: &Flow) -> Option<Self> {
        let op = flow.is(Flags::NEWEST).then_some(if flow.is(Flags::NEWEST_SEND) {
            Op::Send
        } else {
            Op::Write
        })?;
        let mut flags = SegmentFlags::FIRST;
        flags.set(SegmentFlags::LAST, flow.is(Flags::NEWEST_WHOLE));
        flags.set(SegmentFlags::SEVERAL, flow.next != flow.start + 1);
        let single = Self::single(op, flow.start, flow.last_ns);
        Some(Self {
            end: flow.next,
            bytes: flow.bytes,
            stated: flow.stated_len,
            flags,
            first_ns: flow.first_ns,
            ..single
        })
    }

    #[inline(always)]
    pub fn is(&self, flags: SegmentFlags) -> bool {
        self.flags.intersects(flags)
    }

    pub fn len(&self) -> u32 {
        self.end.beyond(self.start)
    }

    /// Finished by its own response, where a send or a write is finished by any later reply.
    #[inline(always)]
    pub fn fetches(&self) -> bool {
        !matches!(self.op, Op::Send | Op::Write)
    }

    #[inline(always)]
    pub fn has_all_requests(&self) -> bool {
        self.flags.contains(SegmentFlags::FIRST | SegmentFlags::LAST) && !self.is(SegmentFlags::BROKEN)
    }

    pub fn has_all_responses(&self) -> bool {
        !self.is(SegmentFlags::LOOSE) && self.responses >= self.len()
    }

    /// The furthest that it may reach.
    #[inline]
    pub fn latest_end(&self) -> Seq {
        if self.is(SegmentFlags::LOOSE) {
            self.start + packets(self.bytes, SMALLEST_MTU_LOG2)
        } else {
            self.end
        }
    }

    /// Where it ends by its stated length, which is known for a read and for a write whose start was seen.
    pub fn stated_end(&self, mtu_log2: u8) -> Option<Seq> {
        let len = match self.op {
            Op::Read => self.bytes,
            Op::Write if self.stated > 0 => self.stated,
            _ => return None,
        };
        (mtu_log2 != 0).then(|| self.start + packets(len, mtu_log2))
    }

    /// Whether `later` can be more of the same message.
    pub fn may_continue_in(&self, later: &Self, mtu_log2: u8) -> bool {
        !self.is(SegmentFlags::LAST | SegmentFlags::DONE)
            && !later.is(SegmentFlags::FIRST | SegmentFlags::DONE)
            && self.op == later.op
            && (self.end == later.start || self.stated_end(mtu_log2).is_none_or(|end| later.end <= end))
    }

    /// Whether `reply`, at `seq` inside this segment, can be an answer to it.
    #[inline(always)]
    pub fn admits(&self, seq: Seq, reply: &Reply) -> bool {
        match reply.kind {
            _ if self.is(SegmentFlags::DONE) => true,
            ReplyKind::Ack => !self.fetches() || seq + 1 >= self.end,
            ReplyKind::Nak(nak) => nak != Nak::Rnr || !self.fetches(),
            ReplyKind::AtomicAck => self.op == Op::Atomic,
            ReplyKind::Response { first, last, .. } if self.op != Op::Read => {
                self.fetches() && first && last && reply.len == 0
            }
            // What is asked for again may be any part of it.
            ReplyKind::Response { .. } if self.is(SegmentFlags::ASKED_AGAIN) => true,
            ReplyKind::Response { first: false, .. } => seq != self.start,
            ReplyKind::Response { last, .. } => {
                let psns = self.bytes.div_ceil(reply.len.max(1).into());
                let len_fits = match (last, reply.packets) {
                    (true, 1) => self.bytes == reply.len.into(),
                    (true, packets) => psns == packets,
                    (false, packets) => psns > packets,
                };
                seq == self.start && len_fits
            }
        }
    }

    pub fn absorb(&mut self, later: &Self) {
        self.flags |= later.flags | SegmentFlags::SEVERAL;
        self.flags.set(SegmentFlags::BROKEN, self.is(SegmentFlags::BROKEN) || self.end != later.start);
        self.end = later.end;
        self.bytes = self.bytes.saturating_add(later.bytes);
        self.retransmitted = self.retransmitted.saturating_add(later.retransmitted);
        self.retries = self.retries.max(later.retries);
        self.first_ns = self.first_ns.min(later.first_ns);
        self.last_ns = self.last_ns.max(later.last_ns);
        self.tail_ns = later.tail_ns;
        self.ack_latency_ns = later.ack_latency_ns;
    }

    #[inline(always)]
    pub fn note_data(&mut self, time_ns: u64) {
        self.first_ns = self.first_ns.min(time_ns);
        self.last_ns = self.last_ns.max(time_ns);
    }

    pub fn forget_times(&mut self, now_ns: u64) {
        self.flags |= SegmentFlags::UNTIMED;
        (self.first_ns, self.last_ns, self.tail_ns) = (now_ns, now_ns, now_ns);
    }

    #[inline(always)]
    pub fn fct_ns(&self) -> Option<u64> {
        let timed = self.is(SegmentFlags::SEVERAL) && !matches!(self.op, Op::Atomic | Op::Flush);
        self.last_ns.checked_sub(self.first_ns).filter(|_| timed)
    }
}
