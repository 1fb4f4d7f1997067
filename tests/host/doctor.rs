//! `rocetap doctor` on a sound host, and on that host with one fault at a time.

#[path = "../common/sysroot.rs"]
mod sysroot;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use sysroot::{Sysroot, device};

const PORT: &str = "0000:51:00.0";
const OTHER: &str = "0000:51:00.1";
const CONFIG: &str = "etc/rocetap/rocetap.toml";

fn configure(root: &Sysroot, keys: &str, ports: &str) {
    root.write(CONFIG, &format!("{keys}\n[[point]]\nname = 'a'\nlink_gbps = 100\n{ports}"));
}

fn set_mode(root: &Sysroot, path: &str, mode: u32) {
    fs::set_permissions(root.path(path), Permissions::from_mode(mode)).unwrap();
}

fn set_memory(root: &Sysroot, total_mib: u64, available_mib: u64) {
    let [total, available] = [total_mib, available_mib].map(|mib| mib << 10);
    root.write(
        "proc/meminfo",
        &format!("MemTotal:  {total} kB\nMemAvailable:  {available} kB\nHugetlb:  1048576 kB\n"),
    );
}

/// The service's user owns no file, and is in the group of all.
fn sound_host() -> Sysroot {
    let root = Sysroot::new();
    root.port(PORT, "vfio-pci", 7);
    root.port(OTHER, "vfio-pci", 8);
    root.hugepages(1, 512, 512);
    set_memory(&root, 16_000, 12_000);
    root.write("sys/devices/system/cpu/isolated", "2,4-6");
    configure(&root, "cores = [4, 5]", "devices = ['51:00.0', '51:00.1']");
    let owner = fs::metadata(root.path("")).unwrap();
    root.write("etc/passwd", &format!("rocetap:x:{}:{}::/:/bin/false", owner.uid() + 1, owner.gid()));
    for path in ["", "etc", "etc/rocetap", CONFIG, "dev", "dev/vfio", "dev/vfio/7", "dev/vfio/8"] {
        set_mode(&root, path, 0o770);
    }
    root
}

fn doctor(root: &Sysroot) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rocetap"));
    let output = command.arg("doctor").env("ROCETAP_SYSROOT", root.path("")).output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

/// The fault gives exactly one problem, and the line below it has the remedy.
#[track_caller]
fn diagnoses(verdict: &str, remedy: &str, fault: impl Fn(&Sysroot)) {
    let root = sound_host();
    fault(&root);
    let (status, text) = doctor(&root);
    let problem: Vec<_> = text.lines().filter(|line| !line.starts_with("ok")).collect();
    assert!(problem.len() == 2 && problem[0].starts_with(verdict) && problem[1].contains(remedy), "{text}");
    assert_eq!(status, Some(verdict.starts_with("FAIL").into()), "{text}");
}

#[test]
fn a_sound_host_passes_every_check() {
    let (status, text) = doctor(&sound_host());
    assert_eq!(status, Some(0), "{text}");
    assert!(text.lines().all(|line| line.starts_with("ok")), "{text}");
    for topic in ["config", "driver", "iommu", "pcie", "memory", "hugepages", "cores", "numa", "access"] {
        assert!(text.contains(&format!("ok    {topic}")), "{topic}: {text}");
    }
}

#[test]
fn two_workers_need_more_than_a_gibibyte() {
    diagnoses("FAIL  memory", "qp_pairs", |root| set_memory(root, 2048, 900));
    diagnoses("warn  memory", "unless it is rocetap", |root| set_memory(root, 16_000, 1024));
    diagnoses("FAIL  memory", "qp_pairs", |root| {
        root.write("proc/self/cgroup", "0::/system.slice/tap.scope\n");
        root.write("sys/fs/cgroup/system.slice/tap.scope/memory.max", "max\n");
        root.write("sys/fs/cgroup/system.slice/memory.max", "1073741824\n");
    });
}

#[test]
fn binding_and_iommu() {
    diagnoses("FAIL  driver", "rocetap-setup-host 0000:51:00.0", |root| root.bind(PORT, "ice"));
    diagnoses("FAIL  driver", "modprobe mlx5_core", |root| root.write(&device(PORT, "vendor"), "0x15b3"));
    diagnoses("FAIL  port", "lspci", |root| root.write(&device(PORT, "class"), "0x010802"));
    diagnoses("FAIL  port", "ip link", |root| configure(root, "", "interfaces = ['eth9']"));
    diagnoses("FAIL  iommu", "intel_iommu=on", |root| {
        fs::remove_file(root.path(&device(PORT, "iommu_group"))).unwrap();
    });
    diagnoses("FAIL  iommu", "0000:51:00.2", |root| root.port("0000:51:00.2", "ice", 7));
}

#[test]
fn mlx5_stays_with_the_kernel_and_needs_roce_off() {
    diagnoses("FAIL  driver", "ib_uverbs", |root| root.bind(PORT, "mlx5_core"));
    diagnoses("warn  driver", "rocetap-setup-host", |root| {
        root.bind(PORT, "mlx5_core");
        root.write(&device(PORT, "infiniband_verbs/uverbs0/dev"), "231:192");
        root.write(&device(PORT, "infiniband/mlx5_0/ports/1/gid_attrs/types/1"), "RoCE v2");
        root.write("dev/infiniband/uverbs0", "");
        set_mode(root, "dev/infiniband", 0o755);
        set_mode(root, "dev/infiniband/uverbs0", 0o666);
    });
}

#[test]
fn an_interface_needs_a_large_mtu_and_roce_off() {
    let capture_on_eth0 = |root: &Sysroot, keys, mtu| {
        configure(root, keys, "interfaces = ['eth0']");
        root.interface(PORT, "eth0");
        root.write("sys/class/net/eth0/flags", "0x1003");
        root.write("sys/class/net/eth0/mtu", mtu);
    };
    diagnoses("warn  mtu", "ip link set eth0 mtu 4400", |root| capture_on_eth0(root, "", "1500"));
    diagnoses("warn  driver", "rocetap-setup-host --hugepages 0 eth0", |root| {
        capture_on_eth0(root, "mtu = 1500", "1500");
        root.bind(PORT, "mlx5_core");
        root.write(&device(PORT, "infiniband/mlx5_0/ports/1/gid_attrs/types/1"), "RoCE v2");
    });
}

#[test]
fn hugepages_count_only_on_the_node_of_the_port() {
    diagnoses("FAIL  hugepages", "--hugepages 1024", |root| {
        root.hugepages(0, 512, 512);
        root.hugepages(1, 16, 16);
    });
    diagnoses("warn  hugepages", "--hugepages 2048", |root| root.hugepages(1, 512, 0));
}

#[test]
fn the_ports_of_a_card_share_its_slot() {
    diagnoses("warn  pcie", "16 GT/s x16", |root| root.write(&device(PORT, "current_link_width"), "8"));
    diagnoses("warn  pcie", "more cards", |root| root.write(&device(OTHER, "net/eth1/speed"), "200000"));
}

#[test]
fn cores() {
    let on = |cores| move |root: &Sysroot| configure(root, cores, "devices = ['51:00.0']");
    diagnoses("FAIL  cores", "0-7", on("cores = [4, 8]"));
    diagnoses("warn  cores", "isolcpus=managed_irq,domain,4,7", on("cores = [4, 7]"));
    diagnoses("warn  cores", "set cores", on(""));
    diagnoses("warn  numa", "4-7", on("cores = [2, 4]"));
    diagnoses("warn  cores", "lscpu", |root| {
        root.write("sys/devices/system/cpu/cpu4/topology/thread_siblings_list", "4-5");
    });
}

#[test]
fn permissions_are_those_of_the_service() {
    let with = |root: &Sysroot, keys| configure(root, keys, "devices = ['net_null0']");
    diagnoses("FAIL  access", "rocetap-setup-host", |root| set_mode(root, "dev/vfio/7", 0o600));
    diagnoses("FAIL  access", "chown rocetap", |root| set_mode(root, CONFIG, 0o600));
    diagnoses("FAIL  access", "create it", |root| with(root, "token_file = '/etc/rocetap/token'"));
    diagnoses("FAIL  access", "install -d", |root| {
        with(root, "records.directory = '/etc/records'");
        set_mode(root, "etc", 0o750);
    });
}

#[test]
fn a_file_that_would_stop_the_start() {
    for (key, text, remedy) in [
        ("names_file", "address,host\nzzz,a\n", "correct it"),
        ("state_file", "", "correct it"),
        ("records.directory", "", "remove it"),
        ("netconf_socket", "", "remove it"),
    ] {
        diagnoses("FAIL  files", remedy, |root| {
            configure(root, &format!("cores = [4]\n{key} = '/etc/rocetap/it'"), "devices = ['51:00.0']");
            root.write("etc/rocetap/it", text);
            set_mode(root, "etc/rocetap/it", 0o770);
        });
    }
}

#[test]
fn a_certificate_near_its_end() {
    diagnoses("warn  server     the certificate expires", "replace", |root| {
        let keys = "cores = [4]\ntls = { cert_file = '/etc/tls.pem', key_file = '/etc/tls.pem' }";
        configure(root, keys, "devices = ['51:00.0']");
        let request = "req -x509 -newkey ed25519 -noenc -days 3 -subj /CN=tap -keyout -";
        let pem = Command::new("openssl").args(request.split(' ')).output().unwrap().stdout;
        root.write("etc/tls.pem", str::from_utf8(&pem).unwrap());
        set_mode(root, "etc/tls.pem", 0o660);
    });
}

#[test]
fn without_the_package_they_are_the_callers() {
    diagnoses("FAIL  access", "run as root", |root| {
        let owner = fs::metadata(root.path("")).unwrap().uid();
        root.write("etc/passwd", "");
        root.write("proc/self/status", &format!("Uid:\t{owner}\t{owner}\nGid:\t1\nGroups:\nCapEff:\t0000"));
        configure(root, "cores = [4]", "devices = ['51:00.0']");
    });
}

#[test]
fn with_no_usable_configuration_it_lists_the_ports() {
    let root = sound_host();
    root.bind(PORT, "ice");
    root.interface(PORT, "eth0");
    root.write(CONFIG, "");
    let (status, text) = doctor(&root);
    assert!(status == Some(1) && text.contains("there is no [[point]]"), "{text}");
    fs::remove_file(root.path(CONFIG)).unwrap();
    let (status, text) = doctor(&root);
    assert!(status == Some(0) && text.contains("0000:51:00.0: eth0 (up), ice, node 1"), "{text}");
}
