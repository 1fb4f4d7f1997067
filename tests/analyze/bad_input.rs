//! What `rocetap analyze` says when its input, its output or its arguments are wrong.

#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::process::Output;

use common::*;
use serde_json::{Value, json};

#[track_caller]
fn assert_refused(output: Output, status: i32, words: &[&str]) {
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{error}");
    assert!(output.stdout.is_empty() && words.iter().all(|word| error.contains(word)), "{error}");
    assert!(status == 2 || error.lines().count() == 1, "{error}");
}

/// The totals, and what was said on standard error.
fn measure(bytes: &[u8]) -> (Value, String) {
    let output = analyze(&[&Scratch::new().file("odd.pcap", bytes), &"--json"]);
    let warnings = String::from_utf8(output.stderr.clone()).unwrap();
    (serde_json::from_str::<Value>(&stdout(output)).unwrap()["points"][0]["totals"].take(), warnings)
}

#[test]
fn a_file_that_cannot_be_measured_is_refused_by_name() {
    let scratch = Scratch::new();
    let frames = frames("atomic.pcap");
    for (name, bytes, cause) in [
        ("empty.pcap", vec![], "is empty"),
        ("notes.txt", b"a day in the life of a fabric, in prose".to_vec(), "not a pcap"),
        ("ipoib.pcap", pcap(&frames, 242), "holds no RDMA headers"),
        ("ibdump.pcap", pcap(&frames, 197), "ERF"),
        ("huge.pcap", [pcap(&[], ETHERNET), vec![0x7f; 16]].concat(), "limit of 262144"),
        ("damaged.gz", [&[0x1f, 0x8b][..], &[0xff; 99]].concat(), "cannot be read"),
    ] {
        assert_refused(analyze(&[&capture("write.pcap"), &scratch.file(name, bytes)]), 1, &[name, cause]);
    }
    assert_refused(analyze(&[&scratch.path("absent")]), 1, &["absent", "No such file"]);
    assert_refused(analyze(&[&scratch.path("")]), 1, &["directory"]);
    assert_refused(analyze(&[&"-"]), 1, &["standard input", "is empty"]);
    let names = scratch.file("names.csv", "address,host\ngpu,192.0.2.1");
    assert_refused(analyze(&[&capture("write.pcap"), &"--names", &names]), 1, &["names.csv", "line 2"]);
}

#[test]
fn a_capture_cut_short_gives_its_report_and_a_warning() {
    let whole = pcap(&frames("write.pcap")[..1001], ETHERNET);
    let (totals, warnings) = measure(&whole[..whole.len() - 5]);
    assert_eq!(totals["frames"], 1000);
    assert!(warnings.contains("odd.pcap") && warnings.contains("cut short"), "{warnings}");
}

#[test]
fn a_capture_with_no_roce_says_how_to_take_one() {
    let mut frames = frames("atomic.pcap");
    frames.iter_mut().for_each(|frame| frame.data[36] = 0);
    for frames in [&frames[..], &[]] {
        let (totals, warnings) = measure(&pcap(frames, ETHERNET));
        assert_none(&differences("", &json!({ "frames": frames.len(), "roce_packets": 0 }), &totals));
        assert!(warnings.contains("RoCE") && warnings.contains("4791"), "{warnings}");
    }
}

#[test]
fn one_direction_alone_is_warned_of() {
    const LAST_BYTE_OF_SOURCE: usize = 29;
    let frames = frames("write-loss.pcap");
    assert_eq!(measure(&pcap(&frames, ETHERNET)).1, "");
    for host in [1, 2] {
        let sent =
            Vec::from_iter(frames.iter().filter(|frame| frame.data[LAST_BYTE_OF_SOURCE] == host).cloned());
        let warnings = measure(&pcap(&sent, ETHERNET)).1;
        assert!(warnings.contains("both directions"), "{warnings}");
    }
}

#[test]
fn malformed_packets_are_counted_and_skipped() {
    let mut frames = frames("atomic.pcap");
    let sound = frames.iter().find(|frame| frame.bth_at().is_some()).unwrap().clone();
    let mut broken = [sound.clone(), sound.clone(), sound];
    broken[0].data.truncate(45);
    broken[1].data[38..40].copy_from_slice(&[0, 9]);
    broken[2].data[14] = 0x41;
    frames.extend(broken);
    let truth = json!({ "malformed_packets": 3, "roce_packets": 200, "messages": { "atomic": 100 } });
    assert_none(&differences("", &truth, &measure(&pcap(&frames, ETHERNET)).0));
}

#[test]
fn scrambled_headers_and_times_still_give_a_report() {
    for name in ["mix-loss.pcap", "nvme.pcap"] {
        let mut frames = frames(name);
        for (n, frame) in frames.iter_mut().enumerate() {
            let noise = (n as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24;
            let at = noise as usize % frame.data.len().min(128);
            frame.data[at] = (noise >> 16) as u8;
            if noise.is_multiple_of(97) {
                frame.time_ns = noise << 21;
            }
        }
        assert_eq!(measure(&pcap(&frames, ETHERNET)).0["frames"], frames.len());
    }
}

#[test]
fn wrong_usage_exits_2() {
    let write = capture("write.pcap");
    assert_refused(analyze(&[]), 2, &["CAPTURE"]);
    assert_refused(analyze(&[&write, &"--compute", &write, &"--storage", &write]), 2, &["cannot be used"]);
    assert_refused(analyze(&[&"--compute", &"-", &"--storage", &"-"]), 2, &["twice"]);
    assert_refused(analyze(&[&write, &write]), 2, &["twice"]);
    assert_refused(analyze(&[&write, &"--link-gbps", &"0"]), 2, &["--link-gbps"]);
    assert_refused(analyze(&[&write, &"--erspan-tick-ns", &"NaN"]), 2, &["--erspan-tick-ns"]);
}

#[test]
fn an_output_never_overwrites_an_input() {
    let scratch = Scratch::new();
    let bytes = fs::read(capture("atomic.pcap")).unwrap();
    let (input, link, out) = (scratch.file("in.pcap", &bytes), scratch.path("link"), scratch.path("out"));
    let names = scratch.file("names.csv", "address,host\n");
    fs::hard_link(&input, &link).unwrap();
    assert_refused(analyze(&[&input, &"--messages", &link]), 2, &["link", "input"]);
    assert_refused(analyze(&[&input, &"--names", &names, &"--ios", &names]), 2, &["names.csv", "input"]);
    assert_refused(analyze(&[&input, &"--messages", &out, &"--ios", &out]), 2, &["one file"]);
    let mut piped = rocetap();
    piped.args(["analyze", "-", "--messages"]).arg(&input).stdin(fs::File::open(&input).unwrap());
    assert_refused(piped.output().unwrap(), 2, &["input"]);
    // As when a shell pattern follows the option by mistake.
    assert_refused(analyze(&[&"--messages", &input, &capture("write.pcap")]), 2, &["in.pcap", "capture"]);
    assert_eq!(fs::read(input).unwrap(), bytes);
}

#[test]
fn an_output_that_cannot_be_written_fails() {
    let write = capture("write.pcap");
    assert_refused(analyze(&[&write, &"--messages", &"/dev/full"]), 1, &["/dev/full", "No space"]);
    assert_refused(analyze(&[&write, &"--ios", &Scratch::new().path("no/dir")]), 1, &["no/dir"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for options in [&[][..], &["--json"], &["--messages", "-"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = rocetap()
            .arg("analyze")
            .arg(capture("write.pcap"))
            .args(options)
            .stdout(writer)
            .output()
            .unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
