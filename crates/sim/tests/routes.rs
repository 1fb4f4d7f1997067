//! Holds the truth about hops to the frames of the taps on either side.

use rocetap_sim::{
    Connection, End, Fabric, Hop, HopTruth, Knobs, MirrorFaults, Op, Recorded, RouteFault, Tap, Verbs,
};

const NAMES: [&str; 3] = ["compute", "core", "storage"];

fn chain(mut fabric: Fabric, faults: impl Into<Vec<RouteFault>>) -> Fabric {
    fabric.chain_taps(&NAMES);
    Fabric { route_faults: faults.into(), ..fabric }
}

fn writes(messages: u64, bytes: u32) -> Fabric {
    Fabric {
        connections: vec![Connection::new(0, 1, Verbs::new(Op::Write, messages, bytes))],
        ..Fabric::new(1)
    }
}

fn sent_by(frames: &[Recorded], end: End) -> impl Iterator<Item = &Recorded> {
    frames.iter().filter(move |frame| frame.label.is_some_and(|label| label.from == end))
}

#[test]
fn a_chain_loses_only_on_the_hop_at_fault_and_nvme_recovers() {
    for (seed, (from, to)) in (0..).zip([(0, 1), (1, 2), (2, 1), (1, 0)]) {
        let knobs = Knobs {
            storage: Some(rocetap_sim::Protocol::Nvme),
            connections: Some(4),
            messages: 100,
            ..Knobs::default()
        };
        let fault = RouteFault::HopLoss { hop: Hop { from, to }, share: 0.02 };
        let (taps, truth) = chain(Fabric::random(seed, &knobs), [fault]).record(&MirrorFaults::default());
        assert_eq!(truth.hops.len(), 4);
        for hop in &truth.hops {
            let ends = [&hop.from, &hop.to].map(|name| NAMES.iter().position(|it| it == name).unwrap());
            let sender = if ends[0] < ends[1] { End::Active } else { End::Passive };
            let seen = ends.map(|tap| sent_by(&taps[tap].frames, sender).count() as u64);
            assert_eq!(seen, [hop.packets, hop.packets - hop.lost_packets]);
            assert_eq!(hop.lost_packets > 0, ends == [from, to]);
        }
        assert!(truth.io_paths.len() > 200 && truth.endpoints.iter().all(|end| !end.counts.failed));
    }
}

#[test]
fn a_queue_delays_and_marks_only_behind_its_hop() {
    let mut fabric =
        chain(writes(4, 1 << 20), [RouteFault::HopQueue { hop: Hop { from: 1, to: 2 }, gbps: 25 }]);
    fabric.network.ecn_bytes = Some(50_000..100_000);
    let idle_ns = fabric.network.delay_ns / 4;
    let (taps, truth) = fabric.record(&MirrorFaults::default());
    let data = |tap: usize| sent_by(&taps[tap].frames, End::Active);
    let marks = [0, 1, 2].map(|tap| data(tap).filter(|frame| frame.data[15] & 3 == 3).count() as u64);
    let queued: Vec<_> = data(1).zip(data(2)).map(|(a, b)| b.time_ns - a.time_ns - idle_ns).collect();
    let expected = HopTruth {
        from: "core".into(),
        to: "storage".into(),
        packets: 1024,
        lost_packets: 0,
        ecn_marks_added: marks[2],
        max_queue_ns: *queued.iter().max().unwrap(),
        mean_queue_ns: queued.iter().sum::<u64>() / 1024,
    };
    assert!(marks[..2] == [0, 0] && marks[2] > 10 && expected.max_queue_ns > 16_000);
    assert_eq!(Vec::from_iter(truth.hops.iter().filter(|hop| hop.max_queue_ns > 0)), [&expected]);
    assert!(truth.taps[0].totals.cnps > 0);
}

#[test]
fn each_router_lowers_the_ttl_and_puts_its_own_address() {
    let mut fabric = chain(writes(1, 64), []);
    fabric.taps.extend(Tap::both_ends());
    let frames = fabric.run().0;
    assert_eq!(Vec::from_iter(frames.iter().map(|frame| frame.tap)), [3, 0, 1, 2, 4, 4, 2, 1, 0, 3]);
    for way in frames.chunks(5) {
        assert_eq!(Vec::from_iter(way.iter().map(|frame| frame.data[22])), [64, 63, 62, 61, 60]);
        for [before, after] in way.windows(2).map(|pair| [&pair[0].data, &pair[1].data]) {
            assert_eq!(before[..6], after[6..12]);
            assert_ne!(before[..6], after[..6]);
            assert_eq!((&before[12..22], &before[26..]), (&after[12..22], &after[26..]));
            let words = after[14..34].as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word)));
            assert_eq!(words.sum::<u32>() % 0xffff, 0);
        }
    }
}

#[test]
fn a_clock_drifts_from_its_offset() {
    let verbs = Verbs { step_ns: Some(1_000_000_000), ..Verbs::new(Op::Write, 3, 64) };
    let mut fabric = chain(Fabric { connections: vec![Connection::new(0, 1, verbs)], ..Fabric::new(1) }, []);
    (fabric.taps[1].clock_offset_ns, fabric.taps[1].clock_drift_ppm) = (7_000_000, -20.0);
    let idle_ns = fabric.network.delay_ns / 4;
    let (taps, _) = fabric.record(&MirrorFaults::default());
    let [first, second] = [0, 1].map(|tap| sent_by(&taps[tap].frames, End::Active));
    let ahead_ns = first.zip(second).map(|(a, b)| b.time_ns - a.time_ns - idle_ns);
    assert_eq!(Vec::from_iter(ahead_ns), [7_000_000, 6_980_000, 6_960_000]);
}
