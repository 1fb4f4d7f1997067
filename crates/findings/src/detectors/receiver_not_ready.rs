//! `receiver_not_ready`: a host has no receive buffer posted, and answers with RNR NAKs.

use rocetap_stats::{Fault, PointStats, Symptoms};
use rocetap_track::{IncidentKind, Nak};

use crate::Kind;
use crate::affected::{Affected, Extent};
use crate::blame::{Blame, Subject};
use crate::correlate::Signs;
use crate::detector::{Description, Detector, Evidence, Setting, WindowEnd};
use crate::text::{counted, graded, pairs_as};

/// The extent's events say it all.
#[derive(Clone, Default)]
struct RnrNaks;

pub(super) struct Search(Affected<RnrNaks>);

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self(Affected::new(setting))
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        for (key, faults) in &symptoms.faults {
            if let Fault::Incident(IncidentKind::Nak { nak: Nak::Rnr, .. }) = key.fault {
                self.0.add(key.flow, faults.seen.count, faults.seen.span);
            }
        }
    }

    fn show_signs(&mut self, signs: &mut Signs) {
        signs.show_on_pairs(Kind::ReceiverNotReady, self.0.recent());
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        self.0.report(end);
    }

    fn unattributed(&self) -> u64 {
        self.0.unattributed
    }
}

impl Evidence for RnrNaks {
    const KIND: Kind = Kind::ReceiverNotReady;
    const BLAME: Blame = Blame::Receiver;
    const THRESHOLD: u64 = 3;
    const ADDS_UP: bool = true;

    fn merge(&mut self, _: Self) {}

    fn describe(&self, _: Subject, extent: &Extent) -> Description {
        Description::new(
            Self::KIND,
            graded(extent.events as f64, 10.0, f64::INFINITY),
            format!(
                "The receiver had no buffer ready: {} to {}.",
                counted(extent.events, "RNR NAK"),
                pairs_as(extent, "sender")
            ),
            vec![("rnr_naks", extent.events as f64), ("pairs", extent.pair_count() as f64)],
            "The network is not at fault. Post more receive buffers or deepen the shared receive queue, and check \
             whether the receiving process is short of CPU.",
        )
    }
}
