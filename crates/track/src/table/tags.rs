//! Compares all the tags of a bucket at once, with the vector instructions that every target has.

use wide::bytemuck::cast;
use wide::{i8x16, i16x8, i32x8};

pub const WAYS: usize = 8;

/// Some of a bucket's ways, lowest first. Each has two bits, which is how the comparison leaves them.
#[derive(Clone, Copy)]
pub struct Ways(u16);

#[inline(always)]
pub fn ways_holding(tags: &[u32; WAYS], tag: u32) -> Ways {
    let equal = i32x8::from_array(tags.map(u32::cast_signed)).simd_eq(i32x8::splat(tag.cast_signed()));
    Ways(cast::<i16x8, i8x16>(i16x8::from_i32x8_saturate(equal)).to_bitmask() as u16)
}

impl Ways {
    #[inline(always)]
    pub fn others(self) -> Self {
        Self(!self.0)
    }
}

impl Iterator for Ways {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lowest = std::num::NonZeroU16::new(self.0)?.trailing_zeros();
        self.0 &= !(3 << lowest);
        Some(lowest as usize / 2)
    }
}
