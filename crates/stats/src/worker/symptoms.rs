//! Sums up the [`crate::Symptoms`] that the findings are made from.

use std::collections::VecDeque;

use rocetap_track::{HostPair, Io, IoOp, Memory, Message, NcclKey, Op, Silence, Traffic, reserved};

use super::containers::Pending;
use super::signs::PendingSigns;
use crate::handoff::{
    Congestion, Fault, FaultKey, Faults, Flow, IoClass, IoStall, IoTimes, NCCL_EVENTS, NcclEvent,
    Occurrences, Party, Sending, Span, Symptoms,
};
use crate::{Config, Losses, Split};

/// Faults are kept by flow up to this many rows, then by pair, and at last for the point alone.
const FLOW_ROWS: usize = 1 << 14;
const PAIR_ROWS: usize = 100_000;
/// More than there are kinds of [`Fault`].
const POINT_ROWS: usize = 512;
const CONGESTED_PAIRS: usize = 16_000;
const PORT_ROWS: usize = 1 << 15;
const SENDERS: usize = 1 << 14;
const IO_CLASSES: usize = 1 << 16;
const WAITING_NCCL_EVENTS: usize = 4 * NCCL_EVENTS;

/// A pair is congested while one packet in this many is marked, or draws a CNP.
const MARKED_ONE_IN: u64 = 20;
const CNP_ONE_IN: u64 = 50;
const MIN_SIGNALS: u64 = 4;
/// The messages of a window that are all counted by port. After those, about one in `PORT_SAMPLING` is.
const PORT_MESSAGES: u64 = 1 << 15;
const PORT_SAMPLING: u64 = 32;

pub(super) struct PendingSymptoms {
    packets: u64,
    copies: u64,
    capture_gaps: Occurrences,
    pub faults: Pending<FaultKey, Faults>,
    pub congestion: Pending<HostPair, Congestion>,
    pub port_loads: Pending<(HostPair, u16), u64>,
    pub senders: Pending<Party, Sending>,
    pub io_times: Pending<IoClass, IoTimes>,
    pub signs: PendingSigns,
    pub nccl: VecDeque<(NcclKey, NcclEvent)>,
    nccl_room: usize,
    port_messages: u64,
}

impl PendingSymptoms {
    pub fn new(config: &Config, memory: Memory) -> Self {
        Self {
            packets: 0,
            copies: 0,
            capture_gaps: Occurrences::default(),
            faults: Pending::new(FLOW_ROWS + PAIR_ROWS + POINT_ROWS, memory, config.seed),
            congestion: Pending::new(CONGESTED_PAIRS + 1, memory, config.seed),
            port_loads: Pending::new(PORT_ROWS, memory, config.seed),
            senders: Pending::new(SENDERS, memory, config.seed),
            io_times: Pending::new(IO_CLASSES, memory, config.seed),
            signs: PendingSigns::new(memory, config.seed),
            nccl: reserved(WAITING_NCCL_EVENTS, memory).into(),
            nccl_room: if memory == Memory::Fixed { WAITING_NCCL_EVENTS } else { usize::MAX },
            port_messages: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.faults.is_empty()
            && self.congestion.is_empty()
            && self.port_loads.is_empty()
            && self.senders.is_empty()
            && self.io_times.is_empty()
            && self.signs.is_empty()
            && self.nccl.is_empty()
    }

    /// Whether to hand over ahead of time, before faults lose their pair or NCCL's events their room.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.faults.len() > FLOW_ROWS + PAIR_ROWS / 4 || self.nccl.len() > NCCL_EVENTS
    }

    pub fn nccl(&mut self, key: &NcclKey, event: NcclEvent, losses: &mut Losses) {
        match self.nccl.len() < self.nccl_room {
            true => self.nccl.push_back((*key, event)),
            false => losses.dropped_samples += 1,
        }
    }

    /// Always finds room, with less detail if need be.
    pub fn fault(
        &mut self,
        flow: Flow,
        fault: Fault,
        time_ns: u64,
        (dscp, silence): (Option<u8>, Silence),
        losses: &mut Losses,
    ) {
        let mut add = |spared, flow| {
            let faults = self.faults.row_leaving(spared, &FaultKey { flow, fault })?;
            faults.seen.add(1, Span::at(time_ns));
            faults.dscps |= dscp.map_or(0, |dscp| 1 << dscp);
            faults.silence = silence;
            Some(())
        };
        if add(PAIR_ROWS + POINT_ROWS, flow).or_else(|| add(POINT_ROWS, Flow::any_of(flow.hosts))).is_none() {
            losses.unattributed_samples += 1;
            add(0, Flow::any_of(HostPair::default()));
        }
    }

    #[inline]
    pub fn traffic(&mut self, traffic: &Traffic, losses: &mut Losses) {
        let (counts, span) = (&traffic.counts, Span { start_ns: traffic.start_ns, end_ns: traffic.end_ns });
        self.packets += counts.roce_packets;
        self.copies += counts.duplicate_packets;
        if counts.capture_lost_packets > 0 {
            self.capture_gaps.add(counts.capture_lost_packets, span);
        }
        let signals = counts.ecn_marked_packets.max(counts.cnps);
        if signals < MIN_SIGNALS
            || (counts.ecn_marked_packets * MARKED_ONE_IN).max(counts.cnps * CNP_ONE_IN) < counts.roce_packets
        {
            return;
        }
        let fits = self.congestion.row_leaving(1, &traffic.hosts).is_some();
        losses.unattributed_samples += u64::from(!fits);
        if let Some(congestion) = self.congestion.row(&if fits { traffic.hosts } else { HostPair::default() })
        {
            congestion.signals.add(signals, span);
            congestion.packets += counts.roce_packets;
            congestion.ecn_marked_packets += counts.ecn_marked_packets;
            congestion.cnps += counts.cnps;
        }
    }

    /// `hints` are for the pair's source and its destination.
    #[inline(always)]
    pub fn sent(
        &mut self,
        message: &Message,
        fct_ns: u64,
        fet_bps: u64,
        hints: &mut [[u32; 2]; 2],
        losses: &mut Losses,
    ) {
        if message.bytes < Sending::LEAST_BYTES || message.retransmitted_packets > 0 {
            return;
        }
        let is_read = message.op == Op::Read;
        let (class, ends) =
            (Sending::class(is_read, message.bytes), [&message.hosts.src, &message.hosts.dst]);
        for (hints, receives) in hints.iter_mut().zip([false, true]) {
            let end = usize::from(is_read != receives);
            let party = Party { host: *ends[end], vni: message.hosts.vni, receives };
            match self.senders.hinted_row(&mut hints[end], &party) {
                Some(sending) => {
                    sending.add(message, class, fct_ns, fet_bps);
                    sending.peers[class] |= if receives { 1 << (ends[1 - end].gid()[15] % 32) } else { 0 };
                }
                None => losses.unattributed_samples += 1,
            }
        }
    }

    /// A paused host holds up the requests to it and the replies to it alike.
    #[inline(never)]
    pub fn waited(&mut self, hosts: &HostPair, ack_latency_ns: u64, [hints, _]: &mut [[u32; 2]; 2]) {
        for (hint, host) in hints.iter_mut().zip([&hosts.src, &hosts.dst]) {
            if let Some(sending) =
                self.senders.hinted_row(hint, &Party { host: *host, vni: hosts.vni, receives: false })
            {
                sending.waits.record(ack_latency_ns);
                sending.longest_wait_ns = sending.longest_wait_ns.max(ack_latency_ns);
            }
        }
    }

    /// A message of a pair that has lost packets lately.
    #[inline(never)]
    pub fn load_port(&mut self, message: &Message, losses: &mut Losses) {
        self.port_messages += 1;
        // Scrambled, since QPs often send in a fixed order.
        let weight = match self.port_messages.wrapping_mul(0x9e37_79b9_7f4a_7c15) {
            _ if self.port_messages <= PORT_MESSAGES => 1,
            scrambled if scrambled < u64::MAX / PORT_SAMPLING => PORT_SAMPLING,
            _ => return,
        };
        match self.port_loads.row(&(message.hosts, message.udp_port)) {
            Some(load) => *load += (u64::from(message.bytes >> 10) + 1) * weight,
            None => losses.unattributed_samples += 1,
        }
    }

    pub fn start_window(&mut self) {
        self.port_messages = 0;
    }

    #[inline(always)]
    pub fn io(&mut self, io: &Io, split: &Split, hint: &mut u32, losses: &mut Losses) {
        if io.key.op > IoOp::Write || !io.outcome.is_served() {
            return;
        }
        let class = IoClass::new(&io.key, io.bytes);
        let Some(times) = self.io_times.hinted_row(hint, &class) else {
            return losses.unattributed_samples += 1;
        };
        times.parts.iter_mut().zip(split.parts()).for_each(|(part, ns)| part.record(ns));
        times.span.cover(Span::at(io.start_ns));
        times.qpn = Some(io.qpn);
        if split.storage | split.compute | split.network >= IoStall::LEAST_NS {
            self.signs.io_stall(class, split, io.start_ns, losses);
        }
    }

    pub fn hand_over_sums(&mut self, symptoms: &mut Symptoms) {
        symptoms.copies = std::mem::take(&mut self.copies);
        symptoms.packets = std::mem::take(&mut self.packets);
        symptoms.capture_gaps = std::mem::take(&mut self.capture_gaps);
    }
}
