//! Native InfiniBand. Its transport is RoCE's, so only the link and the names of hosts differ.
//!
//! A packet names its hosts by LID, and other packets say who has that LID. So a capture is read twice: [`Ties`]
//! gathers those into a [`Subnet`], which then puts each frame's hosts before it, where a GRH would have them.
//! Frames of [`LinkType::InfiniBand`](crate::LinkType::InfiniBand) begin with that pseudo-header.

mod frame;
mod ipoib;
mod route;
mod subnet;
mod ties;

pub(crate) use frame::parse;
pub use frame::{PSEUDO_HEADER_LEN, on_the_wire};
pub use ipoib::is_ipoib;
pub use route::{FIRST_MULTICAST_LID, GRH_LEN, LRH_LEN, Route};
pub use subnet::{Port, Subnet};
pub use ties::Ties;
