//! Whom the findings name.

use rocetap_findings::{Finding, Kind, Severity};
use rocetap_sim::{Delay, Job, JobRecording, JobScenario, MirrorFaults, Pattern};

use crate::{alarms, describe, job, measure, seeds};

/// How a job is seen.
#[derive(Clone, Copy, Debug)]
struct Sight {
    has_names: bool,
    snap_len: usize,
    mirror: &'static str,
}

const CLEAR: Sight = Sight { has_names: true, snap_len: 160, mirror: "" };
const POOR: [Sight; 5] = [
    Sight { has_names: false, ..CLEAR },
    Sight { snap_len: 70, ..CLEAR },
    Sight { mirror: "drops=0.5%", ..CLEAR },
    Sight { snap_len: 70, mirror: "drops=0.5%", has_names: false },
    Sight { mirror: "routed-copies,coarse=1us", ..CLEAR },
];

fn is_of_ranks(finding: &Finding) -> bool {
    matches!(finding.kind, Kind::LateRank | Kind::CollectiveHang)
}

fn findings(job: &Job, sight: Sight) -> (Vec<Finding>, JobRecording) {
    let mut job = job.clone();
    job.tap.snap_len = sight.snap_len;
    let mirror =
        if sight.mirror.is_empty() { MirrorFaults::default() } else { sight.mirror.parse().unwrap() };
    let recorded = job.record(&mirror);
    let snapshot =
        measure(&[&recorded.recording.frames], if sight.has_names { &recorded.names_csv } else { "" });
    let is_alarm = |finding: &&Finding| finding.kind != Kind::CaptureLoss || sight.mirror.is_empty();
    (alarms(&snapshot).into_iter().filter(is_alarm).cloned().collect(), recorded)
}

fn blames_victim(finding: &Finding, recorded: &JobRecording) -> bool {
    let culprit = recorded.job.culprit.as_ref();
    finding.hosts.iter().any(|host| culprit.is_none_or(|it| !it.server_addresses.contains(&host.ip())))
}

/// The jobs of which `is_right` is not so, in words.
fn misses(
    jobs: impl Iterator<Item = Job>,
    sight: Sight,
    is_right: impl Fn(&[Finding], &JobRecording) -> bool,
) -> Vec<String> {
    let miss = |job: Job| {
        let (findings, recorded) = findings(&job, sight);
        let summaries = Vec::from_iter(findings.iter().map(|it| (it.kind, &it.summary)));
        let server = recorded.job.culprit.as_ref().map(|it| &it.server);
        (!is_right(&findings, &recorded))
            .then(|| format!("{} at {server:?}, {sight:?}: {summaries:?}", describe(&job)))
    };
    jobs.filter_map(miss).collect()
}

fn is_named_alone(kind: Kind) -> impl Fn(&[Finding], &JobRecording) -> bool {
    move |findings, recorded| {
        let own = Vec::from_iter(findings.iter().filter(|it| it.kind != Kind::BlackHole));
        matches!(own[..], [only] if only.kind == kind && !only.hosts.is_empty() && !blames_victim(only, recorded))
    }
}

fn is_named_in_99_of_100(scenario: &str, kind: Kind) {
    let missed = misses(seeds(100).map(|seed| job(scenario, seed)), CLEAR, is_named_alone(kind));
    println!("{scenario}: {} missed\n{}", missed.len(), missed.join("\n"));
    assert!(100 * missed.len() <= seeds(100).count());
}

#[test]
fn a_late_rank_is_named_alone() {
    is_named_in_99_of_100("nccl-late-rank", Kind::LateRank);
}

#[test]
fn a_late_server_is_named_alone() {
    is_named_in_99_of_100("nccl-late-server", Kind::LateRank);
}

#[test]
fn a_hung_rank_is_named_alone() {
    is_named_in_99_of_100("nccl-hung-rank", Kind::CollectiveHang);
}

#[test]
fn a_hung_pipeline_is_found_and_no_victim_named() {
    // Two stages that wait for each other do not show which has stopped.
    let named = std::cell::Cell::new(0);
    let wrong = misses(seeds(100).map(|seed| job("nccl-hung-stage", seed)), CLEAR, |findings, recorded| {
        named.set(named.get() + usize::from(is_named_alone(Kind::CollectiveHang)(findings, recorded)));
        matches!(findings, [only] if only.kind == Kind::CollectiveHang && !blames_victim(only, recorded))
    });
    println!("nccl-hung-stage: {} named", named.get());
    assert!(wrong.is_empty() && 10 * named.get() >= 9 * seeds(100).count(), "{}", wrong.join("\n"));
}

#[test]
fn a_dead_nic_is_named_alone() {
    is_named_in_99_of_100("nccl-dead-nic", Kind::CollectiveHang);
}

#[test]
fn no_pair_of_a_dead_nic_stays_a_lossy_one() {
    let is_right =
        |findings: &[Finding], _: &JobRecording| findings.iter().all(|it| it.kind != Kind::SilentLoss);
    let wrong = misses(seeds(50).map(|seed| job("nccl-dead-nic", seed)), CLEAR, is_right);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn they_are_named_among_1024_ranks() {
    for (scenario, kind) in [("nccl-late-rank", Kind::LateRank), ("nccl-hung-rank", Kind::CollectiveHang)] {
        let large =
            |seed| Job { follow_flows: false, ..JobScenario::named(scenario).unwrap().job_of(seed, 1024) };
        let missed = misses(seeds(4).map(large), CLEAR, is_named_alone(kind));
        assert!(missed.is_empty(), "{}", missed.join("\n"));
    }
}

#[test]
fn a_finding_says_whether_the_nic_answers_and_what_lateness_costs() {
    for seed in 0..8 {
        for (scenario, answers) in [("nccl-hung-rank", true), ("nccl-dead-nic", false)] {
            let (findings, _) = findings(&job(scenario, seed), CLEAR);
            let hang = findings.iter().find(|it| it.kind == Kind::CollectiveHang).unwrap();
            let says = |words| hang.summary.contains(words);
            assert_eq!(
                says("NIC still answers") || says("NIC has answered all"),
                answers,
                "{seed}: {}",
                hang.summary
            );
            assert_eq!(says("NIC does not answer"), !answers);
        }
        let job = job("nccl-late-rank", seed);
        let Some(rocetap_sim::JobFault::LateRank { share, .. }) = job.fault else { panic!() };
        let (findings, recorded) = findings(&job, CLEAR);
        let error = findings[0].evidence["lateness_ns"] / job.compute_ns as f64 - share;
        assert!(error.abs() < 0.06, "{}: {}", describe(&job), findings[0].summary);
        let server = recorded.job.culprit.unwrap().server;
        assert!(
            findings[0].summary.starts_with("Job training. At ") && findings[0].summary.contains(&server)
        );
    }
}

fn sound_jobs(seeds: std::ops::Range<u64>) -> impl Iterator<Item = Job> {
    let sound = Vec::from_iter(JobScenario::ALL.into_iter().filter(JobScenario::is_sound));
    seeds.map(move |seed| job(sound[seed as usize % sound.len()].name, seed))
}

#[test]
fn sound_jobs_raise_no_alarm() {
    let alarms = misses(sound_jobs(seeds(1000)), CLEAR, |findings, _| findings.is_empty());
    assert!(alarms.is_empty(), "{}", alarms.join("\n"));
}

#[test]
fn a_slow_or_lossy_link_is_the_networks_fault() {
    let jobs = seeds(50).flat_map(|seed| [job("nccl-slow-link", seed), job("nccl-lossy-link", seed)]);
    let blamed = misses(jobs, CLEAR, |findings, _| !findings.iter().any(is_of_ranks));
    assert!(blamed.is_empty(), "{}", blamed.join("\n"));
}

#[test]
fn a_chain_of_waiting_that_leaves_the_view_blames_no_one() {
    for sight in [CLEAR, POOR[0]] {
        let is_right = |findings: &[Finding], recorded: &JobRecording| {
            findings.len() <= 1
                && findings.iter().all(|it| it.kind == Kind::CollectiveHang && !blames_victim(it, recorded))
        };
        let wrong = misses(seeds(50).map(|seed| job("nccl-hung-unseen", seed)), sight, is_right);
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

#[test]
fn a_poor_view_blames_no_victim_and_no_sound_job() {
    let mut wrong = Vec::new();
    for sight in POOR {
        let faulty = ["nccl-late-rank", "nccl-hung-rank", "nccl-hung-stage", "nccl-dead-nic"];
        let jobs = seeds(40).map(|seed| job(faulty[seed as usize % faulty.len()], seed));
        let named = std::cell::Cell::new(0);
        wrong.extend(misses(jobs, sight, |findings, recorded| {
            named.set(
                named.get() + usize::from(findings.iter().any(|it| is_of_ranks(it) && !it.hosts.is_empty())),
            );
            !findings.iter().any(|it| is_of_ranks(it) && blames_victim(it, recorded))
        }));
        println!("{sight:?}: {} of {} named", named.get(), seeds(40).count());
        wrong.extend(misses(sound_jobs(seeds(40)), sight, |findings, _| findings.is_empty()));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn small(scenario: &str, seed: u64) -> Job {
    Job { follow_flows: false, ..JobScenario::named(scenario).unwrap().job_of(seed, 8) }
}

#[test]
fn hosts_that_take_a_millisecond_to_pass_data_on_are_not_late() {
    let slow = |scenario: &'static str| {
        seeds(24).map(move |seed| Job {
            relay_ns: 600_000 + 100_000 * (seed % 12),
            gpus_per_server: 1,
            pattern: [Pattern::Ring, Pattern::Tree][seed as usize % 2],
            compute_ns: 500_000_000,
            ..small(scenario, seed)
        })
    };
    let mut wrong = misses(slow("nccl-steady"), CLEAR, |findings, _| findings.is_empty());
    wrong.extend(misses(slow("nccl-late-rank"), CLEAR, is_named_alone(Kind::LateRank)));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_hang_is_one_finding_though_the_capture_begins_in_the_job_and_no_roce_follows() {
    for (seed, gap_seconds) in (0..6).zip([1, 30, 200].into_iter().cycle()) {
        let recorded =
            Job { trickle: false, ..small("nccl-hung-rank", seed) }.record(&MirrorFaults::default());
        let mut frames = recorded.recording.frames[recorded.recording.frames.len() / 7..].to_vec();
        let mut other = frames[frames.len() - 1].clone();
        other.data[12..14].copy_from_slice(&[0x88, 0xcc]);
        for _ in 0..(30_u64).div_ceil(gap_seconds) {
            other.time_ns += gap_seconds * 1_000_000_000;
            frames.push(other.clone());
        }
        let findings = Vec::from_iter(alarms(&measure(&[&frames], &recorded.names_csv)).into_iter().cloned());
        assert!(is_named_alone(Kind::CollectiveHang)(&findings, &recorded), "{seed}: {findings:?}");
    }
}

#[test]
fn a_stall_that_ends_is_a_warning_that_says_so() {
    for seed in 0..4 {
        let checkpoint = Delay { step: 6, rank: Some(0), ns: 40_000_000_000..=40_000_000_000 };
        let (findings, recorded) =
            findings(&Job { delays: vec![checkpoint], ..small("nccl-ring", seed) }, CLEAR);
        let [stall] = &findings[..] else { panic!("{seed}: {findings:?}") };
        assert!(
            stall.severity == Severity::Warning && stall.summary.ends_with("has since gone on."),
            "{stall:?}"
        );
        assert!(stall.summary.contains(&recorded.job.ranks[0].server), "{stall:?}");
    }
}

#[test]
fn a_job_that_loads_after_its_first_few_collectives_does_not_hang() {
    let starting = (0..8).map(|seed| {
        let loading = Delay { step: 4, rank: Some(0), ns: 30_000_000_000..=30_000_000_000 };
        Job { delays: vec![loading], compute_ns: 10_000_000, ..small("nccl-ring", seed) }
    });
    assert_eq!(misses(starting, CLEAR, |findings, _| findings.is_empty()), [""; 0]);
}
