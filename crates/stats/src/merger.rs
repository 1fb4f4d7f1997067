//! The stats thread's end of the queues, and the readers' way in.

use std::sync::Arc;

use parking_lot::{FairMutex, Mutex};
use rocetap_track::{HostPair, IoKey, Occupancy};

use crate::lookahead::PairPlaces;
use crate::query::Ranking;
use crate::worker::Link;
use crate::{Config, IoDetail, Observer, Page, PairRow, Query, Recorder, Report, Source, Stats};

/// Taken from one recorder before the next has its turn.
const BATCHES_PER_TURN: usize = 16;

/// The pairs that a reader ranks, and those that it makes rows of, before merging has its turn.
const RANKED_PER_TURN: usize = 8192;
const ROWS_PER_TURN: usize = 512;
/// An I/O series has five distributions to build.
const IOS_PER_TURN: usize = 128;

struct Shared {
    stats: FairMutex<Stats>,
    /// Readers queue here, so that merging never waits for more than one of them.
    readers: Mutex<()>,
}

struct Feed {
    point: usize,
    link: Arc<Link>,
    places: PairPlaces,
    occupancy: Occupancy,
    now_ns: u64,
}

/// Merges what recorders hand over. Workers share no lock with it.
pub struct Merger {
    shared: Arc<Shared>,
    source: Source,
    feeds: Vec<Feed>,
    done: bool,
}

impl Merger {
    pub fn new(config: Config) -> Self {
        let source = config.source;
        let shared = Shared { stats: FairMutex::new(Stats::new(config)), readers: Mutex::new(()) };
        Self { shared: Arc::new(shared), source, feeds: Vec::new(), done: false }
    }

    /// A recorder for one tracker of `point`, with all of its memory (about 28 MiB) in place. Make them all
    /// before the first poll.
    pub fn recorder(&mut self, point: usize) -> Recorder {
        let link = Arc::new(Link::new());
        let (places, occupancy) = Default::default();
        self.feeds.push(Feed { point, link: link.clone(), places, occupancy, now_ns: 0 });
        Recorder::linked(point, link, self.source)
    }

    pub fn reader(&self) -> Reader {
        Reader(self.shared.clone())
    }

    /// Merges a bounded share of what waits. Returns `false` if nothing did: sleep a millisecond then.
    pub fn poll(&mut self, observer: &mut impl Observer) -> bool {
        let mut busy = false;
        for index in 0..self.feeds.len() {
            if self.drain(index, observer) {
                self.advance(self.feeds[index].point);
                busy = true;
            }
        }
        if !self.done && self.feeds.iter().all(|feed| feed.link.is_spent()) {
            self.shared.stats.lock().finish();
            self.done = true;
        }
        busy
    }

    /// Whether every recorder is closed or dropped, and the numbers are final.
    pub fn is_done(&self) -> bool {
        self.done
    }

    fn drain(&mut self, index: usize, observer: &mut impl Observer) -> bool {
        let Feed { point, link, places, occupancy, now_ns } = &mut self.feeds[index];
        // One turn holds the lock once, so that a stream of readers cannot starve it batch by batch.
        let batches = link.batches.drain(BATCHES_PER_TURN, |batches| {
            batches.iter().for_each(|batch| batch.show(*point, observer));
            let mut stats = self.shared.stats.lock();
            for batch in batches {
                stats.apply(*point, batch, places);
                *now_ns = batch.now_ns;
                batch.clear();
            }
        });
        let totals = link.totals.drain(1, |totals| {
            *occupancy = totals[0].occupancy;
            self.shared.stats.lock().points[*point].totals.take_from(&mut totals[0]);
        });
        batches || totals
    }

    fn advance(&self, point: usize) {
        let (mut all, mut now_ns) = (Occupancy::default(), 0);
        for feed in self.feeds.iter().filter(|feed| feed.point == point) {
            all.flow_entries += feed.occupancy.flow_entries;
            all.flow_capacity += feed.occupancy.flow_capacity;
            all.host_pairs += feed.occupancy.host_pairs;
            all.host_pair_capacity += feed.occupancy.host_pair_capacity;
            all.unpaired_flows += feed.occupancy.unpaired_flows;
            all.pool_entries += feed.occupancy.pool_entries;
            all.pool_capacity += feed.occupancy.pool_capacity;
            now_ns = now_ns.max(feed.now_ns);
        }
        let mut stats = self.shared.stats.lock();
        stats.points[point].totals.occupancy = all;
        // A recorder that has not been polled yet knows no time.
        if now_ns > 0 {
            stats.advance(point, now_ns);
        }
    }
}

impl Drop for Merger {
    /// Frees the recorders that wait for room.
    fn drop(&mut self) {
        self.feeds.iter().for_each(|feed| feed.link.close());
    }
}

/// Reads the stats from any thread.
#[derive(Clone)]
pub struct Reader(Arc<Shared>);

impl Reader {
    /// Merging waits while `copy` runs, so copy out what is needed and return: format and send afterwards.
    pub fn read<T>(&self, copy: impl FnOnce(&Stats) -> T) -> T {
        let _turn = self.0.readers.lock();
        copy(&self.0.stats.lock())
    }

    /// [`crate::PointStats::rank_pairs`] in steps, with merging going on between them, so that ranking a
    /// million pairs costs no sample. A pair that moves meanwhile, because another expires, may be missed.
    pub fn rank_pairs(&self, point: usize, query: &Query) -> Page<HostPair> {
        let (mut ranking, mut next) = (Ranking::new(query), 0);
        while self.read(|stats| {
            let point = &stats.points[point];
            point.pairs.rank(query, next..next + RANKED_PER_TURN, point.recent_ns(), &mut ranking)
        }) {
            next += RANKED_PER_TURN;
        }
        ranking.page()
    }

    /// [`crate::PointStats::pairs`], likewise in steps.
    pub fn pairs(&self, point: usize, query: &Query) -> Page<PairRow> {
        let Page { total, rows } = self.rank_pairs(point, query);
        let steps =
            rows.chunks(ROWS_PER_TURN).map(|pairs| self.read(|stats| stats.points[point].pair_rows(pairs)));
        Page { total, rows: steps.flatten().collect() }
    }

    /// The counters and whole distributions of those of `keys` that exist, likewise in steps.
    pub fn ios(&self, point: usize, keys: &[IoKey]) -> Vec<IoDetail> {
        let steps = keys.chunks(IOS_PER_TURN).map(|keys| {
            self.read(|stats| {
                Vec::from_iter(keys.iter().filter_map(|key| stats.points[point].ios.detail(key)))
            })
        });
        steps.flatten().collect()
    }

    /// [`Stats::report`], with its pairs and I/Os found in steps. While traffic flows, they are a moment
    /// older than the totals.
    pub fn report(&self) -> Report {
        let query = self.read(Stats::report_query);
        self.report_with(|point| self.pairs(point, &query))
    }

    /// The report with every pair omitted, at a cost that does not grow with their number.
    pub fn overview(&self) -> Report {
        self.report_with(|point| Page {
            total: self.read(|stats| stats.points[point].pair_count()),
            rows: Vec::new(),
        })
    }

    fn report_with(&self, pairs: impl Fn(usize) -> Page<PairRow>) -> Report {
        let all_ios =
            |point| self.ios(point, &self.read(|stats| stats.points[point].rank_ios(usize::MAX)).rows);
        let points = 0..self.read(|stats| stats.points.len());
        let (pairs, ios): (Vec<_>, _) = points.map(|point| (pairs(point), all_ios(point))).unzip();
        self.read(|stats| stats.report_without_ios(pairs.into_iter())).with_ios(ios)
    }

    /// Call it when the watch list changes. Pairs and QPs are marked again as watched traffic is seen.
    pub fn forget_watched(&self) {
        self.0.stats.lock().points.iter_mut().for_each(|point| point.forget_watched());
    }
}
