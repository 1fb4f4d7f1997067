//! NFSv4's compounds. An operation states no length, so the first that is not known here ends the walk.

use super::meaning::{Access, Operation};
use super::transport::Header;
use super::xdr::Xdr;
use crate::ulp::payload::{Read, Unreadable, require};

const ACCESS: u8 = 3;
pub(super) const COMMIT: u8 = 5;
const GETATTR: u8 = 9;
const GETFH: u8 = 10;
const LOOKUP: u8 = 15;
const PUTFH: u8 = 22;
const PUTPUBFH: u8 = 23;
const PUTROOTFH: u8 = 24;
pub(super) const READ: u8 = 25;
const RESTOREFH: u8 = 31;
const SAVEFH: u8 = 32;
pub(super) const WRITE: u8 = 38;
const SEQUENCE: u8 = 53;
pub(super) const READ_PLUS: u8 = 68;

const STATE_AND_OFFSET_LEN: u32 = 24;

fn opcode(xdr: &mut Xdr<'_>) -> Read<u8> {
    u8::try_from(xdr.word()?).map_err(|_| Unreadable::Foreign)
}

/// How much an operation says about its compound.
fn weight(opcode: u8) -> u8 {
    match (Operation::V4(opcode).access(), opcode) {
        (Some(Access::Read | Access::Write), _) => 5,
        (Some(Access::Flush), _) => 4,
        (_, SEQUENCE) => 0,
        (_, PUTFH | PUTPUBFH | PUTROOTFH | SAVEFH | RESTOREFH | GETFH) => 1,
        (_, GETATTR) => 2,
        _ => 3,
    }
}

/// The operation that a compound is sent for, and the bytes that those of its kind ask for.
pub(super) fn arguments(mut xdr: Xdr<'_>, header: &Header<'_>) -> Read<(Operation, u32)> {
    let has_inline_data = header.read_list_len.is_none();
    // The tag and the minor version.
    xdr.skip_counted(1)?;
    xdr.skip(4);
    let (mut main, mut bytes) = (SEQUENCE, 0_u32);
    for later in (0..xdr.word()?).rev() {
        let step = opcode(&mut xdr)
            .and_then(|opcode| Ok((opcode, pass_arguments(&mut xdr, opcode, has_inline_data)?)));
        let (opcode, count) = match step {
            Ok(step) => step,
            // What follows the data is seldom in the first packet, and the reply counts it all.
            Err(_) if Operation::V4(main).access().is_some() => {
                return Ok((Operation::V4(main), bytes.max(header.chunks_len())));
            }
            Err(why) => return Err(why),
        };
        main = if weight(opcode) > weight(main) { opcode } else { main };
        let Some(count) = count else {
            // A read or a write may hide behind it.
            require(later == 0 || Operation::V4(main).access().is_some() || !header.has_data_chunks())?;
            break;
        };
        bytes = bytes.saturating_add(if opcode == main { count } else { 0 });
    }
    Ok((Operation::V4(main), bytes))
}

/// The bytes that it asks for. `None` if its end is not known.
fn pass_arguments(xdr: &mut Xdr<'_>, opcode: u8, has_inline_data: bool) -> Read<Option<u32>> {
    match opcode {
        SEQUENCE => xdr.skip(32),
        COMMIT => xdr.skip(12),
        ACCESS => xdr.skip(4),
        PUTFH | LOOKUP => xdr.skip_counted(1)?,
        GETATTR => xdr.skip_counted(4)?,
        PUTPUBFH | PUTROOTFH | SAVEFH | RESTOREFH | GETFH => {}
        READ | READ_PLUS => {
            xdr.skip(STATE_AND_OFFSET_LEN);
            return xdr.word().map(Some);
        }
        WRITE => {
            // And how stable it must be.
            xdr.skip(STATE_AND_OFFSET_LEN + 4);
            return pass_data(xdr, has_inline_data).map(Some);
        }
        _ => return Ok(None),
    }
    Ok(Some(0))
}

fn pass_data(xdr: &mut Xdr<'_>, is_inline: bool) -> Read<u32> {
    xdr.word().inspect(|&len| xdr.skip(if is_inline { len } else { 0 }))
}

/// The bytes that a compound has read or written, from behind its status.
pub(super) fn results(mut xdr: Xdr<'_>, has_inline_data: bool) -> Read<u32> {
    xdr.skip_counted(1)?;
    let (mut main, mut bytes) = (None, 0_u32);
    for _ in 0..xdr.word()? {
        let opcode = opcode(&mut xdr)?;
        // Its own status.
        xdr.skip(4);
        let Some(count) = pass_result(&mut xdr, opcode, has_inline_data)? else { break };
        if matches!(opcode, READ | READ_PLUS | WRITE) && *main.get_or_insert(opcode) == opcode {
            bytes = bytes.saturating_add(count);
        }
    }
    main.map(|_| bytes).ok_or(Unreadable::Foreign)
}

fn pass_result(xdr: &mut Xdr<'_>, opcode: u8, has_inline_data: bool) -> Read<Option<u32>> {
    match opcode {
        SEQUENCE => xdr.skip(36),
        ACCESS | COMMIT => xdr.skip(8),
        GETFH => xdr.skip_counted(1)?,
        GETATTR => xdr.skip_counted(4).and_then(|()| xdr.skip_counted(1))?,
        PUTFH | PUTPUBFH | PUTROOTFH | SAVEFH | RESTOREFH | LOOKUP => {}
        READ => return xdr.flag().and_then(|_is_at_end| pass_data(xdr, has_inline_data)).map(Some),
        READ_PLUS => return pass_contents(xdr).map(Some),
        WRITE => return xdr.word().inspect(|_| xdr.skip(12)).map(Some),
        _ => return Ok(None),
    }
    Ok(Some(0))
}

/// READ_PLUS gives data and holes, each behind its offset.
fn pass_contents(xdr: &mut Xdr<'_>) -> Read<u32> {
    xdr.skip(4);
    (0..xdr.word()?).try_fold(0_u32, |bytes, _| {
        let kind = xdr.word()?;
        require(kind <= 1)?;
        xdr.skip(8);
        let len = if kind == 0 { pass_data(xdr, true)? } else { xdr.long()?.try_into().unwrap_or(u32::MAX) };
        Ok(bytes.saturating_add(len))
    })
}
