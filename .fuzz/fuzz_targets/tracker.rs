//! Well-formed packets in any order, among few hosts and QPs, so that they meet in the tracker's state.
//! Whatever happens, every frame is accounted for and nothing is left open.

#![no_main]

use std::sync::Arc;

use rocetap_track::*;
use rocetap_wire::{Opcode, Verb};

const STEP_LEN: usize = 8;
const GAPS_NS: [i64; 8] =
    [0, 100, 20_000, 2_000_000, 50_000_000, 3_000_000_000, 40_000_000_000, -5_000_000_000];
const LENGTHS: [u32; 8] = [0, 16, 64, 256, 1024, 4096, 1 << 20, u32::MAX];
const SYNDROMES: [u8; 8] = [0, 0, 0, 0x60, 0x60, 0x21, 0x62, 0x40];

#[derive(Default)]
struct Balance {
    packets_by_pair: u64,
    open_ios: i64,
}

impl Sink for Balance {
    fn message(&mut self, message: &Message) {
        assert!(message.outcome == Outcome::Complete || message.fct_ns.is_none());
    }

    fn incident(&mut self, _: &Incident) {}

    fn traffic(&mut self, traffic: &Traffic) -> bool {
        self.packets_by_pair += traffic.counts.roce_packets;
        true
    }

    fn pause(&mut self, _: &PauseFrame) {}

    fn io_started(&mut self, _: &IoKey) {
        self.open_ios += 1;
    }

    fn io(&mut self, _: &Io) {
        self.open_ios -= 1;
    }

    fn traced_packet(&mut self, _: &TracedPacket, _: &[u8]) {}
}

/// What follows the BTH, and the payload length to state.
fn body(opcode: Opcode, len: u32, detail: u8, psn: u32) -> (Vec<u8>, usize) {
    let mut body = vec![0; opcode.extension_len()];
    let mut payload = [0; 256];
    let (tag, mut payload_len) = (detail & 3, len.min(4096) as usize);
    match opcode.verb() {
        Verb::Acknowledge => {
            (body[0], body[3], payload_len) = (SYNDROMES[usize::from(detail & 7)], detail >> 3, 0)
        }
        Verb::Write | Verb::ReadRequest if body.len() >= 16 => {
            (body[6], body[11]) = (detail & 4, tag);
            body[12..16].copy_from_slice(&len.to_be_bytes());
        }
        Verb::Send if opcode.0 == 0x64 => {
            (payload[1], payload[17], payload_len) = (7, [0x10, 0x13, 0x15, 0x10][usize::from(tag)], 256);
            payload[36..40].copy_from_slice(&[1, 6, 0x11, 0x44]);
            (payload[34], payload[58], payload[70], payload[46]) =
                (0, 2 + (detail >> 2 & 3), psn as u8, psn as u8);
            if tag == 1 || tag == 2 {
                (payload[34], payload[36], payload[37], payload[38]) =
                    (2 + (detail >> 2 & 3), 0, 0, 2 + (detail >> 2 & 3));
            }
        }
        Verb::Send => {
            payload[..5].copy_from_slice(&[(detail >> 2) % 3, 0x40, tag, 0, 1]);
            (payload[12], payload[33], payload[35], payload[39]) =
                (tag, 4, tag, if detail & 64 == 0 { 0x40 } else { 0x01 });
        }
        _ => {}
    }
    body.extend(&payload[..payload_len.min(payload.len())]);
    (body, payload_len)
}

fn frame([who, opcode, psn_step, len, detail, ip_id, ..]: [u8; STEP_LEN], psns: &mut [u32; 4]) -> Vec<u8> {
    let opcode = Opcode(if opcode < 0xc0 {
        opcode % 0x1e
    } else {
        [0x64, 0x81, 0x26, 0x27, 0x28, 0x2a, 0xac, opcode][usize::from(opcode & 7)]
    });
    let psn = &mut psns[usize::from(who >> 6)];
    *psn = psn.wrapping_add_signed(
        i32::from(psn_step.cast_signed()) << [0, 0, 0, 0, 0, 0, 9, 17][usize::from(len >> 5)],
    );
    let (body, payload_len) = body(opcode, LENGTHS[usize::from(len & 7)], detail, *psn);
    let udp_len = (24 + opcode.extension_len() + payload_len) as u16;
    let (src, dst) = [(1, 2), (2, 1), (1, 1), (3, 1)][usize::from(who & 3)];
    let qpn = if opcode.0 == 0x64 { 1 } else { 2 + (who >> 2 & 3) };
    let ip = [0, ip_id, 0x40, 0, 64, 17, 0, 0, 10, 0, 0, src, 10, 0, 0, dst];
    let bth = [opcode.0, 0, 0xff, 0xff, 0, 0, 0, qpn];
    let udp = [0xc0, who >> 4 & 3, 0x12, 0xb7];
    [
        &[0; 12],
        &[8, 0, 0x45, len & 3][..],
        &(20 + udp_len).to_be_bytes(),
        &ip,
        &udp,
        &udp_len.to_be_bytes(),
        &[0, 0],
        &bth,
        &psn.to_be_bytes(),
        &body,
    ]
    .concat()
}

/// A bare frame has lost its Ethernet header, and so takes the general parser.
fn deliver(burst: &mut Vec<(u64, bool, Vec<u8>)>, tracker: &mut Tracker, sink: &mut Balance) {
    let frames = burst.iter().map(|&(time_ns, is_bare, ref data)| match is_bare {
        true => Frame { time_ns, link: LinkType::RawIp, port: 0, data: &data[14..] },
        false => Frame { time_ns, link: LinkType::Ethernet, port: 0, data },
    });
    tracker.process(&frames.collect::<Vec<_>>(), sink);
    burst.clear();
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&qp_pairs, steps)) = data.split_first() else { return };
    let mut tracker = Tracker::new(&Settings {
        qp_pairs: u32::from(qp_pairs % 8) + 1,
        memory: Memory::Growing,
        ..Settings::live(1)
    })
    .unwrap();
    let (mut sink, mut psns, mut time_ns) = (Balance::default(), [0, 0, 0xff_fff0, 5], 1_u64 << 60);
    let (mut fed, mut burst) = (0, Vec::new());
    for &step in steps.as_chunks::<STEP_LEN>().0 {
        time_ns = time_ns.saturating_add_signed(GAPS_NS[usize::from(step[6] & 7)]);
        if step[7] >= 128 {
            deliver(&mut burst, &mut tracker, &mut sink);
        }
        match step[7] {
            255 => tracker.interrupt(),
            254 => tracker.note_drops(1_000_000),
            250..=253 => {
                let rule = WatchRule { host: "10.0.0.2/32".parse().ok(), ..WatchRule::default() };
                tracker.set_watch(Arc::new(Watch {
                    rules: vec![rule; usize::from(step[7] & 1)],
                    ignore_others: step[7] > 251,
                }));
            }
            240..=249 => tracker.idle(time_ns, &mut sink),
            repeats => {
                for _ in 0..if repeats == 239 { 300 } else { 1 } {
                    burst.push((time_ns, repeats % 16 == 15, frame(step, &mut psns)));
                    fed += 1;
                }
            }
        }
    }
    deliver(&mut burst, &mut tracker, &mut sink);
    while !tracker.finish(&mut sink) {}
    let (Tally { frames, packets, .. }, left) = (tracker.take_tally(), tracker.occupancy());
    assert_eq!(
        packets.roce_packets + packets.duplicate_packets + frames.ignored_packets + frames.malformed_packets,
        fed
    );
    assert!(packets.roce_packets - sink.packets_by_pair <= frames.untracked_packets);
    assert_eq!((sink.open_ios, left.pool_entries, left.unpaired_flows), (0, 0, 0));
});
