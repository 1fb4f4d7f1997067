use std::time::Duration;

use rocetap_control::Names;
use rocetap_findings::Severity::{Critical, Info, Warning};
use rocetap_findings::{Finding, Findings, Kind, Severity};
use serde_json::{Value, json};

use super::blamed::{culprit, jobs};
use super::ledger::{HOLD, KEPT_FOR_CRITICAL, Ledger, MOST_ALERTS};

/// An ongoing `packet_loss` of the fabric, but for `changes`.
fn finding(id: usize, severity: Severity, changes: Value) -> Finding {
    let mut fields = json!({
        "id": format!("{id:03}"), "kind": "packet_loss", "severity": severity, "point": "p", "hosts": [],
        "start_ns": 0, "end_ns": 1, "summary": "", "evidence": {}, "qps": [], "advice": "",
    });
    fields.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    Finding { ongoing: true, ..serde_json::from_value(fields).unwrap() }
}

fn plain(id: usize, severity: Severity) -> Finding {
    finding(id, severity, json!({}))
}

fn ended(finding: Finding) -> Finding {
    Finding { ongoing: false, ..finding }
}

fn part(kind: &str, name: &str) -> Value {
    json!({ "kind": kind, "name": name, "address": (kind == "nic").then_some(name), "affected_nics": 1, "nics": 1 })
}

fn follow(ledger: &mut Ledger, second: u64, list: &[Finding]) -> Vec<Severity> {
    ledger.follow(&Findings::of_list(list.into(), 0), &Names::default(), Duration::from_secs(second))
}

/// The labels of the alerts, after a scrape at that second.
fn raised(ledger: &mut Ledger, second: u64, list: &[Finding]) -> String {
    assert_eq!(follow(ledger, second, list), []);
    let labels = ledger.alerts().map(|(id, alert)| {
        format!("{id} {} {} at {}", alert.raised.severity.name(), alert.raised.kind, alert.raised.culprit)
    });
    Vec::from_iter(labels).join("; ")
}

#[test]
fn labels_change_only_when_a_finding_turns_critical() {
    let ledger = &mut Ledger::default();
    let at_nic = |severity| finding(1, severity, json!({ "parts": [part("nic", "10.0.0.1")] }));
    let grown =
        |severity| finding(1, severity, json!({ "kind": "black_hole", "parts": [part("rail", "3")] }));
    assert_eq!(raised(ledger, 0, &[at_nic(Info)]), "");
    assert_eq!(raised(ledger, 15, &[at_nic(Warning)]), "001 warning packet_loss at 10.0.0.1");
    assert_eq!(raised(ledger, 30, &[grown(Warning)]), "001 warning packet_loss at 10.0.0.1");
    let latest = &ledger.alerts().next().unwrap().1.latest;
    assert_eq!((latest.kind, &*latest.culprit), (Kind::BlackHole, "rail 3"));
    assert_eq!(raised(ledger, 45, &[grown(Critical)]), "001 critical black_hole at 10.0.0.1");
    assert_eq!(raised(ledger, 60, &[at_nic(Warning)]), "001 critical black_hole at 10.0.0.1");
    assert_eq!(raised(ledger, 75, &[at_nic(Info)]), "001 critical black_hole at 10.0.0.1");
    assert_eq!(raised(ledger, 60 + HOLD.as_secs(), &[at_nic(Info)]), "");
}

#[test]
fn one_that_ended_unseen_is_raised_once_and_for_long_enough_that_every_scraper_sees_it() {
    let (ledger, list) = (&mut Ledger::default(), [ended(plain(1, Critical))]);
    assert_eq!(raised(ledger, 0, &[]), "");
    for second in [600, 601, 660] {
        assert_eq!(raised(ledger, second, &list), "001 critical packet_loss at fabric");
    }
    for second in [600 + HOLD.as_secs(), 700, 1000] {
        assert_eq!(raised(ledger, second, &list), "");
    }
}

#[test]
fn a_fault_that_returns_between_scrapes_keeps_its_alert() {
    let ledger = &mut Ledger::default();
    for minute in 0..5 {
        let kind = if minute == 0 { "packet_loss" } else { "bad_path" };
        let again = ended(finding(1, Warning, json!({ "end_ns": minute, "kind": kind })));
        assert_eq!(raised(ledger, 70 * minute, &[again]), "001 warning packet_loss at fabric");
    }
}

#[test]
fn a_withdrawn_finding_goes_at_once_but_not_one_that_the_list_had_no_room_for() {
    let ledger = &mut Ledger::default();
    follow(ledger, 0, &[plain(1, Warning), plain(2, Warning), plain(3, Warning)]);
    let mut findings = Findings::of_list(vec![plain(1, Warning)], 1);
    findings.withdrawn.push("002".into());
    let mut ids_at = |now| {
        ledger.follow(&findings, &Names::default(), now);
        Vec::from_iter(ledger.alerts().map(|(id, _)| id.to_owned()))
    };
    assert_eq!(ids_at(Duration::from_secs(15)), ["001", "003"]);
    assert_eq!(ids_at(HOLD), ["001"]);
}

#[test]
fn too_many_are_counted_and_wait_and_warnings_neither_crowd_out_nor_are_displaced() {
    let ledger = &mut Ledger::default();
    let ids = |ledger: &Ledger| Vec::from_iter(ledger.alerts().map(|(id, _)| id.parse::<usize>().unwrap()));
    let mut list = Vec::from_iter((0..500).map(|id| plain(id, Warning)));
    assert_eq!(follow(ledger, 0, &list), [Warning; 500 - (MOST_ALERTS - KEPT_FOR_CRITICAL)]);

    list.extend((500..610).map(|id| plain(id, Critical)));
    assert_eq!(follow(ledger, 15, &list), [&[Critical; 10][..], &[Warning; 400]].concat());
    assert_eq!(ids(ledger), Vec::from_iter((0..100).chain(500..600)));

    list[..15].iter_mut().for_each(|finding| finding.ongoing = false);
    assert_eq!(follow(ledger, 15 + HOLD.as_secs(), &list), [Warning; 395]);
    assert_eq!(ids(ledger), Vec::from_iter((15..105).chain(500..610)));
}

#[test]
fn the_culprit_is_the_smallest_thing_that_the_finding_blames() {
    let names = Names::parse("address,host,nic\n10.0.0.1,gpu,mlx5_0\n10.0.0.2,gpu,mlx5_1\n").unwrap();
    let [one, other] = ["10.0.0.1", "10.0.0.9"].map(|address| part("nic", address));
    let (hop, hosts) =
        (json!({ "from": "leaf", "to": "spine" }), json!(["10.0.0.2", "10.0.0.3", "10.0.0.4"]));
    for (changes, expected) in [
        (json!({ "parts": [one] }), "gpu/mlx5_0"),
        (json!({ "parts": [one, other], "any_of_parts": true }), "10.0.0.9 or gpu/mlx5_0"),
        (json!({ "parts": [other, one] }), "10.0.0.9 and gpu/mlx5_0"),
        (json!({ "parts": [part("switch", "leaf-3")], "hop": hop }), "switch leaf-3"),
        (json!({ "hop": hop, "hosts": hosts }), "hop leaf to spine"),
        (json!({ "kind": "pfc_storm", "mac": "02:00:00:00:00:01" }), "port 02:00:00:00:00:01"),
        (json!({ "kind": "capture_loss" }), "mirror p"),
        (json!({ "kind": "straggler", "hosts": hosts }), "10.0.0.3 and 10.0.0.4 and gpu/mlx5_1"),
        (json!({ "hosts": hosts }), "fabric"),
    ] {
        assert_eq!(culprit(&finding(1, Warning, changes), &names), expected);
    }
}

#[test]
fn the_jobs_are_the_culprits_or_else_its_peers_and_few() {
    let address = |host: u8| format!("10.0.0.{host}");
    let names = Value::from_iter((1..=9).map(|host| (address(host), json!({ "job": format!("j{host}") }))));
    let of_hosts = |hosts: &[u8]| {
        let hosts = Vec::from_iter(hosts.iter().copied().map(address));
        jobs(&finding(1, Warning, json!({ "hosts": hosts, "names": names })))
    };
    assert_eq!(of_hosts(&[3, 2, 100]), "j2,j3");
    assert_eq!(of_hosts(&[100]), "j1,j2,j3,j4,j5,j6,j7,j8,...");
    assert_eq!(jobs(&plain(1, Warning)), "");
}

#[test]
fn a_hang_with_no_culprit_blames_neither_the_fabric_nor_a_victim() {
    for (waiting_on, label) in
        [(json!([]), "unknown"), (json!([part("server", "gpu-1")]), "unknown, waiting on server gpu-1")]
    {
        let hang = finding(
            1,
            Critical,
            json!({ "kind": "collective_hang", "job": "llm", "waiting_on": waiting_on }),
        );
        assert_eq!([culprit(&hang, &Names::default()), jobs(&hang)], [label, "llm"]);
    }
}
