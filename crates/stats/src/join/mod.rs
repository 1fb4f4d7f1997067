//! Joins what several points saw: of one I/O, and of one flow's packets. It owns all that waits for another point.
//! What matched I/Os yield goes to deltas of its own, which are merged like a worker's.

mod clocks;
mod hops;
mod io_path;
mod ios;
mod leaps;
mod outbox;
mod shard;

use std::sync::Arc;

pub use clocks::Alignment;
pub(crate) use clocks::Clocks;
pub(crate) use hops::Growth;
use hops::HopMatcher;
pub use io_path::{IoPath, IoSplit, Part, Split, Tail};
use ios::IoMatcher;
pub(crate) use ios::{IoSummary, Matched};
pub(crate) use outbox::Outbox;
use rocetap_track::{Io, Memory};
pub use shard::JoinShard;
pub(crate) use shard::{MatchQueue, Matches, has_hung_up};

use crate::handoff::{KeyedDigest, Rows};
use crate::worker::{Deltas, Progress};
use crate::{Config, HopDelta, Losses, Observer, Span};

/// How well the points fit together.
#[derive(Clone)]
pub(crate) struct JoinSummary {
    pub ios: IoSummary,
    pub alignment: Alignment,
    pub found_overlap_late: bool,
}

impl JoinSummary {
    pub fn plus(mut self, other: Self) -> Self {
        self.ios.add(&other.ios);
        self.alignment.learn(&other.alignment);
        self
    }
}

pub(crate) struct Join {
    pub clocks: Clocks,
    ios: IoMatcher,
    hops: HopMatcher,
    /// By point.
    deltas: Vec<Deltas>,
}

impl Join {
    pub fn new(config: &Config) -> Self {
        let deltas = |point| Deltas::new(config, point, 1, Memory::Growing, Arc::default());
        Self {
            clocks: Clocks::new(config),
            ios: IoMatcher::new(config),
            hops: HopMatcher::new(config),
            deltas: (0..config.points.len()).map(deltas).collect(),
        }
    }

    pub fn offer_io(&mut self, point: usize, io: &Io) {
        self.ios.offer(point, io, &mut self.clocks);
    }

    pub fn offer_digests(&mut self, point: usize, digests: &[KeyedDigest]) {
        self.clocks.note_hand_over(point);
        for digest in digests {
            if !self.hops.offer(point, digest, &mut self.clocks) {
                self.deltas[point].totals.losses.uncompared_packets += digest.1.packets();
            }
        }
    }

    /// A worker had to drop digests of this time.
    pub fn note_gap(&mut self, point: usize, span: Span) {
        self.hops.note_gap(point, span);
    }

    /// Settles what has waited long enough, with a bounded effort. Returns whether there may be more.
    pub fn settle(&mut self, effort: usize) -> bool {
        self.ios.expire(&self.clocks.present(true), &mut self.clocks);
        self.hops.settle(&mut self.clocks, effort)
    }

    /// The I/Os that have been matched since the last call. Each is to be given to [`Join::add`].
    pub fn take_matched(&mut self) -> Vec<Matched> {
        std::mem::take(&mut self.ios.matched)
    }

    pub fn add(&mut self, matched: &Matched) {
        self.deltas[matched.compute_point].matched(matched);
    }

    pub fn add_all_matched(&mut self) {
        self.ios.matched.drain(..).for_each(|matched| self.deltas[matched.compute_point].matched(&matched));
    }

    pub fn take_hops(&mut self) -> Vec<HopDelta> {
        std::mem::take(&mut self.hops.deltas)
    }

    /// Shows the compute side's I/Os that have found their match, or never will.
    pub fn show(&mut self, observer: &mut impl Observer) {
        for (point, io, split) in self.ios.to_show.iter_mut().flat_map(|ios| ios.drain(..)) {
            observer.io(point, &io, split.map(|parts| IoSplit { parts, is_estimate: false }));
        }
    }

    pub fn has_news(&self, point: usize) -> bool {
        !self.deltas[point].is_empty() || self.deltas[point].totals.losses != Losses::default()
    }

    /// Fills one hand-over with what has been matched for a point. Returns what found no room since the last.
    pub fn hand_over(&mut self, point: usize, now_ns: u64, rows: &mut Rows) -> Losses {
        let (deltas, mut progress) = (&mut self.deltas[point], Progress::ALL_TABLES);
        deltas.age(now_ns);
        deltas.fill(rows, &mut progress, now_ns, usize::MAX);
        std::mem::take(&mut deltas.totals.losses)
    }

    pub fn summary(&self) -> JoinSummary {
        let Clocks { alignment, found_overlap_late, .. } = &self.clocks;
        JoinSummary {
            ios: self.ios.summary.clone(),
            alignment: alignment.clone(),
            found_overlap_late: *found_overlap_late,
        }
    }
}
