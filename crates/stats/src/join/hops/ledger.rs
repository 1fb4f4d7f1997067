//! Sums up each hop, and decides whether the packets that are missing there were lost, or missed by the mirror.
//!
//! Packets that are known to have arrived give the rate at which a mirror misses them. Missing packets count as lost
//! only as far as they are more than that rate explains.

use std::collections::BTreeMap;
use std::mem::take;

use rocetap_track::HostPair;

use super::delay::{Delays, RoundTrip};
use crate::{HopCounts, HopDelta, HopEvents, Span};

/// The log of the odds against chance that it takes to call packets lost.
pub(super) const LOG_ODDS: f64 = 7.0;
/// Mirrors miss packets in bursts, so it also takes this many times as many as they explain.
const CONTRAST: f64 = 2.5;
/// A round's evidence fades by this much in each that follows, and doubts stand for so many.
const KEPT: f64 = 0.9;
const DOUBTFUL_ROUNDS: u32 = 30;
/// The mirror's rate is also kept for each 67 ms, for so many of these.
const MOMENT_SHIFT: u32 = 26;
const MOMENTS: usize = 512;
const MAX_PAIRS: usize = 1 << 13;

/// What speaks for the loss of a packet that did not come out of a hop.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    /// The sender went back to this very packet.
    Restarted,
    /// It was sent again, as the packets after a lost one are.
    Repeated,
    /// Nothing: no one acknowledges an ACK or a datagram, and a capture can end before the retry.
    Unproven,
}

/// Some packets of one flow on one hop.
#[derive(Default)]
pub(super) struct Passage {
    pub hosts: HostPair,
    pub is_selected: bool,
    pub is_guessed: bool,
    pub span: Span,
    pub packets: u64,
    pub marks_added: u64,
    /// Those that were sent once, and arrived.
    pub vouched: u64,
    /// Known to have passed, yet not seen: at the hop's start, and at its end.
    pub missed: [u64; 2],
    /// By [`Doubt`]: the others, and those of them that did not come out.
    pub exposed: [u64; 3],
    pub missing: [u64; 3],
}

/// Packets of one [`Doubt`] that have yet to be called lost.
#[derive(Default)]
struct Case {
    /// Of this round, by moment.
    exposed: BTreeMap<u64, u64>,
    missing: u64,
    selected: u64,
    /// How many the mirror would have missed.
    expected: f64,
    pairs: HopEvents,
    rounds: u32,
}

/// The log of the odds that packets were lost, if so many are missing where a mirror explains `expected`.
pub(super) fn log_odds_of_loss(missing: f64, expected: f64) -> f64 {
    if missing > CONTRAST * expected { missing * (missing / expected).ln() - missing + expected } else { 0.0 }
}

fn note(events: &mut HopEvents, passage: &Passage, count: u64) {
    if count > 0 {
        events.span.cover(passage.span);
        if events.pairs.len() < MAX_PAIRS || events.pairs.contains_key(&passage.hosts) {
            *events.pairs.entry(passage.hosts).or_default() += count;
        }
    }
}

#[derive(Default)]
pub(super) struct HopLedger {
    counts: HopCounts,
    span: Span,
    marks: HopEvents,
    repeats: HopEvents,
    cases: [Case; 3],
    pub delays: Delays,
    /// Of this round, and of those before: all packets, and those missed at each end.
    checks: [[f64; 3]; 2],
    /// By moment: the packets that were vouched for, and those missed at the end.
    moments: BTreeMap<u64, [f64; 2]>,
    /// Fades, once packets that were sent again have been called lost.
    proven_loss: f64,
}

impl HopLedger {
    pub fn add(&mut self, passage: &Passage) {
        if passage.packets == 0 {
            return;
        }
        if passage.is_selected {
            self.counts.packets += passage.packets;
            self.counts.mirror_missed_packets += passage.missed[1];
            if passage.is_guessed {
                self.counts.unordered_packets += passage.packets;
                self.counts.unverified_packets += passage.missing.iter().sum::<u64>();
            } else {
                self.counts.ecn_marks_added += passage.marks_added;
            }
        }
        self.span.cover(passage.span);
        let checks = [passage.packets, passage.missed[0], passage.missed[1]];
        self.checks[0].iter_mut().zip(checks).for_each(|(sum, count)| *sum += count as f64);
        let moment = passage.span.start_ns.midpoint(passage.span.end_ns) >> MOMENT_SHIFT;
        let [first, last] = [passage.span.start_ns, passage.span.end_ns].map(|ns| ns >> MOMENT_SHIFT);
        let count = last.saturating_sub(first).min(MOMENTS as u64 / 8) + 1;
        for moment in (first..first + count).filter(|_| passage.vouched > 0) {
            let [vouched, missed] = self.moments.entry(moment).or_default();
            *vouched += passage.vouched as f64 / count as f64;
            *missed += passage.missed[1] as f64 / count as f64;
        }
        // With no order, nothing says on which hop a packet was lost or marked.
        if passage.is_guessed {
            return;
        }
        note(&mut self.marks, passage, passage.marks_added);
        let repeats = passage.exposed[Doubt::Restarted as usize] + passage.exposed[Doubt::Repeated as usize];
        note(&mut self.repeats, passage, repeats);
        for ((case, exposed), missing) in self.cases.iter_mut().zip(passage.exposed).zip(passage.missing) {
            if exposed > 0 {
                *case.exposed.entry(moment).or_default() += exposed;
            }
            case.missing += missing;
            case.selected += if passage.is_selected { missing } else { 0 };
            note(&mut case.pairs, passage, missing);
        }
    }

    /// The share of packets that the mirror at one end misses: now or lately, whichever is more.
    fn miss_rate(&self, end: usize) -> f64 {
        let rate = |checks: &[f64; 3]| checks[1 + end] / checks[0].max(checks[1 + end]).max(1.0);
        self.checks.iter().map(rate).fold(0.0, f64::max)
    }

    fn judge(
        &mut self,
        doubt: Doubt,
        miss_rate: f64,
        may_be_lost: bool,
        is_last: bool,
        lost: &mut HopEvents,
    ) {
        let case = &mut self.cases[doubt as usize];
        let rate_at = |moment| self.moments.get(moment).map_or(0.0, |&[vouched, missed]| missed / vouched);
        let exposed = take(&mut case.exposed);
        let in_bursts: f64 = exposed.iter().map(|(moment, &packets)| rate_at(moment) * packets as f64).sum();
        case.expected += in_bursts.max(miss_rate * exposed.values().sum::<u64>() as f64);
        case.rounds += 1;
        let is_lost = may_be_lost && log_odds_of_loss(case.missing as f64, case.expected) > LOG_ODDS;
        if !(is_lost || is_last || case.rounds >= DOUBTFUL_ROUNDS) {
            return;
        }
        let Case { missing, selected, expected, pairs, .. } = take(case);
        let share = if is_lost { 1.0 - expected / missing as f64 } else { 0.0 };
        let lost_packets = (share * selected as f64).round() as u64;
        self.counts.lost_packets += lost_packets;
        self.counts.unverified_packets += selected - lost_packets;
        if is_lost {
            lost.merge(pairs);
            self.proven_loss += if matches!(doubt, Doubt::Unproven) { 0.0 } else { 1.0 };
        }
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    hops: BTreeMap<[usize; 2], HopLedger>,
    /// By two points in ascending order.
    round_trips: BTreeMap<[usize; 2], RoundTrip>,
}

impl Ledger {
    pub fn hop(&mut self, points: [usize; 2]) -> &mut HopLedger {
        self.hops.entry(points).or_default()
    }

    pub fn end_round(&mut self, is_last: bool, deltas: &mut Vec<HopDelta>) {
        let mut links = Vec::from_iter(self.hops.keys().map(|&[from, to]| [from.min(to), from.max(to)]));
        links.sort_unstable();
        links.dedup();
        for [low, high] in links {
            let ways = [[low, high], [high, low]];
            let mut hops = ways.map(|points| self.hops.remove(&points).unwrap_or_default());
            let miss_rates = [0, 1].map(|way| hops[way].miss_rate(1).max(hops[1 - way].miss_rate(0)));
            let mut lost: [HopEvents; 2] = Default::default();
            for doubt in [Doubt::Restarted, Doubt::Repeated, Doubt::Unproven] {
                // A mirror may miss nothing but ACKs, so these count only on a link that loses others too.
                let may_be_lost =
                    !matches!(doubt, Doubt::Unproven) || hops.iter().any(|hop| hop.proven_loss > 0.01);
                for way in 0..2 {
                    hops[way].judge(doubt, miss_rates[way], may_be_lost, is_last, &mut lost[way]);
                }
            }
            let round_trip = self.round_trips.entry([low, high]).or_default();
            let growths = round_trip.growths(hops.each_mut().map(|hop| take(&mut hop.delays)));
            for ((([from, to], mut hop), lost), delay_growth) in
                ways.into_iter().zip(hops).zip(lost).zip(growths)
            {
                let (counts, span, marks) =
                    (take(&mut hop.counts), take(&mut hop.span), take(&mut hop.marks));
                if span != Span::default() || counts != HopCounts::default() || !lost.pairs.is_empty() {
                    let repeats = take(&mut hop.repeats);
                    deltas.push(HopDelta { from, to, span, counts, delay_growth, lost, marks, repeats });
                }
                let [now, before] = hop.checks;
                hop.checks = [[0.0; 3], [0, 1, 2].map(|nth| KEPT * (now[nth] + before[nth]))];
                hop.proven_loss *= KEPT;
                while hop.moments.len() > MOMENTS {
                    hop.moments.pop_first();
                }
                self.hops.insert([from, to], hop);
            }
        }
    }
}
