//! A training job that talks as NCCL's InfiniBand transport does, with the Simple protocol.
//!
//! ```text
//! Job -> Plan: who sends what to whom -> Run: GPUs and proxies, driven by the engine -> JobTruth
//! ```

mod draw;
mod net_ib;
mod network;
mod patterns;
mod placement;
mod plan;
mod proxy;
mod run;
mod scenario;
mod truth;

use std::ops::RangeInclusive;

use serde::Serialize;

use crate::{Fabric, MirrorFaults, Recording, Tap, Truth};
pub(crate) use net_ib::Element;
pub use net_ib::{Immediate, Layout};
pub use plan::Plan;
pub(crate) use run::{Cue, Run};
pub use scenario::JobScenario;
pub use truth::{CollectiveTruth, ConnectionTruth, CulpritTruth, JobTruth, RankTruth};

#[derive(Clone, Debug)]
pub struct Job {
    pub seed: u64,
    /// They fill two servers or more, and any that are left over are dropped.
    pub ranks: u32,
    /// 1, 2, 4 or 8, each with its NIC.
    pub gpus_per_server: u32,
    pub pattern: Pattern,
    pub channels: u32,
    /// A GPU may send by a neighbour's NIC. A ring or tree then has one NIC of a server for each channel, and an
    /// all-to-all stays on the receiver's rail, where the receives from one server are grouped.
    pub pxn: bool,
    /// For each connection.
    pub qps: u32,
    /// Each transfer is split over the QPs. Otherwise they take turns.
    pub splits: bool,
    pub adaptive_routing: bool,
    pub layout: Layout,
    pub immediate: Immediate,
    /// All hosts hand out the same addresses, keys and QPNs.
    pub hosts_are_alike: bool,
    /// The two directions of a QP have different UDP source ports.
    pub port_per_direction: bool,
    pub mtu: u16,
    pub link_gbps: u32,
    /// As [`crate::Rules::first_timeout_ns`].
    pub first_timeout_ns: Option<u64>,
    pub steps: u32,
    /// What a sound rank computes in a step. For a pipeline, about the length of a step.
    pub compute_ns: u64,
    /// The share by which a rank's computing varies either way. Half as much again is the rank's own, for good.
    pub jitter: f64,
    /// How much longer than a GPU a host takes to pass a piece on, as with Soft-RoCE.
    pub relay_ns: u64,
    /// Those of each step. A pipeline takes its activations' size from the first and its ring's from the last.
    pub collectives: Vec<Collective>,
    pub delays: Vec<Delay>,
    pub fault: Option<JobFault>,
    /// The rank that the fault hits; `None` draws it. A fault of the network draws among the NICs in use.
    pub culprit: Option<u32>,
    pub view: View,
    /// The active end of a connection is the data's sender.
    pub tap: Tap,
    /// Two hosts outside the job exchange a small write ten times a second.
    pub trickle: bool,
    /// How long the trickle outlasts the job. It outlasts one that hangs by at least 40 s.
    pub tail_ns: u64,
    /// As [`Fabric::follow_flows`]. The job's own truth does not need it.
    pub follow_flows: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    Ring,
    /// The channels take the two trees in turn.
    Tree,
    AllToAll,
    /// Each server is a stage, whose GPUs reduce among themselves. One forward and one backward pass alternate.
    Pipeline,
    /// Several pipelines of so many stages. Each stage ends its step with a ring all-reduce across them.
    PipelineAndRing {
        stages: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Collective {
    /// The share of the step's computing that lies between the collective before and this one.
    pub after: f64,
    /// The size of a rank's buffer, as nccl-tests counts it.
    pub bytes: u64,
}

/// Time that a sound job loses once, at the start of a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delay {
    pub step: u32,
    /// `None` for every rank.
    pub rank: Option<u32>,
    /// Each rank draws its own.
    pub ns: RangeInclusive<u64>,
}

/// Steps count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum JobFault {
    /// It computes longer in every step, by this share of `compute_ns`.
    LateRank { share: f64, from_step: u32 },
    /// So do all ranks of its server.
    LateServer { share: f64, from_step: u32 },
    /// It stops before one of the step's collectives, or its GPU stops inside one. Its NIC still answers.
    HungRank { step: u32, midway: bool },
    /// Its NIC falls silent in this step or the next, just as a request sets out for it.
    DeadNic { step: u32 },
    /// Its link carries no more than this, either way.
    SlowLink { gbps: u32 },
    /// Its link loses this share of the packets, either way.
    LossyLink { share: f64 },
}

/// A tap with a part of the job in view lies in the network, and sees what some servers send and receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    Whole,
    /// Neither the culprit's server nor any that talks to it is watched.
    AwayFromCulprit,
    /// The same, but for one server that talks to the culprit's.
    BesideCulprit,
}

#[derive(Clone, Debug)]
pub struct JobRecording {
    pub recording: Recording,
    /// The text of a names file.
    pub names_csv: String,
    pub job: JobTruth,
    pub truth: Truth,
}

impl Job {
    /// Its run's [`Truth::job`] has the job's truth.
    pub fn fabric(&self) -> Fabric {
        network::fabric(Plan::new(self), false)
    }

    /// Runs to the end behind such a mirror.
    pub fn record(&self, faults: &MirrorFaults) -> JobRecording {
        let plan = Plan::new(self);
        let names_csv = plan.placement.names_csv(faults.ipv6, faults.infiniband.is_some());
        let (mut recordings, mut truth) = network::fabric(plan, faults.ipv6).record(faults);
        let job = truth.job.take().expect("the fabric has a job");
        JobRecording { recording: recordings.swap_remove(0), names_csv, job, truth }
    }
}
