//! `health` and `points`.

use rocetap_control::Time;
use rocetap_export::{Appliance, Health, PortState};
use rocetap_findings::Snapshot;
use rocetap_stats::{PointStats, Warning};

use super::name_of;
use crate::error::RpcError;
use crate::module::decimal;
use crate::xml::Element;

pub fn health(health: &Health) -> Result<Element, RpcError> {
    let report = health.overview().map_err(|cause| RpcError::application("operation-failed", cause))?;
    let (appliance, fault) = (health.appliance(), health.fault());
    let warning = |(index, Warning { kind, point, message }): (usize, &Warning)| {
        Element::new("warning", [Element::key("index", index), Element::leaf("kind", name_of(kind))])
            .with_leaf("point", point.as_ref())
            .with([Element::leaf("message", message)])
    };
    let workers = appliance.workers.iter().enumerate().map(|(index, worker)| {
        Element::new("worker", [Element::key("index", index), Element::leaf("alive", worker.alive)])
            .with_leaf("load", decimal(worker.load))
    });
    Ok(Element::new("health", [Element::leaf("healthy", fault.is_none())])
        .with_leaf("fault", fault)
        .with([
            Element::leaf("verdict", name_of(report.verdict)),
            Element::leaf("version", &appliance.build.version),
            Element::leaf("simulated", appliance.simulated),
            Element::leaf("input-ended", appliance.input_ended),
            Element::leaf("history-failing", health.is_history_failing()),
        ])
        .with(report.warnings.iter().enumerate().map(warning))
        .with(workers))
}

pub fn points(latest: &Snapshot, appliance: &Appliance) -> Element {
    Element::new("points", latest.stats.points().iter().map(|stats| point(stats, appliance)))
}

fn counters<const N: usize>(values: [(&'static str, u64); N]) -> [Element; N] {
    values.map(|(name, value)| Element::leaf(name, value))
}

fn point(stats: &PointStats, appliance: &Appliance) -> Element {
    let (name, totals, rates) = (&stats.point().name, stats.totals(), stats.last_interval());
    let (frames, packets, events) = (&totals.tally.frames, &totals.tally.packets, &totals.events);
    let watched = appliance.points.iter().find(|point| point.name == *name);
    let counters = counters([
        ("frames", frames.frames),
        ("malformed-packets", frames.malformed_packets),
        ("untracked-packets", frames.untracked_packets),
        ("pause-frames", frames.pause_frames),
        ("roce-packets", packets.roce_packets),
        ("goodput-bytes", packets.goodput_bytes),
        ("messages", events.messages.total()),
        ("incomplete-messages", events.incomplete_messages),
        ("failed-messages", events.failed_messages),
        ("naks", events.naks.total()),
        ("timeouts", events.timeouts),
        ("retransmitted-packets", packets.retransmitted_packets),
        ("capture-lost-packets", packets.capture_lost_packets),
        ("ecn-marked-packets", packets.ecn_marked_packets),
        ("cnps", packets.cnps),
    ]);
    Element::new("point", [Element::key("name", name)])
        .with_leaf("side", stats.point().side.map(|side| side.name()))
        .with_leaf("last-frame", totals.tally.span_ns.map(|(_, end_ns)| Time(end_ns)))
        .with_leaf("watched-ratio", watched.and_then(|point| decimal(point.watched_ratio)))
        .with_leaf("fnr", rates.fnr.and_then(decimal))
        .with_leaf("coverage", rates.coverage.and_then(decimal))
        .with([Element::new("counters", counters)])
        .with(appliance.ports.iter().filter(|port| port.point == *name).map(port))
}

fn port(port: &PortState) -> Element {
    Element::new("port", [Element::key("name", &port.name), Element::leaf("link-up", port.link_up)])
        .with_leaf("link-bps", port.link_bps)
        .with([Element::leaf("timestamp-source", port.timestamp_source)])
        .with(counters([
            ("received-packets", port.received_packets),
            ("missed-packets", port.missed_packets),
            ("error-packets", port.error_packets),
            ("skipped-packets", port.skipped_packets),
        ]))
}
