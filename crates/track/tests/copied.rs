//! Copies, tenants and skew on top of real loss change no count, on files and on live ports.

mod common;

use common::compare::Differences;
use common::{Run, Seen};
use rocetap_sim::{End, Fabric, Knobs, Scenario, Starts, Tap, TapTruth};
use rocetap_track::{Frame, IoOutcome, LinkType, Outcome, Settings};

fn through(settings: &Settings, seed: u64, knobs: &Knobs, mirror: &str) -> (Seen, TapTruth) {
    let knobs = Knobs { taps: vec![Tap::at(End::BOTH[seed as usize % 2])], ..knobs.clone() };
    let (recordings, mut truth) = Fabric::random(seed, &knobs).record(&mirror.parse().unwrap());
    let link = LinkType::from_pcap(recordings[0].link_type).unwrap();
    let frames = recordings[0].frames.iter().map(|frame| Frame {
        time_ns: frame.time_ns,
        link,
        port: 0,
        data: &frame.data,
    });
    let mut run = Run::with(settings);
    run.tracker.process(&Vec::from_iter(frames), &mut run.seen);
    (run.finish(), truth.taps.remove(0))
}

fn check(knobs: &Knobs, mirrors: &[&str], compare: impl Fn(&mut Differences, &Seen, &TapTruth)) {
    let mut wrong = Vec::new();
    for (mirror, seed) in mirrors.iter().flat_map(|mirror| (0..12).map(move |seed| (mirror, seed))) {
        let settings = if seed % 4 == 3 { Settings::live(seed) } else { Settings::offline(seed) };
        let (seen, truth) = through(&Settings { qp_pairs: 1 << 10, ..settings }, seed, knobs, mirror);

        let mut differences = Differences::default();
        differences.packets(&seen, &truth);
        compare(&mut differences, &seen, &truth);
        wrong.extend(differences.0.iter().take(4).map(|line| format!("{mirror}, seed {seed}: {line}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn lossy() -> Knobs {
    Knobs { loss: 0.02, cm: Some(true), ..Knobs::default() }
}

fn same_messages(differences: &mut Differences, seen: &Seen, truth: &TapTruth) {
    let complete = truth.totals.messages.values().sum();
    differences.check("complete", &(), seen.outcomes(Outcome::Complete), complete);
}

#[test]
fn copies_amid_loss_change_no_count_and_no_time() {
    let mirrors = [
        "late-copies=5us",
        "late-copies=1ms,marked-copies=10%",
        "late-copies=300us,marked-copies=10%,ipv6",
        "routed-copies,ipv6",
        "bond",
        "remirrored",
        "late-copies=100us,remirrored,bond",
    ];
    check(&lossy(), &mirrors, |differences, seen, truth| {
        differences.messages(seen, truth, &[]);
        differences.retries(seen, truth);
    });
}

#[test]
fn copies_that_differ_in_nothing_count_once() {
    let knobs = Knobs { starts: Some(Starts::Random), ..Knobs::default() };
    check(&knobs, &["remirrored,ipv6", "late-copies=400us,remirrored,bond,ipv6"], same_messages);
    check(&lossy(), &["bond,ipv6"], same_messages);
}

#[test]
fn tenants_in_step_stay_apart() {
    check(
        &lossy(),
        &["tenants", "tenants,ipv6", "tenants,routed-copies", "tenants,late-copies,ipv6"],
        same_messages,
    );
}

#[test]
fn skew_changes_no_count_of_storage_traffic() {
    let knobs = Knobs {
        storage: Some(rocetap_sim::Protocol::Nvme),
        starts: Some(Starts::Random),
        ..Knobs::default()
    };
    check(
        &knobs,
        &["skew=1us", "skew=-1us", "skew=100us", "skew=-100us", "skew=-5ms,late-copies"],
        |differences, seen, truth| {
            same_messages(differences, seen, truth);
            let done = seen.ios.iter().filter(|io| matches!(io.outcome, IoOutcome::Completed { .. })).count();
            differences.check("I/Os", &(), done, truth.ios.iter().filter(|io| io.status.is_some()).count());
        },
    );
}

#[test]
fn skew_amid_loss_invents_no_timeout() {
    check(&lossy(), &["skew=200us", "skew=-200us", "skew=50ms", "skew=-50ms"], |differences, seen, truth| {
        same_messages(differences, seen, truth);
        let timeouts = seen.count(rocetap_track::IncidentKind::Timeout);
        differences.check("timeouts", &(), timeouts, timeouts.min(truth.totals.timeouts));
    });
}

/// What a tracker makes of a scenario's first tap.
fn scenario(name: &str, seed: u64, mirror: &str) -> (Seen, TapTruth) {
    let (recordings, mut truth) =
        Scenario::named(name).unwrap().fabric(seed).record(&mirror.parse().unwrap());
    let mut run = Run::new();
    run.feed_all(recordings[0].frames.iter().map(|frame| (frame.time_ns, &frame.data[..])));
    (run.finish(), truth.taps.remove(0))
}

fn check_sound(mirrors: &[&str]) {
    let mut wrong = Vec::new();
    for name in ["healthy", "ring-all-reduce", "healthy-storage"] {
        for (seed, mirror) in (1..).zip(mirrors) {
            let (seen, truth) = scenario(name, seed, &format!("ipv6,bridged-copies,{mirror}"));
            let mut differences = Differences::default();
            // Amid drops, a few twins at the edge of a stretch can be either.
            let copies = truth.totals.duplicate_packets;
            let slack = if mirror.contains("copy-drops") { copies / 50 } else { 0 };
            differences.check("loss", &(), seen.network_loss().saturating_sub(slack), 0);
            let missed = seen.tally.packets.duplicate_packets.abs_diff(copies);
            differences.check("missed copies", &(), missed.saturating_sub(slack), 0);
            wrong.extend(differences.0.iter().map(|line| format!("{name}, {mirror}: {line}")));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn copies_that_differ_in_nothing_are_no_loss_where_the_mirror_drops_packets() {
    check_sound(&[
        "late-copies=50us,copy-drops=3%",
        "late-copies=500us,copy-drops=30%",
        "late-copies=100us,copy-drops=80%",
    ]);
}

#[test]
fn copies_that_differ_in_nothing_may_begin_and_end() {
    check_sound(&[
        "late-copies=200us,copies-until=30%",
        "late-copies=200us,copies-from=40%",
        "late-copies=50us,copies-from=30%,copies-until=60%,copy-drops=10%",
    ]);
}

#[test]
fn retries_behind_a_mirror_that_drops_packets_are_no_copies() {
    for name in ["lossy-link", "lossy-fabric", "bad-path", "slow-receiver", "adaptive-retransmission"] {
        for mirror in ["ipv6,drops=10%", "ipv6,replies-elsewhere=100%"] {
            // With its NAK out of view, a retry within microseconds is just like a copy.
            let (seen, truth) = scenario(name, 1, mirror);
            let slack =
                if mirror.contains("elsewhere") { truth.totals.retransmitted_packets / 100 } else { 0 };
            assert!(
                seen.tally.packets.duplicate_packets <= slack,
                "{name}, {mirror}: {:?}",
                seen.tally.packets
            );
        }
    }
}
