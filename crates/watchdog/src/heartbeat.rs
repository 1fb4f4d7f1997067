//! A thread's sign of life.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, fs, thread};

use crate::silence::Silence;
use crate::{PROCESS, Registry};

/// The count of beats, and in the lowest bit whether the latest announced a slow step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Beat(u64);

impl Beat {
    pub fn next(self, is_slow: bool) -> Self {
        Self((self.0 | 1) + 1 + u64::from(is_slow))
    }

    /// The slow limit outlasts the kernel's own timeouts and retries on a disk.
    pub fn limit(self) -> Duration {
        Duration::from_secs(if self.0 & 1 == 1 { 300 } else { 10 })
    }
}

/// On cache lines of its own, since workers write it.
#[repr(align(128))]
pub(crate) struct Beats {
    pub name: String,
    pub stat_file: Option<PathBuf>,
    latest: AtomicU64,
}

impl Beats {
    pub fn latest(&self) -> Beat {
        Beat(self.latest.load(Relaxed))
    }
}

/// Has the calling thread watched until this is dropped. To be dropped by a panic is a failure.
pub struct Heartbeat {
    registry: &'static Registry,
    beats: Arc<Beats>,
}

impl Heartbeat {
    /// `name` begins a sentence in the log, as in "the records writer".
    pub fn start(name: impl Into<String>) -> Self {
        Self::start_in(&PROCESS, name.into())
    }

    pub(crate) fn start_in(registry: &'static Registry, name: String) -> Self {
        let own = fs::read_link("/proc/thread-self").ok();
        let stat_file = own.map(|own| Path::new("/proc").join(own).join("stat"));
        let beats = Arc::new(Beats { name, stat_file, latest: AtomicU64::new(0) });
        registry.threads().push((beats.clone(), Silence::default()));
        Self { registry, beats }
    }

    /// Promises another beat within ten seconds. It costs one store.
    #[inline]
    pub fn beat(&self) {
        self.beats.latest.store(self.beats.latest().next(false).0, Relaxed);
    }

    /// Promises another beat within five minutes: the next step may wait for a disk, or for a thread that does.
    pub fn beat_slow(&self) {
        self.beats.latest.store(self.beats.latest().next(true).0, Relaxed);
    }

    /// For a thread that cannot go on.
    pub fn fail(&self, cause: impl fmt::Display) {
        self.registry.fail(&self.beats.name, cause);
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        if thread::panicking() {
            self.fail("it panicked");
        }
        self.registry.threads().retain(|(beats, _)| !Arc::ptr_eq(beats, &self.beats));
    }
}
