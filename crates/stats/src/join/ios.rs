//! Finds each I/O wherever it was seen, by name and never by time: the clocks are unrelated.
//!
//! An I/O waits in a bounded queue until every point has shown it, or has had time to. Of those that did, the one
//! nearest the host and the one nearest the target give its split.

use std::collections::VecDeque;

use foldhash::fast::SeedableRandomState;
use rocetap_track::{Io, IoOp, Psn, Qpn};

use super::Split;
use super::clocks::{Clocks, Instant, Present};
use crate::index::{PairKey, hasher};
use crate::{Config, SECOND_NS, Side, Source};

/// How long after its completion an I/O waits for a second point, live; and for a third.
const WAIT_NS: u64 = 10 * SECOND_NS;
const FURTHER_WAIT_NS: u64 = SECOND_NS / 2;

/// What is the same at every point.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Name {
    hosts: PairKey,
    qpn: Qpn,
    psn: Psn,
    bytes: u32,
    tag: u64,
    op: IoOp,
}

struct Seen {
    point: usize,
    start_ns: u64,
    iol_ns: u64,
    shortest_ns: u32,
    dal_ns: Option<u64>,
    dpl_ns: Option<u64>,
    /// The whole of it, if it has yet to be shown.
    unshown: Option<Box<Io>>,
}

impl Seen {
    fn end(&self) -> Instant {
        (self.point, self.start_ns.saturating_add(self.iol_ns))
    }
}

/// An I/O that was seen at two points or more.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matched {
    /// As either side saw it, but with the compute side's start.
    pub io: Io,
    pub compute_point: usize,
    pub storage_point: usize,
    /// `None` where the clocks cannot give it.
    pub rtt_ns: Option<u64>,
    pub split: Option<Split>,
    /// With each time that is too short for the clocks at its bound, which is enough to compare it with others.
    /// `None` at a point that judges by its own estimates.
    pub judged: Option<Split>,
}

fn split(compute: &Seen, storage: &Seen, rtt_ns: u64) -> Option<Split> {
    let storage_ns = storage.dal_ns?;
    let (prepared_ns, fetched_ns) = match (compute.dpl_ns, storage.dpl_ns) {
        (Some(at_compute), Some(at_storage)) => (at_compute, at_storage),
        (None, None) => (0, 0),
        _ => return None,
    };
    let network = rtt_ns.saturating_add(fetched_ns).saturating_sub(prepared_ns);
    let transfer = [storage_ns, prepared_ns, network].into_iter().fold(compute.iol_ns, u64::saturating_sub);
    Some(Split { storage: storage_ns, compute: prepared_ns, network, transfer })
}

fn bounded_split(compute: &Seen, storage: &Seen, shortest_ns: u64) -> Option<Split> {
    let is_fetched = compute.dpl_ns.or(storage.dpl_ns).is_some();
    let [compute, storage] = [compute, storage].map(|seen| Seen {
        dal_ns: seen.dal_ns.or(Some(0)),
        dpl_ns: seen.dpl_ns.or(is_fetched.then_some(0)),
        unshown: None,
        ..*seen
    });
    let parts = split(&compute, &storage, compute.iol_ns.saturating_sub(storage.iol_ns))?.parts();
    let [storage, compute, network, transfer] = parts.map(|ns| ns.max(shortest_ns));
    Some(Split { storage, compute, network, transfer })
}

/// What the points have shown of one I/O.
struct Sightings {
    first: Seen,
    /// With the I/O as the second saw it.
    more: Option<Box<(Io, Vec<Seen>)>>,
}

/// Names in order of arrival, with their first start. Those that have been settled are skipped.
type Queue = VecDeque<(Name, u64)>;

pub(super) struct IoMatcher {
    /// By point.
    sides: Vec<Option<Side>>,
    /// How many show their I/Os.
    points: usize,
    is_live: bool,
    waiting: indexmap::IndexMap<Name, Sightings, SeedableRandomState>,
    /// By point, of the I/Os that it showed first; and lastly of those that a second point has shown.
    queues: Vec<Queue>,
    /// Of each queue.
    limit: usize,
    pub summary: IoSummary,
    pub matched: Vec<Matched>,
    /// The compute side's I/Os that are ready for the observer, each with its point. `None` if it is shown none.
    pub to_show: Option<Vec<(usize, Io, Option<Split>)>>,
}

/// How well the two sides fit together.
#[derive(Clone)]
pub(crate) struct IoSummary {
    /// The reads and writes that each side has shown.
    pub offered: [u64; 2],
    pub matches: u64,
    /// Matches that took longer at the storage side than at the compute side.
    pub negative_rtts: u64,
    /// By point.
    pub unmatched: Vec<u64>,
}

impl IoSummary {
    pub fn add(&mut self, other: &Self) {
        self.offered.iter_mut().zip(other.offered).for_each(|(sum, count)| *sum += count);
        self.unmatched.iter_mut().zip(&other.unmatched).for_each(|(sum, count)| *sum += count);
        self.matches += other.matches;
        self.negative_rtts += other.negative_rtts;
    }
}

impl IoMatcher {
    pub fn new(config: &Config) -> Self {
        let points = 0..config.points.len();
        Self {
            sides: config.points.iter().map(|point| point.side).collect(),
            points: points.clone().filter(|&point| config.matches_ios(point)).count(),
            is_live: config.source == Source::Live,
            waiting: indexmap::IndexMap::with_hasher(hasher(config.seed)),
            queues: vec![Queue::new(); points.len() + 1],
            limit: 2 * config.limits.waiting_ios / points.len().max(2),
            summary: IoSummary {
                offered: [0; 2],
                matches: 0,
                negative_rtts: 0,
                unmatched: vec![0; points.len()],
            },
            matched: Vec::new(),
            to_show: (config.shows_all && config.has_both_sides()).then(Vec::new),
        }
    }

    pub fn offer(&mut self, point: usize, io: &Io, clocks: &mut Clocks) {
        let side = self.sides[point];
        let to_show = self.to_show.as_mut().filter(|_| side == Some(Side::Compute));
        let (true, IoOp::Read | IoOp::Write, Some(iol_ns)) =
            (io.outcome.is_completed(), io.key.op, io.iol_ns)
        else {
            return to_show.into_iter().for_each(|to_show| to_show.push((point, *io, None)));
        };
        let unshown = to_show.map(|_| Box::new(*io));
        let Io { key, qpn, psn, bytes, tag, start_ns, dal_ns, dpl_ns, shortest_ns, .. } = *io;
        let name = Name { hosts: PairKey(io.tenant()), qpn, psn, bytes, tag, op: key.op };
        let seen = Seen { point, start_ns, iol_ns, shortest_ns, dal_ns, dpl_ns, unshown };
        side.into_iter().for_each(|side| self.summary.offered[side as usize] += 1);
        clocks.start((point, start_ns));
        match self.waiting.swap_remove(&name) {
            Some(Sightings { first, more: None }) if first.point != point && self.points == 2 => {
                self.settle_among(io, &[first, seen], clocks)
            }
            Some(known) if known.all().all(|other| other.point != point) => {
                self.add(name, known, io, seen, clocks)
            }
            earlier => {
                earlier.into_iter().for_each(|earlier| self.settle(earlier, clocks));
                if clocks.is_searching() {
                    clocks.sight(name, (point, start_ns));
                }
                self.queues[point].push_back((name, start_ns));
                self.waiting.insert(name, Sightings { first: seen, more: None });
                self.settle_oldest(point, clocks, |_| false);
            }
        }
    }

    fn add(&mut self, name: Name, mut known: Sightings, io: &Io, seen: Seen, clocks: &mut Clocks) {
        clocks.align((known.first.point, known.first.start_ns), (seen.point, seen.start_ns));
        let (_, more) = &mut **known.more.get_or_insert_with(|| Box::new((*io, Vec::new())));
        more.push(seen);
        match more.len() {
            others if others + 1 == self.points => return self.settle(known, clocks),
            1 => self.queues[self.sides.len()].push_back((name, known.first.start_ns)),
            _ => {}
        }
        self.waiting.insert(name, known);
    }

    fn settle(&mut self, Sightings { first, more }: Sightings, clocks: &mut Clocks) {
        let Some((io, mut all)) = more.map(|more| *more) else {
            clocks.note_given_up(0);
            return self.give_up(&first);
        };
        all.push(first);
        self.settle_among(&io, &all, clocks);
    }

    /// A stated side counts first. Beyond that, an I/O takes longer the nearer a point is to its host.
    fn settle_among(&mut self, io: &Io, all: &[Seen], clocks: &mut Clocks) {
        let (sides, iol_ns) = (&self.sides, |seen: &Seen| i128::from(seen.iol_ns));
        let at = |side: Side| all.iter().filter(move |seen| sides[seen.point].is_none_or(|own| own == side));
        let compute = at(Side::Compute).max_by_key(|seen| (sides[seen.point].is_some(), iol_ns(seen)));
        let others = at(Side::Storage).filter(|seen| compute.is_some_and(|it| it.point != seen.point));
        let storage = others.max_by_key(|seen| (sides[seen.point].is_some(), -iol_ns(seen)));
        let Some((compute, storage)) = compute.zip(storage) else {
            return all.iter().for_each(|seen| self.give_up(seen));
        };
        let is_judged = sides[compute.point].is_some();
        clocks.align((compute.point, compute.start_ns), (storage.point, storage.start_ns));
        self.summary.matches += 1;
        let shortest_ns = u64::from(compute.shortest_ns.max(storage.shortest_ns));
        let is_measured = compute.iol_ns.abs_diff(storage.iol_ns) >= shortest_ns;
        self.summary.negative_rtts += u64::from(is_measured && compute.iol_ns < storage.iol_ns);
        let rtt_ns = is_measured.then(|| compute.iol_ns.saturating_sub(storage.iol_ns));
        let split = rtt_ns.and_then(|rtt_ns| split(compute, storage, rtt_ns));
        all.iter().for_each(|seen| self.show(seen, split.filter(|_| seen.point == compute.point)));
        let judged = if shortest_ns > 1 { bounded_split(compute, storage, shortest_ns) } else { split };
        self.matched.push(Matched {
            io: Io { start_ns: compute.start_ns, ..*io },
            compute_point: compute.point,
            storage_point: storage.point,
            rtt_ns,
            split,
            judged: judged.filter(|_| is_judged),
        });
    }

    fn show(&mut self, seen: &Seen, split: Option<Split>) {
        if let (Some(to_show), Some(io)) = (&mut self.to_show, &seen.unshown) {
            to_show.push((seen.point, **io, split));
        }
    }

    fn give_up(&mut self, seen: &Seen) {
        self.summary.unmatched[seen.point] += u64::from(self.sides[seen.point].is_some());
        self.show(seen, None);
    }

    /// Works through the front of one queue, for as long as it is too long or its first I/O is due.
    fn settle_oldest(&mut self, nth: usize, clocks: &mut Clocks, is_due: impl Fn(&Seen) -> bool) {
        loop {
            let queue = &mut self.queues[nth];
            let Some((name, start_ns)) = queue.front() else { return };
            let found = self.waiting.get_full(name).filter(|(.., it)| it.first.start_ns == *start_ns);
            let found = found.map(|(place, _, it)| (place, is_due(&it.first)));
            if found.is_some_and(|(_, is_due)| !is_due) && queue.len() <= self.limit {
                return;
            }
            queue.pop_front();
            if let Some((_, sightings)) = found.and_then(|(place, _)| self.waiting.swap_remove_index(place)) {
                self.settle(sightings, clocks);
            }
        }
    }

    /// Settles the I/Os that have waited long enough, as far as they are first in their queue.
    pub fn expire(&mut self, present: &Present, clocks: &mut Clocks) {
        let wait_ns = if self.is_live { WAIT_NS } else { u64::MAX };
        for nth in (0..self.queues.len()).rev() {
            let wait_ns = if nth == self.sides.len() { FURTHER_WAIT_NS } else { wait_ns };
            self.settle_oldest(nth, clocks, |seen| present.age_ns(seen.end()) >= wait_ns);
        }
    }
}

impl Sightings {
    fn all(&self) -> impl Iterator<Item = &Seen> {
        [&self.first].into_iter().chain(self.more.iter().flat_map(|more| &more.1))
    }
}
