//! All that is worked out about one job when a round of windows ends.

use std::collections::BTreeSet;

use rocetap_stats::Span;
use rocetap_track::NcclKey;
use serde::Serialize;

use super::graph::{Edge, Graph};
use super::ledger::{Connection, Ledger};
use super::rhythm::{Beat, Rhythm};
use super::rounds::{Round, View};
use super::shape::Shape;

/// Two stages exchange micro-batches as if in collectives, but for the first and last of a step, which has at most so many.
const MICRO_BATCHES: usize = 256;
/// A ring takes two of NCCL's eight steps for each transfer, and a tree one.
const RING_WINDOW: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    Ring,
    Tree,
    AllToAll,
    Pipeline,
    /// Several of them, or too little to tell.
    Other,
}

impl Pattern {
    pub const fn words(self) -> &'static str {
        match self {
            Self::Ring => "ring",
            Self::Tree => "tree",
            Self::AllToAll => "all-to-all",
            Self::Pipeline => "pipeline",
            Self::Other => "mixed",
        }
    }
}

/// Some hosts as one point's clock times them.
pub(crate) struct Timing<'a> {
    pub view: View<'a>,
    pub rounds: Vec<Round<'a>>,
    pub rhythm: Option<Rhythm>,
    /// Its rounds are collectives, in which no host waits by design.
    pub is_collective: bool,
    /// The latest clear-to-send or start of a transfer.
    pub active_ns: u64,
}

impl<'a> Timing<'a> {
    pub fn new(view: View<'a>, ledger: &Ledger, is_last: bool) -> Self {
        let connections = || {
            view.edges.iter().flat_map(|edge| ledger.connections.range(super::ledger::keys_of(edge.hosts)))
        };
        let active_ns = connections().map(|(_, it)| it.active_ns()).max().unwrap_or(0);
        let all = view.rounds(if is_last { u64::MAX } else { view.watermark_ns });
        // A wait that has outlasted whole rounds is not part of any.
        let recent_ns = all.iter().rev().nth(2).map_or(0, |round| round.span.end_ns);
        let waiting = connections().filter(|(_, it)| it.is_followed() && it.standing.open > 0);
        let open_ns = waiting.map(|(_, it)| it.standing.waiting_since_ns).filter(|&ns| ns > recent_ns).min();
        let mut rounds = all;
        rounds.retain(|round| {
            open_ns.is_none_or(|ns| round.span.end_ns + rocetap_track::Spell::BREAK_NS <= ns)
        });

        let partial = |rounds: &[Round]| rounds.iter().filter(|round| !round.is_collective).count();
        // The tap may have begun in the middle of the first.
        let is_pipeline = view.shape.is_pipeline() || view.shape.is_chain() && MICRO_BATCHES * partial(rounds.get(1..).unwrap_or_default()) >= rounds.len();
        let is_collective = 2 * partial(&rounds) < rounds.len() && !is_pipeline;
        let of_rounds = || {
            let beats = rounds.iter().map(|round| Beat { span: round.span, bytes: round.bytes });
            Rhythm::of(&Vec::from_iter(beats), true)
        };
        let of_busiest_link = || {
            let link = &ledger.links[&view.edges.iter().max_by_key(|edge| edge.bytes)?.hosts];
            let spells = link.spells.iter().filter(|spell| spell.data_ns > link.known_since_ns);
            let beats = spells
                .map(|it| Beat { span: Span { start_ns: it.data_ns, end_ns: it.end_ns }, bytes: it.bytes });
            Rhythm::of(&Vec::from_iter(beats), false)
        };
        let rhythm = if is_collective { of_rounds() } else { of_busiest_link().or_else(of_rounds) };
        Self { view, rounds, rhythm, is_collective, active_ns }
    }

    /// The rounds that ended within a step.
    pub fn rounds_of(&self, step: Span) -> &[Round<'a>] {
        let [first, last] = [step.start_ns, step.end_ns]
            .map(|ns| self.rounds.partition_point(|round| round.span.end_ns <= ns));
        &self.rounds[first..last.max(first)]
    }
}

pub(crate) struct Study<'a> {
    pub ledgers: &'a [Ledger],
    pub graph: Graph,
    pub shape: Shape,
    pub pattern: Pattern,
    /// No host or connection of it is out of view, as far as that can be known.
    pub is_whole: bool,
    /// By each point that sees some of it. The first sees most.
    pub timings: Vec<Timing<'a>>,
    pub is_last: bool,
}

impl<'a> Study<'a> {
    pub fn new(graph: Graph, ledgers: &'a [Ledger], is_last: bool) -> Self {
        let (shape, main) = (Shape::of(&graph.edges, graph.hosts.len()), graph.main_point(ledgers));
        let view = |point: usize| View::new(point, &ledgers[point], &graph.edges);
        let main_view = view(main);
        let sees_all = main_view.edges.len() == graph.edges.len();
        let others = (0..ledgers.len()).filter(|&point| point != main && !sees_all).map(view);
        let views = [main_view].into_iter().chain(others).filter(|view| !view.edges.is_empty());
        let timings = Vec::from_iter(views.map(|view| {
            let ledger = &ledgers[view.point];
            Timing::new(view, ledger, is_last)
        }));
        let study =
            Self { ledgers, graph, shape, pattern: Pattern::Other, is_whole: false, timings, is_last };
        let study = Self { pattern: study.find_pattern(), ..study };
        Self { is_whole: study.has_all_connections() && !study.is_crowded(), ..study }
    }

    fn has_all_connections(&self) -> bool {
        let has_all_hosts = self.shape.is_closed() && self.graph.has_all_hosts;
        match self.pattern {
            _ if self.shape.only_ring().is_some_and(|&(_, is_closed)| is_closed) => true,
            // Each channel's tree has one connection up and one down for each host but the root.
            Pattern::Tree => {
                let (edges, children) =
                    (self.graph.hosts.len() - 1, self.parents().into_iter().map(|(child, _)| child));
                has_all_hosts
                    && self.connections().count().is_multiple_of(2 * edges)
                    && BTreeSet::from_iter(children).len() >= edges
            }
            _ => has_all_hosts,
        }
    }

    /// Children with their parents, in a tree.
    pub fn parents(&self) -> BTreeSet<(usize, usize)> {
        let latest =
            self.timings.iter().filter_map(|timing| timing.rounds.iter().rfind(|round| round.is_collective));
        latest.filter(|_| self.pattern == Pattern::Tree).flat_map(Round::parents).collect()
    }

    pub fn is_crowded(&self) -> bool {
        self.timings.iter().any(|timing| self.ledgers[timing.view.point].is_crowded())
    }

    /// Whether one point sees all that prompts any of its hosts.
    pub fn is_whole_in(&self, timing: &Timing) -> bool {
        self.is_whole && timing.view.edges.len() == self.graph.edges.len()
    }

    pub fn main(&self) -> &Timing<'a> {
        &self.timings[0]
    }

    pub fn connections(&self) -> impl Iterator<Item = (&Edge, &'a NcclKey, &'a Connection)> {
        self.graph
            .edges
            .iter()
            .flat_map(|edge| edge.connections(self.ledgers).map(move |(key, it)| (edge, key, it)))
    }

    fn find_pattern(&self) -> Pattern {
        let (shape, hosts) = (&self.shape, self.graph.hosts.len());
        match (shape.is_both_ways(), self.main().is_collective) {
            (false, _) if shape.is_one_way() || shape.only_ring().is_some() => Pattern::Ring,
            (false, _) => Pattern::Other,
            (true, false) if shape.is_chain() => Pattern::Pipeline,
            // Between two hosts, only its window tells a ring.
            (true, _) if hosts == 2 => match self.connections().map(|(.., it)| it.standing.most_open).max() {
                Some(RING_WINDOW) => Pattern::Ring,
                _ => Pattern::Other,
            },
            // Two trees join three hosts all to all.
            (true, _) if shape.is_mesh() && hosts > 3 => Pattern::AllToAll,
            (true, true) if !shape.is_mesh() => Pattern::Tree,
            (true, _) => Pattern::Other,
        }
    }
}
