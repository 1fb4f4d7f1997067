//! Prometheus, the HTTP API, the page, and text and record output.
//!
//! Everything here reads published snapshots. The one thing it changes is the mode, through `rocetap_control`.

pub mod page;
pub mod records;
pub mod text;

mod api;
mod appliance;
mod prometheus;
mod report;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use api::{Server, Sources};
pub use appliance::{Appliance, Build, PointState, PortState, RecordState, WorkerState};
pub use report::{Report, Verdict, named_report};

/// One failed request must not take the later ones with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
