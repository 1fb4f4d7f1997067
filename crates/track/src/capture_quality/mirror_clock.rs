//! Turns ERSPAN III's 32-bit timestamps into time since 1970.

/// The switch's clock is pinned to the capture's again when they are further apart than this: after a
/// reset, or after drift has added up.
const MAX_DISAGREEMENT_NS: u64 = 1_000_000_000;

pub struct MirrorClock {
    tick_ps: u64,
    anchor_ns: u64,
    ticks_since_anchor: i64,
    /// The latest timestamp, and when it arrived.
    latest: Option<(u32, u64)>,
}

impl MirrorClock {
    pub fn new(tick_ps: u64) -> Self {
        Self { tick_ps: tick_ps.max(1), anchor_ns: 0, ticks_since_anchor: 0, latest: None }
    }

    pub fn time_ns(&mut self, timestamp: u32, arrival_ns: u64) -> u64 {
        if let Some((previous, previous_arrival_ns)) = self.latest.replace((timestamp, arrival_ns)) {
            // The counter may have wrapped during a silence; the arrival times say how often.
            let expected =
                (i128::from(arrival_ns) - i128::from(previous_arrival_ns)) * 1000 / i128::from(self.tick_ps);
            let correction = timestamp.wrapping_sub(previous).wrapping_sub(expected as u32).cast_signed();
            self.ticks_since_anchor =
                self.ticks_since_anchor.wrapping_add((expected + i128::from(correction)) as i64);
            let since_anchor_ns = i128::from(self.ticks_since_anchor) * i128::from(self.tick_ps) / 1000;
            if let Ok(time_ns) = u64::try_from(i128::from(self.anchor_ns) + since_anchor_ns)
                && time_ns.abs_diff(arrival_ns) <= MAX_DISAGREEMENT_NS
            {
                return time_ns;
            }
        }
        (self.anchor_ns, self.ticks_since_anchor) = (arrival_ns, 0);
        arrival_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_switch_through_jitter_and_wraps() {
        let mut clock = MirrorClock::new(1000);
        let start = 1_700_000_000_000_000_000;
        for (true_ns, jitter_ns) in [(0_u64, 0), (100, 9_000), (250, 20_000), (10_000_000_000, 3_000)] {
            let timestamp = (u64::from(u32::MAX) - 150 + true_ns) as u32;
            assert_eq!(clock.time_ns(timestamp, start + true_ns + jitter_ns), start + true_ns);
        }
    }
}
