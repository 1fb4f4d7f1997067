//! The findings of all points. A fault that goes on extends its finding, whichever point saw it first.

use std::any::Any;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rocetap_stats::{Config, SECOND_NS, Source, Span};
use rocetap_track::HostPair;

use crate::affected::Extent;
use crate::blame::Subject;
use crate::detector::Evidence;
use crate::{Finding, FindingCount, Findings, Kind, Severity, correlate};

/// A finding that has been quiet this long is closed, and the same fault opens another.
pub(crate) const CLOSE_NS: u64 = 60 * SECOND_NS;
/// Until it has been quiet this long, a finding is ongoing and explains other symptoms.
const ONGOING_NS: u64 = 15 * SECOND_NS;
const MAX_CLOSED: usize = 1000;

struct Open {
    id: u64,
    point: usize,
    subject: Subject,
    extent: Extent,
    evidence: Box<dyn Any + Send>,
    finding: Finding,
    resembles: Option<Kind>,
    /// By its point's clock.
    quiet_ns: u64,
    /// The kinds that it has counted as.
    counted: BTreeSet<Kind>,
}

impl Open {
    fn is_ongoing(&self) -> bool {
        self.quiet_ns < ONGOING_NS
    }

    fn matters(&self) -> bool {
        self.is_ongoing() && self.finding.severity > Severity::Info
    }

    fn takes_in<E: Evidence>(&self, subject: Subject) -> bool {
        self.evidence.is::<E>() && self.subject.includes(subject)
    }
}

struct Closed {
    point: usize,
    subject: Subject,
    quiet_ns: u64,
    finding: Finding,
}

pub(crate) struct OpenFindings {
    points: Vec<String>,
    /// How long a closed finding stays listed.
    keep_ns: u64,
    open: Vec<Open>,
    /// Oldest first.
    closed: Vec<Closed>,
    /// By point and kind.
    made: BTreeMap<(usize, Kind), u64>,
    omitted: u64,
}

impl OpenFindings {
    pub fn new(config: &Config) -> Self {
        Self {
            points: config.points.iter().map(|point| point.name.clone()).collect(),
            keep_ns: if config.source == Source::Live { config.limits.idle_ns } else { u64::MAX },
            open: Vec::new(),
            closed: Vec::new(),
            made: BTreeMap::new(),
            omitted: 0,
        }
    }

    /// Lets a point's time pass.
    pub fn age(&mut self, point: usize, elapsed_ns: u64) {
        let age = |at: usize, quiet_ns: &mut u64| {
            *quiet_ns = quiet_ns.saturating_add(if at == point { elapsed_ns } else { 0 });
            *quiet_ns
        };
        self.closed.retain_mut(|closed| age(closed.point, &mut closed.quiet_ns) <= self.keep_ns);
        let over = self.open.extract_if(.., |open| age(open.point, &mut open.quiet_ns) > CLOSE_NS);
        self.closed.extend(over.map(|open| Closed {
            point,
            subject: open.subject,
            quiet_ns: CLOSE_NS,
            finding: open.finding,
        }));
        while self.closed.len() > MAX_CLOSED {
            let mildest = (0..self.closed.len()).min_by_key(|&index| self.closed[index].finding.severity);
            self.closed.remove(mildest.unwrap_or(0));
            self.omitted += 1;
        }
    }

    /// Whether a finding of one of `kinds` that is above info takes in the pair: one that is ongoing at any point, or
    /// another point's of the same time.
    pub fn is_reported(&self, point: usize, kinds: &[Kind], hosts: &HostPair, span: Span) -> bool {
        let (mut ongoing, pair) = (self.open.iter().filter(|open| open.matters()), Subject::pair(*hosts));
        ongoing.any(|open| kinds.contains(&open.finding.kind) && open.subject.includes(pair))
            || kinds.iter().any(|&kind| self.was_told_elsewhere(point, kind, pair, span))
    }

    /// Whether any evidence at all would extend a finding.
    pub fn is_open<E: Evidence>(&self, point: usize, subject: Subject) -> bool {
        self.open.iter().any(|open| open.point == point && open.takes_in::<E>(subject))
    }

    pub fn add<E: Evidence>(
        &mut self,
        point: usize,
        mut subject: Subject,
        mut extent: Extent,
        mut evidence: E,
    ) {
        let is_told = |open: &Open| open.is_ongoing() && open.takes_in::<E>(subject);
        if subject != Subject::Fabric
            && !self.is_open::<E>(point, subject)
            && (self.open.iter().any(is_told)
                || self.was_told_elsewhere(point, E::KIND, subject, extent.span))
        {
            return;
        }
        let place = self.finding_for(point, subject, &extent, &evidence);
        let (id, mut counted) = match place.map(|place| self.open.remove(place)) {
            None => {
                let name = (&self.points[point], E::KIND as isize, subject, extent.span.start_ns);
                (FixedState::with_seed(0).hash_one(name), BTreeSet::new())
            }
            Some(mut earlier) => {
                if let Ok(mut known) = earlier.evidence.downcast::<E>() {
                    known.merge(evidence);
                    earlier.extent.merge(extent);
                    (evidence, extent) = (*known, earlier.extent);
                }
                subject = if earlier.subject.includes(subject) { earlier.subject } else { subject };
                (earlier.id, earlier.counted)
            }
        };
        let description = evidence.describe(subject, &extent);
        *self.made.entry((point, description.kind)).or_default() +=
            u64::from(counted.insert(description.kind));
        let resembles = description.resembles;
        let finding = Finding::new(id, &self.points[point], subject, &extent, description);
        let evidence = Box::new(evidence);
        let open = Open { id, point, subject, extent, evidence, finding, resembles, quiet_ns: 0, counted };
        self.open.insert(place.unwrap_or(self.open.len()), open);
    }

    /// One file can be read far ahead of another.
    fn was_told_elsewhere(&self, point: usize, kind: Kind, subject: Subject, span: Span) -> bool {
        let open = self.open.iter().map(|open| (open.point, open.subject, &open.finding));
        let closed = self.closed.iter().map(|closed| (closed.point, closed.subject, &closed.finding));
        open.chain(closed).any(|(at, told, finding)| {
            let overlaps = finding.start_ns <= span.end_ns && span.start_ns <= finding.end_ns;
            at != point
                && finding.kind == kind
                && finding.severity > Severity::Info
                && told.includes(subject)
                && overlaps
        })
    }

    /// The point's finding that this evidence extends, widens or takes over.
    fn finding_for<E: Evidence>(
        &self,
        point: usize,
        subject: Subject,
        extent: &Extent,
        evidence: &E,
    ) -> Option<usize> {
        let find = |fits: &dyn Fn(&Open) -> bool| {
            self.open.iter().position(|open| open.point == point && fits(open))
        };
        let narrower = || find(&|open| open.evidence.is::<E>() && subject.includes(open.subject));
        let holds = |subject: Subject, hosts: &HostPair| subject.includes(Subject::pair(*hosts));
        let misplaced = || {
            find(&|open| {
                open.evidence.is::<E>()
                    && E::TENTATIVE > 0
                    && match (open.subject, subject) {
                        (Subject::Fabric, _) => open.extent.pairs.iter().all(|hosts| holds(subject, hosts)),
                        (_, Subject::Fabric) => {
                            open.extent.events < E::TENTATIVE
                                && extent.pairs.iter().any(|hosts| holds(open.subject, hosts))
                        }
                        _ => false,
                    }
            })
        };
        let mistaken = || {
            let kind = evidence.describe(subject, extent).kind;
            find(&|open| {
                correlate::supersedes(kind, open.resembles.unwrap_or(open.finding.kind))
                    && (subject.includes(open.subject) || open.subject.includes(subject))
                    && open.extent.span.start_ns.saturating_add(SECOND_NS) >= extent.span.start_ns
            })
        };
        find(&|open| open.takes_in::<E>(subject)).or_else(narrower).or_else(misplaced).or_else(mistaken)
    }

    /// Once the input has ended, nothing is ongoing.
    pub fn list(&self, has_ended: bool) -> Findings {
        let open = self
            .open
            .iter()
            .map(|open| Finding { ongoing: !has_ended && open.is_ongoing(), ..open.finding.clone() });
        let mut list: Vec<_> = open.chain(self.closed.iter().map(|closed| closed.finding.clone())).collect();
        list.sort_by_key(|finding| {
            let events: u64 = finding.qps.iter().map(|qp| qp.events).sum();
            let rank = Kind::ALL.iter().position(|&kind| kind == finding.kind);
            (Reverse((finding.ongoing, finding.severity)), rank, Reverse(events), finding.start_ns)
        });
        let count = |point: usize, kind: Kind| {
            let ongoing = self.open.iter().filter(|open| !has_ended && open.point == point && open.matters());
            let ongoing = ongoing.filter(|open| open.finding.kind == kind).count() as u64;
            FindingCount { kind, made: self.made.get(&(point, kind)).copied().unwrap_or(0), ongoing }
        };
        let counts =
            (0..self.points.len()).map(|point| Kind::ALL.iter().map(|&kind| count(point, kind)).collect());
        Findings { list, counts: counts.collect(), omitted: self.omitted }
    }
}
