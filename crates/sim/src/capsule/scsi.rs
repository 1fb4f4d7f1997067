//! Writes SCSI commands and their ends, as iSER and SRP carry them.

use super::{BLOCK_LEN, halves, pieces, words};
use crate::label::{Io, Part, Route};
use crate::{IoOp, Message};

const SENSE_LEN: u32 = 18;

/// READ (16), WRITE (16) or SYNCHRONIZE CACHE (16).
fn cdb(io: &Io) -> [u32; 4] {
    let opcode = match io.op {
        Some(IoOp::Read) => 0x88,
        Some(IoOp::Write) => 0x8a,
        _ => 0x91,
    };
    [opcode << 24, 0, 0, (io.bytes / BLOCK_LEN) << 16]
}

/// SCSI's status, and the sense data of one that is not good.
fn ending(io: &Io) -> (u32, Vec<u8>) {
    let [key, status] = io.status.unwrap_or(0).to_be_bytes();
    let mut sense = vec![0x70, 0, key, 0, 0, 0, 0, 10];
    sense.resize(if status == 0 { 0 } else { SENSE_LEN as usize }, 0);
    (status.into(), sense)
}

pub(super) fn iser_headers(io: &Io, part: Part, message: &Message) -> Vec<u8> {
    let skipped = if io.names_whole_buffer { 0 } else { io.unasked_bytes().into() };
    let (tag, lun, [high, low]) =
        (io.command_id.into(), io.namespace << 16, halves(message.address + skipped));
    let iser = match (part, io.route) {
        (Part::Command, Route::Fetched) => [0x1800_0000, message.key, high, low, 0, 0, 0],
        (Part::Command, Route::ToHost) => [0x1400_0000, 0, 0, 0, message.key, high, low],
        _ => [0x1000_0000, 0, 0, 0, 0, 0, 0],
    };
    let iscsi = match part {
        Part::Command => {
            let direction = match io.op {
                Some(IoOp::Read) => 0x40,
                Some(IoOp::Write) => 0x20,
                _ => 0,
            };
            let flags = u32::from(io.unsolicited_bytes == 0) << 7 | direction | 1;
            let serial = io.serial as u32;
            [
                words(&[0x01 << 24 | flags << 16, io.immediate_bytes, lun, 0, tag, io.bytes, serial, 0]),
                words(&cdb(io)),
            ]
            .concat()
        }
        Part::Unsolicited { offset, bytes } => {
            let is_final = u32::from(offset + bytes == io.unasked_bytes());
            words(&[0x05 << 24 | is_final << 23, bytes, lun, 0, tag, u32::MAX, 0, 0, 0, 0, offset, 0])
        }
        _ => {
            let (status, sense) = ending(io);
            let data = if sense.is_empty() { sense } else { [vec![0, SENSE_LEN as u8], sense].concat() };
            [words(&[0x2180_0000 | status, data.len() as u32, 0, 0, tag, 0, 0, 0, 0, 0, 0, 0]), data].concat()
        }
    };
    [words(&iser), iscsi].concat()
}

pub(super) fn srp_headers(io: &Io, part: Part, message: &Message) -> Vec<u8> {
    let tag = io.command_id.into();
    if part == Part::Completion {
        let (status, sense) = ending(io);
        let flags = u32::from(!sense.is_empty()) << 9;
        return [words(&[0xc100_0000, 1, 0, tag, flags | status, 0, 0, sense.len() as u32, 0]), sense]
            .concat();
    }
    let descriptors =
        pieces(io, message).flat_map(|(address, key, len)| [&halves(address)[..], &[key, len]].concat());
    let (format, count, data) = match io.route {
        Route::NoData => (0, 0, Vec::new()),
        Route::InCapsule => (3, 0, vec![io.bytes, 0, 0, 0, 0]),
        _ if io.pieces == 1 => (1, 0, descriptors.collect()),
        _ => (
            2,
            io.pieces,
            [0, 0x1000, 0x77, 16 * io.pieces, io.bytes].into_iter().chain(descriptors).collect(),
        ),
    };
    let formats = if io.op == Some(IoOp::Write) { format << 20 | count << 8 } else { format << 16 | count };
    [words(&[0x0200_0000, formats, 0, tag, 0, io.namespace << 16, 0, 0]), words(&cdb(io)), words(&data)]
        .concat()
}
