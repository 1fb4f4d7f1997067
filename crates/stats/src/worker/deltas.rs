//! All the tables of one worker: how an event reaches them, and how their rows leave.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rocetap_track::{
    Connection, ConnectionEvent, Hang, Incident, IncidentKind, Io, IoKey, LinkSample, Memory, Message,
    MtuSign, NcclKey, Op, Outcome, PacketKind, PauseFrame, Silence, TracedPacket, Traffic, reserved,
};

use super::containers::Sketches;
use super::ios::Ios;
use super::pairs::Pairs;
use super::pauses::Pauses;
use super::qps::{NO_GUESS, Qps};
use super::symptoms::PendingSymptoms;
use super::totals::TotalsDelta;
use crate::handoff::{Fault, Flow, NCCL_EVENT_WEIGHT, NcclEvent, Quota, ROW_WEIGHT, Rows, Signals};
use crate::join::Matched;
use crate::tables::Present;
use crate::{Activity, Config, Source};

/// Messages wait until there are this many, so that their cache misses overlap.
const BATCH: usize = 64;
/// How many messages ahead their QPs are fetched. Fetching those of a whole batch at once is slower.
const LOOKAHEAD: usize = 8;
/// The sketch pool's blocks, 72 bytes each: so many, and so many more for each pair number.
const BASE_BLOCKS: usize = 1 << 19;
const BLOCKS_PER_PAIR: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Table {
    Pairs,
    IoSeries,
    Faults,
    Nccl,
    Qps,
    IoTails,
    Signs,
    Congestion,
    PortLoads,
    Senders,
    IoTimes,
    PauseRuns,
}

/// How far the filling of one hand-over has come.
pub(crate) struct Progress {
    /// The tables that are left.
    tables: &'static [Table],
    /// What the first of them has put in.
    weight: usize,
}

impl Progress {
    const TABLES: &[Table] = {
        use Table::*;
        &[
            Pairs, IoSeries, Faults, Nccl, Qps, IoTails, Signs, Congestion, PortLoads, Senders, IoTimes,
            PauseRuns,
        ]
    };
    pub const ALL_TABLES: Self = Self { tables: Self::TABLES, weight: 0 };
    pub const SENDERS: Self = Self { tables: &[Table::Senders], weight: 0 };
    /// The tables that can make a worker crowded.
    pub const CROWDED_TABLES: Self = Self { tables: Self::TABLES.split_at(4).0, weight: 0 };
}

pub(crate) struct Deltas {
    pub totals: Box<TotalsDelta>,
    waiting: Vec<Message>,
    pairs: Pairs,
    qps: Qps,
    ios: Ios,
    pauses: Pauses,
    symptoms: PendingSymptoms,
    sketches: Sketches,
    signals: Arc<Signals>,
    /// The watch list that the waiting messages were tracked under.
    watch_list: u32,
    /// As the signal was when the latest batch began.
    is_pausing: bool,
    source: Source,
    idle_ns: u64,
    window_start_ns: u64,
}

impl Deltas {
    pub fn new(
        config: &Config,
        point: usize,
        pair_numbers: usize,
        memory: Memory,
        signals: Arc<Signals>,
    ) -> Self {
        Self {
            totals: TotalsDelta::new(config, memory),
            waiting: reserved(BATCH, Memory::Fixed),
            pairs: Pairs::new(pair_numbers, memory),
            qps: Qps::new(config, memory),
            ios: Ios::new(config, point, memory),
            pauses: Pauses::new(config.points[point].link_bps, memory, config.seed),
            symptoms: PendingSymptoms::new(config, memory),
            sketches: Sketches::new(BASE_BLOCKS + BLOCKS_PER_PAIR * pair_numbers, memory),
            watch_list: signals.watch_list.load(Relaxed),
            is_pausing: false,
            signals,
            source: config.source,
            idle_ns: config.limits.idle_ns,
            window_start_ns: 0,
        }
    }

    /// Call it before an event that is watched.
    pub fn follow_watch_list(&mut self) {
        let latest = self.signals.watch_list.load(Relaxed);
        if latest != self.watch_list {
            self.apply_messages();
            self.watch_list = latest;
        }
    }

    #[inline(always)]
    pub fn message(&mut self, message: &Message) {
        self.pairs.prefetch(message.pair_number);
        self.waiting.push(*message);
        if self.waiting.len() >= BATCH {
            self.apply_messages();
        }
    }

    /// Adds up the messages and I/Os that wait for their batches to fill.
    pub fn apply_waiting(&mut self) {
        self.apply_messages();
        self.ios.apply(&mut self.sketches, &mut self.symptoms, &mut self.totals.losses);
    }

    #[inline(never)]
    fn apply_messages(&mut self) {
        let mut waiting = std::mem::take(&mut self.waiting);
        self.apply_batch(&waiting);
        waiting.clear();
        self.waiting = waiting;
    }

    #[inline(never)]
    fn apply_batch(&mut self, messages: &[Message]) {
        let mut guesses = [NO_GUESS; LOOKAHEAD];
        for (guess, message) in guesses.iter_mut().zip(messages) {
            *guess = self.guess(message);
        }
        self.is_pausing = self.signals.is_pausing.load(Relaxed);
        for (index, message) in messages.iter().enumerate() {
            let guess = guesses[index % LOOKAHEAD];
            if let Some(later) = messages.get(index + LOOKAHEAD) {
                guesses[index % LOOKAHEAD] = self.guess(later);
            }
            // The two usual shapes each get a copy of `apply` in which its tests are settled.
            match (message.outcome, message.fct_ns, message.op) {
                (Outcome::Complete, Some(ns @ 1..), Op::Send | Op::Write | Op::Read) => {
                    self.apply(message, guess, Outcome::Complete, Some(ns));
                }
                (Outcome::Complete, None, _) => self.apply(message, guess, Outcome::Complete, None),
                _ => self.apply_unusual(message, guess),
            }
        }
    }

    /// Where the message's QP probably is. Starts to load what its pair's slot leads to.
    #[inline(always)]
    fn guess(&self, message: &Message) -> usize {
        self.pairs.peek(message, &self.sketches).map_or(NO_GUESS, |listed| self.qps.guess(listed, message))
    }

    #[inline(never)]
    fn apply_unusual(&mut self, message: &Message, guess: usize) {
        if message.outcome == Outcome::Failed {
            let losses = &mut self.totals.losses;
            self.symptoms.fault(
                Flow::of(message),
                Fault::FailedMessage,
                message.start_ns,
                Default::default(),
                losses,
            );
        }
        let is_timed = message.outcome == Outcome::Complete && message.op <= Op::Read;
        self.apply(message, guess, message.outcome, message.fct_ns.filter(|_| is_timed));
    }

    #[inline(always)]
    fn apply(&mut self, message: &Message, guess: usize, outcome: Outcome, fct_ns: Option<u64>) {
        let Self { totals, pairs, qps, symptoms, sketches, .. } = self;
        let measures = totals.message(message, outcome, fct_ns);
        let losses = &mut totals.losses;
        let Some(slot) = pairs.message(message, &measures, sketches, losses) else { return };
        if message.watched {
            std::hint::cold_path();
            slot.watch(self.watch_list);
        }
        if let (Some(fct), Some(fet)) = (measures.fct, measures.fet) {
            symptoms.sent(message, fct.value, fet.value, &mut slot.sender_hints, losses);
        }
        qps.message(&mut slot.listed, (message, &measures), guess, self.watch_list, losses);
        if self.is_pausing
            && let Some(ns) = message.ack_latency_ns
        {
            symptoms.waited(&message.hosts, ns, &mut slot.sender_hints);
        }
        if slot.is_lossy && slot.is_faulty(message.start_ns) {
            symptoms.load_port(message, losses);
        }
    }

    /// Returns whether it belongs in its QP's trace.
    pub fn incident(&mut self, incident: &Incident) -> bool {
        // Which QPs are listed, and from when on, depends on the order of events.
        self.apply_messages();
        let Incident { hosts, qpn, udp_port, dscp, time_ns, kind, .. } = *incident;
        let TotalsDelta { events, timeline, losses, .. } = &mut *self.totals;
        events.count_incidents(kind, 1);
        if let Some(timeline) = timeline {
            timeline.step(time_ns).activity.0 += &Activity::of_incident(kind);
        }
        let (fault, silence) = match kind {
            IncidentKind::Unanswered { retries, silence } => (Fault::Unanswered { retries }, silence),
            _ => (Fault::Incident(kind), Silence::default()),
        };
        self.symptoms.fault(Flow { hosts, qpn, udp_port }, fault, time_ns, (dscp, silence), losses);

        let mut unlisted = Default::default();
        let listed = match self.pairs.claim(incident.pair_number, &hosts) {
            None => &mut unlisted,
            Some(place) => {
                self.pairs.fault(place, time_ns);
                let slot = self.pairs.slot(place);
                slot.is_lossy |= fault.is_loss();
                if incident.watched {
                    slot.watch(self.watch_list);
                }
                &mut slot.listed
            }
        };
        let is_drawn = matches!(kind, IncidentKind::Nak { .. }) || kind.is_timeout();
        self.qps.incident(listed, incident, is_drawn, self.watch_list, losses)
    }

    /// Returns `false` if there is no room.
    #[inline]
    pub fn traffic(&mut self, traffic: &Traffic) -> bool {
        let Some(place) = self.pairs.claim(traffic.pair_number, &traffic.hosts) else { return false };
        self.pairs.traffic(place, traffic);
        self.symptoms.traffic(traffic, &mut self.totals.losses);
        true
    }

    pub fn connection(&mut self, connection: &Connection) {
        self.totals.connections.count(connection.event);
        if let ConnectionEvent::Accepted { setup_ns: Some(ns) } = connection.event {
            self.totals.connection_setup.record(ns);
        }
        self.symptoms.signs.connection(connection, &mut self.totals.losses);
    }

    pub fn hang(&mut self, hang: &Hang) {
        self.symptoms.signs.hang(hang, &mut self.totals.losses);
    }

    #[inline(never)]
    pub fn nccl(&mut self, key: &NcclKey, event: NcclEvent) {
        self.symptoms.nccl(key, event, &mut self.totals.losses);
    }

    pub fn mtu_sign(&mut self, sign: &MtuSign) {
        self.symptoms.signs.mtu(sign, &mut self.totals.losses);
    }

    pub fn link_sample(&mut self, sample: &LinkSample) {
        self.symptoms.signs.link(sample);
    }

    #[inline]
    pub fn queueing_delay(&mut self, delay_ns: u64) {
        self.totals.queueing_delay.record(delay_ns);
    }

    pub fn pause(&mut self, frame: &PauseFrame) {
        if let Some(timeline) = &mut self.totals.timeline {
            timeline.step(frame.time_ns).pause_frames += 1;
        }
        if self.pauses.frame(frame, &mut self.totals) && !self.signals.is_pausing.load(Relaxed) {
            self.apply_messages();
            self.signals.is_pausing.store(true, Relaxed);
        }
    }

    #[inline(never)]
    pub fn io_started(&mut self, key: &IoKey) {
        self.ios.start(key);
    }

    #[inline(never)]
    pub fn io(&mut self, io: &Io) {
        if let Some(timeline) = &mut self.totals.timeline {
            timeline.io(io);
        }
        if self.ios.end(io) {
            self.ios.apply(&mut self.sketches, &mut self.symptoms, &mut self.totals.losses);
        }
    }

    /// An I/O that both sides have shown. These are the deltas of the compute side's point.
    pub fn matched(&mut self, matched: &Matched) {
        self.ios.matched(matched, &mut self.sketches, &mut self.totals.losses);
        if let Some(split) = &matched.judged {
            self.symptoms.io(&matched.io, split, &mut 0, &mut self.totals.losses);
        }
    }

    /// Returns whether its QP has a trace.
    pub fn traced_packet(&mut self, traced: &TracedPacket) -> bool {
        !matches!(traced.kind, PacketKind::Cnp | PacketKind::Other)
            && self.qps.traced_packet(traced, self.watch_list, &mut self.totals.losses)
    }

    /// Whether room is so short that rows should be handed over ahead of their time.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.sketches.is_crowded() || self.pairs.is_crowded() || self.symptoms.is_crowded()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
            && !(self.pairs.has_changes() || self.qps.has_changes() || self.ios.has_changes())
            && self.symptoms.is_empty()
            && self.pauses.long_runs.is_empty()
    }

    /// Does a bounded share of the expiry that is due.
    pub fn age(&mut self, now_ns: u64) {
        if now_ns.abs_diff(self.window_start_ns) >= self.source.window_ns() {
            self.window_start_ns = now_ns;
            self.symptoms.start_window();
        }
        self.pauses.expire(now_ns, &mut self.totals.pauses);
        if self.source == Source::Live {
            self.follow_watch_list();
            let present = self.present(now_ns);
            self.qps.expire(present, &mut self.pairs);
            self.ios.expire(present);
        }
    }

    fn present(&self, now_ns: u64) -> Present {
        Present::new(self.source, now_ns, self.idle_ns, self.watch_list)
    }

    pub fn finish(&mut self) {
        self.apply_waiting();
        self.pauses.finish(&mut self.totals.pauses);
    }

    /// Moves about `effort` of weight to `rows`. Returns whether they are ready to be handed over.
    pub fn fill(&mut self, rows: &mut Rows, progress: &mut Progress, now_ns: u64, mut effort: usize) -> bool {
        while let [table, rest @ ..] = progress.tables {
            let quota = self.quota(*table);
            while progress.weight < quota {
                if effort == 0 {
                    return false;
                }
                let Some(weight) = self.hand_over_one(*table, progress.weight, now_ns, rows) else { break };
                progress.weight += weight;
                effort = effort.saturating_sub(weight);
            }
            *progress = Progress { tables: rest, weight: 0 };
        }
        self.symptoms.hand_over_sums(&mut rows.symptoms);
        rows.now_ns = now_ns;
        true
    }

    fn quota(&self, table: Table) -> usize {
        match table {
            Table::Pairs => Quota::PAIRS,
            Table::IoSeries => Quota::IO_SERIES,
            Table::Qps => Quota::PLAIN,
            // So each symptom is judged in the window that it belongs to.
            _ if self.source == Source::File => usize::MAX,
            Table::Nccl => Quota::NCCL,
            _ => Quota::PLAIN,
        }
    }

    /// Gives the row's weight. `weight` is what the table has put in so far.
    #[inline(always)]
    fn hand_over_one(&mut self, table: Table, weight: usize, now_ns: u64, rows: &mut Rows) -> Option<usize> {
        let present = self.present(now_ns);
        let (pending, symptoms) = (&mut self.symptoms, &mut rows.symptoms);
        let moved = match table {
            Table::Pairs => {
                return self.pairs.hand_over_one(weight < Quota::PAIRS / 2, rows, &mut self.sketches);
            }
            Table::IoSeries => return self.ios.hand_over_one(now_ns, rows, &mut self.sketches),
            Table::Nccl => {
                symptoms.nccl.push(pending.nccl.pop_front()?);
                return Some(NCCL_EVENT_WEIGHT);
            }
            Table::Qps => self.qps.hand_over_one(rows, present, &mut self.pairs),
            Table::IoTails => self.ios.hand_over_tail(rows),
            Table::Signs => pending.signs.hand_over_one(&mut symptoms.signs),
            Table::Faults => pending.faults.hand_over_one(&mut symptoms.faults),
            Table::Congestion => pending.congestion.hand_over_one(&mut symptoms.congestion),
            Table::PortLoads => pending.port_loads.hand_over_one(&mut symptoms.port_loads),
            Table::Senders => pending.senders.hand_over_one(&mut symptoms.senders),
            Table::IoTimes => pending.io_times.hand_over_one(&mut symptoms.io_times),
            Table::PauseRuns => self.pauses.long_runs.hand_over_one(&mut symptoms.pause_runs),
        };
        moved.map(|()| ROW_WEIGHT)
    }
}
