//! The part that runs on the packet path. It sums up one tracker's events until they are handed over.
//!
//! It owns only deltas, and the choice of the QPs and I/O series that have rows. It touches nothing of the
//! statistics thread's but the queues and signals in [`crate::handoff`]. Live it never allocates, locks or waits.

mod containers;
mod deltas;
mod digests;
mod ios;
mod marks;
mod pairs;
mod pauses;
mod qps;
mod recorder;
mod signs;
mod symptoms;
mod totals;

pub(crate) use deltas::{Deltas, Progress};
pub use recorder::Recorder;
pub(crate) use totals::{Measures, SIZE_POWERS, TotalsDelta, bucket_of_bin, lowest_of_bin, size_power};
