//! Slowness, judged against peers and against the past. Times are averaged as logarithms, so that a few
//! stalls do not make a slow host.

use std::collections::BTreeSet;

use rocetap_stats::{LogMoments, SECOND_NS};

use crate::Severity;
use crate::affected::Extent;

pub(crate) const MIN_SAMPLES: u64 = 16;
/// Sharing a link with traffic that is out of view slows some messages by up to so much.
pub(crate) const SHARING_FACTOR: f64 = 3.0;
/// The mean must be slow by this many standard errors, and by more where several are compared.
const STANDARD_ERRORS: f64 = 2.0;
/// The windows that make a past.
const LEARNING: u32 = 3;
/// The windows after which the past has mostly followed a small change, and a change to slow.
const MEMORY: u32 = 16;
const SLOW_MEMORY: u32 = 512;
/// The windows without a verdict after which samples and past are forgotten.
const FORGET: u32 = 180;
/// A host that has lagged its peers this long, and never did better, is probably built that way.
const BY_DESIGN_NS: u64 = 600 * SECOND_NS;

/// How many times the larger is the smaller.
pub(crate) fn factor_between(one: f64, other: f64) -> f64 {
    (one / other).max(other / one)
}

/// `None` until there are enough samples.
pub(crate) fn mean(logs: &LogMoments) -> Option<f64> {
    (logs.count >= MIN_SAMPLES).then(|| logs.mean())
}

/// The mean, less what chance can have added to the largest of so many.
pub(crate) fn least_mean(logs: &LogMoments, compared: usize) -> Option<f64> {
    // The largest of n chance deviations is about the root of 2 ln n.
    let errors = (STANDARD_ERRORS.powi(2) + 2.0 * (compared.max(1) as f64).ln()).sqrt();
    Some(mean(logs)? - errors * logs.standard_error())
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Against {
    #[default]
    Peers,
    Past,
    /// The other I/Os of the same pair.
    Rest,
}

/// A measure beside what it should be. The default is no lag.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lag {
    pub value: f64,
    pub usual: f64,
    pub against: Against,
    /// What was compared, as in `reads`, and the least size of its class.
    pub what: &'static str,
    pub bytes: u64,
}

impl Lag {
    pub fn factor(&self) -> f64 {
        // `max` passes over the default's NaN.
        factor_between(self.value, self.usual).max(0.0)
    }

    pub fn keep_worse(&mut self, other: Self) {
        if other.factor() > self.factor() {
            *self = other;
        }
    }

    /// As in "reads of 32 KiB and up" and "for its peers".
    pub fn compared(&self) -> (String, &'static str) {
        let like = match self.bytes {
            0 => format!("{} under 8 KiB", self.what),
            bytes => format!("{} of {} KiB and up", self.what, bytes >> 10),
        };
        (like, ["for its peers", "before", "for most"][self.against as usize])
    }

    pub fn severity(&self, extent: &Extent) -> Severity {
        let is_by_design = self.against != Against::Past && extent.span.length_ns() > BY_DESIGN_NS;
        if is_by_design { Severity::Info } else { Severity::Warning }
    }

    /// Given the keys of the measure, of its usual value and of the events.
    pub fn numbers(
        &self,
        extent: &Extent,
        [value, usual, events]: [&'static str; 3],
    ) -> Vec<(&'static str, f64)> {
        vec![
            (value, self.value.round()),
            (usual, self.usual.round()),
            (events, extent.events as f64),
            ("slowdown", (self.factor() * 10.0).round() / 10.0),
            ("against_own_past", u8::from(self.against == Against::Past).into()),
        ]
    }
}

/// The logs of one measure of like messages, in which more is slower.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gauge {
    pub logs: LogMoments,
    past: f64,
    windows: u32,
    idle: u32,
}

impl Gauge {
    pub fn mean(&self) -> Option<f64> {
        mean(&self.logs)
    }

    /// What the mean should be, if it is slow.
    pub fn usual(&self, peers: Peers, factor: f64) -> Option<(f64, Against)> {
        let least = least_mean(&self.logs, peers.count)?;
        let past = (self.windows >= LEARNING).then_some((self.past, Against::Past));
        let mut references = past.into_iter().chain(peers.typical.map(|log| (log, Against::Peers)));
        references.find(|(usual, _)| least - usual >= factor.log2())
    }

    /// Ends a window. Too few samples carry over into the next.
    pub fn roll(&mut self, factor: f64) {
        let Some(mean) = self.mean() else {
            self.idle += 1;
            if self.idle > FORGET {
                *self = Self::default();
            }
            return;
        };
        let windows = self.windows.saturating_add(1);
        let memory =
            if self.usual(Peers::default(), factor).is_some() { SLOW_MEMORY } else { windows.min(MEMORY) };
        *self = Self { past: self.past + (mean - self.past) / f64::from(memory), windows, ..Self::default() };
    }

    pub fn is_blank(&self) -> bool {
        self.logs.count == 0 && self.windows == 0
    }
}

/// The gauges of one measure that are compared in one window.
#[derive(Clone, Copy, Default)]
pub(crate) struct Peers {
    pub count: usize,
    typical: Option<f64>,
}

impl Peers {
    /// Fewer than `least` have no typical mean.
    pub fn of<'a>(gauges: impl Iterator<Item = &'a Gauge> + Clone, least: usize) -> Self {
        let means = gauges.filter_map(Gauge::mean);
        Self { count: means.clone().count(), typical: typical(means, least) }
    }
}

/// The lower median, where there are at least `least` values.
pub(crate) fn typical(values: impl Iterator<Item = f64>, least: usize) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    let middle = values.len().checked_sub(1).filter(|_| values.len() >= least)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Whether so many of `all` hosts lag their peers that they are a slower class of hardware, not a fault.
pub(crate) fn is_a_class<T: Ord>(lagging: impl Iterator<Item = T>, all: usize) -> bool {
    lagging.collect::<BTreeSet<_>>().len() > (all / 8).clamp(1, 3)
}
