//! The latest packets and incidents of the QPs that the workers trace.

use std::collections::VecDeque;

use rocetap_track::PacketKind;
use serde::{Deserialize, Serialize};

use super::table::Table;
use crate::handoff::{QpKey, Record};
use crate::index::PairKey;

/// Each for watched and for faulty QPs.
pub(crate) const MAX_TRACES: usize = 256;
const TRACE_LEN: usize = 1024;

/// They are stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TraceKind {
    Data,
    Late,
    Retransmission,
    Ack,
    Nak,
    Timeout,
}

/// A dot on a plot of PSN against time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct TraceEntry {
    pub time_ns: u64,
    pub psn: u32,
    pub kind: TraceKind,
}

impl TraceEntry {
    /// With its QP, and whether that is watched.
    pub(crate) fn of(record: &Record) -> Option<(QpKey, bool, Self)> {
        let (hosts, qpn, is_watched, time_ns, psn, kind) = match record {
            Record::Incident(incident, true) => {
                let kind = if incident.kind.is_timeout() { TraceKind::Timeout } else { TraceKind::Nak };
                (incident.hosts, incident.qpn?, incident.watched, incident.time_ns, incident.psn, kind)
            }
            Record::TracedPacket(traced, true, _) => {
                let kind = match traced.kind {
                    PacketKind::Data => TraceKind::Data,
                    PacketKind::Late => TraceKind::Late,
                    PacketKind::Retransmission => TraceKind::Retransmission,
                    PacketKind::Ack => TraceKind::Ack,
                    // A NAK is drawn from its incident.
                    PacketKind::Nak(_) | PacketKind::Cnp | PacketKind::Other => return None,
                };
                (traced.hosts, traced.qpn, traced.watched, traced.time_ns, traced.psn, kind)
            }
            _ => return None,
        };
        Some(((PairKey(hosts), qpn), is_watched, Self { time_ns, psn: psn.get(), kind }))
    }
}

#[derive(Clone)]
struct Trace {
    is_watched: bool,
    entries: VecDeque<TraceEntry>,
}

#[derive(Clone)]
pub(super) struct Traces {
    table: Table<QpKey, Trace, 1>,
    /// Of faulty and of watched QPs.
    counts: [usize; 2],
}

impl Traces {
    pub fn new(seed: u64) -> Self {
        Self { table: Table::new(seed), counts: [0; 2] }
    }

    pub fn add(&mut self, record: &Record) {
        let Some((key, is_watched, entry)) = TraceEntry::of(record) else { return };
        let count = &mut self.counts[usize::from(is_watched)];
        let start = || {
            (*count < MAX_TRACES).then(|| {
                *count += 1;
                Trace { is_watched, entries: VecDeque::new() }
            })
        };
        if let Some(Trace { entries, .. }) = self.table.row(&key, start) {
            if entries.len() == TRACE_LEN {
                entries.pop_front();
            }
            entries.push_back(entry);
        }
    }

    /// `is_over` is given each QP and the time of its latest entry.
    pub fn expire(&mut self, is_over: impl Fn(&QpKey, u64) -> bool) {
        let last_ns = |trace: &Trace| trace.entries.back().map_or(0, |entry| entry.time_ns);
        for (_, trace) in self.table.sweep(|key, trace| is_over(key, last_ns(trace))) {
            self.counts[usize::from(trace.is_watched)] -= 1;
        }
    }

    pub fn has(&self, key: &QpKey) -> bool {
        self.table.get(key).is_some()
    }

    /// In order of time.
    pub fn entries(&self, key: &QpKey) -> Vec<TraceEntry> {
        let mut entries: Vec<_> =
            self.table.get(key).into_iter().flat_map(|trace| &trace.entries).copied().collect();
        entries.sort_by_key(|entry| entry.time_ns);
        entries
    }
}
