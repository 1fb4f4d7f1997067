//! A tracker and its recorder as a worker has them, on frames in memory, in thread CPU time.

use std::time::Duration;

use anyhow::{Result, ensure};
use cpu_time::ThreadTime;
use rocetap_findings::Publisher;
use rocetap_sim::load::{Load, Stream};
use rocetap_stats::{Config, Point, Recorder};
use rocetap_track::{Frame, LinkType, Settings, Tracker};

use crate::{judged_row, load, qp_pairs, row};

/// Frames are made, and hand-overs merged, between pieces.
const PIECE: usize = 1 << 15;
pub const SLOT: usize = 128;
/// How long a ring of 4,096 descriptors lasts at 12 Mpps.
const PAUSE_LIMIT_US: f64 = 340.0;

struct Engine {
    tracker: Tracker,
    recorder: Recorder,
    publisher: Publisher,
    now_ns: u64,
}

impl Engine {
    fn new(load: &Load) -> Result<Self> {
        let mut publisher = Publisher::new(Config::live(vec![Point::named("bench")], 1));
        let tracker = Tracker::new(&Settings { qp_pairs: qp_pairs(load), ..Settings::live(1) })?;
        Ok(Self { recorder: publisher.recorder(0, &tracker), tracker, publisher, now_ns: 0 })
    }

    fn burst(&mut self, frames: &[Frame]) {
        self.now_ns = frames[frames.len() - 1].time_ns;
        self.tracker.process(frames, &mut self.recorder);
        self.recorder.poll(&mut self.tracker, self.now_ns);
    }

    fn empty_poll(&mut self, after_ns: u64) {
        self.now_ns += after_ns;
        self.tracker.idle(self.now_ns, &mut self.recorder);
        self.recorder.poll(&mut self.tracker, self.now_ns);
    }

    fn merge(&mut self) {
        while self.publisher.poll(&mut ()) {}
    }

    /// Gives `work` so many pieces of an endless stream.
    fn feed(&mut self, stream: &mut Stream, pieces: usize, mut work: impl FnMut(&mut Self, &[Frame])) {
        let mut slots = slots();
        for _ in 0..pieces {
            work(self, &piece(stream, &mut slots));
            self.merge();
        }
    }

    /// A tracker that skips work would look fast.
    fn check(&mut self, stream: &Stream) -> Result<()> {
        while !self.recorder.flush(&mut self.tracker) {
            self.merge();
        }
        self.merge();
        self.publisher.publish();
        let point = self.publisher.reader().latest().stats.reports(|_| Vec::new()).0.remove(0);
        let frames = point.totals.frames;
        ensure!(
            (frames.frames, frames.untracked_packets, point.losses.dropped_samples)
                == (stream.expected().frames, 0, 0),
            "not everything was measured: {frames:?}, {:?}",
            point.losses
        );
        Ok(())
    }
}

/// Room for one piece.
pub fn slots() -> Vec<u8> {
    vec![0; PIECE * SLOT]
}

/// The next frames of an endless stream.
pub fn piece<'a>(stream: &mut Stream, slots: &'a mut [u8]) -> Vec<Frame<'a>> {
    let frames = slots.chunks_mut(SLOT).filter_map(|slot| {
        let filled = stream.fill(slot)?;
        Some(Frame {
            time_ns: filled.time_ns,
            link: LinkType::Ethernet,
            port: 0,
            data: &slot[..filled.captured_len],
        })
    });
    frames.collect()
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = ThreadTime::now();
    work();
    start.elapsed()
}

/// Enough for nearly every QP to have been acknowledged.
fn warm_up_pieces(load: &Load) -> usize {
    (2 * load.qps as usize * (usize::from(load.packets_per_message) + 1)).div_ceil(PIECE)
}

/// Frames a second, once the QPs are known.
pub fn rate(load: &Load) -> Result<f64> {
    const PIECES: usize = 160;
    let (mut engine, mut stream) = (Engine::new(load)?, load.stream(u64::MAX, 1));
    let mut times = Vec::new();
    engine.feed(&mut stream, warm_up_pieces(load) + PIECES, |engine, frames| {
        times.push(timed(|| frames.chunks(Tracker::BURST).for_each(|burst| engine.burst(burst))));
    });
    engine.check(&stream)?;
    Ok((PIECES * PIECE) as f64 / times.iter().rev().take(PIECES).sum::<Duration>().as_secs_f64())
}

pub fn rates() -> Result<()> {
    for name in ["10k-qps", "1m-qps", "single-packet", "loss", "nvme"] {
        row(&format!("Engine alone, `{name}`"), &format!("{:.1} Mpps", rate(&load(name)?)? / 1e6));
    }
    Ok(())
}

pub fn pauses() -> Result<()> {
    let ([bursts, polls], [bursts_again, polls_again]) = (life_of_a_million_qps()?, life_of_a_million_qps()?);
    report_longest("Longest burst, `1m-qps`", &bursts, &bursts_again)?;
    report_longest("Longest poll while those QPs are evicted", &polls, &polls_again)
}

/// The times of the bursts that fill an empty table, and of the polls in the silence that empties it.
fn life_of_a_million_qps() -> Result<[Vec<Duration>; 2]> {
    const POLL_NS: u64 = 30_000;
    const POLLS_PER_MERGE: usize = 1024;
    let load = load("1m-qps")?;
    let (mut engine, mut stream) = (Engine::new(&load)?, load.stream(u64::MAX, 1));
    let mut bursts = Vec::new();
    engine.feed(&mut stream, 2 * warm_up_pieces(&load), |engine, frames| {
        bursts.extend(frames.chunks(Tracker::BURST).map(|burst| timed(|| engine.burst(burst))));
    });
    engine.check(&stream)?;

    // The silence is skipped, so that every wait has run out at once. A live worker makes no such leap.
    engine.empty_poll(2 * Settings::live(0).idle_ns);
    let mut polls = Vec::new();
    while engine.tracker.occupancy().flow_entries > 0 {
        ensure!(polls.len() < 1 << 22, "idle flows are not evicted: {:?}", engine.tracker.occupancy());
        polls.extend((0..POLLS_PER_MERGE).map(|_| timed(|| engine.empty_poll(POLL_NS))));
        engine.merge();
    }
    Ok([bursts, polls])
}

/// Thread CPU time includes interrupts and a hypervisor's work. With the same seeds, two runs do the same
/// work in each step, so the shorter of its two times is the engine's own.
fn report_longest(measure: &str, first: &[Duration], second: &[Duration]) -> Result<()> {
    ensure!(first.len() == second.len(), "two runs took different steps");
    let micros = |time: Option<&Duration>| time.map_or(0.0, Duration::as_secs_f64) * 1e6;
    let own = micros(first.iter().zip(second).map(|(first, second)| first.min(second)).max());
    let interrupted = micros(first.iter().chain(second).max());
    let result = format!("{own:.0} µs; {interrupted:.0} µs with the machine's interruptions");
    judged_row(measure, &result, &format!("≤ {PAUSE_LIMIT_US} µs"), own <= PAUSE_LIMIT_US);
    Ok(())
}
