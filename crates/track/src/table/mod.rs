//! Containers of fixed capacity. None allocates once it is built, except an index that is allowed to grow.

mod index;
mod list;
mod memory;
mod slab;
mod tags;

pub use index::Index;
pub use list::{List, Pool};
pub use memory::{Region, filled, prefetch};
pub use rocetap_wire::{HashKeys, HostsKey};
pub use slab::{Id, Slab};
