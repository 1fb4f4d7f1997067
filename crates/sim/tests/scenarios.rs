//! Each scenario shows its own symptom and no other, and the streams hold what they say.

use std::collections::BTreeSet;

use rocetap_sim::load::Load;
use rocetap_sim::{Demo, MAX_FRAME_LEN, Scenario, Truth};
use rocetap_wire::{LinkType, Nak, Parsed, Syndrome, Verb, parse};

fn symptoms(truth: &Truth) -> BTreeSet<&'static str> {
    let (tap, totals) = (&truth.taps[0], &truth.taps[0].totals);
    let largest_part = |part: fn(&rocetap_sim::IoPath) -> i64| truth.io_paths.iter().map(part).max();
    let rate = |message: &rocetap_sim::MessageTruth| Some(u64::from(message.bytes) * 1000 / message.fct_ns?);
    let rates = || tap.messages.iter().filter(|message| message.bytes > 64 << 10).filter_map(rate);
    let signs = [
        ("naks", totals.naks["sequence"] > 5 && totals.naks["rnr"] == 0),
        ("rnr", totals.naks["rnr"] > 5),
        ("timeouts", totals.timeouts > 5 && totals.naks["sequence"] == 0),
        ("failures", totals.failed_messages > 0),
        ("marks", totals.ecn_marked_packets > 100 && totals.cnps > 10),
        ("pauses", tap.pause_frames > 100),
        ("holes", totals.capture_lost_packets > 0),
        ("disk", largest_part(|path| path.storage_ns) > Some(400_000)),
        ("host", largest_part(|path| path.compute_ns) > Some(400_000)),
        ("network", largest_part(|path| path.network_ns) > Some(400_000)),
        (
            "lag",
            truth.endpoints.len() == 16 && totals.cnps == 0 && rates().min().map(|r| 3 * r) < rates().max(),
        ),
    ];
    signs.into_iter().filter_map(|(name, shows)| shows.then_some(name)).collect()
}

fn slowest_to_fastest(truth: &Truth) -> f64 {
    let times = || truth.taps[0].messages.iter().filter_map(|message| message.fct_ns);
    times().min().unwrap() as f64 / times().max().unwrap() as f64
}

#[test]
fn each_scenario_has_the_symptoms_of_its_finding() {
    for scenario in Scenario::ALL {
        for seed in 0..2 {
            let (_, truth) = scenario.fabric(seed).run();
            let expected: &[_] = match truth.finding.as_ref().map(|finding| finding.kind) {
                None if scenario.name == "adaptive-retransmission" => &["timeouts"],
                None => &[],
                // These show in set-up, statuses and headers, which `findings` is tested on.
                Some("connection_failed" | "io_error" | "io_hang" | "misconfiguration" | "imbalance") => &[],
                Some("straggler" | "slowdown") if scenario.name != "straggler" => {
                    assert!(slowest_to_fastest(&truth) <= 0.55, "{}", scenario.name);
                    continue;
                }
                Some("mtu_mismatch" | "black_hole") if scenario.name != "black-hole" => {
                    assert!(truth.endpoints.iter().any(|end| end.counts.failed), "{}", scenario.name);
                    continue;
                }
                Some("packet_loss" | "bad_path") => &["naks"],
                Some("silent_loss") => &["timeouts"],
                Some("black_hole") => &["failures", "timeouts"],
                Some("receiver_not_ready") => &["rnr"],
                Some("fatal_nak") => &["failures"],
                Some("incast" | "in_network_congestion") => &["marks"],
                Some("pfc_storm") => &["pauses"],
                Some("straggler") => &["lag"],
                Some("capture_loss") => &["holes"],
                Some("slow_storage") => &["disk"],
                Some("slow_compute") => &["host"],
                Some("slow_network") => &["network"],
                Some(kind) => panic!("no symptom is known for {kind}"),
            };
            assert_eq!(Vec::from_iter(symptoms(&truth)), expected, "{} with seed {seed}", scenario.name);
        }
    }
}

#[test]
fn the_demo_runs_on_past_its_first_episode() {
    let (mut demo, mut now, mut frames) = (Demo::new(1, 0), 0, [0_u64; 2]);
    while now < 33_000_000_000 {
        let frame = demo.next_frame();
        assert!((now..now + 200_000_000).contains(&frame.time_ns), "from {now} to {}", frame.time_ns);
        now = frame.time_ns;
        frames[frame.tap] += 1;
    }
    assert!(frames[0] > frames[1] && frames[1] > 0);
}

#[test]
fn benchmark_streams_hold_what_they_expect() {
    for (name, load) in Load::NAMED {
        let mut stream = Load { qps: load.qps.min(100), ..load }.stream(20_000, 1);
        let (mut buffer, mut seen) = ([0; MAX_FRAME_LEN], BTreeSet::new());
        let (mut frames, mut goodput, mut again, mut naks, mut firsts) = (0, 0, 0, 0, 0);
        while let Some(filled) = stream.fill(&mut buffer) {
            let Ok(Parsed::Roce(packet)) = parse(LinkType::Ethernet, &buffer[..filled.captured_len]).0 else {
                panic!("{name}")
            };
            let verb = packet.opcode().verb();
            frames += 1;
            if verb == Verb::Acknowledge {
                naks += u64::from(packet.syndrome() == Syndrome::Nak(Nak::Sequence));
            } else if seen.insert((
                packet.hosts(),
                packet.qpn(),
                packet.psn().get(),
                verb == Verb::ReadResponse,
            )) {
                goodput += u64::from(packet.payload_len);
                firsts += u64::from(packet.opcode().is_first() && verb != Verb::ReadResponse);
            } else {
                again += 1;
            }
        }
        let expected = stream.expected();
        let messages = expected.messages.send + expected.messages.write + expected.messages.read;
        assert_eq!((frames, goodput, firsts), (expected.frames, expected.goodput_bytes, messages), "{name}");
        assert_eq!((again, naks), (expected.retransmitted_packets, expected.sequence_naks), "{name}");
        assert_eq!(naks > 0, name == "loss");
        assert!((20_000..20_500).contains(&frames), "{name}: {frames}");
    }
}
