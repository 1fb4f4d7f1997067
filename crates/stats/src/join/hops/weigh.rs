//! Gathers the clues to the order of points with no router between them, from packets that are about to be counted.

use std::collections::BTreeMap;

use rocetap_track::Stream;

use super::clues::{Clues, Lead};
use super::compare::{Comparison, Odd, at, restart_of, union};
use super::delay::MOST_DRIFT;
use super::flow::{Flow, Row, sampled_times, seen_once};
use crate::handoff::{Psns, each_of};

/// For each direction of a host pair.
const SAMPLES: usize = 256;

/// What one conversation has newly shown of two points.
#[derive(Default)]
pub(super) struct Weighed {
    /// By side, as are the times at which some packets crossed both.
    clues: [Clues; 2],
    times_ns: [Vec<[u64; 2]>; 2],
}

impl Weighed {
    /// The clues by side; and how many round trips said the same as the one before, and how many did not.
    ///
    /// A packet and one that goes the other way are further apart at the point that is nearer to the sender of the
    /// earlier, whatever the clocks' offset.
    pub fn with_round_trips(mut self) -> ([Clues; 2], [f64; 2]) {
        let of_side = |side: usize| {
            let lag =
                move |&[first_ns, second_ns]: &[u64; 2]| (first_ns, side, second_ns.wrapping_sub(first_ns));
            self.times_ns[side].iter().map(lag)
        };
        let mut samples = Vec::from_iter(of_side(0).chain(of_side(1)));
        samples.sort_unstable();
        let (mut rest, mut before, mut steadiness) = (&samples[..], None, [0.0; 2]);
        while let [(earlier_ns, side, lag_ns), (later_ns, other_side, other_lag_ns), ..] = *rest {
            let longer_ns = lag_ns.wrapping_sub(other_lag_ns) as i64;
            let votes = side != other_side
                && longer_ns.unsigned_abs() as f64 > MOST_DRIFT * (later_ns - earlier_ns) as f64;
            if votes {
                let first = usize::from(longer_ns < 0);
                self.clues[side].0[first].votes += 1.0;
                self.clues[other_side].0[1 - first].votes += 1.0;
                if let Some(before) = before.replace(first ^ side) {
                    steadiness[before ^ first ^ side] += 1.0;
                }
            }
            // No sample votes twice, or its error would.
            rest = &rest[1 + usize::from(votes)..];
        }
        (self.clues, steadiness)
    }
}

fn count(psns: Psns) -> f32 {
    psns.count_ones() as f32
}

impl Comparison<'_, '_> {
    /// Each packet is weighed once, as soon as it is due. The rows must be sorted.
    pub fn weigh(&mut self, flow: &mut Flow, pairs: &[[usize; 2]], all: &mut BTreeMap<[usize; 2], Weighed>) {
        let mut points = pairs.concat();
        points.sort_unstable();
        points.dedup();
        let mut rows = std::mem::take(&mut flow.rows);
        for range in rows.chunk_by_mut(|one, other| one.base == other.base) {
            let fresh = range.iter().fold(0, |fresh, row| fresh | row.digest.seen & !row.weighed);
            let [regular, odd, _] = self.due(flow, range, &points, fresh);
            if regular | odd != 0 {
                for &pair in pairs {
                    self.weigh_range(flow, range, pair, regular | odd, all.entry(pair).or_default());
                }
                range.iter_mut().for_each(|row| row.weighed |= regular | odd);
            }
        }
        flow.rows = rows;
    }

    fn weigh_range(&mut self, flow: &Flow, rows: &[Row], pair: [usize; 2], psns: Psns, into: &mut Weighed) {
        let (times_ns, Clues(leads)) = (&mut into.times_ns[self.key.side], &mut into.clues[self.key.side]);
        if times_ns.len() < SAMPLES {
            times_ns.extend(sampled_times(rows, pair, psns));
        }
        if self.key.stream == Stream::ArpReplies {
            return;
        }
        let clocks = &mut self.settling.clocks;
        if let (None, Some(times_ns)) = (clocks.alignment.ahead_ns(pair[0], pair[1]), times_ns.last()) {
            clocks.align((pair[0], times_ns[0]), (pair[1], times_ns[1]));
        }
        let regular = psns & seen_once(rows, pair[0]) & seen_once(rows, pair[1]);
        let marked = pair.map(|point| regular & union(at(rows, point), |digest| digest.marked));
        (0..2).for_each(|nth| leads[nth].marks += count(marked[1 - nth] & !marked[nth]));
        if !self.is_reliable() && !self.is_unanswered {
            leads.iter_mut().for_each(|lead| lead.unproven[0] += count(regular));
            for odd in each_of(psns & !regular).filter_map(|place| self.odd(flow, rows, &pair, place)) {
                let [one, other] = &odd.along[..] else { continue };
                for (lead, [from, to]) in leads.iter_mut().zip([[one, other], [other, one]]) {
                    lead.unproven[0] += from.count as f32;
                    lead.unproven[1] += from.count.saturating_sub(to.count) as f32;
                }
            }
            return;
        }
        let repeated = union(rows, |digest| digest.retransmitted);
        let mut own = pair.map(|point| {
            let restarts = union(at(rows, point), restart_of);
            let mut lead = Lead { arrivals: [count(regular & !repeated), 0.0], ..Lead::default() };
            lead.repeats[0].packets = count(regular & restarts);
            lead.repeats[1].packets = count(regular & repeated & !restarts);
            lead
        });
        for odd in each_of(psns & !regular).filter_map(|place| self.odd(flow, rows, &pair, place)) {
            let Odd { along, has_arrived, is_repeated, .. } = odd;
            let [one, other] = &along[..] else { continue };
            for (lead, [from, to]) in own.iter_mut().zip([[one, other], [other, one]]) {
                if is_repeated {
                    let repeats = &mut lead.repeats[usize::from(from.restarts == 0)];
                    repeats.packets += from.count as f32;
                    repeats.missing += from.count.saturating_sub(to.count.max(has_arrived.into())) as f32;
                } else if has_arrived {
                    lead.arrivals[0] += from.count as f32;
                    lead.arrivals[1] += from.count.saturating_sub(to.count) as f32;
                }
            }
        }
        for (lead, Lead { arrivals, repeats, .. }) in leads.iter_mut().zip(own) {
            lead.arrivals = [0, 1].map(|nth| lead.arrivals[nth] + arrivals[nth]);
            for (sum, repeats) in lead.repeats.iter_mut().zip(repeats) {
                sum.packets += repeats.packets;
                sum.missing += repeats.missing;
                // Mirrors miss packets in bursts, which the packets around these would show.
                sum.expected += repeats.packets * arrivals[1] / arrivals[0].max(1.0);
            }
        }
    }
}
