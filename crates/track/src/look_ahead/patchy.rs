//! Finds copies that differ in nothing where only some packets have one: the mirror also drops packets, or it copies
//! for a part of the time. It looks for one copy of each, since more look too much like a storm of retries.
//!
//! A retry follows a NAK, repeats a run of PSNs, and repeats hardly any ACK. A mirror leaves twins at random, as many
//! as its holes predict, and of ACKs as of the rest.

use std::ops::{Range, RangeInclusive};

use super::survey::Role;
use crate::capture_quality::{Gaps, Pattern, REACTION_NS};

/// The fewest packets whose share of twins says anything, counting those that the mirror dropped.
const FEWEST_PACKETS: usize = 32;
const FEWEST_ACKS: usize = 8;
/// The fewest packets which show that the copies had not begun, or have ended.
const FEWEST_UNCOPIED: usize = 8;
/// How many retries in a row it would take to fake copies: in all of a survey, and in the part that looks most like it.
const FEWEST_ROUNDS: usize = 4;
const FEWEST_ROUNDS_OF_STRETCH: usize = 12;
/// Up to 2ⁿ - 1 stretches are looked for.
const STRETCH_DEPTH: u32 = 3;

/// A packet, and the twins that it has within the duplicate window.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub side: usize,
    pub qpn: u32,
    pub psn: u32,
    pub role: Role,
    /// The next PSN belongs to a packet that goes the same way.
    pub takes_one_psn: bool,
    pub first_ns: u64,
    pub twins: usize,
    /// To its first twin and to its last.
    pub gaps_ns: [u64; 2],
    pub neighbours: Neighbours,
}

#[derive(Clone, Copy, Default)]
pub struct Neighbours {
    /// Whether the next PSN of its QP was seen, if that must have been sent.
    is_followed: Option<bool>,
    /// The packet before it on its QP has a twin.
    follows_twin: bool,
    /// It is a response that begins in the middle of a read, which only a retry does.
    is_restart: bool,
    /// Its twin came soon after that, or after a NAK.
    follows_retry: bool,
}

impl Sighting {
    fn last_ns(&self) -> u64 {
        self.first_ns.saturating_add(self.gaps_ns[1])
    }

    fn shows_retry(&self) -> bool {
        self.role == Role::Trigger || self.neighbours.is_restart
    }

    fn has_twin(&self) -> bool {
        self.twins > 0
    }
}

fn count(packets: &[Sighting], test: impl Fn(&Sighting) -> bool) -> usize {
    packets.iter().filter(|packet| test(packet)).count()
}

/// How each side of one host pair is copied. Reorders `pair`.
pub fn of_pair(pair: &mut [Sighting]) -> [Option<Pattern>; 2] {
    // A mirror leaves one twin, and a storm of retries several.
    if 8 * count(pair, |packet| packet.twins > 1) > count(pair, Sighting::has_twin) {
        return [None; 2];
    }
    note_neighbours(pair);
    if 32 * count(pair, Sighting::shows_retry) > count(pair, Sighting::has_twin) {
        return [None; 2];
    }
    note_retries(pair);
    pair.sort_unstable_by_key(|packet| (packet.side, packet.first_ns, packet.qpn, packet.psn));
    let (one, other) = pair.split_at(pair.partition_point(|packet| packet.side == 0));
    let mirror = Losses::of(pair);
    [one, other].map(|way| {
        let search = Search { pair, way, mirror };
        Some(pattern(way, search.stretches(0..way.len(), STRETCH_DEPTH).or_else(|| search.whole())?))
    })
}

fn note_neighbours(pair: &mut [Sighting]) {
    let stream = |packet: &Sighting| {
        (packet.side, packet.qpn, packet.role == Role::Request, matches!(packet.role, Role::Response { .. }))
    };
    pair.sort_unstable_by_key(|packet| (stream(packet), packet.psn, packet.first_ns));
    for next in 1..pair.len() {
        let [packet, next] = &mut pair[next - 1..=next] else { continue };
        if stream(packet) == stream(next) {
            next.neighbours.follows_twin = packet.has_twin();
            next.neighbours.is_restart = matches!(next.role, Role::Response { first: true, .. })
                && packet.takes_one_psn
                && next.psn - packet.psn <= 1;
            packet.neighbours.is_followed = packet.takes_one_psn.then_some(next.psn - packet.psn <= 1);
        }
    }
}

fn note_retries(pair: &mut [Sighting]) {
    pair.sort_unstable_by_key(|packet| if packet.shows_retry() { packet.first_ns } else { packet.last_ns() });
    let mut retry_ns = None;
    for packet in pair {
        if packet.shows_retry() {
            retry_ns = Some(packet.first_ns);
        }
        packet.neighbours.follows_retry =
            retry_ns.is_some_and(|ns| packet.last_ns().abs_diff(ns) <= REACTION_NS);
    }
}

/// What the holes in a pair's PSNs say of a mirror that sends each packet twice, and drops either on its own.
#[derive(Clone, Copy)]
struct Losses {
    /// The share of the packets that are seen at all, and the share of those that are seen twice.
    seen: f64,
    twinned: f64,
}

impl Losses {
    fn of(pair: &[Sighting]) -> Self {
        let holes = count(pair, |packet| packet.neighbours.is_followed == Some(false));
        let due = count(pair, |packet| packet.neighbours.is_followed.is_some());
        let missed = holes as f64 / due.max(1) as f64;
        // A hole takes two drops, so a mirror can drop some and leave none.
        let dropped = missed.max(1.0 / (due + 100) as f64).sqrt();
        Self { seen: 1.0 - missed, twinned: (1.0 - dropped) / (1.0 + dropped) }
    }

    /// The NAK of a retry is seen as often as any other packet.
    fn shows_retries_for(self, twinned: impl Iterator<Item = Neighbours> + Clone) -> bool {
        let explained = twinned.clone().filter(|neighbours| neighbours.follows_retry).count();
        explained as f64 > twinned.count() as f64 * self.seen / 3.0
    }

    /// Whether the twins among `packets`, which are in the order of time, are this mirror's.
    fn explains(self, packets: &[Sighting], fewest_rounds: usize) -> bool {
        let twinned = packets.iter().filter(|packet| packet.has_twin());
        let (all, twins) = (packets.len() as f64, twinned.clone().count());
        if (packets.len() as f64) < FEWEST_PACKETS as f64 * self.seen || twins == 0 {
            return false;
        }
        // A retry is copied too.
        let (whole, share) = (count(packets, |packet| packet.twins % 2 == 1), self.twinned);
        let are_enough = whole as f64 >= 0.8 * all * share - 2.0 * (all * share * (1.0 - share)).sqrt();
        // The Wald-Wolfowitz test.
        let mixing = twins as f64 / all * (1.0 - twins as f64 / all);
        let runs = twinned.clone().filter(|packet| !packet.neighbours.follows_twin).count() as f64;
        let are_scattered = runs + 1.0 >= (0.9 * all * mixing).min((all - 3.0 * all.sqrt()) * mixing);
        are_enough
            && are_scattered
            && rounds(packets) >= fewest_rounds.min(twins.div_ceil(2))
            && !self.shows_retries_for(twinned.map(|packet| packet.neighbours))
    }
}

/// The fewest retries that can make these twins: each repeats only what was sent before it.
fn rounds(packets: &[Sighting]) -> usize {
    let mut round_ends_ns = 0;
    let begins_round = |packet: &&Sighting| {
        let begins = packet.has_twin() && packet.first_ns > round_ends_ns;
        if begins {
            round_ends_ns = packet.last_ns();
        }
        begins
    };
    packets.iter().filter(begins_round).count()
}

/// Looks for the part of `way`, one side of `pair`, that is copied.
struct Search<'p> {
    pair: &'p [Sighting],
    way: &'p [Sighting],
    mirror: Losses,
}

impl Search<'_> {
    /// From the first twin to the last.
    fn whole(&self) -> Option<Range<usize>> {
        let way = self.way;
        let twinned = way.iter().position(Sighting::has_twin)?..way.iter().rposition(Sighting::has_twin)? + 1;
        (self.mirror.explains(way, FEWEST_ROUNDS) || self.acks_bear_out(way, 0..=u64::MAX)).then_some(twinned)
    }

    /// From the first stretch that is copied to the last.
    fn stretches(&self, within: Range<usize>, depth: u32) -> Option<Range<usize>> {
        let depth = depth.checked_sub(1)?;
        let densest = densest(&self.way[within.clone()]);
        let part = within.start + densest.start..within.start + densest.end;
        let packets = &self.way[part.clone()];
        let during_ns = packets.first()?.first_ns..=packets.last()?.last_ns();
        let is_copied = match rounds(packets) {
            FEWEST_ROUNDS_OF_STRETCH.. if self.mirror.explains(packets, FEWEST_ROUNDS_OF_STRETCH) => true,
            rounds => rounds > 1 && self.acks_bear_out(packets, during_ns),
        };
        is_copied.then(|| {
            let before = self.stretches(within.start..part.start, depth);
            let after = self.stretches(part.end..within.end, depth);
            before.map_or(part.start, |before| before.start)..after.map_or(part.end, |after| after.end)
        })
    }

    /// Whether more ACKs come twice than retries draw, and `packets` about as often. Retries of reads need no NAK.
    fn acks_bear_out(&self, packets: &[Sighting], during_ns: RangeInclusive<u64>) -> bool {
        let acks = self
            .pair
            .iter()
            .filter(|packet| packet.role == Role::Ack && during_ns.contains(&packet.first_ns));
        let twinned = acks.clone().filter(|ack| ack.has_twin()).map(|ack| ack.neighbours);
        let twins = twinned.clone().count();
        let share = twins as f64 / acks.count() as f64;
        let has_reads = self.pair.iter().any(|packet| matches!(packet.role, Role::Response { .. }));
        twins >= FEWEST_ACKS
            && share >= self.mirror.twinned / if has_reads { 2.0 } else { 4.0 }
            && count(packets, Sighting::has_twin) as f64 >= packets.len() as f64 * share / 2.0
            && !self.mirror.shows_retries_for(twinned)
    }
}

/// The stretch with the most twins above the average.
fn densest(packets: &[Sighting]) -> Range<usize> {
    let (all, twins) = (packets.len() as i64, count(packets, Sighting::has_twin) as i64);
    let (mut best, mut best_excess, mut start, mut excess) = (0..0, 0, 0, 0);
    for (at, packet) in packets.iter().enumerate() {
        excess += i64::from(packet.has_twin()) * all - twins;
        if excess <= 0 {
            (start, excess) = (at + 1, 0);
        } else if excess > best_excess {
            (best, best_excess) = (start..at + 1, excess);
        }
    }
    best
}

fn pattern(way: &[Sighting], part: Range<usize>) -> Pattern {
    let packets = &way[part.clone()];
    let twinned = count(packets, Sighting::has_twin);
    let mut gaps = Gaps::default();
    let copied = packets.iter().filter(|packet| packet.twins == 1);
    copied.flat_map(|packet| packet.gaps_ns).for_each(|ns| gaps.add(ns));
    let is_uncopied = |outside: &[Sighting]| {
        let share = twinned as f64 / (packets.len() + 2) as f64;
        let (expected, twins) = (outside.len() as f64 * share, count(outside, Sighting::has_twin) as f64);
        outside.len() >= FEWEST_UNCOPIED
            && expected - twins > expected / 3.0 + 4.0 * (expected * (1.0 - share)).sqrt()
    };
    let (before, after) = (&way[..part.start], &way[part.end..]);
    let from_ns = before.last().filter(|_| is_uncopied(before)).map_or(0, |last| last.first_ns);
    let until_ns = after.first().filter(|_| is_uncopied(after)).map_or(u64::MAX, |first| first.first_ns);
    Pattern { copies: 1, gaps, during_ns: [from_ns, until_ns] }
}
