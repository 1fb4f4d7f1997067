//! One point's totals, and its worst pairs.

use std::cmp::Reverse;

use rocetap_counters::{Counters, Reading, Unit};
use rocetap_stats::{Counts, Marking, PairRow, PauseRow, PointReport, Times};
use rocetap_track::Op;

use super::ROWS;
use super::infiniband::{self, Terms};
use super::layout::{Column, Layout};
use super::units::{bytes, count, percent, rate, ratio, time};

/// The counters that have wording of their own. Any other is listed by its name once it is above zero.
const WORDED: &[&str] = &[
    "frames",
    "other_frames",
    "pause_frames",
    "infiniband_frames",
    "management_packets",
    "ipoib_datagram_packets",
    "ipoib_connected_packets",
    "malformed_packets",
    "untracked_packets",
    "vendor_packets",
    "messages",
    "message_bytes",
    "incomplete_messages",
    "failed_messages",
    "naks",
    "timeouts",
    "implied_naks",
    "unexplained_retries",
    "unmatched_ios",
    "roce_packets",
    "goodput_bytes",
    "retransmitted_packets",
    "late_packets",
    "capture_lost_packets",
    "duplicate_packets",
    "ecn_marked_packets",
    "cnps",
    "clear_to_sends",
];

const TRAFFIC: [Column<PairRow>; 9] = [
    ("goodput", |pair| bytes(pair.counts.packets.goodput_bytes)),
    ("messages", |pair| count(pair.counts.events.messages.total())),
    ("failed", |pair| count(pair.counts.events.failed_messages)),
    ("NAKs", |pair| count(pair.counts.events.naks.total())),
    ("FNR", |pair| ratio(pair.counts.fnr)),
    ("timeouts", |pair| count(pair.counts.events.timeouts)),
    ("resent", |pair| count(pair.counts.packets.retransmitted_packets)),
    ("FCT p99", |pair| time(pair.counts.fct.p99_ns)),
    ("FET p50", |pair| rate(pair.counts.fet.p50_bps)),
];

fn congestion_columns(terms: Terms) -> [Column<PairRow>; 4] {
    [
        ("packets", |pair| count(pair.counts.packets.roce_packets)),
        (terms.marks, |pair| count(pair.counts.packets.ecn_marked_packets)),
        (terms.notices, |pair| count(pair.counts.packets.cnps)),
        ("1 ms peak", |pair| rate(Some(pair.peak_goodput_bps))),
    ]
}

pub(super) fn describe(out: &mut Layout, point: &PointReport) {
    let counts = &point.totals.counts;
    let span_ns = point.end_ns.zip(point.start_ns).map_or(0, |(end_ns, start_ns)| end_ns - start_ns);
    let (packets, frames) = (count(counts.packets.roce_packets), count(point.totals.frames.frames));
    out.heading(&format!(
        "{}: {packets} {} packets of {frames} frames, in {}",
        point.name,
        Terms::of(point).packets,
        time(Some(span_ns))
    ));
    if counts.packets.roce_packets > 0 {
        throughput(out, counts, span_ns);
        loss(out, counts);
        out.field("Congestion", &congestion(point));
    }
    connections(out, point);
    markings(out, point);
    if point.totals.queueing_delay.count > 0 {
        out.field(
            "Queueing",
            &format!("{}, from a packet to its copy", spread(&point.totals.queueing_delay)),
        );
    }
    if !infiniband::is_all(point) {
        out.field("PFC", &list(point.pauses.iter().map(pause), "; ", "none seen"));
    }
    infiniband::describe(out, point);
    out.field("Capture", &capture(point));
    let others = others(point);
    if !others.is_empty() {
        out.field("Other", &others.join(", "));
    }
    pairs(out, point);
}

fn connections(out: &mut Layout, point: &PointReport) {
    let counts = point.totals.connections.readings().into_iter().filter(|reading| reading.value > 0);
    let worded = |reading: Reading| {
        format!("{} {}", count(reading.value), reading.counter.name.trim_start_matches("connections_"))
    };
    let mut text = list(counts.map(worded), ", ", "");
    if point.totals.connection_setup.count > 0 {
        text += &format!("; set-up {}", spread(&point.totals.connection_setup));
    }
    if !text.is_empty() {
        out.field("Connects", &text);
    }
}

fn markings(out: &mut Layout, point: &PointReport) {
    const NAMED_HOSTS: usize = 3;
    for (nth, row) in point.markings.iter().take(ROWS).enumerate() {
        let is_known = |&marking: &Marking| {
            row.markings.of(marking) != 0 && (marking != Marking::Ecn || !row.ecn_capable.is_empty())
        };
        let known = Marking::ALL.into_iter().filter(is_known);
        let values = list(known.map(|marking| marking.in_words(row.markings.of(marking))), ", ", "");
        let values = values.replace("DSCP", Terms::of(point).class);
        let hosts = match row.hosts.len() {
            ..=NAMED_HOSTS => list(row.hosts.iter().map(|&host| out.host(host)), ", ", ""),
            hosts => format!("{} hosts", count(hosts as u64)),
        };
        out.field(if nth == 0 { "Sent with" } else { "" }, &format!("{values}: {hosts}"));
    }
}

fn readings(point: &PointReport) -> Vec<Reading> {
    let Counts { packets, events, .. } = &point.totals.counts;
    let all: [&dyn Counters; 5] = [&point.totals.frames, packets, events, &point.join, &point.losses];
    all.into_iter().flat_map(Counters::readings).collect()
}

fn others(point: &PointReport) -> Vec<String> {
    let is_other = |reading: &Reading| reading.value > 0 && !WORDED.contains(&reading.counter.name);
    readings(point).into_iter().filter(is_other).map(worded).collect()
}

fn worded(Reading { counter, label, value }: Reading) -> String {
    let name = counter.name.replace("_ios", " I/Os").replace("_qp_", " QP ").replace('_', " ");
    let label = label.map(|(_, value)| format!(" ({value})")).unwrap_or_default();
    match counter.unit {
        Unit::Bytes => format!("{} {}{label}", bytes(value), name.trim_end_matches(" bytes")),
        _ => format!("{} {name}{label}", count(value)),
    }
}

fn list(parts: impl Iterator<Item = String>, separator: &str, empty: &str) -> String {
    parts.reduce(|all, part| all + separator + &part).unwrap_or_else(|| empty.to_owned())
}

fn counted<'a>(parts: impl IntoIterator<Item = (&'a str, u64)>) -> impl Iterator<Item = String> {
    parts.into_iter().filter(|&(_, n)| n > 0).map(|(what, n)| format!("{} {what}", count(n)))
}

fn spread(times: &Times) -> String {
    format!("p50 {}, p99 {}, max {}", time(times.p50_ns), time(times.p99_ns), time(times.max_ns))
}

fn throughput(out: &mut Layout, counts: &Counts, span_ns: u64) {
    let Counts { events, fet, .. } = counts;
    let mean_bps = (span_ns > 0).then(|| (counts.packets.goodput_bytes as f64 * 8e9 / span_ns as f64) as u64);
    out.field("Goodput", &format!("{}, mean {}", bytes(counts.packets.goodput_bytes), rate(mean_bps)));
    let complete = events.messages.iter().filter(|&(_, n)| n > 0);
    let complete = complete.map(|(op, n)| {
        let of_nccl = match counts.packets.clear_to_sends {
            cleared @ 1.. if op == Op::Write => {
                format!("; {} are NCCL's clear-to-sends, not data", count(cleared.min(n)))
            }
            _ => String::new(),
        };
        format!("{} {} ({}{of_nccl})", count(n), op.name(), bytes(events.message_bytes[op]))
    });
    let others = counted([("failed", events.failed_messages), ("incomplete", events.incomplete_messages)]);
    out.field("Messages", &list(complete.chain(others), ", ", "none"));
    if counts.fct.count > 0 {
        out.field("FCT", &spread(&counts.fct));
    }
    if fet.count > 0 {
        out.field(
            "FET",
            &format!("p1 {}, p50 {}, p99 {}", rate(fet.p1_bps), rate(fet.p50_bps), rate(fet.p99_bps)),
        );
    }
    if counts.ack_latency.count > 0 {
        out.field("ACK latency", &spread(&counts.ack_latency));
    }
}

fn loss(out: &mut Layout, counts: &Counts) {
    let events = &counts.events;
    let naks = list(counted(events.naks.iter().map(|(nak, n)| (nak.name(), n))), ", ", "none");
    out.field(
        "NAKs",
        &format!("{}; FNR {}", naks.replace('_', " ").replace("rnr", "RNR"), ratio(counts.fnr)),
    );
    let packets =
        counted([("resent", counts.packets.retransmitted_packets), ("late", counts.packets.late_packets)]);
    out.field("Packets", &list(packets, ", ", "none resent or late"));
    let retries = counted([
        ("after a timeout", events.timeouts),
        ("after an implied NAK", events.implied_naks),
        ("of unknown cause", events.unexplained_retries),
    ]);
    out.field("Retries", &list(retries, ", ", "none without a NAK"));
}

fn congestion(point: &PointReport) -> String {
    let Terms { class, marks: marks_are, notices, .. } = Terms::of(point);
    let by_dscp = point.congestion.iter().map(|row| {
        format!(
            "{class} {}: {} {marks_are}, {} {notices}",
            row.dscp,
            count(row.counts.ecn_marked_packets),
            count(row.counts.cnps)
        )
    });
    let (mut marks, mut cnps) =
        (point.totals.counts.packets.ecn_marked_packets, point.totals.counts.packets.cnps);
    for row in &point.congestion {
        (marks, cnps) =
            (marks.saturating_sub(row.counts.ecn_marked_packets), cnps.saturating_sub(row.counts.cnps));
    }
    let rest = (marks + cnps > 0)
        .then(|| format!("{class} unknown: {} {marks_are}, {} {notices}", count(marks), count(cnps)));
    list(by_dscp.chain(rest), "; ", &format!("no {marks_are} or {notices}"))
}

fn pause(row: &PauseRow) -> String {
    let scope = row.priority.map_or("link".to_owned(), |priority| format!("priority {priority}"));
    let paused = row.paused_ns.map_or("paused time unknown without the link rate".to_owned(), |ns| {
        format!("{} paused", time(Some(ns)))
    });
    format!("{scope}: {} frames, {paused}", count(row.frames))
}

fn capture(point: &PointReport) -> String {
    let (frames, counts) = (&point.totals.frames, &point.totals.counts);
    let coverage = (counts.packets.roce_packets > 0)
        .then(|| format!("coverage {}", counts.coverage.map_or("unknown".to_owned(), percent)));
    let flaws = counted([
        ("packets missing from the capture", counts.packets.capture_lost_packets),
        ("set aside as damaged", frames.stray_packets),
        ("duplicate", counts.packets.duplicate_packets),
        ("malformed", frames.malformed_packets),
        ("untracked", frames.untracked_packets),
        ("with vendor opcodes", frames.vendor_packets),
    ]);
    list(coverage.into_iter().chain(flaws), ", ", &format!("no {}", Terms::of(point).packets))
}

fn pairs(out: &mut Layout, point: &PointReport) {
    let only_replies = |pair: &PairRow| {
        !pair.faulty && pair.counts.packets.goodput_bytes + pair.counts.events.all_messages() == 0
    };
    let active: Vec<_> = point.pairs.iter().filter(|pair| !only_replies(pair)).collect();
    table(out, "Pairs, worst first", &active, &TRAFFIC);
    out.omitted(active.len().saturating_sub(ROWS) as u64 + point.pairs_omitted);

    let signals = |pair: &PairRow| pair.counts.packets.ecn_marked_packets + pair.counts.packets.cnps;
    let mut congested: Vec<_> = point.pairs.iter().filter(|pair| signals(pair) > 0).collect();
    congested.sort_by_key(|pair| Reverse(signals(pair)));
    table(out, "Congested pairs", &congested, &congestion_columns(Terms::of(point)));
    out.omitted(congested.len().saturating_sub(ROWS) as u64);
}

fn table(out: &mut Layout, title: &str, pairs: &[&PairRow], columns: &[Column<PairRow>]) {
    if !pairs.is_empty() {
        out.heading(title);
        let rows: Vec<_> = pairs
            .iter()
            .take(ROWS)
            .map(|&pair| (out.hosts(pair.src, pair.dst, pair.vni, pair.vlan), pair))
            .collect();
        out.table(&rows, columns);
    }
}
