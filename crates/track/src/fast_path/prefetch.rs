//! Loads what a burst's entries point to, before it is needed.
//!
//! No prefetch changes a measurement: one that is missed or wasted only costs time.

use std::hint::select_unpredictable;

use arrayvec::ArrayVec;
use rocetap_wire::Opcode;

use crate::Tracker;
use crate::arrival::Arrival;
use crate::context::Context;
use crate::pairing::Pairing;
use crate::rc::Rc;
use crate::table::Id;

/// All that so many entries point to stays in the cache by itself.
const CACHED_ENTRIES: usize = 1024;
/// Chains cost passes of their own, so they are followed only while one packet in this many goes down one.
const WORTH_ONE_IN: usize = 16;

/// By opcode: all ones for a reply.
static REPLY_MASKS: [u32; 256] = {
    let (mut masks, mut opcode) = ([0; 256], 0);
    while opcode < masks.len() {
        masks[opcode] = if Opcode(opcode as u8).is_reply() { u32::MAX } else { 0 };
        opcode += 1;
    }
    masks
};

#[derive(Default)]
pub struct Prefetcher {
    /// Of the last burst: those that needed more of a known flow than its first cache line.
    deep_packets: usize,
}

impl Prefetcher {
    #[inline(always)]
    pub fn note_depth(&mut self, is_deep: bool) {
        self.deep_packets += usize::from(is_deep);
    }

    #[inline(always)]
    pub fn follow_chains_if_worth_it(&mut self, cx: &Context, rc: &Rc, burst: &[Arrival<'_>]) {
        let deep_packets = std::mem::take(&mut self.deep_packets);
        if WORTH_ONE_IN * deep_packets >= burst.len() && cx.flows.slab().len() > CACHED_ENTRIES {
            follow_chains(cx, rc, burst);
        }
    }
}

#[cold]
#[inline(never)]
pub fn indexes_for_new_entry(cx: &Context, pairing: &Pairing, arrival: &Arrival<'_>) {
    pairing.prefetch_index(cx, arrival);
    cx.host_pairs.prefetch_index(&cx.keys, arrival.key);
}

/// A QP's first reply also needs the flows that it may answer.
#[cold]
#[inline(never)]
fn for_new_entry(cx: &Context, pairing: &Pairing, arrival: &Arrival<'_>) {
    cx.host_pairs.prefetch_pair(&cx.keys, arrival.key);
    if arrival.packet.opcode().is_reply() {
        pairing.prefetch_candidates(cx, arrival);
    }
}

/// Loads what an entry points to: its host pair, and the flow that a reply answers.
#[inline(always)]
pub fn neighbours(cx: &Context, pairing: &Pairing, arrival: &Arrival<'_>) {
    let Some(entry) = cx.flows.slab().get(arrival.guess) else { return for_new_entry(cx, pairing, arrival) };
    cx.host_pairs.prefetch(entry.host_pair, arrival.key.is_hashed());
    // A branch on the opcode would be mispredicted once a message.
    let answered = entry.peer.map_or(0, Id::bits) & REPLY_MASKS[usize::from(arrival.packet.opcode().0)];
    cx.flows.slab().prefetch_if_some(Id::from_bits(answered));
    if entry.needs_indexing(arrival.packet.psn()) {
        pairing.prefetch_index(cx, arrival);
    }
}

/// Second cache lines, then segments, recoveries and sessions, then commands.
#[inline(never)]
fn follow_chains(cx: &Context, rc: &Rc, burst: &[Arrival<'_>]) {
    let (flows, mut chains) = (cx.flows.slab(), ArrayVec::<_, { Tracker::BURST }>::new());
    for arrival in burst {
        let packet = &arrival.packet;
        if let (Some(id), Some(entry)) = (arrival.guess, flows.get(arrival.guess))
            && !entry.is_continued_by(packet)
        {
            let peer = entry.peer.unwrap_or(id);
            flows.prefetch_whole(id);
            flows.prefetch_whole(peer);
            cx.host_pairs.prefetch(entry.host_pair.other_side(), false);
            chains.push((packet, select_unpredictable(packet.opcode().is_reply(), peer, id)));
        }
    }
    let follows_commands = rc.ulp().pool_use().0 > 0;
    for &(packet, id) in &chains {
        rc.prefetch(cx, &flows[id], packet.opcode().is_reply());
        if follows_commands && !packet.opcode().is_reply() {
            rc.ulp().prefetch_session(&cx.flows, id);
        }
    }
    for &(packet, id) in chains.iter().filter(|_| follows_commands) {
        match packet.opcode().is_reply() {
            true => rc.ulp().prefetch_command(rc.oldest_command(&flows[id])),
            false if packet.opcode().is_first() => rc.ulp().prefetch_commands(cx, id, packet),
            false => {}
        }
    }
}
