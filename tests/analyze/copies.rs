//! The lab's traffic with copies, tenants, a second tap or skew gives the counts of the endpoints.

#[path = "../common/mod.rs"]
mod common;

use std::collections::BTreeSet;

use common::*;
use serde_json::{Value, json};

const US: u64 = 1_000;
const MS: u64 = 1_000_000;
const IP_AT: usize = 14;

/// Between them: every verb and transport, IPv6, CM, NVMe, each kind of retry, and failure.
const CAPTURES: [&str; 11] = [
    "atomic.pcap",
    "mix-loss.pcap",
    "read-loss.pcap",
    "small-write-loss.pcap",
    "send-ipv6.pcap",
    "nvme.pcap",
    "black-hole.pcap",
    "receiver-not-ready.pcap",
    "write-cm-4qp.pcap",
    "uc-write.pcap",
    "ud-send.pcap",
];

fn roce(name: &str) -> Vec<Frame> {
    frames(name).into_iter().filter(|frame| frame.bth_at().is_some()).collect()
}

fn is_ipv4(frame: &Frame) -> bool {
    frame.data[IP_AT] >> 4 == 4
}

fn is_from_storage(frame: &Frame) -> bool {
    frame.data[11] == 2
}

fn later(frame: &Frame, by_ns: u64) -> Frame {
    Frame { time_ns: frame.time_ns + by_ns, ..frame.clone() }
}

fn routed(mut frame: Frame) -> Frame {
    let ttl_at = IP_AT + if is_ipv4(&frame) { 8 } else { 7 };
    frame.data[ttl_at] -= 1;
    frame
}

fn tagged(frame: Frame, vlan: u16) -> Frame {
    let data = [&frame.data[..12], &[0x81, 0], &vlan.to_be_bytes(), &frame.data[12..]].concat();
    Frame { data, wire_len: frame.wire_len + 4, ..frame }
}

fn with_id(mut frames: Vec<Frame>, id: Option<u16>) -> Vec<Frame> {
    for frame in frames.iter_mut().filter(|frame| is_ipv4(frame)) {
        id.inspect(|id| frame.data[IP_AT + 4..][..2].copy_from_slice(&id.to_be_bytes()));
    }
    frames
}

fn sorted(frames: impl IntoIterator<Item = Frame>) -> Vec<Frame> {
    let mut frames = Vec::from_iter(frames);
    frames.sort_by_key(|frame| frame.time_ns);
    frames
}

fn measure(frames: &[Frame]) -> Value {
    report(&[&Scratch::new().pcap("form", frames)])
}

/// What the endpoints counted in a capture, less the frames, which each form changes.
fn true_counts(name: &str) -> Value {
    let mut counts = expected_counts(name);
    counts.as_object_mut().unwrap().retain(|key, _| !key.ends_with("frames") && key != "duplicate_packets");
    counts
}

fn without_times(mut counts: Value) -> Value {
    counts.as_object_mut().unwrap().retain(|key, _| !["ack_latency", "fct", "fet"].contains(&&**key));
    counts
}

fn kinds_of_findings(report: &Value) -> Value {
    let mut kinds: Vec<_> =
        report["findings"].as_array().unwrap().iter().map(|f| f["kind"].to_string()).collect();
    kinds.sort();
    kinds.dedup();
    json!(kinds)
}

fn ios(report: &Value) -> Value {
    let rows = report["points"][0]["io"].as_array().unwrap().iter();
    rows.map(|row| json!([row["op"], row["ios"], row["bytes"], row["errors"]])).collect()
}

/// Where a report departs from `counts`, or from the I/Os and findings of the clean capture.
fn departures(what: &str, counts: &Value, clean: &Value, report: &Value) -> Vec<String> {
    let mut wrong = differences(what, counts, &report["points"][0]["totals"]);
    wrong.extend(differences(&format!("{what} I/Os"), &ios(clean), &ios(report)));
    wrong.extend(differences(
        &format!("{what} findings"),
        &kinds_of_findings(clean),
        &kinds_of_findings(report),
    ));
    wrong
}

/// `copies` gives a frame and its copies. It is tried with packets that are numbered, and with two constant IDs.
fn check_copies(copies: impl Fn(&Frame) -> Vec<Frame>) {
    let mut wrong = Vec::new();
    for name in CAPTURES {
        let clean = report(&[&capture(name)]);
        for id in [None, Some(0), Some(7)] {
            let originals = with_id(roce(name), id);
            let frames = sorted(originals.iter().flat_map(&copies));
            let mut counts = true_counts(name);
            counts["duplicate_packets"] = json!(frames.len() - originals.len());
            counts["ack_latency"] = clean["points"][0]["totals"]["ack_latency"].clone();
            wrong.extend(departures(&format!("{name} {id:?}"), &counts, &clean, &measure(&frames)));
        }
    }
    assert_none(&wrong);
}

#[test]
fn copies_from_beyond_a_router() {
    check_copies(|frame| vec![tagged(frame.clone(), 100), tagged(routed(later(frame, MS)), 200)]);
}

#[test]
fn late_copies_that_differ_in_nothing() {
    check_copies(|frame| vec![frame.clone(), later(frame, 900 * US)]);
}

#[test]
fn copies_of_one_direction() {
    for side in [false, true] {
        check_copies(|frame| {
            let copy = (is_from_storage(frame) == side).then(|| later(frame, 50 * US));
            [frame.clone()].into_iter().chain(copy).collect()
        });
    }
}

#[test]
fn ingress_and_egress_mirrored_again() {
    let twice = |frame: Frame| [later(&frame, 30 * US), frame];
    check_copies(|frame| [twice(frame.clone()), twice(routed(later(frame, 200 * US)))].concat());
}

/// Keeps about so many in a hundred, the same ones each time.
fn thinned(frames: Vec<Frame>, percent: u64) -> Vec<Frame> {
    let mut state = percent;
    let keeps = |_: &Frame| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % 100 < percent
    };
    frames.into_iter().filter(keeps).collect()
}

#[test]
fn copies_that_differ_in_nothing_blame_no_one_where_the_mirror_drops_packets() {
    let mut wrong = Vec::new();
    for name in ["write.pcap", "read.pcap", "mix.pcap", "nvme.pcap", "send-ipv6.pcap"] {
        let frames = sorted(with_id(roce(name), Some(0)).iter().flat_map(|f| [f.clone(), later(f, 50 * US)]));
        for percent in [97, 85, 50, 12] {
            let (what, report) = (format!("{name} {percent}%"), measure(&thinned(frames.clone(), percent)));
            let totals = &report["points"][0]["totals"];
            wrong.extend(differences(&what, &json!({ "timeouts": 0, "implied_naks": 0 }), totals));
            assert!(totals["retransmitted_packets"].as_u64().unwrap() <= 1, "{what}");
            let alarms =
                report["findings"].as_array().unwrap().iter().filter(|f| f["kind"] != "capture_loss");
            wrong.extend(alarms.map(|finding| format!("{what}: {}", finding["summary"])));
        }
    }
    assert_none(&wrong);
}

#[test]
fn copies_that_differ_in_nothing_in_one_half_of_a_capture() {
    let mut wrong = Vec::new();
    for name in ["write.pcap", "nvme.pcap", "write-loss.pcap", "read-loss.pcap", "mix-loss.pcap"] {
        let (clean, originals) = (report(&[&capture(name)]), with_id(roce(name), Some(0)));
        let halves = originals.split_at(originals.len() / 2);
        for (which, half) in [("first", halves.0), ("second", halves.1)] {
            let frames =
                sorted(originals.iter().cloned().chain(half.iter().map(|frame| later(frame, 50 * US))));
            wrong.extend(departures(
                &format!("{name} {which}"),
                &true_counts(name),
                &clean,
                &measure(&frames),
            ));
        }
    }
    assert_none(&wrong);
}

#[test]
fn a_mark_on_any_copy_counts_once_and_the_gap_is_the_queueing_delay() {
    let marked = |mut frame: Frame| {
        frame.data[IP_AT + 1] |= 3;
        frame
    };
    let originals = roce("write.pcap");
    let frames = originals.iter().enumerate().flat_map(|(nth, frame)| {
        let egress = routed(later(frame, if nth % 10 == 0 { 300 * US } else { 40 * US }));
        let [ingress, egress] = match nth % 5 {
            0 => [frame.clone(), marked(egress)],
            1 => [marked(frame.clone()), marked(egress)],
            _ => [frame.clone(), egress],
        };
        [later(&egress, 100), ingress, egress]
    });
    let (packets, frames) = (originals.len() as u64, sorted(frames));
    let delay = json!({
        "count": packets, "min_ns": 40 * US, "max_ns": 300 * US, "sum_ns": packets / 10 * (300 + 9 * 40) * US,
    });
    let expected = json!({ "ecn_marked_packets": packets / 5 * 2, "duplicate_packets": 2 * packets, "queueing_delay": delay });
    assert_none(&differences("", &expected, &measure(&frames)["points"][0]["totals"]));
    let text = stdout(analyze(&[&Scratch::new().pcap("marked", &frames)]));
    assert!(text.lines().any(|line| line.contains("Queueing") && line.contains("max 300")), "{text}");
}

#[test]
fn a_shorter_window_leaves_later_copies_as_retransmissions() {
    let originals = roce("write.pcap");
    let scratch = Scratch::new();
    let path = scratch.pcap("late", &sorted(originals.iter().flat_map(|f| [f.clone(), later(f, 50 * US)])));
    for (window, duplicates) in [("49999", 0), ("50000", originals.len())] {
        let report = report(&[&path, &"--duplicate-window-ns", &window]);
        assert_eq!(report["points"][0]["totals"]["duplicate_packets"], duplicates);
    }
}

/// Each tenant's tags, for packets from compute and from storage, and how late it starts.
fn check_tenants(tenants: &[([u16; 2], u64)], copies: impl Fn(Frame, u16) -> Vec<Frame>) {
    let mut wrong = Vec::new();
    for name in CAPTURES {
        let (clean, originals) = (report(&[&capture(name)]), roce(name));
        let of_tenant = |&(tags, lag_ns): &([u16; 2], u64)| {
            let copies = &copies;
            originals
                .iter()
                .flat_map(move |f| copies(later(f, lag_ns), tags[usize::from(is_from_storage(f))]))
        };
        let report = measure(&sorted(tenants.iter().flat_map(of_tenant)));
        let pairs = report["points"][0]["pairs"].as_array().unwrap();
        for alone in clean["points"][0]["pairs"].as_array().unwrap() {
            let mut alone = alone.clone();
            let own = ["vlan", "duplicate_packets", "peak_goodput_bps"];
            alone.as_object_mut().unwrap().retain(|key, _| !own.contains(&&**key));
            for (tags, _) in tenants {
                let is_it = |pair: &&Value| {
                    pair["src"] == alone["src"] && tags.iter().any(|&tag| pair["vlan"] == tag)
                };
                let pair = pairs.iter().find(is_it).unwrap_or(&Value::Null);
                wrong.extend(differences(&format!("{name} {tags:?}"), &alone, pair));
            }
        }
        wrong.extend(differences(name, &kinds_of_findings(&clean), &kinds_of_findings(&report)));
        wrong.extend(differences(name, &clean["warnings"], &report["warnings"]));
    }
    assert_none(&wrong);
}

#[test]
fn tenants_that_reuse_everything_stay_apart() {
    check_tenants(&[([100; 2], 0), ([200; 2], 3 * US), ([300; 2], 7 * MS)], |frame, tag| {
        vec![tagged(frame, tag)]
    });
}

#[test]
fn the_two_directions_of_a_routed_connection_pair_across_their_tags() {
    check_tenants(&[([100, 101], 0)], |frame, tag| vec![tagged(frame, tag)]);
    check_tenants(&[([100, 101], 0), ([200, 201], 300 * US)], |frame, tag| vec![tagged(frame, tag)]);
}

#[test]
fn tenants_keep_their_copies_from_beyond_a_router() {
    check_tenants(&[([100; 2], 0), ([200; 2], 3 * US)], |frame, tag| {
        vec![tagged(routed(later(&frame, 50 * US)), tag + 1), tagged(frame, tag)]
    });
}

#[test]
fn two_taps_given_as_one_point_are_named_and_blame_no_one_falsely() {
    let mut wrong = Vec::new();
    for name in ["nvme", "nvme-depth8", "write-loss", "read-loss", "mix-loss"] {
        let (near, far) = (format!("{name}.pcap"), format!("{name}.storage-side.pcap"));
        let clean = [&near, &far].map(|name| report(&[&capture(name)]));
        let true_kinds =
            clean.each_ref().map(kinds_of_findings).map(|kinds| kinds.as_array().unwrap().clone()).concat();
        for (offset_ns, id) in
            [0, 30 * MS, 7_200_000 * MS].into_iter().flat_map(|ns| [(ns, None), (ns, Some(0))])
        {
            let scratch = Scratch::new();
            let far: Vec<_> = with_id(roce(&far), id).iter().map(|frame| later(frame, offset_ns)).collect();
            let report =
                report(&[&scratch.pcap("near", &with_id(roce(&near), id)), &scratch.pcap("far", &far)]);
            let what = format!("{name} {offset_ns} {id:?}");
            let counts = json!({ "messages": expected()[&near]["messages"] });
            wrong.extend(differences(&what, &counts, &report["points"][0]["totals"]));
            wrong.extend(differences(&what, &ios(&clean[0]), &ios(&report)));
            // Taps that are microseconds apart on one clock look like a switch's ingress and egress.
            let kind = if offset_ns == 0 && name.ends_with("loss") { "copies" } else { "two_taps" };
            if !warning(&report, kind).is_some_and(|message| message.contains("--compute")) {
                wrong.push(format!("{what}: {}", report["warnings"]));
            }
            let kinds = kinds_of_findings(&report);
            let new_kinds = kinds.as_array().unwrap().iter().filter(|kind| !true_kinds.contains(kind));
            wrong.extend(new_kinds.map(|kind| format!("{what}: {kind}")));
        }
    }
    assert_none(&wrong);
}

#[test]
fn two_taps_are_told_by_reads_alone() {
    let originals = with_id(roce("read.pcap"), Some(0));
    for offset_ns in [50 * MS, 1000 * MS] {
        let report =
            measure(&sorted(originals.iter().flat_map(|frame| [frame.clone(), later(frame, offset_ns)])));
        assert_none(&differences(
            "",
            &without_times(true_counts("read.pcap")),
            &report["points"][0]["totals"],
        ));
        assert!(warning(&report, "two_taps").is_some() && report["findings"] == json!([]), "{offset_ns}");
    }
}

#[test]
fn replies_whose_requests_take_another_link_show_no_skew_and_time_nothing() {
    let link_of = |frame: &Frame| (is_from_storage(frame), frame.data[frame.bth_at().unwrap() + 7]);
    let ack_latencies = |frames: &[Frame]| {
        let scratch = Scratch::new();
        let messages = scratch.path("messages");
        let report = report(&[&scratch.pcap("lag", frames), &"--messages", &messages]);
        let timed = json_lines(&messages).into_iter().filter(|row| !row["ack_latency_ns"].is_null());
        (report, Vec::from_iter(timed.map(|row| json!([row["qpn"], row["ack_latency_ns"]]))))
    };
    let mut wrong = Vec::new();
    let all = roce("mix.pcap");
    let (links, truth) = (BTreeSet::from_iter(all.iter().map(link_of)), ack_latencies(&all).1);
    // The low bits are the four QPs' requests, and the high ones their replies. One QP at least is whole.
    for subset in (1..1 << links.len()).step_by(3).filter(|subset| subset & subset >> 4 != 0) {
        let is_seen = |frame: &&Frame| subset >> links.range(..link_of(frame)).count() & 1 == 1;
        let (report, timed) = ack_latencies(&Vec::from_iter(all.iter().filter(is_seen).cloned()));
        wrong.extend(warning(&report, "skew").map(|message| format!("{subset:b}: {message}")));
        let untrue = timed.iter().filter(|time| !truth.contains(time));
        wrong.extend(untrue.take(1).map(|time| format!("{subset:b}: {time}")));
    }
    assert_none(&wrong);
}

/// Where only ACKs come back and nothing is lost, ACKs that are sorted late look like a long round trip.
fn check_skew(is_sorted: bool) {
    let mut wrong = Vec::new();
    for name in CAPTURES.into_iter().chain(["write-loss.pcap", "read.pcap", "write-bidirectional.pcap"]) {
        let clean = report(&[&capture(name)]);
        for (skew_ns, side) in [US, 20 * MS, 3000 * MS].into_iter().flat_map(|ns| [(ns, false), (ns, true)]) {
            let skewed = roce(name)
                .into_iter()
                .map(|f| later(&f, if is_from_storage(&f) == side { skew_ns } else { 0 }));
            // Its ACKs then come after the flow has died, and nothing tells them from those of a far responder.
            if is_sorted && side && (name, skew_ns) == ("black-hole.pcap", 3000 * MS) {
                continue;
            }
            let report = measure(&if is_sorted { sorted(skewed) } else { skewed.collect() });
            let what = format!("{name} {skew_ns} {side}");
            wrong.extend(departures(&what, &without_times(true_counts(name)), &clean, &report));
            let is_answered = clean["points"][0]["totals"]["ack_latency"]["count"] != 0;
            let shows = skew_ns > US && is_answered && (!side || !is_sorted || name == "nvme.pcap");
            let [times, truth] = [&report, &clean].map(|report| {
                let point = &report["points"][0];
                [&point["totals"]["ack_latency"], &point["io"][0]["iol"]]
                    .map(|times| times["max_ns"].as_f64())
            });
            let is_unspoilt = |(ns, truly): (&Option<f64>, Option<f64>)| {
                ns.is_none_or(|ns| truly.is_some_and(|truly| (ns / truly - 1.0).abs() < 0.05))
            };
            let is_named = warning(&report, "skew").is_some() && times.iter().zip(truth).all(is_unspoilt);
            if shows && !is_named {
                wrong.push(format!("{what}: {times:?} {}", report["warnings"]));
            }
        }
    }
    assert_none(&wrong);
}

#[test]
fn skew_in_a_file_that_is_sorted_by_its_stamps_changes_no_count() {
    check_skew(true);
}

#[test]
fn skew_in_a_file_that_keeps_the_true_order_changes_no_count() {
    check_skew(false);
}

#[test]
fn the_skew_is_estimated_to_within_a_round_trip() {
    let skewed =
        roce("nvme.pcap").into_iter().map(|f| later(&f, if is_from_storage(&f) { 0 } else { 500 * MS }));
    let report = measure(&sorted(skewed));
    let skew_ns = report["points"][0]["skew_ns"].as_u64().unwrap();
    assert!(skew_ns.abs_diff(500 * MS) < 4 * MS, "{skew_ns}");
    assert!(warning(&report, "skew").unwrap().contains(" ms"), "{}", report["warnings"]);
}
