//! A fault as one point sees it.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};

use rocetap_track::{Endpoint, HostPair};

use crate::affected::Extent;
use crate::blame::{Blame, Subject};
use crate::detector::{Culprit, Description, Evidence, Trace};
use crate::{Kind, Severity};

/// [`Evidence`] of any type.
pub(crate) trait Held: Any + Send {
    /// The plainest kind, which stands for the type.
    fn family(&self) -> Kind;
    fn blame(&self) -> Blame;
    fn trace(&self) -> Option<Trace>;
    fn is_per_packet(&self) -> bool;
    fn is_silence(&self) -> bool;
    fn suspect(&self) -> Option<fn(&HostPair) -> Endpoint>;
    fn words(&self, subject: Subject, extent: &Extent) -> Description;
    fn copy(&self) -> Box<dyn Held>;
    /// Takes nothing of another type.
    fn absorb(&mut self, later: &dyn Held);
}

impl<E: Evidence> Held for E {
    fn family(&self) -> Kind {
        E::KIND
    }

    fn blame(&self) -> Blame {
        E::BLAME
    }

    fn trace(&self) -> Option<Trace> {
        E::TRACE
    }

    fn is_per_packet(&self) -> bool {
        E::IS_PER_PACKET
    }

    fn is_silence(&self) -> bool {
        E::IS_SILENCE
    }

    fn suspect(&self) -> Option<fn(&HostPair) -> Endpoint> {
        self.suspected_end()
    }

    fn words(&self, subject: Subject, extent: &Extent) -> Description {
        self.describe(subject, extent)
    }

    fn copy(&self) -> Box<dyn Held> {
        Box::new(self.clone())
    }

    fn absorb(&mut self, later: &dyn Held) {
        (later as &dyn Any).downcast_ref::<E>().into_iter().for_each(|later| self.merge(later.clone()));
    }
}

pub(crate) struct Sighting {
    /// The first sighting of a fault gives its finding this id.
    pub id: u64,
    pub point: usize,
    pub subject: Subject,
    pub extent: Extent,
    pub evidence: Box<dyn Held>,
    pub kind: Kind,
    pub severity: Severity,
    pub resembles: Option<Kind>,
    /// By its point's clock, since any point last saw its fault.
    pub quiet_ns: u64,
    pub has_news: bool,
    /// The id of the finding that holds it.
    pub finding: Option<u64>,
}

/// Either way round, and in any network. Where a host alone is at fault, both ends are that host.
pub(crate) type Ends = (Endpoint, Endpoint);

pub(crate) fn ends_of(hosts: &HostPair) -> Ends {
    (hosts.src.min(hosts.dst), hosts.src.max(hosts.dst))
}

impl Sighting {
    pub fn takes_in<E: Evidence>(&self, subject: Subject) -> bool {
        self.evidence.family() == E::KIND && self.subject.includes(subject)
    }

    /// Its events, by whom they may be put down to.
    pub fn events(&self) -> BTreeMap<Ends, f64> {
        let (mut all, pairs) = (BTreeMap::new(), &self.extent.pairs);
        let hosts: BTreeSet<_> =
            match (self.evidence.words(self.subject, &self.extent).culprit, self.evidence.blame()) {
                (Some(Culprit::Senders(hosts)), _) => hosts.into_iter().collect(),
                (Some(Culprit::Receiver(host)), _) => [host].into(),
                (None, Blame::Sender) => pairs.keys().map(|hosts| hosts.src).collect(),
                (None, Blame::Receiver) => pairs.keys().map(|hosts| hosts.dst).collect(),
                (None, _) => {
                    pairs.iter().for_each(|(hosts, &events)| {
                        *all.entry(ends_of(hosts)).or_default() += events.max(1) as f64
                    });
                    return all;
                }
            };
        let each = (self.extent.events as f64 / hosts.len() as f64).max(1.0);
        hosts.into_iter().map(|host| ((host, host), each)).collect()
    }
}
