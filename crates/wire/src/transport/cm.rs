//! The connection manager's messages, as far as they pair QPs, name a service and end a connection.

use crate::{Psn, Qpn, bytes_at};

pub(crate) const MAD_HEADER_LEN: usize = 24;
pub(crate) const CLASS: u8 = 0x07;
pub(crate) const REQ: u16 = 0x10;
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
    /// More of it, and under the plain CM too.
    pub long_private: Option<[u8; 28]>,
}

impl Service {
    fn parse(request: &[u8]) -> Option<Self> {
        let id = u64::from_be_bytes(bytes_at(request, 8)?);
        let service = Self { id, private: bytes_at(request, 176), long_private: None };
        let private_at = if service.port().is_some() { 176 } else { 140 };
        Some(Self { long_private: bytes_at(request, private_at), ..service })
    }

    /// The listening port, where RDMA CM made the connection.
    pub fn port(&self) -> Option<u16> {
        (self.id >> 16 == 0x0106).then_some(self.id as u16)
    }

    /// Whether its port is the usual one of SMB Direct or Lustre.
    pub fn is_unread_storage(&self) -> bool {
        matches!(self.port(), Some(445 | 5445 | 987))
    }
}

/// How long both ends of a connection go on without a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Patience {
    /// Up to 7.
    pub retry_limit: u8,
    /// From 1 to 31.
    pub timeout_exponent: u8,
}

impl Patience {
    pub fn timeout_ns(self) -> u64 {
        4096 << self.timeout_exponent
    }
}

/// The reason of a requester that gives up waiting.
pub const TIMEOUT: u16 = 4;
pub const NO_LISTENER: u16 = 8;
pub const STALE_CONNECTION: u16 = 10;
pub const INVALID_MTU: u16 = 26;
pub const APPLICATION: u16 = 28;

/// A reject's reason in words.
pub fn reason_in_words(reason: u16) -> &'static str {
    match reason {
        1..=3 => "the NIC is out of QPs or other resources",
        TIMEOUT => "the other end took too long",
        5 | 9 | 31 => "the request is not supported",
        6 | 7 => "the connection is not known",
        NO_LISTENER => "no listener",
        STALE_CONNECTION => "stale connection",
        12 | 18 => "invalid GID",
        13 | 19 => "invalid LID",
        14..=17 | 20..=23 | 32 | 33 => "invalid class, rate or other setting of the path",
        24 | 25 => "redirected to another port",
        INVALID_MTU => "invalid path MTU",
        27 => "too many outstanding reads are asked for",
        APPLICATION => "the application's own refusal",
        29 => "the RNR retry count is not accepted",
        30 => "duplicate connection ID",
        35 => "a vendor's option is not supported",
        _ => "an unknown reason",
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
        /// `None` if it was cut off, or the timeout is endless.
        patience: Option<Patience>,
        service: Service,
    },
    /// From either end: the connecting one sends it when it gives up.
    Reject {
        sender_id: u32,
        receiver_id: u32,
        reason: u16,
        /// It names a request or a reply, as the end that received one does.
        is_answer: bool,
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
        if bytes_at(mad, 1)? != [CLASS] {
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
                patience: body
                    .get(95)
                    .map(|byte| Patience { retry_limit: body[47] & 7, timeout_exponent: byte >> 3 })
                    .filter(|patience| patience.timeout_exponent > 0),
                service: Service::parse(body)?,
            },
            REJ => Self::Reject {
                sender_id: long(0)?,
                receiver_id: long(4)?,
                reason: u16::from_be_bytes(bytes_at(body, 10)?),
                is_answer: body.get(8)? >> 6 < 2,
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
