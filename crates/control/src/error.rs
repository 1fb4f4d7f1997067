//! Why a change was refused. Each message names the remedy.

use std::io;
use std::path::PathBuf;

use crate::{Lock, MAX_WATCH_ENTRIES, Time};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the watch list has {0} entries, over the limit of {MAX_WATCH_ENTRIES}: merge addresses into prefixes, or name their job or rail"
    )]
    TooManyEntries(usize),
    #[error(
        "an empty watch list with other traffic ignored would measure nothing: add an entry, or keep other traffic"
    )]
    NothingMeasured,
    #[error("{0}")]
    UnknownName(String),
    #[error("the order names nothing to watch: add an entry")]
    EmptyOrder,
    #[error("a watch cannot last {0} seconds: give it from 1 second to 366 days")]
    Duration(u64),
    #[error("a new watch ends at {0}, which has passed on the appliance's clock: give a later time")]
    Expired(Time),
    #[error("the watch list takes over {0} bytes: shorten its names")]
    TooLong(u64),
    #[error(
        "the settings have been locked by {} since {}: try again once it unlocks, or end it with kill-session",
        .0.holder.name,
        .0.since
    )]
    Locked(Lock),
    #[error("cannot use the token file {path}: {cause}; it must hold one line of random text")]
    Token { path: PathBuf, cause: String },
    #[error("cannot read the stored mode {path}: {cause}; delete the file to use the configured mode")]
    Load { path: PathBuf, cause: String },
    #[error("cannot store the mode in {path}: {cause}; make its directory writable and check for free space")]
    Store { path: PathBuf, cause: io::Error },
    #[error("names file {path}: {cause}")]
    Names { path: PathBuf, cause: String },
}

impl Error {
    /// Whether the change itself is at fault, and not the appliance's files.
    pub fn is_invalid_change(&self) -> bool {
        matches!(
            self,
            Self::TooManyEntries(_)
                | Self::NothingMeasured
                | Self::UnknownName(_)
                | Self::EmptyOrder
                | Self::Duration(_)
                | Self::Expired(_)
                | Self::TooLong(_)
        )
    }
}
