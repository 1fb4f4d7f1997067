//! A point: a place where traffic is tapped, and the ports that it arrives on.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use rocetap_stats::Side;
use rocetap_wire::{Endpoint, Outer};
use serde::Deserialize;

use super::within;

const MAX_PORTS: usize = 8;
const MAX_ERSPAN_SESSION: u16 = 1023;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Point {
    pub name: String,
    pub side: Option<Side>,
    #[serde(default)]
    pub devices: Vec<String>,
    #[serde(default)]
    pub interfaces: Vec<String>,
    #[serde(default)]
    pub files: Vec<PathBuf>,
    pub link_gbps: Option<f64>,
    #[serde(default)]
    pub tunnelled: bool,
    pub erspan_session: Option<u16>,
    pub erspan_tick_ns: Option<f64>,
    pub tunnel_source: Option<IpAddr>,
}

/// Which of its ports' frames a point takes. The default takes any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    source: Option<Endpoint>,
    erspan_session: Option<u16>,
}

impl Selector {
    /// `None` if it does not take the frame. Of several that do, the highest wins.
    #[inline]
    pub fn fit(&self, outer: &Outer) -> Option<(bool, bool)> {
        let fits = self.source.is_none_or(|source| outer.source == Some(source))
            && self.erspan_session.is_none_or(|session| outer.erspan_session == Some(session));
        fits.then_some((self.source.is_some(), self.erspan_session.is_some()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// `address` is in full and in lower case; `arguments` is empty or starts with a comma.
    Pci {
        address: String,
        arguments: String,
    },
    /// A DPDK virtual device, with its arguments.
    Virtual(String),
    Interface(String),
    File(PathBuf),
}

impl Source {
    fn device(text: &str) -> Self {
        let text = text.trim();
        let (name, arguments) = text.split_at(text.find(',').unwrap_or(text.len()));
        match pci_address(name) {
            Some(address) => Self::Pci { address, arguments: arguments.to_owned() },
            None => Self::Virtual(text.to_owned()),
        }
    }

    /// Whether a driver of DPDK's has it, and not the kernel or a file.
    pub fn is_device(&self) -> bool {
        matches!(self, Self::Pci { .. } | Self::Virtual(_))
    }

    /// The PCI address without its function, which the ports of one card share.
    pub fn card(&self) -> Option<&str> {
        match self {
            Self::Pci { address, .. } => address.split('.').next(),
            _ => None,
        }
    }
}

/// The port's name, without any driver arguments.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pci { address: name, .. } | Self::Interface(name) => f.write_str(name),
            Self::Virtual(device) => f.write_str(device.split(',').next().unwrap_or_default()),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// `lspci` leaves the domain out.
fn pci_address(text: &str) -> Option<String> {
    let (slot, function) = text.split_once('.')?;
    let hex = |digits| u32::from_str_radix(digits, 16).ok();
    let parts: Vec<u32> = slot.split(':').chain([function]).map(hex).collect::<Option<_>>()?;
    match parts[..] {
        [bus, device, function] => Some(format!("0000:{bus:02x}:{device:02x}.{function:x}")),
        [domain, bus, device, function] => Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")),
        _ => None,
    }
}

impl Point {
    /// The ports whose packets are merged by time, in a fixed order.
    pub fn sources(&self) -> Vec<Source> {
        let devices = self.devices.iter().map(|device| Source::device(device));
        let interfaces = self.interfaces.iter().map(|name| Source::Interface(name.trim().to_owned()));
        let mut sources: Vec<_> =
            devices.chain(interfaces).chain(self.files.iter().cloned().map(Source::File)).collect();
        sources.sort();
        sources
    }

    pub fn link_bps(&self) -> Option<u64> {
        self.link_gbps.map(|gbps| (gbps * 1e9).round() as u64)
    }

    pub fn erspan_tick_ps(&self) -> Option<u64> {
        self.erspan_tick_ns.map(|ns| (ns * 1e3).round() as u64)
    }

    pub fn selector(&self) -> Selector {
        Selector { source: self.tunnel_source.map(Endpoint::from), erspan_session: self.erspan_session }
    }

    /// Whether a NIC would hash on a tunnel's addresses and not on the hosts'.
    pub fn is_tunnelled(&self) -> bool {
        self.tunnelled || self.selector() != Selector::default() || self.erspan_tick_ns.is_some()
    }

    pub(super) fn validate(&self) -> Result<()> {
        rocetap_stats::Point::check_name(&self.name).map_err(anyhow::Error::msg)?;
        let kinds = [self.devices.len(), self.interfaces.len(), self.files.len()];
        ensure!(
            kinds.iter().filter(|&&ports| ports > 0).count() == 1,
            "give it exactly one of devices, interfaces and files"
        );
        let sources = self.sources();
        ensure!(sources.len() <= MAX_PORTS, "it has {} ports; the limit is {MAX_PORTS}", sources.len());
        for source in &sources {
            match source {
                Source::Virtual(device) if device.contains("rx_pcap=") => {
                    bail!("name the capture in files = [...], which keeps its timestamps and sees its end")
                }
                Source::Virtual(device) if !device.starts_with("net_") => bail!(
                    "{device:?} is neither a PCI address nor a virtual device (net_...); \
                     a kernel interface goes in interfaces = [...]"
                ),
                _ => {}
            }
        }
        within("link_gbps", self.link_gbps, 0.001..=1e5)?;
        within("erspan_tick_ns", self.erspan_tick_ns, 0.001..=1e6)?;
        within("erspan_session", self.erspan_session, 0..=MAX_ERSPAN_SESSION)
    }
}
