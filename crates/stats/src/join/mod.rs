//! Joins what two points saw of one I/O. It owns the I/Os that wait for the other side, and adds what a match
//! yields to deltas of its own, which are merged like a worker's.

mod io_path;
mod matcher;

use std::sync::Arc;

use rocetap_track::Memory;

pub use io_path::{IoPath, Part, Split};
use matcher::Matcher;
pub(crate) use matcher::{JoinSummary, Matched};

use crate::handoff::{Record, Records, Rows};
use crate::worker::{Deltas, Progress};
use crate::{Config, Side};

pub(crate) struct Join {
    matcher: Matcher,
    /// By point. Only those of the compute side are used.
    deltas: Vec<Deltas>,
    rows: Rows,
}

impl Join {
    pub fn new(config: &Config) -> Self {
        let deltas = |point| Deltas::new(config, point, 1, Memory::Growing, Arc::default());
        Self {
            matcher: Matcher::new(config),
            deltas: (0..config.points.len()).map(deltas).collect(),
            rows: Rows::new(Memory::Growing),
        }
    }

    pub fn offer(&mut self, point: usize, side: Side, records: &Records) {
        for record in &records.list {
            if let Record::Io(io) = record
                && let Some(matched) = self.matcher.offer(point, side, io)
            {
                self.deltas[matched.compute_point].matched(&matched);
            }
        }
    }

    /// One hand-over of what has been matched for a point, if anything has.
    pub fn rows(&mut self, point: usize, now_ns: u64) -> Option<&mut Rows> {
        let (deltas, mut progress) = (&mut self.deltas[point], Progress::ALL_TABLES);
        deltas.age(now_ns);
        (!deltas.is_empty()).then(|| {
            deltas.fill(&mut self.rows, &mut progress, now_ns, usize::MAX);
            &mut self.rows
        })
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

    pub fn unmatched(&self, point: usize) -> u64 {
        self.matcher.unmatched(point)
    }

    pub fn summary(&self) -> JoinSummary {
        self.matcher.summary()
    }
}
