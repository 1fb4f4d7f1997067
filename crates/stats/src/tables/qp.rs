//! What is kept for one listed QP. A worker keeps the same, from one hand-over to the next.

use rocetap_counters::Sparse;
use rocetap_track::{Endpoint, HostPair, Incident, Message, Outcome, Qpn};
use serde::{Deserialize, Serialize};

use super::Present;
use crate::snapshot::{Score, score_of};
use crate::worker::Measures;
use crate::{EventCounts, Measure};

/// Why a QP was listed, and so whose share it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Healthy,
    Faulty,
    Watched,
}

/// One flow, counted since `since_ns`, when it was listed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct QpRow {
    #[serde(skip)]
    pub hosts: HostPair,
    pub src: Endpoint,
    pub dst: Endpoint,
    pub vni: Option<u32>,
    pub vlan: Option<u16>,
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

/// What a message touches comes first.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Qp {
    pub last_ns: u64,
    retransmitted_packets: u64,
    fct_count: u64,
    fct_bytes: u64,
    fct_sum_ns: u64,
    fct_max_ns: u64,
    ack_latency_max_ns: Option<u64>,
    /// The watch list under which it was last seen watched.
    pub watched: u32,
    udp_port: Option<u16>,
    dscp: Option<u8>,
    pub reason: Reason,
    /// Whether every message since the QP appeared is known to be counted.
    whole: bool,
    events: EventCounts,
    since_ns: u64,
    last_fault_ns: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredQp {
    is_watched: bool,
    whole: bool,
    udp_port: Option<u16>,
    dscp: Option<u8>,
    /// When it was listed, and last seen.
    span_ns: (u64, u64),
    last_fault_ns: Option<u64>,
    events: Sparse<EventCounts>,
    retransmitted_packets: u64,
    /// The count, the bytes, the sum and the maximum.
    fct: [u64; 4],
    ack_latency_max_ns: Option<u64>,
}

impl From<&Qp> for StoredQp {
    fn from(qp: &Qp) -> Self {
        Self {
            is_watched: qp.watched > 0,
            whole: qp.whole,
            udp_port: qp.udp_port,
            dscp: qp.dscp,
            span_ns: (qp.since_ns, qp.last_ns),
            last_fault_ns: qp.last_fault_ns,
            events: Sparse(qp.events),
            retransmitted_packets: qp.retransmitted_packets,
            fct: [qp.fct_count, qp.fct_bytes, qp.fct_sum_ns, qp.fct_max_ns],
            ack_latency_max_ns: qp.ack_latency_max_ns,
        }
    }
}

impl From<StoredQp> for Qp {
    fn from(stored: StoredQp) -> Self {
        let [fct_count, fct_bytes, fct_sum_ns, fct_max_ns] = stored.fct;
        Self {
            watched: stored.is_watched.into(),
            udp_port: stored.udp_port,
            dscp: stored.dscp,
            last_ns: stored.span_ns.1,
            last_fault_ns: stored.last_fault_ns,
            events: stored.events.0,
            retransmitted_packets: stored.retransmitted_packets,
            fct_count,
            fct_bytes,
            fct_sum_ns,
            fct_max_ns,
            ack_latency_max_ns: stored.ack_latency_max_ns,
            ..Self::new(Reason::Healthy, stored.whole, stored.span_ns.0)
        }
    }
}

impl Qp {
    /// A worker remembers a QP's last fault, which a slice of time that does not hold it must not.
    pub fn forget_earlier_faults(&mut self) {
        self.last_fault_ns =
            self.last_fault_ns.filter(|_| self.events.incidents() + self.events.failed_messages > 0);
    }

    pub fn new(reason: Reason, whole: bool, since_ns: u64) -> Self {
        Self {
            reason,
            watched: 0,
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
            fct_max_ns: 0,
            ack_latency_max_ns: None,
            events: EventCounts::default(),
        }
    }

    /// A row to add this one to.
    pub fn blank(&self, reason: Reason) -> Self {
        Self::new(reason, self.whole, self.since_ns)
    }

    /// Gives what it holds, and counts from zero again.
    pub fn take(&mut self) -> Self {
        let Self { reason, whole, last_ns, watched, last_fault_ns, .. } = *self;
        std::mem::replace(self, Self { watched, last_fault_ns, ..Self::new(reason, whole, last_ns) })
    }

    pub fn add(&mut self, delta: &Self) {
        self.last_ns = self.last_ns.max(delta.last_ns);
        self.retransmitted_packets += delta.retransmitted_packets;
        self.fct_count += delta.fct_count;
        self.fct_bytes += delta.fct_bytes;
        self.fct_sum_ns = self.fct_sum_ns.saturating_add(delta.fct_sum_ns);
        self.fct_max_ns = self.fct_max_ns.max(delta.fct_max_ns);
        self.ack_latency_max_ns = self.ack_latency_max_ns.max(delta.ack_latency_max_ns);
        self.watched = self.watched.max(delta.watched);
        (self.udp_port, self.dscp) = (delta.udp_port.or(self.udp_port), delta.dscp.or(self.dscp));
        self.whole &= delta.whole;
        self.events += &delta.events;
        self.last_fault_ns = self.last_fault_ns.max(delta.last_fault_ns);
    }

    pub fn incident(&mut self, incident: &Incident, watch_list: u32) {
        if incident.watched {
            self.watched = watch_list;
        }
        self.events.count_incidents(incident.kind, 1);
        self.last_fault_ns = self.last_fault_ns.max(Some(incident.time_ns));
        self.udp_port = incident.udp_port.or(self.udp_port);
    }

    #[inline(always)]
    pub fn message(&mut self, message: &Message, measures: &Measures, watch_list: u32) {
        if message.watched {
            std::hint::cold_path();
            self.watched = watch_list;
        }
        self.last_ns = self.last_ns.max(message.start_ns);
        (self.udp_port, self.dscp) = (Some(message.udp_port), Some(message.dscp()));
        self.retransmitted_packets += u64::from(message.retransmitted_packets);
        if let Some(ns) = measures.ack_latency.map(|measured| measured.value)
            && self.ack_latency_max_ns.is_none_or(|max_ns| ns > max_ns)
        {
            std::hint::cold_path();
            self.ack_latency_max_ns = Some(ns);
        }
        self.events.count_message(message, measures.outcome);
        if measures.outcome == Outcome::Failed {
            self.last_fault_ns = self.last_fault_ns.max(Some(message.start_ns));
        }
        if let Some(fct_ns) = measures.fct.map(|measured| measured.value) {
            self.fct_count += 1;
            self.fct_bytes += u64::from(message.bytes);
            self.fct_sum_ns = self.fct_sum_ns.saturating_add(fct_ns);
            self.fct_max_ns = self.fct_max_ns.max(fct_ns);
        }
    }

    pub fn event_count(&self) -> u64 {
        self.events.all_messages() + self.events.incidents()
    }

    pub fn is_faulty(&self, present: Present) -> bool {
        self.last_fault_ns.is_some_and(|ns| present.is_recent(ns))
    }

    /// Why it would be listed now.
    pub fn strongest_reason(&self, present: Present) -> Reason {
        match self.last_fault_ns {
            _ if present.is_watched(self.watched) => Reason::Watched,
            Some(ns) if !present.is_idle(ns) => Reason::Faulty,
            _ => Reason::Healthy,
        }
    }

    pub fn is_of_note(&self, present: Present) -> bool {
        self.strongest_reason(present) != Reason::Healthy
    }

    /// It is idle, or the reason for listing it has passed.
    pub fn is_over(&self, present: Present) -> bool {
        present.is_idle(self.last_ns) || (self.reason != Reason::Healthy && !self.is_of_note(present))
    }

    fn fnr(&self) -> Option<f64> {
        self.events.fnr().filter(|_| self.whole)
    }

    fn fet_bps(&self) -> Option<u64> {
        (self.fct_sum_ns > 0).then(|| (self.fct_bytes as f64 * 8e9 / self.fct_sum_ns as f64).round() as u64)
    }

    pub fn score(&self, measure: Measure, present: Present) -> Score {
        let bytes = self.events.message_bytes.total();
        let first = match measure {
            Measure::Worst | Measure::Watched => {
                let faults = self.is_faulty(present).then_some(&self.events);
                return score_of(
                    measure == Measure::Watched && present.is_watched(self.watched),
                    faults.map_or(0, EventCounts::failures),
                    faults.map_or(0, EventCounts::incidents),
                    bytes,
                );
            }
            Measure::Messages => self.events.messages.total(),
            Measure::Naks => self.events.naks.total(),
            Measure::Fnr => self.fnr().map_or(0, f64::to_bits),
            Measure::Timeouts => self.events.timeouts,
            Measure::Retransmissions => self.retransmitted_packets,
            Measure::Fct => self.fct_max_ns,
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

    pub fn row(&self, hosts: HostPair, qpn: Qpn, has_trace: bool, present: Present) -> QpRow {
        QpRow {
            hosts,
            src: hosts.src,
            dst: hosts.dst,
            vni: hosts.vni.get(),
            vlan: hosts.vni.vlan(),
            qpn: qpn.get(),
            udp_port: self.udp_port,
            dscp: self.dscp,
            watched: present.is_watched(self.watched),
            faulty: self.is_faulty(present),
            has_trace,
            since_ns: self.since_ns,
            last_ns: self.last_ns,
            events: self.events,
            fnr: self.fnr(),
            retransmitted_packets: self.retransmitted_packets,
            fct_count: self.fct_count,
            fct_sum_ns: self.fct_sum_ns,
            fct_max_ns: (self.fct_count > 0).then_some(self.fct_max_ns),
            fet_bps: self.fet_bps(),
            ack_latency_max_ns: self.ack_latency_max_ns,
        }
    }
}
