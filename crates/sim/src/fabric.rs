//! What to simulate. Hosts are numbers from 0, and times are nanoseconds from the start of the run.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rocetap_wire::Nak;
use serde::Serialize;

use crate::{End, Finding, Op, Plan, Route, RouteFault};

pub(crate) const US: u64 = 1_000;
pub(crate) const MS: u64 = 1_000_000;
/// 2026-01-01 00:00 UTC.
pub(crate) const EPOCH_NS: u64 = 1_767_225_600_000_000_000;

#[derive(Clone, Debug)]
pub struct Fabric {
    pub seed: u64,
    /// The instant, since 1970, at which the run starts.
    pub epoch_ns: u64,
    pub ipv6: bool,
    pub network: Network,
    pub connections: Vec<Connection>,
    /// A training job that posts on the first connections.
    pub job: Option<Arc<Plan>>,
    pub faults: Vec<Fault>,
    pub route_faults: Vec<RouteFault>,
    pub taps: Vec<Tap>,
    /// Whether the truth lists every message and I/O. Without that, memory does not grow with the run.
    pub keep_records: bool,
    /// Whether each tap's truth follows the flows. Without that it has no pairs, messages or I/Os and its totals
    /// say nothing, but a run with many taps is faster.
    pub follow_flows: bool,
    /// What a diagnosis should say; it is passed on to the truth.
    pub finding: Option<Finding>,
}

impl Fabric {
    /// A sound network with no traffic yet, and a perfect tap at the active ends.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            epoch_ns: EPOCH_NS,
            ipv6: false,
            network: Network::default(),
            connections: Vec::new(),
            job: None,
            faults: Vec::new(),
            route_faults: Vec::new(),
            taps: vec![Tap::at(End::Active)],
            keep_records: true,
            follow_flows: true,
            finding: None,
        }
    }

    /// The faults that act at `now` on traffic to or from one of `hosts`.
    pub(crate) fn faults_on<const N: usize>(
        &self,
        hosts: [u32; N],
        now: u64,
    ) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(move |fault| {
            fault.during.contains(&now) && fault.host.is_none_or(|host| hosts.contains(&host))
        })
    }
}

/// Each host has one link. Between the links lie several paths, chosen by the UDP source port.
#[derive(Clone, Debug)]
pub struct Network {
    pub link_gbps: u32,
    /// One way, with empty queues.
    pub delay_ns: u64,
    /// From a packet's arrival at a host until the NIC acts on it.
    pub nic_delay_ns: u64,
    pub paths: u32,
    /// Each path begins at a router of its own, whose MAC address the frames carry.
    pub is_routed: bool,
    /// The rate of each path; `None` where paths never queue.
    pub path_gbps: Option<u32>,
    /// The share of packets that take a detour of up to `detour_ns`.
    pub reordering: f64,
    pub detour_ns: u64,
    /// A queue drops what it cannot hold, unless there is PFC.
    pub buffer_bytes: u64,
    /// The queue lengths over which the chance of an ECN mark rises from 0 to 1.
    pub ecn_bytes: Option<Range<u64>>,
    /// The queue length at which senders are paused.
    pub pfc_bytes: Option<u64>,
}

impl Network {
    pub fn path_of(&self, udp_port: u16) -> u32 {
        u32::from(udp_port) % self.paths.max(1)
    }
}

impl Default for Network {
    fn default() -> Self {
        Self {
            link_gbps: 100,
            delay_ns: 5 * US,
            nic_delay_ns: 600,
            paths: 4,
            is_routed: false,
            path_gbps: None,
            reordering: 0.0,
            detour_ns: 3 * US,
            buffer_bytes: 64 << 20,
            ecn_bytes: None,
            pfc_bytes: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub effect: Effect,
    /// `None` for every host.
    pub host: Option<u32>,
    pub during: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// This share of the packets to and from the host vanishes between the two ends, before any tap of
    /// its route. CM is spared.
    Loss(f64),
    /// The same, on one path only.
    PathLoss { path: u32, share: f64 },
    /// Packets to and from the host take this much longer.
    Delay(u64),
    /// This share of the writes to the host holds up its link for so long.
    Stall { share: f64, ns: u64 },
    /// Packets to and from the host vanish if their payload is larger.
    Mtu(u16),
    /// The host sends with this DSCP and ECN field.
    Class(u8),
    /// The host sends no faster than this many Gb/s.
    Throttle(u32),
    /// Its peers are held to this many Gb/s when they send to it.
    Backpressure(u32),
    /// The host has no receive buffer for this share of the attempts that need one.
    NotReady(f64),
    /// The host pauses its link for this share of the time.
    PauseStorm(f64),
    /// The target's disk takes this much longer.
    SlowDisk(u64),
    /// The host takes this long to answer a READ request.
    SlowMemory(u64),
}

#[derive(Clone, Debug)]
pub struct Connection {
    /// The host that connects; for NVMe, the NVMe host.
    pub active: u32,
    pub passive: u32,
    pub start_ns: u64,
    pub rules: Rules,
    /// Whether a CM exchange opens and closes the connection.
    pub cm: bool,
    pub answer: Answer,
    /// The passive end's path MTU, where it is not that of `rules`.
    pub passive_mtu: Option<u16>,
    /// Of the active and the passive end; `None` draws them from the seed.
    pub qpns: Option<[u32; 2]>,
    pub start_psns: Option<[u32; 2]>,
    pub udp_ports: Option<[u16; 2]>,
    pub route: Route,
    pub workload: Workload,
}

impl Connection {
    pub fn new(active: u32, passive: u32, workload: impl Into<Workload>) -> Self {
        Self {
            active,
            passive,
            start_ns: 0,
            rules: Rules::default(),
            cm: false,
            answer: Answer::Accept,
            passive_mtu: None,
            qpns: None,
            start_psns: None,
            udp_ports: None,
            route: Route::default(),
            workload: workload.into(),
        }
    }

    pub fn host(&self, end: End) -> u32 {
        [self.active, self.passive][end as usize]
    }

    pub(crate) fn rules_of(&self, end: End) -> Rules {
        Rules {
            mtu: self.passive_mtu.filter(|_| end == End::Passive).unwrap_or(self.rules.mtu),
            ..self.rules
        }
    }
}

/// What the passive end does with a CM request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accept,
    /// With the CM's code for the reason.
    Reject(u16),
    /// The request is sent so many times, a second apart.
    Silence(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Rc,
    /// Sends and writes only.
    Uc,
    /// Sends of one packet only.
    Ud,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    GoBackN,
    /// The responder keeps what comes after a gap, and a NAK brings only the missing packet again.
    SelectiveRepeat,
    /// Both ends accept any order, as under adaptive routing. Only a timeout repairs a loss.
    AnyOrder,
}

/// How both ends of a connection run their transport.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub transport: Transport,
    pub mtu: u16,
    pub recovery: Recovery,
    /// PSNs that may be unacknowledged.
    pub window: u32,
    /// Inside a message, every so many packets ask for an ACK.
    pub ack_every: u32,
    /// How long an ACK waits for more packets to cover.
    pub ack_delay_ns: u64,
    /// The ACK timeout is 4.096 µs times 2 to this power.
    pub timeout_exponent: u8,
    pub retry_limit: u8,
    /// Adaptive retransmission: the first retry comes after this long, and each wait doubles up to the ACK timeout.
    /// Only the retries that wait so long count towards the limit.
    pub first_timeout_ns: Option<u64>,
    /// Each packet has a UDP source port of its own, and so a path of its own.
    pub sprays: bool,
    /// 7 means no limit.
    pub rnr_retry_limit: u8,
    /// Whether the packets behind one refused with an RNR NAK draw a sequence NAK, as in Soft-RoCE.
    pub nak_after_rnr: bool,
    /// Whether a read asked for again resumes with a First response or, as in Soft-RoCE, a Middle.
    pub reads_restart: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            transport: Transport::Rc,
            mtu: 4096,
            recovery: Recovery::GoBackN,
            window: 128,
            ack_every: 32,
            ack_delay_ns: 0,
            timeout_exponent: 10,
            retry_limit: 7,
            first_timeout_ns: None,
            sprays: false,
            rnr_retry_limit: 7,
            nak_after_rnr: false,
            reads_restart: true,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Workload {
    /// What the active and the passive end post.
    Verbs([Option<Verbs>; 2]),
    Storage(Queue),
}

impl From<Verbs> for Workload {
    fn from(verbs: Verbs) -> Self {
        Self::Verbs([Some(verbs), None])
    }
}

impl From<Queue> for Workload {
    fn from(queue: Queue) -> Self {
        Self::Storage(queue)
    }
}

#[derive(Clone, Debug)]
pub struct Verbs {
    pub messages: u64,
    /// Each message takes one of these at random.
    pub ops: Vec<Op>,
    pub bytes: RangeInclusive<u32>,
    /// Messages posted at once, up to 1,024.
    pub depth: u32,
    /// From one message's completion to the posting of the next.
    pub think_ns: RangeInclusive<u64>,
    /// Thinking begins only at the next multiple of this time, as in the steps of a training job.
    pub step_ns: Option<u64>,
    /// The share of messages that carry an immediate value or an invalidation.
    pub immediates: f64,
    /// The message, counted from 0, that the responder refuses with a fatal NAK.
    pub refused: Option<(u64, Nak)>,
    /// Post the next message when one arrives on that connection, as a ring does, not on completion.
    pub follows: Option<usize>,
}

impl Verbs {
    pub fn new(op: Op, messages: u64, bytes: u32) -> Self {
        Self {
            messages,
            ops: vec![op],
            bytes: bytes..=bytes,
            depth: 1,
            think_ns: 0..=0,
            step_ns: None,
            immediates: 0.0,
            refused: None,
            follows: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IoOp {
    Read,
    Write,
    Flush,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Nvme,
    Iser,
    Srp,
    Nfs3,
    Nfs4,
}

impl Protocol {
    pub fn is_nfs(self) -> bool {
        matches!(self, Self::Nfs3 | Self::Nfs4)
    }
}

/// One storage connection. Admin queues, Connect, failovers, fused commands and Write Zeroes are NVMe's alone.
#[derive(Clone, Debug)]
pub struct Queue {
    pub protocol: Protocol,
    /// 0 is the admin queue, which ignores `ops`, `blocks` and `namespaces`.
    pub queue: u16,
    /// Whether the fabrics Connect command is in view.
    pub connect: bool,
    pub commands: u64,
    pub ops: Vec<IoOp>,
    /// The size of an I/O, in blocks of 512 bytes.
    pub blocks: RangeInclusive<u32>,
    pub namespaces: u32,
    /// Commands outstanding, up to 1,024.
    pub depth: u32,
    pub think_ns: RangeInclusive<u64>,
    /// Writes up to this size travel in the capsule, as do NFS's reads in their reply, and so much of any iSER write.
    pub in_capsule_bytes: u32,
    /// What iSER sends of a write behind that, unasked.
    pub unsolicited_bytes: u32,
    /// Such a write names its memory from the start, and not from behind that part as Linux does.
    pub names_whole_buffer: bool,
    /// The share of NFSv4 calls during which the server calls back, with the same xid.
    pub callbacks: f64,
    /// The most that the target moves in one RDMA operation.
    pub transfer_bytes: u32,
    pub disk_ns: RangeInclusive<u64>,
    /// The shares of commands that complete with an error, and that never complete.
    pub errors: f64,
    pub abandoned: f64,
    /// The share that the target turns away at once with an ANA status.
    pub failovers: f64,
    /// The status of the Connect command. No other follows one that fails.
    pub connect_status: u16,
    /// Keep Alives are never completed.
    pub ignores_keep_alives: bool,
    /// A command names its memory in so many pieces, up to 12. iSER has one.
    pub pieces: u32,
    /// Each write is fused to a compare.
    pub fuses: bool,
    /// Writes are sent as Write Zeroes, which is not measured.
    pub writes_zeroes: bool,
}

impl Queue {
    pub fn new(queue: u16, commands: u64) -> Self {
        Self {
            protocol: Protocol::Nvme,
            queue,
            connect: false,
            commands,
            ops: vec![IoOp::Read, IoOp::Write],
            blocks: 32..=32,
            namespaces: 1,
            depth: 4,
            think_ns: 0..=20 * US,
            in_capsule_bytes: 4096,
            unsolicited_bytes: 0,
            names_whole_buffer: false,
            callbacks: 0.0,
            transfer_bytes: 128 << 10,
            disk_ns: 60 * US..=120 * US,
            errors: 0.0,
            abandoned: 0.0,
            failovers: 0.0,
            connect_status: 0,
            ignores_keep_alives: false,
            pieces: 1,
            fuses: false,
            writes_zeroes: false,
        }
    }
}

/// A mirror of one end of the connections, or of a place on their routes.
#[derive(Clone, Debug)]
pub struct Tap {
    pub name: String,
    pub end: End,
    /// It sees the connections whose host at that end is one of these, and those whose route names it.
    pub hosts: Range<u32>,
    pub snap_len: usize,
    /// The share of packets that the mirror drops singly.
    pub drops: f64,
    /// The chance, per packet, that the mirror drops the next `burst_len`.
    pub bursts: f64,
    pub burst_len: u32,
    /// The share of packets that the mirror delivers twice.
    pub doubles: f64,
    pub during: Range<u64>,
    /// Only what this end sends is mirrored.
    pub only_from: Option<End>,
    /// It keeps one packet in so many, by count.
    pub every: u32,
    /// The share of a LAG's links that it sees. Each direction of a connection takes one of them.
    pub lag_share: f64,
    /// The share of host pairs whose passive end sends by a path that it does not see.
    pub replies_elsewhere: f64,
    pub clock_offset_ns: i64,
    /// Its clock gains so many millionths of the time since the start.
    pub clock_drift_ppm: f64,
}

impl Tap {
    /// A tap that misses nothing, and keeps enough of each frame for a whole CM message.
    pub fn at(end: End) -> Self {
        Self {
            name: "capture".into(),
            end,
            hosts: 0..u32::MAX,
            snap_len: 342,
            drops: 0.0,
            bursts: 0.0,
            burst_len: 20,
            doubles: 0.0,
            during: 0..u64::MAX,
            only_from: None,
            every: 1,
            lag_share: 1.0,
            replies_elsewhere: 0.0,
            clock_offset_ns: 0,
            clock_drift_ppm: 0.0,
        }
    }

    /// A tap inside the network, which sees only the connections whose route names it.
    pub fn on_routes(name: &str) -> Self {
        Self { name: name.into(), hosts: 0..0, ..Self::at(End::Active) }
    }

    /// Whether what the active and the passive end of a connection send takes a link that is mirrored.
    pub fn directions(&self, fabric: &Fabric, connection: usize) -> [bool; 2] {
        let draw =
            |key: u64, share| Pcg64Mcg::seed_from_u64(fabric.seed.rotate_left(40) ^ key).random_bool(share);
        let Connection { active, passive, .. } = fabric.connections[connection];
        let elsewhere = draw(!(u64::from(active) << 20 | u64::from(passive)), self.replies_elsewhere);
        End::BOTH.map(|from| {
            self.only_from.is_none_or(|only| only == from)
                && !(elsewhere && from == End::Passive)
                && draw((connection as u64) << 1 | from as u64, self.lag_share)
        })
    }

    /// A compute-side and a storage-side tap.
    pub fn both_ends() -> Vec<Self> {
        let named = |name: &str, end| Self { name: name.into(), ..Self::at(end) };
        vec![named("compute", End::Active), named("storage", End::Passive)]
    }
}
