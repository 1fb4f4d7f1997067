//! `rocetap run` on files.
#![cfg(feature = "dpdk")]

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/traffic.rs"]
mod traffic;

use std::ffi::OsStr;
use std::fs;
use std::io::BufWriter;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use appliance::{Appliance, command};
use common::*;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

fn run(args: &[&dyn AsRef<OsStr>]) -> Value {
    serde_json::from_str(&stdout(command(args).args(["--exit-at-end", "--json"]).output().unwrap())).unwrap()
}

#[track_caller]
fn assert_totals(report: &Value, point: usize, truth: &Value) {
    assert_none(&differences("totals", truth, &report["points"][point]["totals"]));
}

/// The FCTs of complete sends and writes, in the order in which they began.
fn completion_times(mut rows: Vec<Value>) -> Vec<u64> {
    rows.retain(|row| row["outcome"] == "complete" && (row["op"] == "send" || row["op"] == "write"));
    rows.sort_by_key(|row| (row["src"].to_string(), row["qpn"].as_u64(), row["start_ns"].as_u64()));
    rows.iter().filter_map(|row| row["fct_ns"].as_u64()).collect()
}

fn recorded_messages(directory: &Path) -> Vec<Value> {
    let files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let is_messages = |path: &Path| path.file_name().unwrap().as_bytes().starts_with(b"messages");
    files.filter(|path| is_messages(path)).flat_map(|path| json_lines(&path)).collect()
}

#[test]
fn every_capture_gives_its_totals_and_each_fct_to_the_nanosecond() {
    let mut wrong = Vec::new();
    for (name, truth) in expected() {
        let scratch = Scratch::new();
        let config = format!(
            "monitoring = {{ mode = 'maintenance', watch = ['0.0.0.0/0', '::/0'] }}
             records.directory = 'records'
             point = [{{ name = 'tap', files = [{:?}] }}]",
            capture(&name)
        );
        let measured = run(&[&"--config", &scratch.file("config.toml", config)]);
        wrong.extend(differences(&name, &expected_counts(&name), &measured["points"][0]["totals"]));

        let times = completion_times(recorded_messages(&scratch.path("records")));
        let (truth, count) = (&truth["send_and_write_fct"], times.len() as u64);
        assert_eq!(count, truth["count"], "{name}");
        assert_eq!(times.iter().sum::<u64>(), truth["sum_ns"], "{name}");
        report(&[&capture(&name), &"--messages", &scratch.path("exact.jsonl")]);
        let exact = completion_times(json_lines(&scratch.path("exact.jsonl")));
        assert_eq!(times, exact, "{name}");
    }
    assert_none(&wrong);
}

#[test]
fn a_replay_waits_for_the_disk_and_drops_no_record() {
    let scratch = Scratch::new();
    // More than the writer's queue holds.
    let (frames, truth) = traffic::generate("single-packet", 200_000);
    let messages = truth["messages"]["write"].as_f64().unwrap();
    assert!(messages > 80_000.0);
    scratch.pcap("many.pcap", &frames);
    let config = "monitoring = { mode = 'maintenance', watch = ['0.0.0.0/0'] }
        records.directory = 'records'\npoint = [{ name = 'tap', files = ['many.pcap'] }]";
    let appliance = Appliance::replay(&[&"--config", &scratch.file("config.toml", config)]);
    let metrics = appliance.metrics();
    assert_eq!(metrics.sum("rocetap_dropped_records_total"), 0.0);
    assert_eq!(metrics.sum("rocetap_written_records_total kind=\"messages\""), messages);
    assert_eq!(recorded_messages(&scratch.path("records")).len() as f64, messages);
}

#[test]
fn any_number_of_workers_gives_the_same_report() {
    let scratch = Scratch::new();
    let (frames, truth) = traffic::generate("loss", 60_000);
    let file = scratch.pcap("many.pcap", &frames);
    let one = run(&[&"--pcap", &file]);
    assert_totals(&one, 0, &truth);
    for workers in ["2", "7"] {
        let several = run(&[&"--pcap", &file, &"--workers", &workers]);
        assert_none(&differences(workers, &one["points"][0]["totals"], &several["points"][0]["totals"]));
        assert!(one["points"][0]["pairs"] == several["points"][0]["pairs"], "the pairs of {workers} workers");
    }
    let busy = Appliance::replay(&[&"--pcap", &file, &"--workers", &"3"]).metrics();
    assert_eq!(busy.values("rocetap_worker_busy_seconds_total").filter(|&seconds| seconds > 0.0).count(), 3);
}

#[test]
fn the_two_ports_of_a_tap_are_merged_by_time() {
    let scratch = Scratch::new();
    let (mut frames, truth) = traffic::generate("loss", 30_000);
    // Two nanoseconds apart, so that no two frames tie.
    (0..).zip(&mut frames).for_each(|(index, frame)| frame.time_ns = 1_700_000_000_000_000_000 + index * 2);
    let whole = run(&[&"--pcap", &scratch.pcap("whole.pcap", &frames)]);
    let (up, down): (Vec<_>, Vec<_>) = frames.into_iter().partition(traffic::goes_up);
    assert!(up.len().min(down.len()) > 1000);
    scratch.pcap("up.pcap", &up);
    scratch.pcap("down.pcap", &down);
    let config = scratch.file("tap.toml", "point = [{ name = 'tap', files = ['up.pcap', 'down.pcap'] }]");
    for workers in ["1", "2"] {
        let merged = run(&[&"--config", &config, &"--workers", &workers]);
        assert_totals(&merged, 0, &truth);
        assert_totals(&merged, 0, &whole["points"][0]["totals"]);
    }
}

#[test]
fn two_points_give_the_round_trip() {
    let config = format!(
        "point = [{{ name = 'host', side = 'compute', files = [{:?}] }}, {{ name = 'array', side = 'storage', files = [{:?}] }}]",
        capture("nvme.pcap"),
        capture("nvme.storage-side.pcap")
    );
    let scratch = Scratch::new();
    for workers in ["1", "2"] {
        let report = run(&[&"--config", &scratch.file("two.toml", &config), &"--workers", &workers]);
        assert_totals(&report, 1, &expected_counts("nvme.storage-side.pcap"));
        let reads = report["io_paths"].as_array().unwrap().iter().find(|path| path["op"] == "read").unwrap();
        assert_eq!(reads["rtt"]["count"], 103);
        let mean_ns = reads["rtt"]["sum_ns"].as_u64().unwrap() / 103;
        assert!(mean_ns.abs_diff(4_228_000) < 2000, "{mean_ns}");
    }
}

#[test]
fn erspan_sessions_are_points_of_their_own() {
    let scratch = Scratch::new();
    let (many, many_truth) = traffic::generate("loss", 20_000);
    let (writes, others) = (frames("write.pcap"), frames("atomic.pcap"));
    let sessions = [(&writes, 1), (&many, 1023), (&others, 5)];
    let wrapped = |index| {
        sessions.iter().filter_map(move |&(of, session)| Some(traffic::mirrored(of.get(index)?, session)))
    };
    scratch.pcap("erspan.pcap", &(0..many.len()).flat_map(wrapped).collect::<Vec<_>>());
    let named = "workers = 2
        [[point]]\nname = 'a'\nfiles = ['erspan.pcap']\nerspan_session = 1\nerspan_tick_ns = 1
        [[point]]\nname = 'b'\nfiles = ['erspan.pcap']\nerspan_session = 1023\nerspan_tick_ns = 1\n";

    let appliance = Appliance::replay(&[&"--config", &scratch.file("named.toml", named)]);
    let report = appliance.json("/api/v1/report");
    assert_totals(&report, 0, &expected_counts("write.pcap"));
    assert_totals(&report, 0, &json!({ "fct": expected()["write.pcap"]["send_and_write_fct"] }));
    assert_totals(&report, 1, &many_truth);
    assert_eq!(appliance.metrics().sum("rocetap_port_skipped_packets_total"), others.len() as f64);

    let with_rest = format!("{named}[[point]]\nname = 'rest'\nfiles = ['erspan.pcap']");
    assert_totals(
        &run(&[&"--config", &scratch.file("rest.toml", with_rest)]),
        2,
        &expected_counts("atomic.pcap"),
    );
}

#[test]
fn frames_longer_than_a_buffer_are_never_dropped() {
    let mut frames = frames("atomic.pcap");
    for frame in &mut frames {
        frame.data.resize(65_000, 0);
        frame.wire_len = 65_000;
    }
    let scratch = Scratch::new();
    let report = run(&[&"--pcap", &scratch.pcap("jumbo.pcap", &frames), &"--workers", &"2"]);
    assert_totals(&report, 0, &expected_counts("atomic.pcap"));
}

#[test]
fn an_ordinary_user_can_replay_a_file_of_any_name() {
    let scratch = Scratch::new();
    let file = scratch.path("").join(OsStr::from_bytes(b"a, b=[1] \"\xff\n.pcap"));
    fs::copy(capture("write.pcap"), &file).unwrap();
    let mut command = command(&[&"--pcap", &file]);
    if nix::unistd::geteuid().is_root() {
        const NOBODY: u32 = 65_534;
        fs::set_permissions(scratch.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        // By a program of its own, or a child of another test could inherit the copy while it is being written.
        stdout(
            Command::new("install").arg(command.get_program()).arg(scratch.path("rocetap")).output().unwrap(),
        );
        let mut as_nobody = Command::new(scratch.path("rocetap"));
        as_nobody.args(command.get_args()).uid(NOBODY).gid(NOBODY).env_clear();
        command = as_nobody;
    }
    let report = stdout(command.args(["--exit-at-end", "--json"]).output().unwrap());
    assert_totals(&serde_json::from_str(&report).unwrap(), 0, &expected_counts("write.pcap"));
}

#[test]
fn after_the_file_it_serves_with_no_worker_left_and_ends_on_either_signal() {
    let replay = || Appliance::replay(&[&"--pcap", &capture("write-loss.pcap")]);
    replay().signal(Signal::SIGKILL);
    for (mut appliance, signal) in [(replay(), Signal::SIGINT), (replay(), Signal::SIGTERM)] {
        assert_totals(&appliance.json("/api/v1/report"), 0, &expected_counts("write-loss.pcap"));
        assert_eq!(appliance.get("/healthz").0, 200);
        appliance.wait_for_metric("rocetap_worker_load_ratio", 0.0);
        let threads = fs::read_dir(format!("/proc/{}/task", appliance.pid())).unwrap();
        let mut names =
            threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("comm")).ok());
        assert!(!names.any(|name| name.starts_with("worker") || name.starts_with("stats")));
        assert_eq!(appliance.stop(signal), "");
    }
}

#[test]
fn the_text_report_is_that_of_analyze() {
    let file = capture("mix-loss.pcap");
    let replayed = stdout(command(&[&"--pcap", &file, &"--exit-at-end"]).output().unwrap());
    assert_eq!(replayed, stdout(analyze(&[&file])));
}

#[test]
fn a_compressed_file_gives_its_totals() {
    let scratch = Scratch::new();
    let packed = zstd::encode_all(&fs::read(capture("write.pcap")).unwrap()[..], 1).unwrap();
    assert_totals(
        &run(&[&"--pcap", &scratch.file("write.pcap.zst", packed)]),
        0,
        &expected_counts("write.pcap"),
    );
}

#[test]
fn idle_flows_leave_the_table_by_the_files_time() {
    const QPS: u32 = 100 * 80 * 60;
    assert!(QPS > rocetap_track::Settings::live(0).qp_pairs, "they must not all fit");
    let (mut exchange, _) = traffic::generate("single-packet", 2);
    exchange.truncate(2);
    assert_eq!(
        exchange.iter().map(|frame| frame.data[42]).collect::<Vec<_>>(),
        [0x0a, 0x11],
        "a write and its ACK"
    );
    let scratch = Scratch::new();
    let file = BufWriter::new(fs::File::create(scratch.path("night.pcap")).unwrap());
    let mut writer = rocetap_capture::PcapWriter::new(file, ETHERNET).unwrap();
    for qp in 0..QPS {
        for Frame { time_ns, data, wire_len } in &mut exchange {
            data[47..50].copy_from_slice(&(qp + 2).to_be_bytes()[1..]);
            data[51..54].copy_from_slice(&(qp * 31).to_be_bytes()[1..]);
            writer.write(*time_ns + u64::from(qp) * 10_000_000, data, *wire_len).unwrap();
        }
    }
    drop(writer.finish().unwrap());
    let truth =
        json!({ "untracked_packets": 0, "messages": { "write": QPS }, "ack_latency": { "count": QPS } });
    let report = run(&[&"--pcap", &scratch.path("night.pcap")]);
    assert_totals(&report, 0, &truth);
    // A flow is idle after two minutes, long before the table is full.
    let evicted = report["points"][0]["totals"]["evicted_flows"].as_u64().unwrap();
    assert!(u64::from(QPS) - evicted < 100 * 3 * 60, "{evicted}");
}
