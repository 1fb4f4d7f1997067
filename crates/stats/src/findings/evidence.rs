//! What is known against a pair, or in a case. It adds up, and stays within a fixed size.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use rocetap_track::{HostPair, Qpn};

use super::lag::Lag;
use super::ports::Ports;
use super::storms::Storm;

const MAX_FLOWS: usize = 32;
pub(super) const MAX_PAIRS: usize = 64;
/// The pairs of one case whose ports are compared.
const MAX_PORT_TABLES: usize = 16;

/// Faults with the same symptoms. The evidence decides between the kinds of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Family {
    Capture,
    Storm,
    Refusal,
    BlackHole,
    NotReady,
    Congestion,
    Loss,
    Straggler,
    SlowStorage,
    SlowCompute,
    SlowNetwork,
}

impl Family {
    /// In the order of judging: a cause comes before what it can explain.
    pub const ALL: [Self; 11] = [
        Self::Capture,
        Self::Storm,
        Self::Refusal,
        Self::BlackHole,
        Self::NotReady,
        Self::Congestion,
        Self::Loss,
        Self::Straggler,
        Self::SlowStorage,
        Self::SlowCompute,
        Self::SlowNetwork,
    ];

    /// The events that make a finding.
    pub fn threshold(self) -> u64 {
        match self {
            Self::Loss | Self::NotReady => 3,
            Self::Capture => 5,
            Self::Congestion => 100,
            _ => 1,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Count {
    Packets,
    LostAhead,
    LostBehind,
    /// Sequence NAKs that do not say on which side of the tap the packet was lost.
    LostSomewhere,
    ImpliedNaks,
    Timeouts,
    InvalidRequest,
    RemoteAccess,
    RemoteOperation,
    Marks,
    Cnps,
    /// Loss on congested pairs.
    Overflows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flow {
    pub hosts: HostPair,
    pub qpn: Option<Qpn>,
    pub udp_port: Option<u16>,
}

impl Flow {
    pub fn any_of(hosts: HostPair) -> Self {
        Self { hosts, qpn: None, udp_port: None }
    }
}

/// The times of the first and the last of some events.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Default for Span {
    fn default() -> Self {
        Self { start_ns: u64::MAX, end_ns: 0 }
    }
}

impl Span {
    pub fn at(time_ns: u64) -> Self {
        Self { start_ns: time_ns, end_ns: time_ns }
    }

    #[inline]
    pub fn cover(&mut self, other: Self) {
        *self = Self { start_ns: self.start_ns.min(other.start_ns), end_ns: self.end_ns.max(other.end_ns) };
    }

    pub fn length_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

#[derive(Clone, Default)]
pub(super) struct Evidence {
    pub span: Span,
    /// What the family counts: NAKs, dead QPs, marks, slow messages.
    pub events: u64,
    counts: [u64; Count::Overflows as usize + 1],
    pub flows: BTreeMap<Flow, u64>,
    pub pairs: BTreeSet<HostPair>,
    pub ports: BTreeMap<HostPair, Ports>,
    /// The most retries without an answer, and their interval.
    pub retries: (u8, u64),
    /// The worst.
    pub lag: Option<Lag>,
    pub storm: Option<Storm>,
}

impl Evidence {
    pub fn note(&mut self, flow: Flow, events: u64, span: Span) {
        self.span.cover(span);
        self.events += events;
        self.note_flow(flow, events);
        self.note_pair(flow.hosts);
    }

    /// When full, a flow takes the place of the least, unless that has more events.
    fn note_flow(&mut self, flow: Flow, events: u64) {
        *self.flows.entry(flow).or_default() += events;
        if self.flows.len() > MAX_FLOWS
            && let Some((&least, _)) = self.flows.iter().min_by_key(|&(&key, &events)| (events, key == flow))
        {
            self.flows.remove(&least);
        }
    }

    fn note_pair(&mut self, hosts: HostPair) {
        if self.pairs.len() < MAX_PAIRS {
            self.pairs.insert(hosts);
        }
    }

    pub fn note_lag(&mut self, lag: Lag) {
        if self.lag.is_none_or(|known| lag.factor() > known.factor()) {
            self.lag = Some(lag);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.span.cover(other.span);
        self.events += other.events;
        self.counts.iter_mut().zip(other.counts).for_each(|(mine, theirs)| *mine += theirs);
        other.flows.into_iter().for_each(|(flow, events)| self.note_flow(flow, events));
        other.pairs.into_iter().for_each(|hosts| self.note_pair(hosts));
        for (hosts, ports) in other.ports {
            if self.ports.len() < MAX_PORT_TABLES || self.ports.contains_key(&hosts) {
                self.ports.entry(hosts).or_default().merge(&ports);
            }
        }
        self.retries = self.retries.max(other.retries);
        other.lag.into_iter().for_each(|lag| self.note_lag(lag));
        self.storm = other.storm.map(|storm| storm.after(self.storm)).or(self.storm);
    }

    pub fn sequence_naks(&self) -> u64 {
        self[Count::LostAhead] + self[Count::LostBehind] + self[Count::LostSomewhere]
    }

    /// Nearly every loss took a timeout to notice.
    pub fn is_silent(&self) -> bool {
        self[Count::Timeouts] > 4 * (self.sequence_naks() + self[Count::ImpliedNaks])
    }
}

impl Index<Count> for Evidence {
    type Output = u64;

    fn index(&self, count: Count) -> &u64 {
        &self.counts[count as usize]
    }
}

impl IndexMut<Count> for Evidence {
    fn index_mut(&mut self, count: Count) -> &mut u64 {
        &mut self.counts[count as usize]
    }
}
