//! Sends, writes and their ACKs in order, which are nearly all packets of a healthy fabric.
//!
//! Each function here takes a packet whole or leaves everything as it was, for [`Tracker::track`].

use std::hint::cold_path;

use rocetap_wire::{Opcode, Packet, Syndrome, Verb};

use crate::arrival::Arrival;
use crate::burst::Slot;
use crate::flow::{Epoch, Flags, Flow, Newest};
use crate::headers::Headers;
use crate::path::Path;
use crate::segment::{Segment, stated_len};
use crate::table::Id;
use crate::trail::BLOCK;
use crate::{Op, Outcome, Sink, Tracker};

/// Each packet of such a flow is reported.
const SIGHTED: Flags = Flags::WATCHED.union(Flags::TRACED);

#[inline(always)]
fn data_op(opcode: Opcode) -> Option<Op> {
    match opcode.verb() {
        Verb::Send => Some(Op::Send),
        Verb::Write => Some(Op::Write),
        _ => None,
    }
}

impl Flow {
    #[inline(always)]
    fn begin_message(&mut self, packet: &Packet<'_>, time_ns: u64) {
        (self.start, self.first_ns, self.bytes) = (self.next, time_ns, 0);
        (self.stated_len, self.dscp) = (stated_len(packet), packet.dscp());
        self.learn_mtu(packet);
    }

    #[inline(always)]
    fn may_continue(&self, op: Op, time_ns: u64) -> bool {
        self.newest == Newest::Open(op) && time_ns >= self.last_ns
    }

    #[inline(always)]
    fn add_packet(&mut self, op: Op, opcode: Opcode, payload_len: u16, time_ns: u64) {
        self.next = self.next + 1;
        self.bytes = self.bytes.saturating_add(payload_len.into());
        self.last_ns = time_ns;
        self.newest = if opcode.is_last() { Newest::Whole(op) } else { Newest::Open(op) };
    }

    /// Whether the packet with the next PSN must leave a mark for pairing.
    #[inline(always)]
    pub fn is_due_a_mark(&self) -> bool {
        self.peer.is_none() && (self.next.psn().get().is_multiple_of(BLOCK) || self.is(Flags::OFF_TRAIL))
    }

    /// Whether the packet with the next PSN needs no reply, or has been overtaken by it.
    #[inline(always)]
    fn is_answered_already(&self) -> bool {
        self.is(Flags::UNRELIABLE) | (self.acked > self.next)
    }

    #[inline(always)]
    fn is_addressed_by<'a>(&self, path: &Path, headers: &impl Headers<'a>, epoch: Epoch) -> bool {
        self.qpn == headers.packet().qpn
            && self.epoch == epoch
            && path.key == headers.key()
            && headers.hashed_hosts().is_none_or(|hosts| path.hosts == *hosts)
    }
}

impl Tracker {
    /// Takes a data packet that changes nothing beyond one cache line of its flow and one of its path.
    #[inline(always)]
    pub(crate) fn take_orderly_data<'a>(&mut self, slot: &Slot<'a, impl Headers<'a>>) -> Option<()> {
        let (packet, time_ns) = (slot.headers.packet(), slot.time_ns);
        let op = data_op(packet.opcode)?;
        let flow = self.flows.all_mut().get_mut(slot.guess?.position())?;
        let path = self.paths.all_mut().get_mut(flow.path.position())?;
        let is_next = flow.is_addressed_by(path, &slot.headers, self.epoch)
            && flow.flags & (SIGHTED | Flags::STARTED | Flags::UNRELIABLE) == Flags::STARTED
            && flow.next.psn() == packet.psn
            && flow.udp_port == packet.udp_port
            && !flow.is_answered_already()
            && !flow.is_due_a_mark()
            && self.window.holds(time_ns)
            && !packet.congestion_experienced();
        if !is_next {
            return None;
        }
        if packet.opcode.is_first() {
            cold_path();
            let may_be_storage = op == Op::Send
                || flow.is(Flags::FROM_TARGET)
                || (flow.peer.is_none() && self.storage.commands.len() > 0);
            if may_be_storage || flow.newest != Newest::None {
                return None;
            }
            flow.begin_message(&slot.headers.packet(), time_ns);
        } else if !flow.may_continue(op, time_ns) {
            return None;
        }
        flow.add_packet(op, packet.opcode, packet.payload_len, time_ns);
        path.count(self.window, time_ns, packet.payload_len);
        self.tally.packets.roce_packets += 1;
        self.tally.packets.goodput_bytes += u64::from(packet.payload_len);
        Some(())
    }

    /// Takes an ACK of the one message that its flow waits for.
    #[inline(always)]
    pub(crate) fn take_orderly_ack<'a>(
        &mut self,
        slot: &Slot<'a, impl Headers<'a>>,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let (packet, time_ns) = (slot.headers.packet(), slot.time_ns);
        let entry = &self.flows[slot.guess.filter(|_| packet.opcode.verb() == Verb::Acknowledge)?];
        let (id, path) = (entry.peer?, entry.path);
        let is_taken = entry.is_addressed_by(&self.paths[path], &slot.headers, self.epoch)
            && !self.flows[id].is(SIGHTED)
            && self.flows[id].next.psn() == packet.psn.plus(1)
            && packet.syndrome() == Syndrome::Ack
            && self.window.holds(time_ns)
            && !packet.congestion_experienced()
            && self.acknowledge_newest(id, time_ns, sink);
        is_taken.then(|| {
            self.flows[id].flags |= Flags::CONFIRMED;
            self.paths[path].count(self.window, time_ns, 0);
            self.tally.packets.roce_packets += 1;
        })
    }

    /// Takes the packet with the next PSN, if it begins a send or write or continues the newest one.
    #[inline(always)]
    pub(crate) fn extend_newest(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) -> bool {
        let (packet, time_ns) = (&arrival.packet, arrival.time_ns);
        let Some(op) = data_op(packet.opcode) else { return false };
        if packet.opcode.is_first() {
            if self.flows[id].newest != Newest::None {
                self.queue_newest(id, sink);
            }
            self.flows[id].begin_message(packet, time_ns);
        } else if !self.flows[id].may_continue(op, time_ns) {
            return false;
        }
        let flow = &mut self.flows[id];
        let (is_due_a_mark, is_answered) = (flow.is_due_a_mark(), flow.is_answered_already());
        flow.add_packet(op, packet.opcode, packet.payload_len, time_ns);
        if is_due_a_mark {
            self.mark_trail(id, arrival);
        }
        if is_answered && packet.opcode.is_last() {
            self.queue_newest(id, sink);
        }
        true
    }

    /// Completes the newest message, if it is whole and all that the flow waits for.
    #[inline(always)]
    pub(crate) fn acknowledge_newest(&mut self, id: Id, time_ns: u64, sink: &mut impl Sink) -> bool {
        let flow = &mut self.flows[id];
        let alone =
            matches!(flow.newest, Newest::Whole(_)) && !flow.is(Flags::BUSY) && flow.settled == flow.start;
        let Some(mut segment) = Segment::of_newest(flow).filter(|_| alone) else { return false };
        segment.ack_latency_ns = time_ns.checked_sub(segment.tail_ns);
        flow.note_latency(segment.ack_latency_ns);
        (flow.newest, flow.acked, flow.settled) = (Newest::None, flow.next, flow.next);
        flow.flags = (flow.flags | Flags::ANCHORED | Flags::REPLIED) - Flags::MID_REPORTED;
        flow.replies = flow.replies.saturating_add(1);
        self.report(id, &segment, Outcome::Complete, sink);
        true
    }
}
