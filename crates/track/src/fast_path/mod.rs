//! The packet path. A burst goes through it in stages, and each stage starts to load what the next one
//! reads, so the cache misses of a burst overlap instead of adding up.
//!
//! ```text
//! parse and hash -> index bucket -> flow entry -> host pair, and the flow that a reply answers -> track
//! ```
//! After the first stage, nothing knows what a packet was wrapped in.

mod admit;
mod in_order;
mod notices;
mod prefetch;

use arrayvec::ArrayVec;
use rocetap_wire::{LinkType, Verb};

use self::in_order::Taken;
pub use self::prefetch::Prefetcher;
use crate::arrival::Arrival;
use crate::capture_quality::fingerprint;
use crate::{Sink, Tracker};

/// A frame as it was captured, however short.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    pub link: LinkType,
    /// Empty if the capture says that the frame was corrupt.
    pub data: &'a [u8],
}

type Burst<'a> = ArrayVec<Arrival<'a>, { Tracker::BURST }>;

impl Tracker {
    /// Tracks the frames, and does a bounded share of the ageing that their time makes due.
    pub fn process(&mut self, frames: &[Frame<'_>], sink: &mut impl Sink) {
        self.process_while(frames, |_| (), sink);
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
            if self.is_leap(frames[frames.len() - 1].time_ns) {
                frames = self.until_leap(frames, sink);
            }
            if !self.notices.is_empty() {
                frames = self.take_notices(frames, sink);
            }
            rest = &rest[frames.len()..];
            let (mut burst, end_ns) = (Burst::new(), frames[frames.len() - 1].time_ns);
            admit::admit(&mut self.cx, frames, &mut burst, sink);
            if let Some(last) = burst.last() {
                self.cx.capture.note_packets(burst.len(), last.time_ns);
                self.cx.clock.read(&mut burst, &mut self.cx.tally);
                self.look_up(&mut burst);
                self.prepare(&burst);
                self.track_burst(&burst, meanwhile, sink);
            }
            self.age(end_ns, end_ns.saturating_sub(frames[0].time_ns), sink);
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

    /// Loads what each entry points to. Noting the packet's fingerprint and time fills the wait.
    #[inline(never)]
    fn prepare(&mut self, burst: &[Arrival<'_>]) {
        let (mut earliest_ns, mut latest_ns) = (u64::MAX, 0);
        for (arrival, (print, time_ns)) in burst.iter().zip(self.recent.begin_burst(burst.len())) {
            (*print, *time_ns) = (fingerprint(arrival), arrival.time_ns);
            (earliest_ns, latest_ns) = (earliest_ns.min(arrival.time_ns), latest_ns.max(arrival.time_ns));
            prefetch::neighbours(&self.cx, &self.pairing, arrival);
        }
        self.recent.seal_burst(latest_ns);
        self.cx.tally.cover((earliest_ns, latest_ns));
        self.prefetcher.follow_chains_if_worth_it(&self.cx, &self.rc, burst);
    }

    #[inline(never)]
    fn track_burst(&mut self, burst: &[Arrival<'_>], meanwhile: impl Fn(usize) + Copy, sink: &mut impl Sink) {
        let mut nth = 0;
        while let Some(mut arrival) = burst.get(nth) {
            if in_order::may_continue(&arrival.packet) {
                nth = in_order::continue_messages(&mut self.cx, burst, nth, meanwhile);
                let Some(other) = burst.get(nth) else { return };
                arrival = other;
            } else {
                meanwhile(nth);
            }
            self.track_other(nth, arrival, sink);
            nth += 1;
        }
    }

    #[inline(always)]
    fn track_other(&mut self, nth: usize, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let (cx, rc) = (&mut self.cx, &mut self.rc);
        let taken = match arrival.packet.opcode().verb() {
            Verb::ReadResponse => in_order::take_response(cx, rc, arrival, sink),
            Verb::Acknowledge => {
                self.recent.add_syndrome(nth, &arrival.packet);
                in_order::take_ack(cx, rc, arrival, sink)
            }
            _ => in_order::begin_message(cx, rc, arrival, sink),
        };
        if taken == Some(Taken::InFirstLine) {
            return;
        }
        self.prefetcher.note_depth(arrival.guess.is_some());
        if taken.is_none() {
            self.recent.move_to(nth);
            self.track(arrival, sink);
        }
    }
}
