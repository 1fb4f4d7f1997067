//! The dashboard's queries. Grafana itself is not run.

use serde_json::Value;

use crate::common::rows;
use crate::fabric::faulty_scrape;
use crate::minutes::{LAST_ALIVE, Minutes};
use crate::rig::project_text;

/// The values of `$instance` and `$point`.
type Filters = (&'static str, &'static str);
pub const ALL: Filters = (".*", ".*");

pub struct Panel {
    pub title: String,
    json: Value,
}

impl Panel {
    pub fn queries(&self, (instance, point): Filters) -> impl Iterator<Item = String> {
        let fill = move |query: &str| query.replace("$instance", instance).replace("$point", point);
        rows(&self.json["targets"]).iter().map(move |target| fill(target["expr"].as_str().unwrap()))
    }

    fn is_stat(&self) -> bool {
        self.json["type"] == "stat"
    }
}

/// Those in collapsed rows too.
pub fn panels() -> Vec<Panel> {
    let dashboard: Value = serde_json::from_str(&project_text("monitoring/grafana-dashboard.json")).unwrap();
    let all = rows(&dashboard["panels"])
        .iter()
        .flat_map(|it| [it].into_iter().chain(it["panels"].as_array().into_iter().flatten()));
    let panel = |json: &Value| Panel { title: json["title"].as_str().unwrap().into(), json: json.clone() };
    all.filter(|json| json["type"] != "row").map(panel).collect()
}

#[test]
fn every_panel_fills_from_scrapes_a_minute_apart_obeys_the_filters_and_does_not_outlive_its_appliance() {
    let (mut minutes, panels) = (Minutes::repeating(&faulty_scrape()), panels());
    for panel in &panels {
        panel.queries(("a", ".*")).for_each(|query| minutes.expect_numbers(LAST_ALIVE, &query));
        for filters in [("other", ".*"), ("a", "other")] {
            panel.queries(filters).for_each(|query| minutes.expect_sum(LAST_ALIVE, &query, None));
        }
        if panel.is_stat() && panel.title != "Appliances down" {
            panel.queries(ALL).for_each(|query| minutes.expect_sum(LAST_ALIVE + 1, &query, None));
        }
    }
    let query = |title: &str, filters| {
        panels.iter().find(|panel| panel.title == title).unwrap().queries(filters).next().unwrap()
    };
    for (minute, title, filters, value) in [
        (LAST_ALIVE, "Critical findings", ALL, Some(1.0)),
        (LAST_ALIVE, "Critical findings", ("a", "pod.*"), Some(1.0)),
        (LAST_ALIVE, "Critical findings", ("a", "compute"), Some(0.0)),
        (LAST_ALIVE, "Warnings", ("a", ".*"), Some(0.0)),
        (LAST_ALIVE, "Warnings", ALL, None),
        (LAST_ALIVE, "Appliances down", ALL, Some(1.0)),
        (LAST_ALIVE + 1, "Appliances down", ALL, Some(2.0)),
        (LAST_ALIVE + 1, "Appliances down", ("a", "compute"), Some(1.0)),
    ] {
        minutes.expect_sum(minute, &query(title, filters), value);
    }
    for (minute, filters, kinds) in [
        (LAST_ALIVE, ("a", ".*"), "packet_loss"),
        (LAST_ALIVE, ("a", "compute"), "none"),
        (LAST_ALIVE + 1, ("a", ".*"), "unknown: the appliance is down"),
    ] {
        let (table, row) =
            (query("Findings", filters), format!(r#"label_replace(vector(1), "kind", "{kinds}", "", "")"#));
        minutes.expect_sum(minute, &format!("({table}) unless on (kind) {row}"), None);
        minutes.expect_numbers(minute, &table);
    }
    minutes.check();
}

#[test]
fn findings_lead_and_no_figure_is_green_without_a_present_value() {
    let panels = panels();
    assert_eq!(panels[0].title, "Critical findings");
    for Panel { title, json } in panels.iter().filter(|panel| panel.is_stat()) {
        // Of a range, Grafana shows the last value however old; and no value takes the first step's colour.
        assert_eq!(json["targets"][0]["instant"], true, "{title}");
        assert_ne!(json["fieldConfig"]["defaults"]["thresholds"]["steps"][0]["color"], "green", "{title}");
    }
}
