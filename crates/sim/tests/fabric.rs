//! Holds the truth to what the endpoints did, and to figures worked out by hand.

use rocetap_sim::{
    Connection, Effect, End, EndpointCounts, Fabric, Fault, Knobs, Op, Outcome, Queue, Recovery, Simulation,
    Tap, Truth, Verbs,
};
use rocetap_wire::{LinkType, Parsed, parse};

const SEEDS: u64 = 60;

fn sum(truth: &Truth, count: impl Fn(&EndpointCounts) -> u64) -> u64 {
    truth.endpoints.iter().map(|endpoint| count(&endpoint.counts)).sum()
}

fn truths(knobs: Knobs) -> impl Iterator<Item = Truth> {
    (0..SEEDS).map(move |seed| Fabric::random(seed, &knobs).run().1)
}

fn single(workload: Verbs) -> Fabric {
    Fabric { connections: vec![Connection::new(0, 1, workload)], ..Fabric::new(1) }
}

#[test]
fn a_seed_fixes_every_byte() {
    let knobs = Knobs { loss: 0.03, reordering: 0.05, ..Knobs::default() };
    let frames =
        |seed| Fabric::random(seed, &knobs).run().0.into_iter().map(|frame| (frame.time_ns, frame.data));
    assert!(frames(3).eq(frames(3)));
    assert!(frames(3).ne(frames(4)));
}

#[test]
fn times_on_an_idle_link_follow_from_its_rate() {
    let (_, truth) = single(Verbs::new(Op::Write, 1, 3 * 4096)).run();
    let message = truth.taps[0].messages[0];
    // With framing, at 100 Gb/s, a First packet takes 336 ns, a later one 335 and an ACK 7.
    assert_eq!(message.fct_ns, Some(336 + 335));
    // Each crosses two links and 5 µs of fabric, and the Last waits 1 ns behind the longer First.
    assert_eq!(message.ack_latency_ns, Some(2 * 335 + 1 + 5_000 + 600 + 2 * 7 + 5_000));
}

#[test]
fn a_sound_fabric_shows_nothing_but_messages() {
    for truth in truths(Knobs { unreliable: true, ..Knobs::default() }) {
        for totals in truth.taps.iter().map(|tap| &tap.totals) {
            assert_eq!(totals.messages.values().sum::<u64>(), sum(&truth, |counts| counts.posted));
            assert_eq!(totals.retransmitted_packets + totals.late_packets + totals.naks["sequence"], 0);
            let bytes = |op| totals.message_bytes[&op];
            let data = bytes(Op::Send) + bytes(Op::Write) + bytes(Op::Read);
            assert!((data..=data + bytes(Op::Atomic)).contains(&totals.goodput_bytes));
        }
    }
}

#[test]
fn every_recovery_style_delivers_every_message() {
    for recovery in [Recovery::GoBackN, Recovery::SelectiveRepeat, Recovery::AnyOrder] {
        let knobs = Knobs {
            loss: 0.05,
            reordering: 0.05,
            not_ready: 0.1,
            recovery: Some(recovery),
            ..Knobs::default()
        };
        for truth in truths(knobs) {
            let posted = sum(&truth, |counts| counts.posted);
            assert_eq!(sum(&truth, |counts| counts.completed), posted, "seed {}", truth.seed);
            for tap in &truth.taps {
                assert_eq!(tap.totals.messages.values().sum::<u64>(), posted, "seed {}", truth.seed);
                assert_eq!(tap.totals.goodput_bytes, truth.taps[0].totals.goodput_bytes);
            }
        }
    }
}

#[test]
fn a_tap_at_the_requester_sees_all_that_it_resends() {
    let knobs =
        Knobs { loss: 0.03, ops: vec![Op::Send, Op::Write], both_ways: Some(false), ..Knobs::default() };
    let mut timeouts = 0;
    for truth in truths(knobs) {
        let totals = &truth.taps[0].totals;
        assert_eq!(totals.retransmitted_packets, sum(&truth, |counts| counts.resent_packets));
        assert_eq!(totals.timeouts, sum(&truth, |counts| counts.timeouts));
        assert_eq!(totals.late_packets, 0);
        timeouts += totals.timeouts;
    }
    assert!(timeouts > SEEDS);
}

#[test]
fn lost_read_responses_imply_naks() {
    let knobs = Knobs { loss: 0.03, ops: vec![Op::Read], both_ways: Some(false), ..Knobs::default() };
    let mut implied = 0;
    for truth in truths(knobs) {
        assert!(truth.taps[0].totals.implied_naks <= sum(&truth, |counts| counts.implied_naks));
        implied += truth.taps[0].totals.implied_naks;
    }
    assert!(implied > SEEDS);
}

#[test]
fn reordering_alone_is_late_and_never_resent_where_any_order_will_do() {
    let knobs = Knobs { reordering: 0.2, recovery: Some(Recovery::AnyOrder), ..Knobs::default() };
    let at_responders: Vec<_> = truths(knobs).map(|truth| truth.taps[1].totals.clone()).collect();
    assert!(at_responders.iter().all(|totals| totals.retransmitted_packets == 0));
    assert!(at_responders.iter().any(|totals| totals.late_packets > 0));
}

#[test]
fn a_requester_gives_up_at_its_retry_limit() {
    let mut fabric = single(Verbs { think_ns: 100_000..=100_000, ..Verbs::new(Op::Send, 5, 100) });
    fabric.faults.push(Fault { effect: Effect::Loss(1.0), host: Some(1), during: 50_000..u64::MAX });
    let (_, truth) = fabric.run();
    let outcomes: Vec<_> = truth.taps[0].messages.iter().map(|message| message.outcome).collect();
    assert_eq!(outcomes, [Outcome::Complete, Outcome::Failed]);
    assert_eq!((truth.taps[0].totals.timeouts, truth.taps[0].totals.retransmitted_packets), (7, 7));
    assert!(truth.endpoints[0].counts.failed);
}

#[test]
fn a_mirrors_faults_leave_the_traffic_alone() {
    let faulty = Tap { drops: 0.02, bursts: 0.002, doubles: 0.05, ..Tap::at(End::Active) };
    let (mut lost, mut doubled) = (0, 0);
    for truth in truths(Knobs { taps: vec![Tap::at(End::Active), faulty], ..Knobs::default() }) {
        let [perfect, faulty] = &truth.taps[..] else { panic!("two taps") };
        assert_eq!(
            faulty.frames + faulty.dropped_by_mirror - faulty.totals.duplicate_packets,
            perfect.frames
        );
        assert!(faulty.totals.capture_lost_packets <= faulty.dropped_by_mirror);
        assert_eq!(faulty.totals.retransmitted_packets, 0);
        lost += faulty.totals.capture_lost_packets;
        doubled += faulty.totals.duplicate_packets;
    }
    assert!(lost > SEEDS && doubled > SEEDS);
}

#[test]
fn the_parser_finds_the_payload_that_the_labels_promise() {
    for seed in 0..SEEDS {
        let taps = vec![Tap::at(End::Active)];
        let knobs =
            Knobs { unreliable: true, ipv6: seed % 2 == 0, cm: Some(false), taps, ..Knobs::default() };
        let (frames, truth) = Fabric::random(seed, &knobs).run();
        let payloads = frames.iter().map(|frame| match parse(LinkType::Ethernet, &frame.data).0 {
            Ok(Parsed::Roce(packet)) => u64::from(packet.payload_len),
            _ => panic!("seed {seed}: {frame:?}"),
        });
        assert_eq!(payloads.sum::<u64>(), truth.taps[0].totals.goodput_bytes);
    }
}

#[test]
fn one_message_can_be_2_gib() {
    let mut fabric = single(Verbs::new(Op::Write, 1, 1 << 31));
    fabric.connections[0].start_psns = Some([0xff_0000; 2]);
    fabric.taps[0].snap_len = 0;
    let mut simulation = Simulation::new(fabric);
    while simulation.next_frame().is_some() {}
    let message = simulation.finish().taps[0].messages[0];
    assert_eq!((message.outcome, message.fct_ns), (Outcome::Complete, Some(1 + 335 * ((1 << 19) - 1))));
}

#[test]
fn ios_complete_at_both_taps_through_loss() {
    for truth in truths(Knobs { storage: Some(rocetap_sim::Protocol::Nvme), loss: 0.02, ..Knobs::default() })
    {
        let queues = (truth.endpoints.len() / 2).max(2) - 1;
        assert_eq!(truth.taps[0].ios.len(), 20 * queues, "seed {}", truth.seed);
        let completed = truth.taps[0].ios.iter().filter(|io| io.status.is_some()).count();
        assert_eq!(truth.io_paths.len(), completed);
    }
}

#[test]
fn an_ios_parts_are_the_delays_that_were_set() {
    let queue = Queue { depth: 1, disk_ns: 300_000..=300_000, ..Queue::new(1, 20) };
    let mut fabric =
        Fabric { connections: vec![Connection::new(0, 1, queue)], taps: Tap::both_ends(), ..Fabric::new(1) };
    fabric.network.delay_ns = 50_000;
    fabric.faults.push(Fault { effect: Effect::SlowMemory(200_000), host: Some(0), during: 0..u64::MAX });
    let paths = fabric.run().1.io_paths;
    assert_eq!(paths.len(), 20);
    for path in paths {
        let fetched = i64::from(path.op == rocetap_sim::IoOp::Write);
        let parts = [path.storage_ns, path.compute_ns, path.network_ns];
        for (part, set) in parts.into_iter().zip([300_000, 200_000 * fetched, 100_000 * (1 + fetched)]) {
            assert!((set..set + 8_000).contains(&part), "{path:?}");
        }
    }
}

#[test]
fn a_tap_blind_to_replies_explains_no_retry() {
    let blind = Tap { only_from: Some(End::Active), ..Tap::at(End::Active) };
    let taps = vec![Tap::at(End::Active), blind];
    let knobs = Knobs { loss: 0.03, ops: vec![Op::Write], both_ways: Some(false), taps, ..Knobs::default() };
    for truth in truths(knobs) {
        let (whole, blind) = (&truth.taps[0].totals, &truth.taps[1].totals);
        assert_eq!((&blind.messages, blind.timeouts, blind.ack_latency.count), (&whole.messages, 0, 0));
        assert!(blind.unexplained_retries >= whole.timeouts);
    }
}

#[test]
fn a_tap_that_starts_inside_a_message_loses_only_that_one() {
    let mut fabric = single(Verbs::new(Op::Write, 3, 10 * 4096));
    fabric.taps[0].during = 1_000..u64::MAX;
    let totals = &fabric.run().1.taps[0].totals;
    assert_eq!((totals.incomplete_messages, totals.messages[&Op::Write]), (1, 2));
    // Three packets left in the first microsecond.
    assert_eq!((totals.goodput_bytes, totals.capture_lost_packets), (27 * 4096, 0));
}

#[test]
fn a_full_queue_drops_unless_pfc_pauses_its_senders() {
    let incast = |pfc_bytes| {
        let mut fabric = Fabric::new(1);
        fabric.connections =
            (1..5).map(|host| Connection::new(host, 0, Verbs::new(Op::Write, 2, 1 << 19))).collect();
        (fabric.network.buffer_bytes, fabric.network.pfc_bytes) = (200_000, pfc_bytes);
        let truth = fabric.run().1;
        (sum(&truth, |counts| counts.lost_packets) > 0, truth.taps[0].pause_frames > 0)
    };
    assert_eq!(incast(None), (true, false));
    assert_eq!(incast(Some(100_000)), (false, true));
}
