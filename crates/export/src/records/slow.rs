//! Tells a slow message or I/O from the usual ones of its flow.

use std::collections::BTreeMap;

use rocetap_stats::SECOND_NS;

/// Slow is so many times the usual, and so much longer.
const FACTOR: f64 = 4.0;
const LEAST_EXCESS_NS: f64 = 100_000.0;
/// So many make the usual, which then follows the latest few times as many.
const LEARNING: u32 = 16;
const MEMORY: u32 = 64;

/// Which are alike: their kind, and their size within a factor of four.
type Likeness = (&'static str, &'static str, u32);

#[derive(Default)]
pub(super) struct Usual {
    /// The mean of the logarithms of their times, and their number.
    by_likeness: BTreeMap<Likeness, (f64, u32)>,
    /// A flow that stays slow is saved once a second.
    quiet_until_ns: u64,
}

impl Usual {
    /// Learns from it too.
    pub fn is_slow(
        &mut self,
        (what, op): (&'static str, &'static str),
        bytes: u32,
        start_ns: u64,
        took_ns: u64,
    ) -> bool {
        let (mean, count) = self.by_likeness.entry((what, op, (bytes | 1).ilog2() / 2)).or_default();
        let (usual_ns, ns) = (mean.exp(), took_ns.max(1) as f64);
        let is_slow = *count >= LEARNING && ns >= FACTOR * usual_ns && ns >= usual_ns + LEAST_EXCESS_NS;
        *count = MEMORY.min(*count + 1);
        *mean += (ns.ln() - *mean) / f64::from(*count);
        let is_due = is_slow && start_ns >= self.quiet_until_ns;
        if is_due {
            self.quiet_until_ns = start_ns.saturating_add(SECOND_NS);
        }
        is_due
    }
}
