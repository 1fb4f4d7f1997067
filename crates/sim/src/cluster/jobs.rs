//! Which servers work together, and what their NICs send.

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_pcg::Pcg64Mcg;

use super::layout::{Nic, PODS, RAILS, SERVERS, SPINES_PER_POD, pod_of};
use crate::fabric::MS;
use crate::{Connection, Op, Rules, Verbs};

const JOBS: [(&str, usize); 5] =
    [("train-a", 48), ("train-b", 32), ("train-c", 24), ("train-d", 16), ("train-e", 8)];
/// The fewest peers in other pods that a NIC sends to, and that it receives from. With fewer, its fault
/// could as well be its peers'.
const FAR_PEERS: usize = 3;
const STEPS: u64 = 6;
/// Long enough for the taps' clocks to drift apart by tens of microseconds in a run.
const STEP_NS: u64 = 100 * MS;
/// Each QP posts its message within this time of a step's start.
const BURST_NS: u64 = MS;

#[derive(Clone, Debug)]
pub(super) struct Job {
    pub name: &'static str,
    /// In the order of its ring.
    pub servers: Vec<u32>,
}

/// Each server is in one job.
pub(super) fn place(rng: &mut Pcg64Mcg) -> Vec<Job> {
    loop {
        let mut servers: Vec<u32> = (0..SERVERS).collect();
        servers.shuffle(rng);
        let jobs = JOBS.map(|(name, size)| Job { name, servers: servers.drain(..size).collect() });
        if jobs.iter().all(|job| (0..PODS).all(|pod| job.outside(pod).len() >= FAR_PEERS)) {
            return jobs.into();
        }
    }
}

impl Job {
    /// Every rail carries the same pattern, and each server has one more QP from one rail to another.
    pub fn connections(&self, rng: &mut Pcg64Mcg) -> Vec<Connection> {
        let mut connections = Vec::new();
        for (sender, receiver) in self.pattern(rng) {
            for rail in 0..RAILS {
                connections.push(connect(Nic { server: sender, rail }, Nic { server: receiver, rail }, rng));
            }
        }
        for &server in &self.servers {
            let Some(&peer) = self.outside(pod_of(server)).choose(rng) else { continue };
            let rail = rng.random_range(0..RAILS);
            let other_rail = (rail + rng.random_range(1..RAILS)) % RAILS;
            connections.push(connect(Nic { server, rail }, Nic { server: peer, rail: other_rail }, rng));
        }
        connections
    }

    fn outside(&self, pod: u32) -> Vec<u32> {
        self.servers.iter().copied().filter(|&server| pod_of(server) != pod).collect()
    }

    /// Senders and receivers: a ring, and chords until every server has its far peers in both roles.
    fn pattern(&self, rng: &mut Pcg64Mcg) -> Vec<(u32, u32)> {
        let next = self.servers.iter().copied().cycle().skip(1);
        let mut pairs: Vec<_> = self.servers.iter().copied().zip(next).collect();
        self.add_far_receivers(&mut pairs, rng);
        // Turned round, the same adds far senders.
        pairs.iter_mut().for_each(|pair| *pair = (pair.1, pair.0));
        self.add_far_receivers(&mut pairs, rng);
        pairs
    }

    fn add_far_receivers(&self, pairs: &mut Vec<(u32, u32)>, rng: &mut Pcg64Mcg) {
        let is_far = |&&(sender, receiver): &&(u32, u32)| pod_of(sender) != pod_of(receiver);
        for &sender in &self.servers {
            let mut candidates = self.outside(pod_of(sender));
            candidates.retain(|&receiver| !pairs.contains(&(sender, receiver)));
            candidates.shuffle(rng);
            // The least busy first, so that few chords serve both roles.
            candidates
                .sort_by_cached_key(|&it| pairs.iter().filter(is_far).filter(|pair| pair.1 == it).count());
            let present = pairs.iter().filter(is_far).filter(|pair| pair.0 == sender).count();
            let chosen = candidates.into_iter().take(FAR_PEERS.saturating_sub(present));
            pairs.extend(chosen.map(|receiver| (sender, receiver)));
        }
    }
}

fn connect(active: Nic, passive: Nic, rng: &mut Pcg64Mcg) -> Connection {
    let verbs = Verbs {
        ops: vec![Op::Write, Op::Write, Op::Write, Op::Write, Op::Send, Op::Send, Op::Read],
        bytes: 12 << 10..=32 << 10,
        think_ns: 0..=BURST_NS,
        step_ns: Some(STEP_NS),
        ..Verbs::new(Op::Write, STEPS, 0)
    };
    Connection {
        start_ns: rng.random_range(0..=BURST_NS),
        // 17 ms, so that no queue is taken for a loss.
        rules: Rules { timeout_exponent: 12, ..Rules::default() },
        route: active.route_to(passive, rng.random_range(0..SPINES_PER_POD)),
        ..Connection::new(active.host(), passive.host(), verbs)
    }
}
