//! Groups the pairs that show a symptom by the host that they share, so that one cause gives one finding.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rocetap_track::{Endpoint, HostPair};

use crate::slowness::typical;

/// With more separate causes than this at once, the fault is more likely the fabric's.
pub(crate) const MAX_CAUSES: usize = 4;
/// Among many, a group keeps its own finding if it has this many times the median group's events.
const STANDS_OUT: u64 = 4;
const MAX_SHARED_HOSTS: usize = 16;
/// A host is blamed if a quarter of its peers suffer, or this many.
const MANY_PEERS: usize = 8;

/// Who is at fault for a pair's symptom.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blame {
    /// A host that several affected pairs share; or else the pair.
    SharedHost,
    Sender,
    Receiver,
    /// A receiver that several senders share; or else the fabric.
    SharedReceiver,
    /// No host: it is the point's or the fabric's.
    Fabric,
    /// Its detector sees all points, and names the place itself.
    Named,
}

/// What a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Subject {
    /// Either way round.
    Pair(HostPair),
    Host(Endpoint),
    /// By its MAC address.
    Port([u8; 6]),
    Fabric,
    /// Several NICs, or a hop, that the finding names ahead of its summary.
    Part,
}

impl Subject {
    pub fn pair(hosts: HostPair) -> Self {
        Self::Pair(hosts.min(hosts.reversed()))
    }

    /// The fabric includes nothing else, so that a fault all over it does not hide a worse one at a host.
    pub fn includes(self, other: Self) -> bool {
        match (self, other) {
            (Self::Host(host), Self::Pair(hosts)) => host == hosts.src || host == hosts.dst,
            _ => self == other,
        }
    }
}

pub(crate) struct Group {
    pub subject: Subject,
    pub pairs: Vec<HostPair>,
    pub events: u64,
}

/// `affected` are pairs with their events, and `peers` counts the hosts that a host talks to.
pub(crate) fn groups(
    blame: Blame,
    threshold: u64,
    affected: &[(HostPair, u64)],
    peers: impl Fn(Endpoint) -> usize,
) -> Vec<Group> {
    let shared = if blame == Blame::SharedHost { shared_hosts(affected, peers) } else { Vec::new() };
    let mut groups = gather(affected.iter().map(|&(hosts, events)| {
        let subject = match blame {
            _ if hosts == HostPair::default() => Subject::Fabric,
            Blame::Fabric | Blame::Named => Subject::Fabric,
            Blame::Receiver | Blame::SharedReceiver => Subject::Host(hosts.dst),
            Blame::Sender => Subject::Host(hosts.src),
            Blame::SharedHost => {
                let pair = Subject::pair(hosts);
                shared
                    .iter()
                    .map(|&host| Subject::Host(host))
                    .find(|host| host.includes(pair))
                    .unwrap_or(pair)
            }
        };
        Group { subject, pairs: vec![hosts], events }
    }));
    if blame == Blame::SharedReceiver {
        // Marks that several senders to one receiver share come from its port, and others from further in.
        let senders = if groups.len() == 1 { 2 } else { 3 };
        let inside = groups.iter_mut().filter(|group| group.pairs.len() < senders);
        inside.for_each(|group| group.subject = Subject::Fabric);
        groups = gather(groups.into_iter());
    }
    if groups.len() > MAX_CAUSES {
        let bar = STANDS_OUT * groups[groups.len() / 2].events.max(threshold);
        // The first shared hosts take all of their pairs, and leave the later groups ever fewer.
        let host_bar =
            if shared.is_empty() { bar } else { bar.max(STANDS_OUT * median_host_events(affected)) };
        let ordinary = groups.iter_mut().enumerate().filter(|(rank, group)| {
            *rank >= MAX_CAUSES
                || group.events < if matches!(group.subject, Subject::Host(_)) { host_bar } else { bar }
        });
        ordinary.for_each(|(_, group)| group.subject = Subject::Fabric);
        groups = gather(groups.into_iter());
    }
    groups
}

fn median_host_events(affected: &[(HostPair, u64)]) -> u64 {
    let mut by_host = BTreeMap::<Endpoint, u64>::new();
    for (pair, events) in affected {
        [pair.src, pair.dst].into_iter().for_each(|host| *by_host.entry(host).or_default() += events);
    }
    typical(by_host.into_values().map(|events| events as f64), 1).unwrap_or(0.0) as u64
}

/// Joins the groups of each subject, and puts the one with most events first.
pub(crate) fn gather(parts: impl Iterator<Item = Group>) -> Vec<Group> {
    let mut joined = BTreeMap::new();
    for Group { subject, pairs, events } in parts {
        let group = joined.entry(subject).or_insert(Group { subject, pairs: Vec::new(), events: 0 });
        group.pairs.extend(pairs);
        group.events += events;
    }
    let mut groups: Vec<_> = joined.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.events));
    groups
}

/// Takes the host with the most events beyond its worst peer, sets its pairs aside, and looks again.
fn shared_hosts(affected: &[(HostPair, u64)], peers: impl Fn(Endpoint) -> usize) -> Vec<Endpoint> {
    let mut suffering = BTreeMap::<Endpoint, BTreeMap<Endpoint, u64>>::new();
    for &(HostPair { src, dst, .. }, events) in affected {
        for (host, peer) in [(src, dst), (dst, src)] {
            *suffering.entry(host).or_default().entry(peer).or_default() += events;
        }
    }
    let mut shared = Vec::new();
    while shared.len() < MAX_SHARED_HOSTS {
        // One peer with nearly all of the events is a fault of that pair, beside some noise.
        let candidates = suffering.iter().filter_map(|(&host, others)| {
            let (events, most) = (others.values().sum::<u64>(), *others.values().max()?);
            let is_spread = 20 * (events - most) >= events;
            (is_spread && others.len() >= peers(host).div_ceil(4).clamp(2, MANY_PEERS)).then_some((
                events - most,
                events,
                host,
            ))
        });
        let Some((.., host)) = candidates.max() else { break };
        for peer in suffering.remove(&host).unwrap_or_default().keys() {
            suffering.entry(*peer).or_default().remove(&host);
        }
        shared.push(host);
    }
    shared
}
