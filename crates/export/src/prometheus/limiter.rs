//! The cardinality limiter: decides which hops, hosts, pairs, flows or I/O series a scrape holds, and what they count from.
//!
//! ```text
//! new, and the last scrape left nothing out -> admitted: all its counts are recent, and all are shown
//! admitted later than that                  -> counts from zero, so its past is no spike
//! outranked, or gone from the statistics    -> disappears
//! gone and back between two scrapes         -> misses one scrape, so that no counter is seen to fall
//! ```

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use super::scrape::{Labels, Sample, ScrapeBuilder, Tier, gauge};

/// Within a rank, a newcomer must be this many times heavier than an admitted one to take its place.
const HYSTERESIS: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Healthy,
    Faulty,
    Watched,
}

/// Something with series of its own at a point.
pub(super) trait Entity {
    type Key: Copy + Ord + Hash;
    const TIER: Tier;
    const POINT_LABEL: &'static str = "point";
    /// The name and help of the gauge that counts those left out.
    const OMITTED: (&'static str, &'static str);

    fn key(&self) -> Self::Key;
    /// Changes when the statistics start counting it afresh.
    fn generation(&self) -> u64;
    /// The rank, and the weight within it.
    fn priority(&self) -> (Rank, u64);
    fn labels(&self) -> Labels;
    /// The same samples in the same order, every time.
    fn samples(&self) -> Vec<Sample>;
}

/// What one point puts forward.
pub(super) struct Candidates<S> {
    pub point: String,
    /// Must include the admitted ones that still exist.
    pub entities: Vec<S>,
    /// How many the point has in all.
    pub total: usize,
}

struct Admitted {
    generation: u64,
    /// Empty for one that has been shown since it appeared.
    baseline: Vec<Sample>,
}

pub(super) struct CardinalityLimiter<S: Entity> {
    /// By point and key.
    admitted: HashMap<(usize, S::Key), Admitted>,
    /// By point: whether the last scrape had no room for something.
    was_full: Vec<bool>,
}

impl<S: Entity> Default for CardinalityLimiter<S> {
    fn default() -> Self {
        Self { admitted: HashMap::new(), was_full: Vec::new() }
    }
}

impl<S: Entity> CardinalityLimiter<S> {
    pub fn admitted(&self, point: usize) -> impl Iterator<Item = S::Key> {
        self.admitted.keys().filter(move |(at, _)| *at == point).map(|(_, key)| *key)
    }

    /// `keys` and those of the point's admitted ones, each once.
    pub fn with_admitted(&self, point: usize, mut keys: Vec<S::Key>) -> Vec<S::Key> {
        keys.extend(self.admitted(point));
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Adds at most `budget` series. `has_past` tells of an entity that existed, unlisted, at the last scrape.
    pub fn write(
        &mut self,
        builder: &mut ScrapeBuilder,
        budget: usize,
        points: &[Candidates<S>],
        has_past: impl Fn(usize, &S) -> bool,
    ) {
        let mut old = std::mem::take(&mut self.admitted);
        let mut queue: Vec<(usize, &S)> = (points.iter().enumerate())
            .flat_map(|(point, candidates)| candidates.entities.iter().map(move |entity| (point, entity)))
            .collect();
        queue.sort_by_cached_key(|&(point, entity)| {
            let ((rank, weight), is_admitted) = (entity.priority(), old.contains_key(&(point, entity.key())));
            let weight = weight.saturating_mul(if is_admitted { HYSTERESIS } else { 1 });
            (Reverse((rank, weight, is_admitted)), point, entity.key())
        });

        let mut room = budget.saturating_sub(points.len());
        let (mut shown, mut restarted) = (vec![0; points.len()], vec![0; points.len()]);
        for (point, entity) in queue {
            let (key, generation) = ((point, entity.key()), entity.generation());
            let admitted = old.remove(&key);
            if admitted.as_ref().is_some_and(|admitted| admitted.generation != generation) {
                restarted[point] += 1;
                continue;
            }
            let mut samples = entity.samples();
            let Some(left) = room.checked_sub(samples.iter().map(Sample::series).sum()) else { break };
            room = left;
            let admitted = admitted.unwrap_or_else(|| {
                let is_late = self.was_full.get(point) == Some(&true) || has_past(point, entity);
                Admitted { generation, baseline: if is_late { samples.clone() } else { Vec::new() } }
            });
            samples.iter_mut().zip(&admitted.baseline).for_each(|(now, then)| now.subtract(then));
            let labels = [vec![(S::POINT_LABEL, points[point].point.clone())], entity.labels()].concat();
            builder.add(S::TIER, &labels, samples);
            self.admitted.insert(key, admitted);
            shown[point] += 1;
        }

        self.was_full.clear();
        for ((candidates, shown), restarted) in points.iter().zip(shown).zip(restarted) {
            let omitted = candidates.total.saturating_sub(shown);
            self.was_full.push(omitted > restarted);
            let sample = gauge(S::OMITTED.0, S::OMITTED.1, omitted as f64);
            builder.add(Tier::PLAIN, &[], [sample.with("point", &candidates.point)]);
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus::TextEncoder;

    use super::super::scrape::counter;
    use super::Rank::{Faulty, Healthy, Watched};
    use super::*;

    /// Name, rank, count and generation.
    #[derive(Clone, Copy)]
    struct Thing(char, Rank, u64, u64);

    impl Entity for Thing {
        type Key = char;
        const TIER: Tier = Tier::PLAIN;
        const OMITTED: (&'static str, &'static str) = ("omitted", "Omitted.");

        fn key(&self) -> char {
            self.0
        }
        fn generation(&self) -> u64 {
            self.3
        }
        fn priority(&self) -> (Rank, u64) {
            (self.1, self.2)
        }
        fn labels(&self) -> Labels {
            vec![("name", self.0.into())]
        }
        fn samples(&self) -> Vec<Sample> {
            vec![counter("things", "Things.", self.2)]
        }
    }

    /// A scrape with room for two, as `a=1 b=2`.
    fn scrape(limiter: &mut CardinalityLimiter<Thing>, things: &[Thing]) -> String {
        let mut builder = ScrapeBuilder::new();
        let point = Candidates { point: "p".into(), entities: things.into(), total: things.len() };
        limiter.write(&mut builder, 3, &[point], |_, _| false);
        let text = TextEncoder.encode_to_string(&builder.finish()).unwrap();
        let mut shown: Vec<_> = text
            .lines()
            .filter_map(|line| Some(line.split_once("name=\"")?.1.replace("\"} ", "=")))
            .collect();
        shown.sort();
        shown.join(" ")
    }

    #[test]
    fn an_admitted_one_yields_only_to_twice_its_weight_and_the_newcomer_starts_at_zero() {
        let limiter = &mut CardinalityLimiter::default();
        let with_c =
            |c| [Thing('a', Healthy, 900, 0), Thing('b', Healthy, 100, 0), Thing('c', Healthy, c, 0)];
        assert_eq!(scrape(limiter, &with_c(90)), "a=900 b=100");
        assert_eq!(scrape(limiter, &with_c(200)), "a=900 b=100");
        assert_eq!(scrape(limiter, &with_c(201)), "a=900 c=0");
        assert_eq!(scrape(limiter, &with_c(250)), "a=900 c=49");
    }

    #[test]
    fn rank_outweighs_weight_and_being_admitted() {
        let limiter = &mut CardinalityLimiter::default();
        let mut things = vec![Thing('a', Healthy, 900, 0), Thing('b', Faulty, 5, 0)];
        assert_eq!(scrape(limiter, &things), "a=900 b=5");
        things.push(Thing('c', Watched, 1, 0));
        assert_eq!(scrape(limiter, &things), "b=5 c=1");
        things.push(Thing('d', Watched, 1, 0));
        assert_eq!(scrape(limiter, &things), "c=1 d=0");
    }

    #[test]
    fn one_that_starts_afresh_misses_a_scrape() {
        let limiter = &mut CardinalityLimiter::default();
        assert_eq!(scrape(limiter, &[Thing('a', Healthy, 900, 0)]), "a=900");
        assert_eq!(scrape(limiter, &[Thing('a', Healthy, 3, 1)]), "");
        assert_eq!(scrape(limiter, &[Thing('a', Healthy, 4, 1)]), "a=4");
    }
}
