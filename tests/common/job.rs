//! A simulated NCCL job, and what the simulator knows of it.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use rocetap_sim::{Collective, JobScenario, MirrorFaults, Recorded};
use serde_json::Value;

use crate::common::{Frame, Scratch, analyze, rows, stdout};

pub struct Job {
    pub capture: PathBuf,
    pub names: PathBuf,
    pub truth: Value,
    scratch: Scratch,
}

impl Job {
    pub fn simulate(scenario: &str, seed: u64, ranks: u32) -> Self {
        let scratch = Scratch::new();
        let (capture, mut answers) = scratch.simulate(scenario, seed, &["--ranks", &ranks.to_string()]);
        Self { names: capture.with_extension("names.csv"), capture, truth: answers["job"].take(), scratch }
    }

    /// A sound ring of four servers, whose collectives are long enough to be timed.
    pub fn heavy_ring() -> Self {
        let job = rocetap_sim::Job {
            gpus_per_server: 1,
            channels: 2,
            link_gbps: 10,
            mtu: 4096,
            compute_ns: 2_000_000_000,
            collectives: vec![Collective { after: 1.0, bytes: 2 << 20 }],
            ..JobScenario::named("nccl-ring").unwrap().job_of(1, 4)
        };
        let (scratch, recorded) = (Scratch::new(), job.record(&MirrorFaults::default()));
        let frame = |it: Recorded| Frame { time_ns: it.time_ns, wire_len: it.wire_len as u32, data: it.data };
        let capture =
            scratch.pcap("job.pcap", &Vec::from_iter(recorded.recording.frames.into_iter().map(frame)));
        let names = scratch.file("names.csv", recorded.names_csv);
        Self { capture, names, truth: serde_json::to_value(recorded.job).unwrap(), scratch }
    }

    /// In the names file.
    pub fn rename(&self, old: &str, new: &str) {
        fs::write(&self.names, fs::read_to_string(&self.names).unwrap().replace(old, new)).unwrap();
    }

    pub fn text(&self) -> String {
        stdout(analyze(&[&self.capture, &"--names", &self.names]))
    }

    pub fn report_url(&self) -> String {
        let file = self.scratch.path("report.html");
        stdout(analyze(&[&self.capture, &"--names", &self.names, &"--html", &file]));
        format!("file://{}", file.display())
    }

    pub fn number(&self, key: &str) -> f64 {
        self.truth[key].as_f64().expect(key)
    }

    pub fn culprit(&self) -> &str {
        self.truth["culprit"]["server"].as_str().unwrap()
    }

    pub fn culprit_rank(&self) -> &Value {
        &self.truth["ranks"][self.truth["culprit"]["ranks"][0].as_u64().unwrap() as usize]
    }

    pub fn servers(&self) -> BTreeSet<&str> {
        rows(&self.truth["ranks"]).iter().map(server).collect()
    }

    /// The servers of its first ring, in the data's direction from `first` on.
    pub fn ring_from(&self, first: &str) -> Vec<&str> {
        let of_rank = |rank: &Value| server(&self.truth["ranks"][rank.as_u64().unwrap() as usize]);
        let mut ring = Vec::from_iter(rows(&self.truth["rings"][0]).iter().map(of_rank));
        ring.dedup();
        ring.truncate(self.servers().len());
        let start = ring.iter().position(|server| *server == first).expect(first);
        ring.rotate_left(start);
        ring
    }

    /// The servers of each connection's sender and receiver.
    pub fn links(&self) -> BTreeSet<(&str, &str)> {
        let at = |address: &Value| {
            server(rows(&self.truth["ranks"]).iter().find(|rank| rank["address"] == *address).unwrap())
        };
        rows(&self.truth["connections"]).iter().map(|it| (at(&it["sender"]), at(&it["receiver"]))).collect()
    }
}

fn server(rank: &Value) -> &str {
    rank["server"].as_str().unwrap()
}

/// The figure that a text begins with: in nanoseconds, in bytes a second, or as a share.
#[track_caller]
pub fn figure(text: &str) -> f64 {
    let text = text.trim_start_matches(['+', '≤', ' ']);
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').expect(text));
    let units =
        [("%", 0.01), (" ns", 1.0), (" µs", 1e3), (" ms", 1e6), (" s", 1e9), (" MB/s", 1e6), (" GB/s", 1e9)];
    let (_, factor) = units.into_iter().find(|(unit, _)| rest.starts_with(unit)).expect(text);
    number.parse::<f64>().expect(text) * factor
}

#[track_caller]
pub fn assert_near(text: &str, truth: f64, tolerance: f64) {
    assert!((figure(text) / truth - 1.0).abs() <= tolerance, "{text} is not within {tolerance} of {truth}");
}
