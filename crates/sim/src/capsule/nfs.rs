//! Writes NFS calls and replies behind the header of RPC-over-RDMA.

use super::{halves, pieces, words};
use crate::label::{Io, Part, Route};
use crate::{IoOp, Message, Protocol};

const NFS: u32 = 100_003;
const CALLBACKS: u32 = 0x4000_0000;
const SEQUENCE: u32 = 53;
const PUTFH: u32 = 22;
const HANDLE: [u32; 5] = [16, 0x0100_0101, 0, 12, 0xf11e];
/// AUTH_SYS for root, and an empty verifier.
const CREDENTIALS: [u32; 9] = [1, 20, 0, 0, 0, 0, 0, 0, 0];
const FILE_SYNC: u32 = 2;

pub(super) fn headers(io: &Io, part: Part, message: &Message) -> Vec<u8> {
    let xid = io.command_id.into();
    let call =
        |program, version, procedure| [&[xid, 0, 2, program, version, procedure][..], &CREDENTIALS].concat();
    let reply = vec![xid, 1, 0, 0, 0, 0];
    let rpc = match (part, io.protocol) {
        (Part::Callback, _) => call(CALLBACKS, 1, 0),
        (Part::CallbackReply, _) => reply,
        (Part::Command, Protocol::Nfs3) => {
            [call(NFS, 3, numbers(io).0), HANDLE.into(), v3_arguments(io)].concat()
        }
        (Part::Command, _) => [call(NFS, 4, 1), v4_arguments(io)].concat(),
        (_, Protocol::Nfs3) => [reply, v3_results(io)].concat(),
        _ => [reply, v4_results(io)].concat(),
    };
    words(&[vec![xid, 1, 128, 0], lists(io, part, message, 4 * rpc.len() as u32), rpc].concat())
}

fn lists(io: &Io, part: Part, message: &Message, position: u32) -> Vec<u32> {
    let is_filled = part == Part::Command || io.status == Some(0);
    let segments = pieces(io, message)
        .map(|(address, key, len)| [[key, len * u32::from(is_filled)], halves(address)].concat());
    match (part, io.route) {
        (Part::Command, Route::Fetched) => {
            segments.flat_map(|segment| [vec![1, position], segment].concat()).chain([0; 3]).collect()
        }
        (Part::Command | Part::Completion, Route::ToHost) => {
            [0, 1, io.pieces].into_iter().chain(segments.flatten()).chain([0; 2]).collect()
        }
        _ => vec![0; 3],
    }
}

/// Version 3's procedure, and version 4's operation.
fn numbers(io: &Io) -> (u32, u32) {
    match io.op {
        Some(IoOp::Read) => (6, 25),
        Some(IoOp::Write) => (7, 38),
        _ => (21, 5),
    }
}

fn v3_arguments(io: &Io) -> Vec<u32> {
    match io.op {
        Some(IoOp::Write) => vec![0, 0, io.bytes, FILE_SYNC, io.bytes],
        _ => vec![0, 0, io.bytes],
    }
}

fn v3_results(io: &Io) -> Vec<u32> {
    match (io.status.unwrap_or(0).into(), io.op) {
        (0, Some(IoOp::Read)) => [&[0, 1][..], &[0; 21], &[io.bytes, 0, io.bytes]].concat(),
        (0, Some(IoOp::Write)) => vec![0, 0, 0, io.bytes, FILE_SYNC, 0, 0],
        (0, _) => vec![0; 5],
        (status, Some(IoOp::Read)) => vec![status, 0],
        (status, _) => vec![status, 0, 0],
    }
}

fn v4_arguments(io: &Io) -> Vec<u32> {
    let own = match io.op {
        Some(IoOp::Read) => vec![0, 0, 0, 0, 0, 0, io.bytes],
        Some(IoOp::Write) => vec![0, 0, 0, 0, 0, 0, FILE_SYNC, io.bytes],
        _ => vec![0; 3],
    };
    [&[0, 1, 3, SEQUENCE][..], &[0; 8], &[PUTFH], &HANDLE, &[numbers(io).1], &own].concat()
}

fn v4_results(io: &Io) -> Vec<u32> {
    let status = io.status.unwrap_or(0).into();
    let own = match io.op {
        _ if status != 0 => Vec::new(),
        Some(IoOp::Read) => vec![0, io.bytes],
        Some(IoOp::Write) => vec![io.bytes, FILE_SYNC, 0, 0],
        _ => vec![0; 2],
    };
    [&[status, 0, 3, SEQUENCE, 0][..], &[0; 9], &[PUTFH, 0, numbers(io).1, status], &own].concat()
}
