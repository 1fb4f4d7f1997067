//! Brings every device's timestamps to one clock.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crossbeam::atomic::AtomicCell;
use crossbeam::queue::ArrayQueue;

/// Who stamps a port's packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampSource {
    /// The NIC, as each frame arrives.
    Hardware,
    /// The kernel, as each frame reaches it.
    Kernel,
    /// The worker, once per burst, so a message that fits in a burst looks instant.
    Software,
    /// Whoever wrote the file or fed the ring.
    Capture,
}

impl TimestampSource {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Hardware => "hardware",
            Self::Kernel => "kernel",
            Self::Software => "software",
            Self::Capture => "capture",
        }
    }
}

/// Nanoseconds since 1970 that never step: the monotonic clock, set by the wall clock once. Reading it
/// takes no system call.
#[derive(Clone, Copy, Debug)]
pub struct HostClock {
    started: Instant,
    started_ns: u64,
}

impl HostClock {
    pub(crate) fn start() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: Instant::now(), started_ns: since_1970.as_nanos() as u64 }
    }

    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.started_ns + self.started.elapsed().as_nanos() as u64
    }
}

/// A device's counter and the host's clock at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub ticks: u64,
    pub host_ns: u64,
}

impl Reading {
    /// Of several tries, takes the quickest: it says best when the counter was read.
    pub fn take(clock: HostClock, read_ticks: impl Fn() -> Option<u64>) -> Option<Self> {
        let timed = |_| {
            let (before, ticks, after) = (clock.now_ns(), read_ticks()?, clock.now_ns());
            Some((after - before, Self { ticks, host_ns: before.midpoint(after) }))
        };
        (0..8).filter_map(timed).min_by_key(|&(took, _)| took).map(|(_, reading)| reading)
    }

    fn ns_per_tick_since(self, earlier: Self) -> Option<f64> {
        let ticks = self.ticks.checked_sub(earlier.ticks).filter(|&ticks| ticks > 0)?;
        Some(self.host_ns.checked_sub(earlier.host_ns)? as f64 / ticks as f64)
    }
}

/// A straight line from a device's ticks to the host's nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scale {
    origin: Reading,
    ns_per_tick: f64,
}

impl Scale {
    #[inline]
    pub fn ns(&self, ticks: u64) -> u64 {
        let elapsed = ticks.wrapping_sub(self.origin.ticks) as i64;
        self.origin.host_ns.saturating_add_signed((elapsed as f64 * self.ns_per_tick) as i64)
    }

    /// `None` for a missing stamp, and for one so far from the host's clock that it is not of this scale.
    #[inline]
    pub fn plausible_ns(&self, ticks: u64, now_ns: u64) -> Option<u64> {
        const PLAUSIBLE_NS: u64 = 60_000_000_000;
        Some(self.ns(ticks)).filter(|ns| ticks != 0 && ns.abs_diff(now_ns) < PLAUSIBLE_NS)
    }

    /// How far the host's clock was ahead of this scale.
    fn error_ns(&self, reading: Reading) -> i64 {
        reading.host_ns.wrapping_sub(self.ns(reading.ticks)) as i64
    }
}

/// Keeps a scale true as the oscillators drift. It bends the line and does not move it, since a step would
/// show in the time of every message that spans it.
struct Calibration {
    scale: Scale,
    last: Reading,
}

impl Calibration {
    const PERIOD_NS: u64 = 1_000_000_000;
    /// An error is worked off over this long.
    const SETTLE_NS: f64 = 2e9;
    /// An error beyond this is no drift: the device's clock was set.
    const STEP_NS: f64 = 1e6;

    /// `None` if the counter stands still.
    pub fn new(first: Reading, second: Reading) -> Option<Self> {
        let ns_per_tick = second.ns_per_tick_since(first)?;
        Some(Self { scale: Scale { origin: second, ns_per_tick }, last: second })
    }

    pub fn is_due(&self, now_ns: u64) -> bool {
        now_ns >= self.last.host_ns + Self::PERIOD_NS
    }

    pub fn update(&mut self, reading: Reading) {
        let shown_ns = self.scale.ns(reading.ticks);
        let error_ns = self.scale.error_ns(reading) as f64;
        match reading.ns_per_tick_since(self.last) {
            Some(rate) if error_ns.abs() < Self::STEP_NS => {
                let origin = Reading { host_ns: shown_ns, ..reading };
                self.scale = Scale { origin, ns_per_tick: rate * (1.0 + error_ns / Self::SETTLE_NS) };
            }
            _ => self.scale.origin = reading,
        }
        self.last = reading;
    }
}

/// Between a card's queues and its [`CardClock`].
pub(crate) struct StampScale {
    /// `None` while the card's stamps are of no use.
    scale: AtomicCell<Option<Scale>>,
    /// Stamps of packets, each with the time at which a worker received it.
    arrivals: ArrayQueue<Reading>,
}

impl StampScale {
    #[inline]
    pub fn scale(&self) -> Option<Scale> {
        self.scale.load()
    }

    /// Once a few have been offered, it only reads until the next calibration.
    #[inline]
    pub fn offer(&self, arrival: Reading) {
        if !self.arrivals.is_full() {
            let _ = self.arrivals.push(arrival);
        }
    }
}

/// Finds the scale of one card's stamps.
///
/// The best source is the card's counter. But that may be unreadable, or not be the clock that stamps: in
/// real-time mode, mlx5 answers with its free-running counter unless the process may write to the card's
/// registers. The packets' own arrivals then stand in for it.
pub(crate) struct CardClock {
    shared: Arc<StampScale>,
    by_counter: Option<Calibration>,
    by_arrivals: Option<Calibration>,
    /// Whether `by_arrivals` foretold the last arrival.
    is_confirmed: bool,
    last_arrival: Option<Reading>,
    /// The position, among the two calibrations, of the first that the latest packets fitted.
    in_force: Option<usize>,
}

impl CardClock {
    /// How far apart the first two readings of the counter should be.
    pub const FIRST_SPAN: Duration = Duration::from_millis(100);

    pub fn new(first_readings: Option<(Reading, Reading)>) -> Self {
        let by_counter = first_readings.and_then(|(first, second)| Calibration::new(first, second));
        let scale = AtomicCell::new(by_counter.as_ref().map(|calibration| calibration.scale));
        let shared = Arc::new(StampScale { scale, arrivals: ArrayQueue::new(16) });
        Self {
            shared,
            by_counter,
            by_arrivals: None,
            is_confirmed: false,
            last_arrival: None,
            in_force: Some(0),
        }
    }

    pub fn shared(&self) -> &Arc<StampScale> {
        &self.shared
    }

    /// Call it several times a second.
    pub fn calibrate(&mut self, now_ns: u64, read_counter: impl FnOnce() -> Option<Reading>) {
        if let Some(calibration) = self.by_counter.as_mut().filter(|calibration| calibration.is_due(now_ns))
            && let Some(reading) = read_counter()
        {
            calibration.update(reading);
        }
        let arrivals: Vec<_> =
            (0..self.shared.arrivals.len()).map_while(|_| self.shared.arrivals.pop()).collect();
        self.follow(&arrivals);
        let scales = [self.by_counter.as_ref(), self.by_arrivals.as_ref().filter(|_| self.is_confirmed)]
            .map(|calibration| Some(calibration?.scale));
        if !arrivals.is_empty() {
            let fits =
                |scale: Scale| arrivals.iter().any(|at| scale.plausible_ns(at.ticks, at.host_ns).is_some());
            self.in_force = scales.iter().position(|scale| scale.is_some_and(fits));
        }
        self.shared.scale.store(self.in_force.and_then(|position| scales[position]));
    }

    fn follow(&mut self, arrivals: &[Reading]) {
        /// How far a card's oscillator may drift from what was measured, as one part in so many.
        const DRIFT: u64 = 10_000;
        let scale = self.by_arrivals.as_ref().map(|calibration| calibration.scale);
        // The packet that waited least in its queue says most.
        let stamped = arrivals.iter().rev().filter(|arrival| arrival.ticks != 0);
        let Some(&arrival) = stamped.min_by_key(|&&arrival| scale.map(|scale| scale.error_ns(arrival)))
        else {
            return;
        };
        let Some(last) = self.last_arrival else { return self.last_arrival = Some(arrival) };
        let elapsed_ns = arrival.host_ns.saturating_sub(last.host_ns);
        if elapsed_ns < Calibration::PERIOD_NS {
            return;
        }
        let tolerance_ns = Calibration::STEP_NS as u64 + elapsed_ns / DRIFT;
        self.is_confirmed = scale.is_some_and(|scale| scale.error_ns(arrival).unsigned_abs() < tolerance_ns);
        match &mut self.by_arrivals {
            Some(calibration) if self.is_confirmed => calibration.update(arrival),
            unconfirmed => *unconfirmed = Calibration::new(last, arrival),
        }
        self.last_arrival = Some(arrival);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH_NS: u64 = 1_800_000_000_000_000_000;
    const SECOND: u64 = 1_000_000_000;

    /// A 156.25 MHz counter, read `late_ns` after the host's clock.
    fn reading(elapsed_ns: u64, late_ns: u64) -> Reading {
        Reading { ticks: 77_000 + (elapsed_ns + late_ns) * 5 / 32, host_ns: EPOCH_NS + elapsed_ns }
    }

    #[test]
    fn a_poor_first_rate_is_worked_off_without_a_step() {
        let mut calibration = Calibration::new(reading(0, 0), reading(SECOND / 10, 5_000)).unwrap();
        for second in 1..30 {
            let now = reading(second * SECOND, 0);
            let before = calibration.scale.ns(now.ticks);
            calibration.update(now);
            assert_eq!(calibration.scale.ns(now.ticks), before);
        }
        let later = reading(30 * SECOND, 0);
        assert!(calibration.scale.ns(later.ticks).abs_diff(later.host_ns) < 20);
    }

    #[test]
    fn a_packet_from_before_the_last_reading_keeps_its_time() {
        let calibration = Calibration::new(reading(0, 0), reading(SECOND, 0)).unwrap();
        let earlier = reading(SECOND / 2, 0);
        assert!(calibration.scale.ns(earlier.ticks).abs_diff(earlier.host_ns) <= 1);
    }

    #[test]
    fn a_counter_that_was_set_keeps_its_rate() {
        let mut calibration = Calibration::new(reading(0, 0), reading(SECOND, 0)).unwrap();
        calibration.update(reading(2 * SECOND, 3_600 * SECOND));
        let later = reading(3 * SECOND, 3_600 * SECOND);
        assert!(calibration.scale.ns(later.ticks).abs_diff(later.host_ns) <= 1);
    }

    #[test]
    fn a_counter_that_stands_still_is_refused() {
        let first = reading(0, 0);
        assert!(Calibration::new(first, Reading { host_ns: EPOCH_NS + SECOND, ..first }).is_none());
    }

    /// Runs a card for 20 s, with a packet every 10 ms that waits up to 30 µs. Gives the second from which its
    /// stamps are in use, and at the end their error and that of a span of 100 µs.
    fn run_card(has_counter: bool, stamp: impl Fn(u64) -> u64) -> Option<(u64, u64, u64)> {
        let mut card = CardClock::new(has_counter.then(|| (reading(0, 0), reading(SECOND / 10, 0))));
        let mut usable_from = 0;
        for step in 11..2000 {
            let now = step * SECOND / 100;
            card.shared.offer(Reading { ticks: stamp(now - step * 7919 % 30_000), host_ns: EPOCH_NS + now });
            if step % 5 == 0 {
                card.calibrate(EPOCH_NS + now, || Some(reading(now, 0)));
            }
            if card.shared.scale().and_then(|scale| scale.plausible_ns(stamp(now), EPOCH_NS + now)).is_none()
            {
                usable_from = now.div_ceil(SECOND);
            }
        }
        let scale = card.shared.scale()?;
        let [start, end] = [0, 100_000].map(|later| scale.ns(stamp(20 * SECOND + later)));
        Some((usable_from, start.abs_diff(EPOCH_NS + 20 * SECOND), (end - start).abs_diff(100_000)))
    }

    #[test]
    fn stamps_of_the_counter_are_used_at_once() {
        let (from, error_ns, span_error_ns) = run_card(true, |now| reading(now, 0).ticks).unwrap();
        assert!(from == 0 && error_ns < 20 && span_error_ns < 8, "{from} {error_ns} {span_error_ns}");
    }

    /// A real-time clock on TAI, 40 ppm fast, beside a free-running counter or none.
    #[test]
    fn stamps_of_another_origin_and_unit_are_calibrated_from_the_packets() {
        for has_counter in [true, false] {
            let real_time = |now| EPOCH_NS + 37 * SECOND + now + now / 25_000;
            let (from, error_ns, span_error_ns) = run_card(has_counter, real_time).unwrap();
            assert!(from <= 3 && error_ns < 30_000 && span_error_ns < 8, "{from} {error_ns} {span_error_ns}");
        }
    }

    #[test]
    fn stamps_that_follow_no_clock_are_not_used() {
        assert_eq!(run_card(true, |_| 0), None);
        assert_eq!(run_card(true, |_| 1 << 60), None);
        assert_eq!(run_card(false, |now| now.wrapping_mul(0x9e37_79b9_7f4a_7c15)), None);
    }
}
