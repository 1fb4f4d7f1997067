//! The packet path allocates nothing: a tracker with live settings, and the recorder that a worker has.

use std::sync::Arc;

use rocetap_sim::load::{Hosts, Load};
use rocetap_stats::{Config, Merger, Observer, Point, PointReport, PointStats, Recorder};
use rocetap_track::{Frame, LinkType, Settings, TracedPacket, Tracker, Watch, WatchRule};

const FRAMES: u64 = 100_000;
/// Stretches a stream over eight seconds, so that buffers are handed over and idle flows evicted.
const SLOWER: u64 = 1000;
const BURSTS_PER_MERGE: usize = 8;

struct Run {
    allocations: u64,
    watched_packets: u64,
    report: PointReport,
}

#[derive(Default)]
struct WatchedPackets(u64);

impl Observer for WatchedPackets {
    fn traced_packet(&mut self, _point: usize, traced: &TracedPacket, _headers: &[u8]) {
        self.0 += u64::from(traced.watched);
    }
}

/// Counts from the first packet on, with no warm-up. Merging is the statistics thread's work, and is left out.
fn run(name: &str, qp_pairs: u32, recorder: impl FnOnce(&mut Merger<()>, &Tracker) -> Recorder) -> Run {
    let load = Load { qps: 300, hosts: Hosts::Pairs(100), ..Load::named(name).unwrap() };
    let (mut stream, mut slots) = (load.stream(FRAMES, 1), vec![[0; 128]; 2 * FRAMES as usize]);
    let mut start_ns = None;
    let frames = slots.iter_mut().map_while(|slot| {
        let filled = stream.fill(slot)?;
        let start_ns = *start_ns.get_or_insert(filled.time_ns);
        let time_ns = start_ns + (filled.time_ns - start_ns) * SLOWER;
        Some(Frame { time_ns, link: LinkType::Ethernet, port: 0, data: &slot[..filled.captured_len] })
    });
    let frames: Vec<_> = frames.collect();

    let mut merger = Merger::new(Config::live(vec![Point::named("tap")], 1), ());
    let mut tracker = Tracker::new(&Settings { qp_pairs, ..Settings::live(1) }).unwrap();
    let mut recorder = recorder(&mut merger, &tracker);
    let everything = Watch { rules: vec![WatchRule::default()], ignore_others: false };
    let lists = [Watch::default(), everything].map(Arc::new);
    tracker.set_watch(lists[0].clone());

    let (mut allocations, mut watched) = (0, WatchedPackets::default());
    for (index, piece) in frames.chunks(BURSTS_PER_MERGE * Tracker::BURST).enumerate() {
        let measured = allocation_counter::measure(|| {
            if index % 32 == 0 {
                tracker.set_watch(lists[index / 32 % 2].clone());
                recorder.flush(&mut tracker);
            }
            for burst in piece.chunks(Tracker::BURST) {
                let now_ns = burst[burst.len() - 1].time_ns;
                tracker.process(burst, &mut recorder);
                recorder.poll(&mut tracker, now_ns);
                tracker.idle(now_ns, &mut recorder);
            }
        });
        allocations += measured.count_total;
        while merger.poll(&mut watched) {}
    }
    let report = merger.stats().snapshot().reports(PointStats::report_pairs).0.remove(0);
    Run { allocations, watched_packets: watched.0, report }
}

/// `seen` names a total which shows that the traffic took the path in question.
fn assert_no_allocation(name: &str, qp_pairs: u32, seen: &str) {
    let run = run(name, qp_pairs, |merger, tracker| merger.recorder(0, tracker));
    let report = serde_json::to_value(&run.report).unwrap();
    assert!(report.pointer(seen).and_then(|count| count.as_u64()) > Some(0), "{name}: no {seen}");
    assert!(run.watched_packets > 0, "{name}: nothing was watched");
    assert_eq!(run.allocations, 0, "{name}");
}

#[test]
fn writes_allocate_nothing() {
    assert_no_allocation("10k-qps", 1024, "/totals/messages/write");
}

#[test]
fn loss_allocates_nothing() {
    assert_no_allocation("loss", 1024, "/totals/naks/sequence");
}

#[test]
fn churn_and_eviction_allocate_nothing() {
    assert_no_allocation("churn", 2048, "/totals/evicted_flows");
}

#[test]
fn a_full_table_allocates_nothing() {
    assert_no_allocation("churn", 256, "/totals/untracked_packets");
}

#[test]
fn nvme_allocates_nothing() {
    assert_no_allocation("nvme", 1024, "/io/0/ios");
}

#[test]
fn flows_with_no_replies_allocate_nothing() {
    assert_no_allocation("unpaired", 1024, "/totals/goodput_bytes");
}

#[test]
fn the_counter_sees_a_recorder_that_grows() {
    assert!(run("10k-qps", 1024, |merger, tracker| merger.stats().recorder(0, tracker)).allocations > 0);
}
