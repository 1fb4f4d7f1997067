//! ECN marks and CNPs beyond what congestion control needs. Whether the pairs share a receiver decides the kind.

mod in_network_congestion;
mod incast;

use rocetap_stats::{Flow, PointStats, Symptoms};

use crate::affected::{Affected, Extent};
use crate::blame::{Blame, Subject};
use crate::correlate::Signs;
use crate::detector::{Description, Detector, Evidence, Setting, Trace, WindowEnd};
use crate::text::{counted, listed, share};
use crate::{Kind, Severity};

/// Signs are shown before it is known which of the two kinds they are of.
const SIGN: Kind = Kind::InNetworkCongestion;

#[derive(Clone, Default)]
struct Marks {
    packets: u64,
    ecn_marked_packets: u64,
    cnps: u64,
    /// On the congested pairs.
    losses: u64,
}

pub(super) struct Search(Affected<Marks>);

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self(Affected::new(setting))
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        for (hosts, seen) in &symptoms.congestion {
            let pair = self.0.add(Flow::any_of(*hosts), seen.signals.count, seen.signals.span);
            let (packets, ecn_marked_packets, cnps) = (seen.packets, seen.ecn_marked_packets, seen.cnps);
            pair.evidence.merge(Marks { packets, ecn_marked_packets, cnps, losses: 0 });
        }
    }

    fn show_signs(&mut self, signs: &mut Signs) {
        signs.show_on_pairs(SIGN, self.0.recent());
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        for (hosts, losses) in end.signs.take_absorbed(SIGN) {
            if let Some(pair) = self.0.get_mut(&hosts) {
                pair.evidence.losses += losses;
            }
        }
        self.0.report(end);
    }

    fn unattributed(&self) -> u64 {
        self.0.unattributed
    }
}

impl Evidence for Marks {
    const KIND: Kind = Kind::Incast;
    const BLAME: Blame = Blame::SharedReceiver;
    const TRACE: Option<Trace> = Some(Trace::Marks);
    const THRESHOLD: u64 = 100;

    fn merge(&mut self, later: Self) {
        self.packets += later.packets;
        self.ecn_marked_packets += later.ecn_marked_packets;
        self.cnps += later.cnps;
        self.losses += later.losses;
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description {
        let Self { packets, ecn_marked_packets: marks, cnps, losses } = *self;
        let counts = listed(&[(marks, "ECN mark"), (cnps, "CNP"), (losses, "lost packet")]);
        let counts = format!("{counts} in {}", counted(packets, "packet"));
        let (kind, summary, advice) = match subject {
            Subject::Host(_) => incast::words(extent, &counts),
            _ => in_network_congestion::words(extent, &counts),
        };
        let is_mild = extent.pair_count() == 1 || share(marks.max(cnps * 5 / 2), packets) < 0.1;
        let severity = match losses {
            10.. => Severity::Critical,
            0 if is_mild => Severity::Info,
            _ => Severity::Warning,
        };
        let numbers = vec![
            ("ecn_marked_packets", marks as f64),
            ("cnps", cnps as f64),
            ("packets", packets as f64),
            ("marked_share", share(marks, packets)),
            ("losses", losses as f64),
            ("pairs", extent.pair_count() as f64),
        ];
        Description::new(kind, severity, summary, numbers, advice)
    }
}
