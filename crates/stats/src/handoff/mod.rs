//! What crosses from a worker to the statistics thread, and how. It owns the buffers and their queues.
//!
//! | what | holds | when the statistics thread is behind |
//! |---|---|---|
//! | totals | the point's counters and histograms | they go on adding up |
//! | [`Rows`] | changed pairs, QPs and I/O series, and [`Symptoms`] | they go on adding up |
//! | [`Records`] | single events, for traces and records | dropped and counted |
//!
//! Totals and rows cross ten times a second, in buffers of a fixed size. Where more rows have changed than fit,
//! each crosses less often and sums up more, so the cost of merging does not follow the message rate.

mod backlog;
mod channel;
mod digest;
mod merger;
mod nccl;
mod records;
mod rows;
mod signs;
mod symptoms;

pub(crate) use channel::{Channel, Circuit, Signals};
pub(crate) use digest::{Digest, KeyedDigest, Psns, RANGE, StreamKey, each_of};
pub use merger::Merger;
pub(crate) use nccl::{NCCL_EVENTS, nccl_events};
pub use nccl::{NcclEvent, NcclEvents};
pub use records::Observer;
pub(crate) use records::{Item, Record, Records};
pub(crate) use rows::{
    IoDelta, IoSeriesKey, NCCL_EVENT_WEIGHT, OpDelta, PairDelta, QpKey, Quota, ROW_WEIGHT, Rows,
    SketchBuffer, SketchLen, SplitSums, TailKey, io_series, pair_series,
};
pub use signs::{ConnectionKey, Connections, Fate, IoError, IoErrors, IoStall, IoStalls, LinkLoad, Signs};
pub use symptoms::{
    Congestion, Fault, FaultKey, Faults, Flow, IoClass, IoTimes, Judge, Occurrences, Party, PausePort,
    PauseRun, Sending, Span, Symptoms, Window,
};

pub(crate) const HAND_OVER_NS: u64 = crate::SECOND_NS / 10;
