//! Live, I/Os and digests are matched on threads of their own, each with a share of the host pairs. So the
//! statistics thread sees only sums, however many there are.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use rocetap_track::Memory;

use super::outbox::{Outbox, Queue};
use super::{Join, JoinSummary};
use crate::handoff::{Circuit, HAND_OVER_NS, Rows, Signals};
use crate::{Config, HopDelta, Losses};

/// The host pairs whose digests are compared between two looks at the queues.
const EFFORT: usize = 256;

/// What a shard has matched for one point.
pub(crate) struct Matches {
    pub point: usize,
    pub rows: Rows,
    pub losses: Losses,
    /// Of any points.
    pub hops: Vec<HopDelta>,
    /// Since the start, for all points.
    pub summary: JoinSummary,
}

/// The shard has ended once no one else holds it.
pub(crate) type MatchQueue = Arc<Circuit<Box<Matches>>>;

/// Whether the other end has been dropped. All that it sent is visible then.
pub(crate) fn has_hung_up<T>(queue: &Arc<T>) -> bool {
    let is_alone = Arc::strong_count(queue) == 1;
    fence(Acquire);
    is_alone
}

struct JoinedPoint {
    index: usize,
    signals: Arc<Signals>,
    /// One from each of its workers.
    inputs: Vec<Queue>,
    handed_over_ns: u64,
}

pub struct JoinShard {
    join: Join,
    points: Vec<JoinedPoint>,
    output: MatchQueue,
    /// How many points have had their last hand-over.
    finished_points: usize,
}

impl JoinShard {
    /// One keeps up with so many workers at their full rate.
    pub const WORKERS: usize = 4;

    /// `signals` are by point.
    pub(crate) fn new(config: &Config, signals: impl Iterator<Item = Arc<Signals>>) -> (Self, MatchQueue) {
        let point = |(index, signals)| JoinedPoint { index, signals, inputs: Vec::new(), handed_over_ns: 0 };
        let (join, points): (_, Vec<_>) = (Join::new(config), signals.enumerate().map(point).collect());
        let matches = || {
            let (rows, losses) = (Rows::new(Memory::Growing), Losses::default());
            Box::new(Matches { point: 0, rows, losses, hops: Vec::new(), summary: join.summary() })
        };
        let output = Arc::new(Circuit::new(2 * points.len(), matches));
        (Self { join, points, output: output.clone(), finished_points: 0 }, output)
    }

    /// Connects a worker of `point` to every shard.
    pub(crate) fn connect(shards: &mut [Self], point: usize, config: &Config) -> Outbox {
        let outbox = Outbox::new(shards.len(), config);
        shards
            .iter_mut()
            .zip(outbox.queues())
            .for_each(|(shard, queue)| shard.points[point].inputs.push(queue));
        outbox
    }

    /// Matches what waits. Returns `false` if nothing did: sleep a millisecond then.
    pub fn poll(&mut self) -> bool {
        let Self { join, points, output, .. } = self;
        let has_input = points.iter().flat_map(|point| &point.inputs).any(|queue| !has_hung_up(queue));
        let mut is_busy = false;
        for JoinedPoint { index, inputs, signals, .. } in points.iter() {
            // Read first, so that all before it is in the queues.
            let now_ns = signals.now_ns.load(Relaxed);
            for queue in inputs {
                is_busy |= queue.drain(|batch| {
                    batch.gap.take().into_iter().for_each(|span| join.note_gap(*index, span));
                    batch.ios.drain(..).for_each(|io| join.offer_io(*index, &io));
                    join.add_all_matched();
                    join.offer_digests(*index, &batch.digests);
                    batch.digests.clear();
                });
            }
            if now_ns > 0 {
                join.clocks.reach((*index, now_ns));
            }
            if !has_input {
                join.clocks.end(*index);
            }
        }
        is_busy |= join.settle(if has_input { EFFORT } else { usize::MAX });
        join.add_all_matched();
        for (nth, point) in points.iter_mut().enumerate().skip(self.finished_points) {
            let now_ns = point.signals.now_ns.load(Relaxed);
            if has_input && now_ns.abs_diff(point.handed_over_ns) < HAND_OVER_NS {
                continue;
            }
            let has_sent = output.fill_spare(|matches| {
                matches.losses = join.hand_over(point.index, now_ns, &mut matches.rows);
                (matches.point, matches.hops, matches.summary) =
                    (point.index, join.take_hops(), join.summary());
            });
            if has_sent {
                point.handed_over_ns = now_ns;
                let is_last = !has_input && !join.has_news(point.index);
                self.finished_points += usize::from(is_last && nth == self.finished_points);
            }
        }
        is_busy
    }

    /// Whether all is handed over, or no one is left to take it. Drop the shard then.
    pub fn is_done(&self) -> bool {
        self.finished_points == self.points.len() || has_hung_up(&self.output)
    }
}
