//! Cuts one point's view of a job into rounds, and finds when each host arrived in them.
//!
//! A round lasts while any clear-to-send is open or any data flows: one collective, or several back to back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rocetap_stats::Span;
use rocetap_track::Spell;

use super::graph::Edge;
use super::ledger::{Ledger, LinkSpell, keys_of};
use super::shape::Shape;

const MAX_EARLY_LEGS: usize = 256;
/// A host's own delay is so many times as long as hosts take to pass data on.
const BEYOND_PACE: u64 = 3;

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
    /// Its first data.
    pub sent_ns: u64,
    /// The end of its longest silence that nothing from outside ended: that, or a later one. A server's first
    /// clear-to-send shows only one of its ranks.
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
    /// Nearly all hosts still had data to receive when the last arrived, or it was brief. In a pipeline only the
    /// last one's neighbour has.
    pub is_collective: bool,
}

/// The edges of a job, or of one of its rings, that one point sees.
pub(crate) struct View<'a> {
    pub point: usize,
    pub edges: Vec<Edge>,
    /// By their starts.
    pub legs: Vec<Leg<'a>>,
    /// How long a host may take to answer for the network's sake alone: one slow link holds them all up.
    pub round_trip_ns: u64,
    pub receivers: usize,
    pub shape: Shape,
    known_since_ns: u64,
    /// All connections have reported up to this.
    pub watermark_ns: u64,
}

impl<'a> View<'a> {
    pub fn new<'e>(point: usize, ledger: &'a Ledger, edges: impl IntoIterator<Item = &'e Edge>) -> Self {
        let edges =
            Vec::from_iter(edges.into_iter().filter(|edge| ledger.links.contains_key(&edge.hosts)).copied());
        let (mut legs, mut round_trip_ns) = (Vec::new(), 0);
        let (mut known_since_ns, mut watermark_ns) = (0, ledger.now_ns);
        for &Edge { hosts, sender, receiver, .. } in &edges {
            let link = &ledger.links[&hosts];
            legs.extend(link.spells.iter().map(|spell| Leg { sender, receiver, spell }));
            known_since_ns = link.known_since_ns.max(known_since_ns);
            for (_, connection) in ledger.connections.range(keys_of(hosts)) {
                round_trip_ns = connection.standing.round_trip_ns.saturating_mul(2).max(round_trip_ns);
                if connection.is_followed() {
                    watermark_ns = watermark_ns.min(connection.standing.time_ns);
                }
            }
        }
        legs.sort_unstable_by_key(|leg| (leg.spell.start_ns, leg.sender, leg.receiver));
        let receivers = BTreeSet::from_iter(edges.iter().map(|edge| edge.receiver)).len();
        let shape = Shape::of(&edges, edges.iter().map(|edge| edge.sender.max(edge.receiver) + 1).max().unwrap_or(0));
        Self { point, edges, legs, round_trip_ns, receivers, shape, known_since_ns, watermark_ns }
    }

    /// The span of each round, and the places of its legs.
    fn chunks(&self) -> Vec<(Span, Range<usize>)> {
        let mut chunks =
            Vec::from_iter(self.legs.iter().enumerate().map(|(nth, leg)| (leg.span(), nth..nth + 1)));
        let join = |next: &(Span, Range<usize>), chunk: &mut (Span, Range<usize>)| {
            chunk.0.cover(next.0);
            chunk.1.end = next.1.end;
        };
        chunks.dedup_by(|next, chunk| {
            (next.0.start_ns < chunk.0.end_ns.saturating_add(Spell::BREAK_NS))
                .then(|| join(next, chunk))
                .is_some()
        });
        // The first to enter can have all their clear-to-sends answered before the others come.
        let mut after_ns = 0;
        chunks.dedup_by(|next, chunk| {
            let is_nearer = next.0.start_ns - chunk.0.end_ns < (chunk.0.start_ns - after_ns) / 2;
            let receivers =
                || BTreeSet::from_iter(self.legs[chunk.1.clone()].iter().map(|leg| leg.receiver)).len();
            let is_start = is_nearer && chunk.1.len() <= MAX_EARLY_LEGS && receivers() < self.receivers;
            after_ns = if is_start { after_ns } else { chunk.0.end_ns };
            is_start.then(|| join(next, chunk)).is_some()
        });
        chunks
    }

    pub fn busy_spans(&self) -> Vec<Span> {
        self.chunks().into_iter().map(|(span, _)| span).collect()
    }

    /// The rounds that are known from their start and were over by `until_ns`.
    pub fn rounds(&self, until_ns: u64) -> Vec<Round<'a>> {
        let is_known = |span: Span| {
            span.start_ns > self.known_since_ns && span.end_ns.saturating_add(Spell::BREAK_NS) <= until_ns
        };
        let (mut rounds, is_one_way, has_no_stages) = (Vec::<Round>::new(), self.shape.is_one_way(), self.shape.has_no_stages());
        for (span, legs) in self.chunks().into_iter().filter(|&(span, _)| is_known(span)) {
            let gap_ns = rounds.last().map_or(0, |before| span.start_ns - before.span.end_ns);
            let mut round = self.round(span, &self.legs[legs], gap_ns, has_no_stages);
            // In a ring every host sends as it enters.
            let senders = round.attendance.values().filter(|own| own.sent_ns < round.last_arrival_ns).count();
            round.is_collective |= is_one_way && 2 * senders > self.receivers && 4 * round.attendance.len() > 3 * self.receivers;
            rounds.push(round);
        }
        rounds
    }

    /// The times in which a host neither acted nor was prompted, and that it ended itself. The first of each host
    /// may reach back to 0.
    fn silences(&self, legs: &[Leg]) -> Vec<(usize, Span)> {
        let mut acts = Vec::new();
        for &Leg { sender, receiver, spell } in legs {
            acts.extend([spell.start_ns, spell.cleared_ns].map(|ns| (ns, ns, receiver, sender)));
            acts.push((spell.data_ns, spell.end_ns, sender, receiver));
        }
        acts.sort_unstable();
        let (mut active_ns, mut silences) = (BTreeMap::<usize, u64>::new(), Vec::new());
        for (start_ns, end_ns, actor, other) in acts {
            let since_ns = active_ns.get(&actor).copied().unwrap_or(0);
            if start_ns.saturating_sub(since_ns) >= Spell::BREAK_NS.saturating_add(self.round_trip_ns) {
                silences.push((actor, Span { start_ns: since_ns, end_ns: start_ns }));
            }
            for host in [actor, other] {
                active_ns.entry(host).and_modify(|ns| *ns = end_ns.max(*ns)).or_insert(end_ns);
            }
        }
        silences
    }

    fn round(&self, span: Span, legs: &[Leg<'a>], gap_ns: u64, has_no_stages: bool) -> Round<'a> {
        let mut attendance = BTreeMap::new();
        for &Leg { receiver, spell, .. } in legs {
            let first = Attendance { entry_ns: spell.start_ns, sent_ns: u64::MAX, arrival_ns: spell.start_ns, end_ns: 0 };
            let own = attendance.entry(receiver).or_insert(first);
            own.end_ns = own.end_ns.max(spell.end_ns);
        }
        let received_until_ns = Vec::from_iter(attendance.values().map(|own| own.end_ns));
        for &Leg { sender, spell, .. } in legs {
            if let Some(own) = attendance.get_mut(&sender) {
                (own.sent_ns, own.end_ns) = (own.sent_ns.min(spell.data_ns), own.end_ns.max(spell.end_ns));
            }
        }
        let mut silences = self.silences(legs);
        silences.retain(|(host, _)| attendance.contains_key(host));
        // Slow hosts are silent before every transfer.
        let inner = silences.iter().filter(|(host, silence)| silence.end_ns > attendance[host].entry_ns);
        let inner_ns = Vec::from_iter(inner.map(|(_, silence)| silence.end_ns - silence.start_ns.max(span.start_ns)));
        let pace_ns = Some(inner_ns).filter(|all| all.len() >= self.receivers.max(4)).and_then(median).unwrap_or(0);
        let (mut longest_ns, mut resumed_ns) = (BTreeMap::<usize, u64>::new(), span.start_ns);
        for (host, Span { start_ns, end_ns }) in silences {
            let (silent_ns, longest_ns) = (end_ns - start_ns.max(span.start_ns), longest_ns.entry(host).or_default());
            let is_own = silent_ns >= BEYOND_PACE.saturating_mul(pace_ns);
            if is_own && silent_ns > *longest_ns {
                *longest_ns = silent_ns;
                attendance.entry(host).and_modify(|own| own.arrival_ns = own.entry_ns.max(end_ns));
            }
            if is_own || !has_no_stages {
                resumed_ns = end_ns;
            }
        }
        let last_arrival_ns = attendance.values().map(|own| own.arrival_ns).max().unwrap_or(span.start_ns);
        let is_brief = span.length_ns() < gap_ns / 10;
        let reached = received_until_ns
            .iter()
            .filter(|&&end_ns| is_brief || end_ns >= resumed_ns.max(last_arrival_ns))
            .count();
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

impl Round<'_> {
    /// How much of a time lay outside the breaks in its data.
    pub fn flowing_ns(&self, within: Span) -> u64 {
        let data = self.legs.iter().map(|leg| Span { start_ns: leg.spell.data_ns, end_ns: leg.spell.end_ns });
        let mut flows = Vec::from_iter(data);
        flows.sort_unstable_by_key(|flow| flow.start_ns);
        flows.dedup_by(|next, flow| {
            (next.start_ns < flow.end_ns.saturating_add(Spell::BREAK_NS)).then(|| flow.cover(*next)).is_some()
        });
        flows.into_iter().map(|flow| overlap_ns(flow, within)).sum()
    }

    /// From the last arrival on.
    pub fn together(&self) -> Span {
        Span { start_ns: self.last_arrival_ns, end_ns: self.span.end_ns }
    }

    /// Children with their parents, if the hosts form trees. A child sends first.
    pub fn parents(&self) -> BTreeSet<(usize, usize)> {
        let mut first_ns = BTreeMap::<_, u64>::new();
        for &Leg { sender, receiver, spell } in &self.legs {
            first_ns
                .entry((sender, receiver))
                .and_modify(|ns| *ns = spell.data_ns.min(*ns))
                .or_insert(spell.data_ns);
        }
        let leads = |&(&(sender, receiver), ns): &(&(usize, usize), &u64)| {
            first_ns.get(&(receiver, sender)) > Some(ns)
        };
        first_ns.iter().filter(leads).map(|(&hosts, _)| hosts).collect()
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
