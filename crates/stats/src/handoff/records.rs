//! The few events that cross one by one: those of watched and traced flows, and a file's I/Os that are to be joined.
//! Where a file is itemised, all do.

use std::ops::Range;

use rocetap_track::{
    Connection, Incident, Io, Memory, Message, PauseFrame, Tally, TracedPacket, Traffic, reserved,
};

use super::KeyedDigest;
use crate::{Config, IoSplit, Side, Span, Split};

/// Sees events on the statistics thread, in each tracker's order, to write records. `()` ignores them all.
///
/// It is shown those of watched flows and, with [`crate::Config::shows_all`], every message and I/O. It may block:
/// readers go on, and live workers count the events that they cannot hand over.
pub trait Observer {
    fn message(&mut self, _point: usize, _message: &Message) {}
    fn incident(&mut self, _point: usize, _incident: &Incident) {}
    fn io(&mut self, _point: usize, _io: &Io, _split: Option<IoSplit>) {}
    /// `headers` is the frame without its payload, up to 512 bytes.
    fn traced_packet(&mut self, _point: usize, _traced: &TracedPacket, _headers: &[u8]) {}
}

impl Observer for () {}

/// Shows events to the first, if there is one, and to the second.
impl<A: Observer, B: Observer> Observer for (Option<A>, B) {
    fn message(&mut self, point: usize, message: &Message) {
        self.0.iter_mut().for_each(|first| first.message(point, message));
        self.1.message(point, message);
    }

    fn incident(&mut self, point: usize, incident: &Incident) {
        self.0.iter_mut().for_each(|first| first.incident(point, incident));
        self.1.incident(point, incident);
    }

    fn io(&mut self, point: usize, io: &Io, split: Option<IoSplit>) {
        self.0.iter_mut().for_each(|first| first.io(point, io, split));
        self.1.io(point, io, split);
    }

    fn traced_packet(&mut self, point: usize, traced: &TracedPacket, headers: &[u8]) {
        self.0.iter_mut().for_each(|first| first.traced_packet(point, traced, headers));
        self.1.traced_packet(point, traced, headers);
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Record {
    Message(Message),
    /// With whether its QP has a trace.
    Incident(Incident, bool),
    Io(Io),
    /// With whether its QP has a trace, and the place of its headers.
    TracedPacket(TracedPacket, bool, Range<usize>),
    /// Any packet, with the place of its headers.
    Sample(TracedPacket, Range<usize>),
    /// With when it happened. No bound of the selected period lies within that time.
    Item(Span, Item),
}

/// What crosses only where a file is itemised.
#[derive(Clone, Debug)]
pub(crate) enum Item {
    Traffic(Traffic),
    /// With the power of two that its time is known to.
    Tally(Box<Tally>, u32),
    Pause(PauseFrame),
    Connection(Connection),
    QueueingDelay(u64),
}

/// In the order in which one tracker reported them.
#[derive(Clone)]
pub(crate) struct Records {
    pub list: Vec<Record>,
    pub headers: Vec<u8>,
    /// Where no other threads compare them.
    pub digests: Vec<KeyedDigest>,
}

impl Records {
    pub const LEN: usize = 1024;
    pub const MAX_HEADERS: usize = 512;
    const HEADER_BYTES: usize = 32 << 10;

    pub fn new(memory: Memory) -> Self {
        Self {
            list: reserved(Self::LEN, memory),
            headers: reserved(Self::HEADER_BYTES, memory),
            digests: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.list.len() + self.digests.len()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len() >= Self::LEN || self.headers.len() + Self::MAX_HEADERS > Self::HEADER_BYTES
    }

    pub fn show(&self, point: usize, config: &Config, observer: &mut impl Observer) {
        let (side, is_joined) = (config.points[point].side, config.is_joined(point));
        let estimate = |io| {
            Some(IoSplit { parts: Split::estimate(io, side).filter(|_| !is_joined)?, is_estimate: true })
        };
        for record in &self.list {
            match record {
                Record::Message(message) if message.watched || config.shows_all => {
                    observer.message(point, message)
                }
                Record::Incident(incident, _) if incident.watched => observer.incident(point, incident),
                // The join shows it, once it has its split.
                Record::Io(_) if config.shows_all && is_joined && side == Some(Side::Compute) => {}
                Record::Io(io) if io.watched || config.shows_all => observer.io(point, io, estimate(io)),
                Record::TracedPacket(traced, _, place) if traced.watched => {
                    observer.traced_packet(point, traced, &self.headers[place.clone()]);
                }
                _ => {}
            }
        }
    }

    pub fn clear(&mut self) {
        self.list.clear();
        self.headers.clear();
        self.digests.clear();
    }
}
