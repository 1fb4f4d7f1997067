//! Holds the mode in force. The latest change wins, whether it came through the API or the config.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crossbeam::channel::{Receiver, Sender, bounded};
use serde::{Deserialize, Serialize};

use super::token::{Refusal, Token};
use super::{ModeChange, ModeError, ModeSetting};
use crate::lock;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default)]
pub struct ModeFiles {
    /// Holds the bearer token. Without one, the API refuses every change.
    pub token: Option<PathBuf>,
    /// Keeps a change made through the API. Without one, the change lasts until the process ends.
    pub state: Option<PathBuf>,
}

/// The default is routine mode, which the API cannot change.
#[derive(Default)]
pub struct ModeStore {
    /// Held through a change, disk write included; readers take only the locks below.
    origin: Mutex<Origin>,
    token: Mutex<Option<Token>>,
    current: Mutex<ModeSetting>,
    /// Each with a receiver of our own, to take back a setting that was not collected in time.
    subscribers: Mutex<Vec<(Sender<ModeSetting>, Receiver<ModeSetting>)>>,
}

#[derive(Default)]
struct Origin {
    configured: ModeSetting,
    state_file: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    setting: ModeSetting,
    /// What the config said at the time. If it now says something else, that edit is the later change.
    configured: ModeSetting,
}

impl ModeStore {
    /// Starts from the stored setting, unless `configured` has been edited since that was stored.
    pub fn open(configured: ModeSetting, files: ModeFiles) -> Result<Self, ModeError> {
        let store = Self::default();
        store.reload(configured, files)?;
        Ok(store)
    }

    /// For SIGHUP: reads the token again, and applies `configured` if it has been edited.
    /// After an error everything is as before.
    pub fn reload(&self, configured: ModeSetting, files: ModeFiles) -> Result<(), ModeError> {
        let mut origin = lock(&self.origin);
        configured.validate()?;
        let token = files.token.as_deref().map(Token::read).transpose()?;
        let stored = files.state.as_deref().map(|path| load(path, &configured)).transpose()?.flatten();
        let setting = match stored {
            Some(setting) => setting,
            None if files.state.is_none() && configured == origin.configured => self.current(),
            None => configured.clone(),
        };
        *origin = Origin { configured, state_file: files.state };
        *lock(&self.token) = token;
        self.install(setting);
        Ok(())
    }

    pub fn current(&self) -> ModeSetting {
        lock(&self.current).clone()
    }

    /// Yields the current setting at once, then each change. A slow reader gets only the latest.
    pub fn subscribe(&self) -> Receiver<ModeSetting> {
        let (sender, receiver) = bounded(1);
        let mut subscribers = lock(&self.subscribers);
        let _ = sender.try_send(self.current());
        subscribers.push((sender, receiver.clone()));
        receiver
    }

    pub(crate) fn authorize(&self, header: Option<&[u8]>) -> Result<(), Refusal> {
        lock(&self.token).as_ref().ok_or(Refusal::NotConfigured)?.check(header)
    }

    /// A change takes effect only once it is on disk.
    pub(crate) fn change(&self, change: ModeChange) -> Result<ModeSetting, ModeError> {
        let origin = lock(&self.origin);
        let setting = change.applied_to(&self.current());
        setting.validate()?;
        if let Some(path) = &origin.state_file {
            let stored =
                Stored { format: FORMAT, setting: setting.clone(), configured: origin.configured.clone() };
            save(path, &stored).map_err(|cause| ModeError::Store { path: path.clone(), cause })?;
        }
        self.install(setting.clone());
        Ok(setting)
    }

    fn install(&self, setting: ModeSetting) {
        if std::mem::replace(&mut *lock(&self.current), setting.clone()) == setting {
            return;
        }
        tracing::info!(mode = ?setting.mode, watch_entries = setting.watch.len(), "mode set");
        for (sender, receiver) in lock(&self.subscribers).iter() {
            let _ = receiver.try_recv();
            let _ = sender.try_send(setting.clone());
        }
    }
}

/// The stored setting, if there is one and the config has not overtaken it.
fn load(path: &Path, configured: &ModeSetting) -> Result<Option<ModeSetting>, ModeError> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let unreadable = |cause: &dyn ToString| ModeError::Load { path: path.into(), cause: cause.to_string() };
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(|error| unreadable(&error))?,
    };
    let Version { format } = serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))?;
    if format != FORMAT {
        return Err(unreadable(&format!("it has format {format}, and this version reads format {FORMAT}")));
    }
    let stored: Stored = serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))?;
    stored.setting.validate().map_err(|error| unreadable(&error))?;
    if stored.configured == *configured {
        return Ok(Some(stored.setting));
    }
    // Left in place, it would come back if the edit were undone.
    fs::remove_file(path).map_err(|cause| ModeError::Store { path: path.into(), cause })?;
    Ok(None)
}

/// A crash or a full disk leaves the old file or the new one, never part of either.
fn save(path: &Path, stored: &Stored) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(&serde_json::to_vec_pretty(stored)?)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    // The rename has happened, so the change stands even where a directory cannot be synced.
    let _ = File::open(directory).and_then(|directory| directory.sync_all());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mode;

    const WATCH_ONE: &str = r#"{"mode": "maintenance", "watch": ["10.0.0.1"]}"#;
    const WATCH_TWO: &str = r#"{"mode": "maintenance", "watch": ["10.0.0.2"]}"#;

    fn json<T: serde::de::DeserializeOwned>(text: &str) -> T {
        serde_json::from_str(text).unwrap()
    }

    fn files(directory: &tempfile::TempDir) -> ModeFiles {
        ModeFiles { token: None, state: Some(directory.path().join("state/mode.json")) }
    }

    #[test]
    fn the_latest_change_wins_across_restarts_and_reloads() {
        let directory = tempfile::tempdir().unwrap();
        let open = || ModeStore::open(ModeSetting::default(), files(&directory)).unwrap();
        open().change(json(WATCH_ONE)).unwrap();
        let store = open();
        assert_eq!(store.current(), json(WATCH_ONE));
        store.reload(ModeSetting::default(), files(&directory)).unwrap();
        assert_eq!(store.current(), json(WATCH_ONE), "the config has not changed");
        store.reload(json(WATCH_TWO), files(&directory)).unwrap();
        assert_eq!(store.current(), json(WATCH_TWO));
        assert_eq!(open().current(), ModeSetting::default(), "undoing the edit revives nothing");
    }

    #[test]
    fn a_subscriber_gets_the_current_setting_and_then_the_latest() {
        let store = ModeStore::default();
        let changes = store.subscribe();
        assert_eq!(changes.try_recv(), Ok(ModeSetting::default()));
        store.change(json(WATCH_ONE)).unwrap();
        store.change(json(r#"{"mode": "routine"}"#)).unwrap();
        let latest: Vec<_> = changes.try_iter().collect();
        assert_eq!(latest, [ModeSetting { mode: Mode::Routine, ..json(WATCH_ONE) }]);
        assert!(latest[0].to_watch().rules.is_empty());
    }

    #[test]
    fn a_change_that_cannot_be_stored_does_not_happen() {
        let directory = tempfile::tempdir().unwrap();
        let store = ModeStore::open(ModeSetting::default(), files(&directory)).unwrap();
        fs::write(directory.path().join("state"), "a file where the directory should be").unwrap();
        assert!(matches!(store.change(json(WATCH_ONE)), Err(ModeError::Store { .. })));
        assert_eq!(store.current(), ModeSetting::default());
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("state")).unwrap();
        fs::write(files(&directory).state.unwrap(), r#"{"format": 2}"#).unwrap();
        let error = ModeStore::open(ModeSetting::default(), files(&directory)).err().unwrap();
        assert!(error.to_string().contains("format 2"), "{error}");
    }
}
