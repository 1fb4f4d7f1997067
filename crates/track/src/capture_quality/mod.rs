//! What the capture itself does to the traffic: gaps, copies and tags. It reads flows, and changes none.

mod copies;
mod directions;
mod health;
mod recent;
mod screen;
mod tenants;

pub use copies::{Candidate, Duplication, Gaps, MOST_COPIES, Pattern, REACTION_NS};
pub use directions::Learnt;
pub use health::{CaptureHealth, GAP_MEMORY_NS, GAP_SHOWS_NS};
pub use recent::{Logged, fingerprint};
pub use screen::{Mirror, Screened};
pub use tenants::UNTAGGED;

/// How long after its ACK a packet may still be recorded. Mirrors delay one direction against the other.
pub const SKEW_NS: u64 = 20_000_000;
/// Captures from several queues or ports step back by less than this all the time.
pub const CLOCK_STEP_NS: u64 = 1_000_000_000;
