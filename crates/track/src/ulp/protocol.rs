//! The storage protocols, and what each must say about its messages.
//!
//! In all of them an initiator sends a command that names its memory, and the target moves the data and answers.

use arrayvec::ArrayVec;
use rocetap_wire::{Packet, Reth, cm};

use crate::{CommandKind, IoOp, IoOutcome};

/// What one protocol knows about one connection. Each hook sees the first packet of a SEND, once.
pub trait StorageProtocol: Copy + Default {
    /// The test that every SEND of the fabric pays for.
    fn may_be_command(packet: &Packet<'_>) -> bool;
    /// What a CM request says about the connection, and whether it is certainly this protocol's.
    fn from_cm(service: cm::Service) -> Option<(Self, bool)>;
    /// `is_confirmed` once a command has been answered, or the CM has left no question.
    fn read_command(&mut self, packet: &Packet<'_>, is_confirmed: bool) -> Reading;
    fn read_completion(&mut self, packet: &Packet<'_>) -> Option<Completion>;
}

/// Declares the enum that hands each hook to the protocol of a connection.
macro_rules! protocols {
    ($($name:ident($state:ty),)*) => {
        #[derive(Clone, Copy)]
        pub enum Protocol { $($name($state),)* }

        impl Protocol {
            #[inline(always)]
            pub fn may_be_command(packet: &Packet<'_>) -> bool {
                $(<$state>::may_be_command(packet))||*
            }

            pub fn from_cm(service: cm::Service) -> Option<(Self, bool)> {
                None$(.or_else(|| <$state>::from_cm(service).map(|(state, is_sure)| (Self::$name(state), is_sure))))*
            }

            /// The first protocol that knows a command on a connection that was joined midstream.
            #[inline(never)]
            pub fn recognise(packet: &Packet<'_>) -> Option<(Self, Reading)> {
                [$(Self::$name(<$state>::default()),)*].into_iter().find_map(|mut protocol| {
                    let reading = protocol.read_command(packet, false);
                    (!matches!(reading, Reading::Foreign)).then_some((protocol, reading))
                })
            }

            #[inline(always)]
            pub fn read_command(&mut self, packet: &Packet<'_>, is_confirmed: bool) -> Reading {
                match self {
                    $(Self::$name(state) if <$state>::may_be_command(packet) => state.read_command(packet, is_confirmed),)*
                    _ => Reading::Foreign,
                }
            }

            #[inline(always)]
            pub fn read_completion(&mut self, packet: &Packet<'_>) -> Option<Completion> {
                match self { $(Self::$name(state) => state.read_completion(packet),)* }
            }
        }
    };
}

protocols! {
    Nvme(super::nvme::Queue),
}

pub enum Reading {
    Foreign,
    Truncated { payload_needed: usize },
    Command(Capsule),
}

/// A piece of the initiator's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub address: u64,
    pub key: u32,
    pub len: u32,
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
    pub buffers: Buffers,
}

impl Capsule {
    /// Whether a transfer is for the start of its data.
    #[inline]
    pub fn begins_at(&self, reth: &Reth) -> bool {
        self.buffers.first().is_some_and(|first| (first.key, first.address) == (reth.key, reth.address))
    }

    #[inline]
    pub fn holds(&self, reth: &Reth) -> bool {
        let holds = |buffer: &Buffer| {
            buffer.key == reth.key && reth.address.wrapping_sub(buffer.address) < buffer.len.into()
        };
        self.buffers.iter().any(holds)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub tag: u64,
    pub outcome: IoOutcome,
}
