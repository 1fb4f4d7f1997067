//! Counts per host and direction. A host stays for as long as one of its pairs does.

use std::net::IpAddr;

use rocetap_counters::PerHost;
use rocetap_track::{Endpoint, PacketCounts};

use crate::table::{Table, table};
use crate::{Config, EventCounts};

/// The place of a host that did not fit.
pub(crate) const NOWHERE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostCounts {
    pub packets: <PacketCounts as PerHost>::Part,
    pub events: <EventCounts as PerHost>::Part,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostRow {
    pub host: IpAddr,
    /// Differs once the host has been removed and has come back, counting from zero.
    pub generation: u64,
    /// The sum of the pairs whose `src` it is.
    pub sent: HostCounts,
    /// The sum of the pairs whose `dst` it is.
    pub received: HostCounts,
}

struct Host {
    addr: Endpoint,
    generation: u64,
    pairs: u32,
    counts: [HostCounts; 2],
}

pub(crate) struct Hosts {
    places: Table<Endpoint, u32>,
    slots: Vec<Host>,
    /// The one count that every message touches, apart so that it takes few cache lines.
    messages: Vec<[u64; 2]>,
    free: Vec<u32>,
    limit: usize,
    created: u64,
    pub unlisted: u64,
}

impl Hosts {
    pub fn new(config: &Config) -> Self {
        let (places, limit) = (table(config.seed), config.limits.hosts);
        Self {
            places,
            slots: Vec::new(),
            messages: Vec::new(),
            free: Vec::new(),
            limit,
            created: 0,
            unlisted: 0,
        }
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
        let host = Host { addr, generation: self.created, pairs: 1, counts: Default::default() };
        let place = self.free.pop().unwrap_or(self.slots.len() as u32);
        match self.slots.get_mut(place as usize) {
            Some(slot) => *slot = host,
            None => self.slots.push(host),
        }
        self.messages.resize(self.slots.len(), [0; 2]);
        self.messages[place as usize] = [0; 2];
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
            self.places.swap_remove(&host.addr);
            self.free.push(place);
        }
    }

    #[inline]
    pub fn count_message(&mut self, places: [u32; 2]) {
        for (direction, place) in places.into_iter().enumerate() {
            if let Some(messages) = self.messages.get_mut(place as usize) {
                messages[direction] += 1;
            }
        }
    }

    /// Counts for a pair's source and its destination.
    #[inline]
    pub fn count(&mut self, places: [u32; 2], add: impl Fn(&mut HostCounts)) {
        for (direction, place) in places.into_iter().enumerate() {
            if let Some(host) = self.slots.get_mut(place as usize) {
                add(&mut host.counts[direction]);
            }
        }
    }

    pub fn rows(&self) -> Vec<HostRow> {
        let row = |&place: &u32| {
            let Host { addr, generation, mut counts, .. } = self.slots[place as usize];
            for (counts, messages) in counts.iter_mut().zip(self.messages[place as usize]) {
                counts.events.messages = messages;
            }
            let [sent, received] = counts;
            HostRow { host: addr.ip(), generation, sent, received }
        };
        let mut rows: Vec<_> = self.places.values().map(row).collect();
        rows.sort_unstable_by_key(|row| row.host);
        rows
    }
}
