//! Puts a fault at a random part. The smaller the part, the more it must lose to be told.

use std::net::IpAddr;
use std::ops::Range;

use rand::Rng;
use rand_pcg::Pcg64Mcg;
use serde::Serialize;

use super::layout::{Nic, RAILS, SERVERS, SPINE_TAP, tap_name};
use crate::{Hop, RouteFault, host_address};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    Nic,
    Server,
    Switch,
    Rail,
    Hop,
}

/// The part at fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PartTruth {
    pub kind: PartKind,
    /// Such as `gpu-007 mlx5_3`, `gpu-007`, `leaf-2-3`, `rail-3` or `pod-2 -> spine`.
    pub name: String,
    /// Those of its NICs, in order; a hop has none.
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug)]
pub(super) struct Culprit {
    kind: PartKind,
    name: String,
    pub fault: RouteFault,
}

impl Culprit {
    pub fn truth(&self, ipv6: bool) -> PartTruth {
        let addresses = match &self.fault {
            RouteFault::EdgeLoss { hosts, .. } => {
                hosts.iter().map(|&host| host_address(host, ipv6)).collect()
            }
            RouteFault::HopLoss { .. } | RouteFault::HopQueue { .. } => Vec::new(),
        };
        PartTruth { kind: self.kind, name: self.name.clone(), addresses }
    }

    pub fn finding_kind(&self) -> &'static str {
        if matches!(self.fault, RouteFault::HopQueue { .. }) {
            "in_network_congestion"
        } else {
            "packet_loss"
        }
    }
}

pub(super) fn bad_nic(rng: &mut Pcg64Mcg) -> Culprit {
    let name = |nic: Nic| format!("{} {}", nic.server_name(), nic.device_name());
    lossy_edge(PartKind::Nic, name, 0.09..0.14, rng)
}

pub(super) fn bad_server(rng: &mut Pcg64Mcg) -> Culprit {
    lossy_edge(PartKind::Server, Nic::server_name, 0.04..0.1, rng)
}

pub(super) fn bad_leaf(rng: &mut Pcg64Mcg) -> Culprit {
    lossy_edge(PartKind::Switch, Nic::leaf_name, 0.02..0.05, rng)
}

pub(super) fn bad_rail(rng: &mut Pcg64Mcg) -> Culprit {
    lossy_edge(PartKind::Rail, Nic::rail_name, 0.01..0.03, rng)
}

pub(super) fn bad_hop(rng: &mut Pcg64Mcg) -> Culprit {
    let share = rng.random_range(0.003..0.02);
    faulty_hop(|hop| RouteFault::HopLoss { hop, share }, rng)
}

/// A step's burst offers a hop about 150 Gb/s.
pub(super) fn congested_hop(rng: &mut Pcg64Mcg) -> Culprit {
    let gbps = rng.random_range(70..=110);
    faulty_hop(|hop| RouteFault::HopQueue { hop, gbps }, rng)
}

/// The part is all the NICs to which `name_of` gives the same name as to a random one.
fn lossy_edge(kind: PartKind, name_of: fn(Nic) -> String, shares: Range<f64>, rng: &mut Pcg64Mcg) -> Culprit {
    let name = name_of(Nic { server: rng.random_range(0..SERVERS), rail: rng.random_range(0..RAILS) });
    let hosts = Nic::all().filter(|&nic| name_of(nic) == name).map(Nic::host).collect();
    Culprit { kind, name, fault: RouteFault::EdgeLoss { hosts, share: rng.random_range(shares) } }
}

fn faulty_hop(fault: impl FnOnce(Hop) -> RouteFault, rng: &mut Pcg64Mcg) -> Culprit {
    let pod = rng.random_range(0..SPINE_TAP);
    let (from, to) = if rng.random() { (pod, SPINE_TAP) } else { (SPINE_TAP, pod) };
    let name = format!("{} -> {}", tap_name(from), tap_name(to));
    Culprit { kind: PartKind::Hop, name, fault: fault(Hop { from, to }) }
}
