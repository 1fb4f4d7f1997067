//! What iSER and SRP share: SCSI's commands, LUNs and statuses.

mod meaning;

pub use self::meaning::Operation;
use super::payload::{Payload, Read, Unreadable};

pub const CHECK_CONDITION: u8 = 0x02;
/// In a status's high byte, where a sense key would be: the transport failed the command, with the code in the low byte.
pub const TRANSPORT_FAILURE: u16 = 0xff00;
const NOT_READY: u8 = 0x02;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Flush,
}

impl Access {
    pub fn of(opcode: u8) -> Option<Self> {
        match opcode {
            0x08 | 0x28 | 0xa8 | 0x88 => Some(Self::Read),
            0x0a | 0x2a | 0xaa | 0x8a => Some(Self::Write),
            0x35 | 0x91 => Some(Self::Flush),
            _ => None,
        }
    }
}

/// As Linux numbers it, from its first two levels.
pub(super) fn lun([a, b, c, d]: [u8; 4]) -> u32 {
    u32::from_be_bytes([c, d, a, b])
}

/// How a command ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ending {
    /// The sense key in the high byte, and SCSI's status in the low.
    pub status: u16,
    /// This path to the LUN is on standby, unavailable or in transition (ALUA).
    pub is_wrong_path: bool,
    /// Of the command's bytes, those that were not moved.
    pub residual: u32,
    /// The capture cut off the sense data or the residual.
    pub cut: Option<Unreadable>,
}

impl Ending {
    pub(super) fn of_transport(code: u8) -> Self {
        Self { status: TRANSPORT_FAILURE | u16::from(code), ..Self::default() }
    }

    /// `sense_at` is where the sense data start, if there are any.
    pub(super) fn parse(
        payload: Payload<'_>,
        status: u8,
        sense_at: Option<usize>,
        residual: Read<u32>,
    ) -> Self {
        let sense =
            sense_at.filter(|_| status == CHECK_CONDITION).map_or(Ok((0, false)), |at| sense(payload, at));
        let (key, is_wrong_path) = sense.unwrap_or_default();
        Self {
            status: u16::from_be_bytes([key, status]),
            is_wrong_path,
            residual: residual.unwrap_or(0),
            cut: sense.err().or(residual.err()).filter(|&why| why != Unreadable::Foreign),
        }
    }
}

/// The sense key, and whether the additional code names a state of ALUA.
fn sense(payload: Payload<'_>, at: usize) -> Read<(u8, bool)> {
    let (key_at, code_at) = match payload.byte(at)? & 0x7f {
        0x70 | 0x71 => (2, 12),
        0x72 | 0x73 => (1, 2),
        _ => return Err(Unreadable::Foreign),
    };
    let key = payload.byte(at + key_at)? & 0x0f;
    Ok((key, key == NOT_READY && matches!(payload.bytes(at + code_at)?, [0x04, 0x0a..=0x0c])))
}
