//! A finding as readers see it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::{Warning, WarningKind};
use rocetap_track::Endpoint;
use serde::{Deserialize, Serialize};

use crate::Kind;
use crate::affected::Extent;
use crate::blame::Subject;
use crate::detector::{Culprit, Description};

const WORST_QPS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub const ALL: [Self; 3] = [Self::Info, Self::Warning, Self::Critical];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

/// A fault that has been named, as the report gives it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    /// Stays the same while the finding grows, even if more evidence changes its kind or hosts.
    pub id: String,
    pub kind: Kind,
    pub severity: Severity,
    pub point: String,
    /// Both for one pair; one for a host and several peers; neither for the fabric or the mirror.
    pub src: Option<Endpoint>,
    pub dst: Option<Endpoint>,
    /// The hosts to look at.
    pub hosts: Vec<Endpoint>,
    pub start_ns: u64,
    pub end_ns: u64,
    /// It showed in the last few windows, and the input has not ended.
    pub ongoing: bool,
    pub summary: String,
    pub evidence: BTreeMap<&'static str, f64>,
    /// Worst first.
    pub qps: Vec<FindingQp>,
    pub advice: String,
}

impl Finding {
    pub(crate) fn new(
        id: u64,
        point: &str,
        subject: Subject,
        extent: &Extent,
        description: Description,
    ) -> Self {
        let Description { kind, severity, summary, numbers, advice, culprit, .. } = description;
        let (src, dst, hosts) = match culprit {
            Some(Culprit::Senders(hosts)) => {
                (hosts.first().copied().filter(|_| hosts.len() == 1), None, hosts)
            }
            Some(Culprit::Receiver(host)) => (None, Some(host), vec![host]),
            None => hosts(subject, extent),
        };
        let mut flows: Vec<_> = extent.flows.iter().collect();
        flows.sort_by_key(|&(_, &events)| Reverse(events));
        let qps = flows.into_iter().take(WORST_QPS).map(|(flow, &events)| FindingQp {
            src: flow.hosts.src,
            dst: flow.hosts.dst,
            vni: flow.hosts.vni.get(),
            vlan: flow.hosts.vni.vlan(),
            qpn: flow.qpn.map(|qpn| qpn.get()),
            udp_port: flow.udp_port,
            events,
        });
        Self {
            id: format!("{:012x}", id >> 16),
            kind,
            severity,
            point: point.to_owned(),
            src,
            dst,
            hosts,
            start_ns: extent.span.start_ns.min(extent.span.end_ns),
            end_ns: extent.span.end_ns,
            ongoing: false,
            summary,
            evidence: numbers.into_iter().collect(),
            qps: qps.collect(),
            advice,
        }
    }

    /// Every host that it mentions, some more than once.
    pub fn addresses(&self) -> impl Iterator<Item = Endpoint> {
        self.hosts.iter().copied().chain(self.qps.iter().flat_map(|qp| [qp.src, qp.dst]))
    }
}

/// `src`, `dst` and the hosts to look at.
fn hosts(subject: Subject, extent: &Extent) -> (Option<Endpoint>, Option<Endpoint>, Vec<Endpoint>) {
    let pairs = &extent.pairs;
    let at_fault = match subject {
        Subject::Host(host) => BTreeSet::from([host]),
        _ => pairs.iter().flat_map(|hosts| [hosts.src, hosts.dst]).collect(),
    };
    let (src, dst) = match (pairs.first().filter(|_| extent.pair_count() == 1), subject) {
        (Some(only), _) => (Some(only.src), Some(only.dst)),
        (_, Subject::Host(host)) if pairs.iter().all(|pair| pair.src == host) => (Some(host), None),
        (_, Subject::Host(host)) => (None, Some(host)),
        _ => (None, None),
    };
    (src, dst, at_fault.into_iter().collect())
}

/// All that has been found, at one moment.
#[derive(Debug)]
pub struct Findings {
    /// Worst first. Live, those that go on come before those that ended within the idle time.
    pub list: Vec<Finding>,
    /// By point, one for each kind.
    pub counts: Vec<Vec<FindingCount>>,
    /// Ended findings that found no room in the list.
    pub(crate) omitted: u64,
}

impl Findings {
    pub fn warning(&self) -> Option<Warning> {
        (self.omitted > 0).then(|| {
            let message =
                format!("{} of the mildest findings are left out: look at a shorter time", self.omitted);
            Warning { kind: WarningKind::TableFull, point: None, message }
        })
    }
}

/// One point's findings of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FindingCount {
    pub kind: Kind,
    /// A finding that changes its kind counts under each.
    pub made: u64,
    /// Those above [`Severity::Info`].
    pub ongoing: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct FindingQp {
    pub src: Endpoint,
    pub dst: Endpoint,
    pub vni: Option<u32>,
    pub vlan: Option<u16>,
    /// `None` where only the pair is known: for ECN marks, and for NAKs that are not paired with a flow.
    pub qpn: Option<u32>,
    pub udp_port: Option<u16>,
    pub events: u64,
}
