//! Connections that do not come up, and hosts or paths that are set up wrongly.

use rand::Rng;
use rocetap_wire::{Nak, cm};

use super::stage::{HOSTS, KIB, Stage};
use crate::build::ROCE_CLASS;
use crate::fabric::{MS, US};
use crate::{Answer, Connection, Effect, End, Fault, Op, Rules, Tap, Verbs, Workload};

/// A host that has no other traffic.
const NEWCOMER: u32 = HOSTS;

fn background(stage: &mut Stage) -> Verbs {
    let verbs = Verbs { depth: 1, ..stage.long_writes(6) };
    stage.mesh(&verbs);
    verbs
}

/// Its connection to the victim, beside sound traffic.
fn newcomer<'a>(
    stage: &'a mut Stage,
    kind: &'static str,
    workload: impl Into<Workload>,
) -> &'a mut Connection {
    background(stage);
    stage.expect(kind, [NEWCOMER, stage.victim]);
    stage.connect(NEWCOMER, stage.victim, workload)
}

fn afflict(stage: &mut Stage, hosts: impl IntoIterator<Item = u32>, effect: Effect) {
    stage.fabric.faults.extend(hosts.into_iter().map(|host| Fault {
        effect,
        host: Some(host),
        during: 0..u64::MAX,
    }));
}

pub(super) fn rejected(stage: &mut Stage) {
    let reason = [cm::NO_LISTENER, cm::STALE_CONNECTION, cm::APPLICATION][stage.rng.random_range(0..3)];
    let connection = newcomer(stage, "connection_failed", Verbs::new(Op::Send, 1, KIB));
    (connection.cm, connection.answer) = (true, Answer::Reject(reason));
}

pub(super) fn unreachable(stage: &mut Stage) {
    let requests = stage.rng.random_range(4..=16);
    let connection = newcomer(stage, "connection_failed", Verbs::new(Op::Send, 1, KIB));
    (connection.cm, connection.answer) = (true, Answer::Silence(requests));
}

pub(super) fn reconnect_storm(stage: &mut Stage) {
    let first = newcomer(stage, "connection_failed", Verbs::new(Op::Send, 2, KIB)).clone();
    let gap_ns = (3 * MS) << stage.rng.random_range(0..10);
    let again = (1..stage.rng.random_range(15..60)).map(|nth| Connection {
        cm: true,
        start_ns: nth * gap_ns,
        ..first.clone()
    });
    stage.fabric.connections.extend(again);
}

/// Two hosts ask each other at once and one is turned down; later, many QPs end together and come back.
pub(super) fn job_restart(stage: &mut Stage) {
    stage.cm = true;
    let verbs = background(stage);
    stage.connect(1, 0, verbs.clone()).answer = Answer::Reject(cm::APPLICATION);
    for start_ns in [0, 2_000 * MS, 2_050 * MS] {
        (0..16).for_each(|_| {
            stage.connect(NEWCOMER, stage.victim, Verbs::new(Op::Send, 2, KIB)).start_ns += start_ns
        });
    }
}

pub(super) fn wrong_gid(stage: &mut Stage) {
    let bytes = stage.rng.random_range(8..64 * KIB);
    // Without the CM exchange, a tap cannot know of a lower limit.
    let retry_limit = if stage.cm { stage.rng.random_range(1..=7) } else { 7 };
    let rules = Rules { retry_limit, timeout_exponent: stage.rng.random_range(14..=18), ..Rules::default() };
    newcomer(stage, "black_hole", Verbs::new(Op::Write, 1, bytes)).rules = rules;
    afflict(stage, [NEWCOMER], Effect::Loss(1.0));
    // Others go on, so that the tap sees the last wait run out.
    stage.connect(0, 2, Verbs { think_ns: 1_000 * MS..=1_000 * MS, ..Verbs::new(Op::Send, 12, 64) });
}

pub(super) fn path_mtu(stage: &mut Stage) {
    let (op, small) =
        ([Op::Write, Op::Send, Op::Read][stage.rng.random_range(0..3)], stage.rng.random_range(8..=KIB));
    newcomer(stage, "mtu_mismatch", Verbs::new(op, 5, small));
    let large = Verbs::new(op, 5, stage.rng.random_range(4..64) * 4 * KIB);
    stage.connect(NEWCOMER, stage.victim, large).start_ns += MS;
    afflict(stage, [NEWCOMER], Effect::Mtu(1024));
}

pub(super) fn mixed_mtu(stage: &mut Stage) {
    let verbs = Verbs { think_ns: 100 * US..=200 * US, ..Verbs::new(Op::Write, 4, 16 * KIB) };
    let refused = Verbs { refused: Some((2, Nak::InvalidRequest)), ..verbs.clone() };
    let mtu = 512 << stage.rng.random_range(0..3);
    newcomer(stage, "mtu_mismatch", Workload::Verbs([Some(refused), Some(verbs)])).passive_mtu = Some(mtu);
    stage.fabric.taps = vec![Tap::at(End::BOTH[stage.rng.random_range(0..2)])];
}

pub(super) fn misconfigured(stage: &mut Stage) {
    background(stage);
    let victim = stage.victim;
    match stage.rng.random_range(0..4) {
        0 => afflict(stage, [victim], Effect::Class(ROCE_CLASS & 3)),
        1 => afflict(stage, [victim], Effect::Class(ROCE_CLASS - 8)),
        2 => afflict(stage, [victim], Effect::Class(ROCE_CLASS & !3)),
        _ => {
            let own =
                stage.fabric.connections.iter_mut().filter(|it| it.active == victim || it.passive == victim);
            own.for_each(|connection| connection.rules.mtu = 1024);
        }
    }
    stage.expect("misconfiguration", [victim]);
}

/// A small job has a class and an MTU of its own.
pub(super) fn two_classes(stage: &mut Stage) {
    let (verbs, job) = (background(stage), [NEWCOMER, NEWCOMER + 1]);
    for (active, passive) in [(job[0], job[1]), (job[1], job[0])] {
        stage.connect(active, passive, verbs.clone()).rules.mtu = 1024;
    }
    afflict(stage, job, Effect::Class(ROCE_CLASS & 3));
}
