//! Whether each port exists, and is bound so that DPDK can use it.

use rocetap_appliance::config::{Config, Source};
use rocetap_appliance::host::{Directory, Host, SHARING_DRIVERS, ensure_unused};

use super::report::Report;

const IOMMU_REMEDY: &str = "enable VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on iommu=pt";
const MELLANOX: &str = "0x15b3";
const NETWORK_CLASS: &str = "0x02";
/// The drivers that VFIO tolerates on the other devices of a group.
const HARMLESS_DRIVERS: [&str; 3] = ["vfio-pci", "pci-stub", "pcieport"];

pub fn check(host: &Host, config: &Config, report: &mut Report) {
    for source in config.sources() {
        match &source {
            Source::Pci { address, .. } => check_device(&host.pci_device(address), report),
            Source::Interface(name) => check_interface(&host.interface(name), config.mtu, report),
            Source::File(_) | Source::Virtual(_) => {}
        }
    }
}

/// Lists the ports to choose from.
pub fn survey(host: &Host, report: &mut Report) {
    let devices = host.directory("/sys/bus/pci").children("devices");
    let ports: Vec<_> =
        devices.iter().filter(|device| device.text("class").starts_with(NETWORK_CLASS)).collect();
    if ports.is_empty() {
        report.warn("port", "there is no PCI network device", "capture with `rocetap run --interface NAME`");
    }
    for port in ports {
        let names =
            port.interfaces().into_iter().map(|of| format!("{} ({})", of.name(), of.text("operstate")));
        let driver = port.link("driver").unwrap_or("no driver".into());
        let node = port.numa_node().map(|node| format!("node {node}"));
        let facts: Vec<_> = names.chain([driver]).chain(node).collect();
        report.pass("port", format!("{}: {}", port.name(), facts.join(", ")));
    }
    match host.directory("/sys/kernel").children("iommu_groups").len() {
        0 => report.warn("iommu", "it is off, and every card but a ConnectX needs it", IOMMU_REMEDY),
        groups => report.pass("iommu", format!("it is on, with {groups} groups")),
    }
}

fn check_interface(interface: &Directory, wanted_mtu: u16, report: &mut Report) {
    const IFF_UP: u32 = 1;
    let name = interface.name();
    let flags = u32::from_str_radix(interface.text("flags").trim_start_matches("0x"), 16);
    match flags {
        Err(_) => {
            report.fail("port", format!("there is no interface {name}"), "take its name from `ip link`")
        }
        Ok(flags) if flags & IFF_UP == 0 => {
            report.warn("port", format!("{name} is down"), format!("ip link set {name} up"));
        }
        Ok(_) if interface.text("carrier") == "0" => {
            report.warn("port", format!("{name} has no link"), "check the cable and the mirror's port");
        }
        Ok(_) => report.pass("port", format!("{name} is up")),
    }
    match interface.read::<u32>("mtu") {
        Some(mtu) if mtu < wanted_mtu.into() => report.warn(
            "mtu",
            format!("{name} has an MTU of {mtu}, and drops longer frames"),
            format!(
                "ip link set {name} mtu {wanted_mtu}; or set mtu = {} if no frame is longer",
                mtu.max(1500)
            ),
        ),
        Some(mtu) => report.pass("mtu", format!("{name} has an MTU of {mtu}")),
        None => {}
    }
    if interface.child("device").may_keep_roce() {
        let fact = format!("{name} has RoCE on, and may keep UDP port 4791 to itself");
        report.warn("driver", fact, format!("rocetap-setup-host --hugepages 0 {name}"));
    }
}

fn check_device(device: &Directory, report: &mut Report) {
    let address = device.name();
    if !device.text("class").starts_with(NETWORK_CLASS) {
        let fact = format!("there is no network device at {address}");
        return report.fail("port", fact, "take its address from `lspci -D`, or from `ethtool -i INTERFACE`");
    }
    let driver = device.link("driver").unwrap_or("no driver".into());
    let bound = format!("{address} is bound to {driver}");
    let set_up = format!("rocetap-setup-host {address}");
    if SHARING_DRIVERS.contains(&&*driver) {
        match ensure_unused(device) {
            Ok(()) => report.pass("routes", format!("{address} carries none")),
            Err(error) => {
                report.fail("routes", format!("{error:#}"), "name a port that the host does not use")
            }
        }
    }
    match driver.as_str() {
        "mlx5_core" => report.pass_unless("driver", bound, |report| check_mlx5(device, report)),
        other if SHARING_DRIVERS.contains(&other) => report.pass("driver", bound),
        _ if device.text("vendor") == MELLANOX => report.fail(
            "driver",
            format!("{bound}, and DPDK reaches a ConnectX through mlx5_core"),
            format!("modprobe mlx5_core; rocetap-setup-host --release {address}; {set_up}"),
        ),
        "igb_uio" | "uio_pci_generic" => {
            report.warn("driver", format!("{bound}, which works only for root"), set_up);
        }
        other => {
            match other {
                "vfio-pci" => report.pass("driver", bound),
                _ => report.fail("driver", format!("{bound}, not to vfio-pci"), set_up),
            }
            check_iommu(device, report);
        }
    }
}

fn check_iommu(device: &Directory, report: &mut Report) {
    let address = device.name();
    let Some(group) = device.link("iommu_group") else {
        return report.fail("iommu", format!("{address} is behind no IOMMU"), IOMMU_REMEDY);
    };
    if device.text("iommu_group/name") == "vfio-noiommu" {
        let fact = format!("{address} is in VFIO's no-IOMMU mode, which works only for root");
        return report.warn("iommu", fact, IOMMU_REMEDY);
    }
    report.pass_unless("iommu", format!("{address} is in group {group}"), |report| {
        for other in device.children("iommu_group/devices").iter().filter(|other| other.name() != address) {
            if let Some(driver) = other.link("driver").filter(|driver| !HARMLESS_DRIVERS.contains(&&**driver))
            {
                report.fail(
                    "iommu",
                    format!("{address} shares group {group} with {}, which {driver} holds", other.name()),
                    format!(
                        "rocetap-setup-host {address} {}, or move the card to another slot",
                        other.name()
                    ),
                );
            }
        }
    });
}

fn check_mlx5(device: &Directory, report: &mut Report) {
    let address = device.name();
    if device.children("infiniband_verbs").is_empty() {
        report.fail("driver", format!("{address} has no verbs device"), "modprobe -a mlx5_ib ib_uverbs");
    }
    for port in device.children("infiniband").iter().flat_map(|verbs| verbs.children("ports")) {
        if port.text("link_layer") == "InfiniBand" {
            let remedy =
                format!("mstconfig -d {address} set LINK_TYPE_P1=ETH (P2 for the second port); reboot");
            report.fail("driver", format!("{address} is in InfiniBand mode"), remedy);
        }
    }
    if device.may_keep_roce() {
        let fact = format!("{address} has RoCE on, and may keep UDP port 4791 from DPDK");
        report.warn("driver", fact, format!("rocetap-setup-host {address}"));
    }
}
