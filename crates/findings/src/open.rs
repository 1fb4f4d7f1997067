//! The sightings and the findings of all points. A fault that goes on extends its sightings, and so its finding.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rocetap_stats::{Config, SECOND_NS, Source, Span};
use rocetap_track::HostPair;

use crate::affected::Extent;
use crate::blame::Subject;
use crate::detector::{Description, Evidence};
use crate::locate::{Located, Locator, View};
use crate::nccl::Jobs;
use crate::sighting::{Held, Sighting};
use crate::{Finding, FindingCount, Findings, Kind, Severity, correlate};

/// A finding that has been quiet this long is closed, and the same fault opens another.
pub(crate) const CLOSE_NS: u64 = 60 * SECOND_NS;
/// Until it has been quiet this long, a finding is ongoing and explains other symptoms.
const ONGOING_NS: u64 = 15 * SECOND_NS;
const MAX_CLOSED: usize = 1000;

impl Sighting {
    fn is_ongoing(&self) -> bool {
        self.quiet_ns < ONGOING_NS
    }
}

struct Open {
    located: Located,
    /// The points and kinds that it has counted under.
    counted: BTreeSet<(usize, Kind)>,
}

struct Closed {
    point: usize,
    subjects: Vec<Subject>,
    quiet_ns: u64,
    finding: Finding,
}

pub(crate) struct OpenFindings {
    points: Vec<String>,
    /// How long a closed finding stays listed.
    keep_ns: u64,
    /// Oldest first, as are the closed findings.
    sightings: Vec<Sighting>,
    /// By id.
    open: BTreeMap<u64, Open>,
    closed: Vec<Closed>,
    /// The latest ids of findings that turned out to be part of another.
    withdrawn: Vec<String>,
    /// By point and kind.
    made: BTreeMap<(usize, Kind), u64>,
    omitted: u64,
}

impl OpenFindings {
    pub fn new(config: &Config) -> Self {
        Self {
            points: config.points.iter().map(|point| point.name.clone()).collect(),
            keep_ns: if config.source == Source::Live { config.limits.idle_ns } else { u64::MAX },
            sightings: Vec::new(),
            open: BTreeMap::new(),
            closed: Vec::new(),
            withdrawn: Vec::new(),
            made: BTreeMap::new(),
            omitted: 0,
        }
    }

    /// The ids of the findings that have a sighting of which this is so.
    fn findings_with(&self, is_so: impl Fn(&Sighting) -> bool) -> BTreeSet<u64> {
        self.sightings.iter().filter(|it| is_so(it)).filter_map(|it| it.finding).collect()
    }

    /// Makes findings of the sightings that go on. Those that have ended keep their words and names.
    pub fn locate(&mut self, locator: &mut Locator, view: &View) {
        if !locator.take_news() && !self.sightings.iter().any(|it| it.has_news) {
            return;
        }
        let extended = self.findings_with(|it| it.has_news);
        let is_extended = |it: &&mut Sighting| it.finding.is_some_and(|id| extended.contains(&id));
        self.sightings.iter_mut().filter(is_extended).for_each(|it| it.quiet_ns = 0);
        let ended = self.findings_with(|it| !it.is_ongoing());
        let ongoing = Vec::from_iter(
            self.sightings.iter().filter(|it| it.finding.is_none_or(|id| !ended.contains(&id))),
        );
        let all = locator.locate(&ongoing, view);
        let mut earlier = BTreeMap::from_iter(self.open.extract_if(.., |id, _| !ended.contains(id)));
        for mut located in all {
            let mut own =
                Vec::from_iter(self.sightings.iter_mut().filter(|it| located.sightings.contains(&it.id)));
            let known = own.iter().find_map(|it| earlier.remove_entry(&it.finding?));
            let is_free = |id: &u64| !self.open.contains_key(id) && !earlier.contains_key(id);
            let fresh = (0..).map(|step: u64| own[0].id.wrapping_add(step << 16)).find(is_free);
            let (id, known) = known.map_or((fresh.unwrap_or(0), None), |(id, open)| (id, Some(open)));
            let has_news = own.iter().any(|it| it.has_news);
            own.iter_mut().for_each(|it| (it.finding, it.has_news) = (Some(id), false));
            located.finding.iter_mut().for_each(|finding| finding.id = Finding::id_of(id));
            let hop = |it: &Located| it.finding.as_ref().map(|finding| finding.place.hop.clone());
            let beyond = |it: &Located| it.finding.as_ref().and_then(|finding| finding.place.beyond.clone());
            let mut open = match known {
                Some(known)
                    if !has_news
                        && hop(&known.located).flatten().is_none()
                        && hop(&known.located) == hop(&located)
                        && beyond(&known.located) == beyond(&located)
                        && known.located.sightings == located.sightings =>
                {
                    known
                }
                known => Open { located, counted: known.map(|it| it.counted).unwrap_or_default() },
            };
            self.withdrawn.retain(|other| *other != Finding::id_of(id));
            match &open.located.finding {
                Some(finding) => {
                    let key = (open.located.point, finding.kind);
                    *self.made.entry(key).or_default() += u64::from(open.counted.insert(key));
                }
                None => self.withdrawn.push(Finding::id_of(id)),
            }
            self.open.insert(id, open);
        }
        self.withdrawn.extend(earlier.into_keys().map(Finding::id_of));
        self.withdrawn.drain(..self.withdrawn.len().saturating_sub(MAX_CLOSED));
    }

    /// Lets a point's time pass.
    pub fn age(&mut self, point: usize, elapsed_ns: u64) {
        let age = |at: usize, quiet_ns: &mut u64| {
            *quiet_ns = quiet_ns.saturating_add(if at == point { elapsed_ns } else { 0 });
            *quiet_ns
        };
        self.closed.retain_mut(|closed| age(closed.point, &mut closed.quiet_ns) <= self.keep_ns);
        for it in &mut self.sightings {
            let longest_ns = if it.evidence.is_silence() && it.quiet_ns == 0 { 1 } else { u64::MAX };
            it.quiet_ns = age(it.point, &mut it.quiet_ns).min(longest_ns);
        }
        for id in self.findings_with(|it| it.quiet_ns > CLOSE_NS) {
            let subjects =
                self.sightings.extract_if(.., |it| it.finding == Some(id)).map(|it| it.subject).collect();
            if let Some(Located { point, finding: Some(finding), .. }) =
                self.open.remove(&id).map(|it| it.located)
            {
                self.closed.push(Closed { point, subjects, quiet_ns: CLOSE_NS, finding });
            }
        }
        while self.closed.len() > MAX_CLOSED {
            let mildest = (0..self.closed.len()).min_by_key(|&index| self.closed[index].finding.severity);
            self.closed.remove(mildest.unwrap_or(0));
            self.omitted += 1;
        }
    }

    /// Whether a finding of one of `kinds` that is above info takes in the pair: one at any point that is ongoing, or
    /// of the same time.
    pub fn is_reported(&self, point: usize, kinds: &[Kind], hosts: &HostPair, span: Span) -> bool {
        let pair = Subject::pair(*hosts);
        let is_current = |it: &Sighting| it.is_ongoing() || overlap(it.extent.span, span);
        let mut alarms = self.sightings.iter().filter(|it| it.severity > Severity::Info && is_current(it));
        alarms.any(|it| kinds.contains(&it.kind) && it.subject.includes(pair))
            || kinds.iter().any(|&kind| self.was_told_elsewhere(point, kind, pair, span))
    }

    /// At any point.
    pub fn is_ongoing(&self, kind: Kind) -> bool {
        self.sightings.iter().any(|it| it.kind == kind && it.severity > Severity::Info && it.is_ongoing())
    }

    /// Whether any evidence at all would extend a finding.
    pub fn is_open<E: Evidence>(&self, point: usize, subject: Subject) -> bool {
        self.sightings.iter().any(|it| it.point == point && it.takes_in::<E>(subject))
    }

    /// Takes back what blamed no one among these pairs at this time, since the evidence that follows does.
    pub fn retract_unplaced<E: Evidence>(&mut self, point: usize, pairs: &BTreeSet<HostPair>, span: Span) {
        self.sightings.retain(|it| {
            let is_then = it.point != point || overlap(it.extent.span, span);
            let is_among = || it.extent.pairs.keys().all(|hosts| pairs.contains(hosts));
            !(it.evidence.family() == E::KIND && it.subject == Subject::Fabric && is_then && is_among())
        });
    }

    pub fn add<E: Evidence>(&mut self, point: usize, mut subject: Subject, mut extent: Extent, evidence: E) {
        if subject != Subject::Fabric
            && !self.is_open::<E>(point, subject)
            && self.was_told_elsewhere(point, E::KIND, subject, extent.span)
        {
            return;
        }
        let place = self.sighting_for(point, subject, &extent, &evidence);
        let mut evidence: Box<dyn Held> = Box::new(evidence);
        let (id, finding) = match place.map(|place| self.sightings.remove(place)) {
            None => {
                let name = (&self.points[point], E::KIND as isize, subject, extent.span.start_ns);
                (FixedState::with_seed(0).hash_one(name), None)
            }
            Some(mut earlier) => {
                if earlier.evidence.family() == E::KIND {
                    earlier.evidence.absorb(&*evidence);
                    earlier.extent.merge(extent);
                    (evidence, extent) = (earlier.evidence, earlier.extent);
                }
                subject = if earlier.subject.includes(subject) { earlier.subject } else { subject };
                (earlier.id, earlier.finding)
            }
        };
        let Description { kind, severity, resembles, .. } = evidence.words(subject, &extent);
        self.sightings.insert(
            place.unwrap_or(self.sightings.len()),
            Sighting {
                id,
                point,
                subject,
                extent,
                evidence,
                kind,
                severity,
                resembles,
                quiet_ns: 0,
                has_news: true,
                finding,
            },
        );
    }

    /// By a finding that has been closed: an appliance can replay one file far ahead of another.
    fn was_told_elsewhere(&self, point: usize, kind: Kind, subject: Subject, span: Span) -> bool {
        self.closed.iter().any(|Closed { point: at, subjects, finding, .. }| {
            *at != point
                && finding.kind == kind
                && finding.severity > Severity::Info
                && subjects.iter().any(|told| told.includes(subject))
                && overlap(Span { start_ns: finding.start_ns, end_ns: finding.end_ns }, span)
        })
    }

    /// The point's sighting that this evidence extends, widens or takes over.
    fn sighting_for<E: Evidence>(
        &self,
        point: usize,
        subject: Subject,
        extent: &Extent,
        evidence: &E,
    ) -> Option<usize> {
        let find = |fits: &dyn Fn(&Sighting) -> bool| {
            self.sightings.iter().position(|it| it.point == point && fits(it))
        };
        let narrower = || find(&|it| it.evidence.family() == E::KIND && subject.includes(it.subject));
        let holds = |subject: Subject, hosts: &HostPair| subject.includes(Subject::pair(*hosts));
        let misplaced = || {
            find(&|it| {
                it.evidence.family() == E::KIND
                    && E::TENTATIVE > 0
                    && match (it.subject, subject) {
                        (Subject::Fabric, _) => it.extent.pairs.keys().all(|hosts| holds(subject, hosts)),
                        (_, Subject::Fabric) => {
                            it.extent.events < E::TENTATIVE
                                && extent.pairs.keys().any(|hosts| holds(it.subject, hosts))
                        }
                        _ => false,
                    }
            })
        };
        let mistaken = || {
            let kind = evidence.describe(subject, extent).kind;
            find(&|it| {
                correlate::supersedes(kind, it.resembles.unwrap_or(it.kind))
                    && (subject.includes(it.subject) || it.subject.includes(subject))
                    && it.extent.span.start_ns.saturating_add(SECOND_NS) >= extent.span.start_ns
            })
        };
        find(&|it| it.takes_in::<E>(subject)).or_else(narrower).or_else(misplaced).or_else(mistaken)
    }

    /// Once the input has ended, nothing is ongoing.
    pub fn list(&self, has_ended: bool, jobs: &Jobs) -> Findings {
        let ended = self.findings_with(|it| has_ended || !it.is_ongoing());
        let mut ongoing = BTreeMap::<_, u64>::new();
        let mut list = Vec::new();
        for (id, Open { located: Located { point, finding, .. }, .. }) in &self.open {
            let Some(finding) = finding else { continue };
            let finding = Finding { ongoing: !ended.contains(id), ..finding.clone() };
            *ongoing.entry((*point, finding.kind)).or_default() +=
                u64::from(finding.ongoing && finding.severity > Severity::Info);
            list.push(finding);
        }
        list.extend(self.closed.iter().map(|closed| closed.finding.clone()));
        list.sort_by_key(|finding| {
            let events: u64 = finding.qps.iter().map(|qp| qp.events).sum();
            let rank = Kind::ALL.iter().position(|&kind| kind == finding.kind);
            (Reverse((finding.ongoing, finding.severity)), rank, Reverse(events), finding.start_ns)
        });
        let count = |point: usize, kind: Kind| {
            let [made, ongoing] =
                [&self.made, &ongoing].map(|counts| counts.get(&(point, kind)).copied().unwrap_or(0));
            FindingCount { kind, made, ongoing }
        };
        let counts =
            (0..self.points.len()).map(|point| Kind::ALL.iter().map(|&kind| count(point, kind)).collect());
        Findings {
            list,
            jobs: jobs.list.clone(),
            jobs_omitted: jobs.omitted,
            counts: counts.collect(),
            withdrawn: self.withdrawn.clone(),
            omitted: self.omitted,
        }
    }
}

fn overlap(one: Span, other: Span) -> bool {
    one.start_ns <= other.end_ns && other.start_ns <= one.end_ns
}
