//! The statistics and findings as other threads read them. No reader can delay a merge, nor a merge a reader.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use rocetap_control::Names;
use rocetap_stats::{Config, JoinShard, Merger, Observer, Recorder, Stats, Update};
use rocetap_track::Tracker;

use crate::{Detectors, Findings, Thresholds};

/// Everything that is known, at one moment.
#[derive(Clone)]
pub struct Snapshot {
    pub stats: rocetap_stats::Snapshot,
    pub findings: Arc<Findings>,
}

impl Snapshot {
    pub fn of(stats: &Stats<Detectors>) -> Self {
        let (snapshot, mut findings) = (stats.snapshot(), stats.judge().findings());
        if let Some(selection) = &stats.config().selection {
            findings = Arc::new(findings.narrowed(selection, snapshot.points()));
        }
        Self { stats: snapshot, findings }
    }
}

/// For any thread.
#[derive(Clone)]
pub struct Reader(Arc<ArcSwap<Snapshot>>);

impl Reader {
    /// Takes no lock. The snapshot keeps old rows alive, so let go of it once a request is answered.
    pub fn latest(&self) -> Arc<Snapshot> {
        self.0.load_full()
    }
}

/// The statistics thread's work: it merges, judges and publishes.
pub struct Publisher {
    merger: Merger<Detectors>,
    reader: Reader,
    published: Instant,
    has_news: bool,
}

impl Publisher {
    /// After each publication, a row's next change copies it.
    pub const PERIOD: Duration = Duration::from_millis(500);

    pub fn new(config: Config) -> Self {
        Self::with_thresholds(config, Thresholds::default())
    }

    pub fn with_thresholds(config: Config, thresholds: Thresholds) -> Self {
        let detectors = Detectors::with_thresholds(&config, thresholds);
        let merger = Merger::new(config, detectors);
        let reader = Reader(Arc::new(ArcSwap::from_pointee(Snapshot::of(merger.stats()))));
        Self { merger, reader, published: Instant::now(), has_news: false }
    }

    /// See [`Merger::recorder`].
    pub fn recorder(&mut self, point: usize, tracker: &Tracker) -> Recorder {
        self.merger.recorder(point, tracker)
    }

    /// See [`Merger::chronicle`].
    pub fn chronicle(&mut self, send: impl FnMut(Update) + Send + 'static) {
        self.merger.chronicle(send);
    }

    /// See [`Merger::take_join_shards`].
    pub fn take_join_shards(&mut self) -> Vec<JoinShard> {
        self.merger.take_join_shards()
    }

    /// See [`Detectors::set_names`].
    pub fn set_names(&mut self, names: Arc<Names>) {
        self.merger.judge_mut().set_names(names);
    }

    /// See [`Detectors::set_thresholds`].
    pub fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.merger.judge_mut().set_thresholds(thresholds);
    }

    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    /// Merges a bounded share of what waits, and publishes twice a second and at the end. Returns `false` if
    /// nothing waited: sleep a millisecond then.
    pub fn poll(&mut self, observer: &mut impl Observer) -> bool {
        let was_done = self.is_done();
        let is_busy = self.merger.poll(observer);
        self.has_news |= is_busy;
        if self.is_done() != was_done || self.has_news && self.published.elapsed() >= Self::PERIOD {
            self.publish();
        }
        is_busy
    }

    /// Shows readers all that has been merged, ahead of its time.
    pub fn publish(&mut self) {
        self.reader.0.store(Arc::new(Snapshot::of(self.merger.latest())));
        (self.published, self.has_news) = (Instant::now(), false);
    }

    /// See [`Merger::forget_watched`].
    pub fn forget_watched(&mut self) {
        self.merger.forget_watched();
        self.has_news = true;
    }

    /// Whether every recorder is closed or dropped, and the final numbers are published.
    pub fn is_done(&self) -> bool {
        self.merger.is_done()
    }
}
