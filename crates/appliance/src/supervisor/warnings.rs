//! The appliance's own warnings. Each is logged when it is first raised, and then stays, in its latest
//! wording, in the reports of the time that it bears on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::SystemTime;

use rocetap_stats::{SECOND_NS, Warning, WarningKind};

use crate::config::Config;

const NOTICED_WITHIN_NS: u64 = 2 * SECOND_NS;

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
    raised: BTreeMap<Topic, (Warning, Range<u64>)>,
}

impl<'a> Warnings<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self { config, raised: BTreeMap::new() }
    }

    pub fn raise(&mut self, topic: Topic, kind: WarningKind, point: usize, message: String) {
        let name = &self.config.points[point].name;
        let now_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let (start_ns, is_news) = match self.raised.get(&topic) {
            Some((earlier, time_ns)) => (time_ns.start, earlier.message != message),
            None => {
                tracing::warn!("{name}: {message}");
                // A file's time is not the host's.
                (if self.config.replays_files() { 0 } else { now_ns.saturating_sub(NOTICED_WITHIN_NS) }, true)
            }
        };
        let end_ns = match topic {
            Topic::RoceOn(_) => u64::MAX,
            _ if self.config.replays_files() => u64::MAX,
            // Its counts stand still.
            Topic::Drops(_) if !is_news => return,
            _ => now_ns + NOTICED_WITHIN_NS,
        };
        self.raised.insert(topic, (Warning { kind, point: Some(name.clone()), message }, start_ns..end_ns));
    }

    pub fn all(&self) -> Vec<(Warning, Range<u64>)> {
        self.raised.values().cloned().collect()
    }
}
