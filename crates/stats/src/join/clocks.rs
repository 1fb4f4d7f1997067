//! How the points' clocks stand to each other, and how far each point has come.
//!
//! Nothing is matched by time. But whatever two points both saw gives their offset, by which files are read in step,
//! and which says when a point has had its chance to show a packet. Until then their starts are taken to coincide,
//! and an evenly thinned set of landmarks finds the overlap however far in it begins.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;

use super::leaps::{LEAP_NS, Leaps};
use crate::{Config, SECOND_NS, Source, Span};

const MAX_LANDMARKS: usize = 1 << 16;
/// So long, files wait for a point that has shown nothing in common with the others.
const SEARCH_NS: u64 = 30 * SECOND_NS;

/// Each point's clock, as far as it is known against the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Alignment(Vec<Offset>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Offset {
    /// The first of the points whose clocks are known against this one.
    group: usize,
    /// Of a common time. `None` until the point's time moves.
    ahead_ns: Option<i64>,
}

impl Alignment {
    /// How far one point's clock is ahead of another's, if they have seen anything in common.
    pub fn ahead_ns(&self, point: usize, of: usize) -> Option<i64> {
        let (own, other) = (self.0.get(point)?, self.0.get(of)?);
        (own.group == other.group)
            .then(|| own.ahead_ns.unwrap_or(0).wrapping_sub(other.ahead_ns.unwrap_or(0)))
    }

    /// A stretch of one point's time on another's clock.
    pub fn convert(&self, span: Span, from: usize, to: usize) -> Option<Span> {
        let ahead_ns = self.ahead_ns(to, from)?;
        let [start_ns, end_ns] = [span.start_ns, span.end_ns].map(|ns| ns.saturating_add_signed(ahead_ns));
        Some(Span { start_ns, end_ns })
    }

    pub fn is_whole(&self) -> bool {
        self.0.iter().all(|offset| offset.group == 0)
    }

    /// Adds what another shard knows.
    pub(crate) fn learn(&mut self, other: &Self) {
        for (point, Offset { group, .. }) in other.0.iter().enumerate() {
            if let (None, Some(ahead_ns)) = (self.ahead_ns(point, *group), other.ahead_ns(point, *group)) {
                self.set((*group, 0), (point, ahead_ns as u64));
            }
        }
    }

    fn common_ns(&self, (point, time_ns): Instant) -> i64 {
        (time_ns as i64).wrapping_sub(self.0[point].ahead_ns.unwrap_or(0))
    }

    /// Makes two instants the same. If that joins two groups, it gives how far one of them had to move.
    fn set(&mut self, one: Instant, other: Instant) -> Option<u64> {
        let rank = |(point, _): Instant| (self.0[point].group, point);
        let (fixed, moved) = if rank(one) < rank(other) { (one, other) } else { (other, one) };
        self.0[fixed.0].ahead_ns.get_or_insert(fixed.1 as i64);
        let shift_ns = self.common_ns(moved).wrapping_sub(self.common_ns(fixed));
        let [into, group] = [fixed.0, moved.0].map(|point| self.0[point].group);
        for (point, offset) in self.0.iter_mut().enumerate() {
            if point == moved.0 || offset.group == group && group != into {
                *offset = Offset {
                    group: into,
                    ahead_ns: Some(offset.ahead_ns.unwrap_or(0).wrapping_add(shift_ns)),
                };
            }
        }
        (group != into).then_some(shift_ns.unsigned_abs())
    }
}

/// A point, and a time on its clock.
pub(crate) type Instant = (usize, u64);

#[derive(Clone, Copy, Default)]
struct Progress {
    now_ns: Option<u64>,
    /// Its first and last frame so far.
    frames: Span,
    has_ended: bool,
    /// It has handed over its digests since its time last moved.
    is_flushed: bool,
}

pub(crate) struct Clocks {
    pub alignment: Alignment,
    points: Vec<Progress>,
    /// By point. Live there are none, since no point waits for another's time.
    leaps: Vec<Leaps>,
    is_live: bool,
    /// Of the things whose digest is a multiple of `landmark_spacing`.
    landmarks: HashMap<u64, Instant, FixedState>,
    landmark_spacing: u64,
    /// Something has been given up that two points may have shown, if their clocks are further off than this.
    slack_ns: u64,
    pub found_overlap_late: bool,
}

impl Clocks {
    pub fn new(config: &Config) -> Self {
        let unknown =
            || Alignment((0..config.points.len()).map(|group| Offset { group, ahead_ns: None }).collect());
        Self {
            alignment: config.alignment.clone().unwrap_or_else(unknown),
            points: vec![Progress::default(); config.points.len()],
            leaps: config.points.iter().map(|_| Leaps::default()).collect(),
            is_live: config.source == Source::Live,
            landmarks: HashMap::default(),
            landmark_spacing: 1,
            slack_ns: u64::MAX,
            found_overlap_late: false,
        }
    }

    pub fn start(&mut self, (point, time_ns): Instant) {
        self.alignment.0[point].ahead_ns.get_or_insert(time_ns as i64);
    }

    pub fn reach(&mut self, now: Instant) {
        self.start(now);
        let progress = &mut self.points[now.0];
        // A burst with several gaps moves the time across the first before the digests from ahead of it come.
        let is_early = !std::mem::take(&mut progress.is_flushed)
            && progress.now_ns.is_some_and(|before_ns| now.1.saturating_sub(before_ns) > LEAP_NS);
        if self.is_live || !is_early {
            progress.now_ns = Some(now.1);
        }
        if !self.is_live {
            self.leaps[now.0].reach(now.1);
            self.challenge_leaps(now.0);
        }
    }

    /// Has the gaps looked into in which one point had traffic, or its own in which others had.
    fn challenge_leaps(&mut self, point: usize) {
        for [silent, busy] in (0..self.leaps.len()).flat_map(|other| [[point, other], [other, point]]) {
            if silent != busy
                && let Some(gap) =
                    self.leaps[silent].unchallenged().and_then(|gap| self.convert(gap, silent, busy))
                && self.leaps[busy].may_have_had_traffic(gap)
            {
                self.leaps[silent].challenge();
            }
        }
    }

    pub fn note_hand_over(&mut self, point: usize) {
        self.points[point].is_flushed = true;
    }

    /// When a digest's last packet crossed. One that spans a gap may be too long to say.
    pub fn end_of(&self, point: usize, Span { start_ns, end_ns }: Span) -> u64 {
        let is_cut = end_ns - start_ns >= u32::MAX.into();
        if is_cut { end_ns.max(self.leaps[point].highest_ns) } else { end_ns }
    }

    pub fn note_packet(&mut self, (point, time_ns): Instant) {
        self.leaps[point].note_packet(time_ns);
    }

    /// Whether the point's clock may have stepped. Any packet that it has in common with the other will tell.
    pub fn is_in_doubt(&self, point: usize, other: usize) -> bool {
        self.leaps[point].is_in_doubt(other)
    }

    fn convert_time(&self, (from, time_ns): Instant, to: usize) -> Option<u64> {
        let ahead_ns = self.alignment.ahead_ns(to, from)?;
        Some(self.leaps[to].as_stamped(self.leaps[from].after_steps(time_ns).saturating_add_signed(ahead_ns)))
    }

    /// As [`Alignment::convert`], but right on both sides of a clock's step.
    pub fn convert(&self, span: Span, from: usize, to: usize) -> Option<Span> {
        let [start_ns, end_ns] = [span.start_ns, span.end_ns].map(|ns| self.convert_time((from, ns), to));
        Some(Span { start_ns: start_ns?, end_ns: end_ns? })
    }

    pub fn cover(&mut self, point: usize, frames: Span) {
        self.points[point].frames.cover(frames);
    }

    pub fn end(&mut self, point: usize) {
        self.points[point].has_ended = true;
    }

    pub fn have_ended(&self) -> bool {
        self.points.iter().all(|point| point.has_ended)
    }

    /// When a point was capturing, on its own clock.
    pub fn watched(&self, point: usize) -> Span {
        let Progress { frames, has_ended, .. } = self.points[point];
        Span { end_ns: if has_ended { frames.end_ns } else { u64::MAX }, ..frames }
    }

    fn look_for_step(&mut self, (point, time_ns): Instant, (other, other_ns): Instant) {
        let (ahead_ns, other_ns) =
            (self.alignment.ahead_ns(point, other), self.leaps[other].after_steps(other_ns));
        let leaps = &mut self.leaps[point];
        leaps.note_time(time_ns);
        leaps.note_match(time_ns, other);
        let late_ns = ahead_ns
            .map_or(0, |ns| leaps.after_steps(time_ns).saturating_sub(other_ns.saturating_add_signed(ns)));
        if late_ns > LEAP_NS / 2
            && let Some(ahead_ns) = &mut self.alignment.0[point].ahead_ns
        {
            *ahead_ns = ahead_ns.wrapping_add_unsigned(leaps.take_for_step(time_ns, late_ns));
        }
    }

    /// Both points saw one thing then.
    pub fn align(&mut self, one: Instant, other: Instant) {
        if !self.is_live {
            self.look_for_step(one, other);
            self.look_for_step(other, one);
        }
        let [one, other] = [one, other].map(|(point, ns)| (point, self.leaps[point].after_steps(ns)));
        if let Some(shift_ns) = self.alignment.set(one, other) {
            self.found_overlap_late |= !self.is_live && shift_ns > self.slack_ns;
        }
    }

    pub fn is_searching(&self) -> bool {
        !self.is_live && !self.alignment.is_whole()
    }

    /// A point has seen something that others may see too, once each.
    pub fn sight(&mut self, name: impl Hash, when: Instant) {
        // Unseeded, so that the same files always give the same result.
        let digest = FixedState::default().hash_one(name);
        if !digest.is_multiple_of(self.landmark_spacing) {
            return;
        }
        match self.landmarks.insert(digest, when) {
            Some(other) if self.alignment.ahead_ns(other.0, when.0).is_none() => self.align(other, when),
            _ if self.landmarks.len() > MAX_LANDMARKS => {
                self.landmark_spacing = self.landmark_spacing.saturating_mul(2);
                self.landmarks.retain(|digest, _| digest.is_multiple_of(self.landmark_spacing));
            }
            _ => {}
        }
    }

    /// Something has waited so long for the other points, and waits no more.
    pub fn note_given_up(&mut self, waited_ns: u64) {
        self.slack_ns = self.slack_ns.min(waited_ns);
    }

    fn now_ns(&self, point: usize) -> Option<u64> {
        let leaps = &self.leaps[point];
        self.points[point].now_ns.map(|ns| leaps.after_steps(ns.min(leaps.held_ns().unwrap_or(ns))))
    }

    /// The instant, unless it lies beyond a gap that the others have yet to be read through.
    pub fn at_most_now(&self, (point, time_ns): Instant) -> Instant {
        let last = self.last().filter(|_| !self.is_live);
        let now_ns = last.and_then(|last| self.convert_time((last, self.now_ns(last)?), point));
        (point, now_ns.filter(|&now_ns| time_ns.saturating_sub(now_ns) > LEAP_NS).unwrap_or(time_ns))
    }

    /// The open point that is furthest behind.
    pub fn last(&self) -> Option<usize> {
        let open = (0..self.points.len()).filter(|&point| !self.points[point].has_ended);
        open.min_by_key(|&point| self.now_ns(point).map(|ns| self.alignment.common_ns((point, ns))))
    }

    pub fn present(&self, is_patient: bool) -> Present {
        let patience_ns = if is_patient && self.is_searching() { SEARCH_NS } else { 0 };
        let last = self.last().map(|point| (point, self.now_ns(point)));
        let on_clock_of = |point: usize| match last {
            None => None,
            Some(_) if self.is_live => Some(self.points[point].now_ns.unwrap_or(0)),
            Some((_, None)) => Some(0),
            Some((last, Some(now_ns))) => {
                let ahead_ns = self.alignment.0[point].ahead_ns.unwrap_or(0);
                let own_ns = self.alignment.common_ns((last, now_ns)).wrapping_add(ahead_ns);
                Some(self.leaps[point].as_stamped((own_ns.max(0) as u64).saturating_sub(patience_ns)))
            }
        };
        let by_point = (0..self.points.len()).map(on_clock_of).collect();
        let steps = self
            .leaps
            .iter()
            .enumerate()
            .flat_map(|(point, leaps)| leaps.steps().map(move |(at_ns, by_ns)| ((point, at_ns), by_ns)));
        Present { by_point, steps: steps.collect(), is_live: self.is_live }
    }
}

/// The time that all points have come to, on each one's clock.
pub(crate) struct Present {
    /// `None` once all have ended.
    by_point: Vec<Option<u64>>,
    /// When a clock stepped, and how far. Nothing ages by that.
    steps: Vec<(Instant, u64)>,
    is_live: bool,
}

impl Present {
    pub fn time_ns(&self, point: usize) -> u64 {
        self.by_point[point].unwrap_or(u64::MAX)
    }

    pub fn age_ns(&self, (point, time_ns): Instant) -> u64 {
        match self.by_point[point] {
            None => u64::MAX,
            // A live clock can be set back.
            Some(now_ns @ 1..) if self.is_live && time_ns > now_ns.saturating_add(SEARCH_NS) => {
                time_ns - now_ns
            }
            Some(now_ns) => {
                let steps = self
                    .steps
                    .iter()
                    .filter(|((own, at_ns), _)| *own == point && (time_ns..now_ns).contains(at_ns));
                steps.fold(now_ns.saturating_sub(time_ns), |age_ns, &(_, by_ns)| age_ns.saturating_sub(by_ns))
            }
        }
    }
}
