//! The time by which alerts are held: the points' own, by which findings end too, but never stepping back.

use std::time::{Duration, Instant};

use rocetap_stats::PointStats;

#[derive(Default)]
pub(super) struct Clock {
    now: Duration,
    /// When it was last read, and each point's present then.
    read: Option<(Instant, Vec<u64>)>,
}

impl Clock {
    pub fn read(&mut self, points: &[PointStats]) -> Duration {
        let presents_ns = Vec::from_iter(points.iter().filter_map(PointStats::present_ns));
        if let Some((at, earlier_ns)) = &self.read {
            let passed_ns = presents_ns.iter().zip(earlier_ns).map(|(now, then)| now.saturating_sub(*then));
            // A replayed file has no present.
            self.now += passed_ns.max().map_or_else(|| at.elapsed(), Duration::from_nanos);
        }
        self.read = Some((Instant::now(), presents_ns));
        self.now
    }
}
