//! The part that runs on the packet path.

mod increment;
mod link;
mod recorder;
mod totals;

pub(crate) use link::Link;
pub use recorder::Recorder;
pub use totals::{Class, SizeClass, Totals};
