//! Writes frames. Hosts are numbers here; their addresses follow from the number.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// No frame of the simulator is longer.
pub const MAX_FRAME_LEN: usize = 4224;

pub(crate) const ETHERNET_LEN: usize = 14;
const UDP_LEN: usize = 8;
const BTH_LEN: usize = 12;
const ICRC_LEN: usize = 4;
const ROCE_PORT: u16 = 4791;
const UDP: u8 = 17;
const TTL: u8 = 64;
/// Room for every header up to the end of the longest extension.
const HEADERS_ROOM: usize = ETHERNET_LEN + 40 + UDP_LEN + BTH_LEN + Extension::ROOM;

/// DSCP 26 and ECN-capable, as most fabrics mark RoCE.
pub(crate) const ROCE_CLASS: u8 = 26 << 2 | 2;
/// The syndrome of an ACK without credit information.
pub(crate) const ACK: u8 = 0x1f;
pub(crate) const SEQUENCE_NAK: u8 = 0x60;

pub(crate) mod opcode {
    pub const SEND_FIRST: u8 = 0x00;
    pub const SEND_ONLY: u8 = 0x04;
    pub const WRITE_FIRST: u8 = 0x06;
    pub const READ_REQUEST: u8 = 0x0c;
    pub const ACKNOWLEDGE: u8 = 0x11;

    /// A packet of the send or write whose First opcode is `base`.
    #[inline]
    pub fn segment(base: u8, first: bool, last: bool) -> u8 {
        base + [[1, 2], [0, 4]][usize::from(first)][usize::from(last)]
    }

    #[inline]
    pub fn read_response(first: bool, last: bool) -> u8 {
        [[0x0e, 0x0f], [0x0d, 0x10]][usize::from(first)][usize::from(last)]
    }
}

/// Host 0 is 10.0.0.1 or fd00::1, and so on up.
#[inline]
pub fn host_address(host: u32, ipv6: bool) -> IpAddr {
    if ipv6 {
        Ipv6Addr::from_bits((0xfd00 << 112) + u128::from(host) + 1).into()
    } else {
        Ipv4Addr::from_bits(0x0a00_0001 + host).into()
    }
}

#[inline]
pub(crate) fn mac(host: u32) -> [u8; 6] {
    let [a, b, c, d] = (host + 1).to_be_bytes();
    [2, 0, a, b, c, d]
}

/// The headers between the BTH and the payload.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extension {
    words: [[u8; 4]; Self::ROOM / 4],
    used: u32,
}

impl Extension {
    const ROOM: usize = 28;

    /// Every field is a whole number of words.
    #[inline(always)]
    pub fn and<const N: usize>(mut self, field: [u8; N]) -> Self {
        for &word in field.as_chunks().0 {
            self.words[self.used as usize] = word;
            self.used += 1;
        }
        self
    }

    #[inline(always)]
    pub fn reth(self, address: u64, key: u32, len: u32) -> Self {
        self.and(address.to_be_bytes()).and(key.to_be_bytes()).and(len.to_be_bytes())
    }

    #[inline]
    pub fn aeth(syndrome: u8, msn: u32) -> Self {
        Self::default().and((u32::from(syndrome) << 24 | msn & 0x00ff_ffff).to_be_bytes())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Headers {
    pub src: u32,
    pub dst: u32,
    pub ipv6: bool,
    pub traffic_class: u8,
    pub ip_id: u16,
    pub udp_port: u16,
    pub opcode: u8,
    pub ack_request: bool,
    pub qpn: u32,
    /// Only the low 24 bits are written.
    pub psn: u32,
    pub extension: Extension,
    pub payload_len: u16,
}

impl Headers {
    #[inline]
    fn udp_at(&self) -> usize {
        ETHERNET_LEN + if self.ipv6 { 40 } else { 20 }
    }

    #[inline]
    fn payload_at(&self) -> usize {
        self.udp_at() + UDP_LEN + BTH_LEN + 4 * self.extension.used as usize
    }

    pub fn is_marked(&self) -> bool {
        self.traffic_class & 3 == 3
    }

    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload_at() + usize::from(self.payload_len).next_multiple_of(4) + ICRC_LEN
    }

    /// Writes as much of the frame as fits in `out` and returns that length. The payload is `content`
    /// and then zeros; the ICRC is left zero.
    #[inline(always)]
    pub fn write(&self, content: &[u8], out: &mut [u8]) -> usize {
        let len = self.wire_len().min(out.len());
        let Some((head, payload)) = out[..len].split_at_mut_checked(self.payload_at()) else {
            return self.write_part_of_headers(out);
        };
        self.write_headers(head);
        payload.fill(0);
        if !content.is_empty() {
            let content_len = content.len().min(payload.len());
            payload[..content_len].copy_from_slice(&content[..content_len]);
        }
        len
    }

    #[cold]
    fn write_part_of_headers(self, out: &mut [u8]) -> usize {
        let mut head = [0; HEADERS_ROOM];
        self.write_headers(&mut head);
        out.copy_from_slice(&head[..out.len()]);
        out.len()
    }

    #[inline(always)]
    fn write_headers(&self, head: &mut [u8]) {
        head[..6].copy_from_slice(&mac(self.dst));
        head[6..12].copy_from_slice(&mac(self.src));
        let udp_len = (self.wire_len() - self.udp_at()) as u16;
        self.write_ip(udp_len, head);
        let udp = &mut head[self.udp_at()..];
        udp[..2].copy_from_slice(&self.udp_port.to_be_bytes());
        udp[2..4].copy_from_slice(&ROCE_PORT.to_be_bytes());
        udp[4..8].copy_from_slice(&(u32::from(udp_len) << 16).to_be_bytes());
        let bth = &mut udp[UDP_LEN..];
        let pad = self.payload_len.wrapping_neg() as u8 & 3;
        let becn = if self.opcode == 0x81 { 0x40 << 24 } else { 0 };
        bth[..4].copy_from_slice(&[self.opcode, 0x40 | pad << 4, 0xff, 0xff]);
        bth[4..8].copy_from_slice(&(becn | self.qpn).to_be_bytes());
        bth[8..12]
            .copy_from_slice(&(u32::from(self.ack_request) << 31 | self.psn & 0x00ff_ffff).to_be_bytes());
        for (slot, word) in bth[BTH_LEN..].as_chunks_mut().0.iter_mut().zip(self.extension.words) {
            *slot = word;
        }
    }

    #[inline(always)]
    fn write_ip(&self, udp_len: u16, head: &mut [u8]) {
        match (host_address(self.src, self.ipv6), host_address(self.dst, self.ipv6)) {
            (IpAddr::V4(src), IpAddr::V4(dst)) => {
                let words = [
                    0x4500_0000 | u32::from(self.traffic_class) << 16 | u32::from(udp_len + 20),
                    u32::from(self.ip_id) << 16 | 0x4000,
                    u32::from_be_bytes([TTL, UDP, 0, 0]),
                    src.to_bits(),
                    dst.to_bits(),
                ];
                head[12..14].copy_from_slice(&[0x08, 0x00]);
                for (at, word) in words.iter().enumerate() {
                    head[ETHERNET_LEN + 4 * at..][..4].copy_from_slice(&word.to_be_bytes());
                }
                head[24..26].copy_from_slice(&ip_checksum(&words).to_be_bytes());
            }
            (src, dst) => {
                head[12..14].copy_from_slice(&[0x86, 0xdd]);
                head[14..18].copy_from_slice(&(6 << 28 | u32::from(self.traffic_class) << 20).to_be_bytes());
                head[18..20].copy_from_slice(&udp_len.to_be_bytes());
                head[20..22].copy_from_slice(&[UDP, TTL]);
                head[22..38].copy_from_slice(&rocetap_wire::Endpoint::from(src).gid());
                head[38..54].copy_from_slice(&rocetap_wire::Endpoint::from(dst).gid());
            }
        }
    }
}

#[inline(always)]
pub(crate) fn ip_checksum(header: &[u32; 5]) -> u16 {
    let sum: u64 = header.iter().map(|&word| u64::from(word)).sum();
    !(((sum - 1) % 0xffff + 1) as u16)
}

/// As so many routers do. A frame that is cut inside its IP header stays as it is.
pub(crate) fn lower_ttl(frame: &mut [u8], ipv6: bool, routers: u8) {
    let Some(ip) = frame.get_mut(ETHERNET_LEN..ETHERNET_LEN + 20) else { return };
    let ttl = &mut ip[if ipv6 { 7 } else { 8 }];
    *ttl = ttl.saturating_sub(routers);
    if !ipv6 {
        renew_ip_checksum(ip);
    }
}

/// `ip` is a whole IPv4 header.
pub(crate) fn renew_ip_checksum(ip: &mut [u8]) {
    ip[10..12].fill(0);
    let words = std::array::from_fn(|word| u32::from_be_bytes(ip.as_chunks().0[word]));
    ip[10..12].copy_from_slice(&ip_checksum(&words).to_be_bytes());
}

/// Fills in the ICRC of a whole frame. The fields that routers change count as all ones.
pub(crate) fn seal(frame: &mut [u8], ipv6: bool) {
    let packet_len = frame.len() - ETHERNET_LEN - ICRC_LEN;
    let (packet, icrc) = frame[ETHERNET_LEN..].split_at_mut(packet_len);
    let ip_len = if ipv6 { 40 } else { 20 };
    let (headers, rest) = packet.split_at(ip_len + UDP_LEN + BTH_LEN);
    let mut masked = headers.to_vec();
    masked[0] |= if ipv6 { 0x0f } else { 0 };
    let variant = if ipv6 { [1, 2, 3, 7] } else { [1, 8, 10, 11] };
    for at in variant.into_iter().chain([6, 7, UDP_LEN + 4].map(|at| ip_len + at)) {
        masked[at] = 0xff;
    }
    let mut crc = crc32fast::Hasher::new();
    for part in [&[0xff; 8], &masked[..], rest] {
        crc.update(part);
    }
    icrc.copy_from_slice(&crc.finalize().to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// ACKs that Soft-RoCE sent, from `write.pcap` and `send-ipv6.pcap`.
    const OVER_IPV4: [u8; 62] = [
        0x02, 0x00, 0x00, 0x00, 0x00, 0x01, 0x02, 0x00, 0x00, 0x00, 0x00, 0x02, 0x08, 0x00, 0x45, 0x00, 0x00,
        0x30, 0xa3, 0xac, 0x40, 0x00, 0x40, 0x11, 0x13, 0x0d, 0xc0, 0x00, 0x02, 0x02, 0xc0, 0x00, 0x02, 0x01,
        0xc3, 0xde, 0x12, 0xb7, 0x00, 0x1c, 0x00, 0x00, 0x11, 0x00, 0xff, 0xff, 0x00, 0x00, 0x00, 0x12, 0x00,
        0xf3, 0xd6, 0x36, 0x1f, 0x00, 0x00, 0x01, 0xe7, 0x01, 0x8e, 0x07,
    ];
    const OVER_IPV6: [u8; 82] = [
        0x02, 0x00, 0x00, 0x00, 0x00, 0x01, 0x02, 0x00, 0x00, 0x00, 0x00, 0x02, 0x86, 0xdd, 0x60, 0x00, 0x00,
        0x00, 0x00, 0x1c, 0x11, 0x40, 0x20, 0x01, 0x0d, 0xb8, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00,
        0x00, 0x00, 0x00, 0x02, 0x20, 0x01, 0x0d, 0xb8, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00,
        0x00, 0x00, 0x01, 0xc6, 0x0e, 0x12, 0xb7, 0x00, 0x1c, 0x00, 0x00, 0x11, 0x00, 0xff, 0xff, 0x00, 0x00,
        0x00, 0x19, 0x00, 0xae, 0x13, 0xf5, 0x1f, 0x00, 0x00, 0x01, 0x6d, 0x67, 0xe8, 0x6f,
    ];

    #[test]
    fn the_icrc_is_that_of_a_real_stack() {
        for (real, ipv6) in [(&OVER_IPV4[..], false), (&OVER_IPV6[..], true)] {
            let mut frame = [&real[..real.len() - ICRC_LEN], &[0; ICRC_LEN]].concat();
            seal(&mut frame, ipv6);
            assert_eq!(frame, real);
        }
    }
}
