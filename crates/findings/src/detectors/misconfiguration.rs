//! `misconfiguration`: a NIC marks or cuts its packets unlike its peers that do the same work.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::{Flow, Habits, Marking, PointStats, Symptoms};
use rocetap_track::Endpoint;

use crate::affected::{Affected, Extent};
use crate::blame::{Blame, Subject};
use crate::detector::{Culprit, Description, Detector, Evidence, Setting, WindowEnd};
use crate::text::counted;
use crate::{Kind, Severity};

const MIN_HOSTS: usize = 3;
/// The NICs of two servers. More that are alike are a class of their own.
const MAX_ODD: usize = 16;

#[derive(Clone, Copy)]
struct Difference {
    /// Bits as in [`rocetap_stats::Markings`].
    own: u64,
    usual: u64,
    peers: usize,
}

#[derive(Clone, Default)]
struct Oddity {
    hosts: BTreeSet<Endpoint>,
    differences: BTreeMap<Marking, Difference>,
}

pub(super) struct Search {
    affected: Affected<Oddity>,
    judged_ns: u64,
}

/// Those among hosts with the same work that use none of the values that two thirds of them use.
fn odd_ones(alike: &[Habits], marking: Marking, is_seen_whole: bool) -> Vec<(&Habits, Difference)> {
    // A QP takes the smaller MTU of its ends, so only a host's largest is its own.
    let own = |host: &Habits| match host.markings.of(marking) {
        bits @ 1.. if marking == Marking::PathMtu => 1 << bits.ilog2(),
        bits => bits,
    };
    let known: Vec<_> = alike.iter().map(|host| (host, own(host))).filter(|&(_, own)| own != 0).collect();
    let used = known.iter().fold(0, |used, (_, own)| used | own);
    let is_usual = |&bit: &u64| {
        used & bit != 0 && 3 * known.iter().filter(|(_, own)| own & bit != 0).count() >= 2 * known.len()
    };
    let usual = (0..u64::BITS).map(|bit| 1 << bit).filter(is_usual).sum::<u64>();
    if known.len() < MIN_HOSTS || usual == 0 {
        return Vec::new();
    }
    let odd: Vec<_> = known.iter().filter(|(_, own)| own & usual == 0).collect();
    let receivers: BTreeMap<_, _> = odd.iter().map(|(host, _)| (host.pair.src, host.pair.dst)).collect();
    // Hosts that talk only to each other are a job of their own. An MTU can also be the receiver's.
    let hops = if marking == Marking::PathMtu { 1 } else { odd.len().min(MAX_ODD) };
    let mixes =
        |host: &Habits| (0..hops).try_fold(host.pair.dst, |at, _| receivers.get(&at).copied()).is_none();
    // A partial view can hide what the receiver itself sends.
    let meets_usual = |host: &Habits| {
        known
            .iter()
            .any(|(peer, own)| own & usual != 0 && [peer.pair.src, peer.pair.dst].contains(&host.pair.dst))
    };
    let peers = known.len() - odd.len();
    let found: Vec<_> = odd
        .iter()
        .filter(|(host, _)| mixes(host) && (is_seen_whole || meets_usual(host)))
        .map(|&&(host, own)| (host, Difference { own, usual, peers }))
        .collect();
    if found.len() > (known.len() / 4).clamp(1, MAX_ODD) { Vec::new() } else { found }
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self { affected: Affected::new(setting), judged_ns: 0 }
    }

    fn observe(&mut self, _: &Symptoms, _: &PointStats) {}

    fn judge(&mut self, end: &mut WindowEnd) {
        let (mut by_work, mut latest_ns) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for habits in end.stats.habits() {
            latest_ns = latest_ns.max(habits.span.end_ns);
            let tenant = (!habits.spans_tenants).then_some(habits.pair.vni);
            by_work.entry((tenant, habits.ops)).or_default().push(habits);
        }
        for (alike, marking) in
            by_work.values().flat_map(|alike| Marking::ALL.map(|marking| (alike, marking)))
        {
            for (host, difference) in odd_ones(alike, marking, end.stats.is_seen_whole()) {
                if host.span.end_ns > self.judged_ns {
                    let oddity = &mut self.affected.add(Flow::any_of(host.pair), 1, host.span).evidence;
                    oddity.merge(Oddity {
                        hosts: [host.pair.src].into(),
                        differences: [(marking, difference)].into(),
                    });
                }
            }
        }
        self.judged_ns = latest_ns;
        self.affected.report(end);
    }
}

impl Evidence for Oddity {
    const KIND: Kind = Kind::Misconfiguration;
    const BLAME: Blame = Blame::Sender;

    fn merge(&mut self, later: Self) {
        self.hosts = self.hosts.union(&later.hosts).copied().take(4 * MAX_ODD).collect();
        self.differences.extend(later.differences);
    }

    fn describe(&self, _: Subject, _: &Extent) -> Description {
        let (mut told, mut checks, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for (&marking, &Difference { own, usual, peers }) in &self.differences {
            let peers = counted(peers as u64, "peer");
            told.push(format!("{}, against {} for {peers}", marking.in_words(own), marking.in_words(usual)));
            let (keys, check) = match marking {
                Marking::Dscp => (
                    ["dscp", "usual_dscp"],
                    "its traffic class (cma_roce_tos, NCCL_IB_TC), since PFC and ECN may not cover this one",
                ),
                Marking::Priority => {
                    (["priority", "usual_priority"], "its service level and its VLAN's egress priority map")
                }
                Marking::Ecn => (
                    ["ecn_capable", "usual_ecn_capable"],
                    "that ECN is enabled for its priority, or switches drop its packets where they would mark them",
                ),
                Marking::PathMtu => (["path_mtu_bytes", "usual_path_mtu_bytes"], "its interface's MTU"),
            };
            let values = [own, usual].map(|bits| marking.values(bits).next().unwrap_or(0).into());
            numbers.extend(keys.into_iter().zip(values));
            checks.push(check);
        }
        let who = if self.hosts.len() == 1 {
            "This host sends".to_owned()
        } else {
            format!("{} hosts send", self.hosts.len())
        };
        let summary = format!("{who} unlike those that do the same work: {}.", told.join("; "));
        Description {
            culprit: Some(Culprit::Senders(self.hosts.iter().copied().collect())),
            ..Description::new(
                Self::KIND,
                Severity::Warning,
                summary,
                numbers,
                format!("Check {}.", checks.join("; ")),
            )
        }
    }
}
