//! What is usual among a point's pairs, so that they can be ranked by how far they are from it.

use std::collections::BTreeMap;

use rocetap_track::Op;

/// Pairs are compared with others of their main op, and of sizes within a factor of four.
pub(super) type Likeness = (Op, u32);

/// How long a pair's messages take: the mean FCT for a byte, the longest FCT, and the mean ACK latency.
pub(super) type Pace = [f64; 3];

/// Enough for a median.
pub(super) const SAMPLED_PAIRS: usize = 4096;
/// A loss as frequent as is usual counts like being so many times slower.
const USUAL_LOSS: f64 = 4.0;
const UNUSUALLY_SLOW: f64 = 1.5;

/// The default takes no pair for slow.
#[derive(Default)]
pub(crate) struct Usual {
    medians: BTreeMap<Likeness, Pace>,
    incidents_per_packet: f64,
}

impl Usual {
    pub fn new(paces: impl Iterator<Item = (Likeness, Pace)>, incidents: u64, packets: u64) -> Self {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        paces.for_each(|(likeness, pace)| alike.entry(likeness).or_default().push(pace));
        let median = |paces: &[Pace], measure: usize| {
            let mut values: Vec<_> =
                paces.iter().map(|pace| pace[measure]).filter(|&value| value > 0.0).collect();
            values.sort_unstable_by(f64::total_cmp);
            values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(f64::INFINITY)
        };
        let medians = alike
            .into_iter()
            .map(|(likeness, paces)| (likeness, [0, 1, 2].map(|measure| median(&paces, measure))));
        Self { medians: medians.collect(), incidents_per_packet: incidents as f64 / packets.max(1) as f64 }
    }

    /// How many times slower than its like, and at least 1.
    pub fn slowness(&self, pace: Option<(Likeness, Pace)>) -> f64 {
        let Some((usual, pace)) =
            pace.and_then(|(likeness, pace)| Some((self.medians.get(&likeness)?, pace)))
        else {
            return 1.0;
        };
        // The longest is one message, and far noisier than a mean.
        [pace[0] / usual[0], (pace[1] / usual[1]).sqrt(), pace[2] / usual[2]].into_iter().fold(1.0, f64::max)
    }

    /// In thousandths; 0 for a pair that loses nothing and is about as fast as its like.
    pub fn trouble(&self, incidents: u64, packets: u64, slowness: f64) -> u64 {
        let expected = packets as f64 * self.incidents_per_packet;
        let loss = if incidents > 0 { USUAL_LOSS * (incidents as f64 + 1.0) / (expected + 1.0) } else { 0.0 };
        (1000.0 * if slowness >= UNUSUALLY_SLOW { loss.max(slowness) } else { loss }).ceil() as u64
    }
}
