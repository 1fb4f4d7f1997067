//! Who carried traffic while a fault lasted, sound or not.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rocetap_stats::PointStats;

use crate::chance::Sample;
use crate::sighting::{Ends, ends_of};

/// Beyond so many sound pairs, some stand for the rest.
const SOUND_PAIRS: usize = 1 << 14;

pub(super) struct Carried {
    /// The most at any point, in either direction.
    packets: f64,
    /// How many pairs it stands for.
    weight: f64,
    pub points: Vec<usize>,
}

/// `since_ns` is by point.
pub(super) fn carried(
    points: &[PointStats],
    since_ns: &[u64],
    events: &BTreeMap<Ends, f64>,
) -> BTreeMap<Ends, Carried> {
    let stride =
        points.iter().map(PointStats::pair_count).max().unwrap_or(0).div_ceil(2 * SOUND_PAIRS).max(1);
    let affected: crate::affected::HashMap<_, _> = events.keys().map(|&ends| (ends, ())).collect();
    let mut all = BTreeMap::new();
    for (point, (stats, &since_ns)) in points.iter().zip(since_ns).enumerate() {
        for (hosts, packets) in stats.packets_since(since_ns) {
            let ends = ends_of(hosts);
            let weight = match affected.contains_key(&ends) {
                true => 1.0,
                false if FixedState::default().hash_one(ends).is_multiple_of(stride as u64) => stride as f64,
                false => continue,
            };
            let known = all.entry(ends).or_insert(Carried { packets, weight, points: Vec::new() });
            known.packets = known.packets.max(packets);
            known.points.push(point);
        }
    }
    all
}

/// Each pair's events and load; or each host's, if the events are put down to hosts.
pub(super) fn samples<'a>(
    carried: impl Iterator<Item = (&'a Ends, &'a Carried)>,
    events: &BTreeMap<Ends, f64>,
    is_per_packet: bool,
) -> BTreeMap<Ends, Sample> {
    /// Events come in bursts, so many on one pair say no more than these.
    const TELLING_EVENTS: f64 = 8.0;
    let is_by_host = events.keys().all(|(one, other)| one == other);
    let mut counts = Vec::from_iter(events.values().copied());
    counts.sort_by(f64::total_cmp);
    let scale = counts.get(counts.len() / 2).map_or(1.0, |median| (TELLING_EVENTS / median).min(1.0));
    let mut samples = BTreeMap::new();
    for (&(one, other), Carried { packets, weight, .. }) in carried {
        for ends in if is_by_host { [(one, one), (other, other)] } else { [(one, other); 2] } {
            let events = scale * events.get(&ends).copied().unwrap_or(0.0);
            // A load is never less than its events.
            let sample = match is_per_packet {
                true => Sample { events, load: (packets * weight).max(events) },
                false => Sample {
                    events: events.min(TELLING_EVENTS),
                    load: 1e3 * if is_by_host { 1.0 } else { *weight },
                },
            };
            samples.insert(ends, sample);
        }
    }
    samples
}
