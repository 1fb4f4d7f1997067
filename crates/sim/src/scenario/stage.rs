//! What scenarios are built from.

use std::ops::Range;

use rand::Rng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;

use super::ECN_BYTES;
use crate::fabric::{MS, US};
use crate::{
    Connection, Effect, End, Fabric, Fault, Finding, IoOp, Op, Protocol, Queue, Rules, Tap, Verbs, Workload,
};

pub(super) const HOSTS: u32 = 8;
pub(super) const STORAGE_HOSTS: Range<u32> = 0..4;
pub(super) const TARGETS: Range<u32> = 4..8;
pub(super) const KIB: u32 = 1024;
/// 67 ms, which no queue or pause here outlasts.
pub(super) const PATIENT_TIMEOUT: u8 = 14;

pub(super) struct Stage {
    pub fabric: Fabric,
    pub rng: Pcg64Mcg,
    pub cm: bool,
    pub victim: u32,
    pub protocol: Protocol,
}

impl Stage {
    pub fn connect(&mut self, active: u32, passive: u32, workload: impl Into<Workload>) -> &mut Connection {
        let start_ns = self.rng.random_range(0..20 * US);
        self.fabric.connections.push_mut(Connection {
            start_ns,
            cm: self.cm,
            ..Connection::new(active, passive, workload)
        })
    }

    /// Every host sends to two others and receives from two others.
    pub fn mesh(&mut self, verbs: &Verbs) {
        for host in 0..HOSTS {
            for hop in [1, 3] {
                self.connect(host, (host + hop) % HOSTS, verbs.clone());
            }
        }
    }

    /// Each host passes a chunk on when it has received one.
    pub fn ring(&mut self, channels: u32) {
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

    pub fn storage(&mut self) {
        let blocks = 16 << self.rng.random_range(0..3);
        let ops = [[IoOp::Read; 8].as_slice(), &[IoOp::Write; 8], &[IoOp::Flush]].concat();
        for host in STORAGE_HOSTS {
            for target in TARGETS {
                let admin = Queue { connect: self.cm, depth: 1, think_ns: MS..=2 * MS, ..Queue::new(0, 5) };
                let io = Queue {
                    connect: self.cm,
                    ops: ops.clone(),
                    blocks: blocks..=blocks,
                    ..Queue::new(1, 80)
                };
                let io =
                    Queue { protocol: self.protocol, think_ns: 50 * US..=400 * US, callbacks: 0.05, ..io };
                for queue in (self.protocol == Protocol::Nvme).then_some(admin).into_iter().chain([io]) {
                    self.connect(host, target, queue).rules.timeout_exponent = PATIENT_TIMEOUT;
                }
            }
        }
        self.fabric.taps = Tap::both_ends();
        self.fabric.taps[1].clock_offset_ns = self.rng.random_range(-7_200_000..7_200_000) * MS as i64;
    }

    /// Changes the I/O queues, or the admin queues, of one target or of all.
    pub fn change_queues(&mut self, target: Option<u32>, is_admin: bool, change: impl Fn(&mut Queue)) {
        for connection in
            self.fabric.connections.iter_mut().filter(|it| target.is_none_or(|target| it.passive == target))
        {
            match &mut connection.workload {
                Workload::Storage(queue) if (queue.queue == 0) == is_admin => change(queue),
                _ => {}
            }
        }
    }

    pub fn slow_storage(&mut self, kind: &'static str, among: Range<u32>, effect: fn(u64) -> Effect) {
        self.storage();
        self.victim = self.rng.random_range(among);
        let delay = self.rng.random_range(MS / 2..3 * MS);
        self.strike(kind, effect(delay), 0);
    }

    pub fn long_writes(&mut self, messages: u64) -> Verbs {
        let bytes = self.rng.random_range(12..=24) * 4 * KIB;
        Verbs { depth: 4, think_ns: 0..=100 * US, ..Verbs::new(Op::Write, messages, bytes) }
    }

    pub fn strike(&mut self, kind: &'static str, effect: Effect, from_ns: u64) {
        self.fabric.faults.push(Fault { effect, host: Some(self.victim), during: from_ns..u64::MAX });
        self.expect(kind, [self.victim]);
    }

    pub fn expect(&mut self, kind: &'static str, hosts: impl IntoIterator<Item = u32>) {
        let hosts = hosts.into_iter().map(|host| crate::host_address(host, false)).collect();
        self.fabric.finding = Some(Finding { kind, hosts });
    }

    pub fn share(&mut self, range: Range<f64>) -> f64 {
        self.rng.random_range(range)
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.fabric.connections.iter_mut().for_each(|connection| connection.rules = rules);
    }

    /// ECN marks show only behind the queue that makes them.
    pub fn watch_congestion(&mut self) {
        self.fabric.network.ecn_bytes = Some(ECN_BYTES);
        self.fabric.taps = vec![Tap::at(End::Passive)];
    }

    pub fn shuffled_hosts(&mut self, count: u32) -> Vec<u32> {
        let mut hosts: Vec<_> = (0..count).collect();
        hosts.shuffle(&mut self.rng);
        hosts
    }

    /// A UDP source port that takes `path`; `index` tells the QPs of one path apart.
    pub fn ports_on(&self, path: u32, index: u32) -> Option<[u16; 2]> {
        Some([0xc000 + (path + index * self.fabric.network.paths) as u16; 2])
    }
}
