//! Follows storage commands from their capsule, through their RDMA transfers, to their completion.
//!
//! The timing here suits any protocol in which a host sends a command that names its memory, and the
//! target moves the data and answers, as iSER and SRP do too. What is particular to NVMe is in [`nvme`],
//! which turns payloads into [`Capsule`]s; another protocol would be a second module like it.

mod command;
mod lookahead;
mod nvme;

use std::io;

use rocetap_wire::{Reth, Verb};

use self::command::{Buffer, Capsule, Command, Completion};
use crate::arrival::Arrival;
use crate::flow::Flags;
use crate::inbox::Reply;
use crate::path::PathId;
use crate::queue::Cursor;
use crate::segment::Marks;
use crate::seq::Seq;
use crate::settle::Ending;
use crate::table::{Id, Index, List, Pool, Slab};
use crate::{IoOutcome, Memory, Sink, Tracker};

const QUEUE_DEPTH: u32 = 4096;
/// How many commands are searched for a transfer that is neither a first one nor a continuation.
const SEARCH: usize = 256;

/// One connection that carries commands.
#[derive(Default)]
struct Queue {
    protocol: nvme::Queue,
    /// Oldest first.
    commands: List,
    /// A command has been answered, or the CM named the service. Until then nothing is reported.
    confirmed: bool,
    transferring: Option<Id>,
    /// The latest completion that matched no command.
    orphan: Option<u16>,
}

pub struct Storage {
    pub commands: Pool<Command>,
    queues: Slab<Queue>,
    by_tag: Index,
    by_buffer: Index,
}

impl Storage {
    pub fn new(commands: usize, queues: usize, memory: Memory) -> io::Result<Self> {
        Ok(Self {
            commands: Pool::new(commands, memory)?,
            queues: Slab::new(queues, memory)?,
            by_tag: Index::new(commands, memory)?,
            by_buffer: Index::new(commands, memory)?,
        })
    }
}

impl Tracker {
    fn tag_hash(&self, host_flow: Id, tag: u16) -> u32 {
        self.keys.within(host_flow.bits().into(), tag.into()) as u32
    }

    fn buffer_hash(&self, host_path: PathId, key: u32, address: u64) -> u32 {
        self.keys.within(u64::from(host_path.bits()) << 32 | u64::from(key), address) as u32
    }

    fn storage_queue(&mut self, host_flow: Id) -> Option<Id> {
        if self.flows[host_flow].storage.is_none() {
            self.flows[host_flow].storage = self.storage.queues.insert(Queue::default());
            self.link_storage(host_flow);
        }
        self.flows[host_flow].storage
    }

    pub(crate) fn link_storage(&mut self, host_flow: Id) {
        if let (Some(_), Some(peer)) = (self.flows[host_flow].storage, self.flows[host_flow].peer) {
            self.flows[peer].flags |= Flags::FROM_TARGET;
        }
    }

    pub(crate) fn storage_connected(&mut self, host_flow: Id, port: Option<u16>, private: Option<[u8; 8]>) {
        if let Some((protocol, confirmed)) = nvme::Queue::from_cm(port, private)
            && let Some(queue) = self.storage_queue(host_flow)
        {
            self.storage.queues[queue] = Queue { protocol, confirmed, ..Queue::default() };
        }
    }

    /// Looks at the first sighting of a message's first packet.
    #[inline(always)]
    pub(crate) fn storage_request(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let (flow, packet) = (&self.flows[id], &arrival.packet);
        if flow.is(Flags::FROM_TARGET) {
            self.target_request(id, arrival, sink);
        } else if packet.opcode.verb() == Verb::Send {
            if nvme::may_be_command(packet) && !flow.is(Flags::UNRELIABLE) {
                self.host_send(id, arrival, sink);
            }
        } else if flow.peer.is_none() && self.storage.commands.len() > 0 {
            self.pair_by_buffer(id, arrival, sink);
        }
    }

    #[inline(never)]
    fn host_send(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let known = self.flows[id].storage.map(|queue| &self.storage.queues[queue]);
        let mut protocol = known.map(|queue| queue.protocol).unwrap_or_default();
        let capsule = match protocol.read_command(&arrival.packet, known.is_some_and(|queue| queue.confirmed))
        {
            nvme::Reading::Foreign => return,
            nvme::Reading::Truncated { payload_needed } => {
                self.tally.frames.truncated_commands += 1;
                self.tally.snap_len_needed =
                    self.tally.snap_len_needed.max((arrival.headers_len() + payload_needed) as u32);
                return;
            }
            nvme::Reading::Command(capsule) => capsule,
        };
        let Some(queue) = self.storage_queue(id) else {
            self.tally.frames.dropped_commands += 1;
            return;
        };
        self.storage.queues[queue].protocol = protocol;
        // The host would not reuse a tag unless it had the completion, so the capture missed that.
        if let Some(previous) = self.find_command(id, capsule.tag) {
            self.end_command(queue, previous, IoOutcome::Unfinished, arrival.time_ns, sink);
        }
        let flow = &self.flows[id];
        let seq = flow.next.nearest(arrival.packet.psn);
        let was_answered_first =
            self.storage.queues[queue].orphan.take_if(|tag| *tag == capsule.tag).is_some()
                && flow.acked > seq;
        if !was_answered_first {
            self.start_command(id, queue, &capsule, arrival, sink);
        }
    }

    fn find_command(&self, host_flow: Id, tag: u16) -> Option<Id> {
        let commands = &self.storage.commands;
        self.storage.by_tag.find(self.tag_hash(host_flow, tag), |at| {
            (commands[at].flow, commands[at].capsule.tag) == (Some(host_flow), tag)
        })
    }

    fn skipped(&self, host_flow: Id) -> [u16; 2] {
        let flow = &self.flows[host_flow];
        [flow.skipped, flow.peer.map_or(0, |peer| self.flows[peer].skipped)]
    }

    fn start_command(
        &mut self,
        id: Id,
        queue: Id,
        capsule: &Capsule,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) {
        let mut command = Command::new(id, &self.flows[id], *capsule, arrival, self.skipped(id));
        let tag_hash = self.tag_hash(id, capsule.tag);
        let buffer_hash =
            capsule.remote().map(|(key, address)| self.buffer_hash(self.flows[id].path, key, address));
        let Storage { commands, queues, by_tag, by_buffer } = &mut self.storage;
        let queue = &mut queues[queue];
        command.is_announced = queue.confirmed;
        let has_room = queue.commands.len < QUEUE_DEPTH;
        let Some(at) =
            by_tag.insert_with(tag_hash, || has_room.then(|| commands.push(&mut queue.commands, command))?)
        else {
            self.tally.frames.dropped_commands += 1;
            return;
        };
        if let Some(hash) = buffer_hash {
            by_buffer.insert_with(hash, || Some(at));
        }
        if let Some(key) = command.key(arrival.packet.hosts).filter(|_| command.is_announced) {
            sink.io_started(&key);
        }
        self.queue_newest(id, sink);
        if let Some(segment) = self.tie_segment(id, at, arrival) {
            self.note_command_sent(id, segment);
        }
    }

    /// Ties the message that a packet begins to a command, so that its progress reaches the command.
    fn tie_segment(&mut self, id: Id, command: Id, arrival: &Arrival<'_>) -> Option<Id> {
        let flow = &mut self.flows[id];
        let at = flow.queue.find(&self.segments, Cursor::Requests, flow.next.nearest(arrival.packet.psn))?;
        self.segments[at].command = Some(command);
        Some(at)
    }

    fn command_in(&mut self, id: Id, segment: Id) -> Option<&mut Command> {
        let segment = &self.segments[segment];
        let command = &mut self.storage.commands[segment.command?];
        ((command.flow, command.psn) == (Some(id), segment.start.psn())).then_some(command)
    }

    #[inline]
    pub(crate) fn note_command_sent(&mut self, id: Id, at: Id) {
        let (segment, tail_ns) = (&self.segments[at], self.segments[at].tail_ns);
        let is_last = segment.is(Marks::LAST) && (segment.retransmitted == 0 || tail_ns == self.now_ns);
        if let Some(command) =
            self.command_in(id, at).filter(|command| is_last && tail_ns >= command.start_ns)
        {
            command.sent_ns.get_or_insert(tail_ns);
        }
    }

    #[inline]
    pub(crate) fn note_command_acked(&mut self, id: Id, at: Id) {
        let latency_ns = self.segments[at].ack_latency_ns;
        if let Some(command) = self.command_in(id, at) {
            command.ack_ns = latency_ns;
        }
    }

    /// A transfer that names a command's buffer pairs the two QPs, if the ACKs have not.
    #[inline(never)]
    fn pair_by_buffer(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let Some(reth) = arrival
            .packet
            .reth()
            .filter(|_| matches!(arrival.packet.opcode.verb(), Verb::Write | Verb::ReadRequest))
        else {
            return;
        };
        let host_path = self.paths.reverse(self.flows[id].path);
        let owner = |at: Id| {
            let command = &self.storage.commands[at];
            let unpaired = |&flow: &Id| self.flows[flow].path == host_path && self.flows[flow].peer.is_none();
            command
                .flow
                .filter(|_| command.capsule.remote() == Some((reth.key, reth.address)))
                .filter(unpaired)
        };
        let (index, hash) = (&self.storage.by_buffer, self.buffer_hash(host_path, reth.key, reth.address));
        if let Some(host_flow) = index.find(hash, |at| owner(at).is_some()).and_then(owner)
            && index.find(hash, |at| owner(at).is_some_and(|other| other != host_flow)).is_none()
        {
            self.pair(id, host_flow, sink);
            self.target_request(id, arrival, sink);
        }
    }

    #[inline(never)]
    fn target_request(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let Some((host_flow, queue)) =
            self.flows[id].peer.and_then(|peer| Some((peer, self.flows[peer].storage?)))
        else {
            return;
        };
        let packet = &arrival.packet;
        match (packet.opcode.verb(), packet.reth()) {
            (Verb::Send, _) => {
                if let Some(completion) = self.storage.queues[queue].protocol.read_completion(packet) {
                    self.complete_command(host_flow, queue, completion, arrival.time_ns, sink);
                }
            }
            (verb @ (Verb::Write | Verb::ReadRequest), Some(reth)) => {
                let Some(at) = self.command_for(host_flow, queue, &reth) else { return };
                self.storage.queues[queue].transferring = Some(at);
                if self.storage.commands[at].awaits_data() {
                    self.storage.commands[at].skipped = self.skipped(host_flow);
                }
                let read = (verb == Verb::ReadRequest).then(|| self.flows[id].next.nearest(packet.psn));
                // The rest of a WRITE may have crossed ahead of its first packet, with no address to know it by.
                let was_overtaken =
                    !packet.opcode.is_last() && self.flows[id].next.psn() != packet.psn.plus(1);
                self.storage.commands[at].note_transfer(&reth, read, was_overtaken, arrival.time_ns);
                if read.is_some() {
                    self.tie_segment(id, at, arrival);
                }
            }
            _ => {}
        }
    }

    fn command_for(&self, host_flow: Id, queue: Id, reth: &Reth) -> Option<Id> {
        let (commands, queue) = (&self.storage.commands, &self.storage.queues[queue]);
        let holds = |&at: &Id| commands[at].flow == Some(host_flow) && commands[at].capsule.holds(reth);
        let hash = self.buffer_hash(self.flows[host_flow].path, reth.key, reth.address);
        let oldest_first = std::iter::successors(queue.commands.head, |&at| commands.next(at));
        (self.storage.by_buffer.find(hash, |at| holds(&at) && commands[at].transfer_ns.is_none()))
            .or_else(|| queue.transferring.filter(holds))
            .or_else(|| oldest_first.take(SEARCH).find(holds))
    }

    pub(crate) fn note_fetched_data(&mut self, target_flow: Id, read: Id, seq: Seq, reply: &Reply) {
        let read = &self.segments[read];
        if let Some(command) = read.command.map(|at| &mut self.storage.commands[at])
            && command.flow == self.flows[target_flow].peer
        {
            command.note_fetched(seq, reply, if seq + reply.packets == read.end { read.bytes } else { 0 });
        }
    }

    fn complete_command(
        &mut self,
        host_flow: Id,
        queue: Id,
        completion: Completion,
        time_ns: u64,
        sink: &mut impl Sink,
    ) {
        let Some(at) = self.find_command(host_flow, completion.tag) else {
            let queue = &mut self.storage.queues[queue];
            queue.orphan = Some(completion.tag);
            self.tally.frames.orphan_completions += u64::from(queue.confirmed);
            return;
        };
        self.storage.queues[queue].confirmed = true;
        // If the capture can have missed both a completion and a command, this may answer a later command
        // that took the same tag.
        let ([host_has_hole, target_has_hole], host) = (self.holes_since(at), &self.flows[host_flow]);
        let host_seems_silent =
            time_ns.saturating_sub(host.last_ns) > self.storage.commands[at].age_ns(time_ns) / 2;
        let capture_is_lossy = self.capture.could_miss_prompt_of(time_ns);
        let outcome = match target_has_hole
            && (host_has_hole || host.acked > host.next || (capture_is_lossy && host_seems_silent))
        {
            true => IoOutcome::Unfinished,
            false => IoOutcome::Completed { status: completion.status },
        };
        self.end_command(queue, at, outcome, time_ns, sink);
    }

    /// Whether the host's flow, and the target's, have more PSNs missing than when a command began.
    fn holes_since(&self, at: Id) -> [bool; 2] {
        let command = &self.storage.commands[at];
        let now = command.flow.map_or(command.skipped, |flow| self.skipped(flow));
        [0, 1].map(|end| now[end].wrapping_sub(command.skipped[end]).cast_signed() > 0)
    }

    fn end_command(&mut self, queue: Id, at: Id, outcome: IoOutcome, time_ns: u64, sink: &mut impl Sink) {
        let command = self.storage.commands[at];
        self.storage.commands.remove(&mut self.storage.queues[queue].commands, at);
        let Some(id) = self.storage.commands[at].flow.take() else { return };
        let flow = &self.flows[id];
        self.storage.by_tag.remove(self.tag_hash(id, command.capsule.tag), at);
        if let Buffer::Remote { key, address } = command.capsule.buffer {
            self.storage.by_buffer.remove(self.buffer_hash(flow.path, key, address), at);
        }
        let Some(key) =
            command.key(self.paths[flow.path].hosts).filter(|_| self.storage.queues[queue].confirmed)
        else {
            return;
        };
        if !command.is_announced {
            sink.io_started(&key);
        }
        self.tally.frames.unfinished_commands += u64::from(outcome == IoOutcome::Unfinished);
        sink.io(&command.finish(key, flow, outcome, time_ns));
    }

    /// A command is abandoned only if its completion could not have gone by unseen.
    fn give_up_command(&mut self, id: Id, queue: Id, at: Id, waited: bool, sink: &mut impl Sink) {
        let visible =
            self.flows[id].peer.is_some() && self.storage.commands[at].was_paired && !self.holes_since(at)[1];
        self.end_command(
            queue,
            at,
            if waited && visible { IoOutcome::Abandoned } else { IoOutcome::Unfinished },
            self.now_ns,
            sink,
        );
    }

    pub(crate) fn age_commands(&mut self, id: Id, sink: &mut impl Sink) {
        let Some(queue) = self.flows[id].storage else { return };
        while let Some(at) = self.storage.queues[queue].commands.head
            && self.now_ns.saturating_sub(self.storage.commands[at].start_ns) > self.settings.reply_wait_ns
        {
            self.give_up_command(id, queue, at, true, sink);
        }
    }

    pub(crate) fn end_commands(&mut self, id: Id, ending: Ending, sink: &mut impl Sink) {
        let Some(queue) = self.flows[id].storage else { return };
        let is_over = ending == Ending::Disconnected || self.flows[id].is(Flags::CLOSED);
        while let Some(at) = self.storage.queues[queue].commands.head {
            self.give_up_command(id, queue, at, is_over && ending != Ending::Interrupted, sink);
        }
    }

    pub(crate) fn has_commands(&self, id: Id) -> bool {
        self.flows[id].storage.is_some_and(|queue| self.storage.queues[queue].commands.len > 0)
    }

    pub(crate) fn forget_storage(&mut self, id: Id) {
        if let Some(queue) = self.flows[id].storage.take() {
            self.storage.queues.release(queue);
        }
    }
}
