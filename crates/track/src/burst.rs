//! The packet path. A burst goes through it in stages, and each stage starts to load what the next one
//! reads, so the cache misses of a burst overlap instead of adding up.

use arrayvec::ArrayVec;
use rocetap_wire::{Fault, LinkType, Packet, Parsed, Transport};

use crate::duplicates::fingerprint;
use crate::flow::Flags;
use crate::path::PathId;
use crate::table::{Id, prefetch};
use crate::trail::BLOCK;
use crate::{PauseFrame, SightingKind, Sink, Tracker};

/// Packets between one stage and the next: enough work to cover a load from memory.
const STAGE_GAP: usize = 8;

/// A frame as it was captured, however short.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    pub link: LinkType,
    pub data: &'a [u8],
}

/// A RoCE packet on its way through the stages.
pub struct Arrival<'a> {
    pub packet: Packet<'a>,
    pub time_ns: u64,
    pub frame: &'a Frame<'a>,
    /// Of the hosts and the destination QP.
    pub hash: u64,
    /// The entry with that hash a few packets ago.
    pub guess: Option<Id>,
}

impl Arrival<'_> {
    /// Where the payload starts in the frame.
    pub fn headers_len(&self) -> usize {
        self.frame.data.len() - self.packet.after_bth.len() + self.packet.opcode.extension_len()
    }
}

impl Tracker {
    /// Tracks the frames, and does a bounded share of the ageing that their time makes due.
    pub fn process(&mut self, frames: &[Frame<'_>], sink: &mut impl Sink) {
        for frames in frames.chunks(Self::BURST) {
            let mut burst = ArrayVec::<Arrival<'_>, { Self::BURST }>::new();
            self.parse(frames, &mut burst, sink);
            let end_ns = self.now_ns;
            self.capture.note_packets(burst.len(), end_ns);
            for lead in 0..burst.len() + 2 * STAGE_GAP {
                if let Some(arrival) = burst.get_mut(lead) {
                    self.look_up(arrival);
                }
                if let Some(arrival) = burst.get(lead.wrapping_sub(STAGE_GAP)) {
                    self.prefetch_neighbours(arrival);
                }
                if let Some(arrival) = burst.get(lead.wrapping_sub(2 * STAGE_GAP)) {
                    self.now_ns = arrival.time_ns;
                    self.track(arrival, sink);
                }
            }
            self.idle(end_ns, sink);
        }
    }

    #[inline(always)]
    fn parse<'a>(
        &mut self,
        frames: &'a [Frame<'a>],
        burst: &mut ArrayVec<Arrival<'a>, { Self::BURST }>,
        sink: &mut impl Sink,
    ) {
        let (mut earliest_ns, mut latest_ns) = (u64::MAX, 0);
        for frame in frames {
            let mut time_ns = frame.time_ns;
            let plain =
                if frame.link == LinkType::Ethernet { rocetap_wire::parse_plain(frame.data) } else { None };
            let mut enqueue = |tracker: &Self, packet: Packet<'a>, time_ns| {
                let hash = tracker.flow_hash(&packet.hosts, packet.qpn);
                tracker.flow_index.prefetch(hash as u32);
                burst.push(Arrival { packet, time_ns, frame, hash, guess: None });
            };
            if let Some(packet) = plain {
                enqueue(self, packet, time_ns);
            } else if let Some(packet) = self.parse_unusual(frame, &mut time_ns, sink) {
                enqueue(self, packet, time_ns);
            }
            (earliest_ns, latest_ns) = (earliest_ns.min(time_ns), latest_ns.max(time_ns));
            self.now_ns = time_ns;
        }
        self.tally.frames.frames += frames.len() as u64;
        self.tally.cover((earliest_ns, latest_ns));
    }

    #[inline(never)]
    fn parse_unusual<'a>(
        &mut self,
        frame: &Frame<'a>,
        time_ns: &mut u64,
        sink: &mut impl Sink,
    ) -> Option<Packet<'a>> {
        let (parsed, erspan) = rocetap_wire::parse(frame.link, frame.data);
        if let (Some(clock), Some(timestamp)) =
            (&mut self.mirror_clock, erspan.and_then(|erspan| erspan.timestamp))
        {
            *time_ns = clock.time_ns(timestamp, *time_ns);
        }
        let counts = &mut self.tally.frames;
        match parsed {
            Ok(Parsed::Roce(packet)) => return Some(packet),
            Ok(Parsed::Pause { source, pause }) => {
                counts.pause_frames += 1;
                sink.pause(&PauseFrame { time_ns: *time_ns, source, pause });
            }
            Ok(Parsed::Other) => counts.other_frames += 1,
            Err(fault) => {
                counts.malformed_packets += 1;
                counts.truncated_packets += u64::from(fault == Fault::Truncated);
                counts.too_deep_packets += u64::from(fault == Fault::TooDeep);
            }
        }
        None
    }

    #[inline(always)]
    fn look_up(&self, arrival: &mut Arrival<'_>) {
        arrival.guess = self.flow_index.find(arrival.hash as u32, |_| true);
        match arrival.guess {
            Some(id) => self.flows.prefetch(id),
            None => {
                self.prefetch_trail(&arrival.packet);
                self.paths.prefetch_index(&self.keys, &arrival.packet.hosts);
            }
        }
    }

    /// Loads what an entry points to: its path, the flow that a reply answers, and anything that waits.
    #[inline(always)]
    fn prefetch_neighbours(&self, arrival: &Arrival<'_>) {
        let Some(id) = arrival.guess else {
            self.paths.prefetch_pair(&self.keys, &arrival.packet.hosts);
            return self.prefetch_candidates(&arrival.packet);
        };
        let entry = &self.flows[id];
        self.paths.prefetch(entry.path);
        match entry.peer {
            Some(peer) if arrival.packet.opcode.is_reply() => self.flows.prefetch(peer),
            Some(_) if !entry.is(Flags::BUSY) => {}
            Some(_) => prefetch(&entry.queue),
            None => {
                let packet = &arrival.packet;
                if packet.opcode.is_first() || packet.psn.get().is_multiple_of(BLOCK) {
                    prefetch(&entry.queue);
                    self.prefetch_trail(packet);
                }
            }
        }
    }

    #[inline(always)]
    fn track(&mut self, arrival: &Arrival<'_>, sink: &mut impl Sink) {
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
        let Some(sight) = sight else { return self.count_duplicate(path) };
        let carries_new_data = matches!(sight, SightingKind::Data | SightingKind::Late);
        self.count_packet(path, arrival, if carries_new_data { arrival.packet.payload_len } else { 0 });
        if let Some(flow) = flow.filter(|&flow| self.flows[flow].is(Flags::WATCHED | Flags::TRACED)) {
            self.report_sighting(flow, arrival, sight, sink);
        }
    }

    #[inline(always)]
    pub(crate) fn count_packet(&mut self, path: PathId, arrival: &Arrival<'_>, goodput_bytes: u16) {
        let (packet, path) = (&arrival.packet, &mut self.paths[path]);
        self.recent.remember(fingerprint(arrival.hash, packet), arrival.time_ns);
        path.count(arrival.time_ns, goodput_bytes);
        self.tally.packets.roce_packets += 1;
        self.tally.packets.goodput_bytes += u64::from(goodput_bytes);
        if packet.congestion_experienced() {
            path.rare.ecn_marked = path.rare.ecn_marked.saturating_add(1);
            path.marked_dscp = Some(packet.dscp());
            self.tally.packets.ecn_marked_packets += 1;
            self.tally.by_dscp[usize::from(packet.dscp())].ecn_marked_packets += 1;
        }
    }

    pub(crate) fn count_disorder(&mut self, path: PathId, sight: SightingKind) {
        let (rare, totals) = (&mut self.paths[path].rare, &mut self.tally.packets);
        let (of_path, total) = match sight {
            SightingKind::Late => (&mut rare.late, &mut totals.late_packets),
            SightingKind::Retransmission => (&mut rare.retransmitted, &mut totals.retransmitted_packets),
            _ => return,
        };
        *of_path = of_path.saturating_add(1);
        *total += 1;
    }
}
