//! Huge pages and prefetching, the two things that the tables need `unsafe` for. On small pages the packet
//! path stalls on the TLB even with 10,000 QPs, and a `Vec` cannot start on a huge page's boundary.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::hint::black_box;
use std::io;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use memmap2::MmapMut;

use crate::Memory;

pub const SMALL_PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// Anything smaller takes few enough TLB entries as it is.
const WORTH_A_HUGE_PAGE: usize = 128 << 10;

/// A vector of fixed capacity. It never drops its items.
pub struct Region<T> {
    start: NonNull<T>,
    len: usize,
    capacity: usize,
    /// Holds the items. The allocator would touch a huge page for each region, used or not.
    _map: MmapMut,
}

// SAFETY: a region owns its items, as a vector does.
unsafe impl<T: Send> Send for Region<T> {}

impl<T> Region<T> {
    /// Growing memory costs nothing until it is used.
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= SMALL_PAGE) };
        let bytes = Layout::array::<T>(capacity.max(1)).map_err(|_| io::ErrorKind::OutOfMemory)?.size();
        let page = if bytes < WORTH_A_HUGE_PAGE { SMALL_PAGE } else { HUGE_PAGE };
        let bytes = bytes.next_multiple_of(page);
        let mut map = MmapMut::map_anon(bytes + page - SMALL_PAGE)?;
        let skipped = map.as_ptr().align_offset(page);
        // If the advice is refused, the region just stays on small pages.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let items = &mut map[skipped..skipped + bytes];
        if memory == Memory::Fixed {
            // Zeros could be left to the kernel.
            items.fill(0xff);
        }
        Ok(Self { start: NonNull::from(items).cast(), len: 0, capacity, _map: map })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Fails if the region is full.
    #[inline]
    pub fn push(&mut self, item: T) -> Option<()> {
        (self.len < self.capacity).then(|| {
            // SAFETY: `len` is below the capacity that was mapped.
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

/// An empty vector. A fixed one takes `capacity` items with no allocation and no page fault.
pub fn reserved<T>(capacity: usize, memory: Memory) -> Vec<T> {
    if memory == Memory::Growing {
        return Vec::new();
    }
    // Hidden from the compiler, which would otherwise leave the pages for the kernel to clear on first use.
    let mut items = black_box(Vec::with_capacity(capacity));
    items.spare_capacity_mut().fill_with(MaybeUninit::zeroed);
    black_box(items)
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
