//! Cuts one point's view of a job into rounds, and finds when each host arrived in them.
//!
//! A round lasts while any clear-to-send is open or any data flows: one collective, or several back to back.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rocetap_stats::Span;
use rocetap_track::Spell;

use super::graph::Edge;
use super::ledger::Ledger;
use super::legs::{Leg, Stretch, chunks};
use super::shape::Shape;

/// A host's own delay is so many times as long as hosts take to pass data on.
const BEYOND_PACE: u64 = 3;
/// The gap between a pipeline's steps is shorter than so many of its micro-batches.
const STAGE_IN_GAP: u64 = 32;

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
    pub stretches: Vec<Stretch<'a>>,
    /// How long a host may take to answer for the network's sake alone: one slow link holds them all up.
    pub round_trip_ns: u64,
    /// The span of each round, and the places of its stretches.
    chunks: Vec<(Span, Range<usize>)>,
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
        let (mut stretches, mut round_trip_ns) = (Vec::new(), 0);
        let (mut known_since_ns, mut watermark_ns) = (0, ledger.now_ns);
        for &edge in &edges {
            let link = &ledger.links[&edge.hosts];
            stretches.extend(Stretch::all(edge, &link.spells));
            known_since_ns = link.known_since_ns.max(known_since_ns);
            for connection in &link.connections {
                round_trip_ns = connection.standing.round_trip_ns.saturating_mul(2).max(round_trip_ns);
                if connection.is_followed() {
                    watermark_ns = watermark_ns.min(connection.standing.time_ns);
                }
            }
        }
        stretches.sort_unstable_by_key(|stretch| stretch.span.start_ns);
        let receivers = BTreeSet::from_iter(edges.iter().map(|edge| edge.receiver)).len();
        let shape =
            Shape::of(&edges, edges.iter().map(|edge| edge.sender.max(edge.receiver) + 1).max().unwrap_or(0));
        let chunks = chunks(&stretches, receivers);
        Self {
            point,
            edges,
            stretches,
            round_trip_ns,
            chunks,
            receivers,
            shape,
            known_since_ns,
            watermark_ns,
        }
    }

    /// How much of a time lay within rounds.
    pub fn busy_ns(&self, within: Span) -> u64 {
        let later =
            self.chunks[self.chunks.partition_point(|(span, _)| span.end_ns <= within.start_ns)..].iter();
        later
            .take_while(|(span, _)| span.start_ns < within.end_ns)
            .map(|&(span, _)| overlap_ns(span, within))
            .sum()
    }

    /// The rounds that are known from their start, and were over by `until_ns` and before the waits that go on.
    pub fn rounds(&self, until_ns: u64, waits_ns: impl Iterator<Item = u64>) -> Vec<Round<'a>> {
        let over_by = |ns: u64| {
            let chunks =
                &self.chunks[self.chunks.partition_point(|(span, _)| span.start_ns <= self.known_since_ns)..];
            &chunks[..chunks.partition_point(|(span, _)| span.end_ns.saturating_add(Spell::BREAK_NS) <= ns)]
        };
        // A wait that has outlasted whole rounds is not part of any.
        let recent_ns = over_by(until_ns).iter().rev().nth(2).map_or(0, |(span, _)| span.end_ns);
        let (mut rounds, is_one_way) = (Vec::<Round>::new(), self.shape.is_one_way());
        for (span, places) in over_by(waits_ns.filter(|&ns| ns > recent_ns).fold(until_ns, u64::min)) {
            let gap_ns = rounds.last().map_or(0, |before| span.start_ns - before.span.end_ns);
            let mut round = self.round(
                *span,
                self.stretches[places.clone()].iter().flat_map(Stretch::legs).collect(),
                gap_ns,
                is_one_way,
            );
            // In a ring every host sends as it enters.
            let senders = round.attendance.values().filter(|own| own.sent_ns < round.last_arrival_ns).count();
            round.is_collective |=
                is_one_way && 2 * senders > self.receivers && 4 * round.attendance.len() > 3 * self.receivers;
            rounds.push(round);
        }
        rounds
    }

    /// The times in which a host neither acted nor was prompted, and that it ended itself. The first of each host
    /// may reach back to 0.
    fn silences(&self, legs: &[Leg]) -> Vec<(usize, Span)> {
        let mut acts = Vec::new();
        for &Leg { sender, receiver, spell } in legs {
            let cleared_ns = Some(spell.cleared_ns).filter(|&ns| ns != spell.start_ns);
            acts.extend(
                cleared_ns.into_iter().chain([spell.start_ns]).map(|ns| (ns, true, ns, receiver, sender)),
            );
            acts.push((spell.data_ns, false, spell.end_ns, sender, receiver));
        }
        // Data goes first, since a wait that goes on after it starts at the same instant.
        acts.sort_unstable_by_key(|&(start_ns, is_wait, ..)| start_ns << 1 | u64::from(is_wait));
        let (mut active_ns, mut silences) = (vec![0; self.shape.hosts], Vec::new());
        for (start_ns, _, end_ns, actor, other) in acts {
            let since_ns = active_ns[actor];
            if start_ns.saturating_sub(since_ns) >= Spell::BREAK_NS.saturating_add(self.round_trip_ns) {
                silences.push((actor, Span { start_ns: since_ns, end_ns: start_ns }));
            }
            for host in [actor, other] {
                active_ns[host] = end_ns.max(active_ns[host]);
            }
        }
        silences
    }

    fn round(&self, span: Span, legs: Vec<Leg<'a>>, gap_ns: u64, is_one_way: bool) -> Round<'a> {
        let mut attendance = BTreeMap::new();
        for &Leg { receiver, spell, .. } in &legs {
            let first = Attendance {
                entry_ns: spell.start_ns,
                sent_ns: u64::MAX,
                arrival_ns: spell.start_ns,
                end_ns: 0,
            };
            let own = attendance.entry(receiver).or_insert(first);
            own.entry_ns = own.entry_ns.min(spell.start_ns);
            (own.arrival_ns, own.end_ns) = (own.entry_ns, own.end_ns.max(spell.end_ns));
        }
        let received_until_ns = Vec::from_iter(attendance.values().map(|own| own.end_ns));
        for &Leg { sender, spell, .. } in &legs {
            if let Some(own) = attendance.get_mut(&sender) {
                (own.sent_ns, own.end_ns) = (own.sent_ns.min(spell.data_ns), own.end_ns.max(spell.end_ns));
            }
        }
        let mut silences = self.silences(&legs);
        silences.retain(|(host, _)| attendance.contains_key(host));
        // Slow hosts are silent before every transfer.
        let inner = silences.iter().filter(|(host, silence)| silence.end_ns > attendance[host].entry_ns);
        let inner_ns =
            Vec::from_iter(inner.map(|(_, silence)| silence.end_ns - silence.start_ns.max(span.start_ns)));
        let pace_ns =
            Some(inner_ns).filter(|all| all.len() >= self.receivers.max(4)).and_then(median).unwrap_or(0);
        // A pipeline has a pace too: that of its stages.
        let has_no_stages = is_one_way || pace_ns < gap_ns / STAGE_IN_GAP;
        let (mut longest_ns, mut resumed_ns) = (BTreeMap::<usize, u64>::new(), span.start_ns);
        for (host, Span { start_ns, end_ns }) in silences {
            let (silent_ns, longest_ns) =
                (end_ns - start_ns.max(span.start_ns), longest_ns.entry(host).or_default());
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
            legs,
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
