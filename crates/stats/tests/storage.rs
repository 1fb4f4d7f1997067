//! I/Os at one point, and matched between two.

mod common;

use std::ops::Range;

use common::*;
use rocetap_stats::{
    Config, IoPath, Merger, Part, Point, PointReport, PointStats, Side, Split, Stats, WarningKind,
};
use rocetap_track::{Io, IoKey, IoOp, IoOutcome, Sink};

const HOURS_APART: u64 = 5 * 3600 * SECOND;

fn two_sides() -> Config {
    let mut config = Config::file(vec![Point::at(Side::Compute), Point::at(Side::Storage)], 1);
    config.limits.waiting_ios = 2500;
    config
}

struct Report {
    points: Vec<PointReport>,
    io_paths: Vec<IoPath>,
    warnings: Vec<WarningKind>,
}

/// Reads two files of I/Os as `analyze` does. Also returns how often they were read.
fn analyze(config: Config, files: [&[Io]; 2], may_restart: bool) -> (Report, u32) {
    let mut stats = Stats::new(config.clone(), ());
    let mut open =
        [0, 1].map(|side| Some((stats.recorder(side, &tracker()), tracker(), files[side].chunks(10))));
    while open.iter().any(Option::is_some) {
        let file = &mut open[stats.next_point().unwrap()];
        let (recorder, tracker, bursts) = file.as_mut().expect("a closed side is not named");
        if let Some(burst) = bursts.next() {
            burst.iter().for_each(|io| recorder.io(io));
            stats.absorb(recorder, tracker, burst[0].start_ns, &mut ());
        } else if let Some((recorder, mut tracker, _)) = file.take() {
            stats.close(recorder, &mut tracker, &mut ());
        }
        if stats.must_restart() && may_restart {
            let (report, runs) =
                analyze(Config { alignment: Some(stats.alignment()), ..config }, files, true);
            return (report, runs + 1);
        }
    }
    stats.finish();
    let snapshot = stats.snapshot();
    let (points, io_paths) = snapshot.reports(PointStats::report_pairs);
    let warnings = snapshot.warnings().into_iter().map(|warning| warning.kind);
    (Report { points, io_paths, warnings: warnings.filter(|&kind| kind != WarningKind::NoRoce).collect() }, 1)
}

/// The RTT of each I/O is its number, so that a wrong match shows in the sum. The storage clock runs fast.
fn files(compute: Range<u64>, storage: Range<u64>) -> [Vec<Io>; 2] {
    let iol_ns = |index| 50_000 + index * 7919 % 10_000;
    [
        compute.map(|index| io(index, START + index * 10_000, iol_ns(index) + index)).collect(),
        storage.map(|index| io(index, START - HOURS_APART + index * 10_300, iol_ns(index))).collect(),
    ]
}

#[test]
fn every_io_of_the_overlap_is_matched_in_bounded_memory() {
    for (compute, storage, expected_runs) in [
        (0..20_000, 0..20_000, 1),
        (0..20_000, 100..19_000, 1),
        (0..20_000, 15_000..40_000, 2),
        (9_000..10_000, 0..20_000, 2),
        (0..90_000, 85_000..170_000, 2),
    ] {
        let overlap = compute.start.max(storage.start)..compute.end.min(storage.end);
        let files = files(compute, storage);
        let (report, runs) = analyze(two_sides(), [&files[0], &files[1]], true);
        let (path, matched) = (&report.io_paths[0], overlap.end - overlap.start);
        assert_eq!((path.ios, path.rtt.sum_ns, runs), (matched, overlap.sum(), expected_runs));
        for (point, file) in report.points.iter().zip(&files) {
            assert_eq!(point.join.unmatched_ios, file.len() as u64 - matched);
        }
        assert_eq!(report.warnings, []);
    }
}

#[test]
fn what_spoils_the_match_is_named() {
    let warned =
        |[compute, storage]: [Vec<Io>; 2]| analyze(two_sides(), [&compute, &storage], false).0.warnings;
    assert_eq!(warned(files(0..2000, 2000..4000)), [WarningKind::NoIoInCommon]);
    assert_eq!(warned(files(0..20_000, 6000..20_000)), [WarningKind::LateOverlap]);
    let [compute, storage] = files(0..100, 0..100);
    assert_eq!(warned([storage, compute]), [WarningKind::SidesSwapped]);
}

#[test]
fn a_fetched_write_crosses_the_network_twice() {
    // 100 each way, 30 at the host, 500 at the target and 40 of data.
    let write = |iol_ns, dal_ns, dpl_ns| {
        let read = io(1, START, iol_ns);
        Io { key: IoKey { op: IoOp::Write, ..read.key }, dal_ns: Some(dal_ns), dpl_ns: Some(dpl_ns), ..read }
    };
    let (report, _) = analyze(two_sides(), [&[write(970, 900, 30)], &[write(770, 500, 230)]], false);
    let path = &report.io_paths[0];
    assert_eq!(path.mean_ns, Some(Split { storage: 500, compute: 30, network: 400, transfer: 40 }));
    assert_eq!((path.op, path.rtt.sum_ns, path.dominant), ("write", 200, Some(Part::Storage)));
    let estimates = report.points.iter().map(|point| point.io[0].rtt_estimate.map(|times| times.sum_ns));
    assert_eq!(estimates.collect::<Vec<_>>(), [Some(900), None]);
}

#[test]
fn outcomes_are_counted_apart() {
    let mut rig = Rig::new(file_config());
    let completed = [0, 0, 0x0281, 0x0281, 0x0002].map(|status| IoOutcome::Completed { status });
    for outcome in completed.into_iter().chain([IoOutcome::Abandoned, IoOutcome::Unfinished]) {
        let io = Io { outcome, ..io(1, START, 1000) };
        rig.sink.io_started(&io.key);
        rig.sink.io(&io);
    }
    let row = &report(&rig.finish()).io[0];
    assert_eq!((row.ios, row.bytes, row.errors, row.abandoned, row.outstanding), (5, 8192, 3, 1, 1));
    assert_eq!(serde_json::json!(row.errors_by_status), serde_json::json!({"0x0002": 1, "0x0281": 2}));
    assert_eq!((row.iol.sum_ns, row.dal.sum_ns, row.dpl.count), (5000, 2500, 0));
}

#[test]
fn live_an_io_that_the_other_side_never_shows_is_given_up() {
    let mut rig = Rig::new(Config::live(two_sides().points, 1));
    rig.sink.io(&io(1, START, 1000));
    rig.reach(START + SECOND);
    assert_eq!(rig.stats.snapshot().points()[0].join_counts().unmatched_ios, 0);
    rig.reach(START + 60 * SECOND);
    assert_eq!(rig.stats.snapshot().points()[0].join_counts().unmatched_ios, 1);
}

#[test]
fn live_shards_match_what_any_two_workers_saw_and_workers_allocate_nothing() {
    let mut merger = Merger::new(Config { join_shards: 3, ..Config::live(two_sides().points, 1) }, ());
    let mut workers = [0, 0, 1, 1, 1].map(|point| (merger.recorder(point, &tracker()), tracker()));
    let shards = merger.take_join_shards();
    let of_many_hosts =
        |io: &Io| Io { key: IoKey { hosts: hosts(1 + io.psn.get() % 40, 99), ..io.key }, ..*io };
    let [compute, storage] = files(0..9000, 1000..9500);
    let allocations = allocation_counter::measure(|| {
        for (of_side, ios) in [(0..2, &compute), (2..5, &storage)] {
            ios.iter().zip(of_side.cycle()).for_each(|(io, worker)| workers[worker].0.io(&of_many_hosts(io)));
        }
    });
    assert_eq!(allocations.count_total, 0);
    std::thread::scope(|scope| {
        for (recorder, mut tracker) in workers {
            scope.spawn(move || recorder.close(&mut tracker));
        }
        for mut shard in shards {
            scope.spawn(move || while shard.poll() || !shard.is_done() {});
        }
        merge_to_end(&mut merger);
    });
    let (points, paths) = merger.stats().snapshot().reports(PointStats::report_pairs);
    let sum = |of: fn(&IoPath) -> u64| paths.iter().map(of).sum::<u64>();
    assert_eq!(
        (paths.len(), sum(|path| path.ios), sum(|path| path.rtt.sum_ns)),
        (40, 8000, (1000..9000).sum())
    );
    assert_eq!([0, 1].map(|point| points[point].join.unmatched_ios), [1000, 500]);
}
