//! A real Prometheus scrapes appliances and evaluates the rules and the dashboard.

#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use rig::prometheus::Prometheus;
use rig::{Rig, SECOND_NS, Scrape, hosts, project_text, write};
use rocetap_export::{Appliance, PortState, WorkerState};
use rocetap_stats::{Config, Point, Side};
use rocetap_track::{HostPair, IoKey, IoOp, Message, Sink, Vni};
use serde_json::Value;

fn target(rig: &Rig, side: &'static str) -> (String, &'static str) {
    (rig.server.address().to_string(), side)
}

#[test]
fn promql_gives_the_fnr_and_fct_of_a_lossy_capture() {
    let truth = &common::expected()["write-loss.pcap"];
    let number = |pointer| truth.pointer(pointer).unwrap().as_f64().unwrap();
    let mut rig = Rig::new();
    let prometheus = Prometheus::start(&[target(&rig, "")]);
    rig.replay(0, &common::frames("write-loss.pcap"));
    rig.finish(0);

    let fnr = number("/naks/sequence") / number("/messages/write");
    prometheus.expect("point:rocetap_fnr:ratio_rate5m", fnr, 1e-9);
    prometheus.expect("fabric:rocetap_fnr:ratio_rate5m", fnr, 1e-9);
    prometheus.expect("sum(rocetap_pair_naks_total)", number("/naks/sequence"), 0.0);
    prometheus.expect("sum(rocetap_fct_seconds_sum)", number("/send_and_write_fct/sum_ns") / 1e9, 1e-9);
    // The slowest of the 100 writes took 0.555 s, which is in the bucket from 0.5 to 0.7.
    assert_eq!(number("/send_and_write_fct/max_ns"), 555_204_640.0);
    let quantile =
        r#"histogram_quantile(0.999, rate(rocetap_fct_seconds_bucket{op="write", size="64KiB"}[5m]))"#;
    prometheus.expect(quantile, 0.6, 0.1);

    // Another size class, with FCTs spread evenly from 1 to 1000 µs.
    for micros in 1..=1000 {
        rig.send(0, Message { bytes: 1 << 20, fct_ns: Some(micros * 1000), ..write(hosts(1, 2)) });
    }
    rig.merge();
    prometheus.expect(r#"point:rocetap_fct_seconds:p50_5m{size="1MiB"}"#, 500e-6, 5e-6);
    prometheus.expect(r#"point:rocetap_fct_seconds:p99_5m{size="1MiB"}"#, 990e-6, 10e-6);
    let median_fet = f64::from(1 << 20) / 500e-6;
    prometheus.expect(
        r#"point:rocetap_fet_bytes_per_second:p50_5m{size="1MiB"}"#,
        median_fet,
        median_fet / 20.0,
    );
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&project_text("monitoring/grafana-dashboard.json")).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let targets = list(&dashboard["panels"]).into_iter().flat_map(|panel| list(&panel["targets"]));
    let of_panels = targets.map(|target| target["expr"].as_str().unwrap().to_owned());
    let of_variables = list(&dashboard["templating"]["list"]).into_iter().filter_map(|variable| {
        let (series, label) = variable["query"].as_str()?.strip_prefix("label_values(")?.rsplit_once(", ")?;
        Some(format!("{series} and on ({label} {series}"))
    });
    let fill = |query: String| {
        query.replace("$__rate_interval", "5m").replace("$instance", ".*").replace("$point", ".*")
    };
    of_panels.chain(of_variables).map(fill).collect()
}

#[test]
fn two_appliances_give_the_rtt_and_fill_the_dashboard() {
    // One has its side from its own config, and the other from the scrape config.
    let mut rigs = [Rig::with(Config::live(vec![Point::at(Side::Compute)], 1), Arc::default()), Rig::new()];
    let captures = ["nvme.pcap", "nvme.storage-side.pcap"].map(common::frames);

    // rate() needs a sample from before the first I/O ends, which a command under way provides.
    let io = common::report(&[&common::capture("nvme.pcap")])["points"][0]["io"][0].clone();
    let addr = |end: &str| io[end].as_str().unwrap().parse::<std::net::IpAddr>().unwrap().into();
    let hosts = HostPair { src: addr("host"), dst: addr("target"), vni: Vni::NONE };
    let namespace = io["namespace"].as_u64().unwrap() as u32;
    for (rig, frames) in rigs.iter_mut().zip(&captures) {
        rig.now_ns = frames[0].time_ns - 12 * rocetap_stats::SECOND_NS;
        rig.merge();
        rig.train(0, 3000);
        rig.settle();
        for op in [IoOp::Read, IoOp::Write] {
            rig.recorders[0].io_started(&IoKey {
                hosts,
                protocol: rocetap_track::IoProtocol::Nvme,
                namespace,
                op,
            });
        }
        rig.merge();
        let port =
            PortState { name: "0000:3b:00.0".into(), point: "p".into(), link_up: true, ..Default::default() };
        let worker = WorkerState { alive: true, ..Default::default() };
        rig.server.publish(Appliance { ports: vec![port], workers: vec![worker], ..Default::default() });
    }
    let prometheus = Prometheus::start(&[target(&rigs[0], ""), target(&rigs[1], "storage")]);
    for half in 0..2 {
        for (rig, frames) in rigs.iter_mut().zip(&captures) {
            rig.replay(0, frames.chunks(frames.len().div_ceil(2)).nth(half).unwrap());
        }
        prometheus.await_scrape();
    }
    rigs.iter_mut().for_each(|rig| rig.finish(0));

    for rule in ["mean", "mean5m"] {
        for (op, rtt) in [("read", 4.228e-3), ("write", 4.219e-3)] {
            prometheus.expect(&format!(r#"path:rocetap_io_rtt_seconds:{rule}{{op="{op}"}}"#), rtt, 0.5e-6);
        }
    }
    let queries = dashboard_queries();
    assert!(queries.len() > 30);
    for query in queries {
        prometheus.wait_for(&query, || prometheus.values(&query).iter().any(|value| value.is_finite()));
    }
}

#[test]
fn churn_shows_no_false_spike() {
    const CROWD: u16 = 1500;
    const HISTORY: u32 = 1_000_000;
    const STEP: u32 = 100;
    let mut rig = Rig::new();
    // Each pair has a long past, and there are more than a scrape can hold.
    let pair = |index: u16| hosts(index / 40, 100 + index % 40);
    let small = |index, bytes| Message { bytes, fct_ns: None, ..write(pair(index)) };
    let in_crowd = |rig: &mut Rig, bytes| (0..2 * CROWD).for_each(|index| rig.send(0, small(index, bytes)));
    in_crowd(&mut rig, HISTORY);
    rig.merge();
    let listed = |scrape: &Scrape| scrape.select("rocetap_pair_goodput_bytes_total", "").len() as f64;
    let mut scrapes = vec![rig.scrape(), rig.scrape()];
    let at_first = listed(&scrapes[0]);
    assert!(at_first < f64::from(2 * CROWD - 100));

    // Unlisted pairs turn faulty and push out the listed ones, whose own faults then bring them back.
    let rounds = [CROWD..2 * CROWD, 0..CROWD];
    for (round, faulty) in rounds.into_iter().enumerate() {
        in_crowd(&mut rig, STEP);
        for index in faulty {
            (0..5_u32.pow(round as u32)).for_each(|_| rig.nak(write(pair(index))));
        }
        rig.merge();
        scrapes.extend([rig.scrape(), rig.scrape()]);
    }
    // Then they all expire, and a few return.
    for _ in 0..2 {
        rig.now_ns += 1000 * SECOND_NS;
        rig.merge();
    }
    (0..10).for_each(|index| rig.send(0, small(index, STEP)));
    rig.merge();
    scrapes.extend([rig.scrape(), rig.scrape()]);
    assert_eq!(scrapes.last().map(listed), Some(10.0));

    let prometheus =
        Prometheus::recorded(&scrapes, &["rocetap_pair_goodput_bytes_total", "rocetap_messages_total"]);
    let ever = prometheus.values("count(last_over_time(rocetap_pair_goodput_bytes_total[10m]))")[0];
    assert!(ever > at_first + 100.0, "{ever} pairs were ever listed, and {at_first} at first");
    assert!(prometheus.values("sum(resets(rocetap_pair_goodput_bytes_total[10m]))")[0] > 100.0);
    // No pair sent more than three steps. increase() may stretch that by half an interval at each end.
    let most = prometheus.values("max(increase(rocetap_pair_goodput_bytes_total[10m]))")[0];
    assert!((f64::from(STEP)..=f64::from(2 * 3 * STEP)).contains(&most), "{most}");
    assert_eq!(prometheus.values("sum(resets(rocetap_messages_total[10m]))"), [0.0]);
}

#[test]
fn the_rig_outwaits_a_target_that_is_slower_than_its_interval() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let _ = stream.read(&mut [0; 4096]);
                std::thread::sleep(Duration::from_millis(1200));
                let _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nslow 7\n");
            });
        }
    });
    Prometheus::start(&[(address, "")]).expect("slow", 7.0, 0.0);
}
