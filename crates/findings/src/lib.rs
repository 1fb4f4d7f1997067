//! Names faults. docs/findings.md gives the rules.
//!
//! ```text
//! symptoms -> detectors/ -> each window: correlate -> blame -> sightings -> each round: locate/ -> Finding
//! ```
//! Each point has one of every detector. A detector gathers evidence by host pair. When a window ends, it leaves out
//! what another fault explains, groups the pairs by the host that they share, and adds each group to a sighting that
//! is open, or opens one. Once all points have done so, the sightings of one fault become one finding, with its
//! part and hop. This crate reads the statistics and changes none.

#![forbid(unsafe_code)]

mod affected;
mod baseline;
mod blame;
mod chance;
mod correlate;
mod detector;
mod detectors;
mod evidence;
mod finding;
mod frames;
mod infiniband;
mod judge;
mod locate;
mod narrowed;
mod nccl;
mod open;
mod place;
mod publish;
mod sighting;
mod slowness;
mod text;
mod thresholds;

pub use baseline::{Change, Measure, Profile};
pub use detectors::Kind;
pub use evidence::EVIDENCE;
pub use finding::{Finding, FindingCount, FindingQp, Findings, Severity};
pub use frames::Frames;
pub use judge::Detectors;
pub use nccl::{Job, JobConnection, JobHost, Pattern, Wait};
pub use place::{HopName, NameThen, Part, PartKind, Place};
pub use publish::{Publisher, Reader, Snapshot};
pub use text::mac_address;
pub use thresholds::Thresholds;
