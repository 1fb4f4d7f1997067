//! Holds the settings in force. The latest change wins, whatever carried it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use crate::token::{Refusal, Token};
use crate::{Error, ModeChange, ModeSetting, Names, state_file};

/// The part of the config that can change without a restart.
#[derive(Clone, Debug, Default)]
pub struct Configured {
    pub monitoring: ModeSetting,
    pub names_file: Option<PathBuf>,
    /// Holds the token. Without one, [`Store::authorize`] refuses everyone.
    pub token_file: Option<PathBuf>,
    /// Keeps a [`Store::change`]. Without one, the change lasts until the process ends.
    pub state_file: Option<PathBuf>,
}

/// The default is routine mode, with no names and no token.
#[derive(Default)]
pub struct Store {
    /// Held through a change, disk write included. Readers never take it.
    configured: Mutex<Configured>,
    mode: watch::Sender<ModeSetting>,
    names: watch::Sender<Arc<Names>>,
    token: watch::Sender<Option<Token>>,
}

/// Follows the mode. A slow reader gets only the latest.
pub struct ModeChanges(watch::Receiver<ModeSetting>);

impl ModeChanges {
    /// The setting in force, which then counts as seen.
    pub fn current(&mut self) -> ModeSetting {
        self.0.borrow_and_update().clone()
    }

    /// The setting, if it has changed since it was last seen. Never waits.
    pub fn changed(&mut self) -> Option<ModeSetting> {
        self.0.has_changed().unwrap_or(false).then(|| self.current())
    }
}

impl Store {
    /// Starts from the stored mode, unless the configured one has been edited since that was stored.
    pub fn open(configured: Configured) -> Result<Self, Error> {
        let store = Self::default();
        store.reload(configured)?;
        Ok(store)
    }

    /// Reads the token and the names again, and applies the configured mode if it has been edited.
    /// After an error everything is as before.
    pub fn reload(&self, new: Configured) -> Result<(), Error> {
        let mut configured = self.begin_change();
        new.monitoring.validate()?;
        let names = new.names_file.as_deref().map(Names::load).transpose()?.unwrap_or_default();
        let token = new.token_file.as_deref().map(Token::read).transpose()?;
        let changed_since = match &new.state_file {
            Some(path) => state_file::load(path, &new.monitoring)?,
            None => (new.monitoring == configured.monitoring).then(|| self.mode()),
        };
        self.set_names(names);
        self.token.send_replace(token);
        self.commit(changed_since.unwrap_or_else(|| new.monitoring.clone()));
        *configured = new;
        Ok(())
    }

    pub fn mode(&self) -> ModeSetting {
        self.mode.borrow().clone()
    }

    pub fn mode_changes(&self) -> ModeChanges {
        ModeChanges(self.mode.subscribe())
    }

    pub fn names(&self) -> Arc<Names> {
        self.names.borrow().clone()
    }

    /// They hold until the next [`Store::reload`].
    pub fn set_names(&self, names: Names) {
        self.names.send_replace(Arc::new(names));
    }

    /// Gives a new token, which holds until the next [`Store::reload`].
    pub fn make_token(&self) -> String {
        let (token, text) = Token::random();
        self.token.send_replace(Some(token));
        text
    }

    /// For a transport that has no authentication of its own.
    pub fn authorize(&self, offered: Option<&[u8]>) -> Result<(), Refusal> {
        self.token.borrow().as_ref().ok_or(Refusal::NotConfigured)?.check(offered.ok_or(Refusal::Missing)?)
    }

    /// A change takes effect only once it is on disk.
    pub fn change(&self, change: ModeChange) -> Result<ModeSetting, Error> {
        let configured = self.begin_change();
        let setting = change.applied_to(&self.mode());
        setting.validate()?;
        if let Some(path) = &configured.state_file {
            state_file::save(path, &setting, &configured.monitoring)?;
        }
        self.commit(setting.clone());
        Ok(setting)
    }

    /// One failed change must not block the later ones.
    fn begin_change(&self) -> MutexGuard<'_, Configured> {
        self.configured.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn commit(&self, setting: ModeSetting) {
        if setting != self.mode() {
            tracing::info!(mode = ?setting.mode, watch_entries = setting.watch.len(), "mode set");
            self.mode.send_replace(setting);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Mode;

    const WATCH_ONE: &str = r#"{"mode": "maintenance", "watch": ["10.0.0.1"]}"#;
    const WATCH_TWO: &str = r#"{"mode": "maintenance", "watch": ["10.0.0.2"]}"#;

    fn json<T: serde::de::DeserializeOwned>(text: &str) -> T {
        serde_json::from_str(text).unwrap()
    }

    fn files(directory: &tempfile::TempDir) -> Configured {
        Configured { state_file: Some(directory.path().join("state/mode.json")), ..Configured::default() }
    }

    #[test]
    fn the_latest_change_wins_across_restarts_and_reloads() {
        let directory = tempfile::tempdir().unwrap();
        let open = || Store::open(files(&directory)).unwrap();
        open().change(json(WATCH_ONE)).unwrap();
        let store = open();
        assert_eq!(store.mode(), json(WATCH_ONE));
        store.reload(files(&directory)).unwrap();
        assert_eq!(store.mode(), json(WATCH_ONE), "the config has not changed");
        store.reload(Configured { monitoring: json(WATCH_TWO), ..files(&directory) }).unwrap();
        assert_eq!(store.mode(), json(WATCH_TWO));
        assert_eq!(open().mode(), ModeSetting::default(), "undoing the edit revives nothing");
    }

    #[test]
    fn a_subscriber_gets_the_current_setting_and_then_the_latest() {
        let store = Store::default();
        let mut changes = store.mode_changes();
        assert_eq!((changes.current(), changes.changed()), (ModeSetting::default(), None));
        store.change(json(WATCH_ONE)).unwrap();
        store.change(json(r#"{"mode": "routine"}"#)).unwrap();
        let latest = changes.changed().unwrap();
        assert_eq!(latest, ModeSetting { mode: Mode::Routine, ..json(WATCH_ONE) });
        assert!(latest.watched().is_empty());
        assert_eq!(changes.changed(), None);
    }

    #[test]
    fn a_reload_with_one_bad_file_changes_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let (names, token) = (directory.path().join("names"), directory.path().join("token"));
        fs::write(&names, "address,host\n10.0.0.1,a\n").unwrap();
        let new = Configured {
            monitoring: json(WATCH_ONE),
            names_file: Some(names),
            token_file: Some(token.clone()),
            state_file: None,
        };
        let store = Store::default();
        let state = || (store.mode(), store.names().is_empty(), store.authorize(Some(b"t")));
        assert!(matches!(store.reload(new.clone()), Err(Error::Token { .. })));
        assert_eq!(state(), (ModeSetting::default(), true, Err(Refusal::NotConfigured)));
        fs::write(token, "t").unwrap();
        store.reload(new).unwrap();
        assert_eq!(state(), (json(WATCH_ONE), false, Ok(())));
    }

    #[test]
    fn a_change_that_cannot_be_stored_does_not_happen() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(files(&directory)).unwrap();
        fs::write(directory.path().join("state"), "a file where the directory should be").unwrap();
        assert!(matches!(store.change(json(WATCH_ONE)), Err(Error::Store { .. })));
        assert_eq!(store.mode(), ModeSetting::default());
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("state")).unwrap();
        fs::write(files(&directory).state_file.unwrap(), r#"{"format": 2}"#).unwrap();
        let error = Store::open(files(&directory)).err().unwrap();
        assert!(error.to_string().contains("format 2"), "{error}");
    }
}
