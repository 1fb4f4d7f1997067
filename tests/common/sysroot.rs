//! A made-up sysfs, procfs and /dev, laid out as the kernel does it.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use tempfile::TempDir;

pub struct Sysroot(TempDir);

impl Sysroot {
    /// Two NUMA nodes of four cores each, with no hugepages and no devices.
    pub fn new() -> Self {
        let root = Self(TempDir::new().unwrap());
        root.write("sys/bus/pci/drivers_probe", "");
        root.write("sys/devices/system/cpu/online", "0-7");
        root.hugepages(0, 0, 0);
        root.hugepages(1, 0, 0);
        root
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), format!("{text}\n")).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap().trim().to_owned()
    }

    pub fn link(&self, path: &str, to_directory: &str) {
        fs::create_dir_all(self.path(to_directory)).unwrap();
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        let _ = fs::remove_file(self.path(path));
        symlink(self.path(to_directory), self.path(path)).unwrap();
    }

    pub fn hugepages(&self, node: u32, reserved: u32, free: u32) {
        let directory = format!("sys/devices/system/node/node{node}/hugepages/hugepages-2048kB");
        self.write(&format!("{directory}/nr_hugepages"), &reserved.to_string());
        self.write(&format!("{directory}/free_hugepages"), &free.to_string());
    }

    /// An Intel port on node 1, in a PCIe 4 x16 slot.
    pub fn port(&self, address: &str, driver: &str, group: u32) {
        for (name, value) in [
            ("class", "0x020000"),
            ("vendor", "0x8086"),
            ("numa_node", "1"),
            ("local_cpulist", "4-7"),
            ("driver_override", "(null)"),
            ("current_link_speed", "16.0 GT/s PCIe"),
            ("max_link_speed", "16.0 GT/s PCIe"),
            ("current_link_width", "16"),
            ("max_link_width", "16"),
        ] {
            self.write(&device(address, name), value);
        }
        self.bind(address, driver);
        self.link(&device(address, "iommu_group"), &format!("sys/kernel/iommu_groups/{group}"));
        self.link(&format!("sys/kernel/iommu_groups/{group}/devices/{address}"), &device(address, ""));
        self.write(&format!("dev/vfio/{group}"), "");
    }

    pub fn bind(&self, address: &str, driver: &str) {
        self.link(&device(address, "driver"), &format!("sys/bus/pci/drivers/{driver}"));
    }

    pub fn interface(&self, address: &str, name: &str) {
        self.write(&device(address, &format!("net/{name}/operstate")), "up");
        self.link(&format!("sys/class/net/{name}/device"), &device(address, ""));
    }
}

pub fn device(address: &str, file: &str) -> String {
    format!("sys/bus/pci/devices/{address}/{file}")
}
