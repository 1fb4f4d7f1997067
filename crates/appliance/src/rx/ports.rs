//! Starts DPDK, and opens and starts the ports of a plan.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rocetap_control::DESCRIPTOR_REMEDY;
use rocetap_dpdk::{Burst, Eal, EalOptions, Error, Memory, Port, PortOptions};

use super::{CaptureFile, Notices};
use crate::config::{Config, Group, Plan, Source};
use crate::supervisor::preflight::ensure_spare_descriptors;

const PRIVILEGE_REMEDY: &str = "run as root or with CAP_NET_RAW, CAP_NET_ADMIN and CAP_IPC_LOCK";
pub const HUGEPAGE_REMEDY: &str = "reserve more, as with `sysctl vm.nr_hugepages=1024`";

const DEVICE_DESCRIPTORS: u32 = 4096;
/// A worker on a kernel interface often shares its core, so it needs a deeper ring.
const INTERFACE_DESCRIPTORS: u32 = 32_768;
/// What fits the 8 MiB that an ordinary user may lock.
const UNPRIVILEGED_DESCRIPTORS: u32 = 7168;
/// What DPDK and its drivers allocate for themselves.
const BASE_MEBIBYTES: usize = 16;

pub fn start_eal(config: &Config, plan: &Plan) -> Result<Eal> {
    let sources =
        || plan.groups.iter().flat_map(|group| group.sources.iter().map(move |source| (group, source)));
    let pool_mebibytes = |(group, source): (&Group, &Source)| match source {
        Source::File(_) | Source::Interface(_) => options(config, group, 1).software_mebibytes(),
        // Whether the device spreads is not known yet, and untouched memory costs next to nothing.
        _ => [1, group.workers.len()]
            .map(|queues| options(config, group, queues).device_mebibytes())
            .iter()
            .sum(),
    };
    let memory = match config.uses_hugepages() {
        true => Memory::Hugepages,
        false => {
            Memory::Ordinary { mebibytes: BASE_MEBIBYTES + sources().map(pool_mebibytes).sum::<usize>() }
        }
    };
    let pci_devices = sources().filter_map(|(_, source)| match source {
        Source::Pci { address, arguments } => Some(format!("{address}{arguments}")),
        _ => None,
    });
    Eal::start(&EalOptions { memory, pci_devices: pci_devices.collect() })
        .map_err(|error| anyhow!("{error}; run `rocetap doctor` with the same configuration"))
}

/// Returns each group's ports.
pub fn start_ports<'eal>(
    eal: &'eal Eal,
    config: &Config,
    plan: &Plan,
    notices: &[Arc<Notices>],
) -> Result<Vec<Vec<Port<'eal>>>> {
    let ports = plan
        .groups
        .iter()
        .zip(notices)
        .map(|(group, notices)| start_group(eal, config, group, notices))
        .collect::<Result<Vec<_>>>()?;
    // What DPDK said on its way to success is of no use to anyone.
    eal.take_log();
    Ok(ports)
}

fn start_group<'eal>(
    eal: &'eal Eal,
    config: &Config,
    group: &Group,
    notices: &Arc<Notices>,
) -> Result<Vec<Port<'eal>>> {
    let opened = group
        .sources
        .iter()
        .map(|source| open(eal, config, group, source, notices).with_context(|| source.to_string()));
    let opened = opened.collect::<Result<Vec<_>>>()?;
    // Two drivers may send one hash to different queues, which would part the directions of a tap.
    let workers = group.workers.len();
    let device_spreads = !group.points.iter().any(|&point| config.points[point].is_tunnelled())
        && opened.iter().all(|port| port.can_spread(workers as u16) && port.driver() == opened[0].driver());
    let options = options(config, group, if device_spreads { workers } else { 1 });

    let mut started: Vec<Port> = Vec::new();
    for (source, mut port) in group.sources.iter().zip(opened) {
        let on_same_card =
            |(other, _): &(&Source, _)| source.card().is_some() && other.card() == source.card();
        let same_card = group.sources.iter().zip(&started).find(on_same_card).map(|(_, port)| port);
        let remedy = "try a lower mtu, fewer descriptors or fewer workers";
        port.start(&options, same_card)
            .map_err(|error| {
                let is_forbidden = error.to_string().contains("Operation not permitted");
                advice(config, if is_forbidden { PRIVILEGE_REMEDY } else { remedy })(error)
            })
            .with_context(|| source.to_string())?;
        started.push(port);
    }
    Ok(started)
}

fn advice(config: &Config, remedy: &str) -> impl Fn(Error) -> anyhow::Error {
    // DPDK keeps a descriptor for each hugepage.
    move |error| match config.uses_hugepages() && error.is_out_of_memory() {
        _ if error.to_string().contains("Couldn't get fd") || ensure_spare_descriptors().is_err() => {
            anyhow!("{error}; {DESCRIPTOR_REMEDY}")
        }
        true => anyhow!("{error} of hugepages; {HUGEPAGE_REMEDY}"),
        false => anyhow!("{error}; {remedy}"),
    }
}

fn options(config: &Config, group: &Group, queues: usize) -> PortOptions {
    let workers = group.workers.len();
    let passed_on = queues * group.bursts_to_pass_on(queues) * Burst::CAPACITY;
    PortOptions {
        queues: queues as u16,
        descriptors: config.descriptors.unwrap_or(DEVICE_DESCRIPTORS) as u16,
        mtu: config.mtu,
        threads: workers as u32 + 1,
        held_packets: (passed_on + 4 * queues * Burst::CAPACITY) as u32,
    }
}

fn open<'eal>(
    eal: &'eal Eal,
    config: &Config,
    group: &Group,
    source: &Source,
    notices: &Arc<Notices>,
) -> Result<Port<'eal>> {
    let advise = |remedy| advice(config, remedy);
    match source {
        Source::File(path) => {
            Port::replay(eal, Box::new(CaptureFile::open(path, notices.clone())?), &options(config, group, 1))
                .map_err(advise("use `rocetap analyze`"))
        }
        Source::Interface(name) => {
            ensure!(Port::interface_exists(name), "there is no such interface; take its name from `ip link`");
            ensure!(!name.contains([',', '=', '[']), "DPDK cannot take this name; rename the interface");
            Port::interface(eal, name, config.descriptors.unwrap_or(INTERFACE_DESCRIPTORS))
                .or_else(|error| match config.descriptors {
                    Some(_) => Err(error),
                    None => Port::interface(eal, name, UNPRIVILEGED_DESCRIPTORS),
                })
                .map_err(advice(config, &format!("set it up, and {PRIVILEGE_REMEDY}")))
        }
        Source::Pci { address, arguments } => Port::device(eal, &format!("{address}{arguments}"))
            .map_err(advise("install DPDK's driver for it (librte-net-*), and run `rocetap doctor`")),
        Source::Virtual(device) => Port::device(eal, device)
            .map_err(advise("check its arguments, and install its driver (librte-net-*)")),
    }
}
