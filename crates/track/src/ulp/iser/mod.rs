//! Recognises iSER, and follows its logins and pings as commands too.

use rocetap_wire::ulp::Unreadable;
use rocetap_wire::ulp::iser::{self, AMPLE_LEN, Command, Request, Response};
use rocetap_wire::ulp::scsi::Operation;
use rocetap_wire::{Packet, cm};

use super::protocol::{Capsule, Reading, StorageProtocol, Verdict};
use super::scsi::{self, SMALLEST_BLOCK};
use crate::{CommandKind, IoOp};

#[derive(Clone, Copy, Default)]
pub struct Iser;

impl StorageProtocol for Iser {
    #[inline(always)]
    fn may_be_command(packet: &Packet<'_>) -> bool {
        iser::may_be_pdu(packet.payload())
    }

    /// Its private data are nearly all zeros, which on another port say nothing.
    fn from_cm(service: cm::Service) -> Option<(Self, bool)> {
        (service.port()? == iser::DEFAULT_PORT && service.private.is_none_or(iser::is_offer))
            .then_some((Self, true))
    }

    #[inline(never)]
    fn read_command(&mut self, packet: &Packet<'_>, is_confirmed: bool) -> Reading {
        match Request::parse(packet.into()) {
            Ok(Request::Command(command)) => match capsule(&command) {
                capsule if is_confirmed || capsule.op != IoOp::Other => Reading::Command(capsule),
                _ => Reading::FOREIGN,
            },
            Ok(Request::Session { tag, operation }) if is_confirmed || operation == Operation::Login => {
                Reading::Command(scsi::without_data(tag.into(), CommandKind::Iser(operation), 0))
            }
            Ok(Request::Data { tag, len }) => Reading::Data { tag: tag.into(), bytes: len },
            Ok(Request::Session { .. } | Request::Unanswered) => Reading::Aside,
            // Until the opcode has been checked, too much looks like it.
            Err(Unreadable::Cut { needed: ..=36 }) if !is_confirmed => Reading::FOREIGN,
            Err(why) => Reading::Unreadable(why.needing(AMPLE_LEN)),
        }
    }

    #[inline(never)]
    fn completed_tag(packet: &Packet<'_>) -> Option<u64> {
        Response::parse(packet.into()).ok().map(|response| response.tag.into())
    }

    #[inline(never)]
    fn read_verdict(packet: &Packet<'_>, command: &Capsule) -> Option<Verdict> {
        Some(scsi::verdict(Response::parse(packet.into()).ok()?.ending, command, AMPLE_LEN))
    }
}

fn capsule(command: &Command) -> Capsule {
    let Command { reads, writes, len, .. } = *command;
    let op = match command.opcode {
        Ok(opcode) => scsi::op(opcode, reads, writes),
        // Without the CDB, whole blocks one way are the best sign of an I/O.
        Err(_) if reads == writes || len == 0 || !len.is_multiple_of(SMALLEST_BLOCK) => IoOp::Other,
        Err(_) if reads => IoOp::Read,
        Err(_) => IoOp::Write,
    };
    Capsule {
        tag: command.tag.into(),
        kind: CommandKind::Iser(command.opcode.map_or(Operation::Unknown, Operation::Command)),
        op,
        namespace: command.lun,
        bytes: len,
        remote_bytes: len.saturating_sub(command.immediate_len),
        buffers: command.buffer.into_iter().collect(),
        unread: command.opcode.err().map(|why| why.needing(AMPLE_LEN)),
    }
}
