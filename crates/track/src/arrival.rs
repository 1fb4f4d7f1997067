//! The general path, which takes any RoCE packet to the parts that it concerns.

use rocetap_wire::{HostsKey, Packet, Syndrome, Transport, Verb};

use crate::capture_quality::Screened;
use crate::connection::track_datagram;
use crate::rc::{Placed, Reply};
use crate::table::{Flags, Id};
use crate::{Frame, PacketKind, Sink, Tracker, watch};

/// A RoCE packet on its way through a burst, whatever it was wrapped in.
pub struct Arrival<'a> {
    pub packet: Packet<'a>,
    pub frame: &'a Frame<'a>,
    pub time_ns: u64,
    pub key: HostsKey,
    /// Of the hosts and the destination QP.
    pub hash: u64,
    /// The entry with that hash a few packets ago.
    pub guess: Option<Id>,
}

impl Arrival<'_> {
    /// Where the payload starts in the frame, as it was captured.
    pub fn headers_len(&self) -> usize {
        self.packet.headers_len_in(self.frame.data) - self.frame.link.pseudo_header_len()
    }
}

impl Tracker {
    #[inline(never)]
    pub(crate) fn track(&mut self, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Screened {
        self.cx.set_time(arrival.time_ns);
        let opcode = arrival.packet.opcode();
        if !matches!(opcode.transport(), Transport::Reliable | Transport::Unreliable) {
            return self.track_connectionless(arrival, sink);
        }
        let Some(id) = self.cx.guessed_entry(arrival).or_else(|| self.connections().entry_for(arrival, sink))
        else {
            return Screened::Track;
        };
        let screened = self.screen(self.cx.flows[id].host_pair, Some(id), arrival, sink);
        if screened != Screened::Track {
            return screened;
        }
        let (kind, flow) = match opcode.is_reply() {
            true => (Some(self.reply(id, arrival, sink)), self.cx.flows[id].peer),
            false => (self.request(id, arrival, sink), Some(id)),
        };
        let host_pair = self.cx.flows[id].host_pair;
        let Some(kind) = kind else {
            self.mirror.recent.forget_current();
            self.count_copy(host_pair, arrival, false);
            return Screened::Copy;
        };
        if kind == PacketKind::Retransmission {
            std::hint::cold_path();
            self.noted.retransmissions |= 1 << self.mirror.recent.nth_of_burst();
        }
        let cx = &mut self.cx;
        let carries_new_data = matches!(kind, PacketKind::Data | PacketKind::Late);
        cx.count_packet(host_pair, arrival, if carries_new_data { arrival.packet.payload_len } else { 0 });
        if let Some(flow) = flow.filter(|&flow| cx.flows[flow].is(Flags::REPORTS_PACKETS)) {
            watch::report_packet(cx, flow, arrival, kind, sink);
        }
        Screened::Track
    }

    /// `None` for a mirror's copy of a request that is held.
    #[inline(always)]
    fn request(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Option<PacketKind> {
        let (packet, flow) = (&arrival.packet, &self.cx.flows[id]);
        let previous_ns = flow.last_ns;
        let is_next = flow.flags & (Flags::STARTED | Flags::JUMPED) == Flags::STARTED
            && flow.next.psn() == packet.psn()
            && flow.udp_port == packet.udp_port;
        let placed = match is_next && self.rc.extend_newest(&mut self.cx, id, arrival, sink) {
            true => Placed::InNewest,
            false => self.unexpected_request(id, arrival, sink)?,
        };
        self.pairing.note_request(&mut self.cx, id, arrival, placed);
        if packet.opcode().is_first() && placed != Placed::Repeated {
            if let Some(initiator) = self.rc.ulp().owner_of_buffer(&self.cx, id, packet) {
                self.connections().pair(id, initiator, sink);
            }
            self.rc.show_to_ulp(&mut self.cx, id, arrival, previous_ns, sink);
            if self.cx.flows[id].peer.is_none() {
                self.connections().pair_by_buffer(id, sink);
            }
        }
        Some(placed.kind())
    }

    #[inline(never)]
    fn unexpected_request(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Option<Placed> {
        self.connections().place_request(id, arrival, sink)
    }

    /// Takes a reply addressed to `entry`.
    #[inline(always)]
    fn reply(&mut self, entry: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) -> PacketKind {
        if let Some(id) = self.cx.flows[entry].peer
            && arrival.packet.opcode().verb() == Verb::Acknowledge
            && arrival.packet.syndrome() == Syndrome::Ack
            && !self.cx.flows[id].is(Flags::JUMPED | Flags::REPLY_STRAYED)
            && self.rc.acknowledge_only_message(&mut self.cx, id, arrival, sink)
        {
            return PacketKind::Ack;
        }
        let Some(mut reply) = Reply::of(arrival) else {
            self.cx.tally.frames.reserved_packets += 1;
            return PacketKind::Ack;
        };
        if let Some(id) = self.cx.flows[entry].peer.filter(|&id| self.cx.flows[id].is(Flags::JUMPED)) {
            self.connections().weigh_jump_by_reply(id, &reply, sink);
        }
        if !self.pairing.believe(&mut self.cx, &mut self.rc, entry, &mut reply) {
            return if arrival.packet.payload_len > 0 { PacketKind::Data } else { PacketKind::Ack };
        }
        if let Some(found) = self.pairing.check(&mut self.cx, &mut self.rc, entry, &reply, sink) {
            self.connections().pair_by_psn(&found, sink);
        }
        let kind = self.rc.see_reply(&mut self.cx, entry, arrival, &mut reply);
        if let PacketKind::Nak(nak) = kind {
            self.pairing.report_nak(&mut self.cx, &mut self.rc, entry, nak, &reply, sink);
        }
        match self.cx.flows[entry].peer {
            Some(id) => self.rc.apply_reply(&mut self.cx, id, &reply, sink),
            None => self.pairing.hold_reply(&mut self.cx, entry, &reply),
        }
        kind
    }

    #[inline(never)]
    fn track_connectionless(&mut self, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Screened {
        let Some(host_pair) = self.cx.host_pair_for(arrival) else { return Screened::Track };
        let screened = self.screen(host_pair, None, arrival, sink);
        if screened != Screened::Track {
            return screened;
        }
        if let Some(message) = track_datagram(&mut self.cx, host_pair, arrival, sink) {
            let connections =
                crate::connection::Connections::new(&mut self.cx, &mut self.rc, &mut self.pairing);
            self.handshakes.take(connections, host_pair, message, sink);
        }
        Screened::Track
    }
}
