//! Zero-copy views of RoCE frames, CM messages and NVMe capsules.
//!
//! Mirrors truncate, so a frame shorter than its length fields is normal here: lengths come from the
//! headers, and only the headers have to be present.

#![forbid(unsafe_code)]

mod aeth;
pub mod cm;
mod endpoint;
mod frame;
mod hash;
pub mod nvme;
mod opcode;
mod packet;
mod pause;
mod plain;
mod psn;

pub use aeth::{Nak, Syndrome};
pub use endpoint::{Endpoint, HostPair, Vni};
pub use frame::{Erspan, Fault, LinkType, MAX_TUNNEL_DEPTH, Parsed, parse};
pub use hash::{HashKeys, HostsKey};
pub use opcode::{Opcode, Transport, Verb};
pub use packet::{Packet, Reth};
pub use pause::Pause;
pub use plain::Plain;
pub use psn::{Psn, Qpn};

/// The `N` bytes at `at`, if they were captured.
#[inline(always)]
fn bytes_at<const N: usize>(data: &[u8], at: usize) -> Option<[u8; N]> {
    data.get(at..)?.first_chunk().copied()
}
