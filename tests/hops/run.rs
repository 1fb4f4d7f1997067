//! Hops and places in `rocetap run`, and in its history.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/taps.rs"]
mod taps;

use appliance::{Appliance, command, wait_for};
use common::*;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use taps::Taps;

const POINTS: [&str; 2] = ["near", "far"];

fn run(taps: &Taps, settings: &str) -> Value {
    let mut run = command(&[&"--config", &taps.config(settings), &"--exit-at-end", &"--json"]);
    serde_json::from_str(&stdout(run.output().unwrap())).unwrap()
}

fn places(report: &Value) -> Vec<[&Value; 5]> {
    let keys = ["kind", "hop", "parts", "points", "names"];
    rows(&report["findings"]).iter().map(|found| keys.map(|key| &found[key])).collect()
}

/// The delay is of a sample, which depends on where the bursts end.
fn counts(report: &Value) -> Value {
    let mut hops = report["hops"].clone();
    for hop in hops.as_array_mut().unwrap() {
        hop["delay_growth"] = (hop["delay_growth"]["count"] != 0).into();
    }
    hops
}

#[track_caller]
fn assert_run_agrees_with_analyze(taps: &Taps, what: &str) -> Value {
    let (measured, analyzed) = (run(taps, ""), taps.report());
    assert!(!rows(&analyzed["hops"]).is_empty(), "{what}");
    assert_eq!(counts(&measured), counts(&analyzed), "{what}");
    assert_eq!(places(&measured), places(&analyzed), "{what}");
    measured
}

#[test]
fn the_labs_recordings_give_the_hops_of_analyze_and_the_true_losses() {
    for name in ["write-loss", "read-loss", "small-write-loss", "mix-loss", "black-hole", "nvme"] {
        let scratch = Scratch::new();
        let report = assert_run_agrees_with_analyze(&Taps::of_lab(&scratch, name, POINTS, "gpu"), name);
        let dropped = &json_file(&format!("{name}.json"))["wire"]["dropped_frames_from"];
        for (from, side) in POINTS.into_iter().zip(["compute", "storage"]) {
            let hop = rows(&report["hops"]).iter().find(|hop| hop["from"] == from);
            let lost = hop.and_then(|hop| hop["lost_packets"].as_u64());
            assert_eq!(lost.unwrap_or(0), dropped[side].as_u64().unwrap_or(0), "{name} from {from}");
        }
    }
}

#[test]
fn the_simulated_fabric_gives_the_hops_and_places_of_analyze() {
    for scenario in ["fabric-bad-hop", "fabric-bad-server"] {
        let scratch = Scratch::new();
        let report = assert_run_agrees_with_analyze(&Taps::simulated(&scratch, scenario).0, scenario);
        assert_eq!(places(&report).len(), 1, "{scenario}");
    }
}

#[test]
fn hops_can_be_turned_off() {
    let scratch = Scratch::new();
    let report = run(&Taps::of_lab(&scratch, "write-loss", POINTS, "gpu"), "hops = false");
    assert_eq!([&report["hops"], &report["findings"][0]["hop"]], [&json!([]), &Value::Null]);
    assert_eq!(report["findings"][0]["kind"], "packet_loss");
}

#[test]
fn after_a_restart_the_past_has_its_hops_and_a_finding_goes_by_the_names_of_its_time() {
    let (scratch, settings) = (Scratch::new(), "history.file = 'history'\nfindings_file = 'findings'");
    let lossy = Taps::of_lab(&scratch, "write-loss", POINTS, "old");
    let mut first = Appliance::replay(&[&"--config", &lossy.config(settings)]);
    let before = first.json("/api/v1/report");
    first.stop(Signal::SIGTERM);

    let other = Taps::of_lab(&scratch, "nvme", POINTS, "new");
    let second = Appliance::replay(&[&"--config", &other.config(settings)]);
    let period = format!("since={}&until={}", before["start_ns"], before["end_ns"]);
    let after = second.json(&format!("/api/v1/report?{period}"));
    assert_eq!(sum_of(&after["hops"], "lost_packets"), 26);
    assert_eq!(after["hops"], before["hops"]);
    assert_eq!(places(&after), places(&before));
    assert_eq!(after["findings"][0]["names"]["192.0.2.1"], json!({ "host": "old", "job": "job-of-old" }));
    assert_eq!(after["names"]["192.0.2.1"]["host"], "new");

    for (route, query, expected) in [
        ("api/v1/findings", "point=near", 1),
        ("api/v1/findings", "point=far", 1),
        ("api/v1/findings", "host=old", 1),
        ("api/v1/findings", "job=job-of-old", 1),
        ("api/v1/findings", "host=192.0.2.99", 0),
        ("page/view", "search=server:old", 1),
        ("page/view", "search=older", 0),
    ] {
        let found = second.json(&format!("/{route}?{period}&{query}"))["findings"].take();
        assert_eq!(rows(&found).len(), expected, "{route}?{query}");
    }
    assert_eq!(second.get("/api/v1/findings?host=older").0, 400);

    let url = format!("http://{}/api/v1/bundle?{period}", second.address);
    let bundle = unzip(appliance::agent().get(url).call().unwrap().body_mut().read_to_vec().unwrap());
    let text = String::from_utf8_lossy(&bundle["report.txt"]);
    assert!(text.contains("Worst: old (192.0.2.1) -> 192.0.2.2"), "{text}");
}

#[test]
fn the_demo_compares_its_points_on_a_thread_of_their_own() {
    let demo = Appliance::start(&[&"--demo"]);
    demo.thread("match-0");
    let hops = wait_for(|| match demo.json("/api/v1/report")["hops"].take() {
        hops if rows(&hops).len() == 2 => Ok(hops),
        hops => Err(hops.to_string()),
    });
    assert!(rows(&hops).iter().all(|hop| hop["packets"] != 0), "{hops}");
    let found =
        wait_for(|| rows(&demo.json("/api/v1/findings")["findings"]).first().cloned().ok_or(demo.log()));
    assert!(found["names"].to_string().contains("gpu"), "{found}");
}
