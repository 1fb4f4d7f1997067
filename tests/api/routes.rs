//! The HTTP API, as a client uses it.

#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::sync::Arc;

use common::Scratch;
use rig::{Rig, hosts, write};
use rocetap_control::{Configured, ModeSetting, Names, Store};
use rocetap_export::{Appliance, WorkerState};
use rocetap_stats::{Config, Point};
use rocetap_track::{HostPair, Message, Qpn, Vni};
use serde_json::{Value, json};

const WATCH: &str = r#"{"mode": "maintenance", "watch": ["10.0.0.0/24", {"qpn": "0x11", "dscp": 26}]}"#;

fn files(scratch: &Scratch) -> Configured {
    Configured {
        token_file: Some(scratch.path("token")),
        state_file: Some(scratch.path("mode.json")),
        ..Configured::default()
    }
}

fn guarded(scratch: &Scratch) -> (Rig, Arc<Store>) {
    scratch.file("token", "sesame\n");
    let modes = Arc::new(Store::open(files(scratch)).unwrap());
    (Rig::with(Config::live(vec![Point::named("p")], 1), modes.clone()), modes)
}

#[test]
fn a_change_of_mode_reaches_the_workers_and_survives_a_restart() {
    let scratch = Scratch::new();
    let (rig, modes) = guarded(&scratch);
    let mut changes = modes.mode_changes();
    assert_eq!(rig.json("/api/v1/mode"), json!({ "mode": "routine", "watch": [], "other_traffic": "keep" }));
    let (status, answer) = rig.put_mode(Some("sesame"), WATCH);
    let watch = json!([{ "host": "10.0.0.0/24" }, { "qpn": 17, "dscp": 26 }]);
    let expected = json!({ "mode": "maintenance", "watch": watch, "other_traffic": "keep" });
    assert_eq!((status, serde_json::from_str::<Value>(&answer).unwrap()), (200, expected.clone()));
    let subnet = [10, 0, 0, 0].into()..=[10, 0, 0, 255].into();
    assert_eq!(changes.changed().unwrap().watched[0].host, Some(vec![subnet]));
    assert_eq!(rig.scrape().select("rocetap_maintenance_mode", ""), [1.0]);

    drop(rig);
    let (rig, _) = guarded(&scratch);
    assert_eq!(rig.json("/api/v1/mode"), expected);
    assert_eq!(rig.put_mode(Some("sesame"), &answer).0, 200, "what is read can be sent back");
    assert_eq!(rig.put_mode(Some("sesame"), r#"{"mode": "routine"}"#).0, 200);
    assert_eq!(rig.json("/api/v1/mode")["watch"], watch);
}

#[test]
fn the_token_is_checked_before_the_body() {
    let scratch = Scratch::new();
    let ((rig, _), unguarded) = (guarded(&scratch), Rig::new());
    for body in [WATCH, "not JSON", &" ".repeat(1 << 20)] {
        assert_eq!(rig.put_mode(None, body).0, 401);
        assert_eq!(rig.put_mode(Some("sesam"), body).0, 403);
        assert_eq!(unguarded.put_mode(None, body).0, 403);
        assert_eq!(unguarded.put_mode(Some(""), body).0, 403);
    }
    assert_eq!(rig.json("/api/v1/mode")["mode"], "routine");
}

#[test]
fn a_reload_takes_a_new_token_and_a_failed_one_changes_nothing() {
    let scratch = Scratch::new();
    let (rig, modes) = guarded(&scratch);
    scratch.file("token", "");
    let monitoring: ModeSetting = serde_json::from_str(WATCH).unwrap();
    assert!(modes.reload(Configured { monitoring, ..files(&scratch) }).is_err());
    assert_eq!(rig.json("/api/v1/mode")["mode"], "routine");
    assert_eq!(rig.put_mode(Some("sesame"), WATCH).0, 200);
    scratch.file("token", "barley");
    modes.reload(files(&scratch)).unwrap();
    assert_eq!([Some("sesame"), Some("barley")].map(|token| rig.put_mode(token, WATCH).0), [403, 200]);
}

#[test]
fn an_invalid_change_names_its_fault_and_leaves_the_old_setting() {
    let scratch = Scratch::new();
    let (rig, _) = guarded(&scratch);
    rig.put_mode(Some("sesame"), WATCH);
    let before = (rig.json("/api/v1/mode"), std::fs::read(scratch.path("mode.json")).unwrap());
    for (body, status, cause) in [
        ("", 400, "EOF"),
        (r#"{"watch": []}"#, 400, "`mode`"),
        (r#"{"mode": "turbo"}"#, 400, "`routine` or `maintenance`"),
        (r#"{"mode": "routine", "wacth": []}"#, 400, "wacth"),
        (r#"{"mode": "routine", "watch": ["10.0.0.1", "gpu-7"]}"#, 400, "gpu-7"),
        (r#"{"mode": "maintenance", "watch": [], "other_traffic": "ignore"}"#, 400, "measure nothing"),
        (&json!({ "mode": "routine", "watch": vec!["10.0.0.1"; 257] }).to_string(), 400, "limit of 256"),
        (&" ".repeat(1 << 20), 413, "64 KiB"),
    ] {
        let answer = rig.put_mode(Some("sesame"), body);
        assert!(answer.0 == status && answer.1.contains(cause), "{cause}: {answer:?}");
    }
    assert_eq!((rig.json("/api/v1/mode"), std::fs::read(scratch.path("mode.json")).unwrap()), before);
}

/// Host n sends n writes to host 100, each on a QP of its own. Host 2 has NAKs, and host 3 is slow and watched.
fn five_senders() -> Rig {
    let mut rig = Rig::with(Config::live(vec![Point::named("a"), Point::named("b")], 1), Arc::default());
    for (host, qpn) in (1..=5).flat_map(|host| (1..=host).map(move |qpn| (host, qpn))) {
        let message = Message { qpn: Qpn::new(qpn.into()), ..write(hosts(host, 100)) };
        rig.send(
            0,
            if host == 3 { Message { fct_ns: Some(900_000), watched: true, ..message } } else { message },
        );
    }
    rig.nak(Message { qpn: Qpn::new(2), ..write(hosts(2, 100)) });
    rig.send(1, write(HostPair { vni: Vni::new(7), ..hosts(9, 100) }));
    rig.merge();
    rig
}

#[test]
fn pairs_and_flows_are_sorted_filtered_and_paged() {
    let rig = five_senders();
    for (list, query, total, senders) in [
        ("pairs", "point=a", 5, vec![3, 2, 5, 4, 1]),
        ("pairs", "sort=goodput", 6, vec![5, 4, 3, 2, 1, 9]),
        ("pairs", "sort=goodput&offset=1&limit=2", 6, vec![4, 3]),
        ("pairs", "offset=6", 6, vec![]),
        ("pairs", "sort=fct&limit=1", 6, vec![3]),
        ("pairs", "sort=fet&limit=1", 6, vec![3]),
        ("pairs", "src=10.0.0.4/31", 2, vec![5, 4]),
        ("pairs", "host=10.0.0.1", 1, vec![1]),
        ("pairs", "dst=10.0.0.1", 0, vec![]),
        ("pairs", "only=faulty", 1, vec![2]),
        ("pairs", "point=b&vni=7", 1, vec![9]),
        ("pairs", "point=b&vni=8", 0, vec![]),
        ("flows", "sort=naks&limit=1", 16, vec![2]),
        ("flows", "qpn=0x4", 2, vec![4, 5]),
        ("flows", "only=watched", 3, vec![3, 3, 3]),
    ] {
        let page = rig.json(&format!("/api/v1/{list}?{query}"));
        let listed: Vec<_> = page[list].as_array().unwrap().iter().map(|row| row["src"].clone()).collect();
        let expected: Vec<_> = senders.iter().map(|host| json!(format!("10.0.0.{host}"))).collect();
        assert_eq!((&page["total"], listed), (&json!(total), expected), "{list}?{query}");
    }
}

#[test]
fn a_wrong_request_gets_its_cause() {
    let rig = five_senders();
    for (path, status, cause) in [
        ("pairs?sort=colour", 400, "`goodput`"),
        ("pairs?srot=naks", 400, "`sort`"),
        ("pairs?host=gpu-7", 400, "is no address"),
        ("pairs?limit=4097", 400, "4096"),
        ("pairs?limit=-1", 400, "limit"),
        ("pairs?offset=18446744073709551615", 400, "100000"),
        ("pairs?qpn=1", 400, "/api/v1/flows"),
        ("flows?sort=cnps", 400, "/api/v1/pairs"),
        ("flows?qpn=16777216", 400, "16777215"),
        ("flows?point=c", 404, r#"["a", "b"]"#),
        ("pair", 404, "docs/api.md"),
    ] {
        let (actual, text) = rig.get(&format!("/api/v1/{path}"));
        let error = serde_json::from_str::<Value>(&text).unwrap()["error"].take();
        assert!(actual == status && error.as_str().unwrap().contains(cause), "{path}: {actual} {text}");
    }
}

#[test]
fn lists_and_the_report_carry_names() {
    let rig = five_senders();
    let file = Scratch::new();
    rig.control.set_names(Names::load(&file.file("n.csv", "address,host\n10.0.0.2,<script>\n")).unwrap());
    for path in ["/api/v1/pairs", "/api/v1/flows", "/api/v1/report"] {
        let expected = json!({ "10.0.0.2": {
            "label": "<script>", "host": "<script>", "nic": null, "rail": null, "switch": null, "port": null,
            "rack": null, "job": null,
        } });
        assert_eq!(rig.json(path)["names"], expected, "{path}");
    }
}

#[test]
fn a_dead_worker_fails_the_health_check() {
    let rig = Rig::new();
    assert_eq!(rig.get("/healthz"), (200, "ok\n".into()));
    let workers = [true, false].map(|alive| WorkerState { alive, ..Default::default() });
    rig.server.publish(Appliance { workers: workers.into(), ..Default::default() });
    let (status, text) = rig.get("/healthz");
    assert!(status == 503 && text.contains("worker 1"), "{status} {text}");
}
