//! `fatal_nak`: a responder refuses a request, which ends the connection.

use std::collections::BTreeMap;

use rocetap_stats::{Fault, PointStats, Symptoms};
use rocetap_track::{IncidentKind, Nak};

use crate::affected::{Affected, Extent};
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Detector, Evidence, Setting, WindowEnd};
use crate::text::listed;
use crate::{Kind, Severity};

/// Each NAK, its noun, and what to check.
const REFUSALS: [(Nak, &str, &str); 3] = [
    (
        Nak::RemoteAccess,
        "remote access error",
        "the rkey, bounds and access flags of the memory region, and whether it was deregistered early",
    ),
    (
        Nak::InvalidRequest,
        "invalid request",
        "that both ends use one path MTU, the size of the receive buffers, the QP's access flags and its limit on outstanding reads",
    ),
    (Nak::RemoteOperation, "remote operation error", "the responder's receive requests and its kernel log"),
];

/// By the NAK's name.
#[derive(Clone, Default)]
struct Refusals(BTreeMap<&'static str, u64>);

pub(super) struct Search(Affected<Refusals>);

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self(Affected::new(setting))
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        for (key, faults) in &symptoms.faults {
            if let Fault::Incident(IncidentKind::Nak { nak, .. }) = key.fault
                && nak.is_fatal()
            {
                let refusals = &mut self.0.add(key.flow, faults.seen.count, faults.seen.span).evidence;
                *refusals.0.entry(nak.name()).or_default() += faults.seen.count;
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        self.0.report(end);
    }

    fn unattributed(&self) -> u64 {
        self.0.unattributed
    }
}

impl Evidence for Refusals {
    const KIND: Kind = Kind::FatalNak;
    const BLAME: Blame = Blame::SharedHost;
    const ADDS_UP: bool = true;

    fn merge(&mut self, later: Self) {
        later.0.into_iter().for_each(|(name, count)| *self.0.entry(name).or_default() += count);
    }

    fn describe(&self, _: Subject, _: &Extent) -> Description {
        let count = |nak: Nak| self.0.get(nak.name()).copied().unwrap_or(0);
        let checks: Vec<_> =
            REFUSALS.iter().filter(|(nak, ..)| count(*nak) > 0).map(|(.., check)| *check).collect();
        Description::new(
            Self::KIND,
            Severity::Critical,
            format!(
                "The responder refused a request, which ends the connection: {}.",
                listed(&REFUSALS.map(|(nak, noun, _)| (count(nak), noun)))
            ),
            REFUSALS.map(|(nak, ..)| (nak.name(), count(nak) as f64)).into(),
            format!("The network is not at fault. Check {}.", checks.join("; ")),
        )
    }
}
