//! When something last happened, roughly, in half the room of a time.

use std::num::NonZeroU32;

/// Counts in units of `2^SHIFT` ns, and wraps after 2^32 of them.
#[derive(Clone, Copy, Default)]
pub struct Stamp<const SHIFT: u32>(Option<NonZeroU32>);

impl<const SHIFT: u32> Stamp<SHIFT> {
    pub fn at(time_ns: u64) -> Self {
        Self(Some(NonZeroU32::MIN | (time_ns >> SHIFT) as u32))
    }

    /// Negative if it happened after `time_ns`, and `None` if it never did.
    fn age_ns(self, time_ns: u64) -> Option<i64> {
        let units = ((time_ns >> SHIFT) as u32 | 1).wrapping_sub(self.0?.get());
        Some(i64::from(units.cast_signed()) << SHIFT)
    }

    /// Forgets it once it is too old to matter, and before its count can wrap round to look recent.
    pub fn expire(&mut self, now_ns: u64) {
        const TEN_MINUTES_NS: u64 = 600_000_000_000;
        if !self.is_within(TEN_MINUTES_NS, now_ns) {
            self.0 = None;
        }
    }

    /// Whether it happened from `span_ns` before `start_ns` to as long after `end_ns`.
    pub fn is_around(self, span_ns: u64, start_ns: u64, end_ns: u64) -> bool {
        self.is_within(span_ns.saturating_add(start_ns.abs_diff(end_ns) / 2), start_ns.midpoint(end_ns))
    }

    pub fn is_within(self, span_ns: u64, of_ns: u64) -> bool {
        self.age_ns(of_ns).is_some_and(|age_ns| age_ns.unsigned_abs() <= span_ns)
    }
}
