//! The counters and buckets that several tiers have in common.

use rocetap_stats::{Distribution, EventCounts};
use rocetap_track::Op;

use super::sheet::{BITS, Buckets, NANOSECONDS, Sample, counter, histogram};

/// For points, which are few.
pub(super) const FINE: &[u64] = &[10, 15, 20, 30, 50, 70];
/// For pairs, where every bucket takes room from another pair.
pub(super) const COARSE: &[u64] = &[10, 30];

/// 1 µs to 10 s.
pub(super) const fn time_buckets(steps: &'static [u64]) -> Buckets {
    Buckets { lowest: 1000, highest: 10_000_000_000, steps, unit: NANOSECONDS }
}

pub(super) fn fct(steps: &'static [u64], of: &Distribution) -> Sample {
    let help = "Flow completion time: from a message's first data packet to its last.";
    histogram("fct_seconds", help, time_buckets(steps), of)
}

pub(super) fn fet(steps: &'static [u64], of: &Distribution) -> Sample {
    // 1 MB/s to 300 GB/s: a message of two packets shows twice the line rate.
    let buckets = Buckets { lowest: 8_000_000, highest: 2_400_000_000_000, steps, unit: BITS };
    histogram(
        "fet_bytes_per_second",
        "Flow effective throughput: a message's size over its FCT.",
        buckets,
        of,
    )
}

/// A counter that has the same name in the report.
pub(super) fn named((name, count): (&'static str, u64)) -> Sample {
    let help = match name {
        "frames" => "Frames of any kind.",
        "roce_packets" => "RoCE packets, without the mirror's duplicates.",
        "goodput_bytes" => "Payload bytes seen for the first time.",
        "retransmitted_packets" => "Requests and read responses whose PSN was seen before.",
        "late_packets" => "Packets first seen after a later PSN: reordered, or lost ahead of the tap.",
        "capture_lost_packets" => "Packets that were delivered but never reached the appliance.",
        "duplicate_packets" => "Packets that the mirror delivered twice.",
        "ecn_marked_packets" => "Packets marked Congestion Experienced.",
        "cnps" => "Congestion notifications, counted against the traffic that they slow.",
        "messages" => "Complete messages.",
        "message_bytes" => "Bytes of complete messages.",
        "incomplete_messages" => "Messages of which a packet was never seen.",
        "failed_messages" => "Messages ended by a fatal NAK or by retries that got no reply.",
        "naks" => "Negative acknowledgements, counted against the requester.",
        "timeouts" => "Retries that nothing on the wire prompted: silent loss.",
        "implied_naks" => "Retries prompted by a gap in responses.",
        "unexplained_retries" => "Retries whose prompt the appliance may have missed.",
        "pause_frames" => "PFC and link pause frames seen. Few mirrors carry them.",
        "malformed_packets" => "Packets that could not be parsed.",
        "untracked_packets" => "RoCE packets that found a table full.",
        _ => "Something that was skipped, dropped or removed: see docs/metrics.md.",
    };
    counter(name, help, count)
}

/// Messages are listed for the ops that `lists` accepts.
pub(super) fn events(events: &EventCounts, lists: impl Fn(Op) -> bool) -> Vec<Sample> {
    let mut samples = Vec::from(
        [
            ("incomplete_messages", events.incomplete_messages),
            ("failed_messages", events.failed_messages),
            ("timeouts", events.timeouts),
            ("implied_naks", events.implied_naks),
            ("unexplained_retries", events.unexplained_retries),
        ]
        .map(named),
    );
    samples.extend(events.naks.iter().map(|(kind, count)| named(("naks", count)).with("kind", kind.name())));
    for (name, by_op) in [("messages", events.messages), ("message_bytes", events.message_bytes)] {
        samples.extend(
            by_op.iter().map(|(op, count)| named((name, count)).with("op", op.name()).when(lists(op))),
        );
    }
    samples
}
