//! What a point's totals gain in some time, in little memory.

use std::collections::BTreeMap;

use rocetap_counters::Sparse;
use rocetap_track::{DscpCounts, FrameCounts, PacketCounts, Tally};
use serde::{Deserialize, Serialize};

use super::{HopSums, PauseTotals};
use crate::distribution::{Counter, Summary};
use crate::over_time::encode;
use crate::worker::bucket_of_bin;
use crate::{Activity, ConnectionCounts, EventCounts, JoinCounts, Losses, Step};

/// Each with its op, and its power of size or else its size class. They are stored by position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Quantity {
    Fct(u8, u8),
    Fet(u8, u8),
    AckLatency(u8, u8),
    QueueingDelay,
    ConnectionSetup,
}

/// The counts are by bin.
type Spreads = BTreeMap<Quantity, (Counter, Summary)>;

#[derive(Clone, Default)]
pub(crate) struct Sums {
    pub tally: Tally,
    pub events: EventCounts,
    pub connections: ConnectionCounts,
    pub losses: Losses,
    pub join: JoinCounts,
    pub pauses: PauseTotals,
    pub spreads: Spreads,
    pub hops: HopSums,
}

#[derive(Serialize, Deserialize)]
struct StoredSums {
    frames: Sparse<FrameCounts>,
    packets: Sparse<PacketCounts>,
    by_dscp: Vec<(u8, Sparse<DscpCounts>)>,
    span_ns: Option<(u64, u64)>,
    snap_len_needed: u32,
    /// The tick, the skew and the second tap's lag.
    clocks_ns: [Option<u64>; 3],
    late_identical_packets: u64,
    events: Sparse<EventCounts>,
    connections: Sparse<ConnectionCounts>,
    losses: Sparse<Losses>,
    join: Sparse<JoinCounts>,
    pauses: PauseTotals,
    spreads: Spreads,
}

impl Sums {
    pub fn add(&mut self, other: &Self) {
        self.tally += &other.tally;
        self.events += &other.events;
        self.connections += &other.connections;
        self.losses += &other.losses;
        self.join += &other.join;
        self.pauses.add(&other.pauses);
        self.hops.add(&other.hops);
        for (&quantity, (counter, summary)) in &other.spreads {
            let own = self.spreads.entry(quantity).or_default();
            own.0.merge(counter);
            own.1.merge(summary);
        }
    }

    /// It knows no I/Os.
    pub fn step(&self) -> Step {
        let activity = Sparse(Activity::of(&self.tally.packets, &self.events));
        let mut step = Step { activity, pause_frames: self.tally.frames.pause_frames, ..Step::default() };
        for (quantity, (counter, summary)) in &self.spreads {
            let timed = match quantity {
                Quantity::Fct(..) => &mut step.fct,
                Quantity::Fet(..) => &mut step.fet,
                _ => continue,
            };
            timed.sum += summary.sum;
            counter.used().for_each(|(bin, count)| timed.count_in(bucket_of_bin(bin).into(), count));
        }
        step
    }

    /// Hops follow the rest, where there are any.
    pub fn stored(&self) -> Vec<u8> {
        let tally = &self.tally;
        let by_dscp = (0..).zip(tally.by_dscp.map(Sparse)).filter(|(_, counts)| *counts != Sparse::default());
        let mut bytes = encode(&StoredSums {
            frames: Sparse(tally.frames),
            packets: Sparse(tally.packets),
            by_dscp: by_dscp.collect(),
            span_ns: tally.span_ns,
            snap_len_needed: tally.snap_len_needed,
            clocks_ns: [tally.tick_ns, tally.skew_ns, tally.second_tap_ns],
            late_identical_packets: tally.late_identical_packets,
            events: Sparse(self.events),
            connections: Sparse(self.connections),
            losses: Sparse(self.losses),
            join: Sparse(self.join),
            pauses: self.pauses.clone(),
            spreads: self.spreads.clone(),
        });
        if !self.hops.is_empty() {
            bytes.extend(encode(&self.hops));
        }
        bytes
    }

    pub fn from_stored(bytes: &[u8]) -> Option<Self> {
        let (stored, rest) = postcard::take_from_bytes::<StoredSums>(bytes).ok()?;
        let hops = if rest.is_empty() { HopSums::default() } else { postcard::from_bytes(rest).ok()? };
        let [tick_ns, skew_ns, second_tap_ns] = stored.clocks_ns;
        let mut tally = Tally {
            frames: stored.frames.0,
            packets: stored.packets.0,
            span_ns: stored.span_ns.filter(|(start_ns, end_ns)| start_ns <= end_ns),
            snap_len_needed: stored.snap_len_needed,
            tick_ns,
            skew_ns,
            second_tap_ns,
            late_identical_packets: stored.late_identical_packets,
            ..Tally::default()
        };
        stored
            .by_dscp
            .into_iter()
            .for_each(|(dscp, counts)| tally.by_dscp[usize::from(dscp % 64)] = counts.0);
        let StoredSums { events, connections, losses, join, pauses, spreads, .. } = stored;
        Some(Self {
            hops,
            tally,
            events: events.0,
            connections: connections.0,
            losses: losses.0,
            join: join.0,
            pauses,
            spreads,
        })
    }
}
