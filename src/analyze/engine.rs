//! One point's trackers, and how its captures reach them.
//!
//! A large capture is split by host pair into shards, each with a tracker. Every worker reads all of it, which
//! costs less than passing frames between cores, and tracks its own shards. Between two rounds the shards'
//! statistics are merged in a fixed order. Shards and rounds follow from the capture alone, so the number of
//! workers cannot change a result.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrayvec::ArrayVec;
use rayon::prelude::*;
use rocetap_capture::{Reader, Record, Upcoming};
use rocetap_findings::Detectors;
use rocetap_stats::{Observer, Recorder, Stats};
use rocetap_track::{Frame, LinkType, Settings, Tracker, Watch, WatchRule};
use rocetap_wire::Sharding;
use rocetap_wire::infiniband::{Subnet, Ties};

use super::sample::is_worth_sharding;

/// More would serve more cores, and make one core slower.
pub const SHARDS: usize = 4;
/// Its seed is no secret, so that a host pair has the same shard in every run. An uneven spread only costs time.
const SHARDING: Sharding = Sharding::new(SHARDS, 0);
/// The frames that are read at once: with an even spread, a shard's share seldom exceeds one burst.
const READ: usize = SHARDS * Tracker::BURST * 13 / 16;
/// A round ends at whichever comes first.
const ROUND_FRAMES: usize = 1 << 17;
const ROUND_NS: u64 = 100_000_000;
/// A round of fewer is not worth waking a thread for.
const PARALLEL_FRAMES: usize = 1 << 11;

type Shares<'a> = [ArrayVec<Frame<'a>, READ>; SHARDS];

/// A link type, and the port of the frames that have it.
type Inlet = (LinkType, u16);

fn frame_of(Record { time_ns, link: (link, port), data, .. }: Record<'_, Inlet>) -> Frame<'_> {
    Frame { time_ns, link, port, data }
}

struct Shard {
    number: usize,
    tracker: Tracker,
    recorder: Recorder,
}

impl Shard {
    /// Meanwhile it loads the frames that are `upcoming`, from the `first` on.
    #[inline(never)]
    fn track(&mut self, frames: &[Frame<'_>], upcoming: Upcoming<'_>, first: usize) {
        let upcoming = upcoming.from(first);
        self.tracker.process_while(frames, move |nth| upcoming.prefetch(nth), &mut self.recorder);
    }
}

/// How far a worker has read between two merges.
#[derive(Clone, Copy, Default)]
struct Round {
    frames: usize,
    start_ns: u64,
    end_ns: u64,
}

impl Round {
    fn is_over(&self) -> bool {
        self.frames >= ROUND_FRAMES || self.end_ns.abs_diff(self.start_ns) >= ROUND_NS
    }
}

struct Worker {
    reader: Reader<Inlet>,
    /// None are left once the captures have ended.
    shards: Vec<Shard>,
}

impl Worker {
    /// Of a capture that is not sharded, a round is one reading.
    fn burst(&mut self) -> Result<Round> {
        let mut frames = ArrayVec::<_, { 2 * Tracker::BURST }>::new();
        let (upcoming, notices) = self.reader.read_burst(&mut frames, frame_of)?;
        notices.for_each(|notice| self.shards.iter_mut().for_each(|shard| shard.tracker.notify(notice)));
        let (Some(first), Some(last)) = (frames.first(), frames.last()) else { return Ok(Round::default()) };
        for (nth, burst) in frames.chunks(Tracker::BURST).enumerate() {
            self.shards[0].track(burst, upcoming, nth * Tracker::BURST);
        }
        Ok(Round { frames: frames.len(), start_ns: first.time_ns, end_ns: last.time_ns })
    }

    fn round(&mut self) -> Result<Round> {
        let mut round = Round::default();
        while !round.is_over() {
            let mut frames = ArrayVec::<_, READ>::new();
            let (upcoming, notices) = self.reader.read_burst(&mut frames, frame_of)?;
            notices.for_each(|notice| self.shards.iter_mut().for_each(|shard| shard.tracker.notify(notice)));
            let (Some(first), Some(last)) = (frames.first(), frames.last()) else { break };
            let start_ns = if round.frames == 0 { first.time_ns } else { round.start_ns };
            round = Round { frames: round.frames + frames.len(), start_ns, end_ns: last.time_ns };

            // Tracking hides the wait for as many of the next frames as this worker tracks now.
            let mut loaded = frames.len() - frames.len() * self.shards.len() / SHARDS;
            let mut shares = std::array::from_fn(|_| ArrayVec::new());
            share_out(&frames[..loaded], &mut shares, |nth| upcoming.prefetch(nth));
            share_out(&frames[loaded..], &mut shares, |_| ());
            for shard in &mut self.shards {
                match &shares[shard.number][..] {
                    [] => shard.tracker.idle(last.time_ns, &mut shard.recorder),
                    share => shard.track(share, upcoming, loaded),
                }
                loaded += shares[shard.number].len();
                shard.recorder.reach(&mut shard.tracker, last.time_ns);
            }
        }
        Ok(round)
    }

    /// Returns how many of its shards have more to settle.
    fn finish_some(&mut self) -> usize {
        let is_open = |shard: &mut Shard| usize::from(!shard.recorder.finish_some(&mut shard.tracker));
        self.shards.iter_mut().map(is_open).sum()
    }
}

/// It also fills other workers' shares, since a branch on the shard would be mispredicted.
#[inline(never)]
fn share_out<'a>(frames: &[Frame<'a>], shares: &mut Shares<'a>, meanwhile: impl Fn(usize)) {
    for (nth, frame) in frames.iter().enumerate() {
        meanwhile(nth);
        shares[SHARDING.of_frame(frame.link, frame.data) % SHARDS].push(*frame);
    }
}

pub struct Engine {
    workers: Vec<Worker>,
    is_sharded: bool,
    last_round: Round,
}

impl Engine {
    pub fn open(captures: &[PathBuf], most_workers: usize) -> Result<Self> {
        let is_sharded = is_worth_sharding(captures);
        let worker = |_| {
            let inlet = |number| Some((LinkType::from_pcap(number)?, 0));
            let reader = Reader::open_with_ports(captures, inlet, |(link, _), port| (link, port))?;
            Ok(Worker { reader, shards: Vec::new() })
        };
        let workers = (0..most_workers.clamp(1, if is_sharded { SHARDS } else { 1 }))
            .map(worker)
            .collect::<Result<_>>()?;
        Ok(Self { workers, is_sharded, last_round: Round::default() })
    }

    /// Reads all of the captures for who has which LID. [`Engine::rewind`] must follow.
    pub fn gather(&mut self, ties: &mut Ties) -> Result<()> {
        let reader = &mut self.workers[0].reader;
        reader.rewind(Arc::default())?;
        loop {
            let mut frames = ArrayVec::<_, READ>::new();
            reader.read_burst(&mut frames, frame_of)?;
            if frames.is_empty() {
                return Ok(());
            }
            frames.iter().filter(|it| it.link == LinkType::InfiniBand).for_each(|it| ties.learn(it.data));
        }
    }

    pub fn rewind(&mut self, subnet: &Arc<Subnet>) -> Result<()> {
        Ok(self.workers.iter_mut().try_for_each(|worker| worker.reader.rewind(subnet.clone()))?)
    }

    /// Gives the workers their trackers.
    pub fn start(&mut self, point: usize, settings: &Settings, stats: &Stats<Detectors>) -> Result<()> {
        let (shards, count) = (if self.is_sharded { SHARDS } else { 1 }, self.workers.len());
        let qpn = stats.config().selection.as_ref().and_then(|selection| selection.qpn);
        let shard = |number| {
            let mut tracker = Tracker::new(settings).context("no memory for the flow table")?;
            if qpn.is_some() {
                tracker.set_watch(
                    Watch { rules: vec![WatchRule { qpn, ..WatchRule::default() }], ignore_others: false }
                        .into(),
                );
            }
            Ok(Shard { number, recorder: stats.recorder(point, &tracker), tracker })
        };
        for (index, worker) in self.workers.iter_mut().enumerate() {
            worker.shards =
                (shards * index / count..shards * (index + 1) / count).map(shard).collect::<Result<_>>()?;
        }
        Ok(())
    }

    pub fn reader(&self) -> &Reader<Inlet> {
        &self.workers[0].reader
    }

    /// Tracks and merges one round, or else finishes. Returns the number of frames.
    pub fn step(&mut self, stats: &mut Stats<Detectors>, observer: &mut impl Observer) -> Result<usize> {
        let longer = |a: Round, b: Round| Ok(if b.frames > a.frames { b } else { a });
        let workers = &mut self.workers;
        // Workers differ only at the end of a file that is still being written.
        self.last_round = match (self.is_sharded, self.last_round.frames) {
            (false, _) => workers[0].burst(),
            (true, ..PARALLEL_FRAMES) => {
                workers.iter_mut().try_fold(Round::default(), |round, worker| longer(round, worker.round()?))
            }
            (true, _) => workers.par_iter_mut().map(Worker::round).try_reduce(Round::default, longer),
        }?;
        let round = self.last_round;
        match round {
            Round { frames: 0, .. } if self.drain(stats, observer) => {}
            Round { frames: 0, .. } => self.finish(stats, observer),
            Round { end_ns, .. } => {
                if self.is_sharded {
                    stats.absorb_earlier(
                        self.shards().map(|shard| (&mut shard.recorder, &mut shard.tracker)),
                        end_ns,
                    );
                }
                for Shard { tracker, recorder, .. } in self.shards() {
                    stats.absorb(recorder, tracker, end_ns, observer);
                }
            }
        }
        Ok(self.last_round.frames)
    }

    fn shards(&mut self) -> impl Iterator<Item = &mut Shard> {
        self.workers.iter_mut().flat_map(|worker| &mut worker.shards)
    }

    /// Tracks one burst of what each shard has held back, so that points stay in step. Says whether any had one.
    #[cold]
    fn drain(&mut self, stats: &mut Stats<Detectors>, observer: &mut impl Observer) -> bool {
        let drain = |Shard { tracker, recorder, .. }: &mut Shard| {
            let time_ns = tracker.drain(recorder);
            usize::from(
                time_ns.inspect(|&time_ns| stats.absorb(recorder, tracker, time_ns, observer)).is_some(),
            )
        };
        self.shards().map(drain).sum::<usize>() > 0
    }

    #[cold]
    fn finish(&mut self, stats: &mut Stats<Detectors>, observer: &mut impl Observer) {
        while self.workers.par_iter_mut().map(Worker::finish_some).sum::<usize>() > 0 {
            self.shards().for_each(|shard| stats.show_records(&mut shard.recorder, observer));
        }
        for mut shard in self.workers.iter_mut().flat_map(|worker| worker.shards.drain(..)) {
            stats.close(shard.recorder, &mut shard.tracker, observer);
        }
    }
}
