//! One file's time leaps forward: its clock was set, or its tap was silent.

use rocetap_findings::Snapshot;
use rocetap_sim::{Connection, Fabric, Hop, Op, Recording, RouteFault, Truth, Verbs};
use rocetap_stats::SECOND_NS;

use crate::hops::{TAPS, analyze, chain, hops_of_findings, steady};
use crate::{measured_hops, seeds, true_hops};

const STEPS_MS: [u64; 5] = [1500, 2500, 7000, 45_000, 86_400_000];

fn lossy() -> RouteFault {
    RouteFault::HopLoss { hop: Hop { from: 1, to: 2 }, share: 0.01 }
}

fn step(tap: &mut Recording, percent: u64, by_ms: u64) {
    let first = tap.frames.len() * percent as usize / 100;
    tap.frames[first..].iter_mut().for_each(|frame| frame.time_ns += by_ms * 1_000_000);
}

#[track_caller]
fn assert_true(snapshot: &Snapshot, truth: &Truth, case: &str) {
    let counts = Vec::from_iter(snapshot.stats.hops().iter().map(|hop| hop.counts));
    assert_eq!(measured_hops(snapshot), true_hops(&truth.hops), "{case}: {counts:?}");
    for hop in snapshot.stats.hops() {
        assert_eq!(hop.counts.mirror_missed_packets + hop.counts.unverified_packets, 0, "{case}");
        assert!(hop.delay_growth.max_ns < Some(1_000_000), "{case}: {:?}", hop.delay_growth);
    }
}

fn assert_steps_change_nothing(fabric: Fabric) {
    let (taps, truth) = fabric.record(&Default::default());
    for seed in seeds(15) {
        let (mut taps, by_ms) = (taps.clone(), STEPS_MS[seed as usize % STEPS_MS.len()]);
        step(&mut taps[seed as usize % TAPS.len()], 5 + seed * 37 % 90, by_ms);
        assert_true(&analyze(&taps), &truth, &format!("seed {seed}"));
    }
}

#[test]
fn a_step_amid_steady_traffic_changes_no_count() {
    assert_steps_change_nothing(steady([lossy()]));
}

#[test]
fn nor_does_one_that_is_longer_than_the_capture() {
    assert_steps_change_nothing(chain(1, false, Some([2, 1])));
    assert_steps_change_nothing(chain(3, true, Some([0, 1])));
}

fn bursts(seconds_apart: u64) -> Fabric {
    let think_ns = seconds_apart * SECOND_NS..=seconds_apart * SECOND_NS;
    let verbs = || Verbs { think_ns: think_ns.clone(), depth: 1, ..Verbs::new(Op::Write, 12, 1 << 20) };
    let mut fabric = Fabric::new(2);
    fabric.connections = (0..4).map(|nth| Connection::new(nth, 10 + nth, verbs())).collect();
    fabric.chain_taps(&TAPS);
    Fabric { route_faults: vec![lossy()], ..fabric }
}

#[test]
fn nor_does_one_amid_bursts_with_long_silences_between() {
    assert_steps_change_nothing(bursts(4));
}

#[test]
fn packets_that_come_seconds_apart_count_once() {
    let think_ns = 3 * SECOND_NS..=3 * SECOND_NS;
    let mut fabric = Fabric::new(2);
    fabric.connections =
        vec![Connection::new(0, 1, Verbs { think_ns, depth: 1, ..Verbs::new(Op::Write, 300, 64) })];
    fabric.chain_taps(&TAPS);
    let (taps, truth) = fabric.record(&Default::default());
    assert_true(&analyze(&taps), &truth, "");
}

#[test]
fn silences_that_all_points_share_leave_each_finding_its_hop() {
    for seconds in [4, 30, 200] {
        let (taps, truth) = bursts(seconds).record(&Default::default());
        let snapshot = analyze(&taps);
        assert_true(&snapshot, &truth, &format!("{seconds} s"));
        let hops = hops_of_findings(&snapshot);
        assert!(
            !hops.is_empty() && hops.iter().all(|hop| *hop == Some([TAPS[1], TAPS[2]])),
            "{seconds}: {hops:?}"
        );
    }
}

#[test]
fn nor_do_steps_of_every_clock() {
    for by_ms in STEPS_MS {
        let (taps, truth) = steady([lossy()]).record(&format!("clock-step={by_ms}ms").parse().unwrap());
        assert_true(&analyze(&taps), &truth, &format!("{by_ms} ms"));
    }
}

#[test]
fn a_mirror_that_is_silent_for_seconds_has_missed_those_packets_once() {
    let (mut taps, truth) = steady([]).record(&Default::default());
    let len = taps[1].frames.len();
    let missed = taps[1].frames.drain(len * 2 / 10..len * 6 / 10).count() as u64;
    let hops = analyze(&taps).stats.hops();
    let from_the_ends = hops.iter().filter(|hop| hop.from != TAPS[1]);
    let sent = truth.hops.iter().filter(|hop| hop.from != TAPS[1]).map(|hop| hop.packets).sum::<u64>();
    assert_eq!(from_the_ends.map(|hop| hop.counts.packets).sum::<u64>(), sent);
    assert!(
        hops.iter().all(|hop| hop.counts.lost_packets == 0 && hop.counts.mirror_missed_packets <= missed)
    );
}
