//! Follows storage commands from their capsule, through their RDMA transfers, to their completion. It knows no
//! protocol.

mod command;
mod doubts;
mod hangs;
mod lookup;
mod round_trip;

use std::io;

use rocetap_wire::Verb;

use self::command::Command;
use self::doubts::Evidence;
use self::round_trip::InitiatorRoundTrip;
use super::count_partly_read;
use super::protocol::{Capsule, Protocol};
use crate::arrival::Arrival;
use crate::connection::Ending;
use crate::context::Context;
use crate::rc::{Segment, Seq};
use crate::table::{Flags, Flow, Flows, Id, Index, List, Pool};
use crate::{Hang, IoOp, IoOutcome, Memory, Sink};

const QUEUE_DEPTH: u32 = 4096;

/// The commands of one connection.
#[derive(Default)]
pub struct CommandQueue {
    /// Oldest first.
    open: List,
    /// How many of them are in the indexes.
    indexed: u32,
    /// A command has been answered, or the CM named the service. Until then nothing is reported.
    is_confirmed: bool,
    /// Those whose completion followed a hole, oldest first.
    doubtful: List,
    /// The transfer with the highest PSN, and the last command that such a one was for.
    last_transfer: Option<Seq>,
    transferring: Option<Id>,
    /// The latest completion that matched no command.
    orphan: Option<u64>,
    round_trip: InitiatorRoundTrip,
}

impl CommandQueue {
    pub fn new(is_confirmed: bool) -> Self {
        Self { is_confirmed, ..Self::default() }
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    pub fn is_empty(&self) -> bool {
        self.open.len == 0 && self.doubtful.len == 0
    }

    #[inline(always)]
    pub fn uses_indexes(&self) -> bool {
        self.indexed > 0
    }
}

pub struct Commands {
    pool: Pool<Command>,
    by_tag: Index,
    by_buffer: Index,
}

/// `Flow::skipped` of the initiator's flow and of the target's.
#[inline(always)]
fn skipped(flows: &Flows, initiator: Id) -> [u16; 2] {
    [flows[initiator].skipped, flows[initiator].peer.map_or(0, |peer| flows[peer].skipped)]
}

/// Whether the initiator's flow, and the target's, have more PSNs missing than when a command began.
#[inline(always)]
fn holes_since(flows: &Flows, initiator: Id, command: &Command) -> [bool; 2] {
    let now = skipped(flows, initiator);
    [0, 1].map(|end| now[end].wrapping_sub(command.skipped[end]).cast_signed() > 0)
}

impl Commands {
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        Ok(Self {
            pool: Pool::new(capacity, memory)?,
            by_tag: Index::new(capacity, memory)?,
            by_buffer: Index::new(capacity, memory)?,
        })
    }

    #[inline(always)]
    pub fn pool_use(&self) -> (usize, usize) {
        (self.pool.len(), self.pool.capacity())
    }

    #[inline(always)]
    pub fn start(
        &mut self,
        cx: &mut Context,
        id: Id,
        queue: &mut CommandQueue,
        capsule: Capsule,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Option<Id> {
        if let Some(why) = capsule.unread {
            count_partly_read(cx, why, arrival);
        }
        if queue.doubtful.len > 0 {
            self.settle_doubts(cx, id, queue, Evidence::NextCommand, sink);
        }
        // The initiator would not reuse a tag unless it had the completion, so the capture missed that.
        if let Some(previous) = self.tagged(cx, id, queue, capsule.tag) {
            self.end(cx, id, queue, previous, IoOutcome::Unfinished, sink);
        }
        let flow = &cx.flows[id];
        if queue.orphan.take_if(|tag| *tag == capsule.tag).is_some()
            && flow.acked > flow.next.nearest(arrival.packet.psn())
        {
            // Its completion was recorded ahead of it.
            return None;
        }
        let (previous, has_room) = (queue.open.tail, queue.open.len < QUEUE_DEPTH);
        let is_announced = queue.is_confirmed && capsule.op != IoOp::Other;
        let mut command = Command::new(id, flow, capsule, arrival, skipped(&cx.flows, id));
        command.is_announced = is_announced;
        let Some(at) = has_room.then(|| self.pool.push(&mut queue.open, command)).flatten() else {
            cx.tally.frames.dropped_commands += 1;
            return None;
        };
        if let Some(previous) = previous {
            self.index(cx, id, queue, previous);
        }
        if flow.peer.is_none() {
            self.index(cx, id, queue, at);
        }
        if is_announced {
            sink.io_started(&self.pool[at].key(cx.host_pairs[flow.host_pair].hosts()));
        }
        Some(at)
    }

    /// Takes data that follow their command unasked, and returns that command.
    #[inline(never)]
    pub fn data_sent(
        &mut self,
        cx: &Context,
        id: Id,
        queue: &CommandQueue,
        (tag, bytes): (u64, u32),
        arrival: &Arrival<'_>,
    ) -> Option<Id> {
        self.tagged(cx, id, queue, tag)
            .inspect(|&at| self.pool[at].note_data(bytes, cx.flows[id].next, arrival))
    }

    /// The command that a message of the initiator's flow carries.
    #[inline(always)]
    pub fn sent_in(&mut self, id: Id, segment: &Segment) -> Option<&mut Command> {
        let command = &mut self.pool[segment.command?];
        ((command.flow, command.sending_psn) == (Some(id), segment.start.psn())).then_some(command)
    }

    /// The command that a read of the target's flow fetches data for.
    #[inline(always)]
    pub fn served_by(&mut self, target: &Flow, read: &Segment) -> Option<&mut Command> {
        Some(&mut self.pool[read.command?]).filter(|command| command.flow == target.peer)
    }

    /// Takes the target's WRITE or READ request, and returns the command that a READ fetches for.
    #[inline(always)]
    pub fn transfer(
        &mut self,
        cx: &Context,
        (initiator, target): (Id, Id),
        queue: &mut CommandQueue,
        protocol: Protocol,
        arrival: &Arrival<'_>,
    ) -> Option<Id> {
        let (packet, next) = (&arrival.packet, cx.flows[target].next);
        let reth = packet.reth()?;
        let seq = next.nearest(packet.psn());
        let is_late = queue.last_transfer.is_some_and(|last| seq < last && last < next);
        let at = self.holding(cx, initiator, queue, &reth, is_late);
        if !is_late {
            (queue.last_transfer, queue.transferring) = (Some(seq), at.or(queue.transferring));
        }
        let at = at?;
        let command = &mut self.pool[at];
        if command.awaits_data() {
            command.skipped = skipped(&cx.flows, initiator);
        }
        let read = (packet.opcode().verb() == Verb::ReadRequest).then_some(seq);
        // The rest of a WRITE may have crossed ahead of its first packet, with no address to know it by. So may a
        // transfer for a buffer that is not kept.
        let was_overtaken = !packet.opcode().is_last() && next.psn() != packet.psn().plus(1)
            || is_late && command.capsule.buffers.is_full();
        command.note_transfer(&reth, read, was_overtaken, arrival.time_ns);
        if let Some(verdict) = protocol.read_written_verdict(packet, &command.capsule) {
            command.written_verdict = Some(verdict);
        }
        read.and(Some(at)).inspect(|&at| queue.round_trip.note_read(at, arrival.time_ns))
    }

    /// A completion has been acknowledged.
    #[inline(never)]
    pub fn time_initiator(&self, queue: &mut CommandQueue, segment: &Segment) {
        if let Some(latency_ns) = segment.ack_latency_ns {
            let fetched_ns = |at: Id| self.pool[at].last_fetched_ns();
            queue.round_trip.note_ack(segment.start.psn(), segment.tail_ns, latency_ns, fetched_ns);
        }
    }

    /// Returns the command that has ended, if the ACK of this completion is wanted.
    #[inline(always)]
    pub fn complete(
        &mut self,
        cx: &mut Context,
        id: Id,
        queue: &mut CommandQueue,
        protocol: Protocol,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Option<Id> {
        let tag = protocol.completed_tag(&arrival.packet)?;
        let Some(at) = self.tagged(cx, id, queue, tag) else {
            queue.orphan = Some(tag);
            cx.tally.frames.orphan_completions += u64::from(queue.is_confirmed);
            return None;
        };
        queue.is_confirmed = true;
        let command = &mut self.pool[at];
        let verdict = protocol
            .read_verdict(&arrival.packet, &command.capsule)
            .unwrap_or_else(|| command.earlier_verdict());
        command.note_verdict(&verdict, cx.now_ns);
        if let Some(why) = verdict.unread {
            count_partly_read(cx, why, arrival);
        }
        match holes_since(&cx.flows, id, &self.pool[at])[1] {
            true => self.doubt(cx, id, queue, at, verdict.outcome, sink),
            false => self.end(cx, id, queue, at, verdict.outcome, sink),
        }
        queue.round_trip.note_completion(arrival.packet.psn(), cx.now_ns).then_some(at)
    }

    fn end(
        &mut self,
        cx: &mut Context,
        id: Id,
        queue: &mut CommandQueue,
        at: Id,
        outcome: IoOutcome,
        sink: &mut impl Sink,
    ) {
        self.unindex(cx, id, queue, at);
        self.pool.remove(&mut queue.open, at);
        self.report(cx, id, queue, at, (outcome, cx.now_ns), sink);
    }

    /// Reports a command that has just left its list.
    #[inline(always)]
    fn report(
        &mut self,
        cx: &mut Context,
        id: Id,
        queue: &CommandQueue,
        at: Id,
        (outcome, end_ns): (IoOutcome, u64),
        sink: &mut impl Sink,
    ) {
        let (command, flow) = (&mut self.pool[at], &cx.flows[id]);
        command.flow = None;
        let key = command.key(cx.host_pairs[flow.host_pair].hosts());
        if !command.is_announced {
            if !queue.is_confirmed || (key.op == IoOp::Other && !command.is_faulty(outcome)) {
                return;
            }
            sink.io_started(&key);
        }
        cx.tally.frames.unfinished_commands += u64::from(outcome == IoOutcome::Unfinished);
        let mut io = command.finish(key, flow, outcome, end_ns, queue.round_trip.latest_ns());
        if cx.has_tenants {
            io.shared_vlan = cx.host_pairs[flow.host_pair].shared_vlan;
        }
        if !cx.clock.is_sound() {
            command.withhold_times(&mut io, &cx.clock, cx.host_pairs[flow.host_pair].key, end_ns);
        }
        sink.io(&io);
    }

    /// Whether a command's completion could not have gone by unseen.
    fn is_surely_open(&self, flows: &Flows, id: Id, at: Id) -> bool {
        flows[id].peer.is_some()
            && self.pool[at].shows_completion
            && !holes_since(flows, id, &self.pool[at])[1]
    }

    fn give_up(
        &mut self,
        cx: &mut Context,
        id: Id,
        queue: &mut CommandQueue,
        at: Id,
        waited: bool,
        sink: &mut impl Sink,
    ) {
        let is_abandoned = waited && self.is_surely_open(&cx.flows, id, at);
        self.end(
            cx,
            id,
            queue,
            at,
            if is_abandoned { IoOutcome::Abandoned } else { IoOutcome::Unfinished },
            sink,
        );
    }

    pub fn age(&mut self, cx: &mut Context, id: Id, queue: &mut CommandQueue, sink: &mut impl Sink) {
        if cx.now_ns.saturating_sub(cx.flows[id].last_ns) > Hang::AFTER_NS {
            self.settle_doubts(cx, id, queue, Evidence::NoMore, sink);
        }
        self.report_hang(cx, id, queue, None, sink);
        while let Some(at) =
            queue.open.head.filter(|&at| self.pool[at].age_ns(cx.now_ns) > cx.settings.reply_wait_ns)
        {
            self.give_up(cx, id, queue, at, true, sink);
        }
    }

    pub fn stop(
        &mut self,
        cx: &mut Context,
        id: Id,
        queue: &mut CommandQueue,
        ending: Ending,
        sink: &mut impl Sink,
    ) {
        self.settle_doubts(cx, id, queue, Evidence::NoMore, sink);
        if ending == Ending::Finished {
            self.report_hang(cx, id, queue, Some(ending), sink);
        }
        let is_over = ending == Ending::Disconnected || cx.flows[id].is(Flags::DISCONNECTED);
        while let Some(at) = queue.open.head {
            self.give_up(cx, id, queue, at, is_over && ending != Ending::Interrupted, sink);
        }
    }
}
