//! Slowness, judged against peers and against the past. Times are averaged as logarithms, so that a few
//! stalls do not make a slow host.

use std::collections::BTreeSet;

/// Slow is three times as long as usual.
const SLOW_LOG: f64 = 1.585;
const MIN_SAMPLES: u64 = 16;
/// The mean must be slow by this many standard errors.
const STANDARD_ERRORS: f64 = 2.0;
/// The windows that make a past.
const LEARNING: u32 = 3;
/// The windows after which the past has mostly followed a small change, and a change to slow.
const MEMORY: u32 = 16;
const SLOW_MEMORY: u32 = 512;
/// The windows without a verdict after which samples and past are forgotten.
const FORGET: u32 = 180;

/// A logarithm to base 2, within 0.09, from the bits of a float.
#[inline]
pub(super) fn log2(value: u64) -> f64 {
    f64::from(((value | 1) as i64 as f32).to_bits() as i32 - (127 << 23)) / f64::from(1 << 23)
}

/// Undoes [`log2`], error included.
pub(super) fn exp2(log: f64) -> f64 {
    log.floor().exp2() * (1.0 + log - log.floor())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Against {
    Peers,
    Past,
}

/// A measure beside what it should be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lag {
    pub value: f64,
    pub usual: f64,
    pub against: Against,
    /// What was compared, as in `reads`, and the least size of its class.
    pub what: &'static str,
    pub bytes: u64,
    /// It comes from one point, which cannot tell the parts of an I/O fully apart.
    pub estimated: bool,
}

impl Lag {
    pub fn factor(&self) -> f64 {
        (self.value / self.usual).max(self.usual / self.value)
    }
}

/// The logs of one measure of like messages, in which more is slower.
#[derive(Clone, Copy, Default)]
pub(super) struct Gauge {
    pub count: u64,
    sum: f64,
    squares: f64,
    past: f64,
    windows: u32,
    idle: u32,
}

impl Gauge {
    #[inline]
    pub fn add(&mut self, log: f64) {
        self.count += 1;
        self.sum += log;
        self.squares += log * log;
    }

    /// `None` until there are enough samples.
    pub fn mean(&self) -> Option<f64> {
        (self.count >= MIN_SAMPLES).then(|| self.sum / self.count as f64)
    }

    /// What the mean should be, if it is slow.
    pub fn usual(&self, peers: Option<f64>) -> Option<(f64, Against)> {
        let (mean, count) = (self.mean()?, self.count as f64);
        let error = ((self.squares / count - mean * mean).max(0.0) / count).sqrt();
        let past = (self.windows >= LEARNING).then_some((self.past, Against::Past));
        let mut references = past.into_iter().chain(peers.map(|log| (log, Against::Peers)));
        references.find(|(usual, _)| mean - STANDARD_ERRORS * error - usual >= SLOW_LOG)
    }

    /// Ends a window. Too few samples carry over into the next.
    pub fn roll(&mut self) {
        let Some(mean) = self.mean() else {
            self.idle += 1;
            if self.idle > FORGET {
                *self = Self::default();
            }
            return;
        };
        let windows = self.windows.saturating_add(1);
        let memory = if self.usual(None).is_some() { SLOW_MEMORY } else { windows.min(MEMORY) };
        *self = Self { past: self.past + (mean - self.past) / f64::from(memory), windows, ..Self::default() };
    }

    pub fn is_blank(&self) -> bool {
        self.count == 0 && self.windows == 0
    }
}

/// The lower median, where there are at least `least` values.
pub(super) fn typical(values: impl Iterator<Item = f64>, least: usize) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1).filter(|_| values.len() >= least)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Whether so many of `all` hosts lag their peers that they are a slower class of hardware, not a fault.
pub(super) fn is_a_class<T: Ord>(lagging: impl Iterator<Item = T>, all: usize) -> bool {
    lagging.collect::<BTreeSet<_>>().len() > (all / 8).clamp(1, 3)
}

/// Sizes in steps of four from `1 << least_log`; the last class has no end.
#[inline]
pub(super) fn size_class(bytes: u32, least_log: u32, classes: usize) -> usize {
    ((bytes | 1).ilog2().saturating_sub(least_log) as usize / 2).min(classes - 1)
}
