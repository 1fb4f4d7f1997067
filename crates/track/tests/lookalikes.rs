//! Histories that look like another, packet by packet. Random fabrics meet each once in thousands of seeds.

mod common;

use common::wire::*;
use rocetap_track::IncidentKind::{self, ImpliedNak, Timeout};
use rocetap_track::Outcome;

impl Wire {
    fn send(&mut self, psn: u32) {
        self.packet(false, SEND_ONLY, psn, &[], 64);
    }

    fn read(&mut self, psn: u32, len: u32) {
        self.packet(false, READ_REQUEST, psn, &reth(len), 0);
    }

    fn respond(&mut self, opcode: u8, psn: u32, len: u16) {
        self.packet(true, opcode, psn, if opcode == RESPONSE_MIDDLE { &[] } else { &[0; 4] }, len);
    }

    fn nak(&mut self, psn: u32) {
        self.packet(true, ACKNOWLEDGE, psn, &[0x60, 0, 0, 0], 0);
    }

    /// Turns to another connection between the same hosts, whose two directions use different UDP ports.
    fn on(&mut self, connection: u16, is_reply: bool) -> &mut Self {
        self.qpns = [0x100, 0x200].map(|qpn| qpn + u32::from(connection));
        self.udp_port = 50_000 + 2 * connection + u16::from(is_reply);
        self
    }

    fn verdicts(self) -> Vec<IncidentKind> {
        let kinds = self.run.finish().incidents.into_iter().map(|incident| incident.kind);
        kinds.filter(|kind| !matches!(kind, IncidentKind::Nak { .. })).collect()
    }
}

fn established() -> Wire {
    let mut wire = Wire::new();
    wire.acked_writes(0, 2);
    wire
}

#[test]
fn a_read_whose_last_responses_never_come_times_out() {
    let mut wire = established();
    wire.read(6, 4096);
    wire.respond(RESPONSE_FIRST, 6, 1024);
    wire.respond(RESPONSE_MIDDLE, 7, 1024);
    wire.now_ns += 4 * MS;
    wire.read(6, 4096);
    assert_eq!(wire.verdicts(), [Timeout]);
}

#[test]
fn timeouts_lost_upstream_do_not_hide_the_next() {
    let mut wire = established();
    for silence_ns in [0, 48 * MS, 16 * MS] {
        wire.now_ns += silence_ns;
        wire.read(6, 8);
        wire.respond(RESPONSE_ONLY, 6, 8);
    }
    assert_eq!(wire.verdicts(), [Timeout, Timeout]);
}

#[test]
fn a_timeout_may_begin_with_a_packet_that_is_new_to_the_tap() {
    let mut wire = established();
    wire.send(7);
    wire.now_ns += 4 * MS;
    wire.send(6);
    wire.send(7);
    wire.ack(7);
    assert_eq!(wire.verdicts(), [Timeout]);
}

#[test]
fn a_going_back_that_is_reordered_is_no_timeout() {
    let mut wire = established();
    for psn in [6, 7, 9] {
        wire.send(psn);
    }
    wire.nak(6);
    // The second 8 is the original, which took a detour.
    for psn in [6, 7, 8, 9, 8] {
        wire.send(psn);
    }
    wire.ack(9);
    assert!(!wire.verdicts().contains(&Timeout));
}

#[test]
fn without_an_identification_a_repeat_after_a_response_is_the_requester_s() {
    let mut wire = established();
    wire.numbers_packets = false;
    wire.read(6, 8);
    wire.respond(RESPONSE_ONLY, 6, 8);
    wire.read(7, 8);
    // The response was lost downstream of the tap, and the first packet of the retry upstream.
    wire.read(7, 8);
    let seen = wire.run.finish();
    let packets = &seen.tally.packets;
    assert_eq!((packets.retransmitted_packets, packets.duplicate_packets, seen.count(ImpliedNak)), (1, 0, 1));
}

#[test]
fn without_an_identification_a_mirror_that_starts_to_double_is_found_out() {
    let mut wire = established();
    wire.numbers_packets = false;
    wire.read(6, 8);
    wire.respond(RESPONSE_ONLY, 6, 8);
    for psn in 7..107 {
        wire.send(psn);
        wire.send(psn);
    }
    let packets = wire.run.finish().tally.packets;
    assert_eq!((packets.retransmitted_packets, packets.duplicate_packets), (0, 100));
}

#[test]
fn a_send_behind_a_read_of_unknown_length_is_acknowledged() {
    let mut wire = Wire::new();
    wire.read(0, 900);
    wire.send(1);
    wire.ack(1);
    let messages = wire.run.finish().messages;
    let send = messages.iter().find(|message| message.first_psn.get() == 1).unwrap();
    assert_eq!(send.ack_latency_ns, Some(US));
}

#[test]
fn a_reply_of_the_wrong_length_does_not_pair() {
    let mut wire = Wire::new();
    // Far from 0, where QPs may run in step and one reply settles nothing.
    const PSN: u32 = 0x50_0005;
    wire.on(0, false).read(PSN, 100);
    // This one's request crossed before the tap was looking.
    wire.on(1, true).respond(RESPONSE_ONLY, PSN, 64);
    wire.now_ns += 10 * US;
    wire.on(0, true).respond(RESPONSE_ONLY, PSN, 100);
    let latencies: Vec<_> = wire.run.finish().messages.iter().map(|message| message.ack_latency_ns).collect();
    assert_eq!(latencies, [Some(12 * US)]);
}

#[test]
fn a_crosswise_pairing_is_undone_and_shows_no_loss() {
    let mut wire = Wire::new();
    wire.on(0, false).write(0);
    wire.read(3, 4096);
    wire.send(7);
    // The requests of this one crossed before the tap was looking. Its second ACK falls inside the read.
    for psn in [2, 4, 7] {
        wire.on(1, true).ack(psn);
    }
    wire.on(0, true);
    for (psn, opcode) in (3..).zip([RESPONSE_FIRST, RESPONSE_MIDDLE, RESPONSE_MIDDLE, RESPONSE_LAST]) {
        wire.respond(opcode, psn, 1024);
    }
    let seen = wire.run.finish();
    assert_eq!((seen.tally.packets.capture_lost_packets, seen.outcomes(Outcome::Complete)), (0, 3));
}
