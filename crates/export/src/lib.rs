//! Prometheus, the HTTP API, the page, bundles, and text and record output.
//!
//! Everything here reads published snapshots and the history. The one thing it changes is the mode, through
//! `rocetap_control`.

pub mod bundle;
pub mod page;
pub mod records;
pub mod text;

mod api;
mod appliance;
mod prometheus;
mod report;

pub use self::prometheus::blamed;
pub use api::{
    Access, AccessError, AccessSettings, Gate, Health, HostName, Server, Sources, TlsFiles, tls_provider,
};
pub use appliance::{Appliance, Build, PointState, PortState, RecordState, WorkerState};
pub use report::{Report, Selected, Verdict, write_json};
use rocetap_history::lock;
