//! The application's own values among the transport's headers, which no saved packet may keep.

use super::{Opcode, Packet, Verb};
use crate::{LinkType, Parsed, parse};

/// Immediate data, an atomic's two operands and its result each end the extension headers. An atomic write's
/// value is its payload.
fn values_len(opcode: Opcode) -> usize {
    match (opcode.verb(), opcode.0 & 0x1f) {
        (Verb::Send, 0x03 | 0x05) | (Verb::Write, 0x09 | 0x0b) => 4,
        (Verb::Atomic, 0x13 | 0x14) => 16,
        (Verb::AtomicAcknowledge, _) => 8,
        _ => 0,
    }
}

impl Packet<'_> {
    /// Zeroes as much of them as `frame` holds.
    pub fn blank_values(link: LinkType, frame: &mut [u8]) {
        let Ok(Parsed::Roce(packet)) = parse(link, frame).0 else { return };
        let (end, len) = (packet.headers_len_in(frame), values_len(packet.opcode()));
        frame.iter_mut().take(end).skip(end - len).for_each(|byte| *byte = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_values_are_blanked_for_every_opcode_and_wherever_the_frame_is_cut() {
        for opcode in 0..=u8::MAX {
            // Counted from the end of the BTH. XRC puts 4 bytes before them, and UD 8.
            let values = match opcode {
                0x03 | 0x05 | 0x09 | 0x23 | 0x25 | 0x29 => 0..4,
                0xa3 | 0xa5 | 0xa9 => 4..8,
                0x65 => 8..12,
                0x0b | 0x2b => 16..20,
                0xab => 20..24,
                0x12 | 0xb2 => 4..12,
                0x13 | 0x14 => 12..28,
                0xb3 | 0xb4 => 16..32,
                _ => 0..0,
            };
            let ip = [0x45, 0, 0, 108, 0, 0, 0x40, 0, 64, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
            let udp_and_bth =
                [0xc0, 0, 0x12, 0xb7, 0, 88, 0, 0, opcode, 0, 0xff, 0xff, 0, 0, 0, 7, 0, 0, 0, 1];
            let whole = [&ip[..], &udp_and_bth, &[0x11; 68]].concat();
            let mut expected = whole.clone();
            expected[40..][values].fill(0);
            for len in 0..=whole.len() {
                let mut frame = whole[..len].to_vec();
                Packet::blank_values(LinkType::RawIp, &mut frame);
                assert_eq!(frame, expected[..len], "opcode {opcode:#x}, {len} bytes");
            }
        }
    }
}
