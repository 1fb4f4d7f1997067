//! Follows RDMA flows, messages and storage I/Os, with no I/O and no clock: time comes with the packet.

mod ageing;
mod arrival;
mod burst;
mod candidates;
mod connection;
mod connectionless;
mod copies;
mod counts;
mod duplicates;
mod entries;
mod event;
mod flow;
mod headers;
mod inbox;
mod lookahead;
mod mirror_clock;
mod orderly;
mod pairing;
mod path;
mod queue;
mod recovery;
mod reply;
mod request;
mod retries;
mod segment;
mod seq;
mod settings;
mod settle;
mod stamp;
mod storage;
mod table;
mod tracker;
mod trail;
mod watch;

pub use burst::Frame;
pub use counts::{DscpCounts, FrameCounts, Occupancy, PacketCounts, Tally};
pub use event::{
    Incident, IncidentKind, Io, IoKey, IoOp, IoOutcome, Message, NakCause, Op, Outcome, PacketKind,
    PauseFrame, Sink, TracedPacket, Traffic,
};
pub use rocetap_wire::{Endpoint, HostPair, LinkType, Nak, Pause, Psn, Qpn, Vni};
pub use settings::{Memory, Settings};
pub use table::prefetch;
pub use tracker::Tracker;
pub use watch::{Watch, WatchRule};
