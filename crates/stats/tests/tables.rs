//! Pairs, hosts, QPs and the history: their order, their caps and their expiry.

mod common;

use common::*;
use rocetap_stats::{Measure, PairFilter, Query, WarningKind};
use rocetap_track::{Endpoint, Message, Nak, Sink};

#[test]
fn pairs_come_worst_first_and_the_rest_are_counted() {
    let mut config = file_config();
    config.limits.report_pairs = 4;
    let mut rig = Rig::new(config);
    for (src, bytes) in [(1, 10), (2, 500), (3, 20), (4, 30), (6, 400), (5, 400)] {
        rig.sink.traffic(&traffic(hosts(src, 9), START, bytes));
    }
    rig.sink.incident(&nak(hosts(1, 9), 1, START, Nak::RemoteAccess));
    (0..3).for_each(|_| rig.sink.incident(&nak(hosts(3, 9), 1, START, Nak::Sequence)));
    let stats = rig.finish();
    let point = report(&stats);
    assert_eq!(
        point.pairs.iter().map(|pair| pair.hosts).collect::<Vec<_>>(),
        [1, 3, 2, 5].map(|src| hosts(src, 9))
    );
    assert_eq!((point.pairs_omitted, point.pairs[2].peak_goodput_bps), (2, 4_000_000));
    let hosts = stats.points()[0].hosts();
    assert_eq!((hosts[2].sent.events.naks, hosts[2].received.events.naks), (3, 0));
    assert_eq!((hosts[6].sent.packets.goodput_bytes, hosts[6].received.packets.goodput_bytes), (0, 1360));
}

#[test]
fn pages_of_a_filtered_query_join_into_the_sorted_whole() {
    let (mut rig, mut random) = (Rig::new(file_config()), Random(3));
    let mut model: Vec<_> = (0..600).map(|src| (1000 << random.below(20), hosts(src, 1000))).collect();
    for &(fct_ns, pair) in &model {
        rig.sink.message(&Message { fct_ns: Some(fct_ns), ..message(pair, 1, START) });
    }
    model.truncate(256);
    model.sort_by_key(|&(fct_ns, pair)| (u64::MAX - fct_ns, pair));
    let stats = rig.finish();
    for by in [Measure::Fct, Measure::Fet] {
        let page = |offset| {
            let query = Query { src: "10.0.0.0/24".parse().ok(), offset, ..Query::top(by, 100) };
            let page = stats.points()[0].rank_pairs(&query);
            assert_eq!(page.total, 256);
            page.rows
        };
        assert_eq!(
            [0, 100, 200, usize::MAX].map(page).concat(),
            Vec::from_iter(model.iter().map(|row| row.1))
        );
    }
}

#[test]
fn the_memory_cap_holds_and_spares_watched_faulty_and_busy_pairs() {
    const CAP: usize = 1 << 20;
    let mut config = file_config();
    config.limits.pair_bytes = CAP;
    (config.limits.qps, config.limits.hosts) = (16, 16);
    let mut stats = None;
    let allocations = allocation_counter::measure(|| {
        let mut rig = Rig::new(config.clone());
        rig.sink.message(&Message { watched: true, ..message(hosts(1, 0), 1, START) });
        rig.sink.incident(&nak(hosts(2, 0), 1, START, Nak::Rnr));
        rig.sink.traffic(&traffic(hosts(3, 0), START, 1 << 30));
        for src in 4..=50_000 {
            rig.sink.message(&message(hosts(src, 0), 1, START));
            rig.reach(START + u64::from(src) * SECOND / 5000);
        }
        stats = Some(rig.finish());
    });
    // The rows of one hand-over come in before any is evicted, and their places are kept for the next.
    assert!(allocations.bytes_current < 2 * CAP as i64, "{allocations:?}");
    let stats = stats.unwrap();
    let point = &stats.points()[0];
    assert_eq!(point.pair_count() as u64 + point.losses().evicted_pairs, 50_000);
    assert_eq!(point.rank_pairs(&Query::top(Measure::Watched, 3)).rows, [1, 2, 3].map(|src| hosts(src, 0)));
    assert_eq!(point.totals().events.messages.total(), 49_998);
    assert!(point.hosts().len() <= 16 && point.losses().unlisted_hosts > 0);
    assert!(stats.warnings().iter().any(|warning| warning.kind == WarningKind::TableFull));
}

#[test]
fn live_what_goes_idle_expires_and_comes_back_from_zero() {
    let mut rig = Rig::new(live_config());
    let (quiet, busy) = (hosts(1, 2), hosts(3, 2));
    rig.sink.message(&message(quiet, 1, START));
    rig.sink.io(&io(1, START, 1000));
    rig.sink.incident(&nak(busy, 1, START, Nak::Sequence));
    rig.reach(START);
    let early = rig.stats.snapshot();
    let before = early.points()[0].pair(&quiet).unwrap();
    assert!(early.points()[0].pair(&busy).unwrap().faulty);
    let end_ns = START + 2000 * SECOND;
    for now_ns in (START..=end_ns).step_by(SECOND as usize) {
        rig.sink.message(&message(busy, 1, now_ns));
        rig.reach(now_ns);
    }
    let late = rig.stats.snapshot();
    let point = &late.points()[0];
    assert_eq!(early.points()[0].pair(&quiet).as_ref(), Some(&before), "a snapshot never changes");
    assert_eq!((point.pair(&quiet), point.losses().expired_pairs, point.rank_ios(0).total), (None, 1, 0));
    assert!(!point.pair(&busy).unwrap().faulty);
    assert_eq!(point.hosts().iter().map(|host| host.received.events.messages).collect::<Vec<_>>(), [2002, 0]);
    let qps = point.qps(&Query::top(Measure::Worst, 10)).rows;
    assert_eq!(qps.iter().map(|qp| (qp.hosts, qp.has_trace)).collect::<Vec<_>>(), [(busy, false)]);

    rig.sink.message(&message(quiet, 1, end_ns));
    let after = rig.finish().points()[0].pair(&quiet).unwrap();
    assert_ne!(after.generation, before.generation);
    assert_eq!(after.events.messages.total(), 1);
}

#[test]
fn watched_and_faulty_qps_are_listed_however_many_healthy_ones_there_are() {
    let mut rig = Rig::new(file_config());
    let (crowded, late) = (hosts(1, 2), hosts(3, 4));
    for qpn in (0..5000).chain(0..5000) {
        rig.sink.message(&message(crowded, qpn, START));
    }
    (0..100).for_each(|qpn| rig.sink.message(&message(late, qpn, START)));
    rig.sink.incident(&nak(crowded, 4000, START, Nak::Sequence));
    rig.sink.message(&message(crowded, 4000, START));
    rig.sink.incident(&nak(crowded, 5, START, Nak::Sequence));
    rig.sink.message(&Message { watched: true, ..message(crowded, 4001, START) });
    let stats = rig.finish();
    let point = &stats.points()[0];
    let page = point.qps(&Query::top(Measure::Watched, 3));
    assert_eq!(page.total, 1024 + 4 + 2);
    assert_eq!(
        page.rows.iter().map(|qp| (qp.qpn, qp.events.messages.total(), qp.fnr)).collect::<Vec<_>>(),
        [(4001, 1, Some(0.0)), (5, 2, Some(0.5)), (4000, 1, None)]
    );
    let host: Endpoint = "10.0.0.4".parse::<std::net::IpAddr>().unwrap().into();
    let among = Some(PairFilter::new(move |pair| pair.src == host || pair.dst == host));
    assert_eq!(point.qps(&Query { among, ..Query::default() }).total, 4);
}

#[test]
fn a_files_timeline_fits_its_span_and_keeps_every_message_in_its_step() {
    for span_ns in [SECOND / 500, 3 * SECOND, 5 * 3600 * SECOND] {
        let (mut rig, mut random) = (Rig::new(file_config()), Random(span_ns));
        let times: Vec<_> = (0..5000).map(|index| START + random.below(span_ns / 5000 * index + 1)).collect();
        times.iter().for_each(|&time_ns| rig.sink.message(&message(hosts(1, 2), 1, time_ns)));
        let history = rig.finish().points()[0].timeline();
        assert!((120..=256).contains(&history.steps.len()), "{}", history.steps.len());
        assert_eq!(history.steps.iter().flat_map(|step| step.messages).sum::<u64>(), 5000);
        for step in &history.steps {
            let within = step.start_ns..step.end_ns;
            assert_eq!(
                step.messages,
                Some(times.iter().filter(|time_ns| within.contains(time_ns)).count() as u64)
            );
            assert_eq!(
                step.fct_p50_ns.map(|ns| ns.abs_diff(10_000) <= 400),
                (step.messages > Some(0)).then_some(true)
            );
        }
    }
}
