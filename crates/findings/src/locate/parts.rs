//! Picks the parts that explain where events fell, counting the sound traffic of each against it.
//!
//! A part is a cause if its pairs fare far worse than the rest, by more than chance allows among so many parts; if
//! the events spread over its members; and if a few smaller parts do not explain them better.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rocetap_track::Endpoint;

use super::members::Members;
use crate::affected::HashMap;
use crate::chance::{LOG_ODDS, Sample};
use crate::place::PartKind;
use crate::sighting::Ends;

const MAX_CAUSES: usize = 12;
/// A part gives way to no more smaller ones than this.
const MAX_SMALLER: usize = 4;
/// A cause fares this many times worse than the rest.
const CONTRAST: f64 = 3.0;
/// A part with this share of the traffic leaves too little to compare it with.
const NEARLY_ALL: f64 = 0.75;
const ROUNDING: f64 = 1e-6;

#[derive(Clone)]
pub(super) struct Candidate {
    /// `None` for a single pair.
    pub part: Option<(PartKind, String)>,
    pub addresses: BTreeSet<Endpoint>,
    /// The candidates that are its NICs.
    nics: BTreeSet<usize>,
    pairs: Vec<usize>,
}

impl Candidate {
    fn kind(&self) -> Option<PartKind> {
        self.part.as_ref().map(|(kind, _)| *kind)
    }

    pub fn nic_count(&self) -> usize {
        self.nics.len()
    }

    fn size(&self) -> (usize, Option<PartKind>) {
        (self.nics.len(), self.kind())
    }
}

pub(super) struct Cause {
    /// Several if they hold the same pairs, each with its NICs that show events.
    pub alternatives: Vec<(Candidate, usize)>,
    /// Those with events that no earlier cause has taken.
    pub pairs: BTreeSet<Ends>,
}

/// What has yet to be explained.
#[derive(Clone)]
struct Rest {
    all: Sample,
    /// By candidate, and by pair.
    sums: Vec<Sample>,
    is_taken: Vec<bool>,
}

pub(super) struct Search {
    candidates: Vec<Candidate>,
    /// Each with the candidates that it touches.
    pairs: Vec<(Ends, Sample, Vec<usize>)>,
    /// Nothing else says where the fault is, so a server that has all the traffic in view can be named.
    takes_lone_server: bool,
}

impl Search {
    pub fn new(
        samples: Vec<(Ends, Sample)>,
        members: &Members,
        may_blame: impl Fn(PartKind) -> bool,
        takes_lone_server: bool,
    ) -> Self {
        let (mut candidates, mut places) = (Vec::new(), BTreeMap::new());
        let mut of_host = HashMap::default();
        for address in samples.iter().flat_map(|&((one, other), _)| [one, other]) {
            if of_host.contains_key(&address) {
                continue;
            }
            let mut own = Vec::new();
            for part in members.parts_of(address).into_iter().filter(|(kind, _)| may_blame(*kind)) {
                let place = *places.entry(part).or_insert_with_key(|part| {
                    let (addresses, nics) = Default::default();
                    candidates.push(Candidate {
                        part: Some(part.clone()),
                        addresses,
                        nics,
                        pairs: Vec::new(),
                    });
                    candidates.len() - 1
                });
                own.push(place);
                candidates[place].addresses.insert(address);
                candidates[place].nics.insert(own[0]);
            }
            of_host.insert(address, own);
        }
        let mut pairs = Vec::new();
        for (ends, sample) in samples {
            let mut touched = [&of_host[&ends.0][..], &of_host[&ends.1]].concat();
            touched.sort_unstable();
            touched.dedup();
            if sample.events > 0.0 && ends.0 != ends.1 {
                touched.push(candidates.len());
                let (addresses, nics) = Default::default();
                candidates.push(Candidate { part: None, addresses, nics, pairs: Vec::new() });
            }
            touched.iter().for_each(|&place| candidates[place].pairs.push(pairs.len()));
            pairs.push((ends, sample, touched));
        }
        Self { candidates, pairs, takes_lone_server }
    }

    pub fn causes(&self) -> Vec<Cause> {
        let sum = |candidate: &Candidate| candidate.pairs.iter().map(|&pair| self.pairs[pair].1).sum();
        let mut rest = Rest {
            all: self.pairs.iter().map(|pair| pair.1).sum(),
            sums: self.candidates.iter().map(sum).collect(),
            is_taken: vec![false; self.pairs.len()],
        };
        let mut causes = Vec::new();
        while causes.len() < MAX_CAUSES
            && let Some(place) = self
                .best(&rest, None)
                .map(|best| self.smallest(&rest, best))
                .or_else(|| self.lone_server(&rest))
        {
            causes.push(self.cause(&rest, place));
            self.take(&mut rest, place);
        }
        causes
    }

    fn open_pairs(&self, rest: &Rest, place: usize) -> impl Iterator<Item = usize> {
        self.candidates[place].pairs.iter().copied().filter(|&pair| !rest.is_taken[pair])
    }

    fn take(&self, rest: &mut Rest, place: usize) {
        for pair in Vec::from_iter(self.open_pairs(rest, place)) {
            let (_, sample, touched) = &self.pairs[pair];
            touched.iter().for_each(|&other| rest.sums[other] = rest.sums[other] - *sample);
            (rest.all, rest.is_taken[pair]) = (rest.all - *sample, true);
        }
    }

    /// Whether at least half as many of its members show events as would if all were alike: a NIC's pairs, or a
    /// larger part's NICs.
    fn is_spread(&self, rest: &Rest, place: usize) -> bool {
        let (candidate, rate) = (&self.candidates[place], rest.sums[place].rate());
        let members = match candidate.kind() {
            None => return true,
            Some(PartKind::Nic) => {
                Vec::from_iter(self.open_pairs(rest, place).map(|pair| self.pairs[pair].1))
            }
            Some(_) => candidate.nics.iter().map(|&nic| rest.sums[nic]).collect(),
        };
        let affected = members.iter().filter(|member| member.events > ROUNDING).count();
        let expected: f64 = members.iter().map(|member| 1.0 - (-rate * member.load).exp()).sum();
        let least = if candidate.kind() == Some(PartKind::Nic) { 1 } else { 2 };
        affected >= least && 2.0 * affected as f64 >= expected
    }

    /// The log of the odds for a candidate, beyond those that it takes.
    fn gain(&self, rest: &Rest, place: usize) -> f64 {
        rest.sums[place].log_odds_within(rest.all) - (self.candidates.len() as f64).ln() - LOG_ODDS
    }

    /// With its gain. It must be smaller than `within`, and lie in it.
    fn best(&self, rest: &Rest, within: Option<usize>) -> Option<(usize, f64)> {
        let lies_within = |place: usize, outer: &Candidate| {
            let candidate = &self.candidates[place];
            candidate.size() < outer.size() && candidate.nics.is_subset(&outer.nics)
        };
        let stands_out = |&place: &usize| {
            let own = rest.sums[place];
            own.events > ROUNDING
                && own.rate() >= CONTRAST * (rest.all - own).rate()
                && within.is_none_or(|outer| lies_within(place, &self.candidates[outer]))
        };
        let gains =
            (0..self.candidates.len()).filter(stands_out).map(|place| (place, self.gain(rest, place)));
        let mut ranked = Vec::from_iter(gains.filter(|&(_, gain)| gain > 0.0));
        ranked.sort_by_key(|&(place, gain)| {
            (Reverse((gain / ROUNDING.sqrt()) as u64), self.candidates[place].size())
        });
        ranked.into_iter().find(|&(place, _)| self.is_spread(rest, place))
    }

    /// The candidate, unless a few of the parts in it explain more.
    fn smallest(&self, rest: &Rest, (place, gain): (usize, f64)) -> usize {
        let (mut left, mut first, mut sum) = (rest.clone(), None, 0.0);
        for _ in 0..MAX_SMALLER {
            let Some(smaller) = self.best(&left, Some(place)) else { break };
            (first, sum) = (first.or(Some(smaller)), sum + smaller.1);
            self.take(&mut left, smaller.0);
        }
        first.filter(|_| sum > gain).map_or(place, |first| self.smallest(rest, first))
    }

    /// One that has all the events that are left, and too much of the traffic to stand out from the rest.
    fn lone_server(&self, rest: &Rest) -> Option<usize> {
        let fits = |&place: &usize| {
            let own = rest.sums[place];
            let is_plain = own.load >= NEARLY_ALL * rest.all.load || self.gain(rest, place) + LOG_ODDS > 0.0;
            self.candidates[place].kind() == Some(PartKind::Server)
                && own.events > ROUNDING.max(0.95 * rest.all.events)
                && is_plain
                && self.is_spread(rest, place)
        };
        // One NIC of the other end may be all that these pairs share.
        let has_all = |place: usize| rest.sums[place].events >= 0.95 * rest.all.events;
        let is_one_nic =
            (0..self.candidates.len()).any(|it| self.candidates[it].nics.len() <= 1 && has_all(it));
        (0..self.candidates.len()).filter(|_| self.takes_lone_server && !is_one_nic).find(fits)
    }

    fn cause(&self, rest: &Rest, place: usize) -> Cause {
        let own = &self.candidates[place];
        let is_alike = |&other: &usize| {
            let candidate = &self.candidates[other];
            other == place
                || candidate.kind() == own.kind()
                    && candidate.nics.is_disjoint(&own.nics)
                    && self.open_pairs(rest, other).eq(self.open_pairs(rest, place))
                    && self.is_spread(rest, other)
        };
        let counted = |other: usize| {
            let candidate = &self.candidates[other];
            (
                candidate.clone(),
                candidate.nics.iter().filter(|&&nic| rest.sums[nic].events > ROUNDING).count(),
            )
        };
        let touched = self.open_pairs(rest, place).next().into_iter().flat_map(|pair| &self.pairs[pair].2);
        let pairs =
            self.open_pairs(rest, place).map(|pair| &self.pairs[pair]).filter(|pair| pair.1.events > 0.0);
        Cause {
            alternatives: touched.copied().filter(is_alike).map(counted).collect(),
            pairs: pairs.map(|pair| pair.0).collect(),
        }
    }
}
