//! `straggler`: a host sends far slower than its peers, or than it did before.

use std::collections::BTreeMap;

use rocetap_stats::{Flow, LogMoments, PointStats, Sending, Span, Symptoms, units};
use rocetap_track::Endpoint;

use crate::Kind;
use crate::affected::{Affected, Extent};
use crate::blame::{Blame, Subject};
use crate::detector::{Culprit, Description, Detector, Evidence, Setting, WindowEnd};
use crate::slowness::{Against, Gauge, Lag, Peers, is_a_class};

const MIN_HOSTS: usize = 4;

/// The worst lag in FET.
#[derive(Default)]
struct SlowSending(Lag);

#[derive(Default)]
struct Sender {
    /// Negated logs of FET, by [`Sending`]'s classes.
    gauges: [Gauge; Sending::CLASSES],
    /// The rest is of this window.
    span: Span,
    bytes: u64,
    /// A lower bound, which can only clear a host.
    busy_ns: u64,
    slowest: Option<(u64, Flow)>,
}

impl Sender {
    fn add(&mut self, sending: &Sending) {
        self.gauges.iter_mut().zip(&sending.fet).for_each(|(gauge, logs)| gauge.logs += &logs.inverted());
        self.bytes += sending.bytes;
        // Another worker may have timed other messages of the same moments.
        self.busy_ns += sending.busy_ns.min(sending.span.end_ns.saturating_sub(self.span.end_ns));
        self.span.cover(sending.span);
        self.slowest = self.slowest.into_iter().chain(sending.slowest).min_by_key(|&(bps, _)| bps);
    }

    fn lag(&self, class: usize, peers: Peers) -> Option<Lag> {
        let (gauge, (is_read, bytes)) = (&self.gauges[class], Sending::members_of(class));
        let (usual, against) = gauge.usual(peers)?;
        let [value, usual] = [gauge.mean()?, usual].map(|log| LogMoments::value_of(-log));
        // Messages that share a full link are each slow, but the host is not.
        let is_busy = self.bytes as f64 * 8e9 > self.busy_ns as f64 * usual / 2.0;
        let what = if is_read { "read responses" } else { "sends and writes" };
        (!is_busy).then_some(Lag { value, usual, against, what, bytes })
    }
}

pub(super) struct Search {
    senders: BTreeMap<Endpoint, Sender>,
    max_senders: usize,
    affected: Affected<SlowSending>,
}

impl Search {
    fn judge_class(&mut self, class: usize) {
        let peers = Peers::of(self.senders.values().map(|sender| &sender.gauges[class]), MIN_HOSTS);
        // One that is only busy still counts towards a class of slower hardware.
        let lagging = self.senders.iter().filter(|(_, sender)| sender.gauges[class].usual(peers).is_some());
        let is_hardware = is_a_class(lagging.map(|(host, _)| host), peers.count);
        for (host, sender) in &self.senders {
            let (Some(lag), Some((_, flow))) = (sender.lag(class, peers), sender.slowest) else { continue };
            // A read's data goes from its responder.
            let hosts = if flow.hosts.src == *host { flow.hosts } else { flow.hosts.reversed() };
            let messages = sender.gauges[class].logs.count;
            if lag.against == Against::Past || !is_hardware {
                self.affected.add_against(hosts, flow, messages, sender.span).evidence.0.keep_worse(lag);
            }
        }
    }
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self {
            senders: BTreeMap::new(),
            max_senders: setting.config.limits.hosts,
            affected: Affected::new(setting),
        }
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        for (host, sending) in symptoms.senders.iter().filter(|(_, sending)| sending.bytes > 0) {
            if self.senders.len() < self.max_senders || self.senders.contains_key(host) {
                self.senders.entry(*host).or_default().add(sending);
            } else {
                self.affected.unattributed += sending.fet.iter().map(|logs| logs.count).sum::<u64>();
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        (0..Sending::CLASSES).for_each(|class| self.judge_class(class));
        // When most hosts slow down together, the work has changed.
        self.affected.report_if(end, |group, _| group.subject != Subject::Fabric);
        self.senders.retain(|_, sender| {
            sender.gauges.iter_mut().for_each(Gauge::roll);
            *sender = Sender { gauges: sender.gauges, ..Sender::default() };
            !sender.gauges.iter().all(Gauge::is_blank)
        });
    }

    fn unattributed(&self) -> u64 {
        self.affected.unattributed
    }
}

impl Evidence for SlowSending {
    const KIND: Kind = Kind::Straggler;
    const BLAME: Blame = Blame::Sender;

    fn merge(&mut self, later: Self) {
        self.0.keep_worse(later.0);
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description {
        let (lag, rate) = (&self.0, |bps: f64| units::rate(Some(bps as u64)));
        let (like, reference) = lag.compared();
        let description = Description::new(
            Self::KIND,
            lag.severity(extent),
            format!(
                "This host sends {:.1} times slower: FET is {} on {like}, against {} {reference}.",
                lag.factor(),
                rate(lag.value),
                rate(lag.usual)
            ),
            lag.numbers(extent, ["fet_bps", "usual_fet_bps", "messages"]),
            "Check its link rate, PCIe width and speed, NUMA placement, rate limits and thermal throttling; then \
             whether its receivers pause it.",
        );
        let culprit = if let Subject::Host(host) = subject { Some(Culprit::Sender(host)) } else { None };
        Description { culprit, ..description }
    }
}
