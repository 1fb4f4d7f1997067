//! What to simulate. Hosts are numbers from 0, and times are nanoseconds from the start of the run.

mod connection;
mod tap;
mod workload;

use std::ops::Range;
use std::sync::Arc;

use crate::{End, Finding, Plan, RouteFault};
pub use connection::{Answer, Connection, Recovery, Rules, Transport};
pub use tap::Tap;
pub use workload::{IoOp, Protocol, Queue, Verbs, Workload};

pub(crate) const US: u64 = 1_000;
pub(crate) const MS: u64 = 1_000_000;
/// 2026-01-01 00:00 UTC.
pub(crate) const EPOCH_NS: u64 = 1_767_225_600_000_000_000;

#[derive(Clone, Debug)]
pub struct Fabric {
    pub seed: u64,
    /// The instant, since 1970, at which the run starts.
    pub epoch_ns: u64,
    pub ipv6: bool,
    pub network: Network,
    pub connections: Vec<Connection>,
    /// A training job that posts on the first connections.
    pub job: Option<Arc<Plan>>,
    pub faults: Vec<Fault>,
    pub route_faults: Vec<RouteFault>,
    pub taps: Vec<Tap>,
    /// Whether the truth lists every message and I/O. Without that, memory does not grow with the run.
    pub keep_records: bool,
    /// Whether each tap's truth follows the flows. Without that it has no pairs, messages or I/Os and its totals
    /// say nothing, but a run with many taps is faster.
    pub follow_flows: bool,
    /// What a diagnosis should say; it is passed on to the truth.
    pub finding: Option<Finding>,
}

impl Fabric {
    /// A sound network with no traffic yet, and a perfect tap at the active ends.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            epoch_ns: EPOCH_NS,
            ipv6: false,
            network: Network::default(),
            connections: Vec::new(),
            job: None,
            faults: Vec::new(),
            route_faults: Vec::new(),
            taps: vec![Tap::at(End::Active)],
            keep_records: true,
            follow_flows: true,
            finding: None,
        }
    }

    /// The faults that act at `now` on traffic to or from one of `hosts`.
    pub(crate) fn faults_on<const N: usize>(
        &self,
        hosts: [u32; N],
        now: u64,
    ) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(move |fault| {
            fault.during.contains(&now) && fault.host.is_none_or(|host| hosts.contains(&host))
        })
    }
}

/// Each host has one link. Between the links lie several paths, chosen by the UDP source port.
#[derive(Clone, Debug)]
pub struct Network {
    pub link_gbps: u32,
    /// One way, with empty queues.
    pub delay_ns: u64,
    /// From a packet's arrival at a host until the NIC acts on it.
    pub nic_delay_ns: u64,
    pub paths: u32,
    /// Each path begins at a router of its own, whose MAC address the frames carry.
    pub is_routed: bool,
    /// The rate of each path; `None` where paths never queue.
    pub path_gbps: Option<u32>,
    /// The share of packets that take a detour of up to `detour_ns`.
    pub reordering: f64,
    pub detour_ns: u64,
    /// A queue drops what it cannot hold, unless there is PFC.
    pub buffer_bytes: u64,
    /// The queue lengths over which the chance of an ECN mark rises from 0 to 1.
    pub ecn_bytes: Option<Range<u64>>,
    /// The queue length at which senders are paused.
    pub pfc_bytes: Option<u64>,
}

impl Network {
    pub fn path_of(&self, udp_port: u16) -> u32 {
        u32::from(udp_port) % self.paths.max(1)
    }
}

impl Default for Network {
    fn default() -> Self {
        Self {
            link_gbps: 100,
            delay_ns: 5 * US,
            nic_delay_ns: 600,
            paths: 4,
            is_routed: false,
            path_gbps: None,
            reordering: 0.0,
            detour_ns: 3 * US,
            buffer_bytes: 64 << 20,
            ecn_bytes: None,
            pfc_bytes: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub effect: Effect,
    /// `None` for every host.
    pub host: Option<u32>,
    pub during: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// This share of the packets to and from the host vanishes between the two ends, before any tap of
    /// its route. CM is spared.
    Loss(f64),
    /// The same, on one path only.
    PathLoss { path: u32, share: f64 },
    /// Packets to and from the host take this much longer.
    Delay(u64),
    /// This share of the writes to the host holds up its link for so long.
    Stall { share: f64, ns: u64 },
    /// Packets to and from the host vanish if their payload is larger.
    Mtu(u16),
    /// The host sends with this DSCP and ECN field.
    Class(u8),
    /// The host sends no faster than this many Gb/s.
    Throttle(u32),
    /// Its peers are held to this many Gb/s when they send to it.
    Backpressure(u32),
    /// The host has no receive buffer for this share of the attempts that need one.
    NotReady(f64),
    /// The host pauses its link for this share of the time.
    PauseStorm(f64),
    /// The target's disk takes this much longer.
    SlowDisk(u64),
    /// The host takes this long to answer a READ request.
    SlowMemory(u64),
}
