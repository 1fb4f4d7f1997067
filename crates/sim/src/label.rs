//! What the simulator knows about a packet and a tap has to work out.

use rocetap_wire::Nak;
use serde::Serialize;

use crate::{IoOp, Protocol};

/// An end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Active,
    Passive,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Active, Self::Passive];

    pub const fn other(self) -> Self {
        match self {
            Self::Active => Self::Passive,
            Self::Passive => Self::Active,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    Send,
    Write,
    Read,
    Atomic,
    Flush,
}

impl Op {
    pub const ALL: [Self; 5] = [Self::Send, Self::Write, Self::Read, Self::Atomic, Self::Flush];

    /// Only its own response finishes it; an ACK does not.
    pub(crate) fn needs_response(self) -> bool {
        !matches!(self, Self::Send | Self::Write)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Label {
    /// An index into `Fabric::connections`.
    pub connection: usize,
    pub from: End,
    pub kind: Kind,
}

/// PSNs in labels never wrap; the wire has their low 24 bits.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Request {
        message: Message,
        psn: u64,
        /// 0 the first time that the requester sends this PSN.
        transmission: u32,
        retry: Option<Retry>,
        ack_request: bool,
    },
    /// To a read, an atomic or a flush.
    Response {
        message: Message,
        psn: u64,
        /// That of the request that it answers.
        transmission: u32,
        /// It has a First or Only opcode.
        first: bool,
        msn: u32,
    },
    Ack {
        psn: u64,
        msn: u32,
    },
    Nak {
        nak: Nak,
        psn: u64,
        msn: u32,
    },
    Cnp,
    Cm(Cm),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cm {
    Request,
    Reply,
    Ready,
    Disconnect,
    Disconnected,
    Reject,
}

/// One retry of a requester.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// Counts from 1 for each requester.
    pub serial: u32,
    pub cause: Cause,
    pub from_psn: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    SequenceNak,
    RnrNak,
    ImpliedNak,
    Timeout,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub op: Op,
    pub bytes: u32,
    pub first_psn: u64,
    pub psns: u32,
    pub(crate) flavor: Flavor,
    pub(crate) address: u64,
    pub(crate) key: u32,
    pub(crate) refused: Option<Nak>,
    pub(crate) io: Option<(Io, Part)>,
    /// Where its value matters.
    pub(crate) immediate: Option<[u8; 4]>,
    /// The transfer of a job's connection that it clears or, on its QP, ends.
    pub(crate) transfer: Option<u32>,
}

impl Message {
    /// Its PSNs are given when it is posted.
    pub(crate) fn new(op: Op, bytes: u32, address: u64, key: u32) -> Self {
        Self {
            op,
            bytes,
            first_psn: 0,
            psns: 0,
            flavor: Flavor::Plain,
            address,
            key,
            refused: None,
            io: None,
            immediate: None,
            transfer: None,
        }
    }

    /// One past its last PSN.
    pub fn end_psn(&self) -> u64 {
        self.first_psn + u64::from(self.psns)
    }

    /// How many of its bytes lie at or after `psn`.
    pub(crate) fn bytes_from(&self, psn: u64, mtu: u16) -> u32 {
        self.bytes - (psn - self.first_psn) as u32 * u32::from(mtu)
    }
}

/// Picks among the opcodes of one op.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavor {
    Plain,
    Immediate,
    Invalidate,
    FetchAndAdd,
    AtomicWrite,
}

/// A storage command, with the fate that the target has in store for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Io {
    pub protocol: Protocol,
    /// Counts the commands of its queue.
    pub serial: u64,
    pub queue: u16,
    pub command_id: u16,
    /// NVMe's, whatever the protocol.
    pub opcode: u8,
    /// `None` for admin and fabrics commands.
    pub op: Option<IoOp>,
    pub namespace: u32,
    pub bytes: u32,
    pub route: Route,
    /// Of a write, what travels with the command, and what follows it unasked.
    pub immediate_bytes: u32,
    pub unsolicited_bytes: u32,
    pub names_whole_buffer: bool,
    /// The pieces of the host's memory that hold its data.
    pub pieces: u32,
    /// 1 for the first of two fused commands, and 2 for the second.
    pub fused: u8,
    /// `None` if it never completes.
    pub status: Option<u16>,
}

impl Io {
    pub fn piece_bytes(&self) -> u32 {
        self.bytes.div_ceil(self.pieces).max(1)
    }

    pub fn unasked_bytes(&self) -> u32 {
        self.immediate_bytes + self.unsolicited_bytes
    }
}

/// How a command's data travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    NoData,
    ToHost,
    Fetched,
    InCapsule,
    InReply,
}

/// What a message is to its storage command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Command,
    Unsolicited { offset: u32, bytes: u32 },
    Data { last: bool },
    Completion,
    Callback,
    CallbackReply,
}
