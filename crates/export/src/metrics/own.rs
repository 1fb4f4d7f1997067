//! The appliance's metrics about itself.

use rocetap_control::{Mode, ModeSetting};

use super::sheet::{BITS, Sample, Sheet, counter, gauge, seconds};
use crate::{Appliance, PortState};

fn flag(name: &'static str, help: &'static str, is_set: bool) -> Sample {
    gauge(name, help, f64::from(u8::from(is_set)))
}

pub(super) fn write(sheet: &mut Sheet, appliance: &Appliance, mode: &ModeSetting, dropped_connections: u64) {
    let build = &appliance.build;
    let samples = [
        gauge("build_info", "What is running.", 1.0)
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
            "Clients cut off for being slow or too many.",
            dropped_connections,
        ),
    ];
    sheet.add("", &[], samples);
    for port in &appliance.ports {
        sheet.add("port_", &[("point", port.point.clone()), ("port", port.name.clone())], port_samples(port));
    }
    for (index, worker) in appliance.workers.iter().enumerate() {
        let samples = [
            flag("up", "1 unless the worker has died.", worker.alive),
            gauge("load_ratio", "Share of the last interval spent on packets.", worker.load),
            seconds("busy_seconds", "Time spent on packets.", worker.busy.as_nanos()),
        ];
        sheet.add("worker_", &[("worker", index.to_string())], samples);
    }
    for point in &appliance.points {
        let watched =
            gauge("point_watched_ratio", "Share of time that the point is watched.", point.watched_ratio);
        sheet.add("", &[], [watched.with("point", &point.name)]);
    }
    for records in &appliance.records {
        let samples = [
            counter("written_records", "Records written to files.", records.written),
            counter("dropped_records", "Records lost to a full queue or a full disk.", records.dropped),
        ];
        sheet.add("", &[("kind", records.kind.into())], samples);
    }
}

fn port_samples(port: &PortState) -> impl Iterator<Item = Sample> {
    let drops = [("missed", port.missed_packets), ("error", port.error_packets)];
    let drops = drops.map(|(reason, count)| {
        counter("dropped_packets", "Packets that reached the port but no worker.", count)
            .with("reason", reason)
    });
    let speed = port.link_bps.map(|bps| bps as f64 / BITS);
    [
        gauge("info", "Where the port's timestamps come from.", 1.0)
            .with("timestamp_source", port.timestamp_source),
        flag("link_up", "1 while the port has a link.", port.link_up),
        gauge("speed_bytes_per_second", "The link's rate.", speed),
        counter("received_packets", "Packets received.", port.received_packets),
        counter(
            "skipped_packets",
            "Packets from before the start, or outside the port's time slice or ERSPAN sessions.",
            port.skipped_packets,
        ),
        counter("pool_empty", "Buffers that could not be allocated for the port.", port.pool_empty),
    ]
    .into_iter()
    .chain(drops)
}
