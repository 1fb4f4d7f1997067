//! All points together: where every hand-over is merged, and where each point's windows end.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rocetap_track::{Memory, Tracker};

use crate::distribution::sketch::Scratch;
use crate::handoff::{Channel, Record, Records, Rows, Signals};
use crate::join::{Join, JoinSummary, Matches};
use crate::over_time::{Chronicle, Lens};
use crate::tables::HopSums;
use crate::worker::{Deltas, TotalsDelta};
use crate::{
    Alignment, Breakdown, Config, HopDelta, JoinCounts, Judge, Observer, PointStats, Recorder, SECOND_NS,
    Snapshot, Source, Span, Update, Window,
};

/// What merging keeps of a point beside its tables.
#[derive(Default)]
struct Intake {
    signals: Arc<Signals>,
    /// How far its packets have been read.
    read_ns: u64,
    /// `None` until time first moves.
    window_start_ns: Option<u64>,
    is_closed: bool,
    /// Those that have yet to be closed.
    recorders: Cell<usize>,
}

pub struct Stats<J> {
    config: Config,
    points: Vec<PointStats>,
    intakes: Vec<Intake>,
    /// Present if there are points to compare, and no shards to join them.
    join: Option<Join>,
    joined_rows: Rows,
    /// The latest from each shard.
    shard_summaries: Vec<Option<JoinSummary>>,
    pub(crate) judge: J,
    lens: Option<Lens>,
    chronicle: Option<Chronicle>,
    /// When the latest I/O that was matched began.
    matched_second: u64,
    scratch: Scratch,
    is_finished: bool,
}

impl<J: Judge> Stats<J> {
    pub fn new(config: Config, judge: J) -> Self {
        Self {
            points: (0..config.points.len()).map(|index| PointStats::new(index, &config)).collect(),
            intakes: config.points.iter().map(|_| Intake::default()).collect(),
            join: ((config.has_hops() || config.has_both_sides()) && config.join_shards == 0)
                .then(|| Join::new(&config)),
            joined_rows: Rows::new(Memory::Growing),
            shard_summaries: vec![None; config.join_shards],
            judge,
            lens: config.is_itemised().then(|| Lens::new(&config)),
            chronicle: None,
            matched_second: 0,
            scratch: Scratch::default(),
            is_finished: false,
            config,
        }
    }

    /// A recorder for this tracker of `point`, which [`Stats::absorb`] empties. It grows as needed, and shares
    /// nothing with others between those calls.
    pub fn recorder(&self, point: usize, tracker: &Tracker) -> Recorder {
        self.intakes[point].recorders.update(|open| open + 1);
        self.recorder_with(point, tracker, Memory::Growing, None)
    }

    pub(crate) fn recorder_with(
        &self,
        point: usize,
        tracker: &Tracker,
        memory: Memory,
        channel: Option<Arc<Channel>>,
    ) -> Recorder {
        let pair_numbers = 2 * tracker.occupancy().host_pair_capacity.max(1) as usize;
        let signals = if channel.is_some() { self.intakes[point].signals.clone() } else { Arc::default() };
        let deltas = Deltas::new(&self.config, point, pair_numbers, memory, signals.clone());
        Recorder::new(&self.config, point, deltas, memory, signals, channel)
            .chronicled(self.chronicle.is_some())
    }

    pub(crate) fn set_chronicle(&mut self, send: Box<dyn FnMut(Update) + Send>) {
        self.chronicle = Some(Chronicle::new(self.points.len(), send));
    }

    /// Call it after each burst, with the time of its last frame.
    #[inline]
    pub fn absorb(
        &mut self,
        recorder: &mut Recorder,
        tracker: &mut Tracker,
        now_ns: u64,
        observer: &mut impl Observer,
    ) {
        let point = recorder.point();
        if recorder.reach(tracker, now_ns) {
            // Nothing reads a file's totals before its end.
            self.take_ready(recorder, tracker, self.config.source == Source::Live, observer);
        } else if let Some(records) = recorder.full_records() {
            self.take_records(point, records, observer);
            self.intakes[point].read_ns = tracker.tracked_ns(now_ns);
            self.move_join(point);
        }
        recorder.share_signals(&self.intakes[point].signals);
    }

    /// With several recorders for one point, call it before they are absorbed. It takes what they hold from before
    /// leaps in time, in the order of that time.
    #[inline]
    pub fn absorb_earlier<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a mut Recorder, &'a mut Tracker)>,
        now_ns: u64,
    ) {
        let mut earlier = Vec::new();
        for (recorder, tracker) in all {
            tracker.idle(now_ns, recorder);
            let point = recorder.point();
            earlier.extend(recorder.earlier_rows().drain(..).map(|rows| (point, rows)));
        }
        earlier.sort_by_key(|(_, rows)| rows.earliest_ns());
        earlier.iter_mut().for_each(|(point, rows)| self.take_rows(*point, rows));
    }

    /// Takes the recorder's records, if it has many.
    pub fn show_records(&mut self, recorder: &mut Recorder, observer: &mut impl Observer) {
        let point = recorder.point();
        if let Some(records) = recorder.full_records() {
            self.take_records(point, records, observer);
        }
    }

    /// Finishes the tracker, and takes all that its recorder has left.
    pub fn close(&mut self, mut recorder: Recorder, tracker: &mut Tracker, observer: &mut impl Observer) {
        let point = recorder.point();
        while let Some(now_ns) = tracker.drain(&mut recorder) {
            self.absorb(&mut recorder, tracker, now_ns, observer);
        }
        while !recorder.finish_some(tracker) {
            self.show_records(&mut recorder, observer);
        }
        recorder.finish();
        while !recorder.deltas().is_empty() {
            self.take_ready(&mut recorder, tracker, false, observer);
        }
        self.take_ready(&mut recorder, tracker, true, observer);
        self.intakes[point].recorders.update(|open| open.saturating_sub(1));
        if self.intakes[point].recorders.get() == 0 {
            self.end_point(point, observer);
        }
    }

    /// All that the point saw has been merged.
    pub(crate) fn end_point(&mut self, point: usize, observer: &mut impl Observer) {
        if !std::mem::replace(&mut self.intakes[point].is_closed, true) {
            self.join.iter_mut().for_each(|join| join.clocks.end(point));
            self.settle_join();
            self.join.iter_mut().for_each(|join| join.show(observer));
        }
    }

    /// Settles what waits for more input. Call it once, after every recorder is closed.
    pub fn finish(&mut self) {
        (0..self.points.len()).for_each(|point| self.end_point(point, &mut ()));
        self.take_all_joined();
        for point in 0..self.points.len() {
            self.end_window(point, Window { end_ns: self.intakes[point].read_ns, elapsed_ns: 0 });
        }
        self.lens.iter_mut().for_each(|lens| lens.finish(&self.points));
        self.is_finished = true;
    }

    #[inline(never)]
    fn take_ready(
        &mut self,
        recorder: &mut Recorder,
        tracker: &mut Tracker,
        with_totals: bool,
        observer: &mut impl Observer,
    ) {
        let (point, mut earlier) = (recorder.point(), std::mem::take(recorder.earlier_rows()));
        earlier.iter_mut().for_each(|rows| self.take_rows(point, rows));
        let ready = recorder.ready(tracker);
        self.take_records(point, ready.records, observer);
        self.cover(point, ready.totals);
        if with_totals {
            self.take_totals(point, ready.totals);
        }
        self.take_rows(point, ready.rows);
    }

    pub(crate) fn take_records(&mut self, point: usize, records: &mut Records, observer: &mut impl Observer) {
        records.show(point, &self.config, observer);
        self.chronicle.iter_mut().for_each(|chronicle| chronicle.records(point, records));
        for record in &records.list {
            self.points[point].trace(record);
            self.lens.iter_mut().for_each(|lens| lens.take(point, record));
            if let (Record::Io(io), Some(join)) = (record, &mut self.join)
                && self.config.matches_ios(point)
            {
                join.offer_io(point, io);
            }
        }
        self.take_matched();
        if let Some(join) = &mut self.join {
            join.offer_digests(point, &records.digests);
            join.show(observer);
        }
        records.clear();
    }

    fn take_matched(&mut self) {
        for matched in self.join.as_mut().map(Join::take_matched).unwrap_or_default() {
            self.lens.iter_mut().for_each(|lens| lens.matched(&matched));
            // One file can be read far ahead of the other, so a history cannot go by when matches are handed over.
            let second = matched.io.start_ns / SECOND_NS;
            if self.chronicle.is_some() && std::mem::replace(&mut self.matched_second, second) != second {
                self.take_all_joined();
            }
            self.join.iter_mut().for_each(|join| join.add(&matched));
        }
    }

    /// Tells the join how far the point has been read.
    fn move_join(&mut self, point: usize) {
        if let Some(join) = &mut self.join {
            join.clocks.reach((point, self.intakes[point].read_ns));
            self.settle_join();
        }
    }

    fn settle_join(&mut self) {
        let Some(join) = &mut self.join else { return };
        join.settle(usize::MAX);
        join.take_hops().iter().for_each(|hop| self.take_hop(hop));
        self.take_matched();
    }

    fn take_hop(&mut self, hop: &HopDelta) {
        let sums = HopSums::of(&self.config.points[hop.to].name, hop);
        self.points[hop.from].add_hops(&sums);
        self.judge.observe_hop(hop);
        let time_ns = Some(hop.span.end_ns).filter(|&ns| ns > 0).unwrap_or(self.intakes[hop.from].read_ns);
        self.chronicle.iter_mut().for_each(|chronicle| chronicle.hops(hop.from, time_ns, sums.clone()));
    }

    /// Frames that are not RoCE also show when a point was capturing.
    fn cover(&mut self, point: usize, totals: &TotalsDelta) {
        if let (Some(join), Some((start_ns, end_ns))) = (&mut self.join, totals.tally.span_ns) {
            join.clocks.cover(point, Span { start_ns, end_ns });
        }
    }

    pub(crate) fn take_totals(&mut self, point: usize, totals: &mut TotalsDelta) {
        self.cover(point, totals);
        let sums = self.points[point].take_totals(totals);
        let joined = self.chronicle.as_ref().and_then(|_| self.join_summary());
        if let Some(chronicle) = &mut self.chronicle {
            let join = JoinCounts { unmatched_ios: joined.map_or(0, |joined| joined.ios.unmatched[point]) };
            chronicle.sums(point, totals.now_ns, sums, &self.points[point], join);
        }
    }

    fn merge(&mut self, point: usize, rows: &mut Rows, moves_time: bool) {
        let stats = &mut self.points[point];
        stats.merge(rows, &mut self.scratch);
        self.judge.observe(point, &rows.symptoms, stats);
        self.chronicle.iter_mut().for_each(|chronicle| chronicle.rows(point, rows, stats, moves_time));
        rows.clear();
    }

    fn join_summary(&self) -> Option<JoinSummary> {
        let of_shards = self.shard_summaries.iter().flatten().cloned();
        of_shards.chain(self.join.as_ref().map(Join::summary)).reduce(JoinSummary::plus)
    }

    /// Also moves the point's packet time to that of the rows. It can step back, and rows can be older than it by
    /// as long as a message waits for its reply.
    pub(crate) fn take_rows(&mut self, point: usize, rows: &mut Rows) {
        if let Some(since_ns) = rows.since_ns {
            self.move_time(point, since_ns);
        }
        self.merge(point, rows, true);
        self.move_time(point, rows.now_ns);
    }

    fn move_time(&mut self, point: usize, now_ns: u64) {
        // A recorder that has not been polled yet knows no time.
        if now_ns == 0 {
            return;
        }
        self.intakes[point].read_ns = now_ns;
        self.intakes[point].signals.now_ns.store(now_ns, Relaxed);
        self.move_join(point);
        self.take_joined(point);
        self.points[point].advance(now_ns);
        let (intake, window_ns) = (&mut self.intakes[point], self.config.source.window_ns());
        let start_ns = *intake.window_start_ns.get_or_insert(now_ns);
        if now_ns.abs_diff(start_ns) >= window_ns {
            intake.window_start_ns = Some(now_ns);
            let elapsed_ns = now_ns.saturating_sub(start_ns).max(window_ns);
            self.end_window(point, Window { end_ns: now_ns, elapsed_ns });
        }
    }

    pub(crate) fn take_all_joined(&mut self) {
        (0..self.points.len()).for_each(|point| while self.take_joined(point) {});
    }

    /// Merges one hand-over of the I/Os that were matched for a point. Returns whether there was any.
    fn take_joined(&mut self, point: usize) -> bool {
        let Some(join) = self.join.as_mut().filter(|join| join.has_news(point)) else { return false };
        let mut rows = std::mem::replace(&mut self.joined_rows, Rows::new(Memory::Growing));
        self.points[point].add_losses(&join.hand_over(point, self.intakes[point].read_ns, &mut rows));
        self.merge(point, &mut rows, false);
        self.joined_rows = rows;
        true
    }

    pub(crate) fn take_matches(&mut self, shard: usize, matches: &mut Matches) {
        let Matches { point, rows, losses, hops, summary } = matches;
        hops.drain(..).for_each(|hop| self.take_hop(&hop));
        self.points[*point].add_losses(losses);
        self.merge(*point, rows, false);
        self.shard_summaries[shard] = Some(summary.clone());
    }

    pub(crate) fn signals(&self) -> impl Iterator<Item = Arc<Signals>> {
        self.intakes.iter().map(|intake| intake.signals.clone())
    }

    fn end_window(&mut self, point: usize, window: Window) {
        let clocks = self.alignment();
        self.judge.end_window(point, window, &self.points, &clocks);
        self.intakes[point].signals.is_pausing.store(false, Relaxed);
    }

    pub(crate) fn forget_watched(&mut self) {
        for (point, intake) in self.points.iter_mut().zip(&self.intakes) {
            intake.signals.watch_list.store(point.forget_watched(), Relaxed);
        }
    }

    /// Whose file to read a burst from next, so that a packet shows at all points close together whatever their
    /// clocks say. `None` once every recorder is closed: call [`Stats::finish`] then.
    pub fn next_point(&self) -> Option<usize> {
        match &self.join {
            Some(join) => join.clocks.last(),
            None => self.intakes.iter().position(|intake| !intake.is_closed),
        }
    }

    /// Whether two files have turned out to overlap so far from their starts that some of what both show was given
    /// up. Another reading, with [`Stats::alignment`] in its [`Config`], matches it all. That is asked for fewer
    /// times than there are points. Without it, the report warns.
    pub fn must_restart(&self) -> bool {
        self.join.as_ref().is_some_and(|join| join.clocks.found_overlap_late)
    }

    pub fn alignment(&self) -> Alignment {
        self.join_summary().map(|joined| joined.alignment).unwrap_or_default()
    }

    /// By point. There are none without [`Config::has_breakdown`].
    pub fn breakdowns(&self) -> &[Breakdown] {
        self.lens.as_ref().map_or(&[], |lens| &lens.breakdowns)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn judge(&self) -> &J {
        &self.judge
    }

    /// What has been merged so far. It shares the tables' rows, so a million pairs cost it a few thousand pointers.
    pub fn snapshot(&self) -> Snapshot {
        let joined = self.join_summary();
        let point = |(index, point): (usize, &PointStats)| {
            let unmatched_ios = joined.as_ref().map_or(0, |joined| joined.ios.unmatched[index]);
            point.with_outside_counts(unmatched_ios, self.judge.unattributed(index))
        };
        let points = self.points.iter().enumerate().map(point).collect();
        let whole = Snapshot::new(points, joined, self.is_finished);
        match self.lens.as_ref().and_then(Lens::points) {
            Some(selected) => whole.narrowed_to(selected),
            None => whole,
        }
    }
}
