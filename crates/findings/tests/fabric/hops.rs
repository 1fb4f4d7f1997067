//! Three taps in a row.

use rocetap_findings::{HopName, Kind, Snapshot};
use rocetap_sim::{Fabric, Hop, Knobs, MirrorFaults, Recording, RouteFault, Truth};
use rocetap_stats::PointStats;

use crate::{measure, measured_hops, summaries, true_hops};

pub const TAPS: [&str; 3] = ["host-leaf", "core", "target-leaf"];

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
fn analyze(taps: &[Recording]) -> Snapshot {
    measure([1, 2, 0].map(|tap| (TAPS[tap], &taps[tap])), "")
}

pub fn hops_of_findings(snapshot: &Snapshot) -> Vec<Option<[&str; 2]>> {
    let findings = snapshot.findings.list.iter().filter(|finding| finding.kind != Kind::CaptureLoss);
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
fn captures_that_begin_and_end_at_different_times_lose_nothing() {
    for seed in 0..12 {
        let (mut taps, _) = record(chain(seed, seed % 2 == 0, None));
        for (tap, [start, end]) in taps.iter_mut().zip([[0, 70], [13, 100], [31, 85]]) {
            let len = tap.frames.len();
            tap.frames = tap.frames[len * start / 100..len * end / 100].to_vec();
        }
        let snapshot = analyze(&taps);
        let is_clean = |it: &rocetap_stats::HopCounts| {
            it.lost_packets + it.unverified_packets + it.mirror_missed_packets == 0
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
    assert_eq!(of_three.iter().map(|path| path.ios).sum::<u64>(), truth.io_paths.len() as u64);
}
