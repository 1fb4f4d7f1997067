//! What has happened to packets between a point and the next that they crossed.

use std::collections::BTreeMap;

use rocetap_counters::{Sparse, counters};
use rocetap_track::HostPair;
use serde::{Deserialize, Serialize};

use crate::distribution::middle_of;
use crate::join::Growth;
use crate::{Distribution, Span, Times};

counters! {
    /// Counted for each two points that traffic crosses in turn.
    pub struct HopCounts {
        /// RoCE packets that entered the hop, ACKs and retransmissions included.
        packets: Packets;
        /// Packets that entered the hop and never came out.
        lost_packets: Packets;
        /// Packets that came out of the hop with an ECN mark that they did not have before.
        ecn_marks_added: Packets;
        /// Packets that the mirror at the hop's end missed. They were acknowledged or seen further on, so not lost.
        mirror_missed_packets: Packets;
        /// Packets that were not seen to come out, with nothing to say whether they were lost or missed by the mirror.
        unverified_packets: Packets;
        /// Packets for which the order of the points is a guess.
        unordered_packets: Packets;
    }
}

/// Packets that were lost or marked on a hop, by their sender and receiver.
#[derive(Clone, Default)]
pub struct HopEvents {
    /// On the clock of the hop's first point.
    pub span: Span,
    pub pairs: BTreeMap<HostPair, u64>,
}

impl HopEvents {
    pub fn merge(&mut self, other: Self) {
        self.span.cover(other.span);
        other.pairs.into_iter().for_each(|(hosts, count)| *self.pairs.entry(hosts).or_default() += count);
    }
}

/// About a second of one hop.
pub struct HopDelta {
    pub from: usize,
    pub to: usize,
    pub(crate) span: Span,
    /// Of the selected traffic, whereas the events are of all.
    pub(crate) counts: HopCounts,
    pub(crate) delay_growth: Growth,
    pub lost: HopEvents,
    pub marks: HopEvents,
    /// Packets that entered and were sent again. They show the route of the pairs that lose packets anywhere.
    pub repeats: HopEvents,
}

/// The hops that start at one point, by the name of the point where they end.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct HopSums(BTreeMap<String, (Sparse<HopCounts>, Growth)>);

impl HopSums {
    pub fn of(to: &str, delta: &HopDelta) -> Self {
        Self([(to.to_owned(), (Sparse(delta.counts), delta.delay_growth.clone()))].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        for (to, (counts, (counter, summary))) in &other.0 {
            let (own, growth) = self.0.entry(to.clone()).or_default();
            own.0 += &counts.0;
            growth.0.merge(counter);
            growth.1.merge(summary);
        }
    }

    pub fn rows(&self, from: &str) -> impl Iterator<Item = Hop> {
        self.0.iter().filter(|(_, (counts, _))| counts.0.packets + counts.0.lost_packets > 0).map(
            move |(to, (counts, (counter, summary)))| {
                let delay_growths =
                    Distribution::new(counter.buckets(|bucket| middle_of(bucket as u16)), *summary);
                Hop {
                    from: from.to_owned(),
                    to: to.clone(),
                    counts: counts.0,
                    delay_growth: delay_growths.times(),
                    delay_growths,
                }
            },
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Hop {
    pub from: String,
    pub to: String,
    #[serde(flatten)]
    pub counts: HopCounts,
    /// How much longer than at best a sample of the packets took.
    pub delay_growth: Times,
    #[serde(skip)]
    pub delay_growths: Distribution,
}

impl Hop {
    /// A mirror that misses all of a very short flow makes it seem to pass that point by.
    pub(crate) fn only_seems_direct(&self, all: &[Self]) -> bool {
        let is_detour = |first: &Self| {
            let goes_on = |second: &Self| (&second.from, &second.to) == (&first.to, &self.to);
            first.from == self.from
                && first.counts.mirror_missed_packets > 4 * self.counts.packets
                && all.iter().any(goes_on)
        };
        self.counts.lost_packets == 0 && all.iter().any(is_detour)
    }
}
