//! Whether there is enough memory, and enough hugepages on the nodes that need them.

use std::collections::BTreeMap;

use rocetap_appliance::config::{Config, Plan, Source};
use rocetap_appliance::host::{Directory, Host, MemoryBudget};

use super::report::Report;

const USUAL_DESCRIPTORS: u32 = 4096;
const BURST_BUFFERS: u64 = 64;
/// Buffers in a worker's cache and in its hands.
const SPARE_BUFFERS: u64 = 1024;
/// Framing, the mbuf's header and headroom, and rounding to whole KiB.
const BUFFER_OVERHEAD: u64 = 1400;
/// What DPDK and its drivers take for themselves.
const BASE_MEBIBYTES: u64 = 16;

/// `count` is `nr_hugepages` or `free_hugepages`; pages of every size add up.
fn mebibytes(host: &Host, node: Option<u32>, count: &str) -> u64 {
    let place = node.map_or("/sys/kernel/mm".into(), |node| format!("/sys/devices/system/node/node{node}"));
    let kibibytes = |size: &Directory| {
        let page: u64 = size.name().strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        page.checked_mul(size.read(count)?)
    };
    host.directory(&place).children("hugepages").iter().filter_map(kibibytes).sum::<u64>() / 1024
}

pub fn survey(host: &Host, report: &mut Report) {
    match mebibytes(host, None, "nr_hugepages") {
        0 => report.warn(
            "hugepages",
            "none are reserved, and a PCI port needs them",
            "rocetap-setup-host PORT",
        ),
        reserved => report.pass("hugepages", format!("{reserved} MiB are reserved")),
    }
}

pub fn check(host: &Host, config: &Config, plan: &Plan, report: &mut Report) {
    if let Some(memory) = MemoryBudget::of(host, config, plan) {
        let (fact, remedy) = (memory.to_string(), MemoryBudget::REMEDY);
        if memory.total < memory.needed {
            report.fail("memory", fact, remedy);
        } else if memory.available < memory.needed {
            report.warn("memory", fact, format!("unless it is rocetap that holds the rest: {remedy}"));
        } else {
            report.pass("memory", fact);
        }
    }
    if !config.uses_hugepages() {
        return report.pass("hugepages", "this configuration needs none");
    }
    for (node, (needed, port)) in needs(host, config, plan) {
        let (reserved, free) =
            (mebibytes(host, node, "nr_hugepages"), mebibytes(host, node, "free_hugepages"));
        let place = node.map_or("the host".into(), |node| format!("node {node}"));
        let fact = format!("{place} has {reserved} MiB, {free} free, and the ports need about {needed}");
        let wanted = (reserved.saturating_sub(free) + needed).next_multiple_of(1024);
        let remedy = match port {
            Some(port) => format!("rocetap-setup-host --hugepages {wanted} {port}"),
            None => format!("sysctl vm.nr_hugepages={}", wanted / 2),
        };
        if reserved < needed {
            report.fail("hugepages", fact, remedy);
        } else if free < needed {
            report.warn("hugepages", fact, format!("unless it is rocetap that holds them: {remedy}"));
        } else {
            report.pass("hugepages", fact);
        }
    }
}

/// For each node, the MiB that its ports take and the address of one of them.
fn needs(host: &Host, config: &Config, plan: &Plan) -> BTreeMap<Option<u32>, (u64, Option<String>)> {
    // Several drivers round a queue up so.
    let descriptors = u64::from(config.descriptors.unwrap_or(USUAL_DESCRIPTORS).next_power_of_two());
    let mut needs = BTreeMap::new();
    for group in &plan.groups {
        let workers = group.workers.len() as u64;
        let is_tunnelled = group.points.iter().any(|&point| config.points[point].is_tunnelled());
        let queues = if is_tunnelled { 1 } else { workers };
        let passed_on = group.bursts_to_pass_on(queues as usize) as u64 * BURST_BUFFERS;
        let buffers = queues * (descriptors + passed_on) + workers * SPARE_BUFFERS;
        for source in &group.sources {
            let port = matches!(source, Source::Pci { .. }).then(|| source.to_string());
            let node = port.as_ref().and_then(|address| host.pci_device(address).numa_node());
            let (needed, _) = needs.entry(node).or_insert((BASE_MEBIBYTES, port));
            *needed += (buffers * (u64::from(config.mtu) + BUFFER_OVERHEAD)).div_ceil(1 << 20);
        }
    }
    needs
}
