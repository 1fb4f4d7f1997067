//! Takes a file's events one by one, and sums up those that are selected a second time, apart from the whole.

use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::RandomState;
use rocetap_track::{
    HostPair, Incident, Io, IoOp, Memory, Message, PacketCounts, PacketKind, Tally, TracedPacket, Traffic,
};

use super::{Breakdown, Selection};
use crate::distribution::sketch::Scratch;
use crate::handoff::{Item, Record, Rows};
use crate::join::Matched;
use crate::worker::{Deltas, Progress};
use crate::{Config, PointStats, Side, Span};

/// As many as four shards' trackers can hold.
const PAIR_NUMBERS: usize = 1 << 23;

#[derive(Clone, Copy)]
struct Known {
    /// Several trackers give the same numbers.
    number: u32,
    /// A bit for each DSCP of its messages, in either direction.
    dscps: u64,
    /// ECN marks and CNPs.
    signals: [u64; 2],
}

/// The selected traffic of one point.
struct Narrowed {
    deltas: Deltas,
    stats: PointStats,
    /// By the lower direction.
    pairs: HashMap<HostPair, Known, RandomState>,
    /// The I/Os that the other side could have shown, less those that it did.
    unmatched_ios: i64,
    side: Option<Side>,
    rows: Rows,
    scratch: Scratch,
}

pub(crate) struct Lens {
    selection: Option<Selection>,
    /// By point, if there is a selection.
    narrowed: Vec<Narrowed>,
    /// By point, if they are wanted.
    pub breakdowns: Vec<Breakdown>,
}

impl Lens {
    pub fn new(config: &Config) -> Self {
        let points = |is_wanted: bool| (0..config.points.len()).filter(move |_| is_wanted);
        Self {
            selection: config.selection.clone(),
            narrowed: points(config.selection.is_some()).map(|point| Narrowed::new(config, point)).collect(),
            breakdowns: points(config.has_breakdown).map(|_| Breakdown::default()).collect(),
        }
    }

    pub fn take(&mut self, point: usize, record: &Record) {
        let Some(selection) = &self.selection else {
            return self.breakdowns[point].take(record);
        };
        let by_qp = match record {
            Record::TracedPacket(traced, ..) if selection.qpn.is_some() => traffic_of(traced),
            _ => None,
        };
        let is_selected = match record {
            Record::Message(it) => selection.holds(point, it.start_ns, &it.hosts, Some(it.qpn)),
            Record::Incident(it, _) => selection.holds(point, it.time_ns, &it.hosts, it.qpn),
            Record::Io(it) => selection.holds(point, it.start_ns, &it.key.hosts, Some(it.qpn)),
            Record::TracedPacket(it, ..) => selection.holds(point, it.time_ns, &it.hosts, Some(it.qpn)),
            Record::Item(when, Item::Traffic(Traffic { hosts, .. })) => {
                selection.holds(point, when.start_ns, hosts, None)
            }
            Record::Item(when, Item::Connection(it)) => {
                selection.holds(point, when.start_ns, &it.hosts, None)
            }
            Record::Item(_, Item::QueueingDelay(_)) if !selection.takes_every_flow() => false,
            Record::Item(when, _) => selection.periods[point].contains(&when.start_ns),
            Record::Sample(..) => false,
        };
        for record in by_qp.iter().chain([record]).filter(|_| is_selected) {
            self.narrowed[point].take(record, selection, point);
            self.breakdowns.get_mut(point).into_iter().for_each(|breakdown| breakdown.take(record));
        }
    }

    pub fn matched(&mut self, matched: &Matched) {
        let Matched { io, compute_point: point, storage_point, .. } = matched;
        if self
            .selection
            .as_ref()
            .is_some_and(|it| !it.holds(*point, io.start_ns, &io.key.hosts, Some(io.qpn)))
        {
            return;
        }
        self.breakdowns.get_mut(*point).into_iter().for_each(|breakdown| breakdown.matched(matched));
        for (index, narrowed) in self.narrowed.iter_mut().enumerate() {
            narrowed.unmatched_ios -= i64::from([*point, *storage_point].contains(&index));
            if index == *point {
                narrowed.deltas.matched(matched);
            }
        }
    }

    pub fn finish(&mut self, whole: &[PointStats]) {
        self.narrowed.iter_mut().zip(whole).for_each(|(narrowed, whole)| narrowed.finish(whole));
    }

    /// Once it is finished, and if there is a selection.
    pub fn points(&self) -> Option<Vec<PointStats>> {
        let point = |it: &Narrowed| it.stats.with_outside_counts(it.unmatched_ios.max(0) as u64, 0);
        self.selection.is_some().then(|| self.narrowed.iter().map(point).collect())
    }
}

/// One packet, as its host pair would count it.
fn traffic_of(traced: &TracedPacket) -> Option<Record> {
    let TracedPacket { hosts, time_ns, kind, .. } = *traced;
    let is_new = matches!(kind, PacketKind::Data | PacketKind::Late);
    let counts = match kind {
        PacketKind::Other => return None,
        // It counts against the sender, and among no packets of the QP.
        PacketKind::Cnp => PacketCounts { cnps: traced.is_reply.into(), ..PacketCounts::default() },
        _ => PacketCounts {
            roce_packets: 1,
            goodput_bytes: if is_new { traced.payload_len.into() } else { 0 },
            retransmitted_packets: (kind == PacketKind::Retransmission).into(),
            late_packets: (kind == PacketKind::Late).into(),
            ecn_marked_packets: traced.is_marked.into(),
            ..PacketCounts::default()
        },
    };
    let traffic = Traffic {
        hosts: if traced.is_reply && kind != PacketKind::Cnp { hosts.reversed() } else { hosts },
        pair_number: 0,
        vlan: None,
        priorities: 0,
        start_ns: time_ns,
        end_ns: time_ns,
        counts,
        peak_bytes_per_ms: 0,
    };
    Some(Record::Item(Span::at(time_ns), Item::Traffic(traffic)))
}

impl Narrowed {
    fn new(config: &Config, point: usize) -> Self {
        Self {
            deltas: Deltas::new(config, point, PAIR_NUMBERS, Memory::Growing, Arc::default()),
            stats: PointStats::new(point, config),
            pairs: HashMap::default(),
            unmatched_ios: 0,
            side: config.points[point].side.filter(|_| config.is_joined(point)),
            rows: Rows::new(Memory::Growing),
            scratch: Scratch::default(),
        }
    }

    /// With the number of this direction.
    fn known(&mut self, hosts: HostPair) -> (&mut Known, u32) {
        let (lower, number) = (hosts.min(hosts.reversed()), 2 * self.pairs.len() as u32);
        let known = self.pairs.entry(lower).or_insert(Known { number, dscps: 0, signals: [0; 2] });
        let number = known.number + u32::from(hosts != lower);
        (known, number)
    }

    fn take(&mut self, record: &Record, selection: &Selection, point: usize) {
        self.stats.trace(record);
        match record {
            Record::Message(message) => {
                let (known, pair_number) = self.known(message.hosts);
                known.dscps |= 1 << message.dscp();
                self.deltas.message(&Message { pair_number, watched: false, ..*message });
            }
            Record::Incident(incident, _) => {
                let pair_number = self.known(incident.hosts).1;
                self.deltas.incident(&Incident { pair_number, watched: false, ..*incident });
            }
            Record::Io(io) => self.io(io),
            Record::Item(when, Item::Traffic(traffic)) => self.traffic(*when, traffic, selection),
            Record::Item(when, Item::Tally(tally, _)) => {
                self.tally(*when, Tally::clone(tally), selection, point)
            }
            Record::Item(_, Item::Pause(frame)) => {
                let frames = &mut self.deltas.totals.tally.frames;
                (frames.frames, frames.pause_frames) = (frames.frames + 1, frames.pause_frames + 1);
                self.deltas.pause(frame);
            }
            Record::Item(_, Item::Connection(connection)) => self.deltas.connection(connection),
            Record::Item(_, Item::QueueingDelay(ns)) => self.deltas.queueing_delay(*ns),
            Record::TracedPacket(..) | Record::Sample(..) => {}
        }
        if self.deltas.is_crowded() {
            self.hand_over();
        }
    }

    fn io(&mut self, io: &Io) {
        let is_offered = io.outcome.is_completed() && matches!(io.key.op, IoOp::Read | IoOp::Write);
        self.unmatched_ios += i64::from(self.side.is_some() && is_offered && io.iol_ns.is_some());
        self.deltas.io_started(&io.key);
        self.deltas.io(io);
    }

    fn traffic(&mut self, when: Span, traffic: &Traffic, selection: &Selection) {
        let (counts, (known, pair_number)) = (&traffic.counts, self.known(traffic.hosts));
        if !selection.takes_every_flow() {
            known.signals = [known.signals[0] + counts.ecn_marked_packets, known.signals[1] + counts.cnps];
            self.deltas.totals.count(&Tally { packets: *counts, ..Tally::default() }, when);
        }
        self.deltas.traffic(&Traffic { pair_number, ..*traffic });
    }

    fn tally(&mut self, when: Span, mut tally: Tally, selection: &Selection, point: usize) {
        // Frames are counted as they are read, which can be long before their packets are tracked.
        let (frames, packets) = (&mut tally.frames, &tally.packets);
        frames.frames =
            packets.roce_packets + packets.duplicate_packets + frames.other_frames + frames.malformed_packets;
        frames.pause_frames = 0;
        let period = &selection.periods[point];
        let confined = |time_ns: u64| time_ns.clamp(period.start, period.end - 1);
        tally.span_ns = tally.span_ns.map(|(start_ns, end_ns)| (confined(start_ns), confined(end_ns)));
        if !selection.takes_every_flow() {
            tally = Tally { frames: tally.frames, span_ns: tally.span_ns, ..Tally::default() };
        }
        self.deltas.totals.count(&tally, when);
    }

    fn hand_over(&mut self) {
        self.deltas.apply_waiting();
        self.deltas.fill(&mut self.rows, &mut { Progress::ALL_TABLES }, 0, usize::MAX);
        self.stats.merge(&self.rows, &mut self.scratch);
        self.rows.clear();
    }

    fn finish(&mut self, whole: &PointStats) {
        self.deltas.finish();
        while !self.deltas.is_empty() {
            self.hand_over();
        }
        let tally = &mut self.deltas.totals.tally;
        // Where a pair uses several classes, its marks cannot be shared out.
        for Known { dscps, signals: [marks, cnps], .. } in
            self.pairs.values().filter(|it| it.dscps.is_power_of_two())
        {
            let counts = &mut tally.by_dscp[dscps.ilog2() as usize];
            (counts.ecn_marked_packets, counts.cnps) =
                (counts.ecn_marked_packets + marks, counts.cnps + cnps);
        }
        tally.take_clocks_of(&whole.totals().tally);
        self.stats.take_totals(&mut self.deltas.totals);
        self.stats.take_hops_of(whole);
    }
}
