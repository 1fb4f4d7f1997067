//! Cases that the simulator does not produce, packet by packet.

mod common;

use std::sync::Arc;

use common::Run;
use common::wire::*;
use rocetap_track::*;

#[test]
fn a_qpn_reused_with_no_disconnect_starts_a_new_flow() {
    let restarts = [(0, 0), (0x40_0000, 0x90_0000), (0x90_0000, 0x40_0000), (500, 0), (500, 500)];
    for (first_psn, second_psn) in restarts {
        for second_qpns in [[0x11, 0x22], [0x33, 0x22], [0x11, 0x44]] {
            let mut wire = Wire::new();
            wire.acked_writes(first_psn, 10);
            wire.wait(1);
            wire.qpns = second_qpns;
            wire.acked_writes(second_psn, 20);
            wire.assert_clean(30);
        }
    }
}

#[test]
fn a_new_udp_port_shows_reuse_at_a_nearby_psn() {
    let mut wire = Wire::new();
    wire.acked_writes(1000, 2);
    wire.wait(1);
    wire.udp_port += 1;
    wire.acked_writes(1500, 2);
    wire.assert_clean(4);
}

#[test]
fn both_ends_may_have_the_same_qpn() {
    let mut wire = Wire::new();
    wire.qpns = [0x11; 2];
    wire.acked_writes(7, 5);
    wire.assert_clean(5);
}

#[test]
fn a_qp_that_wraps_its_psn_many_times_is_measured() {
    // Reads whose middles the mirror drops take the PSNs round quickly: 300 laps, past 2^32.
    const PSNS: u32 = 60_000;
    let (mut wire, mut psn) = (Wire::new(), 0_u32);
    let rounds = (300 << 24) / u64::from(PSNS + 3);
    for _ in 0..rounds {
        wire.packet(false, READ_REQUEST, psn, &reth(PSNS * 1024), 0);
        wire.packet(true, RESPONSE_FIRST, psn, &[0; 4], 1024);
        wire.packet(true, RESPONSE_LAST, psn + PSNS - 1, &[0; 4], 1024);
        wire.acked_writes(psn + PSNS, 1);
        psn = (psn + PSNS + 3) & 0xff_ffff;
    }
    let seen = wire.run.finish();
    let writes = seen.messages.iter().filter(|message| {
        (message.op, message.fct_ns, message.ack_latency_ns) == (Op::Write, Some(2 * US), Some(US))
    });
    assert_eq!(
        (writes.count() as u64, seen.outcomes(Outcome::Incomplete), seen.network_loss()),
        (rounds, rounds, 0)
    );
    assert_eq!(seen.tally.packets.capture_lost_packets, rounds * u64::from(PSNS - 2));
}

#[test]
fn xrc_requests_carry_one_more_header() {
    let mut wire = Wire::new();
    let with_xrceth = |rest: &[u8]| [&[0, 0, 0, 9], rest].concat();
    wire.packet(false, XRC | WRITE_ONLY, 5, &with_xrceth(&reth(200)), 200);
    wire.packet(true, XRC | ACKNOWLEDGE, 5, &[0; 4], 0);
    wire.packet(false, XRC | READ_REQUEST, 6, &with_xrceth(&reth(2100)), 0);
    wire.packet(true, XRC | RESPONSE_FIRST, 6, &[0; 4], 1024);
    wire.packet(true, XRC | RESPONSE_MIDDLE, 7, &[], 1024);
    wire.packet(true, XRC | RESPONSE_LAST, 8, &[0; 4], 52);
    let measured: Vec<_> = wire
        .run
        .finish()
        .messages
        .iter()
        .map(|message| (message.op, message.outcome, message.bytes, message.fct_ns))
        .collect();
    assert_eq!(
        measured,
        [(Op::Write, Outcome::Complete, 200, None), (Op::Read, Outcome::Complete, 2100, Some(2 * US))]
    );
}

#[test]
fn vendor_and_reserved_opcodes_disturb_nothing() {
    let mut wire = Wire::new();
    wire.acked_writes(0, 1);
    for opcode in [0x4a, 0x51, 0xe0, 0x15] {
        wire.packet(false, opcode, 1, &[0; 36], 64);
    }
    wire.acked_writes(3, 1);
    let frames = wire.run.tracker.take_tally().frames;
    assert_eq!((frames.vendor_packets, frames.reserved_packets), (3, 1));
    wire.assert_clean(2);
}

#[test]
fn every_fatal_nak_fails_what_was_not_acknowledged() {
    for (syndrome, nak) in
        [(0x61, Nak::InvalidRequest), (0x62, Nak::RemoteAccess), (0x63, Nak::RemoteOperation)]
    {
        let mut wire = Wire::new();
        wire.write(0);
        wire.write(3);
        wire.packet(true, ACKNOWLEDGE, 3, &[syndrome, 0, 0, 1], 0);
        wire.write(6);
        let seen = wire.run.finish();
        assert_eq!(
            (seen.naks(nak), seen.outcomes(Outcome::Complete), seen.outcomes(Outcome::Failed)),
            (1, 1, 2)
        );
    }
}

#[test]
fn live_a_flow_with_no_replies_shows_within_seconds_and_is_later_evicted() {
    let mut wire = Wire::with(Run::with(&Settings { qp_pairs: 16, ..Settings::live(1) }));
    wire.write(0);
    wire.write(3);
    wire.wait(4);
    let packets: u64 = wire.run.seen.traffic.iter().map(|traffic| traffic.counts.roce_packets).sum();
    assert_eq!((wire.run.seen.outcomes(Outcome::Complete), packets), (2, 6));
    wire.wait(130);
    let left = wire.run.tracker.occupancy();
    assert_eq!(
        (left.flow_entries, left.host_pairs, wire.run.tracker.take_tally().frames.evicted_flows),
        (0, 0, 1)
    );
}

#[test]
fn a_message_waits_30_seconds_for_its_reply() {
    let mut wire = Wire::with(Run::with(&Settings { qp_pairs: 16, ..Settings::live(1) }));
    wire.acked_writes(0, 1);
    wire.write(3);
    wire.wait(29);
    wire.ack(5);
    wire.write(6);
    wire.wait(32);
    let latencies: Vec<_> = wire.run.seen.messages.iter().map(|message| message.ack_latency_ns).collect();
    assert_eq!(latencies, [Some(US), Some(29 * SECOND + US), None]);
}

#[test]
fn the_edge_of_a_time_slice_is_not_loss() {
    let mut wire = Wire::new();
    wire.acked_writes(0, 5);
    wire.run.tracker.interrupt();
    wire.ack(2999);
    wire.acked_writes(3000, 5);
    wire.assert_clean(10);
}

#[test]
fn a_going_back_is_a_timeout_unless_the_port_was_dropping_just_before() {
    let (timeout, unknown) = (IncidentKind::Timeout, IncidentKind::UnexplainedRetry);
    for (drop_lead_ns, kind) in [(None, timeout), (Some(100 * US), unknown), (Some(500_000 * US), timeout)] {
        let mut wire = Wire::new();
        wire.acked_writes(0, 1);
        wire.write(3);
        let lead_ns = drop_lead_ns.unwrap_or(0);
        wire.now_ns += 537_000 * US - lead_ns;
        wire.run.tracker.idle(wire.now_ns, &mut wire.run.seen);
        if drop_lead_ns.is_some() {
            wire.run.tracker.note_drops(100 * US);
        }
        wire.now_ns += lead_ns;
        wire.acked_writes(3, 1);
        let seen = wire.run.finish();
        assert_eq!((seen.incidents.len(), seen.count(kind)), (1, 1), "{drop_lead_ns:?}");
    }
}

#[test]
fn the_watch_list_changes_between_two_packets() {
    let watch = |host: &str, qpn: Option<u32>| {
        let rule = WatchRule { host: host.parse().ok(), qpn: qpn.map(Qpn::new), ..WatchRule::default() };
        Arc::new(Watch { rules: vec![rule], ignore_others: true })
    };
    let mut wire = Wire::new();
    wire.acked_writes(0, 1);
    wire.run.tracker.set_watch(watch("10.0.0.0/24", Some(0x11)));
    wire.acked_writes(3, 1);
    wire.run.tracker.set_watch(watch("10.9.0.0/24", None));
    wire.acked_writes(6, 1);
    wire.run.tracker.set_watch(Arc::default());
    wire.acked_writes(9, 1);
    assert_eq!((wire.run.tracker.take_tally().frames.ignored_packets, wire.run.seen.traced.len()), (4, 4));
    assert_eq!(
        wire.run.seen.messages.iter().map(|message| message.watched).collect::<Vec<_>>(),
        [false, true, false]
    );
    wire.assert_clean(3);
}

#[test]
fn peak_goodput_is_that_of_the_busiest_millisecond() {
    let mut wire = Wire::new();
    for (millisecond, sends) in [(1, 3), (2, 7), (3, 2)] {
        wire.now_ns = wire.now_ns / SECOND * SECOND + millisecond * 1000 * US;
        for psn in 0..sends {
            wire.packet(false, SEND_ONLY, millisecond as u32 * 100 + psn, &[], 1000);
        }
    }
    assert_eq!(wire.run.finish().traffic.iter().map(|traffic| traffic.peak_bytes_per_ms).max(), Some(7000));
}

#[test]
fn a_copy_is_found_though_it_is_cut_shorter_or_an_earlier_packet_comes_between() {
    let mut wire = Wire::new();
    wire.numbers_packets = false;
    for psn in 0..100 {
        wire.qpns = [0x11, 0x22];
        wire.packet(false, SEND_ONLY, psn, &[0xaa; 4], 28);
        (wire.qpns, wire.now_ns) = ([0x33, 0x44], wire.now_ns - 50 * US);
        wire.packet(false, SEND_ONLY, 5000 + psn, &[], 32);
        (wire.qpns, wire.now_ns) = ([0x11, 0x22], wire.now_ns + 50 * US);
        wire.packet(false, SEND_ONLY, psn, &[], 32);
    }
    let packets = wire.run.finish().tally.packets;
    assert_eq!((packets.duplicate_packets, packets.retransmitted_packets), (100, 0));
}

#[test]
fn a_hole_in_the_capture_makes_no_retry_ambiguous_weeks_later() {
    for days in [1, 27, 53] {
        let mut wire = Wire::new();
        wire.acked_writes(0, 3);
        wire.acked_writes(12, 3);
        // Traffic every minute keeps the host pair in the table.
        let mut psn = 21;
        for _ in 0..days * 24 * 60 {
            wire.now_ns += 60 * SECOND;
            wire.acked_writes(psn, 1);
            psn += 3;
        }
        wire.write(psn);
        wire.now_ns += 70 * MS;
        wire.acked_writes(psn, 1);
        let seen = wire.run.finish();
        assert_eq!(
            (seen.tally.packets.capture_lost_packets, seen.count(IncidentKind::Timeout)),
            (3, 1),
            "{days}"
        );
    }
}

#[test]
fn qps_with_many_messages_in_flight_are_paired_at_their_first_ack() {
    const QPS: u32 = 200;
    const DEPTH: u32 = 120;
    let mut wire = Wire::with(Run::with(&Settings::offline(1)));
    for message in 0..3 * DEPTH {
        for qp in 0..QPS {
            wire.qpns = [0x100 + qp, 0x200 + qp];
            if message < 2 * DEPTH {
                wire.write((qp << 16) + 3 * message);
            }
            if message >= DEPTH {
                wire.ack((qp << 16) + 3 * (message - DEPTH) + 2);
            }
        }
        if message == DEPTH {
            assert_eq!(wire.run.tracker.occupancy().unpaired_flows, 0);
        }
    }
    let seen = wire.run.finish();
    let timed = seen.messages.iter().filter(|message| message.ack_latency_ns.is_some()).count();
    assert_eq!((timed as u32, seen.network_loss()), (2 * DEPTH * QPS, 0));
}
