//! One point's updates on their way into the history: its seconds, the time that was measured, and its last minute.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rocetap_stats::{Point, SECOND_NS, Slice, Slicer, Source, Update};

use crate::RECENT_NS;

/// Live workers hand over ten times a second. After a longer silence, the process was stopped or the clock stepped.
const SILENCE_NS: u64 = 2 * SECOND_NS;
const RECENT_STEP_NS: u64 = 10 * SECOND_NS;

/// The last minute, with the rows that the store leaves out.
#[derive(Clone, Default)]
pub(crate) struct Recent {
    /// Each with its start, and how much of it was measured.
    pub slices: VecDeque<(u64, u64, Arc<Slice>)>,
    /// How far this run's history reaches.
    pub end_ns: Option<u64>,
}

impl Recent {
    pub fn start_ns(end_ns: u64) -> u64 {
        end_ns.saturating_sub(RECENT_NS) / RECENT_STEP_NS * RECENT_STEP_NS
    }

    fn at(&mut self, time_ns: u64, point: &Point) -> &mut (u64, u64, Arc<Slice>) {
        let start_ns = time_ns - time_ns % RECENT_STEP_NS;
        let place = self.slices.partition_point(|slice| slice.0 < start_ns);
        if self.slices.get(place).is_none_or(|slice| slice.0 != start_ns) {
            self.slices.insert(place, (start_ns, 0, Arc::new(Slice::new(point))));
        }
        &mut self.slices[place]
    }
}

pub(crate) enum Closed {
    Second(u64, Box<Slice>),
    Measured(Range<u64>),
}

pub(crate) struct Intake {
    point: Point,
    source: Source,
    slicer: Slicer,
    pub now_ns: Option<u64>,
    /// Not given out yet, oldest first.
    measured: VecDeque<Range<u64>>,
    /// Whole seconds that earlier runs recorded. A file that is replayed again must not count twice.
    recorded: Vec<Range<u64>>,
    pub has_skipped: bool,
    pub recent: Recent,
}

impl Intake {
    pub fn new(point: Point, source: Source, recorded: Vec<Range<u64>>) -> Self {
        let whole =
            |span: Range<u64>| span.start / SECOND_NS * SECOND_NS..span.end.div_ceil(SECOND_NS) * SECOND_NS;
        Self {
            slicer: Slicer::new(point.clone()),
            point,
            source,
            now_ns: None,
            measured: VecDeque::new(),
            recorded: recorded.into_iter().filter(|_| source == Source::File).map(whole).collect(),
            has_skipped: false,
            recent: Recent::default(),
        }
    }

    pub fn is_recorded(&self, time_ns: u64) -> bool {
        self.recorded
            .get(self.recorded.partition_point(|span| span.end <= time_ns))
            .is_some_and(|span| span.start <= time_ns)
    }

    /// `is_unbroken` says that the point has been watched, and nothing dropped, since the update before.
    pub fn take(&mut self, mut update: Update, is_unbroken: bool) {
        // A worker that has had no packet yet knows no time.
        update.time_ns = Some(update.time_ns).filter(|&ns| ns > 0).or(self.now_ns).unwrap_or(0);
        if let Some(since_ns) = update.measured_since_ns.filter(|_| update.time_ns > 0) {
            self.move_time(if since_ns > 0 { since_ns } else { update.time_ns }, update.time_ns, is_unbroken);
        }
        if !self.is_recorded(update.time_ns) {
            self.slicer.take(update);
        } else if !std::mem::replace(&mut self.has_skipped, true) {
            tracing::warn!("{}: the history already has this time, and keeps what it has", self.point.name);
        }
    }

    fn move_time(&mut self, since_ns: u64, now_ns: u64, is_unbroken: bool) {
        let last_ns = self.now_ns.unwrap_or(since_ns.min(now_ns));
        let has_jumped = self.source == Source::Live && now_ns.abs_diff(last_ns) > SILENCE_NS;
        self.now_ns = Some(if has_jumped { now_ns } else { now_ns.max(last_ns) });
        if !is_unbroken || has_jumped || now_ns < last_ns {
            return;
        }
        let end_ns = now_ns.saturating_add(1);
        match self.measured.back_mut().filter(|span| span.end == last_ns.saturating_add(1)) {
            Some(span) => span.end = end_ns,
            None => self.measured.push_back(last_ns..end_ns),
        }
    }

    /// Gives out the seconds that are over, or else all, and then their measured time.
    pub fn close(&mut self, takes_all: bool, mut give: impl FnMut(Closed)) {
        let Some(now_ns) = self.now_ns else { return };
        let end_ns = if takes_all { now_ns.saturating_add(1) } else { now_ns - now_ns % SECOND_NS };
        let (is_live, recent_ns) = (self.source == Source::Live, Recent::start_ns(end_ns));
        while let Some((second, slice)) = self.slicer.close((!takes_all).then_some(now_ns)) {
            if is_live && second * SECOND_NS >= recent_ns {
                Arc::make_mut(&mut self.recent.at(second * SECOND_NS, &self.point).2).add(&slice);
            }
            if !slice.is_empty() {
                give(Closed::Second(second, Box::new(slice)));
            }
        }
        let is_alone = |measured: &VecDeque<Range<u64>>| measured.len() == 1;
        while let Some(span) = self.measured.front().cloned() {
            // The latest stays, so that the next time can extend it.
            let goes_on = is_alone(&self.measured) && span.end == now_ns.saturating_add(1);
            let given = span.start..if goes_on { span.end.min(end_ns).max(span.start) } else { span.end };
            self.measured.pop_front();
            let mut from_ns = given.start.max(recent_ns);
            while is_live && from_ns < given.end {
                let (start_ns, measured_ns, _) = self.recent.at(from_ns, &self.point);
                let to_ns = given.end.min(start_ns.saturating_add(RECENT_STEP_NS));
                (*measured_ns, from_ns) = (*measured_ns + to_ns - from_ns, to_ns);
            }
            if !given.is_empty() {
                give(Closed::Measured(given.clone()));
            }
            if goes_on {
                self.measured.push_back(given.end..span.end);
                break;
            }
        }
        self.recent.slices.retain(|slice| (recent_ns..=end_ns).contains(&slice.0));
        self.recent.end_ns = Some(end_ns);
    }
}
