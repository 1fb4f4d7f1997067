//! What a tracker reports to, and the pace at which it hands over.

mod sink;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rocetap_track::{Memory, Tracker};

use super::digests::Digests;
use super::marks::Marks;
use super::{Deltas, Progress, TotalsDelta};
use crate::handoff::{Channel, Circuit, HAND_OVER_NS, KeyedDigest, ROW_WEIGHT, Records, Rows, Signals};
use crate::join::Outbox;
use crate::{Config, Source, Span};

/// The weight that one poll moves into a hand-over, which bounds the pause between two bursts.
const EFFORT: usize = 64 * ROW_WEIGHT;
/// A file's senders are read this many times over its length so far, so that a fall shows in a fraction of a second.
const SENDER_STEPS: u64 = 8;
const SHORTEST_STEP_NS: u64 = 2_000_000;
/// So many of the tracker's steps are worth waking a thread for, and leave few records waiting.
const FINISHING_STEPS: usize = 16;

/// Sums up one tracker's events until the statistics side takes them.
pub struct Recorder {
    point: usize,
    deltas: Deltas,
    records: Records,
    rows: Box<Rows>,
    /// Without a channel: those from before each leap in time, oldest first.
    earlier_rows: Vec<Rows>,
    /// Present while `rows` are being filled.
    progress: Option<Progress>,
    /// `None` when the statistics side runs in the same thread.
    channel: Option<Arc<Channel>>,
    /// Without a channel they are its own, and it remembers what it last took from the point's.
    signals: Arc<Signals>,
    was_pausing: bool,
    may_wait: bool,
    is_finished: bool,
    marks: Marks,
    /// Every message crosses, to be shown or itemised.
    sends_messages: bool,
    is_itemised: bool,
    /// A history takes headers.
    is_chronicled: bool,
    /// Every I/O crosses, to be shown or joined.
    sends_ios: bool,
    /// Present if points are compared.
    digests: Option<Box<Digests>>,
    /// Where its I/Os and digests go, if other threads join them.
    outbox: Option<Outbox>,
    now_ns: u64,
    first_ns: Option<u64>,
    handed_over_ns: u64,
    /// When a young file's senders are next due, ahead of the other tables.
    senders_due_ns: Option<u64>,
}

/// What a recorder has ready for the statistics side in its own thread.
pub(crate) struct Ready<'a> {
    pub records: &'a mut Records,
    pub totals: &'a mut TotalsDelta,
    pub rows: &'a mut Rows,
}

impl Recorder {
    pub(crate) fn new(
        config: &Config,
        point: usize,
        deltas: Deltas,
        memory: Memory,
        signals: Arc<Signals>,
        channel: Option<Arc<Channel>>,
    ) -> Self {
        Self {
            point,
            deltas,
            records: Records::new(memory),
            rows: Box::new(Rows::new(memory)),
            earlier_rows: Vec::new(),
            progress: None,
            channel,
            signals,
            was_pausing: false,
            may_wait: config.source == Source::File,
            is_finished: false,
            marks: Marks::new(config, point),
            sends_messages: config.shows_all || config.is_itemised(),
            is_itemised: config.is_itemised(),
            is_chronicled: false,
            sends_ios: config.shows_all
                || config.is_itemised()
                || config.matches_ios(point) && config.join_shards == 0,
            digests: config.has_hops().then(|| Box::new(Digests::new(memory, config.seed))),
            outbox: None,
            now_ns: 0,
            first_ns: None,
            handed_over_ns: 0,
            senders_due_ns: None,
        }
    }

    /// Call it after each burst and each empty poll, with the time on the packets' clock. Ten times a second of
    /// that time it begins a hand-over, which the next polls fill bit by bit. Otherwise it only compares numbers.
    #[inline]
    pub fn poll(&mut self, tracker: &mut Tracker, now_ns: u64) {
        if self.reach(tracker, now_ns) || self.progress.is_some() {
            self.hand_over(tracker, if self.may_wait { usize::MAX } else { EFFORT });
        }
    }

    /// Hands over at once as much as there is room for, as when a source stalls and its clock with it. Returns
    /// whether that was all.
    pub fn flush(&mut self, tracker: &mut Tracker) -> bool {
        if self.progress.is_some() {
            self.hand_over(tracker, usize::MAX);
        }
        let has_begun = self.begin(tracker) && self.progress.is_some();
        if self.progress.is_some() {
            self.hand_over(tracker, usize::MAX);
        }
        has_begun && self.deltas.is_empty()
    }

    /// Finishes the tracker and hands everything over, waiting for room. The [`crate::Merger`] must go on
    /// polling meanwhile, in another thread.
    pub fn close(mut self, tracker: &mut Tracker) {
        self.may_wait = true;
        while self.is_heard()
            && let Some(now_ns) = tracker.drain(&mut self)
        {
            self.poll(tracker, now_ns);
        }
        while !tracker.finish(&mut self) && self.is_heard() {
            if self.deltas.is_crowded() {
                self.flush(tracker);
            }
        }
        self.finish();
        while !self.flush(tracker) && self.is_heard() {}
    }

    /// Says that frames go by unseen just now, as between two time slices. They are on no hop.
    pub fn note_unwatched(&mut self) {
        let span = Span::at(self.now_ns);
        self.outbox.iter_mut().for_each(|outbox| outbox.note_gap(span));
    }

    /// Nothing more will be tracked.
    pub(crate) fn finish(&mut self) {
        self.deltas.finish();
        self.close_digests(usize::MAX);
    }

    #[inline(never)]
    fn close_digests(&mut self, count: usize) {
        for _ in 0..count {
            let Some(digest) = self.digests.as_mut().and_then(|digests| digests.close_oldest()) else {
                return;
            };
            self.send_digest(&digest);
        }
    }

    #[inline(never)]
    fn send_digest(&mut self, digest: &KeyedDigest) {
        let is_sent = match &mut self.outbox {
            Some(outbox) => outbox.send_digest(digest),
            None => (!self.records.is_full() || self.send_records())
                .then(|| self.records.digests.push(*digest))
                .is_some(),
        };
        self.deltas.totals.losses.uncompared_packets += if is_sent { 0 } else { digest.1.packets() };
    }

    fn is_heard(&self) -> bool {
        self.channel.as_ref().is_some_and(|channel| !channel.is_closed())
    }

    /// For the statistics side in the same thread: settles a bounded share of what the tracker has open at the end
    /// of the input. Returns whether that was all.
    pub fn finish_some(&mut self, tracker: &mut Tracker) -> bool {
        self.is_finished = self.is_finished || (0..FINISHING_STEPS).any(|_| tracker.finish(self));
        self.is_finished
    }

    /// Moves its time on, after a burst. Returns whether a hand-over is due.
    #[inline(always)]
    pub fn reach(&mut self, tracker: &mut Tracker, now_ns: u64) -> bool {
        let now_ns = tracker.tracked_ns(now_ns);
        self.now_ns = now_ns;
        self.first_ns.get_or_insert(now_ns);
        if let Some(digests) = &mut self.digests {
            let due = digests.due(now_ns);
            self.close_digests(due);
        }
        self.is_time() || self.deltas.is_crowded() || self.are_senders_due()
    }

    #[inline(always)]
    fn are_senders_due(&self) -> bool {
        self.senders_due_ns.is_some_and(|due_ns| self.now_ns >= due_ns)
    }

    #[inline(always)]
    fn is_time(&self) -> bool {
        self.now_ns.abs_diff(self.handed_over_ns) >= HAND_OVER_NS
    }

    /// The tables that cannot wait for their time.
    fn early_tables(&mut self) -> Option<Progress> {
        if self.deltas.is_crowded() {
            return Some(Progress::CROWDED_TABLES);
        }
        self.are_senders_due().then(|| {
            self.deltas.apply_waiting();
            self.pace_senders();
            Progress::SENDERS
        })
    }

    fn pace_senders(&mut self) {
        let step_ns =
            (self.now_ns.abs_diff(self.first_ns.unwrap_or(self.now_ns)) / SENDER_STEPS).max(SHORTEST_STEP_NS);
        let is_young = self.may_wait && step_ns < HAND_OVER_NS;
        self.senders_due_ns = self.now_ns.checked_add(step_ns).filter(|_| is_young);
    }

    /// Brings the totals up to date.
    fn sum_up(&mut self, tracker: &mut Tracker) {
        self.handed_over_ns = self.now_ns;
        self.pace_senders();
        self.deltas.apply_waiting();
        self.deltas.age(self.now_ns);
        self.count(tracker.take_tally());
        (self.deltas.totals.now_ns, self.deltas.totals.occupancy) = (self.now_ns, tracker.occupancy());
    }

    /// Hands over all but the rows, and starts on those. Returns whether all that found room.
    fn begin(&mut self, tracker: &mut Tracker) -> bool {
        self.sum_up(tracker);
        let has_sent_ios = self.outbox.as_mut().is_none_or(Outbox::flush);
        let has_sent_records = self.records.len() == 0 || self.send_records();
        let Some(channel) = &self.channel else { return false };
        let has_sent_totals =
            has_room(channel, &channel.totals, self.may_wait) && channel.totals.swap(&mut self.deltas.totals);
        self.progress = has_room(channel, &channel.rows, self.may_wait).then_some(Progress::ALL_TABLES);
        has_sent_ios && has_sent_records && has_sent_totals
    }

    #[inline(never)]
    fn hand_over(&mut self, tracker: &mut Tracker, effort: usize) {
        if self.progress.is_none() && self.is_time() {
            self.begin(tracker);
        }
        let early = if self.progress.is_none() { self.early_tables() } else { None };
        let Some(channel) = &self.channel else { return };
        if early.is_some() && has_room(channel, &channel.rows, self.may_wait) {
            self.progress = early;
        }
        if let Some(progress) = &mut self.progress
            && self.deltas.fill(&mut self.rows, progress, self.now_ns, effort)
        {
            // No one else takes spares, so the one that was there at the start still is.
            channel.rows.swap(&mut self.rows);
            self.progress = None;
        }
    }

    pub(crate) fn with_outbox(mut self, outbox: Option<Outbox>) -> Self {
        self.outbox = outbox;
        self
    }

    pub(crate) fn chronicled(mut self, is_chronicled: bool) -> Self {
        self.is_chronicled = is_chronicled;
        self
    }

    pub(crate) fn point(&self) -> usize {
        self.point
    }

    /// For the statistics side in the same thread: the records, once they are worth a call.
    #[inline(always)]
    pub(crate) fn full_records(&mut self) -> Option<&mut Records> {
        Some(&mut self.records).filter(|records| records.len() >= Records::LEN)
    }

    /// For the statistics side in the same thread: one hand-over.
    pub(crate) fn ready(&mut self, tracker: &mut Tracker) -> Ready<'_> {
        let early = if self.is_time() { None } else { self.early_tables() };
        let mut progress = early.unwrap_or_else(|| {
            self.sum_up(tracker);
            Progress::ALL_TABLES
        });
        self.deltas.fill(&mut self.rows, &mut progress, self.now_ns, usize::MAX);
        Ready { records: &mut self.records, totals: &mut self.deltas.totals, rows: &mut self.rows }
    }

    pub(crate) fn earlier_rows(&mut self) -> &mut Vec<Rows> {
        &mut self.earlier_rows
    }

    /// Brings its own signals and the point's into step.
    #[inline(always)]
    pub(crate) fn share_signals(&mut self, of_point: &Signals) {
        let has_begun = self.signals.is_pausing.load(Relaxed) && !self.was_pausing;
        self.was_pausing = has_begun || of_point.is_pausing.load(Relaxed);
        of_point.is_pausing.store(self.was_pausing, Relaxed);
        self.signals.is_pausing.store(self.was_pausing, Relaxed);
    }

    pub(crate) fn deltas(&mut self) -> &mut Deltas {
        &mut self.deltas
    }

    /// Returns whether `records` can take more.
    #[cold]
    fn send_records(&mut self) -> bool {
        self.channel.as_ref().is_none_or(|channel| {
            has_room(channel, &channel.records, self.may_wait) && channel.records.swap(&mut self.records)
        })
    }
}

/// Looks once; or, if it may wait, until there is a spare buffer or the statistics side has gone.
fn has_room<T>(channel: &Channel, circuit: &Circuit<T>, may_wait: bool) -> bool {
    while !circuit.has_spare() {
        if !may_wait || channel.is_closed() {
            return false;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    true
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.channel.iter().for_each(|channel| channel.close());
    }
}
