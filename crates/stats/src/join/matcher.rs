//! Finds each I/O at both sides, by name and never by time: the two clocks are unrelated.
//!
//! An I/O waits in its side's bounded queue until the other side shows it too. Each match gives
//! the clocks' offset, by which two files are then read in step. Until the first, an evenly thinned set of
//! landmarks remembers I/Os that have left the queues, so an overlap is found however far in it begins.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::SeedableRandomState;
use foldhash::quality::FixedState;
use rocetap_track::{Io, IoOp, IoOutcome, Psn, Qpn};

use super::Split;
use crate::index::{PairKey, hasher};
use crate::{Config, SECOND_NS, Side, Source};

type Table<K, V> = indexmap::IndexMap<K, V, SeedableRandomState>;

const MAX_LANDMARKS: usize = 1 << 16;
/// How long after its completion an I/O waits for the other side, live.
const WAIT_NS: u64 = 10 * SECOND_NS;

/// What is the same at both sides.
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

/// An I/O that was seen at both sides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matched {
    /// As either side saw it, but with the compute side's start.
    pub io: Io,
    pub compute_point: usize,
    /// `None` where the clocks cannot give it.
    pub rtt_ns: Option<u64>,
    pub split: Option<Split>,
    /// With each time that is too short for the clocks at its bound, which is enough to compare it with others.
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

struct Waiting {
    seen: Table<Name, Seen>,
    /// Names in order of arrival, with their start. Those that have been matched are skipped.
    order: VecDeque<(Name, u64)>,
    offered: u64,
}

impl Waiting {
    /// Drops the oldest name, and returns its I/O if that was still waiting.
    fn pop(&mut self) -> Option<Seen> {
        let (name, start_ns) = self.order.pop_front()?;
        let (place, ..) = self.seen.get_full(&name).filter(|(.., seen)| seen.start_ns == start_ns)?;
        self.seen.swap_remove_index(place).map(|(_, seen)| seen)
    }

    fn oldest(&self) -> Option<Option<&Seen>> {
        let (name, start_ns) = self.order.front()?;
        Some(self.seen.get(name).filter(|seen| seen.start_ns == *start_ns))
    }
}

pub(super) struct Matcher {
    /// By [`Side`].
    waiting: [Waiting; 2],
    limit: usize,
    /// By point.
    unmatched: Vec<u64>,
    /// The storage side's clock less the compute side's.
    pub offset_ns: Option<i64>,
    restart_offset_ns: Option<i64>,
    /// The side and start of the I/Os whose digest is a multiple of `landmark_spacing`.
    landmarks: Option<Table<u64, (Side, u64)>>,
    landmark_spacing: u64,
    matches: u64,
    negative_rtts: u64,
    /// The compute side's I/Os that are ready for the observer, each with its point. `None` if it is shown none.
    pub to_show: Option<Vec<(usize, Io, Option<Split>)>>,
}

/// How well the two sides fit together.
#[derive(Clone)]
pub(crate) struct JoinSummary {
    /// The reads and writes that each side has shown.
    pub offered: [u64; 2],
    pub matches: u64,
    /// Matches that took longer at the storage side than at the compute side.
    pub negative_rtts: u64,
    /// By point.
    pub unmatched: Vec<u64>,
    pub restart_offset_ns: Option<i64>,
}

impl JoinSummary {
    pub fn plus(mut self, other: Self) -> Self {
        self.offered.iter_mut().zip(other.offered).for_each(|(sum, count)| *sum += count);
        self.unmatched.iter_mut().zip(other.unmatched).for_each(|(sum, count)| *sum += count);
        self.matches += other.matches;
        self.negative_rtts += other.negative_rtts;
        self
    }
}

impl Matcher {
    pub fn new(config: &Config) -> Self {
        let searches = config.source == Source::File && config.clock_offset_ns.is_none();
        Self {
            waiting: [(); 2].map(|()| Waiting {
                seen: Table::with_hasher(hasher(config.seed)),
                order: VecDeque::new(),
                offered: 0,
            }),
            limit: config.limits.waiting_ios,
            unmatched: vec![0; config.points.len()],
            offset_ns: config.clock_offset_ns,
            restart_offset_ns: None,
            landmarks: searches.then(|| Table::with_hasher(hasher(config.seed))),
            landmark_spacing: 1,
            matches: 0,
            negative_rtts: 0,
            to_show: config.shows_all.then(Vec::new),
        }
    }

    pub fn offer(&mut self, point: usize, side: Side, io: &Io) -> Option<Matched> {
        let to_show = self.to_show.as_mut().filter(|_| side == Side::Compute);
        let (IoOutcome::Completed { .. }, IoOp::Read | IoOp::Write, Some(iol_ns)) =
            (io.outcome, io.key.op, io.iol_ns)
        else {
            to_show?.push((point, *io, None));
            return None;
        };
        let unshown = to_show.map(|_| Box::new(*io));
        let Io { key, qpn, psn, bytes, tag, start_ns, dal_ns, dpl_ns, shortest_ns, .. } = *io;
        let name = Name { hosts: PairKey(io.tenant()), qpn, psn, bytes, tag, op: key.op };
        let seen = Seen { point, start_ns, iol_ns, shortest_ns, dal_ns, dpl_ns, unshown };
        self.waiting[side as usize].offered += 1;
        let Some(other) = self.waiting[1 - side as usize].seen.swap_remove(&name) else {
            self.search(side, &name, start_ns);
            self.wait(side, name, seen);
            return None;
        };
        let (compute, storage) = if side == Side::Compute { (seen, other) } else { (other, seen) };
        self.found(compute.start_ns, storage.start_ns);
        self.matches += 1;
        let shortest_ns = u64::from(compute.shortest_ns.max(storage.shortest_ns));
        let is_measured = compute.iol_ns.abs_diff(storage.iol_ns) >= shortest_ns;
        self.negative_rtts += u64::from(is_measured && compute.iol_ns < storage.iol_ns);
        let rtt_ns = is_measured.then(|| compute.iol_ns.saturating_sub(storage.iol_ns));
        let split = rtt_ns.and_then(|rtt_ns| split(&compute, &storage, rtt_ns));
        self.show(&compute, split);
        Some(Matched {
            io: Io { start_ns: compute.start_ns, ..*io },
            compute_point: compute.point,
            rtt_ns,
            split,
            judged: if shortest_ns > 1 { bounded_split(&compute, &storage, shortest_ns) } else { split },
        })
    }

    fn show(&mut self, seen: &Seen, split: Option<Split>) {
        if let (Some(to_show), Some(io)) = (&mut self.to_show, &seen.unshown) {
            to_show.push((seen.point, **io, split));
        }
    }

    fn give_up(&mut self, seen: Seen) {
        self.unmatched[seen.point] += 1;
        self.show(&seen, None);
    }

    fn wait(&mut self, side: Side, name: Name, seen: Seen) {
        let waiting = &mut self.waiting[side as usize];
        while let Some(None) = waiting.oldest() {
            waiting.order.pop_front();
        }
        let pushed_out = if waiting.order.len() >= self.limit { waiting.pop() } else { None };
        waiting.order.push_back((name, seen.start_ns));
        let replaced = waiting.seen.insert(name, seen);
        pushed_out.into_iter().chain(replaced).for_each(|lost| self.give_up(lost));
    }

    /// Learns the offset from an I/O's two starts, which ends the search for the overlap.
    fn found(&mut self, compute_ns: u64, storage_ns: u64) {
        self.offset_ns = Some(storage_ns.wrapping_sub(compute_ns) as i64);
        if self.landmarks.take().is_some() && self.unmatched.iter().any(|&count| count > 0) {
            self.restart_offset_ns = self.offset_ns;
        }
    }

    fn search(&mut self, side: Side, name: &Name, start_ns: u64) {
        let Some(landmarks) = &mut self.landmarks else { return };
        // Unseeded, so that the same files always give the same result.
        let digest = FixedState::default().hash_one(name);
        if !digest.is_multiple_of(self.landmark_spacing) {
            return;
        }
        match (side, landmarks.insert(digest, (side, start_ns))) {
            (Side::Compute, Some((Side::Storage, other_ns))) => self.found(start_ns, other_ns),
            (Side::Storage, Some((Side::Compute, other_ns))) => self.found(other_ns, start_ns),
            _ if landmarks.len() > MAX_LANDMARKS => {
                self.landmark_spacing = self.landmark_spacing.saturating_mul(2);
                landmarks.retain(|digest, _| digest.is_multiple_of(self.landmark_spacing));
            }
            _ => {}
        }
    }

    /// Gives up the I/Os of `point` that have waited too long, as far as they are first in their queue.
    pub fn expire(&mut self, point: usize, now_ns: u64) {
        let is_due = |seen: &Seen| {
            seen.point == point && seen.start_ns.saturating_add(seen.iol_ns).abs_diff(now_ns) > WAIT_NS
        };
        for waiting in &mut self.waiting {
            while waiting.oldest().is_some_and(|oldest| oldest.is_none_or(is_due)) {
                self.unmatched[point] += u64::from(waiting.pop().is_some());
            }
        }
    }

    pub fn finish(&mut self) {
        for side in 0..self.waiting.len() {
            while !self.waiting[side].order.is_empty() {
                self.waiting[side].pop().into_iter().for_each(|seen| self.give_up(seen));
            }
        }
    }

    /// The side to read next, given the time that each has reached.
    pub fn behind(&self, compute_ns: u64, storage_ns: u64) -> Side {
        let compute_is_behind = match self.offset_ns {
            Some(offset_ns) => i128::from(compute_ns) + i128::from(offset_ns) <= i128::from(storage_ns),
            None => {
                self.waiting[Side::Compute as usize].offered <= self.waiting[Side::Storage as usize].offered
            }
        };
        if compute_is_behind { Side::Compute } else { Side::Storage }
    }

    pub fn restart_offset_ns(&self) -> Option<i64> {
        self.restart_offset_ns
    }

    pub fn summary(&self) -> JoinSummary {
        let Self { matches, negative_rtts, restart_offset_ns, .. } = *self;
        let offered = self.waiting.each_ref().map(|waiting| waiting.offered);
        JoinSummary { offered, matches, negative_rtts, unmatched: self.unmatched.clone(), restart_offset_ns }
    }
}
