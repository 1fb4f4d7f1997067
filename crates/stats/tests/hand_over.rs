//! The queues between workers and the statistics thread, when they are full and when they are not.

mod common;

use common::*;
use rocetap_stats::{
    Fault, Judge, Measure, Merger, Observer, PointStats, Query, Recorder, Symptoms, WarningKind,
};
use rocetap_track::{
    Incident, IncidentKind, LinkType, Message, Nak, Op, PacketKind, Psn, Qpn, Settings, Sink, TracedPacket,
    Tracker, Traffic,
};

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
        payload_len: 942,
        is_reply: false,
        is_marked: false,
    }
}

/// Counts the NAKs and timeouts that reach it: with their QP, with their pair alone, and with neither.
#[derive(Default)]
struct IncidentCounts([u64; 3]);

impl Judge for IncidentCounts {
    fn observe(&mut self, _point: usize, symptoms: &Symptoms, _stats: &PointStats) {
        for (key, faults) in symptoms.faults.iter().filter(|(key, _)| matches!(key.fault, Fault::Incident(_)))
        {
            let detail =
                usize::from(key.flow.qpn.is_none()) + usize::from(key.flow.hosts == Default::default());
            self.0[detail] += faults.seen.count;
        }
    }
}

/// Runs `flood` on a live worker while the statistics thread is away, and then lets that catch up.
fn after_stall(flood: impl FnOnce(&mut Recorder, &mut Tracker)) -> Merger<IncidentCounts> {
    let (mut merger, mut tracker) = (Merger::new(live_config(), IncidentCounts::default()), tracker());
    let mut recorder = merger.recorder(0, &tracker);
    assert_eq!(allocation_counter::measure(|| flood(&mut recorder, &mut tracker)).count_total, 0);
    let worker = std::thread::spawn(move || recorder.close(&mut tracker));
    merge_to_end(&mut merger);
    worker.join().unwrap();
    merger
}

#[test]
fn a_stall_drops_records_but_no_message_nak_timeout_or_io() {
    let pair = hosts(1, 2);
    let merger = after_stall(|recorder, tracker| {
        for index in 0..FLOOD {
            let (now_ns, qpn) = (START + index * 10_000, index as u32);
            recorder.message(&Message { watched: true, ..message(pair, 1, now_ns) });
            recorder.incident(&nak(pair, qpn, now_ns, Nak::Sequence));
            recorder.incident(&Incident { kind: IncidentKind::Timeout, ..nak(pair, qpn, now_ns, Nak::Rnr) });
            let io = io(index, now_ns, 1000);
            recorder.io_started(&io.key);
            if index > 1 {
                recorder.io(&io);
            }
            assert!(recorder.traffic(&traffic(pair, now_ns, 10)));
            recorder.poll(tracker, now_ns);
        }
    });
    let snapshot = merger.stats().snapshot();
    let point = report(&snapshot);
    for counts in [&point.totals.counts, &point.pairs[0].counts] {
        let events = &counts.events;
        assert_eq!(
            [events.messages[Op::Write], counts.fct.count, events.naks[Nak::Sequence], events.timeouts],
            [FLOOD; 4]
        );
    }
    assert_eq!(point.pairs[0].counts.packets.goodput_bytes, 10 * FLOOD);
    assert_eq!((point.io[0].ios, point.io[0].iol.count, point.io[0].outstanding), (FLOOD - 2, FLOOD - 2, 2));
    let [by_qp, by_pair, by_point] = merger.stats().judge().0;
    assert!(by_qp > 0 && by_pair > 0, "the flood is too small to fill the room for flows");
    assert_eq!((by_qp + by_pair, by_point), (2 * FLOOD, 0));
    assert!(point.losses.dropped_samples > 0, "the watched messages' records cannot all have fitted");
    assert!(snapshot.warnings().iter().any(|warning| warning.kind == WarningKind::SamplesDropped));
}

#[test]
fn naks_of_more_pairs_than_there_is_room_for_still_reach_the_judge() {
    let merger = after_stall(|recorder, tracker| {
        for index in 0..FLOOD {
            let pair = hosts(1, 2 + index as u32);
            // Too short to be judged for its pace, so only the NAKs can go unattributed.
            recorder.message(&Message { bytes: 64, ..message(pair, 1, START) });
            recorder.incident(&nak(pair, 1, START, Nak::RemoteAccess));
            recorder.poll(tracker, START + index * 10_000);
        }
    });
    let (point, counts) = (report(&merger.stats().snapshot()), merger.stats().judge().0);
    assert_eq!([point.totals.counts.events.naks.total(), counts.iter().sum()], [FLOOD; 2]);
    assert_eq!(point.totals.counts.fct.count, FLOOD);
    assert!(counts[2] > 0 && point.losses.dropped_samples > 0);
    assert_eq!(point.losses.unattributed_samples, counts[2]);
}

#[test]
fn a_pair_on_two_workers_is_one_pair_and_a_new_watch_list_forgets_it() {
    let (mut merger, mut tracker) = (Merger::new(live_config(), ()), tracker());
    let mut recorders = [(); 2].map(|()| merger.recorder(0, &tracker));
    let mut send = |merger: &mut Merger<()>, watched| {
        for recorder in &mut recorders {
            recorder.poll(&mut tracker, START);
            while merger.poll(&mut ()) {}
            recorder.message(&Message { watched, ..message(hosts(1, 2), 1, START) });
            assert!(recorder.flush(&mut tracker));
            while merger.poll(&mut ()) {}
        }
        let snapshot = merger.stats().snapshot();
        let (pairs, qps) =
            (report(&snapshot).pairs, snapshot.points()[0].qps(&Query::top(Measure::Worst, 9)).rows);
        assert_eq!((pairs.len(), qps.len()), (1, 1));
        assert_eq!((pairs[0].counts.events, pairs[0].watched), (qps[0].events, qps[0].watched));
        (pairs[0].counts.fct.count, pairs[0].watched)
    };
    assert_eq!([true, false].map(|watched| send(&mut merger, watched)), [(2, true), (4, true)]);
    merger.forget_watched();
    assert_eq!([false, true].map(|watched| send(&mut merger, watched)), [(6, false), (8, true)]);
}

#[test]
fn a_faulty_pair_does_not_wait_behind_the_others() {
    const PAIRS: u32 = 60_000;
    let mut merger = Merger::new(live_config(), ());
    let mut tracker = Tracker::new(&Settings { qp_pairs: PAIRS, ..Settings::offline(1) }).unwrap();
    let mut recorder = merger.recorder(0, &tracker);
    recorder.poll(&mut tracker, START);
    while merger.poll(&mut ()) {}
    for src in 0..PAIRS {
        assert!(recorder.traffic(&Traffic { pair_number: 2 * src, ..traffic(hosts(src + 1, 0), START, 1) }));
    }
    let faulty = hosts(PAIRS, 0);
    recorder.incident(&Incident { pair_number: 2 * (PAIRS - 1), ..nak(faulty, 1, START, Nak::Sequence) });
    assert!(!recorder.flush(&mut tracker), "one hand-over has no room for so many pairs");
    while merger.poll(&mut ()) {}
    assert_eq!(merger.stats().snapshot().points()[0].pair_packets(&faulty), 1);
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
    let mut merger = Merger::new(file_config(), ());
    let mut recorder = merger.recorder(0, &tracker());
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
    let trace = merger.stats().snapshot().points()[0].qp_trace(&hosts(1, 2), Qpn::new(1));
    assert_eq!(
        trace.iter().map(|entry| u64::from(entry.psn)).collect::<Vec<_>>(),
        Vec::from_iter(FLOOD - 1024..FLOOD)
    );
}

#[test]
fn a_waiting_recorder_is_freed_when_the_statistics_thread_goes() {
    let mut merger = Merger::new(file_config(), ());
    let mut recorder = merger.recorder(0, &tracker());
    let worker = std::thread::spawn(move || {
        (0..FLOOD as u32).for_each(|psn| recorder.traced_packet(&traced_packet(psn), &[]));
        recorder.flush(&mut tracker())
    });
    drop(merger);
    assert!(!worker.join().unwrap());
}

#[test]
fn the_last_interval_forgets_old_naks() {
    let mut merger = Merger::new(live_config(), ());
    let (mut recorder, mut tracker) = (merger.recorder(0, &tracker()), tracker());
    let mut fnr_by_second = Vec::new();
    for second in 0..60 {
        let now_ns = START + second * SECOND;
        (0..4).for_each(|_| recorder.message(&message(hosts(1, 2), 1, now_ns)));
        if second < 30 {
            recorder.incident(&nak(hosts(1, 2), 1, now_ns, Nak::Rnr));
        }
        recorder.poll(&mut tracker, now_ns);
        assert!(merger.poll(&mut ()));
        fnr_by_second.push(merger.stats().snapshot().points()[0].last_interval().fnr);
    }
    assert_eq!([0, 29, 34, 44].map(|second| fnr_by_second[second]), [0.25, 0.25, 10.0 / 60.0, 0.0].map(Some));
}
