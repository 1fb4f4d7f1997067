//! Writes NVMe-oF capsules. Their fields are little-endian.

use rocetap_wire::ulp::nvme::{self, COMMAND_LEN, COMPLETION_LEN, Data};

const BLOCK_LEN: u32 = 512;

pub(crate) fn descriptor(data: Data) -> [u8; Data::DESCRIPTOR_LEN] {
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
