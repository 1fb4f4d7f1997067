//! What outlasts a restart: traffic over time, and findings with their evidence. docs/history.md gives the rules.
//!
//! ```text
//! statistics thread -> queue -> Archivist -> store/ (SQLite) -> query -> readers
//!                                   |-> the last minute, whole, in memory ---^
//! ```
//! It owns the history file, the findings file and the thread that writes both. It is given copies, so nothing here
//! can hold up live measuring.

#![forbid(unsafe_code)]

mod archivist;
mod exhibits;
mod file;
mod intake;
mod journal;
mod query;
mod store;
mod stretches;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rocetap_stats::{Point, Source};

pub use archivist::{Archivist, JobOf};
pub use journal::FindingsJournal;
pub use query::{RECENT_NS, Scope};
pub use store::{Error, Jobs, Membership};

use crate::intake::Recent;
use crate::store::Store;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// With none, the history is in memory.
    pub file: Option<PathBuf>,
    /// If not, a file that cannot be opened leaves the history in memory.
    pub insists_on_file: bool,
    pub max_bytes: u64,
    pub findings_file: Option<PathBuf>,
}

impl Settings {
    const MEMORY_BYTES: u64 = 128 << 20;
}

impl Default for Settings {
    fn default() -> Self {
        Self { file: None, insists_on_file: false, max_bytes: 4 << 30, findings_file: None }
    }
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Health {
    pub is_on_disk: bool,
    /// It should be on disk, and the latest write or the opening failed.
    pub is_failing: bool,
    /// A replay has met time that an earlier run recorded.
    pub has_skipped: bool,
    pub bytes: u64,
    pub failed_writes: u64,
    pub dropped_updates: u64,
}

pub struct History {
    pub findings: FindingsJournal,
    points: Vec<Point>,
    source: Source,
    store: Mutex<Store>,
    /// A copy of the store's, so that a stalled disk holds up no one who asks for them.
    jobs: Mutex<Arc<Jobs>>,
    /// These two are by point.
    recent: Mutex<Vec<Recent>>,
    is_watched: Vec<AtomicBool>,
    health: Mutex<Health>,
    dropped_updates: AtomicU64,
}

impl History {
    pub fn open(settings: &Settings, points: Vec<Point>, source: Source) -> io::Result<Self> {
        let mut health = Health::default();
        let on_disk = settings.file.as_deref().map(|path| match Store::open(path, settings.max_bytes) {
            Ok(store) => Ok(Some(store)),
            Err(error) if settings.insists_on_file && !error.is_for_lack_of_room() => Err(io::Error::other(
                format!("cannot keep the history in {}: {error}; name another file", path.display()),
            )),
            Err(error) => {
                tracing::error!(
                    "cannot keep the history in {}: {error}; it will last until rocetap ends",
                    path.display()
                );
                health.is_failing = true;
                Ok(None)
            }
        });
        let on_disk = on_disk.transpose()?.flatten();
        health.is_on_disk = on_disk.is_some();
        let in_memory = || Store::in_memory(settings.max_bytes.min(Settings::MEMORY_BYTES));
        let store = on_disk.map_or_else(in_memory, Ok).map_err(io::Error::other)?;
        let findings = FindingsJournal::open(
            store.findings().map_err(io::Error::other)?,
            settings.findings_file.as_deref(),
        )?;
        Ok(Self {
            findings,
            source,
            jobs: Mutex::new(Arc::new(store.jobs().map_err(io::Error::other)?)),
            store: Mutex::new(store),
            recent: Mutex::new(points.iter().map(|_| Recent::default()).collect()),
            is_watched: points.iter().map(|_| AtomicBool::new(true)).collect(),
            points,
            health: Mutex::new(health),
            dropped_updates: AtomicU64::new(0),
        })
    }

    /// A live point is not watched while its links are down, or between its time slices.
    pub fn set_watched(&self, point: usize, is_watched: bool) {
        self.is_watched[point].store(is_watched, Relaxed);
    }

    pub fn health(&self) -> Health {
        Health { dropped_updates: self.dropped_updates.load(Relaxed), ..*lock(&self.health) }
    }
}

/// One failed request must not take the later ones with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
