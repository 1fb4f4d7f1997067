//! Prometheus, the HTTP API, the page, and text and record output.

pub mod names;
pub mod page;
pub mod records;
pub mod text;

mod appliance;
mod findings;
mod http;
mod metrics;
mod mode;
mod parse;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use appliance::{Appliance, Build, PointState, PortState, RecordState, WorkerState};
pub use findings::FindingsJournal;
pub use http::{Server, Sources};
pub use mode::{Mode, ModeError, ModeFiles, ModeSetting, ModeStore, OtherTraffic, WatchEntry};

/// One failed request must not take the later ones with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
