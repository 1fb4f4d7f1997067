//! The alerts, their test cases and their runbook agree.

#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::collections::BTreeSet;
use std::process::Command;

use rig::{project_file, project_text};
use serde_json::Value;

/// The items of list `inner` in each item of list `outer`.
fn nested(file: &str, outer: &str, inner: &str) -> Vec<Value> {
    let yaml: Value = serde_norway::from_str(&project_text(file)).unwrap();
    yaml[outer]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|item| item[inner].as_array())
        .flatten()
        .cloned()
        .collect()
}

#[test]
fn promtool_accepts_the_config_and_passes_the_rule_tests() {
    for args in [["check", "config", "prometheus.yml"], ["test", "rules", "rules.test.yml"]] {
        let output = Command::new("promtool").args(args).current_dir(project_file("monitoring")).output();
        common::stdout(output.expect("Debian's package `prometheus` is installed"));
    }
}

#[test]
fn each_alert_has_a_case_that_fires_and_a_runbook_entry() {
    let mut alerts = BTreeSet::new();
    for rule in nested("monitoring/alerts.yml", "groups", "rules") {
        let Some(name) = rule["alert"].as_str() else { continue };
        assert_eq!(rule["annotations"]["runbook"], format!("docs/alerts.md#{}", name.to_lowercase()));
        alerts.insert(name.to_owned());
    }
    let cases = nested("monitoring/rules.test.yml", "tests", "alert_rule_test");
    let firing = cases.iter().filter(|case| case["exp_alerts"].is_array());
    assert_eq!(alerts, firing.map(|case| case["alertname"].as_str().unwrap().into()).collect());
    let runbook = project_text("docs/alerts.md");
    assert_eq!(
        alerts,
        runbook.lines().filter_map(|line| line.strip_prefix("### ")).map(Into::into).collect()
    );
}
