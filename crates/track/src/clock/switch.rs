//! Replaces the times of arrival with those that a switch put in its mirror's headers, where they are better.
//!
//! Each switch's clock is pinned to the capture's at one packet. Its stamps are used once they show that arrival
//! is unsteady by more than their own tick, and are given up if they do not keep pace with the capture's clock, or
//! if two switches see the same hosts: then a time would be the difference of two clocks.

use arrayvec::ArrayVec;
use rocetap_wire::{Endpoint, HashKeys, SwitchTime, TickUnit};

use super::BlindSpots;
use super::resolution::{greatest_common_divisor, roundness};
use crate::arrival::Arrival;
use crate::{Settings, Tally, Tracker};

const SECOND_NS: u64 = 1_000_000_000;
/// No mirror holds a packet for longer. Where the user vouches for the stamps, a second is allowed.
const LONGEST_DELAY_NS: u64 = 50_000_000;
/// Two clocks drift apart by less than one part in this many.
const DRIFT_ONE_IN: u64 = 5000;
/// So many stamps in a row confirm that the switch's clock has jumped, or drifted too far.
const CONFIRMING: u32 = 4;
/// A clock that has to be pinned again sooner runs at another pace, or stands still.
const SHORTEST_PINNING_NS: u64 = 10 * SECOND_NS;
/// Each stamp that is far out adds to a score, and each other takes one away.
const STRAY_SCORE: u32 = 4;
const GIVE_UP_SCORE: u32 = 48;
const MOST_SWITCHES: usize = 64;
const HOST_PAIRS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    NoStamps,
    Comparing,
    InUse,
    GivenUp,
}

/// A count of ticks that starts again at one of two periods.
#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    tick_ps: u64,
    periods: [u64; 2],
}

impl Reading {
    fn of(time: SwitchTime, configured_tick_ps: Option<u64>) -> Option<Self> {
        let counter = |ticks: u32, tick_ps| Self { ticks: ticks.into(), tick_ps, periods: [1 << 32; 2] };
        Some(match time {
            SwitchTime::Clock { seconds, ns } => Self {
                ticks: u64::from(seconds) * SECOND_NS + u64::from(ns),
                tick_ps: 1000,
                periods: [SECOND_NS << 16; 2],
            },
            SwitchTime::Counter { ticks, unit } => match (configured_tick_ps, unit) {
                // Either the nanoseconds within the second, or the low bits of them all.
                (None | Some(1000), TickUnit::Ieee1588) => {
                    Self { periods: [SECOND_NS, 1 << 32], ..counter(ticks, 1000) }
                }
                (Some(tick_ps), _) => counter(ticks, tick_ps.max(1)),
                (None, TickUnit::HundredMicroseconds) => counter(ticks, 100_000_000),
                (None, TickUnit::HundredNanoseconds) => counter(ticks, 100_000),
                (None, TickUnit::Unstated) => return None,
            },
        })
    }

    /// How much further this clock has come since `anchor` than the capture's, and how far it has come, in ticks.
    fn lead_ns(self, arrival_ns: u64, anchor: Anchor) -> (i64, u64) {
        let tick_ps = i128::from(self.tick_ps);
        let elapsed_ps = (i128::from(arrival_ns) - i128::from(anchor.arrival_ns)) * 1000;
        let (ticks, expected) = (i128::from(self.ticks) - i128::from(anchor.ticks), elapsed_ps / tick_ps);
        // The times of arrival say how often the count has started again.
        let [one, other] = self
            .periods
            .map(i128::from)
            .map(|period| (ticks - expected + period / 2).rem_euclid(period) - period / 2);
        let ticks = expected + if one.abs() <= other.abs() { one } else { other };
        ((ticks * tick_ps - elapsed_ps).div_euclid(1000) as i64, ticks.unsigned_abs() as u64)
    }
}

#[derive(Clone, Copy)]
struct Anchor {
    ticks: u64,
    arrival_ns: u64,
}

struct Switch {
    address: Option<Endpoint>,
    anchor: Anchor,
    lead_ns: i64,
    strays_in_a_row: u32,
    /// What the count is seen to move in; 0 while it stands still.
    step_ticks: u64,
}

/// What was last seen of a host pair. Pairs push each other out, which only delays the evidence.
#[derive(Clone, Copy, Default)]
struct Pair {
    hash: u64,
    /// `None` for packets with no stamp.
    switch: Option<usize>,
    /// For each direction, a packet's time of arrival and its stamp's lead.
    latest: [Option<(u64, i64)>; 2],
}

pub struct SwitchClocks {
    state: State,
    configured_tick_ps: Option<u64>,
    keys: HashKeys,
    switches: Box<ArrayVec<Switch, MOST_SWITCHES>>,
    pairs: Box<[Pair]>,
    /// The most that the delay from switch to capture has been seen to change.
    jitter_ns: u64,
    /// What the latest switch's stamps move in.
    step_ns: u64,
    score: u32,
    has_timed_any: bool,
}

impl SwitchClocks {
    pub fn new(settings: &Settings) -> Self {
        Self {
            state: State::NoStamps,
            configured_tick_ps: settings.erspan_tick_ps,
            keys: HashKeys::new(0),
            switches: Box::default(),
            pairs: vec![Pair::default(); HOST_PAIRS].into(),
            jitter_ns: 0,
            step_ns: u64::MAX,
            score: 0,
            has_timed_any: false,
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.state == State::InUse
    }

    fn stamp(&self, arrival: &Arrival<'_>) -> Option<(Option<Endpoint>, Reading)> {
        let (_, outer) = rocetap_wire::parse(arrival.frame.link, arrival.frame.data);
        Some((outer.switch, Reading::of(outer.time?, self.configured_tick_ps)?))
    }

    /// The whole burst is weighed before any of it is corrected, so that the first packets gain too.
    pub fn correct(&mut self, burst: &mut [Arrival<'_>], blind_spots: &mut BlindSpots, tally: &mut Tally) {
        let (before, has_timed_any) = (self.state, std::mem::replace(&mut self.has_timed_any, true));
        let mut ends = burst.first().into_iter().chain(burst.last());
        match before {
            State::NoStamps if ends.any(|arrival| self.stamp(arrival).is_some()) => {
                self.state = State::Comparing
            }
            State::NoStamps | State::GivenUp => return,
            State::Comparing | State::InUse => {}
        }
        let leads: ArrayVec<_, { Tracker::BURST }> =
            burst.iter().map(|arrival| self.weigh(arrival)).collect();
        let is_better =
            self.step_ns < self.jitter_ns || (self.configured_tick_ps.is_some() && self.step_ns < u64::MAX);
        if self.state == State::Comparing && is_better && self.score <= STRAY_SCORE * CONFIRMING {
            self.state = State::InUse;
        }
        // So far both clocks may agree, as they do on the first packet.
        self.has_timed_any =
            has_timed_any || self.is_in_use() || leads.iter().any(|lead| !matches!(lead, Lead::Stamped(0)));
        if has_timed_any && self.is_in_use() != (before == State::InUse) {
            let lead_ns = self.switches.iter().map(|switch| switch.lead_ns.unsigned_abs()).max().unwrap_or(0);
            blind_around(blind_spots, burst[0].time_ns, lead_ns.max(self.jitter_ns));
        }
        if !self.is_in_use() {
            return;
        }
        for (arrival, lead) in burst.iter_mut().zip(leads) {
            match lead {
                Lead::Unstamped => {}
                Lead::Stamped(ns) => arrival.time_ns = arrival.time_ns.saturating_add_signed(ns),
                Lead::Stray(ns) => {
                    arrival.time_ns = arrival.time_ns.saturating_add_signed(ns);
                    blind_spots.add_guess(arrival.time_ns);
                    tally.frames.mistimed_packets += 1;
                }
                Lead::Repinned(ns) => {
                    blind_around(blind_spots, arrival.time_ns, ns.unsigned_abs());
                    tally.frames.clock_steps += 1;
                }
            }
        }
    }

    fn weigh(&mut self, arrival: &Arrival<'_>) -> Lead {
        let stamped = self
            .stamp(arrival)
            .and_then(|(address, reading)| self.compare(address, reading, arrival.time_ns));
        let (switch, lead) = stamped.map_or((None, Lead::Unstamped), |(switch, lead)| (Some(switch), lead));
        let hosts = arrival.packet.hosts();
        let hash = hosts.symmetric_hash(&self.keys);
        let pair = &mut self.pairs[(hash >> 32) as usize % HOST_PAIRS];
        if pair.hash != hash || matches!(lead, Lead::Repinned(_)) {
            *pair = Pair { hash, switch, latest: [None; 2] };
        }
        if pair.switch != switch || self.score > GIVE_UP_SCORE {
            self.state = State::GivenUp;
        }
        if let Lead::Stamped(lead_ns) = lead
            && let Some((earlier_ns, earlier_lead_ns)) =
                pair.latest[usize::from(hosts.src < hosts.dst)].replace((arrival.time_ns, lead_ns))
        {
            let drift_ns = arrival.time_ns.abs_diff(earlier_ns) / DRIFT_ONE_IN;
            self.jitter_ns = self.jitter_ns.max(lead_ns.abs_diff(earlier_lead_ns).saturating_sub(drift_ns));
        }
        lead
    }

    /// Gives the switch's number. `None` if there are too many.
    fn compare(
        &mut self,
        address: Option<Endpoint>,
        reading: Reading,
        arrival_ns: u64,
    ) -> Option<(usize, Lead)> {
        let anchor = Anchor { ticks: reading.ticks, arrival_ns };
        let Some(number) = self.switches.iter().position(|switch| switch.address == address) else {
            self.switches
                .try_push(Switch { address, anchor, lead_ns: 0, strays_in_a_row: 0, step_ticks: 0 })
                .ok()?;
            return Some((self.switches.len() - 1, Lead::Stamped(0)));
        };
        let switch = &mut self.switches[number];
        let (lead_ns, ticks) = reading.lead_ns(arrival_ns, switch.anchor);
        let is_near = lead_ns.unsigned_abs() <= LONGEST_DELAY_NS
            || (lead_ns.unsigned_abs() <= SECOND_NS
                && (self.configured_tick_ps.is_some() || roundness(arrival_ns) == SECOND_NS));
        if is_near {
            (switch.lead_ns, switch.strays_in_a_row, self.score) = (lead_ns, 0, self.score.saturating_sub(1));
            switch.step_ticks = greatest_common_divisor(switch.step_ticks, ticks);
            let step_ns = switch.step_ticks.saturating_mul(reading.tick_ps) / 1000;
            self.step_ns = if switch.step_ticks == 0 { u64::MAX } else { step_ns };
            return Some((number, Lead::Stamped(lead_ns)));
        }
        (switch.strays_in_a_row, self.score) = (switch.strays_in_a_row + 1, self.score + STRAY_SCORE);
        if switch.strays_in_a_row < CONFIRMING {
            return Some((number, Lead::Stray(switch.lead_ns)));
        }
        if arrival_ns.abs_diff(switch.anchor.arrival_ns) < SHORTEST_PINNING_NS {
            self.state = State::GivenUp;
        }
        (switch.anchor, switch.strays_in_a_row) = (anchor, 0);
        Some((number, Lead::Repinned(std::mem::take(&mut switch.lead_ns))))
    }
}

/// What to add to a packet's time of arrival.
#[derive(Clone, Copy)]
enum Lead {
    Unstamped,
    Stamped(i64),
    /// The stamp is far out, and this is the lead of the last good one.
    Stray(i64),
    /// The switch's clock was pinned anew at this packet, which undoes this lead.
    Repinned(i64),
}

fn blind_around(blind_spots: &mut BlindSpots, time_ns: u64, reach_ns: u64) {
    blind_spots.add_span(time_ns.saturating_sub(reach_ns + 1), time_ns.saturating_add(reach_ns));
}
