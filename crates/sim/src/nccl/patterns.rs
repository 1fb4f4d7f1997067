//! Rings, trees, all-to-all and pipelines, as pipes between GPUs and lanes that work on them.

use std::ops::Range;

use rand::Rng;
use rand_pcg::Pcg64Mcg;

use super::plan::{Action, Buffering, Cut, Gathering, Lane, Plan};
use super::{Collective, Pattern};

const RING: Buffering = Buffering { slots: 4, room: 1 << 20 };
const TREE: Buffering = Buffering { slots: 8, room: 512 << 10 };
const POINT_TO_POINT: Buffering = Buffering { slots: 8, room: 128 << 10 };
const LEAST_TREE_CHUNK: u64 = 32 << 10;
pub(super) const MICROBATCHES: usize = 4;

/// A lane before it has a size.
#[derive(Clone)]
struct Wiring {
    from: Vec<usize>,
    to: Vec<usize>,
    shape: Shape,
}

#[derive(Clone, Copy)]
enum Shape {
    Ring { ranks: u64, position: u64 },
    Tree,
    PointToPoint,
}

/// By GPU.
type Wirings = Vec<Vec<Wiring>>;

/// `bytes` are those of one channel.
fn kernel(wirings: &[Wiring], bytes: u64, gathering: Option<usize>) -> Action {
    let bytes = bytes.max(1);
    let lane = |Wiring { from, to, shape }| {
        let cut = match shape {
            Shape::Ring { ranks, position } => Cut::Ring { bytes, ranks, position },
            Shape::Tree => {
                let chunk = (bytes / 16).next_power_of_two().clamp(LEAST_TREE_CHUNK, TREE.room.into());
                Cut::Chunks { bytes, chunk }
            }
            Shape::PointToPoint => Cut::Chunks { bytes, chunk: POINT_TO_POINT.room.into() },
        };
        Lane { from, to, cut }
    };
    Action::Communicate { lanes: wirings.iter().cloned().map(lane).collect(), gathering }
}

pub(super) fn lay_out(plan: &mut Plan, rng: &mut Pcg64Mcg) {
    let (servers, ranks) = (plan.placement.servers(), plan.programs.len());
    let mut wirings = vec![Vec::new(); ranks];
    match plan.job.pattern {
        Pattern::Ring => rings(plan, 0..servers, &mut wirings),
        Pattern::Tree => {
            (0..plan.job.channels).for_each(|channel| tree(plan, channel as usize, &mut wirings))
        }
        Pattern::AllToAll => all_to_all(plan, &mut wirings),
        Pattern::Pipeline => return pipelines(plan, servers, rng),
        Pattern::PipelineAndRing { stages } => {
            let stages = (stages.max(2) as usize..servers).find(|stages| servers % stages == 0);
            return pipelines(plan, stages.unwrap_or(servers), rng);
        }
    }
    let (passes, peers) = if plan.job.pattern == Pattern::AllToAll { (1, ranks as u64) } else { (2, 1) };
    for Collective { after, bytes } in plan.job.collectives.clone() {
        let gathering = Some(gather(plan, ranks, bytes, passes));
        let share = bytes / u64::from(plan.job.channels) / peers;
        for (program, wirings) in plan.programs.iter_mut().zip(&wirings) {
            program.extend([Action::Compute(after), kernel(wirings, share, gathering)]);
        }
    }
}

/// An all-reduce passes the data twice: to reduce it, and to spread the result.
fn gather(plan: &mut Plan, ranks: usize, bytes: u64, passes: usize) -> usize {
    plan.gatherings.push(Gathering {
        ranks,
        bytes,
        bus_factor: (passes * (ranks - 1)) as f64 / ranks as f64,
    });
    plan.gatherings.len() - 1
}

/// One for each channel, through every GPU of the servers.
fn rings(plan: &mut Plan, servers: Range<usize>, wirings: &mut Wirings) {
    let gpus = plan.placement.gpus_per_server;
    for channel in 0..plan.job.channels as usize {
        let mut ring = Vec::new();
        for (nth, server) in servers.clone().enumerate() {
            // Every second server is crossed backwards, so that the ring stays on a rail between servers.
            let backwards = nth % 2 == 1 && !plan.job.pxn;
            let rail = |hop| channel + if backwards { gpus - 1 - hop } else { hop };
            ring.extend((0..gpus).map(|hop| plan.placement.gpu(server, rail(hop))));
        }
        let ranks = ring.len();
        let mut pipe_from = |position: usize| {
            let (from, to) = (ring[position], ring[(position + 1) % ranks]);
            let nic = if plan.job.pxn { ring[position - position % gpus] } else { from };
            plan.join(&[from], to, [nic, to], channel, RING).start
        };
        let pipes: Vec<_> = (0..ranks).map(&mut pipe_from).collect();
        for (position, &gpu) in ring.iter().enumerate() {
            wirings[gpu].push(Wiring {
                from: vec![pipes[(position + ranks - 1) % ranks]],
                to: vec![pipes[position]],
                shape: Shape::Ring { ranks: ranks as u64, position: position as u64 },
            });
        }
        if servers.len() > 1 {
            plan.rings.push(ring);
        }
    }
}

/// In the first tree the odd servers are leaves, and a server's height is its lowest set bit.
fn first_parent(server: usize, servers: usize) -> Option<usize> {
    let height = (server > 0).then(|| 1 << server.trailing_zeros())?;
    let above = (server - height) | (height << 1);
    Some(if above < servers { above } else { server - height })
}

/// The second tree is the first one mirrored or shifted, so that its leaves are the first one's inner servers.
fn parent(server: usize, servers: usize, is_second: bool) -> Option<usize> {
    match (is_second, servers % 2) {
        (false, _) => first_parent(server, servers),
        (true, 0) => first_parent(servers - 1 - server, servers).map(|parent| servers - 1 - parent),
        (true, _) => {
            first_parent((server + servers - 1) % servers, servers).map(|parent| (parent + 1) % servers)
        }
    }
}

/// The GPUs of a server form a chain. Its first GPU has the parent and one child, and its second the other child.
fn tree(plan: &mut Plan, channel: usize, wirings: &mut Wirings) {
    let (servers, gpus, rail) = (plan.placement.servers(), plan.placement.gpus_per_server, channel / 2);
    let empty = Wiring { from: Vec::new(), to: Vec::new(), shape: Shape::Tree };
    let (mut up, mut down) = (vec![empty.clone(); wirings.len()], vec![empty; wirings.len()]);
    for (server, hop) in (0..servers).flat_map(|server| (0..gpus).map(move |hop| (server, hop))) {
        let gpu = plan.placement.gpu(server, rail + hop);
        let (above, nic) = if hop > 0 {
            (plan.placement.gpu(server, rail + hop - 1), gpu)
        } else if let Some(parent) = parent(server, servers, channel % 2 == 1) {
            let above = plan.placement.gpu(parent, rail + usize::from(server < parent));
            (above, if plan.job.pxn { plan.placement.gpu(parent, rail) } else { above })
        } else {
            continue;
        };
        let rising = plan.join(&[gpu], above, [gpu, nic], channel, TREE).start;
        let falling = plan.join(&[above], gpu, [nic, gpu], channel, TREE).start;
        up[gpu].to.push(rising);
        up[above].from.push(rising);
        down[above].to.push(falling);
        down[gpu].from.push(falling);
    }
    for ((wirings, up), down) in wirings.iter_mut().zip(up).zip(down) {
        if up.to.is_empty() {
            wirings.push(Wiring { to: down.to, ..up });
        } else {
            wirings.extend([up, down]);
        }
    }
}

fn sending(pipe: usize) -> Wiring {
    Wiring { from: Vec::new(), to: vec![pipe], shape: Shape::PointToPoint }
}

fn receiving(pipe: usize) -> Wiring {
    Wiring { from: vec![pipe], to: Vec::new(), shape: Shape::PointToPoint }
}

fn all_to_all(plan: &mut Plan, wirings: &mut Wirings) {
    let ranks = wirings.len();
    let group_len = if plan.job.pxn { plan.placement.gpus_per_server } else { 1 };
    for (channel, to) in (0..plan.job.channels as usize).flat_map(|c| (0..ranks).map(move |to| (c, to))) {
        for first in (0..ranks).step_by(group_len) {
            let senders: Vec<_> = (first..first + group_len).filter(|&from| from != to).collect();
            if senders.is_empty() {
                continue;
            }
            let nic = first + to % group_len;
            for (pipe, &from) in plan.join(&senders, to, [nic, to], channel, POINT_TO_POINT).zip(&senders) {
                wirings[from].push(sending(pipe));
                wirings[to].push(receiving(pipe));
            }
        }
    }
}

/// What a GPU receives before it computes, and sends after, in one direction of a pipeline.
#[derive(Clone, Default)]
struct Pass {
    receives: Vec<Wiring>,
    sends: Vec<Wiring>,
}

fn pipelines(plan: &mut Plan, stages: usize, rng: &mut Pcg64Mcg) {
    let (servers, ranks, channels) = (plan.placement.servers(), plan.programs.len(), plan.job.channels);
    let (width, gpus) = (servers / stages, plan.placement.gpus_per_server);
    let size = |collective: Option<&Collective>| collective.map_or(1, |collective| collective.bytes);
    let (activations, gradients) = (size(plan.job.collectives.first()), size(plan.job.collectives.last()));
    let passes = passes(plan, width * gpus);
    let (mut within_server, mut within_stage) = (vec![Vec::new(); ranks], vec![Vec::new(); ranks]);
    for server in (0..servers).filter(|_| gpus > 1) {
        rings(plan, server..server + 1, &mut within_server);
    }
    for stage in 0..stages {
        let gathering = (width > 1).then(|| {
            rings(plan, stage * width..(stage + 1) * width, &mut within_stage);
            gather(plan, width * gpus, gradients, 2)
        });
        // A backward pass takes twice as long as a forward one.
        let forward_share = rng.random_range(0.7..1.3) / (3 * (MICROBATCHES + stages - 1)) as f64;
        for gpu in stage * width * gpus..(stage + 1) * width * gpus {
            let exchange = |wirings: &[Wiring]| {
                (!wirings.is_empty()).then(|| kernel(wirings, activations / u64::from(channels), None))
            };
            for direction in schedule(stages - 1 - stage) {
                let Pass { receives, sends } = &passes[gpu][direction];
                let compute = Some(Action::Compute(forward_share * (direction + 1) as f64));
                let actions = [exchange(receives), compute, exchange(&within_server[gpu]), exchange(sends)];
                plan.programs[gpu].extend(actions.into_iter().flatten());
            }
            if gathering.is_some() {
                plan.programs[gpu].push(kernel(
                    &within_stage[gpu],
                    gradients / u64::from(channels),
                    gathering,
                ));
            }
        }
    }
}

/// Each GPU's forward and backward pass. Its peer in the next stage is `stride` GPUs on.
fn passes(plan: &mut Plan, stride: usize) -> Vec<[Pass; 2]> {
    let mut passes = vec![<[Pass; 2]>::default(); plan.programs.len()];
    for (gpu, next) in (stride..passes.len()).enumerate() {
        for (direction, [from, to]) in [[gpu, next], [next, gpu]].into_iter().enumerate() {
            for channel in 0..plan.job.channels as usize {
                let pipe = plan.join(&[from], to, [from, to], channel, POINT_TO_POINT).start;
                passes[from][direction].sends.push(sending(pipe));
                passes[to][direction].receives.push(receiving(pipe));
            }
        }
    }
    passes
}

/// 0 is a forward pass and 1 a backward one. A stage runs ahead by one microbatch for each stage after it.
fn schedule(later_stages: usize) -> Vec<usize> {
    let ahead = later_stages.min(MICROBATCHES);
    [vec![0; ahead], [0, 1].repeat(MICROBATCHES - ahead), vec![1; ahead]].concat()
}
