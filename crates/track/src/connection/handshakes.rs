//! The CM exchange, which names both QPs of a connection and where their PSNs start.

use std::io;

use rocetap_wire::{HostPair, Psn, Qpn, cm};

use super::Connections;
use crate::context::Context;
use crate::rc::Seq;
use crate::table::{Flags, HostPairId, Id, Index, List, Pool};
use crate::{Connection, ConnectionEvent, Memory, Sink};

/// Requests that wait for their reply. One that has to make room leaves its QPs to be paired by PSN.
const CAPACITY: usize = 1 << 14;
/// Ended in one call, which bounds the pause between two bursts.
const EXPIRED_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
struct Request {
    hosts: HostPair,
    id: u32,
    qpn: Qpn,
    starting_psn: Psn,
    mtu: Option<u16>,
    service: cm::Service,
    first_ns: u64,
    last_ns: u64,
    /// How often it has been sent.
    count: u8,
}

pub struct Handshakes {
    requests: Pool<Request>,
    /// By the time of their latest transmission.
    waiting: List,
    index: Index,
}

fn hash(cx: &Context, hosts: &HostPair, id: u32) -> u32 {
    cx.keys.within(cx.keys.hosts(hosts).bits(), id.into()) as u32
}

impl Request {
    fn report(&self, event: ConnectionEvent, sink: &mut impl Sink) {
        let (hosts, qpn, port) = (self.hosts, self.qpn, self.service.port());
        sink.connection(&Connection { hosts, qpn, port, time_ns: self.first_ns, event });
    }

    fn unanswered(&self) -> ConnectionEvent {
        ConnectionEvent::Unanswered { requests: self.count }
    }
}

impl Handshakes {
    pub fn new(memory: Memory) -> io::Result<Self> {
        Ok(Self {
            requests: Pool::new(CAPACITY, memory)?,
            waiting: List::default(),
            index: Index::new(CAPACITY, memory)?,
        })
    }

    pub fn take(
        &mut self,
        mut connections: Connections<'_>,
        host_pair: HostPairId,
        message: cm::Message,
        sink: &mut impl Sink,
    ) {
        let cx = &*connections.cx;
        let (hosts, now_ns) = (cx.host_pairs[host_pair].hosts, cx.now_ns);
        match message {
            cm::Message::Request { id, qpn, starting_psn, mtu, service } => {
                let earlier = self.remove_request(cx, &hosts, id);
                let (first_ns, count) =
                    earlier.map_or((now_ns, 1), |sent| (sent.first_ns, sent.count.saturating_add(1)));
                if self.requests.len() == CAPACITY {
                    self.finish(1, cx, sink);
                }
                let request =
                    Request { hosts, id, qpn, starting_psn, mtu, service, first_ns, last_ns: now_ns, count };
                let add = || self.requests.push(&mut self.waiting, request);
                if self.index.insert_with(hash(cx, &hosts, id), add).is_none() {
                    request.report(ConnectionEvent::Unfinished, sink);
                }
            }
            cm::Message::Reply { request_id, qpn, starting_psn } => {
                if let Some(request) = self.remove_request(cx, &hosts.reversed(), request_id) {
                    request.report(
                        ConnectionEvent::Accepted { setup_ns: now_ns.saturating_sub(request.first_ns) },
                        sink,
                    );
                    connections.connect(cx.host_pairs.reverse(host_pair), &request, qpn, starting_psn, sink);
                }
            }
            cm::Message::Reject { sender_id, receiver_id, reason } => {
                if let Some(request) = self.remove_request(cx, &hosts.reversed(), receiver_id) {
                    request.report(ConnectionEvent::Rejected { reason }, sink);
                } else if let Some(withdrawn) = self.remove_request(cx, &hosts, sender_id) {
                    withdrawn.report(withdrawn.unanswered(), sink);
                }
            }
            cm::Message::ReadyToUse { .. } => {}
            cm::Message::Disconnect { receiver_qpn } => connections.close(host_pair, receiver_qpn, sink),
        }
    }

    fn find(&self, cx: &Context, hosts: &HostPair, id: u32) -> Option<Id> {
        let is_it = |at: Id| (self.requests[at].hosts, self.requests[at].id) == (*hosts, id);
        self.index.find(hash(cx, hosts, id), is_it)
    }

    pub fn awaits_reply(&self, cx: &Context, hosts: &HostPair, id: u32) -> bool {
        self.find(cx, hosts, id).is_some()
    }

    fn remove_request(&mut self, cx: &Context, hosts: &HostPair, id: u32) -> Option<Request> {
        self.find(cx, hosts, id).map(|at| self.remove(cx, at))
    }

    fn remove(&mut self, cx: &Context, at: Id) -> Request {
        let request = self.requests[at];
        self.index.remove(hash(cx, &request.hosts, request.id), at);
        self.requests.remove(&mut self.waiting, at);
        request
    }

    /// Gives up on the requests that have waited too long.
    #[inline(always)]
    pub fn expire(&mut self, cx: &Context, sink: &mut impl Sink) {
        for _ in 0..EXPIRED_AT_ONCE {
            let is_overdue =
                |&at: &Id| cx.now_ns.saturating_sub(self.requests[at].last_ns) > cx.settings.reply_wait_ns;
            let Some(oldest) = self.waiting.head.filter(is_overdue) else { return };
            let request = self.remove(cx, oldest);
            request.report(request.unanswered(), sink);
        }
    }

    /// Ends up to `most` requests without a verdict, and says whether any are left.
    pub fn finish(&mut self, most: usize, cx: &Context, sink: &mut impl Sink) -> bool {
        for _ in 0..most {
            let Some(oldest) = self.waiting.head else { break };
            self.remove(cx, oldest).report(ConnectionEvent::Unfinished, sink);
        }
        self.waiting.head.is_some()
    }
}

impl Connections<'_> {
    fn connect(
        &mut self,
        outward: HostPairId,
        request: &Request,
        listener_qpn: Qpn,
        listener_psn: Psn,
        sink: &mut impl Sink,
    ) {
        let [to_listener, to_connector] =
            [(outward, listener_qpn), (self.cx.host_pairs.reverse(outward), request.qpn)].map(
                |(host_pair, qpn)| self.find_or_add(self.cx.flow_hash(host_pair, qpn), host_pair, qpn, sink),
            );
        let (Some(to_listener), Some(to_connector)) = (to_listener, to_connector) else { return };
        let ends = [(to_listener, listener_psn), (to_connector, request.starting_psn)];
        for (id, _) in ends {
            self.disconnect(id, sink);
        }
        self.pair(to_listener, to_connector, sink);
        for (id, psn) in ends {
            let flow = &mut self.cx.flows[id];
            flow.start_at(Seq::first(psn));
            flow.flags |= Flags::PAIRED_BY_CM | Flags::CONFIRMED;
            (flow.last_ns, flow.mtu_log2) =
                (self.cx.now_ns, request.mtu.map_or(0, |mtu| mtu.trailing_zeros() as u8));
        }
        self.rc.ulp_mut().connected(&mut self.cx.flows, to_listener, request.service);
    }

    /// Both ends may ask for it, and more than once.
    fn close(&mut self, host_pair: HostPairId, receiver_qpn: Qpn, sink: &mut impl Sink) {
        let Some(entry) =
            self.cx.flows.find(self.cx.flow_hash(host_pair, receiver_qpn), host_pair, receiver_qpn)
        else {
            return;
        };
        if let Some(sender) = self.cx.flows[entry].peer
            && !self.cx.flows[entry].is(Flags::DISCONNECTED)
        {
            let (hosts, qpn) = (self.cx.host_pairs[host_pair].hosts, self.cx.flows[sender].qpn);
            let (time_ns, event) = (self.cx.now_ns, ConnectionEvent::Disconnected);
            sink.connection(&Connection { hosts, qpn, port: None, time_ns, event });
        }
        self.ends(entry).for_each(|id| self.cx.flows[id].flags |= Flags::DISCONNECTED);
    }
}
