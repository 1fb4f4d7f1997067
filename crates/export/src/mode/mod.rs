//! Routine and maintenance mode: the setting, who may change it, and where it is kept.

mod entry;
mod store;
mod token;

use std::io;
use std::path::PathBuf;

use rocetap_track::Watch;
use serde::{Deserialize, Serialize};

pub use entry::WatchEntry;
pub use store::{ModeFiles, ModeStore};
pub(crate) use token::Refusal;

/// Workers go through the list for each new flow, so it has to stay short.
const MAX_WATCH_ENTRIES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Routine,
    Maintenance,
}

/// What maintenance mode does with traffic outside the watch list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OtherTraffic {
    #[default]
    Keep,
    Ignore,
}

/// Has the same keys in the API and in a TOML config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModeSetting {
    pub mode: Mode,
    /// Routine mode remembers the list but does not use it.
    pub watch: Vec<WatchEntry>,
    pub other_traffic: OtherTraffic,
}

impl ModeSetting {
    /// What the trackers follow: nothing in routine mode.
    pub fn to_watch(&self) -> Watch {
        match self.mode {
            Mode::Routine => Watch::default(),
            Mode::Maintenance => Watch {
                rules: self.watch.iter().map(WatchEntry::to_rule).collect(),
                ignore_others: self.other_traffic == OtherTraffic::Ignore,
            },
        }
    }

    pub fn validate(&self) -> Result<(), ModeError> {
        if self.watch.len() > MAX_WATCH_ENTRIES {
            return Err(ModeError::TooManyEntries(self.watch.len()));
        }
        if self.watch.is_empty() && self.to_watch().ignore_others {
            return Err(ModeError::NothingMeasured);
        }
        Ok(())
    }
}

/// The body of `PUT /api/v1/mode`. What it leaves out stays as it is.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModeChange {
    mode: Mode,
    watch: Option<Vec<WatchEntry>>,
    other_traffic: Option<OtherTraffic>,
}

impl ModeChange {
    fn applied_to(self, old: &ModeSetting) -> ModeSetting {
        ModeSetting {
            mode: self.mode,
            watch: self.watch.unwrap_or_else(|| old.watch.clone()),
            other_traffic: self.other_traffic.unwrap_or(old.other_traffic),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ModeError {
    #[error(
        "the watch list has {0} entries, over the limit of {MAX_WATCH_ENTRIES}: merge addresses into prefixes"
    )]
    TooManyEntries(usize),
    #[error(
        "an empty watch list with other traffic ignored would measure nothing: add an entry, or keep other traffic"
    )]
    NothingMeasured,
    #[error(
        "cannot use the token file {path}: {cause}; put one line of random text in it, readable by this user"
    )]
    Token { path: PathBuf, cause: String },
    #[error("cannot read the stored mode {path}: {cause}; delete the file to use the configured mode")]
    Load { path: PathBuf, cause: String },
    #[error("cannot store the mode in {path}: {cause}; make its directory writable and check for free space")]
    Store { path: PathBuf, cause: io::Error },
}
