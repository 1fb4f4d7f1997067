//! Three taps in a row.

use rocetap_findings::{HopName, Kind, Snapshot};
use rocetap_sim::{
    Connection, End, Fabric, Hop, IoOp, Knobs, MirrorFaults, Op, Recorded, Recording, RouteFault, Truth,
    Verbs,
};
use rocetap_stats::{HopCounts, PointStats};

use crate::{measure, measured_hops, seeds, summaries, true_hops};

pub const TAPS: [&str; 3] = ["host-leaf", "core", "target-leaf"];

const LOSS: [Kind; 3] = [Kind::PacketLoss, Kind::SilentLoss, Kind::BadPath];

/// With no router, so that only the round trip shows the order of the taps.
pub fn chain(seed: u64, nvme: bool, loses: Option<[usize; 2]>) -> Fabric {
    let mut fabric = Fabric::random(
        seed,
        &Knobs {
            storage: nvme.then_some(rocetap_sim::Protocol::Nvme),
            connections: Some(6),
            messages: 300,
            ..Knobs::default()
        },
    );
    fabric.chain_taps(&TAPS);
    fabric.connections.iter_mut().for_each(|connection| connection.route.routers.clear());
    for (tap, (hours, ppm)) in fabric.taps.iter_mut().zip([(0, 40.0), (5, -50.0), (-2, 10.0)]) {
        (tap.clock_offset_ns, tap.clock_drift_ppm) = (hours * 3_600_000_000_000, ppm);
    }
    fabric
        .route_faults
        .extend(loses.map(|[from, to]| RouteFault::HopLoss { hop: Hop { from, to }, share: 0.01 }));
    fabric
}

fn record(fabric: Fabric) -> (Vec<Recording>, Truth) {
    fabric.record(&MirrorFaults::default())
}

/// The points are given in another order than packets cross them.
pub fn analyze(taps: &[Recording]) -> Snapshot {
    measure([1, 2, 0].map(|tap| (TAPS[tap], &taps[tap])), "")
}

/// Those of loss: random NVMe queues also have errors and slow targets.
pub fn hops_of_findings(snapshot: &Snapshot) -> Vec<Option<[&str; 2]>> {
    let findings = snapshot.findings.list.iter().filter(|finding| LOSS.contains(&finding.kind));
    findings.map(|it| it.place.hop.as_ref().map(|HopName { from, to }| [from.as_str(), to])).collect()
}

#[test]
fn one_fault_seen_at_three_points_is_one_finding_on_its_hop() {
    for (seed, hop) in (0..24).zip([[0, 1], [1, 2], [2, 1], [1, 0]].into_iter().cycle()) {
        let (taps, truth) = record(chain(seed, seed % 3 == 0, Some(hop)));
        let snapshot = analyze(&taps);
        assert_eq!(measured_hops(&snapshot), true_hops(&truth.hops), "seed {seed}");
        assert_eq!(
            hops_of_findings(&snapshot),
            [Some(hop.map(|tap| TAPS[tap]))],
            "seed {seed}: {:?}",
            summaries(&snapshot)
        );
    }
}

#[test]
fn what_a_mirror_misses_is_not_lost() {
    for seed in 0..24 {
        let (mut fabric, tap) = (chain(seed, seed % 2 == 0, None), seed as usize % 3);
        fabric.taps[tap].drops = [0.001, 0.02, 0.1, 0.4][seed as usize % 4];
        let hops = analyze(&record(fabric).0).stats.hops();
        assert!(
            hops.len() >= 2 && hops.iter().all(|hop| hop.counts.lost_packets == 0),
            "seed {seed}: {hops:?}"
        );
    }
}

#[test]
fn a_mirror_with_gaps_does_not_take_the_blame_for_loss_elsewhere() {
    for seed in 0..24 {
        let mut fabric = chain(seed, seed % 2 == 0, Some([0, 1]));
        fabric.taps[2].drops = [0.002, 0.02, 0.1][seed as usize % 3];
        let (taps, truth) = record(fabric);
        let lost = |hops: Vec<crate::Counted>| Vec::from_iter(hops.into_iter().map(|hop| hop.2[1]));
        assert_eq!(lost(measured_hops(&analyze(&taps))), lost(true_hops(&truth.hops)), "seed {seed}");
    }
}

#[test]
fn a_lossy_hop_shows_through_the_gaps_of_its_own_mirror() {
    let mut fabric = steady([RouteFault::HopLoss { hop: Hop { from: 0, to: 1 }, share: 0.01 }]);
    fabric.taps[1].drops = 0.03;
    let hops = analyze(&record(fabric).0);
    assert!(
        hops_of_findings(&hops).iter().all(|hop| *hop == Some([TAPS[0], TAPS[1]]))
            && !summaries(&hops).is_empty(),
        "{:?}",
        summaries(&hops)
    );
}

#[test]
fn captures_that_begin_and_end_at_different_times_lose_nothing() {
    for seed in 0..12 {
        let (mut taps, _) = record(chain(seed, seed % 2 == 0, None));
        for (tap, [start, end]) in taps.iter_mut().zip([[0, 70], [13, 100], [31, 85]]) {
            let len = tap.frames.len();
            tap.frames = tap.frames[len * start / 100..len * end / 100].to_vec();
        }
        let snapshot = analyze(&taps);
        let is_clean = |it: &HopCounts| {
            it.lost_packets == 0 && it.unverified_packets + it.mirror_missed_packets <= it.packets / 200
        };
        let hops = snapshot.stats.hops();
        assert!(
            hops.len() >= 4 && hops.iter().all(|hop| is_clean(&hop.counts)),
            "seed {seed}: {:?}",
            Vec::from_iter(hops.iter().map(|hop| hop.counts))
        );
    }
}

#[test]
fn a_mirrors_copies_count_once() {
    for seed in 0..6 {
        let (taps, truth) = chain(seed, false, Some([1, 2])).record(&"late-copies=20us".parse().unwrap());
        let [measured, truth] = [measured_hops(&analyze(&taps)), true_hops(&truth.hops)];
        assert_eq!(measured, truth, "seed {seed}");
    }
}

#[test]
fn an_io_is_matched_once_between_the_outermost_points_that_saw_it() {
    let (taps, truth) = record(chain(3, true, None));
    let paths = |snapshot: Snapshot| snapshot.stats.reports(PointStats::report_pairs).1;
    let (of_three, of_two) =
        (paths(analyze(&taps)), paths(measure([0, 2].map(|tap| (TAPS[tap], &taps[tap])), "")));
    assert_eq!(of_three, of_two);
    assert_eq!(
        of_three.iter().map(|path| path.ios).sum::<u64>(),
        truth.io_paths.iter().filter(|path| path.op != IoOp::Flush).count() as u64
    );
}

/// Ten seconds of writes between four pairs, past three taps.
pub fn steady(faults: impl Into<Vec<RouteFault>>) -> Fabric {
    let verbs =
        || Verbs { think_ns: 10_000_000..=10_000_000, depth: 1, ..Verbs::new(Op::Write, 1000, 16 << 10) };
    let mut fabric = Fabric::new(2);
    fabric.connections = (0..4).map(|nth| Connection::new(nth, 10 + nth, verbs())).collect();
    fabric.chain_taps(&TAPS);
    Fabric { route_faults: faults.into(), ..fabric }
}

pub fn is_forward(frame: &Recorded) -> bool {
    frame.label.is_some_and(|label| label.from == End::Active)
}

#[test]
fn parallel_spines_are_no_hop_to_each_other() {
    let (taps, truth) = record(steady([]));
    let half = taps[1].frames.len() / 2;
    for is_sprayed in [true, false] {
        let spines = [0, 1].map(|spine| {
            let (mut own, mut nths) = (taps[1].clone(), 0..);
            own.frames.retain(|_| {
                nths.next()
                    .is_some_and(|nth| spine == if is_sprayed { nth % 3 % 2 } else { nth / half.max(1) % 2 })
            });
            own
        });
        let hops = measure([("a", &taps[0]), ("s1", &spines[0]), ("s2", &spines[1]), ("b", &taps[2])], "")
            .stats
            .hops();
        let names = Vec::from_iter(hops.iter().map(|hop| format!("{}>{}", hop.from, hop.to)));
        assert_eq!(names, ["a>s1", "a>s2", "s1>a", "s1>b", "s2>a", "s2>b", "b>s1", "b>s2"]);
        let sum = |of: fn(&HopCounts) -> u64| hops.iter().map(|hop| of(&hop.counts)).sum::<u64>();
        let all = truth.hops.iter().map(|hop| hop.packets).sum();
        assert_eq!((sum(|it| it.packets), sum(|it| it.mirror_missed_packets + it.lost_packets)), (all, 0));
    }
}

#[test]
fn a_standing_queue_is_put_on_its_own_direction_however_the_other_jitters() {
    let (mut taps, _) = record(steady([]));
    let onset_ns = taps[2].frames[0].time_ns + 3_000_000_000;
    for (tap, recording) in taps.iter_mut().enumerate() {
        for (nth, frame) in (0..).zip(&mut recording.frames).filter(|(_, frame)| frame.time_ns > onset_ns) {
            frame.time_ns += match (tap, is_forward(frame)) {
                (2, _) => 500_000,
                (_, true) => 0,
                (_, false) => 500_000 + nth * 7919 % 30_000,
            };
        }
        recording.frames.sort_by_key(|frame| frame.time_ns);
    }
    let hops = analyze(&taps).stats.hops();
    let median_ns = |from: usize, to: usize| {
        hops.iter()
            .find(|hop| [&hop.from, &hop.to] == [TAPS[from], TAPS[to]])
            .unwrap()
            .delay_growth
            .p50_ns
            .unwrap()
    };
    assert!(
        median_ns(1, 2).abs_diff(500_000) < 20_000 && median_ns(2, 1) < 30_000,
        "{} {}",
        median_ns(1, 2),
        median_ns(2, 1)
    );
}

fn lossy(from: usize, to: usize) -> RouteFault {
    RouteFault::HopLoss { hop: Hop { from, to }, share: 0.005 }
}

#[test]
fn a_hop_with_half_of_the_losses_does_not_claim_them_all() {
    let edge = RouteFault::EdgeLoss { hosts: (10..14).collect(), share: 0.005 };
    let snapshot = analyze(&record(steady([lossy(0, 1), edge])).0);
    assert!(
        summaries(&snapshot).iter().all(|it| it.starts_with("Partly between")),
        "{:?}",
        summaries(&snapshot)
    );
    assert!(!summaries(&snapshot).is_empty());
}

#[test]
fn loss_on_several_hops_of_the_same_pairs_names_them_all_in_one_finding() {
    const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
    for (seed, starts) in seeds(9).zip([&[0, 1][..], &[0, 3], &[0, 1, 2]].into_iter().cycle()) {
        let mut fabric = steady(Vec::from_iter(starts.iter().map(|&from| lossy(from, from + 1))));
        fabric.chain_taps(&NAMES);
        let (taps, _) = record(Fabric { seed, ..fabric });
        let snapshot = measure(NAMES.into_iter().zip(&taps), "");
        let [found] = &snapshot.findings.list[..] else { panic!("seed {seed}: {:?}", summaries(&snapshot)) };
        let hops = found.place.hop.iter().chain(&found.place.other_hops);
        let mut hops = Vec::from_iter(hops.map(|hop| format!("{} and {}", hop.from, hop.to)));
        assert!(
            hops.iter().all(|hop| found.summary.contains(hop) && found.advice.contains(hop)),
            "{found:?}"
        );
        hops.sort();
        let expected = starts.iter().map(|&from| format!("{} and {}", NAMES[from], NAMES[from + 1]));
        assert_eq!(hops, Vec::from_iter(expected), "seed {seed}: {}", found.summary);
    }
}

#[test]
fn a_fault_outside_all_taps_lies_beyond_the_nearest() {
    let sides = [(0..4, Some(TAPS[0])), (10..14, Some(TAPS[2])), (0..14, None)];
    for (seed, (hosts, tap)) in seeds(12).zip(sides.into_iter().cycle()) {
        let mut fabric =
            Fabric { seed, ..steady([RouteFault::EdgeLoss { hosts: hosts.collect(), share: 0.005 }]) };
        if seed % 2 == 1 {
            fabric.connections.iter_mut().for_each(|connection| connection.route.routers.clear());
        }
        let snapshot = analyze(&record(fabric).0);
        assert!(!snapshot.findings.list.is_empty());
        for found in &snapshot.findings.list {
            assert_eq!(
                (&found.place.hop, found.place.beyond.as_deref()),
                (&None, tap),
                "seed {seed}: {found:?}"
            );
            assert!(
                tap.is_none_or(|tap| found.summary.starts_with(&format!("Beyond the tap {tap}: "))),
                "{found:?}"
            );
        }
    }
}

#[test]
fn no_fault_between_the_taps_is_put_beyond_one_however_much_the_mirrors_miss() {
    for (seed, hop) in seeds(36).zip([[0, 1], [1, 2], [2, 1], [1, 0]].into_iter().cycle()) {
        let mut fabric = chain(seed, seed % 5 == 0, Some(hop));
        fabric.taps[seed as usize % 3].drops = [0.02, 0.1, 0.4][seed as usize / 12 % 3];
        let snapshot = analyze(&record(fabric).0);
        let is_inside = snapshot.findings.list.iter().all(|found| found.place.beyond.is_none());
        assert!(is_inside, "seed {seed}: {:?}", summaries(&snapshot));
    }
}
