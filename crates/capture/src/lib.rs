//! Reads and writes capture files.
//!
//! [`Reader`] merges pcap and pcapng files by time, compressed or not, and lends their records out in
//! bursts. Its memory does not depend on the size of the files.
//!
//! ```text
//! input (bytes) -> format (records) -> order (one file by time) -> reader (all files by time)
//! ```

mod error;
mod format;
mod input;
mod mapping;
mod order;
mod pipe;
mod reader;
mod source;
mod write;

pub use error::{Error, Problem, Warning};
pub use format::{ERF_LINK_TYPE, infiniband_in_erf};
pub use order::HELD_LIMIT;
pub use reader::{BURST_SPAN_NS, Reader};
pub use source::Upcoming;
pub use write::{PcapWriter, PcapngWriter};

/// The most bytes that one record may hold, as in libpcap.
pub const MAX_FRAME_LEN: usize = 262_144;

const SECOND_NS: u64 = 1_000_000_000;
/// In 2116. Later times are cut to this, so that sums and differences of two fit a signed number.
const LATEST_NS: u64 = (1 << 62) - 1;

/// One captured frame. `L` is the caller's name for its link type.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a, L> {
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    pub link: L,
    /// Empty if the file says that the frame was corrupt. Cut after its headers where interfaces are merged.
    /// InfiniBand comes after the pseudo-header that names its hosts.
    pub data: &'a [u8],
    /// The frame's length before the capture cut it.
    pub wire_len: u32,
}
