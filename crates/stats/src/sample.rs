//! The fixed-size records that cross from a worker to the stats side.

use std::ops::Range;

use rocetap_track::{Incident, Io, IoKey, Message, PauseFrame, TracedPacket, Traffic};

#[derive(Clone, Debug)]
pub(crate) enum Sample {
    /// With its FET, so that the division is done once.
    Message(Message, Option<u64>),
    Incident(Incident),
    Traffic(Traffic),
    Pause(PauseFrame),
    /// Commands were sent. Also makes up for starts and ends that were dropped, so it may be negative.
    IosStarted(IoKey, i64),
    Io(Io),
    /// With the place of its headers in the batch.
    TracedPacket(TracedPacket, Range<usize>),
    /// The goodput of all pairs, in finer steps of time than [`Traffic`] has.
    Goodput {
        start_ns: u64,
        end_ns: u64,
        bytes: u64,
    },
}

/// Samples in the order in which one tracker reported them.
#[derive(Default)]
pub(crate) struct Batch {
    pub samples: Vec<Sample>,
    pub headers: Vec<u8>,
    /// The recorder's packet time when it let go of the batch.
    pub now_ns: u64,
}

impl Batch {
    pub fn show(&self, point: usize, observer: &mut impl Observer) {
        for sample in &self.samples {
            match sample {
                Sample::Message(message, _) => observer.message(point, message),
                Sample::Incident(incident) => observer.incident(point, incident),
                Sample::Io(io) => observer.io(point, io),
                Sample::TracedPacket(seen, place) => {
                    observer.traced_packet(point, seen, &self.headers[place.clone()])
                }
                _ => {}
            }
        }
    }

    pub fn clear(&mut self) {
        self.samples.clear();
        self.headers.clear();
    }
}

/// Sees events on the stats side, in each tracker's order, to write records. `()` ignores them all.
/// It may block: readers go on, and live workers count the samples that they cannot hand over.
pub trait Observer {
    fn message(&mut self, _point: usize, _message: &Message) {}
    fn incident(&mut self, _point: usize, _incident: &Incident) {}
    fn io(&mut self, _point: usize, _io: &Io) {}
    /// `headers` is the frame without its payload, up to 512 bytes.
    fn traced_packet(&mut self, _point: usize, _traced: &TracedPacket, _headers: &[u8]) {}
}

impl Observer for () {}
