//! `rocetap analyze` on real NVMe over Fabrics, at one point and at two.

#[path = "../common/mod.rs"]
mod common;

use std::path::Path;

use common::*;
use serde_json::{Value, json};

const COMPUTE: &str = "nvme.pcap";
const STORAGE: &str = "nvme.storage-side.pcap";
const HOUR_NS: u64 = 3_600_000_000_000;

fn two_points(compute: &Path, storage: &Path) -> Value {
    report(&[&"--compute", &compute, &"--storage", &storage])
}

fn with_op<'a>(rows: &'a Value, op: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["op"] == op).unwrap_or(&Value::Null)
}

fn mean(times: &Value) -> Option<f64> {
    Some(times["sum_ns"].as_f64()? / times["count"].as_f64().filter(|&count| count > 0.0)?)
}

fn reads_and_writes(rows: &Value) -> u64 {
    ["read", "write"].iter().filter_map(|op| with_op(rows, op)["ios"].as_u64()).sum()
}

#[test]
fn ios_and_their_latencies_are_exact_and_verbs_traffic_has_none() {
    let mut wrong = Vec::new();
    for (name, expected) in expected() {
        let rows = &report(&[&capture(&name)])["points"][0]["io"];
        let Some(ops) = expected["io"].as_object() else {
            wrong.extend(differences(&name, &json!([]), rows));
            continue;
        };
        for (op, expected) in ops {
            let mut actual = with_op(rows, op).clone();
            for segment in ["iol", "dal", "dpl"] {
                let key = format!("mean_{segment}_ns");
                let mean = mean(&actual[segment]);
                // The expected means are whole numbers.
                let agrees = mean.zip(expected[&key].as_f64()).is_some_and(|(a, b)| (a - b).abs() < 1.0);
                actual[&key] = if agrees { expected[&key].clone() } else { json!(mean) };
            }
            wrong.extend(differences(&format!("{name} {op}"), expected, &actual));
        }
    }
    assert_none(&wrong);
}

#[test]
fn two_points_give_the_wires_round_trip_and_blame_the_disk() {
    let scratch = Scratch::new();
    let (compute, storage, ios) = (capture(COMPUTE), capture(STORAGE), scratch.path("ios.jsonl"));
    let report = report(&[&"--compute", &compute, &"--storage", &storage, &"--ios", &ios]);
    assert_eq!([&report["points"][0]["name"], &report["points"][1]["name"]], ["compute", "storage"]);
    let records = json_lines(&ios);
    for (op, count, rtt_us) in [("read", 103, 4228.0), ("write", 80, 4219.0)] {
        let path = with_op(&report["io_paths"], op);
        assert_none(&differences(op, &json!({ "ios": count, "dominant": "storage" }), path));
        assert_eq!((mean(&path["rtt"]).unwrap() / 1e3).round(), rtt_us);

        let iol_ns = expected()[COMPUTE]["io"][op]["mean_iol_ns"].as_f64().unwrap();
        let parts: f64 = path["mean_ns"].as_object().unwrap().values().filter_map(Value::as_f64).sum();
        assert!((parts - iol_ns).abs() < 5.0, "{path}");
        let recorded = records.iter().filter(|row| row["point"] == "compute" && row["op"] == op);
        let sum_ns: f64 = recorded.filter_map(|row| row["iol_ns"].as_f64()).sum();
        assert!((sum_ns / f64::from(count) - iol_ns).abs() < 1.0);
    }
    let text = stdout(analyze(&[&"--compute", &compute, &"--storage", &storage]));
    assert!(text.contains("4.23 ms") && text.lines().all(|line| line.chars().count() <= 100), "{text}");
}

#[test]
fn one_point_gives_an_estimate_and_no_round_trip() {
    assert_eq!(report(&[&capture(COMPUTE)])["io_paths"], json!([]));
    assert!(stdout(analyze(&[&capture(COMPUTE)])).contains("estimate"));
}

#[test]
fn one_point_knows_its_side_or_is_told_it() {
    for name in ["nvme", "nvme-depth8"] {
        for (side, file) in
            [("compute", format!("{name}.pcap")), ("storage", format!("{name}.storage-side.pcap"))]
        {
            let told = report(&[&format!("--{side}"), &capture(&file)]);
            assert_eq!([&told["points"][0]["name"], &told["points"][0]["side"]], [side; 2]);
            for report in [told, report(&[&capture(&file)])] {
                assert_eq!(report["findings"], json!([]));
                for row in ["read", "write"].map(|op| with_op(&report["points"][0]["io"], op)) {
                    assert_eq!(row["side"], side, "{file}: {row}");
                    assert_eq!(row["rtt_estimate"].is_null(), side == "storage");
                }
            }
        }
    }
}

#[test]
fn ana_statuses_are_failovers_and_spoil_no_latency() {
    let scratch = Scratch::new();
    let (capture, records) = (scratch.path("a.pcap"), scratch.path("ios.jsonl"));
    stdout(rocetap().args(["simulate", "failover", "--out"]).arg(&capture).output().unwrap());
    let answers: Value = serde_json::from_slice(&std::fs::read(scratch.path("a.json")).unwrap()).unwrap();
    let (served, turned_away): (Vec<_>, Vec<_>) =
        answers["ios"].as_array().unwrap().iter().partition(|io| io["status"] == 0);
    assert!(
        turned_away.len() > 100
            && turned_away.iter().all(|io| (0x301..=0x303).contains(&io["status"].as_u64().unwrap()))
    );

    let report = report(&[&capture, &"--ios", &records]);
    let rows = report["points"][0]["io"].as_array().unwrap();
    let sum = |pointer| rows.iter().map(|row| row.pointer(pointer).unwrap().as_u64().unwrap()).sum::<u64>();
    assert_eq!(
        ["/ios", "/errors", "/failovers"].map(sum),
        [served.len() as u64, 0, turned_away.len() as u64]
    );
    assert_eq!(sum("/iol/sum_ns"), served.iter().map(|io| io["iol_ns"].as_u64().unwrap()).sum::<u64>());
    assert_eq!(
        json_lines(&records).iter().filter(|row| row["outcome"] == "failover").count(),
        turned_away.len()
    );
    assert!(stdout(analyze(&[&capture])).contains(&format!("Failovers: {} ", turned_away.len())));
}

#[test]
fn connections_older_than_the_capture_are_recognised() {
    let sets_up = |frame: &Frame| {
        let Some(at) = frame.bth_at() else { return false };
        let (opcode, payload) = (frame.data[at], &frame.data[at + 12..]);
        let is_connect = [0x00, 0x04].contains(&opcode) && matches!(payload, [0x7f, _, _, _, 0x01, ..]);
        let is_datagram = opcode == 0x64;
        is_datagram || is_connect
    };
    for (name, expected) in expected().into_iter().filter(|(_, expected)| expected["io"].is_object()) {
        let (removed, kept): (Vec<_>, Vec<_>) = frames(&name).into_iter().partition(sets_up);
        assert!(removed.len() >= 8);
        let measured = reads_and_writes(&report(&[&Scratch::new().pcap("old", &kept)])["points"][0]["io"]);
        let all: u64 = ["read", "write"].iter().filter_map(|op| expected["io"][op]["ios"].as_u64()).sum();
        assert!(measured <= all && measured * 100 >= all * 95, "{name}: {measured} of {all}");
    }
}

#[test]
fn clocks_may_be_hours_apart() {
    let truth = two_points(&capture(COMPUTE), &capture(STORAGE));
    assert_eq!(reads_and_writes(&truth["io_paths"]), 183);
    for shift_ns in [5 * HOUR_NS as i64, -7 * HOUR_NS as i64] {
        let mut frames = frames(STORAGE);
        frames.iter_mut().for_each(|frame| frame.time_ns = frame.time_ns.strict_add_signed(shift_ns));
        let shifted = two_points(&capture(COMPUTE), &Scratch::new().pcap("shifted", &frames));
        assert_eq!(shifted["io_paths"], truth["io_paths"]);
    }
}

#[test]
fn captures_that_partly_overlap_match_the_ios_that_they_share() {
    let scratch = Scratch::new();
    let (compute, storage) = (frames(COMPUTE), frames(STORAGE));
    let compute = scratch.pcap("early", &compute[..compute.len() * 3 / 4]);
    let storage = scratch.pcap("late", &storage[storage.len() / 4..]);
    let ios = scratch.path("ios.jsonl");
    let report = report(&[&"--compute", &compute, &"--storage", &storage, &"--ios", &ios]);

    let records = json_lines(&ios);
    let at = |point: &'static str| {
        records.iter().filter(move |row| row["point"] == point && row["outcome"] == "complete")
    };
    let same = |a: &Value, b: &Value| a["qpn"] == b["qpn"] && a["psn"] == b["psn"] && a["op"] != "flush";
    let shared = at("compute").filter(|a| at("storage").any(|b| same(a, b))).count() as u64;
    assert!((30..150).contains(&shared), "{shared}");
    assert_eq!(reads_and_writes(&report["io_paths"]), shared);
    for path in report["io_paths"].as_array().unwrap() {
        assert!((4e6..5e6).contains(&mean(&path["rtt"]).unwrap()), "{path}");
    }
}

#[test]
fn captures_with_no_io_in_common_say_so() {
    let (compute, storage) = (capture(COMPUTE), capture("nvme-depth8.storage-side.pcap"));
    assert_eq!(two_points(&compute, &storage)["io_paths"], json!([]));
    let output = analyze(&[&"--compute", &compute, &"--storage", &storage]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("in common"), "{output:?}");
}

#[test]
fn a_short_snap_length_is_told_the_length_that_works() {
    let cut = |len: usize| {
        let mut frames = frames(COMPUTE);
        frames.iter_mut().for_each(|frame| frame.data.truncate(len));
        analyze(&[&Scratch::new().pcap("cut", &frames), &"--json"])
    };
    let warning = String::from_utf8(cut(80).stderr).unwrap();
    let advice = warning.split_once("snap length").unwrap_or_else(|| panic!("no advice in {warning:?}")).1;
    let needed = advice.split(|c: char| !c.is_ascii_digit()).find_map(|word| word.parse().ok()).unwrap();
    let report: Value = serde_json::from_str(&stdout(cut(needed))).unwrap();
    assert!((81..=128).contains(&needed) && reads_and_writes(&report["points"][0]["io"]) * 100 >= 183 * 95);
}
