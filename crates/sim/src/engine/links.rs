//! NICs, queues, marking and pausing. A queue is first in, first out, so the time at which it will be
//! empty is all of its state.

use std::collections::VecDeque;

use rand::Rng;

use super::{At, Event, Packet, Simulation, encode};
use crate::{Effect, Fault, Kind, Label, Op};

/// Preamble, frame check sequence and the gap between frames.
const FRAMING_LEN: usize = 24;
const QUANTUM_BITS: u64 = 512;
/// Switch ports take their MAC addresses from the numbers above this.
const SWITCH_PORTS: u32 = 0x0100_0000;

/// A host's link, both ways.
pub(super) struct HostLink {
    /// CM and CNPs, which go ahead of the round.
    control: VecDeque<Label>,
    /// The endpoints with something to send, served in turn.
    round: VecDeque<At>,
    sending: bool,
    paused_until: u64,
    ip_id: u16,
    inbound_empty_at: u64,
}

impl HostLink {
    pub fn new(ip_id: u16) -> Self {
        let (control, round) = (VecDeque::new(), VecDeque::new());
        Self { control, round, sending: false, paused_until: 0, ip_id, inbound_empty_at: 0 }
    }
}

fn duration_ns(packet: &Packet, gbps: u32) -> u64 {
    ((packet.headers.wire_len() + FRAMING_LEN) as u64 * 8).div_ceil(gbps.into())
}

impl Simulation {
    fn link(&mut self, At(connection, end): At) -> &mut HostLink {
        let host = self.fabric.connections[connection].host(end);
        let link = &mut self.links[host as usize];
        if !std::mem::replace(&mut link.sending, true) {
            self.agenda.add(self.agenda.now(), Event::NicFree(host));
        }
        link
    }

    pub(super) fn send_control(&mut self, at: At, kind: Kind) {
        self.link(at).control.push_back(Label { connection: at.0, from: at.1, kind });
    }

    pub(super) fn join_round(&mut self, at: At) {
        self.endpoint(at).queued = true;
        self.link(at).round.push_back(at);
    }

    fn next_label(&mut self, host: usize) -> Option<Label> {
        if let Some(label) = self.links[host].control.pop_front() {
            return Some(label);
        }
        let now = self.agenda.now();
        loop {
            let at = self.links[host].round.pop_front()?;
            self.endpoint(at).queued = false;
            match self.endpoint(at).send(now) {
                Some(kind) => return Some(Label { connection: at.0, from: at.1, kind }),
                None => self.settle(at),
            }
        }
    }

    pub(super) fn transmit(&mut self, host: u32) {
        let (now, index) = (self.agenda.now(), host as usize);
        if now < self.links[index].paused_until {
            return self.agenda.add(self.links[index].paused_until, Event::NicFree(host));
        }
        let Some(label) = self.next_label(index) else {
            self.links[index].sending = false;
            return;
        };
        let mut headers = encode::headers(&label, &self.sessions[label.connection].identities, &self.fabric);
        self.links[index].ip_id = self.links[index].ip_id.wrapping_add(1);
        headers.ip_id = self.links[index].ip_id;
        if self.fabric.connections[label.connection].rules.sprays {
            headers.udp_port = self.rng.random::<u16>() | 0xc000;
        }
        for fault in self.fabric.faults_on([host], now).filter(|_| !matches!(label.kind, Kind::Cnp)) {
            if let Effect::Class(class) = fault.effect {
                headers.traffic_class = class;
            }
        }
        let packet = Box::new(Packet { headers, label, stretches: 0 });
        let connection = &self.fabric.connections[label.connection];
        let peer = if connection.active == host { connection.passive } else { connection.active };
        let limit = |fault: &Fault| match fault.effect {
            Effect::Throttle(gbps) if fault.host.is_none_or(|hit| hit == host) => Some(gbps),
            Effect::Backpressure(gbps) if fault.host == Some(peer) => Some(gbps),
            _ => None,
        };
        let gbps = self
            .fabric
            .faults_on([host, peer], now)
            .filter_map(limit)
            .fold(self.fabric.network.link_gbps, u32::min);
        let (duration, at) = (duration_ns(&packet, gbps), At(label.connection, label.from));
        if matches!(label.kind, Kind::Request { .. } | Kind::Response { .. }) {
            self.endpoint(at).pace.on_send(duration, now);
        }
        self.settle(at);
        self.agenda.add(now + duration, Event::NicFree(host));
        self.cross(label.from, &packet);
        self.launch(packet, now + duration);
    }

    fn launch(&mut self, packet: Box<Packet>, left_at: u64) {
        let (network, headers) = (&self.fabric.network, &packet.headers);
        let (mut delay, mut lost) = (0, false);
        for fault in self.fabric.faults_on([headers.src, headers.dst], self.agenda.now()) {
            match fault.effect {
                Effect::Loss(share) => lost |= self.rng.random_bool(share),
                Effect::PathLoss { path, share } if path == network.path_of(headers.udp_port) => {
                    lost |= self.rng.random_bool(share);
                }
                Effect::Delay(extra) => delay += extra,
                Effect::Mtu(largest) => lost |= headers.payload_len > largest,
                _ => {}
            }
        }
        if !matches!(packet.label.kind, Kind::Cm(_)) {
            if lost {
                return self.count_loss(&packet);
            }
            if network.reordering > 0.0 && self.rng.random_bool(network.reordering) {
                delay += self.rng.random_range(0..=network.detour_ns);
            }
        }
        self.travel(packet, left_at + delay);
    }

    pub(super) fn count_loss(&mut self, Packet { label, .. }: &Packet) {
        self.endpoint(At(label.connection, label.from)).requester.counts.lost_packets += 1;
    }

    pub(super) fn reach_path(&mut self, mut packet: Box<Packet>) {
        let network = &self.fabric.network;
        let path = network.path_of(packet.headers.udp_port) as usize;
        if let Some(out_at) =
            self.enqueue(&mut packet, self.paths[path], network.path_gbps.unwrap_or(network.link_gbps))
        {
            self.paths[path] = out_at;
            self.agenda.add(out_at, Event::ReachLink(packet));
        }
    }

    pub(super) fn reach_link(&mut self, mut packet: Box<Packet>) {
        let (host, now) = (packet.headers.dst as usize, self.agenda.now());
        let begins_write = matches!(packet.label.kind, Kind::Request { message, psn, .. } if message.op == Op::Write && psn == message.first_psn);
        for fault in self.fabric.faults_on([packet.headers.dst], now).filter(|_| begins_write) {
            if let Effect::Stall { share, ns } = fault.effect
                && self.rng.random_bool(share)
            {
                self.links[host].inbound_empty_at = self.links[host].inbound_empty_at.max(now + ns);
            }
        }
        if let Some(out_at) =
            self.enqueue(&mut packet, self.links[host].inbound_empty_at, self.fabric.network.link_gbps)
        {
            self.links[host].inbound_empty_at = out_at;
            self.agenda.add(out_at, Event::ReachHost(packet));
        }
    }

    /// When the packet leaves the queue, or `None` if it does not fit.
    pub(super) fn enqueue(&mut self, packet: &mut Packet, empty_at: u64, gbps: u32) -> Option<u64> {
        let (network, now) = (&self.fabric.network, self.agenda.now());
        let backlog = empty_at.saturating_sub(now) * u64::from(gbps) / 8;
        if let Some(ecn) = &network.ecn_bytes
            && backlog > ecn.start
            && matches!(packet.label.kind, Kind::Request { .. } | Kind::Response { .. })
            && backlog > self.rng.random_range(ecn.start..=ecn.end)
        {
            packet.headers.traffic_class |= 3;
        }
        match network.pfc_bytes {
            Some(limit) if backlog > limit && self.links[packet.headers.src as usize].paused_until <= now => {
                let drain_ns = (backlog - limit / 2) * 8 / u64::from(gbps);
                let host = packet.headers.src;
                self.links[host as usize].paused_until =
                    now + self.pause(host, SWITCH_PORTS + host, drain_ns);
            }
            None if backlog > network.buffer_bytes && !matches!(packet.label.kind, Kind::Cm(_)) => {
                self.count_loss(packet);
                return None;
            }
            _ => {}
        }
        Some(empty_at.max(now) + duration_ns(packet, gbps))
    }

    /// Sends a pause frame over the link of `host`, and gives the time that it could ask for.
    fn pause(&mut self, host: u32, sender: u32, wanted_ns: u64) -> u64 {
        let gbps = u64::from(self.fabric.network.link_gbps);
        let quanta = u16::try_from(wanted_ns.saturating_mul(gbps) / QUANTUM_BITS).unwrap_or(u16::MAX).max(1);
        self.cross_pause(host, sender, quanta);
        (u64::from(quanta) * QUANTUM_BITS).div_ceil(gbps)
    }

    pub(super) fn storm(&mut self, index: usize) {
        let (fault, now) = (&self.fabric.faults[index], self.agenda.now());
        let (Effect::PauseStorm(share), Some(host)) = (fault.effect, fault.host) else { return };
        let running = |session: &super::Session| {
            !session.closing && session.endpoints.iter().all(|endpoint| !endpoint.requester.counts.failed)
        };
        if now >= fault.during.end || !self.sessions.iter().any(running) {
            return;
        }
        let paused_ns = self.pause(host, host, u64::MAX);
        let link = &mut self.links[host as usize];
        link.inbound_empty_at = link.inbound_empty_at.max(now) + paused_ns;
        self.agenda.add(now + (paused_ns as f64 / share) as u64, Event::Storm(index));
    }
}
