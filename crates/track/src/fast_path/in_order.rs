//! Packets in order on a known flow, which are nearly all packets of a healthy fabric.
//!
//! A packet is taken whole, or everything is left as it was for the general path. tests/fast_path.rs holds the
//! two to the same results.

use std::hint::cold_path;

use rocetap_wire::{Opcode, Packet, Syndrome, Transport, Verb};

use crate::Sink;
use crate::arrival::Arrival;
use crate::context::Context;
use crate::rc::Rc;
use crate::table::{Flags, Flow, Id};

/// How much of its flow a packet needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    InFirstLine,
    Deeper,
}

/// Of these, a flow that takes a request here has only the first.
const TESTED: Flags =
    Flags::STARTED.union(Flags::UNRELIABLE).union(Flags::REPORTS_PACKETS).union(Flags::JUMPED);

/// What a packet does to the newest message.
#[derive(Clone, Copy)]
struct Step {
    /// The flags that let it continue that message; an impossible set if it continues none.
    needs: Flags,
    /// Empty unless it belongs to a reliable send or write.
    adds: Flags,
}

static STEPS: [Step; 256] = {
    let mut steps = [Step { needs: Flags::all(), adds: Flags::empty() }; 256];
    let mut index = 0;
    while index < steps.len() {
        let opcode = Opcode(index as u8);
        if matches!(opcode.transport(), Transport::Reliable) && !Flags::newest_of(opcode).is_empty() {
            steps[index].adds = Flags::newest_after(opcode);
            if !opcode.is_first() {
                steps[index].needs = Flags::newest_of(opcode).union(Flags::STARTED);
            }
        }
        index += 1;
    }
    steps
};

impl Flow {
    #[inline(always)]
    pub(super) fn is_continued_by(&self, packet: &Packet<'_>) -> bool {
        self.flags & (TESTED | Flags::NEWEST) == STEPS[usize::from(packet.opcode().0)].needs
            && packet.is_at(self.qpn, self.next.bits())
    }

    /// Whether neither a reply nor the PSN index has to hear of the request with the next PSN.
    #[inline(always)]
    fn goes_on_unnoticed(&self) -> bool {
        self.next >= self.acked && !self.needs_indexing(self.next.psn())
    }
}

#[inline(always)]
pub fn may_continue(packet: &Packet<'_>) -> bool {
    STEPS[usize::from(packet.opcode().0)].needs != Flags::all()
}

/// Takes the later packets of sends and writes, from `start` up to the first other packet, whose place it
/// returns. Each touches one cache line of its flow and one of its host pair. All must lie in `cx.millisecond`.
///
/// It calls nothing, so that all that it needs stays in registers.
#[inline(never)]
pub fn continue_messages(
    cx: &mut Context,
    burst: &[Arrival<'_>],
    start: usize,
    meanwhile: impl Fn(usize),
) -> usize {
    let (mut nth, mut goodput_bytes) = (start, 0);
    while let Some(arrival) = burst.get(nth) {
        meanwhile(nth);
        if continue_message(cx, arrival).is_none() {
            break;
        }
        goodput_bytes += u64::from(arrival.packet.payload_len);
        nth += 1;
    }
    cx.tally.packets.roce_packets += (nth - start) as u64;
    cx.tally.packets.goodput_bytes += goodput_bytes;
    nth
}

#[inline(always)]
fn continue_message(cx: &mut Context, arrival: &Arrival<'_>) -> Option<()> {
    let (packet, epoch) = (&arrival.packet, cx.flows.epoch);
    let flow = cx.flows.get_mut(arrival.guess).filter(|flow| flow.is_continued_by(packet))?;
    if flow.epoch != epoch || !flow.goes_on_unnoticed() {
        return None;
    }
    let (host_pair, time_ns) = (cx.host_pairs.get_mut(flow.host_pair)?, arrival.time_ns);
    if !host_pair.carries(arrival) || time_ns < flow.last_ns {
        return None;
    }
    if flow.udp_port != packet.udp_port {
        cold_path();
        flow.is(Flags::PORT_VARIES).then(|| flow.adopt_headers(packet))?;
    }
    flow.add_to_newest(STEPS[usize::from(packet.opcode().0)].adds, packet.payload_len, time_ns);
    host_pair.count(cx.millisecond, time_ns, packet.payload_len);
    if packet.congestion_experienced() {
        cold_path();
        host_pair.count_ecn_mark(packet.dscp(), &mut cx.tally);
    }
    Some(())
}

/// Offers a packet and its entry to `take`, and counts it if it is taken.
#[inline(always)]
fn offer(
    cx: &mut Context,
    arrival: &Arrival<'_>,
    goodput_bytes: u16,
    take: impl FnOnce(&mut Context, Id) -> Option<Taken>,
) -> Option<Taken> {
    cx.set_time(arrival.time_ns);
    let entry = cx.guessed_entry(arrival)?;
    let host_pair = cx.flows[entry].host_pair;
    let taken = take(cx, entry)?;
    cx.count_packet(host_pair, arrival, goodput_bytes);
    Some(taken)
}

/// Takes the first packet of a send or a write, or a read request.
#[inline(never)]
pub fn begin_message(
    cx: &mut Context,
    rc: &mut Rc,
    arrival: &Arrival<'_>,
    sink: &mut impl Sink,
) -> Option<Taken> {
    let packet = &arrival.packet;
    offer(cx, arrival, packet.payload_len, |cx, id| {
        let (flow, adds) = (&cx.flows[id], STEPS[usize::from(packet.opcode().0)].adds);
        let is_next = packet.opcode().is_first()
            && flow.flags & TESTED == Flags::STARTED
            && packet.is_at(flow.qpn, flow.next.bits()) && flow.goes_on_unnoticed()
            && (flow.udp_port == packet.udp_port || flow.is(Flags::PORT_VARIES))
            // The memory that an unpaired flow names can pair it.
            && (flow.peer.is_some() || (rc.ulp().pool_use().0 == 0 && !adds.is_empty() && !rc.nccl().is_in_use()));
        if !is_next {
            return None;
        }
        let (is_deeper, previous_ns) = (flow.is(Flags::NEWEST) || adds.is_empty(), flow.last_ns);
        if !adds.is_empty() {
            rc.begin_newest(cx, id, arrival, sink).add_to_newest(adds, packet.payload_len, arrival.time_ns);
        } else if !(packet.opcode().verb() == Verb::ReadRequest && rc.take_next_read(cx, id, arrival, sink)) {
            return None;
        }
        Some(if rc.show_to_ulp(cx, id, arrival, previous_ns, sink) || is_deeper {
            Taken::Deeper
        } else {
            Taken::InFirstLine
        })
    })
}

/// The flow that an entry's replies answer, unless each of its packets has to be reported or weighed against a jump.
#[inline(always)]
fn answered(cx: &Context, entry: Id) -> Option<Id> {
    const GENERAL: Flags = Flags::REPORTS_PACKETS.union(Flags::JUMPED).union(Flags::REPLY_STRAYED);
    cx.flows[entry].peer.filter(|&id| !cx.flows[id].is(GENERAL))
}

#[inline(never)]
pub fn take_ack(cx: &mut Context, rc: &mut Rc, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Option<Taken> {
    offer(cx, arrival, 0, |cx, entry| {
        let id = answered(cx, entry).filter(|_| arrival.packet.syndrome() == Syndrome::Ack)?;
        match rc.acknowledge_only_message(cx, id, arrival, sink) {
            true => Some(Taken::InFirstLine),
            false => rc.take_next_ack(cx, id, arrival, sink).then_some(Taken::Deeper),
        }
    })
}

#[inline(never)]
pub fn take_response(
    cx: &mut Context,
    rc: &mut Rc,
    arrival: &Arrival<'_>,
    sink: &mut impl Sink,
) -> Option<Taken> {
    offer(cx, arrival, arrival.packet.payload_len, |cx, entry| {
        rc.take_next_response(cx, entry, answered(cx, entry)?, arrival, sink).then_some(Taken::Deeper)
    })
}
