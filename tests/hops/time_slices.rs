//! Time slices that begin under overload, while the points are being compared.

use rocetap_findings::Publisher;
use rocetap_sim::{Connection, Fabric, MirrorFaults, Op, RouteFault, Verbs};
use rocetap_stats::{Config, Point, SECOND_NS};
use rocetap_track::{Frame, LinkType, Settings, Tracker};

const TAPS: [&str; 2] = ["a", "b"];
const STEP_NS: u64 = 20_000_000;
const SLICE_NS: u64 = 10 * SECOND_NS;

#[test]
fn loss_elsewhere_is_not_laid_on_a_hop_whose_ends_are_watched_in_turn() {
    let verbs =
        || Verbs { think_ns: 50_000_000..=50_000_000, depth: 1, ..Verbs::new(Op::Write, 1000, 32 << 10) };
    let mut fabric = Fabric::new(4);
    fabric.connections = (0..12).map(|nth| Connection::new(nth % 4, 10 + nth % 3, verbs())).collect();
    fabric.chain_taps(&TAPS);
    fabric.route_faults = vec![RouteFault::EdgeLoss { hosts: [2, 11].into(), share: 0.01 }];
    let (taps, _) = fabric.record(&MirrorFaults::default());

    let mut publisher = Publisher::new(Config::live(TAPS.map(Point::named).into(), 1));
    let mut workers = Vec::from_iter(taps.iter().enumerate().map(|(point, tap)| {
        let tracker = Tracker::new(&Settings { qp_pairs: 1 << 10, ..Settings::live(1) }).unwrap();
        (publisher.recorder(point, &tracker), tracker, &tap.frames[..], tap.frames[0].time_ns)
    }));
    for elapsed_ns in (0..100 * SECOND_NS).step_by(STEP_NS as usize) {
        for (point, (recorder, tracker, rest, start_ns)) in workers.iter_mut().enumerate() {
            let now_ns = *start_ns + elapsed_ns;
            let due = rest.split_off(..rest.partition_point(|frame| frame.time_ns <= now_ns)).unwrap();
            if elapsed_ns < SLICE_NS || elapsed_ns / SLICE_NS % 2 == point as u64 {
                let frames = due.iter().map(|it| Frame {
                    time_ns: it.time_ns,
                    link: LinkType::Ethernet,
                    port: 0,
                    data: &it.data,
                });
                tracker.process(&Vec::from_iter(frames), recorder);
            } else {
                tracker.interrupt();
            }
            tracker.idle(now_ns, recorder);
            (0..4).for_each(|_| recorder.poll(tracker, now_ns));
        }
        while publisher.poll(&mut ()) {}
    }
    publisher.publish();
    let latest = publisher.reader().latest();
    let counts = Vec::from_iter(latest.stats.hops().iter().map(|hop| hop.counts));
    assert!(counts.len() == 2 && counts.iter().all(|it| it.lost_packets == 0), "{counts:?}");
    let found = &latest.findings.list;
    assert!(!found.is_empty() && found.iter().all(|it| it.place.hop.is_none()), "{found:?}");
}
