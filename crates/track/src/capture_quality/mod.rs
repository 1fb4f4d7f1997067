//! What the capture itself does to the traffic: gaps and copies. It reads flows, and changes none.

mod copies;
mod health;
mod recent;

pub use copies::{Copies, Duplication, ImmediateRepeats, count_copy};
pub use health::{CaptureHealth, GAP_MEMORY_NS, GAP_SHOWS_NS};
pub use recent::{Recent, fingerprint};

/// How long after its ACK a packet may still be recorded. Mirrors delay one direction against the other.
pub const SKEW_NS: u64 = 20_000_000;
/// Captures from several queues or ports step back by less than this all the time.
pub const CLOCK_STEP_NS: u64 = 1_000_000_000;
