//! Huge pages and prefetching, the two things that the tables need `unsafe` for. On small pages the packet
//! path stalls on the TLB even with 10,000 QPs, and a `Vec` cannot start on a huge page's boundary.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use crate::Memory;

const HUGE_PAGE: usize = 2 << 20;
/// Anything smaller takes few enough TLB entries as it is.
const WORTH_A_HUGE_PAGE: usize = 128 << 10;

/// A vector of fixed capacity. It never drops its items.
pub struct Region<T> {
    start: NonNull<T>,
    len: usize,
    capacity: usize,
    layout: Layout,
}

// SAFETY: a region owns its items, as a vector does.
unsafe impl<T: Send> Send for Region<T> {}

impl<T> Region<T> {
    /// Growing memory costs nothing until it is used.
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        let items = Layout::array::<T>(capacity.max(1)).ok().filter(|layout| layout.size() > 0);
        let layout = items.and_then(|items| match items.size() {
            ..WORTH_A_HUGE_PAGE => Some(items),
            _ => items.align_to(HUGE_PAGE).ok().map(|aligned| aligned.pad_to_align()),
        });
        let layout = layout.ok_or(io::ErrorKind::OutOfMemory)?;
        // SAFETY: the layout's size is above 0.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or(io::ErrorKind::OutOfMemory)?;
        #[cfg(target_os = "linux")]
        if layout.align() == HUGE_PAGE {
            // SAFETY: the range is the allocation, and this advice changes no contents. If it is refused,
            // the region just stays on small pages.
            unsafe { libc::madvise(start.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE) };
        }
        if memory == Memory::Fixed {
            // SAFETY: the range is the allocation. The byte is not 0, which could be left to the kernel.
            unsafe { start.write_bytes(0xff, layout.size()) };
        }
        Ok(Self { start: start.cast(), len: 0, capacity, layout })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Fails if the region is full.
    #[inline]
    pub fn push(&mut self, item: T) -> Option<()> {
        (self.len < self.capacity).then(|| {
            // SAFETY: `len` is below the capacity that was allocated.
            unsafe { self.start.add(self.len).write(item) };
            self.len += 1;
        })
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T>
    where
        T: Copy,
    {
        let last = *self.last()?;
        self.len -= 1;
        Some(last)
    }
}

impl<T> Deref for Region<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` items have been written.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Region<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and the borrow of `self` is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T> Drop for Region<T> {
    fn drop(&mut self) {
        // SAFETY: this is the allocation made in `new`, with its layout.
        unsafe { alloc::dealloc(self.start.as_ptr().cast(), self.layout) };
    }
}

pub fn filled<T: Copy>(len: usize, item: T) -> io::Result<Region<T>> {
    let mut items = Region::new(len, Memory::Growing)?;
    while items.push(item).is_some() {}
    Ok(items)
}

/// Starts to load the cache line at `item`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(item: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(item.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) item, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = item;
}
