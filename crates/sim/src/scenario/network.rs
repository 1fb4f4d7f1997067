//! Loss, congestion and pauses, and sound fabrics that can look like them.

use rand::Rng;
use rocetap_wire::Nak;

use super::stage::{HOSTS, KIB, PATIENT_TIMEOUT, Stage};
use crate::fabric::{MS, US};
use crate::{Effect, End, Fault, Op, Recovery, Rules, Tap, Verbs};

pub(super) fn healthy(stage: &mut Stage) {
    stage.mesh(&Verbs {
        ops: vec![Op::Write, Op::Write, Op::Write, Op::Read, Op::Read, Op::Send, Op::Atomic],
        bytes: KIB..=128 * KIB,
        depth: 2,
        think_ns: 20 * US..=200 * US,
        ..Verbs::new(Op::Write, 40, 0)
    });
}

pub(super) fn adaptive_routing(stage: &mut Stage) {
    healthy(stage);
    stage.set_rules(Rules { recovery: Recovery::AnyOrder, sprays: true, ..Rules::default() });
    stage.fabric.network.reordering = 1.0;
    stage.fabric.network.detour_ns = stage.rng.random_range(US..30 * US);
    stage.fabric.taps = vec![Tap::at(End::BOTH[stage.rng.random_range(0..2)])];
}

pub(super) fn adaptive_retransmission(stage: &mut Stage) {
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

pub(super) fn incast(stage: &mut Stage) {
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

pub(super) fn in_network_congestion(stage: &mut Stage) {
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

pub(super) fn lossy_link(stage: &mut Stage) {
    let (verbs, share) = (stage.long_writes(40), stage.share(0.008..0.025));
    stage.mesh(&verbs);
    stage.fabric.taps = vec![Tap::at(End::BOTH[stage.rng.random_range(0..2)])];
    stage.strike("packet_loss", Effect::Loss(share), 0);
}

pub(super) fn lossy_fabric(stage: &mut Stage) {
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

pub(super) fn silent_loss(stage: &mut Stage) {
    let (bytes, share) = (stage.rng.random_range(64..=4 * KIB), stage.share(0.015..0.04));
    stage.mesh(&Verbs { think_ns: 0..=50 * US, ..Verbs::new(Op::Write, 250, bytes) });
    stage.strike("silent_loss", Effect::Loss(share), 0);
}

pub(super) fn black_hole(stage: &mut Stage) {
    let (verbs, from_ns) = (stage.long_writes(30), stage.rng.random_range(MS..3 * MS));
    stage.mesh(&Verbs { depth: 1, think_ns: 150 * US..=250 * US, ..verbs });
    let timeout_exponent = stage.rng.random_range(10..=PATIENT_TIMEOUT);
    stage.set_rules(Rules { timeout_exponent, ..Rules::default() });
    stage.strike("black_hole", Effect::Loss(1.0), from_ns);
}

pub(super) fn bad_path(stage: &mut Stage) {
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

pub(super) fn slow_receiver(stage: &mut Stage) {
    let (share, nak_after_rnr) = (stage.share(0.3..0.6), stage.rng.random());
    let verbs =
        Verbs { bytes: KIB..=32 * KIB, depth: 2, think_ns: 0..=50 * US, ..Verbs::new(Op::Send, 60, 0) };
    stage.mesh(&verbs);
    stage.set_rules(Rules { nak_after_rnr, ..Rules::default() });
    stage.strike("receiver_not_ready", Effect::NotReady(share), 0);
}

pub(super) fn fatal_nak(stage: &mut Stage) {
    let (verbs, requester) = (stage.long_writes(20), (stage.victim + 2) % HOSTS);
    stage.mesh(&verbs);
    let nak = [Nak::InvalidRequest, Nak::RemoteAccess, Nak::RemoteOperation][stage.rng.random_range(0..3)];
    let refused = Some((stage.rng.random_range(5..15), nak));
    stage.connect(requester, stage.victim, Verbs { refused, ..verbs });
    stage.expect("fatal_nak", [requester, stage.victim]);
}

pub(super) fn pfc_storm(stage: &mut Stage) {
    let (verbs, share) = (stage.long_writes(30), stage.share(0.8..0.95));
    stage.mesh(&Verbs { depth: 1, think_ns: 2 * MS..=4 * MS, ..verbs });
    stage.set_rules(Rules { timeout_exponent: PATIENT_TIMEOUT, ..Rules::default() });
    stage.fabric.network.pfc_bytes = Some(3 << 20);
    stage.strike("pfc_storm", Effect::PauseStorm(share), 10 * MS);
}

pub(super) fn capture_loss(stage: &mut Stage) {
    healthy(stage);
    stage.fabric.taps[0].drops = stage.share(0.01..0.04);
    stage.fabric.taps[0].bursts = stage.share(0.0..0.001);
    stage.expect("capture_loss", []);
}

/// Eight QPs of each of four pairs, over routers that the frames name.
fn uplinks(stage: &mut Stage, path_of: impl Fn(usize, u32) -> u32, messages: [u64; 2]) -> Vec<u32> {
    let (hosts, verbs) = (stage.shuffled_hosts(HOSTS), stage.long_writes(0));
    stage.fabric.network.is_routed = true;
    for (nth, pair) in hosts.chunks_exact(2).enumerate() {
        for qp in 0..8 {
            let (messages, think_ns) =
                if nth == 0 { (messages[0], 0..=200 * US) } else { (messages[1], 0..=MS) };
            let verbs = Verbs { messages, depth: 1, think_ns, ..verbs.clone() };
            stage.connect(pair[0], pair[1], verbs).udp_ports = stage.ports_on(path_of(nth, qp), qp);
        }
    }
    hosts
}

pub(super) fn even_uplinks(stage: &mut Stage) {
    let paths = stage.fabric.network.paths;
    uplinks(stage, |_, qp| qp % paths, [20, 4]);
}

pub(super) fn crowded_uplink(stage: &mut Stage) {
    let (paths, crowded) = (stage.fabric.network.paths, stage.rng.random_range(0..4));
    let hosts = uplinks(stage, |pair, qp| if pair == 0 { crowded } else { qp % paths }, [60, 2]);
    stage.expect("imbalance", [hosts[0], hosts[1]]);
}
