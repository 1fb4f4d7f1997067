//! The life of a connection: its entries are added, paired, restarted and removed here and nowhere else.

mod datagrams;
mod handshakes;
mod jumps;
mod reuse;

use rocetap_wire::Qpn;

pub use self::datagrams::{count_cnp, track_datagram};
pub use self::handshakes::Handshakes;
use crate::arrival::Arrival;
use crate::context::Context;
use crate::pairing::{self, Attempt, Confidence, Found, Pairing};
use crate::rc::Rc;
use crate::table::{Flags, HostPairId, Id};
use crate::{Sink, watch};

/// The idle time of a closed connection, and of any once the table is nearly full.
pub const SHORT_IDLE_NS: u64 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The input ended.
    Finished,
    /// The tap stopped looking for a while.
    Interrupted,
    Disconnected,
}

/// The parts that hold something of a connection.
pub struct Connections<'t> {
    cx: &'t mut Context,
    rc: &'t mut Rc,
    pairing: &'t mut Pairing,
}

impl<'t> Connections<'t> {
    #[inline(always)]
    pub fn new(cx: &'t mut Context, rc: &'t mut Rc, pairing: &'t mut Pairing) -> Self {
        Self { cx, rc, pairing }
    }

    /// The entry that a packet is addressed to. `None` if the packet has been counted as not tracked.
    #[inline(never)]
    pub fn entry_for(&mut self, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Option<Id> {
        // Even if the packet is now ignored, its flow must learn that it is missing packets.
        if let Some(id) =
            arrival.guess.filter(|&id| self.cx.flows[id].epoch.watch != self.cx.flows.epoch.watch)
        {
            self.catch_up(id, sink);
        }
        let host_pair = self.cx.host_pair_for(arrival)?;
        let id = self.find_or_add(arrival.hash as u32, host_pair, arrival.packet.qpn(), sink);
        if id.is_none() {
            self.cx.tally.frames.untracked_packets += 1;
            self.cx.count_packet(host_pair, arrival, 0);
        }
        id
    }

    #[inline]
    fn find_or_add(
        &mut self,
        hash: u32,
        host_pair: HostPairId,
        qpn: Qpn,
        sink: &mut impl Sink,
    ) -> Option<Id> {
        if let Some(id) = self.cx.flows.find(hash, host_pair, qpn) {
            self.catch_up(id, sink);
            return Some(id);
        }
        let id = self.cx.flows.add(hash, host_pair, qpn, self.cx.now_ns)?;
        self.cx.host_pairs[host_pair].flows += 1;
        Some(id)
    }

    /// An entry and its peer.
    fn ends(&self, id: Id) -> impl Iterator<Item = Id> + Clone + use<> {
        [Some(id), self.cx.flows[id].peer.filter(|&peer| peer != id)].into_iter().flatten()
    }

    /// Tells an entry and its peer of an interruption or a new watch list that they have not heard of.
    pub fn catch_up(&mut self, id: Id, sink: &mut impl Sink) {
        let now = self.cx.flows.epoch;
        for id in self.ends(id) {
            let epoch = std::mem::replace(&mut self.cx.flows[id].epoch, now);
            if epoch == now {
                continue;
            }
            if epoch.watch != now.watch {
                watch::apply(self.cx, id);
            }
            let (list, hosts) = (&self.cx.watch, &self.cx.host_pairs[self.cx.flows[id].host_pair].hosts);
            if list.ignore_others && !list.matches_hosts(hosts) {
                // Left behind, so that its packets keep missing the fast path and are ignored.
                self.cx.flows[id].epoch.slice = now.slice.wrapping_sub(1);
                self.stop(id, Ending::Interrupted, sink);
            } else if epoch.slice != now.slice {
                self.stop(id, Ending::Interrupted, sink);
            }
        }
    }

    pub fn pair(&mut self, one: Id, other: Id, sink: &mut impl Sink) {
        if self.cx.flows[other].epoch != self.cx.flows.epoch || self.cx.flows[other].peer.is_some() {
            self.catch_up(other, sink);
        }
        self.pairing.pair(self.cx, self.rc, one, other, sink);
    }

    #[inline(never)]
    pub fn pair_by_psn(&mut self, found: &Found, sink: &mut impl Sink) {
        let confidence = self.pairing.accept(self.cx, found);
        self.pair(found.entry, found.flow, sink);
        if confidence != Confidence::Sure {
            (self.cx.flows[found.entry].confidence, self.cx.flows[found.flow].confidence) =
                (confidence, confidence);
        }
    }

    pub fn pair_from_backlog(&mut self, entry: Id, attempt: Attempt, sink: &mut impl Sink) {
        if let Some(found) = self.pairing.search_backlog(self.cx, self.rc, entry, attempt) {
            self.pair_by_psn(&found, sink);
        }
    }

    /// NCCL's data goes where its clear-to-sends say, which settles a pairing that PSNs leave open or get wrong.
    #[inline(always)]
    pub fn pair_by_buffer(&mut self, id: Id, sink: &mut impl Sink) {
        if self.rc.nccl().is_in_use() {
            self.pair_partners(id, sink);
        }
    }

    #[inline(never)]
    fn pair_partners(&mut self, id: Id, sink: &mut impl Sink) {
        let is_open = |id: Id| self.cx.flows[id].peer.is_none() || self.cx.flows[id].pairing_is_provisional();
        let Some([one, other]) =
            Some(id).filter(|&id| is_open(id)).and_then(|id| self.rc.nccl().partners(self.cx, id))
        else {
            return;
        };
        if self.cx.flows[one].peer == Some(other) {
            return [one, other].into_iter().for_each(|id| self.cx.flows[id].confirm_pairing());
        }
        if is_open(one) && is_open(other) {
            [one, other].into_iter().for_each(|id| pairing::refute(self.cx, self.rc, id, sink));
            self.pair(one, other, sink);
        }
    }

    /// Settles all that an entry holds. Its pairing stays, and its next request starts it afresh.
    pub fn stop(&mut self, id: Id, ending: Ending, sink: &mut impl Sink) {
        self.age_jump(id, true, sink);
        self.pairing.drop_backlog(self.cx, id);
        self.rc.stop(self.cx, id, ending, sink);
        self.cx.flows.update(id, |flow| {
            flow.flags &= Flags::IN_USE
                | Flags::CONFIRMED
                | Flags::PAIRED_BY_CM
                | Flags::WATCHED
                | Flags::DISCONNECTED
                | Flags::SERVES_ULP
                | Flags::PATIENCE;
            flow.replies = 0;
        });
    }

    /// Ends the connection that an entry was part of, so that its QPN can serve another.
    pub fn disconnect(&mut self, id: Id, sink: &mut impl Sink) {
        let ends = self.ends(id);
        for id in ends.clone() {
            self.stop(id, Ending::Disconnected, sink);
        }
        pairing::unpair(self.cx, self.rc, id, sink);
        for id in ends {
            let flow = &mut self.cx.flows[id];
            self.rc.ulp_mut().forget(flow);
            (flow.flags, flow.mtu_log2) = (Flags::IN_USE, 0);
        }
    }

    #[inline]
    pub fn evict_if_idle(&mut self, id: Id, sink: &mut impl Sink) {
        if self.is_idle(id) && self.cx.flows[id].peer.is_none_or(|peer| self.is_idle(peer)) {
            self.evict(id, sink);
        }
    }

    fn evict(&mut self, id: Id, sink: &mut impl Sink) {
        let ends = self.ends(id);
        self.disconnect(id, sink);
        for id in ends {
            let (host_pair, qpn) = (self.cx.flows[id].host_pair, self.cx.flows[id].qpn);
            self.cx.flows.remove(self.cx.flow_hash(host_pair, qpn), id);
            self.cx.host_pairs[host_pair].flows -= 1;
        }
        self.cx.tally.frames.evicted_flows += 1;
    }

    #[inline]
    fn is_idle(&self, id: Id) -> bool {
        let (flow, table, idle_ns) = (&self.cx.flows[id], self.cx.flows.slab(), self.cx.settings.idle_ns);
        let quiet_ns = self.cx.now_ns.saturating_sub(flow.last_ns);
        if quiet_ns <= SHORT_IDLE_NS.min(idle_ns) {
            return false;
        }
        let waits = flow.has_open_messages() || self.rc.ulp().has_commands(flow);
        let nearly_full = table.len() > table.capacity() / 8 * 7;
        let has_expired = || quiet_ns > idle_ns && !self.rc.nccl().waits(id, self.cx.now_ns);
        flow.is(Flags::DISCONNECTED) || (!waits && (nearly_full || has_expired()))
    }
}
