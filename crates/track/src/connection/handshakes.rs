//! The CM exchange, which names both QPs of a connection and where their PSNs start.

use std::io;

use rocetap_wire::{HostPair, Psn, Qpn, cm};

use super::Connections;
use crate::context::Context;
use crate::rc::Seq;
use crate::table::{Flags, HostPairId, Id, Index, List, Pool};
use crate::{Connection, ConnectionEvent, Memory, Sink};

/// Requests that wait for their reply, or for the word that it has arrived. One that has to make room leaves its QPs to be paired by PSN.
const CAPACITY: usize = 1 << 14;
/// Ended in one call, which bounds the pause between two bursts.
const EXPIRED_AT_ONCE: usize = 64;
/// One repeat is a lost packet or a slow listener. A request whose reply only missed the tap is not repeated at all.
const UNANSWERED_REQUESTS: u8 = 3;
/// A sender that gives up sooner has been stopped, and has not timed out.
const SHORTEST_WAIT_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
struct Request {
    hosts: HostPair,
    id: u32,
    qpn: Qpn,
    starting_psn: Psn,
    mtu: Option<u16>,
    patience: Option<cm::Patience>,
    service: cm::Service,
    first_ns: u64,
    last_ns: u64,
    /// How often it has been sent.
    count: u8,
    /// When the reply to the latest crossed. The connecting end may yet miss it, or turn it down.
    reply_ns: Option<u64>,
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
    fn report(&self, cx: &Context, event: ConnectionEvent, sink: &mut impl Sink) {
        let (hosts, port) = (self.hosts, self.service.port());
        sink.connection(&Connection { hosts, port, start_ns: self.first_ns, time_ns: cx.now_ns, event });
    }

    fn accept(&self, cx: &Context, sink: &mut impl Sink) {
        let shortest_ns = cx.clock.shortest_round_trip_ns(cx.keys.hosts(&self.hosts), self.first_ns);
        let setup_ns =
            cx.clock.measured(self.first_ns, self.reply_ns.and_then(|ns| ns.checked_sub(self.first_ns)));
        let event = ConnectionEvent::Accepted { setup_ns: setup_ns.filter(|&ns| ns >= shortest_ns) };
        let (hosts, port, time_ns) = (self.hosts, self.service.port(), self.reply_ns.unwrap_or(cx.now_ns));
        sink.connection(&Connection { hosts, port, start_ns: self.first_ns, time_ns, event });
    }

    /// Ends it with no further word from either end.
    fn drop_out(&self, cx: &Context, has_timed_out: bool, sink: &mut impl Sink) {
        match has_timed_out {
            _ if self.count >= UNANSWERED_REQUESTS => {}
            _ if self.reply_ns.is_some() => self.accept(cx, sink),
            true => self.report(cx, ConnectionEvent::Unanswered { requests: self.count }, sink),
            false => self.report(cx, ConnectionEvent::Unfinished, sink),
        }
    }
}

/// For an event whose request is not at hand.
fn report_alone(cx: &Context, hosts: HostPair, event: ConnectionEvent, sink: &mut impl Sink) {
    sink.connection(&Connection { hosts, port: None, start_ns: cx.now_ns, time_ns: cx.now_ns, event });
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
            cm::Message::Request { id, qpn, starting_psn, mtu, patience, service } => {
                let (first_ns, last_ns, count) = (now_ns, now_ns, 1);
                self.add(
                    cx,
                    Request {
                        hosts,
                        id,
                        qpn,
                        starting_psn,
                        mtu,
                        patience,
                        service,
                        first_ns,
                        last_ns,
                        count,
                        reply_ns: None,
                    },
                    sink,
                );
            }
            cm::Message::Reply { request_id, qpn, starting_psn } => {
                let waiting = self.find(cx, &hosts.reversed(), request_id);
                if let Some(at) = waiting.filter(|&at| self.requests[at].reply_ns.is_none()) {
                    self.requests[at].reply_ns = Some(now_ns);
                    let request = self.requests[at];
                    connections.connect(cx.host_pairs.reverse(host_pair), &request, qpn, starting_psn, sink);
                }
            }
            cm::Message::Reject { sender_id, receiver_id, reason, is_answer } => {
                if let Some(request) = self.remove_request(cx, &hosts.reversed(), receiver_id) {
                    request.report(cx, ConnectionEvent::Rejected { reason }, sink);
                } else if let Some(withdrawn) = self.remove_request(cx, &hosts, sender_id) {
                    let has_waited = now_ns.saturating_sub(withdrawn.first_ns) >= SHORTEST_WAIT_NS;
                    match withdrawn.reply_ns {
                        Some(_) if reason != cm::TIMEOUT => {
                            withdrawn.report(cx, ConnectionEvent::Rejected { reason }, sink)
                        }
                        _ => Request { reply_ns: None, ..withdrawn }.drop_out(
                            cx,
                            reason == cm::TIMEOUT && has_waited,
                            sink,
                        ),
                    }
                } else if is_answer && reason != cm::TIMEOUT {
                    report_alone(cx, hosts.reversed(), ConnectionEvent::Rejected { reason }, sink);
                }
            }
            cm::Message::ReadyToUse { id } => {
                self.remove_request(cx, &hosts, id).inspect(|request| request.accept(cx, sink));
            }
            cm::Message::Disconnect { receiver_qpn } => connections.close(host_pair, receiver_qpn, sink),
        }
    }

    fn add(&mut self, cx: &Context, mut request: Request, sink: &mut impl Sink) {
        if let Some(sent) = self.remove_request(cx, &request.hosts, request.id) {
            let is_copy = request.last_ns.abs_diff(sent.last_ns) <= cx.settings.duplicate_window_ns;
            (request.first_ns, request.count) = (sent.first_ns, sent.count.saturating_add((!is_copy).into()));
            match request.count {
                _ if is_copy => request.reply_ns = sent.reply_ns,
                ..UNANSWERED_REQUESTS => {}
                requests @ UNANSWERED_REQUESTS => {
                    request.report(cx, ConnectionEvent::Unanswered { requests }, sink)
                }
                _ => request.report(cx, ConnectionEvent::StillUnanswered, sink),
            }
        }
        if self.requests.len() == CAPACITY {
            self.finish(1, cx, sink);
        }
        let add = || self.requests.push(&mut self.waiting, request);
        if self.index.insert_with(hash(cx, &request.hosts, request.id), add).is_none() {
            request.drop_out(cx, false, sink);
        }
    }

    fn find(&self, cx: &Context, hosts: &HostPair, id: u32) -> Option<Id> {
        let is_it = |at: Id| (self.requests[at].hosts, self.requests[at].id) == (*hosts, id);
        self.index.find(hash(cx, hosts, id), is_it)
    }

    pub fn awaits_reply(&self, cx: &Context, hosts: &HostPair, id: u32) -> bool {
        self.find(cx, hosts, id).is_some_and(|at| self.requests[at].reply_ns.is_none())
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
            request.drop_out(cx, request.count > 1, sink);
        }
    }

    /// Ends up to `most` requests without a verdict, and says whether any are left.
    pub fn finish(&mut self, most: usize, cx: &Context, sink: &mut impl Sink) -> bool {
        for _ in 0..most {
            let Some(oldest) = self.waiting.head else { break };
            self.remove(cx, oldest).drop_out(cx, false, sink);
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
            flow.set_paired_by_cm(request.patience);
            (flow.last_ns, flow.mtu_log2) =
                (self.cx.now_ns, request.mtu.map_or(0, |mtu| mtu.trailing_zeros() as u8));
        }
        self.cx.tally.frames.unread_storage_connections += u64::from(request.service.is_unread_storage());
        self.rc.ulp_mut().connected(&mut self.cx.flows, to_listener, request.service);
    }

    /// Both ends may ask for it, and more than once.
    fn close(&mut self, host_pair: HostPairId, receiver_qpn: Qpn, sink: &mut impl Sink) {
        let Some(entry) =
            self.cx.flows.find(self.cx.flow_hash(host_pair, receiver_qpn), host_pair, receiver_qpn)
        else {
            return;
        };
        if !self.cx.flows[entry].is(Flags::DISCONNECTED) {
            report_alone(self.cx, self.cx.host_pairs[host_pair].hosts, ConnectionEvent::Disconnected, sink);
            self.ends(entry).for_each(|id| self.rc.ulp_mut().report_reset(self.cx, id, sink));
        }
        self.ends(entry).for_each(|id| self.cx.flows[id].flags |= Flags::DISCONNECTED);
    }
}
