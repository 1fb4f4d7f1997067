//! The QPs that are worth listing: the watched, the faulty, and a few of every pair.
//!
//! Each of the three has its own share of the table, so that none crowds out another. A pair carries a
//! filter of its listed QPs, so a message of any other QP costs one test and no lookup.

use std::collections::VecDeque;
use std::net::IpAddr;

use rocetap_track::{HostPair, Incident, IncidentKind, Message, Outcome, Qpn, Sighting, SightingKind};
use serde::Serialize;

use crate::pairs::Pairs;
use crate::query::{Score, score_of};
use crate::table::{PairKey, Sweep, Table, table};
use crate::{Config, EventCounts, Measure, Page, Query};

/// Healthy QPs are all listed up to this many, and from then on only a few per pair.
const ALL_HEALTHY: usize = 1024;
const HEALTHY_PER_PAIR: u32 = 4;
const TRACE_MARKS: usize = 1024;
/// Each for watched and for faulty QPs.
const TRACES: usize = 256;

/// Which QPs of a pair may be in the table.
#[derive(Clone, Copy, Default)]
pub(crate) struct Listed {
    filter: u64,
    healthy: u32,
}

impl Listed {
    #[inline]
    fn bit(qpn: Qpn) -> u64 {
        1 << (qpn.get().wrapping_mul(0x9e37_79b9) >> 26)
    }
}

/// Why a QP was listed, and so whose share it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    Healthy,
    Faulty,
    Watched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkKind {
    Data,
    Late,
    Retransmission,
    Ack,
    Nak,
    Timeout,
}

/// A point on a plot of PSN against time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Mark {
    pub time_ns: u64,
    pub psn: u32,
    pub kind: MarkKind,
}

/// One flow, counted since `since_ns`, when it was listed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QpRow {
    #[serde(skip)]
    pub hosts: HostPair,
    pub src: IpAddr,
    pub dst: IpAddr,
    pub vni: Option<u32>,
    pub qpn: u32,
    pub udp_port: Option<u16>,
    pub dscp: Option<u8>,
    pub watched: bool,
    pub faulty: bool,
    pub has_trace: bool,
    pub since_ns: u64,
    pub last_ns: u64,
    #[serde(flatten)]
    pub events: EventCounts,
    /// `None` also where the QP was listed for a fault and may have had messages before it.
    pub fnr: Option<f64>,
    pub retransmitted_packets: u64,
    pub fct_count: u64,
    pub fct_sum_ns: u64,
    pub fct_max_ns: Option<u64>,
    /// The bits of the messages that have an FCT, over the sum of their FCTs.
    pub fet_bps: Option<u64>,
    pub ack_latency_max_ns: Option<u64>,
}

struct Qp {
    reason: Reason,
    watched: bool,
    /// Whether every message since the QP appeared is known to be counted.
    whole: bool,
    udp_port: Option<u16>,
    dscp: Option<u8>,
    since_ns: u64,
    last_ns: u64,
    last_fault_ns: Option<u64>,
    retransmitted_packets: u64,
    fct_count: u64,
    fct_bytes: u64,
    fct_sum_ns: u64,
    fct_max_ns: Option<u64>,
    ack_latency_max_ns: Option<u64>,
    events: EventCounts,
    /// With whether it is one of the watched QPs' traces.
    trace: Option<Box<(bool, VecDeque<Mark>)>>,
}

impl Qp {
    fn new(reason: Reason, whole: bool, since_ns: u64) -> Self {
        Self {
            reason,
            watched: false,
            whole,
            udp_port: None,
            dscp: None,
            since_ns,
            last_ns: since_ns,
            last_fault_ns: None,
            retransmitted_packets: 0,
            fct_count: 0,
            fct_bytes: 0,
            fct_sum_ns: 0,
            fct_max_ns: None,
            ack_latency_max_ns: None,
            events: EventCounts::default(),
            trace: None,
        }
    }

    #[inline]
    fn message(&mut self, message: &Message) {
        (self.udp_port, self.dscp) = (Some(message.udp_port), Some(message.dscp));
        self.retransmitted_packets += u64::from(message.retransmitted_packets);
        self.ack_latency_max_ns = self.ack_latency_max_ns.max(message.ack_latency_ns);
        match message.outcome {
            Outcome::Complete => {
                self.events.messages.0[message.op as usize] += 1;
                self.events.message_bytes.0[message.op as usize] += u64::from(message.bytes);
            }
            Outcome::Incomplete => self.events.incomplete_messages += 1,
            Outcome::Failed => {
                self.events.failed_messages += 1;
                self.last_fault_ns = self.last_fault_ns.max(Some(message.start_ns));
            }
        }
        if let Some(fct_ns) = message.fct_ns {
            self.fct_count += 1;
            self.fct_bytes += u64::from(message.bytes);
            self.fct_sum_ns = self.fct_sum_ns.saturating_add(fct_ns);
            self.fct_max_ns = self.fct_max_ns.max(Some(fct_ns));
        }
    }

    fn is_faulty(&self, recent_ns: u64) -> bool {
        self.last_fault_ns.is_some_and(|ns| ns >= recent_ns)
    }

    fn fnr(&self) -> Option<f64> {
        self.events.fnr().filter(|_| self.whole)
    }

    fn fet_bps(&self) -> Option<u64> {
        (self.fct_sum_ns > 0).then(|| (self.fct_bytes as f64 * 8e9 / self.fct_sum_ns as f64).round() as u64)
    }

    fn score(&self, measure: Measure, recent_ns: u64) -> Score {
        let bytes = self.events.message_bytes.total();
        let first = match measure {
            Measure::Worst | Measure::Watched => {
                let faults = self.is_faulty(recent_ns).then_some(&self.events);
                return score_of(measure == Measure::Watched && self.watched, faults, bytes);
            }
            Measure::Messages => self.events.messages.total(),
            Measure::Naks => self.events.naks.total(),
            Measure::Fnr => self.fnr().map_or(0, f64::to_bits),
            Measure::Timeouts => self.events.timeouts,
            Measure::Retransmissions => self.retransmitted_packets,
            Measure::Fct => self.fct_max_ns.unwrap_or(0),
            Measure::Fet => self.fet_bps().map_or(0, |bps| !bps),
            Measure::AckLatency => self.ack_latency_max_ns.unwrap_or(0),
            Measure::Goodput
            | Measure::PeakGoodput
            | Measure::EcnMarks
            | Measure::Cnps
            | Measure::Coverage => 0,
        };
        [first, bytes, 0]
    }

    fn row(&self, hosts: HostPair, qpn: Qpn, recent_ns: u64) -> QpRow {
        QpRow {
            hosts,
            src: hosts.src.ip(),
            dst: hosts.dst.ip(),
            vni: hosts.vni.get(),
            qpn: qpn.get(),
            udp_port: self.udp_port,
            dscp: self.dscp,
            watched: self.watched,
            faulty: self.is_faulty(recent_ns),
            has_trace: self.trace.is_some(),
            since_ns: self.since_ns,
            last_ns: self.last_ns,
            events: self.events,
            fnr: self.fnr(),
            retransmitted_packets: self.retransmitted_packets,
            fct_count: self.fct_count,
            fct_sum_ns: self.fct_sum_ns,
            fct_max_ns: self.fct_max_ns,
            fet_bps: self.fet_bps(),
            ack_latency_max_ns: self.ack_latency_max_ns,
        }
    }
}

pub(crate) struct Qps {
    table: Table<(PairKey, Qpn), Qp>,
    /// By [`Reason`].
    counts: [usize; 3],
    limit: usize,
    /// Of faulty and of watched QPs.
    traces: [usize; 2],
    sweep: Sweep,
    pub unlisted: u64,
}

impl Qps {
    pub fn new(config: &Config) -> Self {
        let (table, limit) = (table(config.seed), config.limits.qps);
        Self { table, counts: [0; 3], limit, traces: [0; 2], sweep: Sweep::default(), unlisted: 0 }
    }

    #[inline]
    fn has_room(&self, listed: &Listed, reason: Reason) -> bool {
        let count = self.counts[reason as usize];
        count < self.limit
            && (reason != Reason::Healthy || listed.healthy < HEALTHY_PER_PAIR || count < ALL_HEALTHY)
    }

    /// The QP's place, if it is listed or can be.
    fn place(
        &mut self,
        listed: &mut Listed,
        key: (PairKey, Qpn),
        reason: Reason,
        time_ns: u64,
    ) -> Option<usize> {
        let place = match self.table.get_index_of(&key) {
            Some(place) => place,
            None if self.has_room(listed, reason) => {
                // While healthy QPs of the pair are still taken, none of its messages has been passed over.
                let whole = reason != Reason::Faulty || self.has_room(listed, Reason::Healthy);
                self.counts[reason as usize] += 1;
                listed.healthy += u32::from(reason == Reason::Healthy);
                self.table.insert_full(key, Qp::new(reason, whole, time_ns)).0
            }
            None => {
                self.unlisted += u64::from(reason != Reason::Healthy);
                return None;
            }
        };
        listed.filter |= Listed::bit(key.1);
        let qp = &mut self.table[place];
        qp.watched |= reason == Reason::Watched;
        qp.last_ns = qp.last_ns.max(time_ns);
        Some(place)
    }

    #[inline]
    pub fn message(&mut self, listed: &mut Listed, message: &Message) {
        let reason = match message.outcome {
            _ if message.watched => Reason::Watched,
            Outcome::Failed => Reason::Faulty,
            _ if listed.filter & Listed::bit(message.qpn) != 0 || self.has_room(listed, Reason::Healthy) => {
                Reason::Healthy
            }
            _ => return,
        };
        if let Some(place) =
            self.place(listed, (PairKey(message.hosts), message.qpn), reason, message.start_ns)
        {
            self.table[place].message(message);
        }
    }

    pub fn incident(&mut self, listed: &mut Listed, incident: &Incident) {
        let Incident { hosts, qpn: Some(qpn), time_ns, watched, .. } = *incident else { return };
        let reason = if watched { Reason::Watched } else { Reason::Faulty };
        let Some(place) = self.place(listed, (PairKey(hosts), qpn), reason, time_ns) else { return };
        let qp = &mut self.table[place];
        qp.events.count_incident(incident.kind);
        qp.last_fault_ns = qp.last_fault_ns.max(Some(time_ns));
        qp.udp_port = incident.udp_port.or(qp.udp_port);
        let kind = match incident.kind {
            IncidentKind::Nak { .. } => MarkKind::Nak,
            IncidentKind::Timeout => MarkKind::Timeout,
            _ => return,
        };
        self.mark(place, Mark { time_ns, psn: incident.psn.get(), kind });
    }

    pub fn sighting(&mut self, listed: &mut Listed, sighting: &Sighting) {
        let kind = match sighting.kind {
            SightingKind::Data => MarkKind::Data,
            SightingKind::Late => MarkKind::Late,
            SightingKind::Retransmission => MarkKind::Retransmission,
            SightingKind::Ack => MarkKind::Ack,
            // Marked as an incident.
            SightingKind::Nak(_) => return,
        };
        let key = (PairKey(sighting.hosts), sighting.qpn);
        let place = if sighting.watched {
            self.place(listed, key, Reason::Watched, sighting.time_ns)
        } else {
            self.table.get_index_of(&key)
        };
        if let Some(place) = place {
            self.mark(place, Mark { time_ns: sighting.time_ns, psn: sighting.psn.get(), kind });
        }
    }

    fn mark(&mut self, place: usize, mark: Mark) {
        let qp = &mut self.table[place];
        let traces = &mut self.traces[usize::from(qp.watched)];
        if qp.trace.is_none() && *traces < TRACES {
            *traces += 1;
            qp.trace = Some(Box::new((qp.watched, VecDeque::new())));
        }
        if let Some((_, marks)) = qp.trace.as_deref_mut() {
            if marks.len() == TRACE_MARKS {
                marks.pop_front();
            }
            marks.push_back(mark);
        }
    }

    /// Removes idle QPs and stale traces, and QPs whose reason has passed, so that their share is free.
    pub fn expire(&mut self, is_idle: impl Fn(u64) -> bool, pairs: &mut Pairs) {
        let removed = self.sweep.remove(&mut self.table, |qp| {
            let of_note = qp.watched || qp.last_fault_ns.is_some_and(|ns| !is_idle(ns));
            let is_due = is_idle(qp.last_ns) || (!of_note && qp.reason != Reason::Healthy);
            if let Some(trace) = qp.trace.take_if(|_| is_due || !of_note) {
                self.traces[usize::from(trace.0)] -= 1;
            }
            is_due
        });
        for ((key, _), qp) in removed {
            self.counts[qp.reason as usize] -= 1;
            if let (Some(listed), Reason::Healthy) = (pairs.listed(&key), qp.reason) {
                listed.healthy = listed.healthy.saturating_sub(1);
            }
        }
    }

    pub fn forget_watched(&mut self) {
        self.table.values_mut().for_each(|qp| qp.watched = false);
    }

    pub fn page(&self, query: &Query, recent_ns: u64) -> Page<QpRow> {
        let selected = self.table.iter().filter(|((key, qpn), qp)| {
            query.qpn.is_none_or(|wanted| wanted == *qpn)
                && query.selects(&key.0, qp.watched, || qp.is_faulty(recent_ns))
        });
        let Page { total, rows } =
            query.page(selected.map(|((key, qpn), qp)| (qp.score(query.by, recent_ns), (key.0, *qpn))));
        let row = |(hosts, qpn)| self.table[&(PairKey(hosts), qpn)].row(hosts, qpn, recent_ns);
        Page { total, rows: rows.into_iter().map(row).collect() }
    }

    pub fn trace(&self, hosts: &HostPair, qpn: Qpn) -> Vec<Mark> {
        let trace = self.table.get(&(PairKey(*hosts), qpn)).and_then(|qp| qp.trace.as_deref());
        let mut marks: Vec<_> = trace.into_iter().flat_map(|(_, marks)| marks).copied().collect();
        marks.sort_by_key(|mark| mark.time_ns);
        marks
    }
}
