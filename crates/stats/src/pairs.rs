//! A point's host pairs, under a memory cap.

use std::ops::Range;

use rocetap_track::{HostPair, Incident, Message, Outcome, TracedPacket, Traffic};

use crate::hosts::Hosts;
use crate::pair::{Pair, Room};
use crate::qps::Listed;
use crate::query::Ranking;
use crate::sketch::{Measured, Scratch};
use crate::table::{PairKey, Sweep, Table, find, guess, prefetch_entry, table};
use crate::{Config, EventCounts, Query};

/// An entry with its stored hash, and its share of the index.
const ENTRY_BYTES: usize = size_of::<(u64, PairKey, Pair)>() + 16;

pub(crate) struct Pairs {
    table: Table<PairKey, Pair>,
    pub hosts: Hosts,
    scratch: Scratch,
    bytes: usize,
    max_bytes: usize,
    created: u64,
    sweep: Sweep,
    pub evicted: u64,
    pub expired: u64,
}

impl Pairs {
    pub fn new(config: &Config) -> Self {
        Self {
            table: table(config.seed),
            hosts: Hosts::new(config),
            scratch: Scratch::default(),
            bytes: 0,
            max_bytes: config.limits.pair_bytes,
            created: 0,
            sweep: Sweep::default(),
            evicted: 0,
            expired: 0,
        }
    }

    #[inline]
    pub fn guess(&self, hosts: &HostPair) -> usize {
        guess(&self.table, &PairKey(*hosts))
    }

    /// Starts to load what a message uses of the pair at `place`, and returns that.
    #[inline(always)]
    pub fn prefetch(&self, place: usize) -> usize {
        prefetch_entry(&self.table, place, Pair::USED_BY_MESSAGES)
    }

    #[inline]
    pub fn prefetch_whole(&self, place: usize) -> usize {
        prefetch_entry(&self.table, place, 0)
    }

    #[inline(always)]
    pub fn at(&self, place: usize) -> Option<&Pair> {
        self.table.get_index(place).map(|(_, pair)| pair)
    }

    /// The pair's place, made if need be.
    #[inline(always)]
    pub fn place(&mut self, hosts: &HostPair, guess: usize) -> usize {
        find(&self.table, &PairKey(*hosts), guess).unwrap_or_else(|| self.insert(hosts))
    }

    #[cold]
    fn insert(&mut self, hosts: &HostPair) -> usize {
        self.created += 1;
        self.bytes += ENTRY_BYTES;
        let pair = Pair::new(self.created, [hosts.src, hosts.dst].map(|host| self.hosts.hold(host)));
        self.table.insert_full(PairKey(*hosts), pair).0
    }

    #[inline(always)]
    pub fn message(
        &mut self,
        place: usize,
        message: &Message,
        fct: Option<Measured>,
        fet: Option<Measured>,
    ) -> &mut Pair {
        let pair = &mut self.table[place];
        pair.last_ns = pair.last_ns.max(message.start_ns);
        pair.watched |= message.watched;
        self.bytes += pair.message(message, fct, fet, &mut self.scratch);
        if message.outcome == Outcome::Complete {
            self.hosts.count_message(pair.hosts);
        }
        pair
    }

    pub fn incident(&mut self, incident: &Incident, guess: usize) -> &mut Listed {
        let place = self.place(&incident.hosts, guess);
        let pair = &mut self.table[place];
        pair.last_ns = pair.last_ns.max(incident.time_ns);
        pair.watched |= incident.watched;
        self.bytes += pair.incident(incident);
        let mut events = EventCounts::default();
        events.count_incident(incident.kind);
        self.hosts.count(pair.hosts, |host| host.events += &events);
        &mut pair.listed
    }

    pub fn traffic(&mut self, place: usize, traffic: &Traffic) {
        let pair = &mut self.table[place];
        // Not the larger of the two, so that one wild timestamp does not outlive the next traffic.
        pair.last_ns = traffic.end_ns;
        pair.traffic(traffic);
        self.hosts.count(pair.hosts, |host| host.packets += &traffic.counts);
    }

    pub fn traced_packet(&mut self, traced: &TracedPacket, guess: usize) -> &mut Listed {
        let place = self.place(&traced.hosts, guess);
        let pair = &mut self.table[place];
        pair.last_ns = pair.last_ns.max(traced.time_ns);
        pair.watched |= traced.watched;
        &mut pair.listed
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn get(&self, hosts: &HostPair) -> Option<&Pair> {
        self.table.get(&PairKey(*hosts))
    }

    pub fn listed(&mut self, key: &PairKey) -> Option<&mut Listed> {
        self.table.get_mut(key).map(|pair| &mut pair.listed)
    }

    fn release(&mut self, pair: &Pair) {
        self.bytes -= ENTRY_BYTES + pair.heap_bytes();
        pair.hosts.into_iter().for_each(|host| self.hosts.release(host));
    }

    /// Past the cap, evicts the pairs that matter least until an eighth of it is free.
    pub fn enforce_cap(&mut self, recent_ns: u64) {
        if self.bytes <= self.max_bytes {
            return;
        }
        while self.bytes > self.max_bytes - self.max_bytes / 8 {
            let scores = self.table.values().map(|pair| pair.standing(true, recent_ns));
            let mut ranked: Vec<_> = scores.zip(0_usize..).collect();
            let (_, last, _) = ranked.select_nth_unstable(self.table.len() / 8);
            let last = *last;
            ranked.retain(|entry| *entry <= last);
            // From the back, since a removal moves the last pair into the gap.
            ranked.sort_unstable_by_key(|&(_, place)| std::cmp::Reverse(place));
            for (_, place) in ranked {
                if let Some((_, pair)) = self.table.swap_remove_index(place) {
                    self.release(&pair);
                    self.evicted += 1;
                }
            }
        }
    }

    pub fn expire(&mut self, is_idle: impl Fn(u64) -> bool) {
        for (_, pair) in self.sweep.remove(&mut self.table, |pair| is_idle(pair.last_ns)) {
            self.release(&pair);
            self.expired += 1;
        }
    }

    pub fn forget_watched(&mut self) {
        self.table.values_mut().for_each(|pair| pair.watched = false);
    }

    /// Enters the pairs at `places` that the query selects. Returns whether there are pairs after those.
    pub fn rank(
        &self,
        query: &Query,
        places: Range<usize>,
        recent_ns: u64,
        ranking: &mut Ranking<HostPair>,
    ) -> bool {
        let mut room = Room::default();
        for (key, pair) in
            self.table.get_range(places.start..places.end.min(self.len())).into_iter().flatten()
        {
            if query.selects(&key.0, pair.watched, || pair.is_faulty(recent_ns)) {
                ranking.enter(pair.score(query.by, recent_ns, &mut room), key.0);
            }
        }
        places.end < self.len()
    }
}
