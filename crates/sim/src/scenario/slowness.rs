//! Hosts that send slowly.

use rand::Rng;

use super::stage::{KIB, Stage};
use crate::fabric::MS;
use crate::{Effect, Fault, Op, Verbs};

const SERVERS: u32 = 3;
const NICS: u32 = 8;

pub(super) fn straggler(stage: &mut Stage) {
    stage.ring(1);
    let gbps = stage.fabric.network.link_gbps / stage.rng.random_range(4..=10);
    stage.strike("straggler", Effect::Throttle(gbps), 0);
}

pub(super) fn half_rate(stage: &mut Stage) {
    let channels = stage.rng.random_range(1..=2);
    stage.ring(channels);
    stage.strike("straggler", Effect::Throttle(stage.fabric.network.link_gbps / 2), 0);
}

/// So light that a host seldom has two messages under way.
fn all_to_all(stage: &mut Stage) {
    let (hosts, bytes) = (stage.rng.random_range(4..=8), stage.rng.random_range(4..=8) * 4 * KIB);
    let verbs = Verbs { think_ns: MS..=3 * MS, ..Verbs::new(Op::Write, 24, bytes) };
    for (src, dst) in
        (0..hosts * hosts).map(|pair| (pair / hosts, pair % hosts)).filter(|(src, dst)| src != dst)
    {
        stage.connect(src, dst, verbs.clone()).start_ns = stage.rng.random_range(0..MS);
    }
    stage.victim %= hosts;
}

pub(super) fn trained_down(stage: &mut Stage) {
    all_to_all(stage);
    let gbps = stage.fabric.network.link_gbps / 2;
    for effect in [Effect::Throttle(gbps), Effect::Backpressure(gbps)] {
        stage.strike("straggler", effect, 0);
    }
}

pub(super) fn slow_ingress(stage: &mut Stage) {
    all_to_all(stage);
    let gbps = stage.fabric.network.link_gbps / stage.rng.random_range(2..=10);
    stage.strike("straggler", Effect::Backpressure(gbps), 0);
}

/// A ring on each rail, in which these hosts turn slow half way.
fn turn_slow(stage: &mut Stage, hosts: std::ops::Range<u32>, times: u32) {
    let verbs = Verbs { think_ns: 15 * MS..=25 * MS, ..Verbs::new(Op::Write, 150, 16 * KIB) };
    for host in 0..SERVERS * NICS {
        stage.connect(host, (host + NICS) % (SERVERS * NICS), verbs.clone());
    }
    let (effect, from_ns) = (
        Effect::Throttle(stage.fabric.network.link_gbps / times),
        stage.rng.random_range(1_200 * MS..1_600 * MS),
    );
    stage.fabric.faults.extend(hosts.map(|host| Fault {
        effect,
        host: Some(host),
        during: from_ns..u64::MAX,
    }));
}

pub(super) fn slow_server(stage: &mut Stage) {
    let first = stage.rng.random_range(0..SERVERS) * NICS;
    turn_slow(stage, first..first + NICS, 5);
    stage.expect("straggler", first..first + NICS);
}

pub(super) fn job_slows_down(stage: &mut Stage) {
    let times = stage.rng.random_range(2..=5);
    turn_slow(stage, 0..SERVERS * NICS, times);
    stage.expect("slowdown", []);
}
