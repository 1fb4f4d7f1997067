//! The point tier: exact totals since the start. Its series exist before any traffic does, so that
//! `increase()` sees the very first NAK.

use rocetap_counters::Counters;
use rocetap_findings::Snapshot;
use rocetap_stats::{PointStats, SizeClass};
use rocetap_track::{DscpCounts, Op};

use super::counts::{self, COARSE, FINE, time_buckets};
use super::scrape::{NANOSECONDS, Sample, counter, gauge, histogram, seconds};

/// With more points than this, zeros would fill the budget, and unused classes are left out.
const FEW_POINTS: usize = 4;

pub(super) fn totals(Snapshot { stats, .. }: &Snapshot, index: usize) -> Vec<Sample> {
    let point = &stats.points()[index];
    let (totals, rates) = (point.totals(), point.last_interval());
    let (tally, losses, join) = (&totals.tally, point.losses(), point.join_counts());
    let counters: [&dyn Counters; 6] =
        [&tally.frames, &tally.packets, &totals.events, &totals.connections, &losses, &join];
    let mut samples: Vec<_> = counters.into_iter().flat_map(counts::samples).collect();
    let side = point.point().side.map_or("", |side| side.name());
    let last_packet = totals.tally.span_ns.map(|(_, end_ns)| end_ns as f64 / NANOSECONDS);
    let used = &totals.occupancy;
    samples.extend([
        gauge("point_info", "Always 1. `side` says where the tap is on the storage path: `compute`, `storage` or empty.", 1.0).with("side", side),
        gauge("fnr_ratio", "Sequence and RNR NAKs per message (FNR), over the last 15 s or a whole file. Absent without traffic.", rates.fnr),
        gauge("capture_coverage_ratio", "Share of the RoCE packets that the capture saw, over the last 15 s or a whole file. Absent without traffic.", rates.coverage),
        gauge("last_packet_timestamp_seconds", "Time of the latest frame, on the point's clock.", last_packet),
        gauge(
            "unpaired_flows",
            "Reliable flows whose ACKs have not been identified yet.",
            used.unpaired_flows as f64,
        ),
    ]);
    for (table, entries, capacity) in [
        ("flows", used.flow_entries, used.flow_capacity),
        ("host_pairs", used.host_pairs, used.host_pair_capacity),
        ("pool", used.pool_entries, used.pool_capacity),
    ] {
        samples.extend([
            gauge("table_entries", "Entries in use in the workers' tables: `flows`, `host_pairs`, and the `pool` for pending messages, PSN gaps and commands.", entries as f64)
                .with("table", table),
            gauge("table_capacity", "Entries that the workers' tables have room for.", capacity as f64)
                .with("table", table),
        ]);
    }
    samples
}

pub(super) fn findings(snapshot: &Snapshot, index: usize) -> Vec<Sample> {
    let counts = snapshot.findings.counts[index].iter().flat_map(|count| {
        let ongoing = gauge(
            "ongoing_findings",
            "Warning and critical findings that have not ended.",
            count.ongoing as f64,
        );
        [
            counter(
                "findings",
                "Findings raised. One that changes its kind counts under both kinds.",
                count.made,
            ),
            ongoing,
        ]
        .map(|sample| sample.with("kind", count.kind))
    });
    counts.collect()
}

/// The many series of a point: distributions, and pauses by priority.
pub(super) fn classes(Snapshot { stats, .. }: &Snapshot, index: usize) -> Vec<Sample> {
    let (point, with_unused) = (&stats.points()[index], stats.points().len() <= FEW_POINTS);
    let mut samples = pauses(point, with_unused);
    let help = "Time from a packet to the mirror's copy of it: a switch's queueing delay, where its ingress and egress are both mirrored.";
    let delay = point.totals().queueing_delay();
    samples.push(
        histogram("queueing_delay_seconds", help, time_buckets(FINE), &delay)
            .when(with_unused || delay.count() > 0),
    );
    let (help, setup) =
        ("Time from a connection's first CM request to the reply.", point.totals().connection_setup());
    samples.push(
        histogram("connection_setup_seconds", help, time_buckets(COARSE), &setup)
            .when(with_unused || setup.count() > 0),
    );
    for (op, size) in Op::ALL.into_iter().flat_map(|op| SizeClass::ALL.map(|size| (op, size))) {
        let class = point.totals().class(op, size);
        let has_data = matches!(op, Op::Send | Op::Write | Op::Read);
        let help = "Time from a message's last packet to the reply that acknowledges it.";
        let ack_latency = histogram("ack_latency_seconds", help, time_buckets(FINE), &class.ack_latency);
        for (sample, count, can_occur) in [
            (counts::fct(FINE, &class.fct), class.fct.count(), has_data),
            (counts::fet(FINE, &class.fet), class.fet.count(), has_data),
            (ack_latency, class.ack_latency.count(), has_data || size == SizeClass::Kib4),
        ] {
            let shown = count > 0 || (with_unused && can_occur);
            samples.push(sample.with("op", op.name()).with("size", size.name()).when(shown));
        }
    }
    samples
}

pub(super) fn by_dscp(Snapshot { stats, .. }: &Snapshot, index: usize) -> Vec<Sample> {
    let with_unused = stats.points().len() <= FEW_POINTS;
    let of_dscp = |(dscp, counts): (usize, &DscpCounts)| {
        let shown = with_unused || *counts != DscpCounts::default();
        counts::samples(counts).map(move |sample| sample.with("dscp", dscp).when(shown))
    };
    stats.points()[index].totals().tally.by_dscp.iter().enumerate().flat_map(of_dscp).collect()
}

fn pauses(point: &PointStats, with_unused: bool) -> Vec<Sample> {
    let mut samples = Vec::new();
    let pauses = point.pauses();
    for priority in (0..8).map(Some).chain([None]) {
        let row = pauses.iter().find(|row| row.priority == priority);
        let (frames, paused_ns) = row.map_or((0, 0), |row| (row.frames, row.paused_ns.unwrap_or(0)));
        let of_priority = [
            counter(
                "pfc_frames",
                "Pause frames by priority: `0` to `7`, or `link` for a link-level pause.",
                frames,
            ),
            seconds(
                "pfc_paused_seconds",
                "Time paused, summed over the ports that sent pause frames. Needs a configured link rate.",
                paused_ns.into(),
            )
            .when(point.point().link_bps.is_some()),
        ];
        let label = priority.map_or("link".into(), |priority| priority.to_string());
        samples.extend(
            of_priority.map(|sample| sample.with("priority", &label).when(with_unused || frames > 0)),
        );
    }
    samples
}
