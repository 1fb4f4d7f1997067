//! `rocetap analyze --point` on the lab's two-tap recordings, whose wire counted what it dropped.

#[path = "../common/mod.rs"]
mod common;

use std::path::{Path, PathBuf};

use common::*;
use serde_json::{Value, json};

const LOSSY: [&str; 7] = [
    "write-loss",
    "read-loss",
    "mix-loss",
    "small-write-loss",
    "black-hole",
    "failures/nvme-path-mtu",
    "failures/nvme-unreachable",
];
const HOUR_NS: u64 = 3_600_000_000_000;

fn taps(name: &str) -> [PathBuf; 2] {
    ["pcap", "storage-side.pcap"].map(|ending| capture(&format!("{name}.{ending}")))
}

fn of_points(points: &[(&str, &Path)], options: &[&str]) -> Value {
    let points = points.iter().map(|(name, path)| format!("--point={name}={}", path.display()));
    let args = Vec::from_iter(points.chain(options.iter().map(|&it| it.to_owned())));
    report(&Vec::from_iter(args.iter().map(|it| it as &dyn AsRef<std::ffi::OsStr>)))
}

/// On the hop that starts at each of the two points; 0 where nothing crossed.
fn counts(report: &Value, [compute, storage]: [&str; 2], key: &str) -> Value {
    let from = |point: &str| {
        rows(&report["hops"]).iter().find(|hop| hop["from"] == point).map_or(json!(0), |hop| hop[key].clone())
    };
    json!({"compute": from(compute), "storage": from(storage)})
}

fn dropped(name: &str) -> Value {
    json_file(&format!("{name}.json"))["wire"]["dropped_frames_from"].clone()
}

#[test]
fn each_direction_loses_what_the_wire_dropped_and_gives_one_finding() {
    let scratch = Scratch::new();
    for name in LOSSY {
        let [compute, storage] = taps(name);
        let fast =
            frames_of(&storage).into_iter().map(|frame| Frame { time_ns: frame.time_ns + HOUR_NS, ..frame });
        let fast = scratch.pcap("fast.pcap", &Vec::from_iter(fast));
        for (report, points) in [
            (of_points(&[("a", &compute), ("b", &storage)], &[]), ["a", "b"]),
            (of_points(&[("far", &fast), ("near", &compute)], &[]), ["near", "far"]),
            (report(&[&"--compute", &compute, &"--storage", &storage]), ["compute", "storage"]),
        ] {
            let truth = dropped(name);
            assert_eq!(counts(&report, points, "lost_packets"), truth, "{name} {points:?}");
            let [finding] = rows(&report["findings"]) else { panic!("{name}: {}", report["findings"]) };
            let worse = usize::from(truth["storage"].as_u64() > truth["compute"].as_u64());
            assert_eq!(finding["hop"], json!({"from": points[worse], "to": points[1 - worse]}), "{name}");
        }
    }
}

#[test]
fn timestamps_that_keep_no_round_trip_or_that_step_change_no_loss() {
    let scratch = Scratch::new();
    for name in ["write-loss", "read-loss", "mix-loss", "small-write-loss"] {
        let paced = |frames: &mut Vec<Frame>, gap_ns: u64| {
            (1..).zip(frames).for_each(|(nth, frame)| frame.time_ns = HOUR_NS + nth * gap_ns)
        };
        for case in 0..4 {
            let [mut near, mut far] = taps(name).map(|path| frames_of(&path));
            if case < 2 {
                paced(&mut near, 100_000);
                paced(&mut far, [100_000, 101_000][case]);
            } else {
                let stepped = if case == 2 { &mut near } else { &mut far };
                let half = stepped.len() / 2;
                stepped[half..].iter_mut().for_each(|frame| frame.time_ns += HOUR_NS / 100);
            }
            let (near, far) = (scratch.pcap("near.pcap", &near), scratch.pcap("far.pcap", &far));
            let report = of_points(&[("far", &far), ("near", &near)], &[]);
            assert_eq!(counts(&report, ["near", "far"], "lost_packets"), dropped(name), "{name} {case}");
            assert_eq!(sum_of(&report["hops"], "mirror_missed_packets"), 0, "{name} {case}");
        }
    }
}

#[test]
fn what_enters_a_hop_is_what_tshark_counts_there() {
    for name in ["mix-loss", "nvme"] {
        let [compute, storage] = taps(name);
        let sent = |path: &Path, host: &str| {
            tshark(path, &format!("infiniband && ip.src == {host}"), &["ip.id"]).len()
        };
        let report = of_points(&[("a", &compute), ("b", &storage)], &[]);
        let expected =
            json!({"compute": sent(&compute, "192.0.2.1"), "storage": sent(&storage, "192.0.2.2")});
        assert_eq!((counts(&report, ["a", "b"], "packets"), &report["warnings"]), (expected, &json!([])));
    }
}

#[test]
fn frames_that_only_a_mirror_missed_are_not_lost() {
    let scratch = Scratch::new();
    for (nth, one_in) in [(0, 7), (1, 7), (1, 50), (1, 1000), (1, 2)] {
        let mut taps = taps("nvme-depth8");
        let kept = frames_of(&taps[nth]).into_iter().enumerate().filter(|(at, _)| at % one_in != 1);
        taps[nth] = scratch.pcap("gaps.pcap", &Vec::from_iter(kept.map(|(_, frame)| frame)));
        let report = of_points(&[("a", &taps[0]), ("b", &taps[1])], &[]);
        assert_eq!(
            (rows(&report["hops"]).len(), sum_of(&report["hops"], "lost_packets")),
            (2, 0),
            "{one_in}"
        );
        assert!(sum_of(&report["hops"], "mirror_missed_packets") > 0);
    }
}

#[test]
fn a_name_can_repeat_and_halves_add_up_to_the_whole() {
    let (scratch, [compute, storage]) = (Scratch::new(), taps("write-loss"));
    let all = frames_of(&storage);
    let (early, late) = all.split_at(all.len() / 2);
    let (early, late) = (scratch.pcap("early.pcap", early), scratch.pcap("late.pcap", late));
    let points = [("b", &*late), ("a", &compute), ("b", &early)];
    let whole = of_points(&points, &[]);
    assert_eq!(counts(&whole, ["a", "b"], "lost_packets"), dropped("write-loss"));
    let middle = format!("+{}", (all[all.len() / 2].time_ns - all[0].time_ns) as f64 / 1e9);
    let halves = ["--until", "--since"].map(|bound| of_points(&points, &[bound, &middle]));
    for key in ["packets", "lost_packets"] {
        let parts = halves.each_ref().map(|half| sum_of(&half["hops"], key));
        assert!(
            parts[0] > 0 && parts[1] > 0 && parts[0] + parts[1] == sum_of(&whole["hops"], key),
            "{key}: {parts:?}"
        );
    }
}

#[test]
fn taps_with_nothing_in_common_have_no_hop_and_each_keeps_its_finding() {
    let report =
        of_points(&[("a", &capture("write-loss.pcap")), ("b", &capture("receiver-not-ready.pcap"))], &[]);
    assert_eq!((&report["hops"], rows(&report["findings"]).len()), (&json!([]), 2));
}

#[test]
fn a_point_without_a_name_or_a_file_is_wrong_usage() {
    for (point, cause) in
        [("a.pcap", "give a name and a capture"), ("=a.pcap", "give it a name"), ("a=", "give a name")]
    {
        let output = analyze(&[&"--point", &point]);
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{point}"
        );
    }
}

#[test]
fn a_capture_that_ends_early_or_starts_late_adds_no_loss() {
    let scratch = Scratch::new();
    for name in ["write-loss", "read-loss", "mix-loss", "small-write-loss"] {
        let (files, truth) = (taps(name), dropped(name));
        for (cut, percent) in [0, 1].into_iter().flat_map(|cut| [15, 50, 85].map(|percent| (cut, percent))) {
            let frames = frames_of(&files[cut]);
            let (early, late) = frames.split_at(frames.len() * percent / 100);
            for part in [early, late] {
                let mut files = files.clone();
                files[cut] = scratch.pcap("part.pcap", part);
                let report = of_points(&[("a", &files[0]), ("b", &files[1])], &[]);
                let lost = counts(&report, ["a", "b"], "lost_packets");
                let about =
                    format!("{name}, {} of {} frames at point {cut}: {lost}", part.len(), frames.len());
                assert!(
                    ["compute", "storage"].iter().all(|side| lost[side].as_u64() <= truth[side].as_u64()),
                    "{about}"
                );
                assert!(
                    rows(&report["findings"]).iter().all(|it| it["is_partly_on_hop"] == false),
                    "{about}"
                );
            }
        }
    }
}
