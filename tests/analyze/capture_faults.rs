//! Damaged files, interfaces in batches, bad clocks and excerpts: each spoils no more than it must.

#[path = "../common/mod.rs"]
mod common;

use std::collections::HashMap;
use std::io::Write;
use std::process::Stdio;

use common::*;
use serde_json::{Value, json};

const US: u64 = 1000;
const MS: u64 = 1_000_000;
const SECOND: u64 = 1_000_000_000;
const CAPTURES: [&str; 3] = ["nvme.pcap", "mix-loss.pcap", "write.pcap"];

/// A report, and every time in its records by message or I/O.
struct Measured {
    report: Value,
    times: HashMap<String, u64>,
}

fn measure(bytes: &[u8]) -> Measured {
    let scratch = Scratch::new();
    let (file, messages, ios) =
        (scratch.file("capture", bytes), scratch.path("messages"), scratch.path("ios"));
    let report = report(&[&file, &"--messages", &messages, &"--ios", &ios]);
    let mut rows = [json_lines(&messages), json_lines(&ios)].concat();
    rows.sort_by_key(|row| row["start_ns"].as_u64());
    let (mut times, mut counts) = (HashMap::new(), HashMap::<_, u32>::new());
    for row in rows {
        let flow = format!("{} {} {} {} {}", row["src"], row["qpn"], row["psn"], row["op"], row["bytes"]);
        let nth = counts.entry(flow.clone()).and_modify(|count| *count += 1).or_default();
        for key in ["fct_ns", "ack_latency_ns", "iol_ns", "dal_ns", "dpl_ns"] {
            times.extend(row[key].as_u64().map(|ns| (format!("{flow} {nth} {key}"), ns)));
        }
    }
    Measured { report, times }
}

impl Measured {
    fn counts(&self) -> Value {
        let mut totals = self.report["points"][0]["totals"].clone();
        totals
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["fct", "fet", "ack_latency", "connection_setup"].contains(&key.as_str()));
        let ios =
            self.report["points"][0]["io"].as_array().unwrap().iter().map(|row| row["ios"].as_u64().unwrap());
        let findings = self.report["findings"].as_array().unwrap().iter().map(|finding| &finding["kind"]);
        json!({ "totals": totals, "ios": ios.sum::<u64>(), "findings": Vec::from_iter(findings) })
    }

    /// Its counts are the truth's, its times are true ones, and at most so many are absent.
    fn faults(&self, what: &str, truth: &Self, most_absent: usize) -> Vec<String> {
        let mut wrong = differences(what, &truth.counts(), &self.counts());
        let untrue = self.times.iter().filter(|&(key, ns)| truth.times.get(key) != Some(ns));
        wrong.extend(
            untrue.take(3).map(|(key, ns)| format!("{what}: {key} is {ns}, not {:?}", truth.times.get(key))),
        );
        if self.times.len() + most_absent < truth.times.len() {
            wrong.push(format!("{what}: {} times of {}", self.times.len(), truth.times.len()));
        }
        let span =
            |it: &Self| it.report["end_ns"].as_u64().unwrap() - it.report["start_ns"].as_u64().unwrap();
        if span(self) > span(truth) + US {
            wrong.push(format!("{what}: it lasts {} ns, not {}", span(self), span(truth)));
        }
        wrong
    }

    fn says(&self, words: &str) -> bool {
        self.report["warnings"].to_string().contains(words)
    }
}

fn block(kind: u32, body: &[u8]) -> Vec<u8> {
    let len = (12 + body.len() as u32).to_le_bytes();
    [&kind.to_le_bytes()[..], &len, body, &len].concat()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn section(interfaces: usize) -> Vec<u8> {
    let in_nanoseconds = block(1, &words(&[ETHERNET, 0, 1 << 16 | 9, 9, 0]));
    [block(0x0a0d_0d0a, &words(&[0x1a2b_3c4d, 1, !0, !0])), in_nanoseconds.repeat(interfaces)].concat()
}

fn packet(interface: u32, frame: &Frame, options: &[u32]) -> Vec<u8> {
    let (time_ns, len) = (frame.time_ns, frame.data.len());
    let head = words(&[interface, (time_ns >> 32) as u32, time_ns as u32, len as u32, frame.wire_len]);
    block(6, &[head, frame.data.clone(), vec![0; len.next_multiple_of(4) - len], words(options)].concat())
}

fn pcapng(frames: &[Frame]) -> Vec<u8> {
    section(1).into_iter().chain(frames.iter().flat_map(|frame| packet(0, frame, &[]))).collect()
}

/// Each direction on an interface of its own, which take turns at writing out what they have of so many frames.
fn in_batches(frames: &[Frame], batch: usize) -> Vec<u8> {
    let mut file = section(3);
    for frames_of_batch in frames.chunks(batch) {
        for interface in [1, 0] {
            let own = frames_of_batch
                .iter()
                .filter(|frame| u32::from(frame.data[6..12] == frames[0].data[6..12]) == interface);
            file.extend(own.flat_map(|frame| packet(interface, frame, &[])));
        }
    }
    file
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn piped(bytes: &[u8]) -> Value {
    let mut command = rocetap();
    command.args(["analyze", "-", "--json"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(bytes).unwrap();
    serde_json::from_str(&stdout(child.wait_with_output().unwrap())).unwrap()
}

fn stepped(frames: &[Frame], at: usize, step_ns: u64) -> Vec<Frame> {
    let mut frames = frames.to_vec();
    frames[at..].iter_mut().for_each(|frame| frame.time_ns -= step_ns);
    frames
}

#[test]
fn damage_late_in_a_file_leaves_all_that_came_before() {
    let frames = frames("nvme.pcap");
    let (plain, mut wrong) = (pcap(&frames, ETHERNET), Vec::new());
    let truth = measure(&plain);
    let garbage = Vec::from_iter((1..4096_u64).map(|n| (n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8));
    let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    for (kind, damage) in [("zeros", vec![0; 4096]), ("garbage", garbage), ("ones", vec![0xff; 64])] {
        for (form, file) in
            [("pcap", plain.clone()), ("pcapng", pcapng(&frames)), ("batches", in_batches(&frames, 99))]
        {
            let damaged = [&file[..], &damage].concat();
            let around = [gzip(&file), zstd(&file)].map(|packed| [packed, damage.clone()].concat());
            for (nth, file) in [gzip(&damaged), damaged].into_iter().chain(around).enumerate() {
                let measured = measure(&file);
                wrong.extend(measured.faults(&format!("{kind} after {form} {nth}"), &truth, 0));
                assert!(
                    measured.says("is damaged"),
                    "{kind} after {form} {nth}: {}",
                    measured.report["warnings"]
                );
            }
        }
    }
    assert_none(&wrong);
}

#[test]
fn a_frame_flagged_as_corrupt_is_not_believed() {
    const FLAGS: u32 = 4 << 16 | 2;
    let frames = frames("write.pcap");
    let at =
        frames.iter().position(|frame| frame.bth_at().is_some_and(|bth| frame.data[bth] == 0x11)).unwrap();
    let mut fatal_nak = frames[at].clone();
    fatal_nak.data[54] = 0x62;
    for (flags, naks) in [(1 << 24, 0), (1 << 31, 0), (1, 1)] {
        let inbound = frames[..at].iter().flat_map(|frame| packet(0, frame, &[FLAGS, 1, 0])).collect();
        let measured = measure(&[section(1), inbound, packet(0, &fatal_nak, &[FLAGS, flags, 0])].concat());
        let truth =
            json!({ "frames": at + 1, "corrupt_frames": 1 - naks, "naks": { "remote_access": naks } });
        assert_none(&differences("", &truth, &measured.counts()["totals"]));
        assert_eq!(
            (measured.says("bad CRC"), measured.report["findings"] == json!([])),
            (naks == 0, naks == 0)
        );
    }
}

/// A timeout is a retry that nothing was seen to trigger, so drops before it leave it unexplained.
fn with_drops(by_statistics: bool) -> Vec<u8> {
    let mut file = section(1);
    for (count, frame) in (1..).zip(&frames("small-write-loss.pcap")) {
        file.extend(packet(0, frame, if by_statistics { &[] } else { &[8 << 16 | 4, 1, 0, 0] }));
        file.extend(block(5, &words(&[0, 0, 0, 8 << 16 | 5, count, 0, 0])));
    }
    file
}

#[test]
fn recorded_drops_are_counted_once_and_reach_the_tracker() {
    let timeouts = &report(&[&capture("small-write-loss.pcap")])["points"][0]["totals"]["timeouts"];
    assert!(timeouts.as_u64() > Some(0));
    for measured in [true, false].map(|by_statistics| measure(&with_drops(by_statistics))) {
        let truth = json!({ "timeouts": 0, "unexplained_retries": timeouts });
        assert_none(&differences("", &truth, &measured.counts()["totals"]));
        assert!(measured.says(&format!("dropped {} packets", measured.counts()["totals"]["frames"])));
    }
}

#[test]
fn interfaces_in_batches_are_merged_by_time() {
    let mut wrong = Vec::new();
    for name in CAPTURES {
        let frames = frames(name);
        let truth = measure(&pcap(&frames, ETHERNET));
        let (out, back): (Vec<_>, Vec<_>) =
            frames.iter().cloned().partition(|f| f.data[6..12] == frames[0].data[6..12]);
        for file in [
            in_batches(&frames, 110),
            gzip(&in_batches(&frames, usize::MAX)),
            [pcapng(&back), pcapng(&out)].concat(),
        ] {
            let measured = measure(&file);
            wrong.extend(measured.faults(name, &truth, 0));
            assert_eq!(measured.report["warnings"], truth.report["warnings"]);
            assert_eq!(piped(&file), measured.report);
        }
    }
    assert_none(&wrong);
}

#[test]
fn one_bad_stamp_spoils_one_packet() {
    let mut wrong = Vec::new();
    for name in CAPTURES {
        let mut frames = frames(name);
        frames.retain(|frame| frame.bth_at().is_some());
        let (truth, last) = (measure(&pcap(&frames, ETHERNET)), frames.len() - 1);
        for at in [0, 1, 63, 64, 700, 1501, last - 1, last] {
            let time_ns = frames[at].time_ns;
            let near =
                [time_ns + 20 * SECOND, time_ns - 20 * SECOND].into_iter().filter(|_| at > 0 && at < last);
            for bad_ns in near.chain([0, time_ns + 3600 * SECOND, u64::from(u32::MAX) * SECOND]) {
                let mut frames = frames.clone();
                frames[at].time_ns = bad_ns;
                let measured = measure(&if at % 2 == 0 { pcap(&frames, ETHERNET) } else { pcapng(&frames) });
                wrong.extend(measured.faults(&format!("{name} frame {at} at {bad_ns}"), &truth, 8));
                assert!(
                    measured.says("1 frames have a timestamp"),
                    "{name} {at} {bad_ns}: {}",
                    measured.report["warnings"]
                );
            }
        }
    }
    assert_none(&wrong);
}

#[test]
fn a_clock_that_steps_back_spoils_no_time_and_no_count() {
    let mut wrong = Vec::new();
    for name in CAPTURES {
        let frames = frames(name);
        let truth = measure(&pcap(&frames, ETHERNET));
        for (nth, step_ns) in
            [500 * US, 20 * MS, 500 * MS, 3 * SECOND, 86_400 * SECOND].into_iter().enumerate()
        {
            // A step that a silence covers cannot be seen.
            let at = (300 * (nth + 1)..)
                .find(|&at| frames[at].time_ns - frames[at - 1].time_ns < 100 * US)
                .unwrap();
            let frames = stepped(&frames, at, step_ns);
            // Each interface alone has longer silences.
            let batches = (step_ns > MS).then(|| ("batches", in_batches(&frames, 110)));
            for (form, file) in batches.into_iter().chain([("pcap", pcap(&frames, ETHERNET))]) {
                let measured = measure(&file);
                wrong.extend(measured.faults(&format!("{name} as {form} by {step_ns} at {at}"), &truth, 40));
                assert!(measured.says("timestamp"), "{name} {step_ns}");
            }
        }
    }
    assert_none(&wrong);
}

#[test]
fn a_coarse_clock_gives_only_the_times_that_it_can() {
    let mut wrong = Vec::new();
    for name in CAPTURES.into_iter().chain(["write-loss.pcap"]) {
        let frames = frames(name);
        let truth = measure(&pcap(&frames, ETHERNET));
        for tick_ns in [MS, 4 * MS, SECOND] {
            let coarse = Vec::from_iter(
                frames.iter().map(|f| Frame { time_ns: f.time_ns / tick_ns * tick_ns, ..f.clone() }),
            );
            let (measured, what) =
                (measure(&pcap(&coarse, ETHERNET)), format!("{name} in ticks of {tick_ns}"));
            assert!(warning(&measured.report, "coarse_clock").is_some(), "{what}");
            assert!(measured.times.values().all(|&ns| ns >= 5 * tick_ns), "{what}");
            let long = |it: &Measured, least_ns| it.times.values().filter(|&&ns| ns >= least_ns).count();
            assert!(
                (long(&truth, 7 * tick_ns)..=long(&truth, 3 * tick_ns)).contains(&measured.times.len()),
                "{what}"
            );
            let (mut counts, mut true_counts) = (measured.counts(), truth.counts());
            if tick_ns == SECOND {
                // A retry, and its cause, show in the silence before it. None may be made up.
                let [seen, real] = [&mut counts, &mut true_counts].map(|counts| {
                    let [timeouts, implied, unexplained] =
                        ["timeouts", "implied_naks", "unexplained_retries"]
                            .map(|key| counts["totals"][key].take().as_u64().unwrap());
                    (timeouts, timeouts + implied + unexplained)
                });
                assert!(seen.0 <= real.0 && seen.1 <= real.1, "{what}: {seen:?} of {real:?}");
            }
            wrong.extend(differences(&what, &true_counts, &counts));
        }
    }
    assert_none(&wrong);
}

#[test]
fn microseconds_are_too_coarse_for_fast_traffic_alone() {
    let lab = frames("write.pcap");
    let in_microseconds = |speed: u64| {
        let stamp = |f: &Frame| (lab[0].time_ns + (f.time_ns - lab[0].time_ns) / speed) / US * US;
        measure(&pcap(
            &Vec::from_iter(lab.iter().map(|f| Frame { time_ns: stamp(f), ..f.clone() })),
            ETHERNET,
        ))
    };
    let (slow, fast) = (in_microseconds(1), in_microseconds(200));
    assert_eq!(
        slow.report["points"][0]["totals"]["fct"]["count"],
        expected()["write.pcap"]["send_and_write_fct"]["count"]
    );
    assert!(fast.says("resolution of 1") && fast.times.values().all(|&ns| ns >= 5 * US));
    assert_none(&differences("", &slow.counts(), &fast.counts()));
}

#[cfg(feature = "dpdk")]
fn run(args: &[&str], file: &std::path::Path) -> Value {
    let mut command = rocetap();
    command.args(["run", "--listen", "127.0.0.1:0", "--exit-at-end", "--json"]).args(args).arg(file);
    serde_json::from_str(&stdout(command.output().unwrap())).unwrap()
}

#[cfg(feature = "dpdk")]
#[test]
fn a_replay_gives_the_same_report() {
    let mut frames = stepped(&frames("nvme.pcap"), 1200, 500 * MS);
    frames[500].time_ns = 0;
    let corrupt = packet(0, &frames[frames.len() - 1], &[4 << 16 | 2, 1 << 24, 0]);
    for bytes in [[in_batches(&frames, 110), corrupt, vec![0; 4096]].concat(), with_drops(false)] {
        let scratch = Scratch::new();
        let file = scratch.file("capture", bytes);
        let (analyzed, replayed) = (report(&[&file]), run(&["--workers", "2", "--pcap"], &file));
        assert_eq!(analyzed["points"][0]["totals"], replayed["points"][0]["totals"]);
        assert_eq!(analyzed["points"][0]["io"], replayed["points"][0]["io"]);
        assert_eq!(
            analyzed["warnings"].as_array().unwrap().len(),
            replayed["warnings"].as_array().unwrap().len()
        );
    }
}

#[cfg(feature = "dpdk")]
#[test]
fn excerpts_give_the_verdict_that_they_were_saved_for() {
    for (scenario, points) in
        [("lossy-link", 1), ("lossy-link", 2), ("silent-loss", 1), ("black-hole", 1), ("bad-path", 1)]
    {
        let scratch = Scratch::new();
        stdout(
            rocetap().args(["simulate", scenario, "--out"]).arg(scratch.path("whole.pcap")).output().unwrap(),
        );
        std::fs::hard_link(scratch.path("whole.pcap"), scratch.path("again.pcap")).unwrap();
        let taps = ["{ name = 'a', files = ['whole.pcap'] }", "{ name = 'b', files = ['again.pcap'] }"]
            [..points]
            .join(",");
        let config = format!(
            "monitoring = {{ mode = 'maintenance', watch = ['0.0.0.0/0'] }}
             records.directory = 'records'
             point = [{taps}]"
        );
        run(&["--config"], &scratch.file("config.toml", config));
        let whole = report(&[&scratch.path("whole.pcap")]);
        let excerpts = measure(&std::fs::read(scratch.path("records/packets-v1-00000001.pcapng")).unwrap());
        let verdict = |report: &Value| {
            Vec::from_iter(
                report["findings"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| json!([it["kind"], it["src"], it["dst"]])),
            )
        };
        assert_eq!(verdict(&excerpts.report), verdict(&whole), "{scenario}");
        let [part, all] = [&excerpts.report, &whole].map(|report| &report["points"][0]["totals"]);
        assert!(part["frames"].as_u64() < all["frames"].as_u64() && excerpts.says("excerpts"));
        let truth = json!({ "capture_lost_packets": 0, "naks": all["naks"], "timeouts": all["timeouts"] });
        assert_none(&differences(scenario, &truth, part));
        assert!(part["ack_latency"]["max_ns"].as_u64() <= all["ack_latency"]["max_ns"].as_u64());
    }
}
