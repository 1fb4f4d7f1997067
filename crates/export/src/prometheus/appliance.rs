//! The appliance's metrics about itself.

use std::time::Instant;

use rocetap_control::{Mode, ModeSetting};
use rocetap_history::History;

use super::scrape::{BITS, Sample, ScrapeBuilder, Tier, counter, gauge, seconds};
use crate::{Appliance, PortState};

fn flag(name: &'static str, help: &'static str, is_set: bool) -> Sample {
    gauge(name, help, f64::from(u8::from(is_set)))
}

pub(super) fn write(
    builder: &mut ScrapeBuilder,
    appliance: &Appliance,
    mode: &ModeSetting,
    dropped_connections: u64,
) {
    let build = &appliance.build;
    let samples = [
        gauge("build_info", "Always 1. The labels say which build is running.", 1.0)
            .with("version", &build.version)
            .with("commit", &build.commit)
            .with("dpdk", &build.dpdk),
        flag("maintenance_mode", "1 in maintenance mode, 0 in routine mode.", mode.mode == Mode::Maintenance),
        flag(
            "input_ended",
            "1 once a replayed file has ended and the numbers are final.",
            appliance.input_ended,
        ),
        counter(
            "http_dropped_connections",
            "HTTP connections closed because the client was too slow, or to make room for another.",
            dropped_connections,
        ),
    ];
    builder.add(Tier::PLAIN, &[], samples);
    for port in &appliance.ports {
        builder.add(
            Tier::prefixed("port_"),
            &[("point", port.point.clone()), ("port", port.name.clone())],
            port_samples(port),
        );
    }
    for (index, worker) in appliance.workers.iter().enumerate() {
        let samples = [
            flag("up", "1 while the worker is running.", worker.alive),
            gauge(
                "load_ratio",
                "Share of the last interval that the worker spent on packets. A worker polls all the time, so its CPU use says nothing.",
                worker.load,
            ),
            seconds("busy_seconds", "Time that the worker spent on packets.", worker.busy.as_nanos()),
        ];
        builder.add(Tier::prefixed("worker_"), &[("worker", index.to_string())], samples);
    }
    for point in &appliance.points {
        let watched = gauge(
            "point_watched_ratio",
            "Share of the time that the point is measured: below 1 if ports share a worker in time slices. Counts are not scaled up by it.",
            point.watched_ratio,
        );
        builder.add(Tier::PLAIN, &[], [watched.with("point", &point.name)]);
    }
    for records in &appliance.records {
        let samples = [
            counter("written_records", "Records written to files.", records.written),
            counter("dropped_records", "Records lost to a full queue or a full disk.", records.dropped),
        ];
        builder.add(Tier::PLAIN, &[("kind", records.kind.into())], samples);
    }
}

pub(super) fn write_uptime(builder: &mut ScrapeBuilder, started: Instant) {
    let uptime =
        gauge("uptime_seconds", "Time since the appliance started.", started.elapsed().as_secs_f64());
    builder.add(Tier::PLAIN, &[], [uptime]);
}

pub(super) fn write_names(builder: &mut ScrapeBuilder, are_stale: bool) {
    let help = "1 while a rewritten names file cannot be taken up, and the old names stay.";
    builder.add(Tier::PLAIN, &[], [flag("names_stale", help, are_stale)]);
}

pub(super) fn write_history(builder: &mut ScrapeBuilder, history: &History) {
    let health = history.health();
    let samples = [
        counter(
            "findings_failed_writes",
            "Times that `findings_file` could not be written.",
            history.findings.failed_writes(),
        ),
        flag(
            "history_failing",
            "1 while the history should be on disk and cannot be written there.",
            health.is_failing,
        ),
        gauge("history_bytes", "The size of the history, on disk or in memory.", health.bytes as f64),
        counter(
            "history_failed_writes",
            "Times that the history could not be written.",
            health.failed_writes,
        ),
        counter(
            "history_dropped_updates",
            "Updates that the history had no room or time for. It shows their time as not measured.",
            health.dropped_updates,
        ),
    ];
    builder.add(Tier::PLAIN, &[], samples);
}

fn port_samples(port: &PortState) -> impl Iterator<Item = Sample> {
    let drops = [("missed", port.missed_packets), ("error", port.error_packets)];
    let drops = drops.map(|(reason, count)| {
        counter("dropped_packets", "Packets that reached the port but no worker. `missed`: the receive queue was full. `error`: the frame was damaged or too long.", count)
            .with("reason", reason)
    });
    let speed = port.link_bps.map(|bps| bps as f64 / BITS);
    [
        gauge("info", "Always 1. `timestamp_source` says where the port's timestamps come from.", 1.0)
            .with("timestamp_source", port.timestamp_source),
        flag("link_up", "1 while the port has a link.", port.link_up),
        gauge("speed_bytes_per_second", "The link's rate.", speed),
        gauge(
            "sees_pause_frames",
            "1 if the NIC passes pause frames on, 0 if it keeps them, so that a count of 0 says nothing. Absent if unknown.",
            port.sees_pause_frames.map(f64::from),
        ),
        counter("received_packets", "Packets that the port received.", port.received_packets),
        counter(
            "skipped_packets",
            "Packets discarded on purpose: from before the start, outside the port's time slice, or of an ERSPAN session that no point uses.",
            port.skipped_packets,
        ),
        counter("pool_empty", "Times that the port found no free packet buffer.", port.pool_empty),
    ]
    .into_iter()
    .chain(drops)
}
