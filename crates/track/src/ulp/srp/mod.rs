//! Recognises SRP.

use rocetap_wire::ulp::scsi::Operation;
use rocetap_wire::ulp::srp::{self, AMPLE_LEN, Command, Data, Request, Response};
use rocetap_wire::ulp::{Payload, Unreadable};
use rocetap_wire::{Packet, cm};

use super::protocol::{Buffers, Capsule, Reading, StorageProtocol, Verdict};
use super::scsi::{self, SMALLEST_BLOCK};
use crate::{CommandKind, IoOp};

#[derive(Clone, Copy, Default)]
pub struct Srp;

impl StorageProtocol for Srp {
    #[inline(always)]
    fn may_be_command(packet: &Packet<'_>) -> bool {
        srp::may_be_request(packet.payload())
    }

    fn from_cm(service: cm::Service) -> Option<(Self, bool)> {
        srp::is_login(&service).then_some((Self, true))
    }

    #[inline(never)]
    fn read_command(&mut self, packet: &Packet<'_>, is_confirmed: bool) -> Reading {
        match Request::parse(packet.into()) {
            Ok(Request::Command(command)) if is_confirmed || is_surely_io(&command) => {
                Reading::Command(capsule(&command, packet.into()))
            }
            Ok(Request::TaskManagement { tag, lun }) if is_confirmed => {
                Reading::Command(scsi::without_data(tag, CommandKind::Srp(Operation::TaskManagement), lun))
            }
            Err(why @ Unreadable::Cut { .. }) if is_confirmed || srp::begins_like_io(packet.into()) => {
                Reading::Unreadable(why.needing(AMPLE_LEN))
            }
            _ => Reading::FOREIGN,
        }
    }

    #[inline(never)]
    fn completed_tag(packet: &Packet<'_>) -> Option<u64> {
        Response::parse(packet.into()).ok().map(|response| response.tag)
    }

    #[inline(never)]
    fn read_verdict(packet: &Packet<'_>, command: &Capsule) -> Option<Verdict> {
        Some(scsi::verdict(Response::parse(packet.into()).ok()?.ending, command, AMPLE_LEN))
    }
}

/// A 2 and then zeros is a valid command, and also what any program might send.
fn is_surely_io(command: &Command) -> bool {
    command.has_exact_len
        && command.len.is_multiple_of(SMALLEST_BLOCK)
        && scsi::op(command.opcode, command.reads, command.writes) != IoOp::Other
}

fn capsule(command: &Command, payload: Payload<'_>) -> Capsule {
    let mut buffers = Buffers::new();
    let described = command
        .buffers(payload)
        .take(buffers.capacity())
        .try_for_each(|buffer| buffer.map(|it| buffers.push(it)));
    Capsule {
        tag: command.tag,
        kind: CommandKind::Srp(Operation::Command(command.opcode)),
        op: scsi::op(command.opcode, command.reads, command.writes),
        namespace: command.lun,
        bytes: command.len,
        remote_bytes: if command.data == Data::Immediate { 0 } else { command.len },
        buffers,
        unread: described.err().map(|why| why.needing(AMPLE_LEN)),
    }
}
