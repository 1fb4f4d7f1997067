//! A job laid out: what each GPU does in a step, and the pipes and connections between the GPUs.

use std::collections::BTreeSet;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::net_ib::Region;
use super::placement::Placement;
use super::{Job, JobFault, network, patterns};

/// A ring cuts each chunk in two slices, but leaves the second empty until the first has this much.
const LEAST_SLICE: u64 = 32 << 10;
const RING_CHUNK: u64 = 2 << 20;

/// What [`Job::fabric`] gives a fabric to run.
#[derive(Debug)]
pub struct Plan {
    pub(super) job: Job,
    pub(super) placement: Placement,
    /// One step of each GPU.
    pub(super) programs: Vec<Vec<Action>>,
    pub(super) pipes: Vec<Pipe>,
    /// Connection `c` has the fabric's connections from `c * job.qps` on as its QPs.
    pub(super) connections: Vec<NetConnection>,
    /// The collectives of a step that span servers.
    pub(super) gatherings: Vec<Gathering>,
    /// The GPUs of each ring that spans servers, in the data's direction.
    pub(super) rings: Vec<Vec<usize>>,
    /// The GPU that the fault hits, if there is a fault.
    pub(super) culprit: usize,
    /// The servers whose traffic the tap sees.
    pub(super) watched: BTreeSet<usize>,
    /// How many connections each GPU's NIC has.
    pub(super) nic_uses: Vec<u32>,
}

#[derive(Debug)]
pub(super) enum Action {
    /// This share of `compute_ns`.
    Compute(f64),
    /// A kernel, which ends when all of its lanes have.
    Communicate { lanes: Vec<Lane>, gathering: Option<usize> },
}

#[derive(Debug)]
pub(super) struct Gathering {
    pub ranks: usize,
    pub bytes: u64,
    /// What nccl-tests multiplies the size by for the bus bandwidth.
    pub bus_factor: f64,
}

/// Threads of a kernel that move data from some pipes to others, one piece at a time.
#[derive(Debug)]
pub(super) struct Lane {
    pub from: Vec<usize>,
    pub to: Vec<usize>,
    pub cut: Cut,
}

/// How a lane's bytes are cut into pieces.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    Chunks { bytes: u64, chunk: u64 },
    Ring { bytes: u64, ranks: u64, position: u64 },
}

pub(super) struct Piece {
    pub receives: bool,
    pub sends: Option<u32>,
}

impl Cut {
    /// On each of its pipes.
    pub fn transfers(self) -> u32 {
        match self {
            Self::Chunks { bytes, chunk } => bytes.div_ceil(chunk) as u32,
            Self::Ring { bytes, ranks, .. } => (bytes.div_ceil(ranks * RING_CHUNK) * 4 * (ranks - 1)) as u32,
        }
    }

    /// A round of a ring begins with two slices that are only sent, and ends with two that are only received.
    pub fn pieces(self) -> u32 {
        match self {
            Self::Chunks { .. } => self.transfers(),
            Self::Ring { bytes, ranks, .. } => {
                self.transfers() + 2 * bytes.div_ceil(ranks * RING_CHUNK) as u32
            }
        }
    }

    pub fn piece(self, index: u32) -> Piece {
        let index = u64::from(index);
        match self {
            Self::Chunks { bytes, chunk } => {
                Piece { receives: true, sends: Some((bytes - index * chunk).min(chunk) as u32) }
            }
            Self::Ring { bytes, ranks, position } => {
                let sent_per_round = 4 * (ranks - 1);
                let (round, slice) = (index / (sent_per_round + 2), index % (sent_per_round + 2));
                let left = bytes - round * ranks * RING_CHUNK;
                let full_chunk = left.div_ceil(ranks).next_multiple_of(16).min(RING_CHUNK);
                let nth_chunk = (position + 2 * ranks - 1 - slice / 2) % ranks;
                let chunk = left.saturating_sub(nth_chunk * full_chunk).min(full_chunk);
                let first = chunk.div_ceil(2).next_multiple_of(16).max(LEAST_SLICE).min(chunk);
                let size = if slice % 2 == 0 { first } else { chunk - first };
                Piece { receives: slice >= 2, sends: (slice < sent_per_round).then_some(size as u32) }
            }
        }
    }
}

/// A receiver's buffer is cut into `slots`, and each transfer takes the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Buffering {
    pub slots: u32,
    pub room: u32,
}

/// Data flows one way from a GPU to another, for one channel.
#[derive(Debug)]
pub(super) struct Pipe {
    pub from: usize,
    pub to: usize,
    pub slots: u32,
    /// `None` inside a server.
    pub connection: Option<usize>,
}

#[derive(Debug)]
pub(super) struct NetConnection {
    /// One for each element of its CTSs.
    pub pipes: Vec<usize>,
    /// The GPUs whose NICs send and receive the data.
    pub nics: [usize; 2],
    pub channel: usize,
    pub buffering: Buffering,
    /// At the sender, for the CTSs.
    pub fifo: Region,
    /// At the receiver.
    pub buffer: Region,
    pub sizes: Region,
    /// How many connections each of the two NICs had before it.
    pub ordinals: [u32; 2],
}

impl NetConnection {
    pub fn slot(&self, element: usize, transfer: u32) -> Region {
        let Buffering { slots, room } = self.buffering;
        self.buffer.at(u64::from(element as u32 * slots + transfer % slots) * u64::from(room))
    }
}

impl Plan {
    pub(super) fn new(job: &Job) -> Self {
        let rng = &mut Pcg64Mcg::seed_from_u64(job.seed.rotate_left(24) ^ 0x91a2);
        let placement = Placement::new(job.ranks, job.gpus_per_server, rng);
        let gpus = placement.ranks.len();
        let mut plan = Self {
            job: Job { channels: job.channels.max(1), qps: job.qps.max(1), ..job.clone() },
            placement,
            programs: (0..gpus).map(|_| Vec::new()).collect(),
            pipes: Vec::new(),
            connections: Vec::new(),
            gatherings: Vec::new(),
            rings: Vec::new(),
            culprit: 0,
            watched: BTreeSet::new(),
            nic_uses: vec![0; gpus],
        };
        patterns::lay_out(&mut plan, rng);
        plan.culprit = plan.pick_culprit(rng);
        plan.watched = network::watched_servers(&plan, rng);
        plan
    }

    fn pick_culprit(&self, rng: &mut Pcg64Mcg) -> usize {
        let hits_nic = matches!(
            self.job.fault,
            Some(JobFault::DeadNic { .. } | JobFault::SlowLink { .. } | JobFault::LossyLink { .. })
        );
        let gpus: Vec<_> =
            (0..self.programs.len()).filter(|&gpu| !hits_nic || self.nic_uses[gpu] > 0).collect();
        let named = self.placement.ranks.iter().position(|&rank| Some(rank) == self.job.culprit);
        named.or(gpus.choose(rng).copied()).unwrap_or(0)
    }

    pub(super) fn culprits(&self) -> std::ops::Range<usize> {
        match self.job.fault {
            None => 0..0,
            Some(JobFault::LateServer { .. }) => {
                self.placement.gpus_of(self.placement.server_of(self.culprit))
            }
            Some(_) => self.culprit..self.culprit + 1,
        }
    }

    pub(super) fn is_in_view(&self, connection: &NetConnection) -> bool {
        connection.nics.iter().any(|&nic| self.watched.contains(&self.placement.server_of(nic)))
    }

    /// Gives a pipe from each of the senders, which share a server, to `to`. Between servers they share a
    /// connection between `nics`.
    pub(super) fn join(
        &mut self,
        senders: &[usize],
        to: usize,
        nics: [usize; 2],
        channel: usize,
        buffering: Buffering,
    ) -> std::ops::Range<usize> {
        let is_remote = self.placement.server_of(senders[0]) != self.placement.server_of(to);
        let connection = is_remote.then_some(self.connections.len());
        let pipes = self.pipes.len()..self.pipes.len() + senders.len();
        self.pipes.extend(senders.iter().map(|&from| Pipe { from, to, slots: buffering.slots, connection }));
        if is_remote {
            let ordinals = nics.map(|nic| {
                self.nic_uses[nic] += 1;
                self.nic_uses[nic] - 1
            });
            let [[fifo, ..], [_, buffer, sizes]] = [0, 1].map(|end| self.regions(nics[end], ordinals[end]));
            let pipes = pipes.clone().collect();
            self.connections.push(NetConnection {
                pipes,
                nics,
                channel,
                buffering,
                fifo,
                buffer,
                sizes,
                ordinals,
            });
        }
        pipes
    }

    /// The FIFO, the buffer and the sizes that a NIC's process registers for its `ordinal`th connection.
    fn regions(&self, nic: usize, ordinal: u32) -> [Region; 3] {
        let process = if self.job.hosts_are_alike { 0 } else { nic as u64 + 1 };
        let rng = &mut Pcg64Mcg::seed_from_u64(self.job.seed ^ process << 32);
        let heap = (rng.random_range(0x1c_0000..0x1f_0000_u64) + u64::from(ordinal)) << 26;
        let keys = rng.random_range(0x40..0x2000) + 3 * ordinal;
        [(0x1_f100, 0), (0x1b3_0000, 1), (0x4_2040, 2)].map(|(offset, nth)| Region {
            address: heap + offset,
            key: (keys + nth) << 8 | rng.random_range(0..256),
        })
    }
}
