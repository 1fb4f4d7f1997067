//! Tells a mirror's second copy of a packet from a sender's repeat.

use rocetap_wire::{Syndrome, Verb};

use crate::Tracker;
use crate::arrival::Arrival;
use crate::duplicates::fingerprint;
use crate::flow::Flags;
use crate::path::PathId;
use crate::table::Id;

/// What a path has shown of being doubled by the mirror.
#[derive(Clone, Copy, Default)]
pub struct Doubling {
    is_known: bool,
}

impl Tracker {
    /// Whether the packet is a mirror's second copy. Without an IPv4 identification a real repeat looks the
    /// same, so where a sender `may_repeat`, the path must be known to be doubled.
    pub(crate) fn is_copy(&self, path: PathId, arrival: &Arrival<'_>, may_repeat: bool) -> bool {
        (arrival.packet.ip_id != 0
            || !may_repeat
            || [path, self.paths.reverse(path)].iter().any(|&path| self.paths[path].doubling.is_known))
            && self.recent.holds(fingerprint(arrival.hash, &arrival.packet), arrival.time_ns)
    }

    #[cold]
    pub(crate) fn count_duplicate(&mut self, path: PathId) {
        let path = &mut self.paths[path];
        path.doubling.is_known = true;
        path.rare.duplicates = path.rare.duplicates.saturating_add(1);
        self.tally.packets.duplicate_packets += 1;
    }

    pub(crate) fn is_reply_copy(&self, entry: Id, arrival: &Arrival<'_>) -> bool {
        let (entry, packet) = (&self.flows[entry], &arrival.packet);
        let flow = entry.peer.map(|id| &self.flows[id]).filter(|flow| flow.is(Flags::STARTED));
        let advances = match packet.opcode.verb() {
            Verb::ReadResponse => entry.inbox.is_ahead(packet.psn),
            _ if packet.syndrome() != Syndrome::Ack => false,
            _ => {
                flow.map_or(entry.inbox.backlog.len == 0, |flow| flow.acked.nearest(packet.psn) >= flow.acked)
            }
        };
        let is_ack = packet.opcode.verb() == Verb::Acknowledge && packet.syndrome() == Syndrome::Ack;
        let may_repeat = is_ack || flow.is_some_and(|flow| flow.recovery.is_some());
        !advances && self.is_copy(entry.path, arrival, may_repeat)
    }
}
