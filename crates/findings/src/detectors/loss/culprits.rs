//! Who is to blame for losses. Among many hosts and pairs some always lose more than the rest, so one is named only
//! if its rate beats both chance and the rate of the rest by far. What remains is the fabric's.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_track::{Endpoint, HostPair};

use super::Loss;
use super::loads::Loads;
use crate::blame::{self, Blame, Group, MAX_CAUSES, Subject};
use crate::chance::{LOG_ODDS, Sample};
use crate::detector::{Evidence, WindowEnd};

/// A culprit loses this many times as often as the rest.
const CONTRAST: f64 = 3.0;
/// With so many alike, none is a culprit.
const MAX_OUTLIERS: usize = 2 * MAX_CAUSES;
/// Twenty to one is enough where no one else loses anything.
const LOG_ODDS_IF_ALONE: f64 = 3.0;
/// Pairs with this share of the traffic leave too little to compare them with.
const NEARLY_ALL: f64 = 0.75;

/// Recent losses and packets, less those that have been set aside.
#[derive(Clone)]
struct Comparison {
    /// Both directions together.
    pairs: BTreeMap<HostPair, Sample>,
    hosts: BTreeMap<Endpoint, Sample>,
    all: Sample,
    /// The logs of how many hosts and pairs there are, with or without losses.
    log_choices: [f64; 2],
}

impl Comparison {
    fn new(samples: &[(HostPair, Sample)], loads: &Loads, pair_count: usize) -> Self {
        let (mut pairs, mut hosts) = (BTreeMap::<_, Sample>::new(), BTreeMap::<_, Sample>::new());
        for &(pair, sample) in samples.iter().filter(|(pair, _)| *pair != HostPair::default()) {
            let sum = pairs.entry(pair.min(pair.reversed())).or_default();
            *sum = *sum + sample;
            for host in BTreeSet::from([pair.src, pair.dst]) {
                let sum = hosts.entry(host).or_default();
                *sum = *sum + sample;
            }
        }
        hosts.iter_mut().for_each(|(&host, sample)| sample.load = sample.load.max(loads.of_host(host)));
        let mut all: Sample = samples.iter().map(|&(_, sample)| sample).sum();
        all.load = all.load.max(loads.of_fabric());
        let log_choices = [loads.host_count(), pair_count / 2].map(|count| (count.max(1) as f64).ln());
        Self { pairs, hosts, all, log_choices }
    }

    fn sample(&self, subject: Subject) -> Sample {
        match subject {
            Subject::Pair(pair) => self.pairs.get(&pair).copied().unwrap_or_default(),
            Subject::Host(host) => self.hosts.get(&host).copied().unwrap_or_default(),
            _ => self.all,
        }
    }

    /// Against its losses being chance, given how many like it could have had them.
    fn log_odds(&self, subject: Subject) -> f64 {
        let is_pair = matches!(subject, Subject::Pair(_));
        self.sample(subject).log_odds_within(self.all) - self.log_choices[usize::from(is_pair)]
    }

    /// Passes over those whose packets have yet to be reported.
    fn worst(&self) -> Option<(Subject, f64)> {
        let hosts = self.hosts.keys().map(|&host| Subject::Host(host));
        let subjects = hosts.chain(self.pairs.keys().map(|&pair| Subject::Pair(pair)));
        let measured = subjects.filter(|&subject| {
            let Sample { events, load } = self.sample(subject);
            (1.0..load).contains(&events)
        });
        measured.map(|subject| (subject, self.log_odds(subject))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn set_aside(&mut self, subject: Subject) {
        self.all = self.all - self.sample(subject);
        for (pair, sample) in self.pairs.extract_if(.., |&pair, _| subject.includes(Subject::Pair(pair))) {
            for host in BTreeSet::from([pair.src, pair.dst]) {
                self.hosts.entry(host).and_modify(|sum| *sum = *sum - sample);
            }
        }
        if let Subject::Host(host) = subject {
            self.hosts.remove(&host);
        }
    }

    /// Sets the worst aside one by one. Several faults can hide each other, so the first need not stand out alone.
    fn outliers(mut self) -> Vec<Subject> {
        let (mut tried, mut log_odds) = (Vec::new(), 0.0);
        let (mut best_log_odds, mut count, mut usual_rate) = (0.0, 0, 0.0);
        while tried.len() < MAX_OUTLIERS
            && let Some((subject, more)) = self.worst()
        {
            let rate = self.sample(subject).rate();
            tried.push((subject, rate));
            self.set_aside(subject);
            log_odds += more - LOG_ODDS;
            if log_odds > best_log_odds {
                (best_log_odds, count) = (log_odds, tried.len());
                usual_rate = if count == MAX_OUTLIERS { rate } else { self.all.rate() };
            }
        }
        let stand_out = tried.into_iter().take(count).filter(|&(_, rate)| rate >= CONTRAST * usual_rate);
        stand_out.map(|(subject, _)| subject).collect()
    }

    /// The separate pairs and hosts that all losses belong to, if there are few and they are no chance selection.
    fn few_causes(&self, is_open: impl Fn(Subject) -> bool) -> Option<BTreeSet<Subject>> {
        let mut peers = BTreeMap::<Endpoint, usize>::new();
        let ends = self.pairs.keys().flat_map(|pair| BTreeSet::from([pair.src, pair.dst]));
        ends.for_each(|host| *peers.entry(host).or_default() += 1);
        let cause = |&pair: &HostPair| match (peers[&pair.src], peers[&pair.dst]) {
            (1, 1) => Some(Subject::Pair(pair)),
            (_, 1) => Some(Subject::Host(pair.src)),
            (1, _) => Some(Subject::Host(pair.dst)),
            _ => None,
        };
        let causes: BTreeSet<_> = self.pairs.keys().map(cause).collect::<Option<_>>()?;
        let load: f64 = causes.iter().map(|&cause| self.sample(cause).load).sum();
        let is_plain = |&cause: &Subject| {
            self.pairs.len() == 1 || is_open(cause) || self.log_odds(cause) >= LOG_ODDS_IF_ALONE
        };
        let is_fair = load >= NEARLY_ALL * self.all.load || causes.iter().all(is_plain);
        (causes.len() <= MAX_CAUSES && is_fair).then_some(causes)
    }
}

/// `affected` are the pairs with the events that count towards a finding.
pub(super) fn groups(
    affected: &[(HostPair, u64)],
    samples: &[(HostPair, Sample)],
    loads: &Loads,
    end: &WindowEnd,
) -> Vec<Group> {
    let is_open = |subject| end.open.is_open::<Loss>(end.point, subject);
    let mut comparison = Comparison::new(samples, loads, end.stats.pair_count());
    let outliers = comparison.clone().outliers();
    outliers.iter().for_each(|&outlier| comparison.set_aside(outlier));
    let (worse, rest): (Vec<_>, Vec<_>) = affected
        .iter()
        .partition(|(pair, _)| outliers.iter().any(|outlier| outlier.includes(Subject::pair(*pair))));

    // A host that stands out is the cause, as soon as its pairs are too many to be causes of their own.
    let most_peers =
        |host| if outliers.contains(&Subject::Host(host)) { 4 * (MAX_CAUSES + 1) } else { usize::MAX };
    let peers = |host| end.stats.peer_count(host).min(most_peers(host));
    let mut groups = blame::groups(Blame::SharedHost, Loss::THRESHOLD, &worse, peers);

    let causes = comparison.few_causes(is_open).filter(|_| !is_open(Subject::Fabric)).unwrap_or_default();
    groups.extend(rest.into_iter().map(|(pair, events)| {
        let cause = causes.iter().find(|cause| cause.includes(Subject::pair(pair)));
        Group { subject: cause.copied().unwrap_or(Subject::Fabric), pairs: vec![pair], events }
    }));
    for group in &mut groups {
        if let Subject::Pair(pair) = group.subject {
            let mut hosts = [pair.src, pair.dst].map(Subject::Host).into_iter();
            group.subject = hosts.find(|&host| is_open(host)).unwrap_or(group.subject);
        }
    }
    blame::gather(groups.into_iter())
}
