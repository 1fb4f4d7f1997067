//! The packets that each host carried, whether or not it lost any. A loss rate is measured against these.

use std::collections::BTreeSet;
use std::mem::take;

use rocetap_stats::PointStats;
use rocetap_track::{Endpoint, HostPair};

use crate::affected::HashMap;
use crate::blame::Subject;

#[derive(Clone, Copy, Default)]
struct Load {
    total: u64,
    /// Of about the last minute.
    recent: f64,
    /// Since its losses began, and not yet in a finding.
    unreported: u64,
}

impl Load {
    fn grown(self, packets: u64, is_losing: bool) -> Self {
        Self {
            total: self.total + packets,
            recent: self.recent + packets as f64,
            unreported: if is_losing { self.unreported + packets } else { 0 },
        }
    }
}

#[derive(Default)]
pub(super) struct Loads {
    hosts: HashMap<Endpoint, Load>,
    fabric: Load,
}

impl Loads {
    /// Adds the window that has just ended.
    pub fn update(&mut self, stats: &PointStats, losing: &BTreeSet<Endpoint>) {
        let (mut earlier, mut both_ends) = (take(&mut self.hosts), 0);
        self.hosts.reserve(earlier.len());
        for (host, total) in stats.data_packets_by_host() {
            // A host that has expired counts from zero again.
            let load = earlier.remove(&host).filter(|load| load.total <= total).unwrap_or_default();
            both_ends += total - load.total;
            self.hosts.insert(host, load.grown(total - load.total, losing.contains(&host)));
        }
        self.fabric = self.fabric.grown(both_ends / 2, !losing.is_empty());
    }

    pub fn fade(&mut self, kept: f64) {
        self.hosts.values_mut().chain([&mut self.fabric]).for_each(|load| load.recent *= kept);
    }

    pub fn host_count(&self) -> usize {
        self.hosts.len()
    }

    pub fn of_host(&self, host: Endpoint) -> f64 {
        self.hosts.get(&host).map_or(0.0, |load| load.recent)
    }

    pub fn of_fabric(&self) -> f64 {
        self.fabric.recent
    }

    /// How many of a pair's packets so far are recent, going by its hosts.
    pub fn estimate(&self, hosts: &HostPair, packets: u64) -> f64 {
        let loads = [hosts.src, hosts.dst].into_iter().filter_map(|host| self.hosts.get(&host));
        packets as f64 * loads.map(|load| load.recent / load.total.max(1) as f64).fold(0.0, f64::max)
    }

    /// 0 for a pair, whose evidence has its packets.
    pub fn take_unreported(&mut self, subject: Subject) -> u64 {
        match subject {
            Subject::Pair(_) => 0,
            Subject::Host(host) => self.hosts.get_mut(&host).map_or(0, |load| take(&mut load.unreported)),
            _ => take(&mut self.fabric.unreported),
        }
    }
}
