//! Sends, writes and their ACKs in order, which are nearly all packets of a healthy fabric.
//!
//! A packet is taken whole, or everything is left as it was for [`Tracker::track`], which shares the same steps.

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

    /// Apart, so that the other packets of a message do not decode what only the first needs.
    #[inline(never)]
    fn begin_message_of<'a>(&mut self, slot: &Slot<'a, impl Headers<'a>>) {
        self.begin_message(&slot.headers.packet(), slot.time_ns);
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
        if self.peer.is_some() {
            return false;
        }
        cold_path();
        self.next.psn().get().is_multiple_of(BLOCK) || self.is(Flags::OFF_TRAIL)
    }

    /// Whether the packet with the next PSN needs no reply, or has been overtaken by it.
    #[inline(always)]
    fn is_answered_already(&self) -> bool {
        self.is(Flags::UNRELIABLE) | (self.acked > self.next)
    }

    /// Settles the newest message, if it is whole and all that the flow waits for.
    #[inline(always)]
    fn take_acknowledged(&mut self, time_ns: u64) -> Option<Segment> {
        let alone =
            matches!(self.newest, Newest::Whole(_)) && !self.is(Flags::BUSY) && self.settled == self.start;
        let mut segment = Segment::of_newest(self).filter(|_| alone)?;
        segment.ack_latency_ns = time_ns.checked_sub(segment.tail_ns);
        self.note_latency(segment.ack_latency_ns);
        (self.newest, self.acked, self.settled) = (Newest::None, self.next, self.next);
        self.flags = (self.flags | Flags::ANCHORED | Flags::REPLIED) - Flags::MID_REPORTED;
        self.replies = self.replies.saturating_add(1);
        Some(segment)
    }

    #[inline(always)]
    fn is_addressed_by<'a>(&self, path: &Path, slot: &Slot<'a, impl Headers<'a>>, epoch: Epoch) -> bool {
        let headers = &slot.headers;
        self.qpn == slot.qpn
            && self.epoch == epoch
            && path.key == headers.key()
            && headers.hashed_hosts().is_none_or(|hosts| path.hosts == *hosts)
    }
}

impl Tracker {
    /// Takes a data packet that changes nothing beyond one cache line of its flow and one of its path. The
    /// caller adds it to the tally.
    #[inline(always)]
    pub(crate) fn take_orderly_data<'a>(&mut self, slot: &Slot<'a, impl Headers<'a>>) -> Option<()> {
        // Each field is decoded where it is used, since there are too few registers to hold them all.
        let packet = || slot.headers.packet();
        let (opcode, op) = (packet().opcode, data_op(packet().opcode)?);
        let flow = self.flows.all_mut().get_mut(slot.guess?.position())?;
        let path = self.paths.all_mut().get_mut(flow.path.position())?;
        let is_next = flow.is_addressed_by(path, slot, self.epoch)
            && flow.flags & (Flags::SIGHTED | Flags::STARTED | Flags::UNRELIABLE) == Flags::STARTED
            && flow.udp_port == packet().udp_port
            && !packet().congestion_experienced()
            && flow.next.psn() == packet().psn
            && !flow.is_answered_already()
            && !flow.is_due_a_mark()
            && self.window.holds(slot.time_ns);
        if !is_next {
            return None;
        }
        if opcode.is_first() {
            cold_path();
            let may_be_storage = op == Op::Send
                || flow.is(Flags::FROM_TARGET)
                || (flow.peer.is_none() && self.storage.commands.len() > 0);
            if may_be_storage || flow.newest != Newest::None {
                return None;
            }
            flow.begin_message_of(slot);
        } else if !flow.may_continue(op, slot.time_ns) {
            return None;
        }
        flow.add_packet(op, opcode, packet().payload_len, slot.time_ns);
        path.count(self.window, slot.time_ns, packet().payload_len);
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
        let is_taken = entry.is_addressed_by(&self.paths[path], slot, self.epoch)
            && !self.flows[id].is(Flags::SIGHTED)
            && self.flows[id].next.psn() == packet.psn.plus(1)
            && packet.syndrome() == Syndrome::Ack
            && self.window.holds(time_ns)
            && !packet.congestion_experienced();
        let segment = is_taken.then(|| self.flows[id].take_acknowledged(time_ns))??;
        self.flows[id].flags |= Flags::CONFIRMED;
        self.paths[path].count(self.window, time_ns, 0);
        self.tally.packets.roce_packets += 1;
        // The flow's own path has not been loaded.
        sink.message(&self.message(id, packet.hosts.reversed(), &segment, Outcome::Complete));
        Some(())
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
        let segment = self.flows[id].take_acknowledged(time_ns);
        segment.inspect(|segment| self.report(id, segment, Outcome::Complete, sink)).is_some()
    }
}
