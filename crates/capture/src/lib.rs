//! Reads and writes capture files.

mod write;

pub use write::{PcapWriter, PcapngWriter};

/// The most bytes that one record may hold, as in libpcap.
pub const MAX_FRAME_LEN: usize = 262_144;

const SECOND_NS: u64 = 1_000_000_000;
