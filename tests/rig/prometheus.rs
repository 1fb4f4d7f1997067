//! A real Prometheus on loopback, with the config and rules of monitoring/.

use std::cell::Cell;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Scrape, agent, project_file, project_text, wait_for};

const RECORDED_INTERVAL_S: usize = 15;
const TOKEN_FILE: &str = "rocetap-read-token";
const CA_FILE: &str = "rocetap-ca.pem";

pub struct Prometheus {
    process: Child,
    address: String,
    targets: Vec<Value>,
    /// The scrape interval, which is also a scrape's time limit, and since when it has been in force.
    interval_s: Cell<(u64, f64)>,
    /// The time that queries ask about, if it is not the present.
    query_time_s: Option<usize>,
    directory: TempDir,
}

fn now_s() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Its lines for TLS are switched on if there is an authority's certificate.
fn write_config(directory: &TempDir, targets: &[Value], interval_s: u64) {
    let mut text = project_text("monitoring/prometheus.yml");
    if directory.path().join(CA_FILE).exists() {
        text =
            text.replace("#scheme", "scheme").replace("#tls_config", "tls_config").replace("#  ca_", "  ca_");
    }
    if !directory.path().join(TOKEN_FILE).exists() {
        fs::copy(project_file("monitoring").join(TOKEN_FILE), directory.path().join(TOKEN_FILE)).unwrap();
    }
    let mut config: Value = serde_norway::from_str(&text).unwrap();
    let interval = format!("{interval_s}s");
    config["global"] =
        json!({ "scrape_interval": interval, "scrape_timeout": interval, "evaluation_interval": "1s" });
    for file in config["rule_files"].as_array_mut().unwrap() {
        *file = json!(project_file("monitoring").join(file.as_str().unwrap()));
    }
    config["alerting"] =
        json!({ "alertmanagers": [{ "file_sd_configs": [{ "files": ["alertmanager.json"] }] }] });
    config["scrape_configs"][0]["static_configs"] = targets.into();
    fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
}

impl Prometheus {
    /// Each target is an address, and the `side` label to give it, if not empty.
    pub fn start(targets: &[(String, &str)]) -> Self {
        let targets = (targets.iter()).map(
            |(address, side)| json!({ "targets": [address], "labels": { "fabric": "lab", "side": side } }),
        );
        let prometheus = Self::spawn(TempDir::new().unwrap(), targets.collect(), None);
        prometheus.await_scrape();
        prometheus
    }

    /// For one target with TLS and a read token.
    pub fn start_secured(address: &str, token_file: &Path, ca_file: &Path) -> Self {
        let directory = TempDir::new().unwrap();
        fs::copy(token_file, directory.path().join(TOKEN_FILE)).unwrap();
        fs::copy(ca_file, directory.path().join(CA_FILE)).unwrap();
        let prometheus = Self::spawn(directory, vec![json!({ "targets": [address] })], None);
        prometheus.await_scrape();
        prometheus
    }

    /// Holds the named series of `scrapes`, as if they had been taken 15 s apart, and is asked about the moment
    /// of the last. No real time enters into it.
    pub fn recorded(scrapes: &[Scrape], names: &[&str]) -> Self {
        let time_s = |index: usize| 1_700_000_000 + index * RECORDED_INTERVAL_S;
        let mut text = String::new();
        for (index, scrape) in scrapes.iter().enumerate() {
            let is_named = |series: &str| series.split('{').next().is_some_and(|name| names.contains(&name));
            for (series, value) in scrape.values.iter().filter(|(series, _)| is_named(series)) {
                text += &format!("{series} {value} {}\n", time_s(index));
            }
        }
        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("scrapes"), text + "# EOF\n").unwrap();
        let import = ["tsdb", "create-blocks-from", "openmetrics", "scrapes", "data"];
        crate::common::stdout(
            Command::new("promtool").args(import).current_dir(&directory).output().unwrap(),
        );
        Self::spawn(directory, Vec::new(), Some(time_s(scrapes.len() - 1)))
    }

    fn spawn(directory: TempDir, targets: Vec<Value>, query_time_s: Option<usize>) -> Self {
        write_config(&directory, &targets, 1);
        let process = Command::new("prometheus")
            .args([
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                "--storage.tsdb.retention.time=100y",
                // A reload drops the alerts that are under way.
                "--rules.alert.resend-delay=15s",
                "--web.enable-lifecycle",
                "--web.listen-address=127.0.0.1:0",
            ])
            .current_dir(&directory)
            .stderr(File::create(directory.path().join("log")).unwrap())
            .spawn()
            .expect("Debian's package `prometheus` is installed");
        let mut prometheus = Self {
            process,
            address: String::new(),
            targets,
            interval_s: Cell::new((1, 0.0)),
            query_time_s,
            directory,
        };
        prometheus.address = wait_for("Prometheus to start", || {
            let log = fs::read_to_string(prometheus.directory.path().join("log")).unwrap();
            assert!(prometheus.process.try_wait().unwrap().is_none(), "{log}");
            let (_, rest) = log.split_once("\"Listening on\"")?.1.split_once("address=")?;
            log.contains("Server is ready").then(|| rest.split_whitespace().next().unwrap().to_owned())
        });
        prometheus
    }

    /// Whenever a scrape fails meanwhile, the later ones get twice the time, so a slow machine only takes longer.
    #[track_caller]
    pub fn wait_for(&self, what: &str, mut is_done: impl FnMut() -> bool) {
        wait_for(what, || {
            let (interval_s, since_s) = self.interval_s.get();
            if !self.values(&format!("up == 0 and timestamp(up) > {since_s}")).is_empty() {
                write_config(&self.directory, &self.targets, 2 * interval_s);
                let reload = agent().post(format!("http://{}/-/reload", self.address)).send_empty();
                assert_eq!(reload.unwrap().status(), 200);
                self.interval_s.set((2 * interval_s, now_s()));
            }
            is_done().then_some(())
        });
    }

    /// Returns once every target has been scraped since the call.
    pub fn await_scrape(&self) {
        let fresh = format!("up == 1 and timestamp(up) > {}", now_s());
        self.wait_for("a scrape", || self.values(&fresh).len() == self.targets.len());
    }

    /// The values of an instant query, which must parse.
    #[track_caller]
    pub fn values(&self, query: &str) -> Vec<f64> {
        let request = agent().post(format!("http://{}/api/v1/query", self.address));
        let time = self.query_time_s.map(|time_s| time_s.to_string()).unwrap_or_default();
        let text = request
            .send_form([("query", query), ("time", &time)])
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap();
        let answer: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(answer["status"], "success", "{query}: {text}");
        let samples = answer["data"]["result"].as_array().unwrap().iter();
        samples.map(|sample| sample["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }

    /// Waits for the query to give one value, within `tolerance` of `expected`.
    #[track_caller]
    pub fn expect(&self, query: &str, expected: f64, tolerance: f64) {
        let mut last = Vec::new();
        self.wait_for(&format!("{query} to be {expected}"), || {
            let values = self.values(query);
            if values != last {
                println!("{query} = {values:?}");
            }
            last = values;
            matches!(last[..], [value] if (value - expected).abs() <= tolerance)
        });
    }
}

impl Prometheus {
    /// Until this is called, alerts go nowhere. Returns once Prometheus knows the Alertmanager.
    pub fn send_alerts_to(&self, address: &str) {
        let [draft, file] = ["draft", "alertmanager.json"].map(|name| self.directory.path().join(name));
        fs::write(&draft, json!([{ "targets": [address] }]).to_string()).unwrap();
        fs::rename(draft, file).unwrap();
        self.wait_for("Prometheus to find Alertmanager", || {
            let answer = agent().get(format!("http://{}/api/v1/alertmanagers", self.address)).call();
            answer.unwrap().body_mut().read_to_string().unwrap().contains(address)
        });
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
