//! `slowdown`: a whole job sends far slower than it did before.

use super::rates;
use crate::Kind;
use crate::affected::Extent;
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Evidence};
use crate::slowness::Lag;

#[derive(Clone, Copy, Default)]
pub(super) struct Slowdown {
    /// That of the median host, in the worst window.
    pub lag: Lag,
    pub hosts: usize,
}

impl Evidence for Slowdown {
    const KIND: Kind = Kind::Slowdown;
    const BLAME: Blame = Blame::Fabric;

    fn merge(&mut self, later: Self) {
        self.lag.keep_worse(later.lag);
        self.hosts = self.hosts.max(later.hosts);
    }

    fn describe(&self, _: Subject, extent: &Extent) -> Description {
        let mut numbers = self.lag.numbers(extent, ["fet_bps", "usual_fet_bps", "messages"]);
        numbers.push(("hosts", self.hosts as f64));
        Description::new(
            Self::KIND,
            self.lag.severity(extent),
            format!("{} hosts have together begun to send {}.", self.hosts, rates(&self.lag)),
            numbers,
            "No one host stands out. Check what changed when it began: the job's settings, rate limits, congestion \
             control, uplinks that went down, and other jobs on the same links.",
        )
    }
}
