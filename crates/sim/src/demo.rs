//! An endless feed of training and storage traffic. It is a chain of episodes, each a fabric of its own
//! with one fault in the middle, so memory stays flat and a QP that failed comes back.

use std::net::IpAddr;
use std::ops::Range;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::fabric::{MS, US};
use crate::scenario::ECN_BYTES;
use crate::{
    Connection, Effect, Fabric, Fault, Frame, Op, Queue, Rules, Simulation, Tap, Verbs, Workload,
    host_address,
};

const EPISODE_NS: u64 = 30_000 * MS;
const FAULT_DURING: Range<u64> = 8_000 * MS..20_000 * MS;
const TRAINERS: Range<u32> = 0..12;
const NVME_HOSTS: Range<u32> = 0..4;
const TARGETS: Range<u32> = 100..104;

/// Each with the hosts that it may hit. `None` is an incast, which is traffic and not a fault.
const FAULTS: [(Option<Effect>, Range<u32>); 9] = [
    (Some(Effect::Loss(0.01)), NVME_HOSTS.end..TRAINERS.end),
    (Some(Effect::SlowDisk(2 * MS)), TARGETS),
    (None, TRAINERS),
    (Some(Effect::Throttle(15)), NVME_HOSTS.end..TRAINERS.end),
    (Some(Effect::SlowMemory(MS)), NVME_HOSTS),
    (Some(Effect::Loss(1.0)), NVME_HOSTS.end..TRAINERS.end),
    (Some(Effect::NotReady(0.5)), NVME_HOSTS.end..TRAINERS.end),
    (Some(Effect::Delay(MS)), TARGETS),
    (Some(Effect::PauseStorm(0.9)), NVME_HOSTS.end..TRAINERS.end),
];

/// About 25,000 frames per second of packet time. Tap 0 is at the compute hosts and sees everything;
/// tap 1 is at the NVMe targets. The caller paces the frames by their timestamps, which never step back.
pub struct Demo {
    seed: u64,
    episode: u64,
    simulation: Simulation,
    last_ns: u64,
}

impl Demo {
    /// `start_ns` is the instant, since 1970, at which the feed begins.
    pub fn new(seed: u64, start_ns: u64) -> Self {
        Self { seed, episode: 0, simulation: Simulation::new(episode(seed, 0, start_ns)), last_ns: start_ns }
    }

    /// Every host, with a name for its part.
    pub fn hosts() -> impl Iterator<Item = (IpAddr, String)> {
        let named = |part, hosts: Range<u32>| {
            hosts
                .zip(1..)
                .map(move |(host, number)| (host_address(host, false), format!("{part}-{number:02}")))
        };
        named("gpu", TRAINERS).chain(named("nvme", TARGETS))
    }

    pub fn next_frame(&mut self) -> Frame<&[u8]> {
        while !self.simulation.has_frame() {
            self.episode += 1;
            self.simulation = Simulation::new(episode(self.seed, self.episode, self.last_ns + MS));
        }
        let frame = self.simulation.next_frame().expect("the simulation has a frame");
        self.last_ns = frame.time_ns;
        frame
    }
}

fn episode(seed: u64, index: u64, epoch_ns: u64) -> Fabric {
    let seed = seed.rotate_left(32).wrapping_add(index);
    let mut rng = Pcg64Mcg::seed_from_u64(!seed);
    let mut fabric = Fabric { epoch_ns, keep_records: false, taps: Tap::both_ends(), ..Fabric::new(seed) };
    fabric.taps[1].hosts = TARGETS;
    let rules = Rules { timeout_exponent: 13, ..Rules::default() };
    let mut connect = |active, passive, start_ns, workload| {
        fabric.connections.push(Connection {
            start_ns,
            rules,
            cm: true,
            ..Connection::new(active, passive, workload)
        });
    };
    for host in TRAINERS {
        for (hop, op, bytes, gap_ns) in
            [(1, Op::Write, 256 << 10, 100 * MS), (5, Op::Send, 24 << 10, 50 * MS)]
        {
            let verbs = Verbs { think_ns: around(gap_ns), ..Verbs::new(op, EPISODE_NS / gap_ns, bytes) };
            connect(host, (host + hop) % TRAINERS.end, rng.random_range(0..gap_ns), Workload::from(verbs));
        }
    }
    for host in NVME_HOSTS {
        for target in TARGETS {
            let (gap_ns, queue) =
                (25 * MS, Queue { connect: true, depth: 1, blocks: 8..=96, ..Queue::new(1, 0) });
            let queue = Queue { commands: EPISODE_NS / gap_ns, think_ns: around(gap_ns), ..queue };
            connect(host, target, rng.random_range(0..gap_ns), queue.into());
        }
    }
    let (effect, among) = FAULTS[index as usize % FAULTS.len()].clone();
    let victim = rng.random_range(among);
    if let Some(effect) = effect {
        fabric.faults.push(Fault { effect, host: Some(victim), during: FAULT_DURING });
        return fabric;
    }
    // The receiver is the active end, which puts the compute tap behind the queue that marks.
    let gap_ns = 400 * MS;
    let bursts = Verbs::new(Op::Write, (FAULT_DURING.end - FAULT_DURING.start) / gap_ns, 1 << 20);
    for sender in TRAINERS.filter(|&host| host != victim) {
        let verbs = Verbs { think_ns: gap_ns..=gap_ns + US, ..bursts.clone() };
        connect(victim, sender, FAULT_DURING.start, Workload::Verbs([None, Some(verbs)]));
    }
    fabric.network.ecn_bytes = Some(ECN_BYTES);
    fabric
}

fn around(gap_ns: u64) -> std::ops::RangeInclusive<u64> {
    gap_ns * 9 / 10..=gap_ns * 11 / 10
}
