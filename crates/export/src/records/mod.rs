//! One record per message or I/O: in a file that the user names, or in the journal of maintenance mode.

mod demand;
mod excerpts;
mod file;
mod journal;
mod ring;
mod rows;
mod slow;

pub use demand::Demand;
pub use file::RecordFile;
pub use journal::{Journal, JournalCounts, JournalSettings};
pub(crate) use rows::defused;
pub use rows::{IoRow, MessageRow, Row};
