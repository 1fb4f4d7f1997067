//! ARP replies. They are unicast, so they show the path between two hosts that have yet to exchange any RoCE.

use super::Parsed;
use crate::{Endpoint, HostPair, bytes_at};

/// Ethernet, IPv4, the lengths of their addresses, and the operation.
const REPLY: [u8; 8] = [0, 1, 8, 0, 6, 4, 0, 2];

#[cold]
pub fn parse(data: &[u8]) -> Parsed<'static> {
    let host = |at| bytes_at(data, at).map(Endpoint::v4);
    match (bytes_at(data, 0), host(14), host(24)) {
        // A host that announces its own address does so to all.
        (Some(REPLY), Some(src), Some(dst)) if src != dst => Parsed::ArpReply(HostPair::between(src, dst)),
        _ => Parsed::Other(None),
    }
}
