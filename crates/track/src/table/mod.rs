//! The flow table, the host-pair table, and the containers that every part builds on. None allocates once it is
//! built, except an index that is allowed to grow.
//!
//! A table entry holds a little state of each part, so that a packet touches few cache lines. The rules for
//! that state are the parts'.

mod flow;
mod flows;
mod host_pairs;
mod index;
mod list;
mod memory;
mod slab;
mod stamp;
mod tags;

pub use flow::{Epoch, Flags, Flow, MAX_JUMP};
pub use flows::Flows;
pub use host_pairs::{HostPairId, HostPairState, HostPairs, Millisecond};
pub use index::Index;
pub use list::{List, Pool};
pub use memory::{Region, SMALL_PAGE, filled, prefetch, reserved};
pub use slab::{Id, Slab};
pub use stamp::Stamp;
