//! Brings every device's timestamps to one clock.

use std::time::{Duration, Instant, SystemTime};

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
    ticks: u64,
    host_ns: u64,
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
        Some((self.host_ns - earlier.host_ns) as f64 / ticks as f64)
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
}

/// Keeps a scale true as the oscillators drift. It bends the line and does not move it, since a step would
/// show in the time of every message that spans it.
pub(crate) struct Calibration {
    pub scale: Scale,
    last: Reading,
}

impl Calibration {
    /// How far apart the first two readings are.
    pub const FIRST_SPAN: Duration = Duration::from_millis(100);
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
        let error_ns = reading.host_ns.wrapping_sub(shown_ns) as i64 as f64;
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
}
