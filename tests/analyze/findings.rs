//! Findings on the lab captures, whose faults were set on the wire, and the journal behind the API.

#[cfg(feature = "dpdk")]
#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;

use common::{analyze, capture, expected, report, stdout};
use serde_json::{Value, json};

fn findings(name: &str) -> Vec<Value> {
    report(&[&capture(name)])["findings"].as_array().unwrap().clone()
}

#[test]
fn each_lab_capture_gets_its_own_finding_and_no_other() {
    for name in expected().keys() {
        let kinds: &[_] = match name.trim_end_matches(".pcap").trim_end_matches(".storage-side") {
            // Downstream of the hole, nothing shows.
            _ if name == "black-hole.storage-side.pcap" => &[],
            "write-loss" | "read-loss" | "mix-loss" => &["packet_loss"],
            "small-write-loss" => &["silent_loss"],
            "black-hole" => &["black_hole"],
            "receiver-not-ready" => &["receiver_not_ready"],
            "remote-access-error" => &["fatal_nak"],
            _ => &[],
        };
        let found = findings(name);
        assert_eq!(
            found.iter().map(|finding| &finding["kind"]).collect::<Vec<_>>(),
            kinds,
            "{name}: {found:#?}"
        );
        for finding in found {
            assert_eq!([&finding["src"], &finding["dst"]], ["192.0.2.1", "192.0.2.2"], "{name}");
            assert!(
                finding["qps"][0]["qpn"].is_u64()
                    && finding["start_ns"].as_u64() <= finding["end_ns"].as_u64()
            );
        }
    }
}

#[test]
fn loss_between_two_taps_is_downstream_of_one_and_upstream_of_the_other() {
    let (near, far) = ("write-loss.pcap", "write-loss.storage-side.pcap");
    let naks = expected()[near]["naks"]["sequence"].as_f64();
    assert_eq!(findings(near)[0]["evidence"]["lost_behind_tap"].as_f64(), naks);
    // By tshark, one of the 19 NAKs asks for a packet that this tap had shown before.
    assert_eq!(findings(far)[0]["evidence"]["lost_ahead_of_tap"], 18.0);
    let both = report(&[&"--compute", &capture(near), &"--storage", &capture(far)]);
    assert_eq!(both["findings"].as_array().unwrap().len(), 1);

    let text = stdout(analyze(&[&capture(near)]));
    assert!(text.starts_with("Findings\n") && text.contains("lost between 192.0.2.2 and the tap"), "{text}");
}

#[test]
fn a_mirror_with_holes_never_blames_the_network() {
    let scratch = common::Scratch::new();
    for name in ["write.pcap", "read.pcap", "mix.pcap", "write-cm-4qp.pcap"] {
        let mut frames = common::frames(name);
        let mut index = 0..;
        frames.retain(|_| index.next().unwrap() % 23 != 22);
        let found = &report(&[&scratch.pcap(name, &frames)])["findings"];
        assert_eq!(
            (&found[0]["kind"], &found[0]["hosts"], &found[1]),
            (&json!("capture_loss"), &json!([]), &json!(null)),
            "{name}"
        );
    }
}

#[test]
fn faults_an_hour_apart_in_a_sparse_capture_are_findings_of_their_own() {
    const HOUR_NS: u64 = 3_600_000_000_000;
    let (lab, scratch) = (common::frames("remote-access-error.pcap"), common::Scratch::new());
    let is_nak = |frame: &common::Frame| {
        frame.bth_at().is_some_and(|at| frame.data[at] == 0x11 && frame.data[at + 12] == 0x62)
    };
    let nak_at = lab.iter().position(is_nak).unwrap();
    // A few frames each, so that one burst holds many hours. Every other fault is between the same hosts.
    let mut frames = Vec::new();
    for hour in 0..20 {
        for mut frame in lab[nak_at.saturating_sub(3)..=nak_at].iter().cloned() {
            frame.time_ns += u64::from(hour) * HOUR_NS;
            [frame.data[28], frame.data[32]] = [hour * (hour % 2); 2];
            frames.push(frame);
        }
    }
    let sparse = scratch.pcap("sparse.pcap", &frames);
    let mut reports = vec![report(&[&sparse])];
    for workers in ["1", "2"].into_iter().filter(|_| cfg!(feature = "dpdk")) {
        let args =
            ["run", "--exit-at-end", "--json", "--listen", "127.0.0.1:0", "--workers", workers, "--pcap"];
        reports.push(
            serde_json::from_str(&stdout(common::rocetap().args(args).arg(&sparse).output().unwrap()))
                .unwrap(),
        );
    }
    for (index, report) in reports.iter().enumerate() {
        let found = report["findings"].as_array().unwrap();
        let spans: Vec<_> = found
            .iter()
            .map(|finding| json!([finding["kind"], finding["start_ns"], finding["end_ns"]]))
            .collect();
        let naks = frames
            .iter()
            .filter(|frame| is_nak(frame))
            .map(|nak| json!(["fatal_nak", nak.time_ns, nak.time_ns]));
        assert_eq!(spans, naks.collect::<Vec<_>>(), "report {index}");
        let ids = |report: &Value| {
            report["findings"]
                .as_array()
                .unwrap()
                .iter()
                .map(|finding| finding["id"].clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(ids(report), ids(&reports[0]));
    }
}

#[cfg(feature = "dpdk")]
#[test]
fn the_journal_answers_for_an_earlier_run() {
    use appliance::{Appliance, wait_for};
    use nix::sys::signal::Signal;

    let scratch = common::Scratch::new();
    let replay = |name: &str| {
        let text = format!(
            "findings_file = 'findings.jsonl'\n[[point]]\nname = 'lab'\nfiles = [{:?}]\n",
            capture(name)
        );
        Appliance::replay(&[&"--config", &scratch.file("rocetap.toml", text)])
    };
    let first = replay("black-hole.pcap");
    let hole = first.json("/api/v1/findings")["findings"][0].clone();
    assert_eq!(first.metrics().sum(r#"rocetap_findings_total kind="black_hole""#), 1.0);
    wait_for(|| {
        let text = std::fs::read_to_string(scratch.path("findings.jsonl")).unwrap();
        if text.ends_with("\n") && text.contains("black_hole") { Ok(()) } else { Err(text) }
    });
    drop(first); // Killed, with no time to save.
    replay("remote-access-error.pcap").stop(Signal::SIGTERM);

    let third = replay("write.pcap");
    let ask =
        |query: &str| third.json(&format!("/api/v1/findings{query}"))["findings"].as_array().unwrap().clone();
    let [start_ns, end_ns] = ["start_ns", "end_ns"].map(|key| hole[key].as_u64().unwrap());
    assert_eq!(ask("").len(), 0);
    assert_eq!(ask("?since=2001-01-01T03:00:00+01:00").len(), 2);
    assert_eq!(ask(&format!("?until={}", end_ns / 1_000_000_000 + 86_400)).len(), 2);
    assert_eq!(ask(&format!("?since={end_ns}&until={end_ns}")), std::slice::from_ref(&hole));
    assert!(!ask(&format!("?since={}", end_ns + 1)).contains(&hole));
    assert!(!ask(&format!("?until={}", start_ns - 1)).contains(&hole));
    for query in ["since=03:00", "since=2&until=1", "from=1"] {
        assert_eq!(third.get(&format!("/api/v1/findings?{query}")).0, 400, "{query}");
    }
}
