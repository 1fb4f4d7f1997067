//! Holds the tracker to the simulator's truth over random fabrics, at the taps of both ends.
//!
//! `ROCETAP_SEEDS=10000` makes a long run, and `ROCETAP_SEEDS=37..38` repeats one seed. With `--show-output`,
//! each test says how many retries it met and how they were judged.

mod common;

use common::compare::{Differences, Score, Time};
use common::seeds::seeds;
use common::{Seen, observe};
use rocetap_sim::{Fabric, Knobs, Protocol, Starts, Tap, TapTruth};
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
    hold(|seed| Knobs { storage: Some(Protocol::Nvme), ..identifiable(seed) }, everything);
}

#[test]
fn storage_with_loss() {
    hold(
        |seed| lossy(Knobs { storage: Some(Protocol::Nvme), cm: Some(true), ..Knobs::default() }, seed),
        everything,
    );
}

/// A call's header fits in one packet, and in what the taps keep.
fn other_storage(seed: u64, knobs: Knobs) -> Knobs {
    let protocol = [Protocol::Iser, Protocol::Srp, Protocol::Nfs3, Protocol::Nfs4][(seed / 2 % 4) as usize];
    let taps = knobs.taps.iter().map(|tap| Tap { snap_len: 446, ..tap.clone() }).collect();
    Knobs { storage: Some(protocol), mtu: Some(512 << (seed / 8 % 4)), taps, ..knobs }
}

#[test]
fn iser_srp_and_nfs() {
    hold(|seed| other_storage(seed, identifiable(seed)), everything);
}

#[test]
fn iser_srp_and_nfs_with_loss() {
    hold(|seed| lossy(other_storage(seed, Knobs { cm: Some(true), ..Knobs::default() }), seed), everything);
}

#[test]
fn iser_srp_and_nfs_through_a_mirror_that_drops_get_no_wrong_time() {
    let (mut measured, mut all) = (0, 0);
    for seed in seeds(SEEDS) {
        let mut fabric = Fabric::random(seed, &other_storage(seed, identifiable(seed)));
        fabric.taps = vec![fabric.taps[0].clone(), Tap { drops: 0.02, ..fabric.taps[0].clone() }];
        let [(_, truth), (seen, _)] = &observe(&fabric)[..] else { panic!("there are two taps") };
        all += truth.ios.len();
        for io in seen.ios.iter().filter(|io| io.iol_ns.is_some()) {
            let is_it = |it: &&rocetap_sim::IoTruth| {
                (it.start_ns, u64::from(it.command_id), it.host)
                    == (io.start_ns, io.tag, io.key.hosts.src.ip())
            };
            let it = truth.ios.iter().find(is_it).unwrap_or_else(|| panic!("seed {seed}: made up {io:?}"));
            assert_eq!(
                (io.iol_ns, io.bytes, io.dal_ns.or(it.dal_ns), io.dpl_ns.or(it.dpl_ns)),
                (it.iol_ns, it.bytes, it.dal_ns, it.dpl_ns),
                "seed {seed}: {it:?}"
            );
            measured += 1;
        }
    }
    assert!(measured * 4 > all * 3, "{measured} of {all}");
}
