//! The history of a real process, across its ends.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::process::Command;

use appliance::{Appliance, wait_for};
use common::*;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

const HOUR_NS: u64 = 3_600_000_000_000;

fn download(appliance: &Appliance, path: &str) -> Vec<u8> {
    let mut answer = appliance::agent().get(format!("http://{}{path}", appliance.address)).call().unwrap();
    assert_eq!(answer.status(), 200);
    answer.body_mut().read_to_vec().unwrap()
}

#[test]
fn after_kill_9_a_fault_of_hours_ago_is_found_plotted_compared_and_bundled() {
    let scratch = Scratch::new();
    // Healthy, an hour later lossy, and three hours after that healthy again.
    let stretches =
        [("ring-all-reduce", 0), ("lossy-link", 1), ("ring-all-reduce", 4)].map(|(scenario, hour)| {
            let (file, truth) = scratch.simulate(scenario, hour + 1, &[]);
            let later = |frame: Frame| Frame { time_ns: frame.time_ns + hour * HOUR_NS, ..frame };
            (Vec::from_iter(frames_of(&file).into_iter().map(later)), truth)
        });
    let all = scratch.pcap("all.pcap", &stretches.iter().flat_map(|it| it.0.clone()).collect::<Vec<_>>());
    let (history, truth) = (scratch.path("history"), &stretches[1].1);
    let first = Appliance::replay(&[&"--pcap", &all, &"--history", &history]);
    let frames = stretches.iter().map(|it| it.0.len()).sum::<usize>();
    wait_for(|| match first.json("/api/v1/report?since=0")["points"][0]["totals"]["frames"].take() {
        stored if stored == frames => Ok(()),
        stored => Err(format!("{stored} of {frames} frames are stored")),
    });
    drop(first);

    // A second replay of the same time adds nothing.
    let second =
        Appliance::replay(&[&"--pcap", &scratch.pcap("last.pcap", &stretches[2].0), &"--history", &history]);
    assert_eq!(second.json("/api/v1/report?since=0")["points"][0]["totals"]["frames"], frames);
    wait_for(|| {
        warning(&second.json("/api/v1/report?since=0"), "input").map(drop).ok_or_else(|| second.log())
    });
    let host = truth["finding"]["hosts"][0].as_str().unwrap();
    let find = |query: &str| second.json(&format!("/api/v1/findings?{query}"))["findings"].take();
    for query in ["", "since=-2h", "since=-4h&kind=black_hole", "since=-4h&host=192.0.2.1"] {
        assert_eq!(find(query), json!([]), "{query}");
    }
    let found = &find(&format!("since=-4h&kind=packet_loss&host={host}"))[0];
    let (id, naks) = (found["id"].as_str().unwrap(), truth["totals"]["naks"]["sequence"].as_u64().unwrap());

    let start_ns = stretches[1].0[0].time_ns - 1_000_000_000;
    let period = |prefix: &str, ns: u64| format!("{prefix}since={ns}&{prefix}until={}", ns + 60_000_000_000);
    let steps = &second.json(&format!("/api/v1/history?{}", period("", start_ns)))["points"][0]["steps"];
    assert_eq!(sum_of(steps, "naks"), naks);
    assert_eq!(sum_of(steps, "goodput_bytes"), truth["totals"]["goodput_bytes"]);

    let both = format!("{}&{}", period("", start_ns), period("baseline_", start_ns - HOUR_NS));
    let changes = second.json(&format!("/api/v1/report?{both}"))["changes"].take();
    let is_its = |change: &Value| change["measure"] == "faults_per_message" && change["worse"] == true;
    assert!(rows(&changes).iter().any(is_its), "{changes}");

    let files = unzip(download(&second, &format!("/api/v1/bundle?finding={id}")));
    assert_eq!(serde_json::from_slice::<Value>(&files["report.json"]).unwrap()["findings"][0]["id"], id);
    let headers = scratch.file("headers.pcapng", &files["headers.pcapng"]);
    let fields = ["frame.time_epoch", "eth.src", "ip.src", "infiniband.bth.psn"];
    let [kept, real] =
        [&headers, &all].map(|file| tshark(file, "infiniband.aeth.syndrome.opcode == 3", &fields));
    assert!(!kept.is_empty() && kept.iter().all(|nak| real.contains(nak)));
}

#[test]
fn a_findings_file_with_the_first_keys_of_format_1_is_taken_in_whole() {
    let (scratch, old) = (Scratch::new(), include_str!("findings-format-1.jsonl"));
    scratch.file("findings", old);
    let start = |more: &str| {
        let config = format!(
            "{more}\nhistory.file = 'history'\npoint = [{{ name = 'lab', files = [{:?}] }}]",
            capture("write.pcap")
        );
        Appliance::replay(&[&"--config", &scratch.file("config.toml", config)])
    };
    start("findings_file = 'findings'").stop(Signal::SIGTERM);
    let kept = start("").json("/api/v1/findings?since=0")["findings"].take();
    let lines = Vec::from_iter(old.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(lines.len() >= 3 && rows(&kept).len() == lines.len());
    for mut line in lines {
        let found = rows(&kept).iter().find(|found| found["id"] == line["finding"]["id"]).unwrap();
        line["finding"]["ongoing"] = false.into();
        for qp in line["finding"]["qps"].as_array_mut().unwrap() {
            qp["vlan"] = Value::Null;
        }
        assert_none(&differences("", &line["finding"], found));
        assert!(found["filter"].as_str().unwrap().contains("192.0.2.1"));
    }
}

#[test]
fn a_live_source_keeps_its_history_by_default_and_measures_on_while_it_cannot_be_written() {
    let scratch = Scratch::new();
    let config =
        scratch.file("leaf.toml", "qp_pairs = 1024\npoint = [{ name = 'a', devices = ['net_ring0'] }]");
    let mut command = appliance::command(&[&"--config", &config]);
    command.env("STATE_DIRECTORY", scratch.path("state"));
    let mut running = Appliance::spawn(command);
    let measured = || {
        let steps = running.json("/api/v1/history?since=-1h&step=1")["points"][0]["steps"].take();
        Vec::from_iter(
            rows(&steps)
                .iter()
                .filter_map(|step| step["measured_share"].as_f64())
                .skip_while(|&it| it < 0.99),
        )
    };
    wait_for(|| if measured().is_empty() { Err(running.log()) } else { Ok(()) });
    assert!(scratch.path("state/leaf.history").exists());

    // To a writer, a limit on the size of files is a full disk.
    let limit_files = |bytes: &str| {
        stdout(
            Command::new("prlimit")
                .args([format!("--pid={}", running.pid()), format!("--fsize={bytes}:")])
                .output()
                .unwrap(),
        )
    };
    limit_files("0");
    running.wait_for_metric("rocetap_history_failing", 1.0);
    assert_eq!(running.get("/healthz").0, 200);
    let before = measured().len();
    limit_files("unlimited");
    running.wait_for_metric("rocetap_history_failing", 0.0);
    let after = measured();
    assert!(after.len() > before && after[..after.len() - 1].iter().all(|&share| share > 0.0), "{after:?}");
    running.stop(Signal::SIGTERM);
}

#[test]
fn a_file_that_is_not_its_own_or_is_in_use_is_refused_and_left_alone() {
    let (scratch, file) = (Scratch::new(), capture("write.pcap"));
    let (history, notes) =
        (scratch.path("history"), scratch.file("notes", "to do: replace the cable\n".repeat(50)));
    let _running = Appliance::replay(&[&"--pcap", &file, &"--history", &history]);
    for (path, cause) in [(&history, "another process"), (&notes, "not a history")] {
        let output = appliance::command(&[&"--pcap", &file, &"--history", path]).output().unwrap();
        assert!(output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(cause));
    }
    assert!(fs::read_to_string(notes).unwrap().starts_with("to do"));
}
