//! Huge pages and prefetching, the two things that the tables need `unsafe` for. With a million QPs every
//! packet misses the cache and the TLB; docs/performance.md has what each is worth.

#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;

use crate::Memory;

/// An empty vector with room for `capacity` items. Growing memory costs nothing until it is used.
pub fn reserved<T>(capacity: usize, memory: Memory) -> io::Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(capacity)?;
    let room = items.spare_capacity_mut();
    ask_for_huge_pages(room);
    if memory == Memory::Fixed {
        room.fill_with(MaybeUninit::zeroed);
    }
    Ok(items)
}

pub fn filled<T: Clone>(len: usize, item: T) -> io::Result<Vec<T>> {
    let mut items = reserved(len, Memory::Growing)?;
    items.resize(len, item);
    Ok(items)
}

#[cfg(target_os = "linux")]
fn ask_for_huge_pages<T>(room: &mut [MaybeUninit<T>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = room.as_mut_ptr().cast::<u8>();
    let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
    let len = size_of_val(room).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: the range lies inside `room`, and this advice changes no contents. If it is refused, the
        // table just stays on small pages.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages<T>(_room: &mut [MaybeUninit<T>]) {}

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
