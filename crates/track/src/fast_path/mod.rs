//! The packet path. A burst goes through it in stages, and each stage starts to load what the next one
//! reads, so the cache misses of a burst overlap instead of adding up.
//!
//! ```text
//! parse and hash -> index bucket -> flow entry -> host pair, and the flow that a reply answers -> track
//! ```
//! After the first stage, nothing knows what a packet was wrapped in.

mod admit;
mod in_order;
mod marks;
mod notices;
mod prefetch;

use arrayvec::ArrayVec;
use rocetap_wire::{LinkType, Verb};

pub use self::admit::arrive;
use self::in_order::Taken;
pub use self::marks::Mark;
pub use self::prefetch::Prefetcher;
use crate::arrival::Arrival;
use crate::capture_quality::{Logged, Screened, fingerprint};
use crate::{Sink, Tracker};

/// A frame as it was captured, however short.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    pub link: LinkType,
    /// Tells apart the ports, interfaces or files of one point.
    pub port: u16,
    /// Empty if the capture says that the frame was corrupt.
    pub data: &'a [u8],
}

pub type Burst<'a> = ArrayVec<Arrival<'a>, { Tracker::BURST }>;

fn nothing(_: usize) {}

impl Tracker {
    /// Tracks the frames, and does a bounded share of the ageing that their time makes due.
    pub fn process(&mut self, frames: &[Frame<'_>], sink: &mut impl Sink) {
        self.process_while(frames, nothing, sink);
    }

    /// The same, and calls `meanwhile` with 0, 1, 2 and so on, once for each RoCE packet of a burst. There the
    /// caller can prefetch its next burst: asked for all at once, it is waited for, and partly dropped.
    pub fn process_while(
        &mut self,
        frames: &[Frame<'_>],
        meanwhile: impl Fn(usize) + Copy,
        sink: &mut impl Sink,
    ) {
        let mut rest = frames;
        while !rest.is_empty() {
            let mut frames = &rest[..rest.len().min(Self::BURST)];
            if self.is_leap(frames[frames.len() - 1].time_ns) && !self.look_ahead.is_engaged() {
                frames = self.until_leap(frames, sink);
            }
            if !self.notices.is_empty() {
                frames = self.take_notices(frames, sink);
            }
            rest = &rest[frames.len()..];
            self.link_sampler.offer(frames, &self.cx.watch, sink);
            let (mut burst, end_ns) = (Burst::new(), frames[frames.len() - 1].time_ns);
            admit::admit(&mut self.cx, frames, &mut burst);
            if !self.cx.held_pauses.is_empty() {
                self.cx.release_pauses(if self.look_ahead.is_engaged() { 0 } else { u64::MAX }, sink);
            }
            if !self.cx.arp_replies.is_empty() {
                self.show_arp_replies(sink);
            }
            if let Some(last) = burst.last() {
                self.cx.capture.note_packets(burst.len(), last.time_ns);
                self.cx.clock.read(&mut burst, &mut self.cx.tally);
                match self.look_ahead.is_engaged() {
                    true => self.hold(&mut burst, sink),
                    false => self.track_or_hold(&mut burst, meanwhile, sink),
                }
            }
            match self.look_ahead.is_engaged() {
                false => self.age(end_ns, end_ns.saturating_sub(frames[0].time_ns), sink),
                true if burst.is_empty() => self.idle(end_ns, sink),
                true => self.look_ahead.given_ns = end_ns,
            }
        }
    }

    /// Tracks a burst, unless one of its packets calls for a survey: from there on it is held.
    #[inline(always)]
    fn track_or_hold(
        &mut self,
        mut burst: &mut [Arrival<'_>],
        meanwhile: impl Fn(usize) + Copy,
        sink: &mut impl Sink,
    ) {
        loop {
            if self.mirror.tenants.exist() {
                self.mirror.tenants.separate(&self.cx, burst);
            }
            self.look_up(burst);
            let stop = match self.prepare(burst) {
                None => 0,
                Some([_, latest_ns]) if latest_ns >= self.mark_ns => {
                    self.track_around_marks(burst, meanwhile, sink)
                }
                Some(span_ns) => self.track_burst(burst, 0, span_ns, meanwhile, sink),
            };
            if stop == burst.len() {
                return;
            }
            std::hint::cold_path();
            self.mirror.recent.cut_burst(stop);
            burst = &mut burst[stop..];
            if self.look_ahead.wants_burst() {
                return self.hold(burst, sink);
            }
        }
    }

    #[inline(never)]
    pub(crate) fn track_held_burst(&mut self, burst: &mut [Arrival<'_>], sink: &mut impl Sink) {
        if !burst.is_empty() {
            self.track_or_hold(burst, nothing, sink);
        }
    }

    #[inline(never)]
    fn look_up(&self, burst: &mut [Arrival<'_>]) {
        let flows = &self.cx.flows;
        for arrival in burst {
            arrival.guess = flows.index().guess(arrival.hash as u32, || {
                prefetch::indexes_for_new_entry(&self.cx, &self.pairing, arrival);
            });
            flows.slab().prefetch_if_some(arrival.guess);
        }
    }

    /// Loads what each entry points to. Noting the packet's fingerprint and time fills the wait. Gives the earliest
    /// and the latest time, or `None` if the burst must wait for a survey.
    #[inline(never)]
    fn prepare(&mut self, burst: &[Arrival<'_>]) -> Option<[u64; 2]> {
        let (mut earliest_ns, mut latest_ns) = (u64::MAX, 0);
        for (arrival, logged) in burst.iter().zip(self.mirror.recent.begin_burst(burst.len())) {
            *logged = Logged {
                print: fingerprint(arrival),
                time_ns: arrival.time_ns,
                ip: arrival.packet.ip_fields(),
            };
            (earliest_ns, latest_ns) = (earliest_ns.min(arrival.time_ns), latest_ns.max(arrival.time_ns));
            prefetch::neighbours(&self.cx, &self.pairing, arrival);
        }
        let previous_ns = self.mirror.recent.seal_burst(latest_ns);
        self.prefetcher.follow_chains_if_worth_it(&self.cx, &self.rc, burst);
        // Skew shows here if the capture keeps the true order. Past the start, a burst's ends show it soon enough.
        let [first, last] = [&burst[0], &burst[burst.len() - 1]];
        let steps_back = earliest_ns < previous_ns
            || (first.time_ns, last.time_ns) != (earliest_ns, latest_ns)
            || (self.mirror.recent.is_at_start() && !burst.is_sorted_by_key(|arrival| arrival.time_ns));
        (!steps_back || self.survey_once(first) == Screened::Track).then_some([earliest_ns, latest_ns])
    }

    /// Starts with the `nth` packet, and returns how far it came.
    #[inline(never)]
    fn track_burst(
        &mut self,
        burst: &[Arrival<'_>],
        mut nth: usize,
        [earliest_ns, latest_ns]: [u64; 2],
        meanwhile: impl Fn(usize) + Copy,
        sink: &mut impl Sink,
    ) -> usize {
        self.cx.set_time(earliest_ns);
        self.cx.tally.cover((earliest_ns, latest_ns));
        let (first, is_brief) = (nth, self.cx.millisecond.holds(latest_ns));
        while let Some(mut arrival) = burst.get(nth) {
            if in_order::may_continue(&arrival.packet) {
                let alike = if is_brief { burst } else { self.enter_millisecond(burst, nth) };
                nth = in_order::continue_messages(&mut self.cx, alike, nth, meanwhile);
                let Some(other) = alike.get(nth) else { continue };
                arrival = other;
            } else {
                meanwhile(nth);
            }
            if self.track_other(nth, arrival, sink) == Screened::Again {
                break;
            }
            nth += 1;
        }
        let noted = std::mem::take(&mut self.noted);
        if self.cx.has_infiniband {
            self.count_infiniband(&burst[..nth], first, noted);
        }
        if sink.wants_crossings() {
            self.show_crossings(&burst[..nth], first, noted, sink);
        }
        nth
    }

    /// Moves to the time of a packet. Gives the burst up to the first after it that cannot continue a message in the
    /// same millisecond.
    #[inline(never)]
    fn enter_millisecond<'b, 'a>(&mut self, burst: &'b [Arrival<'a>], nth: usize) -> &'b [Arrival<'a>] {
        self.cx.set_time(burst[nth].time_ns);
        let goes_on = |arrival: &&Arrival<'_>| {
            self.cx.millisecond.holds(arrival.time_ns) && in_order::may_continue(&arrival.packet)
        };
        &burst[..nth + burst[nth..].iter().take_while(goes_on).count()]
    }

    #[inline(always)]
    fn track_other(&mut self, nth: usize, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Screened {
        let (cx, rc) = (&mut self.cx, &mut self.rc);
        let taken = match arrival.packet.opcode().verb() {
            Verb::ReadResponse => in_order::take_response(cx, rc, arrival, sink),
            Verb::Acknowledge => {
                self.mirror.recent.add_syndrome(nth, &arrival.packet);
                in_order::take_ack(cx, rc, arrival, sink)
            }
            _ => in_order::begin_message(cx, rc, arrival, sink),
        };
        if taken == Some(Taken::InFirstLine) {
            return Screened::Track;
        }
        self.prefetcher.note_depth(arrival.guess.is_some());
        if taken.is_some() {
            return Screened::Track;
        }
        self.mirror.recent.move_to(nth);
        let screened = self.track(arrival, sink);
        if screened == Screened::Copy {
            std::hint::cold_path();
            self.noted.copies |= 1 << nth;
        }
        screened
    }
}
