//! The tracker's entry points.

use std::sync::Arc;

use rocetap_wire::{LinkType, Parsed};

use crate::{Occupancy, Settings, Sink, Tally, Watch};

/// A frame as it was captured, however short.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    pub link: LinkType,
    pub data: &'a [u8],
}

/// Follows the traffic of one point, or one worker's share of it. Both directions of a host pair must
/// reach the same tracker.
pub struct Tracker {
    tally: Tally,
    watch: Arc<Watch>,
}

impl Tracker {
    /// The number of frames that [`Tracker::process`] works on at once. Any number may be passed.
    pub const BURST: usize = 64;

    /// Fails only if the memory cannot be had.
    pub fn new(_settings: &Settings) -> std::io::Result<Self> {
        Ok(Self { tally: Tally::default(), watch: Arc::default() })
    }

    /// Tracks the frames, and does a bounded share of the ageing that their time makes due.
    pub fn process(&mut self, frames: &[Frame<'_>], _sink: &mut impl Sink) {
        for frame in frames {
            self.tally.frames.frames += 1;
            self.tally.cover((frame.time_ns, frame.time_ns));
            if let (Ok(Parsed::Roce(_)), _) = rocetap_wire::parse(frame.link, frame.data) {
                self.tally.packets.roce_packets += 1;
            }
        }
    }

    /// Does a bounded share of the ageing that is due at `now_ns`, on the packets' clock. Call it on every
    /// empty poll of a live port.
    pub fn idle(&mut self, _now_ns: u64, _sink: &mut impl Sink) {}

    /// Settles a bounded share of what is open, at the end of the input. Call it, making room in the sink
    /// between calls, until it returns `true`.
    pub fn finish(&mut self, _sink: &mut impl Sink) -> bool {
        true
    }

    /// Says that frames went by unseen on purpose, as between two time slices. Each flow starts afresh at
    /// its next packet, so the gap is not read as loss.
    pub fn interrupt(&mut self) {}

    /// Says that the capture dropped frames around now, so a retry's prompt may have been missed.
    pub fn note_drops(&mut self) {}

    /// Returns the old list, so that it can be freed off the packet path.
    pub fn set_watch(&mut self, watch: Arc<Watch>) -> Arc<Watch> {
        std::mem::replace(&mut self.watch, watch)
    }

    /// What was counted since the last call.
    pub fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy::default()
    }
}
