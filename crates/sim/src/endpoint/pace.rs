//! A QP's sending rate, after the manner of DCQCN: a CNP cuts it, and quiet periods restore it.

const PERIOD_NS: u64 = 55_000;
/// How fast `alpha`, the estimate of congestion, follows the CNPs.
const GAIN: f64 = 1.0 / 16.0;
const ADDITIVE_INCREASE: f64 = 0.01;
const LEAST_SHARE: f64 = 0.02;

pub(crate) struct Pace {
    /// Of the link's rate.
    share: f64,
    target: f64,
    alpha: f64,
    period_start: u64,
    pub next_at: u64,
}

impl Pace {
    pub const FULL: Self = Self { share: 1.0, target: 1.0, alpha: 0.5, period_start: 0, next_at: 0 };

    pub fn on_cnp(&mut self, now: u64) {
        self.recover(now);
        self.target = self.share;
        self.share = (self.share * (1.0 - self.alpha / 2.0)).max(LEAST_SHARE);
        self.alpha += GAIN * (1.0 - self.alpha);
        self.period_start = now;
    }

    /// A packet leaves that takes `duration_ns` at the link's rate.
    pub fn on_send(&mut self, duration_ns: u64, now: u64) {
        self.recover(now);
        self.next_at = now + (duration_ns as f64 / self.share) as u64;
    }

    fn recover(&mut self, now: u64) {
        while self.share < 1.0 && self.period_start + PERIOD_NS <= now {
            self.period_start += PERIOD_NS;
            self.alpha *= 1.0 - GAIN;
            self.target += ADDITIVE_INCREASE;
            self.share = self.share.midpoint(self.target).min(1.0);
        }
    }
}
