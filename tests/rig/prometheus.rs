//! A real Prometheus on loopback, with the config and rules of monitoring/.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{agent, project_file, project_text, wait_for};

pub struct Prometheus {
    process: Child,
    address: String,
    targets: usize,
    directory: TempDir,
}

impl Prometheus {
    /// Each target is an address, and the `side` label to give it, if not empty.
    pub fn start(targets: &[(String, &str)]) -> Self {
        // A scrape must end within its interval, in a debug build on a busy machine.
        let start = Instant::now();
        agent().get(format!("http://{}/metrics", targets[0].0)).call().unwrap();
        let interval = format!("{}s", (2 * start.elapsed()).as_secs() + 1);
        let mut config: Value = serde_norway::from_str(&project_text("monitoring/prometheus.yml")).unwrap();
        config["global"] = json!({ "scrape_interval": interval, "evaluation_interval": interval });
        for file in config["rule_files"].as_array_mut().unwrap() {
            *file = json!(project_file("monitoring").join(file.as_str().unwrap()));
        }
        config["scrape_configs"][0]["static_configs"] = (targets.iter())
            .map(|(address, side)| json!({ "targets": [address], "labels": { "fabric": "lab", "side": side } }))
            .collect();
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
        let process = Command::new("prometheus")
            .args([
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                "--web.listen-address=127.0.0.1:0",
            ])
            .current_dir(&directory)
            .stderr(File::create(directory.path().join("log")).unwrap())
            .spawn()
            .expect("Debian's package `prometheus` is installed");
        let mut prometheus = Self { process, address: String::new(), targets: targets.len(), directory };
        prometheus.address = wait_for("Prometheus to start", || {
            let log = fs::read_to_string(prometheus.directory.path().join("log")).unwrap();
            assert!(prometheus.process.try_wait().unwrap().is_none(), "{log}");
            let (_, rest) = log.split_once("\"Listening on\"")?.1.split_once("address=")?;
            log.contains("Server is ready").then(|| rest.split_whitespace().next().unwrap().to_owned())
        });
        prometheus.await_scrape();
        prometheus
    }

    /// Returns once every target has been scraped since the call.
    pub fn await_scrape(&self) {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let fresh = format!("up == 1 and timestamp(up) > {now}");
        wait_for("a scrape", || (self.values(&fresh).len() == self.targets).then_some(()));
    }

    /// The values of an instant query, which must parse.
    #[track_caller]
    pub fn values(&self, query: &str) -> Vec<f64> {
        let request = agent().post(format!("http://{}/api/v1/query", self.address));
        let text = request.send_form([("query", query)]).unwrap().body_mut().read_to_string().unwrap();
        let answer: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(answer["status"], "success", "{query}: {text}");
        let samples = answer["data"]["result"].as_array().unwrap().iter();
        samples.map(|sample| sample["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }

    /// Waits for the query to give one value, within `tolerance` of `expected`.
    #[track_caller]
    pub fn expect(&self, query: &str, expected: f64, tolerance: f64) {
        let mut last = Vec::new();
        wait_for(&format!("{query} to be {expected}"), || {
            let values = self.values(query);
            if values != last {
                println!("{query} = {values:?}");
            }
            last = values;
            matches!(last[..], [value] if (value - expected).abs() <= tolerance).then_some(())
        });
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
