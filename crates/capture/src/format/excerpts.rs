//! The pcapng that maintenance mode writes, in which each point is an interface.

use std::collections::HashMap;

use rocetap_wire::infiniband::Route;
use rocetap_wire::{Endpoint, HostPair, LinkType, Parsed, Vni};

use super::Marks;
use crate::Warning;

/// The application that a section of excerpts names, with the version of what its options mean.
pub(crate) const EXCERPTS_APPLICATION: &str = "rocetap excerpts v1";
/// An option for local use, with no value, on a packet whose flow has just had packets left out.
pub(crate) const EXCERPT_START: u16 = 0x8001;
/// Far more than a file of excerpts holds.
const MOST_HOST_PAIRS: usize = 1 << 18;

/// Keeps each pair of hosts to the first point that saved it. Another point's packets would look like repeats.
#[derive(Default)]
pub(super) struct Excerpts {
    points: HashMap<(Endpoint, Endpoint, Vni), u64>,
    skipped: u64,
}

fn hosts_of(link_type: u32, frame: &[u8], marks: &Marks) -> Option<HostPair> {
    if marks.is_infiniband {
        let [src, dst] = Route::parse(frame).ok()??.lids.map(Endpoint::of_lid);
        return Some(HostPair::between(src, dst));
    }
    match rocetap_wire::parse(LinkType::from_pcap(link_type)?, frame).0 {
        Ok(Parsed::Roce(packet)) => Some(packet.hosts()),
        _ => None,
    }
}

impl Excerpts {
    /// `point` stands for the interface's name.
    pub fn takes(&mut self, point: u64, link_type: u32, frame: &[u8], marks: &Marks) -> bool {
        let Some(hosts) = hosts_of(link_type, frame, marks) else { return true };
        if self.points.len() == MOST_HOST_PAIRS {
            self.points.clear();
        }
        let is_first = *self
            .points
            .entry((hosts.src.min(hosts.dst), hosts.src.max(hosts.dst), hosts.vni))
            .or_insert(point)
            == point;
        self.skipped += u64::from(!is_first);
        is_first
    }

    pub fn warning(&self) -> Warning {
        Warning::Excerpts { skipped: self.skipped }
    }
}
