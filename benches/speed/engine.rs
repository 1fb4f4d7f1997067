//! A tracker and its recorder as a worker has them, on frames in memory, in thread CPU time.

use std::time::Duration;

use anyhow::{Result, ensure};
use cpu_time::ThreadTime;
use rocetap_sim::load::{Load, Stream};
use rocetap_stats::{Config, Merger, Point, Recorder};
use rocetap_track::{Frame, LinkType, Settings, Tracker};

use crate::{LINE_MPPS, judged_row, load, qp_pairs, row};

/// Frames are made, and samples merged, between pieces. The recorder's queue holds one piece's samples.
const PIECE: usize = 1 << 17;
const SLOT: usize = 128;
const RING_DESCRIPTORS: f64 = 4096.0;

struct Engine {
    tracker: Tracker,
    recorder: Recorder,
    merger: Merger,
    now_ns: u64,
}

impl Engine {
    fn new(load: &Load) -> Result<Self> {
        let mut merger = Merger::new(Config::live(vec![Point::named("bench")], 1));
        let tracker = Tracker::new(&Settings { qp_pairs: qp_pairs(load), ..Settings::live(1) })?;
        Ok(Self { tracker, recorder: merger.recorder(0), merger, now_ns: 0 })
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
        while self.merger.poll(&mut ()) {}
    }

    /// Gives `work` so many pieces of an endless stream.
    fn feed(&mut self, stream: &mut Stream, pieces: usize, mut work: impl FnMut(&mut Self, &[Frame])) {
        let mut slots = vec![0; PIECE * SLOT];
        for _ in 0..pieces {
            let frames = slots.chunks_mut(SLOT).filter_map(|slot| {
                let filled = stream.fill(slot)?;
                let data = &slot[..filled.captured_len];
                Some(Frame { time_ns: filled.time_ns, link: LinkType::Ethernet, data })
            });
            work(self, &frames.collect::<Vec<_>>());
            self.merge();
        }
    }

    /// A tracker that skips work would look fast.
    fn check(&mut self, stream: &Stream) -> Result<()> {
        self.recorder.flush(&mut self.tracker);
        self.merge();
        let point = self.merger.reader().report().points.remove(0);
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

fn timed(work: impl FnOnce()) -> Duration {
    let start = ThreadTime::now();
    work();
    start.elapsed()
}

/// Enough for nearly every QP to have been acknowledged.
fn warm_up_pieces(load: &Load) -> usize {
    (2 * load.qps as usize * (usize::from(load.packets_per_message) + 1)).div_ceil(PIECE)
}

pub fn rates() -> Result<()> {
    const PIECES: usize = 40;
    for name in ["10k-qps", "1m-qps", "single-packet", "loss", "nvme"] {
        let load = load(name)?;
        let (mut engine, mut stream) = (Engine::new(&load)?, load.stream(u64::MAX, 1));
        let mut times = Vec::new();
        engine.feed(&mut stream, warm_up_pieces(&load) + PIECES, |engine, frames| {
            times.push(timed(|| frames.chunks(Tracker::BURST).for_each(|burst| engine.burst(burst))));
        });
        engine.check(&stream)?;
        let seconds = times.iter().rev().take(PIECES).sum::<Duration>().as_secs_f64();
        let mpps = (PIECES * PIECE) as f64 / seconds / 1e6;
        row(&format!("Engine alone, `{name}`"), &format!("{mpps:.1} Mpps"));
    }
    Ok(())
}

/// From an empty table to a million QPs, and through the silence in which all of them are evicted.
pub fn pauses() -> Result<()> {
    const POLL_NS: u64 = 30_000;
    const POLLS_PER_MERGE: usize = 1024;
    let load = load("1m-qps")?;
    let (mut engine, mut stream) = (Engine::new(&load)?, load.stream(u64::MAX, 1));
    let mut bursts = Vec::new();
    engine.feed(&mut stream, 2 * warm_up_pieces(&load), |engine, frames| {
        bursts.extend(frames.chunks(Tracker::BURST).map(|burst| timed(|| engine.burst(burst))));
    });
    engine.check(&stream)?;
    report_longest("Longest burst, `1m-qps`", bursts);

    // The silence is skipped, so that every wait has run out at once.
    let mut polls = vec![timed(|| engine.empty_poll(2 * Settings::live(0).idle_ns))];
    while engine.tracker.occupancy().flow_entries > 0 {
        ensure!(polls.len() < 1 << 22, "idle flows are not evicted: {:?}", engine.tracker.occupancy());
        polls.extend((0..POLLS_PER_MERGE).map(|_| timed(|| engine.empty_poll(POLL_NS))));
        engine.merge();
    }
    report_longest("Longest poll while those QPs are evicted", polls);
    Ok(())
}

fn report_longest(measure: &str, mut times: Vec<Duration>) {
    times.sort_unstable();
    let [usual, longest] =
        [times.len() * 9999 / 10_000, times.len() - 1].map(|rank| times[rank].as_secs_f64() * 1e6);
    let limit = (RING_DESCRIPTORS / LINE_MPPS / 10.0).floor() * 10.0;
    let result = format!("{longest:.0} µs (p99.99: {usual:.0} µs)");
    judged_row(measure, &result, &format!("≤ {limit} µs"), longest <= limit);
}
