//! Notices a thread that has died or is stuck, fails `/healthz` and ends the process.
//!
//! Every long-lived thread holds a [`Heartbeat`]. This crate owns the list of them and the first failure, and
//! touches nothing else. Until [`start`] is called, a heartbeat has no effect.

mod heartbeat;
mod silence;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{fmt, io, process, thread};

use heartbeat::Beats;
pub use heartbeat::Heartbeat;
use silence::{CHECK_EVERY, Schedule, Silence};

/// How long `/healthz` tells of a failure before the process ends.
const FAILURE_NOTICE: Duration = Duration::from_secs(2);

static PROCESS: Registry = Registry::new();
static PASSED_CHECKS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The name that its heartbeat was given.
    pub thread: String,
    pub cause: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has failed: {}", self.thread, self.cause)
    }
}

/// The first failure in this process. It takes no lock.
pub fn failure() -> Option<&'static Failure> {
    PROCESS.failure.get()
}

/// It rises several times a second for as long as every thread is well, the watchdog's own too.
pub fn passed_checks() -> u64 {
    PASSED_CHECKS.load(Relaxed)
}

/// From now on, a failure is logged and ends the process with status 1. Nothing is waited for first, since any
/// thread may be waiting for the one that failed.
pub fn start() -> io::Result<()> {
    let watch = || {
        loop {
            thread::sleep(CHECK_EVERY);
            if let Some(failure) = PROCESS.check() {
                tracing::error!("{failure}; start rocetap again");
                thread::sleep(FAILURE_NOTICE);
                process::exit(1);
            }
            PASSED_CHECKS.fetch_add(1, Relaxed);
        }
    };
    thread::Builder::new().name("watchdog".into()).spawn(watch).map(drop)
}

struct Registry {
    threads: Mutex<Vec<(Arc<Beats>, Silence)>>,
    failure: OnceLock<Failure>,
}

impl Registry {
    const fn new() -> Self {
        Self { threads: Mutex::new(Vec::new()), failure: OnceLock::new() }
    }

    fn threads(&self) -> MutexGuard<'_, Vec<(Arc<Beats>, Silence)>> {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fail(&self, thread: &str, cause: impl fmt::Display) {
        self.failure.get_or_init(|| Failure { thread: thread.into(), cause: cause.to_string() });
    }

    fn check(&self) -> Option<&Failure> {
        for (beats, silence) in self.threads().iter_mut() {
            let beat = beats.latest();
            if silence.check(beat, || Schedule::read(beats.stat_file.as_ref()?)) {
                self.fail(&beats.name, format_args!("it has been stuck for {} s", beat.limit().as_secs()));
            }
        }
        self.failure.get()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn registry() -> &'static Registry {
        Box::leak(Box::new(Registry::new()))
    }

    #[test]
    fn a_panic_is_a_failure_and_the_first_one_stands() {
        let registry = registry();
        for name in ["the first", "the second"] {
            let dying = thread::spawn(move || {
                let _heartbeat = Heartbeat::start_in(registry, name.into());
                panic!("on purpose");
            });
            dying.join().unwrap_err();
        }
        assert_eq!(registry.check().unwrap().to_string(), "the first has failed: it panicked");
    }

    #[test]
    fn a_thread_that_has_returned_is_not_missed() {
        let registry = registry();
        thread::spawn(|| Heartbeat::start_in(registry, "short-lived".into()).beat()).join().unwrap();
        assert!((0..1000).all(|_| registry.check().is_none()));
    }

    #[test]
    fn a_thread_that_waits_for_ever_is_stuck() {
        let registry = registry();
        let (release, held) = mpsc::channel::<()>();
        let waiting = thread::spawn(move || {
            let _heartbeat = Heartbeat::start_in(registry, "the waiter".into());
            held.recv().unwrap_err();
        });
        while registry.check().is_none() {
            thread::yield_now();
        }
        assert_eq!(
            registry.check().unwrap().to_string(),
            "the waiter has failed: it has been stuck for 10 s"
        );
        drop(release);
        waiting.join().unwrap();
    }
}
