//! How fast each host sends its messages, and how long it waits while a link is paused.

use rocetap_track::{Endpoint, HostPair, Message, Op};

use super::evidence::{Flow, Span};
use super::lag::{Against, Gauge, Lag, exp2, is_a_class, log2, size_class, typical};

/// Under 16 KiB, a message has too few packets to show a rate.
const LEAST_LOG: u32 = 14;
const SIZES: usize = 5;
const MIN_HOSTS: usize = 4;
/// The host behind a pause storm waits at least twice as long as is typical. On a fast link, one pause is only
/// a few round trips long.
const STALLED_LOG: f64 = 1.0;

/// What a message touches comes first.
#[derive(Clone, Default)]
#[repr(C, align(64))]
struct Sender {
    addr: Endpoint,
    span: Span,
    bytes: u64,
    /// The time during which at least one message was under way. Messages that come out of order shorten
    /// it, which can only clear a host.
    busy_ns: u64,
    slowest_bps: u64,
    /// Negated logs of FET, by size: of sends and writes, then of read responses.
    gauges: [Gauge; 2 * SIZES],
    slowest: Option<Flow>,
    waits: Gauge,
}

pub(super) struct Straggler {
    /// `src` sends the data.
    pub hosts: HostPair,
    pub flow: Flow,
    pub messages: u64,
    pub span: Span,
    pub lag: Lag,
}

/// By place in the point's host table, which spares a lookup.
#[derive(Default)]
pub(super) struct Senders(Vec<Sender>);

impl Senders {
    #[inline]
    fn get(&mut self, place: u32, addr: &Endpoint) -> Option<&mut Sender> {
        if self.0.get(place as usize).is_none_or(|sender| sender.addr != *addr) {
            self.seat(place, addr);
        }
        self.0.get_mut(place as usize)
    }

    #[cold]
    fn seat(&mut self, place: u32, addr: &Endpoint) {
        if place != crate::hosts::NOWHERE {
            self.0.resize(self.0.len().max(place as usize + 1), Sender::default());
            self.0[place as usize] = Sender { addr: *addr, ..Sender::default() };
        }
    }

    #[inline]
    pub fn message(&mut self, message: &Message, fet_bps: u64, places: [u32; 2]) {
        if message.bytes < 1 << LEAST_LOG || message.retransmitted_packets > 0 {
            return;
        }
        let is_read = message.op == Op::Read;
        let addr = if is_read { &message.hosts.dst } else { &message.hosts.src };
        let Some(sender) = self.get(places[usize::from(is_read)], addr) else { return };
        let (start_ns, end_ns) =
            (message.start_ns, message.start_ns.saturating_add(message.fct_ns.unwrap_or(0)));
        sender.bytes += u64::from(message.bytes);
        sender.busy_ns += end_ns.saturating_sub(start_ns.max(sender.span.end_ns));
        sender.span.cover(Span { start_ns, end_ns });
        let class = usize::from(is_read) * SIZES + size_class(message.bytes, LEAST_LOG, SIZES);
        sender.gauges[class].add(-log2(fet_bps));
        if fet_bps <= sender.slowest_bps.wrapping_sub(1) {
            sender.slowest_bps = fet_bps;
            sender.slowest =
                Some(Flow { hosts: message.hosts, qpn: Some(message.qpn), udp_port: Some(message.udp_port) });
        }
    }

    /// A paused host holds up the requests to it and the replies to it alike.
    pub fn wait(&mut self, hosts: &HostPair, ack_latency_ns: u64, places: [u32; 2]) {
        for (place, addr) in places.into_iter().zip([&hosts.src, &hosts.dst]) {
            if let Some(sender) = self.get(place, addr) {
                sender.waits.add(log2(ack_latency_ns));
            }
        }
    }

    /// The host whose messages waited far longer than the others'.
    pub fn stalled(&self) -> Option<Endpoint> {
        let waits = || self.0.iter().filter_map(|sender| Some((sender.waits.mean()?, sender.addr)));
        let usual = typical(waits().map(|(log, _)| log), 3)?;
        let (longest, host) = waits().max_by(|a, b| a.0.total_cmp(&b.0))?;
        (longest - usual >= STALLED_LOG).then_some(host)
    }

    /// The FET of the fastest host, which its link's rate cannot be far below.
    pub fn fastest_bps(&self) -> Option<f64> {
        let means = self.0.iter().flat_map(|sender| &sender.gauges).filter_map(Gauge::mean);
        means.min_by(f64::total_cmp).map(|log| exp2(-log))
    }

    /// Ends a window.
    pub fn judge(&mut self) -> Vec<Straggler> {
        let mut all = Vec::new();
        for class in 0..2 * SIZES {
            let means = || self.0.iter().filter_map(|sender| sender.gauges[class].mean());
            let peers = typical(means(), MIN_HOSTS);
            let mut slow: Vec<_> = self.0.iter().filter_map(|sender| sender.lag(class, peers)).collect();
            // One that is only busy, and so not among them, still counts towards a class.
            let lagging = self.0.iter().filter(|sender| sender.gauges[class].usual(peers).is_some());
            if is_a_class(lagging.map(|sender| sender.addr), means().count()) {
                slow.retain(|straggler| straggler.lag.against == Against::Past);
            }
            all.extend(slow);
        }
        for sender in &mut self.0 {
            sender.gauges.iter_mut().for_each(Gauge::roll);
            *sender = Sender { addr: sender.addr, gauges: sender.gauges, ..Sender::default() };
        }
        all
    }
}

impl Sender {
    fn lag(&self, class: usize, peers: Option<f64>) -> Option<Straggler> {
        let (gauge, flow) = (&self.gauges[class], self.slowest?);
        let (usual, against) = gauge.usual(peers)?;
        let lag = Lag {
            value: exp2(-gauge.mean()?),
            usual: exp2(-usual),
            against,
            what: if class < SIZES { "sends and writes" } else { "read responses" },
            bytes: 1 << (LEAST_LOG as usize + 2 * (class % SIZES)),
            estimated: false,
        };
        // Messages that share a full link are each slow, but the host is not.
        let is_busy = self.bytes as f64 * 8e9 > self.busy_ns as f64 * lag.usual / 2.0;
        let hosts = if flow.hosts.src == self.addr { flow.hosts } else { flow.hosts.reversed() };
        (!is_busy).then_some(Straggler { hosts, flow, messages: gauge.count, span: self.span, lag })
    }
}
