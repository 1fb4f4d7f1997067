//! What a chart shows of one stretch of time. It adds up.

use std::ops::Range;

use rocetap_counters::{Sparse, counters};
use rocetap_track::{IncidentKind, PacketCounts};
use serde::{Deserialize, Serialize};

use crate::counts::ratio;
use crate::distribution::{COARSE, Counter, Measured, middle_of};
use crate::{Distribution, EventCounts};

counters! {
    /// The counts that are kept for each host and each step.
    pub struct Activity {
        /// Payload bytes, not counting retransmissions.
        goodput_bytes: Bytes;
        /// Messages of any outcome.
        messages: Messages;
        /// Sequence and RNR NAKs.
        naks: Packets;
        /// Timeouts, implied NAKs and unexplained retries.
        retries: Events;
        /// Failed messages and fatal NAKs.
        failures: Events;
        /// Requests and read responses whose PSN was seen before.
        retransmitted_packets: Packets;
        /// Packets with the ECN mark Congestion Experienced.
        ecn_marked_packets: Packets;
        /// Congestion notification packets, counted under the sender that they tell to slow down.
        cnps: Packets;
        /// Completed I/Os, counted as sent by their host and received by their target.
        ios: Ios;
        /// Storage commands that failed or were abandoned.
        io_errors: Ios;
    }
}

impl Activity {
    #[inline]
    pub(crate) fn of(packets: &PacketCounts, events: &EventCounts) -> Self {
        Self {
            goodput_bytes: packets.goodput_bytes,
            messages: events.all_messages(),
            naks: events.retried_naks(),
            retries: events.timeouts + events.implied_naks + events.unexplained_retries,
            failures: events.failures(),
            retransmitted_packets: packets.retransmitted_packets,
            ecn_marked_packets: packets.ecn_marked_packets,
            cnps: packets.cnps,
            ios: 0,
            io_errors: 0,
        }
    }

    pub(crate) fn of_incident(kind: IncidentKind) -> Self {
        let mut events = EventCounts::default();
        events.count_incidents(kind, 1);
        Self::of(&PacketCounts::default(), &events)
    }

    pub fn faults(&self) -> u64 {
        self.naks + self.retries + self.failures
    }
}

/// Times or rates. A host's have no buckets, and so no quantiles.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Timed {
    pub count: u64,
    pub sum: u128,
    pub buckets: Counter,
}

impl Timed {
    #[inline(always)]
    pub fn record(&mut self, Measured { value, bucket }: Measured) {
        self.sum += u128::from(value);
        self.count_in(bucket.into(), 1);
    }

    /// The caller adds to the sum.
    #[inline(always)]
    pub fn count_in(&mut self, bucket: usize, count: u64) {
        self.count += count;
        self.buckets.add(bucket / COARSE, count);
    }

    fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.buckets.merge(&other.buckets);
    }

    pub fn mean(&self) -> Option<u64> {
        self.sum.checked_div(self.count.into()).map(|mean| mean as u64)
    }

    /// Within 4%.
    fn quantiles(&self, shares: [f64; 2]) -> [Option<u64>; 2] {
        let spread = Distribution::of_buckets(self.buckets.buckets(|coarse| {
            let [low, high] = [1, 2].map(|inner| middle_of((coarse * COARSE + inner) as u16));
            low.midpoint(high)
        }));
        shares.map(|share| spread.quantile(share))
    }
}

/// Its fields are stored in this order.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Step {
    pub(crate) activity: Sparse<Activity>,
    pub(crate) pause_frames: u64,
    pub(crate) fct: Timed,
    pub(crate) fet: Timed,
    pub(crate) iol: Timed,
    /// Some of its traffic, or of its I/Os, was not kept.
    #[serde(skip)]
    pub(crate) lacks_traffic: bool,
    #[serde(skip)]
    pub(crate) lacks_ios: bool,
}

/// Oldest first, with no gap.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Steps {
    pub step_ns: u64,
    pub steps: Vec<StepRow>,
}

/// A value is absent where it was not measured or not kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct StepRow {
    pub start_ns: u64,
    pub end_ns: u64,
    pub measured_share: f64,
    pub goodput_bytes: Option<u64>,
    /// Over the whole step, so that a chart's area is the bytes carried.
    pub goodput_bps: Option<u64>,
    pub messages: Option<u64>,
    pub naks: Option<u64>,
    pub fnr: Option<f64>,
    pub retries: Option<u64>,
    pub failures: Option<u64>,
    pub retransmitted_packets: Option<u64>,
    pub ecn_marked_packets: Option<u64>,
    pub cnps: Option<u64>,
    pub pause_frames: Option<u64>,
    pub ios: Option<u64>,
    pub io_errors: Option<u64>,
    pub fct_mean_ns: Option<u64>,
    pub fct_p50_ns: Option<u64>,
    pub fct_p99_ns: Option<u64>,
    pub fet_mean_bps: Option<u64>,
    pub fet_p1_bps: Option<u64>,
    pub fet_p50_bps: Option<u64>,
    pub iol_mean_ns: Option<u64>,
    pub iol_p50_ns: Option<u64>,
    pub iol_p99_ns: Option<u64>,
}

impl Step {
    /// Stands for what was not kept, or cannot be read.
    pub fn unknown() -> Self {
        Self { lacks_traffic: true, lacks_ios: true, ..Self::default() }
    }

    pub fn add(&mut self, other: &Self) {
        self.activity.0 += &other.activity.0;
        self.pause_frames += other.pause_frames;
        self.fct.add(&other.fct);
        self.fet.add(&other.fet);
        self.iol.add(&other.iol);
        self.lacks_traffic |= other.lacks_traffic;
        self.lacks_ios |= other.lacks_ios;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.activity.0 == Activity::default() && self.pause_frames == 0
    }

    /// Only a whole point has pause frames.
    pub fn row(&self, time_ns: Range<u64>, measured_share: f64, is_of_point: bool) -> StepRow {
        let mut row =
            StepRow { start_ns: time_ns.start, end_ns: time_ns.end, measured_share, ..StepRow::default() };
        let (Sparse(counts), was_seen) = (&self.activity, measured_share > 0.0 || !self.is_empty());
        if was_seen && !self.lacks_traffic {
            let length_ns = time_ns.end.saturating_sub(time_ns.start).max(1);
            row = StepRow {
                goodput_bytes: Some(counts.goodput_bytes),
                goodput_bps: Some((counts.goodput_bytes as f64 * 8e9 / length_ns as f64).round() as u64),
                messages: Some(counts.messages),
                naks: Some(counts.naks),
                fnr: ratio(counts.naks, counts.messages),
                retries: Some(counts.retries),
                failures: Some(counts.failures),
                retransmitted_packets: Some(counts.retransmitted_packets),
                ecn_marked_packets: Some(counts.ecn_marked_packets),
                cnps: Some(counts.cnps),
                pause_frames: is_of_point.then_some(self.pause_frames),
                fct_mean_ns: self.fct.mean(),
                fet_mean_bps: self.fet.mean(),
                ..row
            };
            [row.fct_p50_ns, row.fct_p99_ns] = self.fct.quantiles([0.5, 0.99]);
            [row.fet_p1_bps, row.fet_p50_bps] = self.fet.quantiles([0.01, 0.5]);
        }
        if was_seen && !self.lacks_ios {
            (row.ios, row.io_errors, row.iol_mean_ns) =
                (Some(counts.ios), Some(counts.io_errors), self.iol.mean());
            [row.iol_p50_ns, row.iol_p99_ns] = self.iol.quantiles([0.5, 0.99]);
        }
        row
    }
}
