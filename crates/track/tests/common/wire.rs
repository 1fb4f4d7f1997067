//! Writes traffic packet by packet.

use rocetap_track::Outcome;

use super::Run;

pub const SEND_ONLY: u8 = 0x04;
pub const WRITE_FIRST: u8 = 0x06;
pub const WRITE_MIDDLE: u8 = 0x07;
pub const WRITE_LAST: u8 = 0x08;
pub const WRITE_ONLY: u8 = 0x0a;
pub const READ_REQUEST: u8 = 0x0c;
pub const RESPONSE_FIRST: u8 = 0x0d;
pub const RESPONSE_MIDDLE: u8 = 0x0e;
pub const RESPONSE_LAST: u8 = 0x0f;
pub const RESPONSE_ONLY: u8 = 0x10;
pub const ACKNOWLEDGE: u8 = 0x11;
pub const XRC: u8 = 0xa0;

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

/// One connection, from host 1 to host 2, with a packet every microsecond.
pub struct Wire {
    pub run: Run,
    pub now_ns: u64,
    /// Of the requester, and of the responder.
    pub qpns: [u32; 2],
    pub udp_port: u16,
    /// Between two packets.
    pub gap_ns: u64,
    ip_id: u16,
    /// Whether packets carry an IPv4 identification.
    pub numbers_packets: bool,
}

impl Wire {
    pub fn new() -> Self {
        Self::with(Run::new())
    }

    pub fn with(run: Run) -> Self {
        Self {
            run,
            now_ns: 1_700_000_000 * SECOND,
            qpns: [0x11, 0x22],
            udp_port: 50_000,
            gap_ns: US,
            ip_id: 0,
            numbers_packets: true,
        }
    }

    pub fn packet(&mut self, is_reply: bool, opcode: u8, psn: u32, extension: &[u8], payload_len: u16) {
        let (src, dst, qpn) = if is_reply { (2, 1, self.qpns[0]) } else { (1, 2, self.qpns[1]) };
        let udp_len = 8 + 12 + extension.len() as u16 + payload_len + 4;
        (self.now_ns, self.ip_id) =
            (self.now_ns + self.gap_ns, if self.numbers_packets { self.ip_id.wrapping_add(1) } else { 0 });
        let frame = [
            &[0; 12][..],
            &[0x08, 0x00, 0x45, 0x02],
            &(20 + udp_len).to_be_bytes(),
            &self.ip_id.to_be_bytes(),
            &[0x40, 0, 64, 17, 0, 0, 10, 0, 0, src, 10, 0, 0, dst],
            &self.udp_port.to_be_bytes(),
            &4791_u16.to_be_bytes(),
            &udp_len.to_be_bytes(),
            &[0, 0, opcode, 0, 0xff, 0xff],
            &qpn.to_be_bytes(),
            &(psn & 0xff_ffff).to_be_bytes(),
            extension,
        ];
        self.run.feed(self.now_ns, &frame.concat());
    }

    pub fn ack(&mut self, psn: u32) {
        self.packet(true, ACKNOWLEDGE, psn, &[0x1f, 0, 0, 0], 0);
    }

    /// Three packets, 2,148 bytes.
    pub fn write(&mut self, psn: u32) {
        self.packet(false, WRITE_FIRST, psn, &reth(2148), 1024);
        self.packet(false, WRITE_MIDDLE, psn + 1, &[], 1024);
        self.packet(false, WRITE_LAST, psn + 2, &[], 100);
    }

    pub fn acked_writes(&mut self, psn: u32, count: u32) {
        for psn in (psn..).step_by(3).take(count as usize) {
            self.write(psn);
            self.ack(psn + 2);
        }
    }

    /// Lets time pass with no traffic, as a live worker does.
    pub fn wait(&mut self, seconds: u64) {
        for _ in 0..10 * seconds {
            self.now_ns += SECOND / 10;
            self.run.tracker.idle(self.now_ns, &mut self.run.seen);
        }
    }

    /// Every message is a whole `write`, acknowledged at once, and nothing else went wrong.
    pub fn assert_clean(self, writes: usize) {
        let seen = self.run.finish();
        let measured: Vec<_> = seen
            .messages
            .iter()
            .map(|message| (message.outcome, message.bytes, message.fct_ns, message.ack_latency_ns))
            .collect();
        assert_eq!(measured, vec![(Outcome::Complete, 2148, Some(2 * US), Some(US)); writes]);
        assert_eq!(
            (seen.network_loss(), seen.tally.packets.late_packets, seen.tally.packets.capture_lost_packets),
            (0, 0, 0)
        );
    }
}

pub fn reth(len: u32) -> Vec<u8> {
    [&[0; 12][..], &len.to_be_bytes()].concat()
}
