//! One record per message or I/O: in a file that the user names, or in the journal of maintenance mode.

mod excerpts;
mod file;
mod journal;
mod ring;
mod rows;

pub use file::RecordFile;
pub use journal::{Journal, JournalCounts, JournalSettings};
pub use rows::{IoRow, MessageRow, Row};
