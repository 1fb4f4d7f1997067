//! Small random fabrics for property tests.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::fabric::US;
use crate::{
    Connection, Effect, End, Fabric, Fault, IoOp, Op, Protocol, Queue, Recovery, Rules, Tap, Transport,
    Verbs, Workload,
};

/// What a test fixes. Each `None`, and all that is not named here, is drawn from the seed.
#[derive(Clone, Debug)]
pub struct Knobs {
    /// The share of packets that the network loses, in both directions.
    pub loss: f64,
    /// The share of packets that take a detour.
    pub reordering: f64,
    /// The share of receives that find no buffer.
    pub not_ready: f64,
    /// Drawn between go-back-N and selective repeat.
    pub recovery: Option<Recovery>,
    pub mtu: Option<u16>,
    pub connections: Option<u32>,
    pub cm: Option<bool>,
    pub starts: Option<Starts>,
    /// Whether the passive ends post too.
    pub both_ways: Option<bool>,
    pub ops: Vec<Op>,
    /// Per requester, or commands per storage queue.
    pub messages: u64,
    /// Whether some connections are UC or UD.
    pub unreliable: bool,
    /// Its queues take the place of plain verbs. Of several NVMe queues, the first is an admin queue.
    pub storage: Option<Protocol>,
    pub ipv6: bool,
    pub taps: Vec<Tap>,
}

/// The start PSNs of all connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Starts {
    Random,
    Zero,
    /// Within 64 of the wrap, so the sequences of different QPs overlap.
    NearWrap,
}

impl Default for Knobs {
    fn default() -> Self {
        Self {
            loss: 0.0,
            reordering: 0.0,
            not_ready: 0.0,
            recovery: None,
            mtu: None,
            connections: None,
            cm: None,
            starts: None,
            both_ways: None,
            ops: Op::ALL.into(),
            messages: 20,
            unreliable: false,
            storage: None,
            ipv6: false,
            taps: vec![Tap::at(End::Active), Tap::at(End::Passive)],
        }
    }
}

fn pick<T: Copy, const N: usize>(rng: &mut Pcg64Mcg, choices: [T; N]) -> T {
    choices[rng.random_range(0..N)]
}

impl Fabric {
    /// Up to six connections from hosts 0 and 1 to hosts 2 and 3, with a few hundred packets each.
    pub fn random(seed: u64, knobs: &Knobs) -> Self {
        let rng = &mut Pcg64Mcg::seed_from_u64(seed.rotate_left(32) ^ 0x5eed);
        let mut fabric = Self { ipv6: knobs.ipv6, taps: knobs.taps.clone(), ..Self::new(seed) };
        fabric.network.link_gbps = pick(rng, [25, 100, 400]);
        fabric.network.delay_ns = rng.random_range(US..20 * US);
        fabric.network.reordering = knobs.reordering;
        for effect in [Effect::Loss(knobs.loss), Effect::NotReady(knobs.not_ready)] {
            fabric.faults.push(Fault { effect, host: None, during: 0..u64::MAX });
        }
        let starts = pick(rng, [Starts::Random, Starts::Random, Starts::Zero, Starts::NearWrap]);
        let (count, cm, ports_differ) = (rng.random_range(1..=6), rng.random(), rng.random());
        let (count, cm) = (knobs.connections.unwrap_or(count), knobs.cm.unwrap_or(cm));
        for index in 0..count {
            let rules = rules(rng, knobs);
            let workload = if let Some(protocol) = knobs.storage {
                let queue = queue(rng, knobs, index as u16 + u16::from(count == 1), cm);
                if protocol == Protocol::Nvme { queue } else { speaking(protocol, rng, queue) }.into()
            } else {
                let both_ways = knobs.both_ways.unwrap_or(rng.random_bool(0.3));
                Workload::Verbs([true, both_ways].map(|posts| posts.then(|| verbs(rng, knobs, rules.mtu))))
            };
            fabric.connections.push(Connection {
                start_ns: rng.random_range(0..50 * US),
                rules,
                cm,
                start_psns: match knobs.starts.unwrap_or(starts) {
                    Starts::Random => None,
                    Starts::Zero => Some([0; 2]),
                    Starts::NearWrap => Some(End::BOTH.map(|_| (1 << 24) - rng.random_range(1..=64))),
                },
                udp_ports: Some(End::BOTH.map(|_| rng.random::<u16>() | 0xc000)).filter(|_| ports_differ),
                ..Connection::new(rng.random_range(0..2), rng.random_range(2..4), workload)
            });
        }
        fabric
    }
}

fn rules(rng: &mut Pcg64Mcg, knobs: &Knobs) -> Rules {
    let transport = pick(rng, [Transport::Rc, Transport::Uc, Transport::Ud]);
    Rules {
        transport: if knobs.unreliable && knobs.storage.is_none() { transport } else { Transport::Rc },
        mtu: knobs.mtu.unwrap_or(pick(rng, [256, 512, 1024, 2048, 4096])),
        recovery: knobs.recovery.unwrap_or(pick(rng, [Recovery::GoBackN, Recovery::SelectiveRepeat])),
        window: pick(rng, [8, 32, 100]),
        ack_every: pick(rng, [1, 4, 64]),
        ack_delay_ns: pick(rng, [0, 0, US, 5 * US]),
        timeout_exponent: rng.random_range(9..=12),
        nak_after_rnr: rng.random(),
        reads_restart: rng.random(),
        ..Rules::default()
    }
}

fn verbs(rng: &mut Pcg64Mcg, knobs: &Knobs, mtu: u16) -> Verbs {
    let (mtu, kinds) = (u32::from(mtu), rng.random_range(1..=knobs.ops.len().max(1)));
    let whole_packets = mtu * rng.random_range(1..=8);
    let sizes = [0..=2, 0..=2 * mtu, 1..=12 * mtu, 1..=24 * mtu, whole_packets..=whole_packets];
    Verbs {
        ops: knobs.ops.choose_multiple(rng, kinds).copied().collect(),
        bytes: sizes[rng.random_range(0..sizes.len())].clone(),
        depth: pick(rng, [1, 2, 8, 32]),
        think_ns: 0..=pick(rng, [0, 5 * US, 100 * US]),
        immediates: 0.2,
        ..Verbs::new(Op::Write, knobs.messages, 0)
    }
}

fn queue(rng: &mut Pcg64Mcg, knobs: &Knobs, queue: u16, connect: bool) -> Queue {
    Queue {
        connect,
        ops: vec![IoOp::Read, IoOp::Read, IoOp::Write, IoOp::Write, IoOp::Flush],
        blocks: 1..=pick(rng, [8, 32, 64]),
        namespaces: rng.random_range(1..=2),
        depth: pick(rng, [1, 4, 32]),
        think_ns: 0..=pick(rng, [0, 50 * US]),
        in_capsule_bytes: pick(rng, [0, 4096, 8192]),
        transfer_bytes: pick(rng, [4096, 8192, 128 << 10]),
        disk_ns: 10 * US..=200 * US,
        errors: pick(rng, [0.0, 0.1]),
        abandoned: pick(rng, [0.0, 0.0, 0.05]),
        ..Queue::new(queue, knobs.messages)
    }
}

fn speaking(protocol: Protocol, rng: &mut Pcg64Mcg, queue: Queue) -> Queue {
    Queue {
        protocol,
        queue: queue.queue + 1,
        unsolicited_bytes: pick(rng, [0, 4096, 16_384]),
        // A READ from the middle of a buffer pairs no QPs, so without the CM the first writes could lack their DAL.
        names_whole_buffer: queue.connect && rng.random(),
        callbacks: pick(rng, [0.0, 0.2]),
        pieces: pick(rng, [1, 1, 3, 6]),
        ..queue
    }
}
