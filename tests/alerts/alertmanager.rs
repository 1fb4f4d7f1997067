//! A real Alertmanager on loopback with the config of monitoring/, and the receiver of its webhooks.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Child;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tempfile::TempDir;

use crate::debian_alertmanager::{command, receive};
use crate::rig::{project_text, wait_for};

pub struct Alertmanager {
    pub address: String,
    process: Child,
    notifications: Arc<Mutex<Vec<Value>>>,
    directory: TempDir,
}

pub fn shipped_config() -> Value {
    serde_norway::from_str(&project_text("monitoring/alertmanager.yml")).unwrap()
}

impl Alertmanager {
    /// Only the webhooks' addresses and the waits differ from what is shipped.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut config = shipped_config();
        for receiver in config["receivers"].as_array_mut().unwrap() {
            receiver["webhook_configs"][0]["url"] =
                format!("http://{}/", listener.local_addr().unwrap()).into();
        }
        for wait in ["group_wait", "group_interval"] {
            config["route"]["routes"][0][wait] = "1s".into();
        }
        let notifications = Arc::<Mutex<Vec<Value>>>::default();
        let received = notifications.clone();
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .filter_map(receive)
                .for_each(|it| received.lock().unwrap().push(it));
        });

        let directory = TempDir::new().unwrap();
        fs::write(directory.path().join("alertmanager.yml"), config.to_string()).unwrap();
        let process = command()
            .args([
                "--config.file=alertmanager.yml",
                "--storage.path=data",
                "--web.listen-address=127.0.0.1:0",
                "--cluster.listen-address=",
            ])
            .current_dir(&directory)
            .stderr(File::create(directory.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let mut started = Self { address: String::new(), process, notifications, directory };
        started.address = wait_for("Alertmanager to start", || {
            let log = fs::read_to_string(started.directory.path().join("log")).unwrap();
            assert!(started.process.try_wait().unwrap().is_none(), "{log}");
            let (_, rest) = log.split_once("\"Listening on\"")?.1.split_once("address=")?;
            Some(rest.split_once(char::is_whitespace)?.0.to_owned())
        });
        started
    }

    /// What that receiver has been told of findings, oldest first.
    pub fn told(&self, receiver: &str) -> Vec<Value> {
        let is_wanted =
            |it: &&Value| it["receiver"] == receiver && it["groupLabels"]["alertname"] == "RocetapFinding";
        self.notifications.lock().unwrap().iter().filter(is_wanted).cloned().collect()
    }
}

impl Drop for Alertmanager {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
