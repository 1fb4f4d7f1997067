//! `imbalance`: traffic crowds onto one of several parallel links, while the others idle.
//!
//! Two links are parallel if one sender and one receiver each use both at the same time. So the two ports of a tap,
//! the links of two hosts and the files of a ring never are.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::{Flow, LinkLoad, PauseRun, PointStats, Symptoms, units};
use rocetap_track::{Endpoint, HostPair, Link};

use crate::affected::{Affected, Extent, HashMap};
use crate::blame::{Blame, Group, Subject};
use crate::detector::{Culprit, Description, Detector, Evidence, Setting, WindowEnd};
use crate::text::{counted, graded, mac_address, share};
use crate::{Kind, Thresholds};

const MAX_ROWS: usize = 1 << 16;
const MIN_SAMPLES: u64 = 48;
/// Fewer QPs cannot be expected to spread.
const MIN_QPS: u32 = 4;
/// From this share of the link's rate, the crowding can cost something.
const BUSY_SHARE: f64 = 0.1;

/// Each host's load on each link, with a pair that is part of it.
type Loads = BTreeMap<Endpoint, BTreeMap<Link, (LinkLoad, HostPair)>>;

#[derive(Clone, Copy, Default)]
struct Crowding {
    link: Link,
    load: LinkLoad,
    other_bytes: u64,
    others: usize,
    link_bps: f64,
}

pub(super) struct Search {
    /// Of this window, by sender and by receiver.
    rows: [HashMap<(Endpoint, Link), (LinkLoad, HostPair)>; 2],
    /// A packet and its copy can come by two links, as if they were parallel.
    has_copies: bool,
    factor: f64,
    link_bps: f64,
    affected: Affected<Crowding>,
}

/// The links that some host uses at the same time as `link`.
fn used_beside(loads: &Loads, link: Link) -> BTreeSet<Link> {
    let beside = |links: &'_ BTreeMap<Link, (LinkLoad, HostPair)>| {
        let own = links.get(&link).map(|(load, _)| load.samples.span).unwrap_or_default();
        let overlaps = move |load: &LinkLoad| {
            load.samples.span.start_ns < own.end_ns && own.start_ns < load.samples.span.end_ns
        };
        Vec::from_iter(
            links
                .iter()
                .filter(|&(&other, (load, _))| other != link && overlaps(load))
                .map(|(&other, _)| other),
        )
    };
    loads.values().filter(|links| links.len() > 1).flat_map(beside).collect()
}

impl Search {
    /// `view` keeps what tells the links apart.
    fn crowded(&self, view: fn(Link) -> Link) -> Vec<(Subject, HostPair, Crowding)> {
        let ends @ [senders, receivers] = &self.rows.each_ref().map(|rows| {
            let mut loads = Loads::new();
            for (&(host, link), &(more, pair)) in rows {
                let (load, known) =
                    loads.entry(host).or_default().entry(view(link)).or_insert((LinkLoad::default(), pair));
                load.add(&more);
                *known = pair.min(*known);
            }
            loads
        });
        let mut totals = BTreeMap::<Link, LinkLoad>::new();
        senders.values().flatten().for_each(|(&link, (load, _))| totals.entry(link).or_default().add(load));
        let shared: BTreeSet<_> =
            receivers.values().filter(|links| links.len() > 1).flat_map(BTreeMap::keys).collect();
        let judge = |&link: &Link| {
            let load = *totals
                .get(&link)
                .filter(|load| load.samples.count >= MIN_SAMPLES && load.qps.count_ones() >= MIN_QPS)?;
            let others = &used_beside(receivers, link) & &used_beside(senders, link);
            let other_bytes: u64 = others.iter().map(|other| totals[other].bytes).sum();
            let idle =
                others.iter().filter(|other| load.bytes as f64 >= self.factor * totals[*other].bytes as f64);
            if 2 * idle.count() <= others.len() {
                return None;
            }
            let busiest = |loads: &Loads| {
                loads.values().filter_map(|links| links.get(&link)).max_by_key(|(own, _)| own.bytes).copied()
            };
            let [(sent, from), (received, to)] = [busiest(&ends[0])?, busiest(&ends[1])?];
            let (subject, pair) = match [sent, received].map(|own| 2 * own.bytes > load.bytes) {
                [true, true] => {
                    (Subject::pair(HostPair { dst: to.dst, ..from }), HostPair { dst: to.dst, ..from })
                }
                [true, false] => (Subject::Host(from.src), from),
                [false, true] => (Subject::Host(to.dst), to),
                [false, false] => (Subject::Fabric, HostPair::default()),
            };
            Some((
                subject,
                pair,
                Crowding { link, load, other_bytes, others: others.len(), link_bps: self.link_bps },
            ))
        };
        shared.into_iter().filter_map(judge).collect()
    }
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self {
            rows: Default::default(),
            has_copies: false,
            factor: 0.0,
            link_bps: setting.config.points[setting.point]
                .link_bps
                .map_or(PauseRun::SLOWEST_BPS, |bps| bps as f64),
            affected: Affected::new(setting),
        }
    }

    fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.factor = thresholds.imbalance_factor;
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        self.has_copies |= symptoms.copies > 0;
        for ((pair, link), more) in &symptoms.signs.links {
            for (rows, key) in self.rows.iter_mut().zip([(pair.src, *link), (pair.dst, *link)]) {
                if rows.len() < MAX_ROWS || rows.contains_key(&key) {
                    rows.entry(key).or_insert((LinkLoad::default(), *pair)).0.add(more);
                }
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        let views: [fn(Link) -> Link; 2] = [
            |link| Link { next_hop: None, ..link },
            |link| Link { next_hop: link.next_hop, ..Link::default() },
        ];
        let is_whole =
            !std::mem::take(&mut self.has_copies) && self.rows.iter().all(|rows| rows.len() < MAX_ROWS);
        let found = views
            .into_iter()
            .filter(|_| is_whole)
            .map(|view| self.crowded(view))
            .find(|found| !found.is_empty());
        let mut groups = Vec::new();
        for (subject, pair, crowding) in found.unwrap_or_default() {
            let samples = crowding.load.samples;
            self.affected.add(Flow::any_of(pair), samples.count, samples.span).evidence.merge(crowding);
            groups.push(Group { subject, pairs: vec![pair], events: samples.count });
        }
        self.affected.report_groups(end, crate::blame::gather(groups.into_iter()), |_, _| true);
        self.rows.iter_mut().for_each(HashMap::clear);
    }
}

impl Crowding {
    fn bps(&self) -> f64 {
        self.load.bytes as f64 * 8e9 / self.load.samples.span.length_ns().max(1) as f64
    }

    fn link_name(&self) -> String {
        match self.link {
            Link { next_hop: Some(mac), .. } => format!("the link to {}", mac_address(mac)),
            Link { switch: Some(switch), session, .. } => {
                format!(
                    "what {switch} mirrors{}",
                    session.map(|id| format!(" in session {id}")).unwrap_or_default()
                )
            }
            Link { port: port @ ..Link::PORTS_PER_FILE, .. } => format!("tapped interface {port}"),
            Link { port, .. } => format!(
                "interface {} of capture {}",
                port % Link::PORTS_PER_FILE,
                port / Link::PORTS_PER_FILE + 1
            ),
        }
    }
}

impl Evidence for Crowding {
    const KIND: Kind = Kind::Imbalance;
    const BLAME: Blame = Blame::SharedHost;

    fn merge(&mut self, later: Self) {
        *self = if later.bps() >= self.bps() { later } else { *self };
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description {
        let crowded = share(self.load.bytes, self.load.bytes.saturating_add(self.other_bytes));
        let summary = format!(
            "Traffic crowds onto one of {}: {} carries about {:.0}% of it, {}, in {} or more.",
            counted(self.others as u64 + 1, "parallel link"),
            self.link_name(),
            100.0 * crowded,
            units::rate(Some(self.bps() as u64)),
            counted(self.load.qps.count_ones().into(), "QP")
        );
        let description = Description::new(
            Self::KIND,
            graded(self.bps() / self.link_bps, BUSY_SHARE, f64::INFINITY),
            summary,
            vec![
                ("links", self.others as f64 + 1.0),
                ("crowded_share", crowded),
                ("crowded_bps", self.bps().round()),
            ],
            "Check that the LAG or ECMP hash takes in the UDP source port, that the QPs use different ones, and that \
             switches in a row do not hash alike.",
        );
        let culprit = match subject {
            Subject::Host(host) if extent.pairs.keys().all(|pair| pair.src == host) => {
                Some(Culprit::Senders(vec![host]))
            }
            Subject::Host(host) => Some(Culprit::Receiver(host)),
            _ => None,
        };
        Description { culprit, ..description }
    }
}
