//! Makes one finding of what several points, or several detectors' hosts, show of one fault, and says where it lies.
//!
//! ```text
//! sightings -> faults: by hop (traces), then by part (traffic, members, parts) -> Finding
//! ```

mod faults;
mod members;
mod parts;
mod routes;
mod traces;
mod traffic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rocetap_control::{Column, Names};
use rocetap_stats::{Alignment, HopDelta, PointStats, Symptoms};
use rocetap_track::Endpoint;

use self::faults::Fault;
use self::members::Members;
use self::routes::Routes;
use self::traces::Traces;
use crate::blame::{Blame, Subject};
use crate::detector::{Culprit, Trace};
use crate::place::{HopName, Part, PartKind, Place};
use crate::sighting::{Ends, Sighting};
use crate::{Finding, Severity, correlate};

/// More are no place to look at.
const MAX_NAMED_NICS: usize = 2;

/// All points, at the end of a round of windows.
pub(crate) struct View<'a> {
    pub points: &'a [PointStats],
    pub clocks: &'a Alignment,
}

/// A finding, and the sightings that it is made of.
pub(crate) struct Located {
    pub sightings: BTreeSet<u64>,
    pub point: usize,
    /// `None` if another fault explains it. It has no id yet.
    pub finding: Option<Finding>,
}

#[derive(Default)]
pub(crate) struct Locator {
    members: Members,
    traces: Traces,
    routes: Routes,
}

impl Locator {
    pub fn set_names(&mut self, names: Arc<Names>) {
        self.members.names = names;
    }

    pub fn observe(&mut self, point: usize, symptoms: &Symptoms) {
        self.members.observe(point, symptoms);
    }

    pub fn observe_hop(&mut self, hop: &HopDelta) {
        self.traces.add(hop);
        self.routes.add(hop);
    }

    pub fn age(&mut self, point: usize, elapsed_ns: u64) {
        self.traces.age(point, elapsed_ns);
        self.routes.age(point, elapsed_ns);
    }

    /// Whether hops have shown anything since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.traces.has_news) | std::mem::take(&mut self.routes.has_news)
    }

    pub fn locate(&self, sightings: &[&Sighting], view: &View) -> Vec<Located> {
        let (named, sightings): (Vec<&Sighting>, Vec<_>) =
            sightings.iter().partition(|it| it.evidence.blame() == Blame::Named);
        let mut families = BTreeMap::<_, Vec<_>>::new();
        sightings.iter().for_each(|&it| families.entry(it.evidence.family()).or_default().push(it));
        let faults = Vec::from_iter(families.values().flat_map(|family| self.faults(family, view)));
        let is_explained = |effect: &Fault| {
            let (lead, kind) = (effect.leads[0], effect.leads[0].resembles.unwrap_or(effect.leads[0].kind));
            // One point has weighed the rest already, but for its faults of the whole fabric.
            let explains = |cause: &Sighting| match cause.point == lead.point {
                true => correlate::supersedes(cause.kind, kind),
                false => correlate::explains_once_reported(cause.kind, kind) && view.coincide(cause, lead),
            };
            let causes = Vec::from_iter(
                faults.iter().filter(|it| it.leads[0].severity > Severity::Info && explains(it.leads[0])),
            );
            let is_covered = |ends: &&Ends| causes.iter().any(|cause| cause.pairs.contains(ends));
            !causes.is_empty() && 10 * effect.pairs.iter().filter(is_covered).count() > 8 * effect.pairs.len()
        };
        let located = |fault: &Fault| Located {
            sightings: fault.leads.iter().chain(&fault.others).map(|it| it.id).collect(),
            point: fault.leads[0].point,
            finding: (!is_explained(fault)).then(|| self.finding(fault, view)),
        };
        faults.iter().map(located).chain(named.into_iter().map(|it| self.as_named(it, view))).collect()
    }

    fn as_named(&self, sighting: &Sighting, view: &View) -> Located {
        let mut description = sighting.evidence.words(sighting.subject, &sighting.extent);
        let (place, point) = (description.place.take(), &view.points[sighting.point].point().name);
        let mut finding = Finding::new(0, point, sighting.subject, &sighting.extent, description);
        finding.place = Place { points: vec![point.clone()], ..place.unwrap_or_default() };
        let mut place = finding.place.clone();
        place.remember_names(finding.addresses(), &self.members.names);
        Located { sightings: [sighting.id].into(), point: sighting.point, finding: Some(finding.at(place)) }
    }

    fn finding(&self, fault: &Fault, view: &View) -> Finding {
        let (first, name_of) = (fault.leads[0], |point: usize| view.points[point].point().name.clone());
        let (mut evidence, mut extent) = (first.evidence.copy(), first.extent.clone());
        for later in &fault.leads[1..] {
            evidence.absorb(&*later.evidence);
            extent.merge(later.extent.clone());
        }
        let blamed = || fault.causes.iter().flat_map(|cause| &cause.alternatives);
        let is_affected = |host: &Endpoint| fault.pairs.iter().any(|ends| ends.0 == *host || ends.1 == *host);
        let hosts =
            BTreeSet::from_iter(blamed().flat_map(|(it, _)| &it.addresses).copied().filter(is_affected));
        extent.is_placed = fault.link.is_some();
        let subject = match hosts.first() {
            Some(&only) if hosts.len() == 1 => Subject::Host(only),
            None if fault.leads.len() == 1 && first.subject != Subject::Fabric
                || !extent.is_placed && hosts.is_empty() =>
            {
                first.subject
            }
            _ => Subject::Part,
        };
        // An incast at each of a server's NICs is still an incast.
        let keeps_kind = fault.leads.iter().any(|it| it.kind != first.kind)
            || evidence.words(subject, &extent).kind == first.kind;
        let mut description = evidence.words(if keeps_kind { subject } else { first.subject }, &extent);
        if hosts.len() > 1 {
            description.culprit = Some(Culprit::Senders(hosts.into_iter().collect()));
        }
        let named = |[from, to]: [usize; 2]| HopName { from: name_of(from), to: name_of(to) };
        let (mut is_partly_on_hop, mut other_hops) = (false, Vec::new());
        let hop = evidence.trace().zip(fault.link).map(|(trace, link)| {
            let (hop, packets) = self.traces.hop_of(trace, link, fault.pairs.iter().copied());
            let others = self.traces.other_hops(trace, link, &fault.pairs);
            let on_hops = packets + others.iter().map(|&(_, packets)| packets).sum::<u64>();
            is_partly_on_hop = 3 * on_hops < 2 * extent.events
                && trace == Trace::Losses
                && link.into_iter().all(|point| view.has_watched(point, first));
            let key = if trace == Trace::Losses { "hop_lost_packets" } else { "hop_ecn_marks" };
            description.numbers.push((key, packets as f64));
            other_hops.extend(others.into_iter().map(|(hop, _)| named(hop)));
            named(hop)
        });
        let beyond = fault.link.is_none().then(|| self.routes.beyond(fault)).flatten().map(name_of);
        let finding = Finding::new(0, &name_of(first.point), subject, &extent, description);

        let part = |(candidate, affected_nics): &(parts::Candidate, usize)| match candidate.part.clone()? {
            (PartKind::Nic, _) => Some(self.nic(*candidate.addresses.first()?)),
            (kind, name) => Some(Part {
                kind,
                name,
                address: None,
                affected_nics: *affected_nics,
                nics: candidate.nic_count(),
            }),
        };
        let points = BTreeSet::from_iter(fault.leads.iter().chain(&fault.others).map(|it| it.point));
        let mut place = Place {
            parts: blamed().filter_map(part).collect(),
            any_of_parts: fault.causes.iter().any(|cause| cause.alternatives.len() > 1),
            hop,
            is_partly_on_hop,
            other_hops,
            beyond,
            points: points.into_iter().map(name_of).collect(),
            ..Place::default()
        };
        if place.parts.is_empty() && place.hop.is_none() && finding.hosts.len() <= MAX_NAMED_NICS {
            place.parts = finding.hosts.iter().map(|&host| self.nic(host)).collect();
            place.any_of_parts = finding.src.is_some() && finding.dst.is_some() && place.parts.len() > 1;
        }
        place.remember_names(finding.addresses(), &self.members.names);
        finding.at(place)
    }

    fn nic(&self, address: Endpoint) -> Part {
        let host = self.members.names.get(address).and_then(|name| name.part(Column::Host));
        let name = host.map_or_else(|| address.to_string(), str::to_owned);
        Part { kind: PartKind::Nic, name, address: Some(address), affected_nics: 1, nics: 1 }
    }
}
