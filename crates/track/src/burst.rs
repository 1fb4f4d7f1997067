//! The packet path. A burst goes through it in stages, and each stage starts to load what the next one
//! reads, so the cache misses of a burst overlap instead of adding up.
//!
//! ```text
//! parse and hash -> index bucket -> flow entry -> path, and the flow that a reply answers -> track
//! ```

use std::hint::cold_path;

use arrayvec::ArrayVec;
use rocetap_wire::{Fault, LinkType, Packet, Parsed, Plain, Qpn};

use crate::headers::{Decoded, Headers};
use crate::table::Id;
use crate::{PauseFrame, Sink, Tracker};

/// A frame as it was captured, however short.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    pub link: LinkType,
    pub data: &'a [u8],
}

/// A RoCE packet on its way through the stages.
pub struct Slot<'a, H> {
    pub headers: H,
    pub frame: &'a Frame<'a>,
    pub time_ns: u64,
    /// Of the hosts and the destination QP.
    pub hash: u64,
    pub qpn: Qpn,
    /// The entry with that hash a few packets ago.
    pub guess: Option<Id>,
}

type Slots<'a, H> = ArrayVec<Slot<'a, H>, { Tracker::BURST }>;

#[inline(always)]
fn plain<'a>(frame: &Frame<'a>) -> Option<Plain<'a>> {
    (frame.link == LinkType::Ethernet).then_some(frame.data).and_then(Plain::new)
}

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
            self.tally.frames.frames += frames.len() as u64;
            let (plain, others) = frames.split_at(self.take_plain(frames, meanwhile, sink));
            let end_ns = match others {
                [] => plain[plain.len() - 1].time_ns,
                _ => self.take_any(others, meanwhile, sink),
            };
            self.idle(end_ns, sink);
        }
    }

    /// Takes frames up to the first RoCE packet that is not plain, and says how many.
    #[inline(always)]
    fn take_plain(
        &mut self,
        frames: &[Frame<'_>],
        meanwhile: impl Fn(usize) + Copy,
        sink: &mut impl Sink,
    ) -> usize {
        let (mut slots, mut taken) = (Slots::new(), 0);
        loop {
            taken += self.admit_plain(&frames[taken..], &mut slots);
            let Some(frame) = frames.get(taken) else { break };
            // Other protocols share the mirror, and must not push the plain packets into the slower form.
            let (Ok(Parsed::Other), None) = rocetap_wire::parse(frame.link, frame.data) else { break };
            self.tally.frames.other_frames += 1;
            self.tally.cover((frame.time_ns, frame.time_ns));
            taken += 1;
        }
        self.run_stages(&mut slots, meanwhile, sink);
        taken
    }

    #[inline(never)]
    fn admit_plain<'a>(&self, frames: &'a [Frame<'a>], slots: &mut Slots<'a, Plain<'a>>) -> usize {
        let before = slots.len();
        slots.extend(frames.iter().map_while(|frame| Some(self.admit(plain(frame)?, frame, frame.time_ns))));
        slots.len() - before
    }

    /// Returns the time of the last frame.
    #[inline(never)]
    fn take_any(
        &mut self,
        frames: &[Frame<'_>],
        meanwhile: impl Fn(usize) + Copy,
        sink: &mut impl Sink,
    ) -> u64 {
        let (mut slots, mut time_ns) = (Slots::new(), 0);
        for frame in frames {
            time_ns = frame.time_ns;
            match plain(frame).map(|plain| plain.packet()).or_else(|| self.parse(frame, &mut time_ns, sink)) {
                Some(packet) => {
                    let key = self.keys.hosts(&packet.hosts);
                    slots.push(self.admit(Decoded { packet, key }, frame, time_ns));
                }
                None => self.tally.cover((time_ns, time_ns)),
            }
        }
        self.run_stages(&mut slots, meanwhile, sink);
        time_ns
    }

    /// Counts a frame that is not RoCE. A mirror's header can correct `time_ns`.
    #[inline(always)]
    fn parse<'a>(
        &mut self,
        frame: &Frame<'a>,
        time_ns: &mut u64,
        sink: &mut impl Sink,
    ) -> Option<Packet<'a>> {
        let (parsed, erspan) = rocetap_wire::parse(frame.link, frame.data);
        if let (Some(clock), Some(timestamp)) =
            (&mut self.mirror_clock, erspan.and_then(|erspan| erspan.timestamp))
        {
            *time_ns = clock.time_ns(timestamp, *time_ns);
        }
        let counts = &mut self.tally.frames;
        match parsed {
            Ok(Parsed::Roce(packet)) => return Some(packet),
            Ok(Parsed::Pause { source, pause }) => {
                counts.pause_frames += 1;
                sink.pause(&PauseFrame { time_ns: *time_ns, source, pause });
            }
            Ok(Parsed::Other) => counts.other_frames += 1,
            Err(fault) => {
                counts.malformed_packets += 1;
                counts.truncated_packets += u64::from(fault == Fault::Truncated);
                counts.too_deep_packets += u64::from(fault == Fault::TooDeep);
            }
        }
        None
    }

    #[inline(always)]
    fn admit<'a, H: Headers<'a>>(&self, headers: H, frame: &'a Frame<'a>, time_ns: u64) -> Slot<'a, H> {
        let qpn = headers.packet().qpn;
        let hash = self.keys.flow(headers.key(), qpn);
        self.flow_index.prefetch(hash as u32);
        Slot { headers, frame, time_ns, hash, qpn, guess: None }
    }

    #[inline(always)]
    fn run_stages<'a, H: Headers<'a>>(
        &mut self,
        slots: &mut [Slot<'a, H>],
        meanwhile: impl Fn(usize) + Copy,
        sink: &mut impl Sink,
    ) {
        let Some(last) = slots.last() else { return };
        self.capture.note_packets(slots.len(), last.time_ns);
        self.look_up(slots);
        self.track_all(slots, meanwhile, sink);
    }

    #[inline(never)]
    fn track_all<'a, H: Headers<'a>>(
        &mut self,
        slots: &[Slot<'a, H>],
        meanwhile: impl Fn(usize) + Copy,
        sink: &mut impl Sink,
    ) {
        let lead = self.prefetch_first(slots);
        self.chained_packets = 0;
        let (mut ahead, mut others, mut goodput_bytes) = (slots[lead..].iter(), 0, 0);
        for (nth, slot) in slots.iter().enumerate() {
            meanwhile(nth);
            if let Some(later) = ahead.next() {
                self.prefetch_neighbours(later);
            }
            if self.take_orderly_data(slot).is_some() {
                goodput_bytes += u64::from(slot.headers.packet().payload_len);
            } else {
                cold_path();
                others += 1;
                self.track_other(slots, slot, sink);
            }
        }
        self.tally.packets.roce_packets += (slots.len() - others) as u64;
        self.tally.packets.goodput_bytes += goodput_bytes;
    }

    #[inline(never)]
    fn track_other<'a, H: Headers<'a>>(
        &mut self,
        slots: &[Slot<'a, H>],
        slot: &Slot<'a, H>,
        sink: &mut impl Sink,
    ) {
        self.now_ns = slot.time_ns;
        if self.take_orderly_ack(slot, sink).is_none() {
            self.recent.move_to(slots.element_offset(slot).unwrap_or(0));
            self.chained_packets += u8::from(slot.guess.is_some());
            self.track(&slot.into(), sink);
        }
    }
}
