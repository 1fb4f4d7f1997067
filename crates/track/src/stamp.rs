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
    pub fn age_ns(self, time_ns: u64) -> Option<i64> {
        let units = ((time_ns >> SHIFT) as u32 | 1).wrapping_sub(self.0?.get());
        Some(i64::from(units.cast_signed()) << SHIFT)
    }

    pub fn is_within(self, span_ns: u64, of_ns: u64) -> bool {
        self.age_ns(of_ns).is_some_and(|age_ns| age_ns.unsigned_abs() <= span_ns)
    }
}
