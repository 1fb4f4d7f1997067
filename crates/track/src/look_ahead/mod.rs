//! Hindsight for what one packet cannot show: copies with nothing to tell them by, a second tap, and skew between
//! the clocks of two directions.
//!
//! When a packet raises such a question, tracking pauses and the frames that follow are held. A survey of them gives
//! the answer, and they are then tracked as if it had been known all along. Where there is skew, the direction whose
//! clock is behind goes on being held, for as long as it is behind.
//!
//! It owns the held frames, writes its findings to the [`Mirror`](crate::capture_quality::Mirror), and touches no flow.

mod orphans;
mod patchy;
mod queue;
mod skew;
mod survey;
mod twins;

use std::io;

use arrayvec::ArrayVec;
use rocetap_wire::HostsKey;

use self::patchy::Sighting;
use self::queue::Queue;
use self::survey::{Surveyed, arrival_of};
use crate::arrival::Arrival;
use crate::capture_quality::Learnt;
use crate::context::Context;
use crate::fast_path::Burst;
use crate::table::reserved;
use crate::{Frame, Memory, Settings, Sink, Tracker};

/// Held frames are tracked this many times as fast as frames come, which bounds the pause between two bursts.
const BURSTS_AT_ONCE: usize = 2;
/// After a survey that found nothing, this many times its frames pass before the next, and more each time.
const BACK_OFF: u64 = 8;
const MOST_BACK_OFF: u64 = 4096;

/// How many frames a survey takes, for how long at most, and how many can be held in all.
#[derive(Clone, Copy)]
struct Limits {
    survey_frames: usize,
    survey_ns: u64,
    held_frames: usize,
}

impl Limits {
    /// A port's queue overflows during a long survey, and its findings should not wait. A file's can.
    fn of(memory: Memory) -> Self {
        match memory {
            Memory::Fixed => Self { survey_frames: 1 << 12, survey_ns: 1_000_000_000, held_frames: 1 << 14 },
            Memory::Growing => Self { survey_frames: 1 << 15, survey_ns: u64::MAX, held_frames: 1 << 19 },
        }
    }
}

#[derive(Clone, Copy)]
struct Survey {
    start_ns: u64,
    frames: usize,
}

pub struct LookAhead {
    /// Frames pass through the queue.
    is_engaged: bool,
    /// Taken out while its frames are tracked.
    queue: Option<Box<Queue>>,
    survey: Option<Survey>,
    surveyed: Vec<Surveyed>,
    sightings: Vec<Sighting>,
    scratch: Vec<i64>,
    /// How far each direction's clock is behind the other's.
    lags_ns: Learnt<u64>,
    /// The count of packets from which the next survey may begin.
    next_survey: u64,
    back_off: u64,
    /// Of the frames that have arrived, those that the last survey covered.
    covered: usize,
    is_interrupted: bool,
    latest_ns: u64,
    /// How far the input has come while frames are held. Other traffic can go on long after the last of them.
    pub given_ns: u64,
    limits: Limits,
}

fn lag_hash(cx: &Context, hosts: HostsKey) -> u64 {
    cx.keys.within(hosts.bits(), 0)
}

impl LookAhead {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let limits = Limits::of(settings.memory);
        Ok(Self {
            is_engaged: false,
            queue: Some(Box::new(Queue::new(limits.held_frames, settings.memory)?)),
            survey: None,
            surveyed: reserved(limits.held_frames, settings.memory),
            sightings: reserved(limits.held_frames, settings.memory),
            scratch: reserved(limits.held_frames, settings.memory),
            lags_ns: Learnt::new(settings.table_qp_pairs().clamp(1 << 10, 1 << 20), settings.memory),
            next_survey: 0,
            back_off: 0,
            covered: 0,
            is_interrupted: false,
            latest_ns: 0,
            given_ns: 0,
            limits,
        })
    }

    #[inline(always)]
    pub fn is_engaged(&self) -> bool {
        self.is_engaged
    }

    pub fn is_surveying(&self) -> bool {
        self.survey.is_some()
    }

    /// `packets` is how many the tracker has had.
    #[inline(always)]
    pub fn may_survey(&self, packets: u64) -> bool {
        packets >= self.next_survey && self.survey.is_none() && self.covered == 0
    }

    /// Returns whether it can begin with the current packet. One that comes from the queue cannot go back.
    pub fn begin_survey(&mut self, now_ns: u64) -> bool {
        self.survey = Some(Survey { start_ns: now_ns, frames: self.limits.survey_frames });
        !std::mem::replace(&mut self.is_engaged, true)
    }

    /// Whether the burst that is being tracked has to stop, and be held.
    #[inline(always)]
    pub fn wants_burst(&self) -> bool {
        self.is_engaged && self.queue.is_some()
    }

    /// The time of the latest frame that is held; 0 if none is.
    pub fn latest_ns(&self) -> u64 {
        if self.is_engaged { self.latest_ns } else { 0 }
    }

    /// For input that is no record of all that crossed.
    pub fn forgo_surveys(&mut self) {
        self.next_survey = u64::MAX;
    }

    /// Returns `false` if no frame is held, so that the caller can act at once.
    pub fn defer_interruption(&mut self) -> bool {
        self.is_interrupted = self.queue.as_ref().is_some_and(|queue| queue.len() > 0);
        self.is_interrupted
    }
}

/// How much of what is held is due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Due {
    /// Frames go on coming, and the latest had this time.
    Arrived(u64),
    /// None has come up to this time.
    Idle(u64),
    All,
}

impl Tracker {
    /// How far tracking has come, when frames have been given up to `given_ns`.
    #[inline(always)]
    pub fn tracked_ns(&self, given_ns: u64) -> u64 {
        if self.look_ahead.is_engaged { self.cx.now_ns } else { given_ns }
    }

    /// Tracks one burst of the frames that are held, and gives its time. At the end of the input, calling it until
    /// it gives `None` lets their events be taken at their own pace.
    pub fn drain(&mut self, sink: &mut impl Sink) -> Option<u64> {
        if self.look_ahead.is_engaged && self.track_held(Due::All, sink) {
            return Some(self.cx.now_ns);
        }
        let given_ns = Some(std::mem::take(&mut self.look_ahead.given_ns)).filter(|&ns| ns > self.cx.now_ns)?;
        self.pass_time(given_ns, sink);
        Some(given_ns)
    }

    /// Holds a burst, and tracks some of what was held before.
    #[inline(never)]
    pub(crate) fn hold(&mut self, burst: &mut [Arrival<'_>], sink: &mut impl Sink) {
        if self.mirror.tenants.exist() {
            self.mirror.tenants.separate(&self.cx, burst);
        }
        let look_ahead = &mut self.look_ahead;
        let (Some(queue), Some(last)) = (&mut look_ahead.queue, burst.last()) else { return };
        burst.iter().for_each(|arrival| queue.push(arrival, std::mem::take(&mut look_ahead.is_interrupted)));
        (look_ahead.latest_ns, look_ahead.given_ns) = (last.time_ns, last.time_ns);
        self.track_held(Due::Arrived(last.time_ns), sink);
    }

    /// Ends the survey if it is due, and tracks a bounded share of the held frames. Returns whether it tracked any.
    #[inline(never)]
    pub(crate) fn track_held(&mut self, due: Due, sink: &mut impl Sink) -> bool {
        let Some(mut queue) = self.look_ahead.queue.take() else { return false };
        let is_full = |queue: &Queue| queue.room() < 2 * Self::BURST;
        if let Some(survey) = self.look_ahead.survey {
            let is_over = match due {
                Due::Arrived(now_ns) | Due::Idle(now_ns) => {
                    now_ns.saturating_sub(survey.start_ns) > self.look_ahead.limits.survey_ns
                }
                Due::All => true,
            };
            if is_over || is_full(&queue) || queue.arrived_len() >= survey.frames {
                self.end_survey(&queue, !is_over && !is_full(&queue));
            }
        }
        let mut tracked_any = false;
        for _ in 0..if matches!(due, Due::Arrived(_)) { BURSTS_AT_ONCE } else { 1 } {
            if self.look_ahead.survey.is_some() && !is_full(&queue) {
                break;
            }
            let due_ns = match due {
                Due::Idle(now_ns) if !is_full(&queue) => now_ns,
                Due::Arrived(_) if !is_full(&queue) => 0,
                _ => u64::MAX,
            };
            if !self.track_next_held(&mut queue, due_ns, sink) {
                break;
            }
            tracked_any = true;
        }
        if queue.len() == 0 {
            self.cx.release_pauses(u64::MAX, sink);
        }
        let look_ahead = &mut self.look_ahead;
        look_ahead.is_engaged =
            queue.len() > 0 || look_ahead.survey.is_some() || !look_ahead.lags_ns.is_empty();
        if !look_ahead.is_engaged && due != Due::All {
            look_ahead.given_ns = 0;
        }
        let is_interrupted = queue.len() == 0 && std::mem::take(&mut look_ahead.is_interrupted);
        look_ahead.queue = Some(queue);
        if is_interrupted {
            self.interrupt();
        }
        tracked_any
    }

    fn track_next_held(&mut self, queue: &mut Queue, due_ns: u64, sink: &mut impl Sink) -> bool {
        let (cx, look_ahead, arrived) = (&self.cx, &mut self.look_ahead, queue.arrived_len());
        let lag_of = |hosts| look_ahead.lags_ns.get(lag_hash(cx, hosts)).copied().unwrap_or(0);
        let ids: ArrayVec<_, { Self::BURST }> =
            std::iter::from_fn(|| queue.pop(lag_of, due_ns)).take(Self::BURST).collect();
        for ids in ids.chunk_by(|_, &next| !queue.get(next).follows_interruption) {
            if queue.get(ids[0]).follows_interruption {
                self.interrupt();
            }
            let frames: ArrayVec<_, { Self::BURST }> = ids.iter().map(|&id| queue.get(id).frame()).collect();
            self.track_frames(&frames, sink);
        }
        self.look_ahead.covered = self.look_ahead.covered.saturating_sub(arrived - queue.arrived_len());
        ids.iter().for_each(|&id| queue.release(id));
        !ids.is_empty()
    }

    fn track_frames(&mut self, mut rest: &[Frame<'_>], sink: &mut impl Sink) {
        while !rest.is_empty() {
            let frames = self.until_leap(rest, sink);
            rest = &rest[frames.len()..];
            let mut burst: Burst<'_> =
                frames.iter().filter_map(|frame| arrival_of(&self.cx, frame)).collect();
            // Their headers ran on beyond what is kept of a frame.
            self.cx.tally.frames.too_deep_packets += (frames.len() - burst.len()) as u64;
            self.cx.tally.frames.malformed_packets += (frames.len() - burst.len()) as u64;
            let (start_ns, end_ns) = (frames[0].time_ns, frames[frames.len() - 1].time_ns);
            self.cx.release_pauses(end_ns, sink);
            self.track_held_burst(&mut burst, sink);
            self.age(end_ns, end_ns.saturating_sub(start_ns), sink);
        }
    }

    fn end_survey(&mut self, queue: &Queue, may_go_on: bool) {
        let found = self.survey(queue);
        let look_ahead = &mut self.look_ahead;
        if let Some(survey) = &mut look_ahead.survey
            && may_go_on
            && found.lacks_requests
            && look_ahead.back_off == 0
        {
            // They may lag by more than has been held.
            survey.frames *= 4;
            return;
        }
        let (held, packets) = (queue.arrived_len(), self.mirror.recent.packets());
        look_ahead.back_off =
            if found.is_news { 0 } else { (BACK_OFF * look_ahead.back_off).clamp(1, MOST_BACK_OFF) };
        look_ahead.next_survey = packets + look_ahead.back_off * held as u64;
        (look_ahead.survey, look_ahead.covered) = (None, held);
    }
}
