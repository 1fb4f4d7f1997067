//! The header of RPC-over-RDMA version 1, whose lists of chunks name the client's memory.

use super::xdr::Xdr;
use crate::ulp::Buffer;
use crate::ulp::payload::{Payload, Read, Unreadable, require};

const VERSION: u32 = 1;

#[inline(always)]
pub fn may_be_header(captured: &[u8]) -> bool {
    matches!(captured, [_, _, _, _, 0, 0, 0, 1, ..])
}

/// Whether the private data of a CM request is that of RPC-over-RDMA.
pub fn is_offer(private: [u8; 8]) -> bool {
    private[..5] == [0xf6, 0xab, 0x0e, 0x18, 1]
}

/// Where the RPC message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Inline,
    InChunk,
    /// There is none: the server could not take the call.
    Error,
}

#[derive(Clone, Copy, Debug)]
pub struct Header<'a> {
    pub xid: u32,
    pub body: Body,
    /// The length of the read list, which the server fetches. `None` if it is empty, or its end was not captured.
    pub read_list_len: Option<u32>,
    /// Likewise for the write list, which the server fills. In a reply, it is what was filled.
    pub write_list_len: Option<u32>,
    /// What follows the lists.
    pub(super) rest: Read<Xdr<'a>>,
}

impl<'a> Header<'a> {
    /// Shows each segment of each list to `visit`, in their order.
    pub fn parse(payload: Payload<'a>, visit: impl FnMut(Buffer)) -> Result<Self, Unreadable> {
        require(payload.word(4)? == VERSION)?;
        let body = match payload.word(12)? {
            0 => Body::Inline,
            1 => Body::InChunk,
            4 => Body::Error,
            _ => return Err(Unreadable::Foreign),
        };
        let xdr = Xdr { payload, at: 16 };
        let mut header =
            Self { xid: payload.word(0)?, body, read_list_len: None, write_list_len: None, rest: Ok(xdr) };
        if body != Body::Error {
            header.rest = header.lists(xdr, visit);
        }
        require(!matches!(header.rest, Err(Unreadable::Foreign)))?;
        Ok(header)
    }

    pub(super) fn has_data_chunks(&self) -> bool {
        self.read_list_len.or(self.write_list_len).is_some()
    }

    pub(super) fn chunks_len(&self) -> u32 {
        self.read_list_len.or(self.write_list_len).unwrap_or(0)
    }

    fn lists(&mut self, mut xdr: Xdr<'a>, mut visit: impl FnMut(Buffer)) -> Read<Xdr<'a>> {
        let mut segments = |xdr: &mut Xdr<'_>, count: u32, sum: Option<u32>| {
            (0..count).try_fold(sum.unwrap_or(0), |sum, _| {
                let (key, len, address) = (xdr.word()?, xdr.word()?, xdr.long()?);
                visit(Buffer { address, key, len });
                Ok(sum.saturating_add(len))
            })
        };
        let mut len = None;
        while xdr.flag()? {
            // Its position in the message.
            xdr.skip(4);
            len = Some(segments(&mut xdr, 1, len)?);
        }
        self.read_list_len = len.take();
        while xdr.flag()? {
            let count = xdr.word()?;
            len = Some(segments(&mut xdr, count, len)?);
        }
        self.write_list_len = len;
        if xdr.flag()? {
            let count = xdr.word()?;
            segments(&mut xdr, count, None)?;
        }
        Ok(xdr)
    }
}
