//! The named training jobs, sound and faulty.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::draw::{Kind, log_uniform};
use super::{Delay, Job, JobFault, Pattern, View};
use crate::fabric::{MS, US};

const SECOND: u64 = 1_000 * MS;
const COMBINED: Pattern = Pattern::PipelineAndRing { stages: 2 };

const COLLECTIVES: Kind = Kind {
    patterns: &[Pattern::Ring, Pattern::Ring, Pattern::Tree, Pattern::Tree, Pattern::AllToAll],
    ranks: [4, 1024],
    least_servers: 2,
    least_gpus: 1,
    compute_ms: [20, 3_000],
    link_bytes: None,
};
const ALL_REDUCE: Kind = Kind { patterns: &[Pattern::Ring, Pattern::Tree], ..COLLECTIVES };
const PIPELINES: Kind = Kind {
    patterns: &[Pattern::Pipeline, COMBINED],
    ranks: [4, 64],
    compute_ms: [100, 3_000],
    ..COLLECTIVES
};
/// A link's fault costs a step something only if the link has much to carry.
const HEAVY: Kind = Kind {
    ranks: [4, 32],
    least_servers: 4,
    compute_ms: [20, 40],
    link_bytes: Some([256 << 10, 1 << 20]),
    ..ALL_REDUCE
};

#[derive(Clone, Copy, Debug)]
pub struct JobScenario {
    pub name: &'static str,
    pub about: &'static str,
    kind: Kind,
    adjust: fn(&mut Job, &mut Pcg64Mcg),
}

const fn scenario(
    name: &'static str,
    about: &'static str,
    kind: Kind,
    adjust: fn(&mut Job, &mut Pcg64Mcg),
) -> JobScenario {
    JobScenario { name, about, kind, adjust }
}

const fn steady(name: &'static str, about: &'static str, kind: Kind) -> JobScenario {
    scenario(name, about, kind, |_, _| {})
}

impl JobScenario {
    pub const ALL: [Self; 18] = [
        steady("nccl-steady", "A sound job of 4 to 1,024 ranks", COLLECTIVES),
        steady(
            "nccl-ring",
            "Ring all-reduce",
            Kind { patterns: &[Pattern::Ring], ranks: [4, 64], ..COLLECTIVES },
        ),
        steady("nccl-tree", "Tree all-reduce", Kind { patterns: &[Pattern::Tree], ..COLLECTIVES }),
        steady(
            "nccl-all-to-all",
            "Every rank sends to every other",
            Kind { patterns: &[Pattern::AllToAll], ranks: [4, 32], ..COLLECTIVES },
        ),
        steady(
            "nccl-pipeline",
            "Unequal stages wait for each other",
            Kind { patterns: &[Pattern::Pipeline], ..PIPELINES },
        ),
        steady(
            "nccl-pipeline-and-ring",
            "Pipelines, with a ring within each stage",
            Kind { patterns: &[COMBINED], least_servers: 4, ranks: [8, 64], ..PIPELINES },
        ),
        scenario("nccl-start", "Ranks arrive seconds apart, and the first step is slow", COLLECTIVES, start),
        scenario("nccl-end", "The job ends, and the capture goes on", COLLECTIVES, end),
        scenario("nccl-checkpoint", "All ranks pause for up to a minute", COLLECTIVES, checkpoint),
        scenario("nccl-hiccup", "One rank is late once", COLLECTIVES, hiccup),
        scenario("nccl-late-rank", "One rank computes longer in every step", COLLECTIVES, late_rank),
        scenario(
            "nccl-late-server",
            "The ranks of one server compute longer in every step",
            Kind { ranks: [6, 1024], least_servers: 3, least_gpus: 2, ..COLLECTIVES },
            late_server,
        ),
        scenario("nccl-hung-rank", "One rank stops, and its NIC still answers", COLLECTIVES, hung_rank),
        scenario("nccl-hung-stage", "One rank of a pipeline stops", PIPELINES, hung_rank),
        scenario(
            "nccl-hung-unseen",
            "A rank stops where the tap does not see it",
            Kind { ranks: [8, 1024], least_servers: 8, ..ALL_REDUCE },
            hung_unseen,
        ),
        scenario("nccl-dead-nic", "One rank's NIC falls silent", COLLECTIVES, dead_nic),
        scenario("nccl-slow-link", "One link holds the job up, and no host is late", HEAVY, slow_link),
        scenario("nccl-lossy-link", "One link loses packets, and no host is late", HEAVY, lossy_link),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scenario| scenario.name == name)
    }

    pub fn is_sound(&self) -> bool {
        self.job(0).fault.is_none()
    }

    pub fn job(&self, seed: u64) -> Job {
        self.job_of(seed, self.kind.ranks(&mut self.rng(!seed)))
    }

    /// The rest is drawn to suit so many ranks, which setting [`Job::ranks`] afterwards cannot do.
    pub fn job_of(&self, seed: u64, ranks: u32) -> Job {
        let rng = &mut self.rng(seed);
        let mut job = self.kind.job(seed, ranks.max(2), rng);
        (self.adjust)(&mut job, rng);
        job
    }

    fn rng(&self, seed: u64) -> Pcg64Mcg {
        Pcg64Mcg::seed_from_u64(seed ^ u64::from(crc32fast::hash(self.name.as_bytes())) << 32)
    }
}

fn start(job: &mut Job, rng: &mut Pcg64Mcg) {
    let warm_up_ns = (job.compute_ns * rng.random_range(2..=20)).min(20 * SECOND);
    job.delays = vec![
        Delay { step: 0, rank: None, ns: 0..=rng.random_range(2 * SECOND..=10 * SECOND) },
        Delay { step: 1, rank: None, ns: warm_up_ns * 4 / 5..=warm_up_ns },
    ];
}

fn end(job: &mut Job, rng: &mut Pcg64Mcg) {
    job.tail_ns = rng.random_range(40 * SECOND..=90 * SECOND);
}

fn checkpoint(job: &mut Job, rng: &mut Pcg64Mcg) {
    let pause_ns = rng.random_range((5 * job.compute_ns).min(50 * SECOND)..=57 * SECOND);
    let spread_ns = rng.random_range(pause_ns / 100..=pause_ns / 20);
    job.delays = vec![Delay {
        step: rng.random_range(4..job.steps - 1),
        rank: None,
        ns: pause_ns..=pause_ns + spread_ns,
    }];
}

fn hiccup(job: &mut Job, rng: &mut Pcg64Mcg) {
    let ns = log_uniform(job.compute_ns / 2..=(10 * job.compute_ns).min(5 * SECOND), rng);
    let rank = Some(rng.random_range(0..job.ranks));
    job.delays = vec![Delay { step: rng.random_range(1..job.steps), rank, ns: ns..=ns }];
}

/// The rank is late for at least eight steps.
fn lateness(job: &Job, rng: &mut Pcg64Mcg) -> (f64, u32) {
    (rng.random_range(0.1..=1.0), if rng.random() { 0 } else { rng.random_range(0..=job.steps - 8) })
}

fn late_rank(job: &mut Job, rng: &mut Pcg64Mcg) {
    let (share, from_step) = lateness(job, rng);
    job.fault = Some(JobFault::LateRank { share, from_step });
}

fn late_server(job: &mut Job, rng: &mut Pcg64Mcg) {
    let (share, from_step) = lateness(job, rng);
    job.fault = Some(JobFault::LateServer { share, from_step });
}

/// The job gets steps beyond the fatal one, so that no rank ever finishes.
fn fatal_step(job: &mut Job) -> u32 {
    let step = job.steps - 1;
    job.steps += 4;
    step
}

fn hung_rank(job: &mut Job, rng: &mut Pcg64Mcg) {
    job.fault = Some(JobFault::HungRank { step: fatal_step(job), midway: rng.random() });
}

fn hung_unseen(job: &mut Job, rng: &mut Pcg64Mcg) {
    hung_rank(job, rng);
    job.view = if rng.random_bool(0.7) { View::AwayFromCulprit } else { View::BesideCulprit };
}

fn dead_nic(job: &mut Job, _: &mut Pcg64Mcg) {
    job.fault = Some(JobFault::DeadNic { step: fatal_step(job) });
}

fn slow_link(job: &mut Job, _: &mut Pcg64Mcg) {
    job.fault = Some(JobFault::SlowLink { gbps: 1 });
}

fn lossy_link(job: &mut Job, rng: &mut Pcg64Mcg) {
    job.fault = Some(JobFault::LossyLink { share: rng.random_range(0.008..0.025) });
    job.first_timeout_ns = rng.random::<bool>().then(|| rng.random_range(256 * US..=4 * MS));
}
