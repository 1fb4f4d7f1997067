//! The queues between workers and the stats thread, when they are full and when they are not.

mod common;

use common::*;
use rocetap_stats::{Measure, Merger, Observer, Query, WarningKind};
use rocetap_track::{LinkType, Nak, Op, PacketKind, Psn, Qpn, Sink, TracedPacket};

/// More than the queue of one recorder holds.
const FLOOD: u64 = 200_000;

fn traced_packet(psn: u32) -> TracedPacket {
    TracedPacket {
        hosts: hosts(1, 2),
        qpn: Qpn::new(1),
        psn: Psn::new(psn),
        time_ns: START + u64::from(psn),
        kind: PacketKind::Data,
        watched: true,
        link: LinkType::default(),
        frame_len: 1000,
    }
}

#[test]
fn live_a_full_queue_drops_samples_but_not_totals_and_allocates_nothing() {
    let mut merger = Merger::new(live_config());
    let (mut recorder, mut tracker) = (merger.recorder(0), tracker());
    let [first, second, third] = [1, 2, 3].map(|index| io(index, START, 1000));
    let allocations = allocation_counter::measure(|| {
        recorder.io_started(&first.key);
        for index in 0..FLOOD {
            recorder.message(&message(hosts(1, 2), 1, START));
            recorder.poll(&mut tracker, START + index * 1000);
        }
        assert!(!recorder.traffic(&traffic(hosts(1, 2), START, 1)), "the tracker keeps these");
        recorder.incident(&nak(hosts(1, 2), 1, START, Nak::Sequence));
        recorder.traced_packet(&traced_packet(0), &[0; 600]);
        recorder.io(&first);
        [second, third].iter().for_each(|io| recorder.io_started(&io.key));
    });
    assert_eq!(allocations.count_total, 0);
    let worker = std::thread::spawn(move || recorder.close(&mut tracker));
    merge_to_end(&mut merger);
    worker.join().unwrap();

    let report = merger.reader().read(|stats| stats.report());
    let point = &report.points[0];
    assert_eq!(
        (point.totals.counts.events.messages[Op::Write], point.totals.counts.fct.count),
        (FLOOD, FLOOD)
    );
    assert_eq!(point.totals.counts.events.naks[Nak::Sequence], 1);
    let kept = point.pairs[0].counts.events.messages[Op::Write];
    assert!(kept < FLOOD);
    assert_eq!(point.losses.dropped_samples, FLOOD - kept + 5);
    assert_eq!(point.io[0].outstanding, 2);
    assert!(report.warnings.iter().any(|warning| warning.kind == WarningKind::SamplesDropped));
}

#[derive(Default)]
struct HeaderCheck(u32);

impl Observer for HeaderCheck {
    fn traced_packet(&mut self, _point: usize, traced: &TracedPacket, headers: &[u8]) {
        assert_eq!(traced.psn.get(), self.0);
        assert_eq!(headers, vec![self.0 as u8; self.0 as usize % 200]);
        self.0 += 1;
    }
}

#[test]
fn from_a_file_one_huge_call_loses_nothing_and_keeps_its_order() {
    let mut merger = Merger::new(file_config());
    let mut recorder = merger.recorder(0);
    let worker = std::thread::spawn(move || {
        (0..FLOOD as u32).for_each(|psn| {
            recorder.traced_packet(&traced_packet(psn), &[psn as u8; 200][..psn as usize % 200])
        });
        recorder.close(&mut tracker());
    });
    let mut check = HeaderCheck::default();
    while !merger.is_done() {
        merger.poll(&mut check);
        // Slower than the worker, so that the queue fills.
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    worker.join().unwrap();
    assert_eq!(u64::from(check.0), FLOOD);
    let trace = merger.reader().read(|stats| stats.points()[0].trace(&hosts(1, 2), Qpn::new(1)));
    assert_eq!(
        trace.iter().map(|mark| u64::from(mark.psn)).collect::<Vec<_>>(),
        Vec::from_iter(FLOOD - 1024..FLOOD)
    );
}

#[test]
fn a_waiting_recorder_is_freed_when_the_stats_thread_goes() {
    let mut merger = Merger::new(file_config());
    let mut recorder = merger.recorder(0);
    let worker =
        std::thread::spawn(move || (0..FLOOD).all(|_| recorder.traffic(&traffic(hosts(1, 2), START, 1))));
    drop(merger);
    assert!(!worker.join().unwrap());
}

#[test]
fn the_last_interval_forgets_old_naks() {
    let mut merger = Merger::new(live_config());
    let (mut recorder, mut tracker) = (merger.recorder(0), tracker());
    let mut fnr_by_second = Vec::new();
    for second in 0..60 {
        let now_ns = START + second * SECOND;
        (0..4).for_each(|_| recorder.message(&message(hosts(1, 2), 1, now_ns)));
        if second < 30 {
            recorder.incident(&nak(hosts(1, 2), 1, now_ns, Nak::Rnr));
        }
        recorder.poll(&mut tracker, now_ns);
        assert!(merger.poll(&mut ()));
        fnr_by_second.push(merger.reader().read(|stats| stats.points()[0].last_interval().fnr));
    }
    assert_eq!([0, 29, 34, 44].map(|second| fnr_by_second[second]), [0.25, 0.25, 10.0 / 60.0, 0.0].map(Some));
}

#[test]
fn a_reader_that_ranks_in_steps_gets_the_same_page() {
    let mut merger = Merger::new(file_config());
    let (mut recorder, mut random) = (merger.recorder(0), Random(2));
    (0..20_000).for_each(|src| assert!(recorder.traffic(&traffic(hosts(src, 0), START, random.below(5000)))));
    recorder.close(&mut tracker());
    merge_to_end(&mut merger);
    let query = Query { offset: 100, ..Query::top(Measure::Goodput, 1200) };
    let page = merger.reader().pairs(0, &query);
    assert_eq!((page.total, page.rows.len()), (20_000, 1200));
    assert_eq!(page, merger.reader().read(|stats| stats.points()[0].pairs(&query)));
}
