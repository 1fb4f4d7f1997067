//! What iSER and SRP share.

use rocetap_wire::ulp::Unreadable;
use rocetap_wire::ulp::scsi::{Access, Ending};

use super::protocol::{Buffers, Capsule, Verdict};
use crate::{CommandKind, IoOp, IoOutcome};

pub const SMALLEST_BLOCK: u32 = 512;

/// A command counts as an I/O only if its data go the way that its opcode says.
pub fn op(opcode: u8, reads: bool, writes: bool) -> IoOp {
    match (Access::of(opcode), reads, writes) {
        (Some(Access::Read), true, false) => IoOp::Read,
        (Some(Access::Write), false, true) => IoOp::Write,
        (Some(Access::Flush), false, false) => IoOp::Flush,
        _ => IoOp::Other,
    }
}

pub fn without_data(tag: u64, kind: CommandKind, lun: u32) -> Capsule {
    Capsule {
        tag,
        kind,
        op: IoOp::Other,
        namespace: lun,
        bytes: 0,
        remote_bytes: 0,
        buffers: Buffers::new(),
        unread: None,
    }
}

pub fn verdict(ending: Result<Ending, Unreadable>, command: &Capsule, ample_len: u16) -> Verdict {
    let (outcome, residual, unread) = match ending {
        Ok(Ending { status, is_wrong_path: true, cut, .. }) => (IoOutcome::FailedOver { status }, 0, cut),
        Ok(Ending { status: 0, residual, cut, .. }) => (IoOutcome::Completed { status: 0 }, residual, cut),
        Ok(Ending { status, cut, .. }) => (IoOutcome::Completed { status }, 0, cut),
        Err(why) => (IoOutcome::Answered, 0, Some(why)),
    };
    let (bytes, unread) = (command.bytes.saturating_sub(residual), unread.map(|why| why.needing(ample_len)));
    Verdict { outcome, bytes, holds_data: false, unread }
}
