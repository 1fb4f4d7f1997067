//! Periods over the API, of traffic that the test makes up and so knows.

#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use common::{Scratch, rows, sum_of};
use rig::{Rig, SECOND_NS, hosts, write};
use rocetap_control::Names;
use rocetap_history::Settings;
use rocetap_stats::{Config, Point};
use rocetap_track::Message;
use serde_json::{Value, json};

const START: u64 = 1_700_000_000;
const BYTES: u64 = 16384;

fn on_disk(scratch: &Scratch, max_bytes: u64) -> Rig {
    let settings = Settings { file: Some(scratch.path("history")), max_bytes, ..Settings::default() };
    Rig::keeping(Config::live(vec![Point::named("p")], 1), Arc::default(), &settings)
}

/// `feed` is called in the middle of each of these seconds from the start.
fn live(rig: &mut Rig, seconds: Range<u64>, mut feed: impl FnMut(&mut Rig, u64)) {
    for second in seconds {
        rig.now_ns = (START + second) * SECOND_NS;
        rig.merge();
        rig.now_ns += SECOND_NS / 2;
        feed(rig, second);
        rig.merge();
    }
    rig.now_ns += SECOND_NS / 2;
    rig.merge();
}

fn period(seconds: Range<u64>) -> String {
    format!("since={}&until={}", START + seconds.start, START + seconds.end)
}

fn steps(rig: &Rig, query: &str) -> Value {
    rig.json(&format!("/api/v1/history?{query}"))["points"][0]["steps"].take()
}

fn written(rig: &Rig, query: &str) -> u64 {
    rig.json(&format!("/api/v1/report?{query}"))["points"][0]["totals"]["message_bytes"]["write"]
        .as_u64()
        .unwrap()
}

#[test]
fn the_default_is_the_recent_past_so_a_mended_cable_is_not_ranked_first() {
    let mut rig = Rig::new();
    live(&mut rig, 0..300, |rig, second| {
        let (mended, busy) = (write(hosts(1, 2)), write(hosts(3, 4)));
        [mended, busy, busy].into_iter().for_each(|message| rig.send(0, message));
        match second {
            20..50 => rig.nak(mended),
            280 => rig.nak(busy),
            _ => {}
        }
    });
    let worst = |query: &str| {
        let pair = &rig.json(&format!("/api/v1/pairs?{query}"))["pairs"][0];
        json!([pair["src"], pair["naks"]["sequence"]])
    };
    assert_eq!(worst(""), json!(["10.0.0.3", 1]));
    assert_eq!(worst("since=-2m"), json!(["10.0.0.3", 1]));
    assert_eq!(worst("since=start"), json!(["10.0.0.1", 30]));
    assert_eq!(worst(&period(30..100)), json!(["10.0.0.1", 20]));
    assert_eq!(rig.json(&format!("/api/v1/flows?{}", period(30..100)))["flows"][0]["naks"]["sequence"], 20);
    assert_eq!(
        [written(&rig, ""), written(&rig, &period(7..130))],
        [60, 123].map(|seconds| seconds * 3 * BYTES)
    );

    let all = steps(&rig, &period(0..300));
    let naks = |second| u64::from((20..50).contains(&second) || second == 280);
    assert!(rows(&all).iter().map(|step| step["naks"].as_u64().unwrap()).eq((0..300).map(naks)));
    for (whose, messages) in [("host=10.0.0.3", 2), ("src=10.0.0.1&dst=10.0.0.2", 1), ("host=10.0.0.4", 0)] {
        let own = steps(&rig, &format!("{}&{whose}", period(10..110)));
        assert_eq!(sum_of(&own, "goodput_bytes"), 100 * messages * BYTES, "{whose}");
    }
}

#[test]
fn a_route_without_a_point_covers_all_points() {
    let mut rig = Rig::with(Config::live(vec![Point::named("a"), Point::named("b")], 1), Arc::default());
    live(&mut rig, 0..5, |rig, _| (0..2).for_each(|point| rig.send(point, write(hosts(point as u16, 9)))));
    for query in ["", &period(0..5)] {
        let points = |route: &str, key: &str, more: &str| {
            let answer = rig.json(&format!("/api/v1/{route}?{query}{more}"));
            rows(&answer[key]).iter().map(|row| row["point"].as_str().unwrap()).collect::<String>()
        };
        assert_eq!([points("pairs", "pairs", ""), points("history", "points", "")], ["ab", "ab"]);
        assert_eq!([points("pairs", "pairs", "&point=b"), points("flows", "flows", "&point=b")], ["b", "b"]);
    }
}

#[test]
fn time_that_was_not_measured_is_told_from_a_quiet_one() {
    let scratch = Scratch::new();
    let send = |rig: &mut Rig, _| rig.send(0, write(hosts(1, 2)));
    live(&mut on_disk(&scratch, 64 << 20), 0..20, send);
    let mut rig = on_disk(&scratch, 64 << 20);
    live(&mut rig, 50..60, send);
    live(&mut rig, 60..80, |_, _| {});
    rig.history.set_watched(0, false);
    live(&mut rig, 80..90, |_, _| {});
    rig.history.set_watched(0, true);
    live(&mut rig, 90..100, send);

    let all = steps(&rig, &period(0..100));
    for (seconds, messages) in
        [(1..20, Some(1)), (21..49, None), (61..79, Some(0)), (81..89, None), (91..99, Some(1))]
    {
        for step in &rows(&all)[seconds] {
            assert_eq!(
                (step["messages"].as_u64(), step["measured_share"] == 0.0),
                (messages, messages.is_none()),
                "{step}"
            );
        }
    }
    for seconds in [25..45, 10..55] {
        let report = rig.json(&format!("/api/v1/report?{}", period(seconds)));
        assert!(common::warning(&report, "gap").is_some() && report["verdict"] == "incomplete", "{report}");
    }
    assert_eq!(rig.json(&format!("/api/v1/report?{}", period(2..18)))["verdict"], "clean");
}

#[test]
fn old_seconds_give_way_to_coarser_slices_and_no_traffic_is_lost() {
    const SECONDS: u64 = 4200;
    let mut rig = Rig::new();
    live(&mut rig, 0..SECONDS, |rig, second| (0..=second % 3).for_each(|_| rig.send(0, write(hosts(1, 2)))));
    assert_eq!(written(&rig, &period(0..SECONDS)), 2 * SECONDS * BYTES);
    let step_ns =
        |seconds| rig.json(&format!("/api/v1/history?{}", period(seconds)))["points"][0]["step_ns"].clone();
    assert_eq!([step_ns(10..70), step_ns(SECONDS - 3600..SECONDS - 3540)], [10 * SECOND_NS, SECOND_NS]);
    let widened = rig.json(&format!("/api/v1/pairs?{}", period(13..38)));
    assert_eq!(
        [&widened["since_ns"], &widened["until_ns"]],
        [10, 40].map(|second| (START + second) * SECOND_NS)
    );
    assert_eq!(widened["pairs"][0]["goodput_bytes"], 60 * BYTES);
}

#[test]
fn the_files_stay_under_their_cap_at_the_cost_of_detail() {
    const CAP: u64 = 16 << 20;
    let scratch = Scratch::new();
    let mut rig = on_disk(&scratch, CAP);
    live(&mut rig, 0..240, |rig, second| {
        for host in 0..1024 {
            let fct_ns = Some(40_000 + (second * 7919 + u64::from(host) * 104_729) % 9000);
            rig.send(0, Message { fct_ns, ..write(hosts(host, (host + 1) % 1024)) });
        }
        let files = fs::read_dir(scratch.path("")).unwrap();
        assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() <= CAP, "at {second}");
    });
    assert_eq!(rig.history.health().failed_writes, 0);
    assert_eq!(written(&rig, &period(0..240)), 240 * 1024 * BYTES);
    assert_eq!(
        sum_of(&steps(&rig, &format!("{}&host=10.0.3.7", period(0..240))), "goodput_bytes"),
        240 * BYTES
    );
    assert_eq!(
        [rows(&steps(&rig, &period(0..20))).len(), rows(&steps(&rig, &period(220..240))).len()],
        [2, 20]
    );
}

#[test]
fn a_period_is_compared_with_another() {
    let mut rig = Rig::new();
    live(&mut rig, 0..40, |rig, second| {
        for host in (1..=4).cycle().take(40) {
            let fct_ns = Some(if host == 3 && second >= 20 { 120_000 } else { 40_000 });
            rig.send(0, Message { fct_ns, ..write(hosts(host, 9)) });
        }
    });
    let baseline = period(0..20).replace("since", "baseline_since").replace("until", "baseline_until");
    let report = rig.json(&format!("/api/v1/report?{}&{baseline}", period(20..40)));
    let mut slower =
        rows(&report["changes"]).iter().filter(|it| it["measure"] == "fet_bps" && it["host"].is_string());
    let change = slower.next().unwrap();
    assert_eq!((&change["host"], slower.next()), (&json!("10.0.0.3"), None));
    assert!((change["baseline"].as_f64().unwrap() / change["value"].as_f64().unwrap() - 3.0).abs() < 0.2);
    assert_eq!(rig.get("/api/v1/report?baseline_since=1&baseline_until=2").0, 400);
}

#[test]
fn a_job_has_the_hosts_that_it_had_then() {
    let (mut rig, scratch) = (Rig::new(), Scratch::new());
    for (seconds, host) in [(0..10, 1), (10..20, 3)] {
        let names = scratch.file("names.csv", format!("address,host,job\n10.0.0.{host},gpu,llm\n"));
        rig.control.set_names(Names::load(&names).unwrap());
        live(&mut rig, seconds, |rig, _| {
            [1, 3].into_iter().for_each(|src| rig.send(0, write(hosts(src, 9))))
        });
    }
    for (seconds, host) in [(1..9, "10.0.0.1"), (12..19, "10.0.0.3")] {
        let listed = rig.json(&format!("/api/v1/pairs?job=llm&{}", period(seconds)));
        assert_eq!(json!([listed["total"], listed["pairs"][0]["src"]]), json!([1, host]));
    }
    assert_eq!(rig.get("/api/v1/pairs?job=other").0, 400);
}

/// The file holds two lab captures in its first second, and then one write a second.
#[test]
fn a_history_of_format_1_opens_whole() {
    let scratch = Scratch::new();
    scratch.file("history", zstd::decode_all(&include_bytes!("format-1.history.zst")[..]).unwrap());
    let rig = on_disk(&scratch, 64 << 20);
    let report = rig.json(&format!("/api/v1/report?{}", period(0..25)));
    let truths = ["nvme.pcap", "write-loss.pcap"].map(|name| common::expected()[name].clone());
    let (point, found) = (&report["points"][0], &report["findings"][0]);
    assert_eq!(point["totals"]["roce_packets"], sum_of(&json!(truths), "roce_packets"));
    assert_eq!(point["totals"]["naks"], truths[1]["naks"]);
    let writes =
        |rows: &[Value]| rows.iter().map(|row| row["message_bytes"]["write"].as_u64().unwrap()).sum::<u64>();
    assert_eq!(writes(rows(&point["pairs"])), writes(&truths) + 24 * BYTES);
    assert_eq!(sum_of(&steps(&rig, &period(0..25)), "ios"), sum_of(&point["io"], "ios"));
    assert!(sum_of(&point["io"], "ios") > 0 && found["kind"] == "packet_loss");
    assert!(rig.history.exhibits(found["id"].as_str().unwrap()).unwrap().len() > 100);
}

#[test]
fn protocols_between_the_same_hosts_stay_apart_in_the_metrics_and_on_disk() {
    let scratch = Scratch::new();
    let mut rig = on_disk(&scratch, 64 << 20);
    live(&mut rig, 0..25, |rig, second| {
        let Some(name) = ["iser", "srp", "nfs4"].get(second as usize) else { return };
        let mut frames = common::frames(&format!("protocols/{name}.pcap"));
        let first_ns = frames[0].time_ns;
        frames.iter_mut().for_each(|frame| frame.time_ns = rig.now_ns + (frame.time_ns - first_ns) / 200);
        rig.replay(0, &frames);
    });
    let expected = [("iser", "iser"), ("srp", "srp"), ("nfs", "nfs4")].map(|(protocol, name)| {
        (
            protocol,
            common::json_file("protocols/expected.json")[format!("{name}.pcap")]["io"]["read"]["bytes"]
                .take(),
        )
    });
    for (protocol, bytes) in &expected {
        let scraped =
            rig.scrape().select("rocetap_io_bytes_total", &format!(r#"op="read",protocol="{protocol}""#));
        assert_eq!(scraped, [bytes.as_f64().unwrap()]);
    }
    drop(rig);
    let report = on_disk(&scratch, 64 << 20).json(&format!("/api/v1/report?{}", period(0..25)));
    let reads = rows(&report["points"][0]["io"]).iter().filter(|row| row["op"] == "read");
    assert_eq!(
        Vec::from_iter(reads.map(|row| (row["protocol"].as_str().unwrap(), row["bytes"].clone()))),
        expected
    );
}
