//! Stops the workers while their rings are filled, so that the poll loop needs no switch for benchmarks.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};

const NAP: Duration = Duration::from_micros(200);

static HOLD: AtomicBool = AtomicBool::new(false);
static HELD: AtomicUsize = AtomicUsize::new(0);

/// The threads of this process whose names begin alike.
pub struct Threads(Vec<libc::pid_t>);

impl Threads {
    pub fn named(prefix: &str) -> Result<Self> {
        let mut ids = Vec::new();
        for task in fs::read_dir("/proc/self/task")? {
            let task = task?;
            if fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name.starts_with(prefix)) {
                ids.push(task.file_name().to_string_lossy().parse()?);
            }
        }
        ensure!(!ids.is_empty(), "no thread is named {prefix}");
        Ok(Self(ids))
    }

    /// Their CPU time together. The kernel brings it up to date whenever a thread sleeps.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let seconds = |id| -> Result<f64> {
            let line = fs::read_to_string(format!("/proc/self/task/{id}/schedstat"))?;
            Ok(line.split(' ').next().context("schedstat is empty")?.parse::<f64>()? / 1e9)
        };
        self.0.iter().map(seconds).sum()
    }

    pub fn frozen<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        // SAFETY: the handler only uses atomics and `nanosleep`, which a signal handler may.
        unsafe { libc::signal(libc::SIGUSR1, wait as extern "C" fn(libc::c_int) as libc::sighandler_t) };
        HOLD.store(true, SeqCst);
        for &id in &self.0 {
            // SAFETY: it takes no pointer, and can reach only a thread of this process.
            if unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, libc::SIGUSR1) } != 0 {
                HOLD.store(false, SeqCst);
                return Err(io::Error::last_os_error());
            }
        }
        while HELD.load(SeqCst) < self.0.len() {
            thread::sleep(NAP);
        }
        let result = work();
        HOLD.store(false, SeqCst);
        while HELD.load(SeqCst) > 0 {
            thread::sleep(NAP);
        }
        Ok(result)
    }
}

extern "C" fn wait(_signal: libc::c_int) {
    HELD.fetch_add(1, SeqCst);
    while HOLD.load(SeqCst) {
        thread::sleep(NAP);
    }
    HELD.fetch_sub(1, SeqCst);
}
