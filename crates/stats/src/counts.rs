//! The counts that a point and a pair have in common.

use std::ops::{AddAssign, Index};

use rocetap_track::{IncidentKind, Nak, Op, PacketCounts};
use serde::{Serialize, Serializer};

use crate::{Fet, Times};

/// Declares one counter per variant of an enum, which serialises as an object keyed by name.
macro_rules! counter_per_variant {
    ($name:ident, $kind:ident) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub(crate) [u64; $kind::ALL.len()]);

        impl $name {
            pub fn iter(&self) -> impl Iterator<Item = ($kind, u64)> + use<> {
                $kind::ALL.into_iter().zip(self.0)
            }

            pub fn total(&self) -> u64 {
                self.0.iter().sum()
            }
        }

        impl Index<$kind> for $name {
            type Output = u64;

            fn index(&self, kind: $kind) -> &u64 {
                &self.0[kind as usize]
            }
        }

        impl AddAssign<&Self> for $name {
            fn add_assign(&mut self, other: &Self) {
                self.0.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine += theirs);
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.iter().map(|(kind, count)| (kind.name(), count)))
            }
        }
    };
}

counter_per_variant!(ByOp, Op);
counter_per_variant!(ByNak, Nak);

/// What is counted from messages and incidents. `messages` and `message_bytes` hold complete messages only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct EventCounts {
    pub messages: ByOp,
    pub message_bytes: ByOp,
    pub incomplete_messages: u64,
    pub failed_messages: u64,
    pub naks: ByNak,
    pub timeouts: u64,
    pub implied_naks: u64,
    pub unexplained_retries: u64,
}

impl EventCounts {
    pub(crate) fn count_incident(&mut self, kind: IncidentKind) {
        match kind {
            IncidentKind::Nak { nak, .. } => self.naks.0[nak as usize] += 1,
            IncidentKind::Timeout => self.timeouts += 1,
            IncidentKind::ImpliedNak => self.implied_naks += 1,
            IncidentKind::UnexplainedRetry => self.unexplained_retries += 1,
            // The retry that it follows has been counted by its own kind.
            IncidentKind::Unanswered { .. } => {}
        }
    }

    /// Messages of any outcome.
    pub fn all_messages(&self) -> u64 {
        self.messages.total() + self.incomplete_messages + self.failed_messages
    }

    /// Sequence and RNR NAKs: those that FNR counts.
    pub fn retried_naks(&self) -> u64 {
        self.naks[Nak::Sequence] + self.naks[Nak::Rnr]
    }

    pub fn fnr(&self) -> Option<f64> {
        ratio(self.retried_naks(), self.all_messages())
    }

    /// NAKs, and retries that no NAK prompted.
    pub(crate) fn incidents(&self) -> u64 {
        self.naks.total() + self.timeouts + self.implied_naks + self.unexplained_retries
    }

    /// Failed messages and fatal NAKs: what an application sees as an error.
    pub(crate) fn failures(&self) -> u64 {
        self.failed_messages + self.naks.total() - self.retried_naks()
    }
}

impl AddAssign<&Self> for EventCounts {
    fn add_assign(&mut self, other: &Self) {
        self.messages += &other.messages;
        self.message_bytes += &other.message_bytes;
        self.incomplete_messages += other.incomplete_messages;
        self.failed_messages += other.failed_messages;
        self.naks += &other.naks;
        self.timeouts += other.timeouts;
        self.implied_naks += other.implied_naks;
        self.unexplained_retries += other.unexplained_retries;
    }
}

pub(crate) fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub(crate) fn coverage(seen: u64, lost: u64) -> Option<f64> {
    ratio(seen, seen + lost)
}

/// FNR and coverage over a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Rates {
    pub fnr: Option<f64>,
    pub coverage: Option<f64>,
}

/// The counts and distributions of a point or a pair, as the report gives them.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Counts {
    pub roce_packets: u64,
    pub goodput_bytes: u64,
    #[serde(flatten)]
    pub events: EventCounts,
    pub fnr: Option<f64>,
    pub retransmitted_packets: u64,
    pub late_packets: u64,
    pub capture_lost_packets: u64,
    pub coverage: Option<f64>,
    pub duplicate_packets: u64,
    pub ecn_marked_packets: u64,
    pub cnps: u64,
    pub fct: Times,
    pub ack_latency: Times,
    pub fet: Fet,
}

impl Counts {
    pub(crate) fn new(
        packets: &PacketCounts,
        events: EventCounts,
        fct: Times,
        fet: Fet,
        ack_latency: Times,
    ) -> Self {
        Self {
            roce_packets: packets.roce_packets,
            goodput_bytes: packets.goodput_bytes,
            events,
            fnr: events.fnr(),
            retransmitted_packets: packets.retransmitted_packets,
            late_packets: packets.late_packets,
            capture_lost_packets: packets.capture_lost_packets,
            coverage: coverage(packets.roce_packets, packets.capture_lost_packets),
            duplicate_packets: packets.duplicate_packets,
            ecn_marked_packets: packets.ecn_marked_packets,
            cnps: packets.cnps,
            fct,
            ack_latency,
            fet,
        }
    }
}
