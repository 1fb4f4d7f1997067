//! NCCL's jobs against the simulator, which knows what each rank did.

mod damage;
mod figures;
mod live;
#[path = "../common/reading.rs"]
mod reading;
#[path = "../../../track/tests/common/seeds.rs"]
mod seeds;
mod verdicts;

use rocetap_findings::{Finding, Severity, Snapshot};
use rocetap_sim::{Job, JobScenario, Recorded};

use self::reading::{frame, names};
use self::seeds::seeds;

fn measure(points: &[&[Recorded]], names_csv: &str) -> Snapshot {
    reading::measure(
        points.iter().enumerate().map(|(nth, frames)| (format!("tap-{nth}"), *frames)),
        names_csv,
    )
}

fn job(scenario: &str, seed: u64) -> Job {
    Job { follow_flows: false, ..JobScenario::named(scenario).unwrap().job(seed) }
}

fn alarms(snapshot: &Snapshot) -> Vec<&Finding> {
    snapshot.findings.list.iter().filter(|finding| finding.severity > Severity::Info).collect()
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
