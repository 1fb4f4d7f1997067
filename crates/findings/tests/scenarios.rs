//! Findings against the simulator, which knows what it broke.

use std::collections::BTreeSet;

use rocetap_findings::{Detectors, Finding, Kind};
use rocetap_sim::{Demo, Fabric, Frame, JobScenario, Protocol, Scenario, Simulation};
use rocetap_stats::{Config, Point, Recorder, Side, Stats};
use rocetap_track::{LinkType, Settings, Tracker};

const SEEDS: u64 = 100;

/// A tracker for each tap, and their stats.
struct Bench {
    stats: Stats<Detectors>,
    taps: Vec<(Tracker, Recorder)>,
}

impl Bench {
    fn new(config: Config) -> Self {
        let stats = Stats::new(config.clone(), Detectors::new(&config));
        let tap = |index| {
            let tracker = Tracker::new(&Settings::offline(1)).unwrap();
            let recorder = stats.recorder(index, &tracker);
            (tracker, recorder)
        };
        Self { taps: (0..config.points.len()).map(tap).collect(), stats }
    }

    fn feed(&mut self, Frame { tap, time_ns, data, .. }: Frame<&[u8]>) {
        if let Some((tracker, recorder)) = self.taps.get_mut(tap) {
            tracker.process(
                &[rocetap_track::Frame { time_ns, link: LinkType::Ethernet, port: 0, data }],
                recorder,
            );
            self.stats.absorb(recorder, tracker, time_ns, &mut ());
        }
    }

    fn finish(mut self) -> Vec<Finding> {
        for (mut tracker, recorder) in self.taps {
            self.stats.close(recorder, &mut tracker, &mut ());
        }
        self.stats.finish();
        self.stats.judge().findings().list.clone()
    }
}

fn both_sides() -> Vec<Point> {
    vec![Point::at(Side::Compute), Point::at(Side::Storage)]
}

/// The seeds that get anything but the one right finding with the right hosts, from all taps
/// or from one alone as that point.
fn misses(name: &str, seeds: u64, alone: Option<(usize, &Point)>) -> Vec<String> {
    let miss = |seed| {
        let mut fabric = Fabric { keep_records: false, ..Scenario::named(name).unwrap().fabric(seed) };
        let expected = fabric.finding.clone().map(|truth| (truth.kind, BTreeSet::from_iter(truth.hosts)));
        let points = match alone {
            Some((tap, point)) => {
                fabric.taps = vec![fabric.taps.remove(tap)];
                vec![point.clone()]
            }
            None if fabric.taps.len() == 1 => vec![Point::named("capture")],
            None => both_sides(),
        };
        let mut bench = Bench::new(Config::file(points, 1));
        let mut simulation = Simulation::new(fabric);
        while let Some(frame) = simulation.next_frame() {
            bench.feed(frame);
        }
        let findings = bench.finish();
        let is_fabric_wide = expected.as_ref().is_some_and(|(_, hosts)| hosts.is_empty());
        let found = findings.iter().map(|finding| {
            let is_culprit = !is_fabric_wide || finding.src.or(finding.dst).is_some();
            (finding.kind.name(), finding.hosts.iter().filter(|_| is_culprit).map(|host| host.ip()).collect())
        });
        let told: Vec<_> = findings.iter().map(|finding| (&finding.hosts, &finding.summary)).collect();
        (!found.eq(expected.clone())).then(|| format!("{name}, seed {seed}: {expected:?}, but {told:?}"))
    };
    (0..seeds).filter_map(miss).collect()
}

/// Half of the scenarios, so that two cores share them.
fn check_scenarios(half: usize) {
    let mut failures = Vec::new();
    for scenario in Scenario::ALL.iter().skip(half).step_by(2) {
        let misses = misses(scenario.name, SEEDS, None);
        println!("{}: {} of {SEEDS}", scenario.name, SEEDS - misses.len() as u64);
        misses.iter().take(3).for_each(|miss| println!("  {miss}"));
        if misses.len() > if scenario.fabric(0).finding.is_some() { 1 } else { 0 } {
            failures.push(scenario.name);
        }
    }
    assert_eq!(failures, [""; 0]);
}

#[test]
fn every_kind_has_a_scenario_and_a_row_in_the_manual() {
    let manual = include_str!("../../../docs/findings.md");
    let jobs = JobScenario::ALL.iter().map(|scenario| scenario.job(0).fabric());
    let fabrics = Scenario::ALL.iter().map(|scenario| scenario.fabric(0)).chain(jobs);
    let shown: BTreeSet<_> = fabrics.filter_map(|fabric| Some(fabric.finding?.kind)).collect();
    for name in Kind::ALL.iter().map(|kind| kind.name()) {
        assert!(shown.contains(name), "no scenario of the simulator expects {name}");
        assert!(manual.contains(&format!("\n| `{name}` |")), "the table in docs/findings.md lacks {name}");
    }
}

#[test]
fn even_scenarios_get_their_finding_and_no_other() {
    check_scenarios(0);
}

#[test]
fn odd_scenarios_get_their_finding_and_no_other() {
    check_scenarios(1);
}

#[test]
fn either_side_alone_names_the_slow_part_whether_or_not_it_is_told_its_side() {
    for name in ["healthy-storage", "failover", "slow-disk", "slow-host", "slow-network", "disk-slows-down"] {
        for (tap, told) in both_sides().iter().enumerate() {
            for point in [told, &Point::named("capture")] {
                assert_eq!(misses(name, 10, Some((tap, point))), [""; 0], "tap {tap} as {}", point.name);
            }
        }
    }
}

#[test]
fn live_each_fault_of_the_demo_is_one_finding() {
    const EPISODE_NS: u64 = 30_000_000_000;
    const START_NS: u64 = 1_000 * EPISODE_NS;
    let kinds = [
        "packet_loss",
        "slow_storage",
        "incast",
        "straggler",
        "slow_compute",
        "black_hole",
        "receiver_not_ready",
        "slow_network",
        "pfc_storm",
    ];
    let (mut demo, mut bench) = (Demo::new(1, START_NS), Bench::new(Config::live(both_sides(), 1)));
    let mut findings = Vec::new();
    while findings.last().is_none_or(|last: &Finding| last.kind != Kind::PfcStorm) {
        for _ in 0..100_000 {
            let frame = demo.next_frame();
            assert!(frame.time_ns < START_NS + 11 * EPISODE_NS, "{findings:#?}");
            bench.feed(frame);
        }
        findings = bench.stats.judge().findings().list.clone();
        findings.sort_by_key(|finding| finding.start_ns);
    }
    let told: Vec<_> = findings.iter().map(|finding| (&finding.hosts, &finding.summary)).collect();
    assert_eq!(findings.iter().map(|finding| finding.kind.name()).collect::<Vec<_>>(), kinds, "{told:#?}");
    assert!(findings[8].ongoing && !findings[0].ongoing);
}

#[test]
fn errors_and_hangs_are_told_in_each_protocols_own_words() {
    let scsi = [" on LUN 0 with status 0x0302, medium error", "the LUN"];
    let nfs = ["with status 0x001c, no space left", "export"];
    for (protocol, [error, advice]) in
        [(Protocol::Iser, scsi), (Protocol::Srp, scsi), (Protocol::Nfs3, nfs), (Protocol::Nfs4, nfs)]
    {
        let mut told = String::new();
        for (name, seed) in ["healthy-storage", "io-errors", "io-hang", "slow-host"]
            .into_iter()
            .flat_map(|name| (0..4).map(move |seed| (name, seed)))
        {
            let fabric = Scenario::named(name).unwrap().speaking(protocol).fabric(seed);
            let expected = Vec::from_iter(fabric.finding.clone().map(|truth| (truth.kind, truth.hosts)));
            let (mut bench, mut simulation) =
                (Bench::new(Config::file(both_sides(), 1)), Simulation::new(fabric));
            while let Some(frame) = simulation.next_frame() {
                bench.feed(frame);
            }
            let findings = bench.finish();
            let found = findings
                .iter()
                .map(|it| (it.kind.name(), Vec::from_iter(it.hosts.iter().map(|host| host.ip()))));
            assert_eq!(Vec::from_iter(found), expected, "{protocol:?}, {name}, seed {seed}");
            told.extend(findings.iter().map(|finding| format!("{} {}\n", finding.summary, finding.advice)));
        }
        assert!([error, advice, "WRITE command"].iter().all(|words| told.contains(words)), "{told}");
        assert!(!told.contains("namespace") && !told.contains("NVMe"), "{told}");
    }
}
