//! Raw bindings to the system's DPDK, generated at build time, and a C shim (`shim.h`) for what DPDK
//! offers only as inline functions and macros.

#![allow(unsafe_code, non_camel_case_types, non_upper_case_globals, non_snake_case, unnecessary_transmutes)]
#![allow(unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]

/// Only the shim looks inside these three, whose layout changes between DPDK's releases.
#[repr(C)]
pub struct rte_mbuf([u8; 0]);
#[repr(C)]
pub struct rte_mempool([u8; 0]);
#[repr(C)]
pub struct rte_ring([u8; 0]);

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
