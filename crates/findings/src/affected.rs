//! The pairs that show one symptom, and the evidence against each that no finding holds yet.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use rocetap_stats::{Flow, Span};
use rocetap_track::HostPair;

use crate::blame::{self, Group, Subject};
use crate::detector::{Evidence, Setting, WindowEnd};
use crate::open::CLOSE_NS;

/// Further pairs count together, against the fabric.
pub(crate) const MAX_AFFECTED: usize = 8192;
const MAX_FLOWS: usize = 32;

pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

/// When, how often and where a fault showed. It adds up, and stays within a fixed size.
#[derive(Clone, Default)]
pub(crate) struct Extent {
    pub span: Span,
    /// What the detector counts: NAKs, dead QPs, marks, slow messages.
    pub events: u64,
    pub flows: BTreeMap<Flow, u64>,
    /// Each with its events.
    pub pairs: BTreeMap<HostPair, u64>,
    /// It is known to lie on one hop, which says more than any one point can.
    pub is_placed: bool,
}

impl Extent {
    /// Events that belong to no pair.
    pub fn at_point(events: u64, span: Span) -> Self {
        Self { span, events, ..Self::default() }
    }

    /// When full, a flow takes the place of the least, unless that has more events.
    fn add_flow(&mut self, flow: Flow, events: u64) {
        *self.flows.entry(flow).or_default() += events;
        if self.flows.len() > MAX_FLOWS
            && let Some((&least, _)) = self.flows.iter().min_by_key(|&(&key, &events)| (events, key == flow))
        {
            self.flows.remove(&least);
        }
    }

    fn add_pair(&mut self, hosts: HostPair, events: u64) {
        if !self.has_more_pairs() || self.pairs.contains_key(&hosts) {
            *self.pairs.entry(hosts).or_default() += events;
        }
    }

    pub fn add(&mut self, flow: Flow, events: u64) {
        self.events += events;
        self.add_flow(flow, events);
        self.add_pair(flow.hosts, events);
    }

    pub fn merge(&mut self, other: Self) {
        self.span.cover(other.span);
        self.events += other.events;
        other.flows.into_iter().for_each(|(flow, events)| self.add_flow(flow, events));
        other.pairs.into_iter().for_each(|(hosts, events)| self.add_pair(hosts, events));
    }

    /// Both directions count as one.
    pub fn pair_count(&self) -> usize {
        self.pairs.keys().map(|&hosts| Subject::pair(hosts)).collect::<BTreeSet<_>>().len()
    }

    /// Whether there may be pairs beyond those that it holds.
    pub fn has_more_pairs(&self) -> bool {
        self.pairs.len() >= MAX_AFFECTED
    }
}

#[derive(Default)]
pub(crate) struct AffectedPair<E, S> {
    pub extent: Extent,
    pub evidence: E,
    /// The detector's own notes. They stay when the evidence goes into a finding.
    pub notes: S,
    /// Events of about the last minute, whether a finding holds them or not.
    recent: u64,
    quiet_ns: u64,
}

pub(crate) struct Affected<E, S = ()> {
    pairs: HashMap<HostPair, AffectedPair<E, S>>,
    window_ns: u64,
    threshold: u64,
    pub unattributed: u64,
}

impl<E: Evidence, S: Default> Affected<E, S> {
    pub fn new(setting: &Setting) -> Self {
        Self {
            pairs: HashMap::default(),
            window_ns: setting.config.source.window_ns(),
            threshold: E::THRESHOLD,
            unattributed: 0,
        }
    }

    /// In place of the evidence's own.
    pub fn set_threshold(&mut self, threshold: f64) {
        self.threshold = threshold as u64;
    }

    /// Adds events of a flow to the evidence against its pair.
    pub fn add(&mut self, flow: Flow, events: u64, span: Span) -> &mut AffectedPair<E, S> {
        self.add_against(flow.hosts, flow, events, span)
    }

    /// Likewise, where the fault may lie in the flow's other direction.
    pub fn add_against(
        &mut self,
        hosts: HostPair,
        flow: Flow,
        events: u64,
        span: Span,
    ) -> &mut AffectedPair<E, S> {
        let fits = self.pairs.len() < MAX_AFFECTED || self.pairs.contains_key(&hosts);
        self.unattributed += if fits { 0 } else { events };
        let pair = self.pairs.entry(if fits { hosts } else { HostPair::default() }).or_default();
        pair.extent.span.cover(span);
        pair.extent.events += events;
        if flow.hosts != HostPair::default() {
            pair.extent.add_flow(flow, events);
            pair.extent.add_pair(flow.hosts, events);
        }
        pair.recent += events;
        pair.quiet_ns = 0;
        pair
    }

    pub fn get_mut(&mut self, hosts: &HostPair) -> Option<&mut AffectedPair<E, S>> {
        self.pairs.get_mut(hosts)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&HostPair, &mut AffectedPair<E, S>)> {
        self.pairs.iter_mut()
    }

    /// Each pair's recent events, in no order.
    pub fn recent(&self) -> impl Iterator<Item = (HostPair, u64)> {
        self.pairs.iter().map(|(hosts, pair)| (*hosts, pair.recent))
    }

    /// Ends a window: forgets the pairs that another fault explains, and reports what
    /// is enough for a finding, or belongs to one.
    pub fn report(&mut self, end: &mut WindowEnd) {
        self.report_if(end, |_, _| true);
    }

    /// Likewise, but `keep` may first amend or discard the evidence of each group.
    pub fn report_if(&mut self, end: &mut WindowEnd, keep: impl Fn(&Group, &mut E) -> bool) {
        let groups = blame::groups(E::BLAME, self.threshold, &self.unexplained(end), |host| {
            end.stats.peer_count(host)
        });
        self.report_groups(end, groups, keep);
    }

    /// Forgets the pairs that another fault explains, and gives the recent events of the rest, in order.
    pub fn unexplained(&mut self, end: &mut WindowEnd) -> Vec<(HostPair, u64)> {
        self.pairs.retain(|hosts, pair| {
            !end.signs.explain(pair.evidence.kind(), hosts, &pair.extent, (end.point, end.open))
        });
        let mut recent: Vec<_> = self.recent().collect();
        recent.sort_unstable();
        recent
    }

    /// Ends a window whose [`Self::unexplained`] pairs have been grouped.
    pub fn report_groups(
        &mut self,
        end: &mut WindowEnd,
        groups: Vec<Group>,
        mut keep: impl FnMut(&Group, &mut E) -> bool,
    ) {
        for group in groups {
            let is_news = group.pairs.iter().any(|hosts| self.pairs[hosts].extent.span.end_ns > 0);
            if !is_news || group.events < self.threshold && !end.open.is_open::<E>(end.point, group.subject) {
                continue;
            }
            let (mut extent, mut evidence) = (Extent::default(), E::default());
            for hosts in &group.pairs {
                if let Some(pair) = self.pairs.get_mut(hosts) {
                    extent.merge(take(&mut pair.extent));
                    evidence.merge(take(&mut pair.evidence));
                }
            }
            if keep(&group, &mut evidence) {
                end.report(group.subject, extent, evidence);
            }
        }
        if !E::ADDS_UP || self.pairs.len() >= MAX_AFFECTED {
            self.pairs.clear();
        }
        self.pairs.retain(|_, pair| {
            pair.quiet_ns = pair.quiet_ns.saturating_add(end.window.elapsed_ns);
            pair.recent -= pair.recent / (CLOSE_NS / self.window_ns);
            pair.quiet_ns <= CLOSE_NS
        });
    }
}
