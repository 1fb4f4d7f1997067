//! The point tier: exact totals since the start. Its series exist before any traffic does, so that
//! `increase()` sees the very first NAK.

use rocetap_stats::{PointStats, SizeClass, Stats};
use rocetap_track::Op;

use super::counts::{self, FINE, named, time_buckets};
use super::sheet::{NANOSECONDS, Sample, counter, gauge, histogram, seconds};

/// With more points than this, zeros would fill the budget, and unused classes are left out.
const FEW_POINTS: usize = 4;

pub(super) fn totals(stats: &Stats, index: usize) -> Vec<Sample> {
    let point = &stats.points()[index];
    let (totals, rates, losses) = (point.totals(), point.last_interval(), point.losses());
    let mut samples = counts::events(&totals.events, |_| true);
    samples.extend(totals.tally.frames.named().chain(totals.tally.packets.named()).map(named));
    samples.extend(
        [
            ("dropped_samples", losses.dropped_samples),
            ("evicted_pairs", losses.evicted_pairs),
            ("expired_pairs", losses.expired_pairs),
            ("unlisted_hosts", losses.unlisted_hosts),
            ("unlisted_qp_events", losses.unlisted_qp_events),
            ("unlisted_ios", losses.unlisted_ios),
            ("untimed_pauses", losses.untimed_pauses),
            ("unattributed_samples", losses.unattributed_samples),
            ("unmatched_ios", stats.unmatched_ios(index)),
        ]
        .map(named),
    );
    let side = point.point().side.map_or("", |side| side.name());
    let last_packet = totals.tally.span_ns.map(|(_, end_ns)| end_ns as f64 / NANOSECONDS);
    let used = &totals.occupancy;
    samples.extend([
        gauge("point_info", "The side of the storage path that a point is on.", 1.0).with("side", side),
        gauge("fnr_ratio", "Sequence and RNR NAKs per message over the last interval.", rates.fnr),
        gauge("capture_coverage_ratio", "Share of packets seen over the last interval.", rates.coverage),
        gauge("last_packet_timestamp_seconds", "Timestamp of the latest frame.", last_packet),
        gauge(
            "unpaired_flows",
            "Reliable flows whose replies are not identified.",
            used.unpaired_flows as f64,
        ),
    ]);
    for (table, entries, capacity) in [
        ("flows", used.flow_entries, used.flow_capacity),
        ("host_pairs", used.host_pairs, used.host_pair_capacity),
        ("pool", used.pool_entries, used.pool_capacity),
    ] {
        samples.extend([
            gauge("table_entries", "Entries in use in the workers' tables.", entries as f64)
                .with("table", table),
            gauge("table_capacity", "Entries that the workers' tables hold.", capacity as f64)
                .with("table", table),
        ]);
    }
    samples
}

pub(super) fn findings(stats: &Stats, index: usize) -> Vec<Sample> {
    let counts = stats.finding_counts(index).into_iter().flat_map(|count| {
        let ongoing =
            gauge("ongoing_findings", "Findings above info that are going on.", count.ongoing as f64);
        [counter("findings", "Findings that have been made.", count.made), ongoing]
            .map(|sample| sample.with("kind", count.kind))
    });
    counts.collect()
}

/// The many series of a point: distributions, and congestion by DSCP and priority.
pub(super) fn classes(stats: &Stats, index: usize) -> Vec<Sample> {
    let (point, with_unused) = (&stats.points()[index], stats.points().len() <= FEW_POINTS);
    let mut samples = congestion(point, with_unused);
    for (op, size) in Op::ALL.into_iter().flat_map(|op| SizeClass::ALL.map(|size| (op, size))) {
        let class = point.totals().class(op, size);
        let has_data = matches!(op, Op::Send | Op::Write | Op::Read);
        let help = "From a message's last packet to the reply that covers it.";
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

fn congestion(point: &PointStats, with_unused: bool) -> Vec<Sample> {
    let mut samples = Vec::new();
    for (dscp, counts) in point.totals().tally.by_dscp.iter().enumerate() {
        let of_dscp = [
            counter("dscp_ecn_marked_packets", "ECN-marked packets by DSCP.", counts.ecn_marked_packets),
            counter("dscp_cnps", "CNPs by the DSCP of the traffic that they slow.", counts.cnps),
        ];
        let shown = with_unused || counts.ecn_marked_packets + counts.cnps > 0;
        samples.extend(of_dscp.map(|sample| sample.with("dscp", dscp).when(shown)));
    }
    let pauses = point.pauses();
    for priority in (0..8).map(Some).chain([None]) {
        let row = pauses.iter().find(|row| row.priority == priority);
        let (frames, paused_ns) = row.map_or((0, 0), |row| (row.frames, row.paused_ns.unwrap_or(0)));
        let of_priority = [
            counter("pfc_frames", "Pause frames seen that name a priority.", frames),
            seconds("pfc_paused_seconds", "Time paused, summed over the ports that asked.", paused_ns.into())
                .when(point.point().link_bps.is_some()),
        ];
        let label = priority.map_or("link".into(), |priority| priority.to_string());
        samples.extend(
            of_priority.map(|sample| sample.with("priority", &label).when(with_unused || frames > 0)),
        );
    }
    samples
}
