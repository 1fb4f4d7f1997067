//! All that two hosts send to each other.

use std::collections::BTreeMap;

use foldhash::fast::SeedableRandomState;
use indexmap::IndexMap;
use rocetap_track::{Endpoint, HostPair, Stream};

use super::Settling;
use super::compare::{Comparison, Waits};
use super::flow::{Flow, FlowKey, sampled_times};
use super::order::{Order, Route, bridged_pairs};
use crate::handoff::{Digest, Psns, StreamKey};
use crate::join::clocks::{Clocks, Instant};

const FLOWS_OF_ONE_PATH: usize = 8;

pub(super) struct Conversation {
    /// The one that was first seen to send, and the other.
    pub hosts: [Endpoint; 2],
    pub flows: IndexMap<FlowKey, Flow, SeedableRandomState>,
    /// By side.
    has_sent_roce: [bool; 2],
    /// It has digests that wait.
    pub is_queued: bool,
    /// Digests wait for the order of the points only once, since it may never show.
    has_waited: bool,
}

impl Conversation {
    pub fn new(hosts: &HostPair, hasher: SeedableRandomState) -> Self {
        let flows = IndexMap::with_hasher(hasher);
        Self {
            hosts: [hosts.src, hosts.dst],
            flows,
            has_sent_roce: [false; 2],
            is_queued: false,
            has_waited: false,
        }
    }

    pub fn add(&mut self, end: Instant, StreamKey { hosts, qpn, stream }: StreamKey, digest: Digest) {
        let side = usize::from(hosts.src != self.hosts[0]);
        self.has_sent_roce[side] |= stream != Stream::ArpReplies;
        self.flows.entry(FlowKey { side, qpn, stream }).or_default().add(end, digest);
        if let Some((qpn, psn)) = digest.acknowledges {
            let key =
                FlowKey { side: usize::from(hosts.dst != self.hosts[0]), qpn, stream: Stream::Requests };
            let flow = self.flows.entry(key).or_default();
            flow.acknowledge(psn);
            flow.last = end;
        }
    }

    pub fn rows(&self) -> usize {
        self.flows.values().map(|flow| flow.rows.len()).sum()
    }

    fn sent_by(&self, side: usize) -> HostPair {
        HostPair::between(self.hosts[side], self.hosts[1 - side])
    }

    fn is_unanswered(&self, key: FlowKey, flow: &Flow) -> bool {
        flow.is_unanswered(key, self.has_sent_roce[1 - key.side])
    }

    /// The points that one side's flows cross which get through; without any, those of the other side's.
    fn usual_route(&self, order: &Order, side: usize) -> Option<Route> {
        let of_side = |side: usize| {
            let is_sound = |&(&key, flow): &(&FlowKey, &Flow)| {
                key.side == side && flow.points() != 0 && !self.is_unanswered(key, flow)
            };
            let sound = Vec::from_iter(self.flows.iter().filter(is_sound).map(|(_, flow)| flow));
            let common = sound.iter().map(|flow| flow.points()).reduce(|all, points| all & points)?;
            let mut route = order.route(&self.sent_by(side), sound[0], side == 0);
            route.stages.retain(|stage| stage.len() == 1 && common >> stage[0] & 1 == 1);
            // A few flows can all take one of several paths.
            if let len @ 3.. = route.stages.len()
                && sound.len() < FLOWS_OF_ONE_PATH
            {
                route.stages.drain(1..len - 1);
            }
            Some(route)
        };
        let reversed = |route: Route| Route { stages: route.stages.into_iter().rev().collect(), ..route };
        of_side(side).or_else(|| of_side(1 - side).map(reversed))
    }

    /// Puts the rows in order, and checks doubtful clocks against them, however young they are.
    pub fn sort(&mut self, clocks: &mut Clocks) {
        for (key, flow) in &mut self.flows {
            flow.sort(key.stream);
            for (one, other) in
                flow.views.iter().flat_map(|one| flow.views.iter().map(|other| (one.point, other.point)))
            {
                if one != other && clocks.is_in_doubt(one, other) && key.stream != Stream::ArpReplies {
                    let mut ranges = flow.rows.chunk_by(|one, other| one.base == other.base).rev();
                    let latest = ranges.find_map(|rows| sampled_times(rows, [one, other], Psns::MAX).last());
                    latest
                        .into_iter()
                        .for_each(|times_ns| clocks.align((one, times_ns[0]), (other, times_ns[1])));
                }
            }
        }
    }

    /// Adds what the packets that are due show of the order of the points, so that they are counted by it.
    pub fn weigh(&mut self, order: &mut Order, settling: &mut Settling) {
        let (hosts, mut all) = ([0, 1].map(|side| self.sent_by(side)), BTreeMap::new());
        for (&key, flow) in self.flows.iter_mut().filter(|(_, flow)| !flow.rows.is_empty()) {
            let pairs = bridged_pairs(flow);
            if !pairs.is_empty() {
                let is_unanswered = flow.is_unanswered(key, self.has_sent_roce[1 - key.side]);
                let (hosts, route, waits) = (hosts[key.side], Route::default(), settling.waits);
                Comparison { hosts, key, route, is_unanswered, waits, settling }
                    .weigh(flow, &pairs, &mut all);
            }
        }
        all.into_iter().for_each(|(points, weighed)| order.learn(self.hosts, points, weighed));
    }

    /// Compares the digests that every point has had time to match, and forgets the flows that have gone idle.
    /// It must have been sorted and weighed.
    pub fn settle(&mut self, order: &Order, settling: &mut Settling) {
        let (present, waits) = (settling.present, settling.waits);
        let mut rows = self.flows.values().flat_map(|flow| &flow.rows);
        self.has_waited = self.has_waited || rows.any(|row| present.age_ns(row.end()) >= waits.retry_ns);
        let hosts = [0, 1].map(|side| self.sent_by(side));
        let has_unanswered = self.flows.iter().any(|(&key, flow)| self.is_unanswered(key, flow));
        let usual_routes = has_unanswered.then(|| [0, 1].map(|side| self.usual_route(order, side)));
        for (&key, flow) in self.flows.iter_mut().filter(|(_, flow)| !flow.rows.is_empty()) {
            let has_replies = self.has_sent_roce[1 - key.side];
            let is_unanswered = flow.is_unanswered(key, has_replies);
            let mut route = order.route(&hosts[key.side], flow, key.side == 0);
            if let Some(usual) =
                usual_routes.as_ref().and_then(|routes| routes[key.side].as_ref()).filter(|_| is_unanswered)
            {
                let is_reached = |stage: &Vec<usize>| flow.view(stage[0]).is_some();
                // If the usual order is a guess, the points that it has not reached come last.
                let last = usual
                    .stages
                    .iter()
                    .rposition(is_reached)
                    .map(|nth| if usual.guessed.is_empty() { nth } else { 0 });
                let ahead =
                    usual.stages.iter().skip(last.unwrap_or(usize::MAX)).filter(|stage| !is_reached(stage));
                route.stages.extend(ahead.cloned());
            }
            // A flow that has yet to be answered may turn out to be lost before a point that has not seen it.
            let waits = match key.stream {
                _ if key.is_management() && !has_replies => {
                    Waits { match_ns: waits.longest_ns, retry_ns: waits.longest_ns, ..waits }
                }
                Stream::Requests if flow.acknowledged.is_none() && route.stages.len() == 1 => {
                    Waits { match_ns: waits.retry_ns, ..waits }
                }
                _ if !route.guessed.is_empty() && !self.has_waited => continue,
                _ => waits,
            };
            Comparison { hosts: hosts[key.side], key, route, is_unanswered, waits, settling }.settle(flow);
        }
        self.flows.retain(|_, flow| !flow.rows.is_empty() || present.age_ns(flow.last) < waits.idle_ns);
    }
}
