//! `rocetap analyze` on real iSER, SRP and NFS over RDMA.

#[path = "../common/mod.rs"]
mod common;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use common::*;
use serde_json::{Value, json};

const RECORDINGS: [&str; 4] = ["iser", "srp", "nfs3", "nfs4"];
const TAPS: [&str; 2] = ["pcap", "storage-side.pcap"];

fn recorded(name: &str, tap: &str) -> PathBuf {
    capture(&format!("protocols/{name}.{tap}"))
}

fn right_answers(name: &str, tap: &str) -> Value {
    json_file("protocols/expected.json")[format!("{name}.{tap}")]["io"].take()
}

fn protocol(name: &str) -> &str {
    name.trim_end_matches(['3', '4'])
}

/// Rounded, as the right answers are.
fn mean(sum_ns: u64, count: u64) -> u64 {
    (sum_ns as f64 / count as f64).round_ties_even() as u64
}

/// In the form of the right answers.
fn measured(report: &Value, name: &str) -> Value {
    let own = rows(&report["points"][0]["io"]).iter().filter(|row| row["protocol"] == protocol(name));
    let summed = own.map(|row| {
        assert_eq!([&row["namespace"], &row["errors"], &row["abandoned"]], [0; 3], "{row}");
        let mean = mean(row["iol"]["sum_ns"].as_u64().unwrap(), row["iol"]["count"].as_u64().unwrap());
        (
            row["op"].as_str().unwrap(),
            json!({ "ios": row["ios"], "bytes": row["bytes"], "mean_iol_ns": mean }),
        )
    });
    Value::from_iter(summed)
}

/// The same by fixed offsets, which do for these recordings alone.
fn counted(frames: &[Frame], name: &str) -> Value {
    let (mut open, mut sums) = (BTreeMap::new(), BTreeMap::<_, [u64; 3]>::new());
    for frame in frames {
        let payload = match frame.bth_at().map(|at| (frame.data[at], at)) {
            Some((0x00 | 0x04, at)) => &frame.data[at + 12..],
            Some((0x17, at)) => &frame.data[at + 16..],
            _ => continue,
        };
        let word = |at: usize| {
            payload.get(at..at + 4).map_or(0, |word| u32::from_be_bytes(word.try_into().unwrap()))
        };
        let scsi = |at: usize| {
            [(0x28, "read"), (0x2a, "write")].into_iter().find(|it| it.0 == word(at) >> 24).map(|it| it.1)
        };
        let (tag, op, bytes) = match name {
            "iser" => (word(44), scsi(60), word(48)),
            "srp" => (word(8), scsi(32), word(if payload[5] == 0x30 { 48 } else { 60 })),
            _ if word(16) == 1 => (word(0), Some("write"), word(28)),
            _ => (word(0), (word(20) == 1).then_some("read"), word(32)),
        };
        let is_from_host = frame.data[29] == 1;
        if is_from_host {
            open.insert(tag, op.map(|op| (op, bytes, frame.time_ns)));
        } else if let Some((op, bytes, start_ns)) = open.remove(&tag).flatten() {
            let sum = sums.entry(op).or_default();
            *sum = [sum[0] + 1, sum[1] + u64::from(bytes), sum[2] + frame.time_ns - start_ns];
        }
    }
    sums.into_iter()
        .map(|(op, [ios, bytes, ns])| {
            (op, json!({ "ios": ios, "bytes": bytes, "mean_iol_ns": mean(ns, ios) }))
        })
        .collect()
}

fn each_recording() -> impl Iterator<Item = (&'static str, &'static str)> {
    RECORDINGS.into_iter().flat_map(|name| TAPS.map(|tap| (name, tap)))
}

#[test]
fn counts_bytes_and_latencies_are_exact_at_both_taps_and_raise_no_alarm() {
    for (name, tap) in each_recording() {
        let report = report(&[&recorded(name, tap)]);
        assert_eq!(measured(&report, name), right_answers(name, tap), "{name}.{tap}");
        assert_eq!([&report["findings"], &report["warnings"]], [&json!([]); 2], "{name}.{tap}");
        for row in rows(&report["points"][0]["io"]) {
            assert_eq!(row["dal"]["count"], row["ios"], "{name}.{tap}: {row}");
        }
    }
}

#[test]
fn a_capture_that_joins_late_has_the_ios_that_remain() {
    for (name, tap) in each_recording() {
        let frames = frames_of(&recorded(name, tap));
        assert_eq!(counted(&frames, name), right_answers(name, tap));
        for eighths in 1..8 {
            let rest = &frames[frames.len() * eighths / 8..];
            let report = report(&[&Scratch::new().pcap("late", rest)]);
            assert_eq!(measured(&report, name), counted(rest, name), "{name}.{tap} from {eighths}/8");
            assert_eq!(report["findings"], json!([]));
        }
    }
}

#[test]
fn two_points_give_the_round_trip_and_parts_that_add_up() {
    for name in RECORDINGS {
        let report =
            report(&[&"--compute", &recorded(name, TAPS[0]), &"--storage", &recorded(name, TAPS[1])]);
        assert_eq!((rows(&report["io_paths"]).len(), &report["findings"]), (2, &json!([])), "{name}");
        for path in rows(&report["io_paths"]) {
            let [near, far] = TAPS.map(|tap| right_answers(name, tap)[path["op"].as_str().unwrap()].take());
            let [near_ns, far_ns] = [&near, &far].map(|it| it["mean_iol_ns"].as_f64().unwrap());
            assert_eq!([&path["protocol"], &path["ios"]], [&json!(protocol(name)), &near["ios"]]);
            let rtt_ns = path["rtt"]["sum_ns"].as_f64().unwrap() / path["ios"].as_f64().unwrap();
            let parts_ns: f64 = path["mean_ns"].as_object().unwrap().values().filter_map(Value::as_f64).sum();
            assert!((rtt_ns - (near_ns - far_ns)).abs() < 2.0 && (parts_ns - near_ns).abs() < 5.0, "{path}");
        }
    }
}

#[test]
fn protocols_between_the_same_hosts_have_rows_of_their_own() {
    let (scratch, mut all, mut next_ns) = (Scratch::new(), Vec::new(), 1 << 60);
    for name in &RECORDINGS[..3] {
        let frames = frames_of(&recorded(name, TAPS[0]));
        let first_ns = frames[0].time_ns;
        all.extend(
            frames.into_iter().map(|frame| Frame { time_ns: frame.time_ns - first_ns + next_ns, ..frame }),
        );
        next_ns = all.last().unwrap().time_ns + 1_000_000;
    }
    let (file, records) = (scratch.pcap("all", &all), scratch.path("ios.jsonl"));
    let (report, text) = (report(&[&file, &"--ios", &records]), stdout(analyze(&[&file])));
    for (name, label) in RECORDINGS.into_iter().zip(["iser LUN 0 read", "srp LUN 0 read", "nfs read"]) {
        let expected = right_answers(name, TAPS[0]);
        assert_eq!(measured(&report, name), expected, "{name}");
        let reads = json_lines(&records)
            .into_iter()
            .filter(|row| row["protocol"] == protocol(name) && row["op"] == "read");
        assert_eq!(expected["read"]["ios"], reads.count());
        assert!(text.contains(label), "{text}");
    }
}

#[test]
fn short_frames_give_what_they_hold_and_the_snap_length_for_the_rest() {
    for name in RECORDINGS {
        let cut = |len: usize| {
            let mut frames = frames_of(&recorded(name, TAPS[0]));
            frames.iter_mut().for_each(|frame| frame.data.truncate(len));
            report(&[&Scratch::new().pcap("cut", &frames)])
        };
        assert_eq!(measured(&cut(128), name), right_answers(name, TAPS[0]), "{name}");
        for len in [96, 112] {
            let report = cut(len);
            assert_eq!(report["findings"], json!([]), "{name} at {len}");
            let advice = warning(&report, "snap_length").unwrap_or_else(|| panic!("{name} at {len}"));
            let needed =
                advice.split_once("at least ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
            let enough = cut(needed);
            assert_eq!(
                (measured(&enough, name), &enough["warnings"]),
                (right_answers(name, TAPS[0]), &json!([]))
            );
        }
    }
}

#[test]
fn a_status_that_was_cut_off_is_absent() {
    let (scratch, mut frames) = (Scratch::new(), frames_of(&recorded("nfs4", TAPS[0])));
    frames.iter_mut().for_each(|frame| frame.data.truncate(128));
    let report = report(&[&scratch.pcap("cut", &frames), &"--ios", &scratch.path("ios.jsonl")]);
    let reads =
        Vec::from_iter(json_lines(&scratch.path("ios.jsonl")).into_iter().filter(|row| row["op"] == "read"));
    assert!(
        reads.len() == 79 && reads.iter().all(|row| row["outcome"] == "complete" && row["status"].is_null())
    );
    assert!(warning(&report, "snap_length").unwrap().contains("errors can be missed"));
}

#[test]
fn a_bundle_keeps_the_protocols_headers_and_no_data_or_handle() {
    // The longest that each has here, behind the headers of a SEND with invalidate.
    for (name, longest) in [("iser", 58 + 76), ("srp", 54 + 64), ("nfs3", 58 + 80), ("nfs4", 58 + 80)] {
        let scratch = Scratch::new();
        let (file, _) = scratch.simulate(&format!("{name}-slow-disk"), 1, &[]);
        stdout(analyze(&[&file, &"--bundle", &scratch.path("bundle.zip")]));
        let files = unzip(fs::read(scratch.path("bundle.zip")).unwrap());
        let frames = frames_of(&scratch.file("headers.pcapng", &files["headers.pcapng"]));
        let sends = frames.iter().filter(|frame| frame.bth_at().is_some_and(|at| frame.data[at] != 0x64));
        assert_eq!(sends.map(|frame| frame.data.len()).max(), Some(longest), "{name}");
    }
}

#[test]
fn a_slow_disk_and_a_slow_network_are_each_the_dominant_part() {
    for name in RECORDINGS {
        for (fault, part) in [("slow-disk", "storage"), ("slow-network", "network")] {
            let [compute, storage] = TAPS.map(|tap| recorded(&format!("{name}-{fault}"), tap));
            let report = report(&[&"--compute", &compute, &"--storage", &storage]);
            let parts = Vec::from_iter(rows(&report["io_paths"]).iter().map(|path| &path["dominant"]));
            assert_eq!(parts, [part; 2], "{name}-{fault}: {}", report["io_paths"]);
        }
    }
}

#[test]
fn timers_that_fire_before_the_round_trip_ends_are_no_clock_skew() {
    let [compute, storage] = TAPS.map(|tap| recorded("nfs4-early-timeouts", tap));
    let report = report(&[&"--compute", &compute, &"--storage", &storage]);
    let parts = Vec::from_iter(rows(&report["io_paths"]).iter().map(|path| &path["dominant"]));
    assert_eq!(warning(&report, "skew"), None);
    assert_eq!(parts, ["network"; 2]);
}

/// Where the payload of a SEND Only starts, with or without an invalidation.
fn send_at(frame: &Frame) -> Option<usize> {
    let at = frame.bth_at()?;
    [(0x04, 12), (0x17, 16)].into_iter().find(|it| it.0 == frame.data[at]).map(|it| at + it.1)
}

/// Every `nth` SCSI response of the iSER recording says BUSY.
fn busy(nth: usize) -> Vec<Frame> {
    let mut frames = frames_of(&recorded("iser", TAPS[0]));
    let responses = frames.iter_mut().filter_map(|frame| Some((send_at(frame)? + 28, frame)));
    let responses = responses.filter(|(at, frame)| frame.data[29] == 2 && frame.data.get(*at) == Some(&0x21));
    responses.step_by(nth).for_each(|(at, frame)| frame.data[at + 3] = 0x08);
    frames
}

#[test]
fn a_target_that_is_busy_all_the_time_is_a_fault_and_one_that_is_now_and_then_is_none() {
    for (nth, expected) in [(1, &["io_error"][..]), (3, &[])] {
        let report = report(&[&Scratch::new().pcap("busy", &busy(nth))]);
        assert_eq!(Vec::from_iter(rows(&report["findings"]).iter().map(|it| &it["kind"])), expected);
    }
}

#[test]
fn a_bundle_holds_no_short_message_of_another_application() {
    const SECRET: &[u8; 16] = b"SECRET-USER-DATA";
    let (scratch, mut frames) = (Scratch::new(), busy(1));
    let middle = frames.len() / 2;
    let model =
        frames[middle..].iter().position(|frame| frame.bth_at().is_some_and(|at| frame.data[at] == 0x04));
    let mut other = frames[middle + model.unwrap()].clone();
    other.data = [&other.data[..54], SECRET, &[0; 4]].concat();
    (other.data[16], other.data[17], other.data[38], other.data[39], other.wire_len) = (0, 60, 0, 40, 74);
    (other.data[43], other.data[48]) = (0, 0x77);
    frames.insert(middle + model.unwrap(), other);
    stdout(analyze(&[&scratch.pcap("mixed", &frames), &"--bundle", &scratch.path("bundle.zip")]));
    let headers = &unzip(fs::read(scratch.path("bundle.zip")).unwrap())["headers.pcapng"];
    let kept = frames_of(&scratch.file("headers.pcapng", headers));
    assert_eq!(
        Vec::from_iter(
            kept.iter().filter(|frame| frame.data.get(48) == Some(&0x77)).map(|frame| frame.data.len())
        ),
        [54]
    );
}
