//! Joins what two points saw of one I/O. It owns the I/Os that wait for the other side, and adds what a match
//! yields to deltas of its own, which are merged like a worker's.

mod io_path;
mod matcher;
mod outbox;
mod shard;

use std::sync::Arc;

use rocetap_track::{Io, Memory};

pub use io_path::{IoPath, IoSplit, Part, Split, Tail};
use matcher::Matcher;
pub(crate) use matcher::{JoinSummary, Matched};
pub(crate) use outbox::Outbox;
pub use shard::JoinShard;
pub(crate) use shard::{MatchQueue, Matches, has_hung_up};

use crate::handoff::Rows;
use crate::worker::{Deltas, Progress};
use crate::{Config, Losses, Observer, Side};

pub(crate) struct Join {
    matcher: Matcher,
    /// By point. Only those of the compute side are used.
    deltas: Vec<Deltas>,
}

impl Join {
    pub fn new(config: &Config) -> Self {
        let deltas = |point| Deltas::new(config, point, 1, Memory::Growing, Arc::default());
        Self { matcher: Matcher::new(config), deltas: (0..config.points.len()).map(deltas).collect() }
    }

    /// If the other side has not shown it yet, it waits.
    pub fn find(&mut self, point: usize, side: Side, io: &Io) -> Option<Matched> {
        self.matcher.offer(point, side, io)
    }

    pub fn add(&mut self, matched: &Matched) {
        self.deltas[matched.compute_point].matched(matched);
    }

    pub fn offer(&mut self, point: usize, side: Side, io: &Io) {
        self.find(point, side, io).iter().for_each(|matched| self.add(matched));
    }

    /// Shows the compute side's I/Os that have found their match, or never will.
    pub fn show(&mut self, observer: &mut impl Observer) {
        for (point, io, split) in self.matcher.to_show.iter_mut().flat_map(|ios| ios.drain(..)) {
            observer.io(point, &io, split.map(|parts| IoSplit { parts, is_estimate: false }));
        }
    }

    pub fn has_matches(&self, point: usize) -> bool {
        !self.deltas[point].is_empty()
    }

    /// Fills one hand-over with what has been matched for a point. Returns what found no room since the last.
    pub fn hand_over(&mut self, point: usize, now_ns: u64, rows: &mut Rows) -> Losses {
        let (deltas, mut progress) = (&mut self.deltas[point], Progress::ALL_TABLES);
        deltas.age(now_ns);
        deltas.fill(rows, &mut progress, now_ns, usize::MAX);
        std::mem::take(&mut deltas.totals.losses)
    }

    pub fn expire(&mut self, point: usize, now_ns: u64) {
        self.matcher.expire(point, now_ns);
    }

    pub fn finish(&mut self) {
        self.matcher.finish();
    }

    /// The side to read next, given the time that each has reached.
    pub fn behind(&self, compute_ns: u64, storage_ns: u64) -> Side {
        self.matcher.behind(compute_ns, storage_ns)
    }

    pub fn offset_ns(&self) -> Option<i64> {
        self.matcher.offset_ns
    }

    pub fn restart_offset_ns(&self) -> Option<i64> {
        self.matcher.restart_offset_ns()
    }

    pub fn summary(&self) -> JoinSummary {
        self.matcher.summary()
    }
}
