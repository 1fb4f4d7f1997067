//! Picks, from the packets of watched flows, those around a NAK, a retry, or a slow message or I/O.

use std::collections::{BTreeMap, VecDeque};

use rocetap_track::{HostPair, Incident, Io, Message, PacketKind, Psn, Qpn, TracedPacket};

use super::slow::Usual;

/// A NAK comes a round trip after the loss, so more is kept before it than after.
const PACKETS_BEFORE: usize = 128;
const PACKETS_AFTER: u32 = 64;
/// Between this many flows and twice as many are remembered.
const FLOWS: usize = 512;
const SIBLINGS: usize = 15;

pub(super) struct Packet {
    pub point: usize,
    pub traced: TracedPacket,
    pub headers: Box<[u8]>,
}

/// A packet to record.
pub(super) struct Pick {
    pub packet: Packet,
    /// What it is, if it is why the others are recorded.
    pub reason: Option<&'static str>,
    /// The packet of its flow before it was not recorded, or is not known to have been.
    pub follows_gap: bool,
}

type Key = (usize, HostPair, Qpn);

#[derive(Default)]
pub(super) struct Excerpts {
    recent: BTreeMap<Key, Flow>,
    /// Forgotten when `recent` next fills.
    older: BTreeMap<Key, Flow>,
    pub evicted_flows: u64,
}

#[derive(Default)]
struct Flow {
    held: VecDeque<Packet>,
    still_wanted: u32,
    /// Nothing has been left out since its last pick.
    is_unbroken: bool,
    /// While the requester is sending again, the PSN that it has reached.
    resending: Option<Psn>,
    latest_ns: u64,
    /// An incident that came before its packet.
    due_ns: Option<u64>,
    usual: Usual,
}

impl Excerpts {
    /// Most reasons show in the packets alone; [`Excerpts::incident`] gives the rest.
    pub fn packet(&mut self, packet: Packet, picks: &mut Vec<Pick>) {
        let TracedPacket { hosts, qpn, psn, time_ns, kind, .. } = packet.traced;
        let flow = self.flow((packet.point, hosts, qpn));
        let due = flow.due_ns.take_if(|due_ns| *due_ns <= time_ns).is_some();
        let goes_back = flow.resending.is_none_or(|reached| psn.since(reached) <= 0);
        let reason = match kind {
            PacketKind::Nak(_) => Some("NAK"),
            PacketKind::Retransmission if goes_back => Some("retry"),
            _ => due.then_some("retry"),
        };
        match kind {
            PacketKind::Retransmission => flow.resending = Some(psn),
            PacketKind::Data => flow.resending = None,
            _ => {}
        }
        flow.latest_ns = time_ns;
        if reason.is_some() {
            flow.release(picks);
        }
        let point = packet.point;
        if flow.still_wanted > 0 {
            flow.still_wanted -= u32::from(reason.is_none());
            flow.pick(packet, reason, picks);
        } else {
            if flow.held.len() == PACKETS_BEFORE {
                flow.held.pop_front();
                flow.is_unbroken = false;
            }
            flow.held.push_back(packet);
        }
        if reason.is_some() {
            self.release_siblings((point, hosts, qpn), picks);
        }
    }

    /// Only the pair's sound QPs can show that a loss keeps to some of its paths.
    fn release_siblings(&mut self, (point, hosts, qpn): Key, picks: &mut Vec<Pick>) {
        let siblings =
            self.recent.range_mut((point, hosts, Qpn::new(0))..=(point, hosts, Qpn::new(u32::MAX)));
        for (_, flow) in siblings.filter(|(key, _)| key.2 != qpn).take(SIBLINGS) {
            flow.release(picks);
        }
    }

    /// Covers a retry that the tap sees for the first time, because the original was lost upstream.
    pub fn incident(&mut self, point: usize, incident: &Incident, picks: &mut Vec<Pick>) {
        let Some(qpn) = incident.qpn else { return };
        let flow = self.flow((point, incident.hosts, qpn));
        if incident.time_ns > flow.latest_ns {
            flow.due_ns.get_or_insert(incident.time_ns);
        } else if flow.held.front().is_some_and(|first| first.traced.time_ns <= incident.time_ns) {
            flow.release(picks);
        }
    }

    /// It is timed from its first packet to its ACK.
    pub fn message(&mut self, point: usize, message: &Message, picks: &mut Vec<Pick>) {
        let Message { hosts, qpn, op, bytes, start_ns, fct_ns, ack_latency_ns, .. } = *message;
        let took_ns = fct_ns.into_iter().chain(ack_latency_ns).reduce(u64::saturating_add);
        let flow = self.flow((point, hosts, qpn));
        if took_ns.is_some_and(|ns| flow.usual.is_slow(("message", op.name()), bytes, start_ns, ns)) {
            flow.release_since(start_ns, "slow message", picks);
        }
    }

    /// Its data and its completion come back on a QP that is not known here, so the target's are all saved.
    pub fn io(&mut self, point: usize, io: &Io, picks: &mut Vec<Pick>) {
        let flow = self.flow((point, io.key.hosts, io.qpn));
        if io
            .iol_ns
            .is_some_and(|ns| flow.usual.is_slow(("I/O", io.key.op.name()), io.bytes, io.start_ns, ns))
        {
            flow.release_since(io.start_ns, "slow I/O", picks);
            self.release_siblings((point, io.key.hosts.reversed(), Qpn::default()), picks);
        }
    }

    /// The flow's next pick then follows a gap.
    pub fn note_lost(&mut self, Packet { point, traced, .. }: &Packet) {
        let key = (*point, traced.hosts, traced.qpn);
        if let Some(flow) = self.recent.get_mut(&key).or(self.older.get_mut(&key)) {
            flow.is_unbroken = false;
        }
    }

    fn flow(&mut self, key: Key) -> &mut Flow {
        let known = self.older.remove(&key);
        if self.recent.len() == FLOWS && !self.recent.contains_key(&key) {
            self.evicted_flows += self.older.len() as u64;
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.entry(key).or_insert_with(|| known.unwrap_or_default())
    }
}

impl Flow {
    /// Gives the reason to its first packet from that time on.
    fn release_since(&mut self, start_ns: u64, reason: &'static str, picks: &mut Vec<Pick>) {
        let earlier = picks.len();
        self.release(picks);
        let first = picks[earlier..].iter_mut().find(|pick| pick.packet.traced.time_ns >= start_ns);
        first.into_iter().for_each(|pick| pick.reason = Some(reason));
    }

    fn release(&mut self, picks: &mut Vec<Pick>) {
        while let Some(packet) = self.held.pop_front() {
            self.pick(packet, None, picks);
        }
        self.still_wanted = PACKETS_AFTER;
    }

    fn pick(&mut self, packet: Packet, reason: Option<&'static str>, picks: &mut Vec<Pick>) {
        picks.push(Pick { packet, reason, follows_gap: !std::mem::replace(&mut self.is_unbroken, true) });
    }
}
