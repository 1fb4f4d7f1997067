//! A receive queue: one thread's end of a port.
//!
//! It owns the buffers that it has taken, and gives them their time. It makes no control call.

mod burst;
mod read_ahead;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use burst::{Burst, Packet};
pub(crate) use read_ahead::ReadAhead;

use crate::HostClock;
use crate::clock::{Reading, StampScale};
use crate::port::{Replay, Stamps};

/// How a queue's packets get their time.
pub(crate) enum Stamping {
    Replay(Replay),
    Ring { closed: Arc<AtomicBool> },
    Kernel(Stamps),
    Hardware(Arc<StampScale>),
    Software,
}

pub struct RxQueue<'port> {
    pub(crate) read_ahead: ReadAhead<'port>,
    pub(crate) depth: usize,
    pub(crate) stamping: Stamping,
    pub(crate) clock: HostClock,
    pub(crate) ended: bool,
}

// SAFETY: DPDK lets any one thread poll a queue, and there is one `RxQueue` for each.
unsafe impl Send for RxQueue<'_> {}

impl<'port> RxQueue<'port> {
    /// Frees the packets that are waiting, and says how many there were. It stops after one ring's worth,
    /// since traffic may come as fast as it goes.
    pub fn discard_waiting(&mut self, scratch: &mut Burst<'port>) -> usize {
        let mut discarded = 0;
        while discarded < self.depth + Burst::CAPACITY {
            self.receive(scratch);
            if scratch.is_empty() {
                break;
            }
            discarded += scratch.len();
        }
        scratch.clear();
        discarded
    }

    /// Whether a file was read to its end, or a ring is empty and has lost its feeder.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Replaces the burst's packets with the next ones, if any are waiting.
    #[inline]
    pub fn receive(&mut self, burst: &mut Burst<'port>) {
        if !burst.is_empty() {
            burst.clear();
        }
        if self.ended {
            return;
        }
        let mut poll = |burst: &mut Burst<'port>, room: usize| {
            self.read_ahead.fill_to(room);
            self.read_ahead.deliver(burst);
        };
        match &mut self.stamping {
            Stamping::Replay(replay) => {
                self.ended = !replay.feed();
                poll(burst, Burst::CAPACITY);
            }
            Stamping::Ring { closed } => {
                let closed = closed.load(Ordering::Acquire);
                poll(burst, Burst::CAPACITY);
                self.ended = closed && !burst.is_full();
            }
            Stamping::Kernel(stamps) => {
                let mut times_ns = [0; Burst::CAPACITY];
                poll(burst, stamps.peek(&mut times_ns));
                stamps.advance(burst.len());
                burst.0.iter_mut().zip(times_ns).for_each(|(packet, time_ns)| packet.raw.time = time_ns);
            }
            Stamping::Hardware(shared) => {
                poll(burst, Burst::CAPACITY);
                let Some(last) = burst.last() else { return };
                let (scale, host_ns) = (shared.scale(), self.clock.now_ns());
                shared.offer(Reading { ticks: last.raw.time, host_ns });
                restamp(burst, |ticks| {
                    scale.and_then(|scale| scale.plausible_ns(ticks, host_ns)).unwrap_or(host_ns)
                });
            }
            Stamping::Software => {
                poll(burst, Burst::CAPACITY);
                if !burst.is_empty() {
                    let now_ns = self.clock.now_ns();
                    restamp(burst, |_| now_ns);
                }
            }
        }
        // A file's and the kernel's packets are copied by this core, and so are in its cache.
        if burst.is_full() && !matches!(self.stamping, Stamping::Replay(_) | Stamping::Kernel(_)) {
            self.read_ahead.fill_to(Burst::CAPACITY);
        }
    }

    /// The cache lines that a packet of the next burst will need, if the queue has a backlog.
    #[inline(always)]
    pub fn upcoming_lines(&self, nth: usize) -> Option<[*const u8; 4]> {
        self.read_ahead.lines(nth)
    }
}

#[inline]
fn restamp(burst: &mut Burst<'_>, to_ns: impl Fn(u64) -> u64) {
    for packet in &mut burst.0 {
        packet.raw.time = to_ns(packet.raw.time);
    }
}
