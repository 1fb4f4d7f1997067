//! What `rocetap run` and `rocetap doctor` both need to know of the machine.
//!
//! It reads sysfs, procfs and the routes, and changes nothing. A file that is absent or unreadable is `None`
//! or empty.

mod memory;
mod routes;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs};

pub use memory::MemoryBudget;
pub use routes::ensure_unused;

/// The kernel's drivers that keep a device while DPDK uses it.
pub const SHARING_DRIVERS: [&str; 3] = ["mlx5_core", "mlx4_core", "mana"];

pub struct Host {
    root: PathBuf,
}

impl Host {
    /// Tests set `ROCETAP_SYSROOT` to a tree of their own.
    pub fn from_env() -> Self {
        Self { root: env::var_os("ROCETAP_SYSROOT").map_or("/".into(), PathBuf::from) }
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    pub fn directory(&self, path: &str) -> Directory {
        Directory(self.path(path))
    }

    pub fn pci_device(&self, address: &str) -> Directory {
        self.directory("/sys/bus/pci/devices").child(address)
    }

    pub fn interface(&self, name: &str) -> Directory {
        self.directory("/sys/class/net").child(name)
    }
}

pub struct Directory(PathBuf);

impl Directory {
    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    /// In the order of their names.
    pub fn children(&self, of: &str) -> Vec<Self> {
        let entries = fs::read_dir(self.0.join(of)).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        paths.into_iter().map(Self).collect()
    }

    pub fn read<T: FromStr>(&self, file: &str) -> Option<T> {
        fs::read_to_string(self.0.join(file)).ok()?.trim().parse().ok()
    }

    pub fn text(&self, file: &str) -> String {
        self.read(file).unwrap_or_default()
    }

    /// The last part of a symbolic link's target.
    pub fn link(&self, name: &str) -> Option<String> {
        fs::read_link(self.0.join(name)).ok().map(|target| Self(target).name())
    }

    /// Whether a list such as `0-3,8` holds the CPU.
    pub fn lists_cpu(&self, file: &str, cpu: usize) -> bool {
        self.text(file).split(',').any(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&cpu))
        })
    }

    /// Of a PCI device. The kernel says -1 where it has none.
    pub fn numa_node(&self) -> Option<u32> {
        self.read("numa_node")
    }

    /// Of a PCI device: whether it is a ConnectX with RoCE on, which may keep UDP port 4791 to itself.
    pub fn may_keep_roce(&self) -> bool {
        let mut ports = self.children("infiniband").into_iter().flat_map(|verbs| verbs.children("ports"));
        let speaks_roce_v2 = |port: Self| {
            let types = port.child("gid_attrs/types");
            types.children("").iter().any(|gid| types.text(&gid.name()) == "RoCE v2")
        };
        self.link("driver").as_deref() == Some("mlx5_core") && ports.any(speaks_roce_v2)
    }

    /// Of an interface.
    pub fn is_infiniband(&self) -> bool {
        const ARPHRD_INFINIBAND: u16 = 32;
        self.read("type") == Some(ARPHRD_INFINIBAND)
    }

    /// Of a PCI device. A virtio device has a level in between.
    pub fn interfaces(&self) -> Vec<Self> {
        let virtio = self.children("").into_iter().filter(|child| child.name().starts_with("virtio"));
        virtio.flat_map(|child| child.children("net")).chain(self.children("net")).collect()
    }
}
