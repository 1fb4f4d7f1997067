//! Recognises NCCL's and RCCL's connections, and finds the one that a write belongs to.
//!
//! A connection hangs on the flow of its clear-to-sends. Its data is known by the memory that it names, since it
//! may use several QPs, and the first of them may not be paired yet. This part changes no flow.

mod connection;
mod events;

use std::io;

use rocetap_wire::ulp::nccl::{ClearToSend, may_be_signal};
use rocetap_wire::{Packet, Reth, Verb};

use self::connection::{Connection, Write};
pub use self::events::{Delivery, Followed, NcclKey, NcclSums, Spell, Standing};
use crate::arrival::Arrival;
use crate::connection::Ending;
use crate::context::{Context, count};
use crate::table::{Flags, Flow, HostPairId, Id, List, Pool};
use crate::{Settings, Sink, reserved};

const LISTS: usize = 1 << 14;
/// More than the channels that NCCL opens between two NICs.
const MOST_SEARCHED: usize = 256;
/// A connection that waits is kept beyond the time after which frameworks end a hung job.
const LONGEST_WAIT_NS: u64 = 900_000_000_000;

/// What a flow's small writes have turned out to be.
#[derive(Clone, Copy, Default)]
enum Role {
    #[default]
    Unknown,
    Other,
    Clears(Id),
}

pub struct Nccl {
    /// Of a first packet that is worth a look: any, while there is a connection.
    longest_payload: u16,
    connections: Pool<Connection>,
    /// By the number of their host pair, either way round.
    lists: Vec<List>,
    /// By flow.
    roles: Vec<Role>,
}

fn list_of(host_pair: HostPairId) -> usize {
    host_pair.bits() as usize / 2 % LISTS
}

fn delivery(flow: &Flow) -> Delivery {
    match flow.acked.cmp(&flow.next) {
        std::cmp::Ordering::Less if flow.recovery.is_some() => Delivery::Retried,
        _ if !flow.is(Flags::REPLIED) => Delivery::Unknown,
        std::cmp::Ordering::Less => Delivery::Unacknowledged,
        std::cmp::Ordering::Equal => Delivery::Acknowledged,
        std::cmp::Ordering::Greater => Delivery::Missed,
    }
}

#[inline(always)]
fn key_of(cx: &Context, connection: &Connection) -> NcclKey {
    NcclKey {
        hosts: cx.host_pairs[connection.host_pair].hosts().reversed(),
        qpn: cx.flows[connection.flow].qpn,
    }
}

/// The flow of the latest data, unless its entry has gone to another.
#[inline(always)]
fn data_flow<'c>(cx: &'c Context, connection: &Connection) -> Option<&'c Flow> {
    let is_own =
        |flow: &&Flow| flow.is(Flags::STARTED) && flow.host_pair == connection.host_pair.other_side();
    cx.flows.slab().get(connection.data_flow).filter(is_own)
}

impl Nccl {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self {
            longest_payload: ClearToSend::MAX_LEN,
            connections: Pool::new(settings.pool_size(1), settings.memory)?,
            lists: reserved(LISTS, settings.memory),
            roles: reserved(2 * settings.table_qp_pairs(), settings.memory),
        })
    }

    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.longest_payload == u16::MAX
    }

    /// Whether [`Self::write_begun`] has any use for a first packet.
    #[inline(always)]
    pub fn may_concern(&self, packet: &Packet<'_>) -> bool {
        packet.payload_len <= self.longest_payload && packet.opcode().verb() == Verb::Write
    }

    #[inline(always)]
    fn role(&self, id: Id) -> Role {
        self.roles.get(id.position()).copied().unwrap_or_default()
    }

    fn set_role(&mut self, id: Id, role: Role) {
        if id.position() >= self.roles.len() {
            self.roles.resize(id.position() + 1, Role::Unknown);
        }
        self.roles[id.position()] = role;
    }

    /// The connection whose clear-to-sends a flow carries.
    #[inline(always)]
    fn cleared_by(&self, id: Id) -> Option<Id> {
        if let Role::Clears(connection) = self.role(id) { Some(connection) } else { None }
    }

    /// `previous_ns` is the time of the flow's request before this one.
    #[inline(never)]
    pub fn write_begun(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        previous_ns: u64,
        sink: &mut impl Sink,
    ) {
        match self.role(id) {
            Role::Clears(at) => self.clear(cx, at, arrival, sink),
            _ if self.take_data(cx, id, arrival, previous_ns, sink).is_some() => {}
            Role::Unknown if ClearToSend::may_be(&arrival.packet) => self.open(cx, id, arrival),
            Role::Unknown | Role::Other => {}
        }
    }

    #[inline(always)]
    fn clear(&mut self, cx: &mut Context, at: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let (connection, packet) = (&mut self.connections[at], &arrival.packet);
        connection.latency_log2 = connection.latency_log2.max(cx.flows[connection.flow].latency_log2);
        match ClearToSend::read(packet).and_then(|cts| connection.clear(&cts, packet.psn(), arrival.time_ns))
        {
            Some(()) => Self::count(cx, connection),
            None => self.close_misfit(cx, at, arrival, sink),
        }
    }

    #[inline(always)]
    fn count(cx: &mut Context, connection: &mut Connection) {
        if connection.is_confirmed {
            count!(cx, connection.host_pair, clear_to_sends, std::mem::take(&mut connection.clear_to_sends));
        }
    }

    /// What was NCCL's may have been damaged, or its QP may serve a new job.
    #[cold]
    fn close_misfit(&mut self, cx: &mut Context, at: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let Connection { flow, is_confirmed, .. } = self.connections[at];
        self.close(cx, at, Followed::NoLonger, sink);
        self.set_role(flow, if is_confirmed { Role::Unknown } else { Role::Other });
        if is_confirmed && arrival.packet.psn().get() == 0 {
            self.open(cx, flow, arrival);
        }
    }

    #[cold]
    fn open(&mut self, cx: &mut Context, id: Id, arrival: &Arrival<'_>) {
        let flow = &cx.flows[id];
        let first =
            ClearToSend::read(&arrival.packet).filter(|_| !flow.is(Flags::PAIRED_BY_CM | Flags::UNRELIABLE));
        let Some(first) = first else { return self.set_role(id, Role::Other) };
        self.lists.resize(LISTS, List::default());
        let connection = Connection::new(id, flow.host_pair, &first, arrival.packet.psn(), arrival.time_ns);
        match self.connections.push(&mut self.lists[list_of(flow.host_pair)], connection) {
            Some(at) => self.set_role(id, Role::Clears(at)),
            None => cx.tally.frames.unfollowed_clear_to_sends += 1,
        }
        self.longest_payload = u16::MAX;
    }

    fn close(&mut self, cx: &mut Context, at: Id, followed: Followed, sink: &mut impl Sink) {
        self.report(cx, at, followed, sink);
        let list = list_of(self.connections[at].host_pair);
        self.connections.remove(&mut self.lists[list], at);
        if self.connections.len() == 0 {
            self.longest_payload = ClearToSend::MAX_LEN;
        }
    }

    /// The connection of a write that names no open clear-to-send of its own QP, and the place of one that it names.
    #[inline(never)]
    fn search(
        &self,
        first: Id,
        host_pair: HostPairId,
        paired: Option<Id>,
        reth: &Reth,
    ) -> Option<(Id, Option<usize>)> {
        let others = || {
            let listed =
                std::iter::successors(Some(first), |&at| self.connections.next(at)).take(MOST_SEARCHED);
            listed.filter(|&at| self.connections[at].host_pair == host_pair.other_side())
        };
        let named = others().find_map(|at| Some((at, Some(self.connections[at].place_of(reth)?))));
        named.or_else(|| {
            Some((paired.or_else(|| others().find(|&at| self.connections[at].has_key(reth.key)))?, None))
        })
    }

    /// `None` if the write belongs to no connection.
    #[inline(always)]
    fn take_data(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        previous_ns: u64,
        sink: &mut impl Sink,
    ) -> Option<()> {
        let (flow, packet) = (&cx.flows[id], &arrival.packet);
        let first = self.lists.get(list_of(flow.host_pair))?.head?;
        // Adaptive routing signals with a write to nowhere.
        let reth = packet.reth().filter(|reth| reth.key != 0 || reth.address != 0)?;
        let paired = flow.peer.and_then(|peer| self.cleared_by(peer));
        let (at, place) = match paired.map(|at| (at, self.connections[at].place_of(&reth))) {
            Some(named @ (_, Some(_))) => named,
            _ => self.search(first, flow.host_pair, paired, &reth)?,
        };

        let connection = &mut self.connections[at];
        connection.latency_log2 = connection.latency_log2.max(flow.latency_log2);
        if let Some(latest) = data_flow(cx, connection) {
            connection.extend(if connection.data_flow == Some(id) { previous_ns } else { latest.last_ns });
        }
        let write = Write {
            flow: id,
            reth,
            psn: packet.psn(),
            time_ns: arrival.time_ns,
            may_be_signal: may_be_signal(packet),
        };
        let ended = match place {
            Some(place) => connection.answer(place, &write),
            None => connection.take_other(&write, paired == Some(at)),
        };
        if let Some(spell) = ended {
            sink.spell(&key_of(cx, connection), &spell);
        }
        Some(())
    }

    /// Says whether a request that has come again is a clear-to-send.
    pub fn note_repeat(&mut self, id: Id) -> bool {
        self.cleared_by(id).is_some_and(|at| {
            self.connections[at].doubt();
            self.connections[at].is_confirmed
        })
    }

    /// The flows of clear-to-sends and of data that have been shown to be one connection, and may not be paired so.
    /// Either of them finds it.
    pub fn partners(&self, cx: &Context, id: Id) -> Option<[Id; 2]> {
        let first = self.lists.get(list_of(cx.flows[id].host_pair))?.head;
        let mut listed = std::iter::successors(first, |&at| self.connections.next(at)).take(MOST_SEARCHED);
        let is_of_data = |&at: &Id| self.connections[at].partner == Some(id);
        let connection = &self.connections[self.cleared_by(id).or_else(|| listed.find(is_of_data))?];
        let partner = connection.partner.filter(|_| connection.partner == connection.data_flow)?;
        data_flow(cx, connection).map(|_| [connection.flow, partner])
    }

    fn report(&mut self, cx: &mut Context, at: Id, followed: Followed, sink: &mut impl Sink) {
        let connection = &mut self.connections[at];
        if !connection.is_confirmed {
            return;
        }
        Self::count(cx, connection);
        let (key, own, data) =
            (key_of(cx, connection), &cx.flows[connection.flow], data_flow(cx, connection));
        connection.extend(data.map_or(0, |data| data.last_ns));
        connection.take_spell().inspect(|spell| sink.spell(&key, spell));
        let (open, waiting_since_ns) = connection.waiting().unwrap_or_default();
        let latency_log2 = own.latency_log2.max(data.map_or(0, |data| data.latency_log2));
        let standing = Standing {
            time_ns: cx.now_ns,
            followed,
            rank: connection.rank(),
            open,
            waiting_since_ns,
            most_open: connection.most_open,
            shows_addresses: connection.shows_addresses,
            cleared_ns: connection.cleared_ns,
            sent_ns: connection.sent_ns,
            clear_to_sends: delivery(own),
            data: data.map_or(Delivery::Unknown, |flow| match connection.has_missed_write(flow) {
                true => Delivery::Missed,
                false => delivery(flow),
            }),
            round_trip_ns: 1 << latency_log2.max(std::mem::take(&mut connection.latency_log2)),
        };
        sink.standing(&key, &standing);
    }

    #[inline]
    pub fn age(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        if let Some(at) = self.cleared_by(id) {
            self.report(cx, at, Followed::Still, sink);
        }
    }

    /// Whether a flow is to keep its entry though it is idle.
    pub fn waits(&self, id: Id, now_ns: u64) -> bool {
        let connection = self.cleared_by(id).map(|at| &self.connections[at]).filter(|it| it.is_confirmed);
        connection
            .and_then(Connection::waiting)
            .is_some_and(|(_, since_ns)| now_ns.abs_diff(since_ns) < LONGEST_WAIT_NS)
    }

    #[inline]
    pub fn stop(&mut self, cx: &mut Context, id: Id, ending: Ending, sink: &mut impl Sink) {
        if let Some(Role::Clears(at)) = self.roles.get_mut(id.position()).map(std::mem::take) {
            let followed = match ending {
                Ending::Finished => Followed::Still,
                Ending::Interrupted => Followed::WithGap,
                Ending::Disconnected => Followed::NoLonger,
            };
            self.close(cx, at, followed, sink);
        }
    }
}
