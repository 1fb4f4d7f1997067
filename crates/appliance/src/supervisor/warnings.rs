//! The appliance's own warnings. Each is logged when it is first raised, and then stays in the report in its
//! latest wording, since the totals cover the whole run.

use std::collections::BTreeMap;

use rocetap_stats::{Warning, WarningKind};

use crate::config::Config;

/// What a warning is about. A port goes by its name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// With the position among the file's faults.
    File(String, usize),
    Drops(String),
    Mtu(String),
    RoceOn(String),
    Timestamps(String),
    Worker(usize),
    Point(usize),
}

pub struct Warnings<'a> {
    config: &'a Config,
    raised: BTreeMap<Topic, Warning>,
}

impl<'a> Warnings<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, raised: BTreeMap::new() }
    }

    pub fn raise(&mut self, topic: Topic, kind: WarningKind, point: usize, message: String) {
        let name = &self.config.points[point].name;
        if !self.raised.contains_key(&topic) {
            tracing::warn!("{name}: {message}");
        }
        self.raised.insert(topic, Warning { kind, point: Some(name.clone()), message });
    }

    pub fn all(&self) -> Vec<Warning> {
        self.raised.values().cloned().collect()
    }
}
