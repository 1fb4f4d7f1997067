//! What the two file formats have in common.

use crate::{MAX_FRAME_LEN, Problem, Record};

/// Gives the caller's name for a `LINKTYPE_` number, if it is supported.
pub(crate) type Links<L> = fn(u32) -> Option<L>;

/// What lies at the start of the unread bytes.
/// With a tag of its own, since one hidden in `L` has to be tested for every record.
#[repr(u8)]
pub(crate) enum Step<'a, L> {
    /// A record, and the bytes that it takes up. The decoder is unchanged, so it can be read again.
    Record(Record<'a, L>, usize),
    /// So many bytes that the decoder has dealt with, and must not see again.
    Skip(usize),
    /// Nothing can be said with fewer bytes than this.
    Need(usize),
}

pub(crate) trait Decode<L> {
    fn step<'a>(&mut self, data: &'a [u8]) -> Result<Step<'a, L>, Problem>;
}

#[inline(always)]
pub(crate) fn word(data: &[u8], at: usize, big_endian: bool) -> Option<u32> {
    let bytes = *data.get(at..)?.first_chunk()?;
    Some(if big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
}

#[inline(always)]
pub(crate) fn frame_len(stated: u32) -> Result<usize, Problem> {
    match stated as usize {
        len @ ..=MAX_FRAME_LEN => Ok(len),
        len => Err(Problem::TooLarge { len, limit: MAX_FRAME_LEN }),
    }
}
