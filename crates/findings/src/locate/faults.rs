//! Sorts the sightings of one type of evidence, from all points, into faults.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::{PointStats, SECOND_NS, Span};
use rocetap_track::HostPair;

use super::parts::{Cause, Search};
use super::traces::Link;
use super::{Locator, View, traffic};
use crate::blame::{Blame, Subject};
use crate::detector::Trace;
use crate::place::PartKind;
use crate::sighting::{Ends, Sighting};

/// A sighting goes to the cause with most of its events, if that has this share.
const HOME_SHARE: f64 = 0.2;

type Events = BTreeMap<Ends, f64>;

/// What the evidence points to.
struct Home {
    link: Option<Link>,
    cause: Option<Cause>,
    pairs: BTreeSet<Ends>,
}

pub(super) struct Fault<'a> {
    /// Those of the point that saw it best, the largest first; and those of the others.
    pub leads: Vec<&'a Sighting>,
    pub others: Vec<&'a Sighting>,
    pub link: Option<Link>,
    pub causes: Vec<Cause>,
    pub pairs: BTreeSet<Ends>,
}

fn total(events: &Events) -> f64 {
    events.values().sum()
}

fn within(events: &Events, pairs: &BTreeSet<Ends>) -> f64 {
    events.iter().filter(|(ends, _)| pairs.contains(ends)).map(|(_, count)| count).sum()
}

impl View<'_> {
    /// Two points whose clocks are not known against each other may have seen anything at one time.
    pub(super) fn coincide(&self, one: &Sighting, other: &Sighting) -> bool {
        const SLACK_NS: u64 = 5 * SECOND_NS;
        let Span { start_ns, end_ns } = other.extent.span;
        self.clocks.convert(one.extent.span, one.point, other.point).is_none_or(|span| {
            span.start_ns <= end_ns.saturating_add(SLACK_NS)
                && start_ns <= span.end_ns.saturating_add(SLACK_NS)
        })
    }

    /// Whether a point's capture spans most of a sighting.
    pub(super) fn has_watched(&self, point: usize, sighting: &Sighting) -> bool {
        let watched = self.points[point].totals().tally.span_ns;
        let span = self.clocks.convert(sighting.extent.span, sighting.point, point);
        watched.zip(span).is_none_or(|((start_ns, end_ns), span)| {
            start_ns.saturating_sub(span.start_ns) + span.end_ns.saturating_sub(end_ns)
                <= span.length_ns() / 5
        })
    }

    /// When the first of them began, on each point's clock.
    fn since_ns(&self, sightings: &[&Sighting]) -> Vec<u64> {
        let on_clock_of = |point: usize| {
            let start_ns = |it: &&Sighting| match it.point == point {
                true => Some(it.extent.span.start_ns),
                false => Some(self.clocks.convert(it.extent.span, it.point, point)?.start_ns),
            };
            sightings.iter().filter_map(start_ns).min().unwrap_or(0)
        };
        (0..self.points.len()).map(on_clock_of).collect()
    }
}

impl Locator {
    /// Whether some affected hosts share a server, or a part that others lie outside of. That is far less work to
    /// find than all the sound pairs.
    fn share_a_part(&self, events: &Events, may_blame: impl Fn(PartKind) -> bool, view: &View) -> bool {
        let mut members = BTreeMap::<_, usize>::new();
        for host in BTreeSet::from_iter(events.keys().flat_map(|&(one, other)| [one, other])) {
            self.members.parts_of(host).into_iter().for_each(|part| *members.entry(part).or_default() += 1);
        }
        members.retain(|(kind, _), count| *count > 1 && may_blame(*kind));
        let is_outside = |(host, _)| {
            let own = self.members.parts_of(host);
            members.keys().any(|part| !own.contains(part))
        };
        members.keys().any(|(kind, _)| *kind <= PartKind::Server)
            || !members.is_empty()
                && view.points.iter().flat_map(PointStats::data_packets_by_host).any(is_outside)
    }

    fn homes(&self, sightings: &[&Sighting], events: &[Events], view: &View) -> Vec<Home> {
        let evidence = &sightings[0].evidence;
        let mut at_points = BTreeMap::<_, f64>::new();
        for (sighting, events) in sightings.iter().zip(events) {
            events
                .iter()
                .for_each(|(&ends, count)| *at_points.entry((ends, sighting.point)).or_default() += count);
        }
        let mut all = Events::new();
        at_points
            .into_iter()
            .for_each(|((ends, _), count)| _ = all.insert(ends, count.max(*all.get(&ends).unwrap_or(&0.0))));
        let mut by_link = BTreeMap::<_, Events>::new();
        let links = evidence.trace().map(|trace| (trace, self.traces.links(trace, all.keys().copied())));
        for (&ends, &count) in &all {
            let link =
                links.as_ref().and_then(|(trace, links)| self.traces.link_of(*trace, ends, count, links));
            by_link.entry(link).or_default().insert(ends, count);
        }
        // Receivers are few and alike in their role, which a rack or a subnet would only stand for.
        let may_blame = |kind| match evidence.blame() {
            Blame::Receiver => kind <= PartKind::Server,
            Blame::Sender => kind <= PartKind::Job,
            _ => true,
        };
        let has_views = sightings.iter().any(|it| it.point != sightings[0].point);
        let may_tell = all.len() > 1 && (has_views || self.share_a_part(&all, may_blame, view));
        let silences = evidence.trace() == Some(Trace::Losses) && !evidence.is_per_packet();
        let carried =
            may_tell.then(|| traffic::carried(view.points, &view.since_ns(sightings), &all, silences));
        // One point has weighed its own hosts already.
        let is_news = |cause: &Cause| match &cause.alternatives[0].0 {
            nic if nic.nic_count() == 1 && nic.addresses.len() == 1 => sightings.iter().any(|it| {
                it.point != sightings[0].point
                    || nic.addresses.iter().any(|&host| it.subject == Subject::Host(host))
            }),
            other => other.part.is_some(),
        };
        let mut homes = Vec::new();
        for (link, events) in by_link {
            let crosses = |points: u64| link.into_iter().flatten().all(|point| points >> point & 1 == 1);
            let carried = carried.iter().flatten().filter(|(_, it)| crosses(it.points));
            let samples = traffic::samples(carried, &events, evidence.is_per_packet());
            let mut left = BTreeSet::from_iter(events.into_keys());
            for cause in Search::new(samples, &self.members, may_blame, link.is_none())
                .causes()
                .into_iter()
                .filter(is_news)
            {
                left.retain(|ends| !cause.pairs.contains(ends));
                homes.push(Home { link, pairs: cause.pairs.clone(), cause: Some(cause) });
            }
            homes.extend(link.map(|link| Home { link: Some(link), cause: None, pairs: left }));
        }
        homes
    }

    pub(super) fn faults<'a>(&self, sightings: &[&'a Sighting], view: &View) -> Vec<Fault<'a>> {
        let events = Vec::from_iter(sightings.iter().map(|sighting| sighting.events()));
        let mut homes = self.homes(sightings, &events, view);
        let (mut residents, mut homeless) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        let shares = Vec::from_iter(events.iter().map(|events| {
            let share = |(place, home): (usize, &Home)| {
                // It takes most of the events to say that a fault lies on a hop.
                let least = if home.link.is_some() { 0.5 } else { HOME_SHARE };
                Some((place, within(events, &home.pairs) / total(events)))
                    .filter(|&(_, share)| share >= least)
            };
            Vec::from_iter(homes.iter().enumerate().filter_map(share))
        }));
        for (nth, shares) in shares.iter().enumerate() {
            match shares.iter().rev().max_by(|one, other| one.1.total_cmp(&other.1)) {
                Some(&(home, _)) => residents.entry(home).or_default().push(nth),
                None => homeless.push(nth),
            }
        }

        let mut faults = Vec::new();
        for (&home, members) in &residents {
            let fit = |&nth: &usize| 2.0 * within(&events[nth], &homes[home].pairs) - total(&events[nth]);
            let fit_at = |point: usize| {
                members.iter().filter(|&&nth| sightings[nth].point == point).map(fit).sum::<f64>()
            };
            let points = BTreeSet::from_iter(members.iter().map(|&nth| sightings[nth].point));
            let lead = first_of_the_best(points.iter().map(|&point| (point, fit_at(point))));
            let (mut leads, others): (Vec<_>, Vec<_>) =
                members.iter().partition(|&&nth| sightings[nth].point == lead);
            leads.sort_by_key(|&&nth| Reverse(sightings[nth].extent.events));
            // A sighting can hold further causes, which no other has been given to.
            let further = leads.iter().flat_map(|&&nth| &shares[nth]).map(|&(place, _)| place);
            let places =
                Vec::from_iter([home].into_iter().chain(further.filter(|it| !residents.contains_key(it))));
            let [leads, others] =
                [leads, others].map(|some| Vec::from_iter(some.into_iter().map(|&nth| sightings[nth])));
            let pairs = members.iter().flat_map(|&nth| events[nth].keys().copied()).collect();
            let mut causes = Vec::from_iter(places.into_iter().filter_map(|place| homes[place].cause.take()));
            causes.iter_mut().for_each(|cause| narrow(cause, &leads));
            faults.push(Fault { leads, others, link: homes[home].link, causes, pairs });
        }

        // The fullest view of a fault leads, and takes in what other points saw of it.
        homeless.sort_by_key(|&nth| {
            (Reverse(sightings[nth].severity), Reverse(sightings[nth].extent.events), nth)
        });
        for nth in homeless {
            let (sighting, events) = (sightings[nth], &events[nth]);
            let shows = |fault: &&mut Fault| {
                let lead = fault.leads[0];
                let is_same = lead.subject != Subject::Fabric && lead.subject.includes(sighting.subject);
                lead.point != sighting.point
                    && view.coincide(lead, sighting)
                    && (is_same || 2.0 * within(events, &fault.pairs) > total(events))
            };
            match faults.iter_mut().find(|fault| shows(fault)) {
                Some(fault) => fault.others.push(sighting),
                None => {
                    let (leads, pairs) = (vec![sighting], events.keys().copied().collect());
                    faults.push(Fault { leads, others: Vec::new(), link: None, causes: Vec::new(), pairs });
                }
            }
        }
        faults
    }
}

/// The first point that comes close to the best, so that the lead does not change with every few events.
fn first_of_the_best(fits: impl Iterator<Item = (usize, f64)> + Clone) -> usize {
    let best = fits.clone().map(|(_, fit)| fit).fold(f64::MIN, f64::max);
    fits.clone().find(|&(_, fit)| fit >= best - 0.1 * best.abs()).map_or(0, |(point, _)| point)
}

/// Of two parts that talk only to each other, the evidence may say which side of the tap is at fault.
fn narrow(cause: &mut Cause, leads: &[&Sighting]) {
    let suspects = leads.iter().filter_map(|it| Some(it.extent.pairs.keys().map(it.evidence.suspect()?)));
    let suspects = Vec::from_iter(suspects.flatten());
    let all = leads.iter().flat_map(|it| it.extent.pairs.keys()).collect::<Vec<&HostPair>>().len();
    let is_suspected = |(candidate, _): &(super::parts::Candidate, usize)| {
        4 * suspects.iter().filter(|host| candidate.addresses.contains(host)).count() > 3 * all
    };
    if cause.alternatives.iter().any(is_suspected) {
        cause.alternatives.retain(is_suspected);
    }
}
