//! Holds the tracker to the simulator's truth over random fabrics, at the taps of both ends.
//!
//! `ROCETAP_SEEDS=10000` makes a long run, and `ROCETAP_SEEDS=37..38` repeats one seed. With `--show-output`,
//! each test says how many retries it met and how they were judged.

mod common;

use common::compare::{Differences, Score, Time};
use common::seeds::seeds;
use common::{Seen, observe};
use rocetap_sim::{Fabric, Knobs, Starts, TapTruth};
use rocetap_track::IncidentKind;

const SEEDS: u64 = 100;

fn hold(knobs: impl Fn(u64) -> Knobs, mut compare: impl FnMut(&mut Differences, &Knobs, &Seen, &TapTruth)) {
    let (mut failures, mut score) = (Vec::new(), Score::default());
    for seed in seeds(SEEDS) {
        let knobs = knobs(seed);
        for (tap, (seen, truth)) in observe(&Fabric::random(seed, &knobs)).into_iter().enumerate() {
            let mut differences = Differences::default();
            compare(&mut differences, &knobs, &seen, &truth);
            score.add(&seen, &truth);
            failures.extend(differences.0.first().map(|first| format!("seed {seed} at {tap}: {first}")));
        }
    }
    println!("{score:?}");
    assert!(failures.is_empty(), "{} taps differ:\n{}", failures.len(), failures.join("\n"));
    if seeds(SEEDS).count() >= 100 {
        score.assert_mostly_right();
    }
}

/// Half the fabrics show their CM exchange. The other half start their QPs at PSNs of their own.
fn identifiable(seed: u64) -> Knobs {
    let cm = seed.is_multiple_of(2);
    Knobs {
        cm: Some(cm),
        starts: (!cm).then_some(Starts::Random),
        ipv6: seed.is_multiple_of(5),
        ..Knobs::default()
    }
}

fn overlapping(seed: u64) -> Knobs {
    Knobs {
        cm: Some(false),
        starts: Some(if seed.is_multiple_of(2) { Starts::Zero } else { Starts::NearWrap }),
        ..Knobs::default()
    }
}

fn lossy(knobs: Knobs, seed: u64) -> Knobs {
    Knobs { loss: (seed % 11) as f64 * 0.005, ..knobs }
}

fn everything(differences: &mut Differences, knobs: &Knobs, seen: &Seen, truth: &TapTruth) {
    // A reply that waits to be paired cannot be timed against a request that was sent again meanwhile.
    let may_wait = knobs.cm == Some(false) && knobs.loss + knobs.reordering > 0.0;
    differences.packets(seen, truth);
    differences.messages(seen, truth, if may_wait { &[Time::AckLatency] } else { &[] });
    differences.retries(seen, truth);
    differences.ios(seen, truth);
    // Replies that are reordered downstream of the tap make a requester retry for no reason that the tap can see.
    if knobs.reordering == 0.0 {
        differences.nothing_unexplained(seen, truth);
    }
}

#[test]
fn lossless() {
    hold(|seed| Knobs { unreliable: seed % 3 == 0, ..identifiable(seed) }, everything);
}

#[test]
fn loss() {
    let (mut measured, mut wrong) = (0, 0);
    hold(
        |seed| lossy(identifiable(seed), seed),
        |differences, knobs, seen, truth| {
            everything(differences, knobs, seen, truth);
            measured += seen.count(IncidentKind::ImpliedNak);
            wrong += seen
                .count(IncidentKind::ImpliedNak)
                .abs_diff(truth.totals.implied_naks)
                .saturating_sub(truth.ambiguous.total());
        },
    );
    // Two retries within a round trip can look like one.
    assert!(wrong * 100 <= measured, "{wrong} of {measured} implied NAKs");
}

#[test]
fn reordering() {
    hold(|seed| Knobs { reordering: 0.05, unreliable: seed % 3 == 0, ..identifiable(seed) }, everything);
}

#[test]
fn loss_reordering_and_slow_receivers() {
    hold(|seed| Knobs { reordering: 0.02, not_ready: 0.05, ..lossy(identifiable(seed), seed) }, everything);
}

#[test]
fn overlapping_psns_without_cm() {
    hold(overlapping, |differences, _, seen, truth| {
        differences.packets(seen, truth);
        differences.messages(
            seen,
            truth,
            if seen.unpaired_flows > 0 { &[Time::Fct, Time::AckLatency] } else { &[] },
        );
        differences.retries(seen, truth);
    });
}

#[test]
fn overlapping_psns_and_loss_without_cm() {
    hold(
        |seed| lossy(overlapping(seed), seed),
        |differences, _, seen, truth| {
            differences.packets(seen, truth);
            differences.messages(seen, truth, &[Time::Fct, Time::AckLatency]);
        },
    );
}

#[test]
fn storage() {
    hold(|seed| Knobs { nvme: true, ..identifiable(seed) }, everything);
}

#[test]
fn storage_with_loss() {
    hold(|seed| lossy(Knobs { nvme: true, cm: Some(true), ..Knobs::default() }, seed), everything);
}
