//! The order in which a host's packets cross the points.
//!
//! Across a router the TTL says it. Otherwise its clues do, for as long as they agree.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use rocetap_track::{Endpoint, HostPair};

use super::clues::{Clues, Trust, Verdict};
use super::flow::{Flow, View};
use super::weigh::Weighed;
use crate::Config;

const MAX_KNOWN: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Order {
    /// By sender and two points in ascending order.
    clues: HashMap<(Endpoint, [usize; 2]), Clues, RandomState>,
    trust: HashMap<[usize; 2], Trust, RandomState>,
}

fn points_of(flow: &Flow) -> Vec<usize> {
    let mut points = Vec::from_iter(flow.views.iter().map(|view| view.point));
    points.sort_unstable();
    points
}

fn pairs_of(points: &[usize]) -> impl Iterator<Item = [usize; 2]> {
    points.iter().enumerate().flat_map(|(nth, &one)| points[nth + 1..].iter().map(move |&other| [one, other]))
}

fn by_ttl(flow: &Flow, points: [usize; 2]) -> Option<bool> {
    let [first, second] = [flow.view(points[0])?.ttl, flow.view(points[1])?.ttl];
    (first != second).then_some(first > second)
}

/// Each two points that a flow crosses with no router between them.
pub(super) fn bridged_pairs(flow: &Flow) -> Vec<[usize; 2]> {
    pairs_of(&points_of(flow)).filter(|&pair| by_ttl(flow, pair).is_none() && flow.joins(pair)).collect()
}

#[derive(Default)]
pub(super) struct Route {
    /// In turn. Several points at one stage lie on parallel paths.
    pub stages: Vec<Vec<usize>>,
    /// Two points that see the same packets, with nothing to tell their order.
    pub guessed: Vec<[usize; 2]>,
}

impl Order {
    fn of_flow(&self, hosts: &HostPair, flow: &Flow, points: [usize; 2]) -> Option<Verdict> {
        let of = |host: Endpoint| self.clues.get(&(host, points)).copied().unwrap_or_default();
        let by_ttl = by_ttl(flow, points).map(|ascends| Verdict { ascends, is_doubtful: false });
        by_ttl.or_else(|| of(hosts.src).verdict(&of(hosts.dst), self.trust.get(&points)?))
    }

    pub fn learn(&mut self, hosts: [Endpoint; 2], points: [usize; 2], weighed: Weighed) {
        if self.clues.len() > MAX_KNOWN {
            self.clues.clear();
        }
        let ((by_side, steadiness), trust) =
            (weighed.with_round_trips(), self.trust.entry(points).or_default());
        trust.add_round_trips(steadiness);
        for (sender, new) in hosts.into_iter().zip(by_side) {
            let clues = self.clues.entry((sender, points)).or_default();
            clues.add(&new);
            trust.check_against(clues);
        }
    }

    /// Points that nothing tells apart go the way that the others do, or else as `ascends` says.
    pub fn route(&self, hosts: &HostPair, flow: &Flow, ascends: bool) -> Route {
        let mut points = points_of(flow);
        let (mut earlier, mut known, mut guessed, mut parallel) =
            ([0; Config::MAX_COMPARED_POINTS], Vec::new(), Vec::new(), Vec::new());
        for pair in pairs_of(&points) {
            match self.of_flow(hosts, flow, pair) {
                Some(Verdict { ascends, is_doubtful }) => {
                    earlier[pair[usize::from(ascends)]] += 1;
                    known.push((pair, ascends));
                    guessed.extend(is_doubtful.then_some(pair));
                }
                None if flow.joins(pair) => guessed.push(pair),
                None => parallel.push(pair),
            }
        }
        if !known.first().map_or(ascends, |&(_, ascends)| ascends) {
            points.reverse();
        }
        points.sort_by_key(|&point| earlier[point]);
        // The orders of three points can contradict each other.
        let place = |point: usize| points.iter().position(|&other| other == point);
        known.retain(|&([low, high], ascends)| (place(low) < place(high)) != ascends);
        guessed.extend(known.iter().map(|&(pair, _)| pair));
        let stages = points.chunk_by(|&one, &other| parallel.contains(&[one.min(other), one.max(other)]));
        let mut stages = Vec::from_iter(stages.map(<[usize]>::to_vec));
        let sees_most =
            |stage: &Vec<usize>| stage.len() > 1 || flow.view(stage[0]).is_some_and(View::sees_most);
        if stages.iter().filter(|stage| sees_most(stage)).count() > 1 {
            stages.retain(sees_most);
        }
        Route { stages, guessed }
    }
}
