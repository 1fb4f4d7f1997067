//! Zero-copy views of RoCE and InfiniBand frames and of what they carry. Internal to rocetap.
//!
//! Mirrors truncate, so a frame shorter than its length fields is normal here: lengths come from the
//! headers, and only the headers have to be present.

#![forbid(unsafe_code)]

mod endpoint;
mod hash;
pub mod infiniband;
mod link;
mod notice;
mod shard;
mod transport;
pub mod ulp;

pub use endpoint::{Endpoint, HostPair, Vni};
pub use hash::{HashKeys, HostsKey};
pub use link::{
    Fault, LinkType, MAX_TUNNEL_DEPTH, Outer, Parsed, Pause, ROCE_PORT, SwitchTime, TickUnit, Unread,
    is_tunnelled, parse, usual,
};
pub use notice::{FrameDigest, Notice, NoticeKind, PORTS_PER_FILE};
pub use shard::Sharding;
pub use transport::{BTH_LEN, IpFields, Nak, Opcode, Packet, Psn, Qpn, Reth, Syndrome, Transport, Verb, cm};

/// The `N` bytes at `at`, if they were captured.
#[inline(always)]
fn bytes_at<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..)?.first_chunk().copied()
}
