//! What is kept for one listed QP.

use std::collections::VecDeque;
use std::net::IpAddr;

use rocetap_track::{HostPair, Message, Outcome, Qpn};
use serde::Serialize;

use crate::query::{Score, score_of};
use crate::{EventCounts, Measure};

/// Why a QP was listed, and so whose share it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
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

/// What a message touches comes last, next to the key that the table puts after it.
#[repr(C)]
pub(crate) struct Qp {
    /// With whether it is one of the watched QPs' traces.
    pub trace: Option<Box<(bool, VecDeque<Mark>)>>,
    since_ns: u64,
    pub last_fault_ns: Option<u64>,
    pub events: EventCounts,
    pub last_ns: u64,
    retransmitted_packets: u64,
    fct_count: u64,
    fct_bytes: u64,
    fct_sum_ns: u64,
    fct_max_ns: u64,
    ack_latency_max_ns: Option<u64>,
    pub udp_port: Option<u16>,
    dscp: Option<u8>,
    pub reason: Reason,
    pub watched: bool,
    /// Whether every message since the QP appeared is known to be counted.
    whole: bool,
}

impl Qp {
    pub const USED_BY_MESSAGES: usize = std::mem::offset_of!(Self, events);

    pub fn new(reason: Reason, whole: bool, since_ns: u64) -> Self {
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
            fct_max_ns: 0,
            ack_latency_max_ns: None,
            events: EventCounts::default(),
            trace: None,
        }
    }

    #[inline]
    pub fn message(&mut self, message: &Message) {
        self.watched |= message.watched;
        self.last_ns = self.last_ns.max(message.start_ns);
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
            self.fct_max_ns = self.fct_max_ns.max(fct_ns);
        }
    }

    pub fn is_faulty(&self, recent_ns: u64) -> bool {
        self.last_fault_ns.is_some_and(|ns| ns >= recent_ns)
    }

    fn fnr(&self) -> Option<f64> {
        self.events.fnr().filter(|_| self.whole)
    }

    fn fet_bps(&self) -> Option<u64> {
        (self.fct_sum_ns > 0).then(|| (self.fct_bytes as f64 * 8e9 / self.fct_sum_ns as f64).round() as u64)
    }

    pub fn score(&self, measure: Measure, recent_ns: u64) -> Score {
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

    pub fn row(&self, hosts: HostPair, qpn: Qpn, recent_ns: u64) -> QpRow {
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
            fct_max_ns: (self.fct_count > 0).then_some(self.fct_max_ns),
            fet_bps: self.fet_bps(),
            ack_latency_max_ns: self.ack_latency_max_ns,
        }
    }
}
