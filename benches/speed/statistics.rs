//! The statistics thread behind workers at their full rate, in thread CPU time.
//!
//! One tracker's events go to every worker's recorder, so two cores can make the hand-overs of sixteen. Packet time
//! is set to pass as fast as one worker gets through the stream, and only merging, judging and publishing are timed.

use std::time::Duration;

use anyhow::{Result, ensure};
use rocetap_findings::{Detectors, Publisher, Snapshot};
use rocetap_sim::load::{Hosts, Load, Stream};
use rocetap_stats::{Config, Hop, JoinShard, Losses, Merger, Point, Recorder, Side};
use rocetap_track::{
    Crossing, Frame, Incident, Io, IoKey, Message, PauseFrame, Psn, Qpn, Settings, Sink, TracedPacket,
    Tracker, Traffic,
};

use crate::engine::{self, timed};
use crate::{judged_row, load, qp_pairs};

const WORKERS: usize = 16;
/// Two windows of the findings, and their ends.
const SECONDS: f64 = 11.0;
/// Long enough for the pools to fill, and for every one of a million pairs to be handed over twice.
const LONG_SECONDS: f64 = 100.0;

/// Each serves a point of its own, so that no two share a row.
struct Recorders(Vec<Recorder>);

impl Sink for Recorders {
    fn message(&mut self, message: &Message) {
        self.0.iter_mut().for_each(|recorder| recorder.message(message));
    }

    fn incident(&mut self, incident: &Incident) {
        self.0.iter_mut().for_each(|recorder| recorder.incident(incident));
    }

    /// Counts that a recorder refuses are missed by the check at the end.
    fn traffic(&mut self, traffic: &Traffic) -> bool {
        self.0.iter_mut().for_each(|recorder| _ = recorder.traffic(traffic));
        true
    }

    fn pause(&mut self, frame: &PauseFrame) {
        self.0.iter_mut().for_each(|recorder| recorder.pause(frame));
    }

    fn io_started(&mut self, key: &IoKey) {
        self.0.iter_mut().for_each(|recorder| recorder.io_started(key));
    }

    /// Only two neighbours see the same I/O.
    fn io(&mut self, io: &Io) {
        for (index, recorder) in (0..).zip(&mut self.0) {
            recorder.io(&Io { qpn: Qpn::new(io.qpn.get() ^ (index / 2) << 21), ..*io });
        }
    }

    fn wants_crossings(&self) -> bool {
        self.0[0].wants_crossings()
    }

    fn next_crossing(&mut self, flow: u64, psn: Psn, time_ns: u64) -> bool {
        let taken = self.0.iter_mut().map(|recorder| usize::from(recorder.next_crossing(flow, psn, time_ns)));
        taken.sum::<usize>() > 0
    }

    /// Likewise, with a router between them.
    fn crossing(&mut self, packet: &Crossing) {
        for (index, recorder) in (0..).zip(&mut self.0) {
            let own = |qpn: Qpn| Qpn::new(qpn.get() ^ (index / 2) << 21);
            let (ttl, acknowledges) =
                (64 - index as u8 % 2, packet.acknowledges.map(|(qpn, psn)| (own(qpn), psn)));
            recorder.crossing(&Crossing { qpn: own(packet.qpn), ttl, acknowledges, ..*packet });
        }
    }

    fn traced_packet(&mut self, traced: &TracedPacket, headers: &[u8]) {
        self.0.iter_mut().for_each(|recorder| recorder.traced_packet(traced, headers));
    }
}

/// What is matched between the workers' points.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Joined {
    Nothing,
    Ios,
    Hops,
}

struct Bench {
    tracker: Tracker,
    /// Stands in for the trackers of the other workers, which would only repeat the first one's work.
    idle_tracker: Tracker,
    recorders: Recorders,
    merger: Merger<Detectors>,
    join_shards: Vec<JoinShard>,
    joining: Duration,
    /// Kept as a reader would keep it, so that the rows that change are copied.
    published: Snapshot,
    published_ns: u64,
    busy: Duration,
}

impl Bench {
    fn new(load: &Load, workers: usize, joined: Joined) -> Result<Self> {
        let side =
            |worker: usize| (joined == Joined::Ios).then_some([Side::Compute, Side::Storage][worker % 2]);
        let point = |worker| Point { side: side(worker), ..Point::named(worker.to_string()) };
        let join_shards = if joined == Joined::Nothing { 0 } else { workers / JoinShard::WORKERS };
        let compares_points = joined == Joined::Hops;
        let mut config =
            Config { join_shards, compares_points, ..Config::live((0..workers).map(point).collect(), 1) };
        // A fast machine gives a million pairs more messages than the usual memory holds.
        config.limits.pair_bytes *= 4;
        let mut merger = Merger::new(config.clone(), Detectors::new(&config));
        let tracker = Tracker::new(&Settings { qp_pairs: qp_pairs(load), ..Settings::live(1) })?;
        // Sixteen recorders with room for a million host pairs each would not fit in memory.
        let idle_tracker = Tracker::new(&Settings { qp_pairs: 1 << 17, ..Settings::live(1) })?;
        let sized_for = if workers == 1 { &tracker } else { &idle_tracker };
        let recorders = Recorders((0..workers).map(|point| merger.recorder(point, sized_for)).collect());
        let published = Snapshot::of(merger.stats());
        Ok(Self {
            tracker,
            idle_tracker,
            recorders,
            join_shards: merger.take_join_shards(),
            joining: Duration::ZERO,
            merger,
            published,
            published_ns: 0,
            busy: Duration::ZERO,
        })
    }

    fn each_recorder(&mut self, mut work: impl FnMut(&mut Recorder, &mut Tracker)) {
        for (index, recorder) in self.recorders.0.iter_mut().enumerate() {
            work(recorder, if index == 0 { &mut self.tracker } else { &mut self.idle_tracker });
        }
    }

    fn piece(&mut self, frames: &[Frame]) {
        let mut now_ns = 0;
        for burst in frames.chunks(Tracker::BURST) {
            now_ns = burst[burst.len() - 1].time_ns;
            self.tracker.process(burst, &mut self.recorders);
            self.each_recorder(|recorder, tracker| recorder.poll(tracker, now_ns));
        }
        self.joining += timed(|| self.join_shards.iter_mut().for_each(|shard| while shard.poll() {}));
        self.busy += timed(|| {
            while self.merger.poll(&mut ()) {}
            if Duration::from_nanos(now_ns - self.published_ns) >= Publisher::PERIOD {
                (self.published, self.published_ns) = (Snapshot::of(self.merger.latest()), now_ns);
            }
        });
    }

    /// A statistics thread that skips work would look fast.
    fn check(mut self, stream: &Stream) -> Result<()> {
        let mut is_all = false;
        while !is_all {
            is_all = true;
            self.each_recorder(|recorder, tracker| is_all &= recorder.flush(tracker));
            while self.merger.poll(&mut ()) {}
        }
        self.recorders.0.clear();
        while !self.merger.is_done() {
            self.join_shards.retain_mut(|shard| shard.poll() || !shard.is_done());
            self.merger.poll(&mut ());
        }
        let snapshot = self.merger.stats().snapshot();
        let frames = snapshot.points()[0].totals().tally.frames;
        ensure!((frames.frames, frames.untracked_packets) == (stream.expected().frames, 0), "{frames:?}");
        // The digests of the last tenth of a second are still open.
        for Hop { counts, .. } in snapshot.hops() {
            let is_whole = (frames.frames * 49 / 50..=frames.frames).contains(&counts.packets);
            ensure!(is_whole && counts.lost_packets == 0, "{counts:?} of {} packets", frames.frames);
        }
        for point in snapshot.points() {
            let (totals, hosts, losses) = (&point.totals().events, point.hosts(), point.losses());
            let by_host = hosts.iter().fold((0, 0), |(messages, naks), host| {
                (messages + host.sent.events.messages, naks + host.sent.events.naks)
            });
            ensure!(point.join_counts().unmatched_ios == 0, "{:?}", point.join_counts());
            ensure!(losses == Losses::default(), "something was dropped: {losses:?}");
            ensure!(
                by_host == (totals.messages.total(), totals.naks.total()),
                "the pairs miss some of {totals:?}"
            );
        }
        Ok(())
    }
}

fn case(name: &str, load: &Load, workers: usize, joined: Joined, seconds: f64) -> Result<()> {
    let load = Load { snap_len: load.snap_len.min(engine::SLOT), ..*load };
    let rate = engine::rate(&load)?;
    let (mut bench, mut stream) = (Bench::new(&load, workers, joined)?, load.stream(u64::MAX, 1));
    let (mut slots, mut start_ns, mut sent) = (engine::slots(), None, 0_u64);
    while (sent as f64) < rate * seconds {
        let mut frames = engine::piece(&mut stream, &mut slots);
        for frame in &mut frames {
            frame.time_ns = *start_ns.get_or_insert(frame.time_ns) + (sent as f64 * 1e9 / rate) as u64;
            sent += 1;
        }
        bench.piece(&frames);
    }
    let [cores, joining] = [bench.busy, bench.joining].map(|time| time.as_secs_f64() / (sent as f64 / rate));
    let each_shard = joining / bench.join_shards.len().max(1) as f64;
    bench.check(&stream)?;
    let behind = if workers == 1 { "one worker".to_owned() } else { format!("{workers} workers") };
    let limit = workers as f64 / WORKERS as f64;
    judged_row(
        &format!("Statistics thread behind {behind}, {name}"),
        &format!("{cores:.3} cores at {:.1} Mpps a worker, nothing dropped", rate / 1e6),
        &format!("≤ {limit}"),
        cores <= limit,
    );
    if joined != Joined::Nothing {
        let measure = format!("Each thread that matches what {} of those workers saw", JoinShard::WORKERS);
        judged_row(&measure, &format!("{each_shard:.3} cores"), "≤ 1", each_shard <= 1.0);
    }
    Ok(())
}

/// With `only`, that stream alone.
pub fn all_cases(only: Option<&str>) -> Result<()> {
    only.map(load).transpose()?;
    for (name, load) in Load::NAMED.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)) {
        if let Hosts::AllToAll(hosts) = load.hosts {
            case(&format!("`{name}`"), load, 1, Joined::Nothing, LONG_SECONDS)?;
            // Workers share the pairs out, so sixteen have a million between them.
            let hosts = hosts / WORKERS.isqrt() as u32;
            let share = Load { hosts: Hosts::AllToAll(hosts), qps: hosts * (hosts - 1), ..*load };
            case(
                &format!("a sixteenth of the pairs of `{name}` each"),
                &share,
                WORKERS,
                Joined::Nothing,
                SECONDS,
            )?;
        } else {
            case(&format!("`{name}`"), load, WORKERS, Joined::Nothing, SECONDS)?;
        }
        if *name == "nvme" {
            case("`nvme`, half of them at each side", load, WORKERS, Joined::Ios, SECONDS)?;
        }
        if ["10k-qps", "one-pair"].contains(name) {
            case(&format!("`{name}` over hops"), load, JoinShard::WORKERS, Joined::Hops, SECONDS)?;
        }
    }
    Ok(())
}
