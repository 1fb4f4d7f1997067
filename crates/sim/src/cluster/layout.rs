//! Where each NIC is: its server, leaf, rail and rack, and the taps between it and another.
//!
//! ```text
//! NIC - leaf -[pod-a]- spine of pod a -[spine]- spine of pod b -[pod-b]- leaf - NIC
//! ```

use crate::Route;

pub(super) const PODS: u32 = 4;
pub(super) const RAILS: u32 = 8;
pub(super) const SERVERS: u32 = 128;
pub(super) const SPINES_PER_POD: u32 = 4;
/// The pods' taps come before it.
pub(super) const SPINE_TAP: usize = PODS as usize;
const SERVERS_PER_POD: u32 = SERVERS / PODS;
const SERVERS_PER_RACK: u32 = 4;

pub(super) fn pod_of(server: u32) -> u32 {
    server / SERVERS_PER_POD
}

pub(super) fn tap_name(tap: usize) -> String {
    if tap == SPINE_TAP { "spine".into() } else { format!("pod-{}", tap + 1) }
}

/// Both count from 0.
#[derive(Clone, Copy)]
pub(super) struct Nic {
    pub server: u32,
    pub rail: u32,
}

impl Nic {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..SERVERS).flat_map(|server| (0..RAILS).map(move |rail| Self { server, rail }))
    }

    /// The number whose address is 10.RAIL.POD.PORT, as the names count them.
    pub fn host(self) -> u32 {
        self.rail << 16 | (self.pod() + 1) << 8 | (self.server % SERVERS_PER_POD)
    }

    pub fn pod(self) -> u32 {
        pod_of(self.server)
    }

    pub fn leaf(self) -> u32 {
        self.pod() * RAILS + self.rail
    }

    /// `spine` picks one of each pod's spines. Two leaves of one pod have no route: servers cross rails
    /// inside themselves there.
    pub fn route_to(self, peer: Self, spine: u32) -> Route {
        if self.pod() == peer.pod() {
            return Route::default();
        }
        let spine_of = |nic: Self| PODS * RAILS + nic.pod() * SPINES_PER_POD + spine;
        Route {
            taps: vec![self.pod() as usize, SPINE_TAP, peer.pod() as usize],
            routers: vec![self.leaf(), spine_of(self), spine_of(peer), peer.leaf()],
        }
    }

    pub fn server_name(self) -> String {
        format!("gpu-{:03}", self.server + 1)
    }

    pub fn device_name(self) -> String {
        format!("mlx5_{}", self.rail)
    }

    pub fn rail_name(self) -> String {
        format!("rail-{}", self.rail)
    }

    pub fn leaf_name(self) -> String {
        format!("leaf-{}-{}", self.pod() + 1, self.rail)
    }

    pub fn port_name(self) -> String {
        format!("swp{}", self.server % SERVERS_PER_POD + 1)
    }

    pub fn rack_name(self) -> String {
        format!("rack-{:02}", self.server / SERVERS_PER_RACK + 1)
    }
}
