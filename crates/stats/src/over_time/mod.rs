//! Statistics for a part of the time.
//!
//! | part | is | for |
//! |---|---|---|
//! | [`Step`] | a few counts and times | the charts |
//! | `timeline` | a file's steps | the charts of a file |
//! | [`Slice`] | all of a point's tables; they add up, and can be stored | the history |
//! | [`Slicer`] | cuts copies of the hand-overs into slices of a second | the history |
//! | `lens` | sums single events again, for a [`Selection`] | `--since`, `--host` and the like |
//! | [`Breakdown`] | the same events by row and time | zoom in a report file |

mod breakdown;
mod lens;
mod selection;
mod slice;
mod slicer;
mod step;
mod timeline;
mod update;

pub use breakdown::{Breakdown, Cells, RowKey};
pub(crate) use lens::Lens;
pub use selection::{PairFilter, Selection};
pub(crate) use slice::{Kept, Section, StoredPair, encode};
pub use slice::{Slice, StoredSlice};
pub use slicer::Slicer;
pub(crate) use step::Timed;
pub use step::{Activity, Step, StepRow, Steps};
pub(crate) use timeline::Timeline;
pub(crate) use update::Chronicle;
pub use update::{Sighting, Update};
