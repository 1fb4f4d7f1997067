//! Whether the workers' tables fit. They are filled at the start, and the kernel kills without a word.

use std::fmt;
use std::path::Path;

use rocetap_track::Settings;

use super::Host;
use crate::config::{Config, Plan};

/// Fitted to the resident size of `rocetap run`; a test holds them to it.
const PROCESS_MEBIBYTES: u64 = 60;
const TRACKER_MEBIBYTES: u64 = 300;
const QP_PAIR_BYTES: u64 = 390;
const HOST_PAIR_BYTES: u64 = 2250;

/// In MiB, and without hugepages.
pub struct MemoryBudget {
    pub needed: u64,
    pub available: u64,
    /// What would be available if nothing else ran.
    pub total: u64,
}

impl MemoryBudget {
    pub const REMEDY: &str = "lower qp_pairs or the number of workers, or add memory";

    /// `None` for files, whose tables grow as needed.
    pub fn of(host: &Host, config: &Config, plan: &Plan) -> Option<Self> {
        let meminfo = host.directory("/proc").text("meminfo");
        let mebibytes = |key: &str| {
            let value = meminfo.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"))?;
            Some(value.trim().parse::<u64>().ok()? >> 10)
        };
        let limit = cgroup_limit(host).map_or(u64::MAX, |bytes| bytes >> 20);
        let total = mebibytes("MemTotal:")?.saturating_sub(mebibytes("Hugetlb:").unwrap_or(0)).min(limit);
        let available = mebibytes("MemAvailable:")?.min(limit);
        (!config.replays_files()).then(|| Self { needed: needed_mebibytes(config, plan), available, total })
    }
}

impl fmt::Display for MemoryBudget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "the workers need about {} MiB of memory, and {} are available",
            self.needed, self.available
        )
    }
}

fn needed_mebibytes(config: &Config, plan: &Plan) -> u64 {
    let trackers: usize = plan.groups.iter().map(|group| group.workers.len() * group.points.len()).sum();
    let [qp_pairs, host_pairs] =
        [config.qp_pairs, config.qp_pairs.min(Settings::MAX_HOST_PAIRS)].map(u64::from);
    let tables = (qp_pairs * QP_PAIR_BYTES + host_pairs * HOST_PAIR_BYTES) >> 20;
    PROCESS_MEBIBYTES + trackers as u64 * (TRACKER_MEBIBYTES + tables)
}

/// The tightest of a container's or a unit's limits.
fn cgroup_limit(host: &Host) -> Option<u64> {
    let groups = host.directory("/proc/self").text("cgroup");
    let own = groups.lines().find_map(|line| line.strip_prefix("0::"))?;
    let limit =
        |group: &Path| host.directory(&format!("/sys/fs/cgroup{}", group.display())).read("memory.max");
    Path::new(own).ancestors().filter_map(limit).min()
}
