//! Answers for a period.

use std::ops::Range;
use std::sync::Arc;

use rocetap_stats::{PointStats, SECOND_NS, Sighting, Slice, Step, Steps};
use rocetap_track::Endpoint;

use crate::intake::Recent;
use crate::store::{Result, Sections, Slot, Store, TIERS};
use crate::{History, Jobs, lock};

/// The recent past is at least this long, and at most ten seconds longer.
pub const RECENT_NS: u64 = 60 * SECOND_NS;
/// What a chart has room for.
const USUAL_STEPS: u64 = 360;
const MOST_STEPS: u64 = 4000;
/// A longer period asks for all that there is.
const LONGEST_NS: u64 = 33 * 86_400 * SECOND_NS;

/// Whose traffic to give.
pub enum Scope<'a> {
    Point,
    /// What those sent, and what they received. It is asked with each host and the time in question.
    Hosts(&'a dyn Fn(Endpoint, &Range<u64>) -> bool),
    /// From the first to the second, and back.
    Pair(Endpoint, Endpoint),
}

fn overlap_ns(spans: &[Range<u64>], time_ns: &Range<u64>) -> u64 {
    let from = spans.partition_point(|span| span.end <= time_ns.start);
    let touching = spans[from..].iter().take_while(|span| span.start < time_ns.end);
    touching.map(|span| span.end.min(time_ns.end) - span.start.max(time_ns.start)).sum()
}

pub(crate) fn in_ns(seconds: &Range<u64>) -> Range<u64> {
    seconds.start.saturating_mul(SECOND_NS)..seconds.end.saturating_mul(SECOND_NS)
}

impl History {
    /// How far this run's history reaches, or else that of earlier runs.
    pub fn present_ns(&self, point: usize) -> Result<Option<u64>> {
        let own = lock(&self.recent)[point].end_ns;
        Ok(if own.is_some() { own } else { self.extent_ns(point)?.map(|extent| extent.end) })
    }

    /// From the first to the last time that was measured.
    pub fn extent_ns(&self, point: usize) -> Result<Option<Range<u64>>> {
        lock(&self.store).extent_ns(&self.points[point].name)
    }

    /// When a live point's recent past is.
    pub fn recent_ns(&self, point: usize) -> Option<Range<u64>> {
        lock(&self.recent)[point].end_ns.map(|end_ns| Recent::start_ns(end_ns)..end_ns)
    }

    /// A live point's recent past, which does not depend on the store.
    pub fn recent(&self, point: usize) -> (Range<u64>, PointStats) {
        let (Recent { slices, end_ns }, mut sum) =
            (lock(&self.recent)[point].clone(), Slice::new(&self.points[point]));
        slices.iter().for_each(|(.., slice)| sum.add(slice));
        let end_ns = end_ns.unwrap_or(0);
        (Recent::start_ns(end_ns)..end_ns, sum.into_stats(slices.iter().map(|slice| slice.1).sum()))
    }

    /// The seconds that answer for a period: up to the present, and widened to the slices that are left of that time.
    pub(crate) fn widened(
        &self,
        store: &Store,
        point: usize,
        time_ns: Range<u64>,
    ) -> Result<(Range<u64>, usize)> {
        let name = &self.points[point].name;
        let extent_ns = store.extent_ns(name)?.unwrap_or_default();
        let last_ns = extent_ns.end.max(lock(&self.recent)[point].end_ns.unwrap_or(0));
        let end_ns = time_ns.end.min(last_ns.max(time_ns.start));
        let is_endless = end_ns - time_ns.start.min(end_ns) > LONGEST_NS;
        let start_ns =
            if is_endless { time_ns.start.max(extent_ns.start) } else { time_ns.start }.min(end_ns);
        let (start, end) = (start_ns / SECOND_NS, end_ns.div_ceil(SECOND_NS));
        let tier = store.finest_tier_at(name, start)?;
        let last = Slot::around(store.finest_tier_at(name, end.saturating_sub(1))?, end.saturating_sub(1));
        Ok((Slot::around(tier, start).start..last.end().max(start), tier))
    }

    /// With the period that they cover.
    pub fn stats(&self, point: usize, time_ns: Range<u64>) -> Result<(Range<u64>, PointStats)> {
        let (name, mut parts, store) = (&self.points[point].name, Vec::new(), lock(&self.store));
        let (seconds, _) = self.widened(&store, point, time_ns)?;
        let (time_ns, measured) = (in_ns(&seconds), store.measured(name, &in_ns(&seconds))?);
        for slot in store.cover(name, TIERS.len() - 1, seconds)? {
            parts.extend(store.slice(name, slot, Sections::All)?.map(|part| (slot, part)));
        }
        drop(store);
        let (mut sum, mut measured_ns) = (Slice::new(&self.points[point]), overlap_ns(&measured, &time_ns));
        for (slot, part) in parts {
            if sum.add_stored(&part).is_none() {
                measured_ns -= overlap_ns(&measured, &in_ns(&(slot.start..slot.end())));
            }
        }
        Ok((time_ns, sum.into_stats(measured_ns)))
    }

    /// One list for a point, and two for the other scopes. Steps are at least `step_seconds` long, and longer where
    /// there would be too many, or the finer ones are gone.
    pub fn steps(
        &self,
        point: usize,
        time_ns: Range<u64>,
        step_seconds: Option<u64>,
        scope: &Scope,
    ) -> Result<Vec<Steps>> {
        let (name, store) = (&self.points[point].name, lock(&self.store));
        let (seconds, finest) = self.widened(&store, point, time_ns)?;
        let length = seconds.end - seconds.start;
        let wanted = step_seconds
            .map_or(length.div_ceil(USUAL_STEPS + 2), |step| step.max(length.div_ceil(MOST_STEPS)));
        let tier = (finest..TIERS.len()).find(|&tier| TIERS[tier].0 >= wanted).unwrap_or(TIERS.len() - 1);
        let step = TIERS[tier].0 * length.div_ceil(MOST_STEPS * TIERS[tier].0).max(1);
        let (first, measured) = (seconds.start / step, store.measured(name, &in_ns(&seconds))?);
        let count = if seconds.is_empty() { 0 } else { seconds.end.div_ceil(step) - first };
        let mut sums = vec![<[Step; 2]>::default(); count as usize];
        let slots = store.cover(name, tier, seconds.clone())?;
        drop(store);

        let sections = match scope {
            Scope::Point => Sections::Step,
            Scope::Hosts(_) => Sections::Hosts,
            Scope::Pair(..) => Sections::PairsAndIos,
        };
        for slot in slots {
            // It can have expired meanwhile, and is then unknown.
            let slice = lock(&self.store).slice(name, slot, sections)?.unwrap_or_default();
            let steps = match *scope {
                Scope::Point => [slice.step_of_point(), Step::default()],
                Scope::Hosts(picks) => {
                    slice.steps_of_hosts(|&host| picks(host, &in_ns(&(slot.start..slot.end()))))
                }
                Scope::Pair(src, dst) => slice.steps_between(src, dst),
            };
            sums[(slot.start / step - first) as usize]
                .iter_mut()
                .zip(&steps)
                .for_each(|(sum, step)| sum.add(step));
        }
        let is_of_point = matches!(scope, Scope::Point);
        let list = |direction: usize| {
            let row = |(number, sums): (u64, &[Step; 2])| {
                let time_ns =
                    in_ns(&((number * step).max(seconds.start)..((number + 1) * step).min(seconds.end)));
                let share =
                    overlap_ns(&measured, &time_ns) as f64 / (time_ns.end - time_ns.start).max(1) as f64;
                sums[direction].row(time_ns, share, is_of_point)
            };
            Steps { step_ns: step * SECOND_NS, steps: (first..).zip(&sums).map(row).collect() }
        };
        Ok((0..if is_of_point { 1 } else { 2 }).map(list).collect())
    }

    /// The packets that were kept with a finding.
    pub fn exhibits(&self, finding: &str) -> Result<Vec<Sighting>> {
        lock(&self.store).exhibits(finding)
    }

    pub fn jobs(&self) -> Arc<Jobs> {
        lock(&self.jobs).clone()
    }
}
