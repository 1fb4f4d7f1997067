//! Cuts one point's view of a job into rounds, and finds when each host arrived in them.
//!
//! A round lasts while any clear-to-send is open or any data flows: one collective, or several back to back.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::Span;
use rocetap_track::Spell;

use super::graph::Edge;
use super::ledger::{Ledger, LinkSpell, keys_of};

/// A spell with its hosts.
#[derive(Clone, Copy)]
pub(crate) struct Leg<'a> {
    pub sender: usize,
    pub receiver: usize,
    pub spell: &'a LinkSpell,
}

#[derive(Clone, Copy)]
pub(crate) struct Attendance {
    /// Its first clear-to-send.
    pub entry_ns: u64,
    /// That, or later the last time that it went on with nothing to prompt it. A server's first clear-to-send shows
    /// only one of its ranks.
    pub arrival_ns: u64,
    /// Its last data, sent or received.
    pub end_ns: u64,
}

impl Leg<'_> {
    pub fn span(&self) -> Span {
        Span { start_ns: self.spell.start_ns, end_ns: self.spell.end_ns }
    }
}

impl Attendance {
    /// Where some of what prompts a host is out of view, only its entry is its own doing.
    pub fn time_ns(&self, is_view_whole: bool) -> u64 {
        if is_view_whole { self.arrival_ns } else { self.entry_ns }
    }
}

pub(crate) struct Round<'a> {
    pub span: Span,
    pub bytes: u64,
    pub legs: Vec<Leg<'a>>,
    /// The hosts that receive.
    pub attendance: BTreeMap<usize, Attendance>,
    pub last_arrival_ns: u64,
    /// Nearly all hosts still had data to receive when the last arrived. In a pipeline only its neighbour has.
    pub is_collective: bool,
}

/// The edges of a job, or of one of its rings, that one point sees.
pub(crate) struct View<'a> {
    pub point: usize,
    pub edges: Vec<Edge>,
    /// By their starts.
    pub legs: Vec<Leg<'a>>,
    /// The longest time that a host may take to answer for the network's sake alone.
    pub round_trips_ns: BTreeMap<usize, u64>,
    pub receivers: usize,
    known_since_ns: u64,
    /// All connections have reported up to this.
    pub watermark_ns: u64,
}

impl<'a> View<'a> {
    pub fn new<'e>(point: usize, ledger: &'a Ledger, edges: impl IntoIterator<Item = &'e Edge>) -> Self {
        let edges =
            Vec::from_iter(edges.into_iter().filter(|edge| ledger.links.contains_key(&edge.hosts)).copied());
        let (mut legs, mut round_trips_ns) = (Vec::new(), BTreeMap::<_, u64>::new());
        let (mut known_since_ns, mut watermark_ns) = (0, ledger.now_ns);
        for &Edge { hosts, sender, receiver, .. } in &edges {
            let link = &ledger.links[&hosts];
            legs.extend(link.spells.iter().map(|spell| Leg { sender, receiver, spell }));
            known_since_ns = link.known_since_ns.max(known_since_ns);
            for (_, connection) in ledger.connections.range(keys_of(hosts)) {
                for (host, ns) in [sender, receiver].into_iter().zip(connection.standing.round_trips_ns) {
                    round_trips_ns.entry(host).and_modify(|own| *own = (2 * ns).max(*own)).or_insert(2 * ns);
                }
                if connection.is_followed() {
                    watermark_ns = watermark_ns.min(connection.standing.time_ns);
                }
            }
        }
        legs.sort_unstable_by_key(|leg| (leg.spell.start_ns, leg.sender, leg.receiver));
        let receivers = BTreeSet::from_iter(edges.iter().map(|edge| edge.receiver)).len();
        Self { point, edges, legs, round_trips_ns, receivers, known_since_ns, watermark_ns }
    }

    /// The legs of each round, with its span.
    fn chunks(&self) -> impl Iterator<Item = (Span, &[Leg<'a>])> {
        let mut rest = &self.legs[..];
        std::iter::from_fn(move || {
            let (mut span, mut count) = (rest.first()?.span(), 1);
            while let Some(leg) =
                rest.get(count).filter(|leg| leg.spell.start_ns < span.end_ns.saturating_add(Spell::BREAK_NS))
            {
                span.cover(leg.span());
                count += 1;
            }
            Some((span, rest.split_off(..count)?))
        })
    }

    pub fn busy_spans(&self) -> Vec<Span> {
        self.chunks().map(|(span, _)| span).collect()
    }

    /// The rounds that are known from their start and were over by `until_ns`.
    pub fn rounds(&self, until_ns: u64) -> Vec<Round<'a>> {
        let is_known = |span: Span| {
            span.start_ns > self.known_since_ns && span.end_ns.saturating_add(Spell::BREAK_NS) <= until_ns
        };
        self.chunks().filter(|&(span, _)| is_known(span)).map(|(span, legs)| self.round(span, legs)).collect()
    }

    fn round(&self, span: Span, legs: &[Leg<'a>]) -> Round<'a> {
        let (mut attendance, mut acts) = (BTreeMap::new(), Vec::new());
        for &Leg { sender, receiver, spell } in legs {
            let first = Attendance { entry_ns: spell.start_ns, arrival_ns: spell.start_ns, end_ns: 0 };
            let own = attendance.entry(receiver).or_insert(first);
            own.end_ns = own.end_ns.max(spell.end_ns);
            acts.extend([spell.start_ns, spell.cleared_ns].map(|ns| (ns, ns, receiver, sender)));
            acts.push((spell.data_ns, spell.end_ns, sender, receiver));
        }
        let received_until_ns = Vec::from_iter(attendance.values().map(|own| own.end_ns));
        acts.sort_unstable();
        let mut active_ns = BTreeMap::<usize, u64>::new();
        for (start_ns, end_ns, actor, other) in acts {
            let quiet_ns = start_ns.saturating_sub(active_ns.get(&actor).copied().unwrap_or(0));
            if let Some(own) = attendance.get_mut(&actor) {
                own.end_ns = own.end_ns.max(end_ns);
                if quiet_ns >= Spell::BREAK_NS + self.round_trips_ns[&actor] {
                    own.arrival_ns = own.arrival_ns.max(start_ns);
                }
            }
            for host in [actor, other] {
                active_ns.entry(host).and_modify(|ns| *ns = end_ns.max(*ns)).or_insert(end_ns);
            }
        }
        let last_arrival_ns = attendance.values().map(|own| own.arrival_ns).max().unwrap_or(span.start_ns);
        let reached = received_until_ns.iter().filter(|&&end_ns| end_ns >= last_arrival_ns).count();
        Round {
            span,
            bytes: legs.iter().fold(0, |bytes, leg| bytes.saturating_add(leg.spell.bytes)),
            legs: legs.to_vec(),
            attendance,
            last_arrival_ns,
            is_collective: 4 * reached > 3 * self.receivers,
        }
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut values = Vec::from_iter(values);
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

pub(crate) fn overlap_ns(one: Span, other: Span) -> u64 {
    one.end_ns.min(other.end_ns).saturating_sub(one.start_ns.max(other.start_ns))
}
