//! The order in which a host's packets cross the points.
//!
//! Across a router the TTL says it. Otherwise the round trip does, with no common clock: a packet and one that comes
//! back soon after are further apart at the point that is nearer to the sender.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use rocetap_track::Endpoint;

use super::conversation::Conversation;
use super::flow::{Flow, View, sampled_times};
use crate::Config;
use crate::handoff::Psns;

const MAX_KNOWN: usize = 1 << 20;
/// For each direction of a host pair.
const SAMPLES: usize = 256;

#[derive(Default)]
pub(super) struct Order {
    /// By sender and two points in ascending order: whether its packets cross them in that order.
    ascends: HashMap<(Endpoint, [usize; 2]), bool, RandomState>,
}

fn pairs_of(points: &[usize]) -> impl Iterator<Item = [usize; 2]> {
    points.iter().enumerate().flat_map(|(nth, &one)| points[nth + 1..].iter().map(move |&other| [one, other]))
}

/// Whether the packets of the conversation's first host ascend. Samples that are close in time count most, since
/// the clocks drift.
fn by_round_trip(conversation: &Conversation, points: [usize; 2]) -> Option<bool> {
    let of_side = |side: usize| {
        let flows = conversation.flows.iter().filter(move |(key, _)| key.side == side);
        let ranges = flows.flat_map(|(_, flow)| flow.rows.chunk_by(|one, other| one.base == other.base));
        let times = ranges.flat_map(move |rows| sampled_times(rows, points, Psns::MAX)).take(SAMPLES);
        times.map(move |[first_ns, second_ns]| (first_ns, side, second_ns.wrapping_sub(first_ns) as i64))
    };
    let mut samples = Vec::from_iter(of_side(0).chain(of_side(1)));
    samples.sort_unstable();
    let vote = |&[(earlier_ns, side, lag_ns), (later_ns, other_side, other_lag_ns)]: &[(u64, usize, i64);
                     2]| {
        let sign = (other_side as f64 - side as f64) * lag_ns.wrapping_sub(other_lag_ns).signum() as f64;
        sign / (1e4 + (later_ns - earlier_ns) as f64).powi(2)
    };
    let votes: f64 = samples.array_windows().map(vote).sum();
    (votes != 0.0).then_some(votes > 0.0)
}

/// Likewise. Packets that had to be sent again get fewer along their way, and marks get more.
fn by_counts(conversation: &Conversation, points: [usize; 2]) -> Option<bool> {
    let vote = |flow: &Flow| {
        let [first, second] = [flow.view(points[0])?, flow.view(points[1])?];
        let fewer = (first.packets as i64 - second.packets as i64) * i64::from(flow.has_retransmitted);
        Some(fewer + second.marks as i64 - first.marks as i64)
    };
    let votes = conversation.flows.iter().filter_map(|(key, flow)| Some(vote(flow)? * [1, -1][key.side]));
    Some(votes.sum::<i64>()).filter(|&votes| votes != 0).map(|votes| votes > 0)
}

pub(super) struct Route {
    /// In turn. Several points at one stage lie on parallel paths.
    pub stages: Vec<Vec<usize>>,
    /// Two points that see the same packets, with nothing to tell their order.
    pub guessed: Vec<[usize; 2]>,
}

impl Order {
    fn of_flow(&self, sender: Endpoint, flow: &Flow, points: [usize; 2]) -> Option<bool> {
        match points.map(|point| flow.view(point).map(|view| view.ttl)) {
            [Some(first), Some(second)] if first != second => Some(first > second),
            _ => self.ascends.get(&(sender, points)).copied(),
        }
    }

    /// Learns what the conversation shows of the points whose order is not known yet. Its rows must be sorted.
    pub fn learn(&mut self, conversation: &Conversation, is_last_chance: bool) {
        let mut unknown = Vec::new();
        for (key, flow) in conversation.flows.iter().filter(|(_, flow)| flow.views.len() > 1) {
            let mut points = Vec::from_iter(flow.views.iter().map(|view| view.point));
            points.sort_unstable();
            let sender = conversation.hosts[key.side];
            unknown.extend(
                pairs_of(&points)
                    .filter(|&pair| flow.joins(pair) && self.of_flow(sender, flow, pair).is_none()),
            );
        }
        unknown.sort_unstable();
        unknown.dedup();
        if self.ascends.len() > MAX_KNOWN {
            self.ascends.clear();
        }
        for points in unknown {
            let counted = || by_counts(conversation, points).filter(|_| is_last_chance);
            if let Some(ascends) = by_round_trip(conversation, points).or_else(counted) {
                self.ascends.insert((conversation.hosts[0], points), ascends);
                self.ascends.insert((conversation.hosts[1], points), !ascends);
            }
        }
    }

    /// Points that nothing tells apart go the way that the others do, or else as `ascends` says.
    pub fn route(&self, sender: Endpoint, flow: &Flow, ascends: bool) -> Route {
        let mut points = Vec::from_iter(flow.views.iter().map(|view| view.point));
        points.sort_unstable();
        let (mut earlier, mut guessed, mut parallel, mut way) =
            ([0; Config::MAX_COMPARED_POINTS], Vec::new(), Vec::new(), None);
        for pair in pairs_of(&points) {
            match self.of_flow(sender, flow, pair) {
                Some(known) => {
                    (earlier[pair[usize::from(known)]], way) =
                        (earlier[pair[usize::from(known)]] + 1, way.or(Some(known)))
                }
                None if flow.joins(pair) => guessed.push(pair),
                None => parallel.push(pair),
            }
        }
        if !way.unwrap_or(ascends) {
            points.reverse();
        }
        points.sort_by_key(|&point| earlier[point]);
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
