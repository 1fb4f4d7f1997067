//! Brings packets from the ports to the worker that has their host pair.
//!
//! It owns the ports' set-up, their queues and the queues between workers. It reads a frame only as far as
//! its addresses, and knows nothing of flows or statistics.

mod distributor;
mod merge;
mod notices;
mod ports;
mod replay;
mod time_slices;

pub use distributor::{Distributor, Inbox, connect_workers};
pub use merge::MergedQueues;
pub use notices::{Mailbox, Notices};
pub use ports::{HUGEPAGE_REMEDY, start_eal, start_ports};
pub use replay::CaptureFile;
pub use time_slices::TimeSlices;
