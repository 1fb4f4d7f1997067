//! Recognises NFS over RDMA. A call is a command, and its reply the completion.

use rocetap_wire::ulp::Unreadable;
use rocetap_wire::ulp::nfs::{self, AMPLE_LEN, Access, Header, Operation, Reply};
use rocetap_wire::{Packet, cm};

use super::protocol::{Buffers, Capsule, Reading, StorageProtocol, Verdict};
use crate::{CommandKind, IoOp, IoOutcome};

#[derive(Clone, Copy, Default)]
pub struct Nfs;

impl StorageProtocol for Nfs {
    #[inline(always)]
    fn may_be_command(packet: &Packet<'_>) -> bool {
        nfs::may_be_header(packet.payload())
    }

    fn from_cm(service: cm::Service) -> Option<(Self, bool)> {
        let is_offered = service.private.is_some_and(nfs::is_offer);
        // The private data are optional.
        let is_usual =
            service.port()? == nfs::DEFAULT_PORT && service.private.is_none_or(|private| private == [0; 8]);
        (is_offered || is_usual).then_some((Self, true))
    }

    #[inline(never)]
    fn read_command(&mut self, packet: &Packet<'_>, is_confirmed: bool) -> Reading {
        let mut buffers = Buffers::new();
        let header = match Header::parse(packet.into(), |buffer| _ = buffers.try_push(buffer)) {
            Ok(header) => header,
            Err(why) if is_confirmed => return Reading::Unreadable(why.needing(AMPLE_LEN)),
            Err(_) => return Reading::FOREIGN,
        };
        let is_likely = is_confirmed || !buffers.is_empty();
        let call = match header.call() {
            Ok(Some(call)) if is_confirmed || call.is_surely_nfs => call,
            Ok(None) => return Reading::Aside,
            Ok(Some(nfs::Call { unread: Some(why), .. })) | Err(why) if is_likely => {
                return Reading::Unreadable(why.needing(AMPLE_LEN));
            }
            _ => return Reading::FOREIGN,
        };
        let (op, remote_bytes) = match call.operation.access() {
            Some(Access::Read) => (IoOp::Read, call.bytes),
            // The chunks may hold padding too.
            Some(Access::Write) => (IoOp::Write, header.read_list_len.map_or(0, |len| len.min(call.bytes))),
            Some(Access::Flush) => (IoOp::Flush, 0),
            None => (IoOp::Other, 0),
        };
        Reading::Command(Capsule {
            tag: header.xid.into(),
            kind: CommandKind::Nfs(call.operation),
            op,
            namespace: 0,
            bytes: call.bytes,
            remote_bytes,
            buffers,
            unread: call.unread.map(|why| why.needing(AMPLE_LEN)),
        })
    }

    #[inline(never)]
    fn completed_tag(packet: &Packet<'_>) -> Option<u64> {
        Header::parse(packet.into(), |_| ()).ok().filter(Header::is_reply).map(|header| header.xid.into())
    }

    #[inline(never)]
    fn read_verdict(packet: &Packet<'_>, command: &Capsule) -> Option<Verdict> {
        let header = Header::parse(packet.into(), |_| ()).ok()?;
        let verdict = verdict(header.reply(operation(command))?, command);
        let is_served = command.op == IoOp::Read && verdict.outcome == IoOutcome::Completed { status: 0 };
        Some(Verdict { holds_data: is_served && header.write_list_len.is_none(), ..verdict })
    }

    #[inline(never)]
    fn read_written_verdict(packet: &Packet<'_>, command: &Capsule) -> Option<Verdict> {
        Reply::in_chunk(packet.into(), command.tag as u32, operation(command))
            .map(|reply| verdict(reply, command))
    }
}

fn operation(command: &Capsule) -> Operation {
    if let CommandKind::Nfs(operation) = command.kind { operation } else { Operation::Unknown }
}

fn verdict(reply: Reply, command: &Capsule) -> Verdict {
    let outcome = reply.status.map_or(IoOutcome::Answered, |status| IoOutcome::Completed { status });
    let (bytes, uncounted) = match (command.op, reply.bytes) {
        _ if reply.status.is_ok_and(|status| status != 0) => (command.bytes, None),
        // A hole can reach beyond what was asked for.
        (IoOp::Read, Ok(bytes)) if command.unread.is_none() => (bytes.min(command.bytes), None),
        (_, Ok(bytes)) => (bytes, None),
        // Any read may have met the end of its file.
        (IoOp::Read, Err(why)) => (0, Some(why)),
        _ => (command.bytes, None),
    };
    // A call that cannot be read has been counted, and another program's is no concern.
    let unread = uncounted.or(reply.status.err().filter(|&why| why != Unreadable::Foreign));
    Verdict { outcome, bytes, holds_data: false, unread: unread.map(|why| why.needing(AMPLE_LEN)) }
}
