//! A live worker's I/Os on their way to the shards that match them.

use std::sync::Arc;

use rocetap_track::{Io, Memory, reserved};
use rocetap_wire::Sharding;

use crate::handoff::Circuit;

const BATCH: usize = 256;
/// For all shards together. At a million I/Os a second, a shard's thread may be away for 65 ms.
const BATCHES: usize = 256;

pub(super) type Queue = Arc<Circuit<Vec<Io>>>;

/// Dropping it tells the shards that no more will come.
pub(crate) struct Outbox {
    sharding: Sharding,
    /// For each shard, with the batch that is being filled.
    queues: Vec<(Queue, Vec<Io>)>,
}

impl Outbox {
    pub(super) fn new(shards: usize, seed: u64) -> Self {
        let batch = || reserved(BATCH, Memory::Fixed);
        let queue = |_| (Arc::new(Circuit::new(BATCHES.div_ceil(shards), batch)), batch());
        Self { sharding: Sharding::new(shards, seed), queues: (0..shards).map(queue).collect() }
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = Queue> {
        self.queues.iter().map(|(queue, _)| queue.clone())
    }

    /// Returns whether there was room.
    #[inline(never)]
    pub fn send(&mut self, io: &Io) -> bool {
        let (queue, batch) = &mut self.queues[self.sharding.of_hosts(&io.key.hosts)];
        let has_room = batch.len() < BATCH || queue.swap(batch);
        if has_room {
            batch.push(*io);
        }
        has_room
    }

    /// Sends the batches that are not full. Returns whether all found room.
    pub fn flush(&mut self) -> bool {
        let is_stuck = |(queue, batch): &mut (Queue, Vec<Io>)| !batch.is_empty() && !queue.swap(batch);
        self.queues.iter_mut().map(is_stuck).filter(|&is_stuck| is_stuck).count() == 0
    }
}
