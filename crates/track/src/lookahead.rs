//! The stages that find a burst's entries, and load what they point to before it is needed.
//!
//! No guess or prefetch changes a measurement: one that is missed or wasted only costs time.

use std::hint::{cold_path, select_unpredictable};

use arrayvec::ArrayVec;
use rocetap_wire::Verb;

use crate::Tracker;
use crate::burst::Slot;
use crate::duplicates::print_of;
use crate::flow::{Flags, Newest};
use crate::headers::Headers;
use crate::path::Paths;
use crate::table::{HashKeys, Id};
use crate::trail::{self, BLOCK, Trail};

/// Packets between the prefetch of an entry's neighbours and their use: enough work to cover a load from memory.
const LEAD: usize = 10;
/// All that so many entries point to stays in the cache by itself.
const CACHED_ENTRIES: usize = 1024;

impl<'a, H: Headers<'a>> Slot<'a, H> {
    /// Where its flow leaves a mark for this PSN.
    #[inline(always)]
    fn trail_hash(&self, keys: &HashKeys) -> u32 {
        let (key, packet) = (self.headers.key(), self.headers.packet());
        trail::hash(
            keys,
            select_unpredictable(packet.opcode.is_reply(), key.reversed(), key),
            packet.psn,
            None,
        )
    }
}

#[cold]
#[inline(never)]
fn prefetch_for_unknown<'a>(
    slot: &Slot<'a, impl Headers<'a>>,
    keys: &HashKeys,
    trail: &Trail,
    paths: &Paths,
) {
    trail.prefetch(slot.trail_hash(keys));
    paths.prefetch_index(keys, slot.headers.key());
}

impl Tracker {
    /// Also notes each packet's fingerprint and time, which fills the wait for its bucket.
    #[inline(never)]
    pub(crate) fn look_up<'a, H: Headers<'a>>(&mut self, slots: &mut [Slot<'a, H>]) {
        let (mut earliest_ns, mut latest_ns) = (u64::MAX, 0);
        let recent = self.recent.begin_burst(slots.len());
        for (slot, (print, time_ns)) in slots.iter_mut().zip(recent) {
            slot.guess = self.flow_index.guess(slot.hash as u32);
            match slot.guess {
                Some(id) => self.flows.prefetch(id),
                None => prefetch_for_unknown(slot, &self.keys, &self.trail, &self.paths),
            }
            *print = print_of(slot.hash, &slot.headers.packet(), slot.headers.byte_after_bth());
            *time_ns = slot.time_ns;
            (earliest_ns, latest_ns) = (earliest_ns.min(slot.time_ns), latest_ns.max(slot.time_ns));
        }
        self.recent.seal_burst(latest_ns);
        self.tally.cover((earliest_ns, latest_ns));
    }

    /// Prefetches for the first slots, and says for how many. The others' turn comes during tracking.
    #[inline(never)]
    pub(crate) fn prefetch_first<'a, H: Headers<'a>>(&self, slots: &[Slot<'a, H>]) -> usize {
        // Chains cost a pass of their own, so they are followed only while many packets need that.
        let follows_chains =
            16 * usize::from(self.chained_packets) >= slots.len() && self.flows.len() > CACHED_ENTRIES;
        let first = if follows_chains { slots } else { &slots[..LEAD.min(slots.len())] };
        first.iter().for_each(|slot| self.prefetch_neighbours(slot));
        if follows_chains {
            self.prefetch_chains(slots);
        }
        first.len()
    }

    /// Loads what an entry points to: its path, and the flow that a reply answers.
    #[inline(always)]
    pub(crate) fn prefetch_neighbours<'a, H: Headers<'a>>(&self, slot: &Slot<'a, H>) {
        let Some(id) = slot.guess else { return self.prefetch_for_new_entry(slot) };
        let (entry, packet) = (&self.flows[id], slot.headers.packet());
        self.paths.prefetch(entry.path, slot.headers.hashed_hosts().is_some());
        // A branch on the opcode would be mispredicted once a message.
        self.flows.prefetch(select_unpredictable(packet.opcode.is_reply(), entry.peer, None).unwrap_or(id));
        if entry.peer.is_none() & packet.psn.get().is_multiple_of(BLOCK) {
            cold_path();
            self.trail.prefetch(slot.trail_hash(&self.keys));
        }
    }

    /// A QP's first reply also needs the flows that it may answer.
    #[cold]
    #[inline(never)]
    fn prefetch_for_new_entry<'a, H: Headers<'a>>(&self, slot: &Slot<'a, H>) {
        self.paths.prefetch_pair(&self.keys, slot.headers.key());
        if slot.headers.packet().opcode.is_reply() {
            self.trail.marked(slot.trail_hash(&self.keys)).for_each(|id| self.flows.prefetch_whole(id));
        }
    }

    /// Follows the chains that packets which are not orderly go down: second cache lines, then segments,
    /// gaps and recoveries, then storage commands.
    #[inline(never)]
    fn prefetch_chains<'a, H: Headers<'a>>(&self, slots: &[Slot<'a, H>]) {
        let mut chains = ArrayVec::<_, { Self::BURST }>::new();
        for slot in slots {
            if let Some((entry, flow)) = self.disorderly_flow(slot) {
                let peer = self.flows[entry].peer.unwrap_or(entry);
                [entry, peer].into_iter().for_each(|id| self.flows.prefetch_whole(id));
                self.paths.prefetch(self.paths.reverse(self.flows[entry].path), true);
                chains.push((slot, entry, flow));
            }
        }
        for &(slot, entry, id) in &chains {
            let (packet, flow) = (slot.headers.packet(), &self.flows[id]);
            self.segments.prefetch(flow.queue.list.head);
            if flow.queue.list.len > 1 {
                self.segments.prefetch(flow.queue.list.tail);
            }
            if let Some(recovery) = flow.recovery {
                self.recoveries.prefetch_whole(recovery);
                self.paths.prefetch(flow.path, true);
            }
            match packet.opcode.is_reply() {
                true => self.flows[entry].inbox.prefetch(&self.gaps),
                false => self.prefetch_storage_queue(id, &packet),
            }
        }
        if self.storage.commands.len() == 0 {
            return;
        }
        for &(slot, _, id) in &chains {
            let (packet, head) = (slot.headers.packet(), self.flows[id].queue.list.head);
            match packet.opcode.is_reply() {
                true => self.storage.commands.prefetch(head.and_then(|head| self.segments[head].command)),
                false => self.prefetch_commands(id, &packet),
            }
        }
    }

    /// The packet's entry and the flow that it belongs to, unless it looks orderly.
    #[inline(always)]
    fn disorderly_flow<'a, H: Headers<'a>>(&self, slot: &Slot<'a, H>) -> Option<(Id, Id)> {
        let (packet, entry) = (slot.headers.packet(), slot.guess?);
        let id = if packet.opcode.is_reply() { self.flows[entry].peer? } else { entry };
        let flow = &self.flows[id];
        let is_orderly = match packet.opcode.verb() {
            Verb::Acknowledge => !flow.is(Flags::BUSY) && flow.next.psn() == packet.psn.plus(1),
            _ if flow.next.psn() != packet.psn => false,
            Verb::Write if packet.opcode.is_first() => {
                flow.newest == Newest::None && !flow.is(Flags::FROM_TARGET)
            }
            _ => !packet.opcode.is_first() && flow.newest != Newest::None,
        };
        (!is_orderly).then_some((entry, id))
    }
}
