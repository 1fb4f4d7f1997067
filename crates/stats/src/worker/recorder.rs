//! The sink that a tracker reports to.

use std::sync::Arc;
use std::time::Duration;

use rocetap_track::{Incident, Io, IoKey, Message, PauseFrame, Sink, TracedPacket, Tracker, Traffic};

use super::Link;
use super::increment::Increment;
use super::link::{BATCH_HEADER_BYTES, BATCH_SAMPLES, warm_batch};
use crate::lookahead::PairPlaces;
use crate::sample::{Batch, Sample};
use crate::table::{Table, table};
use crate::{SECOND_NS, Source};

const HAND_OVER_NS: u64 = SECOND_NS / 10;
const MAX_HEADERS: usize = 512;
/// The I/O series whose outstanding count can be put right after samples were dropped.
const OWED_SERIES: usize = 4096;
/// A file's goodput is read this many times over its length so far, which is finer than its history.
const GOODPUT_STEPS: u64 = 512;

/// Keeps one tracker's totals and samples until the stats side takes them.
pub struct Recorder {
    pub(crate) point: usize,
    pub(crate) batch: Batch,
    pub(crate) totals: Box<Increment>,
    /// For the stats side, when that runs in the same thread.
    pub(crate) places: PairPlaces,
    /// `None` when the stats side runs in the same thread.
    link: Option<Arc<Link>>,
    may_wait: bool,
    /// Commands started less commands ended, among the samples that were dropped.
    owed: Table<IoKey, i64>,
    first_ns: Option<u64>,
    tallied_ns: u64,
    handed_over_ns: u64,
}

impl Recorder {
    /// A recorder that [`crate::Stats::absorb`] empties in the same thread. It grows to hold whatever one
    /// call of the tracker yields.
    pub fn inline(point: usize) -> Self {
        Self {
            point,
            batch: Batch::default(),
            totals: Box::default(),
            places: PairPlaces::default(),
            link: None,
            may_wait: true,
            owed: table(0),
            first_ns: None,
            tallied_ns: 0,
            handed_over_ns: 0,
        }
    }

    pub(crate) fn linked(point: usize, link: Arc<Link>, source: Source) -> Self {
        let mut recorder = Self::inline(point);
        recorder.batch = warm_batch();
        recorder.totals = Increment::warm();
        recorder.link = Some(link);
        recorder.may_wait = source == Source::File;
        recorder.owed.reserve(2 * OWED_SERIES); // At most half full, it rehashes in place.
        recorder
    }

    /// Call it after each burst and each empty poll, with the time on the packets' clock. Ten times a
    /// second of that time, it swaps its buffers for empty ones; otherwise it only compares times.
    #[inline]
    pub fn poll(&mut self, tracker: &mut Tracker, now_ns: u64) {
        self.batch.now_ns = now_ns;
        let elapsed_ns = now_ns.abs_diff(*self.first_ns.get_or_insert(now_ns));
        if now_ns.abs_diff(self.tallied_ns) >= (elapsed_ns / GOODPUT_STEPS).clamp(1, HAND_OVER_NS) {
            self.tally(tracker);
            if now_ns.abs_diff(self.handed_over_ns) >= HAND_OVER_NS {
                self.flush(tracker);
            }
        }
    }

    /// Hands over what it holds now if there is room, as when a source stalls and its clock with it.
    pub fn flush(&mut self, tracker: &mut Tracker) {
        self.tally(tracker);
        self.handed_over_ns = self.batch.now_ns;
        self.repay();
        if let Some(link) = &self.link {
            self.totals.occupancy = tracker.occupancy();
            link.totals.swap(&mut self.totals);
            link.batches.swap(&mut self.batch);
            self.batch.now_ns = self.handed_over_ns;
        }
    }

    /// Finishes the tracker and hands everything over, waiting for room. The [`crate::Merger`] must go on
    /// polling meanwhile, in another thread.
    pub fn close(mut self, tracker: &mut Tracker) {
        self.may_wait = true;
        while !tracker.finish(&mut self) {}
        self.tally(tracker);
        self.repay();
        self.totals.occupancy = tracker.occupancy();
        self.hand_over_batch();
        if let Some(link) = &self.link {
            retry(link, true, || link.totals.swap(&mut self.totals));
        }
    }

    pub(crate) fn tally(&mut self, tracker: &mut Tracker) {
        let tally = tracker.take_tally();
        if let (Some((start_ns, end_ns)), bytes @ 1..) = (tally.span_ns, tally.packets.goodput_bytes) {
            self.push(Sample::Goodput { start_ns, end_ns, bytes });
        }
        self.totals.tally += &tally;
        self.tallied_ns = self.batch.now_ns;
    }

    fn repay(&mut self) {
        while !self.owed.is_empty() && self.has_room() {
            self.batch.samples.extend(self.owed.pop().map(|(key, change)| Sample::IosStarted(key, change)));
        }
    }

    #[cold]
    fn owe(&mut self, key: &IoKey, change: i64) {
        if self.owed.len() < OWED_SERIES || self.owed.contains_key(key) {
            *self.owed.entry(*key).or_default() += change;
        }
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        self.batch.samples.len() < BATCH_SAMPLES || self.link.is_none() || self.hand_over_batch()
    }

    /// Returns whether the batch can take more.
    #[cold]
    fn hand_over_batch(&mut self) -> bool {
        let Some(link) = &self.link else { return true };
        let now_ns = self.batch.now_ns;
        let swapped = retry(link, self.may_wait, || link.batches.swap(&mut self.batch));
        self.batch.now_ns = now_ns;
        swapped
    }

    #[inline(always)]
    fn push(&mut self, sample: Sample) -> bool {
        let has_room = self.has_room();
        if has_room {
            self.batch.samples.push(sample);
        } else {
            self.totals.dropped_samples += 1;
        }
        has_room
    }
}

/// Tries once; or, if it may wait, until it succeeds or the stats side has gone.
fn retry(link: &Link, may_wait: bool, mut attempt: impl FnMut() -> bool) -> bool {
    while !attempt() {
        if !may_wait || link.is_closed() {
            return false;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    true
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.link.iter().for_each(|link| link.close());
    }
}

impl Sink for Recorder {
    #[inline(always)]
    fn message(&mut self, message: &Message) {
        let fet_bps = message.fet_bps();
        self.totals.record(message, fet_bps);
        self.push(Sample::Message(*message, fet_bps));
    }

    fn incident(&mut self, incident: &Incident) {
        self.totals.events.count_incident(incident.kind);
        self.push(Sample::Incident(*incident));
    }

    fn traffic(&mut self, traffic: &Traffic) -> bool {
        self.has_room() && self.push(Sample::Traffic(*traffic))
    }

    fn pause(&mut self, frame: &PauseFrame) {
        self.push(Sample::Pause(*frame));
    }

    fn io_started(&mut self, key: &IoKey) {
        if !self.push(Sample::IosStarted(*key, 1)) {
            self.owe(key, 1);
        }
    }

    fn io(&mut self, io: &Io) {
        if !self.push(Sample::Io(*io)) {
            self.owe(&io.key, -1);
        }
    }

    fn traced_packet(&mut self, traced: &TracedPacket, headers: &[u8]) {
        let headers = &headers[..headers.len().min(MAX_HEADERS)];
        let fits = self.batch.headers.len() + headers.len() <= BATCH_HEADER_BYTES;
        if (fits || self.hand_over_batch()) && self.has_room() {
            let start = self.batch.headers.len();
            self.batch.headers.extend_from_slice(headers);
            self.batch.samples.push(Sample::TracedPacket(*traced, start..start + headers.len()));
        } else {
            self.totals.dropped_samples += 1;
        }
    }
}
