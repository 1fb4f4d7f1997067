//! iSER: a header of its own that names the initiator's memory, and then iSCSI's.

use super::Buffer;
use super::payload::{Payload, Read, Unreadable, require};
use super::scsi::{self, Ending, Operation};

pub const DEFAULT_PORT: u16 = 3260;
pub const HEADERS_LEN: usize = 76;
/// Holds a response's sense code too, behind the four bytes of an invalidation.
pub const AMPLE_LEN: u16 = 96;

const CONTROL: u8 = 0x10;
const HAS_WRITE_KEY: u8 = 0x08;
const HAS_READ_KEY: u8 = 0x04;
const FINAL: u8 = 0x80;
const READS: u8 = 0x40;
const WRITES: u8 = 0x20;
/// That of a PDU which no other answers.
const NO_TAG: u32 = u32::MAX;

#[inline(always)]
pub fn may_be_pdu(captured: &[u8]) -> bool {
    matches!(captured, [first, 0, 0, 0, ..] if first & !(HAS_WRITE_KEY | HAS_READ_KEY) == CONTROL)
}

/// Whether the private data of a CM request has the shape that iSER gives it.
pub fn is_offer(private: [u8; 8]) -> bool {
    private[0] & 0x3f == 0 && private[1..4] == [0; 3]
}

/// iSCSI's opcode and flags, and the length of the data behind the headers.
fn begin(payload: Payload<'_>) -> Read<(u8, u8, u32)> {
    require(usize::from(payload.len) >= HEADERS_LEN && may_be_pdu(&payload.bytes::<4>(0)?))?;
    let [opcode, flags, _, _, extra_words, a, b, c] = payload.bytes(28)?;
    let data_len = u32::from_be_bytes([0, a, b, c]);
    let len = HEADERS_LEN as u64 + 4 * u64::from(extra_words) + u64::from(data_len);
    require(payload.fits(len, len.next_multiple_of(4)))?;
    Ok((opcode & 0x3f, flags, data_len))
}

pub(super) fn headers_len(payload: Payload<'_>) -> Option<usize> {
    begin(payload).ok().map(|_| HEADERS_LEN)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    pub tag: u32,
    pub lun: u32,
    /// The CDB's.
    pub opcode: Result<u8, Unreadable>,
    pub reads: bool,
    pub writes: bool,
    pub len: u32,
    /// Of a write's data, what this message holds.
    pub immediate_len: u32,
    /// As long as all of the data. Linux moves its start past what it sends unasked, and others do not.
    pub buffer: Option<Buffer>,
}

/// What an initiator sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Command(Command),
    /// More of a write's data, sent unasked.
    Data {
        tag: u32,
        len: u32,
    },
    /// About the session or its tasks.
    Session {
        tag: u32,
        operation: Operation,
    },
    /// The answer to the target's ping.
    Unanswered,
}

impl Request {
    pub fn parse(payload: Payload<'_>) -> Result<Self, Unreadable> {
        let (opcode, flags, data_len) = begin(payload)?;
        require(opcode <= 0x06)?;
        let tag = payload.word(44)?;
        let operation = match opcode {
            _ if tag == NO_TAG => return Ok(Self::Unanswered),
            0x01 => return command(payload, tag, flags, data_len).map(Self::Command),
            0x05 => return Ok(Self::Data { tag, len: data_len }),
            0x00 => Operation::Ping,
            0x02 => Operation::TaskManagement,
            0x03 => Operation::Login,
            0x04 => Operation::Text,
            _ => Operation::Logout,
        };
        Ok(Self::Session { tag, operation })
    }
}

fn command(payload: Payload<'_>, tag: u32, flags: u8, immediate_len: u32) -> Read<Command> {
    let (keys, len) = (payload.byte(0)?, payload.word(48)?);
    let (reads, writes) = (flags & READS != 0, flags & WRITES != 0);
    require(if writes { immediate_len <= len } else { immediate_len == 0 && flags & FINAL != 0 })?;
    require((reads || keys & HAS_READ_KEY == 0) && (writes || keys & HAS_WRITE_KEY == 0))?;
    let key_at = [(HAS_WRITE_KEY, 4), (HAS_READ_KEY, 16)].into_iter().find(|(bit, _)| keys & bit != 0);
    let buffer = match key_at {
        Some((_, at)) => Some(Buffer { key: payload.word(at)?, address: payload.long(at + 4)?, len }),
        None => None,
    };
    let (lun, opcode) = (scsi::lun(payload.bytes(36)?), payload.byte(60));
    Ok(Command { tag, lun, opcode, reads, writes, len, immediate_len, buffer })
}

/// A target's answer to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    pub tag: u32,
    /// A login's status is its class and detail.
    pub ending: Result<Ending, Unreadable>,
}

impl Response {
    pub fn parse(payload: Payload<'_>) -> Result<Self, Unreadable> {
        const UNDERFLOW: u8 = 0x02;
        const REJECT: u8 = 0x3f;
        let (opcode, flags, data_len) = begin(payload)?;
        require(matches!(opcode, 0x20..=0x24 | 0x26 | REJECT))?;
        // A reject's data are the header that it refuses.
        let tag = payload.word(if opcode == REJECT { HEADERS_LEN + 16 } else { 44 })?;
        require(tag != NO_TAG)?;
        let ending = match (opcode, payload.bytes(30)?) {
            (0x21, [0, status]) => {
                let residual = if flags & UNDERFLOW == 0 { Ok(0) } else { payload.word(72) };
                // Two bytes of length come first.
                Ok(Ending::parse(payload, status, (data_len > 2).then_some(HEADERS_LEN + 2), residual))
            }
            (0x21 | REJECT, [code, _]) => Ok(Ending::of_transport(code)),
            (0x23, _) => payload
                .bytes(64)
                .map(|status| Ending { status: u16::from_be_bytes(status), ..Ending::default() }),
            _ => Ok(Ending::default()),
        };
        Ok(Self { tag, ending })
    }
}
