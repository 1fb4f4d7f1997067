//! A point's host pairs and their hosts, under a memory cap.

use std::sync::Arc;

use rocetap_track::{Endpoint, HostPair, PacketCounts};

use super::Present;
use super::hosts::Hosts;
use super::pair::{Pair, Room, StoredRow};
use super::table::Table;
use super::usual::{SAMPLED_PAIRS, Usual};
use crate::distribution::sketch::Scratch;
use crate::handoff::{Fault, FaultKey, Rows};
use crate::index::PairKey;
use crate::over_time::{Kept, Section, StoredPair};
use crate::snapshot::{Ranking, Score};
use crate::{Config, EventCounts, Losses, Markings, Measure, Page, Query, Step, StoredSlice};

/// A row, and its share of the index.
const ROW_BYTES: usize = size_of::<Option<(PairKey, Pair)>>() + 16;
/// How many rows ahead the index is fetched.
const LOOKAHEAD: usize = 8;
const SILENCE_NS: u64 = 2 * crate::SECOND_NS;

#[derive(Clone)]
pub(crate) struct Pairs {
    table: Table<PairKey, Pair, 8>,
    hosts: Arc<Hosts>,
    bytes: usize,
    max_bytes: usize,
    created: u64,
    /// In a slice of time, further pairs count for their hosts alone. Those with faults have as much room again.
    pub room: usize,
    pub cuts: Kept,
    has_refused: bool,
}

/// One direction between two hosts, from a stored section. `None` if it may have been left out.
pub(crate) fn pair_step(stored: &[u8], ends: (Endpoint, Endpoint)) -> Option<Step> {
    let (section, mut step) = (Section::<StoredPair, _>::read(stored)?, None);
    for row in section.rows::<StoredRow>(|&(src, dst, _)| (src, dst) == ends) {
        let (_, row) = row.filter(|(_, row)| !row.is_partial)?;
        step.get_or_insert_with(Step::default)
            .add(&Pair::from_stored(row, false, &mut Scratch::default())?.step());
    }
    step.or_else(|| (!section.is_cut).then(Step::default))
}

impl Pairs {
    pub fn new(config: &Config) -> Self {
        Self {
            table: Table::new(config.seed),
            hosts: Arc::new(Hosts::new(config)),
            bytes: 0,
            max_bytes: config.limits.pair_bytes,
            created: 0,
            room: usize::MAX,
            cuts: Kept::default(),
            has_refused: false,
        }
    }

    pub(super) fn merge(&mut self, rows: &Rows, present: Present, scratch: &mut Scratch) {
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
        if self.table.len() >= self.room && self.refuses(key, events.incidents() + events.failed_messages > 0)
        {
            let hosts = Arc::make_mut(&mut self.hosts);
            let places = [key.src, key.dst].map(|host| hosts.hold(host));
            hosts.count(places, packets, events);
            return Some(places);
        }
        let hosts = Arc::make_mut(&mut self.hosts);
        let new = || {
            self.created += 1;
            self.bytes += ROW_BYTES;
            Some(Pair::new(self.created, [key.src, key.dst].map(|host| hosts.hold(host))))
        };
        let pair = self.table.row(&PairKey(*key), new)?;
        self.bytes -= pair.heap_bytes();
        if pair.last_ns.abs_diff(now_ns) > SILENCE_NS {
            pair.first_ns = if pair.last_ns == 0 { now_ns } else { pair.first_ns };
            pair.resumed = (now_ns, pair.packets());
        }
        change(pair);
        self.bytes += pair.heap_bytes();
        pair.last_ns = now_ns;
        hosts.count(pair.hosts, packets, events);
        Some(pair.hosts)
    }

    /// For a table that has used up its room.
    #[cold]
    fn refuses(&mut self, key: &HostPair, has_faults: bool) -> bool {
        let refuses = self.get(key).is_none() && (!has_faults || self.len() / 2 >= self.room);
        if refuses && !std::mem::replace(&mut self.has_refused, true) {
            self.cuts.add(Kept::once_if(true));
            self.table.change_all(|_, pair| pair.kept.add(Kept::once_if(true)));
        }
        refuses
    }

    /// Adds the pairs of another slice of time. It keeps no counts by host.
    pub fn absorb(&mut self, other: &Self, scratch: &mut Scratch) {
        self.cuts.add(other.cuts);
        other.table.iter().for_each(|(PairKey(hosts), pair)| self.absorb_pair(hosts, pair, scratch));
    }

    fn absorb_pair(&mut self, key: &HostPair, more: &Pair, scratch: &mut Scratch) {
        if self.len() >= self.room && self.refuses(key, more.has_trouble()) {
            return;
        }
        let hosts = Arc::make_mut(&mut self.hosts);
        let new = || Some(Pair::new(0, [key.src, key.dst].map(|host| hosts.hold(host))));
        self.table.row(&PairKey(*key), new).into_iter().for_each(|pair| pair.absorb(more, scratch));
    }

    pub fn add_stored(&mut self, stored: &[u8], scratch: &mut Scratch) -> Option<()> {
        let section = Section::read(stored)?;
        self.cuts.add(Kept::once_if(section.is_cut));
        section.rows(|_| true).try_for_each(|row| {
            let (key, row) = row?;
            let pair = Pair::from_stored(row, section.is_cut, scratch)?;
            self.absorb_pair(&StoredSlice::hosts_of(key), &pair, scratch);
            Some(())
        })
    }

    /// The watched, the worst and the busiest, within so many bytes.
    pub fn stored(&self, present: Present, usual: &Usual, bytes: usize) -> Vec<u8> {
        const LEAST_ROW_BYTES: usize = 24;
        let ranked = self.rank(&Query::top(Measure::Watched, bytes / LEAST_ROW_BYTES), present, usual).rows;
        let rows = ranked.iter().filter_map(|(_, hosts)| {
            self.get(hosts).map(|pair| (StoredSlice::key_of(hosts), pair.stored(pair.kept < self.cuts)))
        });
        Section::write(rows, self.len(), self.cuts != Kept::default(), bytes)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&HostPair, &Pair)> {
        self.table.iter().map(|(PairKey(hosts), pair)| (hosts, pair))
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn get(&self, hosts: &HostPair) -> Option<&Pair> {
        self.table.get(&PairKey(*hosts))
    }

    pub(super) fn hosts(&self) -> &Hosts {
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

    pub fn rank(&self, query: &Query, present: Present, usual: &Usual) -> Page<(Score, HostPair)> {
        let (mut ranking, mut room) = (Ranking::new(query), Room::default());
        self.table.iter().for_each(|(PairKey(hosts), pair)| {
            if query.selects(hosts, present.is_watched(pair.watched), || pair.is_faulty(present)) {
                ranking.enter(pair.score(query.by, present, usual, &mut room), *hosts);
            }
        });
        ranking.scored_page()
    }
}
