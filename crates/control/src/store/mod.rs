//! Holds the settings in force. The latest change wins, whatever carried it.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use crate::state_file::{self, Stored};
use crate::token::{Refusal, Token};
use crate::{
    Author, Error, Lock, ModeChange, ModeSetting, Names, ResolvedMode, Settings, ThresholdValues, Time,
    WatchEntry, WatchOrder, clear_unfinished,
};

/// The part of the config that can change without a restart.
#[derive(Clone, Debug, Default)]
pub struct Configured {
    pub monitoring: ModeSetting,
    pub thresholds: ThresholdValues,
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
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings { thresholds: self.thresholds.clone(), ..Settings::default() };
        settings.set_monitoring(self.monitoring.clone());
        settings
    }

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
    changing: Mutex<Changing>,
    settings: watch::Sender<Arc<Settings>>,
    names: watch::Sender<Arc<Names>>,
    /// What those two come to.
    resolved: watch::Sender<ResolvedMode>,
    token: watch::Sender<Option<Token>>,
    are_names_stale: AtomicBool,
}

#[derive(Default)]
struct Changing {
    configured: Configured,
    lock: Option<Lock>,
}

impl Changing {
    fn admit(&self, author: &Author) -> Result<(), Error> {
        let of_another = self.lock.as_ref().filter(|lock| lock.holder.session != author.session);
        of_another.map_or(Ok(()), |lock| Err(Error::Locked(lock.clone())))
    }

    fn save(&self, settings: &Settings) -> Result<(), Error> {
        let configured = &self.configured;
        configured.state_file.as_ref().map_or(Ok(()), |path| Stored::new(settings, configured).save(path))
    }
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
    /// Starts from the stored settings, but for those that the config has changed since they were stored.
    pub fn open(configured: Configured) -> Result<Self, Error> {
        let store = Self::default();
        store.reload(configured)?;
        Ok(store)
    }

    /// Reads the token and the names again, and applies the mode and the thresholds if they have been edited.
    /// After an error everything is as before.
    pub fn reload(&self, new: Configured) -> Result<(), Error> {
        self.apply(new.load()?)
    }

    /// The second half of [`Store::reload`].
    pub fn apply(&self, Loaded { configured: new, names, token }: Loaded) -> Result<(), Error> {
        let (mut changing, old, now) = (self.begin_change(), self.settings(), Time::now());
        new.state_file.iter().for_each(|path| clear_unfinished(path));
        let stored = match &new.state_file {
            Some(path) => Stored::load(path)?,
            None => Some(Stored::new(&old, &changing.configured)),
        };
        let is_overtaken = stored.as_ref().is_some_and(|stored| stored.is_overtaken_by(&new));
        let name = match &new.state_file {
            Some(path) if stored.is_some() && !is_overtaken => format!("the config and {}", path.display()),
            _ => "the config".into(),
        };
        let author = Author::named(name);
        let mut settings = stored.map_or_else(|| new.settings(), |stored| stored.under(&new));
        let mut unchanged = Settings::clone(&old);
        [&mut settings, &mut unchanged].into_iter().for_each(|settings| settings.expire(now));
        if settings != unchanged {
            changing.admit(&author)?;
        }
        if let Some(path) = new.state_file.as_ref().filter(|_| is_overtaken) {
            state_file::forget_overtaken(path, &settings, &new)?;
        }
        self.token.send_replace(token);
        author.log(&old, &settings);
        self.commit(Arc::new(settings), Arc::new(names));
        self.set_names_stale(false);
        changing.configured = new;
        Ok(())
    }

    /// The same one until something changes.
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn mode(&self) -> ModeSetting {
        self.settings().monitoring.clone()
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
        self.commit(self.settings(), Arc::new(names));
    }

    /// Whether the names file has been rewritten in a way that could not be taken up.
    pub fn are_names_stale(&self) -> bool {
        self.are_names_stale.load(Relaxed)
    }

    pub(crate) fn set_names_stale(&self, are_stale: bool) {
        self.are_names_stale.store(are_stale, Relaxed);
    }

    pub(crate) fn names_file(&self) -> Option<PathBuf> {
        self.begin_change().configured.names_file.clone()
    }

    /// Takes what was read from `path`, unless a reload has named another file meanwhile.
    pub(crate) fn follow_names(&self, path: &Path, names: Names) {
        let changing = self.begin_change();
        if changing.configured.names_file.as_deref() == Some(path) && names != *self.names() {
            self.commit(self.settings(), Arc::new(names));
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

    pub fn change(&self, change: ModeChange, author: &Author) -> Result<ModeSetting, Error> {
        self.update(author, |settings| {
            settings.set_monitoring(change.applied_to(&settings.monitoring));
            Ok(settings.monitoring.clone())
        })
    }

    /// Also returns when the first of the order's entries stops being watched.
    pub fn watch(&self, order: WatchOrder, author: &Author) -> Result<(ModeSetting, Option<Time>), Error> {
        self.update(author, |settings| {
            let end = settings.add(order, Time::now())?;
            Ok((settings.monitoring.clone(), end))
        })
    }

    /// `edit` is shown the settings in force, and no other change can come before its own.
    pub fn edit<E: From<Error>>(
        &self,
        author: &Author,
        edit: impl FnOnce(&Settings) -> Result<(ModeSetting, ThresholdValues), E>,
    ) -> Result<(), E> {
        self.update(author, |settings| {
            let (monitoring, thresholds) = edit(settings)?;
            if monitoring != settings.monitoring {
                settings.set_monitoring(monitoring);
            }
            settings.thresholds = thresholds;
            Ok(())
        })
    }

    /// Whether it could take the place of the mode in force.
    pub fn check(&self, setting: &ModeSetting) -> Result<(), Error> {
        setting.validate()?;
        let (old, names, now) = (self.settings(), self.names(), Time::now());
        let old = &old.monitoring.watch;
        for entry in setting.watch.iter().filter(|entry| !old.contains(entry)) {
            // An entry whose name has since left the file must not block other changes to the list.
            let is_listed = old.iter().any(|listed| listed.matches_the_same_as(entry));
            if let Some(unknown) = entry.unknown_name(&names).filter(|_| !is_listed) {
                return Err(Error::UnknownName(unknown));
            }
            if let Some(past) = entry.expires().filter(|&end| end <= now) {
                return Err(Error::Expired(past));
            }
        }
        Ok(())
    }

    /// Ends the watches whose time has come. Call it several times a second.
    pub fn expire(&self) {
        if self.settings().next_expiry().is_some_and(|end| end <= Time::now()) {
            self.end_expired(&self.begin_change());
        }
    }

    /// Refused even to the session that holds it.
    pub fn lock(&self, holder: &Author) -> Result<(), Lock> {
        let mut changing = self.begin_change();
        changing.lock.clone().map_or(Ok(()), Err)?;
        changing.lock = Some(Lock { holder: holder.clone(), since: Time::now() });
        Ok(())
    }

    /// Returns whether that session held the lock.
    pub fn unlock(&self, session: u32) -> bool {
        self.begin_change().lock.take_if(|lock| lock.holder.session == Some(session)).is_some()
    }

    pub fn current_lock(&self) -> Option<Lock> {
        self.begin_change().lock.clone()
    }

    /// A change takes effect only once it is on disk.
    fn update<T, E: From<Error>>(
        &self,
        author: &Author,
        change: impl FnOnce(&mut Settings) -> Result<T, E>,
    ) -> Result<T, E> {
        let changing = self.begin_change();
        changing.admit(author)?;
        self.end_expired(&changing);
        let old = self.settings();
        let mut new = Settings::clone(&old);
        let answer = change(&mut new)?;
        self.check(&new.monitoring)?;
        changing.save(&new)?;
        author.log(&old, &new);
        self.commit(Arc::new(new), self.names());
        Ok(answer)
    }

    fn end_expired(&self, changing: &Changing) {
        let old = self.settings();
        let mut new = Settings::clone(&old);
        new.expire(Time::now());
        if new != *old {
            Author::named("expiry").log(&old, &new);
            self.commit(Arc::new(new), self.names());
            // They end even so: the next start finds them expired in the file.
            if let Err(error) = changing.save(&self.settings()) {
                tracing::warn!("{error}");
            }
        }
    }

    /// One failed change must not block the later ones.
    fn begin_change(&self) -> MutexGuard<'_, Changing> {
        self.changing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The caller has begun a change.
    fn commit(&self, settings: Arc<Settings>, names: Arc<Names>) {
        let (old, old_names) = (self.mode(), self.names.send_replace(names.clone()));
        let setting = &settings.monitoring;
        let was_told =
            |entry: &WatchEntry| old.watched().contains(entry) && entry.unknown_name(&old_names).is_some();
        for unknown in
            setting.watched().iter().filter(|it| !was_told(it)).filter_map(|it| it.unknown_name(&names))
        {
            tracing::warn!("an entry of the watch list matches nothing for now: {unknown}");
        }
        let resolved = setting.resolve(&names);
        self.settings.send_replace(settings);
        if resolved != *self.resolved.borrow() {
            self.resolved.send_replace(resolved);
        }
    }
}

#[cfg(test)]
mod tests;
