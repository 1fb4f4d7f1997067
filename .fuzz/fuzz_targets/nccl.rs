//! A simulated NCCL job with any damage, through the tracker, the statistics and the findings.

#![no_main]

use std::sync::LazyLock;

use rocetap_findings::{Detectors, Snapshot};
use rocetap_sim::{Job, JobScenario, MirrorFaults, Recorded};
use rocetap_stats::{Config, Point, Stats};
use rocetap_track::{Frame, LinkType, Settings, Tracker};

const MOST_FRAMES: usize = 1500;

static JOBS: LazyLock<Vec<Vec<Recorded>>> = LazyLock::new(|| {
    let record = |(scenario, seed): (&JobScenario, u64)| {
        let job = Job { follow_flows: false, trickle: false, ..scenario.job_of(seed, 4) };
        job.record(&MirrorFaults::default()).recording.frames.into_iter().take(MOST_FRAMES).collect()
    };
    JobScenario::ALL.iter().zip(0..).map(record).collect()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [job, snap_len, edits @ ..] = data else { return };
    let mut frames = JOBS[usize::from(*job) % JOBS.len()].clone();
    for &[high, low, what, place, value] in edits.as_chunks().0 {
        let (nth, place) = (usize::from(u16::from_be_bytes([high, low])) % frames.len(), usize::from(place));
        match what % 8 {
            0 => frames[nth..].iter_mut().for_each(|frame| frame.time_ns += 1 << (value % 36)),
            1 => frames[nth].time_ns ^= 1 << (value % 64),
            2 => drop(frames.drain(nth.max(1)..frames.len().min(nth + 1 + place % 8))),
            3 => frames.insert(nth.saturating_sub(place), frames[nth].clone()),
            4 => frames[nth].data.iter_mut().skip(place).take(8).for_each(|byte| *byte = value),
            _ => frames[nth].data.iter_mut().skip(place).take(1).for_each(|byte| *byte = value),
        }
    }
    frames.iter_mut().for_each(|frame| frame.data.truncate(70 + usize::from(*snap_len)));

    let config = Config::file(vec![Point::named("tap")], 1);
    let detectors = Detectors::new(&config);
    let (mut stats, mut tracker) =
        (Stats::new(config, detectors), Tracker::new(&Settings::offline(1)).unwrap());
    let mut recorder = stats.recorder(0, &tracker);
    for Recorded { time_ns, data, .. } in &frames {
        tracker
            .process(&[Frame { time_ns: *time_ns, link: LinkType::Ethernet, port: 0, data }], &mut recorder);
        stats.absorb(&mut recorder, &mut tracker, *time_ns, &mut ());
    }
    stats.close(recorder, &mut tracker, &mut ());
    stats.finish();
    for job in &Snapshot::of(&stats).findings.jobs {
        assert!(job.waits.iter().all(|wait| wait.start_ns <= wait.end_ns));
    }
});
