//! Storage hosts and targets.

use rand::Rng;

use super::stage::{PATIENT_TIMEOUT, STORAGE_HOSTS, Stage, TARGETS};
use crate::fabric::{MS, US};
use crate::{Effect, IoOp, Protocol, Queue, Tap};

pub(super) fn slow_disk(stage: &mut Stage) {
    stage.slow_storage("slow_storage", TARGETS, Effect::SlowDisk);
}

pub(super) fn slow_network(stage: &mut Stage) {
    stage.slow_storage("slow_network", STORAGE_HOSTS, Effect::Delay);
}

pub(super) fn failover(stage: &mut Stage) {
    stage.storage();
    let target = stage.rng.random_range(TARGETS);
    stage.change_queues(Some(target), false, |queue| queue.failovers = 0.7);
}

pub(super) fn spdk(stage: &mut Stage) {
    stage.storage();
    let pieces = stage.rng.random_range(2..=8);
    stage
        .change_queues(None, false, |queue| (queue.pieces, queue.fuses, queue.commands) = (pieces, true, 30));
}

pub(super) fn idle_queues(stage: &mut Stage) {
    stage.cm = true;
    stage.storage();
    stage.change_queues(None, true, |queue| (queue.commands, queue.think_ns) = (12, 4_000 * MS..=5_000 * MS));
    stage.change_queues(None, false, |queue| (queue.commands, queue.think_ns) = (12, 0..=20_000 * MS));
}

/// One host and one target have no peers, so only their past shows the change.
pub(super) fn disk_slows_down(stage: &mut Stage) {
    let queue = Queue { connect: stage.cm, depth: 1, think_ns: 50 * MS..=70 * MS, ..Queue::new(1, 900) };
    stage.victim = stage.rng.random_range(TARGETS);
    stage.connect(0, stage.victim, queue).rules.timeout_exponent = PATIENT_TIMEOUT;
    stage.fabric.taps = Tap::both_ends();
    let delay = stage.rng.random_range(MS / 2..3 * MS);
    stage.strike("slow_storage", Effect::SlowDisk(delay), 40_000 * MS);
}

pub(super) fn slow_tail(stage: &mut Stage) {
    let reads = Queue {
        ops: vec![IoOp::Read],
        blocks: 8..=8,
        depth: 1,
        think_ns: 2 * MS..=6 * MS,
        ..Queue::new(1, 600)
    };
    for (host, target) in (0..3).flat_map(|host| [4, 5].map(|target| (host, target))) {
        stage.connect(host, target, Queue { connect: stage.cm, ..reads.clone() }).rules.timeout_exponent =
            PATIENT_TIMEOUT;
    }
    (stage.fabric.taps, stage.fabric.network.buffer_bytes) = (Tap::both_ends(), u64::MAX);
    stage.victim = stage.rng.random_range(0..3);
    let effect =
        Effect::Stall { share: stage.share(0.04..0.08), ns: stage.rng.random_range(1_500 * US..3 * MS) };
    stage.strike("slow_network", effect, 0);
}

/// A short run, in which the victim is a target.
fn troubled_target(stage: &mut Stage, kind: &'static str) -> Option<u32> {
    stage.storage();
    stage.change_queues(None, false, |queue| queue.commands = 24);
    stage.victim = stage.rng.random_range(TARGETS);
    stage.expect(kind, [stage.victim]);
    Some(stage.victim)
}

pub(super) fn io_errors(stage: &mut Stage) {
    let (target, share, writes_zeroes) =
        (troubled_target(stage, "io_error"), stage.share(0.15..0.5), stage.rng.random::<bool>());
    let writes_zeroes = writes_zeroes && stage.protocol == Protocol::Nvme;
    stage.change_queues(target, false, |queue| (queue.errors, queue.writes_zeroes) = (share, writes_zeroes));
}

pub(super) fn io_hang(stage: &mut Stage) {
    let (target, share) = (troubled_target(stage, "io_hang"), stage.share(0.1..0.3));
    stage.change_queues(None, true, |queue| queue.think_ns = 1_500 * MS..=2_000 * MS);
    if stage.protocol != Protocol::Nvme {
        // With no Keep Alives, slow I/O makes the capture last.
        stage.change_queues(None, false, |queue| queue.think_ns = 700 * MS..=1_000 * MS);
    }
    stage.change_queues(target, false, |queue| queue.abandoned = share);
    // The hosts wait for their commands, so no disconnect follows.
    stage.fabric.connections.iter_mut().for_each(|connection| connection.cm = false);
}

pub(super) fn keep_alive_hang(stage: &mut Stage) {
    stage.cm = true;
    let target = troubled_target(stage, "io_hang");
    stage.change_queues(None, true, |queue| (queue.commands, queue.think_ns) = (7, 2_000 * MS..=2_500 * MS));
    stage.change_queues(target, true, |queue| queue.ignores_keep_alives = true);
}

pub(super) fn connect_refused(stage: &mut Stage) {
    stage.cm = true;
    stage.storage();
    stage.change_queues(None, false, |queue| queue.commands = 10);
    let (host, target) = (STORAGE_HOSTS.end + TARGETS.end, stage.rng.random_range(TARGETS));
    let connect_status = [0x0182, 0x0184][stage.rng.random_range(0..2)];
    stage.connect(host, target, Queue { connect: true, connect_status, ..Queue::new(0, 5) });
    stage.expect("connection_failed", [host, target]);
}
