//! Safe owners of DPDK's EAL, ports, queues and bursts.
//!
//! Lifetimes enforce DPDK's shutdown order: queues and packets go before their [`Port`] is stopped and
//! closed, and ports before the [`Eal`] is cleaned up. The EAL and the ports stay on the thread that made
//! them, since DPDK's control calls are not thread-safe; queues and packets move to the workers.

#![allow(unsafe_code)]

mod clock;
mod cpu;
mod eal;
mod error;
mod pool;
mod port;
mod rx;

pub use clock::{HostClock, TimestampSource};
pub use cpu::{allowed_cpus, pin_thread};
pub use eal::{Eal, EalOptions, Lcore, Lcores, Memory};
pub use error::Error;
pub use port::{Counters, Feeder, LinkState, Port, PortOptions, Recording, SYMMETRIC_KEY};
pub use rx::{Burst, Packet, RxQueue};
