//! A point's host pairs and their hosts, under a memory cap.

use std::sync::Arc;

use rocetap_track::{HostPair, PacketCounts};

use super::Present;
use super::hosts::Hosts;
use super::pair::{Pair, Room};
use super::table::Table;
use super::usual::{SAMPLED_PAIRS, Usual};
use crate::distribution::sketch::Scratch;
use crate::handoff::{Fault, FaultKey, Rows};
use crate::index::PairKey;
use crate::snapshot::Ranking;
use crate::{Config, EventCounts, Losses, Markings, Page, Query};

/// A row, and its share of the index.
const ROW_BYTES: usize = size_of::<Option<(PairKey, Pair)>>() + 16;
/// How many rows ahead the index is fetched.
const LOOKAHEAD: usize = 8;
const SILENCE_NS: u64 = 2 * crate::SECOND_NS;

#[derive(Clone)]
pub(super) struct Pairs {
    table: Table<PairKey, Pair, 8>,
    hosts: Arc<Hosts>,
    bytes: usize,
    max_bytes: usize,
    created: u64,
}

impl Pairs {
    pub fn new(config: &Config) -> Self {
        Self {
            table: Table::new(config.seed),
            hosts: Arc::new(Hosts::new(config)),
            bytes: 0,
            max_bytes: config.limits.pair_bytes,
            created: 0,
        }
    }

    pub fn merge(&mut self, rows: &Rows, present: Present, scratch: &mut Scratch) {
        let (mut ops, mut sketches) = (&rows.ops[..], rows.pair_sketches.reader());
        for (index, (delta, op_count, len)) in rows.pairs.iter().enumerate() {
            if let Some((ahead, ..)) = rows.pairs.get(index + LOOKAHEAD) {
                self.table.prefetch(&PairKey(ahead.hosts));
            }
            let (ops, values) =
                (ops.split_off(..usize::from(*op_count)).unwrap_or_default(), sketches.next(*len));
            let mut events =
                EventCounts { incomplete_messages: delta.incomplete_messages.into(), ..Default::default() };
            for (op, totals) in ops {
                events.messages.0[*op as usize] = totals.messages;
                events.message_bytes.0[*op as usize] = totals.bytes;
            }
            let places = self.change(&delta.hosts, rows.now_ns, &delta.packets, &events, |pair| {
                pair.add(delta, ops, values, scratch);
            });
            if let Some(places) = places.filter(|_| delta.markings != Markings::default()) {
                Arc::make_mut(&mut self.hosts).note(places, delta, ops, rows.now_ns);
            }
        }
        for (FaultKey { flow, fault }, faults) in &rows.symptoms.faults {
            let mut events = EventCounts::default();
            match *fault {
                _ if flow.hosts == HostPair::default() => continue,
                Fault::Incident(kind) => events.count_incidents(kind, faults.seen.count),
                Fault::FailedMessage => events.failed_messages = faults.seen.count,
                Fault::Unanswered { .. } => {}
            }
            self.change(&flow.hosts, rows.now_ns, &PacketCounts::default(), &events, |pair| {
                pair.add_faults(&events, faults.seen.span.end_ns);
            });
        }
        // A watched flow's packets show in its QP's row before any of its messages is settled.
        for ((PairKey(hosts), _), qp) in rows.qps.iter().filter(|(_, qp)| present.is_watched(qp.watched)) {
            if self.get(hosts).is_none_or(|pair| pair.watched < qp.watched) {
                let (packets, events) = Default::default();
                self.change(hosts, rows.now_ns, &packets, &events, |pair| pair.watched = qp.watched);
            }
        }
    }

    /// Changes a pair, made if need be, and counts for its two hosts. Gives their places.
    #[inline(always)]
    fn change(
        &mut self,
        key: &HostPair,
        now_ns: u64,
        packets: &PacketCounts,
        events: &EventCounts,
        change: impl FnOnce(&mut Pair),
    ) -> Option<[u32; 2]> {
        let hosts = Arc::make_mut(&mut self.hosts);
        let new = || {
            self.created += 1;
            self.bytes += ROW_BYTES;
            Some(Pair::new(self.created, [key.src, key.dst].map(|host| hosts.hold(host))))
        };
        let pair = self.table.row(&PairKey(*key), new)?;
        self.bytes -= pair.heap_bytes();
        if pair.last_ns.abs_diff(now_ns) > SILENCE_NS {
            pair.resumed = (now_ns, pair.packets());
        }
        change(pair);
        self.bytes += pair.heap_bytes();
        pair.last_ns = now_ns;
        hosts.count(pair.hosts, packets, events);
        Some(pair.hosts)
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn get(&self, hosts: &HostPair) -> Option<&Pair> {
        self.table.get(&PairKey(*hosts))
    }

    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    fn release(&mut self, pair: &Pair) {
        self.bytes -= ROW_BYTES + pair.heap_bytes();
        let hosts = Arc::make_mut(&mut self.hosts);
        pair.hosts.into_iter().for_each(|host| hosts.release(host));
    }

    /// Past the cap, evicts the pairs that matter least until an eighth of it is free.
    pub fn enforce_cap(&mut self, present: Present, losses: &mut Losses) {
        if self.bytes <= self.max_bytes {
            return;
        }
        let usual = self.usual(0, 0);
        while self.bytes > self.max_bytes - self.max_bytes / 8 {
            let scores =
                self.table.places().map(|(place, (_, pair))| (pair.standing(true, present, &usual), place));
            let mut ranked: Vec<_> = scores.collect();
            let last = ranked.len() / 8;
            ranked.select_nth_unstable(last);
            ranked.truncate(last + 1);
            // New pairs then fill the places in the order in which they are handed over.
            ranked.sort_unstable_by_key(|&(_, place)| std::cmp::Reverse(place));
            for (_, place) in ranked {
                if let Some((_, pair)) = self.table.remove_at(place) {
                    self.release(&pair);
                    losses.evicted_pairs += 1;
                }
            }
        }
    }

    pub fn expire(&mut self, present: Present, losses: &mut Losses) {
        for (_, pair) in self.table.sweep(|_, pair| present.is_idle(pair.last_ns)) {
            self.release(&pair);
            losses.expired_pairs += 1;
        }
    }

    pub fn partly_seen(&self) -> impl Iterator<Item = HostPair> {
        self.table.iter().filter(|(_, pair)| pair.is_partly_seen()).map(|(PairKey(hosts), _)| *hosts)
    }

    /// Given the point's incidents and packets.
    pub fn usual(&self, incidents: u64, packets: u64) -> Usual {
        // Odd, since a pair's two directions tend to be neighbours.
        let sample = self.table.iter().step_by((self.len() / SAMPLED_PAIRS) | 1);
        Usual::new(sample.filter_map(|(_, pair)| pair.pace()), incidents, packets)
    }

    pub fn rank(&self, query: &Query, present: Present, usual: &Usual) -> Page<HostPair> {
        let (mut ranking, mut room) = (Ranking::new(query), Room::default());
        self.table.iter().for_each(|(PairKey(hosts), pair)| {
            if query.selects(hosts, present.is_watched(pair.watched), || pair.is_faulty(present)) {
                ranking.enter(pair.score(query.by, present, usual, &mut room), *hosts);
            }
        });
        ranking.page()
    }
}
