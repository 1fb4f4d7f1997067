//! A finding as readers see it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rocetap_stats::{Warning, WarningKind};
use rocetap_track::{Endpoint, Subnet};
use serde::{Deserialize, Deserializer, Serialize};

use crate::affected::Extent;
use crate::blame::Subject;
use crate::detector::{Culprit, Description};
use crate::text::mac_address;
use crate::{EVIDENCE, Job, Kind, Place};

pub(crate) const WORST_QPS: usize = 8;
/// A fault of the fabric lists the hosts of so many pairs.
const WORST_PAIRS: usize = 64;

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

/// A fault that has been named, as the report gives it and the history stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The port that sends the pause frames.
    pub mac: Option<String>,
    pub start_ns: u64,
    pub end_ns: u64,
    /// It showed in the last few windows, and the input has not ended.
    #[serde(skip_deserializing)]
    pub ongoing: bool,
    pub summary: String,
    #[serde(deserialize_with = "numbers")]
    pub evidence: BTreeMap<String, f64>,
    /// Worst first.
    pub qps: Vec<FindingQp>,
    pub advice: String,
    /// A Wireshark display filter for its frames.
    #[serde(default)]
    pub filter: String,
    /// The summary and the advice begin with it.
    #[serde(flatten)]
    pub place: Place,
}

/// JSON holds what is not a number as `null`.
fn numbers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, f64>, D::Error> {
    let all = BTreeMap::<String, Option<f64>>::deserialize(deserializer)?;
    Ok(all.into_iter().map(|(key, value)| (key, value.unwrap_or(f64::NAN))).collect())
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
        debug_assert!(
            numbers.iter().all(|(key, _)| EVIDENCE.iter().any(|known| known.0 == *key)),
            "{numbers:?}"
        );
        let finding = Self {
            id: Self::id_of(id),
            kind,
            severity,
            point: point.to_owned(),
            src,
            dst,
            hosts,
            mac: if let Subject::Port(mac) = subject { Some(mac_address(mac)) } else { None },
            start_ns: extent.span.start_ns.min(extent.span.end_ns),
            end_ns: extent.span.end_ns,
            ongoing: false,
            summary,
            evidence: numbers.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            qps: qps.collect(),
            advice,
            filter: String::new(),
            place: Place { points: vec![point.to_owned()], ..Place::default() },
        };
        finding.with_filter()
    }

    pub(crate) fn id_of(number: u64) -> String {
        format!("{:012x}", number >> 16)
    }

    /// Its words must not say a place yet.
    pub(crate) fn at(self, place: Place) -> Self {
        Self {
            summary: place.heading() + &self.summary,
            advice: place.pointer() + &self.advice,
            place,
            ..self
        }
    }

    /// `rename` is given each of the user's words, with the heading of its column, or `point`.
    pub fn renamed(mut self, mut rename: impl FnMut(&'static str, &str) -> String) -> Self {
        let mut place = std::mem::take(&mut self.place);
        // Words that do not begin as expected may hold names anywhere.
        self.summary = self.summary.strip_prefix(&place.heading()).unwrap_or(self.kind.name()).to_owned();
        self.advice = self.advice.strip_prefix(&place.pointer()).unwrap_or_default().to_owned();
        self.point = rename("point", &self.point);
        place.rename(rename);
        self.at(place)
    }

    pub fn with_filter(self) -> Self {
        Self { filter: self.frames().filter(&Subnet::default()), ..self }
    }

    pub fn overlaps(&self, time_ns: &Range<u64>) -> bool {
        self.start_ns < time_ns.end && self.end_ns >= time_ns.start
    }

    /// Every host that it mentions, some more than once.
    pub fn addresses(&self) -> impl Iterator<Item = Endpoint> {
        let awaited = self.place.waiting_on.iter().filter_map(|part| part.address);
        self.hosts.iter().copied().chain(awaited).chain(self.qps.iter().flat_map(|qp| [qp.src, qp.dst]))
    }
}

/// `src`, `dst` and the hosts to look at.
fn hosts(subject: Subject, extent: &Extent) -> (Option<Endpoint>, Option<Endpoint>, Vec<Endpoint>) {
    let mut pairs = Vec::from_iter(extent.pairs.keys());
    let first = pairs.first().copied();
    pairs.sort_by_cached_key(|hosts| Reverse(extent.pairs[hosts]));
    let at_fault = match subject {
        Subject::Host(host) => BTreeSet::from([host]),
        _ => pairs.iter().take(WORST_PAIRS).flat_map(|hosts| [hosts.src, hosts.dst]).collect(),
    };
    let (src, dst) = match (first.filter(|_| extent.pair_count() == 1), subject) {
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
    /// The largest first.
    pub jobs: Vec<Job>,
    pub jobs_omitted: usize,
    /// By point, one for each kind.
    pub counts: Vec<Vec<FindingCount>>,
    /// The ids of recent findings that turned out to be part of another.
    pub withdrawn: Vec<String>,
    /// Ended findings that found no room in the list.
    pub(crate) omitted: u64,
}

impl Findings {
    /// Those of a period, which have no counts.
    pub fn of_list(list: Vec<Finding>, omitted: u64) -> Self {
        Self { list, jobs: Vec::new(), jobs_omitted: 0, counts: Vec::new(), withdrawn: Vec::new(), omitted }
    }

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
