//! Buffers that have left a queue and have not been looked at yet.
//!
//! While a queue has a backlog, its next burst is taken early, so that the burst's cache misses can pass while
//! the one before is worked on.

use std::marker::PhantomData;
use std::ptr;

use dpdk_sys as sys;

use crate::Burst;

const CACHE_LINE: usize = 64;

pub(crate) struct ReadAhead<'port> {
    port: u16,
    queue: u16,
    stamp_field: sys::shim_stamp_field,
    mbufs: [*mut sys::rte_mbuf; Burst::CAPACITY],
    len: usize,
    _port: PhantomData<&'port ()>,
}

impl<'port> ReadAhead<'port> {
    /// # Safety
    /// The port must stay started for `'port`, and nothing else may poll the queue.
    pub unsafe fn new(port: u16, queue: u16, stamp_field: sys::shim_stamp_field) -> Self {
        Self { port, queue, stamp_field, mbufs: [ptr::null_mut(); _], len: 0, _port: PhantomData }
    }

    /// Takes buffers from the queue until it holds `count`, or the queue has no more.
    #[inline]
    pub fn fill_to(&mut self, count: usize) {
        if let Some(room @ [_, ..]) = self.mbufs.get_mut(self.len..count) {
            // SAFETY: `new` was promised the queue, and `room` holds as many as are asked for.
            let taken =
                unsafe { sys::shim_take(self.port, self.queue, room.as_mut_ptr(), room.len() as u16) };
            self.len += usize::from(taken);
        }
    }

    /// Makes what it holds the packets of `burst`, which is empty.
    #[inline]
    pub fn deliver(&mut self, burst: &mut Burst<'port>) {
        let count = std::mem::take(&mut self.len);
        // SAFETY: the first `count` buffers are owned, and pass to the burst. That has room for them all, and the
        // shim writes `Packet`'s layout.
        unsafe {
            sys::shim_describe(
                self.mbufs.as_ptr(),
                count as u16,
                self.stamp_field,
                burst.0.as_mut_ptr().cast(),
            );
            burst.0.set_len(count);
        }
    }

    /// The two cache lines of a buffer's description, and the two in which its headers probably lie.
    #[inline(always)]
    pub fn lines(&self, nth: usize) -> Option<[*const u8; 4]> {
        let mbuf = self.mbufs.get(nth).filter(|_| nth < self.len)?.cast_const().cast::<u8>();
        let data = sys::SHIM_DATA_OFFSET;
        Some([0, CACHE_LINE, data, data + CACHE_LINE].map(|offset| mbuf.wrapping_add(offset)))
    }
}

impl Drop for ReadAhead<'_> {
    fn drop(&mut self) {
        let mut rest = Burst::default();
        self.deliver(&mut rest);
    }
}
