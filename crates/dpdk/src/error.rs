//! Failures, with the reason that DPDK gave in its log.

use std::collections::VecDeque;
use std::ffi::{c_char, c_int};
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) const ALLOCATE: &str = "allocate packet buffers";
const MAX_LOG_LINES: usize = 64;

static LOG: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {reason}")]
pub struct Error {
    action: &'static str,
    reason: String,
}

impl Error {
    /// DPDK's error numbers say little, so the last lines that it logged stand in for them.
    pub(crate) fn new(action: &'static str, errno: c_int) -> Self {
        let mut lines = take_log();
        // The EAL follows a driver's reason with lines of its own that add none.
        lines.retain(|line| !line.contains("cannot attach the device") && !line.contains("Failed to attach"));
        let reason = match &lines[lines.len().saturating_sub(3)..] {
            [] => io::Error::from_raw_os_error(errno.abs()).to_string(),
            last => last.join("; "),
        };
        Self { action, reason }
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.action == ALLOCATE
    }

    pub(crate) fn from_errno(action: &'static str) -> Self {
        // SAFETY: reads a thread-local integer.
        Self::new(action, unsafe { dpdk_sys::shim_errno() })
    }

    pub(crate) fn because(action: &'static str, reason: impl ToString) -> Self {
        Self { action, reason: reason.to_string() }
    }
}

/// For the calls that return a negative error number.
pub(crate) fn check(action: &'static str, status: c_int) -> Result<(), Error> {
    if status < 0 { Err(Error::new(action, status)) } else { Ok(()) }
}

fn log() -> MutexGuard<'static, VecDeque<String>> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn take_log() -> Vec<String> {
    log().drain(..).collect()
}

/// # Safety
/// `text` points to `len` bytes.
pub(crate) unsafe extern "C" fn keep_log(text: *const c_char, len: usize) {
    // SAFETY: the caller's promise.
    let text = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.cast(), len) });
    let mut log = log();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if log.len() == MAX_LOG_LINES {
            log.pop_front();
        }
        log.push_back(line.to_owned());
    }
}
