//! Upper-layer protocols: what applications put in RDMA messages. Each reads a payload and nothing else.

pub mod iser;
pub mod nccl;
pub mod nfs;
pub mod nvme;
mod payload;
pub mod scsi;
pub mod srp;

pub use self::payload::{Payload, Unreadable};

/// A piece of the initiator's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub address: u64,
    pub key: u32,
    pub len: u32,
}

/// What a protocol's operation is called, and what its statuses say. A status of 0 is success.
pub trait Meaning {
    fn name(&self) -> &'static str;
    fn status_in_words(&self, status: u16) -> &'static str;
    /// As in "the target's log".
    fn what_to_check(&self, status: u16) -> &'static str;
    /// Whether a status is an answer that the host was prepared for, and so no fault.
    fn expects(&self, status: u16) -> bool;
    /// It waits for an event, or works on a whole device or file.
    fn may_stay_open(&self) -> bool;
    /// It logs the host in, so its failure is the connection's.
    fn is_connect(&self) -> bool;
    /// The protocol's word for the volume with this number, if the number names one.
    fn volume(&self, number: u32) -> Option<&'static str>;
}

/// How much of the start of a SEND is a storage protocol's headers. They hold no data, file name, handle or credential.
pub fn headers_len(payload: Payload<'_>) -> usize {
    [iser::headers_len, srp::headers_len, nfs::headers_len, nvme::headers_len]
        .into_iter()
        .find_map(|headers_len| headers_len(payload))
        .unwrap_or(0)
}
