//! Recognises NVMe over RDMA, and tells admin queues from I/O queues, whose opcodes overlap.

use rocetap_wire::ulp::Unreadable;
use rocetap_wire::ulp::nvme::{self, COMMAND_LEN, COMMAND_PREFIX_LEN, COMPLETION_LEN, Data, Operation};
use rocetap_wire::{Packet, cm};

use super::protocol::{Buffer, Buffers, Capsule, Reading, StorageProtocol, Verdict};
use crate::{CommandKind, IoOp, IoOutcome};

const IDENTIFY: u8 = 0x06;
const KEEP_ALIVE: u8 = 0x18;
const SMALLEST_BLOCK: u32 = 512;
/// This path to the namespace is lost, inaccessible or in transition.
const ANA_STATUSES: std::ops::RangeInclusive<u16> = 0x0301..=0x0303;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Queue {
    #[default]
    Unknown,
    Admin,
    Io,
}

impl Queue {
    fn numbered(id: u16) -> Self {
        if id == 0 { Self::Admin } else { Self::Io }
    }
}

impl StorageProtocol for Queue {
    #[inline(always)]
    fn may_be_command(packet: &Packet<'_>) -> bool {
        usize::from(packet.payload_len) >= COMMAND_LEN
            && packet.payload().get(1).is_none_or(|&flags| nvme::uses_sgl(flags))
    }

    fn from_cm(service: cm::Service) -> Option<(Self, bool)> {
        let (port, private) = (service.port(), service.private);
        let queue = private.and_then(nvme::requested_queue).map(Self::numbered);
        match (port? == nvme::DEFAULT_PORT, queue) {
            (is_default_port, Some(queue)) => Some((queue, is_default_port)),
            (true, None) if private.is_none() => Some((Self::Unknown, true)),
            _ => None,
        }
    }

    /// Also learns what kind of queue this is.
    #[inline(always)]
    fn read_command(&mut self, packet: &Packet<'_>, is_confirmed: bool) -> Reading {
        if !Self::may_be_command(packet) {
            return Reading::FOREIGN;
        }
        let payload = packet.payload();
        if payload.len() < COMMAND_PREFIX_LEN {
            let begins_like_io = payload.len() >= 8
                && payload[0] <= nvme::READ
                && (payload[4] != 0 && payload[6..8] == [0, 0]);
            return match is_confirmed || begins_like_io {
                true => Reading::Unreadable(Unreadable::Cut { needed: COMMAND_LEN as u16 }),
                false => Reading::FOREIGN,
            };
        }
        let Some(command) = nvme::Command::parse(payload).filter(|command| fills(command, packet)) else {
            return Reading::FOREIGN;
        };
        let mut buffers = Buffers::new();
        let bytes = match command.data {
            Data::Keyed { address, key, len } => {
                buffers.extend((len > 0).then_some(Buffer { address, key, len }));
                len
            }
            Data::InCapsule { len } => len,
            Data::Scattered { list_len } => match gather(payload, list_len, &mut buffers) {
                Ok(len) => len,
                Err(why) => return Reading::Unreadable(why),
            },
        };
        if *self == Self::Unknown {
            *self = match command.connects_queue() {
                Some(id) => Self::numbered(id),
                None if matches!(command.opcode, IDENTIFY | KEEP_ALIVE) => Self::Admin,
                None if is_surely_io(&command, bytes) => Self::Io,
                None if is_confirmed => Self::Unknown,
                None => return Reading::FOREIGN,
            };
        }
        let (op, operation) = match (*self, command.opcode) {
            (Self::Io, opcode @ nvme::READ) => (IoOp::Read, Operation::Io(opcode)),
            (Self::Io, opcode @ nvme::WRITE) => (IoOp::Write, Operation::Io(opcode)),
            (Self::Io, opcode @ nvme::FLUSH) => (IoOp::Flush, Operation::Io(opcode)),
            (_, nvme::FABRICS) => (IoOp::Other, Operation::Fabrics(command.namespace as u8)),
            (Self::Io, opcode) => (IoOp::Other, Operation::Io(opcode)),
            (Self::Admin, opcode) => (IoOp::Other, Operation::Admin(opcode)),
            (Self::Unknown, opcode) => (IoOp::Other, Operation::Unknown(opcode)),
        };
        let namespace = if command.opcode == nvme::FABRICS { 0 } else { command.namespace };
        let (tag, kind) = (command.id.into(), CommandKind::Nvme(operation));
        let remote_bytes = if buffers.is_empty() { 0 } else { bytes };
        Reading::Command(Capsule { tag, kind, op, namespace, bytes, remote_bytes, buffers, unread: None })
    }

    #[inline(always)]
    fn completed_tag(packet: &Packet<'_>) -> Option<u64> {
        let is_whole = packet.opcode().is_last() && usize::from(packet.payload_len) == COMPLETION_LEN;
        is_whole.then(|| completion_in(packet))?.map(|completion| completion.command_id.into())
    }

    #[inline(always)]
    fn read_verdict(packet: &Packet<'_>, command: &Capsule) -> Option<Verdict> {
        let outcome = match completion_in(packet)?.status {
            status if ANA_STATUSES.contains(&status) => IoOutcome::FailedOver { status },
            status => IoOutcome::Completed { status },
        };
        Some(Verdict::of(outcome, command))
    }
}

/// For a SEND whose length is a completion's.
#[inline(always)]
fn completion_in(packet: &Packet<'_>) -> Option<nvme::Completion> {
    nvme::Completion::parse(packet.after_bth().get(packet.opcode().extension_len()..)?)
}

/// Whether the SEND is as long as the command says that it should be.
fn fills(command: &nvme::Command, packet: &Packet<'_>) -> bool {
    let stated = match command.data {
        Data::InCapsule { len } | Data::Scattered { list_len: len } => u64::from(len),
        Data::Keyed { .. } => 0,
    };
    let carried = u64::from(packet.payload_len) - COMMAND_LEN as u64;
    if packet.opcode().is_last() { carried == stated } else { carried < stated }
}

/// Reads the descriptors that follow a command, and gives the length of their data.
#[inline(never)]
fn gather(payload: &[u8], list_len: u32, buffers: &mut Buffers) -> Result<u32, Unreadable> {
    let payload_needed = COMMAND_LEN + list_len as usize;
    let list =
        payload.get(COMMAND_LEN..payload_needed).ok_or(Unreadable::Cut { needed: payload_needed as u16 })?;
    list.as_chunks().0.iter().try_fold(0_u32, |bytes, descriptor| {
        let Some(Data::Keyed { address, key, len }) = Data::parse(descriptor) else {
            return Err(Unreadable::Foreign);
        };
        _ = buffers.try_push(Buffer { address, key, len });
        Ok(bytes.saturating_add(len))
    })
}

fn is_surely_io(command: &nvme::Command, len: u32) -> bool {
    let whole_blocks = match command.blocks() {
        Some(blocks) => len.is_multiple_of(blocks) && len / blocks >= SMALLEST_BLOCK,
        None => len > 0 && len.is_multiple_of(SMALLEST_BLOCK),
    };
    let names_one_namespace = !matches!(command.namespace, 0 | u32::MAX);
    match command.opcode {
        nvme::FLUSH => len == 0 && command.namespace != 0,
        nvme::WRITE_ZEROES => len == 0 && names_one_namespace,
        nvme::WRITE | nvme::COMPARE => names_one_namespace && whole_blocks,
        // On an admin queue this opcode is Get Log Page.
        nvme::READ => names_one_namespace && whole_blocks && command.log_page_len() != Some(len),
        _ => false,
    }
}
