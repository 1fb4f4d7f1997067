//! The hop tier. There can be a hop for every two points, so it is limited as hosts and pairs are.

use rocetap_stats::Hop;

use super::counts::{self, COARSE, time_buckets};
use super::limiter::{Entity, Rank};
use super::scrape::{Labels, Sample, Tier, histogram};

pub(super) struct HopSeries {
    /// The position of the point where it ends.
    pub to: usize,
    pub hop: Hop,
}

impl Entity for HopSeries {
    type Key = usize;
    const TIER: Tier = Tier::prefixed("hop_");
    const POINT_LABEL: &'static str = "from";
    const OMITTED: (&'static str, &'static str) =
        ("hops_omitted", "Hops from this point that have no series, for lack of room.");

    fn key(&self) -> usize {
        self.to
    }

    fn generation(&self) -> u64 {
        0
    }

    fn priority(&self) -> (Rank, u64) {
        match self.hop.counts.lost_packets {
            0 => (Rank::Healthy, self.hop.counts.packets),
            lost_packets => (Rank::Faulty, lost_packets),
        }
    }

    fn labels(&self) -> Labels {
        vec![("to", self.hop.to.clone())]
    }

    fn samples(&self) -> Vec<Sample> {
        let help = "How much longer than at best a sample of the packets took to cross the hop.";
        let growth = histogram("delay_growth_seconds", help, time_buckets(COARSE), &self.hop.delay_growths);
        counts::samples(&self.hop.counts).chain([growth]).collect()
    }
}
