//! Named fabrics with one fault or none. The seed picks the hosts that are hit, the sizes and the rates.

use std::ops::Range;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rocetap_wire::Nak;

use crate::fabric::{MS, US};
use crate::{
    Connection, Effect, End, Fabric, Fault, Finding, IoOp, Nvme, Op, Recovery, Rules, Tap, Verbs, Workload,
};

const HOSTS: u32 = 8;
const NVME_HOSTS: Range<u32> = 0..4;
const TARGETS: Range<u32> = 4..8;
const KIB: u32 = 1024;
/// 67 ms, which no queue or pause here outlasts.
const PATIENT_TIMEOUT: u8 = 14;
pub(crate) const ECN_BYTES: Range<u64> = 100_000..400_000;

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    stage: fn(&mut Stage),
}

const fn scenario(name: &'static str, about: &'static str, stage: fn(&mut Stage)) -> Scenario {
    Scenario { name, about, stage }
}

impl Scenario {
    pub const ALL: [Self; 22] = [
        scenario("healthy", "Sends, writes, reads and atomics among eight hosts", healthy),
        scenario("ring-all-reduce", "A ring of eight hosts whose QPs all start at PSN 0", |stage| {
            stage.ring(2)
        }),
        scenario(
            "adaptive-routing",
            "Each packet takes a path of its own, and many arrive out of order",
            adaptive_routing,
        ),
        scenario(
            "adaptive-retransmission",
            "A path fails briefly, and its QP retries within microseconds",
            adaptive_retransmission,
        ),
        scenario("incast", "Many senders fill one receiver's queue", incast),
        scenario("in-network-congestion", "Unrelated pairs collide on one path", in_network_congestion),
        scenario("lossy-link", "One host's link loses packets of long messages", lossy_link),
        scenario("lossy-fabric", "Every pair of 4 to 32 hosts loses packets alike", lossy_fabric),
        scenario("silent-loss", "One host's link loses lone packets, so no NAK tells", silent_loss),
        scenario("black-hole", "One host falls off the network", black_hole),
        scenario("bad-path", "One of a pair's four paths loses packets", bad_path),
        scenario("slow-receiver", "One host runs out of receive buffers", slow_receiver),
        scenario("fatal-nak", "One responder refuses a request", fatal_nak),
        scenario("pfc-storm", "One host keeps its link paused", pfc_storm),
        scenario("straggler", "One host of a ring sends slowly", straggler),
        scenario("capture-loss", "The mirror drops packets of a healthy fabric", capture_loss),
        scenario("healthy-storage", "Four NVMe hosts and four targets", Stage::storage),
        scenario("failover", "One target turns I/Os away to another path", failover),
        scenario("slow-disk", "One target's disk is slow", |stage| {
            stage.slow_storage("slow_storage", TARGETS, Effect::SlowDisk);
        }),
        scenario("slow-host", "One NVMe host is slow to hand over write data", |stage| {
            stage.slow_storage("slow_compute", NVME_HOSTS, Effect::SlowMemory);
        }),
        scenario("slow-network", "One NVMe host's packets take a long way", |stage| {
            stage.slow_storage("slow_network", NVME_HOSTS, Effect::Delay);
        }),
        scenario("disk-slows-down", "The only target's disk turns slow after 40 seconds", disk_slows_down),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scenario| scenario.name == name)
    }

    pub fn fabric(&self, seed: u64) -> Fabric {
        let mut rng = Pcg64Mcg::seed_from_u64(seed.rotate_left(32) ^ 0x5ce7e);
        let mut fabric = Fabric::new(seed);
        fabric.network.link_gbps = 100 << rng.random_range(0..3);
        fabric.network.delay_ns = rng.random_range(2 * US..8 * US);
        let mut stage = Stage { fabric, cm: rng.random(), victim: rng.random_range(0..HOSTS), rng };
        (self.stage)(&mut stage);
        stage.fabric
    }
}

struct Stage {
    fabric: Fabric,
    rng: Pcg64Mcg,
    cm: bool,
    victim: u32,
}

impl Stage {
    fn connect(&mut self, active: u32, passive: u32, workload: impl Into<Workload>) -> &mut Connection {
        let start_ns = self.rng.random_range(0..20 * US);
        self.fabric.connections.push_mut(Connection {
            start_ns,
            cm: self.cm,
            ..Connection::new(active, passive, workload)
        })
    }

    /// Every host sends to two others and receives from two others.
    fn mesh(&mut self, verbs: &Verbs) {
        for host in 0..HOSTS {
            for hop in [1, 3] {
                self.connect(host, (host + hop) % HOSTS, verbs.clone());
            }
        }
    }

    /// Each host passes a chunk on when it has received one.
    fn ring(&mut self, channels: u32) {
        let chunk = self.rng.random_range(20..=40) * 4 * KIB;
        let steps = 2 * u64::from(HOSTS - 1) * u64::from(4 / channels);
        self.cm = false;
        for channel in 0..channels {
            for host in 0..HOSTS {
                let follows = Some((channel * HOSTS + (host + HOSTS - 1) % HOSTS) as usize);
                let verbs = Verbs { follows, immediates: 1.0, ..Verbs::new(Op::Write, steps, chunk) };
                self.connect(host, (host + 1) % HOSTS, verbs).start_psns = Some([0; 2]);
            }
        }
    }

    fn storage(&mut self) {
        let blocks = 16 << self.rng.random_range(0..3);
        let ops = [[IoOp::Read; 8].as_slice(), &[IoOp::Write; 8], &[IoOp::Flush]].concat();
        for host in NVME_HOSTS {
            for target in TARGETS {
                let admin = Nvme { connect: self.cm, depth: 1, think_ns: MS..=2 * MS, ..Nvme::new(0, 5) };
                let io =
                    Nvme { connect: self.cm, ops: ops.clone(), blocks: blocks..=blocks, ..Nvme::new(1, 80) };
                for queue in [admin, Nvme { think_ns: 50 * US..=400 * US, ..io }] {
                    self.connect(host, target, queue).rules.timeout_exponent = PATIENT_TIMEOUT;
                }
            }
        }
        self.fabric.taps = Tap::both_ends();
        self.fabric.taps[1].clock_offset_ns = self.rng.random_range(-7_200_000..7_200_000) * MS as i64;
    }

    fn slow_storage(&mut self, kind: &'static str, among: Range<u32>, effect: fn(u64) -> Effect) {
        self.storage();
        self.victim = self.rng.random_range(among);
        let delay = self.rng.random_range(MS / 2..3 * MS);
        self.strike(kind, effect(delay), 0);
    }

    fn long_writes(&mut self, messages: u64) -> Verbs {
        let bytes = self.rng.random_range(12..=24) * 4 * KIB;
        Verbs { depth: 4, think_ns: 0..=100 * US, ..Verbs::new(Op::Write, messages, bytes) }
    }

    fn strike(&mut self, kind: &'static str, effect: Effect, from_ns: u64) {
        self.fabric.faults.push(Fault { effect, host: Some(self.victim), during: from_ns..u64::MAX });
        self.expect(kind, [self.victim]);
    }

    fn expect(&mut self, kind: &'static str, hosts: impl IntoIterator<Item = u32>) {
        let hosts = hosts.into_iter().map(|host| crate::host_address(host, false)).collect();
        self.fabric.finding = Some(Finding { kind, hosts });
    }

    fn share(&mut self, range: Range<f64>) -> f64 {
        self.rng.random_range(range)
    }

    fn set_rules(&mut self, rules: Rules) {
        self.fabric.connections.iter_mut().for_each(|connection| connection.rules = rules);
    }

    /// ECN marks show only behind the queue that makes them.
    fn watch_congestion(&mut self) {
        self.fabric.network.ecn_bytes = Some(ECN_BYTES);
        self.fabric.taps = vec![Tap::at(End::Passive)];
    }

    fn shuffled_hosts(&mut self, count: u32) -> Vec<u32> {
        let mut hosts: Vec<_> = (0..count).collect();
        hosts.shuffle(&mut self.rng);
        hosts
    }

    /// A UDP source port that takes `path`; `index` tells the QPs of one path apart.
    fn ports_on(&self, path: u32, index: u32) -> Option<[u16; 2]> {
        Some([0xc000 + (path + index * self.fabric.network.paths) as u16; 2])
    }
}

fn healthy(stage: &mut Stage) {
    stage.mesh(&Verbs {
        ops: vec![Op::Write, Op::Write, Op::Write, Op::Read, Op::Read, Op::Send, Op::Atomic],
        bytes: KIB..=128 * KIB,
        depth: 2,
        think_ns: 20 * US..=200 * US,
        ..Verbs::new(Op::Write, 40, 0)
    });
}

fn adaptive_routing(stage: &mut Stage) {
    healthy(stage);
    stage.set_rules(Rules { recovery: Recovery::AnyOrder, sprays: true, ..Rules::default() });
    stage.fabric.network.reordering = 1.0;
    stage.fabric.network.detour_ns = stage.rng.random_range(US..30 * US);
    stage.fabric.taps = vec![Tap::at(End::BOTH[stage.rng.random_range(0..2)])];
}

fn adaptive_retransmission(stage: &mut Stage) {
    let (hosts, paths) = (stage.shuffled_hosts(HOSTS), stage.fabric.network.paths);
    let verbs = Verbs { depth: 1, think_ns: 50 * US..=150 * US, ..stage.long_writes(25) };
    for pair in hosts.chunks_exact(2) {
        for path in 0..paths {
            stage.connect(pair[0], pair[1], verbs.clone()).udp_ports = stage.ports_on(path, path);
        }
    }
    let first_timeout_ns = Some(stage.rng.random_range(64 * US..256 * US));
    stage.set_rules(Rules { first_timeout_ns, timeout_exponent: 18, ..Rules::default() });
    let effect = Effect::PathLoss { path: stage.rng.random_range(0..paths), share: 1.0 };
    let during = MS..stage.rng.random_range(10 * MS..200 * MS);
    stage.fabric.faults.push(Fault { effect, host: Some(hosts[1]), during });
}

fn incast(stage: &mut Stage) {
    let hosts = stage.shuffled_hosts(16);
    let (senders, peers) = hosts[1..].split_at(stage.rng.random_range(6..=11));
    for &sender in senders {
        stage.connect(sender, hosts[0], Verbs { depth: 2, ..Verbs::new(Op::Write, 16, 256 * KIB) });
    }
    for pair in peers.chunks_exact(2) {
        stage.connect(pair[0], pair[1], Verbs::new(Op::Write, 16, 256 * KIB));
    }
    stage.watch_congestion();
    stage.expect("incast", [hosts[0]]);
}

fn in_network_congestion(stage: &mut Stage) {
    let (hosts, colliding) = (stage.shuffled_hosts(16), stage.rng.random_range(4..=6));
    stage.fabric.network.paths = 8;
    stage.fabric.network.path_gbps = Some(stage.fabric.network.link_gbps);
    for (index, pair) in (0..).zip(hosts.chunks_exact(2)) {
        let (path, depth) = if index < colliding { (0, 2) } else { (index, 1) };
        let verbs = Verbs { depth, ..Verbs::new(Op::Write, 24, 256 * KIB) };
        stage.connect(pair[0], pair[1], verbs).udp_ports = stage.ports_on(path, index);
    }
    stage.watch_congestion();
    stage.expect("in_network_congestion", hosts.into_iter().take(2 * colliding as usize));
}

fn lossy_link(stage: &mut Stage) {
    let (verbs, share) = (stage.long_writes(40), stage.share(0.008..0.025));
    stage.mesh(&verbs);
    stage.fabric.taps = vec![Tap::at(End::BOTH[stage.rng.random_range(0..2)])];
    stage.strike("packet_loss", Effect::Loss(share), 0);
}

fn lossy_fabric(stage: &mut Stage) {
    let (hosts, share) = (stage.rng.random_range(4..=32), stage.share(0.003..0.01));
    let verbs = stage.long_writes((1000 / (hosts * (hosts - 1))).max(1).into());
    for (src, dst) in
        (0..hosts * hosts).map(|pair| (pair / hosts, pair % hosts)).filter(|(src, dst)| src != dst)
    {
        stage.connect(src, dst, verbs.clone());
    }
    stage.fabric.faults.push(Fault { effect: Effect::Loss(share), host: None, during: 0..u64::MAX });
    stage.expect("packet_loss", []);
}

fn failover(stage: &mut Stage) {
    stage.storage();
    let target = stage.rng.random_range(TARGETS);
    for connection in stage.fabric.connections.iter_mut().filter(|connection| connection.passive == target) {
        if let Workload::Nvme(queue) = &mut connection.workload {
            queue.failovers = 0.7;
        }
    }
}

fn silent_loss(stage: &mut Stage) {
    let (bytes, share) = (stage.rng.random_range(64..=4 * KIB), stage.share(0.015..0.04));
    stage.mesh(&Verbs { think_ns: 0..=50 * US, ..Verbs::new(Op::Write, 250, bytes) });
    stage.strike("silent_loss", Effect::Loss(share), 0);
}

fn black_hole(stage: &mut Stage) {
    let (verbs, from_ns) = (stage.long_writes(30), stage.rng.random_range(MS..3 * MS));
    stage.mesh(&Verbs { depth: 1, think_ns: 150 * US..=250 * US, ..verbs });
    let timeout_exponent = stage.rng.random_range(10..=PATIENT_TIMEOUT);
    stage.set_rules(Rules { timeout_exponent, ..Rules::default() });
    stage.strike("black_hole", Effect::Loss(1.0), from_ns);
}

fn bad_path(stage: &mut Stage) {
    let (hosts, verbs, paths) =
        (stage.shuffled_hosts(HOSTS), stage.long_writes(20), stage.fabric.network.paths);
    for pair in hosts.chunks_exact(2) {
        for qp in 0..2 * paths {
            stage.connect(pair[0], pair[1], verbs.clone()).udp_ports = stage.ports_on(qp % paths, qp);
        }
    }
    let effect = Effect::PathLoss { path: stage.rng.random_range(0..paths), share: stage.share(0.03..0.06) };
    stage.victim = hosts[1];
    stage.strike("bad_path", effect, 0);
    stage.expect("bad_path", [hosts[0], hosts[1]]);
}

fn slow_receiver(stage: &mut Stage) {
    let (share, nak_after_rnr) = (stage.share(0.3..0.6), stage.rng.random());
    let verbs =
        Verbs { bytes: KIB..=32 * KIB, depth: 2, think_ns: 0..=50 * US, ..Verbs::new(Op::Send, 60, 0) };
    stage.mesh(&verbs);
    stage.set_rules(Rules { nak_after_rnr, ..Rules::default() });
    stage.strike("receiver_not_ready", Effect::NotReady(share), 0);
}

fn fatal_nak(stage: &mut Stage) {
    let (verbs, requester) = (stage.long_writes(20), (stage.victim + 2) % HOSTS);
    stage.mesh(&verbs);
    let nak = [Nak::InvalidRequest, Nak::RemoteAccess, Nak::RemoteOperation][stage.rng.random_range(0..3)];
    let refused = Some((stage.rng.random_range(5..15), nak));
    stage.connect(requester, stage.victim, Verbs { refused, ..verbs });
    stage.expect("fatal_nak", [requester, stage.victim]);
}

fn pfc_storm(stage: &mut Stage) {
    let (verbs, share) = (stage.long_writes(30), stage.share(0.8..0.95));
    stage.mesh(&Verbs { depth: 1, think_ns: 2 * MS..=4 * MS, ..verbs });
    stage.set_rules(Rules { timeout_exponent: PATIENT_TIMEOUT, ..Rules::default() });
    stage.fabric.network.pfc_bytes = Some(3 << 20);
    stage.strike("pfc_storm", Effect::PauseStorm(share), 10 * MS);
}

fn straggler(stage: &mut Stage) {
    stage.ring(1);
    let gbps = stage.fabric.network.link_gbps / stage.rng.random_range(4..=10);
    stage.strike("straggler", Effect::Throttle(gbps), 0);
}

fn capture_loss(stage: &mut Stage) {
    healthy(stage);
    stage.fabric.taps[0].drops = stage.share(0.01..0.04);
    stage.fabric.taps[0].bursts = stage.share(0.0..0.001);
    stage.expect("capture_loss", []);
}

/// One host and one target have no peers, so only their past shows the change.
fn disk_slows_down(stage: &mut Stage) {
    let queue = Nvme { connect: stage.cm, depth: 1, think_ns: 50 * MS..=70 * MS, ..Nvme::new(1, 900) };
    stage.victim = stage.rng.random_range(TARGETS);
    stage.connect(0, stage.victim, queue).rules.timeout_exponent = PATIENT_TIMEOUT;
    stage.fabric.taps = Tap::both_ends();
    let delay = stage.rng.random_range(MS / 2..3 * MS);
    stage.strike("slow_storage", Effect::SlowDisk(delay), 40_000 * MS);
}
