//! Finds a command by its tag or by its memory.
//!
//! A queue's newest command is at hand, and enters the indexes only when another follows it. So a queue with one
//! command in flight, as most per-core queues have, hashes nothing.

use rocetap_wire::{Packet, Reth, Verb};

use super::{CommandQueue, Commands};
use crate::context::Context;
use crate::table::{HostPairId, Id};
use crate::ulp::protocol::{Capsule, Protocol, Reading};

/// How many commands are searched for a transfer that is neither a first one nor a continuation.
const SEARCH: usize = 256;

fn tag_hash(cx: &Context, initiator: Id, tag: u64) -> u32 {
    cx.keys.within(initiator.bits().into(), tag) as u32
}

/// By the host pair, since the transfer that pairs two QPs knows no more.
fn address_hash(cx: &Context, commands: HostPairId, key: u32, address: u64) -> u32 {
    cx.keys.within(u64::from(commands.bits()) << 32 | u64::from(key), address) as u32
}

fn buffer_hash(cx: &Context, initiator: Id, capsule: &Capsule) -> Option<u32> {
    capsule
        .buffers
        .first()
        .map(|first| address_hash(cx, cx.flows[initiator].host_pair, first.key, first.address))
}

impl Commands {
    /// A command that an index has no memory for is given up in time, as unfinished.
    #[inline(never)]
    pub(super) fn index(&mut self, cx: &Context, initiator: Id, queue: &mut CommandQueue, at: Id) {
        let command = &mut self.pool[at];
        if !std::mem::replace(&mut command.is_indexed, true) {
            queue.indexed += 1;
            if self.by_tag.insert_with(tag_hash(cx, initiator, command.capsule.tag), || Some(at)).is_none() {
                command.shows_completion = false;
            }
            if let Some(hash) = buffer_hash(cx, initiator, &command.capsule) {
                self.by_buffer.insert_with(hash, || Some(at));
            }
        }
    }

    #[inline(always)]
    pub(super) fn unindex(&mut self, cx: &Context, initiator: Id, queue: &mut CommandQueue, at: Id) {
        let command = &self.pool[at];
        if command.is_indexed {
            queue.indexed -= 1;
            self.by_tag.remove(tag_hash(cx, initiator, command.capsule.tag), at);
            if let Some(hash) = buffer_hash(cx, initiator, &command.capsule) {
                self.by_buffer.remove(hash, at);
            }
        }
    }

    #[inline(always)]
    pub(super) fn tagged(&self, cx: &Context, initiator: Id, queue: &CommandQueue, tag: u64) -> Option<Id> {
        let is_it = |at: Id| (self.pool[at].flow, self.pool[at].capsule.tag) == (Some(initiator), tag);
        let newest = queue.open.tail?;
        match is_it(newest) {
            true => Some(newest),
            false => queue.uses_indexes().then(|| self.by_tag.find(tag_hash(cx, initiator, tag), is_it))?,
        }
    }

    /// The command whose memory a transfer names: one that it begins, else the one under way, else the oldest.
    #[inline(always)]
    pub(super) fn holding(
        &self,
        cx: &Context,
        initiator: Id,
        queue: &CommandQueue,
        reth: &Reth,
        is_late: bool,
    ) -> Option<Id> {
        let pool = &self.pool;
        let holds = |&at: &Id| pool[at].flow == Some(initiator) && pool[at].capsule.holds(reth);
        let begins =
            |at: Id| pool[at].transfer_ns.is_none() && pool[at].capsule.begins_at(reth) && holds(&at);
        let hash = || address_hash(cx, cx.flows[initiator].host_pair, reth.key, reth.address);
        (queue.uses_indexes().then(|| self.by_buffer.find(hash(), begins)).flatten())
            .or_else(|| queue.open.tail.filter(|&newest| begins(newest)))
            .or_else(|| queue.transferring.filter(holds))
            .or_else(|| std::iter::successors(queue.open.head, |&at| pool.next(at)).take(SEARCH).find(holds))
            // A target posts the transfers of one command together.
            .or_else(|| {
                queue
                    .transferring
                    .filter(|&at| !is_late && pool[at].flow == Some(initiator) && pool[at].has_room_for(reth))
            })
    }

    /// The one unpaired flow between these hosts that has a command for this memory.
    #[inline(never)]
    pub fn unpaired_owner(&self, cx: &Context, commands: HostPairId, reth: &Reth) -> Option<Id> {
        let owner = |at: Id| {
            let is_unpaired =
                |&flow: &Id| cx.flows[flow].host_pair == commands && cx.flows[flow].peer.is_none();
            self.pool[at].flow.filter(|_| self.pool[at].capsule.begins_at(reth)).filter(is_unpaired)
        };
        let hash = address_hash(cx, commands, reth.key, reth.address);
        let first = self.by_buffer.find(hash, |at| owner(at).is_some()).and_then(owner)?;
        self.by_buffer
            .find(hash, |at| owner(at).is_some_and(|other| other != first))
            .is_none()
            .then_some(first)
    }

    #[inline(always)]
    pub fn prefetch(&self, command: Option<Id>) {
        self.pool.prefetch(command);
    }

    #[inline(always)]
    pub fn prefetch_newest(&self, queue: &CommandQueue) {
        self.pool.prefetch(queue.open.tail);
    }

    /// For a message's first packet. The oldest command is the likeliest to be served.
    #[inline(never)]
    pub fn prefetch_indexes(
        &self,
        cx: &Context,
        initiator: Id,
        is_command: bool,
        mut protocol: Protocol,
        queue: &CommandQueue,
        packet: &Packet<'_>,
    ) {
        if !is_command {
            self.pool.prefetch(queue.open.head);
        }
        let (tag, buffer) = match packet.opcode().verb() {
            Verb::Send if !is_command => (protocol.completed_tag(packet), None),
            Verb::Send => match protocol.read_command(packet, true) {
                Reading::Command(capsule) => (Some(capsule.tag), buffer_hash(cx, initiator, &capsule)),
                _ => return,
            },
            _ => (
                None,
                packet
                    .reth()
                    .map(|reth| address_hash(cx, cx.flows[initiator].host_pair, reth.key, reth.address)),
            ),
        };
        tag.inspect(|&tag| self.by_tag.prefetch(tag_hash(cx, initiator, tag)));
        buffer.inspect(|&hash| self.by_buffer.prefetch(hash));
    }
}
