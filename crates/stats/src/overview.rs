//! What a page that refreshes needs, at a cost that does not grow with the number of pairs.

use rocetap_track::HostPair;

use crate::{PairRow, PointStats, Source, Stats};

impl Stats {
    /// The present on a point's own clock. `None` for a file, which has no present.
    pub fn present_ns(&self, point: usize) -> Option<u64> {
        (self.config.source == Source::Live).then(|| self.points[point].now_ns)
    }
}

impl PointStats {
    /// The rows of those of `pairs` that exist.
    pub fn find_pairs(&self, pairs: &[HostPair]) -> Vec<PairRow> {
        self.pair_rows(pairs)
    }
}
