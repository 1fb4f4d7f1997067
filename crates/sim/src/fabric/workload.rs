//! What the two ends of a connection post.

use std::ops::RangeInclusive;

use rocetap_wire::Nak;
use serde::Serialize;

use super::US;
use crate::Op;

#[derive(Clone, Debug)]
pub enum Workload {
    /// What the active and the passive end post.
    Verbs([Option<Verbs>; 2]),
    Storage(Queue),
}

impl From<Verbs> for Workload {
    fn from(verbs: Verbs) -> Self {
        Self::Verbs([Some(verbs), None])
    }
}

impl From<Queue> for Workload {
    fn from(queue: Queue) -> Self {
        Self::Storage(queue)
    }
}

#[derive(Clone, Debug)]
pub struct Verbs {
    pub messages: u64,
    /// Each message takes one of these at random.
    pub ops: Vec<Op>,
    pub bytes: RangeInclusive<u32>,
    /// Messages posted at once, up to 1,024.
    pub depth: u32,
    /// From one message's completion to the posting of the next.
    pub think_ns: RangeInclusive<u64>,
    /// Thinking begins only at the next multiple of this time, as in the steps of a training job.
    pub step_ns: Option<u64>,
    /// The share of messages that carry an immediate value or an invalidation.
    pub immediates: f64,
    /// The message, counted from 0, that the responder refuses with a fatal NAK.
    pub refused: Option<(u64, Nak)>,
    /// Post the next message when one arrives on that connection, as a ring does, not on completion.
    pub follows: Option<usize>,
}

impl Verbs {
    pub fn new(op: Op, messages: u64, bytes: u32) -> Self {
        Self {
            messages,
            ops: vec![op],
            bytes: bytes..=bytes,
            depth: 1,
            think_ns: 0..=0,
            step_ns: None,
            immediates: 0.0,
            refused: None,
            follows: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IoOp {
    Read,
    Write,
    Flush,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Nvme,
    Iser,
    Srp,
    Nfs3,
    Nfs4,
}

impl Protocol {
    pub fn is_nfs(self) -> bool {
        matches!(self, Self::Nfs3 | Self::Nfs4)
    }
}

/// One storage connection. Admin queues, Connect, failovers, fused commands and Write Zeroes are NVMe's alone.
#[derive(Clone, Debug)]
pub struct Queue {
    pub protocol: Protocol,
    /// 0 is the admin queue, which ignores `ops`, `blocks` and `namespaces`.
    pub queue: u16,
    /// Whether the fabrics Connect command is in view.
    pub connect: bool,
    pub commands: u64,
    pub ops: Vec<IoOp>,
    /// The size of an I/O, in blocks of 512 bytes.
    pub blocks: RangeInclusive<u32>,
    pub namespaces: u32,
    /// Commands outstanding, up to 1,024.
    pub depth: u32,
    pub think_ns: RangeInclusive<u64>,
    /// Writes up to this size travel in the capsule, as do NFS's reads in their reply, and so much of any iSER write.
    pub in_capsule_bytes: u32,
    /// What iSER sends of a write behind that, unasked.
    pub unsolicited_bytes: u32,
    /// Such a write names its memory from the start, and not from behind that part as Linux does.
    pub names_whole_buffer: bool,
    /// The share of NFSv4 calls during which the server calls back, with the same xid.
    pub callbacks: f64,
    /// The most that the target moves in one RDMA operation.
    pub transfer_bytes: u32,
    pub disk_ns: RangeInclusive<u64>,
    /// The shares of commands that complete with an error, and that never complete.
    pub errors: f64,
    pub abandoned: f64,
    /// The share that the target turns away at once with an ANA status.
    pub failovers: f64,
    /// The status of the Connect command. No other follows one that fails.
    pub connect_status: u16,
    /// Keep Alives are never completed.
    pub ignores_keep_alives: bool,
    /// A command names its memory in so many pieces, up to 12. iSER has one.
    pub pieces: u32,
    /// Each write is fused to a compare.
    pub fuses: bool,
    /// Writes are sent as Write Zeroes, which is not measured.
    pub writes_zeroes: bool,
}

impl Queue {
    pub fn new(queue: u16, commands: u64) -> Self {
        Self {
            protocol: Protocol::Nvme,
            queue,
            connect: false,
            commands,
            ops: vec![IoOp::Read, IoOp::Write],
            blocks: 32..=32,
            namespaces: 1,
            depth: 4,
            think_ns: 0..=20 * US,
            in_capsule_bytes: 4096,
            unsolicited_bytes: 0,
            names_whole_buffer: false,
            callbacks: 0.0,
            transfer_bytes: 128 << 10,
            disk_ns: 60 * US..=120 * US,
            errors: 0.0,
            abandoned: 0.0,
            failovers: 0.0,
            connect_status: 0,
            ignores_keep_alives: false,
            pieces: 1,
            fuses: false,
            writes_zeroes: false,
        }
    }
}
