//! The event loop.
//!
//! ```text
//! endpoint -> NIC -> tap -> loss, detours -> route -> path queue -> link queue -> tap -> endpoint
//! ```

mod agenda;
mod encode;
mod hosts;
mod job;
mod links;
mod mirror;
mod routes;

use std::collections::{BTreeMap, VecDeque};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::build::{Headers, mac, seal};
use crate::endpoint::{Endpoint, Identity};
use crate::nccl::{Cue, Run};
use crate::truth::HopLedger;
use crate::workload::{Program, Step};
use crate::{Effect, End, EndpointTruth, Fabric, Hop, Kind, Label, MAX_FRAME_LEN, Truth, Workload, truth};
use agenda::Agenda;
use links::HostLink;
use mirror::{Delivered, Delivery, Mirror};

/// Routers take their MAC addresses from the numbers above this.
const ROUTERS: u32 = 0x0200_0000;

#[derive(Clone, Copy)]
pub(crate) struct Packet {
    pub headers: Headers,
    pub label: Label,
    /// How many stretches of its route lie behind it.
    pub stretches: usize,
}

/// One end of one connection.
#[derive(Clone, Copy)]
struct At(usize, End);

enum Event {
    Open(usize),
    Close(usize),
    Step(At, Step),
    Job(Cue),
    Wake(At),
    NicFree(u32),
    ReachTap(usize, Box<Packet>),
    ReachPath(Box<Packet>),
    ReachLink(Box<Packet>),
    ReachHost(Box<Packet>),
    Deliver(Box<Packet>),
    /// The next pause of the storm that is this fault.
    Storm(usize),
    Double(usize, Box<Packet>),
}

/// A connection while it runs. The arrays hold the active and the passive end.
struct Session {
    identities: [Identity; 2],
    endpoints: [Endpoint; 2],
    programs: [Program; 2],
    /// The ends that post a message for each that arrives here.
    followers: Vec<At>,
    closing: bool,
    cm_requests: u8,
}

/// A frame as a tap delivered it.
#[derive(Clone, Debug)]
pub struct Frame<Data = Vec<u8>> {
    /// An index into `Fabric::taps`.
    pub tap: usize,
    /// By the tap's clock, since 1970.
    pub time_ns: u64,
    pub data: Data,
    pub wire_len: usize,
    /// `None` for a pause frame.
    pub label: Option<Label>,
    /// The mirror has delivered this packet before.
    pub is_double: bool,
}

/// A fabric that runs as far as its frames are asked for.
pub struct Simulation {
    fabric: Fabric,
    rng: Pcg64Mcg,
    agenda: Agenda<Event>,
    sessions: Vec<Session>,
    job: Option<Run>,
    links: Vec<HostLink>,
    /// When each path's queue will be empty.
    paths: Vec<u64>,
    /// The same for the hops that have a queue.
    hop_queues: BTreeMap<Hop, u64>,
    hops: HopLedger,
    mirrors: Vec<Mirror>,
    deliveries: VecDeque<Delivery>,
    buffer: Vec<u8>,
}

impl Fabric {
    /// Runs to the end, and gives the frames of all taps in the order in which they crossed.
    pub fn run(self) -> (Vec<Frame>, Truth) {
        let mut simulation = Simulation::new(self);
        let mut frames = Vec::new();
        while let Some(Frame { tap, time_ns, data, wire_len, label, is_double }) = simulation.next_frame() {
            frames.push(Frame { tap, time_ns, data: data.to_vec(), wire_len, label, is_double });
        }
        (frames, simulation.finish())
    }
}

impl Simulation {
    pub fn new(fabric: Fabric) -> Self {
        let mut rng = Pcg64Mcg::seed_from_u64(fabric.seed);
        let hosts = fabric.connections.iter().map(|c| c.active.max(c.passive) + 1).max().unwrap_or(0);
        let mut agenda = Agenda::new();
        for (index, connection) in fabric.connections.iter().enumerate() {
            agenda.add(connection.start_ns, Event::Open(index));
        }
        for (index, fault) in fabric.faults.iter().enumerate() {
            if matches!(fault.effect, Effect::PauseStorm(_)) {
                agenda.add(fault.during.start, Event::Storm(index));
            }
        }
        let mut simulation = Self {
            sessions: sessions(&fabric, hosts, &mut rng),
            job: fabric.job.clone().map(Run::new),
            links: (0..hosts).map(|_| HostLink::new(rng.random())).collect(),
            paths: vec![0; fabric.network.paths.max(1) as usize],
            hop_queues: BTreeMap::new(),
            hops: HopLedger::default(),
            mirrors: (0..fabric.taps.len()).map(|tap| Mirror::new(&fabric, tap)).collect(),
            deliveries: VecDeque::new(),
            buffer: vec![0; MAX_FRAME_LEN],
            fabric,
            rng,
            agenda,
        };
        simulation.obey_job();
        simulation
    }

    /// `None` once the fabric has fallen silent for good.
    pub fn next_frame(&mut self) -> Option<Frame<&[u8]>> {
        let delivery = self.next_delivery()?;
        Some(self.frame(delivery))
    }

    /// The truth about the frames given so far.
    pub fn finish(self) -> Truth {
        let taps: Vec<_> = self.mirrors.into_iter().map(|mirror| mirror.observer.finish()).collect();
        let mut endpoints = Vec::new();
        for (connection, session) in self.sessions.iter().enumerate() {
            endpoints.extend(End::BOTH.map(|end| {
                let Identity { host, qpn, udp_port, .. } = session.identities[end as usize];
                let host = crate::host_address(host, self.fabric.ipv6);
                let counts = session.endpoints[end as usize].requester.counts;
                EndpointTruth { connection, end, host, qpn, udp_port, counts }
            }));
        }
        let io_paths = truth::io_paths(&taps);
        let hops = self.hops.finish(&self.fabric.taps);
        Truth {
            schema: 1,
            seed: self.fabric.seed,
            job: self.job.map(|job| job.truth(&self.fabric)),
            finding: self.fabric.finding,
            taps,
            hops,
            io_paths,
            endpoints,
        }
    }

    /// Whether `next_frame` has a frame to give.
    pub(crate) fn has_frame(&mut self) -> bool {
        while self.deliveries.is_empty() {
            let Some(event) = self.agenda.advance() else { return false };
            self.handle(event);
        }
        true
    }

    fn next_delivery(&mut self) -> Option<Delivery> {
        self.has_frame();
        self.deliveries.pop_front()
    }

    fn frame(&mut self, Delivery { tap, time_ns, delivered }: Delivery) -> Frame<&[u8]> {
        let out = &mut self.buffer[..self.fabric.taps[tap].snap_len.min(MAX_FRAME_LEN)];
        match delivered {
            Delivered::Pause { sender, quanta } => {
                let (frame, len) = (encode::pause(sender, quanta), out.len().min(encode::PAUSE_FRAME_LEN));
                out[..len].copy_from_slice(&frame[..len]);
                Frame {
                    tap,
                    time_ns,
                    data: &out[..len],
                    wire_len: frame.len(),
                    label: None,
                    is_double: false,
                }
            }
            Delivered::Packet { packet, is_double } => {
                let Packet { headers, label, .. } = *packet;
                let mut content =
                    encode::content(&label, &self.sessions[label.connection].identities, &self.fabric);
                if let (Some(job), Kind::Request { message, .. }) = (&self.job, &label.kind) {
                    job.write_payload(&label, message, &mut content);
                }
                let len = headers.write(&content[..content.len().min(headers.payload_len.into())], out);
                if self.fabric.network.is_routed
                    && let Some(next_hop) = out.first_chunk_mut()
                {
                    *next_hop = mac(ROUTERS + self.fabric.network.path_of(headers.udp_port));
                }
                routes::readdress(&mut out[..len], &packet, &self.fabric.connections[label.connection].route);
                if len == headers.wire_len() {
                    seal(&mut out[..len], headers.ipv6);
                }
                Frame {
                    tap,
                    time_ns,
                    data: &out[..len],
                    wire_len: headers.wire_len(),
                    label: Some(label),
                    is_double,
                }
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Open(connection) => self.open(connection),
            Event::Close(connection) => self.close(connection),
            Event::Step(at, step) => self.run_program(at, |program, context| program.step(step, context)),
            Event::Job(cue) => self.cue_job(cue),
            Event::Wake(at) => self.wake(at),
            Event::NicFree(host) => self.transmit(host),
            Event::ReachTap(tap, packet) => self.reach_tap(tap, packet),
            Event::ReachPath(packet) => self.reach_path(packet),
            Event::ReachLink(packet) => self.reach_link(packet),
            Event::ReachHost(packet) => {
                self.cross(packet.label.from.other(), &packet);
                self.agenda.add(self.agenda.now() + self.fabric.network.nic_delay_ns, Event::Deliver(packet));
            }
            Event::Deliver(packet) => self.deliver(&packet),
            Event::Storm(fault) => self.storm(fault),
            Event::Double(tap, packet) => self.double(tap, packet),
        }
    }

    fn endpoint(&mut self, At(connection, end): At) -> &mut Endpoint {
        &mut self.sessions[connection].endpoints[end as usize]
    }
}

fn sessions(fabric: &Fabric, hosts: u32, rng: &mut Pcg64Mcg) -> Vec<Session> {
    // A host numbers its QPs in a row, as NICs do.
    let mut next_qpns: Vec<u32> = (0..hosts).map(|_| rng.random_range(0x10..0x80_0000)).collect();
    let mut sessions = Vec::new();
    for connection in &fabric.connections {
        let shared_port = rng.random::<u16>() | 0xc000;
        let identities = End::BOTH.map(|end| {
            let (host, side) = (connection.host(end), end as usize);
            next_qpns[host as usize] += 1;
            Identity {
                host,
                qpn: connection.qpns.map_or(next_qpns[host as usize], |qpns| qpns[side]),
                start_psn: connection.start_psns.map_or(rng.random(), |psns| psns[side]) & 0x00ff_ffff,
                udp_port: connection.udp_ports.map_or(shared_port, |ports| ports[side]),
            }
        });
        let ([active, passive], rules) = (identities, End::BOTH.map(|end| connection.rules_of(end)));
        sessions.push(Session {
            identities,
            endpoints: [Endpoint::new(rules[0], active, passive), Endpoint::new(rules[1], passive, active)],
            programs: End::BOTH.map(|end| Program::new(&connection.workload, end, rules[end as usize])),
            followers: Vec::new(),
            closing: false,
            cm_requests: 0,
        });
    }
    for (index, connection) in fabric.connections.iter().enumerate() {
        let Workload::Verbs(ends) = &connection.workload else { continue };
        for end in End::BOTH {
            if let Some(leader) = ends[end as usize].as_ref().and_then(|verbs| verbs.follows) {
                sessions[leader].followers.push(At(index, end));
            }
        }
    }
    sessions
}
