//! Routine and maintenance mode, and the watch list.

mod entry;
mod expiry;
mod hosts;
mod resolved;

use serde::{Deserialize, Serialize};

pub use entry::WatchEntry;
pub use expiry::{LONGEST_WATCH, Time};
pub use resolved::{ResolvedEntry, ResolvedMode};

use crate::Error;

/// Workers go through the list for each new flow, so it has to stay short.
pub const MAX_WATCH_ENTRIES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Routine,
    Maintenance,
}

impl Mode {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Routine => "routine",
            Self::Maintenance => "maintenance",
        }
    }
}

/// What maintenance mode does with traffic outside the watch list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OtherTraffic {
    #[default]
    Keep,
    Ignore,
}

impl OtherTraffic {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Ignore => "ignore",
        }
    }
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
    /// The entries in force: none in routine mode.
    pub fn watched(&self) -> &[WatchEntry] {
        match self.mode {
            Mode::Routine => &[],
            Mode::Maintenance => &self.watch,
        }
    }

    pub fn ignores_other_traffic(&self) -> bool {
        self.mode == Mode::Maintenance && self.other_traffic == OtherTraffic::Ignore
    }

    pub fn validate(&self) -> Result<(), Error> {
        if self.watch.len() > MAX_WATCH_ENTRIES {
            return Err(Error::TooManyEntries(self.watch.len()));
        }
        if self.watch.is_empty() && self.ignores_other_traffic() {
            return Err(Error::NothingMeasured);
        }
        Ok(())
    }
}

/// A request to change the mode. What it leaves out stays as it is.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModeChange {
    pub mode: Mode,
    pub watch: Option<Vec<WatchEntry>>,
    pub other_traffic: Option<OtherTraffic>,
}

impl ModeChange {
    pub(crate) fn applied_to(self, old: &ModeSetting) -> ModeSetting {
        ModeSetting {
            mode: self.mode,
            watch: self.watch.unwrap_or_else(|| old.watch.clone()),
            other_traffic: self.other_traffic.unwrap_or(old.other_traffic),
        }
    }
}
