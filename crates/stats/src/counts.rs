//! The counters that the statistics keep. A counter's doc comment is the help text that users read.

use std::ops::{AddAssign, Index};

use rocetap_counters::{Count, Label, counters};
use rocetap_track::{ConnectionEvent, IncidentKind, Message, Nak, Op, Outcome, PacketCounts};
use serde::{Serialize, Serializer};

use crate::coverage::Sample;
use crate::{Fet, Times};

/// Declares one counter per variant of an enum, which serialises as an object keyed by name.
macro_rules! counter_per_variant {
    ($name:ident, $kind:ident, $label:literal) => {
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

        impl Count for $name {
            fn parts(&self) -> impl Iterator<Item = (Option<Label>, u64)> {
                self.iter().map(|(kind, count)| (Some(($label, kind.name())), count))
            }

            fn values_mut(&mut self) -> &mut [u64] {
                &mut self.0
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

counter_per_variant!(ByOp, Op, "op");
counter_per_variant!(ByNak, Nak, "kind");

counters! {
    /// Counted from messages and incidents, under the requester. Kept per point, host pair and listed QP.
    pub struct EventCounts, per host HostEventCounts {
        /// Messages that completed.
        messages: Messages as ByOp, per_host;
        /// Payload bytes of the messages that completed.
        message_bytes: Bytes as ByOp;
        /// Messages of which at least one packet was never seen.
        incomplete_messages: Messages;
        /// Messages that ended in a fatal NAK, or in retries that were never answered.
        failed_messages: Messages;
        /// Negative acknowledgements, counted under the requester that received them.
        naks: Packets as ByNak, per_host;
        /// Retries after the requester's ACK timeout: a packet was lost and no NAK reported it.
        timeouts: Events, per_host;
        /// Retries triggered by a gap in the read or atomic responses.
        implied_naks: Events;
        /// Retries of unknown cause: the capture may have missed the NAK that triggered them.
        unexplained_retries: Events;
    }
}

counters! {
    /// Detail that the statistics had no room or time for. A point's totals are exact regardless.
    pub struct Losses {
        /// Measurements dropped because the statistics thread fell behind. The point's totals still count them.
        dropped_samples: Events;
        /// Host pairs removed from the statistics because their memory limit was reached.
        evicted_pairs: Events;
        /// Host pairs removed from the statistics because they were idle.
        expired_pairs: Events;
        /// Times that a host got no per-host counters because the host table was full.
        unlisted_hosts: Events;
        /// Messages, NAKs and retries of watched or faulty QPs that the full QP table had no row for.
        unlisted_qp_events: Events;
        /// I/Os left out of the storage statistics because their table was full.
        unlisted_ios: Ios;
        /// Pause frames left out of the paused time because too many pauses were running at once.
        untimed_pauses: Frames;
        /// Measurements that no finding can attribute to a host, because a table of the findings was full.
        unattributed_samples: Events;
        /// Packets left out of the hops, because their digests found no room.
        uncompared_packets: Packets;
    }
}

counters! {
    /// Counted from the CM exchange, per point.
    pub struct ConnectionCounts {
        /// Connections that the CM set up.
        connections_made: Events;
        /// Connections that the CM rejected.
        connections_refused: Events;
        /// Connections whose request was sent again and again, or given up, with no answer.
        connections_unanswered: Events;
        /// Connections that the CM ended.
        connections_ended: Events;
    }
}

impl ConnectionCounts {
    pub(crate) fn count(&mut self, event: ConnectionEvent) {
        match event {
            ConnectionEvent::Accepted { .. } => self.connections_made += 1,
            ConnectionEvent::Rejected { .. } => self.connections_refused += 1,
            ConnectionEvent::Unanswered { .. } => self.connections_unanswered += 1,
            ConnectionEvent::Disconnected => self.connections_ended += 1,
            ConnectionEvent::StillUnanswered | ConnectionEvent::Unfinished => {}
        }
    }
}

counters! {
    /// Counted where the I/Os of two points are matched.
    pub struct JoinCounts {
        /// Completed reads and writes that this point saw and the point on the other side did not.
        unmatched_ios: Ios;
    }
}

impl EventCounts {
    #[inline(always)]
    pub(crate) fn count_message(&mut self, message: &Message, outcome: Outcome) {
        match outcome {
            Outcome::Complete => {
                self.messages.0[message.op as usize] += 1;
                self.message_bytes.0[message.op as usize] += u64::from(message.bytes);
            }
            Outcome::Failed => self.failed_messages += 1,
            Outcome::Incomplete => self.incomplete_messages += 1,
        }
    }

    pub(crate) fn count_incidents(&mut self, kind: IncidentKind, count: u64) {
        match kind {
            IncidentKind::Nak { nak, .. } => self.naks.0[nak as usize] += count,
            IncidentKind::Timeout | IncidentKind::ExtraTimeout => self.timeouts += count,
            IncidentKind::ImpliedNak => self.implied_naks += count,
            IncidentKind::UnexplainedRetry | IncidentKind::UnexplainedLoss => {
                self.unexplained_retries += count
            }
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

    /// NAKs, and retries that no NAK triggered.
    pub fn incidents(&self) -> u64 {
        self.naks.total() + self.timeouts + self.implied_naks + self.unexplained_retries
    }

    /// Failed messages and fatal NAKs: what an application sees as an error.
    pub fn failures(&self) -> u64 {
        self.failed_messages + self.naks.total() - self.retried_naks()
    }
}

pub(crate) fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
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
    #[serde(flatten)]
    pub packets: PacketCounts,
    #[serde(flatten)]
    pub events: EventCounts,
    pub fnr: Option<f64>,
    pub coverage: Option<f64>,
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
            packets: *packets,
            events,
            fnr: events.fnr(),
            coverage: Sample::of_pair(packets).coverage(),
            fct,
            ack_latency,
            fet,
        }
    }
}
