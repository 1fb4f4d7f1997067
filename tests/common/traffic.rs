//! Generated traffic between many hosts, with its true totals.

// Each test binary uses a part of this.
#![allow(dead_code)]

use rocetap_sim::load::{Hosts, Load};
use serde_json::{Value, json};

use crate::common::Frame;

/// One of the simulator's named loads, cut down to 600 QPs on 200 host pairs.
pub fn generate(load: &str, frames: u64) -> (Vec<Frame>, Value) {
    let mut stream =
        Load { qps: 600, hosts: Hosts::Pairs(200), ..Load::named(load).unwrap() }.stream(frames, 7);
    let mut buffer = [0; 128];
    let frames = std::iter::from_fn(|| {
        let filled = stream.fill(&mut buffer)?;
        let data = buffer[..filled.captured_len].to_vec();
        Some(Frame { time_ns: filled.time_ns, data, wire_len: filled.wire_len as u32 })
    });
    let frames = frames.collect();
    let truth = stream.expected();
    let totals = json!({
        "frames": truth.frames, "goodput_bytes": truth.goodput_bytes,
        "messages": truth.messages, "message_bytes": truth.message_bytes,
        "naks": { "sequence": truth.sequence_naks }, "retransmitted_packets": truth.retransmitted_packets,
        "timeouts": 0, "capture_lost_packets": 0, "incomplete_messages": truth.incomplete_messages,
    });
    (frames, totals)
}

/// Whether an IPv4 frame goes from the lower address to the higher: which port of a tap it comes out of.
pub fn goes_up(frame: &Frame) -> bool {
    frame.data[26..30] < frame.data[30..34]
}

/// As ERSPAN III, stamped in nanoseconds by the switch and received up to a millisecond later.
pub fn mirrored(frame: &Frame, session: u32) -> Frame {
    let [high, low] = (frame.wire_len as u16 + 40).to_be_bytes();
    let ip = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, 47, 0, 0, 198, 51, 100, 1, 198, 51, 100, 2];
    let gre = [0x1000_22eb, 1, 0x2000_0000 | session, frame.time_ns as u32, 0].map(u32::to_be_bytes);
    let data = [&[2; 12][..], &[8, 0], &ip, gre.as_flattened(), &frame.data].concat();
    Frame { time_ns: frame.time_ns.next_multiple_of(1_000_000), data, wire_len: frame.wire_len + 54 }
}
