//! PSNs widened to 32 bits, so that a 2 GiB read, which can take half of all PSNs, still has an order.

use std::cmp::Ordering;
use std::ops::{Add, Sub};

use rocetap_wire::Psn;

/// Ordered by wrapping distance: only values of one flow, at about one time, may be compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seq(u32);

impl Seq {
    #[inline]
    pub fn first(psn: Psn) -> Self {
        Self(psn.get())
    }

    #[inline]
    pub fn psn(self) -> Psn {
        Psn::new(self.0)
    }

    #[inline(always)]
    pub fn bits(self) -> u32 {
        self.0
    }

    /// The value nearest to this one that has the given PSN.
    #[inline]
    pub fn nearest(self, psn: Psn) -> Self {
        Self(self.0.wrapping_add_signed(psn.since(self.psn())))
    }

    /// How many come before this one from `earlier` on; 0 if that is not earlier.
    #[inline]
    pub fn beyond(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0).cast_signed().max(0).cast_unsigned()
    }
}

impl Add<u32> for Seq {
    type Output = Self;

    #[inline]
    fn add(self, packets: u32) -> Self {
        Self(self.0.wrapping_add(packets))
    }
}

impl Sub<u32> for Seq {
    type Output = Self;

    #[inline]
    fn sub(self, packets: u32) -> Self {
        Self(self.0.wrapping_sub(packets))
    }
}

impl Ord for Seq {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.wrapping_sub(other.0).cast_signed().cmp(&0)
    }
}

impl PartialOrd for Seq {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }

    /// A subtraction and a test of its sign, which the provided methods are not.
    #[inline(always)]
    fn lt(&self, other: &Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() < 0
    }

    #[inline(always)]
    fn ge(&self, other: &Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() >= 0
    }
}
