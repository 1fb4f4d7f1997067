//! Upper-layer protocols: what applications do with their messages.
//!
//! The transport calls the hooks of [`Ulp`], and knows no protocol. A connection that has one keeps its session
//! in the `ulp` slot of the initiator's flow. This part reads flows, and changes only that slot and the flag
//! that points the other end to it. [`Nccl`] has no commands, and stands beside it with hooks of its own.

mod command_kind;
mod iser;
mod nccl;
mod nfs;
mod nvme;
mod protocol;
mod scsi;
mod srp;
mod storage;

use std::io;

use rocetap_wire::ulp::Unreadable;
use rocetap_wire::{Packet, Verb, cm};

pub use self::command_kind::CommandKind;
pub use self::nccl::{Delivery, Followed, Nccl, NcclKey, NcclSums, Spell, Standing};
pub use self::protocol::IoProtocol;
use self::protocol::{Protocol, Reading};
use self::storage::{CommandQueue, Commands};
use crate::arrival::Arrival;
use crate::connection::Ending;
use crate::context::Context;
use crate::rc::{Reply, Segment, SegmentFlags, Seq};
use crate::table::{Flags, Flow, Flows, Id, Slab};
use crate::{Op, Settings, Sink};

struct Session {
    protocol: Protocol,
    queue: CommandQueue,
}

pub struct Ulp {
    sessions: Slab<Session>,
    commands: Commands,
}

/// Call it when a flow gains a session or a peer.
#[inline]
pub fn flag_peer(flows: &mut Flows, initiator: Id) {
    if let (Some(_), Some(peer)) = (flows[initiator].ulp, flows[initiator].peer) {
        flows[peer].flags |= Flags::SERVES_ULP;
    }
}

/// The initiator's flow and the session of the connection that a flow belongs to.
#[inline(always)]
fn session_of(flows: &Flows, id: Id) -> Option<(Id, Id)> {
    let initiator = if flows[id].is(Flags::SERVES_ULP) { flows[id].peer? } else { id };
    Some((initiator, flows[initiator].ulp?))
}

#[cold]
fn count_unreadable(cx: &mut Context, why: Unreadable, arrival: &Arrival<'_>) {
    cx.tally.frames.truncated_commands += u64::from(why != Unreadable::Foreign);
    note_unread(cx, why, arrival);
}

/// For a command or a completion that is followed all the same.
#[cold]
fn count_partly_read(cx: &mut Context, why: Unreadable, arrival: &Arrival<'_>) {
    cx.tally.frames.partly_read_capsules += u64::from(why != Unreadable::Foreign);
    note_unread(cx, why, arrival);
}

fn note_unread(cx: &mut Context, why: Unreadable, arrival: &Arrival<'_>) {
    match why {
        Unreadable::Foreign => cx.tally.frames.unread_commands += 1,
        Unreadable::Cut { needed } => {
            cx.tally.snap_len_needed =
                cx.tally.snap_len_needed.max(arrival.headers_len() as u32 + u32::from(needed));
        }
    }
}

impl Ulp {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self {
            sessions: Slab::new(settings.pool_size(4), settings.memory)?,
            commands: Commands::new(settings.pool_size(8), settings.memory)?,
        })
    }

    /// The commands that are open, and the room for them.
    #[inline(always)]
    pub fn pool_use(&self) -> (usize, usize) {
        self.commands.pool_use()
    }

    fn open(
        &mut self,
        flows: &mut Flows,
        initiator: Id,
        protocol: Protocol,
        is_confirmed: bool,
    ) -> Option<Id> {
        flows[initiator].ulp =
            self.sessions.insert(Session { protocol, queue: CommandQueue::new(is_confirmed) });
        flag_peer(flows, initiator);
        flows[initiator].ulp
    }

    /// The CM has made a connection.
    pub fn connected(&mut self, flows: &mut Flows, initiator: Id, service: cm::Service) {
        if let Some((protocol, is_confirmed)) = Protocol::from_cm(service) {
            self.open(flows, initiator, protocol, is_confirmed);
        }
    }

    /// Whether [`Self::message_begun`] has any use for a first packet.
    #[inline(always)]
    pub fn may_concern(flow: &Flow, packet: &Packet<'_>) -> bool {
        flow.is(Flags::SERVES_ULP)
            || (packet.opcode().verb() == Verb::Send
                && Protocol::may_be_command(packet)
                && !flow.is(Flags::UNRELIABLE))
    }

    /// Returns a command if that must hear how the message goes on.
    #[inline(always)]
    pub fn message_begun(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Option<Id> {
        if !cx.flows[id].is(Flags::SERVES_ULP) {
            return self.command_sent(cx, id, arrival, sink);
        }
        let (initiator, session) = session_of(&cx.flows, id)?;
        let Session { protocol, queue } = &mut self.sessions[session];
        match arrival.packet.opcode().verb() {
            Verb::Send => self.commands.complete(cx, initiator, queue, *protocol, arrival, sink),
            Verb::Write | Verb::ReadRequest => {
                self.commands.transfer(cx, (initiator, id), queue, *protocol, arrival)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn command_sent(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Option<Id> {
        if let Some(session) = cx.flows[id].ulp {
            let Session { protocol, queue } = &mut self.sessions[session];
            match protocol.read_command(&arrival.packet, queue.is_confirmed()) {
                Reading::Command(capsule) => {
                    return self.commands.start(cx, id, queue, capsule, arrival, sink);
                }
                Reading::Data { tag, bytes } => {
                    return self.commands.data_sent(cx, id, queue, (tag, bytes), arrival);
                }
                Reading::Aside => return None,
                // What an unanswered guess cannot read may be another protocol's.
                Reading::Unreadable(Unreadable::Foreign) if !queue.is_confirmed() => {}
                Reading::Unreadable(why) => {
                    count_unreadable(cx, why, arrival);
                    return None;
                }
            }
        }
        self.recognise(cx, id, arrival, sink)
    }

    /// For a SEND on a connection whose protocol is not known for sure.
    #[inline(never)]
    fn recognise(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Option<Id> {
        let (protocol, capsule) = match Protocol::recognise(&arrival.packet)? {
            (protocol, Reading::Command(capsule)) => (protocol, capsule),
            (_, Reading::Unreadable(why)) => {
                count_unreadable(cx, why, arrival);
                return None;
            }
            _ => return None,
        };
        self.stop(cx, id, Ending::Interrupted, sink);
        self.forget(&mut cx.flows[id]);
        let Some(session) = self.open(&mut cx.flows, id, protocol, false) else {
            cx.tally.frames.dropped_commands += 1;
            return None;
        };
        self.commands.start(cx, id, &mut self.sessions[session].queue, capsule, arrival, sink)
    }

    /// A packet has been added to a message.
    #[inline(always)]
    pub fn message_grown(&mut self, id: Id, segment: &Segment, now_ns: u64) {
        let is_last =
            segment.is(SegmentFlags::LAST) && (segment.retransmitted == 0 || segment.tail_ns == now_ns);
        if let Some(command) = self
            .commands
            .sent_in(id, segment)
            .filter(|command| is_last && segment.tail_ns >= command.start_ns)
        {
            command.sent_ns.get_or_insert(segment.tail_ns);
        }
    }

    #[inline(always)]
    pub fn message_acknowledged(&mut self, flows: &Flows, id: Id, segment: &Segment) {
        if segment.command.is_none() {
            return;
        }
        if let Some(command) = self.commands.sent_in(id, segment) {
            command.ack_ns = segment.ack_latency_ns;
        } else if segment.op == Op::Send
            && let Some((_, session)) = session_of(flows, id).filter(|&(initiator, _)| initiator != id)
        {
            self.commands.time_initiator(&mut self.sessions[session].queue, segment);
        }
    }

    /// Responses to a read of `flow` have crossed for the first time.
    #[inline(always)]
    pub fn data_fetched(&mut self, flow: &Flow, read: &Segment, seq: Seq, reply: &Reply) {
        if let Some(command) = self.commands.served_by(flow, read) {
            command.note_fetched(seq, reply, if seq + reply.packets == read.end { read.bytes } else { 0 });
        }
    }

    /// The unpaired flow whose command names the memory of an unpaired flow's transfer. That pairs the two, if
    /// the ACKs have not.
    #[inline(always)]
    pub fn owner_of_buffer(&self, cx: &Context, id: Id, packet: &Packet<'_>) -> Option<Id> {
        let flow = &cx.flows[id];
        let is_transfer = matches!(packet.opcode().verb(), Verb::Write | Verb::ReadRequest);
        if flow.peer.is_some() || self.pool_use().0 == 0 || !is_transfer {
            return None;
        }
        self.commands.unpaired_owner(cx, cx.host_pairs.reverse(flow.host_pair), &packet.reth()?)
    }

    #[inline]
    pub fn age(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        if let Some(session) = cx.flows[id].ulp {
            self.commands.age(cx, id, &mut self.sessions[session].queue, sink);
        }
    }

    pub fn report_reset(&mut self, cx: &Context, id: Id, sink: &mut impl Sink) {
        if let Some(session) = cx.flows[id].ulp {
            self.commands.report_hang(
                cx,
                id,
                &self.sessions[session].queue,
                Some(Ending::Disconnected),
                sink,
            );
        }
    }

    /// Ends what is open, and keeps what is known of the protocol.
    #[inline]
    pub fn stop(&mut self, cx: &mut Context, id: Id, ending: Ending, sink: &mut impl Sink) {
        if let Some(session) = cx.flows[id].ulp {
            self.commands.stop(cx, id, &mut self.sessions[session].queue, ending, sink);
        }
    }

    /// For a flow that has been stopped.
    pub fn forget(&mut self, flow: &mut Flow) {
        if let Some(session) = flow.ulp.take() {
            self.sessions.release(session);
        }
    }

    pub fn has_commands(&self, flow: &Flow) -> bool {
        flow.ulp.is_some_and(|session| !self.sessions[session].queue.is_empty())
    }

    /// For a message's first packet, once its flow and that flow's peer are loaded.
    #[inline(always)]
    pub fn prefetch_session(&self, flows: &Flows, id: Id) {
        if let Some((_, session)) = session_of(flows, id) {
            self.sessions.prefetch(session);
        }
    }

    /// Once its session is loaded.
    #[inline(always)]
    pub fn prefetch_commands(&self, cx: &Context, id: Id, packet: &Packet<'_>) {
        let Some((initiator, session)) = session_of(&cx.flows, id) else { return };
        let Session { protocol, queue } = &self.sessions[session];
        self.commands.prefetch_newest(queue);
        if queue.uses_indexes() {
            self.commands.prefetch_indexes(cx, initiator, initiator == id, *protocol, queue, packet);
        }
    }

    #[inline(always)]
    pub fn prefetch_command(&self, command: Option<Id>) {
        self.commands.prefetch(command);
    }
}
