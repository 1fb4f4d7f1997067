//! The rarer events, which bear on faults and not on any count of messages or I/Os.

use rocetap_wire::{Endpoint, HostPair, Qpn};

use crate::CommandKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    /// `src` asked for the connection or, for [`ConnectionEvent::Disconnected`], ended it.
    pub hosts: HostPair,
    /// The listening port, where the request named one.
    pub port: Option<u16>,
    /// When the first request crossed, and when the packet that this event is about did.
    pub start_ns: u64,
    pub time_ns: u64,
    pub event: ConnectionEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionEvent {
    /// With the time from the first request to the reply, if that was seen and the clock can give it.
    Accepted {
        setup_ns: Option<u64>,
    },
    /// With the CM's code for the reason.
    Rejected {
        reason: u16,
    },
    /// The request has been sent a third time, or its sender has given up waiting.
    Unanswered {
        requests: u8,
    },
    /// It has been sent yet again.
    StillUnanswered,
    /// No verdict: the wait or the input ended first, or more requests waited than there is room for.
    Unfinished,
    Disconnected,
}

/// The commands of one queue that the target has received, and that have been open for a second or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hang {
    /// `src` is the host.
    pub hosts: HostPair,
    pub qpn: Qpn,
    pub commands: u32,
    /// These three are of the oldest.
    pub command: CommandKind,
    pub owed: Owed,
    pub start_ns: u64,
    pub time_ns: u64,
    /// The connection ends with them open.
    pub is_reset: bool,
    /// Only a silence of the whole capture makes them old, and they may yet complete. A clock that steps forward does that too.
    pub is_in_silence: bool,
    /// The mirror has left gaps lately, so it can have missed their completions and the ACKs of those.
    pub is_doubtful: bool,
}

impl Hang {
    pub const AFTER_NS: u64 = 1_000_000_000;
    /// No mirror misses the completions of so many, and their ACKs, and nothing else. Nor do so many other sends look like commands.
    pub const SURE_COMMANDS: u32 = 4;
}

/// The next step of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owed {
    /// The target is to ask for a write's data.
    Fetch,
    /// It has asked, and the host is to send them.
    HostData,
    TargetData,
    Completion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MtuSign {
    /// `src` is the requester.
    pub hosts: HostPair,
    pub qpn: Qpn,
    pub start_ns: u64,
    pub time_ns: u64,
    pub fault: MtuFault,
}

impl MtuSign {
    /// Of two signs of one QP the later counts, but a refusal stands.
    pub fn after(self, earlier: Option<Self>) -> Self {
        earlier
            .filter(|sign| matches!(sign.fault, MtuFault::Differs { is_refused: true, .. }))
            .unwrap_or(self)
    }
}

/// Sizes are those of payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MtuFault {
    /// The requester keeps going back to a packet that a plain Ethernet frame cannot hold.
    Stuck { bytes: Option<u16>, packet: StuckPacket },
    /// It keeps going back to one that any frame can hold, so size is not what the path minds.
    SmallOneStuck,
    /// The requester cuts its messages at one size, and the other end of its QP at another.
    Differs { own: u16, peer: u16, is_refused: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StuckPacket {
    Request,
    /// It never reaches the tap, though the smaller packet behind it does each time.
    Overtaken {
        by_bytes: u16,
    },
    /// A read's response, which never reaches the tap.
    Response,
    /// One that crosses the tap each time, so the read looks complete.
    CrossingResponse,
}

/// One data packet that stands for the many around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkSample {
    pub hosts: HostPair,
    pub qpn: Qpn,
    pub link: Link,
    /// The MAC address that it came from.
    pub previous_hop: Option<[u8; 6]>,
    pub time_ns: u64,
    /// Of all that it stands for.
    pub bytes: u64,
}

/// All that shows which link a frame took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    /// As in [`crate::Frame`].
    pub port: u16,
    /// The switch that mirrored it, and its ERSPAN session.
    pub switch: Option<Endpoint>,
    pub session: Option<u16>,
    pub next_hop: Option<[u8; 6]>,
}

impl Link {
    pub const PORTS_PER_FILE: u16 = rocetap_wire::PORTS_PER_FILE;
}
