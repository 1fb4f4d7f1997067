//! Names in the API, the metrics and the page, of traffic that the test makes up and so knows.

#[path = "../common/browser.rs"]
mod browser;
#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::sync::Arc;

use browser::Browser;
use common::{Scratch, rows, sum_of};
use rig::{Rig, SECOND_NS, hosts, write};
use rocetap_control::{Configured, Names, Store};
use rocetap_stats::{Config, Point};
use rocetap_track::Message;
use serde_json::{Value, json};

const SERVERS: u16 = 128;
const RAILS: u16 = 8;
const BYTES: u64 = 16384;

fn nic(server: u16, rail: u16) -> u16 {
    rail * 256 + server
}

fn names(job_of: fn(u16) -> &'static str) -> Names {
    let row = |(server, rail)| {
        let address = hosts(nic(server, rail), 0).src;
        format!("{address},gpu-{server},mlx5_{rail},{rail},leaf-{rail},swp{server},{}\n", job_of(server))
    };
    let nics = (0..SERVERS).flat_map(|server| (0..RAILS).map(move |rail| (server, rail)));
    Names::parse(&format!("address,host,nic,rail,switch,port,job\n{}", String::from_iter(nics.map(row))))
        .unwrap()
}

/// A ring on each rail. One NIC of gpu-7 is ten times as slow as the others, and has a NAK.
fn fabric(control: Store) -> Rig {
    let mut rig = Rig::with(Config::live(vec![Point::named("p")], 1), Arc::new(control));
    rig.control.set_names(names(|server| if server < 32 { "<llm>" } else { "eval" }));
    for (server, rail) in (0..SERVERS).flat_map(|server| (0..RAILS).map(move |rail| (server, rail))) {
        let fct_ns = Some(if (server, rail) == (7, 3) { 400_000 } else { 40_000 });
        rig.send(0, Message { fct_ns, ..write(hosts(nic(server, rail), nic((server + 1) % SERVERS, rail))) });
    }
    rig.nak(write(hosts(nic(7, 3), nic(8, 3))));
    rig.merge();
    rig
}

fn groups(rig: &Rig, query: &str) -> Value {
    rig.json(&format!("/api/v1/groups?limit=4096&{query}"))["groups"].take()
}

#[test]
fn each_kind_of_group_counts_all_traffic_once_with_the_worst_first() {
    let rig = fabric(Store::default());
    for (by, count, worst, nics) in [
        ("server", 128, "gpu-7", 8),
        ("rail", 8, "3", 128),
        ("switch", 8, "leaf-3", 128),
        ("job", 2, "<llm>", 256),
    ] {
        let listed = groups(&rig, &format!("by={by}"));
        assert_eq!((rows(&listed).len(), sum_of(&listed, "goodput_bytes")), (count, 1024 * BYTES), "{by}");
        let first = ["name", "addresses", "fnr"].map(|key| listed[0][key].clone());
        assert_eq!(first, [json!(worst), json!(nics), json!(1.0 / f64::from(nics))]);
        // One message in 8 is the 99th percentile, and one in 128 is not. A mean of quantiles would be neither.
        let p99_ns = if nics == 8 { 400_000.0 } else { 40_000.0 };
        assert!((listed[0]["fct"]["p99_ns"].as_f64().unwrap() / p99_ns - 1.0).abs() < 0.01, "{}", listed[0]);
        assert_eq!(json!([listed[0]["fct"]["max_ns"], listed[0]["fet"]["count"]]), json!([400_000, nics]));
    }
    assert_eq!(rows(&rig.json("/api/v1/report")["points"][0]["groups"]).len(), 128 + 8 + 8 + 2);
    assert_eq!(sum_of(&groups(&rig, "by=rail&job=eval"), "messages"), 96 * 8);
}

#[test]
fn a_name_works_wherever_an_address_does() {
    let rig = fabric(Store::default());
    for (query, total) in [
        ("host=gpu-7", 16),
        ("host=gpu-7/mlx5_3", 2),
        ("src=gpu-7", 8),
        ("src=gpu-8&dst=gpu-7", 0),
        ("src=eval&dst=rail:3", 96),
        ("host=leaf-3", 128),
        ("search=gpu-127/", 16),
    ] {
        assert_eq!(rig.json(&format!("/api/v1/pairs?{query}"))["total"], total, "{query}");
    }
    assert_eq!(rig.json("/api/v1/flows?dst=gpu-8&only=faulty")["names"]["10.0.3.7"]["label"], "gpu-7/mlx5_3");
    assert_eq!(rig.json("/api/v1/history?src=gpu-7/mlx5_3&dst=10.0.3.8")["points"][0]["of"], "pair");
    for (path, cause) in
        [("history?src=gpu-7&dst=gpu-8", "several addresses"), ("pairs?dst=rail:8", "no rail")]
    {
        let (status, text) = rig.get(&format!("/api/v1/{path}"));
        assert!(status == 400 && text.contains(cause), "{text}");
    }
    let scrape = rig.scrape();
    for label in
        [r#"label="gpu-7/mlx5_3""#, r#"nic="mlx5_3""#, r#"rail="3""#, r#"switch="leaf-3""#, r#"port="swp7""#]
    {
        let is_its_info =
            |line: &&str| line.starts_with("rocetap_host_info") && line.contains("\"10.0.3.7\"");
        assert!(scrape.text.lines().find(is_its_info).unwrap().contains(label), "{label}");
    }
    assert!(scrape.select("rocetap_host_info", "").len() == 1024 && scrape.values.len() <= 50_000);
}

#[test]
fn traffic_counts_for_the_job_that_its_sender_had_then() {
    let mut rig = Rig::new();
    let start = rig.now_ns / SECOND_NS;
    // The change falls within a slice of ten seconds, and of a minute.
    for second in 0..130 {
        match second {
            0 => rig.control.set_names(names(|_| "early")),
            47 => rig.control.set_names(names(|_| "late")),
            _ => {}
        }
        rig.now_ns += SECOND_NS / 2;
        rig.merge();
        rig.send(
            0,
            Message { fct_ns: Some(if second < 47 { 40_000 } else { 80_000 }), ..write(hosts(1, 2)) },
        );
        rig.merge();
        rig.now_ns += SECOND_NS / 2;
        rig.merge();
    }
    let jobs = |seconds: [u64; 2], more: &str| {
        let listed =
            groups(&rig, &format!("by=job&since={}&until={}{more}", start + seconds[0], start + seconds[1]));
        Value::from_iter(
            rows(&listed).iter().map(|job| json!([job["name"], job["messages"], job["fct"]["p50_ns"]])),
        )
    };
    assert_eq!(jobs([0, 120], ""), json!([["late", 73, 80_000], ["early", 47, 40_000]]));
    assert_eq!(jobs([5, 25], ""), json!([["early", 20, 40_000]]));
    for filter in ["&job=early", "&host=early", "&search=job:early"] {
        assert_eq!(jobs([0, 120], filter), json!([["early", 47, 40_000]]), "{filter}");
    }
}

#[test]
fn a_group_has_no_quantiles_where_the_history_kept_only_some_pairs() {
    let mut rig = Rig::new();
    rig.control.set_names(names(|_| "all"));
    rig.merge();
    (0..SERVERS).for_each(|src| (0..SERVERS).for_each(|dst| rig.send(0, write(hosts(src, nic(dst, 1))))));
    for _ in 0..3 {
        rig.merge();
        rig.now_ns += SECOND_NS;
    }
    let job = &groups(&rig, "by=job&since=-1h")[0];
    assert_eq!(json!([job["messages"], job["fct_mean_ns"], job["fct"]]), json!([128 * 128, 40_000, null]));
    assert_eq!(groups(&rig, "by=job&since=start")[0]["fct"]["count"], 128 * 128);
}

#[test]
fn the_page_fits_128_servers_tells_their_nics_apart_and_watches_a_job() {
    let scratch = Scratch::new();
    let token_file = Some(scratch.file("token", "sesame"));
    let rig = fabric(Store::open(Configured { token_file, ..Configured::default() }).unwrap());
    let browser = Browser::open(&rig.url("/"));
    browser.expect("#pairs tbody th", "gpu-7/mlx5_3 → gpu-8/mlx5_3");
    browser.expect("#heat > .note", "is a server");
    let map = "[view.heat.groups.length, view.heat.groups[10][0], sum(view.heat.cells.map((cell) => cell.goodput_bytes))]";
    assert_eq!(browser.evaluate(map), json!([128, "gpu-10", 1024 * BYTES]));
    browser.click("#heat [data-go*=rail]");
    browser.expect("#heat > .note", "is a rail");
    assert_eq!(browser.texts("#heat text.y.host"), ["0", "1", "2", "3", "4", "5", "6", "7"]);

    browser.expect("#groups tbody th", "gpu-7");
    browser.click("#groups .choices [data-go*=job]");
    browser.expect("#groups tbody th", "<llm>");
    browser.click("#groups tbody button");
    browser.expect("#pairs .foot", "of 264.");

    browser.enter("#watch [name=host]", "<llm>");
    browser.enter("#watch [name=token]", "sesame");
    browser.expect("#mode .watched", "<llm>");
    assert_eq!(rig.control.mode_changes().current().watched[0].host.as_ref().unwrap().len(), 8);
    rig.control.set_names(names(|_| "eval"));
    browser.expect("#mode .watched", "matches nothing");
    browser.assert_quiet();
}
