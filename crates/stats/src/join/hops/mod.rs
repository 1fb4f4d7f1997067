//! Compares the points' digests, to say what happens to packets between one point and the next.
//!
//! ```text
//! digests -> conversation -> flow -> weigh -> clues -> order: its route -> compare -> ledger, delay -> HopDelta
//! ```

mod clues;
mod compare;
mod conversation;
mod delay;
mod flow;
mod ledger;
mod order;
mod weigh;

use std::collections::VecDeque;

use foldhash::fast::SeedableRandomState;
use indexmap::IndexMap;
use rocetap_track::Stream;

use self::compare::Waits;
use self::conversation::Conversation;
pub(crate) use self::delay::Growth;
use self::ledger::Ledger;
use self::order::Order;
use super::clocks::{Clocks, Instant, Present};
use crate::handoff::KeyedDigest;
use crate::index::{PairKey, hasher};
use crate::{Config, HopDelta, SECOND_NS, Selection, Source, Span};

/// A flow that has been silent for so long is forgotten, and its route with it.
const IDLE_NS: u64 = 120 * SECOND_NS;
const ROUND_NS: u64 = SECOND_NS;

/// What a comparison reads and adds to.
struct Settling<'a> {
    present: &'a Present,
    waits: Waits,
    clocks: &'a mut Clocks,
    blind: &'a [Span],
    selection: Option<&'a Selection>,
    ledger: &'a mut Ledger,
}

pub(super) struct HopMatcher {
    /// By the lower direction.
    conversations: IndexMap<PairKey, Conversation, SeedableRandomState>,
    /// Those with digests that wait, each with when it was last looked at or given its first.
    queue: VecDeque<(PairKey, Instant)>,
    /// The digests and the flows that are held, and how many of each crowd it.
    held: [usize; 2],
    limit: usize,
    /// By point: the latest time for which some of its digests are missing.
    blind: Vec<Span>,
    order: Order,
    ledger: Ledger,
    round_start: Option<Instant>,
    /// The next conversation to be looked at for idle flows.
    sweep: usize,
    source: Source,
    selection: Option<Selection>,
    pub deltas: Vec<HopDelta>,
}

impl HopMatcher {
    pub fn new(config: &Config) -> Self {
        Self {
            conversations: IndexMap::with_hasher(hasher(config.seed)),
            queue: VecDeque::new(),
            held: [0; 2],
            limit: config.limits.waiting_digests,
            blind: vec![Span::default(); config.points.len()],
            order: Order::default(),
            ledger: Ledger::default(),
            round_start: None,
            sweep: 0,
            source: config.source,
            selection: config.selection.clone(),
            deltas: Vec::new(),
        }
    }

    /// Returns whether there was room.
    pub fn offer(&mut self, point: usize, &(key, digest): &KeyedDigest, clocks: &mut Clocks) -> bool {
        let span = digest.span();
        clocks.start((point, span.start_ns));
        clocks.cover(point, span);
        clocks.note_packet((point, span.end_ns));
        let is_unique =
            digest.retransmitted == 0 && !matches!(key.stream, Stream::Unsequenced | Stream::ArpReplies);
        if is_unique && clocks.is_searching() {
            digest
                .samples()
                .for_each(|(place, time_ns)| clocks.sight((key, digest.base + place), (point, time_ns)));
        }
        if self.held.iter().any(|&held| held >= 2 * self.limit) {
            self.note_gap(point, span);
            return false;
        }
        let (name, hasher) =
            (PairKey(key.hosts.min(key.hosts.reversed())), self.conversations.hasher().clone());
        let conversation =
            self.conversations.entry(name).or_insert_with(|| Conversation::new(&key.hosts, hasher));
        let flows = conversation.flows.len();
        conversation.add((point, clocks.end_of(point, span)), key, digest);
        self.held = [self.held[0] + 1, self.held[1] + conversation.flows.len() - flows];
        if !std::mem::replace(&mut conversation.is_queued, true) {
            self.queue.push_back((name, clocks.at_most_now((point, span.end_ns))));
        }
        self.round_start.get_or_insert_with(|| clocks.at_most_now((point, span.end_ns)));
        true
    }

    /// Some of a point's digests of that time are missing.
    pub fn note_gap(&mut self, point: usize, span: Span) {
        let blind = &mut self.blind[point];
        if span.start_ns > blind.end_ns.saturating_add(Waits::new(self.source, false).longest_ns) {
            *blind = span;
        }
        blind.cover(span);
    }

    pub fn is_crowded(&self) -> bool {
        self.held.iter().any(|&held| held >= self.limit)
    }

    /// Settles what is due, in up to `effort` conversations. Returns whether there may be more.
    pub fn settle(&mut self, clocks: &mut Clocks, effort: usize) -> bool {
        let is_crowded = self.is_crowded();
        let (present, waits) = (clocks.present(!is_crowded), Waits::new(self.source, is_crowded));
        let mut budget = effort.min(self.queue.len());
        let mut due = Vec::new();
        while budget > 0
            && let Some((name, _)) =
                self.queue.pop_front_if(|(_, since)| present.age_ns(*since) >= waits.match_ns)
        {
            budget -= 1;
            due.push(name);
        }
        for name in &due {
            self.conversations.get_mut(name).into_iter().for_each(|conversation| conversation.sort(clocks));
        }
        // A clock may have turned out to have stepped.
        let present = if due.is_empty() { present } else { clocks.present(!is_crowded) };
        // All are weighed first, since one's packets can show the order for another's.
        let (blind, selection, ledger) = (&self.blind, self.selection.as_ref(), &mut self.ledger);
        let mut settling = Settling { present: &present, waits, clocks, blind, selection, ledger };
        for name in &due {
            if let Some(conversation) = self.conversations.get_mut(name) {
                conversation.weigh(&mut self.order, &mut settling);
            }
        }
        for name in due {
            if let Some(place) = self.conversations.get_index_of(&name)
                && self.settle_one(place, &present, waits, clocks)
            {
                // It is looked at again in a quarter of a second.
                let (point, _) = self.conversations[place].flows[0].last;
                let again_ns =
                    present.time_ns(point).saturating_add(SECOND_NS / 4).saturating_sub(waits.match_ns);
                self.queue.push_back((name, (point, again_ns)));
            }
        }
        let is_last = clocks.have_ended() && self.queue.is_empty();
        if self.round_start.is_some_and(|start| present.age_ns(start) >= ROUND_NS)
            && (is_last || !clocks.have_ended())
        {
            self.ledger.end_round(is_last, &mut self.deltas);
            self.round_start =
                self.round_start.map(|(point, _)| (point, present.time_ns(point))).filter(|_| !is_last);
            self.forget_idle(&present, waits, clocks);
        }
        budget == 0 && !self.queue.is_empty()
    }

    /// Returns whether digests still wait in it.
    fn settle_one(&mut self, place: usize, present: &Present, waits: Waits, clocks: &mut Clocks) -> bool {
        let (conversation, selection) = (&mut self.conversations[place], self.selection.as_ref());
        let before = [conversation.rows(), conversation.flows.len()];
        let mut settling =
            Settling { present, waits, clocks, blind: &self.blind, selection, ledger: &mut self.ledger };
        conversation.settle(&self.order, &mut settling);
        let after = [conversation.rows(), conversation.flows.len()];
        self.held = [0, 1].map(|nth| self.held[nth] - before[nth] + after[nth]);
        conversation.is_queued = after[0] > 0;
        if after[1] == 0 {
            self.conversations.swap_remove_index(place);
        }
        after[0] > 0
    }

    /// Looks at a share of the conversations, so that all have their turn within the idle time.
    fn forget_idle(&mut self, present: &Present, waits: Waits, clocks: &mut Clocks) {
        for _ in 0..self.conversations.len().div_ceil((waits.idle_ns / ROUND_NS) as usize) {
            self.sweep = (self.sweep + 1) % self.conversations.len();
            if !self.conversations[self.sweep].is_queued {
                self.settle_one(self.sweep, present, waits, clocks);
            }
        }
    }
}
