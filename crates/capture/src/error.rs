//! What can be wrong with a capture.

use std::{fmt, io};

/// A capture that cannot be measured.
#[derive(Debug, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct Error {
    /// The path, or "standard input".
    pub name: String,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    #[error("{0}; check the path and its permissions")]
    Open(io::Error),
    #[error("cannot be read: {0}; copy or record it again")]
    Read(io::Error),
    #[error("is empty; record the capture again")]
    Empty,
    #[error("is not a pcap or pcapng capture, plain, gzip or zstd; unpack it, or convert it with editcap")]
    Foreign,
    #[error("link type {} is not supported; capture RoCE on an Ethernet interface", LinkName(*.0))]
    LinkType(u32),
    #[error("its packets have no timestamps (simple packet blocks); record it with tcpdump or dumpcap")]
    Untimed,
    #[error("a record of {len} bytes is past the limit of {limit}; the file is damaged, so try pcapfix")]
    TooLarge { len: usize, limit: usize },
    #[error("is damaged: {0}; try pcapfix")]
    Damaged(&'static str),
    #[error("shrank or became unreadable while it was being read; analyze a copy")]
    Shrank,
}

/// Something that a report on the capture should mention.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    CutShort,
    SkippedLinkType { link_type: u32, packets: u64 },
    SkippedUntimed { packets: u64 },
    Dropped { packets: u64 },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CutShort => write!(f, "the capture is cut short; everything before the cut is measured"),
            Self::SkippedLinkType { link_type, packets } => {
                write!(f, "skipped {packets} packets of unsupported link type {}", LinkName(link_type))
            }
            Self::SkippedUntimed { packets } => write!(f, "skipped {packets} packets with no timestamp"),
            Self::Dropped { packets } => {
                write!(f, "the capturing host dropped {packets} packets; use a shorter snap length")
            }
        }
    }
}

/// Names the link types that RDMA tools write.
struct LinkName(u32);

impl fmt::Display for LinkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            197 => write!(f, "197 (ERF, which ibdump writes for native InfiniBand)"),
            242 => write!(f, "242 (IP over InfiniBand)"),
            247 => write!(f, "247 (native InfiniBand)"),
            number => write!(f, "{number}"),
        }
    }
}
