//! How connections begin and end, and what is reported while it is still open.

mod common;

use common::wire::*;
use common::{Run, observe};
use rocetap_sim::{End, Fabric, Knobs, Tap};
use rocetap_track::*;

const REQ: u16 = 0x10;
const REJ: u16 = 0x12;
const REP: u16 = 0x13;
const RTU: u16 = 0x14;
const DREQ: u16 = 0x15;
const INVALID_SERVICE_ID: u16 = 8;

/// A CM message with these bytes at these offsets of its body.
fn cm(wire: &mut Wire, from_listener: bool, attribute: u16, fields: &[(usize, &[u8])]) {
    let mut mad = [0; 256];
    mad[..4].copy_from_slice(&[1, 7, 2, 3]);
    mad[16..18].copy_from_slice(&attribute.to_be_bytes());
    for (at, bytes) in fields {
        mad[24 + at..][..bytes.len()].copy_from_slice(bytes);
    }
    let qpns = std::mem::replace(&mut wire.qpns, [1, 1]);
    wire.packet(from_listener, 0x64, 0, &[&[0; 8][..], &mad].concat(), 0);
    wire.qpns = qpns;
}

fn request(wire: &mut Wire, id: u32) {
    cm(wire, false, REQ, &[(0, &id.to_be_bytes()), (12, &[1, 6, 0x1f, 0x90]), (32, &[0, 0, 0x11])]);
}

fn accept(wire: &mut Wire, id: u32) {
    cm(wire, true, REP, &[(4, &id.to_be_bytes()), (12, &[0, 0, 0x22])]);
}

fn events(wire: Wire) -> Vec<ConnectionEvent> {
    wire.run.finish().connections.iter().map(|connection| connection.event).collect()
}

#[test]
fn set_up_is_timed_from_the_first_request_and_a_disconnect_is_reported_once() {
    let mut wire = Wire::new();
    request(&mut wire, 5);
    let first_ns = wire.now_ns;
    wire.wait(1);
    request(&mut wire, 5);
    accept(&mut wire, 5);
    cm(&mut wire, false, RTU, &[(0, &5_u32.to_be_bytes())]);
    cm(&mut wire, true, DREQ, &[(8, &[0, 0, 0x11])]);
    cm(&mut wire, false, DREQ, &[(8, &[0, 0, 0x22])]);
    let [made, ended] = wire.run.finish().connections[..] else { panic!("not two events") };
    assert_eq!(made.event, ConnectionEvent::Accepted { setup_ns: Some(SECOND + 2 * US) });
    assert_eq!((made.start_ns, made.port), (first_ns, Some(8080)));
    assert_eq!((ended.event, ended.hosts), (ConnectionEvent::Disconnected, made.hosts.reversed()));
}

#[test]
fn each_request_ends_in_one_way() {
    let mut wire = Wire::new();
    for id in [1, 2, 2, 3, 3, 3, 3] {
        request(&mut wire, id);
        wire.wait(1);
    }
    cm(&mut wire, true, REJ, &[(4, &1_u32.to_be_bytes()), (10, &INVALID_SERVICE_ID.to_be_bytes())]);
    cm(&mut wire, false, REJ, &[(0, &2_u32.to_be_bytes()), (10, &[0, 4])]);
    wire.wait(31);
    request(&mut wire, 4);
    let expected = [
        ConnectionEvent::Unanswered { requests: 3 },
        ConnectionEvent::StillUnanswered,
        ConnectionEvent::Rejected { reason: INVALID_SERVICE_ID },
        ConnectionEvent::Unanswered { requests: 2 },
        ConnectionEvent::Unfinished,
    ];
    assert_eq!(events(wire), expected);
}

#[test]
fn a_reply_that_never_arrives_or_is_turned_down_makes_no_connection() {
    let mut wire = Wire::new();
    for _ in 0..3 {
        request(&mut wire, 1);
        accept(&mut wire, 1);
        wire.wait(4);
    }
    request(&mut wire, 2);
    accept(&mut wire, 2);
    cm(&mut wire, false, REJ, &[(0, &2_u32.to_be_bytes()), (8, &[0x40, 0, 0, 28])]);
    assert_eq!(
        events(wire),
        [ConnectionEvent::Unanswered { requests: 3 }, ConnectionEvent::Rejected { reason: 28 }]
    );
}

#[test]
fn commands_hang_on_a_queue_that_has_completed_none_in_view() {
    for (commands, hangs) in [(2, false), (8, true)] {
        let mut wire = Wire::new();
        for tag in 0..commands {
            let read =
                [&[2, 0x40, tag, 0, 1][..], &[0; 27], &[0, 0x10, 0, tag, 0, 0, 0, 0x40], &[0; 24]].concat();
            wire.packet(false, SEND_ONLY, 0x50_0000 + u32::from(tag), &read, 0);
        }
        wire.ack(0x50_0000 + u32::from(commands) - 1);
        wire.wait(4);
        let hang = wire.run.seen.hangs.last().map(|hang| (hang.commands, hang.owed));
        assert_eq!(hang, hangs.then_some((commands.into(), Owed::TargetData)));
    }
}

#[test]
fn a_storm_of_requests_loses_only_the_oldest_and_says_so() {
    let mut wire = Wire::new();
    (0..20_000).for_each(|id| request(&mut wire, id));
    (0..20_000).for_each(|id| accept(&mut wire, id));
    let events = events(wire);
    let (forgotten, answered) = events.split_at(20_000 - 16_384);
    assert!(forgotten.iter().all(|event| *event == ConnectionEvent::Unfinished));
    assert_eq!(answered, vec![ConnectionEvent::Accepted { setup_ns: Some(20_000 * US) }; 16_384]);
}

#[test]
fn a_command_with_no_completion_hangs_while_it_is_open() {
    let mut wire = Wire::new();
    let flush = |tag: u8| [&[0, 0x40, tag, 0, 1][..], &[0; 34], &[0x40], &[0; 24]].concat();
    wire.packet(false, SEND_ONLY, 0, &flush(1), 0);
    wire.ack(0);
    wire.packet(true, SEND_ONLY, 500, &[&[0; 12][..], &[1, 0, 0, 0]].concat(), 0);
    wire.packet(false, ACKNOWLEDGE, 500, &[0x1f, 0, 0, 0], 0);
    wire.packet(false, SEND_ONLY, 1, &flush(2), 0);
    wire.ack(1);
    wire.wait(4);
    let hangs = &wire.run.seen.hangs;
    assert!(!hangs.is_empty());
    for hang in hangs {
        assert_eq!((hang.commands, hang.command.name(), hang.owed), (1, "Flush", Owed::Completion));
    }
}

#[test]
fn a_sound_fabric_makes_its_connections_and_nothing_hangs() {
    let mut accepted = 0;
    for seed in 0..20 {
        let knobs = Knobs {
            storage: (seed % 2 == 0).then_some(rocetap_sim::Protocol::Nvme),
            taps: vec![Tap::at(End::Active)],
            ..Knobs::default()
        };
        for (seen, _) in observe(&Fabric::random(seed, &knobs)) {
            for connection in &seen.connections {
                accepted += u32::from(connection.event != ConnectionEvent::Disconnected);
                assert!(matches!(
                    connection.event,
                    ConnectionEvent::Accepted { .. } | ConnectionEvent::Disconnected
                ));
            }
            assert_eq!(seen.hangs, [], "seed {seed}");
        }
    }
    assert!(accepted > 0);
}

#[test]
fn packets_that_share_one_reading_of_a_coarse_clock_are_not_timed() {
    for (is_coarse, expected) in [(false, Some(0)), (true, None)] {
        let mut wire = Wire::with(Run::new());
        wire.run.tracker.set_coarse_clock(is_coarse);
        // Whole microseconds would show the clock to be coarse without its being said.
        wire.gap_ns = 101;
        wire.acked_writes(0, 1);
        wire.gap_ns = 0;
        wire.acked_writes(3, 1);
        let times = Vec::from_iter(
            wire.run.finish().messages.iter().map(|message| (message.fct_ns, message.ack_latency_ns)),
        );
        assert_eq!(times, [(Some(202), Some(101)), (expected, expected)]);
    }
}
