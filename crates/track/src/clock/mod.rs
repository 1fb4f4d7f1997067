//! Where a packet's time comes from, and which times can be measured with it.
//!
//! It reads bursts and may correct their times. It touches no flow.

mod blind_spots;
mod resolution;
mod switch;

use rocetap_wire::{HashKeys, HostsKey};

use self::blind_spots::BlindSpots;
use self::resolution::Resolution;
use self::switch::SwitchClocks;
use crate::arrival::Arrival;
use crate::capture_quality::{CLOCK_STEP_NS, Learnt};
use crate::{Frame, Settings, Tally};

/// A time of fewer ticks than this can be over a quarter out.
pub const MEASURABLE_TICKS: u64 = 5;
/// Skew errs one way only, so it is held to a twentieth.
pub const MEASURABLE_BLURS: u64 = 20;
/// So many packets are examined at the start, and then one burst in so many, unless the clock needs more.
const FIRST_PACKETS: usize = 1024;
const BURSTS_PER_SAMPLE: u32 = 256;
/// Two live ports are merged to within less than this.
const LIVE_STEP_NS: u64 = 100_000_000;

pub struct Clock {
    /// A message that ended this far in the future needs a closer look; 0 if every message does.
    plain_below_ns: u64,
    shortest_ns: u64,
    bursts_to_skip: u32,
    examined_packets: usize,
    /// Packets can share one reading of the clock, whatever the samples show.
    is_shared: bool,
    /// How far out a time from a packet to its reply can be, where each direction has a clock of its own.
    blur_ns: u64,
    /// By host pair: the less that is left once its skew is allowed for, and since when.
    corrected: Learnt<(u64, u64)>,
    keys: HashKeys,
    /// Kept where the host's clock can be set while it runs.
    latest_live_ns: Option<u64>,
    resolution: Resolution,
    switches: SwitchClocks,
    blind_spots: BlindSpots,
}

impl Clock {
    pub fn new(settings: &Settings) -> Self {
        Self {
            plain_below_ns: CLOCK_STEP_NS,
            shortest_ns: 0,
            bursts_to_skip: 0,
            examined_packets: 0,
            is_shared: false,
            blur_ns: 0,
            corrected: Learnt::new(settings.table_qp_pairs().clamp(1 << 10, 1 << 16), settings.memory),
            keys: HashKeys::new(settings.seed),
            latest_live_ns: settings.clock_may_step.then_some(0),
            resolution: Resolution::default(),
            switches: SwitchClocks::new(settings),
            blind_spots: BlindSpots::default(),
        }
    }

    pub fn set_shared(&mut self, is_shared: bool) {
        self.is_shared = is_shared;
        self.update();
    }

    /// Learns from a burst before it is tracked, and gives it the switch's times where those are better.
    #[inline(always)]
    pub fn read(&mut self, burst: &mut [Arrival<'_>], tally: &mut Tally) {
        match self.bursts_to_skip.checked_sub(1) {
            Some(left) => self.bursts_to_skip = left,
            None => self.examine(burst, tally),
        }
    }

    #[inline(never)]
    fn examine(&mut self, burst: &mut [Arrival<'_>], tally: &mut Tally) {
        if let Some(latest_ns) = &mut self.latest_live_ns {
            for Arrival { frame: Frame { time_ns, .. }, .. } in &*burst {
                if latest_ns.saturating_sub(*time_ns) > LIVE_STEP_NS {
                    // A longer step shows in each message, and would blind the clock for as long.
                    self.blind_spots.add_span(*time_ns, (*latest_ns).min(time_ns + 2 * CLOCK_STEP_NS));
                    tally.frames.clock_steps += 1;
                }
                *latest_ns = *time_ns;
            }
        }
        let was_corrected = self.switches.is_in_use();
        self.switches.correct(burst, &mut self.blind_spots, tally);
        if self.switches.is_in_use() != was_corrected {
            self.resolution = Resolution::default();
        }
        self.resolution.observe(burst, &self.blind_spots);
        tally.note_tick(self.tick_ns());
        self.examined_packets = self.examined_packets.saturating_add(burst.len());
        let needs_every_burst = self.examined_packets < FIRST_PACKETS
            || self.switches.is_in_use()
            || self.latest_live_ns.is_some()
            || self.resolution.is_very_coarse();
        self.bursts_to_skip = if needs_every_burst { 0 } else { BURSTS_PER_SAMPLE };
        self.update();
    }

    fn update(&mut self) {
        let may_tie = self.is_shared || self.resolution.may_tie() || self.switches.is_in_use();
        self.shortest_ns = self.tick_ns().saturating_mul(MEASURABLE_TICKS).max(may_tie.into());
        self.plain_below_ns =
            if self.blind_spots.is_empty() && self.blur_ns == 0 { CLOCK_STEP_NS } else { 0 };
    }

    pub fn note_step(&mut self, time_ns: u64) {
        self.blind_spots.add_span(time_ns.saturating_sub(1), time_ns);
        self.update();
    }

    pub fn part_directions(&mut self, blur_ns: u64) {
        self.blur_ns = self.blur_ns.max(blur_ns);
        self.update();
    }

    pub fn note_correction(&mut self, hosts: HostsKey, blur_ns: u64, since_ns: u64) {
        *self.corrected.entry(self.keys.either_way(hosts)) = (blur_ns, since_ns);
    }

    /// Of the times that begin in one direction, at `start_ns`, and end in the other.
    pub fn shortest_round_trip_ns(&self, hosts: HostsKey, start_ns: u64) -> u64 {
        let corrected = self.corrected.get(self.keys.either_way(hosts)).filter(|_| self.blur_ns < u64::MAX);
        let blur_ns =
            corrected.filter(|&&(_, since_ns)| since_ns <= start_ns).map_or(self.blur_ns, |it| it.0);
        self.shortest_ns.max(blur_ns.saturating_mul(MEASURABLE_BLURS))
    }

    pub fn note_guess(&mut self, time_ns: u64) {
        self.blind_spots.add_guess(time_ns);
        self.update();
    }

    /// The step that timestamps move in; 0 unless packets come faster than that.
    #[inline(always)]
    pub fn tick_ns(&self) -> u64 {
        self.resolution.tick_ns()
    }

    /// Whether every time can be taken as it is.
    #[inline(always)]
    pub fn is_sound(&self) -> bool {
        self.plain_below_ns > 0 && self.tick_ns() == 0
    }

    /// A message's FCT and ACK latency, each with its start, less those that the clock cannot give.
    #[inline(always)]
    pub fn message_times(
        &self,
        hosts: impl FnOnce() -> HostsKey,
        times: [(u64, Option<u64>); 2],
        end_ns: u64,
        now_ns: u64,
    ) -> [Option<u64>; 2] {
        let future_ns = end_ns.saturating_sub(now_ns);
        if future_ns >= self.plain_below_ns {
            std::hint::cold_path();
            let [fct_ns, ack_latency_ns] =
                times.map(|(start_ns, ns)| self.measured(start_ns, ns).filter(|_| future_ns < CLOCK_STEP_NS));
            return [
                fct_ns,
                ack_latency_ns.filter(|&ns| ns >= self.shortest_round_trip_ns(hosts(), times[1].0)),
            ];
        }
        times.map(|(_, ns)| ns.filter(|&ns| ns >= self.shortest_ns))
    }

    #[inline(never)]
    pub fn measured(&self, start_ns: u64, duration_ns: Option<u64>) -> Option<u64> {
        duration_ns.filter(|&ns| {
            ns >= self.shortest_ns && !self.blind_spots.spoil(start_ns, start_ns.saturating_add(ns))
        })
    }

    pub fn is_guess(&self, time_ns: u64) -> bool {
        self.blind_spots.is_guess(time_ns)
    }

    pub fn runs_evenly(&self, start_ns: u64, end_ns: u64) -> bool {
        !self.blind_spots.span_within(start_ns, end_ns)
    }
}
