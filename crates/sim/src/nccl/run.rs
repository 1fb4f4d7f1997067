//! A job while it runs. The engine brings it its cues and completions, and carries out its orders.

use std::ops::Range;
use std::sync::Arc;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::net_ib::Region;
use super::plan::{Action, Lane, Plan};
use super::proxy::{self, PipeState, Proxies};
use super::truth::{self, Diary, JobTruth};
use super::{JobFault, Pattern};
use crate::fabric::{MS, US};
use crate::{End, Fabric, Label, Message};

/// From the proxy's having a collective to its kernel's start.
const LAUNCH_NS: Range<u64> = 5 * US..20 * US;
/// Until a proxy notices a change.
const POLL_NS: Range<u64> = 300..2 * US;
/// A piece takes a GPU this long, and longer by its size.
const PIECE_NS: Range<u64> = 500..1_500;
const GPU_BYTES_PER_NS: u32 = 50;
const TRICKLE_GAP_NS: u64 = 100 * MS;
/// Longer than all the retries of a QP.
const HOPELESS_NS: u64 = 40_000 * MS;

#[derive(Clone, Copy)]
pub(crate) enum Cue {
    /// A GPU takes up its next action.
    Proceed(usize),
    Launch(usize),
    PieceDone {
        gpu: usize,
        lane: usize,
    },
    Poll(usize),
    Trickle,
}

#[derive(Default)]
pub(crate) struct Orders {
    /// Each with its index in `Fabric::connections`.
    pub posts: Vec<(usize, End, Message)>,
    /// Each with its delay.
    pub cues: Vec<(u64, Cue)>,
    pub dead_host: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct LaneState {
    pieces_done: u32,
    is_busy: bool,
}

#[derive(Default)]
struct Gpu {
    step: u32,
    action: usize,
    /// How long it takes, against the job's `compute_ns`.
    slowness: f64,
    /// Empty while no kernel runs.
    lanes: Vec<LaneState>,
    pieces_left: u32,
    /// It hangs rather than begin a piece more than these.
    pieces_before_hang: Option<u32>,
}

pub(crate) struct Run {
    plan: Arc<Plan>,
    rng: Pcg64Mcg,
    now: u64,
    gpus: Vec<Gpu>,
    pipes: Vec<PipeState>,
    proxies: Vec<Proxies>,
    /// The step and the action in which the culprit's GPU or NIC fails.
    failure: Option<(u32, usize)>,
    is_nic_doomed: bool,
    /// Without the trickle's.
    cues_due: usize,
    diary: Diary,
    pub orders: Orders,
}

impl Run {
    pub fn new(plan: Arc<Plan>) -> Self {
        let (job, mut rng) = (&plan.job, Pcg64Mcg::seed_from_u64(plan.job.seed.rotate_left(8) ^ 0x6e0));
        let gpu = |_| Gpu { slowness: 1.0 + job.jitter * rng.random_range(-0.5..0.5), ..Gpu::default() };
        let gpus = plan.programs.iter().map(gpu).collect();
        let program = &plan.programs[plan.culprit];
        let kernels: Vec<_> = (0..program.len()).filter(|&at| !lanes_of(&program[at]).is_empty()).collect();
        let failure = match job.fault {
            Some(JobFault::HungRank { step, .. } | JobFault::DeadNic { step }) if !kernels.is_empty() => {
                Some((step, kernels[rng.random_range(0..kernels.len())]))
            }
            _ => None,
        };
        let mut run = Self {
            rng,
            now: 0,
            gpus,
            pipes: vec![PipeState::default(); plan.pipes.len()],
            proxies: vec![Proxies::default(); plan.connections.len()],
            failure,
            is_nic_doomed: false,
            cues_due: 0,
            diary: Diary::new(&plan),
            orders: Orders::default(),
            plan,
        };
        (0..run.gpus.len()).for_each(|gpu| run.begin_step(gpu));
        run.orders.cues.extend(run.plan.job.trickle.then_some((0, Cue::Trickle)));
        run
    }

    pub fn truth(&self, fabric: &Fabric) -> JobTruth {
        truth::tell(&self.plan, &self.diary, &self.proxies, fabric)
    }

    pub fn on_cue(&mut self, cue: Cue, now: u64) {
        self.now = now;
        match cue {
            Cue::Trickle => return self.trickle(),
            Cue::Proceed(gpu) => self.proceed(gpu),
            Cue::Launch(gpu) => self.launch(gpu),
            Cue::PieceDone { gpu, lane } => self.end_piece(gpu, lane),
            Cue::Poll(connection) => self.poll(connection),
        }
        self.cues_due -= 1;
        self.diary.last_progress_ns = now;
    }

    /// A message has arrived whole at `end`, or one that `end` posted has been acknowledged.
    pub fn on_message(&mut self, qp: usize, end: End, message: &Message, has_arrived: bool, now: u64) {
        let Some(transfer) = message.transfer else { return };
        let plan = self.plan.clone();
        let (index, qps) = (qp / plan.job.qps as usize, if plan.job.splits { plan.job.qps } else { 1 });
        let proxies = &mut self.proxies[index];
        match (end, has_arrived) {
            (End::Active, true) => proxies.cts_arrived += 1,
            (End::Active, false) => proxies.acknowledged.report(transfer, qps),
            (End::Passive, true) => proxies.received.report(transfer, qps),
            (End::Passive, false) => return,
        }
        self.now = now;
        self.stir(index);
    }

    pub fn write_payload(&self, label: &Label, message: &Message, out: &mut [u8]) {
        if let Some(transfer) = message.transfer {
            let connection = &self.plan.connections[label.connection / self.plan.job.qps as usize];
            proxy::write_payload(&self.plan, connection, &self.pipes, (label.from, transfer), out);
        }
    }

    fn cue(&mut self, delay_ns: u64, cue: Cue) {
        self.cues_due += 1;
        self.orders.cues.push((delay_ns, cue));
    }

    fn trickle(&mut self) {
        let job = &self.plan.job;
        let has_ended = self.gpus.iter().all(|gpu| gpu.step == job.steps);
        let tail_ns = if has_ended { job.tail_ns } else { job.tail_ns.max(HOPELESS_NS) };
        if self.cues_due > 0 || self.now < self.diary.last_progress_ns + tail_ns {
            let write = Region { address: 0x5600_0000_0000, key: 0x1_82a4 }.write(1024);
            self.orders.posts.push((self.proxies.len() * job.qps as usize, End::Active, write));
            self.orders.cues.push((TRICKLE_GAP_NS, Cue::Trickle));
        }
    }

    fn begin_step(&mut self, gpu: usize) {
        let (job, step, rank) = (&self.plan.job, self.gpus[gpu].step, self.plan.placement.ranks[gpu]);
        if step < job.steps {
            let delays = job.delays.iter().filter(|d| d.step == step && d.rank.is_none_or(|hit| hit == rank));
            let delay_ns = delays.map(|delay| self.rng.random_range(delay.ns.clone())).sum();
            self.cue(delay_ns, Cue::Proceed(gpu));
        }
    }

    fn proceed(&mut self, gpu: usize) {
        let (plan, state) = (self.plan.clone(), &mut self.gpus[gpu]);
        match plan.programs[gpu].get(state.action) {
            None => {
                self.diary.end_step(state.step, self.now);
                (state.step, state.action) = (state.step + 1, 0);
                self.begin_step(gpu);
            }
            Some(&Action::Compute(share)) => {
                state.action += 1;
                let pace = state.slowness + plan.job.jitter * self.rng.random_range(-1.0..1.0);
                let ns = share * (pace + self.lateness(gpu)) * plan.job.compute_ns as f64;
                self.cue(ns as u64, Cue::Proceed(gpu));
            }
            Some(Action::Communicate { lanes, gathering }) => self.enter(gpu, lanes, *gathering),
        }
    }

    /// By how much of its own time each computation of the GPU takes longer.
    fn lateness(&self, gpu: usize) -> f64 {
        let Some(JobFault::LateRank { share, from_step } | JobFault::LateServer { share, from_step }) =
            self.plan.job.fault
        else {
            return 0.0;
        };
        if self.gpus[gpu].step < from_step || !self.plan.culprits().contains(&gpu) {
            return 0.0;
        }
        if !matches!(self.plan.job.pattern, Pattern::Pipeline | Pattern::PipelineAndRing { .. }) {
            return share;
        }
        // A stage computes for only a part of the step.
        let busy = |action: &Action| if let Action::Compute(share) = action { *share } else { 0.0 };
        share / self.plan.programs[gpu].iter().map(busy).sum::<f64>()
    }

    fn enter(&mut self, gpu: usize, lanes: &[Lane], gathering: Option<usize>) {
        let state = &mut self.gpus[gpu];
        state.pieces_left = lanes.iter().map(|lane| lane.cut.pieces()).sum();
        if gpu == self.plan.culprit && self.failure == Some((state.step, state.action)) {
            match self.plan.job.fault {
                Some(JobFault::HungRank { midway: true, .. }) => {
                    state.pieces_before_hang = Some(self.rng.random_range(0..state.pieces_left));
                }
                Some(JobFault::DeadNic { .. }) => self.is_nic_doomed = true,
                _ => return self.diary.hang(self.now),
            }
        }
        self.diary.enter(gpu, state.step, gathering, self.now);
        for lane in lanes {
            for &pipe in &lane.from {
                self.pipes[pipe].expected += lane.cut.transfers();
                if let Some(connection) = self.plan.pipes[pipe].connection {
                    self.stir(connection);
                }
            }
        }
        let delay_ns = self.rng.random_range(LAUNCH_NS);
        self.cue(delay_ns, Cue::Launch(gpu));
    }

    fn launch(&mut self, gpu: usize) {
        let plan = self.plan.clone();
        let lanes = lanes_of(&plan.programs[gpu][self.gpus[gpu].action]);
        self.gpus[gpu].lanes = vec![LaneState::default(); lanes.len()];
        for (index, lane) in lanes.iter().enumerate() {
            lane.to.iter().for_each(|&pipe| self.pipes[pipe].lanes[0] = index);
            lane.from.iter().for_each(|&pipe| self.pipes[pipe].lanes[1] = index);
            self.begin_piece(gpu, index);
        }
    }

    /// If the lane has its input, and room for its output.
    fn begin_piece(&mut self, gpu: usize, index: usize) {
        let state = &mut self.gpus[gpu];
        let Some(progress) = state.lanes.get_mut(index).filter(|lane| !lane.is_busy) else { return };
        let lane = &lanes_of(&self.plan.programs[gpu][state.action])[index];
        if progress.pieces_done == lane.cut.pieces() {
            return;
        }
        let (piece, pipes) = (lane.cut.piece(progress.pieces_done), &self.pipes);
        let is_empty = |&pipe: &usize| pipes[pipe].arrived == pipes[pipe].consumed;
        let is_full = |&pipe: &usize| pipes[pipe].produced - pipes[pipe].freed == self.plan.pipes[pipe].slots;
        if piece.receives && lane.from.iter().any(is_empty)
            || piece.sends.is_some() && lane.to.iter().any(is_full)
        {
            return;
        }
        match &mut state.pieces_before_hang {
            Some(0) => return self.diary.hang(self.now),
            Some(pieces) => *pieces -= 1,
            None => {}
        }
        progress.is_busy = true;
        let ns = self.rng.random_range(PIECE_NS) + u64::from(piece.sends.unwrap_or(0) / GPU_BYTES_PER_NS);
        self.cue(ns + self.plan.job.relay_ns, Cue::PieceDone { gpu, lane: index });
    }

    fn end_piece(&mut self, gpu: usize, index: usize) {
        let (plan, state) = (self.plan.clone(), &mut self.gpus[gpu]);
        let Action::Communicate { lanes, gathering } = &plan.programs[gpu][state.action] else { return };
        let (lane, pieces_done) = (&lanes[index], state.lanes[index].pieces_done);
        let piece = lane.cut.piece(pieces_done);
        state.lanes[index] = LaneState { pieces_done: pieces_done + 1, is_busy: false };
        state.pieces_left -= 1;
        let from = if piece.receives { &lane.from[..] } else { &[] };
        let to = if piece.sends.is_some() { &lane.to[..] } else { &[] };
        from.iter().for_each(|&pipe| self.pipes[pipe].consumed += 1);
        for &pipe in to {
            self.pipes[pipe].produced += 1;
            self.pipes[pipe].sizes.extend(plan.pipes[pipe].connection.and(piece.sends));
        }
        // Only once all counts are right, since this may begin the lane's next piece.
        from.iter().chain(to).for_each(|&pipe| self.pass_on(pipe));
        let state = &mut self.gpus[gpu];
        if state.pieces_left > 0 {
            return self.begin_piece(gpu, index);
        }
        state.lanes.clear();
        state.action += 1;
        self.diary.leave(gpu, state.step, *gathering, self.now);
        self.proceed(gpu);
    }

    /// A GPU has worked on the pipe. Inside a server the other one sees that at once.
    fn pass_on(&mut self, pipe: usize) {
        match self.plan.pipes[pipe].connection {
            Some(connection) => self.stir(connection),
            None => self.tell_gpus(pipe, self.pipes[pipe].produced, self.pipes[pipe].consumed),
        }
    }

    fn tell_gpus(&mut self, pipe: usize, arrived: u32, freed: u32) {
        let state = &mut self.pipes[pipe];
        (state.arrived, state.freed) = (arrived, freed);
        debug_assert!(state.consumed <= arrived && state.produced - freed <= self.plan.pipes[pipe].slots);
        let [sending, receiving] = state.lanes;
        self.begin_piece(self.plan.pipes[pipe].from, sending);
        self.begin_piece(self.plan.pipes[pipe].to, receiving);
    }

    /// Something has changed that the connection's proxies will notice.
    fn stir(&mut self, connection: usize) {
        let proxies = &mut self.proxies[connection];
        proxies.note_phase(&self.plan.connections[connection], &self.pipes, self.now);
        if !std::mem::replace(&mut proxies.is_poll_due, true) {
            let delay_ns = self.rng.random_range(POLL_NS);
            self.cue(delay_ns, Cue::Poll(connection));
        }
    }

    fn poll(&mut self, index: usize) {
        let plan = self.plan.clone();
        let (connection, proxies) = (&plan.connections[index], &mut self.proxies[index]);
        proxies.is_poll_due = false;
        for (qp, end, message) in proxies.poll(&plan, connection, &self.pipes) {
            if self.is_nic_doomed && connection.nics[end.other() as usize] == plan.culprit {
                self.is_nic_doomed = false;
                self.orders.dead_host = Some(plan.placement.host(plan.culprit));
                self.diary.hang(self.now);
            }
            self.orders.posts.push((index * plan.job.qps as usize + qp as usize, end, message));
        }
        proxies.note_phase(connection, &self.pipes, self.now);
        let (arrived, freed) = (proxies.received.done, proxies.acknowledged.done);
        connection.pipes.iter().for_each(|&pipe| self.tell_gpus(pipe, arrived, freed));
    }
}

fn lanes_of(action: &Action) -> &[Lane] {
    match action {
        Action::Compute(_) => &[],
        Action::Communicate { lanes, .. } => lanes,
    }
}
