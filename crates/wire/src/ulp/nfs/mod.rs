//! NFS versions 3 and 4 over RDMA: the transport's header, RPC's, and as much of NFS as says what is done.

mod compound;
mod meaning;
mod transport;
mod xdr;

pub use self::meaning::{Access, Operation};
use self::meaning::{RPC_DENIED, RPC_FAILURE, TRANSPORT_FAILURE};
pub use self::transport::{Body, Header, is_offer, may_be_header};
use self::xdr::Xdr;
use super::payload::{Payload, Read, Unreadable, require};

pub const DEFAULT_PORT: u16 = 20049;
/// Holds a call up to its count, with the usual credentials and a handle of 128 bytes.
pub const AMPLE_LEN: u16 = 392;

const PROGRAM: u32 = 100_003;
const CALL: u32 = 0;
const REPLY: u32 = 1;
const RPC_VERSION: u32 = 2;
const ATTRIBUTES_LEN: u32 = 84;

/// A call's end before its credentials, and a reply's behind its status.
pub(super) fn headers_len(payload: Payload<'_>) -> Option<usize> {
    let header = Header::parse(payload, |_| ()).ok()?;
    let mut xdr = header.rest.ok()?;
    match header.body {
        Body::InChunk => (xdr.at == payload.len.into()).then_some(xdr.at),
        Body::Error => (payload.len <= 28).then_some(xdr.at + 4),
        Body::Inline if direction(&mut xdr, header.xid).ok()? == CALL => Some(xdr.at + 16),
        Body::Inline => {
            Some(if rpc_status(&mut xdr) == Ok(0) { xdr.at + 4 } else { xdr.at.min(payload.captured.len()) })
        }
    }
}

/// The xid is there twice, which nothing else does by chance.
fn direction(xdr: &mut Xdr<'_>, xid: u32) -> Read<u32> {
    require(xdr.word()? == xid)?;
    xdr.flag().map(u32::from)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub operation: Operation,
    /// What a READ or a WRITE asks for.
    pub bytes: u32,
    /// It names the NFS program or, where that was cut off, is a call with chunks of data.
    pub is_surely_nfs: bool,
    /// Why the operation or its size is only what the chunks suggest.
    pub unread: Option<Unreadable>,
}

impl Header<'_> {
    /// Callbacks go the other way with xids of their own, and have no chunks.
    pub fn is_reply(&self) -> bool {
        match self.rest.and_then(|mut xdr| direction(&mut xdr, self.xid)) {
            _ if self.body != Body::Inline => true,
            Ok(direction) => direction == REPLY,
            Err(why) => why != Unreadable::Foreign && self.has_data_chunks(),
        }
    }

    /// For a client's message. `None` if it answers a callback.
    pub fn call(&self) -> Result<Option<Call>, Unreadable> {
        let mut call = Call { operation: Operation::Unknown, bytes: 0, is_surely_nfs: false, unread: None };
        match self.body {
            Body::Error => return Ok(None),
            Body::InChunk => return Ok(Some(Call { unread: Some(Unreadable::Foreign), ..call })),
            Body::Inline => {}
        }
        let mut xdr = self.rest?;
        match direction(&mut xdr, self.xid) {
            Ok(REPLY) => return Ok(None),
            Ok(_) => call.is_surely_nfs = self.has_data_chunks(),
            Err(Unreadable::Cut { .. }) if self.has_data_chunks() => {}
            Err(why) => return Err(why),
        }
        call.unread = direction(&mut self.rest?, self.xid).and_then(|_| self.read_call(xdr, &mut call)).err();
        if call.unread.is_some() {
            call.bytes = self.chunks_len();
            if call.operation == Operation::Unknown && self.has_data_chunks() {
                call.operation = Operation::ByChunks { is_write: self.read_list_len.is_some() };
            }
        }
        Ok(Some(call))
    }

    fn read_call(&self, mut xdr: Xdr<'_>, call: &mut Call) -> Read<()> {
        let (rpc_version, program) = (xdr.word()?, xdr.word()?);
        call.is_surely_nfs = (rpc_version, program) == (RPC_VERSION, PROGRAM);
        if !call.is_surely_nfs {
            // The program for ACLs shares the connection.
            return Ok(());
        }
        let (version, procedure) = (xdr.word()?, xdr.word()?);
        call.operation = match (version, procedure) {
            (_, 0) => Operation::Null,
            (3, 1..=21) => Operation::V3(procedure as u8),
            (4, 1) => Operation::Unknown,
            _ => return Err(Unreadable::Foreign),
        };
        if call.operation == Operation::Null {
            return Ok(());
        }
        if is_wrapped(&mut xdr)? {
            call.operation = Operation::Unknown;
            return Err(Unreadable::Foreign);
        }
        if version == 4 {
            (call.operation, call.bytes) = compound::arguments(xdr, self)?;
        } else if matches!(call.operation.access(), Some(Access::Read | Access::Write)) {
            // The handle and the offset.
            xdr.skip_counted(1)?;
            xdr.skip(8);
            call.bytes = xdr.word()?;
        }
        Ok(())
    }

    /// For a server's message, of which [`Self::is_reply`] holds. `None` if it was written to the reply chunk.
    pub fn reply(&self, operation: Operation) -> Option<Reply> {
        let reply = match self.body {
            Body::InChunk => return None,
            Body::Inline => self
                .rest
                .and_then(|xdr| Reply::parse(xdr, self.xid, operation, self.write_list_len.is_none())),
            Body::Error => self
                .rest
                .and_then(|mut xdr| xdr.word())
                .map(|code| Reply::failure(TRANSPORT_FAILURE | u16::from(code as u8))),
        };
        let reply = reply.unwrap_or_else(|why| Reply { status: Err(why), bytes: Err(why) });
        Some(Reply { bytes: reply.bytes.or_else(|why| self.write_list_len.ok_or(why)), ..reply })
    }
}

/// Passes the credential and the verifier. Kerberos wraps the rest to give integrity or privacy.
fn is_wrapped(xdr: &mut Xdr<'_>) -> Read<bool> {
    const RPCSEC_GSS: u32 = 6;
    const AUTHENTICATION_ALONE: u32 = 1;
    if xdr.word()? == RPCSEC_GSS && xdr.payload.word(xdr.at + 16)? != AUTHENTICATION_ALONE {
        return Ok(true);
    }
    xdr.skip_counted(1)?;
    xdr.skip(4);
    xdr.skip_counted(1).map(|()| false)
}

/// 0 if the server ran the procedure.
fn rpc_status(xdr: &mut Xdr<'_>) -> Read<u16> {
    let is_denied = xdr.flag()?;
    if is_denied {
        let is_unauthenticated = xdr.flag()?;
        return Ok(RPC_DENIED | if is_unauthenticated { u16::from(xdr.word()? as u8) } else { 0 });
    }
    xdr.skip(4);
    xdr.skip_counted(1)?;
    xdr.word().map(|code| if code == 0 { 0 } else { RPC_FAILURE | u16::from(code as u8) })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    /// NFS's own, or from 0xfd00 on that of a layer under it.
    pub status: Result<u16, Unreadable>,
    /// What a READ or a WRITE moved.
    pub bytes: Result<u32, Unreadable>,
}

impl Reply {
    fn failure(status: u16) -> Self {
        Self { status: Ok(status), bytes: Ok(0) }
    }

    /// For an RDMA WRITE, which may be the start of a reply chunk.
    pub fn in_chunk(payload: Payload<'_>, xid: u32, operation: Operation) -> Option<Self> {
        let xdr = Xdr { payload, at: 0 };
        (payload.word(0) == Ok(xid)).then(|| {
            Self::parse(xdr, xid, operation, true)
                .unwrap_or_else(|why| Self { status: Err(why), bytes: Err(why) })
        })
    }

    fn parse(mut xdr: Xdr<'_>, xid: u32, operation: Operation, has_inline_data: bool) -> Read<Self> {
        require(direction(&mut xdr, xid)? == REPLY)?;
        let status = match (rpc_status(&mut xdr)?, operation) {
            (0, Operation::Null) => 0,
            (0, Operation::Unknown) => return Err(Unreadable::Foreign),
            (0, _) => u16::try_from(xdr.word()?).map_err(|_| Unreadable::Foreign)?,
            (status, _) => status,
        };
        let bytes = match (operation, operation.access()) {
            _ if status != 0 => return Ok(Self::failure(status)),
            (_, None | Some(Access::Flush)) => Ok(0),
            (Operation::V4(_), _) => compound::results(xdr, has_inline_data),
            (Operation::V3(_), access) => v3_count(xdr, access == Some(Access::Write)),
            _ => Err(Unreadable::Foreign),
        };
        Ok(Self { status: Ok(0), bytes })
    }
}

fn v3_count(mut xdr: Xdr<'_>, is_write: bool) -> Read<u32> {
    const EARLIER_ATTRIBUTES_LEN: u32 = 24;
    if is_write {
        xdr.skip_optional(EARLIER_ATTRIBUTES_LEN)?;
    }
    xdr.skip_optional(ATTRIBUTES_LEN)?;
    xdr.word()
}
