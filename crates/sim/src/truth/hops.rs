//! What the network did between two taps, whatever their mirrors delivered.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Hop, Tap};

/// Packets of every kind count, each time that they are sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HopTruth {
    pub from: String,
    pub to: String,
    /// Those that crossed `from` on their way to `to`.
    pub packets: u64,
    pub lost_packets: u64,
    pub ecn_marks_added: u64,
    /// The time beyond that of an idle hop, over the packets that came out.
    pub max_queue_ns: u64,
    pub mean_queue_ns: u64,
}

#[derive(Default)]
pub(crate) struct HopLedger {
    /// Each with the sum of its queueing times.
    hops: BTreeMap<Hop, (HopTruth, u64)>,
}

impl HopLedger {
    /// `queue_ns` is `None` for a packet that never came out.
    pub fn enter(&mut self, hop: Hop, queue_ns: Option<u64>, was_marked_here: bool) {
        let (truth, sum_ns) = self.hops.entry(hop).or_default();
        truth.packets += 1;
        let Some(queue_ns) = queue_ns else { return truth.lost_packets += 1 };
        truth.ecn_marks_added += u64::from(was_marked_here);
        truth.max_queue_ns = truth.max_queue_ns.max(queue_ns);
        *sum_ns += queue_ns;
    }

    pub fn finish(self, taps: &[Tap]) -> Vec<HopTruth> {
        let named = |(hop, (truth, sum_ns)): (Hop, (HopTruth, u64))| {
            Some(HopTruth {
                from: taps.get(hop.from)?.name.clone(),
                to: taps.get(hop.to)?.name.clone(),
                mean_queue_ns: sum_ns / (truth.packets - truth.lost_packets).max(1),
                ..truth
            })
        };
        self.hops.into_iter().filter_map(named).collect()
    }
}
