//! NCCL's jobs against the simulator, which knows what each rank did.

mod damage;
mod figures;
mod live;
mod verdicts;

use std::sync::Arc;

use rocetap_control::Names;
use rocetap_findings::{Detectors, Finding, Severity, Snapshot};
use rocetap_sim::{Job, JobScenario, Recorded};
use rocetap_stats::{Config, Point, Stats};
use rocetap_track::{Frame, LinkType, Settings, Tracker};

fn frame(recorded: &Recorded) -> Frame<'_> {
    Frame { time_ns: recorded.time_ns, link: LinkType::Ethernet, port: 0, data: &recorded.data }
}

fn names(csv: &str) -> Arc<Names> {
    Arc::new(if csv.is_empty() { Names::default() } else { Names::parse(csv).unwrap() })
}

/// Reads each point's frames as `analyze` does.
fn measure(points: &[&[Recorded]], names_csv: &str) -> Snapshot {
    let config = Config::file((0..points.len()).map(|nth| Point::named(format!("tap-{nth}"))).collect(), 1);
    let mut detectors = Detectors::new(&config);
    detectors.set_names(names(names_csv));
    let mut stats = Stats::new(config, detectors);
    let mut open = Vec::from_iter(points.iter().enumerate().map(|(point, frames)| {
        let tracker = Tracker::new(&Settings::offline(1)).unwrap();
        Some((stats.recorder(point, &tracker), tracker, frames.chunks(Tracker::BURST)))
    }));
    while let Some(point) = stats.next_point() {
        let (recorder, tracker, bursts) = open[point].as_mut().unwrap();
        if let Some(burst) = bursts.next() {
            tracker.process(&Vec::from_iter(burst.iter().map(frame)), recorder);
            stats.absorb(recorder, tracker, burst[burst.len() - 1].time_ns, &mut ());
        } else if let Some((recorder, mut tracker, _)) = open[point].take() {
            stats.close(recorder, &mut tracker, &mut ());
        }
    }
    stats.finish();
    Snapshot::of(&stats)
}

fn job(scenario: &str, seed: u64) -> Job {
    Job { follow_flows: false, ..JobScenario::named(scenario).unwrap().job(seed) }
}

fn alarms(snapshot: &Snapshot) -> Vec<&Finding> {
    snapshot.findings.list.iter().filter(|finding| finding.severity > Severity::Info).collect()
}

/// `ROCETAP_SEEDS=200..300` takes others.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("ROCETAP_SEEDS") else { return 0..usual };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

fn describe(job: &Job) -> String {
    let Job {
        seed,
        ranks,
        gpus_per_server,
        pattern,
        channels,
        pxn,
        qps,
        splits,
        compute_ns,
        steps,
        fault,
        ..
    } = job;
    format!(
        "seed {seed}: {ranks} ranks by {gpus_per_server}, {pattern:?}, {channels} channels, pxn {pxn}, {qps} QPs, split \
         {splits}, {steps} steps of {} ms with {} collectives, {fault:?}",
        compute_ns / 1_000_000,
        job.collectives.len()
    )
}
