//! NETCONF against a running appliance: by ncclient through sshd, and checked by yanglint.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;
mod controllers;
mod module;
mod sshd;
mod subsystem;
mod transport;
mod yanglint;

use std::path::{Path, PathBuf};

use appliance::Appliance;
use common::{Scratch, capture};

const TOKEN: &str = "sesame";

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// An appliance that has replayed a capture with losses.
struct Tap {
    appliance: Appliance,
    config: PathBuf,
    scratch: Scratch,
}

impl Tap {
    fn start() -> Self {
        let scratch = Scratch::new();
        std::fs::set_permissions(scratch.path(""), std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        scratch.file("token", TOKEN);
        scratch.file("names.csv", "address,host,job\n192.0.2.1,gpu<1>&]]>]]>,train\n");
        let config = scratch.file("config.toml", format!(
            "netconf_socket = 'netconf.sock'\ntoken_file = 'token'\nstate_file = 'mode.json'\nnames_file = 'names.csv'\n\
             qp_pairs = 1024\npoint = [{{ name = 'leaf', files = [{:?}] }}]\n",
            capture("write-loss.pcap")
        ));
        Self { appliance: Appliance::replay(&[&"--config", &config]), config, scratch }
    }

    /// After a kill, which leaves the socket's file behind.
    fn restart(&mut self) {
        self.appliance.signal(nix::sys::signal::Signal::SIGKILL);
        self.appliance.wait();
        self.appliance = Appliance::replay(&[&"--config", &self.config]);
    }
}
