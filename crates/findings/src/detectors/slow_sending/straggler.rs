//! `straggler`: a host, or the NICs of a server, send far slower than their peers or than they did before.

use std::collections::BTreeSet;

use rocetap_track::Endpoint;

use super::{SERVER_NICS, rates};
use crate::Kind;
use crate::affected::Extent;
use crate::blame::{Blame, Subject};
use crate::detector::{Culprit, Description, Evidence};
use crate::slowness::Lag;

#[derive(Default)]
pub(super) struct Straggler {
    /// The worst.
    pub lag: Lag,
    pub hosts: BTreeSet<Endpoint>,
}

impl Evidence for Straggler {
    const KIND: Kind = Kind::Straggler;
    const BLAME: Blame = Blame::Sender;

    fn merge(&mut self, later: Self) {
        self.lag.keep_worse(later.lag);
        self.hosts = self.hosts.union(&later.hosts).copied().take(4 * SERVER_NICS).collect();
    }

    fn describe(&self, _: Subject, extent: &Extent) -> Description {
        let (who, advice) = match self.hosts.len() {
            1 => (
                "This host sends".to_owned(),
                "Check its link rate, PCIe width and speed, NUMA placement, rate limits and thermal throttling; then \
                 whether its receivers pause it.",
            ),
            nics => (
                format!("These {nics} NICs have together begun to send"),
                "If they are one server's, check what they share: its PCIe switches, IOMMU and ACS settings, memory, \
                 power and cooling. If not, check their switch.",
            ),
        };
        let numbers = self.lag.numbers(extent, ["fet_bps", "usual_fet_bps", "messages"]);
        let summary = format!("{who} {}.", rates(&self.lag));
        Description {
            culprit: Some(Culprit::Senders(self.hosts.iter().copied().collect())),
            ..Description::new(Self::KIND, self.lag.severity(extent), summary, numbers, advice)
        }
    }
}
