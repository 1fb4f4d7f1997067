//! When an application fails or slows, the report says so and says why.

#[path = "../common/mod.rs"]
mod common;

use std::fs::File;
use std::path::PathBuf;

use common::*;
use rocetap_sim::{
    Connection, Effect, End, Fabric, Fault, Op, Scenario, Tap, Truth, Verbs, Workload, host_address,
};
use serde_json::{Value, json};

const MS: u64 = 1_000_000;

fn scenario(name: &str, seed: u64) -> Fabric {
    Scenario::named(name).unwrap().fabric(seed)
}

/// A file for each tap.
fn recorded(scratch: &Scratch, fabric: Fabric, mirror: &str) -> (Vec<PathBuf>, Truth) {
    let (recordings, truth) = fabric.record(&mirror.parse().unwrap_or_default());
    let paths = Vec::from_iter((0..recordings.len()).map(|tap| scratch.path(&format!("tap{tap}"))));
    for (recording, path) in recordings.iter().zip(&paths) {
        recording.write(File::create(path).unwrap()).unwrap();
    }
    (paths, truth)
}

fn report_of(fabric: Fabric) -> (Value, Truth) {
    let scratch = Scratch::new();
    let (paths, truth) = recorded(&scratch, fabric, "");
    (report(&[&paths[0]]), truth)
}

fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[test]
fn each_recorded_failure_is_one_finding_that_says_why() {
    for (name, kind, words) in [
        (
            "nvme-no-listener",
            "connection_failed",
            "port 4421 fail: 3 connections rejected for reason 8: no listener",
        ),
        ("nvme-unreachable", "connection_failed", "never answered, after 16 requests"),
        ("nvme-path-mtu", "mtu_mismatch", "4,096 bytes vanish"),
        ("nvme-path-mtu.storage-side", "mtu_mismatch", "4,096 bytes vanish"),
        (
            "nvme-other-commands",
            "io_error",
            "6 Read commands on namespace 1 with status 0x0006, internal error",
        ),
        ("replies-elsewhere", "packet_loss", "unexplained retransmissions"),
        ("wrong-gid", "black_hole", "never got a reply"),
        ("path-mtu", "mtu_mismatch", "1,024 bytes of payload pass, and those with 4,096"),
        ("mixed-mtu-write", "mtu_mismatch", "of 4096 and 1024, and a request was refused"),
        ("dscp-one-way", "packet_loss", "falls on DSCP 0"),
        ("write-zeroes-fails", "io_error", "20 Write Zeroes commands"),
        ("hung-writes", "io_hang", "8 commands hung"),
        ("keep-alive-reset", "io_hang", "A Keep Alive command"),
    ] {
        let report = report(&[&capture(&format!("failures/{name}.pcap"))]);
        assert_eq!((kinds(&report), &report["verdict"]), (vec![kind], &json!("faults")), "{name}");
        let summary = report["findings"][0]["summary"].as_str().unwrap();
        assert!(summary.contains(words), "{name}: {summary}");
    }
    let [compute, storage] =
        ["", ".storage-side"].map(|tap| capture(&format!("failures/nvme-path-mtu{tap}.pcap")));
    assert_eq!(kinds(&report(&[&"--compute", &compute, &"--storage", &storage])), ["mtu_mismatch"]);
}

#[test]
fn failures_are_counted_as_the_hosts_saw_them() {
    let point = |name: &str| report(&[&capture(&format!("failures/{name}.pcap"))])["points"][0].take();
    for (name, totals) in [
        ("nvme-no-listener", json!({ "connections_made": 0, "connections_refused": 3 })),
        ("nvme-unreachable", json!({ "connections_unanswered": 1 })),
        (
            "keep-alive-reset",
            json!({ "connections_made": 6, "connections_ended": 6, "connection_setup": { "count": 6 } }),
        ),
        ("wrong-gid", json!({ "failed_messages": 1, "messages": { "write": 0 }, "fct": { "count": 0 } })),
        ("replies-elsewhere", json!({ "retransmitted_packets": 346 })),
    ] {
        assert_none(&differences(name, &totals, &point(name)["totals"]));
    }
    let sum = |name, op: &str, key: &str| {
        let rows = point(name)["io"].take();
        rows.as_array()
            .unwrap()
            .iter()
            .filter(|row| row["op"] == op)
            .map(|row| row[key].as_u64().unwrap())
            .sum::<u64>()
    };
    for op in ["read", "write"] {
        assert_eq!([sum("multi-sgl", op, "ios"), sum("multi-sgl", op, "bytes")], [20, 20 * 4096]);
    }
    assert_eq!(sum("write-zeroes-fails", "other", "errors"), 20);
    assert_eq!(
        [sum("nvme-other-commands", "read", "ios"), sum("nvme-other-commands", "read", "errors")],
        [19, 6]
    );
}

#[test]
fn loss_under_the_warning_share_is_info_though_past_the_critical_one() {
    let file = capture("write-loss.pcap");
    assert_eq!(report(&[&file])["findings"][0]["severity"], "critical");
    assert_eq!(
        report(&[&file, &"--threshold", &"loss_warning_share=0.9"])["findings"][0]["severity"],
        "info"
    );
}

#[test]
fn a_threshold_can_be_set_and_a_wrong_one_is_refused() {
    let file = capture("failures/write-zeroes-fails.pcap");
    assert_eq!(kinds(&report(&[&file, &"--threshold", &"io_errors=20"])), ["io_error"]);
    assert_eq!(kinds(&report(&[&file, &"--threshold", &"io_errors=21"])), [""; 0]);
    for (wrong, cause) in
        [("io_error=5", "give one of"), ("tail_share=2", "to 0.5"), ("io_errors", "a key and a number")]
    {
        let output = analyze(&[&file, &"--threshold", &wrong]);
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{wrong}"
        );
    }
}

#[test]
fn traffic_that_was_passed_over_never_reads_as_clean() {
    let (scratch, lab) = (Scratch::new(), frames("write.pcap"));
    assert_eq!(report(&[&capture("write.pcap")])["verdict"], "clean");
    assert!(stdout(analyze(&[&capture("write.pcap")])).starts_with("No faults found"));

    let as_vendors = |frame: &Frame| {
        let mut frame = frame.clone();
        frame.bth_at().inspect(|&at| frame.data[at] = 0xc8);
        frame
    };
    let mut partly = lab.clone();
    partly.extend(
        lab.iter().take(100).map(|frame| Frame { time_ns: lab[lab.len() - 1].time_ns, ..as_vendors(frame) }),
    );
    for frames in [partly, lab.iter().map(as_vendors).collect()] {
        let file = scratch.pcap("vendor", &frames);
        let report = report(&[&file]);
        assert!(
            report["verdict"] == "incomplete" && warning(&report, "unmeasured").unwrap().contains("vendor")
        );
        assert!(stdout(analyze(&[&file])).starts_with("No all-clear"));
    }
}

#[test]
fn a_slowdown_is_dated() {
    for seed in 0..3 {
        let fabric = scenario("job-slows-down", seed);
        let from_ns = fabric.faults[0].during.start;
        let (report, _) = report_of(fabric);
        let since_ns =
            report["findings"][0]["start_ns"].as_u64().unwrap() - report["start_ns"].as_u64().unwrap();
        // Rates are summed up ten times a second, and a host sends every 25 ms.
        assert!(since_ns.abs_diff(from_ns) < 125 * MS, "{since_ns} for {from_ns}");
    }
}

#[test]
fn the_slowest_ios_are_split_and_each_record_has_its_own_split() {
    let scratch = Scratch::new();
    let ((paths, truth), ios) = (recorded(&scratch, scenario("slow-tail", 1), ""), scratch.path("ios"));
    let report = report(&[&"--compute", &paths[0], &"--storage", &paths[1], &"--ios", &ios]);
    let victim = truth.finding.unwrap().hosts[0].to_string();
    for path in report["io_paths"].as_array().unwrap() {
        assert_eq!(path["tail"]["dominant"] == "network", path["host"] == victim, "{path}");
    }
    let text = stdout(analyze(&[&"--compute", &paths[0], &"--storage", &paths[1]]));
    assert!(text.contains("The slowest 1%"), "{text}");

    let measured = json_lines(&ios).into_iter().filter(|row| row["split"] == "measured");
    let mut splits = Vec::from_iter(
        measured.map(|row| ["storage_ns", "network_ns"].map(|key| row[key].as_i64().unwrap())),
    );
    let mut true_splits = Vec::from_iter(truth.io_paths.iter().map(|io| [io.storage_ns, io.network_ns]));
    splits.sort_unstable();
    true_splits.sort_unstable();
    assert!(splits == true_splits, "{} of {}", splits.len(), true_splits.len());
}

#[test]
fn the_slowest_pairs_rank_first_whatever_their_addresses() {
    for seed in 0..3 {
        let (report, truth) = report_of(scenario("half-rate", seed));
        assert_eq!(report["points"][0]["pairs"][0]["src"], truth.finding.unwrap().hosts[0].to_string());
    }
}

#[test]
fn a_pause_storm_hides_no_fault_of_other_hosts() {
    for (other, kind) in [("straggler", "straggler"), ("silent-loss", "silent_loss")] {
        let (mut fabric, apart) = (scenario("pfc-storm", 1), scenario(other, 2));
        let (first, hosts) = (fabric.connections.len(), 16);
        for mut connection in apart.connections {
            (connection.active, connection.passive) = (connection.active + hosts, connection.passive + hosts);
            if let Workload::Verbs(ends) = &mut connection.workload {
                ends.iter_mut()
                    .flatten()
                    .for_each(|verbs| verbs.follows = verbs.follows.map(|it| it + first));
            }
            fabric.connections.push(connection);
        }
        let victim = apart.faults[0].host.unwrap() + hosts;
        let effect = match apart.faults[0].effect {
            Effect::Throttle(_) => Effect::Throttle(fabric.network.link_gbps / 10),
            effect => effect,
        };
        fabric.faults.push(Fault { effect, host: Some(victim), during: 0..u64::MAX });
        let (report, _) = report_of(fabric);
        let names_victim = |finding: &Value| {
            finding["kind"] == kind && finding["hosts"] == json!([host_address(victim, false)])
        };
        assert!(kinds(&report).contains(&"pfc_storm"), "{}", report["findings"]);
        assert!(report["findings"].as_array().unwrap().iter().any(names_victim), "{}", report["findings"]);
    }
}

#[test]
fn a_priority_unlike_that_of_its_peers_is_a_misconfiguration_and_each_hosts_values_show() {
    let scratch = Scratch::new();
    let (paths, _) = recorded(&scratch, scenario("healthy", 1), "");
    let tagged = frames_of(&paths[0]).into_iter().map(|frame| {
        let priority = if frame.data[26..30] == [10, 0, 0, 3] { 0 } else { 3 << 5 };
        let data = [&frame.data[..12], &[0x81, 0, priority, 7], &frame.data[12..]].concat();
        Frame { data, wire_len: frame.wire_len + 4, ..frame }
    });
    let report = report(&[&scratch.pcap("tagged", &Vec::from_iter(tagged))]);
    let finding = json!({ "kind": "misconfiguration", "hosts": ["10.0.0.3"], "evidence": { "priority": 0.0, "usual_priority": 3.0 } });
    assert_none(&differences("", &finding, &report["findings"][0]));
    let groups = report["points"][0]["markings"].as_array().unwrap();
    let odd = groups.iter().find(|group| group["priorities"] == json!([0])).unwrap();
    assert_eq!(odd["hosts"], json!(["10.0.0.3"]));
}

#[test]
fn traffic_that_crowds_onto_one_of_two_tapped_links_is_an_imbalance() {
    for (one_in, expected) in [(2, &[][..]), (32, &["imbalance"])] {
        let scratch = Scratch::new();
        let mut fabric = scenario("even-uplinks", 1);
        fabric.network.is_routed = false;
        let frames = frames_of(&recorded(&scratch, fabric, "").0[0]);
        // Whole messages change links here, so that a few QPs can give any share.
        let (light, heavy): (Vec<_>, Vec<_>) =
            frames.into_iter().enumerate().partition(|(nth, _)| nth / 16 % one_in == 0);
        let [light, heavy] = [("light", light), ("heavy", heavy)].map(|(name, frames)| {
            scratch.pcap(name, &Vec::from_iter(frames.into_iter().map(|(_, frame)| frame)))
        });
        assert_eq!(kinds(&report(&[&light, &heavy])), expected, "1 in {one_in}");
    }
}

#[test]
fn a_clock_that_steps_forward_hangs_no_target() {
    for seed in 0..3 {
        let scratch = Scratch::new();
        let (paths, _) = recorded(&scratch, scenario("spdk", seed), "clock-step=7s");
        assert_eq!(kinds(&report(&[&paths[0]])), [""; 0]);
    }
}

#[test]
fn a_slowdown_shows_in_a_short_capture_and_at_the_end_of_a_long_one() {
    for (think_ns, from_ns) in [(MS / 2, 40 * MS), (200 * MS, 25_500 * MS)] {
        let mut fabric = scenario("job-slows-down", 1);
        for connection in &mut fabric.connections {
            let Workload::Verbs([Some(verbs), _]) = &mut connection.workload else { panic!("no verbs") };
            (verbs.think_ns, verbs.messages) = (think_ns / 4..=think_ns / 4, 600);
        }
        fabric.faults.iter_mut().for_each(|fault| fault.during.start = from_ns);
        assert_eq!(kinds(&report_of(fabric).0), ["slowdown"], "from {from_ns}");
    }
}

#[test]
fn two_slow_nics_do_not_excuse_each_other() {
    let mut fabric = scenario("even-uplinks", 1);
    fabric.connections = Vec::from_iter(
        (0..12).map(|host| Connection::new(host, (host + 1) % 12, Verbs::new(Op::Write, 40, 1 << 16))),
    );
    let effect = Effect::Throttle(fabric.network.link_gbps / 10);
    fabric.faults = [2, 8].map(|host| Fault { effect, host: Some(host), during: 0..u64::MAX }).into();
    assert_eq!(kinds(&report_of(fabric).0), ["straggler"; 2]);
}

#[test]
fn storms_at_two_ports_one_after_the_other_are_two_findings() {
    let mut fabric = scenario("pfc-storm", 1);
    fabric.connections.clear();
    let verbs = Verbs { think_ns: MS..=MS, ..Verbs::new(Op::Send, 500, 64) };
    fabric.connections.extend([0, 2].map(|host| Connection::new(host, host + 1, verbs.clone())));
    let storm = |host, from_ns| Fault {
        effect: Effect::PauseStorm(0.9),
        host: Some(host),
        during: from_ns..from_ns + 100 * MS,
    };
    fabric.faults = vec![storm(0, 10 * MS), storm(2, 200 * MS)];
    let (report, _) = report_of(fabric);
    assert_eq!(kinds(&report), ["pfc_storm"; 2]);
    assert_ne!(report["findings"][0]["summary"], report["findings"][1]["summary"]);
}

#[test]
fn where_small_packets_vanish_too_it_is_no_mtu() {
    let mut fabric = scenario("path-mtu", 1);
    let slow = |bytes| Verbs { think_ns: 5 * MS..=5 * MS, ..Verbs::new(Op::Write, 20, bytes) };
    let large = Connection { start_ns: 30 * MS, ..Connection::new(0, 1, slow(1 << 14)) };
    fabric.connections = vec![Connection::new(0, 1, slow(64)), large];
    fabric.faults = vec![Fault { effect: Effect::Loss(1.0), host: Some(1), during: 22 * MS..u64::MAX }];
    fabric.taps = vec![Tap::at(End::Active)];
    assert_eq!(kinds(&report_of(fabric).0), ["black_hole"]);
}
