//! What can be wrong with a capture.

use std::time::Duration;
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
    #[error("InfiniBand is read twice, and this pipe cannot be stored: {0}; name a file, or set TMPDIR")]
    Store(io::Error),
    #[error("is empty; record the capture again")]
    Empty,
    #[error(
        "is not a pcap, pcapng or ERF capture, plain, gzip, zstd or lz4; unpack it, or convert it with editcap"
    )]
    Foreign,
    #[error("link type {} is not supported; {}", LinkName(*.0), LinkName(*.0).remedy())]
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

impl Problem {
    /// What is left of it when it comes late in a file, and the frames before it still make a report.
    pub(crate) fn into_warning(self) -> Result<Warning, Self> {
        let cause = match self {
            Self::Damaged(cause) => cause.to_owned(),
            Self::TooLarge { len, limit } => format!("a record of {len} bytes is past the limit of {limit}"),
            Self::Read(error) => error.to_string(),
            other => return Err(other),
        };
        Ok(Warning::Damaged { cause })
    }
}

/// Something that a report on the capture should mention.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    CutShort,
    Damaged {
        cause: String,
    },
    StrayTimes {
        frames: u64,
    },
    ClockSteps {
        steps: u64,
        longest_ns: u64,
    },
    Unmerged {
        frames: u64,
    },
    /// With the packets of pairs that an earlier point had saved too.
    Excerpts {
        skipped: u64,
    },
    SkippedLinkType {
        link_type: u32,
        packets: u64,
    },
    SkippedUntimed {
        packets: u64,
    },
    Dropped {
        packets: u64,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CutShort => write!(f, "the capture is cut short; everything before the cut is measured"),
            Self::Damaged { ref cause } => write!(
                f,
                "the capture is damaged ({cause}); everything before the damage is measured, and pcapfix may recover more"
            ),
            Self::StrayTimes { frames } => write!(
                f,
                "{frames} frames have a timestamp far from their neighbours'; they are counted, and give no times"
            ),
            Self::ClockSteps { steps, longest_ns } => write!(
                f,
                "the clock stepped back {steps} times, by up to {:.1?}; later timestamps are moved on to follow the \
                 earlier ones, and times across a step are left out",
                Duration::from_nanos(longest_ns)
            ),
            Self::Unmerged { frames } => write!(
                f,
                "{frames} frames came too long after other interfaces' frames of the same time to be merged with \
                 them, so counts and times may be wrong; give each interface as a file of its own, or sort the \
                 capture with reordercap"
            ),
            Self::Excerpts { skipped } => {
                write!(
                    f,
                    "these are rocetap's excerpts of the packets around NAKs and retries; the rest was left out on \
                     purpose, so totals are partial and rates of loss are overstated"
                )?;
                match skipped {
                    0 => Ok(()),
                    _ => write!(
                        f,
                        "; skipped {skipped} packets between hosts that another point had saved first"
                    ),
                }
            }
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

impl LinkName {
    fn remedy(&self) -> &'static str {
        match self.0 {
            242 => "capture InfiniBand with ibdump",
            _ => "capture RoCE on an Ethernet interface, or InfiniBand with ibdump",
        }
    }
}

impl fmt::Display for LinkName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            197 => write!(f, "197 (ERF that holds neither Ethernet nor InfiniBand packets)"),
            242 => write!(f, "242 (IPoIB as its host sees it, which holds no RDMA headers)"),
            247 => write!(f, "247 (native InfiniBand)"),
            number => write!(f, "{number}"),
        }
    }
}
