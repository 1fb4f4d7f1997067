//! How much longer than at best packets take on a hop, from two clocks that are apart and drift.
//!
//! The offset and the drift make a line that lies under all of a direction's lags. The quieter direction gives its
//! slope. A queue that never empties raises that line, and shows in the round trip, where the clocks cancel.

use crate::SECOND_NS;
use crate::distribution::{Counter, Summary, bucket_of};

const MAX_SAMPLES: usize = 1 << 14;
/// Fewer do not show where the line lies.
const FEWEST_SAMPLES: usize = 4;
/// Drift is taken to be steady for so long.
const STRETCH_NS: u64 = 2 * SECOND_NS;
pub(super) const MOST_DRIFT: f64 = 200e-6;
/// A lag that changes by more shows that a clock was set.
const LONGEST_QUEUE_NS: u64 = SECOND_NS;
/// The shortest round trip is forgotten after so many stretches, since routes change.
const MEMORY: u32 = 300;

pub(crate) type Growth = (Counter, Summary);

/// An evenly thinned sample of when packets entered and left a hop.
#[derive(Default)]
pub(super) struct Delays {
    times_ns: Vec<[u64; 2]>,
    offered: u64,
    thinning: u32,
}

impl Delays {
    pub fn add(&mut self, times_ns: [u64; 2]) {
        self.offered += 1;
        if self.offered.trailing_zeros() < self.thinning {
            return;
        }
        self.times_ns.push(times_ns);
        if self.times_ns.len() >= MAX_SAMPLES {
            self.times_ns = self.times_ns.iter().copied().step_by(2).collect();
            self.thinning += 1;
        }
    }
}

/// A time since the start of a stretch, and a lag less some constant.
type Lag = (f64, f64);

/// The slope of the highest line under lags that are in order of time.
fn slope_under(lags: &[Lag]) -> f64 {
    let slope = |from: Lag, to: Lag| (to.1 - from.1) / (to.0 - from.0).max(1.0);
    let mut hull: Vec<Lag> = Vec::new();
    for &lag in lags {
        while hull.last_chunk().is_some_and(|&[before, last]| slope(before, last) >= slope(before, lag)) {
            hull.pop();
        }
        hull.push(lag);
    }
    let middle = lags.iter().map(|lag| lag.0).sum::<f64>() / lags.len() as f64;
    let edge = hull.array_windows().find(|[_, end]| end.0 >= middle);
    edge.map_or(0.0, |&[start, end]| slope(start, end)).clamp(-MOST_DRIFT, MOST_DRIFT)
}

fn floor_of(lags: &[Lag], slope: f64) -> f64 {
    lags.iter().map(|(time, lag)| lag - slope * time).fold(f64::INFINITY, f64::min)
}

/// How far the lags lie above their own line, on average.
fn unrest(lags: &[Lag]) -> f64 {
    let slope = slope_under(lags);
    lags.iter().map(|(time, lag)| lag - slope * time).sum::<f64>() / lags.len() as f64 - floor_of(lags, slope)
}

/// How a stretch with both directions ended.
#[derive(Clone, Copy)]
struct Standing {
    /// Its start on both clocks, and the line under the first direction's lags, less half the round trip.
    starts_ns: [u64; 2],
    line: (f64, f64),
    /// The round trip's excess, and the direction that it was put down to.
    excess_ns: f64,
    way: usize,
}

/// What is kept of two points.
#[derive(Default)]
pub(super) struct RoundTrip {
    /// The shortest of this memory so far, and of the one before.
    shortest_ns: [Option<f64>; 2],
    stretches: u32,
    before: Option<Standing>,
}

impl RoundTrip {
    /// `ways` are from the first point to the second, and back.
    pub fn growths(&mut self, ways: [Delays; 2]) -> [Growth; 2] {
        let [there, back] = ways.map(|way| way.times_ns);
        let back = back.into_iter().map(|[from_ns, to_ns]| (to_ns, from_ns, 1));
        let mut all =
            Vec::from_iter(there.into_iter().map(|[from_ns, to_ns]| (from_ns, to_ns, 0)).chain(back));
        all.sort_unstable();
        let (mut growths, mut rest): ([Growth; 2], _) = (Default::default(), &all[..]);
        while let Some(&(start_ns, other_start_ns, _)) = rest.first() {
            let is_beyond = |&(first_ns, second_ns, _): &(u64, u64, usize)| {
                let time_ns = first_ns - start_ns;
                let lag_ns = second_ns.wrapping_sub(other_start_ns).wrapping_sub(time_ns) as i64;
                time_ns > STRETCH_NS || lag_ns.unsigned_abs() > LONGEST_QUEUE_NS
            };
            let (stretch, later) = rest.split_at(rest.iter().position(is_beyond).unwrap_or(rest.len()));
            let lags = [0, 1].map(|way| {
                let own = stretch.iter().filter(move |it| it.2 == way);
                let lag = |&(first_ns, second_ns, _): &(u64, u64, usize)| {
                    let time = (first_ns - start_ns) as f64;
                    (time, (second_ns.wrapping_sub(other_start_ns) as i64 as f64 - time) * [1.0, -1.0][way])
                };
                Some(Vec::from_iter(own.map(lag))).filter(|lags| lags.len() >= FEWEST_SAMPLES)
            });
            self.measure([start_ns, other_start_ns], &lags, &mut growths);
            rest = later;
        }
        growths
    }

    fn measure(&mut self, starts_ns: [u64; 2], lags: &[Option<Vec<Lag>>; 2], growths: &mut [Growth; 2]) {
        let unrests = lags.each_ref().map(|lags| lags.as_deref().map_or(f64::INFINITY, unrest));
        let quiet = usize::from(unrests[1] < unrests[0]);
        let Some(slope) = lags[quiet].as_deref().map(slope_under) else { return };
        let slopes = [0, 1].map(|way| if way == quiet { slope } else { -slope });
        let mut floors = [0, 1].map(|way| lags[way].as_deref().map(|lags| floor_of(lags, slopes[way])));
        if let [Some(there), Some(back)] = floors {
            // No round trip is negative, unless a clock was set.
            let Some(standing_ns) = (there + back >= 0.0).then(|| self.excess_ns(there + back)) else {
                return;
            };
            let line = ((there - back) / 2.0, slopes[0]);
            let way = match self.before {
                Some(before) if standing_ns <= 2.0 * before.excess_ns => before.way,
                // A queue moves the middle of the round trip by half of itself, away from where the drift led.
                Some(Standing { starts_ns: before_ns, line: (middle, slope), .. }) => {
                    let [first, second] =
                        [0, 1].map(|clock| starts_ns[clock].wrapping_sub(before_ns[clock]) as i64 as f64);
                    usize::from(line.0 + second - first < middle + slope * first)
                }
                None => 1 - quiet,
            };
            self.before = Some(Standing { starts_ns, line, excess_ns: standing_ns, way });
            floors[way] = floors[way].map(|floor| floor - standing_ns);
        }
        for (way, (counter, summary)) in growths.iter_mut().enumerate() {
            for (time, lag) in lags[way].iter().flatten() {
                let growth_ns = (lag - slopes[way] * time - floors[way].unwrap_or(0.0)).round() as u64;
                counter.add(bucket_of(growth_ns).into(), 1);
                summary.record(growth_ns);
            }
        }
    }

    fn excess_ns(&mut self, round_trip_ns: f64) -> f64 {
        self.stretches += 1;
        if self.stretches.is_multiple_of(MEMORY) {
            self.shortest_ns = [None, self.shortest_ns[0]];
        }
        self.shortest_ns[0] = Some(self.shortest_ns[0].map_or(round_trip_ns, |ns| ns.min(round_trip_ns)));
        round_trip_ns - self.shortest_ns.iter().flatten().fold(round_trip_ns, |least, &ns| least.min(ns))
    }
}
