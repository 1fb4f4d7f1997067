//! The queues between one recorder and the stats thread.
//!
//! Buffers go round: the recorder swaps a full one for a spare, and the stats thread empties it and makes
//! it a spare again. Neither side is ever woken, since waking is a system call.

use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::queue::ArrayQueue;

use super::increment::Increment;
use crate::sample::{Batch, Sample};

pub(super) const BATCH_SAMPLES: usize = 1024;
pub(super) const BATCH_HEADER_BYTES: usize = 32 << 10;
/// At two million samples a second, the stats thread may be away for 65 ms.
const BATCHES: usize = 128;

pub(crate) struct Circuit<T> {
    full: ArrayQueue<T>,
    spare: ArrayQueue<T>,
}

impl<T> Circuit<T> {
    fn new(spares: usize, make: impl Fn() -> T) -> Self {
        // Each queue can hold every buffer, the recorder's own included, so no push fails.
        let circuit = Self { full: ArrayQueue::new(spares + 1), spare: ArrayQueue::new(spares + 1) };
        (0..spares).for_each(|_| drop(circuit.spare.push(make())));
        circuit
    }

    /// Hands `buffer` over and puts an empty one in its place, if there is one.
    pub(super) fn swap(&self, buffer: &mut T) -> bool {
        self.spare.pop().is_some_and(|spare| self.full.push(std::mem::replace(buffer, spare)).is_ok())
    }

    /// Lets `empty` work on the full buffers, up to `limit`, if there are any. Returns whether there were.
    pub fn drain(&self, limit: usize, empty: impl FnOnce(&mut [T])) -> bool {
        let mut buffers: Vec<T> = std::iter::from_fn(|| self.full.pop()).take(limit).collect();
        if buffers.is_empty() {
            return false;
        }
        empty(&mut buffers);
        buffers.into_iter().for_each(|buffer| drop(self.spare.push(buffer)));
        true
    }
}

pub(crate) struct Link {
    pub batches: Circuit<Batch>,
    pub totals: Circuit<Box<Increment>>,
    closed: AtomicBool,
}

impl Link {
    pub fn new() -> Self {
        Self {
            batches: Circuit::new(BATCHES, warm_batch),
            totals: Circuit::new(1, Increment::warm),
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
        self.is_closed() && self.batches.full.is_empty() && self.totals.full.is_empty()
    }
}

/// A batch whose pages have been touched, so that filling it takes no page fault.
pub(super) fn warm_batch() -> Batch {
    let mut batch = Batch {
        samples: vec![Sample::Goodput { start_ns: 0, end_ns: 0, bytes: 0 }; BATCH_SAMPLES],
        headers: vec![1; BATCH_HEADER_BYTES],
        now_ns: 0,
    };
    std::hint::black_box(&mut batch).clear();
    batch
}
