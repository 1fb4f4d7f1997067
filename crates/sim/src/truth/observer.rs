//! Keeps the truth of one tap.

use std::collections::BTreeMap;

use rocetap_wire::{Opcode, Verb};

use super::flow::{Flow, Novelty};
use super::io::Ios;
use super::retries::Shown;
use super::{Ambiguities, Counts, MessageTruth, Outcome, PairTruth, RetryTruth, TapTruth};
use crate::engine::Packet;
use crate::{Cause, Cm, End, Fabric, Kind, Label, Tap, Transport, host_address};

/// The counts of each ordered pair of hosts, and their sum.
#[derive(Default)]
struct CountsByPair {
    totals: Counts,
    pairs: BTreeMap<(u32, u32), Counts>,
}

impl CountsByPair {
    fn add(&mut self, pair: (u32, u32), change: impl Fn(&mut Counts)) {
        change(&mut self.totals);
        change(self.pairs.entry(pair).or_default());
    }
}

/// The two flows of a connection, by the end that is their requester.
struct Flows {
    hosts: [u32; 2],
    transport: Transport,
    sees_replies: bool,
    by_requester: [Flow; 2],
}

pub(crate) struct Observer {
    truth: TapTruth,
    ipv6: bool,
    keep_records: bool,
    follow_flows: bool,
    counts_by_pair: CountsByPair,
    connections: Vec<Flows>,
    ios: Ios,
}

impl Observer {
    pub fn new(fabric: &Fabric, tap: &Tap) -> Self {
        let followed = if fabric.follow_flows { &fabric.connections[..] } else { &[] };
        let connections = followed.iter().enumerate().map(|(index, connection)| Flows {
            hosts: [connection.active, connection.passive],
            transport: connection.rules.transport,
            sees_replies: tap.directions(fabric, index) == [true; 2],
            by_requester: End::BOTH.map(|end| Flow::new(connection.rules_of(end).mtu)),
        });
        Self {
            truth: TapTruth {
                name: tap.name.clone(),
                end: tap.end,
                frames: 0,
                pause_frames: 0,
                pause_quanta: 0,
                dropped_by_mirror: 0,
                totals: Counts::default(),
                ambiguous: Ambiguities::default(),
                pairs: Vec::new(),
                messages: Vec::new(),
                ios: Vec::new(),
                retries: Vec::new(),
            },
            ipv6: fabric.ipv6,
            keep_records: fabric.keep_records,
            follow_flows: fabric.follow_flows,
            counts_by_pair: CountsByPair::default(),
            connections: connections.collect(),
            ios: Ios::default(),
        }
    }

    pub fn see(&mut self, packet: &Packet, now: u64) {
        let Packet { headers, label, .. } = packet;
        let (forward, backward) = ((headers.src, headers.dst), (headers.dst, headers.src));
        self.truth.frames += 1;
        if !self.follow_flows {
            return;
        }
        let novelty = match label.kind {
            Kind::Request { .. } => self.see_request(packet, now),
            Kind::Response { message, psn, .. } => {
                let is_read_response = Opcode(headers.opcode).verb() == Verb::ReadResponse;
                self.flow(label).see_response(&message, psn, is_read_response, now)
            }
            Kind::Ack { psn, .. } => {
                self.flow(label).see_reply(psn + 1, now);
                Novelty::InOrder
            }
            Kind::Nak { nak, psn, .. } => {
                self.flow(label).see_nak(nak, psn, now);
                self.counts_by_pair.add(backward, |counts| *counts.naks.entry(nak.name()).or_default() += 1);
                Novelty::InOrder
            }
            Kind::Cnp => {
                self.counts_by_pair.add(backward, |counts| counts.cnps += 1);
                Novelty::InOrder
            }
            Kind::Cm(step) => {
                let flows = &mut self.connections[label.connection].by_requester;
                flows.iter_mut().for_each(|flow| flow.saw_cm |= step == Cm::Reply);
                Novelty::InOrder
            }
        };
        let is_data = matches!(label.kind, Kind::Request { .. } | Kind::Response { .. });
        let goodput = if is_data && novelty != Novelty::Again { headers.payload_len } else { 0 };
        self.counts_by_pair.add(forward, |counts| {
            counts.roce_packets += 1;
            counts.goodput_bytes += u64::from(goodput);
            counts.ecn_marked_packets += u64::from(headers.is_marked());
            counts.late_packets += u64::from(novelty == Novelty::Late);
            counts.retransmitted_packets += u64::from(novelty == Novelty::Again);
        });
        if self.keep_records {
            let hosts = self.connections[label.connection].hosts.map(|host| host_address(host, self.ipv6));
            self.ios.see(label, hosts, novelty, now);
        }
    }

    fn see_request(&mut self, Packet { headers, label, .. }: &Packet, now: u64) -> Novelty {
        let Kind::Request { message, psn, retry, .. } = label.kind else { return Novelty::InOrder };
        let flows = &mut self.connections[label.connection];
        let flow = &mut flows.by_requester[label.from as usize];
        flow.qpn = headers.qpn;
        let mut novelty = flow.see_request(&message, psn, retry, now);
        if flows.transport == Transport::Ud {
            novelty = Novelty::InOrder;
        }
        self.retire(label.connection, label.from, false);
        novelty
    }

    /// A packet crossed and the mirror dropped it.
    pub fn miss(&mut self, Packet { label, .. }: &Packet) {
        self.truth.dropped_by_mirror += 1;
        if !self.follow_flows {
            return;
        }
        match label.kind {
            Kind::Request { message, psn, .. } => {
                self.flow(label).transit(&message).requests.missed.insert(psn)
            }
            Kind::Response { message, psn, .. } => {
                self.flow(label).transit(&message).responses.missed.insert(psn)
            }
            _ => return,
        };
    }

    pub fn see_double(&mut self, Packet { headers, .. }: &Packet) {
        self.truth.frames += 1;
        if self.follow_flows {
            self.counts_by_pair.add((headers.src, headers.dst), |counts| counts.duplicate_packets += 1);
        }
    }

    pub fn see_pause(&mut self, quanta: u16) {
        self.truth.frames += 1;
        self.truth.pause_frames += 1;
        self.truth.pause_quanta += u64::from(quanta);
    }

    pub fn finish(mut self) -> TapTruth {
        for connection in 0..self.connections.len() {
            for end in End::BOTH {
                self.retire(connection, end, true);
            }
        }
        self.truth.messages.sort_by_key(|message| message.start_ns);
        let pair = |((src, dst), counts)| PairTruth {
            src: host_address(src, self.ipv6),
            dst: host_address(dst, self.ipv6),
            vlan: None,
            counts,
        };
        let pairs = self.counts_by_pair.pairs.into_iter().map(pair).collect();
        TapTruth { totals: self.counts_by_pair.totals, pairs, ios: self.ios.finish(), ..self.truth }
    }

    /// The flow that a request belongs to or that a reply answers.
    fn flow(&mut self, label: &Label) -> &mut Flow {
        let requester =
            if matches!(label.kind, Kind::Request { .. }) { label.from } else { label.from.other() };
        &mut self.connections[label.connection].by_requester[requester as usize]
    }

    fn retire_retries(&mut self, connection: usize, requester: End, all: bool) {
        let flows = &mut self.connections[connection];
        let (src, dst) = (flows.hosts[requester as usize], flows.hosts[requester.other() as usize]);
        let flow = &mut flows.by_requester[requester as usize];
        while let Some(Shown { cause, ambiguity, times_ns, .. }) = flow.retries.retire(all) {
            if times_ns.is_empty() {
                continue;
            }
            self.counts_by_pair.add((src, dst), |counts| match cause {
                _ if !flows.sees_replies => counts.unexplained_retries += 1,
                Cause::Timeout => counts.timeouts += 1,
                Cause::ImpliedNak => counts.implied_naks += 1,
                Cause::SequenceNak | Cause::RnrNak => {}
            });
            if let Some(ambiguity) = ambiguity {
                self.truth.ambiguous.add(ambiguity);
            }
            if self.keep_records {
                let (dst, qpn) = (host_address(dst, self.ipv6), flow.qpn);
                self.truth.retries.push(RetryTruth { dst, qpn, times_ns, cause, ambiguity });
            }
        }
    }

    fn retire(&mut self, connection: usize, requester: End, all: bool) {
        self.retire_retries(connection, requester, all);
        let flows = &mut self.connections[connection];
        let (src, dst) = (flows.hosts[requester as usize], flows.hosts[requester.other() as usize]);
        let flow = &mut flows.by_requester[requester as usize];
        while let Some(transit) = flow.retire(all) {
            let (lost_requests, lost_responses) = flow.capture_lost(&transit);
            for (pair, lost) in [((src, dst), lost_requests), ((dst, src), lost_responses)] {
                if lost > 0 && flows.sees_replies {
                    self.counts_by_pair.add(pair, |counts| counts.capture_lost_packets += lost);
                }
            }
            let Some(start_ns) = transit.start else { continue };
            let outcome = flow.outcome(&transit, flows.sees_replies);
            let message = MessageTruth {
                connection,
                src: host_address(src, self.ipv6),
                dst: host_address(dst, self.ipv6),
                qpn: flow.qpn,
                first_psn: transit.message.first_psn as u32 & 0x00ff_ffff,
                op: transit.message.op,
                bytes: transit.message.bytes,
                outcome,
                start_ns,
                first_data_ns: transit.first_data,
                fct_ns: transit.fct().filter(|_| outcome == Outcome::Complete),
                ack_latency_ns: transit.ack_latency,
                retransmitted_packets: transit.retransmitted,
                retransmitted_after_end: transit.retransmitted_after_end,
            };
            self.counts_by_pair.add((src, dst), |counts| count_message(counts, &message));
            if self.keep_records {
                self.truth.messages.push(message);
            }
        }
    }
}

fn count_message(counts: &mut Counts, message: &MessageTruth) {
    match message.outcome {
        Outcome::Incomplete => counts.incomplete_messages += 1,
        Outcome::Failed => counts.failed_messages += 1,
        Outcome::Complete => {
            *counts.messages.entry(message.op).or_default() += 1;
            *counts.message_bytes.entry(message.op).or_default() += u64::from(message.bytes);
            counts.fct.add(message.fct_ns);
            counts.ack_latency.add(message.ack_latency_ns);
        }
    }
}
