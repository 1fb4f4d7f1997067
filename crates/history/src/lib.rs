//! What outlasts a restart. It owns the findings file and the thread that writes it, and only reads snapshots.

mod file;
mod journal;
#[cfg(test)]
mod tests;
mod writer;

pub use journal::FindingsJournal;
pub use writer::JournalWriter;
