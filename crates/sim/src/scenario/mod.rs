//! Named fabrics with one fault or none. The seed picks the hosts that are hit, the sizes and the rates.

mod network;
mod set_up;
mod slowness;
mod stage;
mod storage;

use std::ops::Range;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use self::stage::{HOSTS, STORAGE_HOSTS, Stage};
use crate::fabric::US;
use crate::{Effect, Fabric, Protocol};

pub(crate) const ECN_BYTES: Range<u64> = 100_000..400_000;

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    stage: fn(&mut Stage),
    /// Of its storage traffic, if it has any.
    pub protocol: Protocol,
}

const fn scenario(name: &'static str, about: &'static str, stage: fn(&mut Stage)) -> Scenario {
    Scenario { name, about, stage, protocol: Protocol::Nvme }
}

impl Scenario {
    pub const ALL: [Self; 53] = [
        scenario("healthy", "Sends, writes, reads and atomics among eight hosts", network::healthy),
        scenario("ring-all-reduce", "A ring of eight hosts whose QPs all start at PSN 0", |stage| {
            stage.ring(2)
        }),
        scenario(
            "adaptive-routing",
            "Each packet takes a path of its own, and many arrive out of order",
            network::adaptive_routing,
        ),
        scenario(
            "adaptive-retransmission",
            "A path fails briefly, and its QP retries within microseconds",
            network::adaptive_retransmission,
        ),
        scenario("incast", "Many senders fill one receiver's queue", network::incast),
        scenario(
            "in-network-congestion",
            "Unrelated pairs collide on one path",
            network::in_network_congestion,
        ),
        scenario("lossy-link", "One host's link loses packets of long messages", network::lossy_link),
        scenario("lossy-fabric", "Every pair of 4 to 32 hosts loses packets alike", network::lossy_fabric),
        scenario("silent-loss", "One host's link loses lone packets, so no NAK tells", network::silent_loss),
        scenario("black-hole", "One host falls off the network", network::black_hole),
        scenario("bad-path", "One of a pair's four paths loses packets", network::bad_path),
        scenario("slow-receiver", "One host runs out of receive buffers", network::slow_receiver),
        scenario("fatal-nak", "One responder refuses a request", network::fatal_nak),
        scenario("pfc-storm", "One host keeps its link paused", network::pfc_storm),
        scenario("straggler", "One host of a ring sends slowly", slowness::straggler),
        scenario("capture-loss", "The mirror drops packets of a healthy fabric", network::capture_loss),
        scenario("healthy-storage", "Four NVMe hosts and four targets", Stage::storage),
        scenario("failover", "One target turns I/Os away to another path", storage::failover),
        scenario("slow-disk", "One target's disk is slow", storage::slow_disk),
        scenario("slow-host", "One NVMe host is slow to hand over write data", |stage| {
            stage.slow_storage("slow_compute", STORAGE_HOSTS, Effect::SlowMemory);
        }),
        scenario("slow-network", "One NVMe host's packets take a long way", storage::slow_network),
        scenario(
            "disk-slows-down",
            "The only target's disk turns slow after 40 seconds",
            storage::disk_slows_down,
        ),
        scenario("slow-tail", "The network holds up a few of one NVMe host's reads", storage::slow_tail),
        scenario(
            "spdk",
            "Commands name their memory in pieces, and writes are fused to compares",
            storage::spdk,
        ),
        scenario("idle-queues", "NVMe queues idle for many seconds, and end cleanly", storage::idle_queues),
        scenario("io-errors", "One target fails some commands", storage::io_errors),
        scenario("io-hang", "One target never completes some I/Os", storage::io_hang),
        scenario("keep-alive-hang", "One target never completes a Keep Alive", storage::keep_alive_hang),
        scenario(
            "connect-refused",
            "One target refuses a new host's Connect command",
            storage::connect_refused,
        ),
        scenario("rejected", "One host rejects a connection", set_up::rejected),
        scenario("unreachable", "A connection request is never answered", set_up::unreachable),
        scenario(
            "reconnect-storm",
            "One host connects and disconnects again and again",
            set_up::reconnect_storm,
        ),
        scenario(
            "job-restart",
            "Two requests cross, and many QPs end together and come back",
            set_up::job_restart,
        ),
        scenario("wrong-gid", "A new QP never gets a reply", set_up::wrong_gid),
        scenario("path-mtu", "One pair's path drops packets of over 1,024 bytes", set_up::path_mtu),
        scenario("mixed-mtu", "The two ends of a QP use different path MTUs", set_up::mixed_mtu),
        scenario(
            "misconfigured",
            "One host's DSCP, ECN or path MTU is not that of its peers",
            set_up::misconfigured,
        ),
        scenario("two-classes", "A small job has a DSCP and a path MTU of its own", set_up::two_classes),
        scenario("half-rate", "One host of a ring sends at half the rate", slowness::half_rate),
        scenario(
            "trained-down",
            "One host of an all-to-all sends and receives at half the rate",
            slowness::trained_down,
        ),
        scenario("slow-ingress", "One host of an all-to-all receives slowly", slowness::slow_ingress),
        scenario("slow-server", "The eight NICs of one server turn five times slower", slowness::slow_server),
        scenario("job-slows-down", "All 24 NICs of a job turn slower", slowness::job_slows_down),
        scenario("even-uplinks", "Four pairs spread their QPs over four routers", network::even_uplinks),
        scenario("crowded-uplink", "All QPs of the busiest pair hash to one router", network::crowded_uplink),
        scenario("iser-slow-disk", "One iSER target's disk is slow", storage::slow_disk)
            .speaking(Protocol::Iser),
        scenario("iser-slow-network", "One iSER host's packets take a long way", storage::slow_network)
            .speaking(Protocol::Iser),
        scenario("srp-slow-disk", "One SRP target's disk is slow", storage::slow_disk)
            .speaking(Protocol::Srp),
        scenario("srp-slow-network", "One SRP host's packets take a long way", storage::slow_network)
            .speaking(Protocol::Srp),
        scenario("nfs3-slow-disk", "One NFSv3 server's disk is slow", storage::slow_disk)
            .speaking(Protocol::Nfs3),
        scenario("nfs3-slow-network", "One NFSv3 client's packets take a long way", storage::slow_network)
            .speaking(Protocol::Nfs3),
        scenario("nfs4-slow-disk", "One NFSv4 server's disk is slow", storage::slow_disk)
            .speaking(Protocol::Nfs4),
        scenario("nfs4-slow-network", "One NFSv4 client's packets take a long way", storage::slow_network)
            .speaking(Protocol::Nfs4),
    ];

    /// The same fault with another storage protocol, for those that need nothing of NVMe's own.
    pub const fn speaking(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scenario| scenario.name == name)
    }

    pub fn fabric(&self, seed: u64) -> Fabric {
        let mut rng = Pcg64Mcg::seed_from_u64(seed.rotate_left(32) ^ 0x5ce7e);
        let mut fabric = Fabric::new(seed);
        fabric.network.link_gbps = 100 << rng.random_range(0..3);
        fabric.network.delay_ns = rng.random_range(2 * US..8 * US);
        let mut stage = Stage {
            fabric,
            cm: rng.random(),
            victim: rng.random_range(0..HOSTS),
            protocol: self.protocol,
            rng,
        };
        (self.stage)(&mut stage);
        stage.fabric
    }
}
