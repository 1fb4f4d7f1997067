//! Which of a capture's findings a selection shows. They are judged on all of it: a host is slow or lossy only beside
//! its peers and its past.

use rocetap_stats::{Measure, PairFilter, PointStats, Query, Selection};
use rocetap_track::HostPair;

use crate::frames::OF_QPS;
use crate::{Finding, Findings, Kind};

impl Findings {
    /// `points` hold the selected traffic.
    pub(crate) fn narrowed(&self, selection: &Selection, points: &[PointStats]) -> Self {
        let is_shown = |finding: &&Finding| {
            let mut own = points
                .iter()
                .zip(&selection.periods)
                .filter(|(point, _)| point.point().name == finding.point);
            own.any(|(point, period)| finding.overlaps(period) && shows_in(finding, point, selection))
        };
        // A job's figures are those of its latest steps, and of all its flows.
        let is_for_all_time = selection.periods.iter().all(|period| *period == (0..u64::MAX));
        let picks =
            |host| selection.pairs.as_ref().is_none_or(|pairs| pairs.picks(&HostPair::between(host, host)));
        let jobs = self
            .jobs
            .iter()
            .filter(|job| is_for_all_time && selection.qpn.is_none() && job.addresses().any(picks));
        Self {
            jobs: jobs.cloned().collect(),
            jobs_omitted: self.jobs_omitted,
            ..Self::of_list(self.list.iter().filter(is_shown).cloned().collect(), self.omitted)
        }
    }
}

/// A finding can have quiet stretches, and sound flows among its hosts'.
fn shows_in(finding: &Finding, point: &PointStats, selection: &Selection) -> bool {
    let frames = finding.frames();
    let among = Some(PairFilter::new(move |hosts| frames.holds_pair(hosts)));
    let first = |by, faulty_only| {
        point.pairs(&Query { among: among.clone(), faulty_only, ..Query::top(by, 1) }).rows.pop()
    };
    let names_one =
        |pairs: &PairFilter| finding.hosts.iter().any(|&host| pairs.picks(&HostPair::between(host, host)));
    match finding.kind {
        kind if OF_QPS.contains(&kind) => first(Measure::Goodput, true).is_some(),
        Kind::Incast | Kind::InNetworkCongestion => [Measure::EcnMarks, Measure::Cnps]
            .into_iter()
            .filter_map(|by| first(by, false))
            .any(|pair| pair.counts.packets.ecn_marked_packets + pair.counts.packets.cnps > 0),
        Kind::PfcStorm => point.totals().tally.frames.pause_frames > 0,
        _ => {
            selection.takes_every_flow()
                || selection.pairs.as_ref().is_some_and(names_one)
                || first(Measure::Goodput, false).is_some()
        }
    }
}
