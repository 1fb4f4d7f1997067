//! The counters and buckets that several tiers have in common.

use rocetap_counters::{Counters, Reading};
use rocetap_stats::{Distribution, EventCounts};

use super::scrape::{BITS, Buckets, NANOSECONDS, Sample, histogram};

/// For points, which are few.
pub(super) const FINE: &[u64] = &[10, 15, 20, 30, 50, 70];
/// For pairs, where every bucket takes room from another pair.
pub(super) const COARSE: &[u64] = &[10, 30];

/// 1 µs to 10 s.
pub(super) const fn time_buckets(steps: &'static [u64]) -> Buckets {
    Buckets { lowest: 1000, highest: 10_000_000_000, steps, scale: NANOSECONDS }
}

pub(super) fn fct(steps: &'static [u64], of: &Distribution) -> Sample {
    let help = "Flow completion time (FCT): from a message's first data packet to its last.";
    histogram("fct_seconds", help, time_buckets(steps), of)
}

pub(super) fn fet(steps: &'static [u64], of: &Distribution) -> Sample {
    // 1 MB/s to 300 GB/s: a message of two packets shows twice the line rate.
    let buckets = Buckets { lowest: 8_000_000, highest: 2_400_000_000_000, steps, scale: BITS };
    histogram(
        "fet_bytes_per_second",
        "Flow effective throughput (FET): a message's size divided by its FCT.",
        buckets,
        of,
    )
}

pub(super) fn samples(counters: &dyn Counters) -> impl Iterator<Item = Sample> + use<> {
    counters.readings().into_iter().map(Sample::from)
}

/// Leaves out the ops that have had no message, to save series.
pub(super) fn events_of_used_ops(events: &EventCounts) -> Vec<Sample> {
    let is_shown = |reading: &Reading| match reading.label {
        Some(("op", name)) => events.messages.iter().any(|(op, count)| op.name() == name && count > 0),
        _ => true,
    };
    events.readings().into_iter().map(|reading| Sample::from(reading).when(is_shown(&reading))).collect()
}
