//! NETCONF, as docs/netconf.md describes it. OpenSSH does the transport and the log-in.
//!
//! ```text
//! sshd -> relay -> socket -> session: framing -> xml/ -> operations/ -> config/ -> the control store
//!                                                                    -> state/, events
//! ```
//! Each session has a thread. It reads snapshots, as the HTTP API does, and so cannot delay the measuring.

mod config;
mod error;
mod events;
mod filter;
mod framing;
mod module;
mod operations;
mod relay;
mod server;
mod session;
mod sessions;
mod socket;
mod state;
mod subscription;
mod xml;

pub use relay::{RelayError, relay};
pub use server::{Server, Sources};
pub use socket::{Socket, SocketError};
