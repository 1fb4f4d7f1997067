//! A live worker's I/Os and digests on their way to the shards that match them.

use std::sync::Arc;

use rocetap_track::{Io, Memory, reserved};
use rocetap_wire::Sharding;

use crate::handoff::{Circuit, KeyedDigest};
use crate::{Config, Span};

const BATCH: usize = 256;
/// For all shards together. At a million I/Os a second, a shard's thread may be away for 65 ms.
const BATCHES: usize = 256;

pub(super) struct Batch {
    pub ios: Vec<Io>,
    pub digests: Vec<KeyedDigest>,
    /// The time of the digests that found no room before these.
    pub gap: Option<Span>,
}

pub(super) type Queue = Arc<Circuit<Batch>>;

/// Dropping it tells the shards that no more will come.
pub(crate) struct Outbox {
    sharding: Sharding,
    /// For each shard, with the batch that is being filled.
    queues: Vec<(Queue, Batch)>,
    /// Digests leave so many spare batches to I/Os.
    spared: usize,
}

impl Outbox {
    pub(super) fn new(shards: usize, config: &Config) -> Self {
        let digests = if config.has_hops() { BATCH } else { 0 };
        let batch = || Batch {
            ios: reserved(BATCH, Memory::Fixed),
            digests: reserved(digests, Memory::Fixed),
            gap: None,
        };
        let batches = BATCHES.div_ceil(shards);
        let queues = (0..shards).map(|_| (Arc::new(Circuit::new(batches, batch)), batch())).collect();
        Self { sharding: Sharding::new(shards, config.seed), queues, spared: batches / 4 }
    }

    pub(super) fn queues(&self) -> impl Iterator<Item = Queue> {
        self.queues.iter().map(|(queue, _)| queue.clone())
    }

    /// Returns whether there was room.
    #[inline(never)]
    pub fn send_io(&mut self, io: &Io) -> bool {
        let (queue, batch) = &mut self.queues[self.sharding.of_hosts(&io.key.hosts)];
        let has_room = batch.ios.len() < BATCH || queue.swap(batch);
        if has_room {
            batch.ios.push(*io);
        }
        has_room
    }

    /// Likewise.
    pub fn send_digest(&mut self, keyed @ (key, digest): &KeyedDigest) -> bool {
        let (queue, batch) = &mut self.queues[self.sharding.of_hosts(&key.hosts)];
        let has_room = batch.digests.len() < BATCH || queue.spares() > self.spared && queue.swap(batch);
        match has_room {
            true => batch.digests.push(*keyed),
            false => batch.gap.get_or_insert_default().cover(digest.span()),
        }
        has_room
    }

    pub fn note_gap(&mut self, span: Span) {
        self.queues.iter_mut().for_each(|(_, batch)| batch.gap.get_or_insert_default().cover(span));
    }

    /// Sends the batches that are not full. Returns whether all found room.
    pub fn flush(&mut self) -> bool {
        let is_stuck = |(queue, batch): &mut (Queue, Batch)| {
            !(batch.ios.is_empty() && batch.digests.is_empty() && batch.gap.is_none() || queue.swap(batch))
        };
        self.queues.iter_mut().map(is_stuck).filter(|&is_stuck| is_stuck).count() == 0
    }
}
