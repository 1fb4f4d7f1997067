//! Storage I/Os: per point, and matched between the compute side and the storage side.

mod ios;
mod matcher;
mod path;

pub(crate) use ios::Ios;
pub use ios::{IoDetail, IoRow};
pub(crate) use matcher::{Matched, Matcher};
pub use path::{IoPath, Part, Split};
