//! The same transport packets on an InfiniBand link.

use std::net::IpAddr;

use crate::build::ETHERNET_LEN;

const LRH_LEN: usize = 8;
const GRH_LEN: usize = 40;
const UDP_LEN: usize = 8;
const ICRC_LEN: usize = 4;
const VCRC_LEN: usize = 2;
const FECN: u8 = 0x80;
const ROCE_CNP: u8 = 0x81;
const CNP: u8 = 0x80;
/// After the BTH, the DETH and a management datagram's header.
const REQUEST_AT: usize = 44;
const GID_PREFIX_AND_VENDOR: u128 = 0xfe80 << 112 | 0x0002_c903 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InfiniBand {
    /// With an LRH alone.
    Local,
    /// With a GRH too.
    Global,
}

fn low_bits(address: IpAddr) -> u32 {
    match address {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => address.to_bits() as u32,
    }
}

impl InfiniBand {
    /// 10.0.0.7 has LID 7. The second byte, which is a cluster's rail, goes in the top bits.
    pub fn lid(address: IpAddr) -> u16 {
        let bits = low_bits(address);
        (bits ^ bits >> 16 << 12) as u16 & 0x7fff
    }

    /// 10.0.0.7 has fe80::2:c903:a00:7.
    pub fn gid(address: IpAddr) -> [u8; 16] {
        (GID_PREFIX_AND_VENDOR | u128::from(low_bits(address))).to_be_bytes()
    }

    /// An untagged RoCEv2 frame from its LRH on, cut where that was cut, and its length on the wire. The service
    /// level is the top three bits of the DSCP.
    pub fn rewrite(self, roce: &[u8]) -> Option<(Vec<u8>, u32)> {
        let (hosts, class, udp) = udp_of(roce)?;
        let len = usize::from(u16::from_be_bytes(*udp.get(4..)?.first_chunk()?)).checked_sub(UDP_LEN)?;
        let mut transport = udp.get(UDP_LEN..udp.len().min(UDP_LEN + len))?.to_vec();
        if let [opcode, _, _, _, flags, ..] = &mut transport[..] {
            *opcode = if *opcode == ROCE_CNP { CNP } else { *opcode };
            *flags |= if class & 3 == 3 { FECN } else { 0 };
        }
        let ([slid, dlid], gids) = (hosts.map(|host| Self::lid(host).to_be_bytes()), hosts.map(Self::gid));
        if is_connect_request(&transport) {
            let path = [&slid[..], &dlid, gids.as_flattened()].concat();
            transport.iter_mut().skip(REQUEST_AT + 52).zip(path).for_each(|(byte, new)| *byte = new);
        }
        let grh = match self {
            Self::Local => Vec::new(),
            Self::Global => {
                [&[0x60, 0, 0, 0][..], &(len as u16).to_be_bytes(), &[0x1b, 1], gids.as_flattened()].concat()
            }
        };
        let (packet_len, next_header) = (LRH_LEN + grh.len() + len, if grh.is_empty() { 2 } else { 3 });
        let words = (packet_len as u16 / 4).to_be_bytes();
        let mut frame =
            [&[0, class >> 5 << 4 | next_header][..], &dlid, &words, &slid, &grh, &transport].concat();
        if frame.len() == packet_len && len >= 12 + ICRC_LEN {
            self.seal(&mut frame);
        }
        Some((frame, (packet_len + VCRC_LEN) as u32))
    }

    /// Renews the ICRC, in which the fields that switches change count as all ones, and adds the VCRC.
    fn seal(self, frame: &mut Vec<u8>) {
        frame.truncate(frame.len() - ICRC_LEN);
        let mut masked = frame.clone();
        match self {
            Self::Local => (masked[0], masked[LRH_LEN + 4]) = (masked[0] | 0xf0, 0xff),
            Self::Global => {
                masked[..LRH_LEN + 4].fill(0xff);
                (masked[LRH_LEN], masked[LRH_LEN + 7], masked[LRH_LEN + GRH_LEN + 4]) = (0x6f, 0xff, 0xff);
            }
        }
        frame.extend(crc32fast::hash(&masked).to_le_bytes());
        let shift = |crc: u16, _| if crc & 1 == 1 { crc >> 1 ^ 0xd008 } else { crc >> 1 };
        let vcrc = !frame.iter().fold(u16::MAX, |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift));
        frame.extend(vcrc.to_le_bytes());
    }
}

/// With the source and destination, and the traffic class.
fn udp_of(frame: &[u8]) -> Option<([IpAddr; 2], u8, &[u8])> {
    let (ethernet, ip) = frame.split_at_checked(ETHERNET_LEN)?;
    let (hosts, class, protocol, udp) = match ethernet[12..] {
        [0x08, 0x00] => {
            let (header, udp) = ip.split_first_chunk::<20>()?;
            let addresses = header[12..].as_chunks::<4>().0;
            ([addresses[0].into(), addresses[1].into()], header[1], header[9], udp)
        }
        [0x86, 0xdd] => {
            let (header, udp) = ip.split_first_chunk::<40>()?;
            let addresses = header[8..].as_chunks::<16>().0;
            ([addresses[0].into(), addresses[1].into()], header[0] << 4 | header[1] >> 4, header[6], udp)
        }
        _ => return None,
    };
    (protocol == 17 && udp.get(2..4)? == 4791_u16.to_be_bytes()).then_some((hosts, class, udp))
}

fn is_connect_request(transport: &[u8]) -> bool {
    matches!(transport, [0x64, _, _, _, _, 0, 0, 1, ..])
        && transport.get(21) == Some(&0x07)
        && transport.get(36..38) == Some(&[0, 0x10])
}
