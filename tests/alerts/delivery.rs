//! The whole way: two appliances, Prometheus, Alertmanager and a receiver.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::alertmanager::{Alertmanager, shipped_config};
use crate::browser::{self, Browser};
use crate::common::{self, rows};
use crate::dashboard::{ALL, panels};
use crate::fabric::{self, CULPRIT, JOB, LAST_POINT, lose};
use crate::rig::prometheus::Prometheus;
use crate::rig::{Rig, project_file, project_text, wait_for};

#[test]
fn a_lossy_link_of_256_is_one_incident_as_it_grows_spreads_to_another_appliance_and_ends() {
    let alertmanager = Alertmanager::start();
    let mut rigs = [fabric::appliance(), fabric::named(Rig::new())];
    let instances = rigs.each_ref().map(|rig| rig.server.address().to_string());
    let prometheus = Prometheus::start(&instances.clone().map(|address| (address, "")));
    prometheus.send_alerts_to(&alertmanager.address);
    let await_firing = |receiver: &str, severities: &[&str]| {
        let firing = || {
            let told = alertmanager.told(receiver);
            let alerts = told.last().map(|last| rows(&last["alerts"])).unwrap_or_default();
            // One notification can hold both, before the critical alert has inhibited its warning.
            let is_replaced = |alert: &Value| {
                let [instance, severity] = ["instance", "severity"].map(|label| &alert["labels"][label]);
                let mut own = alerts.iter().map(|it| &it["labels"]).filter(|it| it["instance"] == *instance);
                severity == "warning" && own.any(|it| it["severity"] == "critical")
            };
            Vec::from_iter(alerts.iter().filter(|it| it["status"] == "firing" && !is_replaced(it)).cloned())
        };
        prometheus.wait_for(&format!("{receiver} to be told of {severities:?}"), || {
            firing().iter().map(|alert| &alert["labels"]["severity"]).eq(severities)
        });
        firing()
    };

    lose(&mut rigs[0], 2);
    let warning = await_firing("team", &["warning"]).remove(0);
    let finding = rigs[0].json("/api/v1/findings")["findings"][0].take();
    let labels = json!({
        "alertname": "RocetapFinding", "severity": "warning", "kind": "packet_loss", "culprit": CULPRIT,
        "job_name": JOB, "finding": finding["id"], "point": LAST_POINT,
        "job": "rocetap", "instance": instances[0], "fabric": "lab",
    });
    assert_eq!(warning["labels"], labels);
    assert_eq!(warning["annotations"]["summary"], format!("packet_loss at {CULPRIT}, in job {JOB}"));
    assert_eq!(alertmanager.told("pager"), [Value::Null; 0]);

    lose(&mut rigs[0], 10);
    let browser = Browser::open(warning["annotations"]["link"].as_str().unwrap());
    browser.expect("#findings [aria-current]", CULPRIT);
    browser.expect("#top [aria-pressed=true]", LAST_POINT);
    drop(browser);
    assert_eq!(await_firing("pager", &["critical"])[0]["labels"]["finding"], finding["id"]);
    await_firing("team", &["critical"]);

    lose(&mut rigs[1], 10);
    for receiver in ["team", "pager"] {
        await_firing(receiver, &["critical"; 2]);
        let told = alertmanager.told(receiver);
        let mut alerts = told.iter().flat_map(|it| rows(&it["alerts"]));
        assert!(alerts.all(|it| it["status"] == "firing"), "a false all-clear: {told:#?}");
    }
    for panel in panels() {
        let values = Vec::from_iter(panel.queries(ALL).flat_map(|query| prometheus.values(&query)));
        match &*panel.title {
            "Critical findings" | "Findings over time" => assert_eq!(values, [2.0]),
            "Warnings" | "Appliances down" => assert_eq!(values, [0.0]),
            "Findings" => assert_eq!(values, [1.0; 2]),
            _ => {}
        }
    }

    for rig in &mut rigs {
        (0..6).for_each(|_| rig.settle());
        // A scrape in between may still have found it ongoing.
        rig.scrape();
        (0..6).for_each(|_| rig.settle());
    }
    for receiver in ["team", "pager"] {
        await_firing(receiver, &[]);
        let told = alertmanager.told(receiver);
        assert_eq!(told.last().unwrap()["status"], "resolved");
        assert_eq!(BTreeSet::from_iter(told.iter().map(|it| it["groupKey"].as_str())).len(), 1, "{told:#?}");
    }
}

#[test]
fn with_tls_and_a_read_token_the_link_opens_the_finding() {
    let (alertmanager, mut rig, scratch) =
        (Alertmanager::start(), fabric::appliance(), common::Scratch::new());
    let (address, ca) = (rig.server.address().to_string(), fabric::secure(&rig, &scratch));
    let prometheus = Prometheus::start_secured(&address, &scratch.path("read-token"), &ca);
    prometheus.send_alerts_to(&alertmanager.address);
    lose(&mut rig, 10);
    prometheus.wait_for("the pager to be told", || !alertmanager.told("pager").is_empty());
    let link = alertmanager.told("pager")[0]["alerts"][0]["annotations"]["link"].take();
    let browser = Browser::open(link.as_str().unwrap());
    // Refusals reach the console, so `Browser::expect` would stop at them.
    wait_for("the page to ask", || browser.texts("#sign-in").pop());
    browser.focus("#sign-in [type=password]");
    browser.press(&format!("reader{}", browser::ENTER));
    wait_for("the finding", || {
        browser.texts("#findings [aria-current]").pop().filter(|it| it.contains(CULPRIT))
    });
}

#[test]
fn the_shipped_waits_add_up_to_less_than_a_minute() {
    const WINDOW_AND_PUBLISHING_S: u64 = 6;
    let yaml = |file| serde_norway::from_str::<Value>(&project_text(file)).unwrap();
    let seconds = |value: &Value| value.as_str().unwrap().strip_suffix('s').unwrap().parse::<u64>().unwrap();
    let scrape = seconds(&yaml("monitoring/prometheus.yml")["global"]["scrape_interval"]);
    let evaluation = seconds(&yaml("monitoring/alerts.yml")["groups"][0]["interval"]);
    let [first, further] =
        ["group_wait", "group_interval"].map(|wait| seconds(&shipped_config()["route"]["routes"][0][wait]));
    assert!(WINDOW_AND_PUBLISHING_S + scrape + evaluation + first.max(further) < 60);
    assert!(scrape + evaluation <= first, "a second appliance would be a second notification");
}

#[test]
fn the_pager_gets_only_what_is_critical_and_the_team_gets_all() {
    for (labels, receivers) in [
        (["alertname=RocetapDown", "severity=critical"], "pager,team\n"),
        (["alertname=RocetapHopLoss", "severity=warning"], "team\n"),
    ] {
        let mut amtool = Command::new("amtool");
        amtool
            .args(["config", "routes", "test", "--config.file"])
            .arg(project_file("monitoring/alertmanager.yml"));
        assert_eq!(common::stdout(amtool.args(labels).output().unwrap()), receivers);
    }
}
