//! Containers of fixed capacity. None allocates once it is built, except an index that is allowed to grow.

mod index;
mod keys;
mod list;
mod memory;
mod slab;
mod tags;

pub use index::Index;
pub use keys::{HostsKey, Keys};
pub use list::{List, Pool};
pub use memory::{Region, filled, prefetch};
pub use slab::{Id, Slab};
