//! A job's spells with their hosts, and which of them overlap in time.

use std::collections::BTreeSet;
use std::ops::Range;

use rocetap_stats::Span;
use rocetap_track::Spell;

use super::graph::Edge;
use super::ledger::LinkSpell;

const MAX_EARLY_STRETCHES: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Leg<'a> {
    pub sender: usize,
    pub receiver: usize,
    pub spell: &'a LinkSpell,
}

/// A link's spells that follow each other with no break. There are far fewer to sort.
pub(crate) struct Stretch<'a> {
    pub span: Span,
    pub sender: usize,
    pub receiver: usize,
    spells: &'a [LinkSpell],
}

impl<'a> Stretch<'a> {
    pub(super) fn all(edge: Edge, spells: &'a [LinkSpell]) -> impl Iterator<Item = Self> {
        spells.chunk_by(|one, next| next.start_ns < one.end_ns.saturating_add(Spell::BREAK_NS)).map(
            move |spells| {
                let start_ns = spells.iter().fold(u64::MAX, |ns, spell| ns.min(spell.start_ns));
                let span = Span { start_ns, end_ns: spells[spells.len() - 1].end_ns };
                Self { span, sender: edge.sender, receiver: edge.receiver, spells }
            },
        )
    }

    pub fn legs(&self) -> impl Iterator<Item = Leg<'a>> + use<'a> {
        let &Self { sender, receiver, spells, .. } = self;
        spells.iter().map(move |spell| Leg { sender, receiver, spell })
    }
}

/// The span of each round, and the places of its stretches, which are in the order of their starts.
pub(super) fn chunks(stretches: &[Stretch], receivers: usize) -> Vec<(Span, Range<usize>)> {
    let mut chunks = Vec::<(Span, Range<usize>)>::new();
    for (nth, &Stretch { span: next, .. }) in stretches.iter().enumerate() {
        match chunks
            .last_mut()
            .filter(|(span, _)| next.start_ns < span.end_ns.saturating_add(Spell::BREAK_NS))
        {
            Some((span, places)) => (span.end_ns, places.end) = (span.end_ns.max(next.end_ns), nth + 1),
            None => chunks.push((next, nth..nth + 1)),
        }
    }
    // The first to enter can have all their clear-to-sends answered before the others come.
    let mut after_ns = 0;
    chunks.dedup_by(|(next, later), (span, places)| {
        let is_nearer = next.start_ns - span.end_ns < (span.start_ns - after_ns) / 2;
        let entered = || BTreeSet::from_iter(stretches[places.clone()].iter().map(|it| it.receiver)).len();
        let is_start = is_nearer && places.len() <= MAX_EARLY_STRETCHES && entered() < receivers;
        match is_start {
            true => (span.end_ns, places.end) = (next.end_ns, later.end),
            false => after_ns = span.end_ns,
        }
        is_start
    });
    chunks
}
