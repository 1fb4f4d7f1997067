//! Who carried traffic while a fault lasted, sound or not.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rocetap_stats::PointStats;

use crate::affected::HashMap;
use crate::chance::Sample;
use crate::sighting::{Ends, ends_of};

/// Beyond so many sound pairs, some stand for the rest.
const SOUND_PAIRS: usize = 1 << 14;

pub(super) struct Carried {
    /// The most at any point, in either direction.
    packets: f64,
    /// How many pairs it stands for.
    weight: f64,
    /// A bit for each that saw it.
    pub points: u64,
}

/// A pair's last packets are reported up to so much later.
const REPORTED_NS: u64 = 500_000_000;

/// In order. `since_ns` is by point. If the fault `silences` its victims, a pair that fell silent with it is not sound.
pub(super) fn carried(
    points: &[PointStats],
    since_ns: &[u64],
    events: &BTreeMap<Ends, f64>,
    silences: bool,
) -> Vec<(Ends, Carried)> {
    let stride =
        points.iter().map(PointStats::pair_count).max().unwrap_or(0).div_ceil(2 * SOUND_PAIRS).max(1);
    let affected: HashMap<_, _> = events.keys().map(|&ends| (ends, ())).collect();
    let mut all = HashMap::default();
    for (point, (stats, &since_ns)) in points.iter().zip(since_ns).enumerate() {
        let lasted_ns = stats.run_ns().map_or(0, |(_, now_ns)| now_ns.saturating_sub(since_ns));
        let sound_from_ns = if silences { since_ns + REPORTED_NS.min(lasted_ns * 3 / 4) } else { 0 };
        for (hosts, packets, last_ns) in stats.packets_since(since_ns) {
            let ends = ends_of(hosts);
            let is_sampled =
                stride == 1 || FixedState::default().hash_one(ends).is_multiple_of(stride as u64);
            let weight = match affected.contains_key(&ends) {
                true => 1.0,
                false if is_sampled && last_ns >= sound_from_ns => stride as f64,
                false => continue,
            };
            let known = all.entry(ends).or_insert(Carried { packets, weight, points: 0 });
            known.packets = known.packets.max(packets);
            known.points |= 1_u64.unbounded_shl(point as u32);
        }
    }
    let mut all = Vec::from_iter(all);
    all.sort_by_cached_key(|((one, other), _)| [one, other].map(|host| u128::from_be_bytes(host.gid())));
    all
}

/// Each pair's events and load; or each host's, if the events are put down to hosts.
pub(super) fn samples<'a>(
    carried: impl Iterator<Item = &'a (Ends, Carried)>,
    events: &BTreeMap<Ends, f64>,
    is_per_packet: bool,
) -> Vec<(Ends, Sample)> {
    /// Events come in bursts, so many on one pair say no more than these.
    const TELLING_EVENTS: f64 = 8.0;
    /// One dead QP says as much as these, since it is no chance.
    const LEAST_EVENTS: f64 = 3.0;
    /// Of a pair or a host whose packets do not matter. It keeps their rates well under 1.
    const EVEN_LOAD: f64 = 1e3;
    let mut counts = Vec::from_iter(events.values().copied());
    counts.sort_by(f64::total_cmp);
    let scale = counts.get(counts.len() / 2).map_or(1.0, |median| (TELLING_EVENTS / median).min(1.0));
    let sample = |ends: Ends, packets: f64, weight: f64| {
        let events = scale * events.get(&ends).copied().unwrap_or(0.0);
        match is_per_packet {
            true => (ends, Sample { events, load: (packets * weight).max(events) }),
            false if events == 0.0 => (ends, Sample { events, load: EVEN_LOAD * weight }),
            false => (
                ends,
                Sample { events: events.clamp(LEAST_EVENTS, TELLING_EVENTS), load: EVEN_LOAD * weight },
            ),
        }
    };
    if events.keys().all(|(one, other)| one == other) {
        let hosts = BTreeSet::from_iter(carried.flat_map(|&((one, other), _)| [one, other]));
        return hosts.into_iter().map(|host| sample((host, host), 0.0, 1.0)).collect();
    }
    carried.map(|(ends, it)| sample(*ends, it.packets, it.weight)).collect()
}
