//! Packet buffers.

use std::marker::PhantomData;
use std::ptr::NonNull;

use dpdk_sys as sys;

use crate::eal::c_string;
use crate::error::ALLOCATE;
use crate::{Eal, Error};

const CACHE: u32 = 256;
/// The most that one thread's cache holds: it spills at one and a half times its size, after a put.
pub(crate) const HELD_PER_THREAD: u32 = 2 * CACHE;
pub(crate) const ANY_SOCKET: i32 = -1;

/// Lives until the EAL is cleaned up, so no packet can outlive its pool.
#[derive(Clone, Copy)]
pub(crate) struct Pool<'eal> {
    raw: NonNull<sys::rte_mempool>,
    _eal: PhantomData<&'eal ()>,
}

impl<'eal> Pool<'eal> {
    /// `dma` says that a device writes to the buffers itself.
    pub fn new(eal: &'eal Eal, count: u32, frame_len: u16, socket: i32, dma: bool) -> Result<Self, Error> {
        let name = c_string(eal.unique_name("pool"))?;
        let room = frame_len.saturating_add(sys::RTE_PKTMBUF_HEADROOM as u16);
        let count = count.max(HELD_PER_THREAD);
        // SAFETY: the EAL is up, and the name is copied.
        let raw = unsafe { sys::shim_pool_create(name.as_ptr(), count, CACHE, room, socket, dma) };
        let raw = NonNull::new(raw).ok_or_else(|| {
            let reason = format!("they take {} MiB", mebibytes(count, frame_len));
            Error::because(ALLOCATE, reason)
        })?;
        Ok(Self { raw, _eal: PhantomData })
    }

    pub fn raw(self) -> *mut sys::rte_mempool {
        self.raw.as_ptr()
    }
}

/// An upper bound on a pool's memory.
pub(crate) fn mebibytes(count: u32, frame_len: u16) -> usize {
    /// The mbuf, its headroom, the pool's header and its padding.
    const OVERHEAD: usize = 640;
    (count as usize * (usize::from(frame_len) + OVERHEAD)).div_ceil(1 << 20) + 2
}
