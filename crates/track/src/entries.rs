//! Finding, adding, restarting and removing the entries of the flow table.

use rocetap_wire::Qpn;

use crate::arrival::Arrival;
use crate::flow::{Flags, Flow};
use crate::path::PathId;
use crate::settle::Ending;
use crate::table::Id;
use crate::{Sink, Tracker};

impl Tracker {
    fn flow_hash(&self, path: PathId, qpn: Qpn) -> u32 {
        self.keys.flow(self.paths[path].key, qpn) as u32
    }

    /// The entry that a packet is addressed to. `None` if the packet has been counted as not tracked.
    #[inline(always)]
    pub(crate) fn entry_for(&mut self, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Option<Id> {
        if let Some(id) = arrival.guess {
            let entry = &self.flows[id];
            if entry.qpn == arrival.packet.qpn
                && entry.epoch == self.epoch
                && self.paths[entry.path].joins(arrival.key, &arrival.packet.hosts)
            {
                return Some(id);
            }
        }
        self.entry_the_long_way(arrival, sink)
    }

    #[inline(never)]
    fn entry_the_long_way(&mut self, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Option<Id> {
        // Even if the packet is now ignored, its flow must learn that it is missing packets.
        if let Some(id) = arrival.guess.filter(|&id| self.flows[id].epoch.watch != self.epoch.watch) {
            self.catch_up(id, sink);
        }
        let path = self.path_for(arrival)?;
        let id =
            self.find_or_add_by_hash(arrival.hash as u32, path, arrival.packet.qpn, arrival.time_ns, sink);
        if id.is_none() {
            self.tally.frames.untracked_packets += 1;
            self.count_packet(path, arrival, 0);
        }
        id
    }

    /// The path that a packet takes. `None` if the packet has been counted as not tracked.
    #[inline(never)]
    pub(crate) fn path_for(&mut self, arrival: &Arrival<'_>) -> Option<PathId> {
        let hosts = &arrival.packet.hosts;
        if self.watch.ignore_others && !self.watch.matches_hosts(hosts) {
            self.tally.frames.ignored_packets += 1;
            return None;
        }
        let path = self.paths.find_or_add(&self.keys, arrival.key, hosts);
        if path.is_none() {
            self.tally.frames.untracked_packets += 1;
            self.tally.packets.roce_packets += 1;
        }
        path
    }

    fn find_by_hash(&self, hash: u32, path: PathId, qpn: Qpn) -> Option<Id> {
        self.flow_index.find(hash, |id| (self.flows[id].path, self.flows[id].qpn) == (path, qpn))
    }

    pub(crate) fn find(&self, path: PathId, qpn: Qpn) -> Option<Id> {
        self.find_by_hash(self.flow_hash(path, qpn), path, qpn)
    }

    #[inline(never)]
    pub(crate) fn find_or_add(
        &mut self,
        path: PathId,
        qpn: Qpn,
        time_ns: u64,
        sink: &mut impl Sink,
    ) -> Option<Id> {
        let hash = self.flow_hash(path, qpn);
        self.find_or_add_by_hash(hash, path, qpn, time_ns, sink)
    }

    fn find_or_add_by_hash(
        &mut self,
        hash: u32,
        path: PathId,
        qpn: Qpn,
        time_ns: u64,
        sink: &mut impl Sink,
    ) -> Option<Id> {
        if let Some(id) = self.find_by_hash(hash, path, qpn) {
            self.catch_up(id, sink);
            return Some(id);
        }
        let id = self
            .flow_index
            .insert_with(hash, || self.flows.insert(Flow::new(path, qpn, self.epoch, time_ns)))?;
        self.paths[path].flows += 1;
        Some(id)
    }

    /// Tells an entry and its peer of an interruption or a new watch list that they have not heard of.
    pub(crate) fn catch_up(&mut self, id: Id, sink: &mut impl Sink) {
        for id in [Some(id), self.flows[id].peer].into_iter().flatten() {
            let epoch = std::mem::replace(&mut self.flows[id].epoch, self.epoch);
            if epoch.watch != self.epoch.watch {
                self.apply_watch(id);
            }
            let ignored = || {
                self.watch.ignore_others && !self.watch.matches_hosts(&self.paths[self.flows[id].path].hosts)
            };
            if epoch != self.epoch && ignored() {
                // Left behind, so that its packets keep missing the fast path and are ignored.
                self.flows[id].epoch.slice = self.epoch.slice.wrapping_sub(1);
                self.stop(id, Ending::Interrupted, sink);
            } else if epoch.slice != self.epoch.slice {
                self.stop(id, Ending::Interrupted, sink);
            }
        }
    }

    /// Settles all that an entry holds. Its pairing stays, and its next request starts it afresh.
    pub(crate) fn stop(&mut self, id: Id, ending: Ending, sink: &mut impl Sink) {
        self.drop_backlog(id);
        if self.flows[id].is(Flags::STARTED) {
            self.settle_all(id, ending, sink);
            self.end_recovery(id, sink);
            self.end_commands(id, ending, sink);
            self.unpaired_flows -= u64::from(self.flows[id].is_seeking());
        }
        let flow = &mut self.flows[id];
        flow.flags &= Flags::IN_USE
            | Flags::CONFIRMED
            | Flags::PAIRED_BY_CM
            | Flags::WATCHED
            | Flags::FROM_TARGET
            | Flags::CLOSED;
        flow.replies = 0;
        let answered_at = flow.peer.unwrap_or(id);
        // At the end of the input this would be a cache miss per flow, mostly for nothing.
        if ending != Ending::Finished || self.gaps.len() > 0 {
            self.flows[answered_at].inbox.forget_responses(&mut self.gaps);
        }
    }

    /// Ends the connection that an entry was part of, so that its QPN can serve another.
    pub(crate) fn disconnect(&mut self, id: Id, sink: &mut impl Sink) {
        let peer = self.flows[id].peer;
        let ends = [Some(id), peer.filter(|&peer| peer != id)].into_iter().flatten();
        for id in ends.clone() {
            self.stop(id, Ending::Disconnected, sink);
        }
        self.unpair(id, sink);
        for id in ends {
            self.forget_storage(id);
            let flow = &mut self.flows[id];
            (flow.flags, flow.mtu_log2) = (Flags::IN_USE, 0);
        }
    }

    /// Removes an entry that has been disconnected.
    pub(crate) fn remove(&mut self, id: Id) {
        let flow = &mut self.flows[id];
        flow.flags = Flags::empty();
        let (path, qpn) = (flow.path, flow.qpn);
        self.flow_index.remove(self.flow_hash(path, qpn), id);
        self.paths[path].flows -= 1;
        self.flows.release(id);
    }
}
