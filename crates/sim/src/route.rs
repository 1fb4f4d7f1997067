//! Taps inside the network, and faults on the stretches between them.

use std::collections::BTreeSet;

use crate::{End, Fabric, Tap};

/// A connection's way from its active to its passive end. What the passive end sends takes it backwards.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// Indices into `Fabric::taps`, each at most once.
    pub taps: Vec<usize>,
    /// One before each tap and one after the last; a router's number gives its MAC address. With none the
    /// network bridges, and every tap sees the same bytes.
    pub routers: Vec<u32>,
}

impl Route {
    /// The tap that a packet meets once it has crossed so many.
    pub(crate) fn tap(&self, from: End, crossed: usize) -> Option<usize> {
        nth(&self.taps, from, crossed)
    }

    /// The router that a packet meets once it has passed so many.
    pub(crate) fn router(&self, from: End, passed: usize) -> Option<u32> {
        nth(&self.routers, from, passed)
    }

    /// A tap in the very middle counts as the active end's.
    pub(crate) fn end_nearer_to(&self, tap: usize) -> Option<End> {
        let position = self.taps.iter().position(|&other| other == tap)?;
        Some(if 2 * position < self.taps.len() { End::Active } else { End::Passive })
    }
}

fn nth<T: Copy>(from_active: &[T], from: End, index: usize) -> Option<T> {
    match from {
        End::Active => from_active.get(index).copied(),
        End::Passive => from_active.iter().rev().nth(index).copied(),
    }
}

/// From one tap to the next, by their indices in `Fabric::taps`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hop {
    pub from: usize,
    pub to: usize,
}

/// A fault on one stretch of the routes, for the whole run. Losses spare CM.
#[derive(Clone, Debug, PartialEq)]
pub enum RouteFault {
    /// This share vanishes between each of the hosts and the tap nearest to it, in both directions.
    EdgeLoss { hosts: BTreeSet<u32>, share: f64 },
    /// This share vanishes in the hop's direction only.
    HopLoss { hop: Hop, share: f64 },
    /// All of the hop's traffic shares one queue, which marks, pauses and drops as `Network` says.
    HopQueue { hop: Hop, gbps: u32 },
}

impl Fabric {
    /// Replaces the taps by a chain that every connection so far crosses in turn from its active end, with a
    /// router on each side of each tap. The last tap counts as the passive ends'.
    pub fn chain_taps(&mut self, names: &[&str]) {
        self.taps = names.iter().map(|name| Tap::on_routes(name)).collect();
        if let [_, .., last] = &mut self.taps[..] {
            last.end = End::Passive;
        }
        let route = Route { taps: (0..names.len()).collect(), routers: (0..=names.len() as u32).collect() };
        self.connections.iter_mut().for_each(|connection| connection.route = route.clone());
    }
}
