//! Whether the host itself needs a port. `scripts/setup-host` applies the same rules.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Directory;

#[derive(Deserialize)]
struct Interface {
    ifname: String,
    /// What a VLAN or the like stands on.
    link: Option<String>,
    /// The bond or bridge that it belongs to.
    master: Option<String>,
}

#[derive(Deserialize)]
struct Route {
    #[serde(default)]
    dst: String,
    dev: Option<String>,
    #[serde(default)]
    nexthops: Vec<Route>,
}

impl Route {
    fn leads_over(&self, interface: &str) -> bool {
        self.dev.as_deref() == Some(interface) || self.nexthops.iter().any(|hop| hop.leads_over(interface))
    }

    /// Any interface that is up has IPv6 link-local and multicast routes, so those say nothing.
    fn is_automatic(&self) -> bool {
        self.dst.starts_with("fe80:") || self.dst == "ff00::/8"
    }
}

fn ip<T: DeserializeOwned>(arguments: &str) -> Result<Vec<T>> {
    let output = Command::new("ip").arg("-json").args(arguments.split(' ')).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(serde_json::from_str(&String::from_utf8_lossy(&output.stdout))?)
}

/// The interfaces, then the bonds, bridges and VLANs that stand on them, at any height.
fn with_uppers(mut stack: Vec<String>, all: &[Interface]) -> Vec<String> {
    let mut next = 0;
    while let Some(lower) = stack.get(next).cloned() {
        for interface in all {
            let master = interface.master.as_ref().filter(|_| interface.ifname == lower);
            let child = (interface.link.as_ref() == Some(&lower)).then_some(&interface.ifname);
            stack.extend(master.or(child).filter(|upper| !stack.contains(upper)).cloned());
        }
        next += 1;
    }
    stack
}

/// For a PCI device that stays with its kernel driver. While DPDK has it, its interface receives no unicast.
/// The error says why capturing there could cut the host off.
pub fn ensure_unused(device: &Directory) -> Result<()> {
    let address = device.name();
    let own: Vec<_> = device.interfaces().iter().map(Directory::name).collect();
    if own.is_empty() {
        ensure!(
            !device.has("net"),
            "{address} is in another network namespace, whose routes are out of sight"
        );
        return Ok(());
    }
    let list = || -> Result<(Vec<Interface>, [Vec<Route>; 2])> {
        Ok((ip("link show")?, [ip("-4 route show table all")?, ip("-6 route show table all")?]))
    };
    let (interfaces, routes) =
        list().with_context(|| format!("iproute2 cannot tell whether {address} is in use"))?;
    for interface in with_uppers(own, &interfaces) {
        ensure!(interface != "ovs-system", "{address} belongs to Open vSwitch");
        if let Some(route) =
            routes.iter().flatten().find(|route| !route.is_automatic() && route.leads_over(&interface))
        {
            bail!("{address} carries the route to {} on {interface}, which capturing would cut", route.dst);
        }
    }
    Ok(())
}
