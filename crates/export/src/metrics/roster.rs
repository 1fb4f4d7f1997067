//! Decides which hosts, pairs, flows or I/O series a scrape holds, and what they count from.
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

use super::sheet::{Labels, Sample, Sheet, gauge};

/// Within a rank, a newcomer must be this many times heavier than a member to take its place.
const MEMBER_ADVANTAGE: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Healthy,
    Faulty,
    Watched,
}

/// Something with series of its own at a point.
pub(super) trait Subject {
    type Key: Copy + Ord + Hash;
    const PREFIX: &'static str;
    /// The name of the gauge that counts those left out.
    const OMITTED: &'static str;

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
    /// Must include the members that still exist.
    pub subjects: Vec<S>,
    /// How many the point has in all.
    pub total: usize,
}

struct Member {
    generation: u64,
    /// Empty for one that has been shown since it appeared.
    baseline: Vec<Sample>,
}

pub(super) struct Roster<S: Subject> {
    /// By point and key.
    members: HashMap<(usize, S::Key), Member>,
    /// By point: whether the last scrape had no room for something.
    crowded: Vec<bool>,
}

impl<S: Subject> Default for Roster<S> {
    fn default() -> Self {
        Self { members: HashMap::new(), crowded: Vec::new() }
    }
}

impl<S: Subject> Roster<S> {
    pub fn members(&self, point: usize) -> impl Iterator<Item = S::Key> {
        self.members.keys().filter(move |(at, _)| *at == point).map(|(_, key)| *key)
    }

    /// `keys` and those of the point's members, each once.
    pub fn with_members(&self, point: usize, mut keys: Vec<S::Key>) -> Vec<S::Key> {
        keys.extend(self.members(point));
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Adds at most `budget` series. `has_past` tells of a subject that existed, unlisted, at the last scrape.
    pub fn write(
        &mut self,
        sheet: &mut Sheet,
        budget: usize,
        points: &[Candidates<S>],
        has_past: impl Fn(usize, &S) -> bool,
    ) {
        let mut old = std::mem::take(&mut self.members);
        let mut queue: Vec<(usize, &S)> = (points.iter().enumerate())
            .flat_map(|(point, candidates)| candidates.subjects.iter().map(move |subject| (point, subject)))
            .collect();
        queue.sort_by_cached_key(|&(point, subject)| {
            let ((rank, weight), is_member) = (subject.priority(), old.contains_key(&(point, subject.key())));
            let weight = weight.saturating_mul(if is_member { MEMBER_ADVANTAGE } else { 1 });
            (Reverse((rank, weight, is_member)), point, subject.key())
        });

        let mut room = budget.saturating_sub(points.len());
        let (mut shown, mut restarted) = (vec![0; points.len()], vec![0; points.len()]);
        for (point, subject) in queue {
            let (key, generation) = ((point, subject.key()), subject.generation());
            let member = old.remove(&key);
            if member.as_ref().is_some_and(|member| member.generation != generation) {
                restarted[point] += 1;
                continue;
            }
            let mut samples = subject.samples();
            let Some(left) = room.checked_sub(samples.iter().map(Sample::series).sum()) else { break };
            room = left;
            let member = member.unwrap_or_else(|| {
                let is_late = self.crowded.get(point) == Some(&true) || has_past(point, subject);
                Member { generation, baseline: if is_late { samples.clone() } else { Vec::new() } }
            });
            samples.iter_mut().zip(&member.baseline).for_each(|(now, then)| now.subtract(then));
            let labels = [vec![("point", points[point].point.clone())], subject.labels()].concat();
            sheet.add(S::PREFIX, &labels, samples);
            self.members.insert(key, member);
            shown[point] += 1;
        }

        self.crowded.clear();
        for ((candidates, shown), restarted) in points.iter().zip(shown).zip(restarted) {
            let omitted = candidates.total.saturating_sub(shown);
            self.crowded.push(omitted > restarted);
            let sample = gauge(S::OMITTED, "How many have no series in this scrape.", omitted as f64);
            sheet.add("", &[], [sample.with("point", &candidates.point)]);
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus::TextEncoder;

    use super::super::sheet::counter;
    use super::Rank::{Faulty, Healthy, Watched};
    use super::*;

    /// Name, rank, count and generation.
    #[derive(Clone, Copy)]
    struct Thing(char, Rank, u64, u64);

    impl Subject for Thing {
        type Key = char;
        const PREFIX: &'static str = "";
        const OMITTED: &'static str = "omitted";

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
    fn scrape(roster: &mut Roster<Thing>, things: &[Thing]) -> String {
        let mut sheet = Sheet::new();
        let point = Candidates { point: "p".into(), subjects: things.into(), total: things.len() };
        roster.write(&mut sheet, 3, &[point], |_, _| false);
        let text = TextEncoder.encode_to_string(&sheet.finish()).unwrap();
        let mut shown: Vec<_> = text
            .lines()
            .filter_map(|line| Some(line.split_once("name=\"")?.1.replace("\"} ", "=")))
            .collect();
        shown.sort();
        shown.join(" ")
    }

    #[test]
    fn a_member_yields_only_to_twice_its_weight_and_the_newcomer_starts_at_zero() {
        let roster = &mut Roster::default();
        let with_c =
            |c| [Thing('a', Healthy, 900, 0), Thing('b', Healthy, 100, 0), Thing('c', Healthy, c, 0)];
        assert_eq!(scrape(roster, &with_c(90)), "a=900 b=100");
        assert_eq!(scrape(roster, &with_c(200)), "a=900 b=100");
        assert_eq!(scrape(roster, &with_c(201)), "a=900 c=0");
        assert_eq!(scrape(roster, &with_c(250)), "a=900 c=49");
    }

    #[test]
    fn rank_outweighs_weight_and_membership() {
        let roster = &mut Roster::default();
        let mut things = vec![Thing('a', Healthy, 900, 0), Thing('b', Faulty, 5, 0)];
        assert_eq!(scrape(roster, &things), "a=900 b=5");
        things.push(Thing('c', Watched, 1, 0));
        assert_eq!(scrape(roster, &things), "b=5 c=1");
        things.push(Thing('d', Watched, 1, 0));
        assert_eq!(scrape(roster, &things), "c=1 d=0");
    }

    #[test]
    fn one_that_starts_afresh_misses_a_scrape() {
        let roster = &mut Roster::default();
        assert_eq!(scrape(roster, &[Thing('a', Healthy, 900, 0)]), "a=900");
        assert_eq!(scrape(roster, &[Thing('a', Healthy, 3, 1)]), "");
        assert_eq!(scrape(roster, &[Thing('a', Healthy, 4, 1)]), "a=4");
    }
}
