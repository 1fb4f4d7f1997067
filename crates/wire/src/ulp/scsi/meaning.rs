//! What SCSI's opcodes and statuses mean.

use super::{Access, TRANSPORT_FAILURE};
use crate::ulp::Meaning;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    /// By the first byte of its CDB.
    Command(u8),
    /// A command whose CDB the capture cut off.
    Unknown,
    TaskManagement,
    /// This and the rest are iSCSI's own.
    Login,
    Logout,
    Ping,
    Text,
}

/// The name, and whether a sound device answers at once.
fn command(opcode: u8) -> (&'static str, bool) {
    match (Access::of(opcode), opcode) {
        (Some(Access::Read), _) => ("READ", true),
        (Some(Access::Write), _) => ("WRITE", true),
        (Some(Access::Flush), _) => ("SYNCHRONIZE CACHE", true),
        (_, 0x00) => ("TEST UNIT READY", true),
        (_, 0x03) => ("REQUEST SENSE", true),
        (_, 0x04) => ("FORMAT UNIT", false),
        (_, 0x12) => ("INQUIRY", true),
        (_, 0x15 | 0x55) => ("MODE SELECT", true),
        (_, 0x1a | 0x5a) => ("MODE SENSE", true),
        (_, 0x1b) => ("START STOP UNIT", false),
        (_, 0x25) => ("READ CAPACITY", true),
        (_, 0x2e | 0xae | 0x8e) => ("WRITE AND VERIFY", true),
        (_, 0x2f | 0xaf | 0x8f) => ("VERIFY", false),
        (_, 0x41 | 0x93) => ("WRITE SAME", false),
        (_, 0x42) => ("UNMAP", false),
        (_, 0x48) => ("SANITIZE", false),
        (_, 0x4d) => ("LOG SENSE", true),
        (_, 0x5e | 0x5f) => ("PERSISTENT RESERVE", true),
        (_, 0x83) => ("EXTENDED COPY", false),
        (_, 0x89) => ("COMPARE AND WRITE", true),
        (_, 0x9e) => ("SERVICE ACTION IN", true),
        (_, 0xa0) => ("REPORT LUNS", true),
        (_, 0xa3) => ("MAINTENANCE IN", true),
        _ => ("SCSI", false),
    }
}

/// By its class and detail.
fn login_status_in_words(status: u16) -> &'static str {
    match status {
        0x0100..=0x01ff => "the target has moved",
        0x0201 => "authentication failed",
        0x0202 => "initiator not allowed",
        0x0203 | 0x0204 => "no such target",
        0x0206 => "too many connections",
        0x0200..=0x02ff => "invalid login request",
        0x0301 => "service unavailable",
        0x0302 => "the target is out of resources",
        _ => "target error",
    }
}

impl Meaning for Operation {
    fn name(&self) -> &'static str {
        match *self {
            Self::Command(opcode) => command(opcode).0,
            Self::Unknown => "SCSI",
            Self::TaskManagement => "task management",
            Self::Login => "Login",
            Self::Logout => "Logout",
            Self::Ping => "NOP-Out",
            Self::Text => "Text",
        }
    }

    fn status_in_words(&self, status: u16) -> &'static str {
        match status {
            _ if *self == Self::Login => login_status_in_words(status),
            0x0002 => "check condition",
            0x0004 => "condition met",
            0x0008 => "busy",
            0x0018 => "reservation conflict",
            0x0028 => "task set full",
            0x0030 => "ACA active",
            0x0040 => "task aborted",
            0x0102 => "recovered error",
            0x0202 => "not ready",
            0x0302 => "medium error",
            0x0402 => "hardware error",
            0x0502 => "illegal request",
            0x0602 => "unit attention",
            0x0702 => "data protect",
            0x0802 => "blank check",
            0x0a02 => "copy aborted",
            0x0b02 => "aborted command",
            0x0d02 => "volume overflow",
            0x0e02 => "miscompare",
            TRANSPORT_FAILURE.. => "target failure",
            _ => "an unknown error",
        }
    }

    fn what_to_check(&self, status: u16) -> &'static str {
        match status {
            _ if *self == Self::Login => "the target's name, its list of initiators and the CHAP secrets",
            0x0302 | 0x0402 => "the drive behind the LUN: its SMART data and its error log",
            0x0502 => {
                "that the host's view of the LUN, its size and its features is current, and both ends' logs"
            }
            0x0018 | 0x0702 => "the LUN's reservations and write protection, and the free space behind it",
            _ => "the target's log, and the state of the device behind the LUN",
        }
    }

    fn expects(&self, status: u16) -> bool {
        match (*self, status) {
            (Self::Login, _) => status < 0x0200,
            (Self::TaskManagement, _) => true,
            // The command did its work, or the host sends it again as a matter of course.
            (_, 0 | 0x0004 | 0x0008 | 0x0028 | 0x0102 | 0x0602) => true,
            (Self::Command(opcode), _) if Access::of(opcode).is_some() => false,
            // Hosts find out what a LUN supports, holds and allows by trying it.
            (_, 0x0002 | 0x0018 | 0x0202 | 0x0502 | 0x0e02) => true,
            _ => false,
        }
    }

    fn may_stay_open(&self) -> bool {
        match *self {
            Self::Command(opcode) => !command(opcode).1,
            Self::Unknown | Self::Logout => true,
            Self::TaskManagement | Self::Login | Self::Ping | Self::Text => false,
        }
    }

    fn is_connect(&self) -> bool {
        *self == Self::Login
    }

    fn volume(&self, _: u32) -> Option<&'static str> {
        matches!(self, Self::Command(_) | Self::Unknown).then_some("LUN")
    }
}
