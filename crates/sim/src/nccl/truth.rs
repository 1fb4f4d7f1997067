//! What a job really did, as its hosts know it and whatever the tap saw. Instants are since 1970.

use std::net::IpAddr;

use serde::Serialize;

use super::plan::NetConnection;
use super::proxy::{Phase, Proxies};
use super::{Immediate, JobFault, Layout, Pattern, Plan, View};
use crate::{Fabric, host_address};

#[derive(Clone, Debug, Serialize)]
pub struct JobTruth {
    pub pattern: Pattern,
    pub layout: Layout,
    pub immediate: Immediate,
    pub view: View,
    /// By rank.
    pub ranks: Vec<RankTruth>,
    /// The ranks of each ring that spans servers, in the data's direction and from the lowest on.
    pub rings: Vec<Vec<u32>>,
    /// When the last rank ended each step that all of them ended.
    pub step_ends_ns: Vec<u64>,
    /// The median time from one such end to the next.
    pub step_ns: Option<u64>,
    /// The share of those steps that the mean rank spent in collectives, sends and receives, waits included.
    pub communicating_share: Option<f64>,
    /// In bytes a second, over all `collectives`: size over time, times 2(n - 1)/n for an all-reduce and
    /// (n - 1)/n for an all-to-all. Time runs from the last rank's entry, since nccl-tests starts all together.
    pub bus_bandwidth: Option<f64>,
    /// Those that span servers and that ended. A pipeline's sends and receives are none.
    pub collectives: Vec<CollectiveTruth>,
    pub fault: Option<JobFault>,
    pub culprit: Option<CulpritTruth>,
    /// When the culprit would have entered its collective, its GPU stopped, or its NIC died.
    pub hang_began_ns: Option<u64>,
    /// After this no GPU or proxy did anything. NICs may still retry.
    pub last_progress_ns: u64,
    pub connections: Vec<ConnectionTruth>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RankTruth {
    pub rank: u32,
    /// Of its own NIC.
    pub address: IpAddr,
    pub server: String,
    /// With few channels, most NICs of a large server carry nothing.
    pub nic_is_used: bool,
    /// How long after the first rank it entered each of the `collectives`, summed over a step, for the mean step.
    pub lateness_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct CollectiveTruth {
    pub step: u32,
    pub bytes: u64,
    pub first_entry_ns: u64,
    pub last_entry_ns: u64,
    /// When the last rank left.
    pub end_ns: u64,
    /// Each rank and when it entered, from the first on.
    #[serde(skip)]
    pub entries_ns: Vec<(u32, u64)>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CulpritTruth {
    pub ranks: Vec<u32>,
    /// Of their own NICs.
    pub addresses: Vec<IpAddr>,
    pub server: String,
    pub server_addresses: Vec<IpAddr>,
    /// Whether the tap sees any connection of that server.
    pub in_view: bool,
}

/// The three times are taken at the sending host and never overlap. One that never ended is left out.
#[derive(Clone, Debug, Serialize)]
pub struct ConnectionTruth {
    pub sender: IpAddr,
    pub receiver: IpAddr,
    /// The tags of its CTSs.
    pub sender_ranks: Vec<u32>,
    pub receiver_rank: u32,
    pub channel: usize,
    /// Indices into `Fabric::connections`. The first carries the CTSs.
    pub qps: Vec<usize>,
    pub in_view: bool,
    /// These count what the proxies posted, which a dead NIC does not send.
    pub cts: u32,
    /// One answers a CTS, in however many writes.
    pub transfers: u32,
    /// Without the sizes that end a group.
    pub bytes: u64,
    /// Nothing is in flight, and a CTS has arrived that is not yet answered.
    pub waiting_for_sender_ns: u64,
    /// Nothing is in flight, and the GPU has data ready for which no CTS has arrived.
    pub waiting_for_receiver_ns: u64,
    /// A transfer has been posted and is not yet acknowledged.
    pub transferring_ns: u64,
}

/// One collective of one step.
#[derive(Clone, Default)]
struct Meeting {
    /// GPUs and times, in order.
    entries: Vec<(usize, u64)>,
    left: usize,
    end_ns: u64,
}

#[derive(Clone, Default)]
struct StepRecord {
    meetings: Vec<Meeting>,
    ended: usize,
    end_ns: u64,
    /// Summed over the GPUs.
    communicating_ns: u64,
}

/// What the run notes as it goes.
pub(super) struct Diary {
    steps: Vec<StepRecord>,
    /// By GPU.
    entered_ns: Vec<u64>,
    hang_began_ns: Option<u64>,
    pub last_progress_ns: u64,
}

impl Diary {
    pub fn new(plan: &Plan) -> Self {
        let step =
            StepRecord { meetings: vec![Meeting::default(); plan.gatherings.len()], ..Default::default() };
        Self {
            steps: vec![step; plan.job.steps as usize],
            entered_ns: vec![0; plan.programs.len()],
            hang_began_ns: None,
            last_progress_ns: 0,
        }
    }

    pub fn enter(&mut self, gpu: usize, step: u32, gathering: Option<usize>, now: u64) {
        self.entered_ns[gpu] = now;
        if let Some(gathering) = gathering {
            self.steps[step as usize].meetings[gathering].entries.push((gpu, now));
        }
    }

    pub fn leave(&mut self, gpu: usize, step: u32, gathering: Option<usize>, now: u64) {
        let step = &mut self.steps[step as usize];
        step.communicating_ns += now - self.entered_ns[gpu];
        if let Some(gathering) = gathering {
            step.meetings[gathering].left += 1;
            step.meetings[gathering].end_ns = now;
        }
    }

    pub fn end_step(&mut self, step: u32, now: u64) {
        self.steps[step as usize].ended += 1;
        self.steps[step as usize].end_ns = now;
    }

    pub fn hang(&mut self, now: u64) {
        self.hang_began_ns.get_or_insert(now);
    }
}

/// Turns the plan's numbers into the fabric's addresses and instants.
struct Teller<'a> {
    plan: &'a Plan,
    fabric: &'a Fabric,
}

pub(super) fn tell(plan: &Plan, diary: &Diary, proxies: &[Proxies], fabric: &Fabric) -> JobTruth {
    let (teller, gpus, epoch_ns) = (Teller { plan, fabric }, plan.programs.len(), fabric.epoch_ns);
    let whole_steps: Vec<_> = diary.steps.iter().take_while(|step| step.ended == gpus).collect();
    let mut lengths: Vec<_> = whole_steps.windows(2).map(|pair| pair[1].end_ns - pair[0].end_ns).collect();
    lengths.sort_unstable();
    let communicating_ns: u64 = whole_steps.iter().map(|step| step.communicating_ns).sum();
    let (collectives, bus_bandwidth) = teller.collectives(diary);
    JobTruth {
        pattern: plan.job.pattern,
        layout: plan.job.layout,
        immediate: plan.job.immediate,
        view: plan.job.view,
        ranks: teller.ranks(&collectives),
        rings: plan.rings.iter().map(|ring| teller.ring(ring)).collect(),
        step_ends_ns: whole_steps.iter().map(|step| epoch_ns + step.end_ns).collect(),
        step_ns: lengths.get(lengths.len() / 2).copied(),
        communicating_share: whole_steps
            .last()
            .map(|last| communicating_ns as f64 / gpus as f64 / last.end_ns as f64),
        bus_bandwidth,
        collectives,
        fault: plan.job.fault,
        culprit: plan.job.fault.map(|_| teller.culprit()),
        hang_began_ns: diary.hang_began_ns.map(|ns| epoch_ns + ns),
        last_progress_ns: epoch_ns + diary.last_progress_ns,
        connections: proxies
            .iter()
            .enumerate()
            .map(|(index, proxies)| teller.connection(index, proxies))
            .collect(),
    }
}

impl Teller<'_> {
    fn address(&self, gpu: usize) -> IpAddr {
        host_address(self.plan.placement.host(gpu), self.fabric.ipv6)
    }

    fn rank(&self, gpu: usize) -> u32 {
        self.plan.placement.ranks[gpu]
    }

    /// With their bus bandwidth.
    fn collectives(&self, diary: &Diary) -> (Vec<CollectiveTruth>, Option<f64>) {
        let (mut collectives, mut bus_bytes, mut ns) = (Vec::new(), 0.0, 0);
        for (step, record) in (0..).zip(&diary.steps) {
            let meetings = record.meetings.iter().zip(&self.plan.gatherings);
            for (meeting, gathering) in meetings.filter(|(meeting, all)| meeting.left == all.ranks) {
                let entry = |&(gpu, ns): &(usize, u64)| (self.rank(gpu), self.fabric.epoch_ns + ns);
                let entries_ns: Vec<_> = meeting.entries.iter().map(entry).collect();
                let (first_entry_ns, last_entry_ns) = (entries_ns[0].1, entries_ns[gathering.ranks - 1].1);
                let (bytes, end_ns) = (gathering.bytes, self.fabric.epoch_ns + meeting.end_ns);
                bus_bytes += bytes as f64 * gathering.bus_factor;
                ns += end_ns - last_entry_ns;
                collectives.push(CollectiveTruth {
                    step,
                    bytes,
                    first_entry_ns,
                    last_entry_ns,
                    end_ns,
                    entries_ns,
                });
            }
        }
        (collectives, (ns > 0).then(|| bus_bytes * 1e9 / ns as f64))
    }

    fn ranks(&self, collectives: &[CollectiveTruth]) -> Vec<RankTruth> {
        let placement = &self.plan.placement;
        let mut behind_ns = vec![0; placement.ranks.len()];
        for collective in collectives {
            for &(rank, ns) in &collective.entries_ns {
                behind_ns[rank as usize] += ns - collective.first_entry_ns;
            }
        }
        let steps = collectives.last().map_or(1, |last| u64::from(last.step) + 1);
        let of_gpu = |(gpu, &rank): (usize, &u32)| RankTruth {
            rank,
            address: self.address(gpu),
            server: placement.server_name(placement.server_of(gpu)),
            nic_is_used: self.plan.nic_uses[gpu] > 0,
            lateness_ns: behind_ns[rank as usize] / steps,
        };
        let mut ranks: Vec<_> = placement.ranks.iter().enumerate().map(of_gpu).collect();
        ranks.sort_by_key(|rank| rank.rank);
        ranks
    }

    fn ring(&self, gpus: &[usize]) -> Vec<u32> {
        let mut ranks: Vec<_> = gpus.iter().map(|&gpu| self.rank(gpu)).collect();
        let lowest = (0..ranks.len()).min_by_key(|&at| ranks[at]);
        ranks.rotate_left(lowest.unwrap_or(0));
        ranks
    }

    fn culprit(&self) -> CulpritTruth {
        let (plan, server) = (self.plan, self.plan.placement.server_of(self.plan.culprit));
        let gpus = plan.placement.gpus_of(server);
        let shows_it = |c: &NetConnection| c.nics.iter().any(|nic| gpus.contains(nic)) && plan.is_in_view(c);
        CulpritTruth {
            ranks: plan.culprits().map(|gpu| self.rank(gpu)).collect(),
            addresses: plan.culprits().map(|gpu| self.address(gpu)).collect(),
            server: plan.placement.server_name(server),
            server_addresses: gpus.clone().map(|gpu| self.address(gpu)).collect(),
            in_view: plan.connections.iter().any(shows_it),
        }
    }

    fn connection(&self, index: usize, proxies: &Proxies) -> ConnectionTruth {
        let (plan, qps) = (self.plan, self.plan.job.qps as usize);
        let connection = &plan.connections[index];
        ConnectionTruth {
            sender: self.address(connection.nics[0]),
            receiver: self.address(connection.nics[1]),
            sender_ranks: connection.pipes.iter().map(|&pipe| self.rank(plan.pipes[pipe].from)).collect(),
            receiver_rank: self.rank(plan.pipes[connection.pipes[0]].to),
            channel: connection.channel,
            qps: (index * qps..(index + 1) * qps).collect(),
            in_view: plan.is_in_view(connection),
            cts: proxies.cts_posted,
            transfers: proxies.sent,
            bytes: proxies.bytes,
            waiting_for_sender_ns: proxies.spent_ns[Phase::WaitingForSender as usize],
            waiting_for_receiver_ns: proxies.spent_ns[Phase::WaitingForReceiver as usize],
            transferring_ns: proxies.spent_ns[Phase::Transferring as usize],
        }
    }
}
