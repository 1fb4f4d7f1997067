//! The storage protocols, and what each must say about its messages.
//!
//! In all of them an initiator sends a command that names its memory, and the target moves the data and answers.

use arrayvec::ArrayVec;
pub use rocetap_wire::ulp::Buffer;
use rocetap_wire::ulp::{self, Meaning, Unreadable};
use rocetap_wire::{Packet, Reth, cm};

use crate::{IoOp, IoOutcome};

/// What one protocol knows about one connection. Each hook sees the first packet of a message, once.
pub trait StorageProtocol: Copy + Default {
    /// The test that every SEND of the fabric pays for.
    fn may_be_command(packet: &Packet<'_>) -> bool;
    /// What a CM request says about the connection, and whether it is certainly this protocol's.
    fn from_cm(service: cm::Service) -> Option<(Self, bool)>;
    /// For the initiator's SEND. `is_confirmed` once a command has been answered, or the CM has left no question.
    fn read_command(&mut self, packet: &Packet<'_>, is_confirmed: bool) -> Reading;
    /// The tag of the command that the target's SEND completes.
    fn completed_tag(packet: &Packet<'_>) -> Option<u64>;
    /// What that SEND says of the command. `None` if it leaves that to a WRITE before it.
    fn read_verdict(packet: &Packet<'_>, command: &Capsule) -> Option<Verdict>;
    /// For a WRITE to the command's memory.
    #[inline(always)]
    fn read_written_verdict(_: &Packet<'_>, _: &Capsule) -> Option<Verdict> {
        None
    }
}

/// Declares the enums that name a protocol and its commands, and the one that hands each hook to a connection's.
macro_rules! protocols {
    ($($name:ident($label:literal, $state:ty, $operation:ty),)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum IoProtocol { $($name,)* }

        impl IoProtocol {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => $label,)* }
            }
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u8)]
        pub enum CommandKind { $($name($operation),)* }

        impl CommandKind {
            #[inline(always)]
            pub fn protocol(self) -> IoProtocol {
                match self { $(Self::$name(_) => IoProtocol::$name,)* }
            }

            pub(super) fn meaning(&self) -> &dyn Meaning {
                match self { $(Self::$name(operation) => operation,)* }
            }
        }

        #[derive(Clone, Copy)]
        pub enum Protocol { $($name($state),)* }

        impl Protocol {
            #[inline(always)]
            pub fn may_be_command(packet: &Packet<'_>) -> bool {
                $(<$state>::may_be_command(packet))||*
            }

            /// One that is certain goes before one that is not.
            pub fn from_cm(service: cm::Service) -> Option<(Self, bool)> {
                let all = [$(<$state>::from_cm(service).map(|(state, is_sure)| (Self::$name(state), is_sure)),)*];
                all.into_iter().flatten().min_by_key(|&(_, is_sure)| !is_sure)
            }

            /// The protocol that knows a command on a connection that was joined midstream, or else one that might with more bytes.
            #[inline(never)]
            pub fn recognise(packet: &Packet<'_>) -> Option<(Self, Reading)> {
                let mut truncated = None;
                $(if <$state>::may_be_command(packet) {
                    let mut state = <$state>::default();
                    match state.read_command(packet, false) {
                        reading @ Reading::Command(_) => return Some((Self::$name(state), reading)),
                        reading @ Reading::Unreadable(Unreadable::Cut { .. }) => truncated = Some((Self::$name(state), reading)),
                        _ => {}
                    }
                })*
                truncated
            }

            #[inline(always)]
            pub fn read_command(&mut self, packet: &Packet<'_>, is_confirmed: bool) -> Reading {
                match self { $(Self::$name(state) => state.read_command(packet, is_confirmed),)* }
            }

            #[inline(always)]
            pub fn completed_tag(self, packet: &Packet<'_>) -> Option<u64> {
                match self { $(Self::$name(_) => <$state>::completed_tag(packet),)* }
            }

            #[inline(always)]
            pub fn read_verdict(self, packet: &Packet<'_>, command: &Capsule) -> Option<Verdict> {
                match self { $(Self::$name(_) => <$state>::read_verdict(packet, command),)* }
            }

            #[inline(always)]
            pub fn read_written_verdict(self, packet: &Packet<'_>, command: &Capsule) -> Option<Verdict> {
                match self { $(Self::$name(_) => <$state>::read_written_verdict(packet, command),)* }
            }
        }
    };
}

// The history stores a protocol by its position, so a new one goes last.
protocols! {
    Nvme("nvme", super::nvme::Queue, ulp::nvme::Operation),
    Iser("iser", super::iser::Iser, ulp::scsi::Operation),
    Srp("srp", super::srp::Srp, ulp::scsi::Operation),
    Nfs("nfs", super::nfs::Nfs, ulp::nfs::Operation),
}

pub enum Reading {
    Unreadable(Unreadable),
    Command(Capsule),
    /// More of an open write's data, sent unasked.
    Data {
        tag: u64,
        bytes: u32,
    },
    /// The protocol's own, and no part of any command.
    Aside,
}

impl Reading {
    pub const FOREIGN: Self = Self::Unreadable(Unreadable::Foreign);
}

/// The first few, in the order of their data. None if that travels in the command's own message, or if there is no data.
pub type Buffers = ArrayVec<Buffer, 4>;

/// A command, whatever its protocol.
#[derive(Clone, Debug)]
pub struct Capsule {
    /// Names it in its completion.
    pub tag: u64,
    pub kind: CommandKind,
    pub op: IoOp,
    pub namespace: u32,
    pub bytes: u32,
    /// Of those, what the target moves by RDMA.
    pub remote_bytes: u32,
    pub buffers: Buffers,
    /// Why a part of it is not known.
    pub unread: Option<Unreadable>,
}

impl Capsule {
    /// Whether a transfer is for the start of its data.
    #[inline]
    pub fn begins_at(&self, reth: &Reth) -> bool {
        self.buffers.first().is_some_and(|first| (first.key, first.address) == (reth.key, reth.address))
    }

    /// Whether it is for the first byte that was not sent unasked, in memory that holds those too.
    #[inline]
    pub fn resumes_at(&self, reth: &Reth) -> bool {
        self.buffers.first().is_some_and(|first| {
            first.key == reth.key
                && reth.address.wrapping_sub(first.address)
                    == first.len.saturating_sub(self.remote_bytes).into()
        })
    }

    #[inline]
    pub fn holds(&self, reth: &Reth) -> bool {
        let holds = |buffer: &Buffer| {
            buffer.key == reth.key && reth.address.wrapping_sub(buffer.address) < buffer.len.into()
        };
        self.buffers.iter().any(holds)
    }
}

/// What the target says of a command.
#[derive(Clone, Copy, Debug)]
pub struct Verdict {
    pub outcome: IoOutcome,
    /// What was moved, which can be less than was asked for.
    pub bytes: u32,
    /// A read's data come in the same message.
    pub holds_data: bool,
    /// Why a part of it is not known.
    pub unread: Option<Unreadable>,
}

impl Verdict {
    #[inline(always)]
    pub fn of(outcome: IoOutcome, command: &Capsule) -> Self {
        Self { outcome, bytes: command.bytes, holds_data: false, unread: None }
    }
}
