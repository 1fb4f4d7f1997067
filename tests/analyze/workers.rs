//! `rocetap analyze --workers`, on captures that are large enough to be sharded.

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::*;
use serde_json::{Value, json};

/// With its answers.
fn simulated(scratch: &Scratch, name: &str, options: &[&str]) -> (PathBuf, Value) {
    let path = scratch.path(&format!("{name}.pcap"));
    stdout(rocetap().args(["simulate", name, "--out"]).arg(&path).args(options).output().unwrap());
    let answers = serde_json::from_slice(&fs::read(path.with_extension("json")).unwrap()).unwrap();
    (path, answers)
}

fn stream(scratch: &Scratch, name: &str) -> (PathBuf, Value) {
    simulated(scratch, name, &["--frames=150000", "--qps=500"])
}

const PADDING_FRAMES: u64 = 3200;

/// Long frames that are not RoCE, a day later. They make captures large without making them slow to track.
fn padding(scratch: &Scratch, after: &Path) -> PathBuf {
    let seconds = u32::from_le_bytes(fs::read(after).unwrap()[24..28].try_into().unwrap());
    let time_ns = (u64::from(seconds) + 86_400) * 1_000_000_000;
    let frame = |nth| Frame {
        time_ns: time_ns + nth,
        data: [&[2; 12][..], &[8, 6], &[0; 65_000]].concat(),
        wire_len: 65_014,
    };
    scratch.pcap("padding.pcap", &Vec::from_iter((0..PADDING_FRAMES).map(frame)))
}

/// The report and the records, as they were written.
fn outputs(scratch: &Scratch, arguments: &[&Path], workers: usize) -> [String; 2] {
    let records = scratch.path("messages.csv");
    let mut command = rocetap();
    command.args(["analyze", "--json", &format!("--workers={workers}"), "--messages"]).arg(&records);
    [stdout(command.args(arguments).output().unwrap()), fs::read_to_string(records).unwrap()]
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn shards_give_the_true_counts_and_the_records_of_one_tracker() {
    let scratch = Scratch::new();
    let (capture, truth) = stream(&scratch, "loss");
    let [report, records] = outputs(&scratch, &[&capture, &padding(&scratch, &capture)], 2);
    let expected = json!({
        "frames": truth["frames"].as_u64().unwrap() + PADDING_FRAMES, "goodput_bytes": truth["goodput_bytes"],
        "messages": truth["messages"], "retransmitted_packets": truth["retransmitted_packets"],
        "naks": { "sequence": truth["sequence_naks"] }, "timeouts": 0, "capture_lost_packets": 0,
    });
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_none(&differences("totals", &expected, &report["points"][0]["totals"]));

    let [_, unsharded] = outputs(&scratch, &[&capture], 2);
    assert!(records != unsharded, "the order shows that the capture was not sharded");
    assert!(sorted(&records) == sorted(&unsharded));
}

#[test]
fn any_number_of_workers_gives_the_same_bytes_with_faults_in_the_traffic() {
    let scratch = Scratch::new();
    let mut captures = vec![stream(&scratch, "loss").0];
    captures.extend(["pfc-storm", "capture-loss", "black-hole"].map(|name| simulated(&scratch, name, &[]).0));
    captures.push(padding(&scratch, &captures[0]));
    let captures: Vec<_> = captures.iter().map(PathBuf::as_path).collect();
    let alone = outputs(&scratch, &captures, 1);
    assert!(alone[0].contains(r#""kind":"pfc_storm""#));
    for workers in [3, 16] {
        assert!(outputs(&scratch, &captures, workers) == alone, "{workers} workers");
    }
}

#[test]
fn ios_are_matched_between_two_sharded_points() {
    let scratch = Scratch::new();
    let (compute, truth) = stream(&scratch, "nvme");
    let storage = scratch.path("storage.pcap");
    fs::copy(&compute, &storage).unwrap();
    let padding = padding(&scratch, &compute);
    let report =
        report(&[&"--compute", &compute, &padding, &"--storage", &storage, &padding, &"--workers=2"]);
    let matched: u64 =
        report["io_paths"].as_array().unwrap().iter().map(|path| path["ios"].as_u64().unwrap()).sum();
    assert_eq!(matched, truth["read_ios"].as_u64().unwrap() + truth["write_ios"].as_u64().unwrap());
}
