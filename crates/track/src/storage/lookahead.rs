//! Starts the loads that following a storage command will wait for.

use rocetap_wire::{Packet, Verb, nvme};

use crate::Tracker;
use crate::flow::Flags;
use crate::table::Id;

impl Tracker {
    /// For a request, once its entry and that entry's peer are loaded.
    #[inline]
    pub(crate) fn prefetch_storage_queue(&self, id: Id, packet: &Packet<'_>) {
        let Some((host_flow, queue)) = self.storage_of(id).filter(|_| packet.opcode.is_first()) else {
            return;
        };
        self.storage.queues.prefetch(queue);
        let (tag, buffer) = match packet.opcode.verb() {
            Verb::Send if host_flow == id => match nvme::Command::parse(packet.payload()) {
                Some(nvme::Command { id, data: nvme::Data::Keyed { key, address, .. }, .. }) => {
                    (Some(id), Some((key, address)))
                }
                command => (command.map(|command| command.id), None),
            },
            Verb::Send => (nvme::Completion::parse(packet.payload()).map(|done| done.command_id), None),
            _ => (None, packet.reth().map(|reth| (reth.key, reth.address))),
        };
        if let Some(tag) = tag {
            self.storage.by_tag.prefetch(self.tag_hash(host_flow, tag));
        }
        if let Some((key, address)) = buffer {
            self.storage.by_buffer.prefetch(self.buffer_hash(self.flows[host_flow].path, key, address));
        }
    }

    /// Once its queue is loaded. The oldest command is the likeliest to be served, and a new one follows the
    /// newest.
    #[inline]
    pub(crate) fn prefetch_commands(&self, id: Id, packet: &Packet<'_>) {
        if let Some((host_flow, queue)) = self.storage_of(id).filter(|_| packet.opcode.is_first()) {
            let commands = &self.storage.queues[queue].commands;
            self.storage.commands.prefetch(if host_flow == id { commands.tail } else { commands.head });
        }
    }

    /// The host's flow and the storage queue of the connection.
    #[inline(always)]
    fn storage_of(&self, id: Id) -> Option<(Id, Id)> {
        let host_flow = if self.flows[id].is(Flags::FROM_TARGET) { self.flows[id].peer? } else { id };
        Some((host_flow, self.flows[host_flow].storage?))
    }
}
