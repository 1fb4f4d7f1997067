//! What the packets that look alike say about a host pair. A sender repeats some of its packets, and a mirror or a
//! second tap nearly all.

use arrayvec::ArrayVec;
use rocetap_wire::Verb;

use super::patchy::{self, Sighting};
use super::survey::{Role, Surveyed};
use crate::capture_quality::{Gaps, MOST_COPIES, Pattern};

/// No switch queues a packet for longer, so a twin that comes later was seen by another tap.
const LONGEST_QUEUE_NS: u64 = 1_000_000;
const SAMPLE: usize = 64;
/// The fewest packets that say anything, and that do so on a pair that is losing some.
const FEW: usize = 4;
const FEW_AMID_LOSS: usize = 32;
/// A requester may well send all of so few again.
const ONE_WINDOW: usize = 128;
const MANY_RETRIES: u64 = 12;
/// No QP can have more reads open, and few have as many as the second.
const MOST_OPEN_READS: usize = 255;
const MANY_OPEN_READS: usize = 32;

#[derive(Default)]
pub struct Way {
    pub is_numbered: Option<bool>,
    pub identical: Option<Pattern>,
    /// Nearly all of its packets came once.
    pub is_uncopied: bool,
}

#[derive(Default)]
pub struct Copied {
    pub ways: [Way; 2],
    /// How far the second tap lags, if there is one.
    pub second_tap_ns: Option<u64>,
}

/// Every time that one packet, or a repeat that looks the same, was seen.
#[derive(Clone, Copy)]
struct Alike<'p>(&'p [Surveyed]);

impl Alike<'_> {
    fn first_ns(self) -> u64 {
        self.0[0].earlier_ns.unwrap_or(self.0[0].time_ns)
    }

    fn is_new(self) -> bool {
        self.0[0].earlier_ns.is_none()
    }

    fn is_reply(self) -> bool {
        matches!(self.0[0].role, Role::Ack | Role::Response { .. })
    }

    /// From the first to each later one that `keeps` takes.
    fn gaps_ns(self, keeps: impl Fn(&Surveyed) -> bool) -> impl Iterator<Item = u64> {
        let later = self.0.iter().skip(self.is_new().into());
        later.filter(move |packet| keeps(packet)).map(move |packet| packet.time_ns.abs_diff(self.first_ns()))
    }

    fn identical_gaps_ns(self, window_ns: u64) -> impl Iterator<Item = u64> {
        self.gaps_ns(move |packet| packet.ip.ttl() == self.0[0].first_ttl).filter(move |&ns| ns <= window_ns)
    }

    fn sighting(self, window_ns: u64) -> Sighting {
        let (packet, gaps_ns) = (&self.0[0], || self.identical_gaps_ns(window_ns));
        Sighting {
            side: packet.side(),
            qpn: packet.qpn,
            psn: packet.psn,
            role: packet.role,
            takes_one_psn: match packet.role {
                Role::Request => packet.verb != Verb::ReadRequest,
                role => matches!(role, Role::Response { last: false, .. }),
            },
            first_ns: self.first_ns(),
            twins: gaps_ns().count().min(MOST_COPIES),
            gaps_ns: [gaps_ns().min(), gaps_ns().max()].map(Option::unwrap_or_default),
            neighbours: Default::default(),
        }
    }
}

fn alike(way: &[Surveyed]) -> impl Iterator<Item = Alike<'_>> + Clone {
    way.chunk_by(|one, other| one.identity == other.identity).map(Alike)
}

/// `pair` is sorted by side, identity and order. Marks the copies among its packets.
pub fn of_pair(pair: &mut [Surveyed], window_ns: u64, end_ns: u64, sightings: &mut Vec<Sighting>) -> Copied {
    if window_ns == 0 {
        return Copied::default();
    }
    // Where the replies are out of view, so are the NAKs. A response that is lost downstream is asked for again with none.
    let is_blind = !alike(pair).any(Alike::is_reply);
    let may_lose =
        is_blind || pair.iter().any(|packet| matches!(packet.role, Role::Trigger | Role::Response { .. }));
    let twinned = |role: fn(Alike<'_>) -> bool| {
        alike(pair).filter(|&same| role(same) && same.gaps_ns(|_| true).next().is_some()).count()
    };
    let repeats_acks = twinned(|same| same.0[0].role == Role::Ack) >= FEW;
    let repeats_replies = twinned(|same| same.is_reply()) >= FEW;
    let (one, other) = pair.split_at(pair.partition_point(|packet| packet.side() == 0));
    let mut copied = Copied::default();
    for (packets, way) in [one, other].into_iter().zip(&mut copied.ways) {
        way.is_numbered = is_numbered(packets);
        let is_resent = may_lose && is_resendable(packets);
        way.identical = identical_copies(packets, window_ns, end_ns, is_resent, repeats_acks);
        let due = || alike(packets).filter(|same| same.first_ns().saturating_add(window_ns) <= end_ns);
        let lone = due().filter(|same| same.identical_gaps_ns(window_ns).next().is_none()).count();
        way.is_uncopied = lone >= FEW && 10 * lone >= 9 * due().count();
        let longest_queue_ns = window_ns.max(LONGEST_QUEUE_NS);
        let lag_ns = second_tap(packets, way.is_numbered == Some(true), longest_queue_ns, end_ns)
            .or_else(|| second_tap_of_reads(packets, longest_queue_ns, end_ns));
        copied.second_tap_ns = copied.second_tap_ns.max(lag_ns.filter(|_| repeats_replies));
    }
    if may_lose {
        let doubted = [0, 1].map(|side| may_be_retries([one, other], &copied.ways, side, is_blind));
        copied
            .ways
            .iter_mut()
            .zip(doubted)
            .for_each(|(way, is_doubted)| _ = way.identical.take_if(|_| is_doubted));
    }
    if !is_blind && copied.ways.iter().any(|way| way.is_numbered == Some(false)) {
        add_patchy(pair, window_ns, end_ns, sightings, &mut copied.ways);
    }
    if let Some(lag_ns) = copied.second_tap_ns {
        for (packets, way) in [one, other].into_iter().zip(&mut copied.ways) {
            way.identical = way.identical.or_else(|| Some(Pattern::steady(1, usual_gaps(packets, lag_ns)?)));
        }
    }
    for same in pair.chunk_by_mut(|one, other| one.identity == other.identity) {
        let (first, way) = (same[0], &copied.ways[same[0].side()]);
        let mut expected = way.identical.map_or(0, |pattern| pattern.copies);
        for packet in &mut same[usize::from(first.earlier_ns.is_none())..] {
            let is_proven = way.is_numbered == Some(true) || packet.ip.ttl() < first.first_ttl;
            packet.is_copy = is_proven || expected > 0;
            expected = expected.saturating_sub(u8::from(!is_proven));
        }
    }
    copied
}

/// Adds the copies that too few packets have for [`identical_copies`].
fn add_patchy(
    pair: &[Surveyed],
    window_ns: u64,
    end_ns: u64,
    sightings: &mut Vec<Sighting>,
    ways: &mut [Way; 2],
) {
    // One retry can repeat most of a few, and a packet from before the survey is here only because it came again.
    if alike(pair).filter(|same| same.is_new()).count() < ONE_WINDOW / 2 {
        return;
    }
    sightings.clear();
    // CNPs all look alike.
    sightings
        .extend(alike(pair).filter(|same| same.0[0].verb != Verb::Cnp).map(|same| same.sighting(window_ns)));
    let twinned = sightings.iter().filter(|packet| packet.twins > 0);
    let Some(longest_ns) = twinned.map(|packet| packet.gaps_ns[0]).max() else { return };
    sightings.retain(|packet| packet.twins > 0 || packet.first_ns.saturating_add(longest_ns) <= end_ns);
    for (way, patchy) in ways.iter_mut().zip(patchy::of_pair(sightings)) {
        let Some(patchy) = patchy.filter(|_| way.is_numbered == Some(false)) else { continue };
        match &mut way.identical {
            Some(steady) if steady.copies > 1 => {}
            Some(steady) => *steady = Pattern { gaps: steady.gaps.with(patchy.gaps), ..patchy },
            identical => *identical = Some(patchy),
        }
    }
}

/// Whether the twins of one side are few enough to be a retry's, and look like it.
fn may_be_retries(packets: [&[Surveyed]; 2], ways: &[Way; 2], side: usize, is_blind: bool) -> bool {
    let (own, opposite, both) = (packets[side], packets[1 - side], || packets.into_iter().flatten());
    let is_one_sided = ways[1 - side].identical.is_none();
    if is_one_sided && !is_resendable(own) {
        return false;
    }
    // A mirror's copies begin with a flow's first packet, not with one from the middle.
    let repeats = || both().filter(|packet| packet.role == Role::Request && packet.earlier_ns.is_some());
    let goes_back = repeats().next().is_some() && !repeats().any(|packet| packet.is_origin);
    // Copying one way leaves the other untouched, where a retry has a trigger or draws replies again.
    let is_felt = both().any(|packet| packet.role == Role::Trigger)
        || alike(opposite).any(|same| same.gaps_ns(|_| true).next().is_some());
    let count = alike(own).filter(|same| same.is_new()).count();
    (goes_back || is_blind && is_resendable(own)) && count < ONE_WINDOW && !outlasts_retries(own)
        || is_one_sided && is_felt && count < FEW_AMID_LOSS
}

/// Whether the packets span so many times their twins' gap that only a retry for each few could have made those.
fn outlasts_retries(way: &[Surveyed]) -> bool {
    let times_ns = alike(way).map(Alike::first_ns);
    let span_ns = times_ns.clone().max().unwrap_or(0) - times_ns.min().unwrap_or(0);
    alike(way).flat_map(|same| same.gaps_ns(|_| true)).all(|ns| ns < span_ns / MANY_RETRIES)
}

fn is_resendable(way: &[Surveyed]) -> bool {
    way.iter().any(|packet| matches!(packet.role, Role::Request | Role::Response { .. }))
}

/// The middle half of the gaps to each packet's twin at the second tap, among the first packets in no particular order.
fn usual_gaps(way: &[Surveyed], lag_ns: u64) -> Option<Gaps> {
    let nearest = |same: Alike<'_>| same.gaps_ns(|_| true).min_by_key(|ns| ns.abs_diff(lag_ns));
    let mut sample: ArrayVec<_, SAMPLE> = alike(way).filter_map(nearest).take(SAMPLE).collect();
    sample.sort_unstable();
    let mut gaps = Gaps::default();
    gaps.add(*sample.get(sample.len() / 4)?);
    gaps.add(*sample.get(sample.len() * 3 / 4)?);
    Some(gaps)
}

fn is_numbered(way: &[Surveyed]) -> Option<bool> {
    // A copy on another VLAN is not alike, and has its original's number.
    let ids =
        way.chunk_by(|one, other| (one.qpn, one.psn) == (other.qpn, other.psn)).map(|same| same[0].ip.id());
    let (steps, repeated) = (ids.clone().zip(ids.skip(1)))
        .fold((0, 0), |(steps, repeated), (one, other)| (steps + 1, repeated + usize::from(one == other)));
    (steps > 0).then_some(8 * repeated < steps)
}

fn identical_copies(
    way: &[Surveyed],
    window_ns: u64,
    end_ns: u64,
    is_resent: bool,
    repeats_acks: bool,
) -> Option<Pattern> {
    let latest = alike(way).filter_map(|same| same.identical_gaps_ns(window_ns).max());
    let (twinned, sum_ns) =
        latest.fold((0, 0_u64), |(count, sum_ns), ns| (count + 1, sum_ns.saturating_add(ns)));
    let due_ns = end_ns.saturating_sub(sum_ns.checked_div(twinned)?);
    let due = alike(way).filter(|same| same.first_ns() <= due_ns);
    // One that was first seen before the survey is here only because it came again.
    let only_new = !repeats_acks || due.clone().filter(|same| same.is_new()).count() >= 2 * FEW;
    let mut by_copies = [(0, Gaps::default()); MOST_COPIES + 1];
    for same in due.filter(|same| same.is_new() || !only_new) {
        let (packets, gaps) = &mut by_copies[same.identical_gaps_ns(window_ns).count().min(MOST_COPIES)];
        *packets += 1;
        same.identical_gaps_ns(window_ns).for_each(|ns| gaps.add(ns));
    }
    let with_at_least = |copies: usize| by_copies[copies..].iter().map(|(packets, _)| packets).sum::<usize>();
    // Going back sends many packets again, but hardly every one.
    let (fewest, percent) = match (is_resent, with_at_least(0)) {
        (false, _) => (FEW, 75),
        (true, ..FEW_AMID_LOSS) => (2 * FEW, 100),
        (true, _) => (FEW_AMID_LOSS, 95),
    };
    // A mirror copies the repeats too, so it leaves whole multiples.
    let in_multiples = |copies: usize| {
        let fits = |&(others, _): &(usize, _)| (others + 1) % (copies + 1) == 0 || others == MOST_COPIES;
        by_copies.iter().enumerate().filter(fits).map(|(_, (packets, _))| packets).sum::<usize>()
    };
    let is_usual = |packets: usize| 100 * packets >= percent * with_at_least(0);
    let copies = (1..=MOST_COPIES)
        .rfind(|&copies| is_usual(if is_resent { in_multiples(copies) } else { with_at_least(copies) }));
    let copies = copies.filter(|_| with_at_least(0) >= fewest)?;
    Some(Pattern::steady(copies as u8, by_copies[copies].1))
}

/// Without an identification only ACKs count, since retries repeat few of them, and most must have a steady lag.
fn second_tap(way: &[Surveyed], is_numbered: bool, longest_queue_ns: u64, end_ns: u64) -> Option<u64> {
    let telling = alike(way).filter(|same| is_numbered || same.0[0].role == Role::Ack);
    let lags = telling.clone().filter_map(|same| same.gaps_ns(|_| true).find(|&ns| ns > longest_queue_ns));
    let mut sample: ArrayVec<_, SAMPLE> = lags.clone().take(SAMPLE).collect();
    sample.sort_unstable();
    let lag_ns = *sample.get(sample.len() / 2)?;
    let steady = lags.filter(|ns| is_numbered || ns.abs_diff(lag_ns) <= longest_queue_ns).count();
    let due = telling.filter(|same| same.first_ns().saturating_add(lag_ns) <= end_ns).count();
    let (fewest, quarters) = if is_numbered { (FEW, 1) } else { (4 * FEW, 3) };
    (steady >= fewest && 4 * steady >= quarters * due).then_some(lag_ns)
}

/// Reads have no ACKs, and a retry repeats their responses. But it repeats only the reads that are open, and all at once.
fn second_tap_of_reads(way: &[Surveyed], longest_queue_ns: u64, end_ns: u64) -> Option<u64> {
    let reads = alike(way).filter(|same| matches!(same.0[0].role, Role::Response { first: true, .. }));
    let lags_of = |same| Alike::gaps_ns(same, |_| true).filter(move |&ns| ns > longest_queue_ns);
    let mut sample: ArrayVec<_, SAMPLE> =
        reads.clone().filter_map(|same| lags_of(same).next()).take(SAMPLE).collect();
    sample.sort_unstable();
    let lag_ns = *sample.get(sample.len() / 2)?;
    let steady =
        reads.clone().filter(|&same| lags_of(same).any(|ns| ns.abs_diff(lag_ns) <= longest_queue_ns));
    let due = reads.filter(|same| same.first_ns().saturating_add(lag_ns) <= end_ns).count();
    let outlasts_retry = |qpn: u32| {
        let times_ns = steady.clone().filter(|same| same.0[0].qpn == qpn).map(Alike::first_ns);
        let span_ns = times_ns.clone().max().unwrap_or(0) - times_ns.clone().min().unwrap_or(0);
        times_ns.count() > if span_ns / 4 > longest_queue_ns { MANY_OPEN_READS } else { MOST_OPEN_READS }
    };
    (4 * steady.clone().count() >= 3 * due
        && steady.clone().take(FEW).any(|same| outlasts_retry(same.0[0].qpn)))
    .then_some(lag_ns)
}
