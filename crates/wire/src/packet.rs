//! One RoCE packet, from the BTH on.

use crate::{Fault, HostPair, Opcode, Psn, Qpn, Syndrome, bytes_at};

const BTH_LEN: usize = 12;
const ICRC_LEN: usize = 4;
const AETH_LEN: usize = 4;

/// What the layers under the BTH say about a packet.
#[derive(Clone, Copy, Default)]
pub(crate) struct Envelope {
    pub hosts: HostPair,
    pub traffic_class: u8,
    pub ip_id: u16,
    pub udp_port: u16,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Packet<'a> {
    pub hosts: HostPair,
    pub opcode: Opcode,
    /// The destination QP.
    pub qpn: Qpn,
    pub psn: Psn,
    /// From the length fields, less headers, pad and ICRC, however little was captured.
    pub payload_len: u16,
    pub traffic_class: u8,
    /// The IPv4 identification; 0 where there is none.
    pub ip_id: u16,
    /// The UDP source port; 0 in RoCEv1.
    pub udp_port: u16,
    /// What was captured after the BTH, up to the end of the frame.
    pub after_bth: &'a [u8],
}

impl<'a> Packet<'a> {
    /// `len` is the stated length from the BTH through the ICRC.
    #[inline(always)]
    pub(crate) fn parse(envelope: Envelope, data: &'a [u8], len: usize) -> Result<Self, Fault> {
        let Some((bth, after_bth)) = data.split_first_chunk::<BTH_LEN>() else {
            return Err(if len < BTH_LEN + ICRC_LEN { Fault::Malformed } else { Fault::Truncated });
        };
        let opcode = Opcode(bth[0]);
        let payload_len = payload_len(opcode, bth[1], len, 0).ok_or(Fault::Malformed)?;
        if opcode.lacks_extension(after_bth.len()) {
            return Err(Fault::Truncated);
        }
        Ok(Self {
            hosts: envelope.hosts,
            opcode,
            qpn: Qpn::new(u32::from_be_bytes([bth[4], bth[5], bth[6], bth[7]])),
            psn: Psn::new(u32::from_be_bytes([bth[8], bth[9], bth[10], bth[11]])),
            payload_len,
            traffic_class: envelope.traffic_class,
            ip_id: envelope.ip_id,
            udp_port: envelope.udp_port,
            after_bth,
        })
    }

    #[inline]
    pub fn dscp(&self) -> u8 {
        self.traffic_class >> 2
    }

    #[inline]
    pub fn congestion_experienced(&self) -> bool {
        self.traffic_class & 3 == 3
    }

    /// Meaningful on an acknowledgement.
    #[inline]
    pub fn syndrome(&self) -> Syndrome {
        self.after_bth.first().map_or(Syndrome::Reserved, |&byte| byte.into())
    }

    /// How many messages the responder has finished, on the replies that say so.
    #[inline]
    pub fn msn(&self) -> Option<Psn> {
        let aeth = bytes_at(self.after_bth, 0).filter(|_| self.opcode.extension_len() >= AETH_LEN)?;
        Some(Psn::new(u32::from_be_bytes(aeth)))
    }

    /// The RETH of a read request, or of the first packet of a write, if it was captured.
    #[inline]
    pub fn reth(&self) -> Option<Reth> {
        let xrceth_len = if self.opcode.0 >= 0xa0 { 4 } else { 0 };
        let reth = self.after_bth.get(xrceth_len..)?;
        Some(Reth {
            address: u64::from_be_bytes(bytes_at(reth, 0)?),
            key: u32::from_be_bytes(bytes_at(reth, 8)?),
            len: u32::from_be_bytes(bytes_at(reth, 12)?),
        })
    }

    /// As much of the payload as was captured.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        let captured = self.after_bth.get(self.opcode.extension_len()..).unwrap_or_default();
        &captured[..captured.len().min(usize::from(self.payload_len))]
    }
}

/// The remote memory that a read or a write names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reth {
    pub address: u64,
    pub key: u32,
    pub len: u32,
}

/// `flags` is the BTH's second byte, and `len` is stated from `before_bth` bytes ahead of it through the ICRC.
#[inline(always)]
pub(crate) fn payload_len(opcode: Opcode, flags: u8, len: usize, before_bth: usize) -> Option<u16> {
    let (pad, version) = (usize::from(flags >> 4 & 3), flags & 0x0f);
    let overhead = before_bth + BTH_LEN + opcode.extension_len() + pad + ICRC_LEN;
    if version != 0 || len < overhead {
        return None;
    }
    Some((len - overhead) as u16)
}
