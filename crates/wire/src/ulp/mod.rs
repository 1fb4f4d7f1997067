//! Upper-layer protocols: what applications put in RDMA messages. Each reads a payload and nothing else.

pub mod nvme;
