//! SRP's information units, and the login that a CM request carries.

use super::Buffer;
use super::payload::{Payload, Read, Unreadable, require};
use super::scsi::{self, Ending};
use crate::cm::Service;

pub const REQUEST_LEN: usize = 48;
pub const RESPONSE_LEN: usize = 36;
/// Holds a list of four descriptors.
pub const AMPLE_LEN: u16 = 132;

const TASK_MANAGEMENT: u8 = 0x01;
const COMMAND: u8 = 0x02;
const RESPONSE: u8 = 0xc1;
const DESCRIPTOR_LEN: usize = 16;
/// The login places immediate data with one byte.
const FURTHEST_IMMEDIATE: u64 = 255;

#[inline(always)]
pub fn may_be_request(captured: &[u8]) -> bool {
    matches!(captured, [TASK_MANAGEMENT | COMMAND, _, 0, 0, 0, ..])
}

/// For a command that was cut before its length: a read or a write, as far as it was captured.
pub fn begins_like_io(payload: Payload<'_>) -> bool {
    matches!(payload.bytes(0), Ok([COMMAND, _, 0, 0, 0, 0x01 | 0x02 | 0x10 | 0x20 | 0x30]))
        && payload.byte(32).is_ok_and(|opcode| scsi::Access::of(opcode).is_some())
}

/// SRP has no port or service ID of its own.
pub fn is_login(service: &Service) -> bool {
    let Some(login) = service.long_private else { return false };
    let word = |at: usize| u32::from_be_bytes(login.as_chunks().0[at / 4]);
    let (rest_is_clear, formats, longest_request) = match service.port() {
        Some(_) => (login[11] == 0, word(8) >> 16, word(12)),
        None => (word(0) | word(4) | word(20) == 0, word(24) >> 16, word(16)),
    };
    // Direct descriptors, and perhaps indirect ones.
    rest_is_clear && matches!(formats, 0x02 | 0x06) && (64..1 << 17).contains(&longest_request)
}

pub(super) fn headers_len(payload: Payload<'_>) -> Option<usize> {
    match Request::parse(payload) {
        Ok(Request::Command(command)) => command.has_exact_len.then_some(command.headers_len),
        Ok(Request::TaskManagement { .. }) => None,
        Err(_) => Response::parse(payload).ok().map(|_| RESPONSE_LEN),
    }
}

/// Where a command's data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    None,
    Immediate,
    /// In the initiator's memory. The command holds `count` descriptors from `at` on, which need not be all.
    Described {
        at: usize,
        count: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    pub tag: u64,
    pub lun: u32,
    /// The CDB's.
    pub opcode: u8,
    pub reads: bool,
    pub writes: bool,
    pub len: u32,
    pub data: Data,
    /// The message is just as long as its fields say. It may be padded.
    pub has_exact_len: bool,
    headers_len: usize,
}

impl Command {
    /// `payload` is the one that it was parsed from.
    pub fn buffers(&self, payload: Payload<'_>) -> impl Iterator<Item = Result<Buffer, Unreadable>> {
        let (start, count) = if let Data::Described { at, count } = self.data { (at, count) } else { (0, 0) };
        (start..).step_by(DESCRIPTOR_LEN).take(count.into()).map(move |at| {
            Ok(Buffer { address: payload.long(at)?, key: payload.word(at + 8)?, len: payload.word(at + 12)? })
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Command(Command),
    TaskManagement { tag: u64, lun: u32 },
}

impl Request {
    pub fn parse(payload: Payload<'_>) -> Result<Self, Unreadable> {
        require(usize::from(payload.len) >= REQUEST_LEN && may_be_request(&payload.bytes::<5>(0)?))?;
        require(payload.word(16)? == 0)?;
        let (tag, lun) = (payload.long(8)?, scsi::lun(payload.bytes(20)?));
        match payload.byte(0)? {
            COMMAND => command(payload, tag, lun).map(Self::Command),
            _ => Ok(Self::TaskManagement { tag, lun }),
        }
    }
}

fn command(payload: Payload<'_>, tag: u64, lun: u32) -> Read<Command> {
    let [formats, write_count, read_count] = payload.bytes(5)?;
    let (reads, writes) = (formats & 0x0f != 0, formats >> 4 != 0);
    // A command that does both describes what it writes first.
    let (format, count) = if writes { (formats >> 4, write_count) } else { (formats & 0x0f, read_count) };
    require(format <= 2 + u8::from(writes))?;
    let at = REQUEST_LEN + usize::from(payload.byte(31)? & 0xfc);
    let (len, data, headers_len) = match format {
        0 => (0, Data::None, at),
        1 => (payload.word(at + 12)?, Data::Described { at, count: 1 }, at + DESCRIPTOR_LEN),
        // The first descriptor is that of the table, which is no data.
        2 => (
            payload.word(at + 16)?,
            Data::Described { at: at + 20, count },
            at + 20 + usize::from(count) * DESCRIPTOR_LEN,
        ),
        _ => (payload.word(at)?, Data::Immediate, at + 4),
    };
    let (least, most) = match data {
        Data::Immediate => (headers_len as u64 + u64::from(len), FURTHEST_IMMEDIATE + u64::from(len)),
        _ => (headers_len as u64, headers_len as u64),
    };
    require(payload.fits(least, u64::MAX))?;
    let (opcode, has_exact_len) = (payload.byte(32)?, payload.fits(least, most));
    Ok(Command { tag, lun, opcode, reads, writes, len, data, has_exact_len, headers_len })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response {
    pub tag: u64,
    pub ending: Result<Ending, Unreadable>,
}

impl Response {
    pub fn parse(payload: Payload<'_>) -> Result<Self, Unreadable> {
        require(
            usize::from(payload.len) >= RESPONSE_LEN && matches!(payload.bytes(0)?, [RESPONSE, _, 0, 0]),
        )?;
        Ok(Self { tag: payload.long(8)?, ending: ending(payload) })
    }
}

fn ending(payload: Payload<'_>) -> Read<Ending> {
    const HAS_CODE: u8 = 0x01;
    const HAS_SENSE: u8 = 0x02;
    const WRITE_UNDERFLOW: u8 = 0x08;
    const READ_UNDERFLOW: u8 = 0x20;
    let [flags, status] = payload.bytes(18)?;
    let mut sense_at = RESPONSE_LEN;
    if flags & HAS_CODE != 0 {
        match payload.byte(RESPONSE_LEN + 3)? {
            0 => sense_at += usize::from(payload.word(32)? as u16),
            code => return Ok(Ending::of_transport(code)),
        }
    }
    let residual = match flags {
        _ if flags & WRITE_UNDERFLOW != 0 => payload.word(20),
        _ if flags & READ_UNDERFLOW != 0 => payload.word(24),
        _ => Ok(0),
    };
    Ok(Ending::parse(payload, status, (flags & HAS_SENSE != 0).then_some(sense_at), residual))
}
