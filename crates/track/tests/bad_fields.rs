//! One damaged header field spoils one packet, and nothing that follows it.

mod common;

use common::wire::*;
use common::{Run, Seen};
use rocetap_sim::{End, Fabric, Frame, Kind, Knobs, Op, Protocol, Starts, Tap, TapTruth};
use rocetap_track::{IncidentKind, IoOutcome, Nak, Outcome};

/// Offsets in an untagged IPv4 frame.
const OPCODE: usize = 42;
const PSN: usize = 51;
const SYNDROME: usize = 54;
const RETH_LEN: usize = 66;
const DISTANCES: [i32; 8] = [3, 40, 200, 700, 16_384, 70_000, 1 << 22, (1 << 23) - 1];

fn add_to_psn(frame: &mut Frame, distance: i32) {
    let psn = u32::from_be_bytes(frame.data[PSN - 1..PSN + 3].try_into().unwrap());
    frame.data[PSN..PSN + 3].copy_from_slice(&psn.wrapping_add_signed(distance).to_be_bytes()[1..]);
}

fn knobs(seed: u64) -> Knobs {
    let taps = vec![Tap::at(End::BOTH[seed as usize % 2])];
    Knobs {
        messages: 60,
        connections: Some(2),
        starts: Some(Starts::Random),
        storage: (seed % 5 == 4).then_some(Protocol::Nvme),
        taps,
        ..Knobs::default()
    }
}

/// Damages one of the frames that `suits`, picked by `pick`. Gives what is seen then, and with that frame left
/// out; `None` if no frame suits.
fn damaged(
    frames: &[Frame],
    pick: u64,
    suits: impl Fn(Kind) -> bool,
    damage: impl Fn(&mut Frame),
) -> Option<(Seen, Seen)> {
    let mut frames = frames.to_vec();
    let suited = Vec::from_iter(
        (0..frames.len()).filter(|&at| frames[at].label.is_some_and(|label| suits(label.kind))),
    );
    let at = *suited.get((pick.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % suited.len().max(1))?;
    let track = |frames: &[Frame]| {
        let mut run = Run::new();
        run.feed_all(frames.iter().map(|frame| (frame.time_ns, &frame.data[..])));
        run.finish()
    };
    damage(&mut frames[at]);
    let seen = track(&frames);
    frames.remove(at);
    Some((seen, track(&frames)))
}

/// What is wrong beyond what the loss of one packet can do.
fn harm((seen, without): &(Seen, Seen), truth: &TapTruth) -> Option<String> {
    let (packets, totals) = (&seen.tally.packets, &truth.totals);
    let complete: u64 = totals.messages.values().sum();
    let ios =
        |seen: &Seen| seen.ios.iter().filter(|io| matches!(io.outcome, IoOutcome::Completed { .. })).count();
    let abandoned = seen.ios.iter().filter(|io| io.outcome == IoOutcome::Abandoned).count();
    let true_ios = truth.ios.iter().filter(|io| io.status.is_some()).count();
    [
        ("missing", packets.capture_lost_packets + packets.unverified_packets, 8),
        ("resent", packets.retransmitted_packets.abs_diff(totals.retransmitted_packets), 1),
        ("late", packets.late_packets.abs_diff(totals.late_packets), 8),
        ("complete", seen.outcomes(Outcome::Complete).abs_diff(complete), 2),
        ("failed", seen.outcomes(Outcome::Failed), 0),
        ("timeouts", seen.count(IncidentKind::Timeout).saturating_sub(totals.timeouts), 1),
        ("I/Os", ios(without).saturating_sub(ios(seen)) as u64, 2),
        ("abandoned", abandoned.saturating_sub(truth.ios.len() - true_ios) as u64, 0),
    ]
    .iter()
    .find(|(_, off, allowed)| off > allowed)
    .map(|(what, off, _)| format!("{what} off by {off}"))
}

fn hold_psns(knobs: impl Fn(u64) -> Knobs, suits: impl Fn(Kind) -> bool + Copy) {
    let (mut tried, mut failures) = (0, Vec::new());
    for seed in 0..20 {
        let (frames, truth) = Fabric::random(seed, &knobs(seed)).run();
        for distance in DISTANCES.into_iter().flat_map(|distance| [distance, -distance]) {
            let pick = seed.wrapping_add_signed(distance.into());
            if let Some(seen) = damaged(&frames, pick, suits, |frame| add_to_psn(frame, distance)) {
                tried += 1;
                failures.extend(
                    harm(&seen, &truth.taps[0]).map(|harm| format!("seed {seed}, {distance:+}: {harm}")),
                );
            }
        }
    }
    assert!(tried > 100 && failures.is_empty(), "of {tried}:\n{}", failures.join("\n"));
}

#[test]
fn an_ack_with_a_wild_psn() {
    hold_psns(knobs, |kind| matches!(kind, Kind::Ack { .. }));
}

#[test]
fn a_request_with_a_wild_psn() {
    hold_psns(knobs, |kind| matches!(kind, Kind::Request { .. }));
}

/// Reads of four packets, two at a time, one of whose requests has its PSN moved.
fn reads_with_a_wild_psn(damaged: u32, distance: i32) -> Seen {
    let mut wire = Wire::new();
    for pair in (0..100).step_by(2) {
        let psn_of = |read: u32| 100_000 + 4 * read;
        for read in pair..pair + 2 {
            let psn = psn_of(read).wrapping_add_signed(if read == damaged { distance } else { 0 });
            wire.packet(false, READ_REQUEST, psn, &reth(4 * 4096), 0);
        }
        let opcodes = [RESPONSE_FIRST, RESPONSE_MIDDLE, RESPONSE_MIDDLE, RESPONSE_LAST];
        for (psn, opcode) in (psn_of(pair)..).zip(opcodes.repeat(2)) {
            wire.packet(
                true,
                opcode,
                psn,
                if opcode == RESPONSE_MIDDLE { &[] } else { &[0x1f, 0, 0, 0] },
                4096,
            );
        }
    }
    wire.run.finish()
}

#[test]
fn a_read_request_with_a_wild_psn_is_one_stray_packet() {
    for (damaged, distance) in [0, 50, 98].into_iter().flat_map(|read| [(read, 16_384), (read, -16_384)]) {
        let (seen, what) = (reads_with_a_wild_psn(damaged, distance), format!("{damaged} {distance:+}"));
        let packets = &seen.tally.packets;
        assert_eq!(
            (seen.network_loss(), packets.late_packets, seen.tally.frames.stray_packets),
            (0, 0, 1),
            "{what}"
        );
        assert!(packets.capture_lost_packets <= 4 && seen.outcomes(Outcome::Complete) >= 99, "{what}");
    }
}

#[test]
fn a_response_with_a_wild_psn() {
    hold_psns(knobs, |kind| matches!(kind, Kind::Response { .. }));
}

#[test]
fn a_nak_with_a_wild_psn() {
    let lossy = |seed| Knobs { loss: 0.01, storage: None, ops: vec![Op::Send, Op::Write], ..knobs(seed) };
    hold_psns(lossy, |kind| matches!(kind, Kind::Nak { .. }));
}

fn hold(suits: impl Fn(Kind) -> bool + Copy, damage: impl Fn(&mut Frame, u64) + Copy) {
    let (mut tried, mut failures) = (0, Vec::new());
    for seed in 0..100 {
        let (frames, truth) = Fabric::random(seed, &knobs(seed)).run();
        if let Some(seen) = damaged(&frames, seed, suits, |frame| damage(frame, seed)) {
            tried += 1;
            let refusals = (seen.0.naks(Nak::RemoteAccess) > 0).then(|| "a fatal NAK".to_owned());
            failures
                .extend(harm(&seen, &truth.taps[0]).or(refusals).map(|harm| format!("seed {seed}: {harm}")));
        }
    }
    assert!(tried > 30 && failures.is_empty(), "of {tried}:\n{}", failures.join("\n"));
}

#[test]
fn a_read_with_a_wild_length() {
    let is_read = |kind| matches!(kind, Kind::Request { message, .. } if message.op == Op::Read);
    hold(is_read, |frame, seed| frame.data[RETH_LEN + seed as usize % 3] ^= 0x80 >> (seed % 8));
}

#[test]
fn a_request_whose_opcode_names_another_transport() {
    let is_write = |kind| matches!(kind, Kind::Request { message, .. } if message.op == Op::Write);
    hold(is_write, |frame, _| frame.data[OPCODE] ^= 0x20);
}

#[test]
fn a_fatal_nak_that_the_connection_outlives_was_an_ack() {
    let is_early_ack = |kind| matches!(kind, Kind::Ack { msn: 2..20, .. });
    hold(is_early_ack, |frame, _| frame.data[SYNDROME] = 0x62);
}

#[test]
fn the_last_ack_of_a_capture_proves_no_long_gap() {
    for distance in [20, 200, 16_384] {
        let mut wire = Wire::new();
        wire.acked_writes(0, 5);
        wire.ack(14 + distance);
        wire.assert_clean(5);
    }
}
