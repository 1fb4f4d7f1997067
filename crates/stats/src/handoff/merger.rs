//! The statistics thread's end of the queues.

use std::sync::Arc;

use rocetap_track::{Memory, Occupancy, Tracker};

use super::backlog::Backlog;
use super::{Channel, Rows};
use crate::join::{MatchQueue, has_hung_up};
use crate::{Config, JoinShard, Judge, Observer, Recorder, SECOND_NS, Source, Stats, Update};

/// Polls with no news, a millisecond or more apart, after which rows wait no longer for a silent worker.
const PATIENCE: u32 = 1000;

struct Feed {
    point: usize,
    channel: Arc<Channel>,
    occupancy: Occupancy,
    now_ns: u64,
    backlog: Backlog,
}

/// Merges what recorders in other threads hand over. It shares no lock with them.
pub struct Merger<J> {
    stats: Stats<J>,
    feeds: Vec<Feed>,
    /// Until they are taken.
    join_shards: Vec<JoinShard>,
    matches: Vec<MatchQueue>,
    idle_polls: u32,
    is_done: bool,
}

impl<J: Judge> Merger<J> {
    pub fn new(config: Config, judge: J) -> Self {
        let stats = Stats::new(config, judge);
        let shard = |_| JoinShard::new(stats.config(), stats.signals());
        let (join_shards, matches) = (0..stats.config().join_shards).map(shard).unzip();
        Self { stats, feeds: Vec::new(), join_shards, matches, idle_polls: 0, is_done: false }
    }

    /// A recorder for this tracker of `point`. Live, all of its memory is in place. Make them all before the
    /// first poll.
    pub fn recorder(&mut self, point: usize, tracker: &Tracker) -> Recorder {
        let source = self.stats.config().source;
        let memory = if source == Source::Live { Memory::Fixed } else { Memory::Growing };
        let channel = Arc::new(Channel::new(self.stats.config(), memory));
        self.feeds.push(Feed {
            point,
            channel: channel.clone(),
            occupancy: Occupancy::default(),
            now_ns: 0,
            backlog: Backlog::default(),
        });
        let config = self.stats.config();
        let outbox = (config.matches_ios(point) && !self.join_shards.is_empty())
            .then(|| JoinShard::connect(&mut self.join_shards, point, config));
        self.stats.recorder_with(point, tracker, memory, Some(channel)).with_outbox(outbox)
    }

    /// `send` gets a copy of all that is merged, for a history. Call it before any recorder is made.
    pub fn chronicle(&mut self, send: impl FnMut(Update) + Send + 'static) {
        self.stats.set_chronicle(Box::new(send));
    }

    /// Take them once all recorders are made, and poll each in a thread of its own.
    pub fn take_join_shards(&mut self) -> Vec<JoinShard> {
        std::mem::take(&mut self.join_shards)
    }

    pub fn stats(&self) -> &Stats<J> {
        &self.stats
    }

    pub fn judge_mut(&mut self) -> &mut J {
        &mut self.stats.judge
    }

    /// Like [`Merger::stats`], with every I/O that has been matched so far.
    pub fn latest(&mut self) -> &Stats<J> {
        self.stats.take_all_joined();
        &self.stats
    }

    /// Call it once every tracker has a new watch list. Pairs and QPs count as watched again as they are seen.
    pub fn forget_watched(&mut self) {
        self.stats.forget_watched();
    }

    /// Merges a bounded share of what waits. Returns `false` if nothing did: sleep a millisecond then.
    pub fn poll(&mut self, observer: &mut impl Observer) -> bool {
        let mut is_busy = false;
        for index in 0..self.feeds.len() {
            is_busy |= self.drain(index, observer);
        }
        let is_waiting = self.feeds.iter().any(|feed| feed.backlog.next_ns().is_some());
        self.idle_polls = if is_waiting { self.idle_polls + u32::from(!is_busy) } else { 0 };
        while let Some(index) = self.next_of_backlogs()
            && let Some(mut rows) = self.feeds[index].backlog.take()
        {
            take_rows(&mut self.stats, &mut self.feeds, index, &mut rows);
            is_busy = true;
        }
        for point in 0..self.stats.config().points.len() {
            let is_over = |feed: &Feed| feed.channel.is_spent() && feed.backlog.next_ns().is_none();
            if self.feeds.iter().filter(|feed| feed.point == point).all(is_over) {
                self.stats.end_point(point, observer);
            }
        }
        let is_joining = !self.matches.iter().all(has_hung_up);
        for (shard, queue) in self.matches.iter().enumerate() {
            is_busy |= queue.drain(|matches| self.stats.take_matches(shard, matches));
        }
        if !self.is_done
            && !is_joining
            && self.feeds.iter().all(|feed| feed.channel.is_spent() && feed.backlog.next_ns().is_none())
        {
            self.stats.finish();
            self.is_done = true;
        }
        is_busy
    }

    /// Whether every recorder is closed or dropped, and the numbers are final.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// The feed with the earliest rows that wait, unless another of its point may yet bring earlier ones.
    fn next_of_backlogs(&self) -> Option<usize> {
        let waiting =
            self.feeds.iter().enumerate().filter_map(|(index, feed)| Some((feed.backlog.next_ns()?, index)));
        let is_due = |&(next_ns, index): &(u64, usize)| {
            let peers = || self.feeds.iter().filter(|feed| feed.point == self.feeds[index].point);
            let has_passed = |feed: &Feed| {
                feed.backlog.next_ns().is_some()
                    || feed.now_ns.saturating_add(SECOND_NS) >= next_ns
                    || feed.channel.is_spent()
            };
            self.idle_polls >= PATIENCE
                || peers().any(|feed| feed.backlog.is_full())
                || peers().all(has_passed)
        };
        waiting.filter(is_due).min().map(|(_, index)| index)
    }

    fn drain(&mut self, index: usize, observer: &mut impl Observer) -> bool {
        let Self { stats, feeds, .. } = self;
        let (point, channel) = (feeds[index].point, feeds[index].channel.clone());
        let records = channel.records.drain(|records| stats.take_records(point, records, observer));
        let totals = channel.totals.drain(|totals| {
            feeds[index].occupancy = totals.occupancy;
            totals.occupancy = total_occupancy(feeds, point);
            stats.take_totals(point, totals);
        });
        let rows = channel.rows.drain(|rows| {
            if !feeds[index].backlog.hold(rows) {
                take_rows(stats, feeds, index, rows);
            }
        });
        records || totals || rows
    }
}

/// The worker that is furthest ahead sets the point's time.
fn take_rows<J: Judge>(stats: &mut Stats<J>, feeds: &mut [Feed], index: usize, rows: &mut Rows) {
    let point = feeds[index].point;
    let latest_ns =
        |feeds: &[Feed]| feeds.iter().filter(|feed| feed.point == point).map(|feed| feed.now_ns).max();
    rows.since_ns = rows.since_ns.and(rows.since_ns.max(latest_ns(feeds)));
    feeds[index].now_ns = rows.now_ns;
    rows.now_ns = latest_ns(feeds).unwrap_or(0);
    stats.take_rows(point, rows);
}

fn total_occupancy(feeds: &[Feed], point: usize) -> Occupancy {
    let mut all = Occupancy::default();
    for feed in feeds.iter().filter(|feed| feed.point == point) {
        all.flow_entries += feed.occupancy.flow_entries;
        all.flow_capacity += feed.occupancy.flow_capacity;
        all.host_pairs += feed.occupancy.host_pairs;
        all.host_pair_capacity += feed.occupancy.host_pair_capacity;
        all.unpaired_flows += feed.occupancy.unpaired_flows;
        all.pool_entries += feed.occupancy.pool_entries;
        all.pool_capacity += feed.occupancy.pool_capacity;
    }
    all
}

impl<J> Drop for Merger<J> {
    /// Frees the recorders that wait for room.
    fn drop(&mut self) {
        self.feeds.iter().for_each(|feed| feed.channel.close());
    }
}
