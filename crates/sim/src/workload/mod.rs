//! The programs on the two ends of a connection.

mod storage;
mod verbs;

use rand_pcg::Pcg64Mcg;

use crate::label::Io;
use crate::{End, Message, Workload};

/// Something that a program does after a delay.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// Post the next message or command.
    Next,
    /// A target fetches a write's data.
    Fetch(Io),
    /// A target has finished with its disk.
    Finish(Io),
}

/// What a program may use, and what it asks for.
pub(crate) struct Context<'a> {
    pub now: u64,
    pub rng: &'a mut Pcg64Mcg,
    pub disk_delay_ns: u64,
    pub posts: Vec<Message>,
    /// Each with its delay.
    pub steps: Vec<(u64, Step)>,
}

pub(crate) enum Program {
    Idle,
    Verbs(verbs::Poster),
    Host(storage::Host),
    Target(storage::Target),
}

impl Program {
    pub fn new(workload: &Workload, end: End, rules: crate::Rules) -> Self {
        match (workload, end) {
            (Workload::Verbs(ends), _) => ends[end as usize]
                .clone()
                .map_or(Self::Idle, |verbs| Self::Verbs(verbs::Poster::new(verbs, rules))),
            (Workload::Storage(queue), End::Active) => Self::Host(storage::Host::new(queue.clone())),
            (Workload::Storage(queue), End::Passive) => Self::Target(storage::Target(queue.clone())),
        }
    }

    pub fn start(&mut self, context: &mut Context) {
        match self {
            Self::Verbs(poster) => poster.start(context),
            Self::Host(host) => host.start(context),
            Self::Idle | Self::Target(_) => {}
        }
    }

    pub fn step(&mut self, step: Step, context: &mut Context) {
        match (self, step) {
            (Self::Verbs(poster), _) => poster.post(context),
            (Self::Host(host), _) => host.submit(context),
            (Self::Target(target), Step::Fetch(io)) => target.transfer(io, context),
            (Self::Target(target), Step::Finish(io)) => target.finish(io, context),
            _ => {}
        }
    }

    /// A message that this end posted has completed.
    pub fn on_finished(&mut self, message: &Message, context: &mut Context) {
        match self {
            Self::Verbs(poster) => poster.on_finished(context),
            Self::Target(target) => target.on_finished(message, context),
            Self::Idle | Self::Host(_) => {}
        }
    }

    /// A message from the other end has arrived whole.
    pub fn on_delivered(&mut self, message: &Message, context: &mut Context) {
        match self {
            Self::Host(host) => host.on_delivered(message, context),
            Self::Target(target) => target.on_delivered(message, context),
            Self::Idle | Self::Verbs(_) => {}
        }
    }

    /// It will post nothing more, unless the other end makes it.
    pub fn is_done(&self) -> bool {
        match self {
            Self::Verbs(poster) => poster.is_done(),
            Self::Host(host) => host.is_done(),
            Self::Idle | Self::Target(_) => true,
        }
    }
}

/// Deeper queues would outrun the messages that the truth keeps open.
const MAX_DEPTH: u32 = 1024;
const BUFFERS: u64 = 0x7f00_0000_0000;
