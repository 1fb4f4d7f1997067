//! Signs that an MTU is at fault: a large packet that never gets through, or two ends that disagree.

use super::had_gaps;
use super::recovery::SHORTEST_STALL_NS;
use crate::context::Context;
use crate::rc::{Segment, SegmentFlags, Seq, mtu_log2};
use crate::table::{Flags, Id};
use crate::{MtuFault, MtuSign, Op, Sink, StuckPacket};

/// The largest path MTU that a frame of 1,500 bytes holds.
const PLAIN_BYTES: u32 = 1024;
const LARGEST_MTU_LOG2: u8 = 12;
/// Random loss hardly ever takes one packet so often.
const STUCK_RETRIES: u8 = 5;
/// A read that begins within so many PSNs of its QP's first is among the first to try the path.
const FIRST_PSNS: u32 = 32;
/// A little longer than a lap of the sweep.
const ACTIVE_NS: u64 = 2_000_000_000;

/// The retries in a row that began at one PSN, with or without replies between them.
#[derive(Clone, Copy, Default)]
pub struct Repeats {
    seq: Seq,
    retries: u8,
    first_ns: u64,
}

fn report(cx: &Context, id: Id, start_ns: u64, time_ns: u64, fault: MtuFault, sink: &mut impl Sink) {
    let (hosts, qpn) = (cx.host_pairs[cx.flows[id].host_pair].hosts, cx.flows[id].qpn);
    sink.mtu_sign(&MtuSign { hosts, qpn, start_ns, time_ns, fault });
}

impl Repeats {
    /// Takes the first packet of a retry.
    pub fn note(&mut self, cx: &Context, id: Id, again: &Segment, sink: &mut impl Sink) {
        if self.retries == 0 || self.seq != again.start {
            *self = Self { seq: again.start, retries: 0, first_ns: again.first_ns };
        }
        self.retries = self.retries.saturating_add(1);
        let limit = cx.flows[id].patience().map_or(STUCK_RETRIES, |patience| patience.retry_limit);
        if self.retries >= limit.clamp(2, STUCK_RETRIES)
            && again.first_ns.saturating_sub(self.first_ns) >= SHORTEST_STALL_NS
            && let Some(fault) = self.stuck_packet(cx, id, again)
        {
            report(cx, id, self.first_ns, again.first_ns, fault, sink);
        }
    }

    fn stuck_packet(&self, cx: &Context, id: Id, again: &Segment) -> Option<MtuFault> {
        let (flow, mtu) = (&cx.flows[id], Some(1_u16 << mtu_log2(cx, id)).filter(|&mtu| mtu > 1));
        let is_behind_hole = again.is(SegmentFlags::OLDEST)
            && flow.replies_are_seen()
            && flow.acked < again.start
            && !had_gaps(cx, flow, self.first_ns);
        let is_read = again.op == Op::Read;
        let (bytes, packet) = match again.bytes > PLAIN_BYTES {
            true if !is_read => (Some(again.bytes as u16), StuckPacket::Request),
            _ if is_behind_hole => {
                (mtu, StuckPacket::Overtaken { by_bytes: if is_read { 0 } else { again.bytes as u16 } })
            }
            true => {
                let bytes = mtu.map(|mtu| again.bytes.min(mtu.into()) as u16);
                match flow.is(Flags::REPLIED) && flow.acked > again.start {
                    false => (bytes, StuckPacket::Response),
                    true if again.start < flow.origin + FIRST_PSNS => (bytes, StuckPacket::CrossingResponse),
                    true => return None,
                }
            }
            false => return (!is_read).then_some(MtuFault::SmallOneStuck),
        };
        bytes.is_none_or(|bytes| u32::from(bytes) > PLAIN_BYTES).then_some(MtuFault::Stuck { bytes, packet })
    }
}

/// Compares a flow's MTU with its peer's. Only the smaller looks, so a fabric at the largest pays nothing.
#[inline(always)]
pub fn compare_ends(cx: &Context, id: Id, sink: &mut impl Sink) {
    if (1..LARGEST_MTU_LOG2).contains(&cx.flows[id].mtu_log2) {
        compare_with_peer(cx, id, sink);
    }
}

#[inline(never)]
fn compare_with_peer(cx: &Context, id: Id, sink: &mut impl Sink) -> Option<()> {
    let (small, larger) = (&cx.flows[id], cx.flows[id].peer?);
    let large = &cx.flows[larger];
    let (own, peer) = (large.mtu()?, small.mtu()?);
    let is_sure = (small.is(Flags::CONFIRMED) || large.is(Flags::CONFIRMED))
        && !(small.may_be_crosswise() || large.may_be_crosswise());
    let (time_ns, is_refused) =
        (large.last_ns.max(small.last_ns), (small.flags | large.flags).contains(Flags::FATAL_NAK));
    (own > peer && is_sure && (is_refused || cx.now_ns.saturating_sub(time_ns) < ACTIVE_NS))
        .then(|| report(cx, larger, time_ns, time_ns, MtuFault::Differs { own, peer, is_refused }, sink))
}
