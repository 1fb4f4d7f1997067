//! The queues between one recorder and the statistics thread, and the signals that go the other way.
//!
//! Buffers go round: the recorder swaps a full one for a spare, and the statistics thread empties it and makes
//! it a spare again. Neither side is ever woken, since waking is a system call.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use crossbeam::queue::ArrayQueue;
use rocetap_track::Memory;

use super::{Records, Rows};
use crate::Config;
use crate::worker::TotalsDelta;

/// At two million records a second, the statistics thread may be away for 65 ms.
const RECORD_BUFFERS: usize = 128;

pub(crate) struct Circuit<T> {
    full: ArrayQueue<T>,
    spare: ArrayQueue<T>,
}

impl<T> Circuit<T> {
    pub fn new(spares: usize, make: impl Fn() -> T) -> Self {
        // Each queue can hold every buffer, the recorder's own included, so no push fails.
        let circuit = Self { full: ArrayQueue::new(spares + 1), spare: ArrayQueue::new(spares + 1) };
        (0..spares).for_each(|_| drop(circuit.spare.push(make())));
        circuit
    }

    pub fn spares(&self) -> usize {
        self.spare.len()
    }

    pub fn has_spare(&self) -> bool {
        !self.spare.is_empty()
    }

    /// Hands `buffer` over and puts an empty one in its place, if there is one.
    pub fn swap(&self, buffer: &mut T) -> bool {
        self.spare.pop().is_some_and(|spare| self.full.push(std::mem::replace(buffer, spare)).is_ok())
    }

    /// Lets `fill` work on a spare buffer, and hands that over. Returns whether there was one.
    pub fn fill_spare(&self, fill: impl FnOnce(&mut T)) -> bool {
        self.spare.pop().is_some_and(|mut buffer| {
            fill(&mut buffer);
            self.full.push(buffer).is_ok()
        })
    }

    /// Lets `empty` work on each buffer that is full now. Returns whether there was one.
    pub fn drain(&self, mut empty: impl FnMut(&mut T)) -> bool {
        let waiting = self.full.len();
        for mut buffer in std::iter::from_fn(|| self.full.pop()).take(waiting) {
            empty(&mut buffer);
            drop(self.spare.push(buffer));
        }
        waiting > 0
    }
}

pub(crate) struct Channel {
    pub totals: Circuit<Box<TotalsDelta>>,
    pub rows: Circuit<Box<Rows>>,
    pub records: Circuit<Records>,
    closed: AtomicBool,
}

impl Channel {
    pub fn new(config: &Config, memory: Memory) -> Self {
        Self {
            totals: Circuit::new(1, || TotalsDelta::new(config, memory)),
            rows: Circuit::new(2, || Box::new(Rows::new(memory))),
            records: Circuit::new(RECORD_BUFFERS, || Records::new(memory)),
            closed: AtomicBool::new(false),
        }
    }

    /// Says that one end has gone.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Release);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    pub fn is_spent(&self) -> bool {
        self.is_closed()
            && self.totals.full.is_empty()
            && self.rows.full.is_empty()
            && self.records.full.is_empty()
    }
}

/// What all the recorders of one point go by. They read it once for a batch of messages, and it seldom changes.
pub(crate) struct Signals {
    /// Counts watch lists from 1. A row is watched while it carries the latest number, so a new list clears none.
    pub watch_list: AtomicU32,
    /// A port has kept pausing in this window. Pause frames reach one worker, and hold up the messages of all.
    pub is_pausing: AtomicBool,
    /// The point's packet time, for the threads that match its I/Os and digests.
    pub now_ns: AtomicU64,
}

impl Default for Signals {
    fn default() -> Self {
        Self { watch_list: AtomicU32::new(1), is_pausing: AtomicBool::new(false), now_ns: AtomicU64::new(0) }
    }
}
