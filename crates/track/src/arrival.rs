//! Takes any RoCE packet to its flow, and counts it.

use rocetap_wire::{Packet, Transport};

use crate::burst::{Frame, Slot};
use crate::flow::Flags;
use crate::headers::Headers;
use crate::path::{PathId, Window};
use crate::table::{HostsKey, Id};
use crate::{PacketKind, Sink, Tracker};

/// A [`Slot`] in the one form that all but the most orderly packets are tracked in.
pub struct Arrival<'a> {
    pub packet: Packet<'a>,
    pub key: HostsKey,
    pub frame: &'a Frame<'a>,
    pub time_ns: u64,
    pub hash: u64,
    pub guess: Option<Id>,
}

impl<'a, H: Headers<'a>> From<&Slot<'a, H>> for Arrival<'a> {
    #[inline(always)]
    fn from(&Slot { ref headers, frame, time_ns, hash, guess, .. }: &Slot<'a, H>) -> Self {
        Self { packet: headers.packet(), key: headers.key(), frame, time_ns, hash, guess }
    }
}

impl Arrival<'_> {
    /// Where the payload starts in the frame.
    pub fn headers_len(&self) -> usize {
        self.frame.data.len() - self.packet.after_bth.len() + self.packet.opcode.extension_len()
    }
}

impl Tracker {
    #[inline(never)]
    pub(crate) fn track(&mut self, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        if !self.window.holds(arrival.time_ns) {
            self.window = Window::around(arrival.time_ns);
        }
        let opcode = arrival.packet.opcode;
        if !matches!(opcode.transport(), Transport::Reliable | Transport::Unreliable) {
            return self.track_connectionless(arrival, sink);
        }
        let Some(id) = self.entry_for(arrival, sink) else { return };
        let (sight, flow) = if opcode.is_reply() {
            (self.reply(id, arrival, sink), self.flows[id].peer)
        } else {
            (self.request(id, arrival, sink), Some(id))
        };
        let path = self.flows[id].path;
        let Some(sight) = sight else { return self.drop_copy(path) };
        let carries_new_data = matches!(sight, PacketKind::Data | PacketKind::Late);
        self.count_packet(path, arrival, if carries_new_data { arrival.packet.payload_len } else { 0 });
        if let Some(flow) = flow.filter(|&flow| self.flows[flow].is(Flags::SIGHTED)) {
            self.report_sighting(flow, arrival, sight, sink);
        }
    }

    #[inline(always)]
    pub(crate) fn count_packet(&mut self, path: PathId, arrival: &Arrival<'_>, goodput_bytes: u16) {
        let (packet, path) = (&arrival.packet, &mut self.paths[path]);
        path.count(self.window, arrival.time_ns, goodput_bytes);
        self.tally.packets.roce_packets += 1;
        self.tally.packets.goodput_bytes += u64::from(goodput_bytes);
        if packet.congestion_experienced() {
            path.rare.ecn_marked = path.rare.ecn_marked.saturating_add(1);
            path.marked_dscp = Some(packet.dscp());
            self.tally.packets.ecn_marked_packets += 1;
            self.tally.by_dscp[usize::from(packet.dscp())].ecn_marked_packets += 1;
        }
    }

    pub(crate) fn count_disorder(&mut self, path: PathId, sight: PacketKind) {
        let (rare, totals) = (&mut self.paths[path].rare, &mut self.tally.packets);
        let (of_path, total) = match sight {
            PacketKind::Late => (&mut rare.late, &mut totals.late_packets),
            PacketKind::Retransmission => (&mut rare.retransmitted, &mut totals.retransmitted_packets),
            _ => return,
        };
        *of_path = of_path.saturating_add(1);
        *total += 1;
    }
}
