//! All that two hosts send to each other.

use foldhash::fast::SeedableRandomState;
use indexmap::IndexMap;
use rocetap_track::{Endpoint, HostPair, Stream};

use super::compare::{Comparison, Waits};
use super::flow::{Flow, FlowKey};
use super::order::Order;
use super::{IDLE_NS, Settling};
use crate::handoff::{Digest, StreamKey};

pub(super) struct Conversation {
    /// The one that was first seen to send, and the other.
    pub hosts: [Endpoint; 2],
    pub flows: IndexMap<FlowKey, Flow, SeedableRandomState>,
    /// By side.
    has_sent_roce: [bool; 2],
    /// It has digests that wait.
    pub is_queued: bool,
}

impl Conversation {
    pub fn new(hosts: &HostPair, hasher: SeedableRandomState) -> Self {
        let flows = IndexMap::with_hasher(hasher);
        Self { hosts: [hosts.src, hosts.dst], flows, has_sent_roce: [false; 2], is_queued: false }
    }

    pub fn add(&mut self, point: usize, StreamKey { hosts, qpn, stream }: StreamKey, digest: Digest) {
        let side = usize::from(hosts.src != self.hosts[0]);
        self.has_sent_roce[side] |= stream != Stream::ArpReplies;
        self.flows.entry(FlowKey { side, qpn, stream }).or_default().add(point, digest);
        if let Some((qpn, psn)) = digest.acknowledges {
            let key =
                FlowKey { side: usize::from(hosts.dst != self.hosts[0]), qpn, stream: Stream::Requests };
            let flow = self.flows.entry(key).or_default();
            flow.acknowledge(psn);
            flow.last = (point, digest.span().end_ns);
        }
    }

    pub fn rows(&self) -> usize {
        self.flows.values().map(|flow| flow.rows.len()).sum()
    }

    fn is_unanswered(&self, key: FlowKey, flow: &Flow) -> bool {
        flow.is_unanswered(key, self.has_sent_roce[1 - key.side])
    }

    /// A bit for each point that all of one side's flows cross which get through; without any, the other side's.
    fn usual_points(&self, side: usize) -> u64 {
        let of_side = |side: usize| {
            let flows =
                self.flows.iter().filter(|&(&key, flow)| key.side == side && !self.is_unanswered(key, flow));
            flows
                .map(|(_, flow)| flow.points())
                .filter(|&points| points != 0)
                .reduce(|all, points| all & points)
        };
        of_side(side).or_else(|| of_side(1 - side)).unwrap_or(0)
    }

    /// Compares the digests that every point has had time to match, and forgets the flows that have gone idle.
    pub fn settle(&mut self, order: &mut Order, settling: &mut Settling) {
        let (present, waits) = (settling.present, settling.waits);
        let mut oldest_ns = 0;
        for flow in self.flows.values_mut() {
            flow.rows.sort_by_key(|row| row.base);
            oldest_ns = flow.rows.iter().map(|row| present.age_ns(row.end())).fold(oldest_ns, u64::max);
        }
        let is_last_chance = oldest_ns >= waits.retry_ns;
        order.learn(self, is_last_chance);
        let usual_points = [0, 1].map(|side| self.usual_points(side));
        for (&key, flow) in self.flows.iter_mut().filter(|(_, flow)| !flow.rows.is_empty()) {
            let has_replies = self.has_sent_roce[1 - key.side];
            let is_unanswered = flow.is_unanswered(key, has_replies);
            let crossed = flow.points() | if is_unanswered { usual_points[key.side] } else { 0 };
            let mut points =
                Vec::from_iter((0..u64::BITS as usize).filter(|point| crossed >> point & 1 == 1));
            let sees_most = |&point: &usize| flow.view(point).is_none_or(|view| view.sees_most());
            if points.iter().filter(|point| sees_most(point)).count() > 1 {
                points.retain(sees_most);
            }
            let route = order.route(self.hosts[key.side], flow, points, key.side == 0);
            // A flow that has yet to be answered may turn out to be lost before a point that has not seen it.
            let waits = match key.stream {
                _ if key.is_management() && !has_replies => {
                    Waits { match_ns: waits.longest_ns, retry_ns: waits.longest_ns, ..waits }
                }
                Stream::Requests if flow.acknowledged.is_none() && route.points.len() == 1 => {
                    Waits { match_ns: waits.retry_ns, ..waits }
                }
                _ if route.is_guessed && !is_last_chance => continue,
                _ => waits,
            };
            let hosts = HostPair::between(self.hosts[key.side], self.hosts[1 - key.side]);
            Comparison { hosts, key, route, is_unanswered, waits, settling }.settle(flow);
        }
        self.flows.retain(|_, flow| !flow.rows.is_empty() || present.age_ns(flow.last) < IDLE_NS);
    }
}
