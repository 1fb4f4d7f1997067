//! Whether each worker has a core to itself, near its ports.

use rocetap_appliance::config::{Config, Plan, Source};
use rocetap_appliance::host::{Directory, Host};

use super::report::Report;

pub fn check(host: &Host, config: &Config, plan: &Plan, report: &mut Report) {
    if config.cores.is_empty() {
        if config.sources().any(|source| matches!(source, Source::Pci { .. })) {
            report.warn(
                "cores",
                "the workers are not pinned",
                "set cores = [...] to isolated cores near the card",
            );
        }
        return;
    }
    let cpus = host.directory("/sys/devices/system/cpu");
    let cores = &config.cores[..plan.workers.min(config.cores.len())];
    let absent = listed(&config.cores, |core| !cpus.lists_cpu("online", core));
    if !absent.is_empty() {
        let remedy = format!("take cores from {}", cpus.text("online"));
        return report.fail("cores", format!("absent or offline: {absent}"), remedy);
    }
    let fact = format!("isolated, and one worker to a physical core: {}", listed(cores, |_| true));
    report.pass_unless("cores", fact, |report| check_isolation(&cpus, cores, report));
    check_nodes(host, cores, plan, report);
}

fn listed(cores: &[usize], keep: impl Fn(usize) -> bool) -> String {
    cores.iter().filter(|&&core| keep(core)).map(usize::to_string).collect::<Vec<_>>().join(",")
}

fn check_isolation(cpus: &Directory, cores: &[usize], report: &mut Report) {
    if cores.contains(&0) {
        report.warn("cores", "core 0 does the kernel's housekeeping", "give its worker another core");
    }
    let all = listed(cores, |core| core != 0);
    let shared = listed(cores, |core| core != 0 && !cpus.lists_cpu("isolated", core));
    if !shared.is_empty() {
        let remedy = format!("boot with isolcpus=managed_irq,domain,{all} nohz_full={all} rcu_nocbs={all}");
        report.warn("cores", format!("open to other tasks: {shared}"), remedy);
    }
    let doubled = listed(cores, |core| {
        let siblings = format!("cpu{core}/topology/thread_siblings_list");
        cores.iter().any(|&other| other != core && cpus.lists_cpu(&siblings, other))
    });
    if !doubled.is_empty() {
        let remedy = "take one CPU for each CORE of `lscpu -e`";
        report.warn("cores", format!("hyperthreads that share a physical core: {doubled}"), remedy);
    }
}

fn check_nodes(host: &Host, cores: &[usize], plan: &Plan, report: &mut Report) {
    for group in &plan.groups {
        let cores = cores.get(group.workers.clone()).unwrap_or_default();
        for source in &group.sources {
            let device = match source {
                Source::Pci { address, .. } => host.pci_device(address),
                Source::Interface(name) => host.interface(name).child("device"),
                Source::File(_) | Source::Virtual(_) => continue,
            };
            let Some(node) = device.numa_node() else { continue };
            match listed(cores, |core| !device.lists_cpu("local_cpulist", core)).as_str() {
                "" => report.pass("numa", format!("{source} and its workers are on node {node}")),
                far => report.warn(
                    "numa",
                    format!("{source} is on node {node}, and these of its workers' cores are not: {far}"),
                    format!("take its cores from {}", device.text("local_cpulist")),
                ),
            }
        }
    }
}
