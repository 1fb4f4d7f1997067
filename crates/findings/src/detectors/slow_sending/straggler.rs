//! `straggler`: a host, or the NICs of a server, send or receive far slower than their peers or than they did before.

use std::collections::BTreeSet;

use rocetap_track::Endpoint;

use super::{SERVER_NICS, rates};
use crate::affected::Extent;
use crate::blame::{Blame, Subject};
use crate::detector::{Culprit, Description, Evidence};
use crate::slowness::Lag;
use crate::{Kind, Severity};

#[derive(Clone, Default)]
pub(super) struct Straggler {
    /// The worst.
    pub lag: Lag,
    pub hosts: BTreeSet<Endpoint>,
    /// If not, only what they receive is slow.
    pub sends: bool,
    /// If not, so many lag their peers that they may be built that way.
    pub is_fault: bool,
}

impl Evidence for Straggler {
    const KIND: Kind = Kind::Straggler;
    const BLAME: Blame = Blame::Sender;

    fn merge(&mut self, later: Self) {
        self.lag.keep_worse(later.lag);
        self.sends |= later.sends;
        self.is_fault |= later.is_fault;
        self.hosts = self.hosts.union(&later.hosts).copied().take(4 * SERVER_NICS).collect();
    }

    fn describe(&self, _: Subject, extent: &Extent) -> Description {
        let verb = if self.sends { "send" } else { "receive" };
        let (who, advice) = match self.hosts.len() {
            1 => (
                format!("This host {verb}s"),
                "Check its link rate, PCIe width and speed, NUMA placement, rate limits and thermal throttling; then \
                 whether its receivers pause it.",
            ),
            nics => (
                format!("These {nics} NICs {verb}"),
                "If they are one server's, check what they share: its PCIe switches, IOMMU and ACS settings, memory, \
                 power and cooling. If not, check their switch.",
            ),
        };
        let numbers = self.lag.numbers(extent, ["fet_bps", "usual_fet_bps", "messages"]);
        let summary = format!("{who} {}.", rates(&self.lag));
        let (severity, caveat) = match self.is_fault {
            true => (self.lag.severity(extent), ""),
            false => (Severity::Info, " Several hosts are this slow, so they may be slower hardware."),
        };
        let culprit = match self.hosts.first() {
            Some(&only) if self.hosts.len() == 1 && !self.sends => Culprit::Receiver(only),
            _ => Culprit::Senders(self.hosts.iter().copied().collect()),
        };
        Description {
            culprit: Some(culprit),
            ..Description::new(Self::KIND, severity, summary + caveat, numbers, advice)
        }
    }
}
