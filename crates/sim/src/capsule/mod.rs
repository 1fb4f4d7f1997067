//! Writes what the storage protocols put in their SENDs and CM requests.

mod nfs;
pub(crate) mod nvme;
mod scsi;

use crate::label::Io;
use crate::{Message, Protocol, Queue};

const BLOCK_LEN: u32 = 512;

/// All of a SEND but its data.
pub(crate) fn headers(message: &Message) -> Vec<u8> {
    let Some((io, part)) = &message.io else { return Vec::new() };
    let write = match io.protocol {
        Protocol::Nvme => nvme::headers,
        Protocol::Iser => scsi::iser_headers,
        Protocol::Srp => scsi::srp_headers,
        Protocol::Nfs3 | Protocol::Nfs4 => nfs::headers,
    };
    write(io, *part, message)
}

/// The port that the target listens on, and the private data of a request to it.
pub(crate) fn service(queue: &Queue) -> (u16, Vec<u8>) {
    match queue.protocol {
        Protocol::Nvme => (4420, [[0, 0], queue.queue.to_le_bytes(), [0, 4], [0xff, 3]].concat()),
        Protocol::Iser => (3260, vec![0x80]),
        Protocol::Srp => (5555, words(&[0, 0, 0x0006_0000, 8260])),
        Protocol::Nfs3 | Protocol::Nfs4 => (20049, words(&[0xf6ab_0e18, 0x0101_0303])),
    }
}

/// The address, key and length of each piece of a command's memory.
fn pieces(io: &Io, &Message { address, key, .. }: &Message) -> impl Iterator<Item = (u64, u32, u32)> {
    (0..io.pieces).map(move |piece| {
        let offset = piece * io.piece_bytes();
        (address + u64::from(offset), key ^ piece << 28, io.piece_bytes().min(io.bytes - offset))
    })
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn halves(long: u64) -> [u32; 2] {
    [(long >> 32) as u32, long as u32]
}
