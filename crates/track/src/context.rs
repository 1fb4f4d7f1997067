//! What every part of the tracker borrows: the two tables, the tally, the time, and how to count and report.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use rocetap_wire::{HashKeys, HostPair, Psn};

use crate::arrival::Arrival;
use crate::capture_quality::CaptureHealth;
use crate::clock::Clock;
use crate::table::{Flags, Flows, HostPairId, HostPairs, Id, Millisecond, Stamp};
use crate::watch::TraceBudget;
use crate::{Incident, IncidentKind, PacketKind, PauseFrame, Settings, Sink, Tally, Watch};

const HELD_PAUSES: usize = 1 << 14;

pub struct Context {
    pub settings: Settings,
    pub keys: HashKeys,
    pub flows: Flows,
    pub host_pairs: HostPairs,
    pub capture: CaptureHealth,
    pub clock: Clock,
    pub watch: Arc<Watch>,
    pub traces: TraceBudget,
    pub tally: Tally,
    /// Some VLANs reuse others' addresses.
    pub has_tenants: bool,
    pub has_infiniband: bool,
    /// Those that wait for the packets before them, while these are held.
    pub held_pauses: VecDeque<PauseFrame>,
    /// Those of the current burst, with their times.
    pub arp_replies: ArrayVec<(HostPair, u64), { crate::Tracker::BURST }>,
    /// The time of the latest packet, and its millisecond. Captures step back, so these can too.
    pub now_ns: u64,
    pub millisecond: Millisecond,
    /// The latest stretch of a second or more with no frame.
    pub silence_ns: Range<u64>,
}

/// Adds to a packet counter of a host pair, and to the point's.
macro_rules! count {
    ($cx:expr, $host_pair:expr, $counter:ident, $packets:expr) => {{
        let (packets, counts): (u32, _) = ($packets, &mut $cx.host_pairs[$host_pair].rare);
        counts.$counter = counts.$counter.saturating_add(packets);
        $cx.tally.packets.$counter += u64::from(packets);
    }};
}
pub(crate) use count;

impl Context {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let qp_pairs = settings.table_qp_pairs();
        Ok(Self {
            settings: settings.clone(),
            keys: HashKeys::new(settings.seed),
            flows: Flows::new(2 * qp_pairs, settings.memory)?,
            host_pairs: HostPairs::new(qp_pairs.min(Settings::MAX_HOST_PAIRS as usize), settings.memory)?,
            capture: CaptureHealth::default(),
            clock: Clock::new(settings),
            watch: Arc::default(),
            traces: TraceBudget::default(),
            tally: Tally::default(),
            has_tenants: false,
            has_infiniband: false,
            held_pauses: VecDeque::with_capacity(HELD_PAUSES),
            arp_replies: ArrayVec::new(),
            now_ns: 0,
            millisecond: Millisecond::around(0),
            silence_ns: 0..0,
        })
    }

    #[inline(always)]
    pub fn set_time(&mut self, time_ns: u64) {
        self.now_ns = time_ns;
        if !self.millisecond.holds(time_ns) {
            std::hint::cold_path();
            self.millisecond = Millisecond::around(time_ns);
        }
    }

    /// The hash that the flow table knows an entry by.
    pub fn flow_hash(&self, host_pair: HostPairId, qpn: rocetap_wire::Qpn) -> u32 {
        self.keys.flow(self.host_pairs[host_pair].key, qpn) as u32
    }

    /// The entry that was looked up for a packet, if it is the right one and up to date.
    #[inline(always)]
    pub fn guessed_entry(&self, arrival: &Arrival<'_>) -> Option<Id> {
        let (id, entry) = (arrival.guess?, &self.flows[arrival.guess?]);
        let is_addressed = entry.qpn == arrival.packet.qpn()
            && entry.epoch == self.flows.epoch
            && self.host_pairs[entry.host_pair].carries(arrival);
        is_addressed.then_some(id)
    }

    /// The host pair of a packet. `None` if the packet has been counted as not tracked.
    #[inline(never)]
    pub fn host_pair_for(&mut self, arrival: &Arrival<'_>) -> Option<HostPairId> {
        if self.watch.ignore_others && !self.watch.matches_hosts(&arrival.packet.hosts()) {
            self.tally.frames.ignored_packets += 1;
            return None;
        }
        let host_pair = self.host_pairs.find_or_add(&self.keys, arrival);
        if host_pair.is_none() {
            self.tally.frames.untracked_packets += 1;
            self.tally.packets.roce_packets += 1;
        }
        host_pair
    }

    #[inline(always)]
    pub fn count_packet(&mut self, host_pair: HostPairId, arrival: &Arrival<'_>, goodput_bytes: u16) {
        self.host_pairs[host_pair].count(self.millisecond, arrival.time_ns, goodput_bytes);
        self.tally.packets.roce_packets += 1;
        self.tally.packets.goodput_bytes += u64::from(goodput_bytes);
        if arrival.packet.congestion_experienced() {
            std::hint::cold_path();
            self.host_pairs[host_pair].count_ecn_mark(arrival.packet.dscp(), &mut self.tally);
        }
    }

    /// Reports the held pause frames up to this time, and as many as leave room for another burst's.
    pub fn release_pauses(&mut self, until_ns: u64, sink: &mut impl Sink) {
        let excess = |held: &VecDeque<_>| held.len() + crate::Tracker::BURST > HELD_PAUSES;
        while let Some(frame) =
            self.held_pauses.front().filter(|it| it.time_ns <= until_ns || excess(&self.held_pauses))
        {
            sink.pause(frame);
            self.held_pauses.pop_front();
        }
    }

    pub fn count_out_of_order(&mut self, host_pair: HostPairId, kind: PacketKind) {
        match kind {
            PacketKind::Late => count!(self, host_pair, late_packets, 1),
            PacketKind::Retransmission => count!(self, host_pair, retransmitted_packets, 1),
            _ => {}
        }
    }

    /// A reply has covered PSNs that were not seen.
    pub fn note_capture_gap(&mut self, host_pair: HostPairId, packets: u32) {
        self.host_pairs[host_pair].capture_gap = Stamp::at(self.now_ns);
        self.capture.note_gap(packets, self.now_ns);
    }

    pub fn report_incident(
        &mut self,
        id: Id,
        kind: IncidentKind,
        psn: Psn,
        time_ns: u64,
        sink: &mut impl Sink,
    ) {
        self.traces.start(&mut self.flows[id], self.now_ns);
        let flow = &self.flows[id];
        let (hosts, watched) = (self.host_pairs[flow.host_pair].hosts, flow.is(Flags::WATCHED));
        let (pair_number, qpn, udp_port) = (flow.host_pair.bits(), Some(flow.qpn), Some(flow.udp_port));
        // A QP that is spread over many paths cannot say which of them lost the packet.
        let udp_port = udp_port.filter(|_| !flow.is(Flags::PORT_VARIES));
        let dscp = Some(flow.dscp());
        sink.incident(&Incident { hosts, pair_number, qpn, udp_port, dscp, psn, time_ns, watched, kind });
    }
}
