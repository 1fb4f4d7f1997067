//! Display filters and bundles, with tshark as the judge.

#[path = "../common/mod.rs"]
mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;

use common::*;
use serde_json::Value;

const IS_NAK: &str = "infiniband.aeth.syndrome.opcode == 3";

fn bundle(scratch: &Scratch, args: &[&dyn AsRef<OsStr>]) -> BTreeMap<String, Vec<u8>> {
    stdout(analyze(&[args, &[&"--bundle", &scratch.path("bundle.zip")]].concat()));
    unzip(fs::read(scratch.path("bundle.zip")).unwrap())
}

#[test]
fn a_findings_filter_shows_its_frames_and_leaves_out_those_of_others() {
    let scratch = Scratch::new();
    let cases = [
        ("fatal-nak", &[][..]),
        ("lossy-link", &[]),
        ("lossy-link", &["--mirror", "ipv6"]),
        ("pfc-storm", &[]),
    ];
    for (scenario, options) in cases {
        let (file, truth) = scratch.simulate(scenario, 1, options);
        let filter = report(&[&file])["findings"][0]["filter"].as_str().unwrap().to_owned();
        let shown = tshark(&file, &filter, &["macc.opcode", "infiniband.aeth.syndrome.opcode"]);
        let naks = truth["totals"]["naks"].as_object().unwrap().values().flat_map(Value::as_u64).sum::<u64>();
        assert_eq!(shown.iter().filter(|frame| frame[1] == "3").count() as u64, naks, "{filter}");
        // Other ports pause a little too.
        let pauses = tshark(&file, "macc", &["eth.src"]).concat();
        let most = pauses.iter().map(|mac| pauses.iter().filter(|other| *other == mac).count()).max();
        assert_eq!(shown.iter().filter(|frame| !frame[0].is_empty()).count(), most.unwrap_or(0), "{filter}");
        assert!((1..truth["frames"].as_u64().unwrap()).contains(&(shown.len() as u64)), "{filter}");
    }
}

#[test]
fn a_bundle_holds_the_report_the_headers_and_their_flows_and_no_payload() {
    let (scratch, lossy) = (Scratch::new(), capture("write-loss.pcap"));
    let files = bundle(&scratch, &[&lossy]);
    assert!(files.keys().eq(["flows.csv", "headers.pcapng", "report.json", "report.txt"]));
    let whole = report(&[&lossy]);
    assert_eq!(serde_json::from_slice::<Value>(&files["report.json"]).unwrap(), whole);

    let headers = scratch.file("headers.pcapng", &files["headers.pcapng"]);
    let fields = [
        "frame.time_epoch",
        "frame.len",
        "infiniband.bth.psn",
        "eth.src",
        "eth.dst",
        "ip.src",
        "udp.srcport",
    ];
    let original = tshark(&lossy, whole["findings"][0]["filter"].as_str().unwrap(), &fields);
    assert_eq!(tshark(&headers, "frame", &fields), original);
    assert_eq!(tshark(&headers, "frame.cap_len > 70", &fields).len(), 0, "the longest header has a RETH");

    let flows = String::from_utf8_lossy(&files["flows.csv"]);
    for frame in BTreeSet::from_iter(original.iter().map(|frame| &frame[3..])) {
        let [macs, source] = [format!(",{},{},", frame[0], frame[1]), format!("capture,{},", frame[2])];
        let port = format!(",udp,{},4791,", frame[3]);
        assert!(
            flows.lines().any(|row| [&macs, &source, &port].iter().all(|part| row.contains(*part))),
            "{flows}"
        );
    }
}

#[test]
fn an_anonymized_bundle_names_no_one_and_tells_the_same_story() {
    let scratch = Scratch::new();
    let names = "address,host,rack,job\n10.0.0.0/24,secret-host,secret-rack,secret-job\n";
    let names = scratch.file("names.csv", names);
    let cases = [
        ("fatal-nak", &[][..]),
        ("lossy-link", &["--mirror", "ipv6"]),
        ("lossy-link", &["--mirror", "wrapping=erspan"]),
        ("pfc-storm", &[]),
        ("rejected", &[]),
        ("io-errors", &[]),
    ];
    for (scenario, options) in cases {
        let (file, _) = scratch.simulate(scenario, 1, options);
        let files = bundle(&scratch, &[&file, &"--names", &names, &"--anonymize"]);
        let headers = scratch.file("headers.pcapng", &files["headers.pcapng"]);
        let addresses = |file| {
            let frames =
                tshark(file, "frame", &["eth.src", "ip.src", "ip.dst", "ipv6.src", "ipv6.dst"]).concat();
            BTreeSet::from_iter(frames.iter().flat_map(|list| list.split_terminator(',')).map(str::to_owned))
        };
        let (real, made_up) = (addresses(&file), addresses(&headers));
        assert!(!made_up.is_empty() && real.is_disjoint(&made_up), "{scenario}");
        for (name, bytes) in &files {
            let text = String::from_utf8_lossy(bytes);
            let leak = real.iter().map(String::as_str).chain(["secret"]).find(|word| text.contains(word));
            assert_eq!(leak, None, "{scenario}: {name}");
        }
        // A CM message has the addresses in its GIDs and its private data too.
        assert!(
            !files["headers.pcapng"].windows(5).any(|bytes| bytes == [0xff, 0xff, 10, 0, 0]),
            "{scenario}"
        );

        let found = &serde_json::from_slice::<Value>(&files["report.json"]).unwrap()["findings"][0];
        let count = |file, filter: &str| tshark(file, filter, &["frame.number"]).len();
        assert_eq!(
            count(&headers, &format!("({}) || macc", found["filter"].as_str().unwrap())),
            count(&headers, "frame"),
            "{scenario}"
        );
        assert_eq!(count(&headers, IS_NAK), count(&file, IS_NAK), "{scenario}");
    }
}

#[test]
fn an_anonymized_bundle_names_no_job_and_none_of_its_servers() {
    let scratch = Scratch::new();
    for scenario in ["nccl-late-rank", "nccl-hung-unseen"] {
        let (file, _) = scratch.simulate(scenario, 1, &["--ranks", "8"]);
        let names = file.with_extension("names.csv");
        let words = |anonymize: &[&dyn AsRef<OsStr>]| {
            let files = bundle(&scratch, &[&[&file as _, &"--names" as _, &names as _], anonymize].concat());
            let report: Value = serde_json::from_slice(&files["report.json"]).unwrap();
            assert!(!rows(&report["nccl_jobs"]).is_empty());
            let is_in =
                |word: &&str| files.values().any(|bytes| String::from_utf8_lossy(bytes).contains(word));
            ["training", "gpu-0", "\"10.0.0."].into_iter().filter(is_in).count()
        };
        assert_eq!([words(&[]), words(&[&"--anonymize"])], [3, 0], "{scenario}");
    }
}
