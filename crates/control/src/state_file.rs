//! The file that keeps a change of mode over restarts.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::{Error, ModeSetting, TextError, WatchEntry, clear_unfinished, read_text, replace_file};

/// Format 2 is format 1 with names in a watch list. A file with none stays readable after a downgrade.
const NEWEST_FORMAT: u32 = 2;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    setting: ModeSetting,
    /// What the config said at the time. If it now says something else, that edit is the later change.
    configured: ModeSetting,
}

/// The stored setting, if there is one and the config has not been edited since.
pub fn load(path: &Path, configured: &ModeSetting) -> Result<Option<ModeSetting>, Error> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    clear_unfinished(path);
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
    let stored: Stored = serde_json::from_str(&text).map_err(|error| unreadable(&error))?;
    stored.setting.validate().map_err(|error| unreadable(&error))?;
    if stored.configured == *configured {
        return Ok(Some(stored.setting));
    }
    // Left in place, it would come back if the edit were undone.
    fs::remove_file(path).map_err(|cause| Error::Store { path: path.into(), cause })?;
    Ok(None)
}

pub fn save(path: &Path, setting: &ModeSetting, configured: &ModeSetting) -> Result<(), Error> {
    let holds_names = setting.watch.iter().chain(&configured.watch).any(WatchEntry::holds_a_name);
    let format = if holds_names { NEWEST_FORMAT } else { 1 };
    let stored = Stored { format, setting: setting.clone(), configured: configured.clone() };
    let json = serde_json::to_vec_pretty(&stored).map_err(io::Error::from);
    json.and_then(|json| replace_file(path, &json)).map_err(|cause| Error::Store { path: path.into(), cause })
}
