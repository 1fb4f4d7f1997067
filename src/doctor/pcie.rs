//! Whether each card's PCIe link carries what its ports can receive.

use std::collections::BTreeMap;

use rocetap_appliance::config::{Config, Source};
use rocetap_appliance::host::{Directory, Host};

use super::report::Report;

/// An estimate of what is left for frames after TLP headers, descriptors and completions.
const PAYLOAD_SHARE: f64 = 0.85;

#[derive(Clone, Copy)]
struct Link {
    gigatransfers: f64,
    lanes: u32,
}

impl Link {
    /// `which` is `current` or `max`. Virtual functions and emulated devices have none.
    fn read(device: &Directory, which: &str) -> Option<Self> {
        let gigatransfers = device.text(&format!("{which}_link_speed")).split(' ').next()?.parse().ok()?;
        let lanes = device.read(&format!("{which}_link_width")).filter(|lanes| (1..=32).contains(lanes))?;
        Some(Self { gigatransfers, lanes })
    }

    fn gbps(self) -> f64 {
        let encoding = if self.gigatransfers < 8.0 { 8.0 / 10.0 } else { 128.0 / 130.0 };
        self.gigatransfers * f64::from(self.lanes) * encoding * PAYLOAD_SHARE
    }

    fn describe(self) -> String {
        format!("{} GT/s x{}", self.gigatransfers, self.lanes)
    }
}

pub fn check(host: &Host, config: &Config, report: &mut Report) {
    // By card, then by port, since points may share a port.
    let mut cards: BTreeMap<String, BTreeMap<String, Option<f64>>> = BTreeMap::new();
    for point in &config.points {
        for source in point.sources() {
            if let (Source::Pci { address, .. }, Some(card)) = (&source, source.card()) {
                let rate = cards.entry(card.into()).or_default().entry(address.clone()).or_default();
                *rate = rate.or(negotiated_gbps(&host.pci_device(address))).or(point.link_gbps);
            }
        }
    }
    for (card, ports) in &cards {
        if let Some(address) = ports.keys().next() {
            check_card(card, &host.pci_device(address), ports.values().copied().sum(), report);
        }
    }
}

/// Known only while the kernel has the port.
fn negotiated_gbps(device: &Directory) -> Option<f64> {
    device.interfaces().first()?.read::<u32>("speed").map(|mbps| f64::from(mbps) / 1e3)
}

fn check_card(card: &str, device: &Directory, needed_gbps: Option<f64>, report: &mut Report) {
    let Some(link) = Link::read(device, "current") else { return };
    let fact = format!("{card} has {}, about {:.0} Gb/s", link.describe(), link.gbps());
    let better_slot = Link::read(device, "max")
        .filter(|best| best.gbps() > link.gbps())
        .map(|best| format!("move the card to a slot with {}", best.describe()));
    match needed_gbps {
        Some(needed) if needed <= link.gbps() => {
            report.pass("pcie", format!("{fact}, for ports of {needed} Gb/s"))
        }
        Some(needed) => report.warn(
            "pcie",
            format!("{fact}, for ports of {needed} Gb/s"),
            better_slot.unwrap_or("spread the ports over more cards".into())
                + ", or cut frames at the mirror",
        ),
        None => {
            report.warn("pcie", format!("{fact}, for ports of unknown rate"), "give each point its link_gbps")
        }
    }
}
