//! Checks that come before DPDK, whose own errors name neither cause nor remedy.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use rocetap_capture::Problem;
use rocetap_control::{DESCRIPTOR_REMEDY, is_out_of_descriptors};
use rocetap_dpdk::{allowed_cpus, pin_thread};
use rocetap_wire::LinkType;

use crate::config::{Config, Plan, Source};
use crate::host::{Host, MemoryBudget, SHARING_DRIVERS, ensure_unused};
use crate::rx::{CaptureFile, HUGEPAGE_REMEDY, Notices};

const ETHERNET_ONLY: &str = "live capture is for Ethernet; give what ibdump records to `rocetap analyze`";

pub fn check(config: &Config, plan: &Plan) -> Result<()> {
    for source in config.sources() {
        match &source {
            Source::File(path) => check_capture(path)?,
            Source::Pci { address, .. } => check_pci_device(address)?,
            Source::Interface(name) => check_interface(name)?,
            Source::Virtual(_) => {}
        }
    }
    ensure!(!config.uses_hugepages() || has_free_hugepages(), "no hugepages are free; {HUGEPAGE_REMEDY}");
    if let Some(memory) = MemoryBudget::of(&Host::from_env(), config, plan) {
        ensure!(memory.needed <= memory.available, "{memory}; {}", MemoryBudget::REMEDY);
    }
    // Only tried here: whoever can connect may take it that packets are being measured.
    listen(config.listen).map(drop)
}

/// SQLite and DPDK fail for lack of them without saying so.
pub fn ensure_spare_descriptors() -> Result<()> {
    const SPARE: usize = 8;
    let held: Result<Vec<_>, _> = (0..SPARE).map(|_| File::open("/dev/null")).collect();
    ensure!(
        !held.is_err_and(|error| is_out_of_descriptors(&error)),
        "too many open files; {DESCRIPTOR_REMEDY}"
    );
    Ok(())
}

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| {
        let remedy = if error.kind() == ErrorKind::AddrInUse { "stop what uses it, or " } else { "" };
        anyhow!("cannot listen on {address}: {error}; {remedy}choose another address with listen or --listen")
    })
}

/// Keeps the calling thread, and all that it starts, off the workers' cores where there are others.
pub fn leave_cores_to_workers(cores: &[usize]) -> Result<()> {
    let allowed = allowed_cpus()?;
    for &core in cores {
        pin_thread(&[core]).map_err(|_| {
            anyhow!("core {core} is absent or barred to this process; take cores from `lscpu -e`")
        })?;
    }
    let others: Vec<usize> = allowed.iter().copied().filter(|cpu| !cores.contains(cpu)).collect();
    Ok(pin_thread(if others.is_empty() { &allowed } else { &others })?)
}

/// A worker that waited on a pipe could not be stopped.
fn check_capture(path: &Path) -> Result<()> {
    let name = path.display();
    let is_regular = path != "-" && fs::metadata(path).map_or(true, |metadata| metadata.is_file());
    ensure!(
        is_regular,
        "{name}: is not a regular file; name a capture file, or pipe into `rocetap analyze -`"
    );
    if let Err(error) = CaptureFile::open(path, Notices::new(0).into()) {
        match error.problem {
            Problem::LinkType(number) if LinkType::from_pcap(number) == Some(LinkType::InfiniBand) => {
                bail!("{name}: holds InfiniBand, and {ETHERNET_ONLY}")
            }
            Problem::LinkType(number) if LinkType::from_pcap(number).is_some() => {
                bail!("{name}: has link type {number}, and DPDK replays only Ethernet; use `rocetap analyze`")
            }
            _ => return Err(error.into()),
        }
    }
    Ok(())
}

fn check_interface(name: &str) -> Result<()> {
    ensure!(
        !Host::from_env().interface(name).is_infiniband(),
        "{name} is an InfiniBand interface, and {ETHERNET_ONLY}"
    );
    Ok(())
}

fn check_pci_device(address: &str) -> Result<()> {
    const DPDKS_DRIVERS: [&str; 3] = ["vfio-pci", "igb_uio", "uio_pci_generic"];
    let device = Host::from_env().pci_device(address);
    ensure!(device.has("class"), "there is no PCI device {address}; take its address from `lspci -D`");
    let driver = device.link("driver").unwrap_or("no driver".into());
    let interfaces = device.interfaces();
    ensure!(
        interfaces.is_empty() || !interfaces.iter().all(|interface| interface.is_infiniband()),
        "{address} is in InfiniBand mode, and {ETHERNET_ONLY}"
    );
    if SHARING_DRIVERS.contains(&&*driver) {
        return ensure_unused(&device)
            .map_err(|error| anyhow!("{error:#}; name a port that the host does not use"));
    }
    ensure!(
        DPDKS_DRIVERS.contains(&&*driver),
        "PCI device {address} is bound to {driver}; run `rocetap-setup-host {address}`"
    );
    Ok(())
}

fn has_free_hugepages() -> bool {
    let sizes = fs::read_dir("/sys/kernel/mm/hugepages").into_iter().flatten().flatten();
    sizes
        .filter_map(|size| fs::read_to_string(size.path().join("free_hugepages")).ok())
        .any(|free| free.trim() != "0")
}
