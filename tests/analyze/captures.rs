//! `rocetap analyze` on real traffic, against what the endpoints and an independent reader counted.

#[path = "../common/mod.rs"]
mod common;

use std::fs;

use common::*;
use serde_json::{Value, json};

#[test]
fn every_capture_has_expected_totals() {
    let names =
        fs::read_dir(capture("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name.ends_with(".pcap")).collect();
    names.sort();
    assert!(names.iter().eq(expected().keys()));
}

#[test]
fn totals_and_completion_times_are_exact() {
    let messages = Scratch::new();
    let messages = messages.path("messages.jsonl");
    let mut wrong = Vec::new();
    for (name, mut expected) in expected() {
        let mut actual = report(&[&capture(&name), &"--messages", &messages])["points"][0]["totals"].take();
        let times: Vec<_> = json_lines(&messages)
            .iter()
            .filter(|row| row["outcome"] == "complete" && (row["op"] == "send" || row["op"] == "write"))
            .filter_map(|row| row["fct_ns"].as_u64())
            .collect();
        let (sum, max) = (times.iter().sum::<u64>(), times.iter().max().unwrap_or(&0));
        actual["send_and_write_fct"] = json!({ "count": times.len(), "sum_ns": sum, "max_ns": max });
        expected.as_object_mut().unwrap().remove("io");
        wrong.extend(differences(&name, &expected, &actual));
    }
    assert_none(&wrong);
}

/// The kernel counts every retry, whatever triggered it, so it counts timeouts alone only where
/// there was no NAK and no read.
#[test]
fn timeouts_equal_the_requesters_retries() {
    let mut compared = Vec::new();
    for (name, expected) in expected().into_iter().filter(|(name, _)| !name.contains("storage-side")) {
        let counters = &json_file(&name.replace(".pcap", ".json"))["kernel_counters"];
        let retries = counters["compute"]["completer_retry_err"].as_u64().unwrap_or(0);
        if retries == 0 || expected["naks"]["sequence"] == 0 && expected["messages"]["read"] == 0 {
            let truth = json!({ "timeouts": retries, "implied_naks": 0, "unexplained_retries": 0 });
            assert_none(&differences(&name, &truth, &report(&[&capture(&name)])["points"][0]["totals"]));
            compared.push(retries);
        }
    }
    assert!(compared.contains(&6) && compared.contains(&12) && compared.contains(&0));
}

/// On one QP with one verb, each NAK makes the requester go back once.
#[test]
fn the_causes_of_retries_add_up_to_the_requesters_count() {
    for name in ["write-loss", "read-loss"] {
        let totals = &report(&[&capture(&format!("{name}.pcap"))])["points"][0]["totals"];
        let causes = [&totals["naks"]["sequence"], &totals["implied_naks"], &totals["timeouts"]];
        let retries =
            &json_file(&format!("{name}.json"))["kernel_counters"]["compute"]["completer_retry_err"];
        assert_eq!(causes.iter().filter_map(|count| count.as_u64()).sum::<u64>(), *retries, "{name}");
    }
}

#[test]
fn a_message_record_agrees_with_the_packets() {
    let scratch = Scratch::new();
    let (jsonl, csv) = (scratch.path("m.jsonl"), scratch.path("m.csv"));
    stdout(analyze(&[&capture("write.pcap"), &"--messages", &jsonl]));
    stdout(analyze(&[&capture("write.pcap"), &"--messages", &csv]));

    let frames = frames("write.pcap");
    let first_with =
        |opcode| frames.iter().find(|f| f.bth_at().is_some_and(|at| f.data[at] == opcode)).unwrap();
    let (first, last) = (first_with(0x06), first_with(0x08));
    let fct_ns = last.time_ns - first.time_ns;
    let truth = json!({
        "point": "capture", "src": "192.0.2.1", "dst": "192.0.2.2", "op": "write", "outcome": "complete",
        "qpn": u32::from_be_bytes([0, first.data[47], first.data[48], first.data[49]]),
        "udp_port": u16::from_be_bytes([first.data[34], first.data[35]]), "dscp": first.data[15] >> 2,
        "bytes": 65536, "start_ns": first.time_ns, "fct_ns": fct_ns, "retransmitted_packets": 0,
        "fet_bps": (65536.0 * 8e9 / fct_ns as f64).round() as u64,
    });
    assert_none(&differences("first", &truth, &json_lines(&jsonl)[0]));

    let csv = fs::read_to_string(csv).unwrap();
    assert_eq!(csv.lines().count(), 1 + 50);
    assert!(
        csv.starts_with("point,src,dst,qpn,") && csv.contains(&format!(",65536,{},{fct_ns},", first.time_ns))
    );
}

#[test]
fn the_text_report_is_short_and_gives_the_main_figures() {
    for name in expected().keys() {
        let output = analyze(&[&capture(name)]);
        assert_eq!(output.stderr, b"", "{name}: no progress and no warning belong here");
        let text = stdout(output);
        assert!(text.lines().count() <= 60 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    }
    let text = stdout(analyze(&[&capture("write-loss.pcap")]));
    for part in ["2,064 RoCE packets", "19 sequence", "FNR 0.19", "192.0.2.1", "none seen"] {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

#[test]
fn names_show_in_every_output_and_stay_text() {
    let scratch = Scratch::new();
    let names = scratch.file("names.csv", "IP;Host;Rack\r\n192.0.2.0/24;;r7\r\n192.0.2.1;=gpu\x1b[0m;\r\n");
    let (write, csv, shown) = (capture("write.pcap"), scratch.path("m.csv"), "=gpu\u{fffd}[0m");

    let text = stdout(analyze(&[&write, &"--names", &names, &"--messages", &csv]));
    assert!(text.contains(shown) && text.contains("r7") && !text.contains('\x1b'), "{text}");
    assert!(fs::read_to_string(csv).unwrap().ends_with(&format!(",'{shown},,'{shown},\n")));
    let name = |host: Value| {
        json!({
            "label": host, "host": host, "nic": null, "rail": null, "switch": null, "port": null, "rack": "r7",
            "job": null,
        })
    };
    let truth = json!({ "192.0.2.1": name(shown.into()), "192.0.2.2": name(Value::Null) });
    assert_eq!(report(&[&write, &"--names", &names])["names"], truth);
}

#[test]
fn the_text_report_shows_marks_and_pauses_and_fits_long_names() {
    let scratch = Scratch::new();
    let mut frames = frames("write-loss.pcap");
    let middles = frames.iter_mut().filter(|frame| frame.bth_at().is_some_and(|at| frame.data[at] == 0x07));
    middles.take(7).for_each(|frame| frame.data[15] = 26 << 2 | 3);
    // Priority 3 for 1,000 quanta of 512 bits.
    let mut pause =
        vec![1, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x88, 8, 1, 1, 0, 8, 0, 0, 0, 0, 0, 0, 3, 0xe8];
    pause.resize(60, 0);
    frames.insert(0, Frame { time_ns: frames[0].time_ns, data: pause, wire_len: 60 });
    let long = "n".repeat(70);
    let names = scratch.file("names", format!("address,host\n192.0.2.1,{long}"));

    let text =
        stdout(analyze(&[&scratch.pcap("marked", &frames), &"--link-gbps", &"100", &"--names", &names]));
    for part in ["DSCP 26: 7 ECN marks", "Congested pairs", "priority 3: 1 frames, 5.12 µs paused", &long] {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
    assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
}
