//! Counts per host and direction. A host stays for as long as one of its pairs does.

use std::collections::HashMap;

use foldhash::fast::SeedableRandomState;
use rocetap_counters::{PerHost, Sparse};
use rocetap_track::{Endpoint, HostPair, Op, PacketCounts};

use crate::handoff::{OpDelta, PairDelta};
use crate::index::hasher;
use crate::over_time::Timed;
use crate::{Activity, Config, EventCounts, Markings, Span, Step};

/// The place of a host that did not fit.
const NOWHERE: u32 = u32::MAX;
/// Habits are those of the last one or two such periods.
const HABIT_PERIOD_NS: u64 = 15 * crate::SECOND_NS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostCounts {
    pub packets: <PacketCounts as PerHost>::Part,
    pub events: <EventCounts as PerHost>::Part,
    /// The messages that have an FET, and the sums of their FCTs and FETs.
    pub timed_messages: u64,
    pub fct_sum_ns: u128,
    pub fet_sum_bps: u128,
}

/// How a host has been sending its requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Habits {
    pub markings: Markings,
    /// A bit for each [`Op`].
    pub ops: u8,
    /// Of the latest.
    pub pair: HostPair,
    /// The address has sent in more VLANs or VNIs than that pair's.
    pub spans_tenants: bool,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRow {
    pub host: Endpoint,
    /// Differs once the host has been removed and has come back, counting from zero.
    pub generation: u64,
    /// The sum of the pairs whose `src` it is.
    pub sent: HostCounts,
    /// The sum of the pairs whose `dst` it is.
    pub received: HostCounts,
    pub markings: Markings,
}

#[derive(Clone, Default)]
struct Host {
    addr: Endpoint,
    generation: u64,
    pairs: u32,
    /// Sent and received, leaving out the directions that carry only replies.
    data_packets: u64,
    counts: [HostCounts; 2],
    activity: [Activity; 2],
    markings: Markings,
    /// Of this period, and of the one before.
    habits: [Habits; 2],
}

#[derive(Clone)]
pub(super) struct Hosts {
    places: HashMap<Endpoint, u32, SeedableRandomState>,
    slots: Vec<Host>,
    free: Vec<u32>,
    limit: usize,
    created: u64,
    pub unlisted: u64,
}

impl Hosts {
    pub fn new(config: &Config) -> Self {
        let (places, limit) = (HashMap::with_hasher(hasher(config.seed)), config.limits.hosts);
        Self { places, slots: Vec::new(), free: Vec::new(), limit, created: 0, unlisted: 0 }
    }

    /// The host's place, which stays its own until it is released as often as it was held.
    pub fn hold(&mut self, addr: Endpoint) -> u32 {
        if let Some(&place) = self.places.get(&addr) {
            self.slots[place as usize].pairs += 1;
            return place;
        }
        if self.places.len() >= self.limit {
            self.unlisted += 1;
            return NOWHERE;
        }
        self.created += 1;
        let host = Host { addr, generation: self.created, pairs: 1, ..Host::default() };
        let place = self.free.pop().unwrap_or(self.slots.len() as u32);
        match self.slots.get_mut(place as usize) {
            Some(slot) => *slot = host,
            None => self.slots.push(host),
        }
        self.places.insert(addr, place);
        place
    }

    /// How many hosts it talks to, given that replies make a pair of their own.
    pub fn peers(&self, addr: Endpoint) -> usize {
        self.places.get(&addr).map_or(0, |&place| self.slots[place as usize].pairs as usize / 2)
    }

    pub fn release(&mut self, place: u32) {
        let Some(host) = self.slots.get_mut(place as usize) else { return };
        host.pairs -= 1;
        if host.pairs == 0 {
            self.places.remove(&host.addr);
            self.free.push(place);
        }
    }

    /// Counts for a pair's source and its destination.
    #[inline]
    pub fn count(&mut self, places: [u32; 2], packets: &PacketCounts, events: &EventCounts) {
        let activity = Activity::of(packets, events);
        for (direction, place) in places.into_iter().enumerate() {
            if let Some(host) = self.slots.get_mut(place as usize) {
                host.data_packets += if packets.goodput_bytes > 0 { packets.roce_packets } else { 0 };
                host.counts[direction].packets += packets;
                host.counts[direction].events += events;
                host.activity[direction] += &activity;
            }
        }
    }

    /// Takes what a pair's messages show of its hosts.
    #[inline]
    pub fn note(&mut self, places: [u32; 2], delta: &PairDelta, ops: &[(Op, OpDelta)], now_ns: u64) {
        for (direction, place) in places.into_iter().enumerate().filter(|_| delta.timed_messages > 0) {
            let Some(counts) = self.slots.get_mut(place as usize).map(|host| &mut host.counts[direction])
            else {
                continue;
            };
            counts.timed_messages += u64::from(delta.timed_messages);
            for &(_, OpDelta { fct, fet_sum, .. }) in ops {
                counts.fct_sum_ns += u128::from(fct.sum);
                counts.fet_sum_bps += fet_sum;
            }
        }
        let Some(Host { markings, habits, .. }) = self.slots.get_mut(places[0] as usize) else { return };
        *markings |= delta.markings;
        if habits[0].span.start_ns.abs_diff(now_ns) > HABIT_PERIOD_NS {
            let is_recent = habits[0].span.end_ns.abs_diff(now_ns) <= HABIT_PERIOD_NS;
            *habits = [Habits::default(), if is_recent { habits[0] } else { Habits::default() }];
        }
        habits[0].markings |= delta.markings;
        habits[0].span.cover(Span::at(now_ns));
        for (op, _) in ops {
            habits[0].spans_tenants |= habits[0].ops != 0 && habits[0].pair.vni != delta.hosts.vni;
            (habits[0].ops, habits[0].pair) = (habits[0].ops | 1 << *op as u8, delta.hosts);
        }
    }

    pub fn markings(&self, addr: Endpoint) -> Markings {
        self.places.get(&addr).map(|&place| self.slots[place as usize].markings).unwrap_or_default()
    }

    /// Of each host that has had a complete message.
    pub fn habits(&self) -> impl Iterator<Item = Habits> {
        let requesters = self.slots.iter().filter(|host| host.pairs > 0 && host.habits[0].ops != 0);
        requesters.map(|&Host { habits: [mut latest, earlier], .. }| {
            latest.markings |= earlier.markings;
            latest.ops |= earlier.ops;
            latest.spans_tenants |= earlier.spans_tenants;
            latest.span.cover(earlier.span);
            latest
        })
    }

    pub fn data_packets(&self) -> impl Iterator<Item = (Endpoint, u64)> {
        self.slots.iter().filter(|host| host.pairs > 0).map(|host| (host.addr, host.data_packets))
    }

    /// What each sent and received, but for its I/Os; and its markings.
    pub fn steps(&self) -> impl Iterator<Item = (Endpoint, ([Step; 2], Markings))> {
        self.slots.iter().filter(|host| host.pairs > 0).map(|host| {
            let step = |direction: usize| {
                let HostCounts { timed_messages: count, fct_sum_ns, fet_sum_bps, .. } =
                    host.counts[direction];
                let [fct, fet] =
                    [fct_sum_ns, fet_sum_bps].map(|sum| Timed { count, sum, ..Timed::default() });
                Step { activity: Sparse(host.activity[direction]), fct, fet, ..Step::default() }
            };
            (host.addr, ([0, 1].map(step), host.markings))
        })
    }

    /// By place. Some places are free.
    pub fn addresses(&self) -> impl Iterator<Item = Endpoint> {
        self.slots.iter().map(|host| host.addr)
    }

    pub fn rows(&self) -> Vec<HostRow> {
        let row = |&place: &u32| {
            let Host { addr, generation, counts: [sent, received], markings, .. } =
                self.slots[place as usize];
            HostRow { host: addr, generation, sent, received, markings }
        };
        let mut rows: Vec<_> = self.places.values().map(row).collect();
        rows.sort_unstable_by_key(|row| row.host);
        rows
    }
}
