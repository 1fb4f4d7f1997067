//! Findings on what the simulator's short runs leave out: long times, mixed hardware and background noise.

#[path = "../../stats/tests/common/mod.rs"]
mod common;

use common::{Random, SECOND, START, hosts, live_config, message, nak, traffic};
use rocetap_findings::{Detectors, Finding, Kind, Publisher, Severity};
use rocetap_track::{Endpoint, Incident, IncidentKind, Message, Nak, Pause, PauseFrame, Silence, Sink};

type Rig = common::Rig<Detectors>;

fn found(rig: &Rig) -> Vec<Finding> {
    rig.stats.judge().findings().list.clone()
}

/// Calls `second` once for each second, with its number and its time.
fn live(seconds: u64, mut second: impl FnMut(&mut Rig, u64, u64)) -> Rig {
    let mut rig = Rig::judged(live_config(), Detectors::new(&live_config()));
    for index in 0..seconds {
        second(&mut rig, index, START + index * SECOND);
        (0..10).for_each(|tenth| rig.reach(START + index * SECOND + tenth * SECOND / 10));
    }
    rig
}

fn kinds(findings: &[Finding]) -> Vec<(&str, Severity)> {
    findings.iter().map(|finding| (finding.kind.name(), finding.severity)).collect()
}

fn packets(rig: &mut Rig, src: u32, dst: u32, now_ns: u64, packets: u64, marks: u64) {
    let mut traffic = traffic(hosts(src, dst), now_ns, packets * 4096);
    (traffic.counts.roce_packets, traffic.counts.ecn_marked_packets, traffic.counts.cnps) =
        (packets, marks, marks);
    rig.sink.traffic(&traffic);
}

/// Eight messages of 64 KiB at `gbps` each, `apart_ns` from one start to the next.
fn send(rig: &mut Rig, src: u32, now_ns: u64, gbps: u64, apart_ns: u64) {
    for qp in 0..8 {
        let message = message(hosts(src, src + 1), qp, now_ns + u64::from(qp) * apart_ns);
        rig.sink.message(&Message { fct_ns: Some(65_536 * 8 / gbps), ..message });
    }
}

#[test]
fn a_fault_that_lasts_and_spreads_stays_one_finding() {
    let mut first_id = None;
    let rig = live(3600, |rig, second, now_ns| {
        let peers = match second {
            ..100 => 1,
            100..3000 => 3,
            3400..3410 => 1,
            _ => 0,
        };
        (1..=peers).for_each(|peer| rig.sink.incident(&nak(hosts(peer, 0), 1, now_ns, Nak::Sequence)));
        if second == 50 {
            first_id = Some(found(rig)[0].id.clone());
        }
    });
    let findings = found(&rig);
    assert_eq!((findings.len(), Some(&findings[0].id)), (2, first_id.as_ref()));
    assert_eq!(findings[0].hosts, [hosts(0, 0).src]);
    assert_eq!((findings[0].start_ns, findings[0].end_ns), (START, START + 2999 * SECOND));
    assert_eq!(findings[0].evidence["sequence_naks"], 100.0 + 3.0 * 2900.0);
    assert_eq!(findings[1].start_ns, START + 3400 * SECOND);
}

#[test]
fn background_marks_and_loss_hide_no_bad_host() {
    let mut random = Random(1);
    let rig = live(60, |rig, second, now_ns| {
        for _ in 0..3000 {
            let (src, dst) = (1 + random.below(1024) as u32, 2000 + random.below(1024) as u32);
            packets(rig, src, dst, now_ns, 200_000, 2000);
            rig.sink.incident(&nak(hosts(src, dst), 1, now_ns, Nak::Sequence));
        }
        for peer in (1..=8).filter(|_| second > 30) {
            packets(rig, peer, 0, now_ns, 10_000, 0);
            (0..100).for_each(|_| rig.sink.incident(&nak(hosts(peer, 0), 1, now_ns, Nak::Sequence)));
        }
    });
    let findings = found(&rig);
    assert_eq!(kinds(&findings), [("packet_loss", Severity::Critical), ("packet_loss", Severity::Info)]);
    assert_eq!((&findings[0].hosts[..], findings[1].dst), (&[hosts(0, 0).src][..], None));
    assert!(rig.stats.snapshot().points()[0].losses().unattributed_samples > 0);
}

/// Each pair sends 1,000 packets a second, and loses them at random at its rate in a million.
fn lose_at_random(seconds: u64, pairs: &[(u32, u32)], rate: impl Fn(u32, u32) -> u64) -> Vec<Finding> {
    let mut random = Random(seconds);
    found(&live(seconds, |rig, _, now_ns| {
        for &(src, dst) in pairs {
            packets(rig, src, dst, now_ns, 1000, 0);
            for _ in (0..50).filter(|_| random.below(50_000) < rate(src, dst)) {
                rig.sink.incident(&nak(hosts(src, dst), 1, now_ns, Nak::Sequence));
            }
        }
    }))
}

fn all_to_all(hosts: u32) -> Vec<(u32, u32)> {
    (0..hosts * hosts).map(|pair| (pair / hosts, pair % hosts)).filter(|(src, dst)| src != dst).collect()
}

fn ends(findings: &[Finding]) -> Vec<Option<Endpoint>> {
    let mut ends: Vec<_> = findings.iter().map(|finding| finding.src.or(finding.dst)).collect();
    ends.sort();
    ends
}

#[test]
fn loss_that_is_the_same_everywhere_is_the_fabrics_however_long_it_lasts() {
    let ring: Vec<_> = (0..8).map(|host| (host, (host + 1) % 8)).collect();
    for (pairs, seconds) in [(all_to_all(4), 900), (ring, 900), (all_to_all(32), 120)] {
        for rate in [20, 300, 5000] {
            assert_eq!(
                ends(&lose_at_random(seconds, &pairs, |_, _| rate)),
                [None],
                "{} pairs, {rate}",
                pairs.len()
            );
        }
    }
}

#[test]
fn hosts_and_pairs_that_lose_far_more_than_the_rest_are_named_beside_the_fabric() {
    let rate = |src, dst| match (src, dst) {
        (3 | 9, _) | (_, 3 | 9) => 3000,
        (12, 13) => 10_000,
        _ => 300,
    };
    let findings = lose_at_random(60, &all_to_all(16), rate);
    let [first, second, third] = [3, 9, 12].map(|host| Some(hosts(host, 0).src));
    assert_eq!(ends(&findings), [None, first, second, third]);
}

#[test]
fn a_hosts_loss_rate_counts_the_peers_that_lost_nothing() {
    for (peers, bystanders) in [(1, 0), (20, 0), (500, 0), (500, 500)] {
        let rig = live(20, |rig, second, now_ns| {
            (1..=peers).for_each(|peer| packets(rig, peer, 0, now_ns, 12_000 / u64::from(peers), 0));
            (0..bystanders).for_each(|host| packets(rig, 1000 + host, 2000 + host, now_ns, 1000, 0));
            if (2..14).contains(&second) {
                rig.sink.incident(&nak(hosts(1 + second as u32 % peers, 0), 1, now_ns, Nak::Sequence));
            }
        });
        let findings = found(&rig);
        assert_eq!(kinds(&findings), [("packet_loss", Severity::Warning)], "{peers} peers: {findings:#?}");
        assert_eq!((findings[0].dst, findings[0].evidence["sequence_naks"]), (Some(hosts(1, 0).dst), 12.0));
        // Those of the windows up to the last loss.
        assert_eq!(findings[0].evidence["packets"], 16.0 * 12_000.0);
    }
}

#[test]
fn when_every_qp_dies_no_host_is_singled_out() {
    let kind = IncidentKind::Unanswered { retries: 5, silence: Silence::default() };
    let rig = live(10, |rig, second, now_ns| {
        for (src, dst) in all_to_all(32).into_iter().filter(|_| second == 1) {
            rig.sink.incident(&Incident { kind, ..nak(hosts(src, dst), 1, now_ns, Nak::Rnr) });
        }
    });
    assert_eq!(ends(&found(&rig)), [None]);
}

#[test]
fn slower_links_and_busy_hosts_are_no_stragglers() {
    let mixed = live(60, |rig, _, now_ns| {
        (0..16).for_each(|host| send(rig, host, now_ns, if host < 4 { 25 } else { 100 }, 100_000));
    });
    let busy = live(60, |rig, _, now_ns| {
        (1..16).for_each(|host| send(rig, host, now_ns, 100, 100_000));
        send(rig, 0, now_ns, 12, 0);
    });
    assert_eq!([found(&mixed), found(&busy)], [[], []]);
}

#[test]
fn a_host_that_falls_behind_its_own_past_is_a_straggler() {
    let rig =
        live(120, |rig, second, now_ns| send(rig, 0, now_ns, if second < 60 { 100 } else { 20 }, 100_000));
    let findings = found(&rig);
    assert_eq!(kinds(&findings), [("straggler", Severity::Warning)]);
    assert_eq!(findings[0].evidence["against_own_past"], 1.0);
    // The window in which it fell counts a little towards its past.
    assert!((4.75..=5.0).contains(&findings[0].evidence["slowdown"]), "{findings:?}");
}

#[test]
fn a_black_hole_with_long_timeouts_takes_over_its_first_symptom() {
    let mut early = Vec::new();
    let rig = live(45, |rig, second, now_ns| {
        let retries = (second / 4) as u8;
        for qpn in (0..4).filter(|_| second % 4 == 0 && (1..=7).contains(&retries)) {
            let retry = |kind| Incident { kind, ..nak(hosts(1, 2), qpn, now_ns, Nak::Sequence) };
            rig.sink.incident(&retry(IncidentKind::Timeout));
            if retries >= 3 {
                rig.sink.incident(&retry(IncidentKind::Unanswered {
                    retries,
                    silence: Silence { interval_ns: 4 * SECOND, ..Silence::default() },
                }));
            }
        }
        if second == 12 {
            early = found(rig);
        }
    });
    let findings = found(&rig);
    assert_eq!(kinds(&findings), [("black_hole", Severity::Critical)]);
    assert_eq!((early[0].kind, &early[0].id), (Kind::SilentLoss, &findings[0].id));
    assert_eq!(["qps", "retries", "retry_interval_ns"].map(|key| findings[0].evidence[key]), [4.0, 7.0, 4e9]);
}

#[test]
fn a_flood_of_naks_while_the_statistics_thread_is_away_hides_no_fault() {
    let (mut publisher, mut tracker) = (Publisher::new(live_config()), common::tracker());
    let (mut recorder, reader) = (publisher.recorder(0, &tracker), publisher.reader());
    let before = reader.latest();
    for index in 0..300_000 {
        let now_ns = START + index * 10_000;
        recorder.incident(&nak(hosts(1, 2), index as u32, now_ns, Nak::Sequence));
        recorder.poll(&mut tracker, now_ns);
    }
    let end_ns = START + 3 * SECOND;
    recorder.incident(&nak(hosts(3, 4), 1, end_ns, Nak::RemoteAccess));
    let kind = IncidentKind::Unanswered { retries: 5, silence: Silence::default() };
    recorder.incident(&Incident { kind, ..nak(hosts(5, 6), 1, end_ns, Nak::Rnr) });
    for step in 0..100 {
        let pause = Pause::Link { quanta: u16::MAX };
        (0..10).for_each(|frame| {
            recorder.pause(&PauseFrame {
                time_ns: end_ns + step * 1_000_000 + frame * 100_000,
                source: [2; 6],
                pause,
            });
        });
    }
    let worker = std::thread::spawn(move || recorder.close(&mut tracker));
    while !publisher.is_done() {
        publisher.poll(&mut ());
    }
    worker.join().unwrap();

    let findings = &reader.latest().findings.list;
    let senders: Vec<_> = findings.iter().map(|finding| (finding.kind, finding.src)).collect();
    let host = |number| Some(hosts(number, 0).src);
    assert_eq!(
        senders,
        [
            (Kind::BlackHole, host(5)),
            (Kind::FatalNak, host(3)),
            (Kind::PacketLoss, host(1)),
            (Kind::PfcStorm, None)
        ]
    );
    assert_eq!(findings[2].evidence["sequence_naks"], 300_000.0);
    assert!(before.findings.list.is_empty() && before.stats.points()[0].pair_count() == 0);
}
