//! The connection manager's messages, as far as they pair QPs, name a service and end a connection.

use crate::{Psn, Qpn, bytes_at};

const MAD_HEADER_LEN: usize = 24;
const CM_CLASS: u8 = 0x07;
const REQ: u16 = 0x10;
const REJ: u16 = 0x12;
const REP: u16 = 0x13;
const RTU: u16 = 0x14;
const DREQ: u16 = 0x15;

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    pub id: u64,
    /// The start of the application's private data under RDMA CM, if it was captured.
    pub private: Option<[u8; 8]>,
}

impl Service {
    /// The listening port, where RDMA CM made the connection.
    pub fn port(&self) -> Option<u16> {
        (self.id >> 16 == 0x0106).then_some(self.id as u16)
    }
}

/// A starting PSN is the one that the message's sender expects to *receive*.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Request {
        id: u32,
        qpn: Qpn,
        starting_psn: Psn,
        /// `None` if it was cut off or is not a valid code.
        mtu: Option<u16>,
        service: Service,
    },
    /// From either end: the connecting one sends it when it gives up.
    Reject {
        sender_id: u32,
        receiver_id: u32,
        reason: u16,
    },
    Reply {
        request_id: u32,
        qpn: Qpn,
        starting_psn: Psn,
    },
    /// With the ID of the request.
    ReadyToUse {
        id: u32,
    },
    Disconnect {
        receiver_qpn: Qpn,
    },
}

impl Message {
    /// Reads the payload of a datagram to QP 1. `None` for other datagrams, and for one cut too short.
    pub fn parse(mad: &[u8]) -> Option<Self> {
        if bytes_at(mad, 1)? != [CM_CLASS] {
            return None;
        }
        let body = mad.get(MAD_HEADER_LEN..)?;
        let long = |at: usize| bytes_at(body, at).map(u32::from_be_bytes);
        let three_bytes = |at: usize| bytes_at(body, at).map(|[a, b, c]| u32::from_be_bytes([0, a, b, c]));
        Some(match u16::from_be_bytes(bytes_at(mad, 16)?) {
            REQ => Self::Request {
                id: long(0)?,
                qpn: Qpn::new(three_bytes(32)?),
                starting_psn: Psn::new(three_bytes(44)?),
                mtu: body
                    .get(50)
                    .map(|byte| byte >> 4)
                    .filter(|code| (1..=5).contains(code))
                    .map(|c| 128 << c),
                service: Service { id: u64::from_be_bytes(bytes_at(body, 8)?), private: bytes_at(body, 176) },
            },
            REJ => Self::Reject {
                sender_id: long(0)?,
                receiver_id: long(4)?,
                reason: u16::from_be_bytes(bytes_at(body, 10)?),
            },
            REP => Self::Reply {
                request_id: long(4)?,
                qpn: Qpn::new(three_bytes(12)?),
                starting_psn: Psn::new(three_bytes(20)?),
            },
            RTU => Self::ReadyToUse { id: long(0)? },
            DREQ => Self::Disconnect { receiver_qpn: Qpn::new(three_bytes(8)?) },
            _ => return None,
        })
    }
}
