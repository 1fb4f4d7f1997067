//! `capture_loss`: the mirror misses packets that the network delivered.

use std::mem::take;

use rocetap_stats::{Occurrences, PointStats, Symptoms, units};

use crate::Kind;
use crate::affected::Extent;
use crate::blame::{Blame, Subject};
use crate::correlate::Signs;
use crate::detector::{Description, Detector, Evidence, Setting, WindowEnd};
use crate::text::{counted, graded, share};

/// The mirror is at fault once it loses one packet in this many.
const MISSED_ONE_IN: u64 = 10_000;

/// The packets that were captured, in the windows in which others were missed.
#[derive(Clone, Default)]
struct Captured(u64);

/// Of this window.
#[derive(Default)]
pub(super) struct Search {
    missed: Occurrences,
    captured: u64,
}

impl Detector for Search {
    fn new(_: &Setting) -> Self {
        Self::default()
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        self.missed.add(symptoms.capture_gaps.count, symptoms.capture_gaps.span);
        self.captured += symptoms.packets;
    }

    fn show_signs(&mut self, signs: &mut Signs) {
        if self.missed.count.saturating_mul(MISSED_ONE_IN) > self.captured {
            signs.show_at_point(Kind::CaptureLoss);
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        let Self { missed, captured } = take(self);
        if end.signs.is_at_point(Kind::CaptureLoss) && missed.count >= Captured::THRESHOLD {
            end.report(Subject::Fabric, Extent::at_point(missed.count, missed.span), Captured(captured));
        }
    }
}

impl Evidence for Captured {
    const KIND: Kind = Kind::CaptureLoss;
    const BLAME: Blame = Blame::Fabric;
    const THRESHOLD: u64 = 5;

    fn merge(&mut self, later: Self) {
        self.0 += later.0;
    }

    fn describe(&self, _: Subject, extent: &Extent) -> Description {
        let missed = share(extent.events, extent.events + self.0);
        Description::new(
            Self::KIND,
            graded(missed, 0.01, f64::INFINITY),
            format!(
                "The capture missed {} that the network delivered ({}).",
                counted(extent.events, "packet"),
                units::percent(missed)
            ),
            vec![("capture_lost_packets", extent.events as f64), ("coverage", 1.0 - missed)],
            "The network is not at fault, but counts here are low. Check the mirror port for oversubscription and \
             the capturing NIC for drops; mirror fewer ports, or truncate frames.",
        )
    }
}
