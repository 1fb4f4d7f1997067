//! Frames that are changed, dropped, repeated and mistimed at random.

use rocetap_sim::{Job, JobScenario, MirrorFaults};

use crate::{measure, seeds};

#[test]
fn a_damaged_capture_gives_no_more_than_it_holds() {
    for seed in seeds(100) {
        let scenario = &JobScenario::ALL[seed as usize % JobScenario::ALL.len()];
        let job = Job { follow_flows: false, trickle: false, ..scenario.job_of(seed, 4) };
        let recorded = job.record(&MirrorFaults::default());
        let (mut state, mut frames) = (seed, Vec::new());
        let mut below = |bound: usize| {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (state >> 33) as usize % bound
        };
        let one_in = 5 << below(10);
        for mut frame in recorded.recording.frames {
            let (place, value) = (below(frame.data.len()), [0, 1, 0x80, 0xff][below(4)]);
            match below(one_in) {
                0 => frame.data[place] = value,
                1 => frame.data[place..].iter_mut().take(8).for_each(|byte| *byte = value),
                2 => frame.time_ns ^= 1 << below(37),
                3 => frames.push(frame.clone()),
                4 => continue,
                _ => {}
            }
            frames.push(frame);
        }
        let snapshot = measure(&[&frames], &recorded.names_csv);
        for job in &snapshot.findings.jobs {
            assert!(job.connections.iter().map(|it| it.transfers).sum::<u64>() <= frames.len() as u64);
            assert!(job.waits.iter().all(|wait| wait.start_ns <= wait.end_ns), "seed {seed}");
            assert!(job.communicating_share.is_none_or(|share| (0.0..=1.0).contains(&share)));
        }
    }
}

#[test]
fn a_capture_whose_clock_runs_out_still_ends() {
    let job = Job { follow_flows: false, ..JobScenario::named("nccl-ring").unwrap().job_of(0, 4) };
    let mut frames = job.record(&MirrorFaults::default()).recording.frames;
    frames.iter_mut().rev().take(64).for_each(|frame| frame.time_ns = u64::MAX);
    assert_eq!(measure(&[&frames], "").stats.points()[0].totals().tally.frames.frames, frames.len() as u64);
}
