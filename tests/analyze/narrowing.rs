//! `--since`, `--until`, `--host`, `--job` and `--qpn`.

#[path = "../common/mod.rs"]
mod common;

use std::ffi::OsStr;

use common::*;
use serde_json::{Value, json};

/// Every count and sum of a part of the report, by its path.
fn counts(path: &str, value: &Value) -> Vec<(String, u64)> {
    let adds_up = |key: &str| key == "sum_ns" || !(key.ends_with("_ns") || key.ends_with("_bps"));
    match value {
        Value::Object(fields) => (fields.iter().filter(|(key, _)| adds_up(key)))
            .flat_map(|(key, value)| counts(&format!("{path}.{key}"), value))
            .collect(),
        _ => Vec::from_iter(value.as_u64().map(|count| (path.to_owned(), count))),
    }
}

fn assert_parts_add_up(args: &[&dyn AsRef<OsStr>]) {
    let whole = report(args);
    let length_ns = whole["end_ns"].as_u64().unwrap() - whole["start_ns"].as_u64().unwrap();
    let [early, late] = [0.37, 0.71].map(|share| format!("+{:.9}", share * length_ns as f64 / 1e9));
    let parts = [
        report(&[args, &[&"--until", &early]].concat()),
        report(&[args, &[&"--since", &early, &"--until", &late]].concat()),
        report(&[args, &[&"--since", &late]].concat()),
    ];
    for (index, point) in rows(&whole["points"]).iter().enumerate() {
        let own = parts.each_ref().map(|part| &part["points"][index]);
        assert!(
            own.iter().all(|part| part["totals"]["frames"].as_u64() < point["totals"]["frames"].as_u64())
        );
        let of_parts = own.map(|part| counts("", &part["totals"]));
        for (path, count) in counts("", &point["totals"]) {
            let each = of_parts.iter().flatten().filter(|part| part.0 == path).map(|part| part.1);
            assert_eq!(each.sum::<u64>(), count, "{:?}{path}", args[args.len() - 1].as_ref());
        }
        for (table, key) in [("pairs", "goodput_bytes"), ("io", "ios")] {
            assert_eq!(
                own.iter().map(|part| sum_of(&part[table], key)).sum::<u64>(),
                sum_of(&point[table], key)
            );
        }
    }
    let matched = |report: &Value| sum_of(&report["io_paths"], "ios");
    assert_eq!(parts.iter().map(matched).sum::<u64>(), matched(&whole));
}

#[test]
fn the_parts_of_a_capture_add_up_to_the_whole() {
    for name in ["write-loss.pcap", "mix-loss.pcap", "black-hole.pcap", "nvme.pcap"] {
        assert_parts_add_up(&[&capture(name)]);
    }
    let [compute, storage] = ["nvme.pcap", "nvme.storage-side.pcap"].map(capture);
    assert_parts_add_up(&[&"--compute", &compute, &"--storage", &storage]);
    let scratch = Scratch::new();
    for scenario in ["incast", "pfc-storm", "reconnect-storm", "capture-loss", "io-errors"] {
        assert_parts_add_up(&[&scratch.simulate(scenario, 3, &[]).0]);
    }
    assert_parts_add_up(&[&scratch.simulate("lossy-link", 4, &["--mirror", "late-copies"]).0]);
}

#[test]
fn a_period_holds_the_frames_and_the_messages_of_its_time() {
    let scratch = Scratch::new();
    let (file, truth) = scratch.simulate("healthy", 5, &[]);
    let frames = frames_of(&file);
    let (since_ns, until_ns) = (frames[frames.len() / 4].time_ns, frames[frames.len() / 2].time_ns);
    let [since, until] = [since_ns, until_ns].map(|ns| {
        let at = jiff::Timestamp::from_nanosecond(ns.into()).unwrap();
        at.display_with_offset(jiff::tz::offset(-7)).to_string()
    });
    let part = report(&[&file, &"--since", &since, &"--until", &until]);
    let within = frames.iter().filter(|frame| (since_ns..until_ns).contains(&frame.time_ns));
    let totals = &part["points"][0]["totals"];
    assert_eq!(totals["frames"], within.count());
    assert_eq!([&part["selection"]["since_ns"], &part["selection"]["until_ns"]], [since_ns, until_ns]);
    // Messages that began before the period are whole, since all of the capture is tracked.
    assert_eq!([&totals["incomplete_messages"], &truth["totals"]["incomplete_messages"]], [0, 0]);
}

#[test]
fn a_host_a_job_and_a_qp_get_their_own_traffic_alone() {
    let scratch = Scratch::new();
    let (file, truth) = scratch.simulate("lossy-link", 2, &[]);
    let names = scratch
        .file("names.csv", "address,host,job\n10.0.0.1,gpu-1,llm\n10.0.0.2,gpu-2,llm\n10.0.0.3,gpu-3,etl\n");
    let true_bytes = |hosts: &[&str]| -> u64 {
        let is_own = |pair: &&Value| hosts.iter().any(|host| pair["src"] == *host || pair["dst"] == *host);
        rows(&truth["pairs"]).iter().filter(is_own).map(|pair| pair["goodput_bytes"].as_u64().unwrap()).sum()
    };
    for (option, value, hosts) in [
        ("--host", "10.0.0.3", &["10.0.0.3"][..]),
        ("--host", "GPU-2", &["10.0.0.2"]),
        ("--host", "10.0.0.2/31", &["10.0.0.2", "10.0.0.3"]),
        ("--job", "llm", &["10.0.0.1", "10.0.0.2"]),
    ] {
        let part = report(&[&file, &"--names", &names, &option, &value]);
        assert_eq!(part["points"][0]["totals"]["goodput_bytes"], true_bytes(hosts), "{value}");
        assert_eq!(sum_of(&part["points"][0]["pairs"], "goodput_bytes"), true_bytes(hosts), "{value}");
    }
    let qpn = truth["messages"][0]["qpn"].as_u64().unwrap();
    let own = rows(&truth["messages"]).iter().filter(|message| message["qpn"] == qpn);
    let bytes = &report(&[&file, &"--qpn", &format!("{qpn:#x}")])["points"][0]["totals"]["message_bytes"];
    assert_eq!(
        counts("", bytes).iter().map(|count| count.1).sum::<u64>(),
        own.map(|message| message["bytes"].as_u64().unwrap()).sum::<u64>()
    );
}

#[test]
fn a_finding_is_listed_for_its_own_hosts_and_time() {
    let scratch = Scratch::new();
    let (file, truth) = scratch.simulate("disk-slows-down", 1, &[]);
    let kinds = |args: &[&dyn AsRef<OsStr>]| {
        json!(Vec::from_iter(rows(&report(args)["findings"]).iter().map(|found| &found["kind"])))
    };
    let target = truth["finding"]["hosts"][0].as_str().unwrap();
    assert_eq!(kinds(&[&file, &"--since", &"+45", &"--host", &target]), json!(["slow_storage"]));
    assert_eq!(kinds(&[&file, &"--until", &"+30"]), json!([]));
    assert_eq!(kinds(&[&file, &"--host", &"192.0.2.9"]), json!([]));
    assert_ne!(report(&[&file, &"--host", &"192.0.2.9"])["verdict"], "clean");
}

#[test]
fn what_cannot_narrow_a_capture_is_refused_with_its_cause() {
    let file = capture("write.pcap");
    for (args, cause) in [
        (&["--since", "02:10"][..], "with its zone"),
        (&["--since", "+2", "--until", "+1"], "swap"),
        (&["--host", "gpu-7"], "names file"),
        (&["--qpn", "0x1000000"], "--qpn"),
    ] {
        let output = rocetap().arg("analyze").arg(&file).args(args).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(cause), "{args:?}: {said}");
    }
}
