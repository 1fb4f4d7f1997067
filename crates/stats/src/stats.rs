//! All points together. Every sample passes through [`Stats::apply`], and time through [`Stats::advance`].

use rocetap_track::{Io, Tracker};

use crate::findings::Ledger;
use crate::lookahead::{Lookahead, PairPlaces};
use crate::sample::{Batch, Sample};
use crate::storage::{Matched, Matcher};
use crate::{
    Config, Finding, FindingCount, JoinCounts, Observer, PointStats, Recorder, SECOND_NS, Side, Source,
};

/// An inline recorder is emptied once it holds this many samples, so that what they share is fetched once.
const ABSORB_SAMPLES: usize = 1024;
const ABSORB_NS: u64 = SECOND_NS / 10;

pub struct Stats {
    pub(crate) config: Config,
    pub(crate) points: Vec<PointStats>,
    /// Present if there are points on both sides.
    pub(crate) matcher: Option<Matcher>,
    pub(crate) ledger: Ledger,
    pub(crate) finished: bool,
}

impl Stats {
    pub fn new(config: Config) -> Self {
        Self {
            points: (0..config.points.len()).map(|index| PointStats::new(index, &config)).collect(),
            matcher: config.has_both_sides().then(|| Matcher::new(&config)),
            ledger: Ledger::new(&config),
            finished: false,
            config,
        }
    }

    /// Takes the samples of an inline recorder. Call it after each burst, with the time of its last frame.
    #[inline]
    pub fn absorb(
        &mut self,
        recorder: &mut Recorder,
        tracker: &mut Tracker,
        now_ns: u64,
        observer: &mut impl Observer,
    ) {
        recorder.poll(tracker, now_ns);
        if recorder.batch.samples.len() >= ABSORB_SAMPLES
            || now_ns.abs_diff(self.points[recorder.point].now_ns) >= ABSORB_NS
        {
            self.empty(recorder, observer);
        }
    }

    /// Finishes the tracker, and takes all that its inline recorder has left, the totals included.
    pub fn close(&mut self, mut recorder: Recorder, tracker: &mut Tracker, observer: &mut impl Observer) {
        while !tracker.finish(&mut recorder) {
            self.empty(&mut recorder, observer);
        }
        recorder.tally(tracker);
        self.empty(&mut recorder, observer);
        let point = &mut self.points[recorder.point];
        point.totals.take_from(&mut recorder.totals);
        point.totals.occupancy = tracker.occupancy();
        point.closed = true;
    }

    /// Settles what waits for more input. Call it once, after every recorder is closed.
    pub fn finish(&mut self) {
        self.points.iter_mut().for_each(PointStats::finish);
        if let Some(matcher) = &mut self.matcher {
            matcher.finish();
        }
        for point in &mut self.points {
            point.detector.judge(&point.pairs, &mut self.ledger);
        }
        self.finished = true;
    }

    fn empty(&mut self, recorder: &mut Recorder, observer: &mut impl Observer) {
        recorder.batch.show(recorder.point, observer);
        self.apply(recorder.point, &recorder.batch, &mut recorder.places);
        self.advance(recorder.point, recorder.batch.now_ns);
        recorder.batch.clear();
    }

    /// The one place that every sample passes. `places` belongs to the tracker that made the batch.
    pub(crate) fn apply(&mut self, index: usize, batch: &Batch, places: &mut PairPlaces) {
        let mut ahead = Lookahead::new(&batch.samples, &self.points[index], places);
        for sample in &batch.samples {
            let point = &mut self.points[index];
            let guess = ahead.next(point, places);
            match sample {
                Sample::Message(message, fet_bps) => point.message(message, *fet_bps, guess, places),
                Sample::Incident(incident) => point.incident(incident, guess),
                Sample::Traffic(traffic) => point.traffic(traffic, guess, places),
                Sample::Pause(frame) => {
                    point.pauses.frame(frame);
                    point.detector.pause(frame);
                }
                Sample::TracedPacket(traced, _) => point.traced_packet(traced, guess),
                Sample::Goodput { start_ns, end_ns, bytes } => {
                    point.history.goodput(*start_ns, *end_ns, *bytes);
                }
                Sample::IosStarted(key, count) => point.ios.started(key, guess.owner, *count, batch.now_ns),
                Sample::Io(io) => {
                    point.ios.ended(io, guess.owner);
                    let (Some(matcher), Some(side)) = (&mut self.matcher, point.point.side) else {
                        point.detector.lone_io(io, guess.part);
                        continue;
                    };
                    if let Some(matched) = matcher.offer(index, side, io) {
                        self.matched(io, &matched);
                    }
                }
            }
        }
    }

    /// The one place that every I/O seen at both sides passes.
    fn matched(&mut self, io: &Io, matched: &Matched) {
        let point = &mut self.points[matched.compute_point];
        point.ios.matched(matched);
        if let Some(split) = &matched.split {
            point.detector.split_io(io, matched.start_ns, split);
        }
    }

    /// The one place where a point's packet time moves. It can step back, and samples can be older than it
    /// by as long as a message waits for its reply.
    pub(crate) fn advance(&mut self, index: usize, now_ns: u64) {
        let point = &mut self.points[index];
        point.advance(now_ns);
        point.detector.advance(now_ns, &point.pairs, &mut self.ledger);
        if let (Some(matcher), Source::Live) = (&mut self.matcher, self.config.source) {
            matcher.expire(index, now_ns);
        }
    }

    /// Which of a compute-side and a storage-side file to read a burst from next, so that the two
    /// sightings of an I/O come close together whatever the two clocks say. A side whose recorder is
    /// closed is not named while the other is open.
    ///
    /// Read until both files end, then [`Stats::finish`]. Whenever [`Stats::restart_offset_ns`] gives an
    /// offset, start again with it if the files can be read twice.
    pub fn next_side(&self) -> Side {
        let open_at = |side| {
            let open = self.points.iter().filter(|point| point.point.side == Some(side) && !point.closed);
            open.map(|point| point.now_ns).min()
        };
        match (open_at(Side::Compute), open_at(Side::Storage), &self.matcher) {
            (Some(compute_ns), Some(storage_ns), Some(matcher)) => matcher.behind(compute_ns, storage_ns),
            (None, Some(_), _) => Side::Storage,
            _ => Side::Compute,
        }
    }

    /// `Some` once two files turn out to overlap so far from their starts that I/Os were given up before
    /// the overlap was found. A second run with it as [`Config::clock_offset_ns`] matches them all, and
    /// never asks for a third. Without one, the report counts them as unmatched and warns.
    pub fn restart_offset_ns(&self) -> Option<i64> {
        self.matcher.as_ref()?.restart_offset_ns()
    }

    pub fn points(&self) -> &[PointStats] {
        &self.points
    }

    /// The completed I/Os of a point that the other side never showed.
    pub fn join_counts(&self, point: usize) -> JoinCounts {
        JoinCounts { unmatched_ios: self.matcher.as_ref().map_or(0, |matcher| matcher.unmatched(point)) }
    }

    /// One for each kind.
    pub fn finding_counts(&self, point: usize) -> Vec<FindingCount> {
        self.ledger.counts(point, self.finished)
    }

    /// Worst first. Live, those that go on come before those that ended within the idle time.
    pub fn findings(&self) -> Vec<Finding> {
        self.ledger.findings(self.finished)
    }
}
