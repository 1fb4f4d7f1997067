//! `--baseline` and `--fail-on`.

#[path = "../common/mod.rs"]
mod common;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use common::*;
use serde_json::Value;

fn saved(scratch: &Scratch, args: &[&dyn AsRef<OsStr>]) -> PathBuf {
    scratch.file("good.json", report(args).to_string())
}

fn alarms(report: &Value) -> Vec<&Value> {
    rows(&report["findings"]).iter().filter(|found| found["severity"] != "info").collect()
}

/// The same capture, with everything taking so many times as long.
fn slowed(scratch: &Scratch, file: &Path, factor: u64) -> PathBuf {
    let mut frames = frames_of(file);
    let start_ns = frames[0].time_ns;
    frames.iter_mut().for_each(|frame| frame.time_ns = start_ns + factor * (frame.time_ns - start_ns));
    scratch.pcap("slowed.pcap", &frames)
}

#[test]
fn a_capture_is_no_different_from_itself() {
    let scratch = Scratch::new();
    for name in ["write.pcap", "nvme.pcap"] {
        let compared = report(&[&capture(name), &"--baseline", &saved(&scratch, &[&capture(name)])]);
        assert_eq!((rows(&compared["changes"]), rows(&compared["findings"])), (&[][..], &[][..]));
    }
}

#[test]
fn a_narrowed_report_is_compared_only_where_it_has_all_the_traffic() {
    let scratch = Scratch::new();
    let (file, _) = scratch.simulate("healthy-storage", 1, &[]);
    let whole = saved(&scratch, &[&file]);
    let changes =
        |file: &Path| report(&[&file, &"--host", &"10.0.0.1", &"--baseline", &whole])["changes"].take();
    assert_eq!(changes(&file), Value::Array(Vec::new()));
    let slower = changes(&slowed(&scratch, &file, 4));
    assert!(!rows(&slower).is_empty() && rows(&slower).iter().all(|change| change["host"] == "10.0.0.1"));
    assert_eq!(analyze(&[&file, &"--qpn", &"7", &"--baseline", &whole]).status.code(), Some(1));

    let part = saved(&scratch, &[&file, &"--host", &"10.0.0.1"]);
    assert_eq!(analyze(&[&file, &"--baseline", &part]).status.code(), Some(1));
    assert!(rows(&report(&[&file, &"--host", &"10.0.0.1", &"--baseline", &part])["changes"]).is_empty());
}

#[test]
fn a_job_that_is_slow_throughout_shows_against_a_good_day_alone() {
    let scratch = Scratch::new();
    let (good, _) = scratch.simulate("ring-all-reduce", 1, &[]);
    let (baseline, slow) = (saved(&scratch, &[&good]), slowed(&scratch, &good, 4));
    assert_eq!(report(&[&slow])["verdict"], "clean");
    let compared = report(&[&slow, &"--baseline", &baseline]);
    let [found] = alarms(&compared)[..] else { panic!("{}", compared["findings"]) };
    assert_eq!(found["kind"], "slowdown");
    assert!((3.7..4.3).contains(&found["evidence"]["slowdown"].as_f64().unwrap()), "{found}");
    let by_host =
        rows(&compared["changes"]).iter().filter(|it| it["measure"] == "fet_bps" && it["host"].is_string());
    assert_eq!(by_host.inspect(|change| assert_eq!(change["worse"], true)).count(), 8);
    assert!(stdout(analyze(&[&slow, &"--baseline", &baseline])).contains("FET sent"));

    let better = report(&[&good, &"--baseline", &saved(&scratch, &[&slow])]);
    assert_eq!(better["verdict"], "clean");
}

#[test]
fn a_change_of_io_is_laid_to_the_part_that_grew() {
    let scratch = Scratch::new();
    let (file, truth) = scratch.simulate("disk-slows-down", 1, &[]);
    let storage = file.with_extension("storage-side.pcap");
    let sides: [&dyn AsRef<OsStr>; 4] = [&"--compute", &file, &"--storage", &storage];
    let baseline = saved(&scratch, &[&sides[..], &[&"--until", &"+30"]].concat());
    let compared = report(&[&sides[..], &[&"--since", &"+42", &"--baseline", &baseline]].concat());
    let of = |measure: &str| {
        Vec::from_iter(rows(&compared["changes"]).iter().filter(|it| it["measure"] == measure))
    };
    assert!(!of("storage_ns").is_empty(), "{}", compared["changes"]);
    for change in of("storage_ns").into_iter().filter(|change| change["target"].is_string()) {
        assert_eq!((&change["target"], &change["worse"]), (&truth["finding"]["hosts"][0], &true.into()));
    }
    assert_eq!(of("network_ns").len() + of("compute_ns").len(), 0, "{}", compared["changes"]);
    assert!(alarms(&compared).iter().all(|found| found["kind"] == "slow_storage"));
}

#[test]
fn one_healthy_stretch_raises_no_alarm_against_another() {
    let scratch = Scratch::new();
    for scenario in ["healthy", "ring-all-reduce", "healthy-storage", "adaptive-routing", "two-classes"] {
        for seed in 1..=4 {
            let (file, _) = scratch.simulate(scenario, seed, &[]);
            let frames = frames_of(&file);
            let middle =
                format!("+{:.9}", (frames[frames.len() / 2].time_ns - frames[0].time_ns) as f64 / 1e9);
            let baseline = saved(&scratch, &[&file, &"--until", &middle]);
            let compared = report(&[&file, &"--since", &middle, &"--baseline", &baseline]);
            assert_eq!(alarms(&compared), [&Value::Null; 0], "{scenario} {seed}");
        }
    }
}

#[test]
fn a_file_that_is_no_baseline_is_refused() {
    let scratch = Scratch::new();
    let empty = saved(&scratch, &[&scratch.pcap("empty.pcap", &[])]);
    for baseline in [empty, scratch.file("text", "rocetap"), scratch.path("absent")] {
        let output = analyze(&[&capture("write.pcap"), &"--baseline", &baseline]);
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("as a baseline"));
    }
}

#[test]
fn fail_on_prints_the_report_and_passes_only_what_was_measured_and_sound() {
    let scratch = Scratch::new();
    let status = |args: &[&dyn AsRef<OsStr>], severity: &str| {
        let output = analyze(&[args, &[&"--json", &"--fail-on", &severity]].concat());
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["schema"], 1);
        output.status.code().unwrap()
    };
    assert_eq!(status(&[&capture("write.pcap")], "info"), 0);
    assert_eq!(["info", "critical"].map(|least| status(&[&capture("black-hole.pcap")], least)), [3, 3]);
    let (straggler, _) = scratch.simulate("straggler", 1, &[]);
    assert_eq!(["warning", "critical"].map(|least| status(&[&straggler], least)), [3, 0]);

    let (sampled, _) = scratch.simulate("healthy", 1, &["--mirror", "sampling=256"]);
    assert_eq!(status(&[&sampled], "critical"), 1);
    assert_eq!(status(&[&scratch.pcap("empty.pcap", &[])], "critical"), 1);
    assert_eq!(status(&[&capture("write.pcap"), &"--since", &"+9999"], "critical"), 1);
}

#[test]
fn clear_to_sends_do_not_halve_the_size_of_a_jobs_messages() {
    let scratch = Scratch::new();
    let (file, _) = scratch.simulate("nccl-ring", 1, &["--ranks", "4"]);
    let mut good = report(&[&file]);
    let totals = &mut good["points"][0]["totals"];
    let [writes, announced, bytes] =
        [&totals["messages"]["write"], &totals["clear_to_sends"], &totals["message_bytes"]["write"]]
            .map(|it| it.as_f64().unwrap());
    totals["message_bytes"]["write"] = (100.0 * bytes).into();
    let changes =
        report(&[&file, &"--baseline", &scratch.file("good.json", good.to_string())])["changes"].take();
    let size =
        rows(&changes).iter().find(|it| it["measure"] == "message_bytes" && it["host"].is_null()).unwrap();
    assert!(
        announced > writes / 8.0
            && (size["value"].as_f64().unwrap() - bytes / (writes - announced)).abs() < 1.0
    );
}
