//! Holds the settings in force. The latest change wins, whatever carried it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use crate::token::{Refusal, Token};
use crate::{Error, ModeChange, ModeSetting, Names, ResolvedMode, WatchEntry, state_file};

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

/// A [`Configured`] whose token and names have been read.
pub struct Loaded {
    configured: Configured,
    names: Names,
    token: Option<Token>,
}

impl Configured {
    /// It needs no store, so a file that blocks holds up no change.
    pub fn load(self) -> Result<Loaded, Error> {
        self.monitoring.validate()?;
        let names = self.names_file.as_deref().map(Names::load).transpose()?.unwrap_or_default();
        let token = self.token_file.as_deref().map(Token::read).transpose()?;
        Ok(Loaded { configured: self, names, token })
    }
}

impl Loaded {
    pub fn token(&self) -> Option<&Token> {
        self.token.as_ref()
    }
}

/// The default is routine mode, with no names and no token.
#[derive(Default)]
pub struct Store {
    /// Held through a change, disk write included. Readers never take it.
    configured: Mutex<Configured>,
    mode: watch::Sender<ModeSetting>,
    names: watch::Sender<Arc<Names>>,
    /// What those two come to.
    resolved: watch::Sender<ResolvedMode>,
    token: watch::Sender<Option<Token>>,
}

/// Follows the mode, and the addresses that its names stand for. A slow reader gets only the latest.
pub struct ModeChanges(watch::Receiver<ResolvedMode>);

impl ModeChanges {
    /// The setting in force, which then counts as seen.
    pub fn current(&mut self) -> ResolvedMode {
        self.0.borrow_and_update().clone()
    }

    /// The setting, if it has changed since it was last seen. Never waits.
    pub fn changed(&mut self) -> Option<ResolvedMode> {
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
        self.apply(new.load()?)
    }

    /// The second half of [`Store::reload`].
    pub fn apply(&self, Loaded { configured: new, names, token }: Loaded) -> Result<(), Error> {
        let mut configured = self.begin_change();
        let changed_since = match &new.state_file {
            Some(path) => state_file::load(path, &new.monitoring)?,
            None => (new.monitoring == configured.monitoring).then(|| self.mode()),
        };
        self.token.send_replace(token);
        self.commit(changed_since.unwrap_or_else(|| new.monitoring.clone()), Arc::new(names));
        *configured = new;
        Ok(())
    }

    pub fn mode(&self) -> ModeSetting {
        self.mode.borrow().clone()
    }

    pub fn mode_changes(&self) -> ModeChanges {
        ModeChanges(self.resolved.subscribe())
    }

    pub fn names(&self) -> Arc<Names> {
        self.names.borrow().clone()
    }

    /// They hold until the next [`Store::reload`].
    pub fn set_names(&self, names: Names) {
        let _changing = self.begin_change();
        self.commit(self.mode(), Arc::new(names));
    }

    pub(crate) fn names_file(&self) -> Option<PathBuf> {
        self.begin_change().names_file.clone()
    }

    /// Takes what was read from `path`, unless a reload has named another file meanwhile.
    pub(crate) fn follow_names(&self, path: &Path, names: Names) {
        let configured = self.begin_change();
        if configured.names_file.as_deref() == Some(path) && names != *self.names() {
            self.commit(self.mode(), Arc::new(names));
            tracing::info!("the names are read again");
        }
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
        let (old, names) = (self.mode(), self.names());
        let setting = change.applied_to(&old);
        setting.validate()?;
        // An entry whose name has since left the file must not block other changes to the list.
        let mut new_entries = setting.watch.iter().filter(|entry| !old.watch.contains(entry));
        if let Some(unknown) = new_entries.find_map(|entry| entry.unknown_name(&names)) {
            return Err(Error::UnknownName(unknown));
        }
        if let Some(path) = &configured.state_file {
            state_file::save(path, &setting, &configured.monitoring)?;
        }
        self.commit(setting.clone(), names);
        Ok(setting)
    }

    /// One failed change must not block the later ones.
    fn begin_change(&self) -> MutexGuard<'_, Configured> {
        self.configured.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The caller has begun a change.
    fn commit(&self, setting: ModeSetting, names: Arc<Names>) {
        let (old, old_names) = (self.mode(), self.names.send_replace(names.clone()));
        let was_told =
            |entry: &WatchEntry| old.watched().contains(entry) && entry.unknown_name(&old_names).is_some();
        for unknown in
            setting.watched().iter().filter(|it| !was_told(it)).filter_map(|it| it.unknown_name(&names))
        {
            tracing::warn!("an entry of the watch list matches nothing for now: {unknown}");
        }
        let resolved = setting.resolve(&names);
        if setting != old {
            tracing::info!(mode = ?setting.mode, watch_entries = setting.watch.len(), "mode set");
            self.mode.send_replace(setting);
        }
        if resolved != *self.resolved.borrow() {
            self.resolved.send_replace(resolved);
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
        assert_eq!((changes.current(), changes.changed()), (ResolvedMode::default(), None));
        store.change(json(WATCH_ONE)).unwrap();
        store.change(json(r#"{"mode": "routine"}"#)).unwrap();
        assert_eq!(changes.changed(), Some(ResolvedMode::default()));
        assert_eq!(store.mode(), ModeSetting { mode: Mode::Routine, ..json(WATCH_ONE) });
        assert_eq!(changes.changed(), None);
    }

    const WATCH_JOB: &str = r#"{"mode": "maintenance", "watch": [{"job": "llm"}]}"#;

    /// The job has the even addresses, so none are neighbours.
    fn job_of(nics: u32) -> Names {
        let rows = (0..nics).map(|nic| format!("10.0.{}.{},llm\n", nic / 128, nic % 128 * 2));
        Names::parse(&format!("address,job\n10.9.9.9,other\n{}", String::from_iter(rows))).unwrap()
    }

    #[test]
    fn a_watch_by_name_follows_the_names_and_outlives_them() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(files(&directory)).unwrap();
        let mut changes = store.mode_changes();
        let mut ranges = || changes.changed().map(|mode| mode.watched[0].host.as_ref().unwrap().len());
        let refusal = store.change(json(WATCH_JOB)).unwrap_err();
        assert!(refusal.is_invalid_change() && refusal.to_string().contains("no job \"llm\""), "{refusal}");
        store.set_names(job_of(1024));
        store.change(json(WATCH_JOB)).unwrap();
        assert_eq!(ranges(), Some(1024));
        store.set_names(job_of(1024));
        assert_eq!(ranges(), None, "the workers are left alone");
        store.set_names(job_of(0));
        assert_eq!(ranges(), Some(0));

        let store = Store::open(files(&directory)).unwrap();
        assert_eq!(store.mode(), json(WATCH_JOB));
        store.change(json(r#"{"mode": "maintenance", "watch": [{"job": "llm"}, "10.0.0.1"]}"#)).unwrap();
        assert!(Store::open(Configured { monitoring: json(WATCH_JOB), ..Configured::default() }).is_ok());
    }

    #[test]
    fn format_1_opens_and_is_kept_until_a_name_is_stored() {
        let directory = tempfile::tempdir().unwrap();
        let path = files(&directory).state_file.unwrap();
        let released = r#"{"format": 1,
            "setting": {"mode": "maintenance", "watch": [{"host": "10.0.0.1/32"}], "other_traffic": "keep"},
            "configured": {"mode": "routine", "watch": [], "other_traffic": "keep"}}"#;
        fs::create_dir(directory.path().join("state")).and_then(|()| fs::write(&path, released)).unwrap();
        let store = Store::open(files(&directory)).unwrap();
        assert_eq!(store.mode(), json(WATCH_ONE));
        let stored = || json::<serde_json::Value>(&fs::read_to_string(&path).unwrap());
        store.change(json(WATCH_ONE)).unwrap();
        assert_eq!(stored(), json::<serde_json::Value>(released));
        store.set_names(job_of(1));
        store.change(json(WATCH_JOB)).unwrap();
        assert_eq!(stored()["format"], 2);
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
        fs::write(files(&directory).state_file.unwrap(), r#"{"format": 3}"#).unwrap();
        let error = Store::open(files(&directory)).err().unwrap();
        assert!(error.to_string().contains("format 3"), "{error}");
    }
}
