//! Writes NVMe-oF capsules. Their fields are little-endian.

use rocetap_wire::ulp::nvme::{self, COMMAND_LEN, COMPLETION_LEN, Data};

use super::{BLOCK_LEN, pieces};
use crate::Message;
use crate::label::{Io, Part, Route};

pub(super) fn headers(io: &Io, part: Part, message: &Message) -> Vec<u8> {
    if part == Part::Completion {
        return completion(io.queue, io.command_id, io.status.unwrap_or(0)).into();
    }
    let data = match io.route {
        Route::NoData => Data::Keyed { address: 0, key: 0, len: 0 },
        Route::InCapsule => Data::InCapsule { len: io.bytes },
        _ if io.pieces > 1 => Data::Scattered { list_len: io.pieces * Data::DESCRIPTOR_LEN as u32 },
        _ => Data::Keyed { address: message.address, key: message.key, len: io.bytes },
    };
    let mut capsule = Vec::from(command(io.opcode, io.command_id, io.namespace, data));
    capsule[1] |= io.fused;
    if io.opcode == nvme::FABRICS {
        capsule[42..44].copy_from_slice(&io.queue.to_le_bytes());
    } else if io.op.is_none() {
        capsule[40..].fill(0);
    }
    if matches!(data, Data::Scattered { .. }) {
        capsule.extend(
            pieces(io, message).flat_map(|(address, key, len)| descriptor(Data::Keyed { address, key, len })),
        );
    }
    capsule
}

fn descriptor(data: Data) -> [u8; Data::DESCRIPTOR_LEN] {
    let (address, key, len, kind) = match data {
        Data::Keyed { address, key, len } => (address, key, len, 0x40),
        Data::InCapsule { len } => (0, 0, len, 0x01),
        Data::Scattered { list_len } => (0, 0, list_len, 0x31),
    };
    (u128::from(address) | u128::from(len) << 64 | u128::from(key) << 88 | kind << 120).to_le_bytes()
}

pub(crate) fn command(opcode: u8, id: u16, namespace: u32, data: Data) -> [u8; COMMAND_LEN] {
    let mut sqe = [0; COMMAND_LEN];
    sqe[..2].copy_from_slice(&[opcode, 0x40]);
    sqe[2..4].copy_from_slice(&id.to_le_bytes());
    sqe[4..8].copy_from_slice(&namespace.to_le_bytes());
    let (Data::Keyed { len, .. } | Data::InCapsule { len } | Data::Scattered { list_len: len }) = data;
    sqe[24..40].copy_from_slice(&descriptor(data));
    if matches!(opcode, nvme::READ | nvme::WRITE) && len >= BLOCK_LEN {
        sqe[40..48].copy_from_slice(&(u64::from(id) * 2048).to_le_bytes());
        sqe[48..50].copy_from_slice(&((len / BLOCK_LEN - 1) as u16).to_le_bytes());
    }
    sqe
}

/// `status` has the code type in its high byte and the code in its low.
pub(crate) fn completion(queue: u16, id: u16, status: u16) -> [u8; COMPLETION_LEN] {
    let mut cqe = [0; COMPLETION_LEN];
    cqe[10..12].copy_from_slice(&queue.to_le_bytes());
    cqe[12..14].copy_from_slice(&id.to_le_bytes());
    cqe[14..].copy_from_slice(&(status << 1).to_le_bytes());
    cqe
}
