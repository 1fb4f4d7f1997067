//! The packet path. A burst goes through it in stages, and each stage starts to load what the next one
//! reads, so the cache misses of a burst overlap instead of adding up.
//!
//! ```text
//! parse and hash -> index bucket -> flow entry -> host pair, and the flow that a reply answers -> track
//! ```
//! After the first stage, nothing knows what a packet was wrapped in.

mod admit;
mod in_order;
mod prefetch;

use std::hint::cold_path;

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
        for frames in frames.chunks(Self::BURST) {
            let mut burst = Burst::new();
            let end_ns = admit::admit(&mut self.cx, &mut self.mirror_clock, frames, &mut burst, sink);
            if let Some(last) = burst.last() {
                self.cx.capture.note_packets(burst.len(), last.time_ns);
                self.look_up(&mut burst);
                self.track_burst(&burst, meanwhile, sink);
            }
            self.idle(end_ns, sink);
        }
    }

    /// Also notes each packet's fingerprint and time, which fills the wait for its bucket.
    #[inline(never)]
    fn look_up(&mut self, burst: &mut [Arrival<'_>]) {
        let (mut earliest_ns, mut latest_ns, flows) = (u64::MAX, 0, &self.cx.flows);
        let recent = self.recent.begin_burst(burst.len());
        for (arrival, (print, time_ns)) in burst.iter_mut().zip(recent) {
            arrival.guess = flows.index().guess(arrival.hash as u32);
            match arrival.guess {
                Some(id) => flows.slab().prefetch(id),
                None => prefetch::indexes_for_new_entry(&self.cx, &self.pairing, arrival),
            }
            (*print, *time_ns) = (fingerprint(arrival), arrival.time_ns);
            (earliest_ns, latest_ns) = (earliest_ns.min(arrival.time_ns), latest_ns.max(arrival.time_ns));
        }
        self.recent.seal_burst(latest_ns);
        self.cx.tally.cover((earliest_ns, latest_ns));
    }

    #[inline(never)]
    fn track_burst(&mut self, burst: &[Arrival<'_>], meanwhile: impl Fn(usize) + Copy, sink: &mut impl Sink) {
        let lead = self.prefetcher.begin_burst(&self.cx, &self.rc, &self.pairing, burst);
        let (mut ahead, mut others, mut goodput_bytes) = (burst[lead..].iter(), 0, 0);
        for (nth, arrival) in burst.iter().enumerate() {
            meanwhile(nth);
            if let Some(later) = ahead.next() {
                prefetch::neighbours(&self.cx, &self.pairing, later);
            }
            if in_order::continue_message(&mut self.cx, arrival).is_some() {
                goodput_bytes += u64::from(arrival.packet.payload_len);
            } else {
                cold_path();
                others += 1;
                let (cx, rc, verb) = (&mut self.cx, &mut self.rc, arrival.packet.opcode().verb());
                let taken = match verb {
                    Verb::ReadResponse => in_order::take_response(cx, rc, arrival, sink),
                    Verb::Acknowledge => {
                        self.recent.add_syndrome(nth, &arrival.packet);
                        in_order::take_ack(cx, rc, arrival, sink)
                    }
                    _ => in_order::begin_message(cx, rc, arrival, sink),
                };
                self.prefetcher.note_depth(taken != Some(Taken::InFirstLine) && arrival.guess.is_some());
                if taken.is_none() {
                    self.recent.move_to(nth);
                    self.track(arrival, sink);
                }
            }
        }
        self.cx.tally.packets.roce_packets += (burst.len() - others) as u64;
        self.cx.tally.packets.goodput_bytes += goodput_bytes;
    }
}
