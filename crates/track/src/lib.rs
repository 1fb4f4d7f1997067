//! Follows RDMA flows, messages and storage I/Os, with no I/O and no clock: time comes with the packet.

mod counts;
mod event;
mod settings;
mod tracker;
mod watch;

pub use counts::{DscpCounts, FrameCounts, Occupancy, PacketCounts, Tally};
pub use event::{
    Incident, IncidentKind, Io, IoKey, IoOp, IoOutcome, Message, NakCause, Op, Outcome, PauseFrame, Sighting,
    SightingKind, Sink, Traffic,
};
pub use rocetap_wire::{Addr, HostPair, LinkType, Nak, Pause, Psn, Qpn, Vni};
pub use settings::{Memory, Settings};
pub use tracker::{Frame, Tracker};
pub use watch::{Watch, WatchRule};
