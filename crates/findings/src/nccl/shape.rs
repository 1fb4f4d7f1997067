//! Rebuilds rings and trees from who sends how much to whom.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::Edge;

pub(crate) struct Shape {
    /// By sender and receiver.
    bytes: BTreeMap<(usize, usize), u64>,
    hosts: usize,
    /// Hosts in the order of the data, where it goes one way. Each has whether its last host sends to its first.
    pub rings: Vec<(Vec<usize>, bool)>,
}

impl Shape {
    pub fn of(edges: &[Edge], hosts: usize) -> Self {
        let mut bytes = BTreeMap::<_, u64>::new();
        edges.iter().for_each(|edge| *bytes.entry((edge.sender, edge.receiver)).or_default() += edge.bytes);
        let mut shape = Self { bytes, hosts, rings: Vec::new() };
        shape.rings = shape.find_rings();
        shape
    }

    /// What goes one way beyond what comes back. A tree or a pipeline between the same hosts cancels out.
    fn surplus(&self, sender: usize, receiver: usize) -> Option<u64> {
        match (self.bytes[&(sender, receiver)], self.bytes.get(&(receiver, sender))) {
            (bytes, None) => Some(bytes),
            (bytes, Some(&back)) => (bytes / 2 > back).then(|| bytes - back),
        }
    }

    fn receivers_of(&self, sender: usize) -> impl Iterator<Item = usize> {
        self.bytes.range((sender, 0)..=(sender, usize::MAX)).map(|(&(_, receiver), _)| receiver)
    }

    fn find_rings(&self) -> Vec<(Vec<usize>, bool)> {
        let next_of = |sender| {
            let ways = self
                .receivers_of(sender)
                .filter_map(|receiver| Some((self.surplus(sender, receiver)?, receiver)));
            Some((sender, ways.max()?.1))
        };
        let mut next = BTreeMap::from_iter((0..self.hosts).filter_map(next_of));
        let fed = BTreeSet::from_iter(next.values().copied());
        let mut starts = Vec::from_iter(next.keys().copied());
        starts.sort_by_key(|host| fed.contains(host));
        let mut rings = Vec::new();
        for start in starts {
            let mut ring = Vec::from_iter(std::iter::successors(Some(start), |host| next.remove(host)));
            if ring.len() > 1 {
                let is_closed = ring.pop_if(|last| *last == start).is_some();
                rings.push((ring, is_closed));
            }
        }
        rings
    }

    /// The one that takes in every host once.
    pub fn only_ring(&self) -> Option<&(Vec<usize>, bool)> {
        let takes_all =
            |ring: &[usize]| ring.len() == self.hosts && BTreeSet::from_iter(ring).len() == self.hosts;
        self.rings.first().filter(|(ring, _)| takes_all(ring))
    }

    pub fn is_one_way(&self) -> bool {
        self.bytes.keys().all(|&(sender, receiver)| !self.bytes.contains_key(&(receiver, sender)))
    }

    pub fn is_both_ways(&self) -> bool {
        self.bytes.keys().all(|&(sender, receiver)| self.bytes.contains_key(&(receiver, sender)))
    }

    pub fn is_mesh(&self) -> bool {
        self.bytes.len() == self.hosts * (self.hosts - 1)
    }

    /// No host has more than two neighbours, with which it talks both ways.
    pub fn is_chain(&self) -> bool {
        self.is_both_ways() && (0..self.hosts).all(|host| self.receivers_of(host).count() <= 2)
    }

    /// A chain with two ends that is too long to be a tree.
    pub fn is_pipeline(&self) -> bool {
        let links = self.bytes.len() / 2;
        self.is_chain() && links >= 3 && BTreeSet::from_iter(self.bytes.keys().map(|(sender, _)| sender)).len() == links + 1
    }

    /// Rings alone, or trees or an all-to-all alone.
    pub fn has_no_stages(&self) -> bool {
        self.is_one_way() || self.is_both_ways() && !self.is_chain()
    }

    /// Every host both sends and receives.
    pub fn is_closed(&self) -> bool {
        let (senders, receivers): (BTreeSet<_>, BTreeSet<_>) = self.bytes.keys().copied().unzip();
        senders == receivers
    }
}
