//! Stops threads for a while, so that their loops need no switch for benchmarks.

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, ensure};

const NAP: Duration = Duration::from_micros(200);

/// Whether to hold threads, and how many are held, for each of the two signals.
static GATES: [(AtomicBool, AtomicUsize); 2] = [const { (AtomicBool::new(false), AtomicUsize::new(0)) }; _];

fn gate(signal: libc::c_int) -> &'static (AtomicBool, AtomicUsize) {
    &GATES[usize::from(signal == libc::SIGUSR2)]
}

/// The threads of this process whose names begin alike.
#[derive(Clone)]
pub struct Threads {
    ids: Vec<libc::pid_t>,
    signal: libc::c_int,
}

impl Threads {
    /// `signal` is SIGUSR1 or SIGUSR2, so two sets can be frozen apart.
    pub fn named(prefix: &str, signal: libc::c_int) -> Result<Self> {
        let mut ids = Vec::new();
        for task in fs::read_dir("/proc/self/task")? {
            let task = task?;
            if fs::read_to_string(task.path().join("comm")).is_ok_and(|name| name.starts_with(prefix)) {
                ids.push(task.file_name().to_string_lossy().parse()?);
            }
        }
        ensure!(!ids.is_empty(), "no thread is named {prefix}");
        Ok(Self { ids, signal })
    }

    /// Their CPU time together. The kernel brings it up to date whenever a thread sleeps.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let seconds = |id| -> Result<f64> {
            let line = fs::read_to_string(format!("/proc/self/task/{id}/schedstat"))?;
            Ok(line.split(' ').next().context("schedstat is empty")?.parse::<f64>()? / 1e9)
        };
        self.ids.iter().map(seconds).sum()
    }

    pub fn frozen<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let (hold, held) = gate(self.signal);
        // SAFETY: the handler only uses atomics and `nanosleep`, which a signal handler may.
        unsafe { libc::signal(self.signal, wait as extern "C" fn(libc::c_int) as libc::sighandler_t) };
        hold.store(true, SeqCst);
        for &id in &self.ids {
            // SAFETY: it takes no pointer, and can reach only a thread of this process.
            if unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, self.signal) } != 0 {
                hold.store(false, SeqCst);
                return Err(io::Error::last_os_error());
            }
        }
        while held.load(SeqCst) < self.ids.len() {
            thread::sleep(NAP);
        }
        let result = work();
        hold.store(false, SeqCst);
        while held.load(SeqCst) > 0 {
            thread::sleep(NAP);
        }
        Ok(result)
    }
}

extern "C" fn wait(signal: libc::c_int) {
    let (hold, held) = gate(signal);
    held.fetch_add(1, SeqCst);
    while hold.load(SeqCst) {
        thread::sleep(NAP);
    }
    held.fetch_sub(1, SeqCst);
}
