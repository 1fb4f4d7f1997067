//! Taps with no router between them, and timestamps that do not show their order.

use rocetap_findings::Snapshot;
use rocetap_sim::{Connection, Fabric, Hop, Op, Recording, RouteFault, Truth, Verbs};
use rocetap_stats::{HopCounts, WarningKind};

use crate::hops::{TAPS, analyze, chain, hops_of_findings, is_forward, steady};
use crate::{live, measure, measured_hops, seeds, summaries, true_hops};

const HOPS: [[usize; 2]; 4] = [[0, 1], [1, 2], [2, 1], [1, 0]];
const JITTERS: [&str; 5] = ["jitter=2us", "jitter=10us", "jitter=50us", "jitter=300us", "jitter=2ms"];

fn jittered(fabric: Fabric, seed: u64) -> (Vec<Recording>, Truth) {
    record(fabric, JITTERS[seed as usize % JITTERS.len()])
}

fn record(fabric: Fabric, faults: &str) -> (Vec<Recording>, Truth) {
    let (mut taps, truth) = fabric.record(&faults.parse().unwrap());
    // Frames that are not RoCE show that each tap was capturing when the first and the last packet were lost.
    for Recording { frames, .. } in &mut taps {
        let other = |time_ns: u64| {
            let mut frame = frames[0].clone();
            (frame.time_ns, frame.data) = (time_ns, vec![0; 60]);
            frame
        };
        let [first, last] =
            [frames[0].time_ns - 20_000_000, frames[frames.len() - 1].time_ns + 20_000_000].map(other);
        frames.insert(0, first);
        frames.push(last);
    }
    (taps, truth)
}

fn bridged(mut fabric: Fabric) -> Fabric {
    fabric.connections.iter_mut().for_each(|connection| connection.route.routers.clear());
    fabric
}

/// Those at the ends of a hop, in either order.
fn analyze_two(taps: &[Recording], [from, to]: [usize; 2], seed: u64) -> Snapshot {
    let points = if seed % 8 < 4 { [from, to] } else { [to, from] };
    measure(points.map(|tap| (TAPS[tap], &taps[tap])), "")
}

fn lossy_hops(snapshot: &Snapshot) -> Vec<[usize; 2]> {
    let lossy = snapshot.stats.hops().into_iter().filter(|hop| hop.counts.lost_packets > 0);
    lossy.map(|hop| [hop.from, hop.to].map(|name| TAPS.iter().position(|&it| it == name).unwrap())).collect()
}

/// Every loss is counted, unless its pair shows no order: then it is unverified.
#[track_caller]
fn assert_all_loss_shows(snapshot: &Snapshot, truth: &Truth, seed: u64) {
    let hops = snapshot.stats.hops();
    let sum = |of: fn(&HopCounts) -> u64| hops.iter().map(|hop| of(&hop.counts)).sum::<u64>();
    let (lost, unverified) = (sum(|it| it.lost_packets), sum(|it| it.unverified_packets));
    let all: u64 = truth.hops.iter().map(|hop| hop.lost_packets).sum();
    // A packet that only the middle one of three unordered points saw is unverified on both of its hops.
    let most = if hops.len() > 2 { 2 } else { 1 } * all.saturating_sub(lost);
    assert!(
        lost <= all && (all - lost..=most).contains(&unverified),
        "seed {seed}: {lost} {unverified} {all}"
    );
    assert_eq!(sum(|it| it.mirror_missed_packets), 0, "seed {seed}");
    assert!(unverified == 0 || doubts_the_order(snapshot), "seed {seed}: {lost} of {all}");
}

fn doubts_the_order(snapshot: &Snapshot) -> bool {
    let warnings = snapshot.stats.warnings();
    warnings.iter().any(|it| it.kind == WarningKind::HopInDoubt && it.message.contains("is a guess"))
}

/// Each clock stamps one direction so late that every round trip says the opposite of the truth.
fn reverse_round_trips(taps: &mut [Recording]) {
    for (tap, recording) in (0..).zip(taps) {
        let replies = recording.frames.iter_mut().filter(|frame| !is_forward(frame));
        replies.for_each(|frame| frame.time_ns += tap * 30_000);
        recording.frames.sort_by_key(|frame| frame.time_ns);
    }
}

#[test]
fn losses_give_the_order_that_noisy_timestamps_do_not() {
    for (seed, hop) in seeds(60).zip(HOPS.into_iter().cycle()) {
        let (taps, truth) = jittered(chain(seed, seed % 3 == 0, Some(hop)), seed);
        let snapshot = analyze_two(&taps, hop, seed);
        assert_all_loss_shows(&snapshot, &truth, seed);
        assert_eq!(lossy_hops(&snapshot), [hop], "seed {seed}");
        assert_eq!(hops_of_findings(&snapshot), [Some(hop.map(|tap| TAPS[tap]))], "seed {seed}");
    }
}

#[test]
fn among_three_noisy_taps_loss_is_counted_in_full_between_two_that_it_lies_between() {
    for (seed, [from, to]) in seeds(40).zip(HOPS.into_iter().cycle()) {
        let (taps, truth) = jittered(chain(seed, seed % 3 == 0, Some([from, to])), seed);
        let snapshot = analyze(&taps);
        assert_all_loss_shows(&snapshot, &truth, seed);
        let is_before = |tap: usize| (tap <= from.min(to)) == (from < to);
        assert!(lossy_hops(&snapshot).iter().all(|hop| hop.map(is_before) == [true, false]), "seed {seed}");
    }
}

#[test]
fn losses_overrule_round_trips_that_all_say_the_opposite() {
    for (seed, hop) in seeds(24).zip(HOPS.into_iter().cycle()) {
        let (mut taps, truth) = record(chain(seed, seed % 3 == 0, Some(hop)), "");
        reverse_round_trips(&mut taps);
        let snapshot = analyze_two(&taps, hop, seed);
        assert_all_loss_shows(&snapshot, &truth, seed);
        assert_eq!(lossy_hops(&snapshot), [hop], "seed {seed}");
    }
}

#[test]
fn marks_give_the_order_too() {
    let mut marked_seeds = 0;
    for seed in seeds(10) {
        let mut fabric = chain(seed, false, None);
        fabric.network.ecn_bytes = Some(5_000..50_000);
        fabric.route_faults.push(RouteFault::HopQueue { hop: Hop { from: 0, to: 1 }, gbps: 1 });
        let (taps, truth) = jittered(fabric, seed);
        let expected = Vec::from_iter(true_hops(&truth.hops).into_iter().filter(|hop| hop.2[2] > 0));
        let mut measured = measured_hops(&analyze_two(&taps, [0, 1], seed));
        measured.retain(|hop| hop.2[2] > 0);
        assert_eq!(measured, expected, "seed {seed}");
        marked_seeds += expected.len();
    }
    assert!(marked_seeds >= 9);
}

#[test]
fn a_sound_hop_loses_nothing_and_its_packets_go_their_true_way_or_count_as_unordered() {
    for seed in seeds(40) {
        let (taps, truth) = jittered(chain(seed, seed % 3 == 0, None), seed);
        let snapshot = analyze_two(&taps, [0, 1], seed);
        assert_eq!(hops_of_findings(&snapshot), [], "seed {seed}: {:?}", summaries(&snapshot));
        let hops = snapshot.stats.hops();
        let guessed: u64 = hops.iter().map(|hop| hop.counts.unordered_packets).sum();
        for hop in hops {
            let truth = truth.hops.iter().find(|it| (&it.from, &it.to) == (&hop.from, &hop.to)).unwrap();
            assert!(hop.counts.packets.abs_diff(truth.packets) <= guessed, "seed {seed}");
            assert_eq!(hop.counts.lost_packets + hop.counts.unverified_packets, 0, "seed {seed}");
        }
    }
}

#[test]
fn a_mirror_that_drops_gives_no_order_though_packets_are_lost_elsewhere() {
    for seed in seeds(60) {
        let mut fabric =
            chain(seed, seed % 2 == 0, (seed % 7 > 0).then_some([[1, 2], [2, 1]][seed as usize / 2 % 2]));
        fabric.taps[seed as usize / 4 % 2].drops = [0.002, 0.02, 0.2][seed as usize % 3];
        let snapshot = analyze_two(&jittered(fabric, seed).0, [0, 1], seed);
        assert!(lossy_hops(&snapshot).is_empty(), "seed {seed}");
        assert!(hops_of_findings(&snapshot).iter().all(Option::is_none), "seed {seed}");
    }
}

#[test]
fn behind_a_mirror_that_drops_loss_is_counted_on_its_hop_or_warned_of() {
    for seed in seeds(60) {
        let mut fabric = chain(seed, seed % 2 == 0, Some([0, 1]));
        fabric.taps[seed as usize / 2 % 2].drops = [0.002, 0.02, 0.3][seed as usize % 3];
        let snapshot = analyze_two(&jittered(fabric, seed).0, [0, 1], seed);
        let lost = lossy_hops(&snapshot);
        let is_warned = snapshot.stats.warnings().iter().any(|it| it.kind == WarningKind::HopInDoubt);
        assert!(lost.iter().all(|hop| *hop == [0, 1]), "seed {seed}: {lost:?}");
        assert!(!lost.is_empty() || is_warned, "seed {seed}: {:?}", snapshot.stats.hops());
    }
}

#[test]
fn packets_that_nothing_repeats_give_no_order_and_no_loss_but_a_warning() {
    let fault = RouteFault::HopLoss { hop: Hop { from: 1, to: 0 }, share: 0.01 };
    let (taps, truth) = bridged(steady([fault])).record(&"jitter=2ms".parse().unwrap());
    for seed in [0, 4] {
        let snapshot = analyze_two(&taps, [0, 1], seed);
        let unverified: u64 = snapshot.stats.hops().iter().map(|hop| hop.counts.unverified_packets).sum();
        assert_eq!(unverified, truth.hops.iter().map(|hop| hop.lost_packets).sum::<u64>());
        assert!(unverified > 0 && doubts_the_order(&snapshot) && lossy_hops(&snapshot).is_empty());
        assert!(hops_of_findings(&snapshot).iter().all(Option::is_none));
    }
}

#[test]
fn nor_do_round_trips_that_say_the_opposite_hide_their_loss() {
    let fault = RouteFault::HopLoss { hop: Hop { from: 1, to: 0 }, share: 0.005 };
    let (mut taps, truth) = record(bridged(steady([fault])), "");
    reverse_round_trips(&mut taps);
    let all: u64 = truth.hops.iter().map(|hop| hop.lost_packets).sum();
    for seed in [0, 4] {
        let snapshot = analyze_two(&taps, [0, 1], seed);
        let unverified: u64 = snapshot.stats.hops().iter().map(|hop| hop.counts.unverified_packets).sum();
        // Those before the doubt pass for the mirror's.
        assert!((all / 2..=all).contains(&unverified) && all > 0, "{unverified} of {all}");
        assert!(doubts_the_order(&snapshot) && lossy_hops(&snapshot).is_empty());
    }
}

#[test]
fn one_loss_is_enough_to_doubt_the_round_trips() {
    let mut single_losses = 0;
    for seed in seeds(40) {
        let mut fabric = Fabric::new(seed);
        fabric.connections = vec![Connection::new(0, 1, Verbs::new(Op::Write, 100, 16 << 10))];
        fabric.chain_taps(&TAPS);
        fabric.route_faults.push(RouteFault::HopLoss { hop: Hop { from: 0, to: 1 }, share: 0.002 });
        let (mut taps, truth) = record(bridged(fabric), "");
        reverse_round_trips(&mut taps);
        let snapshot = analyze_two(&taps, [0, 1], seed);
        assert_all_loss_shows(&snapshot, &truth, seed);
        assert!(lossy_hops(&snapshot).iter().all(|hop| *hop == [0, 1]), "seed {seed}");
        single_losses += truth.hops.iter().filter(|hop| hop.lost_packets == 1).count();
    }
    assert!(single_losses > 0);
}

fn paced() -> Fabric {
    live::paced(RouteFault::HopLoss { hop: Hop { from: 1, to: 2 }, share: 0.005 })
}

#[test]
fn live_losses_give_the_order_too() {
    let (taps, truth) = jittered(bridged(paced()), 3);
    let snapshot = live::run(&taps, 45, |_, _| ());
    assert_all_loss_shows(&snapshot, &truth, 3);
    assert_eq!(lossy_hops(&snapshot), [[1, 2]]);
}

#[test]
fn live_an_order_that_loss_comes_to_contradict_is_revised() {
    let [by_ttl, by_clues] = [paced(), bridged(paced())].map(|fabric| {
        let (mut taps, _) = fabric.record(&Default::default());
        reverse_round_trips(&mut taps);
        let snapshot = live::run(&taps, 45, |_, _| ());
        assert!(lossy_hops(&snapshot).iter().all(|hop| hop[1] == 2));
        let counts = Vec::from_iter(snapshot.stats.hops().iter().map(|hop| hop.counts));
        counts.iter().fold([0; 2], |sum, it| [sum[0] + it.lost_packets, sum[1] + it.unverified_packets])
    });
    assert!(
        by_clues[0] > 9 * by_clues[1] && by_clues[0] + by_clues[1] >= by_ttl[0],
        "{by_clues:?} {by_ttl:?}"
    );
}
