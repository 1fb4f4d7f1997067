//! The report against a model that keeps every value.

mod common;

use common::*;
use proptest::prelude::*;
use rocetap_stats::{Counts, Merger, Point, PointReport, SizeClass, Snapshot, Times, WarningKind};
use rocetap_track::{Incident, IncidentKind, Message, Nak, Op, Outcome, Pause, PauseFrame, Sink};
use serde_json::json;

fn random_messages(seed: u64, count: u64, host_count: u64) -> Vec<Message> {
    let mut random = Random(seed);
    let time = |random: &mut Random| {
        let power = random.below(40);
        random.below(1 << power)
    };
    let one = |index| {
        let pair = hosts(random.below(host_count) as u32, 100 + random.below(2) as u32);
        let op = Op::ALL[random.below(5) as usize];
        let outcome = [Outcome::Failed, Outcome::Incomplete].get(random.below(20) as usize).copied();
        let has_fct = op <= Op::Read && outcome.is_none() && random.below(10) > 0;
        Message {
            op,
            outcome: outcome.unwrap_or(Outcome::Complete),
            bytes: random.below(100_000) as u32,
            fct_ns: has_fct.then(|| time(&mut random)),
            ack_latency_ns: (random.below(4) > 0).then(|| time(&mut random)),
            ..message(pair, random.below(50) as u32, START + index * 1000)
        }
    };
    (0..count).map(one).collect()
}

fn assert_quantile(got: Option<u64>, sorted: &[u64], percent: usize) {
    let expected = (sorted.len() * percent).div_ceil(100).checked_sub(1).map(|rank| sorted[rank]);
    assert_eq!(got.is_some(), expected.is_some());
    let (got, expected) = (got.unwrap_or(0), expected.unwrap_or(0));
    assert!(got.abs_diff(expected) <= expected / 100, "p{percent} is {got}, not {expected}");
}

fn assert_times(times: Times, sorted: &[u64]) {
    assert_eq!((times.count, times.sum_ns), (sorted.len() as u64, sorted.iter().sum()));
    assert_eq!((times.min_ns, times.max_ns), (sorted.first().copied(), sorted.last().copied()));
    assert_quantile(times.p50_ns, sorted, 50);
    assert_quantile(times.p99_ns, sorted, 99);
}

fn sorted(messages: &[Message], value: impl Fn(&Message) -> Option<u64>) -> Vec<u64> {
    let mut values: Vec<_> = messages.iter().filter_map(value).collect();
    values.sort_unstable();
    values
}

fn assert_counts(counts: &Counts, messages: &[Message]) {
    let with = |outcome| messages.iter().filter(move |message| message.outcome == outcome);
    for op in Op::ALL {
        let complete = || with(Outcome::Complete).filter(|message| message.op == op);
        assert_eq!(counts.events.messages[op], complete().count() as u64);
        assert_eq!(counts.events.message_bytes[op], complete().map(|m| u64::from(m.bytes)).sum::<u64>());
    }
    assert_eq!(counts.events.failed_messages, with(Outcome::Failed).count() as u64);
    assert_eq!(counts.events.incomplete_messages, with(Outcome::Incomplete).count() as u64);
    assert_times(counts.fct, &sorted(messages, |message| message.fct_ns));
    assert_times(counts.ack_latency, &sorted(messages, |message| message.ack_latency_ns));
    let fet = sorted(messages, Message::fet_bps);
    assert_eq!(counts.fet.count, fet.len() as u64);
    for (got, percent) in [(counts.fet.p1_bps, 1), (counts.fet.p50_bps, 50), (counts.fet.p99_bps, 99)] {
        assert_quantile(got, &fet, percent);
    }
}

fn fed(messages: &[Message]) -> Snapshot {
    let mut rig = Rig::new(file_config());
    for message in messages {
        rig.sink.message(message);
        rig.reach(message.start_ns);
    }
    rig.finish()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn counts_are_exact_and_quantiles_within_one_percent(seed: u64, count in 0..12_000_u64, hosts in 1..6_u64) {
        let messages = random_messages(seed, count, hosts);
        let stats = fed(&messages);
        let point = report(&stats);
        assert_counts(&point.totals.counts, &messages);
        for pair in &point.pairs {
            let own: Vec<_> = messages.iter().filter(|message| message.hosts == pair.hosts).copied().collect();
            assert_counts(&pair.counts, &own);
            for (op, fct, fet) in stats.points()[0].pair(&pair.hosts).unwrap().by_op {
                assert_times(fct.times(), &sorted(&own, |m| m.fct_ns.filter(|_| m.op == op)));
                let fets = sorted(&own, |m| m.fet_bps().filter(|_| m.op == op));
                assert_eq!(fet.sum(), fets.iter().map(|&bps| u128::from(bps)).sum());
            }
        }
        assert_eq!(point.pairs.iter().map(|pair| pair.counts.events.all_messages()).sum::<u64>(), count);
        for row in stats.points()[0].fct_by_size() {
            let fits = |m: &Message| u64::from(m.bytes).next_power_of_two() == row.max_bytes;
            assert_times(row.fct, &sorted(&messages, |m| m.fct_ns.filter(|_| fits(m))));
        }
    }
}

fn through_workers(messages: &[Message], workers: usize) -> PointReport {
    let mut merger = Merger::new(rocetap_stats::Config { seed: workers as u64, ..file_config() }, ());
    let recorders: Vec<_> = (0..workers).map(|_| merger.recorder(0, &tracker())).collect();
    std::thread::scope(|scope| {
        for (worker, mut recorder) in recorders.into_iter().enumerate() {
            scope.spawn(move || {
                let mut tracker = tracker();
                for message in
                    messages.iter().filter(|m| usize::from(m.hosts.src.gid()[15]) % workers == worker)
                {
                    recorder.message(message);
                    recorder.poll(&mut tracker, START + (message.start_ns - START) * 100);
                }
                recorder.close(&mut tracker);
            });
        }
        merge_to_end(&mut merger);
    });
    report(&merger.stats().snapshot())
}

#[test]
fn any_number_of_workers_gives_the_same_report() {
    let messages = random_messages(5, 30_000, 20);
    let expected = report(&fed(&messages));
    assert_eq!(through_workers(&messages, 1), expected);
    assert_eq!(through_workers(&messages, 3), expected);
}

#[test]
fn an_empty_report_has_zero_counts_and_null_values() {
    let stats = fed(&[]);
    assert_eq!(
        stats.warnings().iter().map(|warning| warning.kind).collect::<Vec<_>>(),
        [WarningKind::NoRoce]
    );
    let totals = &serde_json::to_value(report(&stats)).unwrap()["totals"];
    for key in ["frames", "malformed_packets", "untracked_packets", "pause_frames", "timeouts", "cnps"] {
        assert_eq!(totals[key], 0, "{key}");
    }
    assert_eq!(totals["messages"], json!({"send": 0, "write": 0, "read": 0, "atomic": 0, "flush": 0}));
    assert_eq!(
        totals["fct"],
        json!({"count": 0, "sum_ns": 0, "min_ns": null, "p50_ns": null, "p99_ns": null, "max_ns": null})
    );
    assert_eq!((totals.get("fnr"), totals.get("coverage")), (Some(&json!(null)), Some(&json!(null))));
}

#[test]
fn every_key_of_a_points_report_is_in_the_manual() {
    fn check(value: &serde_json::Value, manual: &str) {
        value.as_array().into_iter().flatten().for_each(|item| check(item, manual));
        for (key, value) in value.as_object().into_iter().flatten() {
            assert!(manual.contains(&format!("`{key}`")), "docs/report.md lacks `{key}`");
            check(value, manual);
        }
    }
    let report = report(&fed(&random_messages(1, 10, 1)));
    check(&serde_json::to_value(report).unwrap(), include_str!("../../../docs/report.md"));
}

#[test]
fn fnr_counts_retried_naks_over_messages_of_any_outcome() {
    let mut rig = Rig::new(file_config());
    let pair = hosts(1, 2);
    for outcome in [Outcome::Complete, Outcome::Complete, Outcome::Incomplete, Outcome::Failed] {
        rig.sink.message(&Message { outcome, fct_ns: None, ..message(pair, 1, START) });
    }
    Nak::ALL.into_iter().for_each(|kind| rig.sink.incident(&nak(pair, 1, START, kind)));
    for kind in [IncidentKind::Timeout, IncidentKind::Unanswered { retries: 3, silence: Default::default() }]
    {
        rig.sink.incident(&Incident { kind, ..nak(pair, 1, START, Nak::Rnr) });
    }
    let stats = rig.finish();
    let point = report(&stats);
    for counts in [&point.totals.counts, &point.pairs[0].counts] {
        assert_eq!((counts.fnr, counts.events.timeouts), (Some(0.5), 1));
    }
    assert_eq!(stats.points()[0].last_interval().fnr, Some(0.5));
}

#[test]
fn a_size_class_includes_its_bound() {
    let sizes = [0, 4096, 4097, 65_536, 1 << 20, (1 << 20) + 1, 1 << 31];
    let stats = fed(&sizes.map(|bytes| Message { bytes, ..message(hosts(1, 2), 1, START) }));
    let fcts = SizeClass::ALL.map(|size| stats.points()[0].totals().class(Op::Write, size).fct);
    assert_eq!(fcts.each_ref().map(|fct| fct.count()), [2, 2, 1, 2]);
    assert_eq!([9_800, 10_200].map(|bound| fcts[0].count_at_most(bound)), [0, 2]);
}

#[test]
fn extreme_times_keep_exact_extremes() {
    let extreme = |(start_ns, ns)| Message {
        bytes: u32::MAX,
        fct_ns: Some(ns),
        ack_latency_ns: Some(ns),
        ..message(hosts(1, 2), 1, start_ns)
    };
    let stats = fed(&[(0, u64::MAX), (u64::MAX, 1), (START, u64::MAX), (1, 0)].map(extreme));
    let point = report(&stats);
    for fct in [point.totals.counts.fct, point.pairs[0].counts.fct] {
        assert_eq!((fct.min_ns, fct.max_ns, fct.sum_ns), (Some(0), Some(u64::MAX), u64::MAX));
    }
    assert_eq!(stats.points()[0].timeline().steps.iter().flat_map(|step| step.messages).sum::<u64>(), 4);
}

#[test]
fn a_later_frame_from_the_same_port_cuts_a_pause_short() {
    let rows = |link_bps| {
        let points = vec![Point { link_bps, ..Point::named("capture") }];
        let mut rig = Rig::new(rocetap_stats::Config::file(points, 1));
        // At 512 Mbit/s a quantum is 1 µs.
        for (port, micros, time) in [(1, 0, 100), (2, 10, 5), (1, 30, 100), (1, 50, 0), (1, 500, 7)] {
            let mut quanta = [None; 8];
            quanta[3] = Some(time);
            let pause = Pause::Priority { quanta };
            rig.sink.pause(&PauseFrame { time_ns: START + micros * 1000, source: [port; 6], pause });
        }
        rig.sink.pause(&PauseFrame { time_ns: START, source: [1; 6], pause: Pause::Link { quanta: 2 } });
        let rows = rig.finish().points()[0].pauses();
        rows.into_iter().map(|row| (row.priority, row.frames, row.paused_ns)).collect::<Vec<_>>()
    };
    assert_eq!(
        rows(Some(512_000_000)),
        [(Some(3), 5, Some(30_000 + 5_000 + 20_000 + 7_000)), (None, 1, Some(2_000))]
    );
    assert_eq!(rows(None), [(Some(3), 5, None), (None, 1, None)]);
}
