//! A packet's way from tap to tap. A route of so many taps has one stretch more, and they share the
//! network's delay; a connection with no route has one stretch.

use rand::Rng;

use super::{Event, Packet, Simulation};
use crate::build::{lower_ttl, mac};
use crate::{Hop, Kind, Route, RouteFault};

/// The routers of routes take their MAC addresses from the numbers above this.
const ROUTE_ROUTERS: u32 = 0x0300_0000;

impl Simulation {
    pub(super) fn reach_tap(&mut self, tap: usize, packet: Box<Packet>) {
        self.cross_tap(tap, &packet);
        self.travel(packet, self.agenda.now());
    }

    /// Takes a packet over its next stretch, which it enters at `entered_at`.
    pub(super) fn travel(&mut self, mut packet: Box<Packet>, entered_at: u64) {
        let (route, from) = (&self.fabric.connections[packet.label.connection].route, packet.label.from);
        let behind = packet.stretches.checked_sub(1).and_then(|crossed| route.tap(from, crossed));
        let ahead = route.tap(from, packet.stretches);
        let delay_ns = self.fabric.network.delay_ns / (route.taps.len() as u64 + 1);
        packet.stretches += 1;
        let left_at = match behind.zip(ahead) {
            Some((from, to)) => self.pass_hop(Hop { from, to }, &mut packet),
            None => {
                let Packet { headers, .. } = *packet;
                let lost = behind.is_none() && self.edge_loses(headers.src, &packet)
                    || ahead.is_none() && self.edge_loses(headers.dst, &packet);
                (!lost).then_some(entered_at)
            }
        };
        let Some(left_at) = left_at else { return };
        let event = match ahead {
            Some(tap) => Event::ReachTap(tap, packet),
            None if self.fabric.network.path_gbps.is_some() => Event::ReachPath(packet),
            None => Event::ReachLink(packet),
        };
        self.agenda.add(left_at + delay_ns, event);
    }

    fn edge_loses(&mut self, host: u32, packet: &Packet) -> bool {
        (0..self.fabric.route_faults.len()).any(|fault| match self.fabric.route_faults[fault] {
            RouteFault::EdgeLoss { ref hosts, share } if hosts.contains(&host) => self.loses(share, packet),
            _ => false,
        })
    }

    fn loses(&mut self, share: f64, packet: &Packet) -> bool {
        let lost = !matches!(packet.label.kind, Kind::Cm(_)) && self.rng.random::<f64>() < share;
        if lost {
            self.count_loss(packet);
        }
        lost
    }

    /// When the packet leaves the hop's queue, or `None` if it is lost.
    fn pass_hop(&mut self, hop: Hop, packet: &mut Packet) -> Option<u64> {
        let (now, came_marked) = (self.agenda.now(), packet.headers.is_marked());
        let lost = (0..self.fabric.route_faults.len()).any(|fault| match self.fabric.route_faults[fault] {
            RouteFault::HopLoss { hop: hit, share } if hit == hop => self.loses(share, packet),
            _ => false,
        });
        let left_at = if lost { None } else { self.queue_at(hop, packet) };
        self.hops.enter(hop, left_at.map(|at| at - now), packet.headers.is_marked() && !came_marked);
        left_at
    }

    fn queue_at(&mut self, hop: Hop, packet: &mut Packet) -> Option<u64> {
        let rate = |fault: &RouteFault| match *fault {
            RouteFault::HopQueue { hop: hit, gbps } if hit == hop => Some(gbps.max(1)),
            _ => None,
        };
        let Some(gbps) = self.fabric.route_faults.iter().filter_map(rate).min() else {
            return Some(self.agenda.now());
        };
        let out_at = self.enqueue(packet, self.hop_queues.get(&hop).copied().unwrap_or(0), gbps)?;
        self.hop_queues.insert(hop, out_at);
        Some(out_at)
    }
}

/// Gives a frame the MAC addresses and the TTL of the link that its packet has reached.
pub(super) fn readdress(frame: &mut [u8], Packet { headers, label, stretches }: &Packet, route: &Route) {
    if route.routers.is_empty() {
        return;
    }
    let passed = route.routers.len().min(*stretches);
    let ahead = route.router(label.from, passed);
    let behind = passed.checked_sub(1).and_then(|last| route.router(label.from, last));
    for (address, router) in frame.as_chunks_mut().0.iter_mut().zip([ahead, behind]) {
        if let Some(router) = router {
            *address = mac(ROUTE_ROUTERS.wrapping_add(router));
        }
    }
    lower_ttl(frame, headers.ipv6, passed as u8);
}
