//! The part of a capture that a report is about.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rocetap_track::{HostPair, Qpn};

/// Picks host pairs, alike in both directions.
#[derive(Clone)]
pub struct PairFilter(Arc<dyn Fn(&HostPair) -> bool + Send + Sync>);

impl PairFilter {
    pub fn new(picks: impl Fn(&HostPair) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(picks))
    }

    pub fn picks(&self, hosts: &HostPair) -> bool {
        self.0(hosts)
    }
}

impl fmt::Debug for PairFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PairFilter")
    }
}

/// A packet, a NAK or a retry is selected by its own time, and a message or an I/O by its start.
#[derive(Clone, Debug)]
pub struct Selection {
    /// By point, each on its own clock.
    pub periods: Vec<Range<u64>>,
    pub pairs: Option<PairFilter>,
    /// The destination QP of the requests. The trackers must watch it, so that they report its packets.
    pub qpn: Option<Qpn>,
}

impl Selection {
    pub fn holds(&self, point: usize, time_ns: u64, hosts: &HostPair, qpn: Option<Qpn>) -> bool {
        self.periods[point].contains(&time_ns)
            && self.qpn.is_none_or(|wanted| qpn == Some(wanted))
            && self.pairs.as_ref().is_none_or(|pairs| pairs.picks(hosts))
    }

    pub fn takes_every_flow(&self) -> bool {
        self.pairs.is_none() && self.qpn.is_none()
    }
}
