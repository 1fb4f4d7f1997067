//! Which part of a pair's I/Os has grown: the target's, the host's or the network's.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_track::{Endpoint, HostPair, Io, IoOp, IoOutcome, Qpn};

use super::evidence::{Family, Flow, Span};
use super::lag::{Against, Gauge, Lag, exp2, is_a_class, log2, size_class, typical};
use crate::table::{PairKey, Table, find, guess, prefetch_entry, table};
use crate::{Side, Split};

const MAX_LANES: usize = 1 << 16;
/// The first class holds what is under 8 KiB, which a write usually carries in its capsule.
const LEAST_LOG: u32 = 11;
const SIZES: usize = 5;
const MIN_LANES: usize = 3;
const PARTS: [Family; 3] = [Family::SlowStorage, Family::SlowCompute, Family::SlowNetwork];

/// Like I/Os: whether they are writes, and their size class.
type Class = (bool, u8);

fn key_of(io: &Io) -> (PairKey, Class) {
    (PairKey(io.key.hosts), (io.key.op == IoOp::Write, size_class(io.bytes, LEAST_LOG, SIZES) as u8))
}

/// One pair's I/Os of one class.
#[derive(Default)]
struct Lane {
    parts: [Gauge; 3],
    span: Span,
    qpn: Option<Qpn>,
}

pub(super) struct SlowPart {
    pub family: Family,
    pub flow: Flow,
    pub ios: u64,
    pub span: Span,
    pub lag: Lag,
}

pub(super) struct Lanes {
    lanes: Table<(PairKey, Class), Lane>,
    estimated: bool,
    pub unlisted: u64,
}

/// The split as far as one point shows it, with the command's ACK latency for the round trip.
pub(super) fn estimate(io: &Io, side: Option<Side>) -> Option<Split> {
    let (dal_ns, compute) = (io.dal_ns?, io.dpl_ns.unwrap_or(0));
    let trips = 1 + u64::from(io.dpl_ns.is_some());
    let network = match side {
        Some(Side::Storage) => 0,
        _ => io.command_ack_ns?.saturating_mul(trips).min(dal_ns),
    };
    Some(Split { storage: dal_ns - network, compute, network, transfer: 0 })
}

impl Lanes {
    pub fn new(seed: u64, estimated: bool) -> Self {
        Self { lanes: table(seed), estimated, unlisted: 0 }
    }

    /// Also starts to load the lane.
    #[inline(never)]
    pub fn guess(&self, io: &Io) -> usize {
        prefetch_entry(&self.lanes, guess(&self.lanes, &key_of(io)), 0)
    }

    pub fn io(&mut self, io: &Io, split: &Split, guess: usize) {
        if io.key.op == IoOp::Flush || io.outcome != (IoOutcome::Completed { status: 0 }) {
            return;
        }
        let key = key_of(io);
        let has_room = self.lanes.len() < MAX_LANES;
        let Some(place) = find(&self.lanes, &key, guess)
            .or_else(|| has_room.then(|| self.lanes.insert_full(key, Lane::default()).0))
        else {
            return self.unlisted += 1;
        };
        let lane = &mut self.lanes[place];
        lane.parts.iter_mut().zip(split.parts()).for_each(|(gauge, ns)| gauge.add(log2(ns)));
        lane.span.cover(Span::at(io.start_ns));
        lane.qpn = Some(io.qpn);
    }

    /// Ends a window.
    pub fn judge(&mut self) -> Vec<SlowPart> {
        let mut classes = BTreeMap::<Class, Vec<(HostPair, &Lane)>>::new();
        for ((hosts, class), lane) in self.lanes.iter().filter(|(_, lane)| lane.parts[0].mean().is_some()) {
            classes.entry(*class).or_default().push((hosts.0, lane));
        }
        let slow = classes.iter().flat_map(|(&class, lanes)| self.compare(class, lanes)).collect();
        self.lanes.retain(|_, lane| {
            lane.parts.iter_mut().for_each(Gauge::roll);
            if lane.parts[0].count == 0 {
                lane.span = Span::default();
            }
            !lane.parts[0].is_blank()
        });
        slow
    }

    fn compare(&self, (is_write, size): Class, lanes: &[(HostPair, &Lane)]) -> Vec<SlowPart> {
        let peers = [0, 1, 2]
            .map(|part| typical(lanes.iter().filter_map(|(_, lane)| lane.parts[part].mean()), MIN_LANES));
        let slow_part = |&(hosts, lane): &(HostPair, &Lane)| {
            let (part, value, usual, against) = lane.grown(peers)?;
            let lag = Lag {
                value,
                usual,
                against,
                what: if is_write { "writes" } else { "reads" },
                bytes: if size == 0 { 0 } else { 1 << (LEAST_LOG + 2 * u32::from(size)) },
                estimated: self.estimated,
            };
            let flow = Flow { qpn: lane.qpn, ..Flow::any_of(hosts) };
            Some(SlowPart { family: PARTS[part], flow, ios: lane.parts[part].count, span: lane.span, lag })
        };
        let mut slow: Vec<_> = lanes.iter().filter_map(slow_part).collect();
        for family in PARTS {
            let is_class = |end: fn(&HostPair) -> Endpoint| {
                let lagging =
                    slow.iter().filter(|part| part.family == family).map(|part| end(&part.flow.hosts));
                is_a_class(lagging, lanes.iter().map(|(hosts, _)| end(hosts)).collect::<BTreeSet<_>>().len())
            };
            if (family == Family::SlowStorage || is_class(|hosts| hosts.src))
                && (family == Family::SlowCompute || is_class(|hosts| hosts.dst))
            {
                slow.retain(|part| part.family != family || part.lag.against == Against::Past);
            }
        }
        slow
    }
}

impl Lane {
    /// The part that grew most, with its time and its usual time, if it makes the I/O half as long again.
    fn grown(&self, peers: [Option<f64>; 3]) -> Option<(usize, f64, f64, Against)> {
        let times = self.parts.map(|gauge| gauge.mean().map_or(0.0, exp2));
        let slow = (0..PARTS.len()).filter_map(|part| {
            let (usual, against) = self.parts[part].usual(peers[part])?;
            Some((part, times[part], exp2(usual), against))
        });
        let grown = slow.max_by(|a, b| (a.1 - a.2).total_cmp(&(b.1 - b.2)))?;
        (3.0 * (grown.1 - grown.2) >= times.iter().sum()).then_some(grown)
    }
}
