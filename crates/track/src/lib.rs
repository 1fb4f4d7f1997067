//! Follows RDMA flows, messages and storage I/Os, with no I/O and no clock: time comes with the packet.
//! Internal to rocetap.
//!
//! ```text
//! Tracker     fast_path (bursts, in-order packets)   arrival (all other packets)   look_ahead   ageing
//!               connection -> pairing -> rc -> loss, ulp
//! Context     table (flows, host pairs)   capture_quality   clock   watch   the tally   the time
//! ```
//! Each part owns its state, calls only those to its right, and borrows the `Context`.

mod ageing;
mod arrival;
mod capture_quality;
mod clock;
mod connection;
mod context;
mod counts;
mod crossing;
mod event;
mod fast_path;
mod infiniband;
mod link_sampler;
mod look_ahead;
mod loss;
mod pairing;
mod rc;
mod settings;
mod sign;
mod table;
mod tracker;
mod ulp;
mod watch;

pub use clock::{MEASURABLE_BLURS, MEASURABLE_TICKS};
pub use counts::{DscpCounts, FrameCounts, Occupancy, PacketCounts, Tally, UnreadCounts};
pub use crossing::{Crossing, Stream};
pub use event::{
    Incident, IncidentKind, Io, IoKey, IoOp, IoOutcome, Message, NakCause, Op, Outcome, PacketKind,
    PauseFrame, Silence, Sink, TracedPacket, Traffic,
};
pub use fast_path::{Frame, Mark};
pub use rocetap_wire::infiniband::Subnet;
pub use rocetap_wire::{Endpoint, HostPair, LinkType, Nak, Notice, Pause, Psn, Qpn, Unread, Vni, cm};
pub use settings::{Memory, Settings};
pub use sign::{Connection, ConnectionEvent, Hang, Link, LinkSample, MtuFault, MtuSign, Owed, StuckPacket};
pub use table::{prefetch, reserved};
pub use tracker::Tracker;
pub use ulp::{CommandKind, Delivery, Followed, IoProtocol, NcclKey, NcclSums, Spell, Standing};
pub use watch::{Addresses, Watch, WatchRule};
