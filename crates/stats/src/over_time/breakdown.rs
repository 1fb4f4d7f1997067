//! A file's sums by row and by slot of time, from which a report file works out its tables for any period.
//!
//! Slots are a power of two long, and double when there are too many of them or of their cells.

use std::collections::HashMap;
use std::hash::Hash;

use foldhash::fast::RandomState;
use rocetap_track::{HostPair, Io, IoKey, IoOp, IoOutcome, IoProtocol, Message, Outcome, Qpn};

use super::{Activity, Timeline};
use crate::Span;
use crate::handoff::{Item, Record};
use crate::join::Matched;
use crate::worker::size_power;

/// About 100 MB.
const MOST_CELLS: usize = 1 << 19;
/// QPs with faults have as many more.
const MOST_QPS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowKey {
    Pair(HostPair),
    Qp(HostPair, Qpn),
    /// By the power of two that holds a message's size.
    Size(u8),
    Io(IoKey),
    Path(HostPair, IoProtocol, IoOp),
}

macro_rules! cells {
    (sums { $($sum:ident)* } maxima { $($max:ident)* }) => {
        #[derive(Clone, Copy, Default, PartialEq, Eq)]
        pub struct Cells {
            $(pub $sum: u64,)*
            $(pub $max: u64,)*
        }

        impl Cells {
            /// Each with its name. A name with `max` in it is a maximum, and the others are sums.
            pub fn values(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($sum), self.$sum),)* $((stringify!($max), self.$max),)*].into_iter()
            }

            pub fn add(&mut self, other: &Self) {
                $(self.$sum = self.$sum.saturating_add(other.$sum);)*
                $(self.$max = self.$max.max(other.$max);)*
            }
        }
    };
}

// An I/O's IOL stands in the place of FCT.
cells! {
    sums {
        bytes complete all failed naks fatal_naks timeouts other_retries resent marks cnps
        timed time_ns rated rate_bps acked
        dals dal_ns dpls dpl_ns failovers abandoned storage_ns compute_ns network_ns transfer_ns
    }
    maxima { time_max_ns ack_max_ns }
}

#[derive(Default)]
pub struct Breakdown {
    /// Added to the least.
    doublings: u32,
    span: Span,
    cells: HashMap<(RowKey, u64), Cells, RandomState>,
    /// Whether each QP is known from its first message on.
    qps: HashMap<(HostPair, Qpn), bool, RandomState>,
    /// There are more rows than room.
    has_given_up: bool,
}

impl Breakdown {
    pub fn shift(&self) -> u32 {
        Timeline::LEAST_SHIFT + self.doublings
    }

    /// Each with its slot's start, shifted. `None` if there was no room.
    pub fn cells(&self) -> Option<impl Iterator<Item = (RowKey, u64, &Cells)>> {
        (!self.has_given_up).then(|| self.cells.iter().map(|(&(row, slot), cells)| (row, slot, cells)))
    }

    /// Whether a QP's cells lack what came before its first fault.
    pub fn is_partial(&self, hosts: HostPair, qpn: Qpn) -> bool {
        self.qps.get(&(hosts, qpn)) != Some(&true)
    }

    /// Merges cells into slots that are `1 << by` times as long.
    pub fn coarsened<K: Eq + Hash>(
        cells: impl IntoIterator<Item = ((K, u64), Cells)>,
        by: u32,
    ) -> HashMap<(K, u64), Cells, RandomState> {
        let mut merged = HashMap::<_, Cells, _>::default();
        cells
            .into_iter()
            .for_each(|((row, slot), cells)| merged.entry((row, slot >> by)).or_default().add(&cells));
        merged
    }

    fn double(&mut self) {
        self.cells = Self::coarsened(std::mem::take(&mut self.cells), 1);
        self.doublings += 1;
    }

    fn add(&mut self, row: RowKey, time_ns: u64, cells: &Cells) {
        if self.has_given_up {
            return;
        }
        self.span.cover(Span::at(time_ns));
        let slots = |it: &Self| (it.span.end_ns >> it.shift()) - (it.span.start_ns >> it.shift()) + 1;
        let is_full = self.cells.len() >= MOST_CELLS;
        while slots(self) > Timeline::MOST_STEPS || is_full && self.cells.len() > MOST_CELLS / 4 * 3 {
            if slots(self) <= 2 {
                return *self = Self { has_given_up: true, ..Self::default() };
            }
            self.double();
        }
        self.cells.entry((row, time_ns >> self.shift())).or_default().add(cells);
    }

    fn add_to_qp(&mut self, key: (HostPair, Qpn), time_ns: u64, cells: &Cells, is_fault: bool) {
        let count = self.qps.len();
        if count < MOST_QPS << u32::from(is_fault) {
            self.qps.entry(key).or_insert(count < MOST_QPS);
        }
        if self.qps.contains_key(&key) {
            self.add(RowKey::Qp(key.0, key.1), time_ns, cells);
        }
    }

    pub(super) fn take(&mut self, record: &Record) {
        match record {
            Record::Message(message) => self.message(message),
            Record::Incident(incident, _) => {
                let Activity { naks, retries, failures, .. } = Activity::of_incident(incident.kind);
                let timeouts = u64::from(incident.kind.is_timeout());
                let other_retries = retries - timeouts;
                let cells = Cells { naks, fatal_naks: failures, timeouts, other_retries, ..Cells::default() };
                self.add(RowKey::Pair(incident.hosts), incident.time_ns, &cells);
                incident
                    .qpn
                    .into_iter()
                    .for_each(|qpn| self.add_to_qp((incident.hosts, qpn), incident.time_ns, &cells, true));
            }
            Record::Io(io) => self.io(io),
            Record::Item(when, Item::Traffic(traffic)) => {
                let counts = &traffic.counts;
                let cells = Cells {
                    bytes: counts.goodput_bytes,
                    resent: counts.retransmitted_packets,
                    marks: counts.ecn_marked_packets,
                    cnps: counts.cnps,
                    ..Cells::default()
                };
                self.add(RowKey::Pair(traffic.hosts), when.start_ns, &cells);
            }
            Record::Item(_, Item::Tally(_, grid_shift)) => {
                (self.shift()..*grid_shift).for_each(|_| self.double())
            }
            _ => {}
        }
    }

    fn message(&mut self, message: &Message) {
        let is_complete = message.outcome == Outcome::Complete;
        let (fct_ns, fet_bps, ack_ns) = (message.fct_ns, message.fet_bps(), message.ack_latency_ns);
        let times = Cells {
            timed: fct_ns.is_some().into(),
            time_ns: fct_ns.unwrap_or(0),
            time_max_ns: fct_ns.unwrap_or(0),
            ..Cells::default()
        };
        let cells = Cells {
            complete: is_complete.into(),
            all: 1,
            failed: (message.outcome == Outcome::Failed).into(),
            rated: fet_bps.is_some().into(),
            rate_bps: fet_bps.unwrap_or(0),
            acked: ack_ns.is_some().into(),
            ack_max_ns: ack_ns.unwrap_or(0),
            ..times
        };
        self.add(RowKey::Pair(message.hosts), message.start_ns, &cells);
        if fct_ns.is_some() {
            self.add(RowKey::Size(size_power(message.bytes) as u8), message.start_ns, &times);
        }
        let bytes = if is_complete { message.bytes.into() } else { 0 };
        self.add_to_qp(
            (message.hosts, message.qpn),
            message.start_ns,
            &Cells { bytes, ..cells },
            cells.failed > 0,
        );
    }

    fn io(&mut self, io: &Io) {
        let cells = match io.outcome {
            IoOutcome::Completed { .. } | IoOutcome::Answered => Cells {
                bytes: if io.outcome.is_served() { io.bytes.into() } else { 0 },
                complete: (io.key.op != IoOp::Other).into(),
                failed: (!io.outcome.is_served()).into(),
                timed: io.iol_ns.is_some().into(),
                time_ns: io.iol_ns.unwrap_or(0),
                time_max_ns: io.iol_ns.unwrap_or(0),
                dals: io.dal_ns.is_some().into(),
                dal_ns: io.dal_ns.unwrap_or(0),
                dpls: io.dpl_ns.is_some().into(),
                dpl_ns: io.dpl_ns.unwrap_or(0),
                ..Cells::default()
            },
            IoOutcome::FailedOver { .. } => Cells { failovers: 1, ..Cells::default() },
            IoOutcome::Abandoned => Cells { abandoned: 1, ..Cells::default() },
            IoOutcome::Unfinished => return,
        };
        self.add(RowKey::Io(io.key), io.start_ns, &cells);
    }

    pub(super) fn matched(&mut self, Matched { io, split, .. }: &Matched) {
        if let Some([storage_ns, compute_ns, network_ns, transfer_ns]) = split.map(|split| split.parts()) {
            let cells =
                Cells { complete: 1, storage_ns, compute_ns, network_ns, transfer_ns, ..Cells::default() };
            self.add(RowKey::Path(io.key.hosts, io.key.protocol, io.key.op), io.start_ns, &cells);
        }
    }
}
