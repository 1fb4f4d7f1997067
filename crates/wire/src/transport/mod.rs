//! The InfiniBand transport, from the BTH on. It is the same on every link.

mod aeth;
pub mod cm;
mod opcode;
mod packet;
mod psn;
mod values;

pub use aeth::{Nak, Syndrome};
pub use opcode::{Opcode, Transport, Verb};
pub(crate) use packet::Envelope;
pub use packet::{BTH_LEN, IpFields, Packet, Reth};
pub use psn::{Psn, Qpn};
