//! A seeded RoCE fabric that knows the right answers.
//!
//! Describe a [`Fabric`], take a [`Scenario`]'s or draw one with [`Fabric::random`]. [`Fabric::run`] gives
//! its frames and their [`Truth`] in memory, and [`Simulation`] gives them one at a time. [`Demo`] never
//! ends, and [`load`] has the benchmark streams. [`Fabric::record`] adds [`MirrorFaults`].
//! A [`Route`] leads past any number of taps, and a [`ClusterScenario`] has 1,024 NICs and five taps.
//! A [`JobScenario`] is a training job that talks as NCCL does.
//!
//! ```
//! use rocetap_sim::{Fabric, Knobs};
//!
//! let (frames, truth) = Fabric::random(7, &Knobs { loss: 0.02, ..Knobs::default() }).run();
//! let at_first_tap = frames.iter().filter(|frame| frame.tap == 0);
//! assert_eq!(at_first_tap.count() as u64, truth.taps[0].frames);
//! ```

#![forbid(unsafe_code)]

mod build;
mod capsule;
mod cluster;
mod demo;
mod endpoint;
mod engine;
mod fabric;
mod label;
pub mod load;
mod mirror;
mod nccl;
mod random;
mod route;
mod scenario;
mod truth;
mod workload;

pub use build::{MAX_FRAME_LEN, host_address};
pub use cluster::{Cluster, ClusterRecording, ClusterScenario, PartKind, PartTruth};
pub use demo::Demo;
pub use engine::{Frame, Simulation};
pub use fabric::{
    Answer, Connection, Effect, Fabric, Fault, IoOp, Network, Protocol, Queue, Recovery, Rules, Tap,
    Transport, Verbs, Workload,
};
pub use label::{Cause, Cm, End, Kind, Label, Message, Op, Retry};
pub use mirror::{InfiniBand, MirrorFaults, Recorded, Recording};
pub use nccl::{
    Collective, CollectiveTruth, ConnectionTruth, CulpritTruth, Delay, Immediate, Job, JobFault,
    JobRecording, JobScenario, JobTruth, Layout, Pattern, Plan, RankTruth, View,
};
pub use random::{Knobs, Starts};
pub use route::{Hop, Route, RouteFault};
pub use scenario::Scenario;
pub use truth::{
    Ambiguities, Ambiguity, Counts, EndpointCounts, EndpointTruth, Finding, HopTruth, IoPath, IoTruth,
    MessageTruth, Outcome, PairTruth, RetryTruth, TapTruth, Times, Truth,
};
