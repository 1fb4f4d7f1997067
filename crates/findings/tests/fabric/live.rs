//! The same with workers, shards and a statistics thread, all polled in turn as time passes.

use std::sync::Arc;

use rocetap_control::Names;
use rocetap_findings::{Publisher, Snapshot};
use rocetap_sim::{Connection, Fabric, Hop, MirrorFaults, Op, Recording, RouteFault, Verbs, host_address};
use rocetap_stats::{Config, Point, SECOND_NS};
use rocetap_track::{Settings, Tracker};

use crate::hops::{TAPS, hops_of_findings};
use crate::{frame, measured_hops, summaries, true_hops};

const STEP_NS: u64 = 20_000_000;

/// Shows `each_second` the publisher, and goes on for a while after the last frame.
pub fn run(
    taps: &[Recording],
    seconds: u64,
    mut each_second: impl FnMut(u64, &mut Publisher),
) -> Arc<Snapshot> {
    let mut publisher =
        Publisher::new(Config { join_shards: 2, ..Config::live(TAPS.map(Point::named).into(), 1) });
    let mut workers = Vec::from_iter(taps.iter().enumerate().map(|(point, tap)| {
        let tracker = Tracker::new(&Settings { qp_pairs: 1 << 10, ..Settings::live(1) }).unwrap();
        (publisher.recorder(point, &tracker), tracker, &tap.frames[..], tap.frames[0].time_ns)
    }));
    let mut shards = publisher.take_join_shards();
    for elapsed_ns in (0..seconds * SECOND_NS).step_by(STEP_NS as usize) {
        for (recorder, tracker, rest, start_ns) in &mut workers {
            let now_ns = *start_ns + elapsed_ns;
            let due = rest.split_off(..rest.partition_point(|frame| frame.time_ns <= now_ns)).unwrap();
            let frames = Vec::from_iter(due.iter().map(frame));
            let allocations = allocation_counter::measure(|| {
                tracker.process(&frames, recorder);
                tracker.idle(now_ns, recorder);
                (0..4).for_each(|_| recorder.poll(tracker, now_ns));
            });
            assert_eq!(allocations.count_total, 0);
        }
        shards.iter_mut().for_each(|shard| while shard.poll() {});
        publisher.poll(&mut ());
        if elapsed_ns.is_multiple_of(SECOND_NS) {
            publisher.publish();
            each_second(elapsed_ns / SECOND_NS, &mut publisher);
        }
    }
    publisher.reader().latest()
}

/// Twenty seconds of it.
pub fn paced(fault: RouteFault) -> Fabric {
    let verbs =
        || Verbs { think_ns: 20_000_000..=20_000_000, depth: 1, ..Verbs::new(Op::Write, 1000, 32 << 10) };
    let mut fabric = Fabric::new(4);
    fabric.connections = (0..12).map(|nth| Connection::new(nth % 4, 10 + nth % 3, verbs())).collect();
    fabric.chain_taps(&TAPS);
    fabric.taps[1].clock_offset_ns = 1000 * SECOND_NS as i64;
    Fabric { route_faults: vec![fault], ..fabric }
}

#[test]
fn a_lossy_hop_is_one_finding_from_the_first_and_its_counts_come_out_exact() {
    let fault = RouteFault::HopLoss { hop: Hop { from: 1, to: 2 }, share: 0.005 };
    let (taps, truth) = paced(fault).record(&MirrorFaults::default());
    let mut ids = Vec::new();
    let last = run(&taps, 45, |second, publisher| {
        let snapshot = publisher.reader().latest();
        let expected = if second > 5 { vec![Some([TAPS[1], TAPS[2]])] } else { Vec::new() };
        assert!(
            second == 5 || hops_of_findings(&snapshot) == expected,
            "{second} s: {:?}",
            summaries(&snapshot)
        );
        ids.extend(snapshot.findings.list.iter().map(|finding| finding.id.clone()));
    });
    assert!(ids.iter().all(|id| *id == ids[0]));
    assert_eq!(measured_hops(&last), true_hops(&truth.hops));
}

#[test]
fn a_finding_keeps_the_names_of_its_time() {
    let (taps, _) =
        paced(RouteFault::EdgeLoss { hosts: [2].into(), share: 0.01 }).record(&MirrorFaults::default());
    let names = |host: &str| {
        Arc::new(Names::parse(&format!("address,host\n{},{host}", host_address(2, false))).unwrap())
    };
    let last = run(&taps, 100, |second, publisher| match second {
        0 => publisher.set_names(names("first")),
        12 => {
            assert!(summaries(&publisher.reader().latest())[0].starts_with("At first ("));
            publisher.set_names(names("second"));
        }
        32 => publisher.set_names(names("too-late")),
        _ => {}
    });
    let [finding] = &last.findings.list[..] else { panic!("{:?}", summaries(&last)) };
    assert!(finding.summary.starts_with("At second (") && !finding.ongoing, "{finding:?}");
    assert_eq!(finding.place.names[&finding.hosts[0]]["host"], "second");
}
