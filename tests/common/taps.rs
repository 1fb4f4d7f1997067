//! Captures of several points, as `analyze` and `run` take them.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::common::{Scratch, capture, rocetap, rows, stdout};

pub struct Taps {
    pub points: Vec<(String, PathBuf)>,
    pub names: PathBuf,
}

impl Taps {
    /// A recording of the lab, whose sender is named `host`.
    pub fn of_lab(scratch: &Scratch, name: &str, points: [&str; 2], host: &str) -> Self {
        let files = [format!("{name}.pcap"), format!("{name}.storage-side.pcap")].map(|file| capture(&file));
        let names = scratch.file("names.csv", format!("address,host,job\n192.0.2.1,{host},job-of-{host}\n"));
        Self { points: points.map(str::to_owned).into_iter().zip(files).collect(), names }
    }

    /// With the simulator's answers.
    pub fn simulated(scratch: &Scratch, scenario: &str) -> (Self, Value) {
        let (out, truth) = scratch.simulate(scenario, 1, &[]);
        let names = rows(&truth["taps"]).iter().map(|tap| tap["name"].as_str().unwrap());
        let points = names.map(|tap| (tap.to_owned(), out.with_extension(format!("{tap}.pcap")))).collect();
        (Self { points, names: out.with_extension("names.csv") }, truth)
    }

    pub fn analyze(&self) -> Command {
        let mut command = rocetap();
        command.arg("analyze").arg("--names").arg(&self.names);
        command.args(self.points.iter().map(|(name, file)| format!("--point={name}={}", file.display())));
        command
    }

    pub fn report(&self) -> Value {
        serde_json::from_str(&stdout(self.analyze().arg("--json").output().unwrap())).unwrap()
    }

    pub fn config(&self, settings: &str) -> PathBuf {
        let point =
            |(name, file): &(String, PathBuf)| format!("[[point]]\nname = {name:?}\nfiles = [{file:?}]\n");
        let (points, path) =
            (String::from_iter(self.points.iter().map(point)), self.names.with_extension("toml"));
        fs::write(&path, format!("{settings}\nnames_file = {:?}\n{points}", self.names)).unwrap();
        path
    }
}
