//! scripts/setup-host on a made-up sysfs, with real routes in a network namespace of its own; and the two
//! commands that must refuse the same ports.

#[path = "../common/sysroot.rs"]
mod sysroot;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use sysroot::{Sysroot, device};

const PORT: &str = "0000:51:00.0";
const OTHER: &str = "0000:51:00.1";
const SAVED: &str = "etc/rocetap/host.conf";
const PAGES: &str = "sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages";

/// Stand-ins for the programs that would change the machine. `udevadm settle` plays the kernel's probe.
const PROGRAMS: [(&str, &str); 4] = [
    ("modprobe", "mkdir -p sys/module/mlx5_ib sys/module/ib_uverbs"),
    ("getent", "echo rocetap:x:$(id -g):"),
    ("devlink", r#"case $3 in show) echo "value $(cat roce)" ;; set) echo "$8" >roce ;; esac"#),
    (
        "udevadm",
        r#"device=sys/bus/pci/devices/$(cat sys/bus/pci/drivers_probe); driver=$(cat $device/driver_override)
           [ -e probe-fails ] || ln -sfn "$PWD/sys/bus/pci/drivers/${driver:-ice}" $device/driver"#,
    ),
];

fn host() -> Sysroot {
    let root = Sysroot::new();
    root.port(PORT, "ice", 7);
    root.port(OTHER, "ice", 8);
    root.interface(PORT, "tap0");
    fs::create_dir(root.path("sys/bus/pci/drivers/vfio-pci")).unwrap();
    for (name, body) in PROGRAMS {
        root.write(&format!("bin/{name}"), &format!("#!/bin/sh\n{body}"));
        fs::set_permissions(root.path(&format!("bin/{name}")), Permissions::from_mode(0o755)).unwrap();
    }
    root
}

fn set_up(root: &Sysroot, network: &str, arguments: &str) -> (Option<i32>, String) {
    run(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/setup-host"), root, network, arguments)
}

/// Runs the program where `tap0` is up, after `network`: arguments of `ip`, parted by semicolons.
fn run(program: &str, root: &Sysroot, network: &str, arguments: &str) -> (Option<i32>, String) {
    let commands = format!("link add tap0 up type veth peer name far; link set far up; {network}");
    root.write("network", &commands.replace("; ", "\n"));
    // Root needs no user namespace, and gets none in a chroot.
    let as_root = (!nix::unistd::geteuid().is_root()).then_some("--map-root-user");
    let output = Command::new("unshare")
        .args(as_root)
        .args(["--net", "sh", "-c", r#"ip -batch network || exit 99; exec "$@""#, "-"])
        .arg(program)
        .args(arguments.split_whitespace())
        .current_dir(root.path(""))
        .env("ROCETAP_SYSROOT", root.path(""))
        .env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", root.path("bin").display()))
        .output()
        .unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn succeeds(root: &Sysroot, arguments: &str) -> String {
    let (status, text) = set_up(root, "", arguments);
    assert_eq!(status, Some(0), "{text}");
    text
}

fn is_bound(root: &Sysroot, address: &str, driver: &str) -> bool {
    fs::read_link(root.path(&device(address, "driver"))).unwrap().ends_with(driver)
}

fn is_untouched(root: &Sysroot) -> bool {
    root.read("sys/bus/pci/drivers_probe").is_empty() && root.read(PAGES) == "0" && !root.path(SAVED).exists()
}

/// The harmless port comes first, and must be left alone too.
#[track_caller]
fn refuses(root: &Sysroot, network: &str, cause: &str) {
    let (status, text) = set_up(root, network, &format!("{OTHER} {PORT}"));
    assert!(status == Some(1) && text.contains(cause) && text.lines().count() == 1, "{network}: {text}");
    assert!(is_untouched(root));
}

#[test]
fn it_binds_once_restores_at_boot_and_releases() {
    let root = host();
    let planned = succeeds(&root, "--dry-run tap0");
    assert!(planned.contains("would bind 0000:51:00.0 to vfio-pci") && is_untouched(&root), "{planned}");

    succeeds(&root, "--hugepages 256 tap0");
    assert!(is_bound(&root, PORT, "vfio-pci") && is_bound(&root, OTHER, "ice"));
    assert_eq!(root.read("sys/bus/pci/drivers/ice/unbind"), PORT);
    assert_eq!(fs::metadata(root.path("dev/vfio/7")).unwrap().mode() & 0o777, 0o660);
    assert_eq!(succeeds(&root, "51:00.0"), "nothing to change\n");
    succeeds(&root, OTHER);

    root.bind(PORT, "ice");
    root.bind(OTHER, "ice");
    root.hugepages(1, 0, 0);
    succeeds(&root, "");
    assert!(is_bound(&root, PORT, "vfio-pci") && is_bound(&root, OTHER, "vfio-pci"));
    assert_eq!(root.read(PAGES), "128");

    succeeds(&root, &format!("--release {PORT}"));
    assert_eq!(succeeds(&root, ""), "nothing to change\n");
    assert!(is_bound(&root, PORT, "ice") && is_bound(&root, OTHER, "vfio-pci"));
}

/// Bonds and VLANs need kernel modules, so scripts/guest-test has those.
fn networks_with_a_route() -> [String; 7] {
    let bridged = "link add br0 up type bridge; link set tap0 master br0";
    [
        "address add 192.0.2.1/24 dev tap0",
        "address add 2001:db8::1/64 dev tap0 nodad",
        "route add default via fe80::1 dev tap0",
        "route add 198.51.100.0/24 dev tap0 table 7",
        "route add 198.51.100.0/24 nexthop dev lo nexthop dev tap0",
        &format!("{bridged}; route add 2001:db8::/64 dev br0"),
        &format!("{bridged}; link add link br0 name top up type macvlan; route add default dev top"),
    ]
    .map(|network| format!("link set lo up; {network}"))
}

#[test]
fn it_refuses_a_port_that_carries_a_route() {
    networks_with_a_route().iter().for_each(|network| refuses(&host(), network, "carries the route"));
}

/// The port stays with the kernel and needs no change, but its interface would stop receiving.
#[test]
fn the_script_the_doctor_and_run_all_refuse_an_mlx5_port_with_roce_off_and_a_route() {
    let root = host();
    root.bind(PORT, "mlx5_core");
    root.write("roce", "false");
    // The names file is read after the ports are checked, so `run` ends before it starts DPDK.
    root.write(
        "tap.toml",
        &format!("names_file = 'absent'\npoint = [{{ name = 'a', devices = ['{PORT}'] }}]"),
    );
    let commands = [("doctor", "FAIL  routes"), ("run", "rocetap: ")];
    let commands = &commands[..if cfg!(feature = "dpdk") { 2 } else { 1 }];
    let complaints = |network: &str, cause: &str| {
        let complains = |&&(command, start): &&(&str, &str)| {
            let (status, text) =
                run(env!("CARGO_BIN_EXE_rocetap"), &root, network, &format!("{command} --config tap.toml"));
            status == Some(1) && text.lines().any(|line| line.starts_with(start) && line.contains(cause))
        };
        commands.iter().filter(complains).count()
    };
    for network in networks_with_a_route() {
        refuses(&root, &network, "carries the route");
        assert_eq!(complaints(&network, "carries the route"), commands.len(), "{network}");
    }
    assert_eq!(complaints("link add tap01 up type bridge; address add 192.0.2.1/24 dev tap01", PORT), 0);
    fs::remove_dir_all(root.path(&device(PORT, "net/tap0"))).unwrap();
    assert_eq!(complaints("", "another network namespace"), commands.len());
}

#[test]
fn routes_of_other_interfaces_are_no_obstacle() {
    let network = "link add tap01 up type bridge; address add 192.0.2.1/24 dev tap01";
    let (status, text) = set_up(&host(), network, PORT);
    assert_eq!(status, Some(0), "{text}");
}

#[test]
fn it_refuses_what_vfio_cannot_take_or_what_it_cannot_see() {
    let with = |fault: &dyn Fn(&Sysroot), cause| {
        let root = host();
        fault(&root);
        refuses(&root, "", cause);
    };
    with(&|root| fs::remove_file(root.path(&device(PORT, "iommu_group"))).unwrap(), "has no IOMMU");
    with(&|root| root.port("0000:52:00.0", "nvme", 7), "shares its IOMMU group");
    with(&|root| root.write(&device(PORT, "class"), "0x010802"), "not a network device");
    with(&|root| root.write(&device(PORT, "sriov_numvfs"), "2"), "virtual functions");
    with(&|root| fs::remove_dir_all(root.path(&device(PORT, "net/tap0"))).unwrap(), "namespace");
}

#[test]
fn a_failed_bind_is_undone_and_not_remembered() {
    let root = host();
    root.write("probe-fails", "");
    let (status, text) = set_up(&root, "", PORT);
    assert!(status == Some(1) && text.contains("cannot bind"), "{text}");
    assert!(root.read(&device(PORT, "driver_override")).is_empty() && !root.path(SAVED).exists());
}

#[test]
fn an_mlx5_port_keeps_its_driver_and_loses_roce() {
    let root = host();
    root.bind(PORT, "mlx5_core");
    root.write("roce", "true");
    refuses(&root, "address add 192.0.2.1/24 dev tap0", "carries the route");
    succeeds(&root, PORT);
    assert!(root.read("roce") == "false" && is_bound(&root, PORT, "mlx5_core"));
    assert_eq!(succeeds(&root, PORT), "nothing to change\n");
}
