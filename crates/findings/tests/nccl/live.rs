//! With a worker and a statistics thread, polled in turn as time passes.

use rocetap_findings::{Finding, Kind, Publisher, Severity};
use rocetap_sim::{Job, JobScenario, MirrorFaults, Recorded};
use rocetap_stats::{Config, Point, SECOND_NS};
use rocetap_track::{Settings, Tracker};

use crate::{describe, frame, names};

const POLL_NS: u64 = 10_000_000;

/// Each alarm as it first showed, with the time. Goes on for half a minute after the last frame.
fn run(frames: &[Recorded], names_csv: &str) -> Vec<(u64, Finding)> {
    let mut publisher = Publisher::new(Config::live(vec![Point::named("tap")], 1));
    publisher.set_names(names(names_csv));
    let mut tracker = Tracker::new(&Settings { qp_pairs: 1 << 12, ..Settings::live(1) }).unwrap();
    let (mut recorder, mut rest, mut alarms) =
        (publisher.recorder(0, &tracker), frames, Vec::<(u64, Finding)>::new());
    let times = frames[0].time_ns..frames[frames.len() - 1].time_ns + 30 * SECOND_NS;
    for (poll, now_ns) in times.step_by(POLL_NS as usize).enumerate() {
        let due = rest.split_off(..rest.partition_point(|frame| frame.time_ns <= now_ns)).unwrap();
        let frames = Vec::from_iter(due.iter().map(frame));
        let allocations = allocation_counter::measure(|| {
            tracker.process(&frames, &mut recorder);
            for _ in 0..4 {
                tracker.idle(now_ns, &mut recorder);
                recorder.poll(&mut tracker, now_ns);
            }
        });
        assert_eq!(allocations.count_total, 0);
        publisher.poll(&mut ());
        if poll % 50 == 0 {
            publisher.publish();
            for finding in
                publisher.reader().latest().findings.list.iter().filter(|it| it.severity > Severity::Info)
            {
                if alarms.iter().all(|(_, known)| known.id != finding.id) {
                    alarms.push((now_ns, finding.clone()));
                }
            }
        }
    }
    alarms
}

fn job(scenario: &str, seed: u64) -> Job {
    Job { trickle: false, follow_flows: false, ..JobScenario::named(scenario).unwrap().job_of(seed, 16) }
}

#[test]
fn a_hang_is_named_within_15_seconds_though_the_tap_sees_nothing_else() {
    for job in (0..8).map(|seed| job("nccl-hung-rank", seed)).filter(|job| job.compute_ns < 2 * SECOND_NS) {
        let recorded = job.record(&MirrorFaults::default());
        let alarms = run(&recorded.recording.frames, &recorded.names_csv);
        let [(time_ns, hang)] = &alarms[..] else { panic!("{}: {alarms:?}", describe(&job)) };
        assert!(time_ns - recorded.job.last_progress_ns <= 15 * SECOND_NS, "{}", describe(&job));
        let culprit = recorded.job.culprit.unwrap().server_addresses;
        assert!(hang.kind == Kind::CollectiveHang && hang.ongoing && !hang.hosts.is_empty());
        assert!(hang.hosts.iter().all(|host| culprit.contains(&host.ip())), "{}: {hang:?}", describe(&job));
    }
}

#[test]
fn a_late_rank_is_one_finding_and_sound_jobs_give_none() {
    for seed in 0..3 {
        for (scenario, expected) in [
            ("nccl-late-rank", &[Kind::LateRank][..]),
            ("nccl-checkpoint", &[]),
            ("nccl-start", &[]),
            ("nccl-pipeline", &[]),
        ] {
            let recorded = job(scenario, seed).record(&MirrorFaults::default());
            let alarms = run(&recorded.recording.frames, &recorded.names_csv);
            assert_eq!(
                Vec::from_iter(alarms.iter().map(|(_, it)| it.kind)),
                expected,
                "{scenario} {seed}: {alarms:?}"
            );
        }
    }
}

#[test]
fn a_mirror_that_fails_in_mid_transfer_blames_no_rank() {
    for (scenario, seed) in
        ["nccl-ring", "nccl-pipeline"].into_iter().flat_map(|it| (0..4).map(move |seed| (it, seed)))
    {
        let recorded = job(scenario, seed).record(&MirrorFaults::default());
        let frames = &recorded.recording.frames;
        let alarms = run(&frames[..frames.len() * 81 / 100], &recorded.names_csv);
        assert!(alarms.iter().all(|(_, it)| it.hosts.is_empty()), "{scenario} {seed}: {alarms:?}");
    }
}
