//! The cases of all points. A fault that goes on extends its case, whichever point saw it first.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rocetap_track::HostPair;

use super::blame::Subject;
use super::evidence::{Evidence, Family};
use super::{Finding, FindingCount, Severity, wording};
use crate::{Config, SECOND_NS, Source};

/// A case that has been quiet this long is closed, and the same fault opens another.
pub(super) const CLOSE_NS: u64 = 60 * SECOND_NS;
/// Until it has been quiet this long, a case is ongoing and explains other symptoms.
const ONGOING_NS: u64 = 15 * SECOND_NS;
const MAX_CLOSED: usize = 1000;
/// While the whole fabric has a fault, a pair or a host needs this many thresholds for a case of its own.
const ABOVE_BACKGROUND: u64 = 10;

pub(super) struct Case {
    pub id: u64,
    pub point: usize,
    pub family: Family,
    pub subject: Subject,
    pub evidence: Evidence,
    /// By its point's clock.
    quiet_ns: u64,
    /// Put into words when the evidence changes, since readers hold up merging.
    finding: Option<Finding>,
    /// A bit for each kind that it has counted as.
    counted: u16,
}

impl Case {
    fn is_ongoing(&self) -> bool {
        self.quiet_ns < ONGOING_NS
    }

    fn matters(&self) -> bool {
        self.is_ongoing() && self.finding.as_ref().is_some_and(|finding| finding.severity > Severity::Info)
    }
}

pub(crate) struct Ledger {
    points: Vec<String>,
    /// How long a closed case stays listed.
    keep_ns: u64,
    open: Vec<Case>,
    /// With the point and the quiet time of each, oldest first.
    closed: Vec<(usize, u64, Finding)>,
    /// By point and kind.
    made: Vec<[u64; Finding::KINDS.len()]>,
    pub dropped: u64,
}

impl Ledger {
    pub fn new(config: &Config) -> Self {
        Self {
            points: config.points.iter().map(|point| point.name.clone()).collect(),
            keep_ns: if config.source == Source::Live { config.limits.idle_ns } else { u64::MAX },
            open: Vec::new(),
            closed: Vec::new(),
            made: vec![Default::default(); config.points.len()],
            dropped: 0,
        }
    }

    /// Lets a point's time pass.
    pub(super) fn age(&mut self, point: usize, elapsed_ns: u64) {
        self.closed.retain_mut(|(at, quiet_ns, _)| {
            *quiet_ns = quiet_ns.saturating_add(if *at == point { elapsed_ns } else { 0 });
            *quiet_ns <= self.keep_ns
        });
        let is_over = |case: &mut Case| {
            case.quiet_ns = case.quiet_ns.saturating_add(if case.point == point { elapsed_ns } else { 0 });
            case.quiet_ns > CLOSE_NS
        };
        for case in self.open.extract_if(.., is_over) {
            self.closed.extend(case.finding.map(|finding| (point, CLOSE_NS, finding)));
        }
        while self.closed.len() > MAX_CLOSED {
            let mildest = (0..self.closed.len()).min_by_key(|&index| self.closed[index].2.severity);
            self.closed.remove(mildest.unwrap_or(0));
            self.dropped += 1;
        }
    }

    /// Whether a case of one of `families` that is going on and above info, at any point, takes in the pair.
    pub(super) fn explains(&self, families: &[Family], hosts: &HostPair) -> bool {
        let mut cases = self.open.iter().filter(|case| case.matters());
        cases.any(|case| families.contains(&case.family) && case.subject.includes(Subject::pair(*hosts)))
    }

    /// Whether any evidence at all would extend a case.
    pub(super) fn is_open(&self, point: usize, family: Family, subject: Subject) -> bool {
        self.open
            .iter()
            .any(|case| case.point == point && case.family == family && case.subject.includes(subject))
    }

    pub(super) fn file(&mut self, point: usize, family: Family, subject: Subject, evidence: Evidence) {
        let find = |fits: &dyn Fn(&Case) -> bool| {
            self.open.iter().position(|case| case.point == point && fits(case))
        };
        let same = find(&|case| case.family == family && case.subject.includes(subject));
        let is_told =
            |case: &Case| case.family == family && case.is_ongoing() && case.subject.includes(subject);
        if same.is_none() && subject != Subject::Fabric && self.open.iter().any(is_told) {
            return;
        }
        let narrower = || find(&|case| case.family == family && subject.includes(case.subject));
        let background = || {
            let is_slight = family == Family::Loss && evidence.events < ABOVE_BACKGROUND * family.threshold();
            find(&|case| is_slight && case.family == family && case.subject == Subject::Fabric)
        };
        // The first timeouts of a black hole look like silent loss.
        let mistaken = || {
            find(&|case| {
                (family, case.family) == (Family::BlackHole, Family::Loss)
                    && (subject.includes(case.subject) || case.subject.includes(subject))
                    && case.evidence.is_silent()
                    && case.evidence.span.start_ns.saturating_add(SECOND_NS) >= evidence.span.start_ns
            })
        };
        let index = same.or_else(narrower).or_else(background).or_else(mistaken).unwrap_or_else(|| {
            let id = FixedState::with_seed(0).hash_one((
                &self.points[point],
                family,
                subject,
                evidence.span.start_ns,
            ));
            let evidence = Evidence::default();
            self.open.push(Case {
                id,
                point,
                family,
                subject,
                evidence,
                quiet_ns: 0,
                finding: None,
                counted: 0,
            });
            self.open.len() - 1
        });
        let case = &mut self.open[index];
        if case.family != family {
            (case.family, case.evidence) = (family, Evidence::default());
        }
        if subject.includes(case.subject) {
            case.subject = subject;
        }
        case.evidence.merge(evidence);
        case.quiet_ns = 0;
        let finding = wording::finding(case, &self.points[point]);
        let rank = case.finding.insert(finding).rank();
        self.made[point][rank] += u64::from(case.counted & 1 << rank == 0);
        case.counted |= 1 << rank;
    }

    pub fn counts(&self, point: usize, finished: bool) -> Vec<FindingCount> {
        let ongoing = self.open.iter().filter(|case| case.point == point && !finished && case.matters());
        let ongoing = ongoing.flat_map(|case| &case.finding);
        let count = |(kind, made)| FindingCount {
            kind,
            made,
            ongoing: ongoing.clone().filter(|finding| finding.kind == kind).count() as u64,
        };
        Finding::KINDS.into_iter().zip(self.made[point]).map(count).collect()
    }

    /// Worst first, and what goes on before what is over.
    pub fn findings(&self, finished: bool) -> Vec<Finding> {
        let open = self.open.iter().filter_map(|case| {
            Some(Finding { ongoing: !finished && case.is_ongoing(), ..case.finding.clone()? })
        });
        let mut findings: Vec<_> =
            open.chain(self.closed.iter().map(|(.., finding)| finding.clone())).collect();
        findings.sort_by_key(|finding| {
            let events: u64 = finding.qps.iter().map(|qp| qp.events).sum();
            (Reverse((finding.ongoing, finding.severity)), finding.rank(), Reverse(events), finding.start_ns)
        });
        findings
    }
}
