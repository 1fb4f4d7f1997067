//! Mapped windows of a file that survive its truncation.
//!
//! Mapping reads a cached file faster than `read` does (docs/performance.md has the figures), but touching
//! a page that the file no longer has raises SIGBUS. The handler here puts zeros in place of the window
//! and flags it, so that its owner ends with an error instead of a crash.

#![allow(unsafe_code)]

use std::fs::File;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{io, mem, ptr};

use memmap2::{Mmap, MmapOptions};

/// Windows start at multiples of this, which every page size divides.
pub(crate) const ALIGNMENT: u64 = 2 << 20;

/// Where a window lies, for the handler. `len` is 0 while there is none.
struct Slot {
    taken: AtomicBool,
    start: AtomicUsize,
    len: AtomicUsize,
    faulted: AtomicBool,
}

static SLOTS: [Slot; 128] = [const {
    Slot {
        taken: AtomicBool::new(false),
        start: AtomicUsize::new(0),
        len: AtomicUsize::new(0),
        faulted: AtomicBool::new(false),
    }
}; _];

static FORMER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

pub(crate) struct Window {
    slot: &'static Slot,
    map: Option<Mmap>,
}

impl Window {
    /// `None` once every slot is taken, which also bounds the memory that windows hold.
    pub fn new() -> Option<Self> {
        FORMER_ACTION.get_or_init(install_handler);
        let slot = SLOTS.iter().find(|slot| !slot.taken.swap(true, SeqCst))?;
        slot.faulted.store(false, SeqCst);
        Some(Self { slot, map: None })
    }

    /// `offset` is a multiple of [`ALIGNMENT`].
    pub fn move_to(&mut self, file: &File, offset: u64, len: usize) -> io::Result<()> {
        assert!(offset.is_multiple_of(ALIGNMENT));
        self.unmap();
        // SAFETY: another process may change the file. Its bytes are only ever read as plain numbers,
        // through checked slices of a fixed length, and `on_bus_error` covers pages that go missing.
        let map = unsafe { MmapOptions::new().offset(offset).len(len).map(file)? };
        // A file that is read from disk then enters the cache in huge pages, each mapped by one fault. Where the
        // advice is refused, nothing changes.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        self.slot.start.store(map.as_ptr() as usize, SeqCst);
        self.slot.len.store(len, SeqCst);
        self.map = Some(map);
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        self.map.as_deref().unwrap_or_default()
    }

    /// Whether zeros have been read in place of the file's bytes.
    pub fn faulted(&self) -> bool {
        self.slot.faulted.load(SeqCst)
    }

    fn unmap(&mut self) {
        self.slot.len.store(0, SeqCst);
        self.map = None;
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.unmap();
        self.slot.taken.store(false, SeqCst);
    }
}

fn install_handler() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
    unsafe {
        let (mut action, mut former): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut former);
        former
    }
}

/// Returning runs the faulting instruction again: on zeros, or under the former handler.
extern "C" fn on_bus_error(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, with an address for SIGBUS.
    let address = unsafe { (*info).si_addr() } as usize;
    for slot in &SLOTS {
        let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
        if address.wrapping_sub(start) < len {
            slot.faulted.store(true, SeqCst);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: this replaces exactly the pages of a window, which the faulting thread has borrowed.
            if unsafe { libc::mmap(start as *mut _, len, libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED
            {
                return;
            }
        }
    }
    if let Some(former) = FORMER_ACTION.get() {
        // SAFETY: `former` came from `sigaction`.
        unsafe { libc::sigaction(libc::SIGBUS, former, ptr::null_mut()) };
    }
}

/// Starts loading the cache line `ahead` bytes past the start of `data`.
#[inline(always)]
pub(crate) fn prefetch(data: &[u8], ahead: usize) {
    let _address = data.as_ptr().wrapping_add(ahead);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}
