//! Walks through XDR, in which everything is padded to four bytes.

use crate::ulp::payload::{Payload, Read, Unreadable};

#[derive(Clone, Copy, Debug)]
pub(super) struct Xdr<'a> {
    pub payload: Payload<'a>,
    pub at: usize,
}

impl Xdr<'_> {
    pub fn skip(&mut self, len: u32) {
        self.at = self.at.saturating_add(len as usize).saturating_add(len.wrapping_neg() as usize % 4);
    }

    pub fn word(&mut self) -> Read<u32> {
        self.payload.word(self.at).inspect(|_| self.skip(4))
    }

    pub fn long(&mut self) -> Read<u64> {
        self.payload.long(self.at).inspect(|_| self.skip(8))
    }

    pub fn flag(&mut self) -> Read<bool> {
        match self.word()? {
            word @ (0 | 1) => Ok(word == 1),
            _ => Err(Unreadable::Foreign),
        }
    }

    /// Passes a count and so many items: a name or a handle by the byte, a bitmap by the word.
    pub fn skip_counted(&mut self, item_len: u32) -> Read<()> {
        self.word().map(|count| self.skip(count.saturating_mul(item_len)))
    }

    pub fn skip_optional(&mut self, len: u32) -> Read<()> {
        self.flag().map(|is_there| self.skip(if is_there { len } else { 0 }))
    }
}
