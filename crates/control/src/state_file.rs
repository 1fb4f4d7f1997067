//! The file that keeps changes over restarts.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::{
    Configured, Error, ModeSetting, Settings, TextError, ThresholdValues, Time, WatchEntry, read_text,
    replace_file,
};

/// Format 2 adds hosts' names in a watch list, and format 3 expiry, entries' names and thresholds. A file gets the
/// oldest format that holds it, and so stays readable after a downgrade if it can.
const NEWEST_FORMAT: u32 = 3;
const MAX_BYTES: u64 = 1 << 20;

/// Each part has what the config said at the time. If that now says something else, its edit is the later change.
#[derive(Serialize, Deserialize)]
pub struct Stored {
    format: u32,
    setting: ModeSetting,
    configured: ModeSetting,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    routine_at_ns: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    thresholds: Option<StoredThresholds>,
}

#[derive(Serialize, Deserialize)]
struct StoredThresholds {
    setting: ThresholdValues,
    configured: ThresholdValues,
}

impl Stored {
    pub fn new(settings: &Settings, config: &Configured) -> Self {
        let Settings { monitoring: setting, routine_at: routine_at_ns, thresholds } = settings.clone();
        let thresholds = (thresholds != config.thresholds)
            .then(|| StoredThresholds { setting: thresholds, configured: config.thresholds.clone() });
        let entries = || setting.watch.iter().chain(&config.monitoring.watch);
        let is_of_format_3 = |entry: &WatchEntry| entry.expires().is_some() || entry.name().is_some();
        let format = if routine_at_ns.is_some() || thresholds.is_some() || entries().any(is_of_format_3) {
            3
        } else if entries().any(WatchEntry::holds_a_name) {
            2
        } else {
            1
        };
        Self { format, setting, configured: config.monitoring.clone(), routine_at_ns, thresholds }
    }

    /// Whether the config has been edited in a part that is stored.
    pub fn is_overtaken_by(&self, config: &Configured) -> bool {
        self.configured != config.monitoring
            || self.thresholds.as_ref().is_some_and(|stored| stored.configured != config.thresholds)
    }

    /// Of each part, the later change.
    pub fn under(self, config: &Configured) -> Settings {
        let mut settings = config.settings();
        if self.configured == config.monitoring {
            (settings.monitoring, settings.routine_at) = (self.setting, self.routine_at_ns);
        }
        if let Some(stored) = self.thresholds.filter(|stored| stored.configured == config.thresholds) {
            settings.thresholds = stored.setting;
        }
        settings
    }

    pub fn load(path: &Path) -> Result<Option<Self>, Error> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let unreadable = |cause: &dyn ToString| Error::Load { path: path.into(), cause: cause.to_string() };
        let text = match read_text(path, MAX_BYTES) {
            Err(TextError::Unreadable(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| unreadable(&error))?,
        };
        let Version { format } = serde_json::from_str(&text).map_err(|error| unreadable(&error))?;
        if !(1..=NEWEST_FORMAT).contains(&format) {
            return Err(unreadable(&format!(
                "it has format {format}, and this version reads up to {NEWEST_FORMAT}"
            )));
        }
        let stored: Self = serde_json::from_str(&text).map_err(|error| unreadable(&error))?;
        stored.setting.validate().map_err(|error| unreadable(&error))?;
        Ok(Some(stored))
    }

    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let unwritable = |cause| Error::Store { path: path.into(), cause };
        let json = serde_json::to_vec_pretty(self).map_err(|error| unwritable(error.into()))?;
        if json.len() as u64 > MAX_BYTES {
            return Err(Error::TooLong(MAX_BYTES));
        }
        replace_file(path, &json).map_err(unwritable)
    }
}

/// Whether a start would take the file. It changes nothing.
pub fn check_state_file(path: &Path) -> Result<(), Error> {
    Stored::load(path).map(drop)
}

/// Left as it is, what a config has overtaken would come back if the edit were undone.
pub fn forget_overtaken(path: &Path, settings: &Settings, config: &Configured) -> Result<(), Error> {
    if *settings == config.settings() {
        fs::remove_file(path).map_err(|cause| Error::Store { path: path.into(), cause })
    } else {
        Stored::new(settings, config).save(path)
    }
}
