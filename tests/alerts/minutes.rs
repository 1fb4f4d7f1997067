//! Asks Prometheus's own engine, through promtool, about a past that would take too long to wait for.

use std::process::Command;

use serde_json::{Value, json};

use crate::common::Scratch;
use crate::rig::{Scrape, project_file, project_text};

/// The last minute at which the appliance `a` answers.
pub const LAST_ALIVE: u32 = 6;

/// The appliance `a` is scraped once a minute, and counts in each minute what one real scrape holds. Then it dies.
/// The appliance `b` never answers.
pub struct Minutes {
    series: Vec<Value>,
    cases: Vec<Value>,
}

impl Minutes {
    pub fn repeating(scrape: &Scrape) -> Self {
        let of = |series: &str, instance: &str, values: String| {
            let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
            let series = format!(r#"{name}{{job="rocetap",fabric="lab",instance="{instance}",{labels}"#);
            json!({ "series": series, "values": values })
        };
        let mut series =
            vec![of("up", "a", format!("1+0x{LAST_ALIVE} 0")), of("up", "b", format!("0+0x{LAST_ALIVE} 0"))];
        for (labelled, value) in &scrape.values {
            let name = labelled.split('{').next().unwrap();
            let grows = ["_total", "_bucket", "_sum", "_count"].iter().any(|suffix| name.ends_with(suffix));
            // All but a few of the hosts and pairs only slow the test down.
            if !labelled.contains("\"10.0.0.") || labelled.contains(crate::fabric::LOSSY_ADDRESS) {
                let step = if grows { *value } else { 0.0 };
                series.push(of(labelled, "a", format!("{value}+{step}x{LAST_ALIVE} stale")));
            }
        }
        Self { series, cases: Vec::new() }
    }

    /// Of the sum of the query's values. `None` for no values.
    pub fn expect_sum(&mut self, minute: u32, query: &str, sum: Option<f64>) {
        let samples = Vec::from_iter(sum.map(|value| json!({ "labels": "{}", "value": value })));
        self.cases.push(json!({ "expr": format!("sum({query})"), "eval_time": format!("{minute}m"), "exp_samples": samples }));
    }

    pub fn expect_numbers(&mut self, minute: u32, query: &str) {
        self.expect_sum(minute, &format!("group(({query}) > -Inf)"), Some(1.0));
    }

    pub fn check(self) {
        assert!(!self.cases.is_empty());
        let rules = "monitoring/recording-rules.yml";
        let groups = serde_norway::from_str::<Value>(&project_text(rules)).unwrap()["groups"].take();
        let file = json!({
            "rule_files": [project_file(rules)],
            "group_eval_order": Vec::from_iter(crate::common::rows(&groups).iter().map(|group| &group["name"])),
            "tests": [{ "interval": "1m", "input_series": self.series, "promql_expr_test": self.cases }],
        });
        let scratch = Scratch::new();
        let path = scratch.file("test.yml", file.to_string());
        let output = Command::new("promtool").args(["test", "rules"]).arg(path).output().unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
    }
}
