//! Many QPs, long messages and full tables.

mod common;

use common::{Run, Seen, observe};
use rocetap_sim::load::{Expected, Hosts, Load};
use rocetap_sim::{Connection, End, Fabric, MAX_FRAME_LEN, Op, Rules, Tap, Verbs};
use rocetap_track::{IncidentKind, Nak, Outcome, Settings};

fn stream(load: Load, frames: u64, settings: &Settings) -> (Seen, Expected) {
    let (mut run, mut stream, mut buffer) = (Run::with(settings), load.stream(frames, 3), [0; MAX_FRAME_LEN]);
    while let Some(frame) = stream.fill(&mut buffer) {
        run.feed(frame.time_ns, &buffer[..frame.captured_len]);
    }
    (run.finish(), *stream.expected())
}

fn assert_exact(name: &str, seen: &Seen, expected: &Expected) {
    let packets = &seen.tally.packets;
    let complete = seen.messages.iter().filter(|message| message.outcome == Outcome::Complete);
    let (messages, bytes) = (expected.messages, expected.message_bytes);
    assert_eq!(seen.outcomes(Outcome::Complete), messages.send + messages.write + messages.read, "{name}");
    assert_eq!(
        complete.map(|message| u64::from(message.bytes)).sum::<u64>(),
        bytes.send + bytes.write + bytes.read,
        "{name}"
    );
    assert_eq!(seen.outcomes(Outcome::Incomplete), expected.incomplete_messages, "{name}");
    assert_eq!(
        (packets.goodput_bytes, packets.retransmitted_packets),
        (expected.goodput_bytes, expected.retransmitted_packets),
        "{name}"
    );
    assert_eq!(
        (seen.naks(Nak::Sequence), seen.incidents.len() as u64),
        (expected.sequence_naks, expected.sequence_naks),
        "{name}"
    );
    assert_eq!(
        (packets.late_packets, packets.capture_lost_packets, seen.count(IncidentKind::Timeout)),
        (0, 0, 0),
        "{name}"
    );
    assert_eq!(
        seen.ios.iter().filter(|io| io.iol_ns.is_some()).count() as u64,
        expected.read_ios + expected.write_ios,
        "{name}"
    );
}

#[test]
fn every_benchmark_stream_is_counted_exactly() {
    for (name, load) in Load::NAMED {
        let (seen, expected) =
            stream(Load { qps: load.qps.min(30_000), ..load }, 600_000, &Settings::offline(5));
        assert_exact(name, &seen, &expected);
    }
}

#[test]
fn starting_in_the_middle_of_100_000_busy_qps_shows_no_loss() {
    for hosts in [Hosts::Pairs(4096), Hosts::Pairs(1)] {
        let (seen, expected) =
            stream(Load { hosts, ..Load::named("mid-message").unwrap() }, 3_000_000, &Settings::offline(5));
        assert_eq!(expected.qps, 100_000);
        assert_exact("mid-message", &seen, &expected);
    }
}

#[test]
fn a_full_table_counts_what_it_cannot_track_and_goes_on() {
    let load = Load { qps: 1000, hosts: Hosts::Pairs(10), ..Load::named("10k-qps").unwrap() };
    let (seen, expected) = stream(load, 100_000, &Settings { qp_pairs: 100, ..Settings::live(5) });
    assert_eq!(seen.tally.packets.roce_packets, expected.frames);
    assert!(seen.tally.frames.untracked_packets > expected.frames / 2);
    assert!(seen.outcomes(Outcome::Complete) > 0);
    assert_eq!(seen.network_loss() + seen.tally.packets.capture_lost_packets, 0);
}

#[test]
fn a_message_of_2_gib_is_measured() {
    for op in [Op::Write, Op::Read] {
        let mut fabric =
            Fabric { taps: vec![Tap { snap_len: 80, ..Tap::at(End::Active) }], ..Fabric::new(1) };
        let rules = Rules { mtu: 4096, ..Rules::default() };
        fabric.connections.push(Connection {
            rules,
            cm: false,
            ..Connection::new(0, 1, Verbs::new(op, 1, 1 << 31))
        });
        let (seen, truth) = &observe(&fabric)[0];
        let measured: Vec<_> =
            seen.messages.iter().map(|message| (message.outcome, message.bytes, message.fct_ns)).collect();
        assert_eq!(measured, [(Outcome::Complete, 1 << 31, truth.messages[0].fct_ns)]);
    }
}
