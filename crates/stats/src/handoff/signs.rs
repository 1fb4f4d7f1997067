//! The symptoms of connections, commands, MTUs and links.

use rocetap_track::{CommandKind, Hang, HostPair, IoKey, Link, Memory, MtuSign, Qpn, reserved};

use super::{IoClass, Occurrences};
use crate::Part;

/// Declares the lists, and what must be done with each.
macro_rules! signs {
    ($($(#[$doc:meta])* $name:ident: $key:ty => $value:ty,)*) => {
        #[derive(Clone, Default)]
        pub struct Signs {
            $($(#[$doc])* pub $name: Vec<($key, $value)>,)*
        }

        impl Signs {
            pub(crate) fn new(rows: usize, memory: Memory) -> Self {
                Self { $($name: reserved(rows, memory),)* }
            }

            pub(crate) fn clear(&mut self) {
                $(self.$name.clear();)*
            }
        }
    };
}

signs! {
    /// The default pair stands for those that found no room, here and in `io_errors`.
    connections: ConnectionKey => Connections,
    io_errors: IoError => IoErrors,
    /// The latest of each QP, here and in `mtu`.
    hangs: (HostPair, Qpn) => Option<Hang>,
    mtu: (HostPair, Qpn) => Option<MtuSign>,
    io_stalls: IoStall => IoStalls,
    links: (HostPair, Link) => LinkLoad,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionKey {
    /// `src` asked for the connection, or ended it.
    pub hosts: HostPair,
    pub port: Option<u16>,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    Made,
    Rejected { reason: u16 },
    Unanswered,
    Ended,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Connections {
    pub seen: Occurrences,
    /// Those that went unanswered.
    pub requests: u64,
    /// How often one between the same hosts was ended between two that were made.
    pub turns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IoError {
    pub series: IoKey,
    pub command: CommandKind,
    pub status: u16,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct IoErrors {
    pub seen: Occurrences,
    /// Of the latest.
    pub qpn: Option<Qpn>,
}

/// I/Os whose longest part took [`IoStall::LEAST_NS`] or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IoStall {
    pub class: IoClass,
    pub part: Part,
    /// Of that part's nanoseconds.
    pub log2: u8,
}

impl IoStall {
    pub const LEAST_NS: u64 = 1 << 18;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct IoStalls {
    pub seen: Occurrences,
    pub sum_ns: u64,
}

impl IoStalls {
    pub fn add(&mut self, other: &Self) {
        self.seen.add(other.seen.count, other.seen.span);
        self.sum_ns = self.sum_ns.saturating_add(other.sum_ns);
    }
}

/// Estimated from samples.
#[derive(Clone, Copy, Debug, Default)]
pub struct LinkLoad {
    pub samples: Occurrences,
    pub bytes: u64,
    /// A bit for each QP. Some share one.
    pub qps: u64,
    /// The MAC address that the latest came from.
    pub previous_hop: Option<[u8; 6]>,
}

impl LinkLoad {
    pub fn add(&mut self, other: &Self) {
        self.previous_hop = other.previous_hop;
        self.samples.add(other.samples.count, other.samples.span);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.qps |= other.qps;
    }
}
