//! The taps, and their faults.

use std::collections::BTreeSet;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::{Event, Packet, Simulation};
use crate::truth::Observer;
use crate::{End, Fabric};

/// How long after a packet the mirror delivers it again.
const DOUBLE_AFTER_NS: std::ops::Range<u64> = 50..3_000;

pub(super) struct Mirror {
    pub observer: Observer,
    /// Its own, so that a tap's faults never change the traffic.
    rng: Pcg64Mcg,
    burst_left: u32,
    crossed: u64,
    /// [`crate::Tap::directions`] of each connection.
    directions: Vec<[bool; 2]>,
    /// Those whose links it watches.
    hosts: BTreeSet<u32>,
}

pub(super) struct Delivery {
    pub tap: usize,
    pub time_ns: u64,
    pub delivered: Delivered,
}

pub(super) enum Delivered {
    Packet { packet: Box<Packet>, is_double: bool },
    Pause { sender: u32, quanta: u16 },
}

impl Mirror {
    pub fn new(fabric: &Fabric, tap: usize) -> Self {
        Self {
            observer: Observer::new(fabric, &fabric.taps[tap]),
            rng: Pcg64Mcg::seed_from_u64(!fabric.seed ^ (tap as u64) << 48),
            burst_left: 0,
            crossed: 0,
            directions: (0..fabric.connections.len())
                .map(|index| fabric.taps[tap].directions(fabric, index))
                .collect(),
            hosts: fabric
                .connections
                .iter()
                .map(|connection| connection.host(fabric.taps[tap].end))
                .filter(|host| fabric.taps[tap].hosts.contains(host))
                .collect(),
        }
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.rng.random_bool(chance)
    }
}

impl Simulation {
    /// What the tap's clock shows, if the tap is on.
    fn clock(&self, tap: usize) -> Option<u64> {
        let (tap, now) = (&self.fabric.taps[tap], self.agenda.now());
        let error_ns = tap.clock_offset_ns.saturating_add((now as f64 * tap.clock_drift_ppm / 1e6) as i64);
        tap.during.contains(&now).then(|| (self.fabric.epoch_ns + now).saturating_add_signed(error_ns))
    }

    /// A packet passes the taps at one end of its connection.
    pub(super) fn cross(&mut self, end: End, packet: &Packet) {
        let host = self.fabric.connections[packet.label.connection].host(end);
        for index in 0..self.fabric.taps.len() {
            let tap = &self.fabric.taps[index];
            if tap.end == end && tap.hosts.contains(&host) {
                self.cross_tap(index, packet);
            }
        }
    }

    pub(super) fn cross_tap(&mut self, index: usize, packet: &Packet) {
        let Some(tap) = self.fabric.taps.get(index) else { return };
        let in_view = self.mirrors[index].directions[packet.label.connection][packet.label.from as usize];
        let Some(time_ns) = self.clock(index).filter(|_| in_view) else { return };
        let mirror = &mut self.mirrors[index];
        if mirror.happens(tap.bursts) {
            mirror.burst_left = tap.burst_len;
        }
        mirror.crossed += 1;
        if mirror.burst_left > 0
            || !mirror.crossed.is_multiple_of(tap.every.into())
            || mirror.happens(tap.drops)
        {
            mirror.burst_left = mirror.burst_left.saturating_sub(1);
            return mirror.observer.miss(packet);
        }
        mirror.observer.see(packet, time_ns);
        if mirror.happens(tap.doubles) {
            let at = self.agenda.now() + mirror.rng.random_range(DOUBLE_AFTER_NS);
            self.agenda.add(at, Event::Double(index, Box::new(*packet)));
        }
        let delivered = Delivered::Packet { packet: Box::new(*packet), is_double: false };
        self.deliveries.push_back(Delivery { tap: index, time_ns, delivered });
    }

    pub(super) fn double(&mut self, tap: usize, packet: Box<Packet>) {
        let Some(time_ns) = self.clock(tap) else { return };
        self.mirrors[tap].observer.see_double(&packet);
        self.deliveries.push_back(Delivery {
            tap,
            time_ns,
            delivered: Delivered::Packet { packet, is_double: true },
        });
    }

    pub(super) fn cross_pause(&mut self, host: u32, sender: u32, quanta: u16) {
        for tap in 0..self.mirrors.len() {
            let Some(time_ns) = self.clock(tap).filter(|_| self.mirrors[tap].hosts.contains(&host)) else {
                continue;
            };
            self.mirrors[tap].observer.see_pause(quanta);
            self.deliveries.push_back(Delivery {
                tap,
                time_ns,
                delivered: Delivered::Pause { sender, quanta },
            });
        }
    }
}
